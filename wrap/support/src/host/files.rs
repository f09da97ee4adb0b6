//! The program's files. These go through its C library, so `errno` is left as the original library would leave it.

use super::calls::{Frame, Unwinding};
use super::memory::Address;
use std::ffi::{CStr, c_int};

/// Calls a function of the C library at which the thread may be cancelled. The arguments are under the module's rule.
fn cancellable(function: *const (), [a, b, c, d]: [u64; 4]) -> Result<i64, Unwinding> {
    let arguments = Frame { integers: [a, b, c, d, 0, 0], ..Frame::default() };
    Address::of(function).call(arguments.words()).map(|returned| returned.integers[0] as i64)
}

/// A `FILE` of the program's.
#[derive(Clone, Copy)]
pub struct File(pub Address);

impl File {
    pub fn read(self, to: &mut [u8]) -> Result<i64, Unwinding> {
        cancellable(libc::fread as _, [Address::of(to.as_mut_ptr()).0, 1, to.len() as u64, self.0.0])
    }

    pub fn write(self, from: &[u8]) -> Result<i64, Unwinding> {
        cancellable(libc::fwrite as _, [Address::of(from).0, 1, from.len() as u64, self.0.0])
    }

    pub fn unget(self, byte: i32) -> i32 {
        // SAFETY: the module's rule.
        unsafe { libc::ungetc(byte, self.0.pointer(1)) }
    }

    pub fn flush(self) -> Result<i64, Unwinding> {
        cancellable(libc::fflush as _, [self.0.0, 0, 0, 0]).map(|status| (status as c_int).into())
    }

    pub fn is_at_end(self) -> bool {
        // SAFETY: the module's rule.
        unsafe { libc::feof(self.0.pointer(1)) != 0 }
    }

    pub fn has_failed(self) -> bool {
        // SAFETY: the module's rule.
        unsafe { libc::ferror(self.0.pointer(1)) != 0 }
    }
}

/// A descriptor of the program's. Each operation returns what the kernel would: a number, or an error below zero.
pub struct Descriptor {
    number: c_int,
    /// Whether it is the library's to close, which dropping it does too.
    pub is_owned: bool,
}

fn outcome(result: i64) -> i64 {
    if result < 0 { -i64::from(std::io::Error::last_os_error().raw_os_error().unwrap_or(libc::EIO)) } else { result }
}

impl Descriptor {
    pub fn borrowed(number: c_int) -> Self {
        Self { number, is_owned: false }
    }

    pub fn open(path: &CStr, flags: c_int) -> Result<Result<Self, i64>, Unwinding> {
        let number =
            outcome((cancellable(libc::open as _, [Address::of(path).0, flags as u64, 0o666, 0])? as c_int).into());
        Ok(if number < 0 { Err(number) } else { Ok(Self { number: number as c_int, is_owned: true }) })
    }

    pub fn read(&self, to: &mut [u8]) -> Result<i64, Unwinding> {
        cancellable(libc::read as _, [self.number as u64, Address::of(to.as_mut_ptr()).0, to.len() as u64, 0])
            .map(outcome)
    }

    pub fn write(&self, from: &[u8]) -> Result<i64, Unwinding> {
        cancellable(libc::write as _, [self.number as u64, Address::of(from).0, from.len() as u64, 0]).map(outcome)
    }

    pub fn seek(&self, offset: i64, whence: c_int) -> i64 {
        // SAFETY: this takes only numbers.
        outcome(unsafe { libc::lseek(self.number, offset, whence) })
    }

    pub fn close(&mut self) -> i64 {
        if !std::mem::take(&mut self.is_owned) {
            return -i64::from(libc::EPERM);
        }
        // SAFETY: it was owned, and its number is forgotten. The thread cannot be cancelled at a bare system call.
        outcome(unsafe { libc::syscall(libc::SYS_close, std::mem::replace(&mut self.number, -1)) })
    }
}

impl Drop for Descriptor {
    fn drop(&mut self) {
        self.close();
    }
}
