//! Copying to and from a cage, and borrowing from it.

use super::address_space::{EDGE, Space};
use super::area::Area;
use crate::core::os::{Errno, Fd, READ, READ_WRITE, address_of, address_of_mut, copy};
use crate::core::signals;
use crate::error::{Error, Result};
use rustix::mm::ProtFlags;
use std::ffi::CStr;
use std::ops::Range;
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// A guarded range of memory that is addressed by offsets.
pub(crate) struct Memory {
    space: Space,
    /// All but the guard inside each edge. Only the core may put code there.
    pub(in crate::core) interior: Area,
    /// The pages above the trampolines, text and read-only data, which the layers above manage.
    pub data: Area,
}

impl Memory {
    /// Memory whose data lies above the offset `floor`. The kernel shows it under `name`, if it can.
    pub fn new(space: Space, name: &'static CStr, floor: u64) -> Result<Self> {
        let area = |start: u64, allowed| Area::new(space.base, start.max(EDGE)..space.size - EDGE, allowed, name);
        let memory = Self { interior: area(0, ProtFlags::all()), data: area(floor, READ_WRITE), space };
        memory.interior.label(memory.interior.bounds());
        signals::install().map(|()| memory)
    }

    /// Maps the start of a `file` that others can write. The `pages` lie below the data, so nothing can change their access.
    pub(in crate::core) fn map_constants(&self, pages: Range<u64>, file: &Fd) -> Result<(), Errno> {
        Area::new(self.base(), EDGE..self.data.bounds().start, READ, c"").map_file(pages, READ, file, 0)
    }

    /// The host address of offset zero.
    #[inline]
    pub fn base(&self) -> u64 {
        self.space.base
    }

    /// The size in bytes, without guards.
    #[inline]
    pub fn size(&self) -> u64 {
        self.space.size
    }

    /// Copies a value out.
    #[inline]
    pub fn read<T: FromBytes>(&self, offset: u64) -> Result<T> {
        let mut value = T::new_zeroed();
        self.read_into(offset, std::slice::from_mut(&mut value)).map(|()| value)
    }

    /// Copies elements out, enough to fill `into`.
    #[inline]
    pub fn read_into<T: FromBytes>(&self, offset: u64, into: &mut [T]) -> Result<()> {
        // SAFETY: `into` has that size, and any bytes are a valid `T`.
        unsafe { self.copy_out(offset, size_of_val(into) as u64, address_of_mut(into)) }
    }

    /// Copies `count` elements out onto the end of `elements`.
    #[inline(always)]
    pub fn read_onto<T: FromBytes>(&self, offset: u64, count: usize, elements: &mut Vec<T>) -> Result<()> {
        let size = count.saturating_mul(size_of::<T>()) as u64;
        elements.try_reserve(count).map_err(|_| Error::Limit("host memory"))?;
        // SAFETY: the copy initialises the elements, and any bytes are a valid `T`.
        unsafe {
            self.copy_out(offset, size, address_of_mut(elements.spare_capacity_mut()))?;
            elements.set_len(elements.len() + count);
        }
        Ok(())
    }

    /// Copies a value in. [`IntoBytes`] rules out padding, which could leak host data. After an error, some of it may
    /// have been written.
    #[inline]
    pub fn write<T: IntoBytes + Immutable + ?Sized>(&self, offset: u64, value: &T) -> Result<()> {
        let size = size_of_val(value) as u64;
        // SAFETY: the target is in the cage, where no view exists while `self` is shared.
        self.guarded(offset, size, |to| unsafe { copy::halite_copy(to, address_of(value), size) })
    }

    /// Zeroes `range`, leaving it resident.
    pub fn zero(&self, range: Range<u64>) -> Result<()> {
        let size = range.end - range.start;
        // SAFETY: as in `write`.
        self.guarded(range.start, size, |address| unsafe { copy::halite_zero(address, size) })
    }

    /// Stores `new` in the aligned word at `offset` if that holds `old`, atomically. Returns what it held.
    pub fn swap_if(&self, offset: u64, mut old: u32, new: u32) -> Result<u32> {
        // SAFETY: as in `write`.
        let swap = |address: u64| address.is_multiple_of(4) && unsafe { copy::halite_swap(address, &mut old, new) };
        self.guarded(offset, 4, swap).map(|()| old)
    }

    /// Runs `work`, whose copies then need no look at the thread's signals each.
    pub fn batch<T>(&self, work: impl FnOnce() -> T) -> T {
        signals::catching_faults(work)
    }

    /// Borrows elements in place. Unless their pages allow it, using them faults.
    pub fn view<T: FromBytes + IntoBytes>(&mut self, offset: u64, count: usize) -> Result<&mut [T]> {
        // SAFETY: `self` is exclusive, and a sandbox never lends its memory that way.
        Ok(unsafe { &mut *self.elements(offset, count)? })
    }

    /// A pointer to elements that are aligned and in the cage. It stays valid while nothing else uses the memory.
    pub(in crate::core) fn elements<T>(&self, offset: u64, count: usize) -> Result<*mut [T]> {
        let size = count.saturating_mul(size_of::<T>()) as u64;
        let start = match self.locate(offset, size).ok_or(Error::Access { offset, size })? as usize {
            _ if size == 0 => std::ptr::dangling_mut(),
            address if address.is_multiple_of(align_of::<T>()) => std::ptr::with_exposed_provenance_mut(address),
            _ => return Err(Error::Usage("a view must be aligned for its elements")),
        };
        Ok(std::ptr::slice_from_raw_parts_mut(start, count))
    }

    /// The host address of `size` bytes at `offset`, if they are inside the cage.
    #[inline]
    pub(super) fn locate(&self, offset: u64, size: u64) -> Option<u64> {
        (offset <= self.size() && size <= self.size() - offset).then(|| self.base() + offset)
    }

    /// # Safety
    ///
    /// The host address `to` has room for `size` bytes.
    #[inline(always)]
    unsafe fn copy_out(&self, offset: u64, size: u64, to: u64) -> Result<()> {
        // SAFETY: the source is in the cage; the caller answers for the target.
        self.guarded(offset, size, |from| unsafe { copy::halite_copy(to, from, size) })
    }

    /// Gives `copy` the host address of `size` bytes at `offset`. It returns false after a fault.
    #[inline(always)]
    fn guarded(&self, offset: u64, size: u64, copy: impl FnOnce(u64) -> bool) -> Result<()> {
        match self.locate(offset, size) {
            Some(address) if signals::catching_faults(|| copy(address)) => Ok(()),
            _ => Err(Error::Access { offset, size }),
        }
    }
}

impl Drop for Memory {
    fn drop(&mut self) {
        // SAFETY: nothing can reach the memory any more.
        unsafe { self.space.give_back(|| self.interior.release(self.interior.bounds()).is_ok()) };
    }
}
