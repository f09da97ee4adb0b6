//! The system calls that the services cannot make through `rustix`, mostly because their buffers are the guest's.
//!
//! Each buffer is bounded to the cage here. The kernel's own checks turn a guard, or a protected or vanished page, into
//! `EFAULT`. None of these calls leaves the kernel with an address after it returns.

use super::access::Memory;
use crate::core::os::{Errno, address_of, address_of_mut, syscall};
use libc::*;
use std::ffi::{CStr, c_long};
use std::os::fd::{AsRawFd, BorrowedFd};
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// A call that moves bytes between a file and buffers. Some have an offset in the file.
#[derive(Clone, Copy)]
pub(crate) enum Transfer {
    Read(Option<u64>),
    Write(Option<u64>),
    /// `getdents64`.
    Entries,
}

/// A call that writes one flat answer, and changes nothing.
#[derive(Clone, Copy)]
pub(crate) enum Query<'a> {
    Status(BorrowedFd<'a>),
    /// The status of a name in a directory, which is not followed if it is a link.
    StatusIn(BorrowedFd<'a>, &'a CStr),
    /// `statx`, with its mask.
    ExtendedStatus(BorrowedFd<'a>, u32),
    FileSystem(BorrowedFd<'a>),
    /// The target of a link, up to a size.
    Link(BorrowedFd<'a>, u32),
    Terminal(BorrowedFd<'a>),
    WindowSize(BorrowedFd<'a>),
    /// This thread's processors, in a set of this size.
    Affinity(u32),
    /// Random bytes, with a count and flags.
    Random(u64, u32),
}

fn raw(file: BorrowedFd) -> u64 {
    file.as_raw_fd() as u64
}

impl Memory {
    fn buffer(&self, offset: u64, size: u64) -> Result<u64, Errno> {
        self.locate(offset, size).ok_or(Errno::FAULT)
    }

    /// Makes a transfer with one buffer.
    #[inline(always)]
    pub fn transfer(&self, transfer: Transfer, file: BorrowedFd, offset: u64, size: u64) -> Result<u64, Errno> {
        let (call, position) = match transfer {
            Transfer::Read(at) => at.map_or((SYS_read, 0), |at| (SYS_pread64, at)),
            Transfer::Write(at) => at.map_or((SYS_write, 0), |at| (SYS_pwrite64, at)),
            Transfer::Entries => (SYS_getdents64, 0),
        };
        // SAFETY: the buffer is bounded.
        unsafe { syscall(call, [raw(file), self.buffer(offset, size)?, size, position]) }
    }

    /// Makes a transfer with several buffers, each an offset and a size.
    pub fn transfer_vector(&self, transfer: Transfer, file: BorrowedFd, pieces: &[[u64; 2]]) -> Result<u64, Errno> {
        let (call, position) = match transfer {
            Transfer::Read(at) => at.map_or((SYS_readv, 0), |at| (SYS_preadv, at)),
            Transfer::Write(at) => at.map_or((SYS_writev, 0), |at| (SYS_pwritev, at)),
            Transfer::Entries => return Err(Errno::INVAL),
        };
        let locate = |&[offset, size]: &[u64; 2]| Ok([if size == 0 { 0 } else { self.buffer(offset, size)? }, size]);
        let vector = pieces.iter().map(locate).collect::<Result<Vec<_>, Errno>>()?;
        // SAFETY: the vector is a copy, and its buffers are bounded.
        unsafe { syscall(call, [raw(file), address_of(&vector[..]), vector.len() as u64, position]) }
    }

    /// Has the kernel write its answer at `offset`.
    #[inline(always)]
    pub fn query(&self, query: Query, offset: u64) -> Result<u64, Errno> {
        const KERNEL_TERMIOS_SIZE: usize = 36;
        let at = |size: usize| self.buffer(offset, size as u64);
        let (none, itself) = (address_of(c""), AT_EMPTY_PATH as u64);
        let (call, arguments): (c_long, [u64; 5]) = match query {
            Query::Status(file) => (SYS_fstat, [raw(file), at(size_of::<stat>())?, 0, 0, 0]),
            Query::StatusIn(directory, name) => {
                let flags = AT_SYMLINK_NOFOLLOW as u64;
                (SYS_newfstatat, [raw(directory), address_of(name), at(size_of::<stat>())?, flags, 0])
            }
            Query::ExtendedStatus(file, mask) => {
                (SYS_statx, [raw(file), none, itself, mask.into(), at(size_of::<statx>())?])
            }
            Query::FileSystem(file) => (SYS_fstatfs, [raw(file), at(size_of::<statfs>())?, 0, 0, 0]),
            Query::Link(file, size) => (SYS_readlinkat, [raw(file), none, at(size as usize)?, size.into(), 0]),
            Query::Terminal(file) => (SYS_ioctl, [raw(file), TCGETS, at(KERNEL_TERMIOS_SIZE)?, 0, 0]),
            Query::WindowSize(file) => (SYS_ioctl, [raw(file), TIOCGWINSZ, at(size_of::<winsize>())?, 0, 0]),
            Query::Affinity(size) => (SYS_sched_getaffinity, [0, size.into(), at(size as usize)?, 0, 0]),
            Query::Random(size, flags) => (SYS_getrandom, [at(size as usize)?, size, flags.into(), 0, 0]),
        };
        // SAFETY: each call writes no more than the size that was bounded for it.
        unsafe { syscall(call, arguments) }
    }

    /// `futex` on the word at `offset`. A wait may have a `deadline`. The rest are the call's last four arguments, with an
    /// offset for the other word. Operations that would have the kernel follow a thread id are refused.
    #[inline(always)]
    pub fn futex(
        &self,
        offset: u64,
        operation: c_int,
        deadline: Option<[i64; 2]>,
        rest: [u64; 4],
    ) -> Result<u64, Errno> {
        let (extra, other) = match operation & FUTEX_CMD_MASK {
            FUTEX_WAIT_BITSET | FUTEX_WAKE | FUTEX_WAKE_BITSET => (deadline.as_ref().map_or(0, address_of), 0),
            FUTEX_REQUEUE | FUTEX_CMP_REQUEUE | FUTEX_WAKE_OP => (rest[1], self.buffer(rest[2], 4)?),
            _ => return Err(Errno::NOSYS),
        };
        // SAFETY: each word is bounded, and the deadline is a copy. Beside another word, `extra` is a count.
        unsafe { syscall(SYS_futex, [self.buffer(offset, 4)?, operation as u64, rest[0], extra, other, rest[3]]) }
    }

    /// `msync`.
    pub fn write_back(&self, offset: u64, size: u64, flags: u64) -> Result<u64, Errno> {
        // SAFETY: the range is bounded, and the call changes no memory.
        unsafe { syscall(SYS_msync, [self.buffer(offset, size)?, size, flags]) }
    }
}

/// `struct flock`.
#[derive(Clone, Copy, Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(crate) struct RangeLock {
    pub kind: i16,
    pub whence: i16,
    padding: u32,
    pub start: i64,
    pub size: i64,
    pub process: i64,
}

/// The operations of `fcntl` on the locks of an open file description.
pub(crate) fn lock_range(file: BorrowedFd, operation: c_int, lock: &mut RangeLock) -> Result<u64, Errno> {
    match operation {
        // SAFETY: these operations take this one structure.
        F_OFD_GETLK..=F_OFD_SETLKW => unsafe {
            syscall(SYS_fcntl, [raw(file), operation as u64, address_of_mut(lock)])
        },
        _ => Err(Errno::INVAL),
    }
}

/// `access`, of an open file.
pub(crate) fn check_access(file: BorrowedFd, mode: u64, flags: u64) -> Result<u64, Errno> {
    // SAFETY: the path is a constant.
    unsafe { syscall(SYS_faccessat2, [raw(file), address_of(c""), mode, flags | AT_EMPTY_PATH as u64]) }
}
