//! An input file and its bytes.

use memmap2::Mmap;
use object::archive::{MAGIC, THIN_MAGIC};
use rustc_hash::FxHashMap;
use std::io::Read;
use std::ops::Deref;
use std::path::PathBuf;

/// Smaller files are read: that is as fast, and a process may have only so many mappings.
const MAP_THRESHOLD: u64 = 64 * 1024;
/// The largest file that is accepted.
const MAX_FILE_SIZE: u64 = 16 << 30;

/// The contents of a file.
pub enum Bytes<'data> {
    Mapped(Mmap),
    Owned(Vec<u8>),
    Borrowed(&'data [u8]),
}

impl Deref for Bytes<'_> {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        match self {
            Self::Mapped(map) => map,
            Self::Owned(bytes) => bytes,
            Self::Borrowed(bytes) => bytes,
        }
    }
}

/// An object or archive.
pub struct File<'data> {
    /// What messages call it.
    pub name: String,
    /// Empty unless it was read from a file.
    pub path: PathBuf,
    pub bytes: Bytes<'data>,
    pub whole_archive: bool,
    pub as_needed: bool,
    /// It is one of the start files and libraries that every link has, and the user did not name it.
    pub is_system: bool,
    /// A native link would have taken a shared library in its place.
    pub stands_for_shared: bool,
    /// If it is a shared library or a program, its index among those. Its bytes are then not kept here.
    pub linked: Option<usize>,
    /// The members of a thin archive, by name.
    pub thin_members: FxHashMap<Vec<u8>, Bytes<'data>>,
}

impl File<'_> {
    pub fn is_archive(&self) -> bool {
        self.bytes.starts_with(&MAGIC) || self.bytes.starts_with(&THIN_MAGIC)
    }
}

/// All the bytes of an open file.
pub fn contents(mut file: std::fs::File, may_map: bool) -> std::io::Result<Bytes<'static>> {
    let metadata = file.metadata()?;
    if !metadata.is_file() {
        return Err(std::io::Error::other("it is not a regular file"));
    }
    if metadata.len() > MAX_FILE_SIZE {
        return Err(std::io::Error::other("it is larger than 16 GiB"));
    }
    if metadata.len() < MAP_THRESHOLD || !may_map {
        let mut bytes = Vec::new();
        file.read_to_end(&mut bytes)?;
        return Ok(Bytes::Owned(bytes));
    }
    // SAFETY: the mapping is read-only. Like every linker that maps its inputs, this one requires
    // that they are not changed in place during the link.
    unsafe { Mmap::map(&file) }.map(Bytes::Mapped)
}
