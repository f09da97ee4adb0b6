//! Tests of the checks that stand behind other checks, so that no guest or host can reach them.

use super::{Backing, Cage, Kind};
use crate::sys::{Errno, PAGE, READ_WRITE};
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::panic::{AssertUnwindSafe, catch_unwind};

#[test]
fn a_reservation_acts_only_on_its_interior() {
    let cage = Cage::new(Cage::MIN_SIZE).unwrap();
    let Range { start, end } = cage.reservation().interior();
    let panic = |(start, end)| catch_unwind(AssertUnwindSafe(|| cage.reservation().discard(start..end))).err();
    assert!(panic((start, end)).is_none());
    for pages in [(start - PAGE, end), (start, end + PAGE), (start + PAGE, start)] {
        let panic = panic(pages).expect("the range is refused");
        assert!(panic.downcast_ref::<&str>().is_some_and(|text| text.starts_with("assertion failed")), "{pages:x?}");
    }
}

#[test]
fn pages_are_whole_and_never_executable() {
    let cage = Cage::new(Cage::MIN_SIZE).unwrap();
    let mut pages = cage.pages();
    let start = pages.bounds().start;
    assert_eq!(pages.map(start..start + 1, Kind::zeros(READ_WRITE)), Err(Errno(libc::EINVAL)));
    assert_eq!(pages.map(start..start + PAGE, Kind::zeros(libc::PROT_EXEC)), Err(Errno(libc::EPERM)));

    let file = tempfile::tempfile().unwrap();
    let shared = Kind { backing: Backing::Shared, ..Kind::zeros(READ_WRITE) };
    assert_eq!(pages.map_file(start - PAGE..start, shared, (file.as_raw_fd(), 0)), Err(Errno(libc::EPERM)));
}
