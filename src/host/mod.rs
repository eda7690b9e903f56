//! The host link, and what follows it.

mod entries;
mod listings;
mod relocatable;

use crate::args::{CommandLine, Invocation, Role, Syntax};
use crate::format::{Magic, bundle, nvidia, offload};
use crate::inputs::Inputs;
use crate::package::Package;
use crate::register::NAME_MARK;
use crate::sys::blob::FileIdentity;
use crate::sys::command::{Command, ResponseStyle};
use crate::sys::diagnostic::Diagnostic;
use crate::sys::environment::Environment;
use crate::sys::rope::Rope;
use crate::sys::runner::Runner;
use crate::sys::{file_name, joined};
use crate::target::Triple;
use crate::toolchain::{Flavor, Linker};
use anyhow::{Context, Result, bail};
use std::ffi::OsString;
use std::path::PathBuf;

/// From this size on, images between code and data would soon overflow 32-bit distances.
const LARGE_IMAGES: u64 = 256 << 20;

pub struct HostLink<'a> {
    invocation: &'a Invocation,
    pub linker: Linker,
}

impl<'a> HostLink<'a> {
    pub fn new(invocation: &'a Invocation, environment: &Environment) -> Result<Self> {
        let Invocation { role, options, line, .. } = invocation;
        let host = options.host_triple.clone().or_else(|| line.emulated_host());
        let linker = match (role, &options.linker_path) {
            (_, Some(path)) => Linker::named(environment, path, host.as_ref())?,
            (Role::Linker(name), None) => Linker::behind(environment, name, host.as_ref())?,
            (Role::Wrapper, None) => bail!("no host linker is named; pass --linker-path=PATH"),
        };
        Ok(Self { invocation, linker })
    }

    /// Whether there is no device work, as far as the line shows or, once found, the `inputs`.
    pub fn is_all_there_is_to_do(&self, inputs: Option<&Inputs>) -> bool {
        let Invocation { options, line, .. } = self.invocation;
        let is_idle = |inputs: &Inputs| {
            !inputs.concern_devices() && options.overrides.is_empty() && options.explain.is_none()
        };
        line.is_query || inputs.is_some_and(is_idle) || self.has_registration(inputs)
    }

    /// Whether a wrapper has run already, and started us as its linker.
    fn has_registration(&self, inputs: Option<&Inputs>) -> bool {
        let is_named_so = |word: &OsString| {
            let name = file_name(word.as_ref());
            name.contains(NAME_MARK) && name.ends_with(".o")
        };
        let mut objects = inputs.into_iter().flat_map(|inputs| &inputs.objects);
        self.invocation.role != Role::Wrapper
            && (self.invocation.line.args.iter().any(is_named_so)
                || objects.any(|object| {
                    object.member.is_none()
                        && object.device.as_ref().is_some_and(|code| code.is_registration)
                }))
    }

    /// The link as it was asked for, when there is no device work to do.
    pub fn plain_command(&self) -> Command {
        let Invocation { line, untouched, role, .. } = self.invocation;
        let command = match untouched {
            // The user's response files then stay as they are.
            Some(args) if *role != Role::Wrapper && line.lld_only.is_empty() => {
                Command::new(&self.linker.path).args(args)
            }
            _ => self.command(&[], &[]),
        };
        let is_registered = self.has_registration(None);
        command.args(is_registered.then(|| self.keep_entries()).into_iter().flatten())
    }

    /// The link with `objects` added, and without the words in `left_out`.
    fn command(&self, objects: &[PathBuf], left_out: &[OsString]) -> Command {
        let line = &self.invocation.line;
        let is_refused = |index: &usize| {
            line.lld_only.contains(index)
                && self.linker.flavor().is_some_and(|flavor| flavor != Flavor::Lld)
        };
        let words = |range: std::ops::Range<usize>| {
            range
                .filter(|index| !is_refused(index))
                .map(|index| &line.args[index])
                .filter(|word| !left_out.contains(word))
        };
        let style =
            if line.syntax == Syntax::Coff { ResponseStyle::Link } else { ResponseStyle::Gnu };
        (Command::new(&self.linker.path).response_style(style))
            .args(words(0..line.insertion_point()))
            .args(objects)
            .args(words(line.insertion_point()..line.args.len()))
    }

