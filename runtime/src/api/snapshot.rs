//! The state of a library between calls, to copy into new and used sandboxes.
//!
//! A reset must be quick and must leave nothing behind. A page fault costs as much as copying
//! dozens of pages, so the pages that every use touches stay resident and are overwritten. The
//! kernel drops the rest, which is cheap where they were never touched.
//!
//! Invariant: the steps cover every accessible page of the snapshot's regions.

use super::added::AddedImage;
use super::cage::{CodeTable, HeapImage};
use super::layout::Layout;
use super::local::{HostFunction, Local};
use crate::core::memory::Memory;
use crate::core::os::{Errno, Fd, NO_ACCESS, PAGE, READ, READ_WRITE, sealed};
use crate::core::sandbox::{Owned, Parked, Waiting};
use crate::error::{Error, Result};
use crate::services::memory::{Kind, PagedMemory, Pages, mapping_failed};
use crate::services::{ProcessImage, TaskState};
use rustix::mm::ProtFlags;
use std::ops::Range;
use std::time::{Duration, Instant};

/// Zeros up to this size are always overwritten.
const MAX_OVERWRITTEN_ZEROS: u64 = 64 << 10;
/// Of more zeros, this much next to data is overwritten: the stack's top and the heap's start.
const WARM_EDGE: u64 = 8 << 10;
/// Zeros up to this size are searched for pages to keep. More is likely to be the stack, of which only the top is.
const MAX_SEARCHED: u64 = 2 << 20;
const SEARCHED_TOP: u64 = 128 << 10;
/// The most data that is copied into each instance. The rest is mapped copy-on-write.
const MAX_COPIED: u64 = 512 << 10;
/// The most pieces that data is mapped in, each of which takes up to two of the process's mappings.
const MAX_ISLANDS: usize = 16;

/// How to restore a run of pages.
enum Step {
    Copy(u64, Vec<u8>),
    Zero(Range<u64>),
    /// Zeroes the pages, or has the kernel drop them.
    Wipe(Range<u64>),
    /// Has the kernel drop the pages.
    Revert(Range<u64>),
    /// Opens or closes pages that the guest cannot write, around one of the others.
    Protect(Range<u64>, ProtFlags),
}

/// An initialised library.
pub(super) struct Snapshot {
    /// The regions in order.
    regions: Vec<(Range<u64>, Kind)>,
    steps: Vec<Step>,
    /// It holds the data that is mapped, at the same offsets as the sandbox does.
    file: Option<Fd>,
    process: ProcessImage,
    /// The host's buffers and callbacks, if it has any.
    heap: Option<HeapImage>,
    callbacks: Option<CodeTable<HostFunction>>,
    added: AddedImage,
    task: TaskState,
    thread: Parked,
}

/// Pages of one kind that all hold data, or all zeros.
struct Run {
    pages: Range<u64>,
    kind: Kind,
    data: Vec<u8>,
}

impl Snapshot {
    /// Captures the sandbox of `guest`. If it `is_new`, no call has been made.
    pub fn capture(guest: &Waiting<Local>, is_new: bool) -> Result<Self> {
        let (thread, Local { shared, task, .. }) = (guest.thread(), guest.host());
        if shared.process.supervisor.thread_count() != 1 {
            return Err(Error::Uncopyable("it has more than one thread"));
        } else if thread.memory().data.is_sharing() {
            return Err(Error::Uncopyable("it has shared a mapping of a file"));
        } else if shared.has_host_objects() {
            return Err(Error::Uncopyable("the host has given it handles or data"));
        }
        // A thread that has exited may not have let go of the memory yet.
        shared.process.workers.join(false);
        let (process, heap) = (ProcessImage::of(&shared.process)?, shared.cage.heap_image());
        let callbacks = Some(shared.callbacks.table.lock().clone()).filter(CodeTable::is_used);
        let regions: Vec<_> = guest.host().memory().pages().within(0..u64::MAX).collect();
        let runs = thread.memory().batch(|| scan(guest, regions, is_new, heap.is_some()))?;

        let mut islands = choose_islands(&runs);
        let is_in = |islands: &[Range<u64>], run: &Run| islands.iter().any(|island| island.contains(&run.pages.start));
        let mapped = runs.iter().filter(|run| is_in(&islands, run)).map(|run| (run.pages.start, &run.data[..]));
        let mapped: Vec<_> = mapped.collect();
        let file = (!mapped.is_empty()).then(|| sealed::file(c"halite-snapshot", &mapped)).flatten();
        islands.retain(|_| file.is_some());

        let steps = islands.iter().cloned().map(Step::Revert).collect();
        let (added, task, thread) = (AddedImage::of(guest), task.state(), thread.parked());
        let mut snapshot = Self { regions: Vec::new(), steps, file, process, heap, callbacks, added, task, thread };
        let is_data: Vec<_> = runs.iter().map(|run| (!run.data.is_empty()).then_some(run.kind)).collect();
        for (index, run) in runs.into_iter().enumerate() {
            let is_copy_on_write = is_in(&islands, &run);
            snapshot.add_region(run.pages.clone(), Kind { is_copy_on_write, ..run.kind });
            if !is_copy_on_write && holds_anything(run.kind) {
                let is_warm = [index.wrapping_sub(1), index + 1].map(|next| is_data.get(next) == Some(&Some(run.kind)));
                snapshot.add_steps(run, is_warm);
            }
        }
        Ok(snapshot)
    }

