//! A cage: memory whose content is never trusted, and the tables that stand outside it.
//!
//! Any byte of a cage may change at any moment, and any page may vanish. So the host reaches it
//! only by copying, after one bounds check ([`Cage::locate`]), with copies that survive a fault.
//! Views are the exception, and need proof that nothing else can run.

#[cfg(test)]
mod backstops;
mod code_table;
mod copy;
mod handles;
mod heap;
mod pages;
mod pointer;
mod reservation;

pub(crate) use code_table::CodeTable;
pub use code_table::{CodePtr, Functions};
pub(crate) use copy::recovery;
pub use handles::{Handle, Handles};
pub use heap::Buffer;
pub(crate) use heap::CHUNK;
pub(crate) use pages::{Backing, Kind, Pages};
pub(crate) use pointer::plain_value;
pub use pointer::{Ptr, Slice};
pub(crate) use reservation::Reservation;

use crate::sys::{Errno, PAGE, READ_WRITE, address_of, address_of_mut, lock};
use crate::{Error, Result, signals};
use heap::Heap;
use pointer::byte_size;
use std::ffi::{CStr, CString, c_int};
use std::mem::MaybeUninit;
use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock};
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// The default limit on a cage's handles.
pub(crate) const MAX_HANDLES: usize = 1 << 20;

/// A guarded range of memory that is addressed by offsets and never executable.
///
/// Every sandbox has one of 4 GiB, and [`crate::Instance`] dereferences to it. [`Cage::new`]
/// makes one that stands alone, for the heap of a virtual machine.
///
/// ```
/// use halite_runtime::{Cage, Ptr};
///
/// let cage = Cage::new(1 << 40)?;
/// let numbers = cage.alloc_slice(&[1_u32, 2, 3])?;
/// assert_eq!(cage.read(numbers.ptr().at(2))?, 3);
/// assert!(cage.read(Ptr::<u32>::new(u64::MAX)).is_err());
/// # Ok::<(), halite_runtime::Error>(())
/// ```
pub struct Cage {
    reservation: Arc<Reservation>,
    pages: Mutex<Pages>,
    heap: OnceLock<Arc<Mutex<Heap>>>,
    /// Pages that are mapped in advance for the heap.
    pub(crate) arena: Range<u64>,
    /// A sandbox's read-only data, which [`Pages`] does not manage.
    pub(crate) constants: Range<u64>,
    handles: Handles,
    functions: Functions,
}

/// How much of a cage is in use.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Usage {
    /// The bytes that count against the memory limit.
    pub committed: u64,
    /// The bytes in live [`Buffer`]s.
    pub allocated: u64,
    /// The number of live handles.
    pub handles: usize,
}

impl Cage {
    /// The size of the smallest cage: 1 MiB.
    pub const MIN_SIZE: u64 = 1 << 20;
    /// The size of the largest cage, which takes 40-bit offsets: 1 TiB.
    pub const MAX_SIZE: u64 = 1 << 40;
    /// The size of the guard on each side of a cage that stands alone: 32 GiB.
    pub const GUARD_SIZE: u64 = reservation::CAGE_GUARD;

    /// Reserves a cage of `size` bytes, a power of two, at a multiple of its size.
    ///
    /// If this fails with [`Error::AddressSpace`], a smaller size may work. The guards never shrink.
    pub fn new(size: u64) -> Result<Self> {
        if !size.is_power_of_two() || !(Self::MIN_SIZE..=Self::MAX_SIZE).contains(&size) {
            return Err(Error::Usage("a cage's size is a power of two from 1 MiB to 1 TiB"));
        }
        let reservation = Reservation::guarded(size, Self::GUARD_SIZE)?;
        let floor = reservation.interior().start;
        Ok(Self::within(reservation, floor))
    }

    /// A cage whose changeable pages start at the offset `floor`.
    pub(crate) fn within(reservation: Reservation, floor: u64) -> Self {
        signals::install();
        let reservation = Arc::new(reservation);
        Self {
            pages: Mutex::new(Pages::new(reservation.clone(), floor)),
            reservation,
            heap: OnceLock::new(),
            arena: 0..0,
            constants: 0..0,
            handles: Handles::new(MAX_HANDLES),
            functions: Functions::new(),
        }
    }

    /// Limits the bytes that may be committed from now on.
    pub fn set_max_memory(&mut self, bytes: u64) {
        self.pages().max_charged = bytes;
    }

    /// Limits the number of live handles.
    pub fn set_max_handles(&mut self, count: usize) {
        self.handles.limit = count;
    }

    /// The host address of offset zero.
    #[inline]
    pub fn base(&self) -> u64 {
        self.reservation.base()
    }

    /// The size in bytes, without guards.
    #[inline]
    pub fn size(&self) -> u64 {
        self.reservation.size()
    }

    /// The table of host objects.
    pub fn handles(&self) -> &Handles {
        &self.handles
    }

