//! Turns an action's typed arguments into the command that is run, printed or explained.

use crate::graph::{Arg, Artifact, ArtifactId, Plan, ToolRun};
use crate::sys::command::Command;
use crate::sys::joined;
use crate::sys::scratch::Scratch;
use std::path::{Path, PathBuf};

/// Without `threads`, the tool decides how many it uses.
pub fn command(
    plan: &Plan,
    run: &ToolRun,
    output: ArtifactId,
    scratch: &Scratch,
    threads: Option<usize>,
) -> Command {
    let output = path(plan, output, scratch);
    let mut args = Vec::with_capacity(run.args.len());
    for arg in &run.args {
        match arg {
            Arg::Text(text) => args.push(text.clone()),
            Arg::Input { prefix, artifact } => {
                args.push(joined(prefix, path(plan, *artifact, scratch)));
            }
            Arg::Output => args.push(output.clone().into()),
            Arg::OutputAfter(option) => args.push(joined(option, &output)),
            Arg::SearchDir { prefix, directory } => args.push(joined(prefix, directory)),
            Arg::Threads => {
                if let Some(threads) = threads {
                    args.push(format!("--threads={threads}").into());
                }
            }
            Arg::ThinLtoCache => {
                args.push(joined("--thinlto-cache-dir=", thin_lto_directory(&output)));
            }
        }
    }

    Command {
        is_untranslated: false,
        program: run.program.clone(),
        args,
        extra_path: run.extra_path.clone(),
        response_style: run.response_style,
    }
}

/// Where tools find `artifact`.
pub fn path(plan: &Plan, artifact: ArtifactId, scratch: &Scratch) -> PathBuf {
    match &plan[artifact] {
        Artifact::File(path) => path.clone(),
        Artifact::Bytes { name, .. }
        | Artifact::Slice { name, .. }
        | Artifact::Archive { name, .. }
        | Artifact::Output { name, .. } => scratch.file(name),
    }
}

/// Where the lld that writes `output` keeps its ThinLTO cache.
pub fn thin_lto_directory(output: &Path) -> PathBuf {
    output.with_extension("thinlto")
}
