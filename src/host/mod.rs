//! The host link, and what follows it.

mod entries;
mod entry_diagnostics;
mod exports;
mod large_images;
mod listings;
mod members;
mod relocatable;
mod repetition;
mod substitutes;

pub use entries::TableCheck;

use crate::args::{CommandLine, Invocation, Role, Syntax};
use crate::inputs::{Inputs, Object};
use crate::package::Package;
use crate::register::NAME_MARK;
use crate::sys::blob::{Blob, FileIdentity};
use crate::sys::command::{Command, ResponseStyle};
use crate::sys::diagnostic::Diagnostic;
use crate::sys::environment::Environment;
use crate::sys::output::{Output, StagedOutput};
use crate::sys::runner::Runner;
use crate::sys::scratch::Scratch;
use crate::sys::{file_name, joined, signals};
use crate::target::Triple;
use crate::toolchain::{Flavor, Linker};
use anyhow::{Context, Result, bail};
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use substitutes::Substitutes;

pub struct HostLink<'a> {
    pub linker: Linker,
    line: &'a CommandLine,
    /// We were started in a linker's place, so a wrapper may have run before us.
    is_in_place_of_linker: bool,
    /// `offlink run` put us there, and the build expects a plain linker.
    is_intercepted: bool,
    /// The arguments as given, with their response files, if none of them was ours.
    original_args: Option<&'a [OsString]>,
    /// The file that had the output's name when the link began.
    old_output: Option<FileIdentity>,
}

impl<'a> HostLink<'a> {
    pub fn new(invocation: &'a Invocation, environment: &Environment) -> Result<Self> {
        let options = &invocation.options;
        let host = options.host_triple.clone().or_else(|| invocation.line.emulated_host());
        let linker = match (&options.linker_path, &invocation.role) {
            (Some(path), _) => Linker::named(environment, path, host.as_ref())?,
            (None, Role::Linker(name) | Role::InterceptedLinker(name)) => {
                Linker::behind(environment, name, host.as_ref())?
            }
            (None, Role::Wrapper) => bail!("no host linker is named; pass --linker-path=PATH"),
        };

        Ok(Self {
            linker,
            line: &invocation.line,
            is_in_place_of_linker: invocation.role != Role::Wrapper,
            is_intercepted: matches!(invocation.role, Role::InterceptedLinker(_)),
            original_args: invocation.untouched.as_deref(),
            old_output: FileIdentity::of(invocation.line.output()),
        })
    }

    /// Whether this is a build's own `ld -r`, which only merges objects. Their device code may need
    /// symbols from others, so it waits for the last link.
    pub fn only_merges(&self) -> bool {
        self.is_intercepted && self.line.relocatable
    }

    /// CMake learns which linker a compiler uses from the commands that `-v -Wl,-v` prints
    /// (`CMakeParseImplicitLinkInfo`). The compiler names only our link, so we must name the linker.
    pub fn is_probed_by_cmake(&self, environment: &Environment) -> bool {
        let is_verbose = |args: &[OsString]| args.iter().any(|arg| arg == "-v");
        self.is_intercepted
            && is_verbose(&self.line.args)
            && is_verbose(&environment.parent_arguments())
    }

    /// Whether a wrapper has done the device work and started us as its linker, as far as the
    /// names on the command line show.
    pub fn names_a_registration(&self) -> bool {
        self.is_in_place_of_linker && self.line.args.iter().any(|arg| is_registration_name(arg))
    }

    /// The same, as far as the contents of the inputs show.
    pub fn has_a_registration(&self, inputs: &Inputs) -> bool {
        self.is_in_place_of_linker && inputs.objects.iter().any(is_registration_object)
    }

    /// The link as it was asked for, when there is no device work to do.
    pub fn plain_command(&self) -> Command {
        let mut command = self.command(&[], &Substitutes::default());
        if self.is_intercepted && !self.line.llvm_options.is_empty() {
            // A build may try `-mllvm` to learn whether its linker takes it.
            command.args = self.line.args.clone();
        }
        if self.is_in_place_of_linker
            && self.line.lld_only.is_empty()
            && let Some(args) = self.original_args
        {
            // The user's response files stay as they are.
            command.args = args.to_vec();
        }
        if self.names_a_registration() {
            self.keep_entries(&mut command);
        }
        command
    }

    /// The link of the host code with the `registrations` of `packages`.
    pub fn offload_command(
        &self,
        registrations: &[PathBuf],
        packages: &[Package],
        inputs: &Inputs,
        scratch: &Scratch,
    ) -> Result<Command> {
        let mut command = self.command(registrations, &Substitutes::write(inputs, scratch)?);
        self.keep_entries(&mut command);
        command.args(exports::arguments(packages, self.line));
        if large_images::need_script(packages, inputs, self.line, &self.linker) {
            command.arg(joined("--script=", large_images::write_script(&self.linker, scratch)?));
        }
        Ok(command)
    }

    /// Whether the link as it was asked for could fail, even if no device code is left to link.
    pub fn needs_help(&self, inputs: &Inputs) -> bool {
        !inputs.aliases.is_empty()
            || large_images::need_script(&[], inputs, self.line, &self.linker)
    }

    pub fn has_written_output(&self) -> bool {
        FileIdentity::of(self.line.output()).is_some_and(|now| Some(now) != self.old_output)
    }

    /// Removes an output that must not stay, since a build would take it for up to date.
    pub fn remove_output(&self) {
        if self.has_written_output() {
            let _ = std::fs::remove_file(self.line.output());
        }
    }

