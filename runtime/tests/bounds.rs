//! Both sides of each bound on memory, mappings, handles and function pointers.

mod common;

use common::{assemble, at_both_bases};
use halite_runtime::{Cage, Config, Error, Func, Instance, Module, Ptr};
use halite_verifier::layout::*;
use libc::{EEXIST, EFAULT, EINVAL, ENOMEM, EPERM, MAP_FIXED, MAP_PRIVATE, PROT_NONE, PROT_READ, PROT_WRITE};
use libc::{SYS_brk, SYS_madvise, SYS_mmap, SYS_mprotect, SYS_mremap, SYS_msync, SYS_munmap};
use std::io::Write;
use std::os::fd::AsRawFd;
use std::sync::LazyLock;

const PAGE: i64 = PAGE_SIZE as i64;
const READ: i64 = PROT_READ as i64;
const WRITE: i64 = (PROT_READ | PROT_WRITE) as i64;
const ANONYMOUS: i64 = (MAP_PRIVATE | libc::MAP_ANONYMOUS) as i64;
const FIXED: i64 = ANONYMOUS | MAP_FIXED as i64;
/// An address with nothing near it.
const FAR: i64 = 1 << 30;

static GUEST: LazyLock<Module> = LazyLock::new(|| assemble("linux_function 8(%rsp)", &[]));

fn linux(guest: &mut Instance, number: i64, arguments: &[i64]) -> i64 {
    let [a, b, c, d, e, f] = std::array::from_fn(|index| arguments.get(index).copied().unwrap_or(0));
    guest.call("linux", (number, a, b, c, d, e, f)).unwrap()
}

fn errno(code: i32) -> i64 {
    -i64::from(code)
}

/// Makes the calls in order, each of which must have its result.
#[track_caller]
fn expect(guest: &mut Instance, calls: &[(i64, &[i64], i64)]) {
    for (index, &(number, arguments, result)) in calls.iter().enumerate() {
        assert_eq!(linux(guest, number, arguments), result, "call {index}: {number} {arguments:x?}");
    }
}

fn byte(address: i64) -> Ptr<u8> {
    Ptr::new(address as u64)
}

#[test]
fn memory_calls_take_whole_pages_within_bounds() {
    let top = (REGION_SIZE - u64::from(GUARD_SIZE)) as i64;
    at_both_bases(&GUEST, &Config::new(), |mut guest| {
        let floor = linux(&mut guest, SYS_brk, &[0]);
        let calls: &[(i64, &[i64], i64)] = &[
            (SYS_mmap, &[floor, PAGE, WRITE, FIXED], floor),
            (SYS_munmap, &[FAR, PAGE], 0),
            (SYS_mmap, &[TEXT_START.into(), PAGE, WRITE, FIXED], errno(EPERM)),
            (SYS_mmap, &[top, PAGE, WRITE, FIXED], errno(EPERM)),
            (SYS_mprotect, &[top, PAGE, READ], errno(EPERM)),
            (SYS_mmap, &[FAR + 1, PAGE, WRITE, FIXED], errno(EINVAL)),
            (SYS_mmap, &[FAR, 0, WRITE, ANONYMOUS], errno(EINVAL)),
            (SYS_mmap, &[FAR, -1, WRITE, ANONYMOUS], errno(ENOMEM)),
            (SYS_mmap, &[0, 1 << 32, PROT_NONE.into(), ANONYMOUS], errno(ENOMEM)),
            (SYS_mmap, &[FAR, PAGE, WRITE, libc::MAP_ANONYMOUS.into()], errno(EINVAL)),
            (SYS_mmap, &[FAR, PAGE, WRITE, ANONYMOUS, -1, 1], errno(EINVAL)),
            (SYS_mmap, &[FAR, PAGE, 0x10, ANONYMOUS], errno(EINVAL)),
            (SYS_mmap, &[FAR, PAGE, WRITE, ANONYMOUS], FAR),
            (SYS_mmap, &[FAR, PAGE, WRITE, ANONYMOUS | i64::from(libc::MAP_FIXED_NOREPLACE)], errno(EEXIST)),
            (SYS_mmap, &[FAR, PAGE, WRITE, FIXED], FAR),
            (SYS_munmap, &[FAR, 0], errno(EINVAL)),
            (SYS_mprotect, &[FAR, 0, READ], 0),
            (SYS_mprotect, &[FAR + 1, 0, READ], errno(EINVAL)),
            (SYS_mprotect, &[FAR, 2 * PAGE, READ], errno(ENOMEM)),
            (SYS_madvise, &[FAR, 0, libc::MADV_DONTNEED.into()], 0),
            (SYS_madvise, &[FAR, 2 * PAGE, libc::MADV_DONTNEED.into()], errno(ENOMEM)),
            (SYS_msync, &[FAR, PAGE, libc::MS_ASYNC.into()], 0),
            (SYS_msync, &[FAR, 2 * PAGE, libc::MS_ASYNC.into()], errno(ENOMEM)),
        ];
        expect(&mut guest, calls);
        // A hint that is taken or out of bounds is only a hint.
        for hint in [FAR, TEXT_START.into(), top] {
            let address = linux(&mut guest, SYS_mmap, &[hint, PAGE, WRITE, ANONYMOUS]);
            assert!(address > FAR && address < top, "{hint:#x} gave {address:#x}");
        }
    });
}

