//! Open files, and the guest's table of descriptors. Its numbers have nothing to do with the host's.

use super::host_file::HostFile;
use super::memory_file::MemoryFile;
use super::path::GuestPath;
use std::sync::Arc;

/// An open file of either kind.
#[derive(Clone)]
pub(crate) enum File {
    Host(Arc<HostFile>),
    Memory(Arc<MemoryFile>),
}

impl File {
    /// Whether it is the very same as `other`, so that they share a position.
    pub fn is(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Host(own), Self::Host(other)) => Arc::ptr_eq(own, other),
            (Self::Memory(own), Self::Memory(other)) => Arc::ptr_eq(own, other),
            _ => false,
        }
    }

    pub fn in_memory(&self) -> Option<&Arc<MemoryFile>> {
        if let Self::Memory(file) = self { Some(file) } else { None }
    }
}

impl From<Arc<MemoryFile>> for File {
    fn from(file: Arc<MemoryFile>) -> Self {
        Self::Memory(file)
    }
}

/// A directory that paths start from.
#[derive(Clone)]
pub(crate) enum Directory {
    /// One in a grant or in memory. It stays the same directory wherever it is moved.
    Open(File),
    /// One above those, which exists for the guest only as a name.
    Named(Arc<GuestPath>),
}

/// An entry of the guest's table of descriptors.
#[derive(Clone)]
pub(crate) struct Descriptor {
    pub file: File,
    /// Only reported back, since a guest cannot `exec`.
    pub close_on_exec: bool,
}
