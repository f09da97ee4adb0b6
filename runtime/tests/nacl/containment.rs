//! Guests that misbehave.

use crate::common::{however_slow, trap_kind};
use crate::*;
use halite_runtime::{Error, TrapKind, confine_process};
use halite_verifier::layout::*;
use std::arch::asm;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::time::Duration;

/// Whether `%cs`, `%ss`, `%ds` and `%es` are null or the kernel's own, and so none is a guest's.
fn has_host_segments() -> bool {
    let (cs, ss, ds, es): (u32, u32, u32, u32);
    // SAFETY: these only read registers.
    unsafe {
        asm!("mov {:e}, cs", "mov {:e}, ss", "mov {:e}, ds", "mov {:e}, es", out(reg) cs, out(reg) ss, out(reg) ds, out(reg) es);
    }
    (cs, ss) == (0x33, 0x2b) && [ds, es].iter().all(|selector| [0, 0x2b].contains(selector))
}

#[test]
fn faults_and_timeouts_have_their_kinds_and_leave_the_hosts_segments() {
    however_slow(|timeout| {
        let config = config().timeout(timeout);
        on_both_targets(&config, |mut guest| {
            for (name, argument, kind) in [
                ("store", 0, TrapKind::MemoryAccess),
                ("store", TEXT_START, TrapKind::MemoryAccess),
                ("store", TRAMPOLINE_START, TrapKind::MemoryAccess),
                ("divide", 0, TrapKind::Arithmetic),
                ("recurse", 0, TrapKind::StackOverflow),
                ("halt", 0, TrapKind::Protection),
                ("spin", 0, TrapKind::Timeout),
            ] {
                let error = guest.call::<_, ()>(name, argument).unwrap_err();
                let (trap, start) = (error.trap().unwrap(), guest.module().export(name).unwrap() as u32);
                assert!(has_host_segments());
                assert_eq!(trap.kind(), kind, "{name}");
                assert!((start..start + BUNDLE_SIZE).contains(&trap.address().unwrap_or(0)), "{trap}");
                assert!(name != "store" || trap.accessed() == Some(argument), "{trap}");
                guest.reset().unwrap();
                assert_works(&mut guest);
            }
        });
    });
}

#[test]
fn only_the_text_and_the_slots_are_executable() {
    on_both_targets(&config(), |mut guest| {
        let buffer = guest.alloc::<u8>(64).unwrap().ptr().offset() as u32 & !(BUNDLE_SIZE - 1);
        for address in [0, BASE_WORD, 0x2_2000, 0x3_0000, DATA.offset() as u32, buffer] {
            let error = guest.call::<_, ()>("enter_with_stack", (address, 0)).unwrap_err();
            assert_eq!(
                error.trap().map(|trap| (trap.address(), trap.accessed())),
                Some((Some(address), Some(address)))
            );
            guest.reset().unwrap();
        }
    });
}

#[test]
fn host_functions_and_returns_have_the_hosts_segments() {
    on_nacl32(&Config::new().import("host", |_, (): ()| Ok(has_host_segments())), |mut guest| {
        assert!(guest.call::<(), bool>("forward", ()).unwrap() && has_host_segments());
    });
}

#[test]
fn a_segment_ends_where_its_sandbox_does() {
    let _turn = nacl32_turn();
    let [mut guest, neighbour] = [(); 2].map(|()| Instance::new(&NACL32, &config()).unwrap());
    let distance = neighbour.base().wrapping_sub(guest.base()) as u32;
    let (theirs, their_code) = (distance + DATA.offset() as u32, distance + TEXT_START);
    for (name, arguments) in [
        ("store", (theirs, 1)),
        ("store", (NACL32_REGION_SIZE, 1)),
        ("fill", (theirs, 0)),
        ("enter_with_stack", (their_code, DATA.offset() as u32 + 64)),
        ("enter_with_stack", (guest.module().export("recurse").unwrap() as u32, theirs + 4)),
        ("thread_pointer", (0, 0)),
    ] {
        assert_eq!(trap_kind(guest.call::<_, ()>(name, arguments)), TrapKind::Protection, "{name}");
        guest.reset().unwrap();
    }
    assert_eq!(neighbour.read(DATA).unwrap(), 0);
}

