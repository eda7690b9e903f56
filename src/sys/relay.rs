//! Runs a command as if it had replaced this process, and yet regains control when it ends.

use super::signals;
use rustix::process::{Pid, Resource, Rlimit, Signal, kill_process, setrlimit};
use signal_hook::consts::{SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2};
use signal_hook::iterator::SignalsInfo;
use signal_hook::iterator::exfiltrator::WithRawSiginfo;
use std::ffi::c_int;
use std::io;
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, ExitStatus};

const RELAYED: [c_int; 6] = [SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2];

/// Waits for `command`, and passes on to it the signals that are sent to us.
pub fn run(mut command: Command) -> io::Result<ExitStatus> {
    // A signal that is ignored stays so for the command, unless we handle it.
    let mut handled = vec![SIGCHLD];
    handled.extend(RELAYED.into_iter().filter(|&signal| !signals::is_ignored(signal)));
    let mut incoming = SignalsInfo::<WithRawSiginfo>::new(handled)?;

    signals::kill_with_us(&mut command);
    let mut child = command.spawn()?;
    loop {
        if let Some(status) = child.try_wait()? {
            return Ok(status);
        }
        for info in incoming.wait() {
            if info.si_signo != SIGCHLD
                && !is_from_keyboard(&info)
                && let Some(signal) = Signal::from_named_raw(info.si_signo)
            {
                let _ = kill_process(Pid::from_child(&child), signal);
            }
        }
    }
}

/// The terminal sends such a signal to the command too.
fn is_from_keyboard(info: &libc::siginfo_t) -> bool {
    matches!(info.si_signo, SIGINT | SIGQUIT) && info.si_code == libc::SI_KERNEL
}

/// Ends this process as the command has ended.
pub fn end_like(status: ExitStatus) -> ! {
    let Some(signal) = status.signal() else { std::process::exit(status.code().unwrap_or(1)) };

    // A core file of ours could overwrite the command's.
    let _ = setrlimit(Resource::Core, Rlimit { current: Some(0), maximum: Some(0) });
    let _ = signal_hook::low_level::emulate_default_handler(signal);
    std::process::exit(128 + signal)
}
