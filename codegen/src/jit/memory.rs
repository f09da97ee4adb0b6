//! Finds room in the sandbox for the data of added code.

use halite_runtime::{Guest, Ptr, Result, Slice};
use std::ops::Range;

/// The size of an area's first piece. A block of this size has pages of its own.
const FIRST_PIECE: u64 = 64 << 10;
/// Pieces double up to this size, so that they take few mappings.
const LARGEST_PIECE: u64 = 4 << 20;

/// Writable or read-only memory, which is handed out in order. Only what a failed addition took is taken back.
pub struct Area {
    is_writable: bool,
    free: Range<u64>,
    next_piece: u64,
    /// Those two after the last addition, and the pages that have been mapped since.
    kept: (Range<u64>, u64),
    new_pages: Vec<Slice<u8>>,
}

impl Area {
    pub fn new(is_writable: bool) -> Self {
        Self { is_writable, free: 0..0, next_piece: FIRST_PIECE, kept: (0..0, FIRST_PIECE), new_pages: Vec::new() }
    }

    /// Keeps the blocks that have been given.
    pub fn keep(&mut self) {
        self.kept = (self.free.clone(), self.next_piece);
        self.new_pages.clear();
    }

    /// Takes back those that have not been kept. Pages that cannot be unmapped stay until a reset.
    pub fn undo(&mut self, guest: &mut Guest) {
        (self.free, self.next_piece) = self.kept.clone();
        self.new_pages.drain(..).for_each(|pages| _ = guest.unmap_data(pages));
    }

    /// The address of `size` new bytes.
    pub fn allocate(&mut self, guest: &mut Guest, size: u64, align: u64) -> Result<u64> {
        let mut map = |size: u64| {
            let pages = guest.map_data(size as usize, self.is_writable)?;
            self.new_pages.push(pages);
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
