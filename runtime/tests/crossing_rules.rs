//! What a crossing must restore, and what it must not let through, rule by rule.

mod common;

use common::{assemble, at_both_bases, trap_kind};
use halite_runtime::{Config, Instance, Module, Ptr, TrapKind};
use halite_verifier::layout::*;
use std::arch::asm;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};

static GUEST: LazyLock<Module> = LazyLock::new(|| {
    let source = r#"
    .bss
    .p2align 5
seen: .zero 1024

# Stores all that a guest can see of the processor, and returns where.
.macro record
    .set n, 0
    .irp r, rax, rcx, rdx, rbx, rsp, rbp, rsi, rdi, r8, r9, r10, r11, r12, r13, r14, r15
    mov %\r, seen + 8 * n(%rip)
    .set n, n + 1
    .endr
    .irp n, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15
    vmovdqu %ymm\n, seen + 128 + 32 * \n(%rip)
    .endr
    fnsave seen + 640(%rip)
    mov $seen, %eax
    return
.endm
function look
    record
function look_after_callback
    direct_call host
    record
function look_after_system_call
    mov $39, %eax
    system_call
    record
function look_after_cpuid
    xor %eax, %eax
    mov $1f, %edx
    jmp cpuid_slot
    .p2align 5
1:  record

# Leaves the x87 stack full with an exception pending, and changes every control.
.macro make_mess
    .irp r, rbx, rbp, r12, r13, r14, r15
    mov $-1, %\r
    .endr
    push $0x6040
    ldmxcsr (%rsp)
    .rept 9
    fld1
    .endr
    movw $0x0c40, (%rsp)
    fldcw (%rsp)
    pop %rax
    std
.endm
function mess_and_return
    make_mess
    return
function mess_and_fault
    make_mess
    hlt
function mess_and_call
    make_mess
    direct_call host
    push $0
    stmxcsr (%rsp)
    fnstcw 4(%rsp)
    pop %rax
    return
function mess_and_exit
    make_mess
    mov $231, %eax
    system_call
# Claims an exception is pending although all are masked.
function forge_x87_status
    fnstenv seen(%rip)
    movw $0x80ff, seen + 4(%rip)
    fldenv seen(%rip)
    return

function load
    mov %gs:(%edi), %rax
    return
function load_after_callback
    push %rdi
    direct_call host
    pop %rdi
    jmp load
# Jumps to the import with this return address, and this stack if it is not zero.
function jump_to_host
    push %rdi
    test %esi, %esi
    jz host
    mov %rsi, %r10
    switch_stack
    jmp host
function system_call_returning_to
    mov %rdi, %rcx
    mov $39, %eax
    jmp syscall_slot
# Sets the flags from the same bits of %edi, and returns them as a system call leaves them.
function flags_after_system_call
    test $0x400, %edi
    jz 1f
    std
1:  mov %edi, %eax
    shl $20, %eax
    and $0x80000000, %eax
    add %eax, %eax
    mov %edi, %eax
    mov %al, %ah
    sahf
    mov $39, %eax
    system_call
    pushf
    pop %rax
    return
function seven
    mov $7, %eax
    return

# Counts through callbacks and system calls, then returns how much of the stack below was written.
function busy
    mov %edi, %ebx
1:  direct_call host
    mov $39, %eax
    system_call
    mov $2000, %ecx
2:  dec %ecx
    jnz 2b
    dec %ebx
    jnz 1b
    xor %eax, %eax
    lea -16(%rsp), %edx
    mov $4096, %ecx
3:  or %gs:(%edx), %rax
    sub $8, %edx
    dec %ecx
    jnz 3b
    return
"#;
    assemble(source, &["host"])
});

fn with_host(host: impl Fn() + Send + Sync + 'static) -> Config {
    Config::new().import("host", move |_, (): ()| {
        host();
        Ok(())
    })
}

/// Runs `check` at both bases, with the code for one thread and the threaded code.
fn in_every_setting(config: &Config, mut check: impl FnMut(&mut Instance)) {
    for is_threaded in [false, true] {
        at_both_bases(&GUEST, config, |mut guest| {
            let _other = is_threaded.then(|| guest.share().unwrap());
            check(&mut guest);
        });
    }
}

