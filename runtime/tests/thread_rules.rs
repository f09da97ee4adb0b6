//! Fast returns, and what must change before anything else can write an instance's memory.

mod common;

use common::{assemble, at_both_bases, linux, trap_kind};
use halite_runtime::{Config, Error, Guest, Instance, Module, Ptr, TrapKind};
use halite_verifier::layout::*;
use libc::*;
use std::os::unix::fs::FileExt;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{LazyLock, mpsc};
use std::time::Duration;

static GUEST: LazyLock<Module> = LazyLock::new(|| {
    let source = r#"
function nothing
    return
function thread_pointer
    mov %gs:0x1e000, %rax
    return
function pointer_after_callback
    direct_call host
    jmp thread_pointer
linux_function
# Starts a thread that runs the function %edi on the stack %esi.
function spawn
    mov %edi, %r9d
    mov $0x10f00, %edi
    mov $56, %eax
    system_call
    test %eax, %eax
    jnz nothing
    jump r9, r9d
function call_host_and_spin
    direct_call host
1:  jmp 1b
function exit_thread
    mov $60, %eax
    system_call
    hlt
# Returns from %edi calls, while the word at %esi names its return slot.
function return_often
    lea -8(%rsp), %eax
    mov %eax, %gs:(%esi)
1:  direct_call nothing
function after_call
    dec %edi
    jnz 1b
    return
"#;
    assemble(source, &["host"])
});

fn config() -> Config {
    Config::new().import("host", |_, (): ()| Ok(()))
}

fn code<const N: usize>(guest: &Guest, name: &str) -> [u8; N] {
    guest.read(Ptr::new(GUEST.export(name).unwrap())).unwrap()
}

/// Whether the mapped text is one for a lone thread. Each image must have its own patches, and only those.
fn has_lone_image(guest: &Guest) -> bool {
    match (code::<16>(guest, "nothing"), code::<1>(guest, "thread_pointer"), guest.base()) {
        ([0x48, 0x81, 0x24, 0x24, 0xe0, 0xff, 0xff, 0x7f, 0xc3, ..], [0x65], 0) => true,
        ([0x41, 0x5b, .., 0x41, 0x53, 0xc3], [0x65], 1..) => true,
        ([0x41, 0x5b, .., 0x41, 0xff, 0xe3], [0x65], _) => true,
        ([0x41, 0x5b, .., 0x41, 0xff, 0xe3], [0x64], _) => false,
        other => panic!("the wrong image: {other:x?}"),
    }
}

fn spawn(guest: &mut Guest, function: &str) {
    let stack = guest.alloc::<u8>(16 << 10).unwrap().leak().ptr().offset() + (16 << 10);
    assert!(guest.call::<(u64, u64), i32>("spawn", (GUEST.export(function).unwrap(), stack)).unwrap() > 0);
}

fn page_file() -> std::fs::File {
    let file = tempfile::tempfile().unwrap();
    file.write_all_at(&[1; 4096], 0).unwrap();
    file
}

fn map_file(guest: &mut Guest, sharing: i32) -> Ptr<u8> {
    Ptr::new(linux(guest, SYS_mmap, [0, 4096, (PROT_READ | PROT_WRITE) as u64, sharing as u64, 3]) as u64)
}

#[test]
fn each_second_writer_brings_the_threaded_image_and_a_reset_the_first_one() {
    let ways: [fn(&mut Instance); 3] = [
        |guest| drop(guest.share().unwrap()),
        |guest| spawn(guest, "exit_thread"),
        |guest| assert_eq!(map_file(guest, MAP_SHARED).offset() % 4096, 0),
    ];
    at_both_bases(&GUEST, &config().descriptor(3, page_file()), |mut guest| {
        for way in ways {
            assert!(has_lone_image(&guest));
            way(&mut guest);
            assert!(!has_lone_image(&guest) && guest.is_threaded());
            guest.reset().unwrap();
        }
    });
}

#[test]
fn the_image_for_base_zero_runs_nowhere_else() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let text = "function nothing\nreturn";
    std::fs::write(&file, common::assemble_bytes(text, &[])).unwrap();
    let _turn = common::zero_base_turn();
    let config = Config::new().zero_base(true).return_by_jump(false);
    let module = Module::open_for(file.path(), &config).unwrap();
    // The second asks for base zero too, and finds it taken.
    let guests = [(); 2].map(|()| Instance::new(&module, &config).unwrap());
    for (mut guest, is_at_zero) in guests.into_iter().zip([true, false]) {
        assert_eq!(guest.base() == 0, is_at_zero);
        assert_eq!(guest.read(Ptr::<u8>::new(module.export("nothing").unwrap())).unwrap() == 0x48, is_at_zero);
        guest.call::<(), ()>("nothing", ()).unwrap();
    }
}

