//! Decides how many tasks run at once, and how many threads each may use.

use super::environment::Environment;
use super::memory;
use jobserver::{Acquired, Client};
use rayon::prelude::*;
use rayon::{ThreadPool, ThreadPoolBuilder};
use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::panic::{self, AssertUnwindSafe};
use std::sync::{OnceLock, mpsc};
use std::thread;
use std::time::Duration;

/// How often a waiting task asks the jobserver again.
const POLL_INTERVAL: Duration = Duration::from_millis(20);
/// Fewer items than this are mapped sooner than a thread pool starts.
const MIN_PARALLEL_ITEMS: usize = 64;
/// Scanning is mostly system calls, which stop scaling beyond this many threads.
const MAX_POOL_THREADS: usize = 8;

pub struct Scheduler {
    /// The most tasks at once, apart from what the jobserver says.
    task_limit: usize,
    /// The most threads of all tasks together.
    threads: usize,
    /// The bytes that all tasks together may take. It is looked up when a task first says it needs any.
    memory: OnceLock<u64>,
    jobserver: Option<Client>,
    pool: OnceLock<Option<ThreadPool>>,
}

pub struct Task {
    /// The indices of the tasks that must end first.
    pub dependencies: Vec<usize>,
    /// Of the tasks that can start, the one with the highest priority does.
    pub priority: u64,
    /// The threads that it could use. It may be granted fewer.
    pub threads: usize,
    /// The bytes of this machine's memory that it is expected to take; 0 if that is not known.
    pub memory: u64,
    /// It runs on this machine even when other tasks go to a cluster.
    pub is_local: bool,
}

impl Scheduler {
    /// Must be called before any file is opened: a jobserver's descriptors that make did not
    /// pass on could otherwise be ours.
    pub fn from_environment(environment: &Environment) -> Self {
        // SAFETY: see above; the crate also checks that the descriptors are pipes.
        #[allow(unsafe_code)]
        let jobserver = unsafe { Client::from_env_ext(true) }.client.ok();

        // Make keeps its jobserver from recipes without a `+`, and has none under `-j1`.
        let make_flags = environment.variable("MAKEFLAGS").unwrap_or_default();
        let threads = thread_budget(&make_flags.to_string_lossy(), cores());

        let task_limit = if jobserver.is_some() { usize::MAX } else { threads };
        Self { task_limit, jobserver, ..Self::fixed(threads) }
    }

    /// Uses `threads` threads, and no jobserver.
    pub fn fixed(threads: usize) -> Self {
        Self {
            task_limit: threads,
            threads,
            memory: OnceLock::new(),
            jobserver: None,
            pool: OnceLock::new(),
        }
    }

    /// Runs `task_limit` tasks at once, whatever the machine and the jobserver say.
    pub fn with_limit(self, task_limit: usize) -> Self {
        Self { task_limit, jobserver: None, ..self }
    }

    /// The threads that each of `tasks` independent tasks may use.
    pub fn threads_for_each_of(&self, tasks: usize) -> usize {
        let at_once = tasks.clamp(1, self.task_limit);
        (self.threads / at_once).max(1)
    }

    /// Maps many small pieces of our own work, on several threads if that is worth starting them.
    pub fn map<'a, T: Sync, U: Send>(
        &self,
        items: &'a [T],
        work: impl Fn(&'a T) -> U + Sync,
    ) -> Vec<U> {
        if items.len() < MIN_PARALLEL_ITEMS {
            return items.iter().map(work).collect();
        }
        self.map_large(items, work)
    }

    /// The same for items that are each worth a thread.
    pub fn map_large<'a, T: Sync, U: Send>(
        &self,
        items: &'a [T],
        work: impl Fn(&'a T) -> U + Sync,
    ) -> Vec<U> {
        if self.threads > 1
            && let Some(pool) = self.pool()
        {
            return pool.install(|| items.par_iter().map(&work).collect());
        }
        items.iter().map(work).collect()
    }

    /// Like [`map`](Self::map), for items that are each worth a thread, and are dropped when done.
    pub fn map_owned<T: Send, U: Send>(
        &self,
        items: Vec<T>,
        work: impl Fn(T) -> U + Sync,
    ) -> Vec<U> {
        let is_worthwhile = self.threads > 1 && items.len() > 1;
        if is_worthwhile && let Some(pool) = self.pool() {
            return pool.install(|| items.into_par_iter().map(&work).collect());
        }
        items.into_iter().map(work).collect()
    }

