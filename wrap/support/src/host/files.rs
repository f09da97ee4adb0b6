//! The program's files. These go through its C library, so `errno` is left as the original library would leave it.

use super::memory::Address;
use std::ffi::{CStr, c_int};

/// A `FILE` of the program's.
#[derive(Clone, Copy)]
pub struct File(pub Address);

impl File {
    pub fn read(self, to: &mut [u8]) -> usize {
        // SAFETY: the module's rule.
        unsafe { libc::fread(to.as_mut_ptr().cast(), 1, to.len(), self.0.pointer(1)) }
    }

    pub fn write(self, from: &[u8]) -> usize {
        // SAFETY: the module's rule.
        unsafe { libc::fwrite(from.as_ptr().cast(), 1, from.len(), self.0.pointer(1)) }
    }

    pub fn unget(self, byte: i32) -> i32 {
        // SAFETY: the module's rule.
        unsafe { libc::ungetc(byte, self.0.pointer(1)) }
    }

    pub fn flush(self) -> i32 {
        // SAFETY: the module's rule.
        unsafe { libc::fflush(self.0.pointer(1)) }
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

    pub fn open(path: &CStr, flags: c_int) -> Result<Self, i64> {
        // SAFETY: the path is a C string.
        let number = outcome(unsafe { libc::open(path.as_ptr(), flags, 0o666) }.into());
        if number < 0 { Err(number) } else { Ok(Self { number: number as c_int, is_owned: true }) }
    }

    pub fn read(&self, to: &mut [u8]) -> i64 {
        // SAFETY: the size is that of the buffer.
        outcome(unsafe { libc::read(self.number, to.as_mut_ptr().cast(), to.len()) } as i64)
    }

    pub fn write(&self, from: &[u8]) -> i64 {
        // SAFETY: the size is that of the buffer.
        outcome(unsafe { libc::write(self.number, from.as_ptr().cast(), from.len()) } as i64)
    }

    pub fn seek(&self, offset: i64, whence: c_int) -> i64 {
        // SAFETY: this takes only numbers.
        outcome(unsafe { libc::lseek(self.number, offset, whence) })
    }

    pub fn close(&mut self) -> i64 {
        if !std::mem::take(&mut self.is_owned) {
            return -i64::from(libc::EPERM);
        }
        // SAFETY: it was owned, and its number is forgotten.
        outcome(unsafe { libc::close(std::mem::replace(&mut self.number, -1)) }.into())
    }
}

impl Drop for Descriptor {
    fn drop(&mut self) {
        self.close();
    }
}
