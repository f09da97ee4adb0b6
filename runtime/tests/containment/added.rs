//! Code that is added to a live instance: each rule of `docs/verifier.md` that the runtime keeps.

use crate::common::{add, at_both_bases, linux, trap_kind};
use crate::{GUEST, config};
use halite_runtime::{Config, Error, Func, Guest, Instance, Ptr, TrapKind};
use halite_verifier::Rule;
use halite_verifier::layout::*;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::time::Duration;

const ROOM: u64 = 4 << 20;
const PAGE: u64 = PAGE_SIZE as u64;

fn roomy() -> Config {
    config().room_for_code(ROOM)
}

/// Runs `check` in each form of the code.
fn in_each_form(config: &Config, mut check: impl FnMut(&mut Instance)) {
    at_both_bases(&GUEST, config, |mut guest| {
        check(&mut guest);
        guest.reset().unwrap();
        drop(guest.share().unwrap());
        check(&mut guest);
    });
}

/// A function at `start` that returns `number`, after so many `bundles` of `nop`.
fn constant(start: Ptr<u8>, number: u32, bundles: usize) -> Vec<u8> {
    let mut code = [&vec![0x90; 32 * bundles][..], &[0xb8], &number.to_le_bytes(), &[0x59, 0x83, 0xe1, 0xe0]].concat();
    let distance = BASE_WORD.wrapping_sub(start.offset() as u32 + code.len() as u32 + 7);
    code.extend([&[0x48, 0x03, 0x0d][..], &distance.to_le_bytes(), &[0xff, 0xe1]].concat());
    code.resize(32 * (bundles + 1), HLT);
    code
}

fn add_constant(guest: &mut Guest, number: u32, bundles: usize) -> Result<Func<(), u32>, Error> {
    let start = guest.free_room().ptr();
    guest.add_code(start, &constant(start, number, bundles)).map(|()| start.into())
}

/// The access of each of the kernel's mappings that overlaps these `addresses` of the host.
fn mappings(addresses: Range<u64>) -> Vec<String> {
    let overlaps = |line: &&str| {
        let [start, end] = [0, 1].map(|n| u64::from_str_radix(line.split(['-', ' ']).nth(n).unwrap(), 16).unwrap());
        start < addresses.end && addresses.start < end
    };
    let maps = std::fs::read_to_string("/proc/self/maps").unwrap();
    maps.lines().filter(overlaps).map(|line| line.split(' ').nth(1).unwrap().to_owned()).collect()
}

/// The small number that `work` returns in a child of `fork`.
fn in_child(work: impl FnOnce() -> u32) -> i32 {
    // SAFETY: the child uses only the runtime, which survives a fork, and then exits.
    unsafe {
        let (child, mut status) = (libc::fork(), 0);
        if child == 0 {
            libc::_exit(work() as i32);
        }
        libc::waitpid(child, &mut status, 0);
        libc::WEXITSTATUS(status)
    }
}

fn has_ret(guest: &Guest, function: Func<(), u32>) -> bool {
    let bundle: [u8; 32] = guest.read(Ptr::new(function.offset())).unwrap();
    bundle.windows(2).any(|pair| pair == [0xc3, HLT])
}

#[test]
fn added_code_calls_older_code_and_the_host() {
    in_each_form(&roomy(), |guest| {
        let (first, seven) = (add_constant(guest, 30, 0).unwrap().offset(), GUEST.export("seven").unwrap());
        let five = guest.callback(|_, (): ()| Ok(5)).unwrap();
        let calls =
            [first, seven, five.func().offset()].map(|callee| format!("marked_call {callee}\nadd %eax, %ebx\n"));
        let sum = add(guest, &format!("xor %ebx, %ebx\n{}mov %ebx, %eax\nreturn", calls.concat()));
        assert_eq!(Func::<(), u32>::from(sum).call(guest, ()).unwrap(), 42);
    });
}

