//! An action's cache key: its tools, its arguments and the contents of all that it reads. No
//! directory of the build is in it, so checkouts can share entries.

use super::Execution;
use crate::cache::{Key, KeyBuilder};
use crate::graph::{Arg, Artifact, ArtifactId, Plan, Reads, ToolRun};
use crate::sys::blob::Blob;
use crate::sys::environment::Environment;
use anyhow::{Result, bail};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

/// Variables through which the tools take further arguments.
const VARIABLES: [&str; 5] =
    ["LD_RUN_PATH", "LDEMULATION", "GNUTARGET", "LLD_REPRODUCE", "LLD_VERSION"];

/// `None` if one of the inputs has not been made. An error says why there can be no key.
pub fn of_action(
    execution: &Execution,
    run: &ToolRun,
    reads: &Reads,
    environment: &Environment,
) -> Result<Option<Key>> {
    let mut key = KeyBuilder::new("action");
    add_command(&mut key, execution.plan, run, reads, environment)?;

    for input in run.args.iter().filter_map(Arg::artifact) {
        if !add_contents(&mut key, execution, input)? {
            return Ok(None);
        }
    }
    if let Reads::Only { files, .. } = reads {
        for path in files {
            key.bytes(&Blob::open(path)?);
        }
    }
    Ok(Some(key.finish()))
}

/// Adds the part of an action that stays the same while its sources are edited.
pub fn add_command(
    key: &mut KeyBuilder,
    plan: &Plan,
    run: &ToolRun,
    reads: &Reads,
    environment: &Environment,
) -> Result<()> {
    let indirect_tools = match reads {
        Reads::Only { tools, .. } => tools,
        Reads::Unknown(why) => bail!("{why}"),
    };
    key.tool(&run.program, environment)?;
    for tool in indirect_tools {
        key.tool(tool, environment)?;
    }

    for name in VARIABLES {
        key.bytes(environment.variable(name).unwrap_or_default().as_bytes());
    }

    for arg in &run.args {
        match arg {
            Arg::Text(text) => key.field("text", text.as_bytes()),
            Arg::Input { prefix, artifact } => {
                key.field("input", prefix.as_bytes());
                // Some tools tell an input's format from its extension.
                key.bytes(extension(&plan[*artifact]));
            }
            Arg::Output => key.field("output", b""),
            Arg::SearchDir { .. } | Arg::Threads | Arg::ThinLtoCache => {}
        }
    }
    Ok(())
}

/// Returns false if `artifact` has not been made.
fn add_contents(key: &mut KeyBuilder, execution: &Execution, artifact: ArtifactId) -> Result<bool> {
    match &execution.plan[artifact] {
        Artifact::File(path) => key.field("file", &Blob::open(path)?),
        Artifact::Bytes { .. } | Artifact::Output { .. } => {
            let Some(contents) = execution.contents(artifact) else { return Ok(false) };
            key.field("file", &contents);
        }
        Artifact::Archive { members, has_index, .. } => {
            let kind = if *has_index { "library" } else { "archive" };
            key.field(kind, &members.len().to_le_bytes());
            for &member in members {
                if !add_contents(key, execution, member)? {
                    return Ok(false);
                }
            }
        }
    }
    Ok(true)
}

fn extension(artifact: &Artifact) -> &[u8] {
    let path = match artifact {
        Artifact::File(path) => path,
        _ => Path::new(artifact.name().unwrap_or_default()),
    };
    path.extension().unwrap_or_default().as_bytes()
}
