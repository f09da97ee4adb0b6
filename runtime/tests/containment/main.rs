//! Hand-written guests that misbehave, beside host memory that must not change.

mod added;
#[path = "../common/mod.rs"]
mod common;
mod interruptions;

use common::{assemble, at_both_bases, however_slow, linux, trap_kind};
use halite_runtime::{Config, Error, Instance, Module, Ptr, TrapKind};
use halite_verifier::layout::*;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::Duration;

static GUEST: LazyLock<Module> = LazyLock::new(|| {
    let source = r#"
function store
    mov %rsi, %gs:(%edi)
    return
function fill
    mov %rsi, %rcx
    mov $0x41, %al
    .bundle_lock
    mov %edi, %edi
    add base(%rip), %rdi
    rep stosb
    .bundle_unlock
    return
function return_to
    mov %rdi, (%rsp)
    return
function recurse
    push %rbp
    direct_call recurse
function spin
    jmp spin
function divide
    xor %edx, %edx
    div %edi
    return
function undefined
    ud2
function enter_with_stack
    mov %rsi, %r10
    switch_stack
    jump rdi, edi
linux_function
function seven
    mov $7, %eax
    return
"#;
    assemble(source, &["nothing"])
});

const CANARY: u64 = 0x5afe_5afe_5afe_5afe;
static STATIC_CANARY: AtomicU64 = AtomicU64::new(CANARY);

fn config() -> Config {
    Config::new().import("nothing", |_, (): ()| Ok(()))
}

/// Checks that `guest` refuses calls, and works again after a reset.
fn revive(guest: &mut Instance) {
    assert!(matches!(guest.call::<(), i32>("seven", ()), Err(Error::Poisoned)));
    guest.reset().unwrap();
    assert_eq!(guest.call::<(), i32>("seven", ()).unwrap(), 7);
}

#[test]
fn wild_writes_miss_the_host_and_the_neighbours() {
    at_both_bases(&GUEST, &config(), |mut guest| {
        let (on_stack, on_heap) = (AtomicU64::new(CANARY), Box::new(AtomicU64::new(CANARY)));
        let neighbour = Instance::new(&GUEST, &config()).unwrap();
        let word = neighbour.alloc_value(CANARY).unwrap();
        let canaries = [&on_stack, &*on_heap, &STATIC_CANARY];
        let host = canaries.map(|canary| canary.as_ptr() as u64);
        for address in host.into_iter().chain([neighbour.base() + word.ptr().offset()]) {
            for target in [address, address.wrapping_sub(guest.base())] {
                for (name, value) in [("store", 0), ("fill", 8)] {
                    if guest.call::<(u64, u64), ()>(name, (target, value)).is_err() {
                        revive(&mut guest);
                    }
                }
            }
        }
        // From the last writable byte onwards, towards the next sandbox.
        let last = REGION_SIZE - u64::from(GUARD_SIZE) - 1;
        let trap = guest.call::<(u64, u64), ()>("fill", (last, u64::MAX >> 20)).unwrap_err();
        assert_eq!(trap.trap().unwrap().accessed(), Some(last as u32 + 1));
        assert_eq!(canaries.map(|canary| canary.load(SeqCst)), [CANARY; 3]);
        assert_eq!(neighbour.read(word.ptr()).unwrap(), CANARY);
    });
}

#[test]
fn nothing_writes_the_guards_trampolines_words_or_text() {
    at_both_bases(&GUEST, &config(), |mut guest| {
        let constants = TEXT_START + PAGE_SIZE;
        for address in [0, TRAMPOLINE_START, THREAD_POINTER_WORD, BASE_WORD, TEXT_START, constants, 0xffff_f000] {
            let (page, pointer) = (u64::from(address), Ptr::<[u8; 32]>::new(address.into()));
            let before = guest.read(pointer).ok();
            let fixed = (libc::MAP_FIXED | libc::MAP_PRIVATE | libc::MAP_ANONYMOUS) as u64;
            for (call, arguments) in [
                (libc::SYS_mprotect, [page, 4096, 3, 0, 0]),
                (libc::SYS_munmap, [page, 4096, 0, 0, 0]),
                (libc::SYS_madvise, [page, 4096, libc::MADV_DONTNEED as u64, 0, 0]),
                (libc::SYS_mmap, [page, 4096, 3, fixed, 0]),
                (libc::SYS_mremap, [page, 4096, 8192, 1, 0]),
                (libc::SYS_getrandom, [page, 32, 0, 0, 0]),
            ] {
                assert!(linux(&mut guest, call, arguments) < 0, "call {call} on {page:#x}");
            }
            assert!(matches!(guest.write(pointer, [1; 32]), Err(Error::Access { .. })));
            let error = guest.call::<(u64, u64), ()>("store", (page, 1)).unwrap_err();
            let trap = error.trap().unwrap();
            assert_eq!((trap.kind(), trap.accessed()), (TrapKind::MemoryAccess, Some(address)));
            assert_eq!(trap.function().as_deref(), Some("store"));
            assert_eq!(guest.read(pointer).ok(), before);
            revive(&mut guest);
        }
    });
}