#[test]
fn refused_code_changes_nothing() {
    in_each_form(&config().room_for_code(PAGE), |guest| {
        let first = add_constant(guest, 1, 0).unwrap();
        let (free, store) = (guest.free_room(), [[0x89, 0x07]; 16].concat());
        let Err(Error::Rejected(rejection)) = guest.add_code(free.ptr(), &store) else { panic!("it was accepted") };
        assert_eq!(
            (rejection.violations()[0].rule, rejection.violations()[0].address),
            (Rule::MemoryOperand, free.ptr().offset())
        );
        assert!(matches!(guest.add_code(free.ptr(), &[0x90; 31]), Err(Error::Rejected(_))));
        // The text only grows, and has no gaps.
        for start in [first.offset(), free.ptr().offset() + 32, TEXT_START.into(), free.ptr().offset() + (1 << 32)] {
            assert!(matches!(guest.add_code(Ptr::new(start), &[HLT; 32]), Err(Error::Usage(_))), "{start:#x}");
        }
        assert!(matches!(add_constant(guest, 2, 127), Err(Error::Limit(_))));
        assert_eq!(guest.free_room(), free);
        let last = add_constant(guest, 3, 126).unwrap();
        assert!(guest.free_room().is_empty() && matches!(add_constant(guest, 4, 0), Err(Error::Limit(_))));
        assert_eq!([first, last].map(|function| function.call(guest, ()).unwrap()), [1, 3]);
    });
    assert!(matches!(add_constant(&mut Instance::new(&GUEST, &config()).unwrap(), 1, 0), Err(Error::Limit(_))));
    assert!(matches!(Instance::new(&GUEST, &config().room_for_code(2 << 30)), Err(Error::Usage(_))));
}

#[test]
fn the_rest_of_the_room_halts_or_faults() {
    in_each_form(&roomy(), |guest| {
        let (start, stack) = (add_constant(guest, 1, 0).unwrap().offset(), guest.alloc::<u8>(64).unwrap());
        assert_eq!(guest.read(Ptr::<[u8; 4096 - 32]>::new(start + 32)).unwrap(), [HLT; _]);
        for (offset, kind) in [(32, TrapKind::Protection), (PAGE, TrapKind::MemoryAccess)] {
            assert!(matches!(
                guest.call_raw(start + offset, [0; 0].map(halite_runtime::Argument::Integer)),
                Err(Error::BadFunction(_))
            ));
            assert_eq!(trap_kind(guest.call::<_, ()>("enter_with_stack", (start + offset, stack.ptr()))), kind);
            guest.recover().unwrap();
        }
    });
}

#[test]
fn nothing_changes_the_room_but_an_addition() {
    in_each_form(&roomy(), |guest| {
        let function = add_constant(guest, 1, 0).unwrap();
        let (start, data) = (function.offset(), guest.map_data(4096, true).unwrap().ptr().offset());
        let fixed = (libc::MAP_FIXED | libc::MAP_PRIVATE | libc::MAP_ANONYMOUS) as u64;
        for (page, size) in
            [(start, PAGE), (start + PAGE, PAGE), (start + ROOM - PAGE, 2 * PAGE), (start - PAGE, ROOM + 2 * PAGE)]
        {
            for (call, arguments) in [
                (libc::SYS_mprotect, [page, size, 3, 0, 0]),
                (libc::SYS_munmap, [page, size, 0, 0, 0]),
                (libc::SYS_madvise, [page, size, libc::MADV_DONTNEED as u64, 0, 0]),
                (libc::SYS_mmap, [page, size, 3, fixed, 0]),
                (libc::SYS_mremap, [page, size, 2 * size, 1, 0]),
                (libc::SYS_mremap, [data, PAGE, size, 3, page]),
            ] {
                assert!(linux(guest, call, arguments) < 0, "call {call} on {page:#x}");
            }
        }
        // The heap lies above it, and giving that back takes the unused pages around it too.
        let heap =
            [0, start + ROOM + PAGE, start + ROOM].map(|end| linux(guest, libc::SYS_brk, [end, 0, 0, 0, 0]) as u64);
        assert_eq!(heap, [start + ROOM, start + ROOM + PAGE, start + ROOM]);
        assert_eq!(linux(guest, libc::SYS_munmap, [start - PAGE, PAGE, 0, 0, 0]), 0);
        assert!(matches!(guest.write_constants(Ptr::new(start), &[0]), Err(Error::Access { .. })));
        assert!(matches!(guest.write(Ptr::new(start), 0_u8), Err(Error::Access { .. })));
        assert_eq!(mappings(guest.base() + start..guest.base() + start + ROOM), ["r-xp", "---p"]);
        assert_eq!(trap_kind(guest.call::<_, ()>("store", (start, 0))), TrapKind::MemoryAccess);
        guest.recover().unwrap();
        assert_eq!(function.call(guest, ()).unwrap(), 1);
    });
}

#[test]
fn added_code_uses_ret_only_while_there_is_one_thread() {
    let mut guest = Instance::new(&GUEST, &roomy().return_by_jump(false)).unwrap();
    let early = add_constant(&mut guest, 1, 0).unwrap();
    assert!(has_ret(&guest, early));
    let template = guest.snapshot().unwrap();
    let mut other = guest.share().unwrap();
    let late = add_constant(&mut other, 2, 0).unwrap();
    assert!(!has_ret(&guest, early) && !has_ret(&guest, late));
    assert_eq!([early, late].map(|function| function.call(&mut guest, ()).unwrap()), [1, 2]);

    let mut copy = template.instantiate().unwrap();
    drop(copy.share().unwrap());
    assert!(!has_ret(&copy, early));
    copy.reset().unwrap();
    assert!(has_ret(&copy, early));
}