    /// `None` if the threads cannot be started.
    fn pool(&self) -> Option<&ThreadPool> {
        let threads = self.threads.min(MAX_POOL_THREADS);
        self.pool
            .get_or_init(|| ThreadPoolBuilder::new().num_threads(threads).build().ok())
            .as_ref()
    }

    /// Calls `work(index, threads)` for each task, once its dependencies have ended.
    pub fn run(&self, tasks: &[Task], work: impl Fn(usize, usize) + Sync) {
        let mut queue = TaskQueue::new(tasks);
        let mut load = Load::default();
        let (sender, receiver) = mpsc::channel();
        let work = &AssertUnwindSafe(work);

        thread::scope(|scope| {
            while load.tasks > 0 || !queue.ready.is_empty() {
                while let Some(grant) = self.grant_next(&mut queue, &mut load) {
                    let sender = sender.clone();
                    let run_task = move || {
                        let result = panic::catch_unwind(|| work(grant.task, grant.threads));
                        let _ = sender.send((grant, result));
                    };

                    // When the system has no thread left for us, the task runs on this one.
                    if thread::Builder::new().spawn_scoped(scope, run_task.clone()).is_err() {
                        run_task();
                    }
                }
                load.return_spare_tokens();

                // The timeout lets a waiting task ask the jobserver again.
                if let Ok((grant, result)) = receiver.recv_timeout(POLL_INTERVAL) {
                    if let Err(panic) = result {
                        panic::resume_unwind(panic);
                    }
                    load.remove(&tasks[grant.task], grant.threads);
                    queue.finish(grant.task);
                }
            }
        });
    }

    /// Takes the next task from the queue, if there is room for one.
    fn grant_next(&self, queue: &mut TaskQueue, load: &mut Load) -> Option<Grant> {
        if load.tasks >= self.task_limit {
            return None;
        }
        let has_free_core = self.jobserver.is_some() || load.local_tasks < self.threads;
        let index = queue.first_ready(|task| has_free_core || !task.is_local)?;
        let task = &queue.tasks[index];

        // A task that is too large for the machine runs alone. No smaller one goes ahead of a task
        // that waits for memory, or the longest would start last.
        let is_beside_another = task.memory > 0 && load.memory > 0;
        if is_beside_another
            && load.memory + task.memory > *self.memory.get_or_init(memory::available)
        {
            return None;
        }

        let threads = self.reserve_threads(load, task.threads);
        if threads == 0 {
            return None;
        }
        load.add(task, threads);
        queue.start(index);
        Some(Grant { task: index, threads })
    }

    /// Takes tokens for up to `wanted` more threads, and returns how many may start.
    fn reserve_threads(&self, load: &mut Load, wanted: usize) -> usize {
        let Some(jobserver) = &self.jobserver else { return wanted };
        while load.spare_threads() < wanted
            && let Ok(Some(token)) = jobserver.try_acquire()
        {
            load.tokens.push(token);
        }
        load.spare_threads().min(wanted)
    }
}

/// Permission for one task to run.
#[derive(Clone, Copy)]
struct Grant {
    task: usize,
    threads: usize,
}

/// What the running tasks use.
#[derive(Default)]
struct Load {
    tasks: usize,
    local_tasks: usize,
    threads: usize,
    memory: u64,
    /// One for each thread but the first, which every process may run without a token.
    tokens: Vec<Acquired>,
}

impl Load {
    fn add(&mut self, task: &Task, threads: usize) {
        self.tasks += 1;
        self.local_tasks += usize::from(task.is_local);
        self.threads += threads;
        self.memory += task.memory;
    }

    fn remove(&mut self, task: &Task, threads: usize) {
        self.tasks -= 1;
        self.local_tasks -= usize::from(task.is_local);
        self.threads -= threads;
        self.memory -= task.memory;
    }

    fn spare_threads(&self) -> usize {
        self.tokens.len() + 1 - self.threads
    }

    fn return_spare_tokens(&mut self) {
        self.tokens.truncate(self.threads.saturating_sub(1));
    }
}

/// The tasks that have not started.
struct TaskQueue<'a> {
    tasks: &'a [Task],
    /// Those that wait for no other task, by falling priority and then by index.
    ready: BTreeSet<(Reverse<u64>, usize)>,
    /// For each task, how many of its dependencies have not ended.
    unfinished_dependencies: Vec<usize>,
    dependents: Vec<Vec<usize>>,
}

