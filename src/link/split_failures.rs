//! Decides which targets are linked again, whole, after a link in parts has failed.

use crate::exec::Execution;
use crate::plan::{DevicePlan, FailedSplit};
use crate::sys::diagnostic::Diagnostic;
use crate::sys::signals;
use anyhow::Result;
use signal_hook::consts::{SIGHUP, SIGINT, SIGKILL, SIGTERM};

/// Whoever sends a tool one of these, such as a cluster's scheduler, wants the link to end.
const CANCELLING_SIGNALS: [i32; 4] = [SIGHUP, SIGINT, SIGKILL, SIGTERM];

pub fn find(plan: &DevicePlan, execution: &Execution) -> Result<Vec<FailedSplit>> {
    signals::check()?;
    let mut failures = Vec::new();
    for image in &plan.images {
        let had_pieces = !plan.graph.pieces_of(image.goal).is_empty();
        if (had_pieces || image.is_tentative)
            && let Some(error) = execution.error_of(image.goal)
            && let Some(status) = execution.failure_status_of(image.goal)
            && !CANCELLING_SIGNALS.contains(&(i32::from(status) - 128))
        {
            let why = format!("{error:#}");
            failures.push(FailedSplit { target: image.target.clone(), had_pieces, why });
        }
    }
    Ok(failures)
}

/// If the whole links succeeded, the pieces were at fault, and the user has waited for both.
pub fn warnings(failures: &[FailedSplit], whole_links: &Execution) -> Vec<Diagnostic> {
    if whole_links.failure_status().is_some() {
        return Vec::new();
    }

    let mut warnings = Vec::new();
    for FailedSplit { target, why, .. } in failures.iter().filter(|failure| failure.had_pieces) {
        warnings.push(Diagnostic::warning(format!(
            "{target} was linked whole, because its pieces failed ({why}); \
             OFFLINK_PIECES=never saves the attempt"
        )));
    }
    warnings
}
