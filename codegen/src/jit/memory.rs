//! Finds room in the sandbox for the data of added code.

use halite_runtime::{Guest, Ptr, Result};
use std::ops::Range;

/// The size of an area's first piece. A block of this size has pages of its own.
const FIRST_PIECE: u64 = 64 << 10;
/// Pieces double up to this size, so that they take few mappings.
const LARGEST_PIECE: u64 = 4 << 20;

/// Writable or read-only memory, which is handed out in order and never taken back.
pub struct Area {
    is_writable: bool,
    free: Range<u64>,
    next_piece: u64,
}

impl Area {
    pub fn new(is_writable: bool) -> Self {
        Self { is_writable, free: 0..0, next_piece: FIRST_PIECE }
    }

    /// The address of `size` new bytes.
    pub fn allocate(&mut self, guest: &mut Guest, size: u64, align: u64) -> Result<u64> {
        let mut map = |size: u64| {
            let pages = guest.map_data(size as usize, self.is_writable)?;
            Ok::<_, halite_runtime::Error>(pages.ptr().offset()..pages.ptr().offset() + pages.len() as u64)
        };
        let (size, needed) = (size.max(1), size.max(1).saturating_add(align - 1));
        if needed >= FIRST_PIECE {
            return Ok(map(needed)?.start.next_multiple_of(align));
        } else if self.free.start.next_multiple_of(align) + size > self.free.end {
            // Near the memory limit there may be room for the block alone.
            self.free = map(self.next_piece).or_else(|_| map(needed))?;
            self.next_piece = LARGEST_PIECE.min(2 * self.next_piece);
        }
        let start = self.free.start.next_multiple_of(align);
        self.free.start = start + size;
        Ok(start)
    }

    /// Fills a block that [`Area::allocate`] gave.
    pub fn write(&self, guest: &mut Guest, address: u64, bytes: &[u8]) -> Result<()> {
        match self.is_writable {
            true => guest.write_slice(Ptr::new(address), bytes),
            false => guest.write_constants(Ptr::new(address), bytes),
        }
    }

    /// Zeroes such a block. A stray store may have reached it, unless it has pages of its own.
    pub fn zero(&self, guest: &mut Guest, address: u64, size: u64) -> Result<()> {
        if size < FIRST_PIECE { self.write(guest, address, &vec![0; size as usize]) } else { Ok(()) }
    }
}
