//! A signal and the end of a time slice at every instruction of each guard sequence.
//!
//! The guest is single-stepped. From a chosen step on, each step is followed by the runtime's own interrupt.

use crate::common::{addition, assemble, at_both_bases, linux};
use halite_runtime::{Canceller, Config, Func, Instance, Module, Ptr};
use halite_verifier::layout::{BUNDLE_SIZE, PAGE_SIZE, TEXT_START};
use libc::{REG_EFL, REG_RIP, SIGFPE, SIGTRAP, SIGURG, SIGUSR1, c_int, siginfo_t, ucontext_t};
use std::cell::RefCell;
use std::collections::BTreeSet;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::SeqCst};
use std::task::{Context, Poll, Waker};
use std::time::Duration;

/// It goes through each kind of guard sequence, and returns 0x4141 + 3 if they all worked. Its division starts the steps.
const SEQUENCES: &str = r"
function sequences
    mov %rdi, %rbx
    xor %ecx, %ecx
    div %ecx
    mov %ebx, %edi
    mov $1, %ecx
    mov $0x41, %al
    .bundle_lock
    mov %edi, %edi
    add base(%rip), %rdi
    rep stosb
    .bundle_unlock
    mov %ebx, %esi
    lea 1(%rbx), %edi
    .bundle_lock
    mov %esi, %esi
    mov %edi, %edi
    mov base(%rip), %rdx
    lea (%rsi, %rdx), %rsi
    lea (%rdi, %rdx), %rdi
    movsb
    .bundle_unlock
    movzwl %gs:(%ebx), %ebp
    mov %esp, %r10d
    sub $64, %r10d
    switch_stack
    add $64, %rsp
    mov (%rsp), %r9
    direct_call increment
    marked_call increment
    mov $increment, %eax
    indirect_call
    mov $1f, %eax
    jump rax, eax
    .p2align 5
1:  mov %ebp, %eax
    return
function increment
    inc %ebp
    return
";

static GUEST: LazyLock<Module> = LazyLock::new(|| {
    let source = r#"
# It notes the program counter that it interrupted. With a `poison`, it puts that in every register of the context and
# all around the stack pointer, and goes on from `resume_at` if that is not zero.
function handler
    mov %gs:168(%edx), %rax
    mov %rax, interrupted_at(%rip)
    mov poison(%rip), %rax
    test %rax, %rax
    jz 2f
    mov %gs:160(%edx), %esi
    xor %ecx, %ecx
1:  mov %rax, %gs:40(%edx, %ecx, 8)
    mov %rax, %gs:-56(%esi, %ecx, 8)
    inc %ecx
    cmp $15, %ecx
    jne 1b
    movq $8, %gs:152(%edx)
    movq $-1, %gs:176(%edx)
    mov %gs:224(%edx), %esi
    movl $-1, %gs:24(%esi)
    mov resume_at(%rip), %rax
    test %rax, %rax
    jz 2f
    mov %rax, %gs:168(%edx)
2:  return
function restorer
    mov $15, %eax
    system_call
function variables
    mov $interrupted_at, %eax
    return
linux_function
function set_action
    mov %rdi, %rsi
    mov $10, %edi
    xor %edx, %edx
    mov $8, %r10d
    mov $13, %eax
    system_call
    return
    .data
interrupted_at: .quad 0
poison: .quad 0
resume_at: .quad 0
"#;
    assemble(&[SEQUENCES, source].concat(), &[])
});

/// The same sequences, as the first code that is added to an instance.
static ADDED: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let guest = Instance::new(&GUEST, &config().room_for_code(1)).unwrap();
    let start = guest.free_room().ptr();
    addition(start, SEQUENCES)
});

/// The page that holds the sequences: that of the added code, if there is any.
fn page(guest: &Instance) -> u32 {
    let free = guest.free_room();
    if free.is_empty() { TEXT_START } else { (free.ptr().offset() - ADDED.len() as u64) as u32 }
}

