//! Changing the pages of a cage, within its limits.
//!
//! Invariant: the kernel gives at least the access that the regions record. The core sees to it that they are whole pages
//! above the module's constants, and never executable.

use super::census::{self, Need};
use super::regions::{Backing, Kind, Regions, widen};
use crate::core::memory::Memory;
use crate::core::os::{Errno, Fd, Locked, NO_ACCESS, PAGE, READ_WRITE};
use rustix::mm::ProtFlags;
use std::collections::BTreeSet;
use std::ops::Range;

/// A cage with more regions than this is the first to be refused when the process runs short of mappings.
const MODEST_REGIONS: usize = 64;

/// Mappings come and go at the top of a cage. In so many bytes there, a few page tables are cheaper to keep than to free.
const BUSY_SIZE: u64 = 16 << 20;

/// How much a cage may have.
#[derive(Clone, Copy)]
pub(crate) struct Limits {
    pub charged: u64,
    pub regions: usize,
    /// Whether the host needs some of the process's mappings for itself.
    pub leaves_reserve: bool,
}

/// How moving pages failed.
pub(crate) enum Relocation {
    /// Nothing has changed.
    Refused(Errno),
    /// Some of the content is gone, so the guest must not go on.
    Lost(Errno),
}

/// All that is known of a cage's pages.
pub(super) struct Ledger {
    regions: Regions,
    /// The offsets inside regions at which two of the kernel's mappings may meet. It does not merge neighbours that were
    /// first written while they lay apart.
    seams: BTreeSet<u64>,
    /// The unused pages at the end of the heap whose zeros a reset has left in memory. Only the heap's growth may take them
    /// over. Any other change there frees them first, so they never hide more than one of the kernel's mappings.
    retired: Range<u64>,
    limits: Limits,
    /// What the guest's files in memory are charged.
    files: u64,
    /// The most that has been charged since the last reset.
    peak: u64,
}

impl Ledger {
    pub fn new(limits: Limits) -> Self {
        Self { regions: Regions::default(), seams: BTreeSet::new(), retired: 0..0, limits, files: 0, peak: 0 }
    }
}

/// The right to change a cage's pages. It dereferences to their record.
pub(crate) struct Pages<'a> {
    memory: &'a Memory,
    ledger: Locked<'a, Ledger>,
}

impl std::ops::Deref for Pages<'_> {
    type Target = Regions;

    fn deref(&self) -> &Regions {
        &self.ledger.regions
    }
}

impl<'a> Pages<'a> {
    pub(super) fn new(memory: &'a Memory, ledger: Locked<'a, Ledger>) -> Self {
        Self { memory, ledger }
    }

    /// The offsets that can be changed.
    pub fn bounds(&self) -> Range<u64> {
        self.memory.data.bounds()
    }

    pub fn limits(&mut self) -> &mut Limits {
        &mut self.ledger.limits
    }

    /// The bytes that count against the memory limit.
    pub fn charged(&self) -> u64 {
        self.cost() + self.ledger.files
    }

    /// The most that [`Self::charged`] has been since [`Self::forget_peak`].
    pub fn peak(&self) -> u64 {
        self.ledger.peak.max(self.charged())
    }

    pub fn forget_peak(&mut self) {
        self.ledger.peak = 0;
    }

    /// Whether the guest's files may hold this many `bytes`. Even without a limit, they must fit beside its pages.
    pub fn has_room_for_files(&self, bytes: u64) -> bool {
        self.cost().saturating_add(bytes) <= self.ledger.limits.charged.min(self.memory.size())
    }

    /// Notes what the guest's files hold now.
    pub fn charge_files(&mut self, bytes: u64) {
        (self.ledger.peak, self.ledger.files) = (self.peak(), bytes);
    }

    /// Whether `range` is within bounds and unused.
    pub fn is_free(&self, range: Range<u64>) -> bool {
        self.check(&range).is_ok() && self.within(range).next().is_none()
    }

    /// The highest unused run of `size` bytes.
    pub fn find_free(&self, size: u64) -> Result<Range<u64>, Errno> {
        self.find_free_below(self.bounds().end, size)
    }

    /// The highest unused run of `size` bytes below the offset `top`.
    pub fn find_free_below(&self, mut top: u64, size: u64) -> Result<Range<u64>, Errno> {
        // Below any room for code there is only the module's data.
        let floor = self.bounds().start.max(self.memory.data.hole.end);
        for (region, _) in self.within(floor..top.max(floor)).rev() {
            if top - region.end >= size {
                break;
            }
            top = region.start;
        }
        if top.saturating_sub(floor) >= size { Ok(top - size..top) } else { Err(Errno::NOMEM) }
    }