    /// The table of host functions, for a cage that stands alone.
    pub fn functions(&self) -> &Functions {
        &self.functions
    }

    /// How much is in use. This also returns freed large buffers to the kernel.
    pub fn usage(&self) -> Usage {
        let allocated = self.heap.get().map_or(0, |heap| {
            let mut heap = lock(heap);
            heap.trim(&mut self.pages());
            heap.allocated
        });
        Usage { committed: self.pages().charged(), allocated, handles: self.handles.count() }
    }

    /// Copies a value out.
    #[inline]
    pub fn read<T: FromBytes>(&self, pointer: Ptr<T>) -> Result<T> {
        let mut value = MaybeUninit::<T>::uninit();
        // SAFETY: the copy initialises all of `value`, and any bytes are a valid `T`.
        unsafe {
            self.copy_out(pointer.slice(1), address_of_mut(&mut value))?;
            Ok(value.assume_init())
        }
    }

    /// Copies elements out, enough to fill `into`.
    #[inline]
    pub fn read_into<T: FromBytes>(&self, start: Ptr<T>, into: &mut [T]) -> Result<()> {
        // SAFETY: `into` has room for the elements, and any bytes are a valid `T`.
        unsafe { self.copy_out(start.slice(into.len()), address_of_mut(into)) }
    }

    /// Copies elements out into a new vector.
    pub fn read_slice<T: FromBytes>(&self, slice: Slice<T>) -> Result<Vec<T>> {
        // The length may be the guest's: allocate only for memory that is really there.
        self.require(slice, libc::PROT_READ)?;
        let mut elements = Vec::new();
        (elements.try_reserve_exact(slice.len())).map_err(|_| Error::Limit("host memory"))?;
        // SAFETY: the copy initialises the elements, and any bytes are a valid `T`.
        unsafe {
            self.copy_out(slice, address_of_mut(elements.spare_capacity_mut()))?;
            elements.set_len(slice.len());
        }
        Ok(elements)
    }

    /// Copies out a zero-terminated string of at most `limit` bytes.
    pub fn read_c_string(&self, start: Ptr<u8>, limit: usize) -> Result<CString> {
        let mut bytes = Vec::new();
        while bytes.len() <= limit {
            // Aligned pieces never reach into a page that the string does not touch.
            let next = start.at(bytes.len());
            let piece = &mut [0; 64][next.offset() as usize % 64..];
            self.read_into(next, piece)?;
            match CStr::from_bytes_until_nul(piece) {
                Err(_) => bytes.extend_from_slice(piece),
                Ok(last) if bytes.len() + last.count_bytes() > limit => break,
                Ok(whole) if bytes.is_empty() => return Ok(whole.into()),
                Ok(last) => {
                    bytes.extend_from_slice(last.to_bytes_with_nul());
                    return Ok(CString::from_vec_with_nul(bytes).expect("the bytes stop at the first zero"));
                }
            }
        }
        let offset = start.offset();
        Err(Error::Unterminated { offset, limit })
    }

    /// Copies a value in. [`IntoBytes`] rules out padding, which could leak host data.
    #[inline]
    pub fn write<T: IntoBytes + Immutable>(&self, pointer: Ptr<T>, value: T) -> Result<()> {
        self.write_slice(pointer, &[value])
    }

    /// Copies elements in. After an error, some may have been written.
    #[inline]
    pub fn write_slice<T: IntoBytes + Immutable>(&self, start: Ptr<T>, values: &[T]) -> Result<()> {
        let (offset, size) = (start.offset(), size_of_val(values) as u64);
        // SAFETY: the target is in the cage, where no view exists while `self` is shared.
        let copied = unsafe { copy::halite_copy(self.locate(offset, size)?, address_of(values), size) };
        copied.then_some(()).ok_or(Error::Access { offset, size })
    }

    /// Allocates `len` zeroed elements.
    pub fn alloc<T>(&self, len: usize) -> Result<Buffer<T>> {
        let buffer = self.alloc_dirty(len)?;
        if buffer.block.end - buffer.block.start < CHUNK {
            self.zero(buffer.block.clone())?;
        }
        Ok(buffer)
    }

    /// Allocates a copy of `values`.
    pub fn alloc_slice<T: IntoBytes + Immutable>(&self, values: &[T]) -> Result<Buffer<T>> {
        let buffer = self.alloc_dirty(values.len())?;
        self.write_slice(buffer.ptr(), values)?;
        Ok(buffer)
    }

    /// Allocates a copy of `value`.
    pub fn alloc_value<T: IntoBytes + Immutable>(&self, value: T) -> Result<Buffer<T>> {
        self.alloc_slice(&[value])
    }

    /// Allocates a copy of `text` with a zero byte after it.
    pub fn alloc_c_string(&self, text: impl AsRef<[u8]>) -> Result<Buffer<u8>> {
        self.alloc_slice(&[text.as_ref(), &[0]].concat())
    }

