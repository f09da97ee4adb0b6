//! The record of which pages are in use, and of what they cost. It is only bookkeeping: nothing here calls the kernel.

use crate::core::os::{NO_ACCESS, PAGE};
use rustix::mm::ProtFlags;
use std::collections::BTreeMap;
use std::ops::Range;

/// The bytes that one page of the kernel's page tables describes.
pub(super) const TABLE_SPAN: u64 = 2 << 20;
/// How many page tables a cage may have beyond those that its memory would need if it lay in one piece.
const FREE_TABLES: u64 = 16;

/// What a region's pages hold before they are written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Backing {
    Zeros,
    /// Zeros that the guest asked to share, which keep their content when they are discarded.
    SharedZeros,
    /// A copy of a file, which stands in for a private mapping of it.
    Copy,
    /// The same, once the guest may have changed it.
    ChangedCopy,
    /// A file that others can write.
    Shared,
}

/// The properties that a run of pages has in common.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Kind {
    pub protection: ProtFlags,
    pub backing: Backing,
    /// Counts against the memory limit: it has been accessible, so it may hold data.
    pub charged: bool,
    /// Is mapped from a sealed file: a snapshot, or a program's initial data.
    pub is_copy_on_write: bool,
}

impl Kind {
    /// Pages that the guest has set aside, and that hold nothing. To the kernel they are the same as unused ones.
    pub const EMPTY: Self =
        Self { protection: NO_ACCESS, backing: Backing::Zeros, charged: false, is_copy_on_write: false };

    /// Pages that hold a file, or something else than zeros of the guest's own.
    pub fn holding(backing: Backing, protection: ProtFlags) -> Self {
        Self { protection, backing, charged: true, is_copy_on_write: false }
    }

    /// New zeroed pages.
    pub fn zeros(protection: ProtFlags) -> Self {
        Self { protection, backing: Backing::Zeros, charged: protection != NO_ACCESS, is_copy_on_write: false }
    }
}

/// Disjoint runs of pages, each of one kind. Neighbours of one kind are merged.
#[derive(Default)]
pub(crate) struct Regions {
    /// Each region's end and kind, by its start.
    by_start: BTreeMap<u64, (u64, Kind)>,
    charged_bytes: u64,
    /// How many page tables the charged regions can have.
    tables: u64,
}

impl Regions {
    pub fn count(&self) -> usize {
        self.by_start.len()
    }

    /// The charged pages in bytes, and the page tables that scattering them adds.
    pub(super) fn cost(&self) -> u64 {
        cost(self.charged_bytes, self.tables)
    }

    /// What [`Self::cost`] would be at most, if `added` were charged too and `freed` no longer.
    pub(super) fn cost_after(&self, added: &Range<u64>, freed: &Range<u64>) -> u64 {
        let bytes = self.charged_bytes + (added.end - added.start) - self.bytes_in(added) - self.bytes_in(freed);
        let span = widen(added);
        cost(bytes, self.tables + (span.end - span.start) / TABLE_SPAN - self.tables_in(&span))
    }

    /// The parts of regions that lie within `range`, in order.
    pub fn within(&self, range: Range<u64>) -> impl DoubleEndedIterator<Item = (Range<u64>, Kind)> {
        let before = self.by_start.range(..=range.start).next_back();
        let first = before.map_or(range.start, |(&start, _)| start);
        (self.by_start.range(first..range.end.max(first)))
            .map(move |(&start, &(end, kind))| (start.max(range.start)..end.min(range.end), kind))
            .filter(|(part, _)| !part.is_empty())
    }

    /// Whether every byte of `range` is in a region that passes `test`.
    pub fn covers(&self, range: Range<u64>, test: impl Fn(Kind) -> bool) -> bool {
        let passing = self.within(range.clone()).filter(|&(_, kind)| test(kind));
        passing.map(|(part, _)| part.end - part.start).sum::<u64>() == range.end - range.start
    }

    /// Notes that `range` is now of this `kind`, or unused.
    pub(super) fn record(&mut self, range: Range<u64>, kind: Option<Kind>) {
        let span = widen(&range);
        self.charged_bytes -= self.bytes_in(&range);
        self.tables -= self.tables_in(&span);
        for cut in [range.start, range.end] {
            if let Some((_, region)) = self.by_start.range_mut(..cut).next_back()
                && region.0 > cut
            {
                let tail = *region;
                region.0 = cut;
                self.by_start.insert(cut, tail);
            }
        }
        self.by_start.extract_if(range.clone(), |_, _| true).count();
        if let Some(kind) = kind {
            let before = self.by_start.range(..range.start).next_back().filter(|last| *last.1 == (range.start, kind));
            let start = before.map_or(range.start, |(&start, _)| start);
            let after = self.by_start.extract_if(range.end..=range.end, |_, next| next.1 == kind).next();
            self.by_start.insert(start, (after.map_or(range.end, |(_, (end, _))| end), kind));
        }
        self.charged_bytes += self.bytes_in(&range);
        self.tables += self.tables_in(&span);
    }

    fn charged_in(&self, range: &Range<u64>) -> impl Iterator<Item = Range<u64>> {
        self.within(range.clone()).filter(|(_, kind)| kind.charged).map(|(part, _)| part)
    }

    fn bytes_in(&self, range: &Range<u64>) -> u64 {
        self.charged_in(range).map(|part| part.end - part.start).sum()
    }

    fn tables_in(&self, span: &Range<u64>) -> u64 {
        let mut counted_to = 0;
        let new_bytes = |part: Range<u64>| {
            let Range { start, end } = widen(&part);
            end - start.max(std::mem::replace(&mut counted_to, end))
        };
        self.charged_in(span).map(new_bytes).sum::<u64>() / TABLE_SPAN
    }
}

/// All that the page tables of `range` describe.
pub(super) fn widen(range: &Range<u64>) -> Range<u64> {
    range.start / TABLE_SPAN * TABLE_SPAN..range.end.next_multiple_of(TABLE_SPAN)
}

fn cost(bytes: u64, tables: u64) -> u64 {
    bytes + tables.saturating_sub(bytes.div_ceil(TABLE_SPAN) + FREE_TABLES) * PAGE
}