#[test]
fn the_break_stays_between_the_data_and_the_next_mapping() {
    at_both_bases(&GUEST, &Config::new().max_memory(64 << 20), |mut guest| {
        let start = linux(&mut guest, SYS_brk, &[0]);
        let calls: &[(i64, &[i64], i64)] = &[
            (SYS_brk, &[start - 1], start),
            (SYS_brk, &[-1], start),
            (SYS_brk, &[start + (64 << 20)], start),
            (SYS_mmap, &[start + 2 * PAGE, PAGE, READ, FIXED], start + 2 * PAGE),
            (SYS_brk, &[start + 2 * PAGE + 1], start),
            (SYS_brk, &[start + 2 * PAGE], start + 2 * PAGE),
            (SYS_brk, &[start + 1], start + 1),
        ];
        expect(&mut guest, calls);
        assert!(guest.write(byte(start + PAGE - 1), 1).is_ok() && guest.write(byte(start + PAGE), 1).is_err());
    });
}

#[test]
fn a_mapping_grows_only_into_free_pages() {
    at_both_bases(&GUEST, &Config::new(), |mut guest| {
        let calls: &[(i64, &[i64], i64)] = &[
            (SYS_mremap, &[FAR, 2 * PAGE, PAGE], errno(EFAULT)),
            (SYS_mmap, &[FAR, PAGE, WRITE, FIXED], FAR),
            (SYS_mmap, &[FAR + 3 * PAGE, PAGE, READ, FIXED], FAR + 3 * PAGE),
            (SYS_mremap, &[FAR, 0, PAGE], errno(EINVAL)),
            (SYS_mremap, &[FAR, PAGE, 0], errno(EINVAL)),
            (SYS_mremap, &[FAR, PAGE, PAGE, 3, FAR], errno(EINVAL)),
            (SYS_mremap, &[FAR, PAGE, PAGE, 3, TEXT_START.into()], errno(EPERM)),
            (SYS_mremap, &[FAR, PAGE, PAGE], FAR),
            (SYS_mremap, &[FAR, PAGE, 3 * PAGE], FAR),
            (SYS_mremap, &[FAR, 3 * PAGE, 4 * PAGE], errno(ENOMEM)),
            (SYS_mremap, &[FAR + 3 * PAGE, PAGE, 2 * PAGE], errno(ENOMEM)),
            (SYS_mremap, &[FAR, 3 * PAGE, 2 * PAGE], FAR),
            (SYS_msync, &[FAR + 2 * PAGE, PAGE, libc::MS_ASYNC.into()], errno(ENOMEM)),
        ];
        expect(&mut guest, calls);
        guest.write(byte(FAR + PAGE), 7).unwrap();
        let moved = linux(&mut guest, SYS_mremap, &[FAR, 2 * PAGE, 4 * PAGE, libc::MREMAP_MAYMOVE.into()]);
        assert_eq!(guest.read(byte(moved + PAGE)).unwrap(), 7);
        assert!(guest.read(byte(FAR)).is_err());
    });
}

