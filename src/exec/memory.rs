//! The results of an earlier plan of the same link, so that a second attempt runs only the actions
//! that have changed, even without a cache.

use super::execution::{CacheUse, Execution, Outcome, Status};
use super::tool_output::ToolOutput;
use super::{Executor, key};
use crate::cache::Key;
use crate::graph::{Reads, ToolRun, Work};
use crate::sys::blob::Blob;
use std::collections::HashMap;

#[derive(Default)]
pub struct Memory(HashMap<Key, Remembered>);

struct Remembered {
    output: Blob,
    printed: ToolOutput,
    cache_use: Option<CacheUse>,
}

impl Executor<'_> {
    /// Keeps the results of `execution` for later plans. The keys are worked out only now, so a
    /// link that needs no second attempt pays nothing.
    pub fn remember(&mut self, execution: &Execution) {
        // A user who asks for the temporary files wants those of the last attempt.
        if self.runner.scratch.is_kept() {
            return;
        }

        for (id, action) in execution.plan.actions().iter().enumerate() {
            if let Work::Run { run, reads } = &action.work
                && let Some(outcome) = execution.outcome(id)
                && let Status::Done { output, .. } = &outcome.status
                && let Some(key) = self.memory_key(execution, run, reads)
            {
                let remembered = Remembered {
                    output: output.clone(),
                    printed: outcome.printed.clone(),
                    cache_use: outcome.cache_use.clone(),
                };
                self.memory.0.insert(key, remembered);
            }
        }
    }

    pub(super) fn recall(
        &self,
        execution: &Execution,
        run: &ToolRun,
        reads: &Reads,
    ) -> Option<Outcome> {
        if self.memory.0.is_empty() {
            return None;
        }

        let remembered = self.memory.0.get(&self.memory_key(execution, run, reads)?)?;
        Some(Outcome {
            status: Status::Done { output: remembered.output.clone(), is_on_disk: false },
            printed: remembered.printed.clone(),
            cache_use: remembered.cache_use.clone(),
            time: None,
        })
    }

    fn memory_key(&self, execution: &Execution, run: &ToolRun, reads: &Reads) -> Option<Key> {
        key::of_action(execution, run, reads, self.runner.environment).ok().flatten()
    }
}
