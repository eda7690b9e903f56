//! What became of each action of a plan.

use super::tool_output::ToolOutput;
use crate::graph::{Action, ActionId, Artifact, ArtifactId, GoalId, Plan};
use crate::sys::blob::Blob;
use crate::sys::command::ToolFailure;
use crate::sys::progress::Ending;
use crate::sys::trace::Trace;
use std::collections::HashMap;
use std::ops::Range;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Instant;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum CacheUse {
    Off,
    Hit,
    Miss,
    /// The result cannot be cached, or could not be stored, for this reason.
    Unusable(String),
}

impl CacheUse {
    pub(super) fn unusable(why: &anyhow::Error) -> Self {
        Self::Unusable(format!("{why:#}"))
    }
}

pub(super) enum Status {
    /// An output that came from the cache or a builtin is not on disk yet.
    Done {
        output: Blob,
        is_on_disk: bool,
    },
    Failed(anyhow::Error),
    /// One of its inputs could not be made, or only the cache was asked.
    NotRun,
}

impl From<anyhow::Result<Blob>> for Status {
    fn from(tool_result: anyhow::Result<Blob>) -> Self {
        match tool_result {
            Ok(output) => Self::Done { output, is_on_disk: true },
            Err(error) => Self::Failed(error),
        }
    }
}

pub(super) struct Outcome {
    pub status: Status,
    pub printed: ToolOutput,
    /// `None` if the cache was not asked.
    pub cache_use: Option<CacheUse>,
    pub time: Option<Range<Instant>>,
}

impl Outcome {
    pub fn not_run(cache_use: Option<CacheUse>) -> Self {
        Self { status: Status::NotRun, printed: ToolOutput::default(), cache_use, time: None }
    }
}

/// The outcomes of a plan's actions. They are filled in from several threads while it runs.
pub struct Execution<'p> {
    pub plan: &'p Plan,
    pub(super) uses_cache: bool,
    outcomes: Vec<OnceLock<Outcome>>,
    /// For each artifact that a tool needed as a file, whether it has been written. The inner lock
    /// makes a second action that needs the file wait until it is whole.
    pub(super) staged: Mutex<HashMap<ArtifactId, Arc<Mutex<bool>>>>,
}

impl<'p> Execution<'p> {
    pub(super) fn new(plan: &'p Plan, uses_cache: bool) -> Self {
        let outcomes = plan.actions().iter().map(|_| OnceLock::new()).collect();
        Self { plan, uses_cache, outcomes, staged: Mutex::default() }
    }

    pub(super) fn record(&self, action: ActionId, outcome: Outcome) {
        self.outcomes[action].get_or_init(|| outcome);
    }

    pub(super) fn outcome(&self, action: ActionId) -> Option<&Outcome> {
        self.outcomes[action].get()
    }

    fn outcomes_of(&self, goal: GoalId) -> impl Iterator<Item = &Outcome> {
        self.outcomes_in(&self.plan[goal].actions)
    }

    fn outcomes_in(&self, actions: &Range<ActionId>) -> impl Iterator<Item = &Outcome> {
        actions.clone().filter_map(|action| self.outcome(action))
    }

    /// The bytes of an input image or of an output that has been made.
    pub fn contents(&self, artifact: ArtifactId) -> Option<Blob> {
        match &self.plan[artifact] {
            Artifact::Bytes { bytes, .. } => Some(bytes.clone()),
            Artifact::Slice { bytes, slice, .. } => Some(slice.write(bytes).into()),
            Artifact::Output { action, .. } => match &self.outcome(*action)?.status {
                Status::Done { output, .. } => Some(output.clone()),
                Status::Failed(_) | Status::NotRun => None,
            },
            Artifact::File(_) | Artifact::Archive { .. } => None,
        }
    }

    /// The bytes of `goal`'s result, if it has been made. A tool makes none in a dry run.
    pub fn result(&self, goal: GoalId) -> Option<Blob> {
        self.contents(self.plan[goal].result)
    }

