//! Runs a plan: in parallel, through the cache and the launcher, or as a dry run.
//!
//! Nothing that the tools print is shown here. It comes back in the [`Execution`], in the order of
//! the plan, so that what a link says does not depend on which tool ended first.

mod execution;
mod key;
mod memory;
mod merge;
mod messages;
mod render;
mod staging;
mod tasks;
mod thin_lto;
mod tool_output;

pub use execution::{CacheUse, Execution};
pub use memory::Memory;
pub use messages::diagnostics;

use crate::cache::{Cache, Key};
use crate::format::{bitcode, localize, spirv};
use crate::graph::{Action, ActionId, ArtifactId, Builtin, GoalId, Plan, Reads, ToolRun, Work};
use crate::ir;
use crate::sys::blob::Blob;
use crate::sys::command::{Command, ToolFailure};
use crate::sys::progress::Progress;
use crate::sys::runner::Runner;
use crate::sys::scheduler::Scheduler;
use crate::sys::{file_name, signals};
use anyhow::{Context, Result, anyhow, bail};
use bstr::ByteSlice;
use execution::{Outcome, Status};
use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Instant;
use thin_lto::ThinLtoCache;
use tool_output::ToolOutput;

pub struct Executor<'a> {
    pub runner: Runner<'a>,
    pub scheduler: &'a Scheduler,
    pub cache: Option<Cache>,
    /// A command such as `srun` that goes before each tool that is not local; empty for none.
    pub launcher: &'a [OsString],
    pub memory: Memory,
}