const EXPECTED: u32 = 0x4141 + 3;
const TRAP_FLAG: i64 = 0x100;
const DIRECTION_FLAG: i64 = 0x400;

/// What happens at the chosen step.
enum Event {
    Nothing,
    Signal(Canceller),
    EndOfSlice,
}

struct Stepping {
    text: u64,
    event: Event,
    first_step: usize,
    /// The offset of each instruction that was reached, until the guest left its text.
    trace: Vec<u32>,
}

thread_local! {
    static STEPPING: RefCell<Option<Stepping>> = const { RefCell::new(None) };
}

extern "C" fn after_step(_: c_int, _: &siginfo_t, context: &mut ucontext_t) {
    STEPPING.with_borrow_mut(|stepping| {
        let (stepping, registers) = (stepping.as_mut().unwrap(), &mut context.uc_mcontext.gregs);
        let offset = (registers[REG_RIP as usize] as u64).wrapping_sub(stepping.text);
        if offset >= PAGE_SIZE.into() {
            registers[REG_EFL as usize] &= !TRAP_FLAG;
            return;
        }
        stepping.trace.push(registers[REG_RIP as usize] as u32);
        // The thread is in the guest's code, and so holds no lock. The interrupt waits until this handler returns.
        // SAFETY: these calls take only a number and a set.
        unsafe {
            let mut pending = std::mem::zeroed();
            match &stepping.event {
                _ if stepping.trace.len() <= stepping.first_step => return,
                _ if stepping.trace.len() > stepping.first_step + 1 => {}
                Event::Nothing => {}
                Event::Signal(canceller) => canceller.signal(SIGUSR1).unwrap(),
                Event::EndOfSlice => {
                    while libc::sigpending(&mut pending) == 0 && libc::sigismember(&pending, SIGURG) == 0 {}
                }
            }
            libc::raise(SIGURG);
        }
    });
}

fn config() -> Config {
    Config::new().timeout(Duration::from_secs(60))
}

/// The runtime's handler of `SIGFPE`, which other tests need.
static RUNTIMES_HANDLER: AtomicUsize = AtomicUsize::new(0);

/// Skips the division and sets the trap flag. Setting it in a host function would step through the whole crossing too.
extern "C" fn after_division(signal: c_int, info: &siginfo_t, context: &mut ucontext_t) {
    if STEPPING.with_borrow(Option::is_none) {
        // SAFETY: it was installed with this signature.
        let handler: Handler = unsafe { std::mem::transmute(RUNTIMES_HANDLER.load(SeqCst)) };
        return handler(signal, info, context);
    }
    context.uc_mcontext.gregs[REG_RIP as usize] += 2;
    context.uc_mcontext.gregs[REG_EFL as usize] |= TRAP_FLAG;
}

type Handler = extern "C" fn(c_int, &siginfo_t, &mut ucontext_t);

/// Puts both handlers in front of the runtime's, which must be there already.
fn install_handlers() {
    unsafe extern "C" {
        /// The C library's `sigaction`, under the name that the runtime does not interpose.
        fn __sigaction(signal: c_int, new: *const libc::sigaction, old: *mut libc::sigaction) -> c_int;
    }
    // SAFETY: the handlers have the signature that the flags say.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        __sigaction(SIGFPE, std::ptr::null(), &mut action);
        let _ = RUNTIMES_HANDLER.compare_exchange(0, action.sa_sigaction, SeqCst, SeqCst);
        for (signal, handler) in [(SIGTRAP, after_step as Handler), (SIGFPE, after_division)] {
            (action.sa_sigaction, action.sa_flags) = (handler as usize, libc::SA_SIGINFO | libc::SA_ONSTACK);
            libc::sigfillset(&mut action.sa_mask);
            __sigaction(signal, &action, std::ptr::null_mut());
        }
    }
}

