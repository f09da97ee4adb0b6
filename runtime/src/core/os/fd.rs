//! Descriptors that the runtime owns.

use rustix::process::{Resource, getrlimit};
use std::mem::ManuallyDrop;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};

/// An owned descriptor. Unlike closing an [`OwnedFd`], closing this is not a point at which `pthread_cancel` ends the
/// thread.
pub(crate) struct Fd(pub(super) ManuallyDrop<std::fs::File>);

impl Fd {
    pub fn number(&self) -> i32 {
        self.0.as_raw_fd()
    }

    /// Whether it lies within the lowest `eighths` of the numbers that the process may use.
    ///
    /// The kernel always gives out the lowest free number. So if the runtime keeps no higher one, those stay the host's.
    pub fn is_within(&self, eighths: u64) -> bool {
        (self.number() as u64) < getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX) / 8 * eighths
    }

    /// Whether the process can spare it, if it only saves time or memory.
    pub fn is_worth_keeping(&self) -> bool {
        self.is_within(2)
    }
}

impl From<OwnedFd> for Fd {
    fn from(descriptor: OwnedFd) -> Self {
        Self(ManuallyDrop::new(descriptor.into()))
    }
}

impl AsFd for Fd {
    #[inline(always)]
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

impl Drop for Fd {
    fn drop(&mut self) {
        // SAFETY: the descriptor is this value's own, and is not used again.
        unsafe { rustix::io::close(self.number()) };
    }
}
