//! Reading, writing and controlling open files.

use crate::core::memory::{Query, Transfer};
use crate::core::os::Errno;
use crate::services::call::{Call, PIECE, Reply, fail, refuse};
use crate::services::state::OpenFile;
use rustix::fs::{self, Advice, FallocateFlags, OFlags, SeekFrom};
use std::ffi::c_int;
use std::os::fd::AsFd;

const SETTABLE_FLAGS: OFlags = OFlags::APPEND.union(OFlags::NONBLOCK);
const SHARED_FLAGS: &str = "the flags of a granted descriptor are the host's too";

/// The same transfer, once `done` bytes of it have been made.
fn further(transfer: Transfer, done: u64) -> Transfer {
    match transfer {
        Transfer::Read(at) => Transfer::Read(at.map(|at| at.wrapping_add(done))),
        Transfer::Write(at) => Transfer::Write(at.map(|at| at.wrapping_add(done))),
        Transfer::Entries => transfer,
    }
}

impl Call<'_> {
    /// A call that takes a descriptor, a buffer and its size.
    #[inline(always)]
    pub(in crate::services) fn transfer(&self, transfer: Transfer, fd: u64, buffer: u64, size: u64) -> Reply {
        self.raise_write_error(self.with_file(fd, |file| self.transfer_on(file, transfer, buffer, size)))
    }

    #[inline(always)]
    pub(super) fn transfer_on(&self, file: &OpenFile, transfer: Transfer, buffer: u64, size: u64) -> Reply {
        let size = size.min(self.memory().size().saturating_sub(buffer).max(1));
        self.in_pieces(size, |done, piece| {
            self.kernel(|| self.memory().transfer(further(transfer, done), file.as_fd(), buffer + done, piece))
        })
    }

    /// Like [`Self::transfer`], for a vector of buffers.
    pub(super) fn transfer_vector(&self, transfer: Transfer, fd: u64, vector: u64, count: u64) -> Reply {
        self.raise_write_error(self.with_file(fd, |file| {
            if count as u32 > libc::UIO_MAXIOV as u32 {
                return fail(libc::EINVAL);
            }
            let mut buffers = vec![[0_u64; 2]; count as u32 as usize];
            self.memory().read_into(vector, &mut buffers)?;
            let total = buffers.iter().try_fold(0_i64, |total, &[_, size]| total.checked_add_unsigned(size));
            let total = total.ok_or(Errno::INVAL)? as u64;
            if total <= PIECE {
                return self.kernel(|| self.memory().transfer_vector(transfer, file.as_fd(), &buffers));
            }
            self.in_pieces(total, |done, piece| {
                let (mut skipped, mut left) = (done, piece);
                let part = |&[start, size]: &[u64; 2]| {
                    let skip = skipped.min(size);
                    let take = left.min(size - skip);
                    (skipped, left) = (skipped - skip, left - take);
                    [start.saturating_add(skip), take]
                };
                let parts: Vec<_> = buffers.iter().map(part).collect();
                self.kernel(|| self.memory().transfer_vector(further(transfer, done), file.as_fd(), &parts))
            })
        }))
    }

    #[inline(always)]
    pub(in crate::services) fn seek(&self, fd: u64, offset: u64, whence: u64) -> Reply {
        self.with_file(fd, |file| {
            let position = match whence as c_int {
                libc::SEEK_SET => SeekFrom::Start(offset),
                libc::SEEK_CUR => SeekFrom::Current(offset as i64),
                libc::SEEK_END => SeekFrom::End(offset as i64),
                libc::SEEK_DATA => SeekFrom::Data(offset),
                libc::SEEK_HOLE => SeekFrom::Hole(offset),
                _ => return fail(libc::EINVAL),
            };
            self.kernel(|| fs::seek(file, position))
        })
    }

    /// A call that takes only a descriptor, and needs no right beyond its open mode.
    pub(super) fn on_file(&self, fd: u64, call: impl Fn(&OpenFile) -> Result<(), Errno>) -> Reply {
        self.with_file(fd, |file| self.command(|| call(file)))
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
        let (file, flags) = (self.file(fd)?, FallocateFlags::from_bits_retain(flags as u32));
        let step = if FallocateFlags::KEEP_SIZE.contains(flags) && size as i64 > 0 { 16 * PIECE } else { u64::MAX };
        let mut done = 0;
        loop {
            let piece = (size - done).min(step);
            self.resize(&file, |file| fs::fallocate(file, flags, offset.wrapping_add(done), piece))?;
            done += piece;
            if done == size || self.thread.is_stopped() {
                return Ok(0);
            }
        }
    }

    /// A call that changes a file's size or content without writing.
    pub(super) fn resize(&self, file: &OpenFile, call: impl Fn(&OpenFile) -> Result<(), Errno>) -> Reply {
        if file.is_granted && fs::fcntl_getfl(file)?.contains(OFlags::APPEND) {
            return refuse(libc::EPERM, "the descriptor is granted for appending only");
        }
        self.command(|| call(file))
    }

    pub(super) fn fcntl(&self, fd: u64, operation: c_int, argument: u64) -> Reply {
        let file = self.file(fd)?;
        match operation {
            libc::F_DUPFD | libc::F_DUPFD_CLOEXEC => match argument as u32 as usize {
                lowest if lowest < self.policy().max_descriptors => {
                    self.install(file, lowest, operation != libc::F_DUPFD)
                }
                _ => fail(libc::EINVAL),
            },
            libc::F_GETFD => self.with_descriptor(fd, |entry| entry.close_on_exec.into()),
            libc::F_SETFD => self.set_close_on_exec(fd, argument & 1 != 0),
            libc::F_GETFL => Ok(fs::fcntl_getfl(&file)?.bits().into()),
            libc::F_GETPIPE_SZ => Ok(rustix::pipe::fcntl_getpipe_size(&file)? as u64),
            // No other flag is passed on: signals and direct transfers could come at any time.
            libc::F_SETFL => match OFlags::from_bits_retain(argument as u32) & SETTABLE_FLAGS {
                flags if !file.is_granted => self.command(|| fs::fcntl_setfl(&file, flags)),
                flags if flags == fs::fcntl_getfl(&file)? & SETTABLE_FLAGS => Ok(0),
                _ => refuse(libc::EPERM, SHARED_FLAGS),
            },
            libc::F_GETLK..=libc::F_SETLKW | libc::F_OFD_GETLK..=libc::F_OFD_SETLKW => {
                self.lock_range(fd, operation, argument)
            }
            _ => refuse(libc::EINVAL, "the sandbox does not serve this operation"),
        }
    }

    pub(super) fn ioctl(&self, fd: u64, request: u32, argument: u64) -> Reply {
        let file = self.file(fd)?;
        match libc::Ioctl::from(request) {
            libc::FIOCLEX => self.set_close_on_exec(fd, true),
            libc::FIONCLEX => self.set_close_on_exec(fd, false),
            libc::TCGETS => self.query(Query::Terminal(file.as_fd()), argument),
            libc::TIOCGWINSZ => self.query(Query::WindowSize(file.as_fd()), argument),
            libc::FIONREAD => self.store(argument, &(rustix::io::ioctl_fionread(&file)? as c_int)),
            libc::FIONBIO if file.is_granted => refuse(libc::EPERM, SHARED_FLAGS),
            libc::FIONBIO => {
                let is_wanted = self.load::<c_int>(argument)? != 0;
                self.command(|| rustix::io::ioctl_fionbio(&file, is_wanted))
            }
            _ => refuse(libc::ENOTTY, "a guest cannot control devices"),
        }
    }

    fn set_close_on_exec(&self, fd: u64, value: bool) -> Reply {
        self.with_descriptor(fd, |entry| entry.close_on_exec = value)?;
        Ok(0)
    }
}
