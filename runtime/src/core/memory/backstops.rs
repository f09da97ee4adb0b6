//! Tests of the checks that stand behind other checks, so that no guest or host can reach them.

use super::{Memory, Space};
use crate::core::os::{Errno, Fd, PAGE, READ_WRITE, sealed};
use rustix::mm::ProtFlags;
use std::ops::Range;
use std::os::fd::OwnedFd;
use std::sync::atomic::Ordering::SeqCst;

const FLOOR: u64 = 1 << 19;

fn memory() -> Memory {
    Memory::new(Space::guarded(1 << 20, 1 << 20).unwrap(), c"test", FLOOR).unwrap()
}

#[test]
fn an_area_acts_only_on_whole_pages_within_its_bounds() {
    let memory = memory();
    let Range { start, end } = memory.data.bounds();
    let discard = |(start, end)| memory.data.discard(start..end).err();
    let pages = [(FLOOR, end), (start - PAGE, end), (start, end + PAGE), (start + PAGE, start), (start, start + 1)];
    let [outside, malformed] = [Errno::PERM, Errno::INVAL].map(Some);
    assert_eq!(pages.map(discard), [None, outside, outside, malformed, malformed]);
    assert_eq!(memory.data.move_pages(start..start + 2 * PAGE, end - PAGE), Err(Errno::PERM));
}

#[test]
fn data_is_never_executable() {
    let (memory, file) = (memory(), sealed::file(c"test", &[(0, &[0xc3])]).unwrap());
    assert_eq!(memory.data.protect(FLOOR..FLOOR + PAGE, ProtFlags::EXEC), Err(Errno::PERM));
    assert_eq!(memory.data.map_file(FLOOR..FLOOR + PAGE, ProtFlags::EXEC, &file, 0), Err(Errno::PERM));
}

#[test]
fn a_file_that_can_change_is_mapped_only_when_allowed_and_is_remembered() {
    let (memory, file) = (memory(), Fd::from(OwnedFd::from(tempfile::tempfile().unwrap())));
    let map = || memory.data.map_file(FLOOR..FLOOR + PAGE, READ_WRITE, &file, 0);
    assert_eq!(map(), Err(Errno::PERM));
    memory.data.may_share.store(true, SeqCst);
    assert_eq!(map(), Ok(()));
    let is_sharing_after = |pages| memory.data.release(pages).map(|()| memory.data.is_sharing());
    assert_eq!([FLOOR + PAGE..FLOOR + 2 * PAGE, memory.data.bounds()].map(is_sharing_after), [Ok(true), Ok(false)]);
}