impl<'a> TaskQueue<'a> {
    fn new(tasks: &'a [Task]) -> Self {
        let mut ready = BTreeSet::new();
        let mut dependents = vec![Vec::new(); tasks.len()];
        for (index, task) in tasks.iter().enumerate() {
            if task.dependencies.is_empty() {
                ready.insert((Reverse(task.priority), index));
            }
            for &dependency in &task.dependencies {
                dependents[dependency].push(index);
            }
        }

        let unfinished_dependencies = tasks.iter().map(|task| task.dependencies.len()).collect();
        Self { tasks, ready, unfinished_dependencies, dependents }
    }

    fn first_ready(&self, may_start: impl Fn(&Task) -> bool) -> Option<usize> {
        self.ready.iter().map(|&(_, index)| index).find(|&index| may_start(&self.tasks[index]))
    }

    fn start(&mut self, index: usize) {
        self.ready.remove(&(Reverse(self.tasks[index].priority), index));
    }

    fn finish(&mut self, index: usize) {
        for &dependent in &self.dependents[index] {
            self.unfinished_dependencies[dependent] -= 1;
            if self.unfinished_dependencies[dependent] == 0 {
                self.ready.insert((Reverse(self.tasks[dependent].priority), dependent));
            }
        }
    }
}

/// The cores that this process may use.
pub fn cores() -> usize {
    thread::available_parallelism().map_or(1, usize::from)
}

/// All `cores`, or the N of make's last `-jN` if that is less.
fn thread_budget(make_flags: &str, cores: usize) -> usize {
    let mut jobs = None;
    // Variable assignments follow the `--`.
    for option in make_flags.split_whitespace().take_while(|&option| option != "--") {
        if let Some(count) = option.strip_prefix("-j").or(option.strip_prefix("--jobs=")) {
            jobs = count.parse::<usize>().ok();
        }
    }
    jobs.map_or(cores, |jobs| jobs.clamp(1, cores))
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::sync::Mutex;
    use std::sync::atomic::{AtomicUsize, Ordering};

    fn task(priority: u64, dependencies: &[usize]) -> Task {
        Task { dependencies: dependencies.into(), priority, threads: 1, memory: 0, is_local: true }
    }

    #[test]
    fn the_last_job_count_of_make_limits_the_threads() {
        assert_eq!(thread_budget("s -j2 --jobs=3 -- CFLAGS= -j5", 8), 3);
        assert_eq!(thread_budget("-j64", 8), 8);
        assert_eq!(thread_budget("-j2 -j", 8), 8);
        assert_eq!(thread_budget("", 8), 8);
    }

    #[test]
    fn tasks_share_the_threads_of_those_that_run_at_once() {
        assert_eq!(Scheduler::fixed(8).threads_for_each_of(3), 2);
        assert_eq!(Scheduler::fixed(8).threads_for_each_of(20), 1);
        assert_eq!(Scheduler::fixed(8).with_limit(2).threads_for_each_of(20), 4);
    }

    #[test]
    fn a_task_starts_by_priority_once_its_dependencies_have_ended() {
        let tasks = [task(1, &[]), task(2, &[]), task(9, &[0, 1]), task(0, &[])];
        let order = Mutex::new(Vec::new());

        Scheduler::fixed(1).run(&tasks, |index, _| order.lock().unwrap().push(index));

        assert_eq!(order.into_inner().unwrap(), [1, 0, 2, 3]);
    }

    #[test]
    fn tasks_that_run_together_fit_into_the_memory_and_a_larger_one_runs_alone() {
        let tasks = [60, 50, 150, 30, 30, 30].map(|memory| Task { memory, ..task(0, &[]) });
        let scheduler = Scheduler { memory: 100.into(), ..Scheduler::fixed(6) };
        let running = Mutex::new(Vec::new());

        scheduler.run(&tasks, |index, _| {
            let mut now = running.lock().unwrap();
            now.push(index);
            let total: u64 = now.iter().map(|&other| tasks[other].memory).sum();
            assert!(total <= 100 || now.len() == 1, "{now:?}");
            drop(now);

            thread::sleep(Duration::from_millis(5));
            running.lock().unwrap().retain(|&other| other != index);
        });
    }

    #[test]
    fn local_tasks_stay_within_the_cores_when_a_cluster_takes_the_rest() {
        let tasks: Vec<_> = (0..6).map(|_| task(0, &[])).collect();
        let running = AtomicUsize::new(0);
        let most_running = AtomicUsize::new(0);

        Scheduler::fixed(1).with_limit(usize::MAX).run(&tasks, |_, _| {
            most_running.fetch_max(running.fetch_add(1, Ordering::SeqCst) + 1, Ordering::SeqCst);
            thread::sleep(Duration::from_millis(5));
            running.fetch_sub(1, Ordering::SeqCst);
        });

        assert_eq!(most_running.into_inner(), 1);
    }
}