    fn add_region(&mut self, pages: Range<u64>, kind: Kind) {
        match self.regions.last_mut() {
            Some((last, last_kind)) if last.end == pages.start && *last_kind == kind => last.end = pages.end,
            _ => self.regions.push((pages, kind)),
        }
    }

    /// Plans a run that is not mapped. `is_warm` says whether each end lies next to data.
    fn add_steps(&mut self, Run { pages, data, kind }: Run, is_warm: [bool; 2]) {
        if kind.protection != READ_WRITE {
            let fill = if data.is_empty() { Step::Revert(pages.clone()) } else { Step::Copy(pages.start, data) };
            self.steps.extend([Step::Protect(pages.clone(), READ_WRITE), fill, Step::Protect(pages, kind.protection)]);
        } else if !data.is_empty() {
            self.steps.push(Step::Copy(pages.start, data));
        } else if pages.end - pages.start <= MAX_OVERWRITTEN_ZEROS {
            self.steps.push(Step::Zero(pages));
        } else {
            let [low, high] = is_warm.map(|is_warm| u64::from(is_warm) * WARM_EDGE);
            let cold = pages.start + low..pages.end - high;
            let edges = [pages.start..cold.start, cold.end..pages.end];
            self.steps.extend(edges.into_iter().filter(|edge| !edge.is_empty()).map(Step::Zero));
            self.steps.push(Step::Wipe(cold));
        }
    }

    /// Makes the sandbox of its only `thread`, which is empty or has been cleared, the same as the snapshot.
    pub fn restore(&self, thread: &mut Owned<Local>) -> Result<()> {
        self.restore_keeping(thread, 0)
    }

    /// Like [`Self::restore`]. The first `kept` bytes of the heap stay in memory, and as many of the snapshot's zeros.
    pub fn restore_keeping(&self, thread: &mut Owned<Local>, kept: u64) -> Result<()> {
        self.added.restore(thread)?;
        let (memory, layout) = (thread.host().memory(), &thread.host().shared.setup.layout);
        memory.batch(|| self.restore_memory(memory, layout, kept))?;
        let local = thread.host();
        local.restore(&self.process, self.task)?;
        self.heap.iter().for_each(|heap| local.shared.cage.restore_heap(heap));
        self.callbacks.iter().for_each(|callbacks| local.shared.callbacks.table.lock().fill_from(callbacks));
        thread.revive(self.thread)
    }

    fn restore_memory(&self, memory: &PagedMemory, layout: &Layout, kept: u64) -> Result<()> {
        let mut pages = memory.pages();
        let mut kept = kept.min(memory.size()).min(pages.limits().charged) / PAGE * PAGE;
        let is_fresh = self.lay_out(&mut pages, &layout.room, kept).map_err(mapping_failed)?;
        if is_fresh {
            memory.data.avoid_huge_pages(layout.top());
        }
        self.steps.iter().try_for_each(|step| match step {
            Step::Copy(start, data) => memory.write(*start, &data[..]),
            Step::Protect(range, protection) => memory.data.protect(range.clone(), *protection).map_err(mapping_failed),
            _ if is_fresh => Ok(()),
            Step::Zero(range) => memory.zero(range.clone()),
            Step::Wipe(range) => {
                let start = if range.end - range.start > MAX_SEARCHED { range.end - SEARCHED_TOP } else { range.start };
                pages.wipe(range.clone(), start, &mut kept).map_err(mapping_failed)
            }
            Step::Revert(range) => memory.data.discard(range.clone()).map_err(mapping_failed),
        })
    }

    /// Leaves exactly the snapshot's regions mapped. Returns whether they are all new.
    fn lay_out(&self, pages: &mut Pages, room: &Range<u64>, kept: u64) -> Result<bool, Errno> {
        // The heap starts above any room for code.
        let (bounds, kept_end) = (pages.bounds(), room.end + kept);
        pages.free_retired_from(kept_end)?;
        if pages.within(bounds.clone()).eq(self.regions.iter().cloned()) {
            return Ok(false);
        } else if self.regions.iter().all(|(range, kind)| pages.covers(range.clone(), |actual| actual == *kind)) {
            let ends = [bounds.start].into_iter().chain(self.regions.iter().map(|(range, _)| range.end));
            let starts = self.regions.iter().map(|(range, _)| range.start).chain([bounds.end]);
            // Any room for code starts a gap, and is no part of it.
            let gaps =
                ends.zip(starts).map(|(start, end)| if start == room.start { room.end..end } else { start..end });
            let mut gaps = gaps.filter(|gap| !gap.is_empty());
            let above_heap = gaps.clone().find(|gap| gap.start >= room.end);
            let cut = |gap: Range<u64>| {
                if Some(&gap) == above_heap.as_ref() { pages.retire(gap, kept_end) } else { pages.unmap(gap) }
            };
            // Near a limit, cutting the rest away may be refused where starting afresh is not.
            if gaps.try_for_each(cut).is_ok() {
                return Ok(false);
            }
        }
        pages.unmap_all()?;
        for (range, kind) in self.regions.iter().cloned() {
            match &self.file {
                Some(file) if kind.is_copy_on_write => pages.map_file(range.clone(), kind, file, range.start)?,
                _ => pages.map(range, kind)?,
            }
        }
        Ok(true)
    }
}