#[test]
fn a_private_file_mapping_is_a_copy_that_cannot_grow() {
    let mut file = tempfile::tempfile().unwrap();
    file.write_all(b"before").unwrap();
    let device = std::fs::File::open("/dev/urandom").unwrap();
    let config = Config::new().descriptor(3, file.try_clone().unwrap()).descriptor(4, device);
    let mut guest = Instance::new(&GUEST, &config).unwrap();
    let calls: &[(i64, &[i64], i64)] = &[
        (SYS_mmap, &[FAR, PAGE, WRITE, MAP_PRIVATE.into(), 4], errno(libc::ENODEV)),
        (SYS_mmap, &[FAR, PAGE, WRITE, MAP_PRIVATE.into(), 3], FAR),
        (SYS_mremap, &[FAR, PAGE, 2 * PAGE], errno(ENOMEM)),
    ];
    expect(&mut guest, calls);
    file.write_all(b"after").unwrap();
    assert_eq!(guest.view(byte(FAR).slice(8)).unwrap(), b"before\0\0");

    expect(&mut guest, &[(SYS_mmap, &[FAR, 0, READ, MAP_PRIVATE.into(), 3], errno(EINVAL))]);
    expect(&mut guest, &[(SYS_mmap, &[2 * FAR, PAGE, READ, libc::MAP_SHARED.into(), 3], 2 * FAR)]);
    file.write_all(b"!").unwrap();
    assert!(guest.is_threaded() && guest.read(byte(2 * FAR + 11)).unwrap() == b'!');
}

#[test]
fn memory_counts_from_when_it_is_accessible() {
    const LIMIT: i64 = 64 << 20;
    let mut guest = Instance::new(&GUEST, &Config::new().max_memory(LIMIT as u64)).unwrap();
    let left = LIMIT - guest.usage().committed as i64;
    let calls: &[(i64, &[i64], i64)] = &[
        (SYS_mmap, &[FAR, left + 1, WRITE, FIXED], errno(ENOMEM)),
        (SYS_mmap, &[FAR, 2 * LIMIT, PROT_NONE.into(), FIXED], FAR),
        (SYS_mprotect, &[FAR, 2 * LIMIT, PROT_NONE.into()], 0),
        (SYS_mprotect, &[FAR, left + 1, READ], errno(ENOMEM)),
        (SYS_mprotect, &[FAR, left, WRITE], 0),
        // Hidden pages still hold data.
        (SYS_mprotect, &[FAR, left, PROT_NONE.into()], 0),
        (SYS_mmap, &[2 * FAR, PAGE, READ, FIXED], errno(ENOMEM)),
        (SYS_munmap, &[FAR, PAGE], 0),
        (SYS_mmap, &[2 * FAR, PAGE, READ, FIXED], 2 * FAR),
    ];
    expect(&mut guest, calls);

    let file = tempfile::tempfile().unwrap();
    let mut guest = Instance::new(&GUEST, &Config::new().max_memory(LIMIT as u64).descriptor(3, file)).unwrap();
    expect(&mut guest, &[(SYS_mmap, &[FAR, LIMIT, READ, libc::MAP_SHARED.into(), 3], errno(ENOMEM))]);
}

#[test]
fn mappings_are_limited_in_number() {
    let mut guest = Instance::new(&GUEST, &Config::new().max_mappings(20)).unwrap();
    let mut map = |index: i64| linux(&mut guest, SYS_mmap, &[FAR + 8 * PAGE * index, 4 * PAGE, WRITE, FIXED]) > 0;
    assert!((1..20).contains(&(0..30).take_while(|&index| map(index)).count()));
    let calls: &[(i64, &[i64], i64)] = &[
        (SYS_munmap, &[FAR + PAGE, PAGE], errno(ENOMEM)),
        (SYS_mprotect, &[FAR + PAGE, PAGE, READ], errno(ENOMEM)),
        (SYS_munmap, &[FAR, PAGE], 0),
    ];
    expect(&mut guest, calls);

    // Like neighbours count as one, from either side.
    guest.reset().unwrap();
    for address in (0..30).flat_map(|index| [FAR + index * PAGE, FAR - (index + 1) * PAGE]) {
        expect(&mut guest, &[(SYS_mmap, &[address, PAGE, WRITE, FIXED], address)]);
    }
}

