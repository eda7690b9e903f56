//! Goes through the command line as the linker will, following `-l` and linker scripts.

use super::scan::{Kind, Scanned, scan};
use super::search::SearchPath;
use super::{InputStep, Inputs, Library, ObjectId, StatementOrigin, UnreadableFile};
use crate::args::{CommandLine, InputArg, InputFlags};
use crate::format::elf::ElfHeader;
use crate::format::script::{self, ScriptCommand, SymbolStatement};
use crate::sys::blob::FileIdentity;
use crate::sys::path_from;
use crate::sys::scheduler::Scheduler;
use crate::toolchain::Linker;
use anyhow::{Result, bail};
use foldhash::HashMap;
use std::ffi::OsStr;
use std::mem;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;

const MAX_SCRIPT_DEPTH: usize = 64;
/// Scripts that each name the next twice would otherwise take for ever.
const MAX_SCRIPT_COMMANDS: usize = 2_000_000;
const MAX_SCRIPT_BYTES: usize = 256 << 20;
/// A short script counts as this many bytes, for the work of finding it.
const MIN_SCRIPT_BYTES: usize = 4096;

/// A file that is part of the link. It is loaded once, under however many names it comes up.
struct LoadedFile {
    path: PathBuf,
    kind: Kind,
    objects: Range<ObjectId>,
}

#[derive(Clone, Copy, PartialEq)]
enum FoundBy {
    Path,
    LibrarySearch,
}

struct InputWalker<'a> {
    search: SearchPath<'a>,
    scheduler: &'a Scheduler,
    inputs: Inputs,
    /// By device and inode.
    loaded: HashMap<(u64, u64), Rc<LoadedFile>>,
    /// The files that were scanned in parallel, and that the walk has not come to yet.
    prescanned: HashMap<&'a Path, Result<Scanned>>,
    /// The walk is between `--start-lib` and `--end-lib`.
    is_in_lib: bool,
    /// The scripts that the walk is inside of, the outermost first.
    open_scripts: Vec<Rc<LoadedFile>>,
    script_origin: StatementOrigin,
    script_commands: usize,
    script_bytes: usize,
}

/// The `unnamed_files` come last, and their objects are lazy.
pub fn walk(
    line: &CommandLine,
    unnamed_files: &[PathBuf],
    linker: Option<&Linker>,
    scheduler: &Scheduler,
) -> Result<Inputs> {
    let mut walker = InputWalker {
        search: SearchPath::new(line, linker),
        scheduler,
        inputs: Inputs::default(),
        loaded: HashMap::default(),
        prescanned: scan_named_files(line, scheduler),
        is_in_lib: false,
        open_scripts: Vec::new(),
        script_origin: StatementOrigin::ImplicitScript,
        script_commands: 0,
        script_bytes: 0,
    };
    for arg in &line.input_args {
        walker.add_arg(arg)?;
    }

    walker.is_in_lib = true;
    for path in unnamed_files {
        walker.add_file(path, Some(path), InputFlags::default())?;
    }
    Ok(walker.inputs)
}

/// The walk has to go in order, but most of a large link's files need no search. We scan those
/// beforehand, in parallel.
fn scan_named_files<'a>(
    line: &'a CommandLine,
    scheduler: &Scheduler,
) -> HashMap<&'a Path, Result<Scanned>> {
    let mut paths = Vec::new();
    for arg in &line.input_args {
        if let InputArg::File(path, _) = arg {
            paths.push(path.as_path());
        }
    }
    // Comparing bytes is much faster than comparing a path's components.
    paths.sort_by_key(|path| path.as_os_str());
    paths.dedup_by_key(|path| path.as_os_str());

    let results = scheduler.map(&paths, |path| scan(path, scheduler));
    paths.into_iter().zip(results).filter_map(|(path, result)| Some((path, result?))).collect()
}

