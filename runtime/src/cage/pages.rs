//! Which pages of a cage are in use, and how.
//!
//! Invariants: regions are disjoint whole pages within `bounds`, never executable, and the
//! kernel's view matches them. Whatever lies outside `bounds` (guards, trampolines, the base word,
//! text and read-only data) cannot be reached through this type at all.

use super::Reservation;
use crate::sys::{Errno, PAGE};
use std::collections::BTreeMap;
use std::ffi::c_int;
use std::ops::Range;
use std::sync::Arc;

const NO_MEMORY: Errno = Errno(libc::ENOMEM);

/// What a region's pages hold before they are written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Backing {
    Zeros,
    /// A copy of a file, which stands in for a private mapping of it.
    Copy,
    /// Part of an initialised image, mapped copy-on-write.
    Image,
    /// A file that others can write.
    Shared,
}

/// The properties that a run of pages has in common.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Kind {
    pub protection: c_int,
    pub backing: Backing,
    /// Counts against the memory limit: it has been accessible, so it may hold data.
    pub charged: bool,
}

impl Kind {
    /// New zeroed pages.
    pub fn zeros(protection: c_int) -> Self {
        Self { protection, backing: Backing::Zeros, charged: protection != libc::PROT_NONE }
    }
}

/// The page table of a cage.
pub(crate) struct Pages {
    reservation: Arc<Reservation>,
    bounds: Range<u64>,
    /// Each region's end and kind, by its start. Neighbours of one kind are merged.
    regions: BTreeMap<u64, (u64, Kind)>,
    charged: u64,
    pub max_charged: u64,
    pub max_regions: usize,
}

impl Pages {
    /// Manages the interior of `reservation` from the offset `floor` up.
    pub fn new(reservation: Arc<Reservation>, floor: u64) -> Self {
        Self {
            bounds: floor..reservation.interior().end,
            reservation,
            regions: BTreeMap::new(),
            charged: 0,
            max_charged: u64::MAX,
            max_regions: usize::MAX,
        }
    }

    /// The offsets that this table manages.
    pub fn bounds(&self) -> Range<u64> {
        self.bounds.clone()
    }

    /// The bytes that count against the memory limit.
    pub fn charged(&self) -> u64 {
        self.charged
    }

    /// The parts of regions that lie within `range`, in order.
    pub fn within(&self, range: Range<u64>) -> impl Iterator<Item = (Range<u64>, Kind)> {
        let before = self.regions.range(..=range.start).next_back();
        let first = before.map_or(range.start, |(&start, _)| start);
        let regions = self.regions.range(first..range.end.max(first));
        regions
            .map(move |(&start, &(end, kind))| (start.max(range.start)..end.min(range.end), kind))
            .filter(|(part, _)| !part.is_empty())
    }

    /// Whether every byte of `range` is in a region that passes `test`.
    pub fn covers(&self, range: Range<u64>, test: impl Fn(Kind) -> bool) -> bool {
        let passing = self.within(range.clone()).filter(|&(_, kind)| test(kind));
        passing.map(|(part, _)| part.end - part.start).sum::<u64>() == range.end - range.start
    }

    /// Whether `range` is within bounds and unused.
    pub fn is_free(&self, range: Range<u64>) -> bool {
        self.check(&range).is_ok() && self.within(range).next().is_none()
    }

    /// The highest unused run of `size` bytes.
    pub fn find_free(&self, size: u64) -> Result<Range<u64>, Errno> {
        let mut top = self.bounds.end;
        for (&start, &(end, _)) in self.regions.iter().rev() {
            if top - end >= size {
                break;
            }
            top = start;
        }
        match top - self.bounds.start >= size {
            true => Ok(top - size..top),
            false => Err(NO_MEMORY),
        }
    }

    /// Puts zeroed pages in place of whatever is in `range`.
    pub fn map(&mut self, range: Range<u64>, kind: Kind) -> Result<(), Errno> {
        self.admit(&range, kind)?;
        self.unmap(range.clone())?;
        if kind.protection != libc::PROT_NONE {
            self.reservation.protect(range.clone(), kind.protection)?;
        }
        self.record(range, Some(kind));
        Ok(())
    }

    /// Puts part of a file in place of whatever is in `range`.
    pub fn map_file(&mut self, range: Range<u64>, kind: Kind, file: (c_int, u64)) -> Result<(), Errno> {
        self.admit(&range, kind)?;
        let sharing = match kind.backing {
            Backing::Shared => libc::MAP_SHARED,
            _ => libc::MAP_PRIVATE | libc::MAP_NORESERVE,
        };
        (self.reservation).map_file(range.clone(), kind.protection, sharing, file)?;
        self.record(range, Some(kind));
        Ok(())
    }