    /// Borrows elements in place.
    pub fn view<T: FromBytes + IntoBytes + Immutable>(&mut self, slice: Slice<T>) -> Result<&[T]> {
        // SAFETY: `self` is exclusive, and a sandbox never lends its cage that way.
        Ok(unsafe { &*self.elements(slice, libc::PROT_READ)? })
    }

    /// Borrows elements in place, to change them.
    pub fn view_mut<T: FromBytes + IntoBytes>(&mut self, slice: Slice<T>) -> Result<&mut [T]> {
        // SAFETY: as in `view`.
        Ok(unsafe { &mut *self.elements(slice, READ_WRITE)? })
    }

    /// A pointer to elements that are aligned and mapped with at least this `protection`.
    /// It stays valid while nothing else uses the cage.
    pub(crate) fn elements<T>(&self, slice: Slice<T>, protection: c_int) -> Result<*mut [T]> {
        let address = self.require(slice, protection)?;
        let start = if byte_size::<T>(slice.len()) == 0 {
            std::ptr::dangling_mut()
        } else if address.is_multiple_of(align_of::<T>() as u64) {
            std::ptr::with_exposed_provenance_mut(address as usize)
        } else {
            return Err(Error::Usage("a view must be aligned for its elements"));
        };
        Ok(std::ptr::slice_from_raw_parts_mut(start, slice.len()))
    }

    /// The host address of `size` bytes at `offset`, if they are inside the cage.
    #[inline]
    pub(crate) fn locate(&self, offset: u64, size: u64) -> Result<u64> {
        match offset <= self.size() && size <= self.size() - offset {
            true => Ok(self.base() + offset),
            false => Err(Error::Access { offset, size }),
        }
    }

    /// Zeroes `range`, leaving it resident.
    pub(crate) fn zero(&self, range: Range<u64>) -> Result<()> {
        let (offset, size) = (range.start, range.end - range.start);
        // SAFETY: as in `write_slice`.
        let zeroed = unsafe { copy::halite_zero(self.locate(offset, size)?, size) };
        zeroed.then_some(()).ok_or(Error::Access { offset, size })
    }

    pub(crate) fn pages(&self) -> MutexGuard<'_, Pages> {
        lock(&self.pages)
    }

    pub(crate) fn reservation(&self) -> &Reservation {
        &self.reservation
    }

    /// Whether the host has buffers, handles or functions here, which an image cannot hold.
    pub(crate) fn has_host_state(&self) -> bool {
        self.heap.get().is_some() || self.handles.count() + self.functions.count() != 0
    }

    /// Forgets all buffers, handles and functions.
    pub(crate) fn clear_host_state(&mut self) {
        self.heap = OnceLock::new();
        self.handles = Handles::new(self.handles.limit);
        self.functions = Functions::new();
    }

    /// The host address of `slice`, if it is mapped with at least this `protection`.
    fn require<T>(&self, slice: Slice<T>, protection: c_int) -> Result<u64> {
        let (offset, size) = (slice.ptr().offset(), byte_size::<T>(slice.len()));
        let address = self.locate(offset, size)?;
        let is_constant = self.constants.start <= offset && offset + size <= self.constants.end;
        let allows = |kind: Kind| kind.protection & protection == protection;
        let is_mapped =
            (is_constant && protection == libc::PROT_READ) || self.pages().covers(offset..offset + size, allows);
        is_mapped.then_some(address).ok_or(Error::Access { offset, size })
    }

    /// # Safety
    ///
    /// The host address `to` has room for the elements.
    #[inline]
    unsafe fn copy_out<T>(&self, slice: Slice<T>, to: u64) -> Result<()> {
        let (offset, size) = (slice.ptr().offset(), byte_size::<T>(slice.len()));
        // SAFETY: the source is in the cage; the caller answers for the target.
        let copied = unsafe { copy::halite_copy(to, self.locate(offset, size)?, size) };
        copied.then_some(()).ok_or(Error::Access { offset, size })
    }

    fn alloc_dirty<T>(&self, len: usize) -> Result<Buffer<T>> {
        const { assert!(align_of::<T>() as u64 <= PAGE) };
        let heap = self.heap.get_or_init(|| {
            let mut heap = Heap::default();
            heap.donate(self.arena.clone());
            Arc::new(Mutex::new(heap))
        });
        let (size, align) = (byte_size::<T>(len), align_of::<T>() as u64);
        let block = lock(heap).allocate(&mut self.pages(), size, align);
        let block = block.map_err(|errno| match errno {
            Errno(libc::ENOMEM) => Error::Limit("memory"),
            errno => errno.during("map memory in a cage"),
        })?;
        Ok(Buffer { heap: Arc::downgrade(heap), elements: Ptr::new(block.start).slice(len), block })
    }
}

impl std::fmt::Debug for Cage {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Cage({:#x} bytes at {:#x})", self.size(), self.base())
    }
}