#[test]
fn each_instance_of_a_module_has_its_own_kind_of_return() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let text = "function outer\n.nops 22\n.byte 0x0f,0x1f,0x44,0,1\ncall inner\nreturn\nfunction inner\nreturn";
    std::fs::write(&file, common::assemble_bytes(text, &[])).unwrap();
    for first in [false, true] {
        let module = Module::open_for(file.path(), &Config::new().return_by_jump(first)).unwrap();
        for (by_jump, branches) in [(false, [0xe8, 0xc3]), (true, [0xe9, 0xe3])] {
            let mut guest = Instance::new(&module, &Config::new().return_by_jump(by_jump)).unwrap();
            let byte = |offset| guest.read(Ptr::<u8>::new(module.export("outer").unwrap() + offset)).unwrap();
            assert_eq!([27, 47].map(byte), branches);
            guest.call::<(), ()>("outer", ()).unwrap();
        }
    }
}

#[test]
fn by_default_returns_jump_only_on_zen_5() {
    let processor = std::fs::read_to_string("/proc/cpuinfo").unwrap();
    let is_zen_5 = processor.contains("AuthenticAMD") && processor.contains("cpu family\t: 26\n");
    for lead in [".byte 0x0f,0x1f,0x44,0,1", ".nops 5"] {
        let module = assemble(&format!("function outer\n.nops 22\n{lead}\ncall outer\nreturn"), &[]);
        let guest = Instance::new(&module, &Config::new()).unwrap();
        let last = guest.read(Ptr::<u8>::new(module.export("outer").unwrap() + 47)).unwrap();
        assert_eq!(last != 0xc3, is_zen_5, "{lead}");
    }
}

#[test]
fn the_image_changes_under_an_activation_that_waits_in_a_host_call() {
    let config = Config::new().import("host", |guest, (): ()| {
        spawn(guest, "exit_thread");
        Ok(())
    });
    at_both_bases(&GUEST, &config, |mut guest| {
        let pointer = guest.call::<(), u64>("thread_pointer", ()).unwrap();
        assert_eq!(guest.call::<(), u64>("pointer_after_callback", ()).unwrap(), pointer);
        assert!(!has_lone_image(&guest));
    });
}

#[test]
fn a_private_mapping_is_a_copy() {
    let file = page_file();
    at_both_bases(&GUEST, &config().descriptor(3, file.try_clone().unwrap()), |mut guest| {
        file.write_all_at(&[1], 0).unwrap();
        let page = map_file(&mut guest, MAP_PRIVATE);
        file.write_all_at(&[2], 0).unwrap();
        assert_eq!(guest.read(page).unwrap(), 1);
        assert!(has_lone_image(&guest));
    });
}

#[test]
fn the_thread_pointer_is_an_offset_and_survives_a_nested_instance() {
    let config = Config::new().import("host", |_, (): ()| {
        let mut inner = Instance::new(&GUEST, &config())?.share()?;
        assert_eq!(linux(&mut inner, SYS_arch_prctl, [0x1002, 0x1234, 0, 0, 0]), 0);
        assert_eq!(inner.call::<(), u64>("thread_pointer", ())?, 0x1234);
        Ok(())
    });
    at_both_bases(&GUEST, &config, |mut guest| {
        let mut other = guest.share().unwrap();
        assert_eq!(linux(&mut guest, SYS_arch_prctl, [0x1002, 1 << 40, 0, 0, 0]), -i64::from(EPERM));
        let [own, others] = [&mut guest, &mut other].map(|each| each.call::<(), u64>("thread_pointer", ()).unwrap());
        assert!(own != others && own.max(others) < REGION_SIZE);
        assert_eq!(guest.call::<(), u64>("pointer_after_callback", ()).unwrap(), own);
    });
}

/// Runs `work` while another host thread repeats `meddle` in the same sandbox.
fn while_meddling(guest: &mut Instance, meddle: impl Fn(&mut Instance) + Sync, work: impl FnOnce(&mut Instance)) {
    let (mut other, is_over) = (guest.share().unwrap(), AtomicBool::new(false));
    let (has_begun, wait) = mpsc::channel();
    std::thread::scope(|scope| {
        scope.spawn(|| {
            has_begun.send(()).unwrap();
            while !is_over.load(SeqCst) {
                meddle(&mut other);
            }
        });
        wait.recv().unwrap();
        let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| work(guest)));
        is_over.store(true, SeqCst);
        outcome.unwrap();
    });
}

