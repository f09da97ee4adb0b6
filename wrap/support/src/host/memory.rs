//! The program's memory.

use crate::plan::Number;
use halite_runtime::{Error, Result};
use std::ffi::CStr;
use std::mem::MaybeUninit;
use std::ptr::with_exposed_provenance_mut;

/// An address in the program. The comment of [`crate::host`] says where one may come from.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(transparent)]
pub struct Address(pub u64);

impl Address {
    pub fn of<T: ?Sized>(pointer: *const T) -> Self {
        Self(pointer.cast::<u8>().expose_provenance() as u64)
    }

    #[inline]
    pub fn is_null(self) -> bool {
        self.0 == 0
    }

    #[inline]
    pub fn plus(self, offset: usize) -> Self {
        Self(self.0 + offset as u64)
    }

    #[inline]
    pub(super) fn pointer<T>(self, count: usize) -> *mut T {
        if count == 0 { std::ptr::dangling_mut() } else { with_exposed_provenance_mut(self.0 as usize) }
    }

    /// The bytes here. They are to be copied at once, before any of the program's code runs.
    #[inline]
    pub fn bytes<'a>(self, size: usize) -> &'a [u8] {
        // SAFETY: the module's rule.
        unsafe { std::slice::from_raw_parts(self.pointer(size), size) }
    }

    /// The bytes here, to be filled at once.
    #[inline]
    pub fn space<'a>(self, size: usize) -> &'a mut [MaybeUninit<u8>] {
        // SAFETY: the module's rule.
        unsafe { std::slice::from_raw_parts_mut(self.pointer(size), size) }
    }

    #[inline]
    pub fn write(self, bytes: &[u8]) {
        self.space(bytes.len()).write_copy_of_slice(bytes);
    }

    #[inline]
    pub fn number(self, number: Number) -> i128 {
        number.of_bytes(self.bytes(number.size()))
    }

    /// Stores the low bytes of `word`. Each size has an arm of its own, so that none becomes a call of `memcpy`.
    #[inline]
    pub fn set_number(self, number: Number, word: u64) {
        match number.size() {
            8 => self.write(&word.to_le_bytes()),
            4 => self.write(&(word as u32).to_le_bytes()),
            2 => self.write(&(word as u16).to_le_bytes()),
            _ => self.write(&[word as u8]),
        }
    }

    #[inline]
    pub fn word(self) -> u64 {
        self.number(Number::WORD) as u64
    }

    pub fn string_length(self) -> usize {
        // SAFETY: the module's rule.
        unsafe { CStr::from_ptr(self.pointer(1)) }.count_bytes()
    }

    /// The `T` that the engine has put here, and never frees.
    #[inline]
    pub fn permanent<T: Sync>(self) -> &'static T {
        // SAFETY: the module's rule.
        unsafe { &*self.pointer(1) }
    }
}

/// Memory from the program's `malloc`, which is freed when this is dropped.
#[derive(Debug)]
pub struct Allocation(Address);

impl Allocation {
    pub fn zeroed(size: usize) -> Result<Self> {
        // SAFETY: any size may be asked for.
        Self::check(unsafe { libc::calloc(size.max(1), 1) })
    }

    pub fn copy_of(bytes: &[u8]) -> Result<Self> {
        // SAFETY: any size may be asked for.
        Self::check(unsafe { libc::malloc(bytes.len().max(1)) }).inspect(|new| new.0.write(bytes))
    }

    fn check(memory: *mut libc::c_void) -> Result<Self> {
        if memory.is_null() { Err(Error::Limit("host memory")) } else { Ok(Self(Address::of(memory))) }
    }

    /// One that was given to the program, which has now given it back.
    pub fn take_back(address: Address) -> Self {
        Self(address)
    }

    pub fn address(&self) -> Address {
        self.0
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        // SAFETY: it is null, or came from `malloc`.
        unsafe { libc::free(self.0.pointer(1)) };
    }
}