impl InputWalker<'_> {
    fn add_arg(&mut self, arg: &InputArg) -> Result<()> {
        match arg {
            InputArg::File(path, flags) if self.prescanned.contains_key(path.as_path()) => {
                self.add_file(path, Some(path), *flags)?;
            }
            InputArg::File(path, flags) => {
                let found = self.search.find_file(path);
                self.add_file(path, found.as_deref(), *flags)?;
            }
            InputArg::Library(name, flags) => self.add_library(name, *flags)?,
            InputArg::Script(path, flags) => {
                self.script_origin = StatementOrigin::MainScript;
                self.include_script(path, *flags)?;
                self.script_origin = StatementOrigin::ImplicitScript;
            }
            InputArg::Defsym(assignment) => {
                let statement = SymbolStatement::Assignment(assignment.clone());
                self.inputs.steps.push(InputStep::Symbol(statement, StatementOrigin::Defsym));
            }
            InputArg::StartGroup => self.inputs.steps.push(InputStep::StartGroup),
            InputArg::EndGroup => self.inputs.steps.push(InputStep::EndGroup),
            // These objects act as one archive, which is a group of archives of one member each.
            InputArg::StartLib => {
                self.inputs.steps.push(InputStep::StartGroup);
                self.is_in_lib = true;
            }
            InputArg::EndLib => {
                self.inputs.steps.push(InputStep::EndGroup);
                self.is_in_lib = false;
            }
        }
        Ok(())
    }

    /// Adds the file that the user called `name`, and that the search has `found`.
    fn add_file(&mut self, name: &Path, found: Option<&Path>, flags: InputFlags) -> Result<()> {
        if let Some(path) = found
            && let Some(file) = self.load(path, None)?
        {
            return self.add_loaded(&file, flags, FoundBy::Path);
        }
        self.inputs.missing_files.push(name.into());
        Ok(())
    }

    /// Adds the first file for `-lNAME` that is for the link's machine.
    fn add_library(&mut self, name: &OsStr, flags: InputFlags) -> Result<()> {
        let file_names = self.search.library_file_names(name, flags.static_only);

        let mut position = 0;
        while let Some(directory) = self.search.directory(position).map(Path::to_owned) {
            position += 1;
            for file_name in &file_names {
                if let Some(file) = self.load(&directory.join(file_name), self.inputs.machine)? {
                    return self.add_loaded(&file, flags, FoundBy::LibrarySearch);
                }
            }
        }

        self.inputs.missing_libraries.push(name.into());
        Ok(())
    }

    fn include_script(&mut self, name: &Path, flags: InputFlags) -> Result<()> {
        let found = self.search.find_here_or_in_directories(name);
        self.add_file(name, found.as_deref(), flags)
    }

    /// `None` if there is no such file, or if it is for another machine than `machine`: linkers
    /// pass over such a library.
    fn load(&mut self, path: &Path, machine: Option<ElfHeader>) -> Result<Option<Rc<LoadedFile>>> {
        let prescanned = self.prescanned.remove(path).transpose()?;
        let identity = match &prescanned {
            Some(scanned) => Some(scanned.source.identity),
            None => FileIdentity::of(path),
        };
        let Some(identity) = identity else { return Ok(None) };
        if let Some(file) = self.loaded.get(&identity.device_and_inode) {
            return Ok(Some(file.clone()));
        }

        let scanned = match prescanned {
            Some(scanned) => scanned,
            None => match scan(path, self.scheduler) {
                Some(result) => result?,
                None => return Ok(None),
            },
        };
        if let Some(machine) = machine
            && let Some(header) = scanned.header
            && !machine.matches(&header)
        {
            return Ok(None);
        }
        Ok(Some(self.record(path, scanned)))
    }

    /// Moves a new file's objects into the inputs, which gives them their IDs.
    fn record(&mut self, path: &Path, scanned: Scanned) -> Rc<LoadedFile> {
        let Scanned { source, kind, objects, header } = scanned;
        let inputs = &mut self.inputs;
        match &kind {
            Kind::Object if inputs.machine.is_none() => inputs.machine = header,
            Kind::Unreadable(why) => {
                inputs.unreadable.push(UnreadableFile { path: path.into(), why: why.clone() });
            }
            _ => {}
        }

        // The members of a thin archive are files of their own.
        let device_and_inode = source.identity.device_and_inode;
        inputs.sources.push(source);
        for object in &objects {
            if object.source.identity.device_and_inode != device_and_inode {
                inputs.sources.push(object.source.clone());
            }
        }

        let first_id = inputs.objects.len();
        inputs.objects.extend(objects);
        let objects = first_id..inputs.objects.len();

        let file = Rc::new(LoadedFile { path: path.into(), kind, objects });
        self.loaded.insert(device_and_inode, file.clone());
        file
    }

    /// Adds what the linker does with `file` at this place of the command line.
    fn add_loaded(
        &mut self,
        file: &Rc<LoadedFile>,
        flags: InputFlags,
        found_by: FoundBy,
    ) -> Result<()> {
        let objects = file.objects.clone();
        let step = match &file.kind {
            Kind::Object if self.is_in_lib && !flags.whole_archive => InputStep::Lazy(objects),
            Kind::Object => InputStep::Object(objects.start),
            Kind::Archive if flags.whole_archive => InputStep::WholeArchive(objects),
            Kind::Archive => InputStep::Lazy(objects),
            Kind::Shared => InputStep::Shared { id: objects.start, as_needed: flags.as_needed },
            Kind::Script(text) => return self.run_script(file, text, flags),
            Kind::Unreadable(_) => return Ok(()),
        };
        self.inputs.steps.push(step);

        if matches!(file.kind, Kind::Archive | Kind::Shared) {
            self.list_library(file, found_by);
        }
        Ok(())
    }

    fn list_library(&mut self, file: &LoadedFile, found_by: FoundBy) {
        let libraries = &mut self.inputs.libraries;
        let is_listed = libraries.iter().any(|library| library.objects == file.objects);
        if is_listed || file.objects.is_empty() {
            return;
        }
        libraries.push(Library {
            path: file.path.clone(),
            objects: file.objects.clone(),
            is_shared: matches!(file.kind, Kind::Shared),
            was_searched: found_by == FoundBy::LibrarySearch,
        });
    }

    fn run_script(&mut self, file: &Rc<LoadedFile>, text: &[u8], flags: InputFlags) -> Result<()> {
        if self.open_scripts.iter().any(|open| Rc::ptr_eq(open, file)) {
            bail!("{}: the linker script includes itself", file.path.display());
        }

        let commands = match script::parse(text) {
            Ok(commands) => commands,
            Err(error) => {
                let unreadable = UnreadableFile { path: file.path.clone(), why: error.to_string() };
                self.inputs.unreadable.push(unreadable);
                Vec::new()
            }
        };
        self.script_commands += commands.len();
        self.script_bytes += text.len().max(MIN_SCRIPT_BYTES);
        self.check_script_limits(&file.path)?;

        self.open_scripts.push(file.clone());
        for command in commands {
            self.run_script_command(command, &file.path, flags)?;
        }
        self.open_scripts.pop();
        Ok(())
    }

    fn check_script_limits(&self, script: &Path) -> Result<()> {
        let name = script.display();
        if self.open_scripts.len() >= MAX_SCRIPT_DEPTH {
            bail!("{name}: linker scripts nest more than {MAX_SCRIPT_DEPTH} deep");
        }
        if self.script_commands > MAX_SCRIPT_COMMANDS || self.script_bytes > MAX_SCRIPT_BYTES {
            let mebibytes = MAX_SCRIPT_BYTES >> 20;
            bail!(
                "{name}: linker scripts pass the limit of {MAX_SCRIPT_COMMANDS} names \
                 or {mebibytes} MiB"
            );
        }
        Ok(())
    }

    fn run_script_command(
        &mut self,
        command: ScriptCommand,
        script: &Path,
        mut flags: InputFlags,
    ) -> Result<()> {
        match command {
            ScriptCommand::File { name, as_needed } => {
                // If this file is a script too, it is read when the link comes to it.
                let origin = mem::replace(&mut self.script_origin, StatementOrigin::ImplicitScript);
                flags.as_needed |= as_needed;
                if let Some(library) = name.strip_prefix(b"-l") {
                    self.add_library(OsStr::from_bytes(library), flags)?;
                } else {
                    let found = self.search.find_script_input(path_from(name), script);
                    self.add_file(path_from(name), found.as_deref(), flags)?;
                }
                self.script_origin = origin;
            }
            ScriptCommand::Include(name) => self.include_script(path_from(name), flags)?,
            ScriptCommand::SearchDir(directory) => self.search.add_directory(path_from(directory)),
            ScriptCommand::StartGroup => self.inputs.steps.push(InputStep::StartGroup),
            ScriptCommand::EndGroup => self.inputs.steps.push(InputStep::EndGroup),
            ScriptCommand::Symbol(statement) => {
                self.inputs.steps.push(InputStep::Symbol(statement, self.script_origin));
            }
        }
        Ok(())
    }
}
