//! Copying to and from a cage, and borrowing from it.

use super::address_space::Space;
use super::pages::{Limits, Pages};
use super::regions::Kind;
use super::reservation::Reservation;
use crate::core::os::{Lock, Locked, READ, READ_WRITE, address_of, address_of_mut, copy};
use crate::core::signals;
use crate::error::{Error, Result};
use rustix::mm::ProtFlags;
use std::ffi::CStr;
use std::mem::MaybeUninit;
use std::ops::Range;
use std::sync::Arc;
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// A guarded range of memory that is addressed by offsets.
pub(crate) struct Memory {
    base: u64,
    size: u64,
    pub(in crate::core) reservation: Arc<Reservation>,
    pages: Lock<Pages>,
    /// A sandbox's read-only data, which [`Pages`] does not manage.
    constants: Range<u64>,
}

impl Memory {
    /// Memory whose changeable pages lie above `constants`. The kernel shows it under `name`, if it can.
    pub fn new(space: Space, name: &'static CStr, constants: Range<u64>, limits: Limits) -> Self {
        signals::install();
        let reservation = Arc::new(Reservation::new(space, name));
        let (Range { start, end }, floor) = (reservation.addresses(), constants.end.max(reservation.interior().start));
        let pages = Lock::new(Pages::new(reservation.clone(), floor, limits));
        Self { base: start, size: end - start, reservation, pages, constants }
    }

    /// The host address of offset zero.
    #[inline]
    pub fn base(&self) -> u64 {
        self.base
    }

    /// The size in bytes, without guards.
    #[inline]
    pub fn size(&self) -> u64 {
        self.size
    }

    pub fn pages(&self) -> Locked<'_, Pages> {
        self.pages.lock()
    }

    /// Copies a value out.
    #[inline]
    pub fn read<T: FromBytes>(&self, offset: u64) -> Result<T> {
        let mut value = MaybeUninit::<T>::uninit();
        // SAFETY: the copy initialises all of `value`, and any bytes are a valid `T`.
        unsafe {
            self.copy_out(offset, size_of::<T>() as u64, address_of_mut(&mut value))?;
            Ok(value.assume_init())
        }
    }

    /// Copies elements out, enough to fill `into`.
    #[inline]
    pub fn read_into<T: FromBytes>(&self, offset: u64, into: &mut [T]) -> Result<()> {
        // SAFETY: `into` has that size, and any bytes are a valid `T`.
        unsafe { self.copy_out(offset, size_of_val(into) as u64, address_of_mut(into)) }
    }

    /// Copies elements out into a new vector.
    pub fn read_vector<T: FromBytes>(&self, offset: u64, count: usize) -> Result<Vec<T>> {
        // The length may be the guest's: allocate only for memory that is really there.
        let size = count.saturating_mul(size_of::<T>()) as u64;
        self.require(offset, size, READ)?;
        let mut elements = Vec::new();
        elements.try_reserve_exact(count).map_err(|_| Error::Limit("host memory"))?;
        // SAFETY: the copy initialises the elements, and any bytes are a valid `T`.
        unsafe {
            self.copy_out(offset, size, address_of_mut(elements.spare_capacity_mut()))?;
            elements.set_len(count);
        }
        Ok(elements)
    }

    /// Copies out a zero-terminated string of at most `limit` bytes.
    pub fn read_c_string(&self, offset: u64, limit: usize) -> Result<std::ffi::CString> {
        let mut bytes = Vec::new();
        while bytes.len() <= limit {
            // Aligned pieces never reach into a page that the string does not touch.
            let next = offset.saturating_add(bytes.len() as u64);
            let piece = &mut [0; 64][next as usize % 64..];
            self.read_into(next, piece)?;
            match CStr::from_bytes_until_nul(piece) {
                Err(_) => bytes.extend_from_slice(piece),
                Ok(last) if bytes.len() + last.count_bytes() > limit => break,
                Ok(whole) if bytes.is_empty() => return Ok(whole.into()),
                Ok(last) => {
                    bytes.extend_from_slice(last.to_bytes_with_nul());
                    return Ok(std::ffi::CString::from_vec_with_nul(bytes).expect("the bytes stop at the first zero"));
                }
            }
        }
        Err(Error::Unterminated { offset, limit })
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

    /// Runs `work`, whose copies then need no look at the thread's signals each.
    pub fn batch<T>(&self, work: impl FnOnce() -> T) -> T {
        signals::catching_faults(work)
    }

    /// Borrows elements in place.
    pub fn view<T: FromBytes + Immutable>(&mut self, offset: u64, count: usize) -> Result<&[T]> {
        // SAFETY: `self` is exclusive, and a sandbox never lends its memory that way.
        Ok(unsafe { &*self.elements(offset, count, READ)? })
    }

    /// Borrows elements in place, to change them.
    pub fn view_mut<T: FromBytes + IntoBytes>(&mut self, offset: u64, count: usize) -> Result<&mut [T]> {
        // SAFETY: as in `view`.
        Ok(unsafe { &mut *self.elements(offset, count, READ_WRITE)? })
    }

    /// A pointer to elements that are aligned and mapped with at least this `protection`.
    /// It stays valid while nothing else uses the memory.
    pub(in crate::core) fn elements<T>(&self, offset: u64, count: usize, protection: ProtFlags) -> Result<*mut [T]> {
        let size = count.saturating_mul(size_of::<T>()) as u64;
        let start = match self.require(offset, size, protection)? {
            _ if size == 0 => std::ptr::dangling_mut(),
            address if address.is_multiple_of(align_of::<T>() as u64) => {
                std::ptr::with_exposed_provenance_mut(address as usize)
            }
            _ => return Err(Error::Usage("a view must be aligned for its elements")),
        };
        Ok(std::ptr::slice_from_raw_parts_mut(start, count))
    }

    /// The host address of `size` bytes at `offset`, if they are inside the cage.
    #[inline]
    pub(super) fn locate(&self, offset: u64, size: u64) -> Option<u64> {
        (offset <= self.size && size <= self.size - offset).then(|| self.base + offset)
    }

    /// The host address of `size` bytes at `offset`, if they are mapped with at least this `protection`.
    fn require(&self, offset: u64, size: u64, protection: ProtFlags) -> Result<u64> {
        let is_mapped = |_: &u64| {
            let is_constant = self.constants.start <= offset && offset + size <= self.constants.end;
            let allows = |kind: Kind| kind.protection.contains(protection);
            (is_constant && protection == READ) || self.pages().covers(offset..offset + size, allows)
        };
        self.locate(offset, size).filter(is_mapped).ok_or(Error::Access { offset, size })
    }

    /// # Safety
    ///
    /// The host address `to` has room for `size` bytes.
    #[inline]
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