impl Executor<'_> {
    /// Runs every action whose inputs could be made.
    pub fn run<'p>(&self, plan: &'p Plan, progress: &Progress) -> Execution<'p> {
        let execution = Execution::new(plan, self.cache.is_some() && !self.runner.dry_run);
        let tasks = tasks::for_plan(plan, self.threads_per_goal(plan), !self.launcher.is_empty());

        if self.runner.dry_run {
            for (action, task) in tasks.iter().enumerate() {
                self.perform(&execution, action, task.threads, progress);
            }
        } else {
            self.scheduler.run(&tasks, |action, threads| {
                self.perform(&execution, action, threads, progress);
            });
        }
        execution
    }

    /// Runs a plan that has `result` as its only purpose.
    pub fn make(&self, mut plan: Plan, result: ArtifactId) -> Result<Blob> {
        plan.add_goal(String::new(), result);
        Ok(self.make_goals(&plan)?.swap_remove(0))
    }

    /// Runs a plan, and returns the result of each goal. If a tool fails, the error is a
    /// [`ToolFailure`] with what the tools of its goal printed.
    pub fn make_goals(&self, plan: &Plan) -> Result<Vec<Blob>> {
        let execution = self.run(plan, &Progress::hidden());
        let mut results = Vec::new();
        for (goal, _) in plan.goals() {
            match execution.result(goal) {
                Some(contents) => results.push(contents),
                None => return Err(failure_of(execution, goal)),
            }
        }
        Ok(results)
    }

    /// Finds out which actions the cache would answer, and runs no tool.
    pub fn look_up<'p>(&self, plan: &'p Plan) -> Execution<'p> {
        let execution = Execution::new(plan, self.cache.is_some());
        for (id, action) in plan.actions().iter().enumerate() {
            let outcome = match &action.work {
                Work::Builtin { edit, input } => apply_builtin(&execution, *edit, *input),
                Work::Run { run, reads } => match self.consult_cache(&execution, run, reads) {
                    Lookup::Hit(outcome) => outcome,
                    Lookup::Miss(_) => Outcome::not_run(Some(CacheUse::Miss)),
                    Lookup::Bypass(cache_use) => Outcome::not_run(Some(cache_use)),
                },
            };
            execution.record(id, outcome);
        }
        execution
    }

    /// The commands that make `goal`, as they are run but for the launcher.
    pub fn commands(&self, plan: &Plan, goal: GoalId) -> Vec<Command> {
        let threads = self.threads_per_goal(plan);
        let mut commands = Vec::new();
        for action in &plan.actions()[plan[goal].actions.clone()] {
            if let Some(run) = action.tool_run() {
                commands.push(self.command(plan, run, action.output, threads));
            }
        }
        commands
    }

    /// For each of [`commands`](Self::commands), the files that are in its cache key. The plan
    /// must have been run or looked up.
    pub fn key_files(&self, plan: &Plan, goal: GoalId) -> Vec<Vec<PathBuf>> {
        let Some(cache) = &self.cache else { return Vec::new() };
        let mut files = Vec::new();
        for action in &plan.actions()[plan[goal].actions.clone()] {
            if let Work::Run { run, reads } = &action.work {
                files.push(key::files(cache, plan, run, reads));
            }
        }
        files
    }

    fn command(&self, plan: &Plan, run: &ToolRun, output: ArtifactId, threads: usize) -> Command {
        // A cluster's scheduler decides for itself how much of a machine a tool gets.
        let threads = if self.launcher.is_empty() { Some(threads) } else { None };
        render::command(plan, run, output, self.runner.scratch, threads)
    }

    fn threads_per_goal(&self, plan: &Plan) -> usize {
        self.scheduler.threads_for_each_of(tasks::count_long_goals(plan))
    }

    fn perform(&self, execution: &Execution, id: ActionId, threads: usize, progress: &Progress) {
        let plan = execution.plan;
        let action = &plan.actions()[id];
        let goal = plan.goal_of(id);
        progress.start(goal.0, plan.pieces_of(goal).len());

        let started = Instant::now();
        let mut outcome = match &action.work {
            _ if !execution.has_inputs_of(action) => Outcome::not_run(None),
            Work::Builtin { edit, input } => apply_builtin(execution, *edit, *input),
            Work::Run { run, reads } => self.run_cached(execution, action, run, reads, threads),
        };
        outcome.time = Some(started..Instant::now());
        execution.record(id, outcome);

        if let Some(piece) = plan.piece_of(id) {
            if !self.runner.scratch.is_kept() {
                staging::remove_slices(plan, action, self.runner.scratch);
            }
            if id + 1 == piece.actions.end {
                progress.finish_piece(goal.0);
            }
        }
        if action.output == plan[goal].result {
            progress.finish(goal.0, execution.progress_state(goal));
        }
    }

    fn run_cached(
        &self,
        execution: &Execution,
        action: &Action,
        run: &ToolRun,
        reads: &Reads,
        threads: usize,
    ) -> Outcome {
        if let Some(outcome) = self.recall(execution, run, reads) {
            return outcome;
        }
        let lookup = self.consult_cache(execution, run, reads);
        if let Lookup::Hit(outcome) = lookup {
            return outcome;
        }

        let mut printed = ToolOutput::default();
        let result = self.run_tool(execution, action, run, reads, threads, &mut printed);

        let cache_use = match (lookup, &result) {
            (Lookup::Bypass(cache_use), _) => cache_use,
            (Lookup::Miss(Some(key)), Ok(output)) => {
                self.store(execution, run, reads, key, output, &printed)
            }
            _ => CacheUse::Miss,
        };
        Outcome { status: Status::from(result), printed, cache_use: Some(cache_use), time: None }
    }

    fn consult_cache(&self, execution: &Execution, run: &ToolRun, reads: &Reads) -> Lookup {
        let Some(cache) = self.cache.as_ref().filter(|_| execution.uses_cache) else {
            return Lookup::Bypass(CacheUse::Off);
        };
        let key = match key::of_entry(cache, execution, run, reads, self.runner.environment) {
            Ok(Some(key)) => key,
            Ok(None) => return Lookup::Miss(None),
            Err(why) => return Lookup::Bypass(CacheUse::unusable(&why)),
        };

        if let Some(entry) = cache.get(key)
            && let Some(printed) = ToolOutput::decode(&entry.note)
        {
            let status = Status::Done { output: entry.data, is_on_disk: false };
            Lookup::Hit(Outcome { status, printed, cache_use: Some(CacheUse::Hit), time: None })
        } else {
            Lookup::Miss(Some(key))
        }
    }

    fn store(
        &self,
        execution: &Execution,
        run: &ToolRun,
        reads: &Reads,
        key: Key,
        output: &Blob,
        printed: &ToolOutput,
    ) -> CacheUse {
        let Some(cache) = &self.cache else { return CacheUse::Off };

        // If a file changed while the tool ran, the output may not be the one that `key` stands for.
        let key_now = key::of_entry(cache, execution, run, reads, self.runner.environment);
        if key_now.ok() != Some(Some(key)) || cache.tools.any_has_changed() {
            return CacheUse::Miss;
        }

        match cache.put(key, &printed.encode(), &output.clone().into()) {
            Ok(()) => CacheUse::Miss,
            Err(why) => CacheUse::unusable(&why),
        }
    }

    /// Returns the tool's output file, which is empty in a dry run.
    fn run_tool(
        &self,
        execution: &Execution,
        action: &Action,
        run: &ToolRun,
        reads: &Reads,
        threads: usize,
        printed: &mut ToolOutput,
    ) -> Result<Blob> {
        let plan = execution.plan;
        let scratch = self.runner.scratch;
        let output_path = render::path(plan, action.output, scratch);

        // With --save-temps, the user can replay the commands of a dry run.
        if !self.runner.dry_run || scratch.is_kept() {
            signals::check()?;
            staging::write_inputs(execution, action, scratch)?;
            // A file that an earlier link kept must not pass for this one's output.
            let _ = std::fs::remove_file(&output_path);
        }

        let mut thin_lto_cache = None;
        if execution.uses_cache
            && let Some(cache) = &self.cache
        {
            let environment = self.runner.environment;
            thin_lto_cache =
                ThinLtoCache::restore(cache, plan, run, reads, &output_path, environment);
        }

        let command = self.command(plan, run, action.output, threads);
        let launcher = if run.is_local { &[] } else { self.launcher };
        let Some(process_output) = self.runner.capture_device_tool(&command, launcher)? else {
            return Ok(Blob::default());
        };
        *printed = ToolOutput::capture(&process_output, plan, action, scratch);
        for symptom in &run.symptoms {
            if process_output.stderr.contains_str(symptom.text) {
                bail!(ToolFailure::new(symptom.cause.clone(), 1));
            }
        }
        command.check(process_output.status)?;

        let output = Blob::open(&output_path).unwrap_or_default();
        if output.is_empty() {
            let tool = file_name(&run.program);
            bail!(ToolFailure::new(format!("{tool} reported success but wrote no output"), 1));
        }
        if let Some(thin_lto_cache) = thin_lto_cache {
            thin_lto_cache.store(plan.origins(action.output).len());
        }
        Ok(output)
    }
}

