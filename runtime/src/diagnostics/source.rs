//! Where a module's symbols and debug data come from. They are often most of a file, and are read only when needed.

use super::hostile::survive;
use crate::core::os::fork::Pass;
use crate::core::os::{Fd, threads};
use std::fs::{File, Metadata};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

/// The most that is read of any file.
const MAX_SIZE: u64 = 4 << 30;

/// A module as the host gave it.
pub(crate) struct Source {
    place: Place,
    bytes: OnceLock<Arc<Vec<u8>>>,
}

enum Place {
    Memory,
    /// The host makes the bytes when they are first needed.
    Deferred(Box<dyn Fn() -> Vec<u8> + Send + Sync>),
    Open(Fd),
    /// The process could not spare a descriptor. The file is opened again, if it still has this identity.
    Named(PathBuf, Option<[i64; 4]>),
}

impl Source {
    pub fn memory(bytes: Arc<Vec<u8>>) -> Self {
        Self { place: Place::Memory, bytes: bytes.into() }
    }

    pub fn deferred(make: Box<dyn Fn() -> Vec<u8> + Send + Sync>) -> Self {
        Self { place: Place::Deferred(make), bytes: OnceLock::new() }
    }

    /// The regular `file` at `path`.
    pub fn file(file: File, path: &Path) -> Self {
        let named = Place::Named(std::path::absolute(path).unwrap_or_default(), file.metadata().ok().map(identity));
        let open = Some(Fd::from(OwnedFd::from(file))).filter(Fd::is_worth_keeping);
        Self { place: open.map_or(named, Place::Open), bytes: OnceLock::new() }
    }

    /// The file, if it is still open.
    pub(super) fn descriptor(&self) -> Option<&Fd> {
        if let Place::Open(file) = &self.place { Some(file) } else { None }
    }

    /// All the bytes, or none if they cannot be read. They may differ from what was verified.
    pub(super) fn unverified(&self) -> &[u8] {
        cached(&self.bytes, || threads::uncancellable(|| self.read()).unwrap_or_default().into()).as_slice()
    }

    fn read(&self) -> Option<Vec<u8>> {
        let read = |file: &dyn AsFd| {
            let (mut bytes, size) = (Vec::new(), rustix::fs::fstat(file).ok()?.st_size as u64);
            bytes.try_reserve_exact(size.min(MAX_SIZE) as usize).ok()?;
            // The offset is shared with any child of `fork`, so it is not used.
            while let (done, true) = (bytes.len() as u64, bytes.len() < bytes.capacity())
                && rustix::io::pread(file, rustix::buffer::spare_capacity(&mut bytes), done).ok()? != 0
            {}
            Some(bytes)
        };
        match &self.place {
            Place::Memory => None,
            Place::Deferred(make) => survive(make),
            Place::Open(file) => read(file),
            Place::Named(path, known) => {
                let file = File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path).ok()?;
                (file.metadata().ok().map(identity) == *known).then(|| read(&file))?
            }
        }
    }
}

fn identity(file: Metadata) -> [i64; 4] {
    [file.dev() as i64, file.ino() as i64, file.mtime(), file.mtime_nsec()]
}

/// The value of `cell`, which `make` gives on first use. No `fork` can come while it is half made.
pub(super) fn cached<T>(cell: &OnceLock<T>, make: impl FnOnce() -> T) -> &T {
    cell.get().unwrap_or_else(|| {
        let _pass = Pass::new();
        cell.get_or_init(make)
    })
}
