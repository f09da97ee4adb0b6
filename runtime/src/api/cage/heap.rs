//! The host's allocator for memory inside a cage.
//!
//! All bookkeeping is outside the cage, so no content can mislead it. Freeing touches neither the
//! cage's memory nor its mappings, because a buffer may be dropped on any thread while the guest
//! runs. Large blocks are therefore unmapped by the next allocation.
//!
//! A library may go on using a buffer that its host has dropped. The addresses of a *guarded* block are left unused for
//! a while, so such a library finds either the old content or a trap, and never another buffer.

use super::origin::Origins;
use crate::core::os::{Errno, PAGE, READ_WRITE};
use crate::services::memory::{Kind, PagedMemory, Pages};
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ops::Range;

/// Every block's size and offset is a multiple of this.
const GRAIN: u64 = 16;
/// The heap grows by this much, and a block of this size has a mapping of its own.
const CHUNK: u64 = 1 << 20;
/// The size from which a block is guarded by default. Its fresh pages then cost little beside the work on its content.
pub(crate) const GUARDED_SIZE: u64 = 256 << 10;
/// The most guarded blocks whose addresses are left unused. Together they also take at most this share of the cage.
const MAX_RESTING: usize = 64;
const RESTING_SHARE: u64 = 16;

/// Memory that has been allocated.
#[derive(Clone, Debug)]
pub(super) struct Block {
    pub range: Range<u64>,
    /// Whether it is a mapping of its own, and so holds zeros at first.
    pub is_mapping: bool,
    is_guarded: bool,
}

/// A best-fit allocator that merges free neighbours.
pub(super) struct Heap {
    /// Each free run's end, by its start.
    free: BTreeMap<u64, u64>,
    /// Each free run's size and start.
    by_size: BTreeSet<(u64, u64)>,
    to_unmap: Vec<Block>,
    /// The guarded blocks that have been unmapped, from the oldest on.
    resting: VecDeque<Range<u64>>,
    guarded_size: u64,
    pub allocated: u64,
    /// The pages that are mapped in advance, and whether they have been added to the free space yet.
    arena: (Range<u64>, bool),
    /// The live buffers. One from before the heap was last cleared frees nothing.
    pub origins: Origins,
}

/// Which of a heap is in use, for a snapshot.
#[derive(Clone)]
pub(crate) struct HeapImage(BTreeMap<u64, u64>, BTreeSet<(u64, u64)>, Vec<Block>, VecDeque<Range<u64>>, u64);

impl Heap {
    pub fn new(arena: Range<u64>, guarded_size: u64) -> Self {
        let (free, by_size, to_unmap, resting) = Default::default();
        Self {
            free,
            by_size,
            to_unmap,
            resting,
            guarded_size,
            allocated: 0,
            arena: (arena, false),
            origins: Origins::new(),
        }
    }

    /// Whether anything has been allocated since it was last cleared.
    pub fn is_used(&self) -> bool {
        self.arena.1
    }

    /// Forgets every block.
    pub fn clear(&mut self) {
        (self.free, self.by_size, self.to_unmap, self.resting, self.allocated, self.arena.1) = Default::default();
        self.origins.renew();
    }

    /// Its blocks, if anything has been allocated.
    pub fn image(&self) -> Option<HeapImage> {
        let Self { free, by_size, to_unmap, resting, allocated, .. } = self;
        self.is_used().then(|| HeapImage(free.clone(), by_size.clone(), to_unmap.clone(), resting.clone(), *allocated))
    }

    /// Gives a heap that is clear the blocks of `image`, which nothing then frees.
    pub fn restore(&mut self, image: &HeapImage) {
        HeapImage(self.free, self.by_size, self.to_unmap, self.resting, self.allocated) = image.clone();
        self.arena.1 = true;
    }

    /// Allocates `size` bytes, aligned to at most a page. They are guarded if they `may_be_guarded` and are that many.
    pub fn allocate(
        &mut self,
        memory: &PagedMemory,
        size: u64,
        align: u64,
        may_be_guarded: bool,
    ) -> Result<Block, Errno> {
        if !std::mem::replace(&mut self.arena.1, true) {
            self.donate(self.arena.0.clone());
        }
        if !self.to_unmap.is_empty() {
            self.trim(&mut memory.pages());
        }
        let map_as = |size: u64, charged: bool| {
            let (mut pages, size) = (memory.pages(), size.checked_next_multiple_of(PAGE));
            let range = pages.find_free(size.ok_or(Errno::NOMEM)?)?;
            pages.map(range.clone(), Kind { charged, ..Kind::zeros(READ_WRITE) })?;
            Ok(range)
        };
        let map = |size: u64| map_as(size, true);
        // A guarded block that would have fitted the arena is as free as it would be there. A guard is a help and no
        // promise, so near a limit the block goes without one.
        let is_charged = self.allocated.saturating_add(size) > self.arena.0.end - self.arena.0.start;
        let guarded =
            (may_be_guarded && size >= self.guarded_size).then(|| map_as(size.max(1), is_charged).ok()).flatten();
        let (is_guarded, is_mapping) = (guarded.is_some(), guarded.is_some() || size > CHUNK - PAGE);
        let range = if let Some(range) = guarded {
            range
        } else if is_mapping {
            map(size).or_else(|_| self.wake_all(memory).and_then(|()| map(size)))?
        } else {
            let size = size.max(1).next_multiple_of(GRAIN);
            let needed = size + align.saturating_sub(GRAIN);
            let run = loop {
                match self.by_size.range((needed, 0)..).next() {
                    Some(&(size, start)) => break start..start + size,
                    None => {
                        let more = map(CHUNK).or_else(|_| self.wake_all(memory).and_then(|()| map(needed)))?;
                        self.donate(more);
                    }
                }
            };
            let start = run.start.next_multiple_of(align);
            self.remove(run.clone());
            self.insert(run.start..start);
            self.insert(start + size..run.end);
            start..start + size
        };
        self.allocated += range.end - range.start;
        Ok(Block { range, is_mapping, is_guarded })
    }

    /// Makes the addresses of all resting blocks free.
    fn wake_all(&mut self, memory: &PagedMemory) -> Result<(), Errno> {
        self.resting.drain(..).try_for_each(|range| memory.pages().unmap(range))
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
        self.to_unmap.retain(|Block { range, is_guarded, .. }| {
            let is_resting = *is_guarded && pages.map(range.clone(), Kind::EMPTY).is_ok();
            self.resting.extend(is_resting.then(|| range.clone()));
            !is_resting && pages.unmap(range.clone()).is_err()
        });
        let mut size: u64 = self.resting.iter().map(|range| range.end - range.start).sum();
        while (self.resting.len() > MAX_RESTING || size > pages.bounds().end / RESTING_SHARE)
            && let Some(range) = self.resting.pop_front()
        {
            size -= range.end - range.start;
            if pages.unmap(range.clone()).is_err() {
                self.to_unmap.push(Block { range, is_mapping: true, is_guarded: false });
            }
        }
    }

    pub fn release(&mut self, block: Block) {
        self.allocated -= block.range.end - block.range.start;
        match block.is_mapping {
            true => self.to_unmap.push(block),
            false => self.donate(block.range),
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
