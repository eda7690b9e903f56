//! Starts the commands of a link.

use super::command::{Command, ResponseStyle};
use super::environment::Environment;
use super::rope::Rope;
use super::scratch::Scratch;
use super::{joined, report, signals};
use crate::format::response;
use anyhow::{Context, Result, anyhow};
use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::process::{Output, Stdio};

#[derive(Clone, Copy)]
pub struct Runner<'a> {
    pub environment: &'a Environment,
    pub scratch: &'a Scratch,
    pub dry_run: bool,
    pub verbose: bool,
    /// A scheduler's command to put in front, or nothing.
    pub launcher: &'a [OsString],
}

impl Runner<'_> {
    /// Runs `command` on our own terminal, and fails if it does.
    pub fn run(&self, command: &Command) -> Result<()> {
        if let Some(mut process) = self.prepare(command)? {
            let status = process.status().with_context(|| cannot_run(&process))?;
            signals::check()?;
            command.check(status)?;
        }
        Ok(())
    }

    /// Runs `command` and returns what it wrote, whether or not it succeeded.
    pub fn capture(&self, command: &Command) -> Result<Output> {
        let Some(mut process) = self.prepare(command)? else {
            return Ok(Output {
                status: Default::default(),
                stdout: Vec::new(),
                stderr: Vec::new(),
            });
        };
        let output = process.stdin(Stdio::null()).output().with_context(|| cannot_run(&process))?;
        signals::check()?;
        Ok(output)
    }

    fn prepare(&self, command: &Command) -> Result<Option<std::process::Command>> {
        signals::check()?;
        if self.verbose || self.dry_run {
            report::raw(&self.launched(command.clone()).line());
        }
        if self.dry_run {
            return Ok(None);
        }
        let mut process = self.launched(self.shortened(command)?).to_process(self.environment);
        // The tool's own temporaries then go when ours do.
        process.envs(self.scratch.for_children().map(|directory| ("TMPDIR", directory)));
        signals::end_with_us(&mut process);
        Ok(Some(process))
    }

    fn launched(&self, command: Command) -> Command {
        let Some((program, args)) = self.launcher.split_first() else { return command };
        let launched = Command::new(program).args(args).arg(&command.program).args(&command.args);
        Command { extra_path: command.extra_path, ..launched }
    }

    /// `command`, with its arguments in a response file if they are too long.
    fn shortened(&self, command: &Command) -> Result<Command> {
        if !command.is_long() || command.response_style == ResponseStyle::Unsupported {
            return Ok(command.clone());
        }
        let path = self.scratch.numbered("rsp");
        Rope::from(response::encode(command.args.iter().map(|arg| arg.as_bytes()))).save(&path)?;
        let args = match command.response_style {
            ResponseStyle::Nvidia => vec!["--options-file".into(), path.into()],
            ResponseStyle::Link => vec!["--rsp-quoting=posix".into(), joined("@", path)],
            _ => vec![joined("@", path)],
        };
        Ok(Command {
            args,
            extra_path: command.extra_path.clone(),
            ..Command::new(&command.program)
        })
    }
}

/// Becomes `command`. Only an error returns.
pub fn exec(command: &Command, environment: &Environment) -> anyhow::Error {
    let mut process = command.to_process(environment);
    anyhow!(process.exec()).context(cannot_run(&process))
}

fn cannot_run(process: &std::process::Command) -> String {
    format!("cannot run {}", process.get_program().display())
}
