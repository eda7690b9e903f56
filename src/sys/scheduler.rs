//! How many jobs run at once, and how many threads each may use.

use super::environment::Environment;
use jobserver::{Acquired, Client};
use rayon::prelude::*;
use rayon::{ThreadPool, ThreadPoolBuilder};
use std::sync::{OnceLock, mpsc};
use std::time::Duration;

/// How often a waiting job asks the jobserver again.
const POLL: Duration = Duration::from_millis(20);
const MIN_PARALLEL_ITEMS: usize = 64;
/// Scanning is mostly system calls, which stop scaling beyond this.
const MAX_SCANNERS: usize = 8;

pub struct Scheduler {
    /// The most jobs at once, apart from what the jobserver says.
    limit: usize,
    /// The most threads of all jobs together.
    threads: usize,
    server: Option<Client>,
    pool: OnceLock<Option<ThreadPool>>,
}

impl Scheduler {
    /// Must be called before any file is opened: a jobserver's descriptors that make did not
    /// pass on could otherwise be ours.
    pub fn from_environment(environment: &Environment) -> Self {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        // SAFETY: see above; the crate also checks that the descriptors are pipes.
        #[allow(unsafe_code)]
        let server = unsafe { Client::from_env_ext(true) }.client.ok();
        // Make keeps its jobserver from recipes without a `+`, and has none under `-j1`.
        let flags = environment.variable("MAKEFLAGS").unwrap_or_default();
        let threads =
            job_count(&flags.to_string_lossy()).map_or(cores, |count| count.clamp(1, cores));
        let limit = if server.is_some() { usize::MAX } else { threads };
        Self { limit, threads, server, pool: OnceLock::new() }
    }

    /// For work within a job, which has its `threads` already.
    pub fn fixed(threads: usize) -> Self {
        Self { limit: threads, threads, server: None, pool: OnceLock::new() }
    }

    /// Runs `limit` jobs at once, whatever the machine and the jobserver say.
    pub fn with_limit(self, limit: usize) -> Self {
        Self { limit, server: None, ..self }
    }

    /// Maps many small pieces of our own work, on several threads if that is worth starting them.
    pub fn map<'a, T: Sync, U: Send>(
        &self,
        items: &'a [T],
        work: impl Fn(&'a T) -> U + Sync,
    ) -> Vec<U> {
        let start =
            || ThreadPoolBuilder::new().num_threads(self.threads.min(MAX_SCANNERS)).build().ok();
        let is_worthwhile = self.threads > 1 && items.len() >= MIN_PARALLEL_ITEMS;
        match is_worthwhile.then(|| self.pool.get_or_init(start)) {
            Some(Some(pool)) => pool.install(|| items.par_iter().map(&work).collect()),
            _ => items.iter().map(work).collect(),
        }
    }

    /// Calls `work(index, threads)` for each index of `order`, starting them in that order.
    /// The results are sorted by index.
    pub fn run<T: Send>(&self, order: &[usize], work: impl Fn(usize, usize) -> T + Sync) -> Vec<T> {
        let share = (self.threads / order.len().clamp(1, self.limit)).max(1);
        let (sender, finished) = mpsc::channel();
        let mut results = Vec::new();
        std::thread::scope(|scope| {
            // Every process may run one job without a token.
            let mut tokens = Vec::<Acquired>::new();
            let (mut waiting, mut running, mut busy_threads) = (order.iter().peekable(), 0, 0);
            while waiting.peek().is_some() || running > 0 {
                if running < self.limit && waiting.peek().is_some() {
                    let threads = self.reserve(&mut tokens, busy_threads, share);
                    if let Some(&index) = waiting.next_if(|_| threads > 0) {
                        (running, busy_threads) = (running + 1, busy_threads + threads);
                        let (sender, work) = (sender.clone(), &work);
                        scope.spawn(move || {
                            let work = std::panic::AssertUnwindSafe(|| work(index, threads));
                            sender.send((index, threads, std::panic::catch_unwind(work)))
                        });
                        continue;
                    }
                }
                tokens.truncate(busy_threads.saturating_sub(1));
                if let Ok((index, threads, result)) = finished.recv_timeout(POLL) {
                    (running, busy_threads) = (running - 1, busy_threads - threads);
                    results.push((
                        index,
                        result.unwrap_or_else(|panic| std::panic::resume_unwind(panic)),
                    ));
                }
            }
        });
        results.sort_by_key(|(index, _)| *index);
        results.into_iter().map(|(_, result)| result).collect()
    }

    /// Takes tokens for up to `wanted` more threads, and returns how many may start.
    fn reserve(&self, tokens: &mut Vec<Acquired>, busy: usize, wanted: usize) -> usize {
        let Some(server) = &self.server else { return wanted };
        let missing = (busy + wanted).saturating_sub(tokens.len() + 1);
        tokens.extend(std::iter::from_fn(|| server.try_acquire().ok()?).take(missing));
        (tokens.len() + 1 - busy).min(wanted)
    }
}

/// The N of make's last `-jN`.
fn job_count(make_flags: &str) -> Option<usize> {
    let options = make_flags.split_whitespace().take_while(|word| *word != "--");
    options
        .filter_map(|word| word.strip_prefix("-j").or(word.strip_prefix("--jobs=")))
        .last()?
        .parse()
        .ok()
}