    /// Makes `range` unused.
    pub fn unmap(&mut self, range: Range<u64>) -> Result<(), Errno> {
        self.check(&range)?;
        if self.within(range.clone()).next().is_none() {
            return Ok(());
        }
        let splits = self.covers(range.start - 1..range.end + 1, |_| true);
        if splits && self.regions.len() >= self.max_regions {
            return Err(NO_MEMORY);
        }
        self.reservation.release(range.clone())?;
        self.record(range, None);
        Ok(())
    }

    /// Changes the protection of `range`, all of which must be in use.
    pub fn protect(&mut self, range: Range<u64>, protection: c_int) -> Result<(), Errno> {
        for (part, kind) in self.parts(range)? {
            let kind = Kind { protection, charged: kind.charged || protection & !kind.protection != 0, ..kind };
            self.admit(&part, kind)?;
            if let Err(errno) = self.reservation.protect(part.clone(), protection) {
                // The kernel may have changed some pages. Claim no access, but count them all.
                let (protection, charged) = (libc::PROT_NONE, true);
                let unknown = Kind { protection, charged, ..kind };
                self.record(part, Some(unknown));
                return Err(errno);
            }
            self.record(part, Some(kind));
        }
        Ok(())
    }

    /// Zeroes the anonymous pages of `range`, all of which must be in use, and frees their memory.
    pub fn discard(&mut self, range: Range<u64>) -> Result<(), Errno> {
        for (part, kind) in self.parts(range)? {
            let backing = Backing::Zeros;
            match kind.backing {
                Backing::Zeros => self.reservation.discard(part)?,
                Backing::Image => self.map(part, Kind { backing, ..kind })?,
                Backing::Copy | Backing::Shared => {}
            }
        }
        Ok(())
    }

    /// The regions of `range`, if all of it is in use.
    fn parts(&self, range: Range<u64>) -> Result<Vec<(Range<u64>, Kind)>, Errno> {
        self.check(&range)?;
        match self.covers(range.clone(), |_| true) {
            true => Ok(self.within(range).collect()),
            false => Err(NO_MEMORY),
        }
    }

    fn check(&self, range: &Range<u64>) -> Result<(), Errno> {
        if range.is_empty() || !(range.start | range.end).is_multiple_of(PAGE) {
            Err(Errno(libc::EINVAL))
        } else if range.start < self.bounds.start || range.end > self.bounds.end {
            Err(Errno(libc::EPERM))
        } else {
            Ok(())
        }
    }

    /// Checks that the limits allow `range` to become of this `kind`.
    fn admit(&self, range: &Range<u64>, kind: Kind) -> Result<(), Errno> {
        self.check(range)?;
        if kind.protection & !crate::sys::READ_WRITE != 0 {
            return Err(Errno(libc::EPERM));
        }
        let added = if kind.charged { range.end - range.start } else { 0 };
        let charged = self.charged - self.charged_within(range) + added;
        match charged <= self.max_charged && self.regions.len() < self.max_regions {
            true => Ok(()),
            false => Err(NO_MEMORY),
        }
    }

    fn charged_within(&self, range: &Range<u64>) -> u64 {
        let parts = self.within(range.clone()).filter(|(_, kind)| kind.charged);
        parts.map(|(part, _)| part.end - part.start).sum()
    }

    /// Notes that `range` is now of this `kind`, or unused.
    fn record(&mut self, range: Range<u64>, kind: Option<Kind>) {
        self.charged -= self.charged_within(&range);
        let Range { mut start, mut end } = range;
        for cut in [start, end] {
            if let Some((_, region)) = self.regions.range_mut(..cut).next_back()
                && region.0 > cut
            {
                let tail = *region;
                region.0 = cut;
                self.regions.insert(cut, tail);
            }
        }
        self.regions.extract_if(start..end, |_, _| true).count();
        let Some(kind) = kind else { return };
        if kind.charged {
            self.charged += end - start;
        }
        if let Some((&before, &region)) = self.regions.range(..start).next_back()
            && region == (start, kind)
        {
            start = before;
        }
        if let Some(&(after, _)) = self.regions.get(&end).filter(|next| next.1 == kind) {
            self.regions.remove(&end);
            end = after;
        }
        self.regions.insert(start, (end, kind));
    }
}
