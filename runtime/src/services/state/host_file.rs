//! The open files of the kernel's that a guest uses.

use super::locked_ranges::LockedRanges;
use super::path::GuestPath;
use crate::core::memory::{RangeLock, lock_range};
use crate::core::os::{Fd, fork};
use rustix::fs::{FlockOperation, flock};
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::atomic::{AtomicU32, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

/// Where the guest found a file.
#[derive(Clone)]
pub(crate) struct Origin {
    /// The absolute path that led there. It is only a hint, since it may hold links, and the file may have moved.
    pub path: GuestPath,
    pub is_writable: bool,
}

/// One of the host's descriptors that a guest is keeping open. It counts until the last call that uses it has ended.
pub(crate) struct Charge(Arc<AtomicUsize>);

impl Charge {
    /// Adds one to `count`, unless that would pass `limit`.
    pub fn new(count: &Arc<AtomicUsize>, limit: usize) -> Option<Self> {
        let charge = Self(count.clone());
        (count.fetch_add(1, Relaxed) < limit).then_some(charge)
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Relaxed);
    }
}

/// An open file of the kernel's. A call holds a reference, so a racing `close` cannot free the host's number.
pub(crate) struct HostFile {
    pub host: Arc<Fd>,
    /// Where it was found, if it was opened by path.
    pub origin: Option<Origin>,
    /// It is the host's, and outlives the guest.
    pub is_granted: bool,
    pub charge: Option<Charge>,
    /// It is held during a transfer, so `fork` must not wait for it. A child replaces it before the guest goes on.
    position: Option<Mutex<u64>>,
    /// One more than the [`fork::generation`] in which the guest first locked it, or zero.
    locked_in: AtomicU32,
    pub locked_ranges: LockedRanges,
}

impl HostFile {
    /// A file of the guest's own.
    pub fn new(host: impl Into<Fd>, origin: Option<Origin>) -> Self {
        Self::of(Arc::new(host.into()), origin, false)
    }

    /// A file of the host's.
    pub fn granted(host: Arc<Fd>, origin: Option<Origin>) -> Arc<Self> {
        Self::of(host, origin, true).into()
    }

    /// A regular file of the host's, in which the guest has a `position` of its own.
    pub fn positioned(host: Arc<Fd>, position: u64) -> Arc<Self> {
        let mut file = Self::of(host, None, true);
        file.position = Some(position.into());
        file.into()
    }

    fn of(host: Arc<Fd>, origin: Option<Origin>, is_granted: bool) -> Self {
        let (locked_in, locked_ranges) = Default::default();
        Self { host, origin, is_granted, charge: None, position: None, locked_in, locked_ranges }
    }

    /// The guest's own position, if the kernel's is not for it to use.
    #[inline(always)]
    pub fn position(&self) -> Option<MutexGuard<'_, u64>> {
        self.position.as_ref().map(|position| position.lock().unwrap_or_else(PoisonError::into_inner))
    }

    /// Whether the guest has ever locked it.
    pub fn has_locked(&self) -> bool {
        self.locked_in.load(Relaxed) != 0
    }

    pub fn is_writable(&self) -> bool {
        self.origin.as_ref().is_some_and(|origin| origin.is_writable)
    }

    /// A path by which the runtime can reach this very file again.
    pub fn alias(&self) -> String {
        format!("/proc/thread-self/fd/{}", self.host.number())
    }

    /// Notes that the guest is about to lock the file through this description.
    pub fn note_lock(&self) {
        let _ = self.locked_in.compare_exchange(0, fork::generation() + 1, Relaxed, Relaxed);
    }

    /// Whether its locks were taken by a parent of this process.
    pub fn has_inherited_locks(&self) -> bool {
        ![0, fork::generation() + 1].contains(&self.locked_in.load(Relaxed))
    }
}

impl AsFd for HostFile {
    #[inline(always)]
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.host.as_fd()
    }
}

impl Drop for HostFile {
    fn drop(&mut self) {
        // Closing would leave the locks with any child that the host has forked meanwhile.
        if *self.locked_in.get_mut() != 0 && !self.has_inherited_locks() {
            let mut everything = RangeLock::default();
            everything.kind = libc::F_UNLCK as i16;
            let _ = lock_range(self.as_fd(), libc::F_OFD_SETLK, &mut everything);
            let _ = flock(&*self, FlockOperation::Unlock);
        }
    }
}