    /// Nothing refers to the entries but `__start_` and `__stop_`, which lld does not count as
    /// a use.
    fn keep_entries(&self) -> Vec<&'static str> {
        let CommandLine { gc_sections, start_stop_gc, .. } = self.invocation.line;
        let would_drop =
            gc_sections && (start_stop_gc || self.linker.flavor() == Some(Flavor::Lld));
        if would_drop { vec!["-z", "nostart-stop-gc"] } else { Vec::new() }
    }

    /// gold crashes on a read-only section with the large flag, so we need to know that the
    /// linker is another. That is worth asking, or assuming of a later link, only for large images.
    pub fn has_large_sections(&self, packages: &[Package]) -> bool {
        match (are_large(packages), self.invocation.line.relocatable) {
            (true, relocatable) => relocatable || self.linker.flavor() != Some(Flavor::Gold),
            (false, true) => false,
            (false, false) => self.linker.flavor_by_name() == Some(Flavor::Lld),
        }
    }

    /// lld puts large sections out of the way by their flag; GNU ld needs to be told.
    fn place_large_images(&self, packages: &[Package], runner: Runner) -> Result<Option<OsString>> {
        let line = &self.invocation.line;
        if !are_large(packages)
            || line.relocatable
            || line.has_script()
            || self.linker.flavor() != Some(Flavor::Bfd)
        {
            return Ok(None);
        }
        let sections = [offload::SECTION, bundle::SECTION, nvidia::SECTION]
            .map(|name| format!("  {name} : {{ *({name}) }}\n"));
        let new_segment = "  . = ALIGN(CONSTANT(MAXPAGESIZE)) + CONSTANT(MAXPAGESIZE);\n";
        let script =
            format!("SECTIONS {{\n{new_segment}{}}} INSERT AFTER .bss;\n", sections.concat());
        let path = runner.scratch.file("large.ld");
        Rope::from(script.into_bytes()).save(&path)?;
        Ok(Some(joined("--script=", path)))
    }

    /// Links the host code with the registration `objects` for `packages`.
    pub fn run(
        &self,
        objects: &[PathBuf],
        packages: &[Package],
        inputs: &Inputs,
        runner: Runner,
        warnings: &mut Vec<Diagnostic>,
    ) -> Result<()> {
        let line = &self.invocation.line;
        // No host linker reads a bare offload binary.
        let bare = inputs
            .objects
            .iter()
            .filter(|object| object.member.is_none() && object.magic == Magic::OffloadBinary);
        let command = (self.command(
            objects,
            &bare.map(|object| object.file.as_os_str().into()).collect::<Vec<_>>(),
        ))
        .args(self.keep_entries())
        .args(self.place_large_images(packages, runner)?);
        if runner.dry_run {
            return runner.run(&command);
        }
        let (output, before) = (line.output(), FileIdentity::of(line.output()));
        let result = runner.run(&command).and_then(|()| inputs.check_unchanged()).and_then(|()| {
            if line.relocatable && FileIdentity::of(output).is_some() {
                relocatable::finish(output)
                    .with_context(|| format!("cannot finish {}", output.display()))?;
            }
            listings::forget_scratch(line, runner.scratch)
        });
        let is_written = FileIdentity::of(output).is_some_and(|now| Some(now) != before);
        if result.is_err() && is_written {
            // A build would take it for up to date.
            let _ = std::fs::remove_file(output);
        }
        let is_device = output == "-" || output.metadata().is_ok_and(|file| !file.is_file());
        if result.is_ok() && !is_written && !is_device && line.output.is_some() {
            let linker = file_name(&self.linker.path);
            warnings.push(Diagnostic::strict_warning(format!(
                "{linker} reported success but wrote no output to {}",
                output.display()
            )));
        }
        if result.is_ok() && is_written {
            entries::report_split_table(output, warnings);
        }
        result
    }

    /// Lets the linker report an input that we could not read. That is then the real cause of
    /// a failed device link, and the user should see it alone.
    pub fn diagnose(&self, runner: Runner) -> Result<()> {
        let output = runner.scratch.file("diagnosis");
        runner.run(&match self.invocation.line.syntax {
            Syntax::Gnu => self.command(&[], &[]).output(&output),
            Syntax::Coff => self.command(&[], &[]).arg(joined("-out:", output)),
        })
    }
}

fn are_large(packages: &[Package]) -> bool {
    packages.iter().map(|package| package.contents.len()).sum::<u64>() >= LARGE_IMAGES
}

/// The triple of the program being linked.
pub fn triple(invocation: &Invocation, inputs: &Inputs) -> Triple {
    let by_objects = || match invocation.line.syntax {
        Syntax::Coff => Some(Triple::new("x86_64-pc-windows-msvc")),
        Syntax::Gnu => inputs.machine?.cpu().map(Triple::linux),
    };
    invocation.options.host_triple.clone().or_else(by_objects).unwrap_or_else(Triple::native)
}
