//! Open files, and the guest's table of descriptors. Its numbers have nothing to do with the host's.

use super::path::GuestPath;
use crate::core::memory::{RangeLock, lock_range};
use crate::core::os::{Fd, fork};
use rustix::fs::{FlockOperation, flock};
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, AtomicUsize, Ordering::Relaxed};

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

/// An open file. A call holds a reference, so a racing `close` cannot free the host's number.
pub(crate) struct OpenFile {
    pub host: Arc<Fd>,
    /// Where it was found, if it was opened by path.
    pub origin: Option<Origin>,
    /// It is the host's, and outlives the guest.
    pub is_granted: bool,
    pub charge: Option<Charge>,
    /// One more than the [`fork::generation`] in which the guest first locked it, or zero.
    locked_in: AtomicU32,
}

impl OpenFile {
    /// A file of the guest's own.
    pub fn new(host: impl Into<Fd>, origin: Option<Origin>) -> Self {
        Self { host: Arc::new(host.into()), origin, is_granted: false, charge: None, locked_in: AtomicU32::new(0) }
    }

    /// A file of the host's.
    pub fn granted(host: Arc<Fd>, origin: Option<Origin>) -> Arc<Self> {
        Arc::new(Self { host, origin, is_granted: true, charge: None, locked_in: AtomicU32::new(0) })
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

impl AsFd for OpenFile {
    #[inline(always)]
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.host.as_fd()
    }
}

impl Drop for OpenFile {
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

/// A directory that paths start from.
#[derive(Clone)]
pub(crate) enum Directory {
    /// One in a grant. It stays the same directory wherever it is moved.
    Open(Arc<OpenFile>),
    /// One above the grants, which exists for the guest only as a name.
    Named(Arc<GuestPath>),
}

/// An entry of the table.
#[derive(Clone)]
pub(crate) struct Descriptor {
    pub file: Arc<OpenFile>,
    /// Only reported back, since a guest cannot `exec`.
    pub close_on_exec: bool,
}

impl PartialEq for Descriptor {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.file, &other.file) && self.close_on_exec == other.close_on_exec
    }
}

pub(crate) type Table = Vec<Option<Descriptor>>;

/// The entry for `number`, growing the table to hold it.
pub(crate) fn entry(table: &mut Table, number: usize) -> &mut Option<Descriptor> {
    table.resize(table.len().max(number + 1), None);
    &mut table[number]
}