#[test]
fn at_base_zero_all_that_the_code_segment_spans_is_reserved() {
    let _turn = nacl32_turn();
    let mut guest = Instance::new(&NACL32, &config().zero_base(true)).unwrap();
    assert_eq!(guest.base(), 0);
    let error = Instance::new(&NACL32, &config()).unwrap_err();
    assert!(error.to_string().contains("base zero"), "{error}");
    for address in [NACL32_REGION_SIZE, 1 << 31, u32::MAX - (PAGE_SIZE - 1)] {
        let (place, flags) =
            (address as usize as *mut _, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_FIXED_NOREPLACE);
        // SAFETY: this flag replaces nothing.
        assert_eq!(unsafe { libc::mmap(place, 1, libc::PROT_NONE, flags, -1, 0) }, libc::MAP_FAILED);
        assert_eq!(trap_kind(guest.call::<_, ()>("enter_with_stack", (address, 0))), TrapKind::MemoryAccess);
        guest.reset().unwrap();
        assert_eq!(trap_kind(guest.call::<_, ()>("store", (address, 0))), TrapKind::Protection);
        guest.reset().unwrap();
    }
}

#[test]
fn the_guards_of_nacl64_hold_its_furthest_accesses() {
    let mut guest = Instance::new(&NACL64, &config()).unwrap();
    let maps = std::fs::read_to_string("/proc/self/maps").unwrap();
    for start in [guest.base() - NACL64_GUARD_SIZE, guest.base() + REGION_SIZE] {
        assert!(maps.contains(&format!("{start:x}-{:x} ---p", start + NACL64_GUARD_SIZE)), "{maps}");
    }
    for name in ["store_far_above", "store_far_below"] {
        assert_eq!(trap_kind(guest.call::<(), ()>(name, ())), TrapKind::MemoryAccess);
        guest.reset().unwrap();
    }
}

#[test]
fn every_slot_can_be_jumped_to_with_any_stack() {
    however_slow(|timeout| {
        on_both_targets(&config().timeout(timeout), |mut guest| {
            for slot in (TRAMPOLINE_START..NACL_FIRST_IMPORT_SLOT + 64).step_by(BUNDLE_SIZE as usize) {
                for stack in [0, DATA.offset() as u32 + 64, u32::MAX - 3] {
                    let result = guest.call::<_, ()>("enter_with_stack", (slot, stack));
                    assert!(matches!(result, Ok(()) | Err(Error::Trap(_) | Error::Exit(_))), "{slot:#x}: {result:?}");
                    assert!(has_host_segments());
                    guest.reset().unwrap();
                }
            }
            assert_works(&mut guest);
        });
    });
}

#[test]
fn springboards_and_gates_start_with_hlt() {
    on_both_targets(&config(), |guest| {
        for number in [3, 4, 6, 7, 244, 245, 246] {
            assert_eq!(guest.read(Ptr::<u8>::new((TRAMPOLINE_START + number * BUNDLE_SIZE).into())).unwrap(), 0xf4);
        }
    });
}

#[test]
fn a_return_address_given_to_a_slot_is_masked() {
    let floats = Config::new().import("host", |_, (): ()| Ok(0.0));
    for config in [config(), floats] {
        on_both_targets(&config, |mut guest| {
            let forged = guest.module().export("seven").unwrap() as u32 + 5;
            for slot in [TRAMPOLINE_START + BUNDLE_SIZE, NACL_FIRST_IMPORT_SLOT] {
                assert_eq!(guest.call::<_, i32>("return_from_slot_to", (slot, forged)).unwrap(), 7);
            }
        });
    }
}

#[test]
fn no_host_register_reaches_the_guest() {
    on_both_targets(&config(), |mut guest| {
        for name in ["look", "look_after_callback"] {
            let seen: Ptr<u64> = guest.call(name, ()).unwrap();
            let is_guests =
                |word: &u64| *word == 0 || [0, guest.base()].iter().any(|base| word.wrapping_sub(*base) < guest.size());
            let words = guest.read_slice(seen.slice(15)).unwrap();
            assert!(words.iter().all(is_guests), "{name}: {words:x?}");
        }
    });
}

