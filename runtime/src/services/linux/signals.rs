//! A guest's signals, which never reach the kernel.
//!
//! Actions and masks are recorded and reported back, but no guest handler ever runs. A signal that
//! the guest raises is ignored if it asked for that, and otherwise ends it.

use crate::core::os::mask;
use crate::error::TrapKind;
use crate::services::call::{Call, Reply, fail, refuse};
use crate::services::state::SignalAction;
use libc::*;

const UNCATCHABLE: u64 = mask(&[SIGKILL, SIGSTOP]);
/// The signals whose default action does not end a process.
const HARMLESS: u64 = mask(&[SIGCHLD, SIGCONT, SIGURG, SIGWINCH, SIGSTOP, SIGTSTP, SIGTTIN, SIGTTOU]);

impl Call<'_> {
    pub(super) fn signal_action(&self, signal: u64, new: u64, old: u64) -> Reply {
        let (signal, new) = (signal as c_int, self.load_optional::<SignalAction>(new)?);
        if mask(&[signal]) == 0 || (new.is_some() && mask(&[signal]) & UNCATCHABLE != 0) {
            return fail(EINVAL);
        }
        let actions = &mut self.process.mutable.lock().state.actions;
        let previous = match new {
            Some(new) => actions.insert(signal, new),
            None => actions.get(&signal).copied(),
        };
        self.store_optional(old, &previous.unwrap_or_default())
    }

    pub(super) fn signal_mask(&self, operation: c_int, new: u64, old: u64) -> Reply {
        let state = self.task.state();
        let blocked = match (self.load_optional::<u64>(new)?, operation) {
            (None, _) => state.blocked,
            (Some(set), SIG_BLOCK) => state.blocked | set,
            (Some(set), SIG_UNBLOCK) => state.blocked & !set,
            (Some(set), SIG_SETMASK) => set,
            _ => return fail(EINVAL),
        } & !UNCATCHABLE;
        self.change_thread(|state| (state.blocked, state.pending) = (blocked, state.pending & blocked));
        let mut released = state.pending & !blocked;
        while released != 0 {
            self.raise(released.trailing_zeros() as c_int + 1)?;
            released &= released - 1;
        }
        self.store_optional(old, &state.blocked)
    }

    /// An alternate stack is accepted, and reported as disabled since it is never used.
    pub(super) fn signal_stack(&self, old: u64) -> Reply {
        self.store_optional(old, &[0, SS_DISABLE as u64, 0])
    }

    /// Signals the guest itself, whichever of its threads is named.
    pub(super) fn kill(&self, process: Option<u64>, signal: u64) -> Reply {
        if process.is_some_and(|id| ![0, self.process_id()].contains(&(id as u32))) {
            return refuse(EPERM, "a guest cannot signal other processes");
        }
        match signal as c_int {
            0 => Ok(0),
            // glibc's own, for `pthread_cancel` and `setuid`, which cannot work without a handler.
            32 | 33 => refuse(ENOSYS, "no guest signal handler ever runs"),
            signal @ 1..=64 => self.raise(signal),
            _ => fail(EINVAL),
        }
    }

    /// Raises `SIGPIPE` if `reply` calls for it. A guest with a handler just gets the error.
    #[inline(always)]
    pub(super) fn raise_write_error(&self, reply: Reply) -> Reply {
        if reply.is_err_and(|failure| failure.errno == EPIPE) && self.handler(SIGPIPE) == SIG_DFL {
            self.raise(SIGPIPE)?;
        }
        reply
    }

    fn raise(&self, signal: c_int) -> Reply {
        let bit = mask(&[signal]);
        match self.handler(signal) {
            _ if self.task.state().blocked & bit != 0 => {
                self.change_thread(|state| state.pending |= bit);
                Ok(0)
            }
            SIG_IGN => Ok(0),
            SIG_DFL if HARMLESS & bit != 0 => Ok(0),
            _ if signal == SIGABRT => self.trap(TrapKind::Abort),
            _ if signal == SIGPIPE => self.trap(TrapKind::BrokenPipe),
            _ => self.trap(TrapKind::Signal(signal)),
        }
    }

    fn handler(&self, signal: c_int) -> sighandler_t {
        self.process.mutable.lock().state.actions.get(&signal).map_or(SIG_DFL, |action| action[0] as sighandler_t)
    }
}
