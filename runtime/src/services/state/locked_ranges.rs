//! Bounds the byte-range locks of one open file, each of which takes the kernel's memory.
//!
//! A range is noted after the kernel has locked it, and forgotten before the kernel unlocks it. So however threads
//! race, each of the kernel's locks ends where a noted range does, or one that a call is still working on.

use crate::core::os::{Errno, Lock};

/// Databases hold a few dozen at once.
const MAX_RANGES: usize = 1024;

/// The first byte of a range, and the one after its last.
pub(crate) type Span = (u64, u64);

/// The ranges that may be locked. They can overlap.
#[derive(Default)]
pub(crate) struct LockedRanges(Lock<Vec<Span>>);

/// The range that `fcntl` means by an absolute `start` and a `size`, which is negative to count backwards and zero to
/// have no end.
pub(crate) fn span(start: i64, size: i64) -> Result<Span, Errno> {
    const END: u64 = i64::MAX as u64 + 1;
    let first = u64::try_from(start.saturating_add(size.min(0))).or(Err(Errno::INVAL))?;
    let end = if size == 0 { END } else { first + size.unsigned_abs() };
    if end <= END { Ok((first, end)) } else { Err(Errno::OVERFLOW) }
}

impl LockedRanges {
    /// Whether `span` may be locked too.
    pub fn has_room_for(&self, span: Span) -> bool {
        let spans = self.0.lock();
        spans.len() < MAX_RANGES || spans.contains(&span)
    }

    pub fn note(&self, span: Span) {
        let mut spans = self.0.lock();
        if !spans.contains(&span) {
            spans.push(span);
        }
    }

    /// Forgets a range. That is refused if it would split others, and there is no room for their parts.
    pub fn forget(&self, (start, end): Span) -> bool {
        let mut spans = self.0.lock();
        let parts = spans.iter().flat_map(|&(first, last)| [(first, last.min(start)), (first.max(end), last)]);
        let left = Vec::from_iter(parts.filter(|(first, last)| first < last));
        let has_room = left.len() <= spans.len().max(MAX_RANGES);
        has_room.then(|| *spans = left).is_some()
    }
}
