//! Where a module's bytes come from.
//!
//! Loading reads only the part of a file that the program headers name. Symbols and debug data,
//! which are often most of it, are read if a trap needs explaining.

use crate::sys::{self, ANONYMOUS, PAGE, READ_WRITE};
use crate::{Error, Result};
use object::LittleEndian;
use object::elf::{FileHeader32, FileHeader64};
use object::read::ReadCache;
use object::read::elf::{FileHeader, ProgramHeader};
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

/// The most that is read of any file.
const MAX_SIZE: u64 = 4 << 30;

/// A module as the host gave it.
pub(crate) enum Source {
    Memory(Vec<u8>),
    /// A regular file, its name, and its content once that has been needed.
    File(File, PathBuf, OnceLock<Vec<u8>>),
}

impl Source {
    pub fn open(path: &Path) -> Result<Self> {
        Self::read(path).map_err(unreadable(path))
    }

    fn read(path: &Path) -> io::Result<Self> {
        let mut file = File::open(path)?;
        if file.metadata()?.is_file() {
            return Ok(Self::File(file, path.into(), OnceLock::new()));
        }
        // A device or a pipe may never end, so look at the start before reading on.
        let mut bytes = Vec::new();
        (&mut file).take(4).read_to_end(&mut bytes)?;
        if bytes == b"\x7fELF" {
            file.take(MAX_SIZE).read_to_end(&mut bytes)?;
        }
        Ok(Self::Memory(bytes))
    }

    pub fn file(&self) -> Option<&File> {
        match self {
            Self::Memory(_) => None,
            Self::File(file, ..) => Some(file),
        }
    }

    /// All the bytes, or none if they cannot be read. They may differ from what was verified.
    pub fn unverified(&self) -> &[u8] {
        let read = |file: &File| {
            let mut bytes = Vec::new();
            let size = file.metadata().ok()?.len().min(MAX_SIZE) as usize;
            bytes.try_reserve_exact(size).ok()?;
            bytes.resize(size, 0);
            file.read_exact_at(&mut bytes, 0).ok().map(|()| bytes)
        };
        match self {
            Self::Memory(bytes) => bytes,
            Self::File(file, _, bytes) => bytes.get_or_init(|| read(file).unwrap_or_default()),
        }
    }

    /// Gives `work` a private copy of the loadable part, and as much room again for an image.
    pub fn with_loadable<T>(&self, work: impl FnOnce(&[u8], &mut [u8]) -> Result<T>) -> Result<T> {
        match self {
            Self::Memory(bytes) => {
                let size = loadable_size(&bytes[..], bytes.len() as u64);
                with_scratch(size, |room| work(&bytes[..size], room))
            }
            Self::File(file, path, _) => {
                let size = loadable_size(&ReadCache::new(file), file.metadata().map_err(unreadable(path))?.len());
                with_scratch(2 * size, |scratch| {
                    let (bytes, room) = scratch.split_at_mut(size);
                    file.read_exact_at(bytes, 0).map_err(unreadable(path))?;
                    work(bytes, room)
                })
            }
        }
    }
}

fn unreadable(path: &Path) -> impl FnOnce(io::Error) -> Error {
    move |cause| Error::Read(io::Error::new(cause.kind(), format!("{path:?}: {cause}")))
}

/// How much of a file of `size` bytes its program headers name. This only saves work: the verifier
/// judges whatever is read, and says what is wrong with it.
fn loadable_size<'a>(file: impl object::ReadRef<'a>, size: u64) -> usize {
    let end = segments_end::<FileHeader64<_>>(file).or_else(|| segments_end::<FileHeader32<_>>(file));
    end.unwrap_or(0).clamp(PAGE, MAX_SIZE).min(size) as usize
}

fn segments_end<'a, Header: FileHeader<Endian = LittleEndian>>(file: impl object::ReadRef<'a>) -> Option<u64> {
    let header = Header::parse(file).ok()?;
    let segments = header.program_headers(LittleEndian, file).ok()?;
    let table = (header.e_phoff(LittleEndian).into(), size_of_val(segments) as u64);
    let ranges = segments.iter().map(|segment| segment.file_range(LittleEndian)).chain([table]);
    ranges.map(|(start, size)| start.saturating_add(size)).max()
}

/// Lends `work` zeroed memory. Small pages would take longer to get and free than to verify.
fn with_scratch<T>(size: usize, work: impl FnOnce(&mut [u8]) -> Result<T>) -> Result<T> {
    const HUGE_PAGE: u64 = 2 << 20;
    if (size as u64) < HUGE_PAGE / 8 {
        return work(&mut vec![0; size]);
    }
    let total = (size as u64).next_multiple_of(HUGE_PAGE) + HUGE_PAGE;
    // SAFETY: the kernel chooses the address, the advice changes no content, and the slice lies in
    // the new mapping, which outlives it.
    unsafe {
        let start =
            sys::map(0, total, READ_WRITE, ANONYMOUS, None).map_err(|errno| errno.during("get memory for a module"))?;
        let aligned = start.next_multiple_of(HUGE_PAGE);
        let _ = sys::syscall(libc::SYS_madvise, [start, total, libc::MADV_HUGEPAGE as u64]);
        let result =
            work(std::slice::from_raw_parts_mut(std::ptr::with_exposed_provenance_mut(aligned as usize), size));
        sys::unmap(start, total);
        result
    }
}