#[test]
fn a_host_function_adds_code_to_the_page_that_it_returns_to() {
    in_each_form(&roomy(), |guest| {
        let compile = guest.callback(|guest, number: u32| add_constant(guest, number, 0)).unwrap();
        let caller = add(guest, &format!("marked_call {}\nindirect_call\ninc %eax\nreturn", compile.func().offset()));
        assert_eq!([1, 5].map(|number| Func::<u32, u32>::from(caller).call(guest, number).unwrap()), [2, 6]);
    });
}

#[test]
fn other_threads_run_on_and_can_never_write_the_room() {
    let mut guest = Instance::new(&GUEST, &roomy()).unwrap();
    let (mut caller, mut writer) = (guest.share().unwrap(), guest.share().unwrap());
    let first = add_constant(&mut guest, 0, 0).unwrap().offset();
    let (latest, is_done) = (AtomicU64::new(first), AtomicBool::new(false));
    std::thread::scope(|scope| {
        scope.spawn(|| {
            while !is_done.load(SeqCst) {
                let offset = latest.load(SeqCst);
                assert_eq!(Func::<(), u32>::at(offset).call(&mut caller, ()).unwrap(), (offset - first) as u32);
            }
        });
        scope.spawn(|| {
            while !is_done.load(SeqCst) {
                assert!(linux(&mut writer, libc::SYS_getrandom, [latest.load(SeqCst) + 32, 1, 0, 0, 0]) < 0);
            }
        });
        let added = (0..1500).try_for_each(|count| {
            let number = (guest.free_room().ptr().offset() - first) as u32;
            let bundles = if count % 100 == 0 { 300 } else { count % 23 };
            add_constant(&mut guest, number, bundles).map(|function| latest.store(function.offset(), SeqCst))
        });
        is_done.store(true, SeqCst);
        added.unwrap();
    });
    let (start, end) = (guest.base() + first, guest.base() + guest.free_room().ptr().offset());
    let (found, pages) = (mappings(start..end), (end - start) / PAGE);
    assert!(
        pages > 128 && found.len() as u32 <= pages.ilog2() + 2 && found.iter().all(|access| access == "r-xp"),
        "{found:?}"
    );
}

#[test]
fn added_code_sees_no_register_of_the_hosts_and_leaves_no_state() {
    // The module touches none of this state.
    in_each_form(&roomy(), |guest| {
        let source = "movq %xmm15, %rax\npush $0x7f80\nldmxcsr (%rsp)\npop %rcx\nfld1\nstd\nreturn";
        let peek = Func::<(), u64>::from(add(guest, source));
        let (mut mxcsr, mut x87, flags): (u32, [u16; 14], u64);
        (mxcsr, x87) = (0, [0; _]);
        // SAFETY: these set a register that no call keeps, and read the state.
        unsafe {
            std::arch::asm!("pcmpeqd xmm15, xmm15", out("xmm15") _);
            assert_eq!(peek.call(guest, ()).unwrap(), 0);
            std::arch::asm!("stmxcsr [{}]", "fnstenv [{}]", in(reg) &raw mut mxcsr, in(reg) &raw mut x87);
            std::arch::asm!("pushfq", "pop {}", out(reg) flags);
        }
        assert_eq!((mxcsr & !0x3f, x87[4], flags & 0x400), (0x1f80, 0xffff, 0));
    });
}

#[test]
fn added_code_sees_none_of_the_hosts_avx512_registers() {
    if !is_x86_feature_detected!("avx512f") {
        return eprintln!("skipped: this processor has no AVX-512");
    }
    in_each_form(&roomy(), |guest| {
        let peek = Func::<(), u64>::from(add(guest, "vmovq %xmm31, %rax\nkmovw %k7, %ecx\nor %rcx, %rax\nreturn"));
        // SAFETY: this sets registers that no call keeps.
        unsafe { std::arch::asm!("vpternlogd zmm31, zmm31, zmm31, 0xff", "kxnorw k7, k7, k7", clobber_abi("C")) };
        assert_eq!(peek.call(guest, ()).unwrap(), 0);
    });
}

