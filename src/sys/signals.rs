//! Ends a cancelled link in order: children first, then our files, then we, by the same signal.
//!
//! A signal only stops the children and makes [`check`] fail. The link then unwinds as for any
//! error, so that destructors remove the scratch directory and return the job tokens. Children
//! stay in our process group, where the terminal's and the build tool's signals reach them too.

#![allow(unsafe_code)]

use rustix::process::{Pid, Signal, getpid, kill_process};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM, SIGXFSZ};
use std::collections::HashSet;
use std::ffi::{c_int, c_void};
use std::io;
use std::os::unix::process::CommandExt;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

/// How long children get to end by themselves, and then to die.
const GRACE: Duration = Duration::from_secs(2);
/// Killed too early, a scheduler's client leaves its job running. srun may take 32 seconds.
const SCHEDULER_GRACE: Duration = Duration::from_secs(60);
const POLL: Duration = Duration::from_millis(10);

static RECEIVED: LazyLock<Arc<AtomicUsize>> = LazyLock::new(Arc::default);
static IS_WATCHING: AtomicBool = AtomicBool::new(false);
static HAS_SCHEDULER: AtomicBool = AtomicBool::new(false);

/// From now on, signals end the process in order.
pub fn watch() -> io::Result<()> {
    IS_WATCHING.store(true, Ordering::Relaxed);
    // `nohup` asks us to outlive the terminal.
    let watched = [SIGINT, SIGTERM, SIGHUP].into_iter().filter(|&s| s != SIGHUP || !is_ignored(s));
    for signal in watched.clone() {
        signal_hook::flag::register_usize(signal, RECEIVED.clone(), signal as usize)?;
    }
    // With a handler, passing the file size limit is a failed write, not sudden death.
    signal_hook::flag::register(SIGXFSZ, Arc::default())?;
    // Orphans of our children become ours, so that none escapes.
    let _ = rustix::process::set_child_subreaper(Some(getpid()));
    let mut signals = signal_hook::iterator::Signals::new(watched)?;
    std::thread::Builder::new().spawn(move || {
        signals.forever().next();
        // Another thread may have been just about to start a child.
        loop {
            stop_descendants();
            std::thread::sleep(POLL);
        }
    })?;
    Ok(())
}

pub fn check() -> io::Result<()> {
    match RECEIVED.load(Ordering::Relaxed) {
        0 => Ok(()),
        _ => Err(io::Error::other("interrupted")),
    }
}

/// If a signal came, ends the process with it, as the shell expects.
pub fn die_if_received() {
    if let signal @ 1.. = RECEIVED.load(Ordering::Relaxed) as c_int {
        let name = signal_hook::low_level::signal_name(signal).unwrap_or_default();
        super::report::error(format_args!("stopped by {name}"));
        let _ = signal_hook::low_level::emulate_default_handler(signal);
    }
}

/// Makes `process` end even if we are killed with no chance to stop it.
pub fn end_with_us(process: &mut std::process::Command) {
    // A hook makes the standard library fork, which is slow in a program that embeds our library.
    if !IS_WATCHING.load(Ordering::Relaxed) {
        return;
    }
    let request = || Ok(rustix::process::set_parent_process_death_signal(Some(Signal::TERM))?);
    // SAFETY: the hook makes one system call, and touches no memory.
    unsafe { process.pre_exec(request) };
}

/// From now on, children get the time that a scheduler's client needs to cancel its job.
pub fn allow_for_scheduler() {
    HAS_SCHEDULER.store(true, Ordering::Relaxed);
}

pub fn stop_descendants() {
    let grace = if HAS_SCHEDULER.load(Ordering::Relaxed) { SCHEDULER_GRACE } else { GRACE };
    let (start, mut asked) = (Instant::now(), HashSet::new());
    loop {
        let alive = descendants();
        if alive.is_empty() || start.elapsed() > grace + GRACE {
            return;
        }
        for pid in alive.into_iter().filter_map(Pid::from_raw) {
            if asked.insert(pid) {
                let _ = kill_process(pid, Signal::TERM);
            } else if start.elapsed() > grace {
                let _ = kill_process(pid, Signal::KILL);
            }
        }
        std::thread::sleep(POLL);
    }
}

fn descendants() -> Vec<i32> {
    let pid_and_parent = |entry: io::Result<std::fs::DirEntry>| {
        let entry = entry.ok()?;
        let pid: i32 = entry.file_name().to_str()?.parse().ok()?;
        let stat = std::fs::read(entry.path().join("stat")).ok()?;
        // "pid (name) state parent ...", where the name may hold anything.
        let after_name = stat.rsplit(|&byte| byte == b')').next()?;
        let mut fields = str::from_utf8(after_name).ok()?.split_whitespace();
        fields.next().filter(|state| *state != "Z")?;
        Some((pid, fields.next()?.parse::<i32>().ok()?))
    };
    let all: Vec<_> =
        std::fs::read_dir("/proc").into_iter().flatten().filter_map(pid_and_parent).collect();
    let (mut family, mut next) = (vec![std::process::id() as i32], 0);
    while let Some(&member) = family.get(next) {
        family.extend(all.iter().filter(|(_, parent)| *parent == member).map(|(pid, _)| pid));
        next += 1;
    }
    family.split_off(1)
}

fn is_ignored(signal: c_int) -> bool {
    // SAFETY: with no new action, this only fills in a structure for which zeros are valid.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal, std::ptr::null(), &mut action);
        action.sa_sigaction == libc::SIG_IGN
    }
}

/// Reading a mapped file that someone has cut short raises SIGBUS. From now on such a read
/// gives zeros instead, and the link goes on to notice the change and name the file.
pub fn survive_truncated_inputs() {
    extern "C" fn map_zeros(_: c_int, info: *mut libc::siginfo_t, _: *mut c_void) {
        // SAFETY: the kernel passes a valid `info`. Only a page past the end of a mapped file
        // raises BUS_ADRERR, so the page that is replaced had no contents.
        unsafe {
            let size = libc::sysconf(libc::_SC_PAGESIZE) as usize;
            let page = (*info).si_addr().map_addr(|address| address & !(size - 1));
            let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_FIXED;
            if (*info).si_code != libc::BUS_ADRERR
                || libc::mmap(page, size, libc::PROT_READ, flags, -1, 0) == libc::MAP_FAILED
            {
                libc::abort();
            }
        }
    }
    // SAFETY: the handler makes only system calls.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        action.sa_sigaction = map_zeros as *const () as usize;
        action.sa_flags = libc::SA_SIGINFO;
        libc::sigaction(libc::SIGBUS, &action, std::ptr::null_mut());
    }
}
