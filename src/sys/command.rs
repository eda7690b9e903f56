//! A command as plain data, and the ways in which one can fail.

use super::environment::Environment;
use super::{file_name, joined};
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::ExitStatus;

/// The kernel's limit on the size of all arguments may be as low as 128 KiB, and the environment
/// counts towards it.
const MAX_ARGUMENT_BYTES: usize = 96 << 10;
/// Besides its text, each argument takes a NUL and a pointer.
const ARGUMENT_OVERHEAD: usize = 9;

/// How a tool takes its arguments from a file.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum ResponseStyle {
    #[default]
    Gnu,
    /// `lld-link` must be told not to expect Windows quoting.
    Link,
    Nvidia,
    Unsupported,
}

#[derive(Clone, Debug, Default)]
pub struct Command {
    pub program: PathBuf,
    pub args: Vec<OsString>,
    /// A directory that goes first in `PATH`, for a tool that looks for others.
    pub extra_path: Option<PathBuf>,
    pub response_style: ResponseStyle,
    /// We read the tool's messages, so they must not be in the user's language.
    pub is_untranslated: bool,
}

/// A tool did not succeed. Its status becomes ours.
#[derive(Debug, thiserror::Error)]
#[error("{}", format!("{description}\n{messages}").trim_end())]
pub struct ToolFailure {
    pub description: String,
    pub status: u8,
    /// What the tool printed, if the user has not seen that yet.
    pub messages: String,
}

impl ToolFailure {
    pub fn new(description: String, status: u8) -> Self {
        Self { description, status, messages: String::new() }
    }
}

impl Command {
    pub fn new(program: impl Into<PathBuf>) -> Self {
        Self { program: program.into(), ..Self::default() }
    }

    pub fn arg(&mut self, arg: impl AsRef<OsStr>) {
        self.args.push(arg.as_ref().into());
    }

    pub fn args(&mut self, args: impl IntoIterator<Item = impl AsRef<OsStr>>) {
        self.args.extend(args.into_iter().map(|arg| arg.as_ref().into()));
    }

    /// This command as the last arguments of `launcher`, if there is one.
    pub fn behind(self, launcher: &[OsString]) -> Self {
        let Some((program, launcher_args)) = launcher.split_first() else { return self };
        let mut launched = Self::new(program);
        launched.extra_path = self.extra_path;
        launched.is_untranslated = self.is_untranslated;
        launched.args(launcher_args);
        launched.arg(self.program);
        launched.args(self.args);
        launched
    }

    /// Whether the arguments could pass the kernel's limit.
    pub fn is_long(&self) -> bool {
        let size: usize = self.args.iter().map(|arg| arg.len() + ARGUMENT_OVERHEAD).sum();
        size > MAX_ARGUMENT_BYTES
    }

    /// A line in upstream's shape that a shell can replay.
    pub fn line(&self) -> Vec<u8> {
        let mut line = Vec::new();
        if let Some(directory) = &self.extra_path {
            line.extend(b" PATH=");
            push_quoted(&mut line, directory.as_os_str());
            line.extend(b":\"$PATH\"");
        }

        line.push(b' ');
        push_quoted(&mut line, self.program.as_os_str());
        for arg in &self.args {
            line.push(b' ');
            if needs_quotes(arg) {
                push_quoted(&mut line, arg);
            } else {
                line.extend(arg.as_bytes());
            }
        }
        line.push(b'\n');
        line
    }

    pub fn to_process(&self, environment: &Environment) -> std::process::Command {
        let mut process = std::process::Command::new(&self.program);
        process.args(&self.args);
        if let Some(directory) = &self.extra_path {
            let mut path = joined(directory, ":");
            path.push(environment.variable("PATH").unwrap_or_default());
            process.env("PATH", path);
        }
        if self.is_untranslated {
            process.env("LC_ALL", "C");
        }
        process
    }

    /// Fails unless `status`, with which this command ended, is success.
    pub fn check(&self, status: ExitStatus) -> Result<(), ToolFailure> {
        if status.success() {
            return Ok(());
        }
        let tool = file_name(&self.program);
        if let Some(code) = status.code() {
            let description = format!("{tool} exited with status {code}");
            return Err(ToolFailure::new(description, code as u8));
        }

        let signal = status.signal().unwrap_or_default();
        let name = signal_hook::low_level::signal_name(signal).unwrap_or("unknown");
        let description = format!("{tool} was killed by signal {signal} ({name})");
        // This is the status that a shell reports.
        Err(ToolFailure::new(description, 128 + signal as u8))
    }
}

fn needs_quotes(arg: &OsStr) -> bool {
    let mut bytes = arg.as_bytes().iter();
    arg.is_empty()
        || bytes.any(|byte| !byte.is_ascii_alphanumeric() && !b"%+,-./:=@_".contains(byte))
}

fn push_quoted(line: &mut Vec<u8>, arg: &OsStr) {
    line.push(b'"');
    for &byte in arg.as_bytes() {
        if byte.is_ascii_control() {
            // A shell reads escapes only within `$'...'`.
            line.extend(format!("\"$'\\x{byte:02x}'\"").bytes());
        } else if b"\"$\\`".contains(&byte) {
            line.extend([b'\\', byte]);
        } else {
            line.push(byte);
        }
    }
    line.push(b'"');
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_shell_reads_the_line_back_as_the_same_arguments() {
        let args = ["[%s]", "plain", "", "a b", "$HOME", "`id`", "\"", "\\", "'", "a\n\x1b"];
        let mut printf = Command::new("printf");
        printf.args(args);

        let line = printf.line();
        let mut shell = std::process::Command::new("bash");
        let printed = shell.arg("-c").arg(OsStr::from_bytes(&line)).output().unwrap().stdout;

        assert_eq!(printed, b"[plain][][a b][$HOME][`id`][\"][\\]['][a\n\x1b]");
    }
}
