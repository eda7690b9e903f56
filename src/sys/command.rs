//! A command as plain data, and the ways in which one can fail.

use super::environment::Environment;
use super::file_name;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::ExitStatus;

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
    /// Searched first when the tool itself looks for others.
    pub extra_path: Option<PathBuf>,
    pub response_style: ResponseStyle,
}

impl Command {
    pub fn new(program: impl Into<PathBuf>) -> Self {
        Self { program: program.into(), ..Self::default() }
    }

    pub fn arg(mut self, arg: impl AsRef<OsStr>) -> Self {
        self.args.push(arg.as_ref().into());
        self
    }

    pub fn args(self, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        args.into_iter().fold(self, Self::arg)
    }

    pub fn output(self, path: &Path) -> Self {
        self.arg("-o").arg(path)
    }

    pub fn response_style(self, response_style: ResponseStyle) -> Self {
        Self { response_style, ..self }
    }

    /// Whether the arguments could pass the kernel's limit, which may be as low as 128 KiB.
    pub fn is_long(&self) -> bool {
        self.args.iter().map(|arg| arg.len() + 9).sum::<usize>() > 96 << 10
    }

    /// A line in upstream's shape that a shell can replay.
    pub fn line(&self) -> Vec<u8> {
        let mut line = Vec::new();
        if let Some(directory) = &self.extra_path {
            line.extend(b" PATH=");
            quote(directory.as_os_str(), &mut line);
            line.extend(b":\"$PATH\"");
        }
        line.push(b' ');
        quote(self.program.as_os_str(), &mut line);
        for arg in &self.args {
            line.push(b' ');
            let is_plain = |byte: &u8| byte.is_ascii_alphanumeric() || b"%+,-./:=@_".contains(byte);
            match arg.as_bytes() {
                bytes if !bytes.is_empty() && bytes.iter().all(is_plain) => line.extend(bytes),
                _ => quote(arg, &mut line),
            }
        }
        line.push(b'\n');
        line
    }

    pub fn to_process(&self, environment: &Environment) -> std::process::Command {
        let mut process = std::process::Command::new(&self.program);
        process.args(&self.args);
        if let Some(directory) = &self.extra_path {
            let mut path = super::joined(directory, ":");
            path.push(environment.variable("PATH").unwrap_or_default());
            process.env("PATH", path);
        }
        process
    }

    pub fn check(&self, status: ExitStatus) -> Result<(), ToolFailure> {
        let tool = file_name(&self.program);
        let (description, status) = match (status.code(), status.signal()) {
            (Some(0), _) => return Ok(()),
            (Some(code), _) => (format!("{tool} exited with status {code}"), code),
            (None, signal) => {
                let signal = signal.unwrap_or_default();
                let name = signal_hook::low_level::signal_name(signal).unwrap_or("unknown");
                (format!("{tool} was killed by signal {signal} ({name})"), 128 + signal)
            }
        };
        Err(ToolFailure { description, status: status as u8 })
    }
}

fn quote(word: &OsStr, line: &mut Vec<u8>) {
    line.push(b'"');
    for &byte in word.as_bytes() {
        line.extend(b"\"$\\`".contains(&byte).then_some(b'\\'));
        line.push(byte);
    }
    line.push(b'"');
}

/// A tool did not succeed. Its status becomes ours.
#[derive(Debug, thiserror::Error)]
#[error("{description}")]
pub struct ToolFailure {
    pub description: String,
    pub status: u8,
}