    /// Puts zeroed pages in place of whatever is in `range`.
    pub fn map(&mut self, range: Range<u64>, kind: Kind) -> Result<(), Errno> {
        self.admit(&range, kind, &(0..0))?;
        let Range { start, end } = self.ledger.retired;
        if range.start == start && kind == Kind::zeros(READ_WRITE) && self.is_free(start..range.end + PAGE) {
            self.ledger.retired.start = range.end.min(end);
        } else {
            self.clear(range.clone())?;
        }
        self.open(range, kind)
    }

    /// Puts part of a file in place of whatever is in `range`. Unless it is sealed, the sandbox must be threaded.
    pub fn map_file(&mut self, range: Range<u64>, kind: Kind, file: &Fd, offset: u64) -> Result<(), Errno> {
        self.admit(&range, kind, &(0..0))?;
        self.free_retired_near(&range)?;
        self.memory.data.map_file(range.clone(), kind.protection, file, offset)?;
        self.record(range, Some(kind));
        Ok(())
    }

    /// Makes every page unused.
    pub fn unmap_all(&mut self) -> Result<(), Errno> {
        self.clear(self.bounds())?;
        if self.memory.data.is_sharing() { self.memory.data.release(self.bounds()) } else { Ok(()) }
    }

    /// Makes `range` unused.
    pub fn unmap(&mut self, range: Range<u64>) -> Result<(), Errno> {
        self.check(&range)?;
        if self.within(range.clone()).next().is_none() {
            return Ok(());
        }
        match self.covers(range.start - 1..range.end + 1, |_| true) {
            true => self.admit(&range, Kind::EMPTY, &(0..0))?,
            false => self.take_mappings(Need::Freeing)?,
        }
        self.clear(range)
    }

    /// Changes the protection of `range`, all of which must be in use.
    pub fn protect(&mut self, range: Range<u64>, protection: ProtFlags) -> Result<(), Errno> {
        for (part, old) in self.parts(range)?.into_iter().filter(|(_, kind)| kind.protection != protection) {
            let is_changeable = old.backing == Backing::Copy && protection == READ_WRITE;
            let kind = Kind {
                protection,
                charged: true,
                backing: if is_changeable { Backing::ChangedCopy } else { old.backing },
                ..old
            };
            self.admit(&part, kind, &(0..0))?;
            let protected = self.memory.data.protect(part.clone(), protection);
            self.record_outcome(part, Some(kind), protected)?;
        }
        Ok(())
    }

    /// Zeroes the anonymous pages of `range`, all of which must be in use, and frees their memory. Those that are
    /// inaccessible cannot fill again unasked, so they are no longer charged.
    pub fn discard(&mut self, range: Range<u64>) -> Result<(), Errno> {
        for (part, kind) in self.parts(range)? {
            match kind.backing {
                Backing::Copy | Backing::Shared | Backing::SharedZeros => {}
                // The file is no longer at hand.
                Backing::ChangedCopy => return Err(Errno::INVAL),
                _ if kind.protection == NO_ACCESS => self.map(part, Kind::EMPTY)?,
                Backing::Zeros if kind.is_copy_on_write => self.map(part, Kind { is_copy_on_write: false, ..kind })?,
                Backing::Zeros => self.memory.data.discard(part)?,
            }
        }
        Ok(())
    }

    /// Zeroes the anonymous, writable pages of `range`. Those from `start` on that are in memory stay there, as far as
    /// `allowance` goes.
    ///
    /// Each page is either overwritten or dropped, so the result does not depend on which the kernel says are in memory.
    pub fn wipe(&self, range: Range<u64>, mut start: u64, allowance: &mut u64) -> Result<(), Errno> {
        let residency = if *allowance < PAGE { Ok(Vec::new()) } else { self.memory.data.residency(start..range.end) };
        let discard = |pages: Range<u64>| if pages.is_empty() { Ok(()) } else { self.memory.data.discard(pages) };
        let mut wiped_to = range.start;
        for run in residency.unwrap_or_default().chunk_by(PartialEq::eq) {
            let size = run.len() as u64 * PAGE;
            let kept = if run[0] { size.min(*allowance / PAGE * PAGE) } else { 0 };
            if kept != 0 {
                discard(wiped_to..start)?;
                self.memory.zero(start..start + kept).or(Err(Errno::FAULT))?;
                (wiped_to, *allowance) = (start + kept, *allowance - kept);
            }
            start += size;
        }
        discard(wiped_to..range.end)
    }