#[test]
fn thread_heaps_take_only_half_the_sandbox() {
    let mut guest = Instance::new(&GUEST, &Config::new()).unwrap();
    let (size, flags) = (64 << 20, ANONYMOUS | i64::from(libc::MAP_NORESERVE));
    let count = (0..64).take_while(|_| linux(&mut guest, SYS_mmap, &[0, size, 0, flags]) > 0).count();
    assert!((28..32).contains(&count), "{count}");
    for unlike in [[0, size, READ, flags], [0, size, 0, ANONYMOUS], [FAR, size, 0, flags], [0, size / 2, 0, flags]] {
        assert!(linux(&mut guest, SYS_mmap, &unlike) > 0, "{unlike:x?}");
    }
}

#[test]
fn the_kernel_gets_no_buffer_that_leaves_the_sandbox() {
    at_both_bases(&GUEST, &Config::new(), |mut guest| {
        // The kernel would fill what it can, and stop at the guard.
        let last = (REGION_SIZE - u64::from(GUARD_SIZE)) as i64 - PAGE;
        let calls: &[(i64, &[i64], i64)] = &[
            (SYS_mmap, &[FAR, PAGE, WRITE, FIXED], FAR),
            (libc::SYS_getrandom, &[FAR, 16], 16),
            (libc::SYS_getrandom, &[last, PAGE + i64::from(GUARD_SIZE) + 1], errno(EFAULT)),
            (libc::SYS_getrandom, &[(1 << 32) + 1, 0], errno(EFAULT)),
        ];
        expect(&mut guest, calls);
        let end = Ptr::<u8>::new(REGION_SIZE);
        assert!(guest.read_slice(end.slice(0)).is_ok() && guest.read_slice(end.at(1).slice(0)).is_err());
        assert!(matches!(guest.read_slice(byte(FAR).slice(usize::MAX)), Err(Error::Access { .. })));
    });
}

#[test]
fn a_slice_has_only_its_own_elements() {
    let slice = Ptr::<u32>::new(100).slice(3);
    assert_eq!([slice.get(2), slice.get(3)], [Some(Ptr::new(108)), None]);
    assert_eq!(slice.range(1..3), Some(Ptr::new(104).slice(2)));
    assert_eq!([slice.range(1..4), slice.range(std::ops::Range { start: 4, end: 3 })], [None; 2]);
    assert!(!slice.is_empty() && slice.range(3..3).unwrap().is_empty());
    assert!(Ptr::<u8>::NULL.is_null() && !slice.ptr().is_null());
}

#[test]
fn an_empty_view_is_never_null() {
    at_both_bases(&GUEST, &Config::new(), |mut guest| {
        for offset in [0, 1] {
            assert!(guest.view(Ptr::<u32>::new(offset).slice(0)).unwrap().as_ptr().addr() != 0);
        }
    });
}

#[test]
fn handles_and_callbacks_are_limited_in_number() {
    let mut cage = Cage::new(Cage::MIN_SIZE).unwrap();
    cage.set_max_handles(1);
    assert!(cage.handles().insert(1).is_ok() && matches!(cage.handles().insert(2), Err(Error::Limit(_))));

    let guest = Instance::new(&GUEST, &Config::new()).unwrap();
    let callbacks = Vec::from_iter((0..5000).map_while(|_| guest.callback(|_, (): ()| Ok(())).ok()));
    assert_eq!(callbacks.last().unwrap().func().offset(), u64::from(TRAMPOLINE_END - BUNDLE_SIZE));
}

