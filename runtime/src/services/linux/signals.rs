//! The calls that send, block and wait for a guest's signals. `delivery.rs` runs their handlers.

use super::time::{Countdown, Timespec};
use crate::core::os::{Errno, mask};
use crate::error::TrapKind;
use crate::services::call::{Call, Reply, fail, refuse};
use crate::services::state::AlternateStack;
use crate::services::supervisor::{Action, Info, Recipient, UNCATCHABLE};
use halite_verifier::Target;
use libc::*;

/// The flags of an action that Linux knows.
const ACTION_FLAGS: u64 = 0xdc00_0807;
/// The size of `siginfo_t`.
pub(super) const INFO_SIZE: usize = 128;

fn check_set_size(size: u64) -> Reply<()> {
    if size == 8 { Ok(()) } else { fail(EINVAL) }
}

impl Call<'_> {
    pub(super) fn signal_action(&self, signal: c_int, new: u64, old: u64, size: u64) -> Reply {
        check_set_size(size)?;
        let new = self.load_optional::<Action>(new)?;
        if mask(&[signal]) == 0 || (new.is_some() && mask(&[signal]) & UNCATCHABLE != 0) {
            return fail(EINVAL);
        }
        let new = new.map(|new| Action { flags: new.flags & ACTION_FLAGS, mask: new.mask & !UNCATCHABLE, ..new });
        self.store_optional(old, &self.process.supervisor.exchange_action(signal, new))
    }

    pub(super) fn signal_mask(&self, operation: c_int, new: u64, old: u64, size: u64) -> Reply {
        check_set_size(size)?;
        let blocked = self.task.state().blocked;
        match (self.load_optional::<u64>(new)?, operation) {
            (None, _) => {}
            (Some(set), SIG_BLOCK) => self.block(blocked | set),
            (Some(set), SIG_UNBLOCK) => self.block(blocked & !set),
            (Some(set), SIG_SETMASK) => self.block(set),
            _ => return fail(EINVAL),
        }
        self.store_optional(old, &blocked)
    }

    /// Makes the thread block just the signals in `set`.
    pub(super) fn block(&self, set: u64) {
        self.task.change(|state| state.blocked = set & !UNCATCHABLE);
        self.process.supervisor.redirect_signals();
    }

    /// Waits in `work` under the mask at `pointer`, if there is one. A handler that ends the wait starts from it too.
    pub(super) fn with_mask(&self, pointer: u64, size: u64, work: impl FnOnce() -> Reply) -> Reply {
        let Some(set) = self.load_optional::<u64>(pointer)? else { return work() };
        check_set_size(size)?;
        let blocked = self.task.state().blocked;
        self.block(set);
        let reply = work();
        match reply.is_err_and(|failure| failure.errno == EINTR) {
            true => self.task.mask_to_restore.set(Some(blocked)),
            false => self.block(blocked),
        }
        reply
    }

    pub(super) fn pending_signals(&self, buffer: u64) -> Reply {
        self.store(buffer, &(self.process.supervisor.pending(&self.task.ward) & self.task.state().blocked))
    }

    pub(super) fn signal_stack(&self, new: u64, old: u64) -> Reply {
        let (new, current) = (self.load_optional(new)?, self.task.state().alternate_stack);
        if let Some(new) = new {
            self.set_signal_stack(new, self.registers.rsp)?;
        }
        self.store_optional(old, &current.as_seen_from(self.registers.rsp))
    }

    /// Replaces the alternate stack of a thread whose stack pointer is `rsp`.
    pub(super) fn set_signal_stack(&self, new: AlternateStack, rsp: u64) -> Reply<()> {
        let new = match new.flags as c_int & !AlternateStack::AUTO_DISARM {
            _ if self.task.state().alternate_stack.holds(rsp) => return fail(EPERM),
            SS_DISABLE => AlternateStack::default(),
            0 | SS_ONSTACK if new.size < MINSIGSTKSZ as u64 => return fail(ENOMEM),
            0 | SS_ONSTACK => AlternateStack { flags: u64::from(new.flags as u32 & !(SS_ONSTACK as u32)), ..new },
            _ => return fail(EINVAL),
        };
        self.task.change(|state| state.alternate_stack = new);
        Ok(())
    }

    /// Signals the guest's own `process`, or one `thread` of it. The guest may supply the `details`.
    pub(super) fn kill(&self, process: Option<u64>, thread: Option<u64>, signal: c_int, details: Option<u64>) -> Reply {
        let own = self.process_id();
        let (recipient, code) = match thread.map(|id| id as c_int) {
            None => (Recipient::Process, SI_USER),
            Some(id @ 1..) if process.is_none_or(|id| id as c_int > 0) => (Recipient::Thread(id as u32), SI_TKILL),
            Some(_) => return fail(EINVAL),
        };
        if process.is_some_and(|id| ![0, own, own.wrapping_neg()].contains(&(id as u32))) {
            return refuse(EPERM, "a guest cannot signal other processes");
        } else if !(0..=64).contains(&signal) {
            return fail(EINVAL);
        }
        let mut info = details.map_or_else(|| Ok(self.own_signal(signal, code)), |pointer| self.load(pointer))?;
        info.signal = signal;
        match self.process.supervisor.send(recipient, info) {
            Err(Errno::PERM) => refuse(EPERM, "a guest cannot suspend itself"),
            sent => Ok(sent.map(|()| 0)?),
        }
    }

    fn own_signal(&self, signal: c_int, code: c_int) -> Info {
        let user = rustix::process::getuid().as_raw();
        Info::new(signal, code, u64::from(self.process_id()) | u64::from(user) << 32, 0)
    }

    /// Raises `SIGPIPE` if `reply` calls for it.
    #[inline(always)]
    pub(super) fn raise_write_error(&self, reply: Reply) -> Reply {
        if reply.is_err_and(|failure| failure.errno == EPIPE) {
            self.raise_broken_pipe()?;
        }
        reply
    }

    #[cold]
    fn raise_broken_pipe(&self) -> Result<(), Errno> {
        if self.thread.target() != Target::X86_64 {
            // Native Client has no signals, so nothing else can come of it.
            self.thread.trap(TrapKind::BrokenPipe, self.registers.caller());
            return Ok(());
        }
        self.process.supervisor.send(Recipient::Thread(self.task.state().id), self.own_signal(SIGPIPE, SI_USER))
    }

    pub(super) fn pause(&self) -> Reply {
        self.wait(|| rustix::event::poll(&mut [], None)).map(|_| 0)
    }

    pub(super) fn suspend(&self, set: u64, size: u64) -> Reply {
        self.load::<u64>(set)?;
        self.with_mask(set, size, || self.pause())
    }

    pub(super) fn await_signal(&self, set: u64, buffer: u64, timeout: u64, size: u64) -> Reply {
        check_set_size(size)?;
        let (set, blocked) = (self.load::<u64>(set)? & !UNCATCHABLE, self.task.state().blocked);
        let countdown = Countdown::start(self.load_optional::<Timespec>(timeout)?)?;
        let ward = &self.task.ward;
        ward.await_signals(set);
        self.block(blocked | set);
        let take = || self.process.supervisor.take_awaited(ward, set);
        let sleep = || {
            self.unless_alerted(|| rustix::event::poll(&mut [], countdown.left().as_ref()))?;
            take().ok_or(Errno::AGAIN)
        };
        let info = self.kernel(|| take().map_or_else(sleep, Ok));
        ward.await_signals(0);
        self.block(blocked);
        let info = info?;
        self.store_optional(buffer, &[0_u8; INFO_SIZE])?;
        self.store_optional(buffer, &info).map(|_| info.signal as u64)
    }
}