    /// Makes `range` unused. If the heap has grown into its start, those pages stay in memory as zeros, up to the offset `limit`.
    ///
    /// No guest may be running, or it could write a page after that has been wiped.
    pub fn retire(&mut self, range: Range<u64>, limit: u64) -> Result<(), Errno> {
        let is_heap = |(part, kind): &(Range<u64>, Kind)| {
            let has_seam = self.ledger.seams.range(part.start..=part.end).next().is_some();
            part.start == range.start && *kind == Kind::zeros(READ_WRITE) && !has_seam
        };
        let first = self.within(range.start..limit.clamp(range.start, range.end)).next();
        let Some((heap, _)) = first.filter(is_heap) else { return self.unmap_used(range) };
        self.unmap_used(heap.end..range.end)?;
        self.free_retired_from(if self.ledger.retired.start == heap.end { limit } else { 0 })?;
        self.take_mappings(Need::Freeing)?;
        self.wipe(heap.clone(), heap.start, &mut (heap.end - heap.start))?;
        let hidden = self.memory.data.protect(heap.clone(), NO_ACCESS);
        self.record_outcome(heap.clone(), None, hidden)?;
        self.ledger.retired = heap.start..heap.end.max(self.ledger.retired.end);
        Ok(())
    }

    /// Like [`Self::unmap`], but spares retired pages that lie before all that is in use.
    fn unmap_used(&mut self, range: Range<u64>) -> Result<(), Errno> {
        let first = self.within(range.clone()).next();
        first.map_or(Ok(()), |(part, _)| self.unmap(part.start..range.end))
    }

    /// Gives back the retired pages from this `offset` on.
    pub fn free_retired_from(&mut self, offset: u64) -> Result<(), Errno> {
        let Range { start, end } = self.ledger.retired;
        if offset.max(start) < end {
            self.memory.data.release(offset.max(start)..end)?;
        }
        self.ledger.retired = if offset > start && start < end { start..end.min(offset) } else { 0..0 };
        Ok(())
    }

    fn free_retired_near(&mut self, range: &Range<u64>) -> Result<(), Errno> {
        let Range { start, end } = self.ledger.retired;
        if range.start <= end && start <= range.end { self.free_retired_from(0) } else { Ok(()) }
    }

    /// Moves the writable pages of `old` to the start of the unused `new`, and frees `old`. Only the growth is charged.
    ///
    /// `copy` gets each part that the kernel cannot move, with the offset where it belongs.
    pub fn relocate(
        &mut self,
        old: Range<u64>,
        new: Range<u64>,
        mut copy: impl FnMut(Range<u64>, u64) -> Result<(), Errno>,
    ) -> Result<(), Relocation> {
        /// Less than this is copied sooner than it is moved.
        const SMALL: u64 = 16 * PAGE;
        let (kind, mut parts) = (Kind::zeros(READ_WRITE), self.parts(old.clone()).map_err(Relocation::Refused)?);
        let is_writable = parts.iter().all(|(_, part)| part.protection == READ_WRITE);
        if !is_writable || !self.is_free(new.clone()) || new.end - new.start < old.end - old.start {
            return Err(Relocation::Refused(Errno::INVAL));
        }
        self.admit(&new, kind, &old).map_err(Relocation::Refused)?;
        self.clear(new.clone()).and_then(|()| self.open(new.clone(), kind)).map_err(Relocation::Refused)?;
        let mut transfer = || {
            while let Some((part, part_kind)) = parts.pop() {
                let to = new.start + (part.start - old.start);
                self.take_mappings(Need::Freeing)?;
                if part.end - part.start <= SMALL || part_kind != kind {
                    copy(part, to)?;
                } else if !self.memory.data.move_pages(part.clone(), to)? {
                    // It spans several of the kernel's mappings, and halving finds where they meet.
                    let middle = part.start.midpoint(part.end) / PAGE * PAGE;
                    parts.extend([(part.start..middle, kind), (middle..part.end, kind)]);
                } else {
                    self.ledger.seams.extend([to, to + (part.end - part.start)]);
                }
            }
            Ok(())
        };
        transfer().map_err(Relocation::Lost)?;
        // The data has arrived, so this succeeds even if the old pages must stay.
        let _ = self.clear(old);
        Ok(())
    }

    /// Maps the shared file of `old` at the unused `new` too, from the same place in it on.
    pub fn duplicate(&mut self, old: &Range<u64>, new: Range<u64>, kind: Kind) -> Result<(), Errno> {
        self.admit(&new, kind, old).and_then(|()| self.free_retired_near(&new))?;
        self.memory.data.duplicate(old.start, new.clone())?.then(|| self.record(new, Some(kind))).ok_or(Errno::NOMEM)
    }

