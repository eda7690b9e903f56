//! What a subcommand works on many files and images with: threads, a spool and a progress bar.

use super::environment::Environment;
use super::scheduler::{Scheduler, cores};
use super::spool::Spool;
use super::{report, signals};
use anyhow::Result;
use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};
use std::io::{self, IsTerminal};
use std::thread;
use std::time::Duration;

/// Work that ends sooner than this shows no bar.
const FIRST_DRAW_AFTER: Duration = Duration::from_secs(1);
const REDRAW_INTERVAL: Duration = Duration::from_millis(250);
const TEMPLATE: &str = "offlink: {bar:30} {pos} of {len} files and images, {elapsed}";

pub struct Workers {
    pub spool: Spool,
    scheduler: Scheduler,
    /// It counts the items of every call of `try_map`, so it grows as files are opened.
    bar: ProgressBar,
}

impl Workers {
    pub fn new(environment: &Environment) -> Self {
        let spool = Spool::with_files_in(environment.temporary_directory());
        Self::with_spool(spool, io::stderr().is_terminal())
    }

    /// For the library, which writes no file and prints nothing.
    pub fn in_memory() -> Self {
        Self::with_spool(Spool::in_memory(), false)
    }

    fn with_spool(spool: Spool, may_draw: bool) -> Self {
        let style = ProgressStyle::with_template(TEMPLATE).expect("the template is fixed");
        let bar = ProgressBar::with_draw_target(Some(0), ProgressDrawTarget::hidden());
        let bar = bar.with_style(style);

        // If there is no thread left to draw it, the bar stays hidden.
        if may_draw {
            let bar = bar.clone();
            let _ = thread::Builder::new().spawn(move || draw_until_finished(&bar));
        }
        Self { spool, scheduler: Scheduler::fixed(cores()), bar }
    }

    /// Does `work` on each item, in parallel, and drops the item. `work` may call this in turn. If
    /// several items fail, the error is that of the first.
    pub fn try_map<T: Send, U: Send>(
        &self,
        items: Vec<T>,
        work: impl Fn(T) -> Result<U> + Sync,
    ) -> Result<Vec<U>> {
        self.try_each(items, work)
    }

    /// The same, for work that has its own type of error.
    pub fn try_each<T: Send, U: Send, E: From<io::Error> + Send>(
        &self,
        items: Vec<T>,
        work: impl Fn(T) -> Result<U, E> + Sync,
    ) -> Result<Vec<U>, E> {
        self.bar.inc_length(items.len() as u64);
        let results = self.scheduler.map_owned(items, |item| {
            signals::check()?;
            let result = work(item);
            self.bar.inc(1);
            result
        });
        results.into_iter().collect()
    }

    /// For many small pieces of work that cannot fail.
    pub fn map<'a, T: Sync, U: Send>(
        &self,
        items: &'a [T],
        work: impl Fn(&'a T) -> U + Sync,
    ) -> Vec<U> {
        self.scheduler.map(items, work)
    }

    /// Prints a warning above the bar.
    pub fn warn(&self, message: String) {
        self.bar.suspend(|| report::warning(message));
    }

    /// Takes the bar away for good, so that results can be printed.
    pub fn hide_progress(&self) {
        self.bar.finish_and_clear();
    }
}

/// Draws on a thread of its own, since one item, such as a wheel's library, may take seconds.
fn draw_until_finished(bar: &ProgressBar) {
    thread::sleep(FIRST_DRAW_AFTER);
    bar.set_draw_target(ProgressDrawTarget::stderr());
    while !bar.is_finished() {
        bar.tick();
        thread::sleep(REDRAW_INTERVAL);
    }
}

impl Drop for Workers {
    fn drop(&mut self) {
        self.hide_progress();
    }
}