    /// Copies an output that is also an input, since its code may exist nowhere else.
    pub fn back_up_output(&self) -> Result<StagedOutput> {
        signals::watch()?;
        let path = self.line.output();
        Output::new(path)?.stage(&Blob::open(path)?.into())
    }

    /// After a failure, puts the `backup` in the output's place, or else removes the output.
    pub fn undo_output(&self, backup: Option<StagedOutput>) -> Result<()> {
        match backup {
            Some(_) if FileIdentity::of(self.line.output()) == self.old_output => {}
            Some(backup) => backup.commit()?,
            None => self.remove_output(),
        }
        Ok(())
    }

    /// Fails if the output lacks a symbol that a CPU device's image borrows from it.
    pub fn check_exports(&self, packages: &[Package]) -> Result<()> {
        exports::check(packages, self.line)
    }

    /// What is left to do once the output has passed the check.
    pub fn finish(&self, inputs: &Inputs, scratch: &Scratch) -> Result<()> {
        let output = self.line.output();
        if self.line.relocatable && output.is_file() {
            relocatable::finish(output, inputs)
                .with_context(|| format!("cannot finish {}", output.display()))?;
        }
        listings::forget_scratch(self.line, scratch)
    }

    /// Lets the linker report an input that we could not read. That is then the real cause of
    /// a failed device link, and the user should see it alone.
    pub fn diagnose(&self, inputs: &Inputs, runner: Runner) -> Result<()> {
        runner.run(&self.trial_command(inputs, runner.scratch)?)
    }

    /// Whether the registration may mark its images as large sections.
    pub fn takes_large_sections(&self, packages: &[Package]) -> bool {
        large_images::may_use_large_flag(packages, self.line, &self.linker)
    }

    /// The link with `registrations` added, and with `substitutes` for some of its files.
    fn command(&self, registrations: &[PathBuf], substitutes: &Substitutes) -> Command {
        let mut command = Command::new(&self.linker.path);
        if self.line.syntax == Syntax::Coff {
            command.response_style = ResponseStyle::Link;
        }

        command.args(&substitutes.options);

        let insertion_point = self.line.insertion_point();
        for (index, arg) in self.line.args.iter().enumerate() {
            if index == insertion_point {
                command.args(registrations);
            }
            if !self.would_refuse(index) {
                command.args(substitutes.apply(arg));
            }
        }
        if insertion_point >= self.line.args.len() {
            command.args(registrations);
        }
        command
    }

    /// Whether the argument at `index` is for lld, and the linker is known to be another.
    fn would_refuse(&self, index: usize) -> bool {
        self.line.lld_only.contains(&index)
            && self.linker.flavor().is_some_and(|flavor| flavor != Flavor::Lld)
    }

    /// Nothing refers to the entries but `__start_` and `__stop_` symbols. Under `--gc-sections`
    /// lld does not count those as a use, and nor does any linker with `-z start-stop-gc`.
    fn keep_entries(&self, command: &mut Command) {
        if !self.line.gc_sections {
            return;
        }
        if self.line.start_stop_gc || self.linker.flavor() == Some(Flavor::Lld) {
            command.args(["-z", "nostart-stop-gc"]);
        }
    }

    /// For a linker that succeeded and yet has not written its output.
    pub fn missing_output_warning(&self) -> Option<Diagnostic> {
        let output = self.line.output.as_deref()?;
        if self.writes_a_stream() {
            return None;
        }
        Some(Diagnostic::strict_warning(format!(
            "{} reported success but wrote no output to {}",
            file_name(&self.linker.path),
            output.display()
        )))
    }
}

/// The triple of the program being linked, if `--host-triple` does not say.
pub fn triple_of_inputs(syntax: Syntax, inputs: &Inputs) -> Triple {
    if syntax == Syntax::Coff {
        return Triple::new("x86_64-pc-windows-msvc");
    }
    match inputs.machine.and_then(|header| header.cpu()) {
        Some(cpu) => Triple::linux(cpu),
        None => Triple::native(),
    }
}

fn is_registration_name(arg: &OsStr) -> bool {
    let name = file_name(Path::new(arg));
    name.contains(NAME_MARK) && name.ends_with(".o")
}

fn is_registration_object(object: &Object) -> bool {
    object.member.is_none() && object.device.as_ref().is_some_and(|code| code.is_registration)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn with_host_link(args: &str, test: impl FnOnce(&HostLink)) {
        let environment = Environment::default();
        let args = args.split(' ').map(OsString::from).collect();
        let invocation = Invocation::parse(Role::Wrapper, args, &environment).unwrap();
        test(&HostLink::new(&invocation, &environment).unwrap());
    }

    #[test]
    fn the_registration_goes_before_the_libraries_that_it_needs() {
        with_host_link("--linker-path=/bin/true -o app a.o -lomptarget", |host| {
            let command = host.command(&["r.o".into()], &Substitutes::default());

            assert_eq!(command.args, ["-o", "app", "r.o", "a.o", "-lomptarget"]);
        });
    }

    #[test]
    fn the_entries_are_kept_where_the_linker_would_collect_them() {
        with_host_link("--linker-path=/bin/true --gc-sections -z start-stop-gc", |host| {
            let mut command = Command::default();
            host.keep_entries(&mut command);

            assert_eq!(command.args, ["-z", "nostart-stop-gc"]);
        });
    }
}