    /// Puts the unused `range`, which holds zeros, to use.
    fn open(&mut self, range: Range<u64>, kind: Kind) -> Result<(), Errno> {
        let protected = match kind.protection {
            NO_ACCESS => Ok(()),
            protection => self.memory.data.protect(range.clone(), protection),
        };
        self.record(range.clone(), Some(kind));
        protected.inspect_err(|_| _ = self.clear(range))
    }

    /// Makes `range` unused. The kernel frees a page table only if all that it describes is replaced at once, so the
    /// pages around `range` that hold nothing are replaced too.
    fn clear(&mut self, range: Range<u64>) -> Result<(), Errno> {
        self.free_retired_near(&range)?;
        let holds = |(_, kind): &(Range<u64>, Kind)| *kind != Kind::EMPTY;
        let is_busy = range.start + BUSY_SIZE >= self.bounds().end;
        let (span, before) = (if is_busy { range.clone() } else { widen(&range) }, self.count());
        let mut released = Ok(());
        if self.within(range.clone()).any(|part| holds(&part)) {
            let start = self.within(span.start..range.start).rfind(holds).map_or(span.start, |(part, _)| part.end);
            let end = self.within(range.end..span.end).find(holds).map_or(span.end, |(part, _)| part.start);
            released = self.memory.data.release(start.max(self.bounds().start)..end.min(self.bounds().end));
        }
        self.record_outcome(range, None, released)?;
        if before > self.count() + MODEST_REGIONS {
            census::note_freed_mappings();
        }
        Ok(())
    }

    /// Records a change. If the kernel refused, it may have changed some pages. Those then claim no access, but count.
    fn record_outcome(
        &mut self,
        range: Range<u64>,
        kind: Option<Kind>,
        outcome: Result<(), Errno>,
    ) -> Result<(), Errno> {
        match outcome {
            Ok(()) => self.record(range, kind),
            Err(_) => Vec::from_iter(self.within(range)).into_iter().for_each(|(part, old)| {
                self.record(part, Some(Kind { protection: NO_ACCESS, charged: true, ..old }));
            }),
        }
        outcome
    }

    /// The regions of `range`, if all of it is in use.
    fn parts(&self, range: Range<u64>) -> Result<Vec<(Range<u64>, Kind)>, Errno> {
        self.check(&range)?;
        if self.covers(range.clone(), |_| true) { Ok(self.within(range).collect()) } else { Err(Errno::NOMEM) }
    }

    fn check(&self, range: &Range<u64>) -> Result<(), Errno> {
        self.memory.data.check(range, NO_ACCESS).map(drop)
    }

    /// Notes that `range` is now of this `kind`, or unused.
    fn record(&mut self, range: Range<u64>, kind: Option<Kind>) {
        self.ledger.peak = self.peak();
        let Ledger { regions, seams, .. } = &mut *self.ledger;
        let is_fresh = !regions.within(range.clone()).any(|(_, old)| old.charged);
        if is_fresh || kind.is_none() {
            seams.extract_if(range.start..=range.end, |_| true).count();
        }
        let is_alike = |edge| kind.is_some_and(|kind| kind.charged && regions.covers(edge, |next| next == kind));
        // Pages that held nothing join one neighbour, but may not join both.
        if is_fresh && is_alike(range.start - 1..range.start) && is_alike(range.end..range.end + 1) {
            seams.insert(range.end);
        }
        regions.record(range, kind);
    }

    /// How many of the kernel's mappings it may have, without the gaps.
    fn mappings(&self) -> usize {
        self.count() + self.ledger.seams.len()
    }

    /// Checks that the limits allow `range` to become of this `kind`, if `freed` is given back for it.
    fn admit(&self, range: &Range<u64>, kind: Kind, freed: &Range<u64>) -> Result<(), Errno> {
        self.memory.data.check(range, kind.protection)?;
        let limit = self.ledger.limits.charged.max(self.charged());
        let is_too_much = kind.charged && self.cost_after(range, freed) + self.ledger.files > limit;
        if is_too_much || self.mappings() >= self.ledger.limits.regions {
            return Err(Errno::NOMEM);
        }
        self.take_mappings(if self.mappings() > MODEST_REGIONS { Need::Greedy } else { Need::Modest })
    }

    /// A change can cut one of the kernel's mappings at each of its ends.
    fn take_mappings(&self, need: Need) -> Result<(), Errno> {
        if self.ledger.limits.leaves_reserve { census::take_mappings(2, need) } else { Ok(()) }
    }
}
