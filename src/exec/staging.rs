//! Writes the files that a tool is about to read. An action that the cache answers needs none.

use super::execution::{Execution, Status};
use super::render;
use crate::format::archive::NewMember;
use crate::format::symbols;
use crate::graph::{Action, Artifact, ArtifactId, Plan};
use crate::sys::blob::Blob;
use crate::sys::rope::Rope;
use crate::sys::scratch::Scratch;
use anyhow::{Context, Result};
use std::sync::PoisonError;

pub fn write_inputs(execution: &Execution, action: &Action, scratch: &Scratch) -> Result<()> {
    for input in action.inputs() {
        let mut staged = execution.staged.lock().unwrap_or_else(PoisonError::into_inner);
        let state = staged.entry(input).or_default().clone();
        drop(staged);

        let mut is_written = state.lock().unwrap_or_else(PoisonError::into_inner);
        if !*is_written && let Some(contents) = contents_to_write(execution, input)? {
            let path = render::path(execution.plan, input, scratch);
            // An earlier attempt's file of this name may be where the contents are mapped from.
            let _ = std::fs::remove_file(&path);
            contents.save(&path)?;
        }
        *is_written = true;
    }
    Ok(())
}

/// Removes what was written for an action of a piece, which no other action reads. The slices of
/// all pieces together may be many times the size of the inputs.
pub fn remove_slices(plan: &Plan, action: &Action, scratch: &Scratch) {
    for input in action.inputs() {
        if let Artifact::Slice { .. } | Artifact::Archive { .. } = plan[input] {
            let _ = std::fs::remove_file(render::path(plan, input, scratch));
        }
    }
}

/// `None` if the artifact is a file already.
fn contents_to_write(execution: &Execution, artifact: ArtifactId) -> Result<Option<Rope>> {
    Ok(match &execution.plan[artifact] {
        Artifact::File(_) => None,
        Artifact::Bytes { bytes, .. } => Some(bytes.clone().into()),
        Artifact::Slice { .. } => execution.contents(artifact).map(Rope::from),
        Artifact::Archive { members, has_index, .. } => {
            Some(archive(execution, members, *has_index)?)
        }
        Artifact::Output { action, .. } => {
            match execution.outcome(*action).map(|outcome| &outcome.status) {
                Some(Status::Done { output, is_on_disk: false }) => Some(output.clone().into()),
                _ => None,
            }
        }
    })
}

fn archive(execution: &Execution, artifacts: &[ArtifactId], has_index: bool) -> Result<Rope> {
    let contents: Vec<Blob> =
        artifacts.iter().map(|&member| execution.contents(member).unwrap_or_default()).collect();
    // Members are named by number, so that no name of the build can reach the image.
    let names: Vec<String> = (0..artifacts.len()).map(|index| format!("{index}.o")).collect();

    let mut members = Vec::with_capacity(artifacts.len());
    for (index, bytes) in contents.iter().enumerate() {
        let mut symbols = Vec::new();
        if has_index {
            symbols = symbols::definitions(bytes).with_context(|| {
                super::messages::list_origins(&execution.plan.origins(artifacts[index]))
            })?;
        }
        members.push(NewMember {
            name: names[index].as_bytes(),
            size: bytes.len() as u64,
            symbols,
        });
    }
    Ok(Rope::archive(&members, contents.iter().cloned().map(Rope::from))?)
}