#[test]
fn a_racing_write_to_the_return_slot_is_masked() {
    // Once masked, this is the true return address. Unmasked, it is not even canonical.
    let forged = 0xdead << 48 | (GUEST.export("after_call").unwrap() + 3);
    at_both_bases(&GUEST, &config(), |mut guest| {
        let slot = guest.alloc::<u32>(1).unwrap().leak().ptr();
        let meddle = |other: &mut Instance| _ = other.write(Ptr::new(other.read(slot).unwrap().into()), forged);
        while_meddling(&mut guest, meddle, |guest| guest.call("return_often", (5_000_000, slot)).unwrap());
    });
}

#[test]
fn munmap_may_race_with_system_calls() {
    const AT: u64 = 0x4000_0000;
    let is_mapped = |address: u64| {
        // SAFETY: an asynchronous `msync` only checks that the page is mapped.
        unsafe { msync(address as *mut _, 4096, MS_ASYNC) == 0 }
    };
    at_both_bases(&GUEST, &config().descriptor(3, page_file()), |mut guest| {
        let meddle = |other: &mut Instance| {
            let flags = (MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED) as u64;
            assert_eq!(linux(other, SYS_mmap, [AT, 4096, 3, flags, 0]), AT as i64);
            std::thread::yield_now();
            assert_eq!(linux(other, SYS_munmap, [AT, 4096, 0, 0, 0]), 0);
            std::thread::yield_now();
        };
        while_meddling(&mut guest, meddle, |guest| {
            let (mut worked, mut faulted) = (0, 0);
            while worked < 200 || faulted < 200 {
                for (number, arguments) in [
                    (SYS_pread64, [3, AT, 4096, 0, 0]),
                    (SYS_fstat, [3, AT, 0, 0, 0]),
                    (SYS_uname, [AT, 0, 0, 0, 0]),
                    (SYS_getrandom, [AT, 256, 0, 0, 0]),
                ] {
                    match linux(guest, number, arguments) {
                        0.. => worked += 1,
                        error if error == -i64::from(EFAULT) => faulted += 1,
                        error => panic!("call {number} failed with {error}"),
                    }
                    assert!(is_mapped(guest.base() + AT), "a hole, which the host could reuse");
                }
            }
        });
    });
}

#[test]
fn a_threaded_guest_runs_with_asynchronous_signals_blocked() {
    let blocked = |thread: i32| {
        let status = std::fs::read_to_string(format!("/proc/self/task/{thread}/status")).unwrap();
        let mask = status.lines().find_map(|line| line.strip_prefix("SigBlk:\t")).unwrap();
        u64::from_str_radix(mask, 16).unwrap()
    };
    // 32 is glibc's own, for cancellation. 33 stays open, since `setuid` waits until every thread has taken it.
    let wanted = [SIGINT, SIGALRM, SIGUSR1, SIGPROF, 32, 64].map(|signal| 1 << (signal - 1)).iter().sum::<u64>();
    at_both_bases(&GUEST, &config(), |mut guest| {
        // SAFETY: this only reads the thread's id.
        let (_other, canceller, id) = (guest.share().unwrap(), guest.canceller(), unsafe { gettid() });
        let before = blocked(id);
        std::thread::scope(|scope| {
            let watcher = scope.spawn(|| {
                let pause = || std::thread::sleep(Duration::from_millis(1));
                let is_blocked = |mask| mask & wanted == wanted && mask & (1 << (SIGSEGV - 1) | 1 << 32) == 0;
                let was_seen = (0..10_000).inspect(|_| pause()).any(|_| is_blocked(blocked(id)));
                canceller.cancel();
                was_seen
            });
            assert_eq!(trap_kind(guest.call::<(), ()>("call_host_and_spin", ())), TrapKind::Cancelled);
            assert!(watcher.join().unwrap());
        });
        assert_eq!(blocked(id), before);
    });
}