/// Runs `check` in each form of the text and of added code, with the offsets of the instructions that `sequences` goes
/// through there.
fn in_each_form(mut check: impl FnMut(&mut Instance, &dyn Fn(&mut Instance), &[u32])) {
    let mut check_each = |mut guest: Instance| {
        install_handlers();
        for is_threaded in [false, true] {
            let renew = |guest: &mut Instance| {
                guest.reset().unwrap();
                let room = guest.free_room();
                guest.add_code(room.ptr(), if room.is_empty() { &[] } else { &ADDED }).unwrap();
                drop(is_threaded.then(|| guest.share().unwrap()));
                let [handler, restorer] = ["handler", "restorer"].map(|name| GUEST.export(name).unwrap());
                let action = guest.alloc_value([handler, libc::SA_SIGINFO as u64, restorer, 0]).unwrap();
                assert_eq!(guest.call::<_, i64>("set_action", action.ptr()).unwrap(), 0);
            };
            renew(&mut guest);
            let (result, trace) = step(&mut guest, Event::Nothing, usize::MAX - 1);
            assert!(result.unwrap() == EXPECTED && trace.len() > 45, "{trace:x?}");
            check(&mut guest, &renew, &trace);
        }
    };
    for room in [0, PAGE_SIZE] {
        at_both_bases(&GUEST, &config().room_for_code(room.into()), &mut check_each);
    }
}

/// Calls `sequences` with an `event` at its `first_step`. Returns its result, and its way until it was interrupted.
fn step(guest: &mut Instance, event: Event, first_step: usize) -> (halite_runtime::Result<u32>, Vec<u32>) {
    let (is_asynchronous, text) = (matches!(event, Event::EndOfSlice), guest.base() + u64::from(page(guest)));
    STEPPING.set(Some(Stepping { text, event, first_step, trace: Vec::with_capacity(1 << 16) }));
    let (sequences, buffer): (Func<Ptr<u8>, u32>, _) = (Func::at(page(guest).into()), guest.alloc::<u8>(2).unwrap());
    let result = match is_asynchronous {
        false => sequences.call(guest, buffer.ptr()),
        true => {
            let mut call = std::pin::pin!(sequences.call_async(guest, buffer.ptr()));
            let mut polls = std::iter::repeat_with(|| call.as_mut().poll(&mut Context::from_waker(Waker::noop())));
            polls.find_map(|poll| if let Poll::Ready(result) = poll { Some(result) } else { None }).unwrap()
        }
    };
    (result, STEPPING.take().unwrap().trace)
}

/// The places of a `trace` at which a guest may be interrupted, as the verifier sees the text that is mapped.
fn landings(guest: &Instance, trace: &[u32]) -> BTreeSet<u32> {
    use halite_verifier::{Calls, Mode, verify_at};
    let mut text = [0; PAGE_SIZE as usize];
    guest.read_into(Ptr::new(page(guest).into()), &mut text).unwrap();
    let verified = [Mode::Fast, Mode::FastAtZero]
        .into_iter()
        .find_map(|mode| verify_at(page(guest), &text, mode, 1, |_| {}).ok())
        .unwrap();
    let mut unpatched = text;
    // The one marked call may have become a push and a jump.
    let marked =
        text.chunks(32).position(|bundle| matches!(bundle[22..28], [0x68, .., 0xe9])).map(|index| 32 * index + 22);
    marked.inspect(|&at| unpatched[at..at + 6].copy_from_slice(&[0x0f, 0x1f, 0x44, 0x00, 0x01, 0xe8]));
    let calls = Calls::find(&unpatched, &verified);
    trace.iter().copied().filter(|&pc| verified.may_land(pc) && !calls.is_past_marker(pc)).collect()
}

