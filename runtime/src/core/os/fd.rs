//! Descriptors that the runtime owns.

use std::mem::ManuallyDrop;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};

/// An owned descriptor. Unlike closing an [`OwnedFd`], closing this is not a point at which `pthread_cancel` ends the
/// thread.
pub(crate) struct Fd(ManuallyDrop<OwnedFd>);

impl Fd {
    pub fn number(&self) -> i32 {
        self.0.as_raw_fd()
    }
}

impl From<OwnedFd> for Fd {
    fn from(descriptor: OwnedFd) -> Self {
        Self(ManuallyDrop::new(descriptor))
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
