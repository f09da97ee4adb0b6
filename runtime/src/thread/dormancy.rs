//! Sparing crossings the floating-point state of a guest that does not use it.
//!
//! Switching the x87 unit and MXCSR takes longer than the rest of a crossing. Every module with
//! glibc holds code that touches them, but most libraries never run it. So a sandbox that has made
//! many crossings gets the *dormant* text, which has `hlt` in place of each such instruction and
//! is verified like any other. The first of those that runs brings the ordinary text back for good.
//!
//! Invariants:
//! - While guest code runs, its thread's `touches` is what the verifier proved of the mapped text.
//! - Only a sandbox with one thread is dormant, so that thread is the one that changes the text.
//! - The guest cannot tell: float arithmetic wakes it too, so none runs under the host's MXCSR.

use super::Thread;
use crate::Target;
use crate::control::Attention;
use crate::crossing::TOUCHES_FLOATS;
use crate::module::Loaded;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU8, AtomicU32};

/// Making the dormant text takes about as long as loading the module did, so it waits for this many.
const HOT_CROSSINGS: u32 = 1 << 15;

/// A sandbox's progress towards the dormant text. It outlasts a reset.
pub(crate) struct Dormancy {
    /// The machine state that the mapped text can touch.
    touches: AtomicU8,
    /// The crossings still to be made, or zero if the sandbox is dormant or will never be.
    countdown: AtomicU32,
}

impl Dormancy {
    pub fn new(module: &Loaded) -> Self {
        let would_gain = module.touches & TOUCHES_FLOATS != 0 && module.target == Target::X86_64;
        Self { touches: module.touches.into(), countdown: if would_gain { HOT_CROSSINGS } else { 0 }.into() }
    }

    pub fn touches(&self) -> u8 {
        self.touches.load(Relaxed)
    }

    pub fn set_touches(&self, touches: u8) {
        self.touches.store(touches, Relaxed);
    }

    pub fn is_counting(&self) -> bool {
        self.countdown.load(Relaxed) != 0
    }

    pub fn stop_counting(&self) {
        self.countdown.store(0, Relaxed);
    }
}

impl Thread {
    /// Counts a crossing into the guest that is about to be made, and may map the dormant text.
    #[inline(always)]
    pub(super) fn count_crossing(&self) {
        if self.status.has(Attention::COUNTING) {
            let countdown = &self.sandbox.dormancy.countdown;
            match countdown.load(Relaxed) {
                0 => self.status.lower(Attention::COUNTING),
                // The work must not count against a call's timeout.
                1 if self.status.deadline.load(Relaxed) != 0 => {}
                1 => self.become_dormant(),
                left => countdown.store(left - 1, Relaxed),
            }
        }
    }

    /// The guest waits in the host. It resumes at the start of a bundle, where the texts agree.
    #[cold]
    fn become_dormant(&self) {
        let sandbox = &*self.sandbox;
        sandbox.dormancy.stop_counting();
        if let Some(dormant) = sandbox.setup.module.dormant_text(sandbox.lone_text()) {
            sandbox.map_text(&dormant.file, dormant.touches).unwrap_or_else(|error| self.fail(error));
            self.follow_text();
        }
    }

    /// Maps the ordinary text in place of the dormant one, so that the guest can try the
    /// instruction at `pc` again. Returns whether it did.
    ///
    /// The signal handler calls this. It has interrupted guest code, so the thread holds no lock.
    pub fn wake(&self, pc: u32) -> bool {
        let module = &self.sandbox.setup.module.0;
        if self.touches.get() == module.touches || !module.is_instruction(pc) {
            return false;
        }
        self.sandbox.map_lone_text().map_err(|error| self.fail(error)).is_ok() && self.follow_text()
    }

    /// Catches up with a change of text, and returns whether there was one. The floating-point
    /// state must be the host's, and be switched before the guest runs.
    #[inline(always)]
    pub(super) fn follow_text(&self) -> bool {
        let touches = self.sandbox.dormancy.touches();
        self.touches.replace(touches) != touches
    }
}
