//! Passing the signals that a terminal or a service manager sends on to the guest.

use anyhow::{Context, Result};
use halite_runtime::Canceller;
use nix::sys::signal::Signal::{self, SIGALRM, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGWINCH};
use nix::sys::signal::{SigSet, raise};
use std::sync::atomic::{AtomicI32, Ordering::SeqCst};

const FORWARDED: [Signal; 8] = [SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGALRM, SIGWINCH];

/// The last signal that was passed on.
static LAST: AtomicI32 = AtomicI32::new(0);

/// The signals to pass on. Those that `nohup` or a shell has made this process ignore stay ignored.
pub fn wanted() -> SigSet {
    let status = std::fs::read("/proc/self/status").unwrap_or_default();
    let status = String::from_utf8_lossy(&status);
    let ignored = status.lines().find_map(|line| u64::from_str_radix(line.strip_prefix("SigIgn:\t")?, 16).ok());
    FORWARDED.into_iter().filter(|&signal| ignored.unwrap_or(0) >> (signal as i32 - 1) & 1 == 0).collect()
}

/// Sends each of the `signals` that comes from now on to the guests of `canceller`.
pub fn forward(signals: SigSet, canceller: Canceller) -> Result<()> {
    signals.thread_block()?;
    let pass_on = move || {
        while let Ok(signal) = signals.wait() {
            LAST.store(signal as i32, SeqCst);
            canceller.signal(signal as i32).expect("it is a signal's number");
        }
    };
    std::thread::Builder::new().stack_size(64 << 10).spawn(pass_on).context("cannot start a thread").map(drop)
}

/// Ends this process by the `signal` that ended the guest, if that came from outside. A shell's loop then ends too.
pub fn die_if_forwarded(signal: i32) {
    if let (true, Ok(signal)) = (LAST.load(SeqCst) == signal, Signal::try_from(signal)) {
        let _ = raise(signal).and_then(|()| SigSet::from(signal).thread_unblock());
    }
}