const SECRET: u64 = 0x5ec2_e75e_c2e7_5ec2;

/// Puts the secret in each register that a call may change, and host addresses in the x87 unit.
fn leave_secrets() {
    // SAFETY: only registers that a call may change are written, and the x87 stack ends up empty.
    unsafe {
        asm!(
            "vpbroadcastq ymm0, [{secret}]",
            ".irp n, 1,2,3,4,5,6,7,8,9,10,11,12,13,14,15", "vmovdqa ymm\\n, ymm0", ".endr",
            ".rept 8", "fild qword ptr [{secret}]", ".endr",
            ".rept 8", "fstp st(0)", ".endr",
            "mov rax, [{secret}]",
            ".irp r, rcx,rdx,rsi,rdi,r8,r9,r10,r11", "mov \\r, rax", ".endr",
            secret = in(reg) &SECRET,
            clobber_abi("C"),
        );
    }
}

#[test]
fn no_host_register_or_address_reaches_the_guest() {
    for name in ["look", "look_after_callback", "look_after_system_call", "look_after_cpuid"] {
        in_every_setting(&with_host(leave_secrets), |guest| {
            let function = guest.func::<(), Ptr<u64>>(name).unwrap();
            leave_secrets();
            let seen = function.call(guest, ()).unwrap();
            let words = guest.read_slice(seen.slice(94)).unwrap();
            let (general, vectors, x87) = (&words[..16], &words[16..80], &words[80..]);
            let is_guests = |word: &u64| *word < REGION_SIZE || word.wrapping_sub(guest.base()) < REGION_SIZE;
            assert!(general.iter().all(is_guests), "{name}: {general:x?}");
            assert!(vectors.iter().all(|&word| word == 0), "{name}: {vectors:x?}");

            let x87: Vec<u8> = x87.iter().flat_map(|word| word.to_le_bytes()).collect();
            let pointers = [12, 20].map(|at| u32::from_le_bytes(x87[at..at + 4].try_into().unwrap()));
            let is_below_text = |pointer: &u32| *pointer < halite_verifier::layout::TEXT_START;
            assert!(pointers.iter().all(is_below_text), "{name}: the last instruction and operand are {pointers:x?}");
            assert!(x87[28..108].chunks(10).all(|register| register[..8] == [0; 8]), "{name}: {x87:x?}");
        });
    }
}

#[test]
fn no_slot_holds_a_host_address() {
    let maps = std::fs::read_to_string("/proc/self/maps").unwrap();
    let range = |line: &str| {
        let (start, end) = line.split_once(' ').unwrap().0.split_once('-').unwrap();
        u64::from_str_radix(start, 16).unwrap()..u64::from_str_radix(end, 16).unwrap()
    };
    let accessible = maps.lines().filter(|line| !line.contains(" ---p "));
    let host: Vec<_> = accessible.map(range).filter(|range| range.start > REGION_SIZE).collect();
    at_both_bases(&GUEST, &with_host(|| {}), |guest| {
        let slots = Ptr::<u8>::new(TRAMPOLINE_START.into());
        let mut bytes = vec![0; (TEXT_START - TRAMPOLINE_START) as usize];
        guest.read_into(slots, &mut bytes).unwrap();
        for window in bytes.windows(8) {
            let word = u64::from_le_bytes(window.try_into().unwrap());
            assert!(word == guest.base() || !host.iter().any(|range| range.contains(&word)), "{word:#x}");
        }
    });
}

/// The direction flag, MXCSR's controls, and the x87 control word, tags and pending exception.
fn host_state() -> [u32; 5] {
    let (flags, mut mxcsr, mut x87): (u64, u32, [u16; 14]);
    (mxcsr, x87) = (0, [0; 14]);
    // SAFETY: these only store to the two locals, and put the x87 environment back.
    unsafe {
        asm!(
            "pushfq", "pop {flags}", "stmxcsr [{mxcsr}]", "fnstenv [{x87}]", "fldenv [{x87}]",
            flags = out(reg) flags, mxcsr = in(reg) &mut mxcsr, x87 = in(reg) &mut x87,
        );
    }
    [flags as u32 & 0x400, mxcsr & !0x3f, x87[0].into(), x87[4].into(), u32::from(x87[2] & 0x80)]
}

