//! The host's allocator for memory inside a cage.
//!
//! All bookkeeping is outside the cage, so no content can mislead it. Freeing touches neither the
//! cage's memory nor its mappings, because a buffer may be dropped on any thread while the guest
//! runs. Large blocks are therefore unmapped by the next allocation.

use super::origin::Origins;
use crate::core::os::{Errno, PAGE, READ_WRITE};
use crate::services::memory::{Kind, PagedMemory, Pages};
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

/// Every block's size and offset is a multiple of this.
const GRAIN: u64 = 16;
/// The heap grows by this much, and a block of this size has a mapping of its own.
pub(super) const CHUNK: u64 = 1 << 20;

/// A best-fit allocator that merges free neighbours.
pub(super) struct Heap {
    /// Each free run's end, by its start.
    free: BTreeMap<u64, u64>,
    /// Each free run's size and start.
    by_size: BTreeSet<(u64, u64)>,
    to_unmap: Vec<Range<u64>>,
    pub allocated: u64,
    /// The pages that are mapped in advance, and whether they have been added to the free space yet.
    arena: (Range<u64>, bool),
    /// The live buffers. One from before the heap was last cleared frees nothing.
    pub origins: Origins,
}

/// Which of a heap is in use, for a snapshot.
#[derive(Clone)]
pub(crate) struct HeapImage(BTreeMap<u64, u64>, BTreeSet<(u64, u64)>, Vec<Range<u64>>, u64);

impl Heap {
    pub fn new(arena: Range<u64>) -> Self {
        let (free, by_size, to_unmap) = Default::default();
        Self { free, by_size, to_unmap, allocated: 0, arena: (arena, false), origins: Origins::new() }
    }

    /// Whether anything has been allocated since it was last cleared.
    pub fn is_used(&self) -> bool {
        self.arena.1
    }

    /// Forgets every block.
    pub fn clear(&mut self) {
        (self.free, self.by_size, self.to_unmap, self.allocated, self.arena.1) = Default::default();
        self.origins.renew();
    }

    /// Its blocks, if anything has been allocated.
    pub fn image(&self) -> Option<HeapImage> {
        self.is_used()
            .then(|| HeapImage(self.free.clone(), self.by_size.clone(), self.to_unmap.clone(), self.allocated))
    }

    /// Gives a heap that is clear the blocks of `image`, which nothing then frees.
    pub fn restore(&mut self, image: &HeapImage) {
        HeapImage(self.free, self.by_size, self.to_unmap, self.allocated) = image.clone();
        self.arena.1 = true;
    }

    /// Allocates `size` bytes, aligned to at most a page. A block of [`CHUNK`] or more is zeroed.
    pub fn allocate(&mut self, memory: &PagedMemory, size: u64, align: u64) -> Result<Range<u64>, Errno> {
        if !std::mem::replace(&mut self.arena.1, true) {
            self.donate(self.arena.0.clone());
        }
        if !self.to_unmap.is_empty() {
            self.trim(&mut memory.pages());
        }
        let map = |size: u64| {
            let (mut pages, size) = (memory.pages(), size.checked_next_multiple_of(PAGE));
            let range = pages.find_free(size.ok_or(Errno::NOMEM)?)?;
            pages.map(range.clone(), Kind::zeros(READ_WRITE))?;
            Ok(range)
        };
        let block = if size > CHUNK - PAGE {
            map(size.max(CHUNK))?
        } else {
            let size = size.max(1).next_multiple_of(GRAIN);
            let needed = size + align.saturating_sub(GRAIN);
            let run = loop {
                match self.by_size.range((needed, 0)..).next() {
                    Some(&(size, start)) => break start..start + size,
                    None => self.donate(map(CHUNK).or_else(|_| map(needed))?),
                }
            };
            let start = run.start.next_multiple_of(align);
            self.remove(run.clone());
            self.insert(run.start..start);
            self.insert(start + size..run.end);
            start..start + size
        };
        self.allocated += block.end - block.start;
        Ok(block)
    }

    /// Adds `range` to the free space.
    fn donate(&mut self, mut range: Range<u64>) {
        if let Some((&start, &end)) = self.free.range(..range.start).next_back()
            && end == range.start
        {
            self.remove(start..end);
            range.start = start;
        }
        if let Some(&end) = self.free.get(&range.end) {
            self.remove(range.end..end);
            range.end = end;
        }
        self.insert(range);
    }

    /// Unmaps the large blocks that have been freed.
    pub fn trim(&mut self, pages: &mut Pages) {
        (self.to_unmap).retain(|block| pages.unmap(block.clone()).is_err());
    }

    pub fn release(&mut self, block: Range<u64>) {
        self.allocated -= block.end - block.start;
        match block.end - block.start >= CHUNK {
            true => self.to_unmap.push(block),
            false => self.donate(block),
        }
    }

    fn insert(&mut self, run: Range<u64>) {
        if !run.is_empty() {
            self.free.insert(run.start, run.end);
            self.by_size.insert((run.end - run.start, run.start));
        }
    }

    fn remove(&mut self, run: Range<u64>) {
        self.free.remove(&run.start);
        self.by_size.remove(&(run.end - run.start, run.start));
    }
}
