//! Typed copies to and from a cage, and buffers in it.

use super::buffer::Buffer;
use super::memory::Cage;
use super::pointer::{Ptr, Slice};
use super::stored::{FromCage, IntoCage};
use crate::core::os::{PAGE, READ, READ_WRITE};
use crate::core::signals::catching_faults;
use crate::error::{Error, Result};
use crate::services::memory::{PagedMemory, mapping_failed};
use std::borrow::Borrow;
use std::ffi::CString;
use std::sync::Arc;
use zerocopy::{FromBytes, Immutable, IntoBytes};

impl Cage {
    /// Runs `work`, which makes several copies and changes no signal's handler or mask.
    ///
    /// In a runtime that was loaded by `dlopen`, each copy asks the kernel about those, and this asks once for all.
    #[inline(always)]
    pub fn batch<T>(work: impl FnOnce() -> T) -> T {
        catching_faults(work)
    }

    /// Copies a value out.
    #[inline]
    pub fn read<T: FromCage>(&self, pointer: Ptr<T>) -> Result<T> {
        self.memory.read(self.offset_of(pointer)?).map(|raw| T::from_raw(raw, self))
    }

    /// Copies elements out, enough to fill `into`.
    #[inline]
    pub fn read_into<T: FromBytes>(&self, start: Ptr<T>, into: &mut [T]) -> Result<()> {
        self.memory.read_into(self.offset_of(start)?, into)
    }

    /// Copies elements out into a new vector.
    pub fn read_slice<T: FromCage>(&self, slice: Slice<T>) -> Result<Vec<T>> {
        self.memory.read_vector(self.offset_of(slice.ptr())?, slice.len()).map(|raw| T::from_raw_vector(raw, self))
    }

    /// Copies out a zero-terminated string of at most `limit` bytes.
    pub fn read_c_string(&self, start: Ptr<u8>, limit: usize) -> Result<CString> {
        self.memory.read_c_string(self.offset_of(start)?, limit)
    }

    /// Copies bytes out onto the end of `bytes`, which saves an allocation for each copy.
    #[inline(always)]
    pub fn read_onto(&self, slice: Slice<u8>, bytes: &mut Vec<u8>) -> Result<()> {
        self.memory.read_onto(self.offset_of(slice.ptr())?, slice.len(), bytes)
    }

    /// The same for a string of at most `limit` bytes and its terminator. After an error, some may have been added.
    #[inline]
    pub fn read_c_string_onto(&self, start: Ptr<u8>, limit: usize, bytes: &mut Vec<u8>) -> Result<()> {
        self.memory.read_c_string_onto(self.offset_of(start)?, limit, bytes)
    }

    /// Copies a value in.
    #[inline]
    pub fn write<T: IntoCage>(&self, pointer: Ptr<T>, value: T) -> Result<()> {
        self.write_slice(pointer, &[value])
    }

    /// Copies elements in. After an error, some may have been written.
    #[inline]
    pub fn write_slice<T: IntoCage>(&self, start: Ptr<T>, values: &[T]) -> Result<()> {
        let start = self.offset_of(start)?;
        if let Some(raw) = T::as_raw_slice(values) {
            return self.memory.write(start, raw);
        }
        values.iter().enumerate().try_for_each(|(index, value)| {
            let offset = start.saturating_add((index * size_of::<T::Raw>()) as u64);
            self.memory.write::<T::Raw>(offset, value.to_raw(self)?.borrow())
        })
    }

    /// Allocates `len` zeroed elements.
    pub fn alloc<T: FromCage>(&self, len: usize) -> Result<Buffer<T>> {
        let buffer = self.alloc_dirty(len, T::SIZE, T::ALIGN, true)?;
        if !buffer.block.is_mapping {
            self.memory.zero(buffer.block.range.clone())?;
        }
        Ok(buffer)
    }

    /// Allocates `len` bytes that may still hold what the cage had there before, which saves touching their pages.
    /// They are never [guarded](crate::Config::guard_buffers).
    pub fn alloc_uncleared(&self, len: usize) -> Result<Buffer<u8>> {
        self.alloc_dirty(len, 1, 1, false)
    }

    /// Allocates a copy of `values`.
    pub fn alloc_slice<T: IntoCage>(&self, values: &[T]) -> Result<Buffer<T>> {
        let buffer = self.alloc_dirty(values.len(), size_of::<T::Raw>(), T::ALIGN, true)?;
        self.write_slice(buffer.ptr(), values)?;
        Ok(buffer)
    }

    /// Allocates a copy of `value`.
    pub fn alloc_value<T: IntoCage>(&self, value: T) -> Result<Buffer<T>> {
        self.alloc_slice(&[value])
    }

    /// Allocates a copy of `text` with a zero byte after it.
    pub fn alloc_c_string(&self, text: impl AsRef<[u8]>) -> Result<Buffer<u8>> {
        self.alloc_slice(&[text.as_ref(), &[0]].concat())
    }

    /// Borrows elements in place.
    pub fn view<T: FromBytes + IntoBytes + Immutable>(&mut self, slice: Slice<T>) -> Result<&[T]> {
        let offset = self.offset_of(slice.ptr())?;
        Ok(self.exclusive()?.view(offset, slice.len(), READ)?)
    }

    /// Borrows elements in place, to change them.
    pub fn view_mut<T: FromBytes + IntoBytes>(&mut self, slice: Slice<T>) -> Result<&mut [T]> {
        let offset = self.offset_of(slice.ptr())?;
        self.exclusive()?.view(offset, slice.len(), READ_WRITE)
    }

    /// The offset of `pointer`, if it is valid here.
    #[inline(always)]
    pub(crate) fn offset_of<T>(&self, pointer: Ptr<T>) -> Result<u64> {
        self.check_origin(pointer.1, pointer.offset())
    }

    /// A sandbox shares its memory with its threads, and never lends its cage this way.
    fn exclusive(&mut self) -> Result<&mut PagedMemory> {
        Arc::get_mut(&mut self.memory).ok_or(Error::Usage("the cage is in use"))
    }

    fn alloc_dirty<T>(&self, len: usize, size: usize, align: usize, may_be_guarded: bool) -> Result<Buffer<T>> {
        if align as u64 > PAGE {
            return Err(Error::Usage("a buffer is aligned to a page at most"));
        }
        let mut heap = self.heap.lock();
        let size = len.saturating_mul(size) as u64;
        let block = heap.allocate(&self.memory, size, align as u64, may_be_guarded).map_err(mapping_failed)?;
        let elements = Ptr::with_origin(block.range.start, heap.origins.begin()).slice(len);
        Ok(Buffer { heap: Arc::downgrade(&self.heap), elements, block })
    }
}