const CLEAN: [u32; 5] = [0, 0x1f80, 0x37f, 0xffff, 0];

#[test]
fn the_host_gets_its_state_back_on_every_way_out() {
    static CALLS: AtomicU64 = AtomicU64::new(0);
    let config = with_host(|| {
        assert_eq!(host_state(), CLEAN);
        CALLS.fetch_add(1, SeqCst);
    });
    for name in ["mess_and_return", "mess_and_fault", "mess_and_call", "mess_and_exit"] {
        in_every_setting(&config, |guest| {
            let result = guest.call::<(), u64>(name, ());
            assert_eq!(host_state(), CLEAN, "{name}");
            assert_eq!(result.is_ok(), !matches!(name, "mess_and_fault" | "mess_and_exit"), "{name}: {result:?}");
            if name == "mess_and_call" {
                assert_eq!(result.unwrap(), 0x0c40_0000_6040, "the guest's controls survive a callback");
            }
        });
    }
    assert_eq!(CALLS.load(SeqCst), 8);
}

#[test]
fn a_forged_x87_status_raises_nothing_in_the_host() {
    in_every_setting(&with_host(|| {}), |guest| {
        guest.call::<(), u64>("forge_x87_status", ()).unwrap();
        assert_eq!(host_state(), CLEAN);
    });
}

#[test]
fn callee_saved_registers_survive_a_guest_that_ignores_them() {
    extern "C" fn call(guest: &mut Instance, faults: bool) {
        let name = if faults { "mess_and_fault" } else { "mess_and_return" };
        assert_eq!(guest.call::<(), ()>(name, ()).is_err(), faults);
    }
    for faults in [false, true] {
        in_every_setting(&with_host(|| {}), |guest| {
            let difference: u64;
            // SAFETY: this calls `call` by its convention, and restores `%rbx` and `%rbp`.
            unsafe {
                asm!(
                    "push rbx", "push rbp",
                    ".irp r, rbx,rbp,r12,r13,r14,r15", "mov \\r, 77", ".endr",
                    "call {call}",
                    "xor eax, eax",
                    ".irp r, rbx,rbp,r12,r13,r14,r15", "xor \\r, 77", "or rax, \\r", ".endr",
                    "pop rbp", "pop rbx",
                    call = sym call, in("rdi") guest, in("rsi") u64::from(faults), lateout("rax") difference,
                    out("r12") _, out("r13") _, out("r14") _, out("r15") _, clobber_abi("C"),
                );
            }
            assert_eq!(difference, 0);
        });
    }
}

#[test]
fn a_system_call_keeps_every_flag() {
    const FLAGS: u32 = 0xcd5;
    in_every_setting(&with_host(|| {}), |guest| {
        for flags in (0..=FLAGS).filter(|flags| flags & !FLAGS == 0) {
            assert_eq!(guest.call::<_, u32>("flags_after_system_call", flags).unwrap() & FLAGS, flags);
        }
    });
}

#[test]
fn the_base_is_checked_on_each_entry_and_callback_return() {
    static DECOY: [u64; 1] = [SECRET];
    // Points `%gs` so that the base word's offset would read the decoy.
    let mislead = || {
        let base = (DECOY.as_ptr() as u64).wrapping_sub(BASE_WORD.into());
        // SAFETY: the host makes no use of `%gs`.
        unsafe { asm!("wrgsbase {}", in(reg) base) };
    };
    in_every_setting(&with_host(mislead), |guest| {
        for name in ["load", "load", "load_after_callback"] {
            mislead();
            assert_eq!(guest.call::<(u32,), u64>(name, (BASE_WORD,)).unwrap(), guest.base(), "{name}");
        }
    });
}

#[test]
fn a_return_address_given_to_a_trampoline_is_masked() {
    let seven = GUEST.export("seven").unwrap();
    in_every_setting(&with_host(|| {}), |guest| {
        for forged in [seven + 5, seven + 31, 0xdead_beef << 32 | (seven + 1)] {
            assert_eq!(guest.call::<(u64, u32), i32>("jump_to_host", (forged, 0)).unwrap(), 7);
            assert_eq!(guest.call::<(u64,), i32>("system_call_returning_to", (forged,)).unwrap(), 7);
        }
    });
}

