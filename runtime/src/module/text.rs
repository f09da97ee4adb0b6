//! The images of a module's code, and the choice among them.

use crate::crossing::HostThread;
use crate::{Config, machine};
use halite_verifier::{Calls, Mode, Verified};
use std::mem::offset_of;

/// A patched form of the text.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Text {
    /// Returns use `ret`, so nothing but one thread may write the sandbox's memory.
    Fast,
    /// Like `Fast`, and quicker still, but safe only at base zero.
    FastAtZero,
    /// Calls and returns jump.
    Jumping,
    /// Like `Jumping`, and the thread pointer is a host thread-local.
    Threaded,
}

impl Text {
    pub const COUNT: usize = Self::Threaded as usize + 1;

    /// The text for an instance with one thread.
    pub fn for_one_thread(config: &Config, calls: &Calls, is_at_zero: bool) -> Self {
        match config.return_by_jump.unwrap_or_else(|| machine::prefers_jumps() && calls.can_all_jump()) {
            true => Self::Jumping,
            false if is_at_zero => Self::FastAtZero,
            false => Self::Fast,
        }
    }

    /// The rules that it must obey.
    pub(super) fn mode(self) -> Mode {
        match self {
            Self::Fast => Mode::Fast,
            Self::FastAtZero => Mode::FastAtZero,
            Self::Jumping => Mode::Module,
            Self::Threaded => {
                Mode::Threaded { fs_offset: HostThread::fs_offset(offset_of!(HostThread, thread_pointer)) }
            }
        }
    }

    /// Makes it of an `image` that has the module's calls.
    pub(super) fn patch(self, image: &mut [u8], verified: &Verified, calls: &Calls) {
        verified.patch(image, self.mode());
        if matches!(self, Self::Jumping | Self::Threaded) {
            calls.make_jumps(image);
        }
    }
}
