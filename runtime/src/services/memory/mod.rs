//! A cage's memory as a kernel would manage it: which pages are in use, what they cost, and the limits on both.

pub(crate) mod census;
mod pages;
mod regions;

pub(crate) use census::mapping_failed;
pub(crate) use pages::{Limits, Pages, Relocation};
pub(crate) use regions::{Backing, Kind};

use crate::core::memory::Memory;
use crate::core::os::{Lock, PAGE, READ};
use crate::error::{Error, Result};
use pages::Ledger;
use rustix::mm::ProtFlags;
use std::ffi::CString;
use std::ops::Range;
use std::sync::Arc;
use zerocopy::{FromBytes, IntoBytes};

/// A cage's memory with the record of its pages. It dereferences to the [`Memory`].
pub(crate) struct PagedMemory {
    memory: Arc<Memory>,
    ledger: Lock<Ledger>,
    /// A sandbox's read-only data, which never changes and so is not in the record.
    constants: Range<u64>,
    /// The same holds for the pages of writable data that lies below the text.
    low_data: Range<u64>,
}

impl PagedMemory {
    pub fn new(memory: Arc<Memory>, constants: Range<u64>, limits: Limits) -> Self {
        Self { memory, ledger: Lock::new(Ledger::new(limits)), constants, low_data: 0..0 }
    }

    pub fn with_low_data(mut self, pages: Range<u64>) -> Self {
        self.low_data = pages;
        self
    }

    /// The right to change the pages.
    pub fn pages(&self) -> Pages<'_> {
        Pages::new(&self.memory, self.ledger.lock())
    }

    /// Checks that `count` elements at `offset` are mapped with at least this `protection`.
    pub fn require<T>(&self, offset: u64, count: usize, protection: ProtFlags) -> Result<()> {
        let size = count.saturating_mul(size_of::<T>()) as u64;
        let is_mapped = |&end: &u64| {
            let is_constant = self.constants.start <= offset && end <= self.constants.end;
            let is_low = self.low_data.start <= offset && end <= self.low_data.end;
            let allows = |kind: Kind| kind.protection.contains(protection);
            end <= self.size()
                && (is_low || (is_constant && protection == READ) || self.pages().covers(offset..end, allows))
        };
        offset.checked_add(size).filter(is_mapped).map(drop).ok_or(Error::Access { offset, size })
    }

    /// Copies elements out onto the end of `elements`. The `count` may be the guest's, so this allocates only for memory
    /// that is really there.
    #[inline(always)]
    pub fn read_onto<T: FromBytes>(&self, offset: u64, count: usize, elements: &mut Vec<T>) -> Result<()> {
        if count > elements.capacity() - elements.len() {
            self.require::<T>(offset, count, READ)?;
        }
        self.memory.read_onto(offset, count, elements)
    }

    /// Copies elements out into a new vector.
    pub fn read_vector<T: FromBytes>(&self, offset: u64, count: usize) -> Result<Vec<T>> {
        let mut elements = Vec::new();
        self.require::<T>(offset, count, READ)?;
        self.memory.read_onto(offset, count, &mut elements).map(|()| elements)
    }

    /// Copies a zero-terminated string of at most `limit` bytes, and its terminator, onto the end of `bytes`.
    #[inline]
    pub fn read_c_string_onto(&self, offset: u64, limit: usize, bytes: &mut Vec<u8>) -> Result<()> {
        const PIECE: u64 = 32;
        let start = bytes.len();
        while bytes.len() - start <= limit {
            let (searched, next) = (bytes.len(), offset.saturating_add((bytes.len() - start) as u64));
            // A piece never reaches into a page that the string does not touch.
            self.memory.read_onto(next, PIECE.min(PAGE - next % PAGE) as usize, bytes)?;
            if let Some(rest) = bytes[searched..].iter().position(|&byte| byte == 0) {
                bytes.truncate(searched + rest + 1);
                if searched + rest - start <= limit {
                    return Ok(());
                }
            }
        }
        Err(Error::Unterminated { offset, limit })
    }

    /// Copies out a zero-terminated string of at most `limit` bytes.
    pub fn read_c_string(&self, offset: u64, limit: usize) -> Result<CString> {
        let mut bytes = Vec::new();
        self.read_c_string_onto(offset, limit, &mut bytes)?;
        Ok(CString::from_vec_with_nul(bytes).expect("the bytes stop at the first zero"))
    }

    /// Borrows elements that are mapped with this `protection`, if nothing else holds the memory.
    pub fn view<T: FromBytes + IntoBytes>(
        &mut self,
        offset: u64,
        count: usize,
        protection: ProtFlags,
    ) -> Result<&mut [T]> {
        self.require::<T>(offset, count, protection)?;
        Arc::get_mut(&mut self.memory).ok_or(Error::Usage("the cage is in use"))?.view(offset, count)
    }
}

impl std::ops::Deref for PagedMemory {
    type Target = Memory;

    #[inline(always)]
    fn deref(&self) -> &Memory {
        &self.memory
    }
}

impl Drop for PagedMemory {
    fn drop(&mut self) {
        census::note_freed_mappings();
    }
}
