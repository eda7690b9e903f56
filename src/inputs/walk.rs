//! Goes through the line as the linker will, following `-l` and scripts.

use super::scan::{Kind, Scanned, scan};
use super::search::SearchPath;
use super::{InputStep, Inputs, Library, ObjectId};
use crate::args::{CommandLine, InputArg, InputFlags};
use crate::format::elf;
use crate::format::script::{self, ScriptCommand};
use crate::sys::blob::{Blob, FileIdentity};
use crate::sys::path_from;
use crate::sys::scheduler::Scheduler;
use crate::toolchain::Linker;
use anyhow::{Result, bail};
use foldhash::HashMap;
use std::ffi::OsStr;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::rc::Rc;

const MAX_SCRIPT_DEPTH: usize = 64;
/// Scripts that each name the next twice would otherwise take for ever.
const MAX_SCRIPT_COMMANDS: usize = 2_000_000;
const MAX_SCRIPT_BYTES: usize = 256 << 20;

/// A file that is part of the link.
struct Known {
    path: PathBuf,
    kind: Kind,
    objects: Range<ObjectId>,
}

/// Device and inode.
type DeviceAndInode = (u64, u64);

struct Walker<'a> {
    search: SearchPath<'a>,
    scheduler: &'a Scheduler,
    inputs: Inputs,
    known: HashMap<DeviceAndInode, Rc<Known>>,
    /// Scanned in parallel, before the walk came to them.
    ahead: HashMap<&'a Path, Result<Scanned>>,
    in_lib: bool,
    open_scripts: Vec<Rc<Known>>,
    script_commands: usize,
    script_bytes: usize,
}

pub fn walk(line: &CommandLine, linker: Option<&Linker>, scheduler: &Scheduler) -> Result<Inputs> {
    let named = line.input_args.iter().filter_map(|item| match item {
        InputArg::File(path, _) => Some(path.as_path()),
        _ => None,
    });
    let mut named: Vec<_> = named.collect();
    named.sort_by_key(|path| path.as_os_str());
    named.dedup_by_key(|path| path.as_os_str());
    let ahead = scheduler.map(&named, |&path| Some((path, scan(path, scheduler)?)));
    let mut walker = Walker {
        search: SearchPath::new(line, linker),
        scheduler,
        inputs: Inputs::default(),
        known: HashMap::default(),
        ahead: ahead.into_iter().flatten().collect(),
        in_lib: false,
        open_scripts: Vec::new(),
        script_commands: 0,
        script_bytes: 0,
    };
    line.input_args.iter().try_for_each(|item| walker.item(item))?;
    Ok(walker.inputs)
}