/// Splits the `regions` into runs of data and of zeros. It gives up if the host cannot hold the data, or if that takes
/// longer than the timeout and a second.
fn scan(guest: &Waiting<Local>, regions: Vec<(Range<u64>, Kind)>, is_new: bool, has_buffers: bool) -> Result<Vec<Run>> {
    let (thread, setup) = (guest.thread(), &guest.host().shared.setup);
    let (layout, module) = (&setup.layout, &setup.module.0);
    let (began, patience) = (Instant::now(), setup.timeout.map(|time| time.max(Duration::from_secs(1))));
    // Pages that hold nothing of value are not read, which would fault them all in.
    let home = u64::from(thread.home.get());
    let dead_stack = if layout.stack.contains(&home) { layout.stack.start..home / PAGE * PAGE } else { 0..0 };
    let untouched_data = match module.entry {
        None if is_new => module.initial_data.range.end.next_multiple_of(PAGE)..module.code.data.end,
        _ => 0..0,
    };
    let mut runs: Vec<Run> = Vec::new();
    for (region, kind) in regions {
        let (mut start, kind) = (region.start, Kind { is_copy_on_write: false, ..kind });
        let empty = if holds_anything(kind) { 0..0 } else { region.clone() };
        let skipped =
            [dead_stack.clone(), untouched_data.clone(), if has_buffers { 0..0 } else { layout.arena.clone() }, empty];
        while start < region.end {
            let mut page = [0; PAGE as usize];
            let skip = skipped.iter().find(|range| range.contains(&start));
            if skip.is_none() {
                read_page(thread.memory(), start, kind, &mut page)?;
            }
            let end = skip.map_or(start + PAGE, |range| range.end.min(region.end));
            let data: &[u8] = if page == [0; _] { &[] } else { &page };
            let continues =
                |run: &Run| (run.pages.end, run.kind, run.data.is_empty()) == (start, kind, data.is_empty());
            if !runs.last().is_some_and(continues) {
                runs.push(Run { pages: start..end, kind, data: Vec::new() });
            }
            let run = runs.last_mut().expect("there is a run to add to");
            if run.data.try_reserve(data.len()).is_err() || patience.is_some_and(|patience| began.elapsed() > patience)
            {
                return Err(Error::Uncopyable("its memory is too large to copy within its timeout"));
            }
            run.data.extend_from_slice(data);
            (run.pages.end, start) = (end, end);
        }
    }
    Ok(runs)
}

fn holds_anything(kind: Kind) -> bool {
    kind.charged || kind.protection != NO_ACCESS
}

/// Reads the page at `start`, even if the guest has hidden it.
fn read_page(memory: &Memory, start: u64, kind: Kind, page: &mut [u8]) -> Result<()> {
    if kind.protection != NO_ACCESS {
        return memory.read_into(start, page);
    }
    let protect = |protection| memory.data.protect(start..start + PAGE, protection).map_err(mapping_failed);
    protect(READ).and_then(|()| memory.read_into(start, page)).and(protect(NO_ACCESS))
}

/// The ranges to map instead of copying. Each is an *island*: runs of data, with the shorter gaps between them.
fn choose_islands(runs: &[Run]) -> Vec<Range<u64>> {
    let join = |longest_gap: u64| {
        let mut islands: Vec<(Range<u64>, u64)> = Vec::new();
        for region in runs.chunk_by(|low, high| low.pages.end == high.pages.start && low.kind == high.kind) {
            let first = islands.len();
            for run in region.iter().filter(|run| !run.data.is_empty()) {
                match islands[first..].last_mut().filter(|(island, _)| run.pages.start - island.end <= longest_gap) {
                    Some((island, size)) => (island.end, *size) = (run.pages.end, *size + run.data.len() as u64),
                    None => islands.push((run.pages.clone(), run.data.len() as u64)),
                }
            }
        }
        islands
    };
    let gaps = (MAX_OVERWRITTEN_ZEROS.ilog2()..32).map(|bits| 1 << bits);
    let mut islands = gaps.map(join).find(|islands| islands.len() <= MAX_ISLANDS).unwrap_or_else(|| join(u64::MAX));
    // The smallest are copied, as far as the allowance goes.
    islands.sort_by_key(|&(_, size)| size);
    let mut copied = 0;
    let is_too_much = |(_, size): &(Range<u64>, u64)| {
        copied += size;
        copied > MAX_COPIED
    };
    islands.into_iter().filter(is_too_much).map(|(island, _)| island).collect()
}
