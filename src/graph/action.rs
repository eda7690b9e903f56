//! One step of a plan: what it runs, with which arguments, and what else it reads.

use super::ArtifactId;
use crate::ir::{Retarget, SpirvWriter};
use crate::sys::command::ResponseStyle;
use std::ffi::{OsStr, OsString};
use std::path::PathBuf;

pub struct Action {
    pub work: Work,
    pub output: ArtifactId,
}

pub enum Work {
    Run { run: ToolRun, reads: Reads },
    Builtin { edit: Builtin, input: ArtifactId },
}

/// An edit that offlink makes itself. It takes less time than a cache lookup, so it is not cached.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Builtin {
    /// Removes the module flags that would keep bitcode out of ThinLTO.
    ClearLtoFlags,
    /// Makes an object's hidden functions local.
    LocalizeHiddenFunctions,
    /// Takes the text of HIP's IR, and avoids what this writer of SPIR-V gets wrong.
    PrepareForSpirv(SpirvWriter),
    /// Takes a SPIR-V module, and avoids what Khronos's translator cannot read.
    RespellSpirv,
    /// Takes the text of HIP's portable IR, and makes it IR for `amdgcn`.
    Retarget(Retarget),
}

/// A tool and its arguments.
#[derive(Clone, Debug)]
pub struct ToolRun {
    pub program: PathBuf,
    pub args: Vec<Arg>,
    /// A directory that goes first in `PATH`, for a tool that looks for others.
    pub extra_path: Option<PathBuf>,
    pub response_style: ResponseStyle,
    /// The tool is too quick to be worth a cluster's queue, so it skips the launcher.
    pub is_local: bool,
    pub symptoms: Vec<Symptom>,
}

/// If a tool prints `text`, it has failed for this `cause`, whatever its exit status says.
#[derive(Clone, Debug)]
pub struct Symptom {
    pub text: &'static str,
    pub cause: String,
}

/// An argument's type says what the cache key must make of it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Arg {
    /// The key has the text.
    Text(OsString),
    /// `prefix`, then the artifact's path. The key has the prefix and the artifact's contents.
    Input { prefix: OsString, artifact: ArtifactId },
    /// The path of the action's output.
    Output,
    /// This option, then the path of the action's output.
    OutputAfter(&'static str),
    /// `prefix`, then a directory that the tool searches. The key leaves it out, so what the tool
    /// finds there must be in the action's [`Reads`].
    SearchDir { prefix: &'static str, directory: PathBuf },
    /// lld's `--threads=`, which does not change its output.
    Threads,
    /// lld's `--thinlto-cache-dir=`, with a directory that `exec` carries from link to link.
    ThinLtoCache,
}

/// What a tool reads besides its own program and its [`Arg::Input`]s. There is no default: whoever
/// adds an action must say.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Reads {
    /// These files, and these programs, which it starts in turn.
    Only { files: Vec<PathBuf>, tools: Vec<PathBuf> },
    /// We cannot tell, for this reason. Such an action is never cached.
    Unknown(String),
}

impl Action {
    /// The artifacts that it is given, in the order of its arguments.
    pub fn inputs(&self) -> Vec<ArtifactId> {
        match &self.work {
            Work::Run { run, .. } => run.args.iter().filter_map(Arg::artifact).collect(),
            Work::Builtin { input, .. } => vec![*input],
        }
    }

    pub fn tool_run(&self) -> Option<&ToolRun> {
        match &self.work {
            Work::Run { run, .. } => Some(run),
            Work::Builtin { .. } => None,
        }
    }
}

impl ToolRun {
    pub fn new(program: impl Into<PathBuf>) -> Self {
        Self {
            program: program.into(),
            args: Vec::new(),
            extra_path: None,
            response_style: ResponseStyle::Gnu,
            is_local: false,
            symptoms: Vec::new(),
        }
    }

    pub fn arg(&mut self, arg: Arg) {
        self.args.push(arg);
    }

    pub fn args(&mut self, args: impl IntoIterator<Item = Arg>) {
        self.args.extend(args);
    }

    pub fn text(&mut self, text: impl AsRef<OsStr>) {
        self.arg(Arg::text(text));
    }

    pub fn texts(&mut self, texts: impl IntoIterator<Item = impl AsRef<OsStr>>) {
        self.args(texts.into_iter().map(Arg::text));
    }

    pub fn input(&mut self, artifact: ArtifactId) {
        self.arg(Arg::input(artifact));
    }

    pub fn inputs(&mut self, artifacts: impl IntoIterator<Item = ArtifactId>) {
        self.args(artifacts.into_iter().map(Arg::input));
    }

    /// Adds `-o` and the output's path.
    pub fn dash_o(&mut self) {
        self.text("-o");
        self.arg(Arg::Output);
    }
}

impl Arg {
    pub fn text(text: impl AsRef<OsStr>) -> Self {
        Self::Text(text.as_ref().into())
    }

    pub fn input(artifact: ArtifactId) -> Self {
        Self::Input { prefix: OsString::new(), artifact }
    }

    /// `-LDIRECTORY`.
    pub fn library_dir(directory: impl Into<PathBuf>) -> Self {
        Self::SearchDir { prefix: "-L", directory: directory.into() }
    }

    pub fn artifact(&self) -> Option<ArtifactId> {
        match self {
            Self::Input { artifact, .. } => Some(*artifact),
            _ => None,
        }
    }
}

impl Reads {
    /// The tool reads nothing that its arguments do not name.
    pub fn only_arguments() -> Self {
        Self::files(Vec::new())
    }

    pub fn files(files: Vec<PathBuf>) -> Self {
        Self::Only { files, tools: Vec::new() }
    }

    pub fn tools(tools: Vec<PathBuf>) -> Self {
        Self::Only { files: Vec::new(), tools }
    }

    /// What a tool reads if it reads both. It is unknown if either is.
    pub fn and(self, other: Self) -> Self {
        match (self, other) {
            (Self::Unknown(why), _) | (_, Self::Unknown(why)) => Self::Unknown(why),
            (Self::Only { mut files, mut tools }, Self::Only { files: more, tools: others }) => {
                files.extend(more);
                tools.extend(others);
                Self::Only { files, tools }
            }
        }
    }
}