    pub(super) fn has_inputs_of(&self, action: &Action) -> bool {
        let mut dependencies = self.plan.dependencies(action).into_iter();
        dependencies.all(|id| self.contents(self.plan.actions()[id].output).is_some())
    }

    /// Why the first of `goal`'s actions that failed did so.
    pub fn error_of(&self, goal: GoalId) -> Option<&anyhow::Error> {
        self.outcomes_of(goal).find_map(|outcome| match &outcome.status {
            Status::Failed(error) => Some(error),
            Status::Done { .. } | Status::NotRun => None,
        })
    }

    pub(super) fn into_first_error(self) -> Option<anyhow::Error> {
        for outcome in self.outcomes.into_iter().filter_map(OnceLock::into_inner) {
            if let Status::Failed(error) = outcome.status {
                return Some(error);
            }
        }
        None
    }

    /// If an action failed, the status that the link should exit with: that of the first tool.
    pub fn failure_status(&self) -> Option<u8> {
        self.plan.goals().find_map(|(goal, _)| self.failure_status_of(goal))
    }

    pub fn failure_status_of(&self, goal: GoalId) -> Option<u8> {
        let error = self.error_of(goal)?;
        Some(error.downcast_ref::<ToolFailure>().map_or(1, |failure| failure.status))
    }

    /// A goal is a hit only if each of its tools is.
    pub fn cache_use(&self, goal: GoalId) -> CacheUse {
        self.cache_use_in(&self.plan[goal].actions)
    }

    /// The same for any `actions` of which the last needs all the others.
    pub fn cache_use_in(&self, actions: &Range<ActionId>) -> CacheUse {
        if !self.uses_cache {
            return CacheUse::Off;
        }
        let Some(last) = self.plan.actions()[actions.clone()].last() else {
            return CacheUse::Unusable("there is nothing to link".into());
        };

        let mut is_hit = self.contents(last.output).is_some();
        for cache_use in self.outcomes_in(actions).filter_map(|outcome| outcome.cache_use.as_ref())
        {
            match cache_use {
                CacheUse::Unusable(_) => return cache_use.clone(),
                CacheUse::Hit => {}
                CacheUse::Miss | CacheUse::Off => is_hit = false,
            }
        }
        if is_hit { CacheUse::Hit } else { CacheUse::Miss }
    }

    pub(super) fn progress_state(&self, goal: GoalId) -> Ending {
        if self.result(goal).is_none() {
            Ending::Failed
        } else if self.cache_use(goal) == CacheUse::Hit {
            Ending::Cached
        } else {
            Ending::Done
        }
    }

    /// What the tools wrote to their standard output, in the order of the plan.
    pub fn standard_output(&self) -> Vec<u8> {
        let outcomes = self.outcomes.iter().filter_map(OnceLock::get);
        outcomes.flat_map(|outcome| &outcome.printed.stdout).copied().collect()
    }

    /// Gives each goal a row in `trace`, from the start of its first action to the end of its last.
    /// Each piece gets a row too, with a span for each of its actions.
    pub fn add_to_trace(&self, trace: &Trace) {
        for (id, goal) in self.plan.goals() {
            let times: Vec<_> = self.outcomes_of(id).filter_map(|done| done.time.clone()).collect();
            if let Some(start) = times.iter().map(|time| time.start).min()
                && let Some(end) = times.iter().map(|time| time.end).max()
            {
                trace.add_parallel(id.0, format!("link {}", goal.label), start..end);
            }
        }

        let first_row = self.plan.goals().count();
        for (index, piece) in self.plan.pieces().iter().enumerate() {
            for time in self.outcomes_in(&piece.actions).filter_map(|done| done.time.clone()) {
                trace.add_parallel(first_row + index, piece.label.clone(), time);
            }
        }
    }
}
