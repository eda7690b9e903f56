//! What it takes to run the host linker more than once for one link.

use super::HostLink;
use super::substitutes::Substitutes;
use crate::args::Syntax;
use crate::inputs::Inputs;
use crate::register::write_placeholders;
use crate::sys::command::Command;
use crate::sys::scratch::Scratch;
use crate::sys::{joined, path_from};
use crate::toolchain::Flavor;
use anyhow::Result;
use bstr::ByteSlice;
use std::io::IsTerminal;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileTypeExt;

impl HostLink<'_> {
    /// Whether the check of the output could call for a second attempt.
    pub fn may_need_second_attempt(&self, inputs: &Inputs) -> bool {
        // A Windows linker folds functions unasked.
        let may_fold = self.line.syntax == Syntax::Coff || self.has_option_with("-icf");
        may_fold || !inputs.lazy_device_objects().is_empty()
    }

    /// Whether writing the output is an act that cannot be taken back.
    pub fn writes_only_once(&self, inputs: &Inputs) -> bool {
        self.writes_a_stream() || inputs.include_output()
    }

    /// Whether a member could be linked without what its convention expects, and neither the
    /// linker's status nor the output show it.
    pub fn may_hide_undefined_symbols(&self, inputs: &Inputs) -> bool {
        let is_lenient =
            self.has_option_with("unresolved-symbols") || self.has_option_with("noinhibit-exec");
        is_lenient && inputs.objects.iter().any(|object| !object.expected_symbols().is_empty())
    }

    pub fn can_run_again(&self, inputs: &Inputs) -> bool {
        !self.writes_only_once(inputs) && !self.reads_a_pipe()
    }

    /// `--icf=safe` would fold more, but after `--icf=all` mold 1 ignores it.
    pub fn no_folding_option(&self) -> &'static str {
        match self.line.syntax {
            Syntax::Gnu => "--icf=none",
            Syntax::Coff => "-opt:noicf",
        }
    }

    /// Keeps the linker's messages in colour, although we hold them back from the terminal.
    pub fn keep_colours(&self, command: &mut Command) {
        if std::io::stderr().is_terminal()
            && !self.has_option_with("color-diagnostics")
            && matches!(self.linker.flavor_by_name(), Some(Flavor::Lld | Flavor::Mold))
        {
            command.arg("--color-diagnostics");
        }
    }

    /// The link with placeholders for the registrations. It writes into the scratch directory
    /// alone, since of two options that name one kind of file, the last counts.
    pub(super) fn trial_command(&self, inputs: &Inputs, scratch: &Scratch) -> Result<Command> {
        let placeholders = write_placeholders(inputs, scratch)?;
        let mut command =
            self.command(placeholders.as_slice(), &Substitutes::write(inputs, scratch)?);
        if self.line.syntax == Syntax::Coff {
            command.arg(joined("-out:", scratch.file("trial")));
            command.arg(joined("-implib:", scratch.file("trial.lib")));
            command.arg(joined("-pdb:", scratch.file("trial.pdb")));
            return Ok(command);
        }

        command.arg("-o");
        command.arg(scratch.file("trial"));
        if self.line.map_file.is_some() {
            command.arg(joined("-Map=", scratch.file("trial.map")));
        }
        if self.line.dependency_file.is_some() {
            command.arg(joined("--dependency-file=", scratch.file("trial.d")));
        }
        Ok(command)
    }

    pub(super) fn writes_a_stream(&self) -> bool {
        let output = self.line.output();
        let is_special = output.metadata().is_ok_and(|file| !file.is_file());
        output == "-" || output == "/dev/stdout" || is_special
    }

    /// Whether an argument names a pipe, as `--version-script=<(...)` does. A second reader would
    /// find it empty, or wait for ever.
    pub(super) fn reads_a_pipe(&self) -> bool {
        self.line.args.iter().any(|arg| {
            let arg = arg.as_bytes();
            let after_equals = arg.split_once_str("=").map(|(_, value)| value);
            let after_letter = arg.strip_prefix(b"-T");
            [Some(arg), after_equals, after_letter].into_iter().flatten().any(is_input_pipe)
        })
    }

    fn has_option_with(&self, text: &str) -> bool {
        let mut args = self.line.args.iter().map(|arg| arg.as_bytes());
        args.any(|arg| arg.starts_with(b"-") && arg.contains_str(text))
    }
}

fn is_input_pipe(name: &[u8]) -> bool {
    let is_our_output = name == b"/dev/stdout" || name == b"/dev/stderr";
    !is_our_output && path_from(name).metadata().is_ok_and(|file| file.file_type().is_fifo())
}
