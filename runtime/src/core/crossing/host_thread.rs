//! What each host thread keeps for its crossings.

use super::context::Context;
use std::arch::asm;
use std::cell::Cell;
use std::ops::Range;

/// A static thread-local, defined in `switch.s`. It has the same offset from `%fs` in every
/// thread, starts as zeros, and can be read in a signal handler.
#[repr(C)]
pub(crate) struct HostThread {
    /// The frame of the activation that this thread is running, or [`Self::IDLE`] or [`Self::IN_HOST_FUNCTION`].
    pub frame: Cell<u64>,
    /// The guest's thread pointer. Threaded code reads this word, so it only holds an offset.
    pub thread_pointer: Cell<u64>,
    pub(super) resume_rsp: Cell<u64>,
    pub(super) resume_pc: Cell<u64>,
    // Where the trampolines jump.
    pub(super) syscall: Cell<u64>,
    pub(super) cpuid: Cell<u64>,
    pub(super) returned: Cell<u64>,
    pub(super) host_call: Cell<u64>,
    pub(super) gate: Cell<u64>,
    /// The addresses of the signal stack. The end is zero if it is not known.
    signal_stack_start: Cell<u64>,
    signal_stack_end: Cell<u64>,
    /// The number of addresses outside the signal stack while the thread is ready, and otherwise zero. So one
    /// comparison catches both reasons not to enter.
    readiness: Cell<u64>,
    /// The kernel's id of this thread, or zero if it is not known.
    pub id: Cell<i32>,
    /// Whether a fault on this thread is known to reach the runtime's handler.
    pub catches_faults: Cell<bool>,
    /// Whether the thread has ever been found to block signals that the runtime needs. Its mask is then checked on every
    /// crossing, since `swapcontext` and `siglongjmp` can bring such a mask back without the runtime seeing it.
    pub is_wary: Cell<bool>,
}

impl HostThread {
    /// No guest is running on this thread.
    pub const IDLE: u64 = 0;
    /// No guest is running, but one may be waiting for a host function further up the stack.
    pub const IN_HOST_FUNCTION: u64 = 1;

    /// This thread's. A host function may move its fiber to another thread, so it must be fetched again after one.
    #[inline(always)]
    pub fn current() -> &'static Self {
        let address: *const Self;
        // SAFETY: this is the initial-exec sequence, and zeros are a valid `HostThread`. The type is not `Sync`, so the
        // reference cannot leave the thread.
        unsafe {
            asm!(
                "mov %fs:0, {0}",
                "add halite_local@gottpoff(%rip), {0}",
                out(reg) address,
                options(att_syntax, nostack, readonly),
            );
            &*address
        }
    }

    /// The offset from the `%fs` base of the field that is `field` bytes into this type.
    pub fn fs_offset(field: usize) -> i32 {
        let offset: i64;
        // SAFETY: this only reads a word of the global offset table.
        unsafe {
            asm!("mov halite_local@gottpoff(%rip), {}", out(reg) offset, options(att_syntax, nostack, pure, nomem));
        }
        i32::try_from(offset + field as i64).expect("static thread-locals are near their base")
    }

    /// The guest thread that this host thread is running or serving.
    ///
    /// # Safety
    ///
    /// The result is not used after that activation has ended.
    pub unsafe fn running(&self) -> Option<&Context> {
        let frame = self.frame.get();
        // SAFETY: a frame starts with its context, and `frame` names it only while it is on this thread's stack.
        (frame > Self::IN_HOST_FUNCTION).then(|| unsafe { *std::ptr::with_exposed_provenance(frame as usize) })
    }

    /// Whether a guest may run at once: the thread's signals need no check, and it is not on its signal stack.
    #[inline(always)]
    pub fn is_ready(&self) -> bool {
        stack_pointer().wrapping_sub(self.signal_stack_end.get()) < self.readiness.get()
    }

    /// Notes that the thread has a signal stack, that the runtime's signals reach it, and that no change to either
    /// can go unseen.
    pub fn set_ready(&self) {
        self.readiness.set(self.signal_stack_start.get().wrapping_sub(self.signal_stack_end.get()));
    }

    /// Makes the next crossing and the next copy look at the thread's signals again.
    pub fn doubt(&self) {
        self.readiness.set(0);
        self.catches_faults.set(false);
    }

    /// The signal stack, if it is known.
    pub fn signal_stack(&self) -> Option<Range<u64>> {
        Some(self.signal_stack_start.get()..self.signal_stack_end.get()).filter(|stack| !stack.is_empty())
    }

    /// Records the signal stack that the kernel has.
    pub fn set_signal_stack(&self, stack: Range<u64>) {
        self.signal_stack_start.set(stack.start);
        self.signal_stack_end.set(stack.end);
    }

    /// Makes the next crossing ask the kernel. It leaves the start alone, since it may have interrupted the function above.
    pub fn forget_signal_stack(&self) {
        self.doubt();
        self.signal_stack_end.set(0);
    }
}

/// This thread's stack pointer.
#[inline(always)]
pub(crate) fn stack_pointer() -> u64 {
    let rsp: u64;
    // SAFETY: this only reads a register.
    unsafe { asm!("mov {}, rsp", out(reg) rsp, options(nomem, nostack, preserves_flags)) };
    rsp
}
