//! Reading, writing and controlling open files.

use crate::core::memory::{Query, Transfer};
use crate::core::os::{Errno, Fd};
use crate::services::call::{Call, PIECE, Reply, fail, refuse};
use crate::services::state::{File, HostFile};
use rustix::fs::{self, Advice, FallocateFlags, FileType, OFlags, SeekFrom};
use std::ffi::c_int;
use std::os::fd::AsFd;

const SHARED_FLAGS: &str = "the flags of a granted descriptor are the host's too";
/// How much of what a guest writes to its standard error is kept for a trap.
const LAST_WORDS: usize = 1024;

/// A buffer's offset and size.
type Buffer = [u64; 2];

/// The same transfer, at `done` bytes past its own position or else past any `default` one.
fn further(transfer: Transfer, default: Option<u64>, done: u64) -> Transfer {
    match transfer {
        Transfer::Read(at) => Transfer::Read(at.or(default).map(|at| at.wrapping_add(done))),
        Transfer::Write(at) => Transfer::Write(at.or(default).map(|at| at.wrapping_add(done))),
        Transfer::Entries => transfer,
    }
}

/// The parts of `buffers` that hold the `size` bytes after the first `skipped`.
fn window(buffers: &[Buffer], mut skipped: u64, mut size: u64) -> impl Iterator<Item = Buffer> {
    let parts = buffers.iter().map(move |&[start, length]| {
        let skip = skipped.min(length);
        let take = size.min(length - skip);
        (skipped, size) = (skipped - skip, size - take);
        [start.saturating_add(skip), take]
    });
    parts.filter(|&[_, size]| size != 0)
}

/// Where `lseek` leads from `position`, in a file of this `size` that shows no holes.
pub(super) fn new_position(position: u64, size: u64, offset: i64, whence: c_int) -> Reply {
    let start = match whence {
        libc::SEEK_DATA | libc::SEEK_HOLE if offset as u64 >= size => return fail(libc::ENXIO),
        libc::SEEK_HOLE => return Ok(size),
        libc::SEEK_SET | libc::SEEK_DATA => 0,
        libc::SEEK_CUR => position,
        libc::SEEK_END => size,
        _ => return fail(libc::EINVAL),
    };
    (start as i64).checked_add(offset).and_then(|new| new.try_into().ok()).map_or(fail(libc::EINVAL), Ok)
}

pub(super) fn type_of(file: &HostFile) -> Reply<FileType> {
    Ok(FileType::from_raw_mode(fs::fstat(file)?.st_mode))
}

