//! Making a host thread fit to run a guest, or to touch a guest's memory.

use super::actions::{is_bypassed, take};
use super::protocol::{BACKGROUND, SHARED, URGENT, WRITE_ERRORS, members};
use super::stack;
use crate::core::crossing::{self, HostThread};
use crate::core::os::machine::Machine;
use crate::core::os::{address_of, change_mask, mask, syscall};
use crate::error::Result;
use libc::{SIG_BLOCK, SIG_SETMASK, SIG_UNBLOCK};

/// The signals that a thread does not take while it runs a guest that is threaded, or while the runtime is bypassed.
pub(crate) const WITHHELD: u64 = BACKGROUND & !SHARED & !mask(&[libc::SIGKILL, libc::SIGSTOP]);

/// Makes this thread fit to run a guest now. Returns the signal mask to put back afterwards, if it was changed.
///
/// A guest that `is_threaded` could turn a signal frame on its stack into an escape. So it runs without the host's
/// signals, in case a handler was installed by a raw system call.
pub(crate) fn admit(host: &HostThread, is_threaded: bool) -> Result<Option<u64>> {
    let is_bypassed = is_bypassed();
    if host.id.get() == 0 {
        Machine::get().check()?;
        crossing::link(host);
        host.id.set(rustix::thread::gettid().as_raw_pid());
    }
    if is_bypassed {
        members(SHARED).for_each(take);
    }
    match host.signal_stack() {
        Some(stack) if stack.contains(&crossing::stack_pointer()) => return Err(stack::IN_HANDLER),
        Some(_) if !is_bypassed => {}
        _ => stack::establish(host)?,
    }
    let withheld = if is_threaded || is_bypassed { WITHHELD } else { 0 };
    let old = change_mask(SIG_BLOCK, withheld);
    if old & URGENT != 0 {
        change_mask(SIG_UNBLOCK, URGENT);
        host.is_wary.set(true);
    }
    host.catches_faults.set(true);
    if !is_bypassed && !host.is_wary.get() {
        host.set_ready();
        return Ok((withheld & !old != 0).then_some(old));
    }
    Ok(Some(old))
}

/// Runs `work`, in which a fault in a copy of a guest's memory reaches the runtime's handler.
#[inline(always)]
pub(crate) fn catching_faults<T>(work: impl FnOnce() -> T) -> T {
    let host = HostThread::current();
    let old_mask = if host.catches_faults.get() { None } else { let_faults_in(host) };
    let result = work();
    if let Some(old_mask) = old_mask {
        host.catches_faults.set(false);
        old_mask.inspect(|&old| _ = change_mask(SIG_SETMASK, old));
    }
    result
}

/// Returns nothing if faults get through for good. Otherwise it returns the mask to put back, if it changed that.
#[cold]
fn let_faults_in(host: &HostThread) -> Option<Option<u64>> {
    const MEMORY_FAULTS: u64 = mask(&[libc::SIGSEGV, libc::SIGBUS]);
    if is_bypassed() {
        members(MEMORY_FAULTS).for_each(take);
    }
    let old = change_mask(SIG_UNBLOCK, MEMORY_FAULTS);
    let was_blocked = old & MEMORY_FAULTS != 0;
    host.is_wary.set(host.is_wary.get() || was_blocked);
    host.catches_faults.set(true);
    (is_bypassed() || host.is_wary.get()).then_some(was_blocked.then_some(old))
}

/// Takes the signal that a guest's failed write has left pending, if the host blocks it.
#[cold]
pub(crate) fn absorb_write_signal() {
    // SAFETY: the kernel only reads the set and the timeout, which is zero.
    let _ = unsafe { syscall(libc::SYS_rt_sigtimedwait, [address_of(&WRITE_ERRORS), 0, address_of(&[0_u64; 2]), 8]) };
}
