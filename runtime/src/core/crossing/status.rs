//! The part of a guest thread that other threads may see.
//!
//! A thread announces that it is inside and then checks its attention. A thread that stops it raises the attention,
//! and then has the watchdog interrupt it until it is outside.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicI32, AtomicU8, AtomicU64, compiler_fence};

/// The reasons for a crossing to leave its fast path, as bits.
pub(crate) struct Attention;

impl Attention {
    /// The sandbox is stopped.
    pub const STOPPED: u8 = 1;
    /// A signal made this thread leave the guest.
    pub const INTERRUPTED: u8 = 2;
    /// The guest left a nested activation by `longjmp`, and waits in the saved registers.
    pub const UNWOUND: u8 = 4;
    /// The sandbox has the threaded form of its code.
    pub const THREADED: u8 = 8;
    /// Calls have a timeout.
    pub const TIMED: u8 = 16;
    /// The thread holds on to callbacks, to be let go when its call ends.
    pub const CACHED: u8 = 32;
    /// A callback has been revoked since the thread last let go of those that it holds.
    pub const REVOKED: u8 = 64;
    /// The thread has changed the host's signal mask, and must put it back.
    pub const MASKED: u8 = 128;
    /// Every bit.
    pub const ANY: u8 = !0;
}

/// The part of a guest thread that other threads may see.
#[derive(Default)]
pub(crate) struct Status {
    attention: AtomicU8,
    /// The id of the host thread that runs the guest or serves its system call. It is zero in the host's own code.
    runner: AtomicI32,
    /// When the current call times out, on the watchdog's clock. It is zero outside a timed call.
    pub deadline: AtomicU64,
    /// The signals that the host thread would be taking now, if the runtime had not blocked them.
    pub withheld: AtomicU64,
}

impl Status {
    #[inline(always)]
    pub fn has(&self, attention: u8) -> bool {
        self.attention.load(Relaxed) & attention != 0
    }

    pub fn raise(&self, attention: u8) {
        self.attention.fetch_or(attention, SeqCst);
    }

    pub fn lower(&self, attention: u8) {
        self.attention.fetch_and(!attention, SeqCst);
    }

    /// The id of the host thread that is inside, or zero.
    pub fn runner(&self) -> i32 {
        self.runner.load(SeqCst)
    }

    /// This needs no hardware fence, because the watchdog looks again after a pause.
    #[inline(always)]
    pub fn set_runner(&self, id: i32) {
        compiler_fence(SeqCst);
        self.runner.store(id, Relaxed);
        compiler_fence(SeqCst);
    }
}
