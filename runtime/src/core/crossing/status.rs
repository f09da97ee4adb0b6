//! The part of a guest thread that other threads may see.
//!
//! A thread announces that it is inside and then checks its attention. A thread that stops it raises the attention,
//! and then has the watchdog interrupt it until it is outside.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicI32, AtomicU16, compiler_fence};

/// The reasons for a crossing to leave its fast path, as bits.
pub(crate) struct Attention;

impl Attention {
    /// The sandbox is stopped.
    pub const STOPPED: u16 = 1;
    /// A signal made this thread leave the guest.
    pub const INTERRUPTED: u16 = 2;
    /// The guest left a nested activation by `longjmp`, and waits in the saved registers.
    pub const UNWOUND: u16 = 4;
    /// The sandbox has the threaded form of its code.
    pub const THREADED: u16 = 8;
    /// The layers above supervise each call.
    pub const SUPERVISED: u16 = 16;
    /// The thread holds on to callbacks, to be let go when its call ends.
    pub const CACHED: u16 = 32;
    /// A callback has been revoked since the thread last let go of those that it holds.
    pub const REVOKED: u16 = 64;
    /// The thread has changed the host's signal mask, and must put it back.
    pub const MASKED: u16 = 128;
    /// The layers above want to serve the thread, even if it is computing.
    pub const ALERTED: u16 = 256;
    /// The thread has made the `exit` system call.
    pub const EXITED: u16 = 512;
    /// Its asynchronous call is suspended. That stays so if the future is forgotten.
    pub const SUSPENDED: u16 = 1024;
    /// Every bit.
    pub const ANY: u16 = !0;
}

/// The part of a guest thread that other threads may see.
#[derive(Default)]
pub(crate) struct Status {
    attention: AtomicU16,
    /// The id of the host thread that runs the guest or serves its system call. It is zero in the host's own code, and
    /// negative while a signal handler of the host's has the thread.
    runner: AtomicI32,
}

impl Status {
    #[inline(always)]
    pub fn has(&self, attention: u16) -> bool {
        self.attention.load(Relaxed) & attention != 0
    }

    pub fn raise(&self, attention: u16) {
        self.attention.fetch_or(attention, SeqCst);
    }

    pub fn lower(&self, attention: u16) {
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
