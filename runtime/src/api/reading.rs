//! Reads a module's file into private memory, as far as loading needs it.

use halite_verifier::{Module, ModuleError};
use memmap2::{Advice, MmapMut};
use rustix::io::{pread, retry_on_intr};
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::AsFd;
use std::os::unix::fs::FileExt;

/// The most that is read of any file.
const MAX_SIZE: u64 = 4 << 30;
/// A buffer starts with room for this much of a file. Unused room is not free in a host that locks its memory.
const FIRST_ROOM: usize = 16 << 20;
const HUGE_PAGE: usize = 2 << 20;
/// Copying this many bytes of constants takes over a millisecond.
const LARGE_CONSTANTS: usize = 2 << 20;
/// The headers and notes of all but a library with thousands of exports lie within this many bytes.
const HEAD_SIZE: usize = 64 << 10;

/// A file's size and the time of its last write, if they can be had.
pub(super) type Version = Option<[i64; 3]>;

pub(super) fn version(file: impl AsFd) -> Version {
    rustix::fs::fstat(file).ok().map(|file| [file.st_size, file.st_mtime, file.st_mtime_nsec as i64])
}

/// At least `size` bytes that are needed only while a module is loaded.
///
/// Page faults would take a quarter of the loading's time, and a huge page costs as much as an eighth of its small ones.
pub(super) fn scratch(size: usize) -> io::Result<MmapMut> {
    if size < HUGE_PAGE / 4 {
        return MmapMut::map_anon(size);
    }
    MmapMut::map_anon(size.next_multiple_of(HUGE_PAGE)).inspect(|buffer| _ = buffer.advise(Advice::HugePage))
}

/// How much to read next, after so many bytes.
fn step(done: usize) -> usize {
    (done / 8).max(64 << 10)
}

/// Reads a regular file of this `size` until the verifier has all that it needs, which leaves most symbols and debug
/// data unread. Returns a buffer and how much of it is filled, which is at most half.
pub(super) fn loadable_part(file: &File, size: u64) -> io::Result<(MmapMut, usize)> {
    let size = size.min(MAX_SIZE) as usize;
    let (mut buffer, mut filled) = (scratch(2 * size.min(FIRST_ROOM))?, 0);
    while filled == 0 || matches!(Module::parse(&buffer[..filled]), Err(ModuleError::Truncated)) {
        let end = size.min(filled + step(filled));
        if 2 * end > buffer.len() {
            let mut larger = scratch(2 * size.min(4 * end))?;
            larger[..filled].copy_from_slice(&buffer[..filled]);
            buffer = larger;
        }
        match retry_on_intr(|| pread(file, &mut buffer[filled..end], filled as u64))? {
            0 => break,
            count => filled += count,
        }
    }
    Ok((buffer, filled))
}

/// An image of a module's file in which only the headers, notes, text and data are filled in. There is none unless the
/// constants are large.
pub(super) fn all_but_large_constants(file: &File) -> io::Result<Option<MmapMut>> {
    let size = file.metadata()?.len().min(MAX_SIZE) as usize;
    if size < LARGE_CONSTANTS {
        return Ok(None);
    }
    let mut image = MmapMut::map_anon(size)?;
    file.read_exact_at(&mut image[..HEAD_SIZE], 0)?;
    let is_worth_it = |it: &Module| it.head_size <= HEAD_SIZE as u64 && it.rodata.bytes.len() >= LARGE_CONSTANTS;
    let Some(module) = Module::parse(&image).ok().filter(is_worth_it) else { return Ok(None) };
    let parts = [Some(module.text), module.data.map(|data| data.bytes), module.tls.map(|tls| tls.bytes)];
    let place = |part: &[u8]| Some((image.element_offset(part.first()?)?, part.len()));
    for (start, size) in parts.map(|part| place(part?)).into_iter().flatten() {
        _ = image.advise_range(Advice::HugePage, start, size);
        file.read_exact_at(&mut image[start..][..size], start as u64)?;
    }
    Ok(Some(image))
}

/// A device or a pipe cannot be read again later, so it is read to its end, for as long as it may hold a module.
pub(super) fn stream(file: &File) -> io::Result<Vec<u8>> {
    let (mut bytes, mut rest) = (Vec::new(), file.take(MAX_SIZE));
    loop {
        let count = (&mut rest).take(step(bytes.len()) as u64).read_to_end(&mut bytes)?;
        if count == 0 || Module::parse(&bytes).is_err_and(|error| error != ModuleError::Truncated) {
            return Ok(bytes);
        }
    }
}
