//! Single-steps code in a sandbox, with the trap flag.
//!
//! A signal handler swaps the host's registers for the guest's, records each step, and swaps them
//! back at a fault or when control leaves the text. The runtime's handlers are set aside meanwhile.

use halite_verifier::layout::PAGE_SIZE;
use libc::*;
use std::arch::asm;
use std::cell::RefCell;

pub const RSP: usize = 4;
const MAX_STEPS: usize = 24;
const TRAP_FLAG: i64 = 0x100;
const SIGNALS: [c_int; 5] = [SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGTRAP];
/// The kernel's names for the general registers, in the order of their encodings.
#[rustfmt::skip]
const NAMES: [c_int; 16] = [
    REG_RAX, REG_RCX, REG_RDX, REG_RBX, REG_RSP, REG_RBP, REG_RSI, REG_RDI,
    REG_R8, REG_R9, REG_R10, REG_R11, REG_R12, REG_R13, REG_R14, REG_R15,
];

/// The processor between two instructions.
#[derive(Clone, Copy, Debug)]
pub struct Step {
    pub pc: u64,
    pub registers: [u64; 16],
    /// The selectors, and the bases of `%fs` and `%gs`.
    pub segments: [u64; 3],
    pub fault: Option<Fault>,
    /// Whether a signal handler of the guest's made this state, and not the last instruction.
    pub is_rewritten: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct Fault {
    pub is_page_fault: bool,
    pub address: u64,
}

/// What a guest's signal handler does to its context. It runs at the first of the `places` that is reached after `delay` steps.
pub struct Rewrite {
    pub delay: usize,
    pub places: std::rc::Rc<std::collections::BTreeSet<u64>>,
    pub registers: [u64; 16],
}

struct Run {
    text: u64,
    start: (u64, [u64; 16]),
    rewrites: Vec<Rewrite>,
    host: Option<[i64; 23]>,
    steps: Vec<Step>,
}

thread_local! {
    static RUN: RefCell<Option<Run>> = const { RefCell::new(None) };
    static STACK: RefCell<Vec<u8>> = RefCell::new(vec![0; 256 << 10]);
}

unsafe extern "C" {
    /// The C library's `sigaction`, under the name that the runtime does not interpose.
    fn __sigaction(signal: c_int, new: *const sigaction, old: *mut sigaction) -> c_int;
}

/// Runs from `pc` in its page of the sandbox at `base`. The first step is the state at the start.
pub fn run(base: u64, pc: u64, registers: [u64; 16], vectors: &[u64; 256], rewrites: Vec<Rewrite>) -> Vec<Step> {
    let steps = Vec::with_capacity(2 * MAX_STEPS);
    RUN.set(Some(Run { text: pc & !u64::from(PAGE_SIZE - 1), start: (pc, registers), rewrites, host: None, steps }));
    let stack =
        STACK.with_borrow_mut(|stack| stack_t { ss_sp: stack.as_mut_ptr().cast(), ss_flags: 0, ss_size: stack.len() });
    // SAFETY: the guest's code is verified, and the handler restores every general register. The
    // handlers, signal stack and floating-point controls are put back afterwards.
    unsafe {
        let (mut ours, mut old_stack): (sigaction, stack_t) = std::mem::zeroed();
        (ours.sa_sigaction, ours.sa_flags) = (handle as *const () as usize, SA_SIGINFO | SA_ONSTACK);
        let mut old_actions = [ours; SIGNALS.len()];
        syscall(SYS_sigaltstack, &stack, &mut old_stack);
        SIGNALS.iter().zip(&mut old_actions).for_each(|(&signal, old)| _ = __sigaction(signal, &ours, old));
        asm!(
            "wrgsbase {base}",
            ".irp n, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15", "vmovdqu ymm\\n, [{vectors} + 32 * \\n]", ".endr",
            "test {has_avx512}, {has_avx512}", "jz 2f",
            ".irp n, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,17,18,19,20,21,22,23,24,25,26,27,28,29,30,31",
            "vmovdqu64 zmm\\n, [{vectors} + 64 * \\n]", ".endr",
            ".irp n, 0,1,2,3,4,5,6,7", "kmovq k\\n, [{vectors} + 8 * \\n]", ".endr",
            "2: ud2",
            "fninit", "push 0x1f80", "ldmxcsr [rsp]", "pop rax", "vzeroupper",
            base = in(reg) base, vectors = in(reg) vectors,
            has_avx512 = in(reg) u64::from(is_x86_feature_detected!("avx512bw")), clobber_abi("C"),
        );
        SIGNALS.iter().zip(&old_actions).for_each(|(&signal, old)| _ = __sigaction(signal, old, std::ptr::null_mut()));
        syscall(SYS_sigaltstack, &old_stack, 0usize);
    }
    RUN.take().unwrap().steps
}

extern "C" fn handle(signal: c_int, info: &siginfo_t, context: &mut ucontext_t) {
    let saved = &mut context.uc_mcontext.gregs;
    RUN.with_borrow_mut(|run| {
        let run = run.as_mut().expect("a signal outside a run");
        let is_entry = run.host.is_none();
        let host = *run.host.get_or_insert(*saved);
        if is_entry {
            let (pc, registers) = run.start;
            NAMES.iter().zip(registers).for_each(|(&name, value)| saved[name as usize] = value as i64);
            saved[REG_RIP as usize] = pc as i64;
            saved[REG_EFL as usize] |= TRAP_FLAG;
        }
        let (fs, gs): (u64, u64);
        // SAFETY: these only read registers, and a fault's description has an address.
        let address = unsafe {
            asm!("rdfsbase {}", "rdgsbase {}", out(reg) fs, out(reg) gs);
            info.si_addr() as u64
        };
        let is_page_fault = signal == SIGSEGV && info.si_code != SI_KERNEL;
        let step = Step {
            pc: saved[REG_RIP as usize] as u64,
            registers: NAMES.map(|name| saved[name as usize] as u64),
            segments: [saved[REG_CSGSFS as usize] as u64, fs, gs],
            fault: (!is_entry && signal != SIGTRAP).then_some(Fault { is_page_fault, address }),
            is_rewritten: false,
        };
        run.steps.push(step);
        if step.fault.is_some() || step.pc.wrapping_sub(run.text) >= PAGE_SIZE.into() || run.steps.len() >= MAX_STEPS {
            *saved = host;
            saved[REG_RIP as usize] += 2; // past the `ud2`
        } else if let Some(Rewrite { registers, .. }) =
            run.rewrites.pop_if(|next| run.steps.len() > next.delay && next.places.contains(&step.pc))
        {
            NAMES.iter().zip(registers).for_each(|(&name, value)| saved[name as usize] = value as i64);
            run.steps.push(Step { registers, is_rewritten: true, ..step });
        }
    });
}