#[test]
fn only_whole_pages_of_data_are_given_back() {
    at_both_bases(&GUEST, &roomy(), |mut guest| {
        let (code, pages) = (add_constant(&mut guest, 1, 0).unwrap(), guest.map_data(8192, true).unwrap());
        let others = [Ptr::<u8>::new(0), Ptr::new(code.offset()), pages.ptr().at(1), Ptr::new(u64::MAX - 4095)];
        assert!(others.into_iter().all(|place| guest.unmap_data(place.slice(4096)).is_err()));
        guest.unmap_data(pages).unwrap();
        assert!(guest.read(pages.ptr()).is_err());
        assert_eq!(code.call(&mut guest, ()).unwrap(), 1);
    });
}

#[test]
fn a_reset_removes_what_the_template_does_not_have() {
    at_both_bases(&GUEST, &roomy(), |mut guest| {
        let (room, old) = (guest.free_room(), add_constant(&mut guest, 1, 200).unwrap());
        let constants = guest.map_data(1, false).unwrap().ptr();
        guest.write_constants(constants, &[9]).unwrap();
        let template = guest.snapshot().unwrap();
        guest.reset().unwrap();
        assert_eq!((guest.free_room().ptr().offset(), guest.free_room().len()), (room.ptr().offset(), room.len()));
        assert!(matches!(old.call(&mut guest, ()), Err(Error::Foreign(_))));
        let (old, constants) = (Func::<(), u32>::at(old.offset()), Ptr::<u8>::new(constants.offset()));
        assert!(matches!(old.call(&mut guest, ()), Err(Error::BadFunction(_))));
        assert!(guest.read(Ptr::<u8>::new(old.offset())).is_err() && guest.read(constants).is_err());
        assert_eq!(add_constant(&mut guest, 2, 0).unwrap().call(&mut guest, ()).unwrap(), 2);

        let mut copy = template.instantiate().unwrap();
        for _ in 0..2 {
            assert_eq!((old.call(&mut copy, ()).unwrap(), copy.read(constants).unwrap()), (1, 9));
            let later = add_constant(&mut copy, 3, 0).unwrap().offset();
            copy.write_constants(constants, &[8]).unwrap();
            assert!(copy.write(constants, 7).is_err());
            copy.reset().unwrap();
            assert_eq!((copy.free_room().ptr().offset(), copy.read(Ptr::new(later)).unwrap()), (later, HLT));
        }
    });
}

#[test]
fn parent_and_child_of_a_fork_add_code_apart() {
    in_each_form(&roomy(), |guest| {
        add_constant(guest, 1, 0).unwrap();
        let next = guest.free_room().ptr();
        assert_eq!(in_child(|| add_constant(guest, 2, 0).and_then(|added| added.call(guest, ())).unwrap_or(0)), 2);
        assert_eq!(guest.read(next).unwrap(), HLT);
    });
}

#[test]
fn an_instance_recovers_with_its_code_and_memory() {
    in_each_form(&roomy(), |guest| {
        let (function, word) = (add_constant(guest, 1, 0).unwrap(), guest.alloc_value(5).unwrap());
        let (spin, canceller) = (Func::<(), ()>::from(add(guest, "1: jmp 1b")), guest.canceller());
        let timer = std::thread::spawn(move || (std::thread::sleep(Duration::from_millis(5)), canceller.cancel()));
        assert_eq!(trap_kind(spin.call(guest, ())), TrapKind::Cancelled);
        timer.join().unwrap();
        assert!(matches!(add_constant(guest, 2, 0), Err(Error::Poisoned)));
        guest.recover().unwrap();
        assert_eq!((function.call(guest, ()).unwrap(), guest.read(word.ptr()).unwrap()), (1, 5));
    });
}

#[test]
fn after_a_refusal_by_the_kernel_nothing_runs_until_the_code_is_mapped_anew() {
    let mut guest = Instance::new(&GUEST, &roomy()).unwrap();
    let first = add_constant(&mut guest, 1, 0).unwrap();
    let is_contained = |guest: &mut Instance| {
        // Two pages can be made writable, but the third, which is taken away, cannot.
        // SAFETY: nothing uses that page, and this process ends before anything else is mapped.
        unsafe { libc::munmap((guest.base() + first.offset() + 2 * PAGE) as _, 1) };
        let was_stopped = add_constant(guest, 2, 300).is_err() && matches!(first.call(guest, ()), Err(Error::Poisoned));
        let is_whole = guest.recover().is_ok()
            && [0, PAGE].iter().all(|page| guest.write(Ptr::new(first.offset() + page), 0_u8).is_err());
        was_stopped && is_whole && first.call(guest, ()).is_ok_and(|number| number == 1)
    };
    assert_eq!(in_child(|| is_contained(&mut guest).into()), 1);
}