#[test]
fn signals_may_arrive_anywhere_in_a_crossing() {
    static RECEIVED: AtomicU64 = AtomicU64::new(0);
    extern "C" fn count(_: i32) {
        RECEIVED.fetch_add(1, SeqCst);
    }
    on_both_targets(&config(), |mut guest| {
        // SAFETY: the handler is async-signal-safe, and the other call only names the thread.
        let (_, target) = unsafe { (libc::signal(libc::SIGUSR1, count as *const () as usize), libc::pthread_self()) };
        let (enough, is_over) = (RECEIVED.load(SeqCst) + 2000, AtomicBool::new(false));
        let is_sound = std::thread::scope(|scope| {
            scope.spawn(|| {
                while !is_over.load(SeqCst) {
                    // SAFETY: the target waits for this thread.
                    unsafe { libc::pthread_kill(target, libc::SIGUSR1) };
                    std::thread::sleep(Duration::from_micros(10));
                }
            });
            let mut rounds = std::iter::repeat(()).take_while(|()| RECEIVED.load(SeqCst) < enough);
            let is_sound = rounds.all(|()| matches!(guest.call("keeps_registers", ()), Ok(0)) && has_host_segments());
            is_over.store(true, SeqCst);
            is_sound
        });
        assert!(is_sound);
    });
}

#[test]
fn a_cancellation_may_arrive_anywhere_in_a_crossing() {
    on_both_targets(&config(), |mut guest| {
        for _ in 0..100 {
            let canceller = guest.canceller();
            let cancelling = std::thread::spawn(move || canceller.cancel());
            let failure = std::iter::repeat_with(|| guest.call::<(), u32>("keeps_registers", ())).find(Result::is_err);
            assert!(trap_kind(failure.unwrap()) == TrapKind::Cancelled && has_host_segments());
            cancelling.join().unwrap();
            guest.reset().unwrap();
        }
    });
}

#[test]
fn a_guest_cannot_point_its_stack_into_the_signal_stack() {
    let _turn = nacl32_turn();
    let (size, flags) = (1 << 17, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_32BIT);
    let with_low_stack = move || {
        let mut guest = Instance::new(&NACL32, &config()).unwrap();
        // SAFETY: the kernel chooses the address, and the stack is unmapped after its thread ends.
        let start = unsafe {
            let ss_sp = libc::mmap(std::ptr::null_mut(), size, libc::PROT_READ | libc::PROT_WRITE, flags, -1, 0);
            let stack = libc::stack_t { ss_sp, ss_flags: 0, ss_size: size };
            assert_eq!(libc::sigaltstack(&stack, std::ptr::null_mut()), 0);
            ss_sp as u32
        };
        // The kernel would find no room below this for a frame, and kill the process.
        let arguments = (guest.module().export("halt").unwrap() as u32, start + 256);
        assert_eq!(trap_kind(guest.call::<_, ()>("enter_with_stack", arguments)), TrapKind::Protection);
        start as usize
    };
    let start = std::thread::spawn(with_low_stack).join().unwrap();
    // SAFETY: as above.
    unsafe { libc::munmap(start as *mut _, size) };
}

#[test]
fn the_limits_of_nacl32_are_named() {
    let _turn = nacl32_turn();
    let results: Vec<_> = (0..16).map(|_| Instance::new(&NACL32, &config())).collect();
    assert!(results[14].is_ok());
    assert!(results[15].as_ref().unwrap_err().to_string().contains("nacl32 sandboxes"));
    drop(results);
    let error = Instance::new(&NACL32, &config().stack_size(256 << 20)).unwrap_err();
    assert!(error.to_string().contains("do not fit"), "{error}");
}

#[test]
fn a_kernel_without_segments_gets_a_clear_error() {
    // The descriptors are written once for a process, so this needs a new one.
    const NAME: &str = "containment::a_kernel_without_segments_gets_a_clear_error";
    if std::env::var_os("HALITE_TEST_CHILD").is_none() {
        let mut child = std::process::Command::new(std::env::current_exe().unwrap());
        let output = child.args(["--exact", NAME]).env("HALITE_TEST_CHILD", "").output().unwrap();
        let text = String::from_utf8_lossy(&output.stdout);
        return assert!(output.status.success() && text.contains("1 passed"), "{text}");
    }
    let file = assemble(Target::Nacl32);
    // The second wall answers `modify_ldt` as such a kernel does.
    assert!(confine_process(&Config::new()).unwrap().seccomp, "this test needs seccomp");
    let error = Module::new(file).unwrap_err();
    assert!(matches!(error, Error::UnfitMachine(_)) && error.to_string().contains("no 32-bit segments"), "{error}");
}