#[test]
fn only_a_bundle_of_the_text_or_a_live_callback_is_called() {
    at_both_bases(&GUEST, &Config::new(), |mut guest| {
        let callback = guest.callback(|_, (): ()| Ok(7_u32)).unwrap();
        let (slot, text) = (callback.func().offset(), u64::from(TEXT_START));
        assert_eq!(callback.func().call(&mut guest, ()).unwrap(), 7);
        assert!(matches!(Func::<(), u64>::at(slot).call(&mut guest, ()), Err(Error::BadFunction(_))));
        for offset in [slot + 1, slot + 32, slot + REGION_SIZE, text + 1, text - 32, text + 4096, text + REGION_SIZE] {
            assert!(matches!(Func::<(), u32>::at(offset).call(&mut guest, ()), Err(Error::BadFunction(_))));
        }
    });
}

#[test]
fn a_buffer_is_refused_if_the_guest_took_its_pages() {
    let mut guest = Instance::new(&GUEST, &Config::new()).unwrap();
    let page = guest.alloc::<u8>(1).unwrap().ptr().offset() as i64 / PAGE * PAGE;
    expect(&mut guest, &[(SYS_munmap, &[page, PAGE], 0)]);
    assert!(matches!(guest.alloc::<u8>(1), Err(Error::Access { .. })));
}

#[test]
fn a_pipe_is_read_to_its_end_only_if_it_starts_like_a_module() {
    assert!(matches!(Module::open("/dev/zero"), Err(Error::Format(_))));
    let (reader, mut writer) = std::io::pipe().unwrap();
    let bytes = common::assemble_bytes("function f\nreturn", &[]);
    let writing = std::thread::spawn(move || writer.write_all(&bytes));
    assert!(Module::open(format!("/proc/self/fd/{}", reader.as_raw_fd())).unwrap().export("f").is_ok());
    writing.join().unwrap().unwrap();
}

#[test]
fn a_file_that_cannot_be_read_is_not_mapped() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let write_only = std::fs::File::create(&file).unwrap();
    let mut guest =
        Instance::new(&GUEST, &Config::new().descriptor(3, write_only).descriptor(4, file.into_file())).unwrap();
    let calls: &[(i64, &[i64], i64)] = &[
        (SYS_mmap, &[FAR, PAGE, READ, MAP_PRIVATE.into(), 3], errno(libc::EACCES)),
        (SYS_mmap, &[FAR, PAGE, READ, MAP_PRIVATE.into(), 4, -PAGE], errno(EINVAL)),
        (SYS_msync, &[FAR, PAGE, libc::MS_ASYNC.into()], errno(ENOMEM)),
    ];
    expect(&mut guest, calls);
}

/// The room starts where the data ends. If that could be the start of the text, added code would take the place of bundles
/// that the rest of the text still branches into.
#[test]
fn empty_data_cannot_put_the_room_for_code_over_the_text() {
    const TEXT: u64 = 0x40_0000;
    let room = |data_address: u64| {
        let mut file = common::assemble_bytes("hlt", &[]);
        // Only a program may have its data below its text, so the note of exports gets an unknown type.
        let exports = [&NOTE_EXPORTS.to_le_bytes(), NOTE_NAME].concat();
        let note = file.windows(exports.len()).rposition(|window| window == exports).unwrap();
        file[note] = 99;
        let header = |index: usize, field: usize| 64 + 56 * index + field;
        let (entry, address, file_size, size) = (24, 16, 32, 40);
        for (at, value) in [
            (entry, TEXT),
            (header(0, address), TEXT),
            (header(1, address), TEXT + 0x10_0000),
            (header(2, address), data_address),
            (header(2, file_size), 0),
            (header(2, size), 0),
        ] {
            file[at..at + 8].copy_from_slice(&value.to_le_bytes());
        }
        let program = halite_runtime::Program::new(&Module::new(file)?, &Config::new().room_for_code(1 << 12))?;
        Ok::<_, Error>(program.free_room().ptr().offset())
    };
    assert!(room(TEXT - PAGE as u64).unwrap() > TEXT + 0x10_0000);
    let error = room(TEXT).unwrap_err().to_string();
    assert!(error.contains("segment-bounds"), "{error}");
}
