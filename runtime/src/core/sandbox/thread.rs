//! A guest thread, and what must be done around each of its activations.
//!
//! A [`Thread`] belongs to one host thread at a time. Only its status is shared.

use super::layout::Sandbox;
use crate::core::code::Form;
use crate::core::crossing::{self, Attention, Context, FloatControls, HostThread, Status, Touches};
use crate::core::memory::Memory;
use crate::core::os::fork;
use crate::core::signals;
use crate::core::stopping::Cause;
use crate::error::{Error, Fault, Position, Result, Trap, TrapKind};
use halite_verifier::Target;
use std::cell::Cell;
use std::sync::Arc;

/// The x87 unit, as `fnsave` stores it.
pub(crate) type X87 = [u16; 54];

/// An x87 unit that holds nothing, with this `control` word.
pub(crate) fn empty_x87(control: u16) -> X87 {
    std::array::from_fn(|index| [control, 0, 0, 0, !0].get(index).copied().unwrap_or(0))
}

/// A guest thread.
#[repr(C)]
pub(crate) struct Thread {
    pub(super) context: Context,
    pub sandbox: Arc<Sandbox>,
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
        self.context.status.has(Attention::STOPPED | Attention::SUSPENDED)
    }

    #[inline(always)]
    pub fn is_threaded(&self) -> bool {
        self.context.status.has(Attention::THREADED)
    }

    pub fn parked(&self) -> Parked {
        Parked { home: self.home.get(), pointer: self.pointer.get(), floats: self.context.floats.get() }
    }

    pub(super) fn unpark(&self, parked: Parked) -> Result<()> {
        self.home.set(parked.home);
        self.context.floats.set(parked.floats);
        self.set_pointer(parked.pointer)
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
            self.context.status.raise(Attention::EXITED);
        }
        may_exit
    }

    pub(super) fn may_end(&self, ending: Ending) -> bool {
        self.ending.get() == ending && self.depth.get() == 0
    }

    /// The part of the thread that other threads may see.
    #[inline(always)]
    pub fn status(&self) -> &Arc<Status> {
        &self.context.status
    }

    /// How many activations are nested in the outermost one.
    pub fn depth(&self) -> u32 {
        self.depth.get()
    }

    /// The floating-point controls that the guest goes on with.
    pub fn floats(&self) -> &Cell<FloatControls> {
        &self.context.floats
    }

    /// Gives the guest that is being served a `new` x87 unit, and returns the old one. Both are as `fnsave` stores them.
    pub fn exchange_x87(&self, new: &X87) -> X87 {
        let mut old = *new;
        if self.context.is_serving.get() && self.sandbox.touches.has(Touches::X87) {
            // SAFETY: each operand has the size of the state, and while the guest is served the unit is its own.
            unsafe { std::arch::asm!("fnsave [{}]", "frstor [{}]", in(reg) &raw mut old, in(reg) new) };
            // The addresses of the last instruction and operand may still be the host's.
            old[6..14].fill(0);
        }
        old
    }

    /// Runs the host's own code while the guest is being served. As a host function may, it may switch fibers.
    pub fn as_host(&self, work: impl FnOnce()) {
        let frame = HostThread::current().frame.replace(HostThread::IN_HOST_FUNCTION);
        // SAFETY: the guest is being served, so this is its activation's frame, with the host's x87 control word.
        let x87 = self.exchange_x87(&empty_x87(unsafe { *std::ptr::with_exposed_provenance(frame as usize + 12) }));
        self.context.is_serving.set(false);
        self.context.status.set_runner(0);
        self.depart();
        self.catching_panics(work);
        self.arrive().unwrap_or_else(|error| self.fail(error));
        self.context.is_serving.set(true);
        HostThread::current().frame.set(frame);
        self.exchange_x87(&x87);
    }

    /// Runs the host's own code. If that panics, the sandbox stops, and the host's call carries the panic on.
    #[inline(always)]
    pub(super) fn catching_panics<T>(&self, work: impl FnOnce() -> T) -> Option<T> {
        let result = std::panic::catch_unwind(std::panic::AssertUnwindSafe(work));
        result.map_err(|payload| self.sandbox.control.stop(Cause::Panic(payload))).ok()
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
        let (host, status) = (HostThread::current(), &self.context.status);
        crossing::set_base(self.context.origin);
        status.set_runner(host.id.get());
        if host.is_ready() && !status.has(Attention::THREADED | Attention::ALERTED) {
            return Ok(());
        }
        self.arrive_with_care(host)
    }

    #[inline(never)]
    fn arrive_with_care(&self, host: &HostThread) -> Result<()> {
        let status = &self.context.status;
        status.set_runner(0);
        if let Some(mask) = signals::admit(host, self.is_threaded())?.filter(|_| !status.has(Attention::MASKED)) {
            self.context.host_mask.set(mask);
            status.raise(Attention::MASKED);
        }
        host.thread_pointer.set(self.pointer.get().into());
        // In a child of `fork`, this query has the side effect of stopping a sandbox whose threads stayed in the parent.
        let _ = self.generation.get() != fork::generation() && self.sandbox.control.is_stopped();
        status.set_runner(host.id.get());
        self.sandbox.control.watch(status)
    }

    /// Gets this host thread ready to run the host's code. Its status says so already.
    #[inline(always)]
    pub(super) fn depart(&self) {
        let status = &self.context.status;
        if status.has(Attention::STOPPED | Attention::ALERTED | Attention::MASKED) {
            let is_masked = status.has(Attention::MASKED);
            if is_masked {
                status.lower(Attention::MASKED);
                HostThread::current().catches_faults.set(HostThread::current().is_ready());
            }
            self.sandbox.control.absorb_interrupts(is_masked.then_some(self.context.host_mask.get()));
        }
    }

    /// Takes the note of where a signal made the guest leave, with the fault if it was one.
    pub(super) fn take_interruption(&self) -> Option<(Position, Option<Fault>)> {
        self.context.interruption.take().inspect(|_| self.context.status.lower(Attention::INTERRUPTED))
    }

    /// Notes where a stopped guest was interrupted, or stops it for the `fault` there.
    pub fn halt_at(&self, mut position: Position, fault: Option<Fault>) {
        // No unwind data describes the push of a call by jump that has got no further.
        if (self.calls_by_jump || self.is_threaded()) && self.context.room.proof.calls.is_past_marker(position.pc) {
            position.rsp = position.rsp.wrapping_add(8);
        }
        match fault.map(|fault| fault.classify(position)) {
            Some((kind, accessed)) => self.fail(Error::Trap(self.describe(kind, accessed, Some(position)))),
            None => self.position.set(Some(position)),
        }
    }

    fn describe(&self, kind: TrapKind, accessed: Option<u32>, position: Option<Position>) -> Trap {
        self.sandbox.observer.describe(kind, accessed, position, self.memory())
    }
}

impl Drop for Thread {
    fn drop(&mut self) {
        self.sandbox.control.remove_thread(&self.context.status);
    }
}