#[test]
fn a_fault_in_reading_the_return_address_is_the_guests() {
    for stack in [8, u32::MAX - 3] {
        in_every_setting(&with_host(|| panic!("the host function must not run")), |guest| {
            let kind = trap_kind(guest.call::<(u64, u32), ()>("jump_to_host", (0, stack)));
            assert!(kind.signal() == libc::SIGSEGV && kind != TrapKind::Protection, "{kind:?}");
        });
    }
}

#[test]
fn a_signal_storm_stays_off_the_guests_stack() {
    static RECEIVED: AtomicU64 = AtomicU64::new(0);
    extern "C" fn count(_: i32) {
        std::hint::black_box([SECRET; 64]);
        RECEIVED.fetch_add(1, SeqCst);
    }
    // The runtime needs SIGURG itself, and SIGUSR1 only passes through.
    for signal in [libc::SIGUSR1, libc::SIGURG] {
        // SAFETY: the handler is async-signal-safe.
        unsafe { libc::signal(signal, count as *const () as usize) };
    }
    in_every_setting(&with_host(|| assert_eq!(host_state(), CLEAN)), |guest| {
        // SAFETY: this only names the thread.
        let (target, is_over) = (unsafe { libc::pthread_self() }, AtomicBool::new(false));
        let results = std::thread::scope(|scope| {
            scope.spawn(|| {
                for signal in [libc::SIGUSR1, libc::SIGURG].into_iter().cycle().take_while(|_| !is_over.load(SeqCst)) {
                    // SAFETY: the target waits for this thread.
                    unsafe { libc::pthread_kill(target, signal) };
                    std::thread::sleep(std::time::Duration::from_micros(10));
                }
            });
            let enough = RECEIVED.load(SeqCst) + 1000;
            let mut results = Vec::new();
            while RECEIVED.load(SeqCst) < enough {
                results.push(guest.call::<(u32,), u64>("busy", (20,)).ok());
            }
            is_over.store(true, SeqCst);
            results
        });
        assert!(results.iter().all(|&written| written == Some(0)), "{results:x?}");
    });
}

#[test]
fn no_host_value_reaches_the_guest_in_a_register_of_avx512() {
    if !is_x86_feature_detected!("avx512bw") {
        return eprintln!("Skipped: this processor cannot run AVX-512.");
    }
    fn leave_secrets() {
        // SAFETY: only registers that a call may change are written.
        unsafe {
            asm!(
                ".irp n, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,17,18,19,20,21,22,23,24,25,26,27,28,29,30,31",
                "vpbroadcastq zmm\\n, {secret}", ".endr",
                ".irp n, 0,1,2,3,4,5,6,7", "kmovq k\\n, {secret}", ".endr",
                secret = in(reg) SECRET,
                clobber_abi("C"),
            );
        }
    }
    let by_instructions = r"
        .irp n, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,17,18,19,20,21,22,23,24,25,26,27,28,29,30,31
        vmovdqu64 %zmm\n, seen + 1024 + 64 * \n(%rip)
        .endr
        .irp n, 0,1,2,3,4,5,6,7; kmovq %k\n, seen + 8 * \n(%rip); .endr";
    // A module with no such instruction has its registers left as they are, so the runtime must not show them.
    let by_runtime = format!("mov ${SAVE_VECTORS}, %eax; movabs $seen + (0xff << 32), %rdx; system_call");
    for look in [by_instructions, &by_runtime, &format!("xorps %xmm0, %xmm0; {by_runtime}")] {
        let source = format!(
            ".bss; seen: .zero 3072
            function after_callback; direct_call host; jmp look
            function after_system_call; mov $39, %eax; system_call
            function look; {look}
            mov $seen, %eax; return"
        );
        at_both_bases(&assemble(&source, &["host"]), &with_host(leave_secrets), |mut guest| {
            for name in ["look", "after_callback", "after_system_call"] {
                let function = guest.func::<(), Ptr<u64>>(name).unwrap();
                leave_secrets();
                let seen = function.call(&mut guest, ()).unwrap();
                let words = guest.read_slice(seen.slice(384)).unwrap();
                assert!(words.iter().all(|&word| word < 0x100), "{name}: {words:x?}");
            }
        });
    }
}
