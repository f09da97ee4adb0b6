//! Tests of the checks that stand behind other checks, so that no guest or host can reach them.

use super::{Backing, Kind, Limits, Memory, Space};
use crate::core::os::{Errno, PAGE, READ_WRITE};
use rustix::mm::ProtFlags;
use std::ops::Range;
use std::os::fd::AsFd;
use std::panic::{AssertUnwindSafe, catch_unwind};

fn memory() -> Memory {
    let limits = Limits { charged: u64::MAX, regions: usize::MAX, leaves_reserve: true };
    Memory::new(Space::guarded(1 << 20, 1 << 20).unwrap(), c"test", 0..0, limits)
}

#[test]
fn a_reservation_acts_only_on_its_interior() {
    let reservation = memory().reservation;
    let Range { start, end } = reservation.interior();
    let panic = |(start, end)| catch_unwind(AssertUnwindSafe(|| reservation.discard(start..end))).err();
    assert!(panic((start, end)).is_none());
    for pages in [(start - PAGE, end), (start, end + PAGE), (start + PAGE, start)] {
        let panic = panic(pages).expect("the range is refused");
        assert!(panic.downcast_ref::<&str>().is_some_and(|text| text.starts_with("assertion failed")), "{pages:x?}");
    }
}

#[test]
fn pages_are_whole_and_never_executable() {
    let memory = memory();
    let mut pages = memory.pages();
    let start = pages.bounds().start;
    assert_eq!(pages.map(start..start + 1, Kind::zeros(READ_WRITE)), Err(Errno::INVAL));
    assert_eq!(pages.map(start..start + PAGE, Kind::zeros(ProtFlags::EXEC)), Err(Errno::PERM));
}

#[test]
fn a_shared_file_is_mapped_only_within_bounds_and_when_allowed() {
    let (memory, file) = (memory(), tempfile::tempfile().unwrap());
    let mut pages = memory.pages();
    let (start, shared) = (pages.bounds().start, Kind { backing: Backing::Shared, ..Kind::zeros(READ_WRITE) });
    assert_eq!(pages.map_file(start..start + PAGE, shared, (file.as_fd(), 0)), Err(Errno::PERM));
    pages.may_share = true;
    assert_eq!(pages.map_file(start..start + PAGE, shared, (file.as_fd(), 0)), Ok(()));
    assert_eq!(pages.map_file(start - PAGE..start, shared, (file.as_fd(), 0)), Err(Errno::PERM));
}
