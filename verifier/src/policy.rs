//! The walk through a bundle, which every target shares.

use crate::layout::{BUNDLE_SIZE, TEXT_START};
use crate::verified::Return;
use crate::{Rule, Violation};
use alloc::vec::Vec;
use core::ops::Range;

pub(crate) const BUNDLE: usize = BUNDLE_SIZE as usize;

/// The sandbox offset at which a text is loaded: a bundle, at or above [`TEXT_START`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Origin(pub(crate) u32);

impl Default for Origin {
    fn default() -> Self {
        Self(TEXT_START)
    }
}

impl Origin {
    /// The sandbox offset of a place in the text.
    pub(crate) fn address_of(self, offset: usize) -> u32 {
        self.0 + offset as u32
    }
}

/// What a scan has learnt. Places are sandbox offsets, in order.
#[derive(Default)]
pub(crate) struct Findings {
    pub(crate) origin: Origin,
    pub(crate) violations: Vec<Violation>,
    /// Each direct branch and its target.
    pub(crate) branches: Vec<(u32, u32)>,
    /// For each stack step, the part of the text from its end through its stack access.
    pub(crate) windows: Vec<Range<usize>>,
    pub(crate) returns: Vec<Return>,
    pub(crate) thread_pointer_loads: Vec<u32>,
    /// The union over all instructions.
    pub(crate) traits: u64,
    /// The union over all instructions.
    pub(crate) prefixes: u32,
}

impl Findings {
    /// Notes a direct branch. A target below the sandbox wraps to above 2 GiB, where no text is.
    #[inline(always)]
    pub(crate) fn branch(&mut self, start: usize, end: usize, distance: i32) {
        self.branches.push((self.origin.address_of(start), self.origin.address_of(end).wrapping_add_signed(distance)));
    }

    /// Notes a violation. Returns the landing places of its bundle: all, since the text is refused
    /// and branches into the bundle need no blame.
    pub(crate) fn reject(&mut self, offset: usize, rule: Rule) -> u32 {
        self.violations.push(Violation { address: self.origin.address_of(offset).into(), rule });
        u32::MAX
    }
}

/// A target's rules. Sets of places in a bundle have one bit for each byte.
pub(crate) trait Policy {
    /// Checks the instruction at `start`, given the bundle's instruction `starts` up to and
    /// including it. Returns its end, which is in the bundle, and the places that it makes the
    /// inside of a guard sequence.
    fn check(&mut self, start: usize, starts: u32) -> Result<(usize, u32), Rule>;

    fn findings(&mut self) -> &mut Findings;

    /// How many bytes at the end of the bundle at `first` are each a harmless instruction, if one starts there.
    fn padding(&self, _first: usize) -> usize {
        0
    }

    /// Checks the bundle at `first`, and returns the places where branches may land.
    fn bundle(&mut self, first: usize) -> u32 {
        let (mut starts, mut guarded, mut start) = (0, 0, first);
        let end = first + BUNDLE - self.padding(first);
        while start < end {
            starts |= 1 << (start % BUNDLE);
            match self.check(start, starts) {
                Ok((end, inside)) => (start, guarded) = (end, guarded | inside),
                Err(rule) => return self.findings().reject(start, rule),
            }
        }
        (starts | u32::MAX.unbounded_shl((start - first) as u32)) & !guarded
    }

    /// Checks the bundles with these indices. `landings` has an entry for each from `first` on.
    fn scan(&mut self, bundles: impl Iterator<Item = usize>, first: usize, landings: &mut [u32]) {
        bundles.for_each(|index| landings[index - first] = self.bundle(index * BUNDLE));
    }
}

pub(crate) fn require(holds: bool, rule: Rule) -> Result<(), Rule> {
    if holds { Ok(()) } else { Err(rule) }
}