#[test]
fn a_forged_return_address_stays_inside() {
    extern "C" fn host_function() {
        STATIC_CANARY.store(0, SeqCst);
    }
    at_both_bases(&GUEST, &config(), |mut guest| {
        let data = guest.alloc_slice(&[0x90_u8; 64]).unwrap().ptr().offset();
        for target in [host_function as *const () as u64, 0, data, u64::MAX] {
            assert!(guest.call::<u64, ()>("return_to", target).unwrap_err().trap().is_some());
            revive(&mut guest);
        }
        assert_eq!(STATIC_CANARY.load(SeqCst), CANARY);
    });
}

#[test]
fn faults_have_their_kinds() {
    however_slow(|timeout| {
        at_both_bases(&GUEST, &config().timeout(timeout), |mut guest| {
            for (name, kind) in [
                ("recurse", TrapKind::StackOverflow),
                ("spin", TrapKind::Timeout),
                ("divide", TrapKind::Arithmetic),
                ("undefined", TrapKind::IllegalInstruction),
            ] {
                let error = guest.call::<u32, ()>(name, 0).unwrap_err();
                let trap = error.trap().unwrap();
                assert_eq!((trap.kind(), trap.function().as_deref()), (kind, Some(name)));
                revive(&mut guest);
            }
        });
    });
}

#[test]
fn every_slot_can_be_jumped_to_with_any_stack() {
    at_both_bases(&GUEST, &config(), |mut guest| {
        for slot in (TRAMPOLINE_START..FIRST_IMPORT_SLOT + 64).step_by(32).chain([TRAMPOLINE_END - 32, BASE_WORD]) {
            for stack in [0, BASE_WORD, TEXT_START, 0xfffe_fff0, u32::MAX] {
                // One slot is the way back to the host, whatever the stack.
                match guest.call::<(u32, u32), ()>("enter_with_stack", (slot, stack)) {
                    Ok(()) => assert_eq!(slot, TRAMPOLINE_START + 5 * BUNDLE_SIZE),
                    Err(error) => assert!(error.trap().is_some(), "{slot:#x}: {error}"),
                }
                guest.reset().unwrap();
            }
        }
    });
}

#[test]
fn a_timeout_ends_a_blocked_system_call() {
    at_both_bases(&GUEST, &config().timeout(Duration::from_millis(50)), |mut guest| {
        let word = guest.alloc::<u32>(1).unwrap().ptr().offset();
        let wait = (libc::SYS_futex, word, libc::FUTEX_WAIT, 0, 0, 0);
        assert_eq!(trap_kind(guest.call::<_, i64>("linux", wait)), TrapKind::Timeout);
        guest.reset().unwrap();
        assert_eq!(trap_kind(guest.call::<_, i64>("linux", libc::SYS_pause)), TrapKind::Timeout);
    });
}

#[test]
fn nothing_is_granted_by_default() {
    at_both_bases(&GUEST, &config(), |mut guest| {
        let path = guest.alloc_c_string("/etc/passwd").unwrap();
        let (path, anonymous) = (path.ptr().offset(), (libc::MAP_PRIVATE | libc::MAP_ANONYMOUS) as u64);
        for (call, arguments, errno) in [
            (libc::SYS_write, [1, path, 1, 0, 0], libc::EBADF),
            (libc::SYS_open, [path, 0, 0, 0, 0], libc::ENOENT),
            (libc::SYS_socket, [libc::AF_UNIX as u64, 1, 0, 0, 0], libc::EPERM),
            (libc::SYS_clone, [libc::SIGCHLD as u64, 0, 0, 0, 0], libc::EPERM),
            (libc::SYS_execve, [path, 0, 0, 0, 0], libc::EPERM),
            (libc::SYS_mmap, [0, 4096, 5, anonymous, 0], libc::EPERM),
            (libc::SYS_mprotect, [path & !4095, 4096, 7, 0, 0], libc::EPERM),
            (libc::SYS_rseq, [path, 32, 0, 0, 0], libc::ENOSYS),
            (libc::SYS_arch_prctl, [0x1001, 0, 0, 0, 0], libc::EINVAL),
            (libc::SYS_kill, [1, 0, 0, 0, 0], libc::EPERM),
        ] {
            assert_eq!(linux(&mut guest, call, arguments), -i64::from(errno), "call {call}");
        }
    });
}
