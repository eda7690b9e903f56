//! Starts commands, or in a dry run prints them.

use super::command::{Command, ResponseStyle};
use super::environment::Environment;
use super::rope::Rope;
use super::scratch::Scratch;
use super::{joined, report, signals};
use crate::format::response;
use anyhow::{Result, anyhow};
use std::ffi::OsString;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::process::{self, Output, Stdio};

/// Build systems learn a compiler's libraries from the link commands that `-v` prints. CMake
/// (`CMakeParseImplicitLinkInfo`) and autoconf (`_AC_PROG_FC_V_OUTPUT`) both pass over a line that
/// starts with an assignment, and a shell can still replay it.
pub const DEVICE_COMMAND_MARK: &[u8] = b"OFFLINK_STEP=device";

/// Which half of the link a command belongs to.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Side {
    Host,
    Device,
}

#[derive(Clone, Copy)]
pub struct Runner<'a> {
    pub environment: &'a Environment,
    pub scratch: &'a Scratch,
    pub dry_run: bool,
    pub verbose: bool,
}

impl Runner<'_> {
    /// Runs `command` on our own terminal, and fails if it does.
    pub fn run(&self, command: &Command) -> Result<()> {
        let Some(mut process) = self.prepare(command, &[], Side::Host)? else { return Ok(()) };
        let status = process.status().map_err(|cause| cannot_run(&process, cause))?;
        signals::check()?;
        Ok(command.check(status)?)
    }

    /// Runs the host linker with `input`, and returns what it printed whether or not it succeeded.
    /// A dry run returns `None`.
    pub fn capture(&self, command: &Command, input: Stdio) -> Result<Option<Output>> {
        let Some(process) = self.prepare(command, &[], Side::Host)? else { return Ok(None) };
        output_of(process, input).map(Some)
    }

    /// The same for a device tool, which runs behind `launcher` if there is one.
    pub fn capture_device_tool(
        &self,
        command: &Command,
        launcher: &[OsString],
    ) -> Result<Option<Output>> {
        let Some(process) = self.prepare(command, launcher, Side::Device)? else { return Ok(None) };
        output_of(process, Stdio::null()).map(Some)
    }

    fn prepare(
        &self,
        command: &Command,
        launcher: &[OsString],
        side: Side,
    ) -> Result<Option<process::Command>> {
        signals::check()?;
        if self.verbose || self.dry_run {
            let mut line = command.clone().behind(launcher).line();
            if side == Side::Device && !self.dry_run {
                line = [DEVICE_COMMAND_MARK, &line].concat();
            }
            report::raw(&line);
        }
        if self.dry_run {
            return Ok(None);
        }

        let command = self.shortened(command)?.behind(launcher);
        let mut process = match side {
            Side::Device if self.environment.is_under_mold_run() => self.outside_mold_run(command),
            _ => command.to_process(self.environment),
        };
        if !self.scratch.is_kept() {
            // The tool's own temporary files are then removed with ours.
            process.env("TMPDIR", self.scratch.directory());
        }
        signals::end_with_us(&mut process);
        Ok(Some(process))
    }

    /// `mold -run` would start mold in place of `ld.lld`, and mold links for no GPU. Its library is
    /// loaded in this process too, so `env` starts the tool.
    fn outside_mold_run(&self, command: Command) -> process::Command {
        let mut process = command.behind(&["/usr/bin/env".into()]).to_process(self.environment);
        process.env_remove("LD_PRELOAD");
        process
    }

    /// `command`, with its arguments in a response file if they are too long.
    fn shortened(&self, command: &Command) -> Result<Command> {
        if !command.is_long() {
            return Ok(command.clone());
        }

        let path = self.scratch.numbered("rsp");
        let args = match command.response_style {
            ResponseStyle::Gnu => vec![joined("@", &path)],
            ResponseStyle::Link => vec!["--rsp-quoting=posix".into(), joined("@", &path)],
            ResponseStyle::Nvidia => vec!["--options-file".into(), path.clone().into()],
            ResponseStyle::Unsupported => return Ok(command.clone()),
        };
        Rope::from(response::encode(command.args.iter().map(|arg| arg.as_bytes()))).save(&path)?;
        Ok(Command { args, ..command.clone() })
    }
}

/// Replaces this process by `command`. It returns only if that fails.
pub fn exec(command: &Command, environment: &Environment) -> anyhow::Error {
    let mut process = command.to_process(environment);
    let cause = process.exec();
    cannot_run(&process, cause)
}

fn output_of(mut process: process::Command, input: Stdio) -> Result<Output> {
    process.stdin(input);
    let output = process.output().map_err(|cause| cannot_run(&process, cause))?;
    signals::check()?;
    Ok(output)
}

fn cannot_run(process: &process::Command, cause: io::Error) -> anyhow::Error {
    // The system's own words for this are only "Resource temporarily unavailable".
    let is_out_of_processes = cause.kind() == io::ErrorKind::WouldBlock;

    let mut error = anyhow!(cause);
    if is_out_of_processes {
        error = error.context("the limit on processes and threads (ulimit -u) is reached");
    }
    error.context(format!("cannot run {}", process.get_program().display()))
}