impl Walker<'_> {
    fn item(&mut self, item: &InputArg) -> Result<()> {
        match item {
            InputArg::File(path, mode) => {
                let is_ahead = self.ahead.contains_key(path.as_path());
                let found =
                    if is_ahead { Some(path.clone()) } else { first_file(self.search.file(path)) };
                return self.file(path, found, *mode);
            }
            InputArg::Script(path, mode) => {
                return self.file(path, first_file(self.search.here_or_searched(path)), *mode);
            }
            InputArg::Library(name, mode) => return self.library(name, *mode),
            InputArg::Assignment { name, expression } => {
                let references =
                    script::symbols_in(expression).map(|name| InputStep::Reference(name.into()));
                self.inputs.steps.extend(references.chain([InputStep::Definition(name.clone())]));
            }
            InputArg::StartGroup | InputArg::StartLib => {
                self.inputs.steps.push(InputStep::StartGroup)
            }
            InputArg::EndGroup | InputArg::EndLib => self.inputs.steps.push(InputStep::EndGroup),
        }
        self.in_lib = *item == InputArg::StartLib || self.in_lib && *item != InputArg::EndLib;
        Ok(())
    }

    fn file(&mut self, name: &Path, found: Option<PathBuf>, mode: InputFlags) -> Result<()> {
        match found.map(|path| self.load(&path, None)).transpose()?.flatten() {
            Some(file) => self.add(file, mode, false),
            None => {
                self.inputs.missing_files.push(name.into());
                Ok(())
            }
        }
    }

    fn library(&mut self, name: &OsStr, mode: InputFlags) -> Result<()> {
        for skipped in 0.. {
            let candidates = self.search.library(name, mode.static_only);
            let Some(path) = candidates.filter(|path| path.is_file()).nth(skipped) else { break };
            if let Some(file) = self.load(&path, self.inputs.machine)? {
                return self.add(file, mode, true);
            }
        }
        self.inputs.missing_libraries.push(name.into());
        Ok(())
    }

    /// `None` if there is no such file, or it is for another machine than `machine`: linkers
    /// pass over such a library.
    fn load(&mut self, path: &Path, machine: Option<elf::ElfHeader>) -> Result<Option<Rc<Known>>> {
        let ahead = self.ahead.remove(path).transpose()?;
        let identity = ahead
            .as_ref()
            .map(|scanned| scanned.source.identity)
            .or_else(|| FileIdentity::of(path));
        if let Some(known) =
            identity.and_then(|identity| self.known.get(&identity.device_and_inode))
        {
            return Ok(Some(known.clone()));
        }
        let Some(scanned) = ahead.map(Ok).or_else(|| scan(path, self.scheduler)).transpose()?
        else {
            return Ok(None);
        };
        let Scanned { source, kind, objects, header } = scanned;
        if machine.zip(header).is_some_and(|(machine, header)| !machine.matches(&header)) {
            return Ok(None);
        }
        let inputs = &mut self.inputs;
        match &kind {
            Kind::Object => inputs.machine = inputs.machine.or(header),
            Kind::Unreadable(why) => inputs.unreadable.push((path.into(), why.clone())),
            _ => {}
        }
        let inode = source.identity.device_and_inode;
        inputs.sources.push(source);
        inputs.sources.extend(
            objects
                .iter()
                .map(|object| object.source.clone())
                .filter(|s| s.identity.device_and_inode != inode),
        );
        let first = inputs.objects.len();
        inputs.objects.extend(objects);
        let known =
            Rc::new(Known { path: path.into(), kind, objects: first..inputs.objects.len() });
        self.known.insert(inode, known.clone());
        Ok(Some(known))
    }

    fn add(&mut self, file: Rc<Known>, mode: InputFlags, was_searched: bool) -> Result<()> {
        let objects = file.objects.clone();
        self.inputs.steps.push(match &file.kind {
            Kind::Object if self.in_lib && !mode.whole_archive => InputStep::Lazy(objects.clone()),
            Kind::Object => InputStep::Object(objects.start),
            Kind::Archive if mode.whole_archive => InputStep::WholeArchive(objects.clone()),
            Kind::Archive => InputStep::Lazy(objects.clone()),
            Kind::Shared => InputStep::Shared { id: objects.start, as_needed: mode.as_needed },
            Kind::Script(text) => return self.script(&file, text, mode),
            Kind::Unreadable(_) => return Ok(()),
        });
        let is_shared = matches!(file.kind, Kind::Shared);
        let is_new = || self.inputs.libraries.iter().all(|library| library.objects != objects);
        if !matches!(file.kind, Kind::Object) && !objects.is_empty() && is_new() {
            self.inputs.libraries.push(Library {
                path: file.path.clone(),
                objects,
                is_shared,
                was_searched,
            });
        }
        Ok(())
    }

    fn script(&mut self, file: &Rc<Known>, text: &Blob, mode: InputFlags) -> Result<()> {
        let name = file.path.display();
        if self.open_scripts.iter().any(|open| Rc::ptr_eq(open, file)) {
            bail!("{name}: the linker script includes itself");
        }
        let commands = script::parse(text).unwrap_or_else(|error| {
            self.inputs.unreadable.push((file.path.clone(), error.to_string()));
            Vec::new()
        });
        self.script_commands += commands.len();
        self.script_bytes += text.len().max(4096);
        if self.open_scripts.len() >= MAX_SCRIPT_DEPTH {
            bail!("{name}: linker scripts nest more than {MAX_SCRIPT_DEPTH} deep");
        }
        if self.script_commands > MAX_SCRIPT_COMMANDS || self.script_bytes > MAX_SCRIPT_BYTES {
            let megabytes = MAX_SCRIPT_BYTES >> 20;
            bail!(
                "{name}: linker scripts pass the limit of {MAX_SCRIPT_COMMANDS} names or {megabytes} MiB"
            );
        }
        self.open_scripts.push(file.clone());
        commands
            .into_iter()
            .try_for_each(|command| self.script_command(command, &file.path, mode))?;
        self.open_scripts.pop();
        Ok(())
    }

    fn script_command(
        &mut self,
        command: ScriptCommand,
        script: &Path,
        mode: InputFlags,
    ) -> Result<()> {
        match command {
            ScriptCommand::File { name, as_needed } => {
                let (path, mode) = (
                    path_from(name),
                    InputFlags { as_needed: as_needed || mode.as_needed, ..mode },
                );
                match name.strip_prefix(b"-l") {
                    Some(library) => self.library(path_from(library).as_os_str(), mode)?,
                    None => {
                        self.file(path, first_file(self.search.script_input(path, script)), mode)?
                    }
                }
            }
            ScriptCommand::Include(name) => {
                self.item(&InputArg::Script(path_from(name).into(), mode))?
            }
            ScriptCommand::SearchDir(directory) => self.search.add(path_from(directory)),
            ScriptCommand::StartGroup => self.inputs.steps.push(InputStep::StartGroup),
            ScriptCommand::EndGroup => self.inputs.steps.push(InputStep::EndGroup),
            ScriptCommand::Reference(name) => {
                self.inputs.steps.push(InputStep::Reference(name.into()))
            }
            ScriptCommand::Entry(name) => self.inputs.entry = Some(name.into()),
        }
        Ok(())
    }
}

fn first_file(candidates: impl IntoIterator<Item = PathBuf>) -> Option<PathBuf> {
    candidates.into_iter().find(|path| path.is_file())
}
