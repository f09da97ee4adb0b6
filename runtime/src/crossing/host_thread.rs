//! What each host thread keeps for its crossings.

use crate::signals;
use crate::thread::Thread;
use crate::{Error, Result};
use std::arch::asm;
use std::cell::Cell;
use std::ops::Range;

/// A static thread-local, defined in `switch.s`. It has the same offset from `%fs` in every
/// thread, starts as zeros, and can be read in a signal handler.
#[repr(C)]
pub(crate) struct HostThread {
    /// The frame of the innermost activation.
    pub frame: Cell<u64>,
    /// The guest thread of the innermost activation, or null.
    pub current: Cell<*const Thread>,
    /// The guest's thread pointer. Threaded code reads this word, so it only holds an offset.
    pub thread_pointer: Cell<u64>,
    pub(super) resume_rsp: Cell<u64>,
    pub(super) resume_pc: Cell<u64>,
    // Where the trampolines jump.
    pub(super) syscall: Cell<u64>,
    pub(super) cpuid: Cell<u64>,
    pub(super) returned: Cell<u64>,
    pub(super) host_call: Cell<u64>,
    pub(super) service: Cell<u64>,
    pub(super) gate: Cell<u64>,
    /// The end of the signal stack, and the number of addresses outside it. While the thread is
    /// unprepared that is zero, so one comparison catches both reasons not to enter.
    signal_stack_end: Cell<u64>,
    outside_signal_stack: Cell<u64>,
    /// The kernel's id of this thread.
    pub id: Cell<i32>,
    /// How many activations are nested in the outermost one.
    pub depth: Cell<u32>,
}

impl HostThread {
    /// This thread's. The type is not `Sync`, so the reference cannot leave the thread.
    #[inline(always)]
    pub fn current() -> &'static Self {
        let address: *const Self;
        // SAFETY: this is the initial-exec sequence, and zeros are a valid `HostThread`.
        unsafe {
            asm!(
                "mov %fs:0, {0}",
                "add halite_local@gottpoff(%rip), {0}",
                out(reg) address,
                options(att_syntax, nostack, pure, readonly),
            );
            &*address
        }
    }

    /// The offset from the `%fs` base of the field that is `field` bytes into this type.
    pub fn fs_offset(field: usize) -> i32 {
        let offset: i64;
        // SAFETY: this only reads a word of the global offset table.
        unsafe {
            asm!(
                "mov halite_local@gottpoff(%rip), {}",
                out(reg) offset,
                options(att_syntax, nostack, pure, nomem),
            );
        }
        i32::try_from(offset + field as i64).expect("static thread-locals are near their base")
    }

    /// Whether [`Self::prepare`] has succeeded on this thread.
    pub fn is_prepared(&self) -> bool {
        self.outside_signal_stack.get() != 0
    }

    /// Whether the thread is prepared, and `rsp` is not on its signal stack.
    #[inline(always)]
    pub fn is_ordinary_stack(&self, rsp: u64) -> bool {
        rsp.wrapping_sub(self.signal_stack_end.get()) < self.outside_signal_stack.get()
    }

    /// Whether a guest may be entered from here without [`Self::prepare`].
    #[inline(always)]
    pub fn is_ready(&self) -> bool {
        let rsp: u64;
        // SAFETY: this only reads a register.
        unsafe { asm!("mov {}, rsp", out(reg) rsp, options(nomem, nostack, preserves_flags)) };
        self.is_ordinary_stack(rsp)
    }

    /// Readies this thread to run a guest. Fails in a signal handler.
    #[cold]
    pub fn prepare(&self) -> Result<()> {
        // The return from a handler would undo the signal stack and the mask that are set up here.
        if !self.is_prepared() && !signals::is_in_handler() {
            self.set_up()?;
        }
        if self.is_ready() { Ok(()) } else { Err(Error::Usage(signals::IN_HANDLER)) }
    }

    /// Like [`Self::prepare`], for a thread that is known not to be in a handler.
    pub fn set_up(&self) -> Result<()> {
        self.syscall.set(super::halite_syscall as *const () as u64);
        self.cpuid.set(super::halite_cpuid as *const () as u64);
        self.returned.set(super::halite_return as *const () as u64);
        self.host_call.set(super::halite_host_call as *const () as u64);
        self.service.set(super::halite_service as *const () as u64);
        self.gate.set(super::halite_gate as *const () as u64);
        self.refresh_id();
        signals::prepare_thread()
    }

    /// Reads the thread's id, which `fork` changes.
    pub fn refresh_id(&self) {
        // SAFETY: this call has no arguments and no effect.
        self.id.set(unsafe { libc::gettid() });
    }

    /// Records the signal stack. Without one, the thread is unprepared.
    pub fn set_signal_stack(&self, stack: Option<Range<u64>>) {
        let Range { start, end } = stack.unwrap_or(0..0);
        self.signal_stack_end.set(end);
        self.outside_signal_stack.set(start.wrapping_sub(end));
    }
}