/// Where a guest that is interrupted from `first_step` on must be taken out, if anywhere: at a landing, or in a `rep`.
fn first_exit(guest: &Instance, trace: &[u32], landings: &BTreeSet<u32>, first_step: usize) -> Option<u32> {
    let repeats = |pc: u32| guest.read(Ptr::<u8>::new(pc.into())).unwrap() == 0xf3;
    trace[first_step..].iter().copied().find(|&pc| landings.contains(&pc) || repeats(pc))
}

fn variables(guest: &mut Instance) -> Ptr<u64> {
    guest.call("variables", ()).unwrap()
}

#[test]
fn a_signal_waits_until_the_guard_sequence_has_ended() {
    in_each_form(|guest, renew, trace| {
        let landings = landings(guest, trace);
        assert!(trace.iter().filter(|pc| !landings.contains(pc)).count() >= 18, "{trace:x?}");
        for first_step in 0..trace.len() {
            renew(guest);
            let (seen_at, canceller) = (variables(guest), guest.canceller());
            assert_eq!(step(guest, Event::Signal(canceller), first_step).0.unwrap(), EXPECTED);
            // In a `rep`, the handler sees the start of its guard.
            let exit = first_exit(guest, trace, &landings, first_step);
            let expected = exit.map_or(0, |exit| *landings.range(..=exit).last().unwrap());
            assert_eq!(guest.read(seen_at).unwrap(), expected.into(), "at step {first_step} of {trace:x?}");
            // One that came too late for that call is taken in the next system call.
            linux(guest, libc::SYS_getpid, [0; 5]);
            assert_ne!(guest.read(seen_at).unwrap(), 0);
        }
    });
}

#[test]
fn a_time_slice_ends_only_between_guard_sequences() {
    in_each_form(|guest, renew, trace| {
        let landings = landings(guest, trace);
        for first_step in 0..trace.len() {
            let expected = first_exit(guest, trace, &landings, first_step).or(trace.last().copied());
            // A threaded guest gets other interrupts too. One of those can start the steps before the slice is over.
            let is_on_time = (0..100).any(|_| {
                renew(guest);
                let (result, way) = step(guest, Event::EndOfSlice, first_step);
                let is_exit = way.last().is_none_or(|&pc| first_exit(guest, &[pc], &landings, 0).is_some());
                assert!(result.unwrap() == EXPECTED && (is_exit || way == trace), "at step {first_step}: {way:x?}");
                // On a slow machine the slice may end before the chosen step.
                way.len() <= first_step + 1 || way.last().copied() == expected
            });
            assert!(is_on_time, "at step {first_step} of {trace:x?}");
        }
    });
}

static CANARY: AtomicU64 = AtomicU64::new(0);

fn flags() -> i64 {
    let flags;
    // SAFETY: this only reads the flags.
    unsafe { std::arch::asm!("pushfq", "pop {}", out(reg) flags) };
    flags
}

extern "C" fn escape() {
    std::process::abort();
}

#[test]
fn a_handler_that_rewrites_its_stack_and_context_reaches_nothing_of_the_hosts() {
    in_each_form(|guest, renew, trace| {
        // Each instruction is tried as the place of the signal, and as the place to go on from.
        let at_each = (0..trace.len()).map(|step| (step, 0));
        let from_each = trace.iter().filter(|&pc| pc % BUNDLE_SIZE != 0).map(|&pc| (0, u64::from(pc)));
        for (first_step, resume_at) in at_each.chain(from_each) {
            for poison in [CANARY.as_ptr() as u64, escape as *const () as u64] {
                renew(guest);
                let (variables, canceller) = (variables(guest), guest.canceller());
                guest.write_slice(variables, &[0, poison, resume_at]).unwrap();
                // The guest may end in any way, and only a rare address is a loop in its own code.
                let _ = step(guest, Event::Signal(canceller), first_step);
                assert_eq!(flags() & DIRECTION_FLAG, 0, "the module has no `std`, so no crossing clears this");
                assert_eq!(CANARY.load(SeqCst), 0, "at step {first_step}, going on from {resume_at:#x}");
            }
        }
    });
}
