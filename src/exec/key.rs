//! An action's cache key: its tools, its arguments and the contents of all that it reads. No
//! directory of the build is in it, so checkouts can share entries.

use super::Execution;
use crate::cache::{Cache, Key, KeyBuilder};
use crate::graph::{Arg, Artifact, ArtifactId, Plan, Reads, ToolRun};
use crate::sys::blob::Blob;
use crate::sys::environment::Environment;
use crate::sys::file_name;
use anyhow::{Result, bail, ensure};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

/// The variables that change what a tool writes or prints.
const VARIABLES: [&str; 6] = [
    "COLLECT_NO_DEMANGLE",
    "GNUTARGET",
    "LD_RUN_PATH",
    "LDEMULATION",
    "LLD_VERSION",
    "LLVM_OVERRIDE_PRODUCER",
];
/// The variables that make a tool write a second file, which a hit would not restore.
const OUTPUT_VARIABLES: [&str; 2] = ["LLD_REPRODUCE", "MOLD_REPRO"];

/// The key of the action's entry in `cache`: [`of_action`], and the tools that it runs.
pub fn of_entry(
    cache: &Cache,
    execution: &Execution,
    run: &ToolRun,
    reads: &Reads,
    environment: &Environment,
) -> Result<Option<Key>> {
    let action = of_action(execution, run, reads, environment)?;
    let mut key = KeyBuilder::new("entry");
    add_tools(&mut key, cache, run, reads)?;

    let Some(action) = action else { return Ok(None) };
    key.key(action);
    Ok(Some(key.finish()))
}

/// The files that [`of_entry`] has covered, apart from those that offlink writes for the tool.
pub fn files(cache: &Cache, plan: &Plan, run: &ToolRun, reads: &Reads) -> Vec<PathBuf> {
    let Reads::Only { files, tools } = reads else { return Vec::new() };

    let mut covered = cache.tools.files_of(&run.program);
    for tool in tools {
        covered.extend(cache.tools.files_of(tool));
    }
    for input in run.args.iter().filter_map(Arg::artifact) {
        if let Artifact::File(path) = &plan[input] {
            covered.push(path.clone());
        }
    }
    covered.extend(files.iter().cloned());
    covered
}

/// Adds the builds of offlink, of the action's tool, and of the tools which that one starts.
pub fn add_tools(key: &mut KeyBuilder, cache: &Cache, run: &ToolRun, reads: &Reads) -> Result<()> {
    key.key(cache.tools.key_of_own_build()?);
    key.key(cache.tools.key_of(&run.program)?);
    if let Reads::Only { tools, .. } = reads {
        for tool in tools {
            key.key(cache.tools.key_of(tool)?);
        }
    }
    Ok(())
}

/// Tells the action from the others of one link, during which the tools stay the same.
///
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
    if let Reads::Unknown(why) = reads {
        bail!("{why}");
    }
    for name in OUTPUT_VARIABLES {
        ensure!(environment.variable(name).is_none(), "{name} asks for another file");
    }

    // One executable may be several tools, and choose by the name that it is started under.
    key.field("tool", file_name(&run.program).as_bytes());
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
            Arg::OutputAfter(option) => key.field("output", option.as_bytes()),
            Arg::SearchDir { .. } | Arg::Threads | Arg::ThinLtoCache => {}
        }
    }
    Ok(())
}

/// Returns false if `artifact` has not been made.
fn add_contents(key: &mut KeyBuilder, execution: &Execution, artifact: ArtifactId) -> Result<bool> {
    match &execution.plan[artifact] {
        Artifact::File(path) => key.field("file", &Blob::open(path)?),
        Artifact::Bytes { .. } | Artifact::Slice { .. } | Artifact::Output { .. } => {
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