/// The cache's answer for one action.
enum Lookup {
    Hit(Outcome),
    /// There is no key yet if an input has still to be made.
    Miss(Option<Key>),
    /// The cache is off, or cannot hold this action.
    Bypass(CacheUse),
}

/// Why `goal`, the first that has no result, was not made.
fn failure_of(execution: Execution, goal: GoalId) -> anyhow::Error {
    let messages = messages::as_text(&execution, goal);
    let label = &execution.plan[goal].label;
    let mut error = execution.into_first_error().unwrap_or_else(|| anyhow!("the plan was not run"));
    if let Some(failure) = error.downcast_mut::<ToolFailure>() {
        failure.messages = messages;
        if !label.is_empty() {
            failure.description += &format!(" for {label}");
        }
    }
    error
}

fn apply_builtin(execution: &Execution, edit: Builtin, input: ArtifactId) -> Outcome {
    let Some(bytes) = execution.contents(input) else { return Outcome::not_run(None) };

    let origins = execution.plan.origins(input);
    let status = match edited(edit, &bytes).with_context(|| messages::list_origins(&origins)) {
        Ok(edited) => Status::Done { output: edited.into(), is_on_disk: false },
        Err(error) => Status::Failed(error),
    };
    Outcome { status, ..Outcome::not_run(None) }
}

fn edited(edit: Builtin, bytes: &[u8]) -> Result<Vec<u8>> {
    let text = || String::from_utf8_lossy(bytes);
    Ok(match edit {
        Builtin::ClearLtoFlags => bitcode::without_lto_flags(bytes)?,
        // A dry run's tools write nothing.
        Builtin::LocalizeHiddenFunctions if bytes.is_empty() => Vec::new(),
        Builtin::LocalizeHiddenFunctions => localize::hidden_functions(bytes)?,
        Builtin::PrepareForSpirv(writer) => ir::prepare_for_spirv(&text(), writer)?.into(),
        Builtin::RespellSpirv => spirv::for_khronos_translator(bytes)?,
        Builtin::Retarget(settings) => ir::retarget(&text(), settings)?.into(),
    })
}

#[cfg(test)]
mod tests;
