//! Reading, writing and controlling open files.

use super::descriptors::OpenFile;
use super::{Call, Reply, fail, refuse};
use crate::Ptr;
use crate::sys::{address_of, address_of_mut};
use std::ffi::{c_int, c_long};

const SETTABLE_FLAGS: u64 = (libc::O_APPEND | libc::O_NONBLOCK) as u64;
const SHARED_FLAGS: &str = "the flags of a granted descriptor are the host's too";

impl Call<'_> {
    /// A call that takes a descriptor, a buffer, its size and perhaps an offset.
    #[inline(always)]
    pub(super) fn transfer(&self, call: c_long, fd: u64, buffer: u64, size: u64, at: u64) -> Reply {
        let file = self.hold(fd)?;
        let size = size.min(self.sandbox.cage.size().saturating_sub(buffer).max(1));
        let arguments = [file.raw, self.buffer(buffer, size)?, size, at];
        // SAFETY: the descriptor is the guest's and the buffer is bounded.
        self.raise_write_error(unsafe { self.kernel(call, arguments) })
    }

    /// Like [`Self::transfer`], for a vector of buffers.
    pub(super) fn transfer_vector(&self, call: c_long, fd: u64, vector: u64, count: u64, at: u64) -> Reply {
        let (file, count) = (self.file(fd)?, count as u32);
        if count > libc::UIO_MAXIOV as u32 {
            return fail(libc::EINVAL);
        }
        let (mut few, mut many) = ([[0_u64; 2]; 8], Vec::new());
        let pieces = few.get_mut(..count as usize).unwrap_or_else(|| {
            many.resize(count as usize, [0; 2]);
            &mut many
        });
        self.sandbox.cage.read_into(Ptr::new(vector), pieces)?;
        for [pointer, size] in &mut *pieces {
            *pointer = if *size == 0 { 0 } else { self.buffer(*pointer, *size)? };
        }
        let arguments = [file.raw(), address_of(pieces), count.into(), at];
        // SAFETY: the descriptor is the guest's, and the vector is a copy with bounded buffers.
        self.raise_write_error(unsafe { self.kernel(call, arguments) })
    }

    /// A call that takes a descriptor and numbers, and needs no right beyond its open mode.
    #[inline(always)]
    pub(super) fn on_descriptor(&self, call: c_long, fd: u64, [a, b, c]: [u64; 3]) -> Reply {
        let file = self.hold(fd)?;
        // SAFETY: the descriptor is the guest's, and the table names only calls without pointers.
        unsafe { self.kernel(call, [file.raw, a, b, c]) }
    }

    /// A call that writes a `T` about a descriptor.
    #[inline(always)]
    pub(super) fn describe_descriptor<T>(&self, call: c_long, fd: u64, buffer: u64) -> Reply {
        let file = self.hold(fd)?;
        // SAFETY: the descriptor is the guest's and the buffer is bounded.
        unsafe { self.kernel(call, [file.raw, self.place::<T>(buffer)?]) }
    }

    /// A call that changes a file's size or content without writing.
    pub(super) fn resize(&self, call: c_long, fd: u64, arguments: [u64; 3]) -> Reply {
        if self.file(fd)?.is_granted && self.fcntl(fd, libc::F_GETFL, 0)? as c_int & libc::O_APPEND != 0 {
            return refuse(libc::EPERM, "the descriptor is granted for appending only");
        }
        self.on_descriptor(call, fd, arguments)
    }

    pub(super) fn fcntl(&self, fd: u64, operation: c_int, argument: u64) -> Reply {
        let file = self.file(fd)?;
        // SAFETY: the descriptor is the guest's, and each use below vets its argument.
        let fcntl = |value| unsafe { self.kernel(libc::SYS_fcntl, [file.raw(), operation as u64, value]) };
        match operation {
            libc::F_DUPFD | libc::F_DUPFD_CLOEXEC => {
                let lowest = argument as u32 as usize;
                match lowest < self.sandbox.setup.config.max_descriptors {
                    true => self.duplicate(fd, lowest, operation == libc::F_DUPFD_CLOEXEC),
                    false => fail(libc::EINVAL),
                }
            }
            libc::F_GETFD => self.with_descriptor(fd, |entry| entry.close_on_exec.into()),
            libc::F_SETFD => self.set_close_on_exec(fd, argument & 1 != 0),
            libc::F_GETFL | libc::F_GETPIPE_SZ => fcntl(0),
            libc::F_SETFL => match file.is_granted {
                // No other flag is passed on: signals and direct transfers could come at any time.
                false => fcntl(argument & SETTABLE_FLAGS),
                true if (self.fcntl(fd, libc::F_GETFL, 0)? ^ argument) & SETTABLE_FLAGS == 0 => Ok(0),
                true => refuse(libc::EPERM, SHARED_FLAGS),
            },
            libc::F_GETLK..=libc::F_SETLKW | libc::F_OFD_GETLK..=libc::F_OFD_SETLKW => {
                self.lock_range(fd, operation, argument)
            }
            _ => refuse(libc::EINVAL, "the sandbox does not serve this operation"),
        }
    }

    pub(super) fn ioctl(&self, fd: u64, request: u32, argument: u64) -> Reply {
        const KERNEL_TERMIOS_SIZE: u64 = 36;
        let file = self.file(fd)?;
        let size = match libc::Ioctl::from(request) {
            libc::FIOCLEX => return self.set_close_on_exec(fd, true),
            libc::FIONCLEX => return self.set_close_on_exec(fd, false),
            libc::TCGETS => KERNEL_TERMIOS_SIZE,
            libc::TIOCGWINSZ => size_of::<libc::winsize>() as u64,
            libc::FIONBIO if file.is_granted => return refuse(libc::EPERM, SHARED_FLAGS),
            libc::FIONREAD | libc::FIONBIO => size_of::<c_int>() as u64,
            _ => return refuse(libc::ENOTTY, "a guest cannot control devices"),
        };
        let arguments = [file.raw(), request.into(), self.buffer(argument, size)?];
        // SAFETY: the descriptor is the guest's, and these requests take one flat structure.
        unsafe { self.kernel(libc::SYS_ioctl, arguments) }
    }

    fn set_close_on_exec(&self, fd: u64, value: bool) -> Reply {
        self.with_descriptor(fd, |entry| entry.close_on_exec = value)?;
        Ok(0)
    }

    /// The properties of a file, for the runtime's own use.
    pub(super) fn status(&self, file: &OpenFile) -> Reply<libc::stat> {
        // SAFETY: zeros are a valid structure, and the kernel writes nothing else.
        unsafe {
            let mut status: libc::stat = std::mem::zeroed();
            self.kernel(libc::SYS_fstat, [file.raw(), address_of_mut(&mut status)]).map(|_| status)
        }
    }
}