impl Call<'_> {
    /// A call that takes a descriptor, a buffer and its size.
    #[inline(always)]
    pub(in crate::services) fn transfer(&self, transfer: Transfer, fd: u64, buffer: u64, size: u64) -> Reply {
        let size = size.min(self.memory().size().saturating_sub(buffer).max(1));
        self.transfer_buffers(transfer, fd, &[[buffer, size]], size)
    }

    /// Like [`Self::transfer`], for a vector of buffers.
    pub(super) fn transfer_vector(&self, transfer: Transfer, fd: u64, vector: u64, count: u64) -> Reply {
        if count as u32 > libc::UIO_MAXIOV as u32 {
            return self.file(fd).and(fail(libc::EINVAL));
        }
        let mut buffers = vec![[0_u64; 2]; count as u32 as usize];
        self.memory().read_into(vector, &mut buffers)?;
        let total = buffers.iter().try_fold(0_i64, |total, &[_, size]| total.checked_add_unsigned(size));
        self.transfer_buffers(transfer, fd, &buffers, total.ok_or(Errno::INVAL)? as u64)
    }

    /// `preadv2` and `pwritev2`, in which an offset of minus one means the file's position.
    pub(super) fn transfer_with_flags(&self, kind: fn(Option<u64>) -> Transfer, call: [u64; 6]) -> Reply {
        match call {
            [fd, vector, count, offset, _, 0] => {
                self.transfer_vector(kind(Some(offset).filter(|&at| at != !0)), fd, vector, count)
            }
            _ => refuse(libc::EOPNOTSUPP, "the sandbox does not serve these flags"),
        }
    }

    #[inline(always)]
    fn transfer_buffers(&self, transfer: Transfer, fd: u64, buffers: &[Buffer], size: u64) -> Reply {
        if matches!(transfer, Transfer::Read(Some(at)) | Transfer::Write(Some(at)) if (at as i64) < 0) {
            return fail(libc::EINVAL);
        } else if fd as u32 == 2 && matches!(transfer, Transfer::Write(_)) {
            self.note_last_words(buffers, size);
        }
        self.raise_write_error(self.with_file(fd, |file| self.transfer_on(file, transfer, buffers, size)))
    }

    /// Moves `size` bytes, which is all that the `buffers` hold. That goes in pieces, so that a timeout can end it.
    /// As on Linux, a signal ends it early only on a stream.
    #[inline(always)]
    pub(super) fn transfer_on(&self, file: &File, transfer: Transfer, buffers: &[Buffer], size: u64) -> Reply {
        let mut done = 0;
        loop {
            let (mut piece, transfer) = ((size - done).min(PIECE), further(transfer, None, done));
            let moved = match file {
                File::Host(file) => self.kernel(|| self.transfer_piece(file, transfer, buffers, done, piece)),
                File::Memory(file) => {
                    let start;
                    [start, piece] = window(buffers, done, piece).next().unwrap_or_default();
                    self.transfer_in_memory(file, transfer, start, piece)
                }
            };
            let count = moved.or_else(|failure| if done == 0 { Err(failure) } else { Ok(0) })?;
            done += count;
            if count == 0 || done == size || !self.goes_on(file, transfer, count < piece) {
                return Ok(done);
            }
        }
    }

    /// Whether to move another piece, after one that `was_short` or not.
    #[cold]
    fn goes_on(&self, file: &File, transfer: Transfer, was_short: bool) -> bool {
        // The runtime's own signals can cut a write to a stream short, which the guest has no reason to expect.
        let may_go_on = !was_short || (matches!(transfer, Transfer::Write(_)) && is_stream(file));
        may_go_on && !(self.is_interrupted() && (self.thread.is_stopped() || is_stream(file)))
    }

    #[inline(always)]
    fn transfer_piece(
        &self,
        file: &HostFile,
        transfer: Transfer,
        buffers: &[Buffer],
        done: u64,
        size: u64,
    ) -> Result<u64, Errno> {
        let mut position = file.position().filter(|_| matches!(transfer, Transfer::Read(None) | Transfer::Write(None)));
        let transfer = further(transfer, position.as_deref().copied(), 0);
        let count = match buffers {
            [[start, _]] => self.memory().transfer(transfer, file.as_fd(), start.saturating_add(done), size),
            _ => self.memory().transfer_vector(transfer, file.as_fd(), &Vec::from_iter(window(buffers, done, size))),
        }?;
        position.iter_mut().for_each(|position| **position += count);
        Ok(count)
    }

    #[inline(never)]
    fn note_last_words(&self, buffers: &[Buffer], size: u64) {
        let mut words = self.process.last_words.lock();
        for [start, size] in window(buffers, size.saturating_sub(LAST_WORDS as u64), size) {
            words.extend(self.memory().read_vector::<u8>(start, size as usize).unwrap_or_default());
        }
        let excess = words.len().saturating_sub(LAST_WORDS);
        words.drain(..excess);
    }

    #[inline(always)]
    pub(in crate::services) fn seek(&self, fd: u64, offset: u64, whence: u64) -> Reply {
        self.with_file(fd, |file| self.seek_in(file, offset, whence as c_int))
    }

    #[inline(always)]
    pub(super) fn seek_in(&self, file: &File, offset: u64, whence: c_int) -> Reply {
        let file = match file {
            File::Host(file) => file,
            File::Memory(file) => return self.seek_in_memory(file, offset as i64, whence),
        };
        if let Some(mut position) = file.position() {
            *position = new_position(*position, fs::fstat(file)?.st_size as u64, offset as i64, whence)?;
            return Ok(*position);
        }
        let position = match whence {
            libc::SEEK_SET => SeekFrom::Start(offset),
            libc::SEEK_CUR => SeekFrom::Current(offset as i64),
            libc::SEEK_END => SeekFrom::End(offset as i64),
            libc::SEEK_DATA => SeekFrom::Data(offset),
            libc::SEEK_HOLE => SeekFrom::Hole(offset),
            _ => return fail(libc::EINVAL),
        };
        self.kernel(|| fs::seek(file, position))
    }

    /// A call that takes only a descriptor and needs no right beyond its open mode. A file in memory has nothing to do.
    pub(super) fn on_file(&self, fd: u64, call: impl Fn(&HostFile) -> Result<(), Errno>) -> Reply {
        match self.usable(fd)? {
            File::Host(file) => self.command(|| call(&file)),
            File::Memory(_) => Ok(0),
        }
    }

    /// Flushes the file system of `file`, if the guest can have changed anything there.
    pub(super) fn sync_file_system(&self, file: &File) -> Reply {
        match file {
            File::Host(file) if file.is_writable() => self.command(|| fs::syncfs(file)),
            File::Host(file) if file.is_granted => self.command(|| fs::fsync(file)),
            _ => Ok(0),
        }
    }

    pub(super) fn sync_grants(&self) -> Reply {
        for (_, directory) in self.grants().directories.iter().filter(|(_, directory)| directory.is_writable()) {
            let opened = fs::openat(directory, c".", OFlags::RDONLY | OFlags::CLOEXEC, fs::Mode::empty());
            // Linux has no way to report a failure of this call.
            let _ = opened.map(Fd::from).and_then(fs::syncfs);
        }
        Ok(0)
    }

    pub(super) fn advise(&self, fd: u64, offset: u64, size: u64, advice: u64) -> Reply {
        use Advice::*;
        let advice = *[Normal, Random, Sequential, WillNeed, DontNeed, NoReuse]
            .get(advice as u32 as usize)
            .ok_or(Errno::INVAL)?;
        self.on_file(fd, |file| fs::fadvise(file, offset, size.try_into().ok(), advice))
    }

    /// Setting space aside takes time in proportion, so it is done in pieces. The other modes only change extents.
    pub(super) fn allocate(&self, fd: u64, flags: u64, offset: u64, size: u64) -> Reply {
        let (file, flags) = match self.file(fd)? {
            File::Host(file) => (file, FallocateFlags::from_bits_retain(flags as u32)),
            File::Memory(file) => return self.allocate_in_memory(&file, flags as c_int, offset as i64, size as i64),
        };
        let step = if FallocateFlags::KEEP_SIZE.contains(flags) && size as i64 > 0 { 16 * PIECE } else { u64::MAX };
        let mut done = 0;
        loop {
            let piece = (size - done).min(step);
            self.reshape(&file, |file| fs::fallocate(file, flags, offset.wrapping_add(done), piece))?;
            done += piece;
            if done == size || self.thread.is_stopped() {
                return Ok(0);
            }
        }
    }

    pub(super) fn resize(&self, file: &File, size: u64) -> Reply {
        match file {
            File::Host(file) => self.reshape(file, |file| fs::ftruncate(file, size)),
            File::Memory(file) => self.truncate_in_memory(file, size),
        }
    }

    /// A call that changes a file's size or content without writing.
    fn reshape(&self, file: &HostFile, call: impl Fn(&HostFile) -> Result<(), Errno>) -> Reply {
        if file.is_granted && fs::fcntl_getfl(file)?.contains(OFlags::APPEND) {
            return refuse(libc::EPERM, "the descriptor is granted for appending only");
        }
        self.command(|| call(file))
    }

    pub(super) fn fcntl(&self, fd: u64, operation: c_int, argument: u64) -> Reply {
        match (operation, self.file(fd)?) {
            (libc::F_DUPFD | libc::F_DUPFD_CLOEXEC, file) => match argument as u32 as usize {
                lowest if lowest < self.descriptor_limit() => self.install(file, lowest, operation != libc::F_DUPFD),
                _ => fail(libc::EINVAL),
            },
            (libc::F_GETFD, _) => self.with_descriptor(fd, |entry| entry.close_on_exec.into()),
            (libc::F_SETFD, _) => self.set_close_on_exec(fd, argument & 1 != 0),
            (libc::F_GETLK..=libc::F_SETLKW | libc::F_OFD_GETLK..=libc::F_OFD_SETLKW, file) => {
                self.lock_range(&file, operation, argument)
            }
            (_, File::Memory(file)) => self.control_in_memory(&file, operation, argument as c_int),
            (libc::F_GETFL, File::Host(file)) => Ok(fs::fcntl_getfl(&file)?.bits().into()),
            (libc::F_SETFL, File::Host(file)) => self.set_flags(&file, OFlags::from_bits_retain(argument as u32)),
            (libc::F_GETPIPE_SZ, File::Host(file)) => Ok(rustix::pipe::fcntl_getpipe_size(&file)? as u64),
            _ => refuse(libc::EINVAL, "the sandbox does not serve this operation"),
        }
    }

    fn set_flags(&self, file: &HostFile, flags: OFlags) -> Reply {
        let settable = OFlags::APPEND | OFlags::NONBLOCK | OFlags::NOATIME | OFlags::DIRECT | OFlags::ASYNC;
        // `fdopen` asks for appending, which is all that a pipe, socket or terminal can do anyway.
        let shared = if file.is_granted && is_host_stream(file) { settable - OFlags::APPEND } else { settable };
        match flags & settable {
            flags if file.is_granted && flags & shared == fs::fcntl_getfl(file)? & shared => Ok(0),
            // Without a host to mislead, a file may be made to append, which gives the guest less than it had.
            flags
                if file.is_granted
                    && !self.grants().leaves_reserve
                    && flags == fs::fcntl_getfl(file)? & settable | OFlags::APPEND =>
            {
                self.command(|| fs::fcntl_setfl(file, flags))
            }
            _ if file.is_granted => refuse(libc::EPERM, SHARED_FLAGS),
            // On a pipe, the second flag only keeps writes apart.
            flags
                if flags.contains(OFlags::ASYNC)
                    || (flags.contains(OFlags::DIRECT) && type_of(file)? != FileType::Fifo) =>
            {
                refuse(libc::EINVAL, "the kernel's signals and direct transfers could come at any time")
            }
            flags => self.command(|| fs::fcntl_setfl(file, flags)),
        }
    }

    pub(super) fn ioctl(&self, fd: u64, request: u32, argument: u64) -> Reply {
        let file = self.file(fd)?;
        match (libc::Ioctl::from(request), &file) {
            (libc::FIOCLEX, _) => self.set_close_on_exec(fd, true),
            (libc::FIONCLEX, _) => self.set_close_on_exec(fd, false),
            (libc::FIONBIO, _) => {
                let others = self.fcntl(fd, libc::F_GETFL, 0)? & !(libc::O_NONBLOCK as u64);
                let wanted = if self.load::<c_int>(argument)? != 0 { libc::O_NONBLOCK as u64 } else { 0 };
                self.fcntl(fd, libc::F_SETFL, others | wanted)
            }
            (libc::TCGETS, File::Host(file)) => self.query(Query::Terminal(file.as_fd()), argument),
            (libc::TIOCGWINSZ, File::Host(file)) => self.query(Query::WindowSize(file.as_fd()), argument),
            (libc::FIONREAD, File::Host(host)) if host.position().is_none() => {
                self.store(argument, &(rustix::io::ioctl_fionread(host)? as c_int))
            }
            (libc::FIONREAD, _) => {
                let size = match &file {
                    File::Host(file) => fs::fstat(file)?.st_size as u64,
                    File::Memory(file) => file.files.lock()[file.node].size,
                };
                self.store(argument, &(size.wrapping_sub(self.seek_in(&file, 0, libc::SEEK_CUR)?) as c_int))
            }
            _ => refuse(libc::ENOTTY, "a guest cannot control devices"),
        }
    }
}

fn is_stream(file: &File) -> bool {
    matches!(file, File::Host(file) if is_host_stream(file))
}

fn is_host_stream(file: &HostFile) -> bool {
    type_of(file).is_ok_and(|kind| matches!(kind, FileType::Fifo | FileType::Socket | FileType::CharacterDevice))
}
