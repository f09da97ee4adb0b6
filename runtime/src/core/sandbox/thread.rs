//! A guest thread, and what must be done around each of its activations.
//!
//! A [`Thread`] belongs to one host thread at a time. Only its status is shared.

use super::layout::Sandbox;
use crate::core::code::Form;
use crate::core::crossing::{self, Attention, Context, Fault, FloatControls, HostThread, Position};
use crate::core::memory::Memory;
use crate::core::os::{Errno, change_mask, fork, threads};
use crate::core::signals;
use crate::core::stopping::Cause;
use crate::error::{Error, Explain, Result, Trap, TrapKind};
use halite_verifier::Target;
use halite_verifier::layout::{GUARD_SIZE, REGION_SIZE};
use std::cell::Cell;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

/// A guest thread.
#[repr(C)]
pub(crate) struct Thread {
    pub(super) context: Context,
    pub sandbox: Arc<Sandbox>,
    pub text_size: u64,
    /// Whether a `ret` into the guest would match no `call`, even while it has one thread.
    pub(super) calls_by_jump: bool,
    /// The stack pointer below which the host's calls run.
    pub home: Cell<u32>,
    /// The thread pointer, as an offset.
    pub(super) pointer: Cell<u32>,
    /// Where the guest was when it was made to leave.
    pub(super) position: Cell<Option<Position>>,
    /// How the activation that `Owned::run` started has ended, or may end.
    pub(super) ending: Cell<Ending>,
    /// How many activations are nested in the outermost one.
    pub(super) depth: Cell<u32>,
    /// Whether a call has failed with the sandbox's cause already.
    pub(super) has_reported: Cell<bool>,
    /// The [`fork::generation`] in which its last call began.
    pub(super) generation: Cell<u32>,
}

/// The state of a thread that waits for calls.
#[derive(Clone, Copy)]
pub(crate) struct Parked {
    pub home: u32,
    pub pointer: u32,
    pub floats: FloatControls,
}

impl Parked {
    /// A thread that has not run yet.
    pub const NEW: Self = Self { home: 0, pointer: 0, floats: FloatControls::DEFAULT };
}

/// How an activation that is not a call ends.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Ending {
    /// The thread serves the host's calls, so it cannot end by itself.
    Never,
    /// It may call the ready slot.
    AwaitsReady,
    /// It may make the `exit` system call.
    AwaitsExit,
    /// It has made that call.
    Exited(i32),
}

impl Thread {
    #[inline(always)]
    pub fn target(&self) -> Target {
        self.context.target
    }

    #[inline(always)]
    pub fn memory(&self) -> &Memory {
        &self.sandbox.memory
    }

    #[inline(always)]
    pub fn is_stopped(&self) -> bool {
        self.context.status.has(Attention::STOPPED)
    }

    #[inline(always)]
    pub fn is_threaded(&self) -> bool {
        self.context.status.has(Attention::THREADED)
    }

    pub fn parked(&self) -> Parked {
        Parked { home: self.home.get(), pointer: self.pointer.get(), floats: self.context.floats.get() }
    }

    /// Sets the thread pointer. After a failure the sandbox is stopped.
    pub fn set_pointer(&self, pointer: u32) -> Result<()> {
        self.pointer.set(pointer);
        match self.is_threaded() || self.target() != Target::X86_64 {
            true => Ok(()),
            false => self.sandbox.set_thread_pointer_word(pointer).inspect_err(|_| self.fail(Error::Poisoned)),
        }
    }

    /// Gives up returns by `ret`, before anything but this thread can write the sandbox's memory.
    ///
    /// Until then this thread is the only one, and it is in host code. It resumes only at the start of a bundle, where
    /// the forms of the code agree.
    pub fn become_threaded(&self) -> Result<()> {
        if !self.is_threaded() {
            self.sandbox.code.form(Form::Threaded)?;
            // This comes first, so that after a failure a reset maps the text again.
            self.context.status.raise(Attention::THREADED);
            if let Err(error) = self.sandbox.map_text(Form::Threaded) {
                self.fail(error);
                return Err(Error::Poisoned);
            }
        }
        Ok(())
    }

    /// Ends the thread with this `status`, from its system call. Returns false if it cannot end by itself: it serves
    /// the host's calls, or is in a nested one, whose outer activation would carry on.
    pub fn exit(&self, status: i32) -> bool {
        let may_exit = self.may_end(Ending::AwaitsExit);
        if may_exit {
            self.ending.set(Ending::Exited(status));
            self.sandbox.control.note_exit(&self.context.status);
        }
        may_exit
    }

    pub(super) fn may_end(&self, ending: Ending) -> bool {
        self.ending.get() == ending && self.depth.get() == 0
    }

    /// Makes a system call for the guest. It has no signal handlers, so an interrupted call is repeated unless the
    /// sandbox has stopped.
    #[inline(always)]
    pub fn retry<T>(&self, mut call: impl FnMut() -> Result<T, Errno>) -> Result<T, Errno> {
        loop {
            match call() {
                Err(Errno::INTR) if !self.is_stopped() => {}
                Err(errno @ (Errno::PIPE | Errno::FBIG)) => {
                    signals::absorb_write_signal();
                    return Err(errno);
                }
                result => return result,
            }
        }
    }

