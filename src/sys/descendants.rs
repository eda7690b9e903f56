//! Finds and stops every process that we have started, directly or not.

use rustix::process::{Pid, Signal, getpid, kill_process};
use std::collections::HashSet;
use std::path::Path;
use std::time::{Duration, Instant};

/// How long we wait for a process to go once it has had SIGKILL.
const TIME_TO_DIE: Duration = Duration::from_secs(2);
pub const POLL_INTERVAL: Duration = Duration::from_millis(10);

struct Process {
    pid: Pid,
    parent: Pid,
}

/// Makes us the parent of any process whose own parent ends, so that none escapes [`stop`].
pub fn adopt_orphans() {
    let _ = rustix::process::set_child_subreaper(Some(getpid()));
}

/// Sends each descendant SIGTERM, and SIGKILL if it is still alive after `grace`.
pub fn stop(grace: Duration) {
    let start = Instant::now();
    let mut asked_to_end = HashSet::new();
    loop {
        let alive = find();
        if alive.is_empty() || start.elapsed() > grace + TIME_TO_DIE {
            return;
        }

        // A process may end before its signal is sent, so a failure to send one is no error.
        for pid in alive {
            if asked_to_end.insert(pid) {
                let _ = kill_process(pid, Signal::TERM);
            } else if start.elapsed() > grace {
                let _ = kill_process(pid, Signal::KILL);
            }
        }
        std::thread::sleep(POLL_INTERVAL);
    }
}

fn find() -> Vec<Pid> {
    let processes = live_processes();
    let mut descendants = Vec::new();
    let mut parents = vec![getpid()];
    while let Some(parent) = parents.pop() {
        for process in &processes {
            if process.parent == parent {
                descendants.push(process.pid);
                parents.push(process.pid);
            }
        }
    }
    descendants
}

fn live_processes() -> Vec<Process> {
    let Ok(entries) = std::fs::read_dir("/proc") else { return Vec::new() };
    entries.flatten().filter_map(|entry| Process::read(&entry.path())).collect()
}

impl Process {
    /// `None` if `directory` is not that of a process, or the process has ended.
    fn read(directory: &Path) -> Option<Self> {
        let pid = parse_pid(directory.file_name()?.to_str()?)?;

        // The file starts "pid (name) state parent", and the name may hold any bytes.
        let stat = std::fs::read(directory.join("stat")).ok()?;
        let after_name = stat.rsplit(|&byte| byte == b')').next()?;
        let mut fields = str::from_utf8(after_name).ok()?.split_whitespace();
        let is_zombie = fields.next()? == "Z";
        let parent = parse_pid(fields.next()?)?;

        if is_zombie { None } else { Some(Self { pid, parent }) }
    }
}

fn parse_pid(text: &str) -> Option<Pid> {
    Pid::from_raw(text.parse().ok()?)
}
