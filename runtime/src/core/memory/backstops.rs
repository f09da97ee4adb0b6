//! Tests of the checks that stand behind other checks, so that no guest or host can reach them.

use super::address_space::reserve_at;
use super::area::mend;
use super::{Memory, Space, Transfer};
use crate::core::os::{Errno, Fd, PAGE, READ_WRITE, sealed};
use rustix::fs::{MemfdFlags, memfd_create};
use rustix::mm::ProtFlags;
use std::ops::Range;
use std::os::fd::{AsFd, OwnedFd};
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

#[test]
fn a_file_in_memory_needs_its_seals_to_count_as_fixed() {
    let (memory, pages) = (memory(), FLOOR..FLOOR + PAGE);
    let unsealed = Fd::from(memfd_create(c"test", MemfdFlags::ALLOW_SEALING).unwrap());
    assert_eq!(memory.data.map_file(pages.clone(), READ_WRITE, &unsealed, 0), Err(Errno::PERM));
    assert_eq!(memory.data.map_file(pages, READ_WRITE, &sealed::file(c"test", &[(0, b"x")]).unwrap(), 0), Ok(()));
    assert!(!memory.data.is_sharing());
}

#[test]
fn constants_may_come_from_a_file_that_can_change() {
    let (memory, file) = (memory(), tempfile::tempfile().unwrap());
    rustix::io::write(&file, b"x").unwrap();
    assert_eq!(memory.map_constants(FLOOR - PAGE..FLOOR, &OwnedFd::from(file).into()), Ok(()));
    assert_eq!(memory.read::<u8>(FLOOR - PAGE).unwrap(), b'x');
    assert!(memory.write(FLOOR - PAGE, &0_u8).is_err());
}

#[test]
fn huge_pages_are_never_mapped() {
    let Ok(file) = memfd_create(c"test", MemfdFlags::HUGETLB) else {
        return eprintln!("skipped: this kernel has no files of huge pages");
    };
    let memory = memory();
    memory.data.may_share.store(true, SeqCst);
    assert_eq!(memory.data.map_file(FLOOR..FLOOR + PAGE, READ_WRITE, &file.into(), 0), Err(Errno::NODEV));
}

#[test]
fn only_an_aligned_and_writable_word_is_swapped() {
    let memory = memory();
    memory.data.protect(FLOOR..FLOOR + PAGE, READ_WRITE).unwrap();
    let swaps = [(FLOOR, 0, 7), (FLOOR, 0, 8), (FLOOR, 7, 9), (FLOOR + 6, 0, 1), (FLOOR + PAGE, 0, 1)];
    let found = swaps.map(|(offset, old, new)| memory.swap_if(offset, old, new).ok());
    assert_eq!(found, [Some(0), Some(7), Some(7), None, None]);
    assert_eq!(memory.read::<[u32; 3]>(FLOOR).unwrap(), [9, 0, 0]);
}

#[test]
fn an_untouched_page_is_not_resident() {
    let (memory, pages) = (memory(), FLOOR..FLOOR + 2 * PAGE);
    memory.data.protect(pages.clone(), READ_WRITE).unwrap();
    memory.write(FLOOR, &1_u8).unwrap();
    assert_eq!(memory.data.residency(pages), Ok(vec![true, false]));
}

#[test]
fn each_piece_of_a_transfer_is_bounded_unless_it_is_empty() {
    let (memory, file) = (memory(), tempfile::tempfile().unwrap());
    memory.data.protect(FLOOR..FLOOR + PAGE, READ_WRITE).unwrap();
    let write = |size| memory.transfer_vector(Transfer::Write(None), file.as_fd(), &[[FLOOR, 3], [u64::MAX, size]]);
    assert_eq!([0, 1].map(write), [Ok(3), Err(Errno::FAULT)]);
}

#[test]
fn a_slot_that_could_not_be_wiped_is_never_used_again() {
    let dirty = Space::slot(false).unwrap();
    // SAFETY: nothing has used it.
    unsafe { dirty.give_back(|| false) };
    assert_ne!(Space::slot(false).unwrap().base, dirty.base);
}

#[test]
fn a_hole_is_filled_and_a_mapping_is_left_alone() {
    // The kernel places nothing this far from the program and the stack.
    const HOLE: u64 = 1 << 44;
    for _ in 0..2 {
        mend(HOLE as _, PAGE as usize);
        assert!(!reserve_at(HOLE..HOLE + PAGE));
    }
}