#[test]
fn a_thread_that_exits_inside_a_nested_call_can_still_be_stopped() {
    let (has_called, called) = mpsc::channel();
    let config = Config::new().import("host", move |guest, (): ()| {
        let _ = guest.call::<(), ()>("exit_thread", ());
        has_called.send(()).unwrap();
        Ok(())
    });
    let (has_dropped, dropped) = mpsc::channel();
    std::thread::spawn(move || {
        let mut guest = Instance::new(&GUEST, &config).unwrap();
        // The new thread may stop the sandbox before this call returns.
        let stack = guest.alloc::<u8>(16 << 10).unwrap().leak().ptr().offset() + (16 << 10);
        let _ = guest.call::<(u64, u64), i32>("spawn", (GUEST.export("call_host_and_spin").unwrap(), stack));
        called.recv().unwrap();
        drop(guest);
        has_dropped.send(()).unwrap();
    });
    dropped.recv_timeout(Duration::from_secs(20)).expect("dropping the instance ends its threads");
}

#[test]
fn entry_from_a_signal_handler_is_refused() {
    thread_local!(static WAITING: std::cell::RefCell<Option<Instance>> = const { std::cell::RefCell::new(None) });
    static WAS_REFUSED: AtomicBool = AtomicBool::new(false);
    extern "C" fn enter(_: i32) {
        let result = WAITING.with_borrow_mut(|guest| guest.as_mut().unwrap().call::<(), ()>("nothing", ()));
        WAS_REFUSED.store(matches!(result, Err(Error::Usage(_))), SeqCst);
    }
    at_both_bases(&GUEST, &config(), |mut guest| {
        guest.call::<(), ()>("nothing", ()).unwrap();
        WAITING.set(Some(guest));
        // SAFETY: the signal is synchronous, so the handler interrupts nothing.
        unsafe {
            signal(SIGUSR2, enter as *const () as usize);
            raise(SIGUSR2);
        }
        assert!(WAS_REFUSED.swap(false, SeqCst));
        WAITING.take().unwrap().call::<(), ()>("nothing", ()).unwrap();
    });
}

#[test]
fn an_append_only_descriptor_loses_nothing() {
    let log = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&log, "history").unwrap();
    let file = std::fs::File::options().append(true).open(&log).unwrap();
    at_both_bases(&GUEST, &config().descriptor(3, file), |mut guest| {
        let punch = (FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE) as u64;
        linux(&mut guest, SYS_fcntl, [3, F_SETFL as u64, 0, 0, 0]);
        linux(&mut guest, SYS_pwrite64, [3, TEXT_START.into(), 1, 0, 0]);
        linux(&mut guest, SYS_fallocate, [3, punch, 0, 4096, 0]);
        linux(&mut guest, SYS_ftruncate, [3, 0, 0, 0, 0]);
        assert!(std::fs::read(&log).unwrap().starts_with(b"history"));
    });
}

#[test]
fn every_page_stays_reserved_and_none_is_writable_and_executable() {
    at_both_bases(&GUEST, &config(), |mut guest| {
        let page = linux(&mut guest, SYS_mmap, [0, 3 * 4096, 3, (MAP_PRIVATE | MAP_ANONYMOUS) as u64, 0]) as u64;
        assert_eq!(linux(&mut guest, SYS_munmap, [page + 4096, 4096, 0, 0, 0]), 0);
        assert_eq!(linux(&mut guest, SYS_mprotect, [page, 4096, 7, 0, 0]), -i64::from(EPERM));
        assert_eq!(linux(&mut guest, SYS_rseq, [page, 32, 0, 0, 0]), -i64::from(ENOSYS));

        // Nothing can be mapped in the lowest pages of the process.
        let (base, guard) = (guest.base(), u64::from(GUARD_SIZE));
        let mut covered = base.checked_sub(guard).unwrap_or(guard);
        let text = u64::from(TEXT_START)..u64::from(TEXT_START + PAGE_SIZE);
        for line in std::fs::read_to_string("/proc/self/maps").unwrap().lines() {
            let fields: Vec<_> = line.splitn(3, ' ').collect();
            let (start, end) = fields[0].split_once('-').unwrap();
            let [start, end] = [start, end].map(|address| u64::from_str_radix(address, 16).unwrap());
            if end <= covered || covered >= base + REGION_SIZE + guard {
                continue;
            }
            assert!(start <= covered, "a hole before {line}");
            covered = end;
            let offsets = start.wrapping_sub(base)..end.wrapping_sub(base);
            let is_inside = start >= base + guard && end <= base + REGION_SIZE - guard;
            match &fields[1][..3] {
                "---" => {}
                "r-x" => assert!(offsets == text || offsets == (TRAMPOLINE_START.into()..TRAMPOLINE_END.into())),
                "r--" => assert!(is_inside, "{line}"),
                "rw-" => assert!(is_inside && offsets.start >= text.end, "{line}"),
                _ => panic!("{line}"),
            }
        }
        assert!(covered >= base + REGION_SIZE + guard);
    });
}
