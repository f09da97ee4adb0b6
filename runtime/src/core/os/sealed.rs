//! Bytes that can never change, for sandboxes to map.

use super::{fd::Fd, threads::uncancellable};
use rustix::fs::{MemfdFlags, SealFlags, fcntl_add_seals, memfd_create};
use rustix::io::Errno;
use rustix::process::{Resource, getrlimit};
use std::borrow::Cow;
use std::ffi::CStr;
use std::ops::Range;
use std::os::unix::fs::FileExt;

/// What keeps a file from ever changing.
pub(crate) const SEALS: SealFlags = SealFlags::WRITE.union(SealFlags::GROW).union(SealFlags::SHRINK);

/// Bytes that can never change.
pub(crate) enum Sealed {
    /// An in-memory file, whose pages all sandboxes share.
    File(Fd),
    /// The runtime's own memory, which each sandbox copies.
    Memory(Vec<u8>),
}

impl Sealed {
    /// Holds `parts` end to end, in a file if the process can spare one.
    pub fn new(name: &CStr, parts: &[&[u8]]) -> Self {
        let offset = |index: usize| parts[..index].iter().map(|part| part.len() as u64).sum();
        let placed: Vec<_> = parts.iter().enumerate().map(|(index, &part)| (offset(index), part)).collect();
        file(name, &placed).map_or_else(|| Self::Memory(parts.concat()), Self::File)
    }

    /// The bytes in `range`, which lies within them.
    pub fn read(&self, range: Range<usize>) -> Result<Cow<'_, [u8]>, Errno> {
        match self {
            Self::Memory(bytes) => Ok(bytes[range].into()),
            Self::File(file) => read(file, range).map(Cow::Owned),
        }
    }
}

/// The bytes in `range` of a file.
pub(crate) fn read(file: &Fd, range: Range<usize>) -> Result<Vec<u8>, Errno> {
    let mut bytes = vec![0; range.len()];
    let outcome = uncancellable(|| file.0.read_exact_at(&mut bytes, range.start as u64));
    outcome.map(|()| bytes).map_err(|error| Errno::from_io_error(&error).unwrap_or(Errno::IO))
}

/// A sealed in-memory file with each of `parts` at its offset, in order. There is none if it would take a descriptor that
/// the host may need, or pass `ulimit -f`.
pub(crate) fn file(name: &CStr, parts: &[(u64, &[u8])]) -> Option<Fd> {
    let size = parts.last().map_or(0, |(offset, part)| offset + part.len() as u64);
    if getrlimit(Resource::Fsize).current.is_some_and(|limit| limit < size) {
        return None;
    }
    let file = memfd_create(name, MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING).map(Fd::from);
    let file = file.ok().filter(Fd::is_worth_keeping)?;
    uncancellable(|| parts.iter().try_for_each(|&(offset, part)| file.0.write_all_at(part, offset))).ok()?;
    fcntl_add_seals(&file, SEALS).ok()?;
    Some(file)
}
