//! Runs the plan, in parallel and through the cache. Results come in the order of the plan.

mod key;
mod messages;
mod overrides;
mod stage;
mod thin;
mod verify;

pub use overrides::overrides;
pub use verify::warnings;

use crate::cache::{Cache, Key};
use crate::plan::{Job, Plan};
use crate::sys::blob::Blob;
use crate::sys::command::ToolFailure;
use crate::sys::progress::Progress;
use crate::sys::report::Reported;
use crate::sys::runner::Runner;
use crate::sys::scheduler::Scheduler;
use crate::sys::trace::Trace;
use crate::sys::{file_name, signals};
use crate::target::{OffloadKind, Target};
use anyhow::{Result, bail};
use messages::Transcript;
use std::collections::BTreeSet;
use std::path::PathBuf;

/// The result of one job.
pub struct LinkedImage {
    pub target: Target,
    pub kinds: BTreeSet<OffloadKind>,
    /// Empty in a dry run.
    pub bytes: Blob,
    /// Where it is, or may be put for a tool that needs a file.
    pub path: PathBuf,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum CacheUse {
    Off,
    Hit,
    Miss,
    Unusable(String),
}

impl CacheUse {
    fn unusable(why: anyhow::Error) -> Self {
        Self::Unusable(format!("{why:#}"))
    }
}

pub struct Workshop<'a> {
    pub runner: Runner<'a>,
    pub scheduler: &'a Scheduler,
    pub cache: Option<Cache>,
    pub trace: &'a Trace,
}

/// What became of one job. Nothing is printed until all have ended.
pub struct Outcome {
    image: Result<Blob>,
    transcript: Transcript,
    pub cache_use: CacheUse,
}

impl Workshop<'_> {
    pub fn run(&self, plan: &Plan) -> Vec<Outcome> {
        if self.runner.dry_run {
            return plan.jobs.iter().map(|job| self.run_job(job, 1)).collect();
        }
        let mut longest_first: Vec<usize> = (0..plan.jobs.len()).collect();
        longest_first.sort_by_cached_key(|&index| std::cmp::Reverse(plan.jobs[index].weight()));
        let names = plan.jobs.iter().map(|job| job.target.to_string()).collect();
        Progress::during(names, !self.runner.verbose, |progress| {
            self.scheduler.run(&longest_first, |index, threads| {
                let job = &plan.jobs[index];
                progress.start(index);
                let outcome = self
                    .trace
                    .span(index + 1, format!("link {}", job.target), || self.run_job(job, threads));
                progress.finish(index, outcome.state());
                outcome
            })
        })
    }

    /// What the cache would do for `job`, without running it.
    pub fn foresee(&self, job: &Job) -> CacheUse {
        match self.key(job) {
            Ok((cache, key)) if cache.get(key).is_some() => CacheUse::Hit,
            Ok(_) => CacheUse::Miss,
            Err(unused) => unused,
        }
    }

    fn key(&self, job: &Job) -> Result<(&Cache, Key), CacheUse> {
        let cache = self.cache.as_ref().ok_or(CacheUse::Off)?;
        Ok((cache, key::of_job(job, self.runner.environment).map_err(CacheUse::unusable)?))
    }

    fn run_job(&self, job: &Job, threads: usize) -> Outcome {
        let key = if self.runner.dry_run { Err(CacheUse::Off) } else { self.key(job) };
        let stored = key.as_ref().ok().and_then(|(cache, key)| cache.get(*key));
        if let Some((transcript, entry)) =
            stored.and_then(|entry| Some((Transcript::decode(&entry.note)?, entry)))
        {
            return Outcome { image: Ok(entry.data), transcript, cache_use: CacheUse::Hit };
        }
        let mut transcript = Transcript::default();
        let image = self.link(job, threads, &mut transcript);
        let cache_use = match (key, &image) {
            (Err(unused), _) => unused,
            // A file that changed meanwhile would leave the image under a key that it does not have.
            (Ok((cache, key)), Ok(image))
                if key::of_job(job, self.runner.environment).is_ok_and(|now| now == key) =>
            {
                cache
                    .put(key, &transcript.encode(), &image.clone().into())
                    .map_or_else(CacheUse::unusable, |()| CacheUse::Miss)
            }
            _ => CacheUse::Miss,
        };
        Outcome { image, transcript, cache_use }
    }

    fn link(&self, job: &Job, threads: usize, transcript: &mut Transcript) -> Result<Blob> {
        let Some((last, first)) = job.commands.split_last() else {
            return Ok(job.files[0].members[0].bytes.clone());
        };
        // With --save-temps a dry run's commands can be replayed.
        if !self.runner.dry_run || self.runner.scratch.is_kept() {
            signals::check()?;
            stage::write_files(job, self, threads)?;
            // A kept file of an earlier link must not pass for this one's.
            let _ = std::fs::remove_file(&job.output);
        }
        let thin_cache = self
            .cache
            .as_ref()
            .filter(|_| !self.runner.dry_run)
            .and_then(|cache| thin::restore(job, cache, self.runner.environment));
        let mut last = last.clone();
        // A scheduler decides for itself how much of its machine a job gets.
        if job.ends_in_lld && self.runner.launcher.is_empty() && !self.runner.dry_run {
            last.args.insert(0, format!("--threads={threads}").into());
        }
        for command in first.iter().chain([&last]) {
            let output = self.runner.capture(command)?;
            transcript.add(job, &output);
            command.check(output.status)?;
        }
        if self.runner.dry_run {
            return Ok(Blob::default());
        }
        let image = Blob::open(&job.output).unwrap_or_default();
        if image.is_empty() {
            bail!("{} reported success but wrote no output", file_name(&last.program));
        }
        thin_cache.into_iter().for_each(thin::Restored::store);
        Ok(image)
    }
}

impl Outcome {
    fn state(&self) -> &'static str {
        match (&self.image, &self.cache_use) {
            (Err(_), _) => "failed",
            (_, CacheUse::Hit) => "cached",
            _ => "done",
        }
    }

    pub fn has_failed(&self) -> bool {
        self.image.is_err()
    }
}

/// Shows what the tools said, and returns the images if every job made one.
pub fn conclude(plan: &Plan, outcomes: Vec<Outcome>) -> Result<Vec<LinkedImage>> {
    signals::check()?;
    messages::show(&plan.jobs, &outcomes);
    let image = |(job, outcome): (&Job, Outcome)| match outcome.image {
        Ok(bytes) => Ok(LinkedImage {
            target: job.target.clone(),
            kinds: job.kinds.clone(),
            bytes,
            path: job.output.clone(),
        }),
        Err(error) => bail!(Reported {
            status: error.downcast_ref().map_or(1, |failure: &ToolFailure| failure.status)
        }),
    };
    plan.jobs.iter().zip(outcomes).map(image).collect()
}