    /// Stops the sandbox with a trap at `position`.
    pub fn trap(&self, kind: TrapKind, position: Position) {
        self.fail(Error::Trap(self.describe(kind, None, Some(position))));
    }

    /// Stops the sandbox.
    pub fn fail(&self, error: Error) {
        self.sandbox.control.stop(Cause::Failure(error));
    }

    /// Fails if the guest cannot go on, and resumes a host function's panic.
    #[inline(never)]
    pub fn outcome(&self) -> Result<()> {
        if self.is_stopped() {
            self.has_reported.set(true);
            Err(match self.sandbox.control.report() {
                Cause::Interrupt(kind) => Error::Trap(self.describe(kind, None, self.position.take())),
                Cause::Failure(error) => error,
                Cause::Panic(payload) => std::panic::resume_unwind(payload),
            })
        } else if self.context.status.has(Attention::UNWOUND) {
            Err(Error::Unwound)
        } else {
            Ok(())
        }
    }

    /// Gets this host thread ready to run the guest's code. The caller must then look whether it has been stopped.
    #[inline(always)]
    pub(super) fn arrive(&self) -> Result<()> {
        let host = HostThread::current();
        if !host.is_ready() || self.is_threaded() {
            self.arrive_with_care(host)?;
        }
        crossing::set_base(self.context.origin);
        self.context.status.set_runner(host.id.get());
        Ok(())
    }

    #[inline(never)]
    fn arrive_with_care(&self, host: &HostThread) -> Result<()> {
        let status = &self.context.status;
        if let Some(mask) = signals::admit(host, self.is_threaded())? {
            if !status.has(Attention::MASKED) {
                self.context.host_mask.set(mask);
                status.raise(Attention::MASKED);
            }
            status.withheld.store(signals::WITHHELD & !self.context.host_mask.get(), SeqCst);
        }
        host.thread_pointer.set(self.pointer.get().into());
        if self.generation.get() != fork::generation() {
            self.sandbox.control.notice_fork();
        }
        self.sandbox.control.watch(status)
    }

    /// Gets this host thread ready to run the host's code. Its status says so already.
    #[inline(always)]
    pub(super) fn depart(&self) {
        let status = &self.context.status;
        if status.has(Attention::MASKED) {
            let host = HostThread::current();
            status.lower(Attention::MASKED);
            status.withheld.store(0, SeqCst);
            host.catches_faults.set(host.is_ready());
            change_mask(libc::SIG_SETMASK, self.context.host_mask.get());
        }
        if status.has(Attention::STOPPED) {
            self.sandbox.control.absorb_interrupts();
        }
    }

    /// Notes where a signal made the guest leave, and turns a fault into the sandbox's cause.
    pub(super) fn account_for_interruption(&self) {
        let Some((mut position, fault)) = self.context.interruption.take() else { return };
        self.context.status.lower(Attention::INTERRUPTED);
        // No unwind data describes the push of a call by jump that has got no further.
        if (self.calls_by_jump || self.is_threaded()) && self.sandbox.code.calls.is_past_marker(position.pc) {
            position.rsp = position.rsp.wrapping_add(8);
        }
        match fault.map(|fault| classify(fault, position)) {
            Some((kind, accessed)) => self.fail(Error::Trap(self.describe(kind, accessed, Some(position)))),
            None => self.position.set(Some(position)),
        }
    }

    fn describe(&self, kind: TrapKind, accessed: Option<u32>, position: Option<Position>) -> Trap {
        let observer = self.sandbox.code.observer.clone();
        let unwind = |start: Position| match &observer {
            Some(observer) => {
                threads::uncancellable(|| observer.unwind(start, self.memory(), self.target().word_size()))
            }
            None => vec![start.pc],
        };
        let addresses = position.map(unwind).unwrap_or_default();
        Trap::new(kind, accessed, addresses, observer.map(|observer| observer as Arc<dyn Explain>))
    }
}

impl Drop for Thread {
    fn drop(&mut self) {
        self.sandbox.control.remove_thread(&self.context.status);
    }
}

/// The kind of trap that a `fault` is, and the offset that could not be accessed.
fn classify(fault: Fault, Position { pc, rsp, .. }: Position) -> (TrapKind, Option<u32>) {
    let near_stack = fault.address.abs_diff(rsp.into()) < GUARD_SIZE.into();
    let kind = match fault.signal {
        libc::SIGILL => return (TrapKind::IllegalInstruction, None),
        libc::SIGFPE => return (TrapKind::Arithmetic, None),
        libc::SIGTRAP => return (TrapKind::Breakpoint, None),
        _ if fault.code == libc::SI_KERNEL => return (TrapKind::Protection, None),
        libc::SIGBUS => TrapKind::Bus,
        _ if near_stack && fault.address == pc.into() => TrapKind::CodeOnStack,
        _ if near_stack => TrapKind::StackOverflow,
        _ => TrapKind::MemoryAccess,
    };
    (kind, Some((fault.address % REGION_SIZE) as u32))
}
