//! Ends a cancelled link in order: the tools stop, our files are removed, and then the process ends
//! by the signal that it received.
//!
//! A signal itself only stops the tools and makes [`check`] fail. The link then unwinds as for any
//! error, so that destructors remove the scratch directory and return the job tokens. The tools
//! stay in our process group, where the terminal's and the build tool's signals reach them too.

#![allow(unsafe_code)]

use super::{descendants, report};
use anyhow::{Context, Result};
use rustix::process::{Signal, set_parent_process_death_signal};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM, SIGXFSZ};
use signal_hook::iterator::Signals;
use signal_hook::{flag, low_level};
use std::ffi::{c_int, c_void};
use std::io;
use std::os::unix::process::CommandExt;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, LazyLock};
use std::thread;
use std::time::Duration;

/// How long a tool gets to end after SIGTERM, before it is killed.
const GRACE: Duration = Duration::from_secs(2);
/// A cluster's client that is killed too early leaves its job running. srun may take 32 seconds.
const SCHEDULER_GRACE: Duration = Duration::from_secs(60);

/// The number of the signal that has come, or zero.
static RECEIVED: LazyLock<Arc<AtomicUsize>> = LazyLock::new(Arc::default);
static IS_WATCHING: AtomicBool = AtomicBool::new(false);
static HAS_READ_ZEROS: AtomicBool = AtomicBool::new(false);
static HAS_SCHEDULER: AtomicBool = AtomicBool::new(false);

/// From now on, signals end the process in order.
pub fn watch() -> Result<()> {
    if IS_WATCHING.swap(true, Ordering::Relaxed) {
        return Ok(());
    }
    descendants::adopt_orphans();
    install_handlers().context("cannot set up the handling of signals")
}

fn install_handlers() -> io::Result<()> {
    // `nohup` ignores SIGHUP, to ask that we outlive the terminal.
    let mut watched = vec![SIGINT, SIGTERM];
    if !is_ignored(SIGHUP) {
        watched.push(SIGHUP);
    }
    for &signal in &watched {
        flag::register_usize(signal, RECEIVED.clone(), signal as usize)?;
    }

    survive_file_size_limit()?;

    // If there is no thread left for this, a signal takes effect when the running tools have ended.
    let signals = Signals::new(watched)?;
    let _ = thread::Builder::new().spawn(|| stop_tools_after(signals));
    Ok(())
}

/// With a handler, a write past the limit on file size fails, and does not kill the process.
pub fn survive_file_size_limit() -> io::Result<()> {
    flag::register(SIGXFSZ, Arc::default())?;
    Ok(())
}

fn stop_tools_after(mut signals: Signals) {
    signals.forever().next();

    // Another thread may have been about to start a tool, so this goes on until the process ends.
    loop {
        stop_descendants();
        thread::sleep(descendants::POLL_INTERVAL);
    }
}

fn received() -> Option<c_int> {
    match RECEIVED.load(Ordering::Relaxed) {
        0 => None,
        signal => Some(signal as c_int),
    }
}

/// Fails once a signal has come. Long work calls this between its steps.
pub fn check() -> io::Result<()> {
    match received() {
        None => Ok(()),
        Some(_) => Err(io::Error::other("interrupted")),
    }
}

/// If a signal has come, ends the process by that signal, as the shell expects.
pub fn die_if_received() {
    let Some(signal) = received() else { return };
    let name = low_level::signal_name(signal).unwrap_or_default();
    report::error(format_args!("stopped by {name}"));
    let _ = low_level::emulate_default_handler(signal);
}

/// Makes `process` end even if we are killed with no chance to stop it.
pub fn end_with_us(process: &mut std::process::Command) {
    // A hook makes the standard library fork, which is slow in a program that embeds our library.
    if IS_WATCHING.load(Ordering::Relaxed) {
        signal_when_we_die(process, Signal::TERM);
    }
}

/// Makes a SIGKILL that is sent to us reach `process` too.
pub(super) fn kill_with_us(process: &mut std::process::Command) {
    signal_when_we_die(process, Signal::KILL);
}

fn signal_when_we_die(process: &mut std::process::Command, signal: Signal) {
    // SAFETY: the hook makes one system call, and touches no memory.
    unsafe { process.pre_exec(move || Ok(set_parent_process_death_signal(Some(signal))?)) };
}

/// From now on, the tools get the time that a cluster's client needs to cancel its job.
pub fn allow_for_scheduler() {
    HAS_SCHEDULER.store(true, Ordering::Relaxed);
}

pub fn stop_descendants() {
    let grace = if HAS_SCHEDULER.load(Ordering::Relaxed) { SCHEDULER_GRACE } else { GRACE };
    descendants::stop(grace);
}

pub(super) fn is_ignored(signal: c_int) -> bool {
    // SAFETY: with no new action, this only fills in a structure for which zeros are valid.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal, std::ptr::null(), &mut action);
        action.sa_sigaction == libc::SIG_IGN
    }
}

/// Fails if zeros have stood in for a part of a mapped file. The file may look as it did before,
/// since `cp -p` and `rsync --inplace` restore both its length and its time.
pub fn check_no_truncation() -> io::Result<()> {
    if HAS_READ_ZEROS.load(Ordering::Relaxed) {
        return Err(io::Error::other("an input was cut short while it was being read"));
    }
    Ok(())
}

/// Reading a mapped file that someone has cut short raises SIGBUS. From now on such a read
/// gives zeros instead, and the command goes on to notice the change and name the file.
pub fn survive_truncated_inputs() {
    extern "C" fn map_zeros(_: c_int, info: *mut libc::siginfo_t, _: *mut c_void) {
        HAS_READ_ZEROS.store(true, Ordering::Relaxed);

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
    // SAFETY: the handler only sets an atomic flag and makes system calls.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        action.sa_sigaction = map_zeros as *const () as usize;
        action.sa_flags = libc::SA_SIGINFO;
        libc::sigaction(libc::SIGBUS, &action, std::ptr::null_mut());
    }
}
