//! Moving a thread into a guest and back.
//!
//! One entry into a guest is an *activation*. It has a frame on the host's stack, whose address
//! is in a host thread-local. Every trampoline switches to that frame, so no slot holds a host
//! address. A host function that calls the guest again starts a nested activation.
//!
//! Invariants:
//! - Each address and stack pointer that goes into the guest is masked in `switch.s`, at the last
//!   moment. The one exception is a stack pointer that the guest itself just had.
//! - A register that goes into the guest holds an argument, a result, the guest's own value, an
//!   address in the sandbox or zero.
//! - An activation ends only when no Rust frame lies above its own, so no destructor is skipped.

mod host_thread;
mod nacl;
pub(crate) mod segments;
mod trampolines;

pub(crate) use host_thread::HostThread;
pub(crate) use nacl::{FLOAT_RESULT_SLOTS, FLOAT_RETURN_SLOTS};
pub(crate) use trampolines::{RESUME_SPRINGBOARD, RETURN_SLOT, X87_WIPER, call_springboard, trampolines};

use crate::Target;
use crate::functions::HostFunction;
use crate::thread::{self, Thread};
use crate::values::{Arguments, Returned};
use halite_verifier::MachineState;
use std::arch::{asm, global_asm};
use std::mem::{MaybeUninit, offset_of};
use std::ptr::NonNull;

/// The x87 control word of a new process: every exception masked, full precision.
pub(crate) const X87_DEFAULT: u16 = 0x37f;
/// The MXCSR of a new process.
pub(crate) const MXCSR_DEFAULT: u32 = 0x1f80;

const TOUCHES_X87: u8 = 1;
const TOUCHES_MXCSR: u8 = 2;
/// The state that is slow to switch.
pub(crate) const TOUCHES_FLOATS: u8 = TOUCHES_X87 | TOUCHES_MXCSR;
const TOUCHES_DIRECTION: u8 = 4;
const TOUCHES_VECTORS: u8 = 8;
const CHANGES_MXCSR: u8 = 16;

/// What the verifier found the code to touch, as the bits that `switch.s` tests.
/// On `nacl32`, the trampolines use the x87 unit too.
pub(crate) fn touches(state: MachineState, target: Target) -> u8 {
    let bit = |is_set: bool, bit: u8| if is_set { bit } else { 0 };
    bit(state.x87 || state.x87_pointers || target == Target::Nacl32, TOUCHES_X87)
        | bit(state.reads_mxcsr || state.writes_mxcsr, TOUCHES_MXCSR)
        | bit(state.writes_mxcsr, CHANGES_MXCSR)
        | bit(state.xmm || state.ymm, TOUCHES_VECTORS)
        | bit(state.direction_flag, TOUCHES_DIRECTION)
}

/// All of a guest thread's registers. The general ones are in the order of their encodings.
#[derive(Clone, Copy, Default)]
#[repr(C, align(32))]
pub(crate) struct Registers {
    pub vectors: [[u64; 4]; 16],
    pub rax: u64,
    pub rcx: u64,
    pub rdx: u64,
    pub rbx: u64,
    pub rsp: u64,
    pub rbp: u64,
    pub rsi: u64,
    pub rdi: u64,
    pub r8: u64,
    pub r9: u64,
    pub r10: u64,
    pub r11: u64,
    pub r12_to_r15: [u64; 4],
    pub flags: u64,
    pub pc: u64,
}

/// A call from the guest to a host function. It lies on the host's stack.
#[repr(C)]
pub(crate) struct HostCall {
    pub thread: NonNull<Thread>,
    /// The function, if it is an import.
    pub import: MaybeUninit<NonNull<HostFunction>>,
    /// The number of the slot that the guest called.
    pub index: u32,
    /// The guest's stack pointer, at its first stack argument.
    pub rsp: u64,
    pub rbp: u64,
    pub return_address: u64,
    /// Needed for [`Next::Return`] and [`Next::Jump`].
    pub results: MaybeUninit<Returned>,
}

/// How far a [`HostCall`] lies above the stack pointer, where the pointer to it is passed.
const CALL: usize = 16;

/// Where `switch.s` enters Rust for a host function, with the guest's own argument registers.
#[rustfmt::skip]
pub(crate) type Entry =
    unsafe extern "C" fn(u64, u64, u64, u64, u64, u64, f64, f64, f64, f64, f64, f64, f64, f64, &mut HostCall) -> Reply;

/// What an [`Entry`] returns: the first integer result, and how to go on.
#[repr(C)]
pub(crate) struct Reply(pub u64, pub Next);

/// Why the guest stopped with all its registers saved.
#[derive(Clone, Copy)]
#[repr(u32)]
pub(crate) enum Request {
    Syscall,
    Cpuid,
    /// Native Client's service `%eax`.
    Service,
    /// It returned from an outer activation's call, having left this one by `longjmp`.
    UnwoundReturn,
    /// It called host function `%eax` from an outer activation's frames.
    UnwoundCall,
}

/// How to go on after a host function or a system call. `switch.s` depends on the order.
#[repr(u64)]
pub(crate) enum Next {
    /// Like [`Next::Return`], where every other result register is zero.
    ReturnInteger,
    /// Return with `ret`, which is safe only in an instance with one thread.
    Return,
    /// Return with a jump.
    Jump,
    /// End the activation.
    Leave,
    /// Switch the floating-point state as on entry, and continue from the thread's saved registers.
    Resume,
    /// Continue from the saved registers, after a system call.
    Restore,
}

global_asm!(
    include_str!("switch.s"),
    include_str!("nacl.s"),
    LOCAL_SIZE = const size_of::<HostThread>(),
    LOCAL_FRAME = const offset_of!(HostThread, frame),
    LOCAL_RESUME_RSP = const offset_of!(HostThread, resume_rsp),
    LOCAL_RESUME_PC = const offset_of!(HostThread, resume_pc),
    ORIGIN = const offset_of!(Thread, origin),
    TOUCHES = const offset_of!(Thread, touches),
    MXCSR = const offset_of!(Thread, mxcsr),
    X87_CONTROL = const offset_of!(Thread, x87_control),
    OUTER_START = const offset_of!(Thread, outer_start),
    OUTER_END = const offset_of!(Thread, outer_end),
    VECTORS = const offset_of!(Thread, registers) + offset_of!(Registers, vectors),
    GENERAL = const offset_of!(Thread, registers) + offset_of!(Registers, rax),
    FLAGS = const offset_of!(Thread, registers) + offset_of!(Registers, flags),
    PC = const offset_of!(Thread, registers) + offset_of!(Registers, pc),
    X87_WIPER = const offset_of!(Thread, x87_wiper),
    IMPORTS = const offset_of!(Thread, imports),
    IMPORT_COUNT = const offset_of!(Thread, import_count),
    FUNCTION_SIZE = const size_of::<HostFunction>(),
    FUNCTION_ENTRY = const offset_of!(HostFunction, entry),
    CALL = const CALL,
    CALL_SIZE = const (CALL + size_of::<HostCall>()).next_multiple_of(16),
    CALL_THREAD = const CALL + offset_of!(HostCall, thread),
    CALL_FUNCTION = const CALL + offset_of!(HostCall, import),
    CALL_INDEX = const CALL + offset_of!(HostCall, index),
    CALL_RSP = const CALL + offset_of!(HostCall, rsp),
    CALL_RBP = const CALL + offset_of!(HostCall, rbp),
    CALL_RETURN = const CALL + offset_of!(HostCall, return_address),
    CALL_RESULTS = const CALL + offset_of!(HostCall, results),
    TOUCHES_X87 = const TOUCHES_X87,
    TOUCHES_MXCSR = const TOUCHES_MXCSR,
    TOUCHES_VECTORS = const TOUCHES_VECTORS,
    TOUCHES_FLOATS = const TOUCHES_FLOATS,
    TOUCHES_DIRECTION = const TOUCHES_DIRECTION,
    CHANGES_MXCSR = const CHANGES_MXCSR,
    X87_DEFAULT = const X87_DEFAULT,
    CALL_SPRINGBOARD = const offset_of!(Thread, call_springboard),
    RESUME_SPRINGBOARD = const offset_of!(Thread, resume_springboard),
    SYSCALL = const Request::Syscall as u32,
    CPUID = const Request::Cpuid as u32,
    SERVICE = const Request::Service as u32,
    HOST_CALL_GATE = const nacl::Gate::HostCall as u32,
    HOST_DATA = const segments::HOST.data,
    UNWOUND_RETURN = const Request::UnwoundReturn as u32,
    UNWOUND_CALL = const Request::UnwoundCall as u32,
    RETURN = const Next::Return as u64,
    LEAVE = const Next::Leave as u64,
    RESUME = const Next::Resume as u64,
    dispatch = sym thread::dispatch,
    serve = sym thread::serve,
    options(att_syntax)
);

// These follow no Rust calling convention. Only their addresses are used.
unsafe extern "C" {
    fn halite_enter();
    fn halite_resume();
    fn halite_return();
    fn halite_host_call();
    fn halite_cpuid();
    fn halite_syscall();
    fn halite_service();
    fn halite_gate();
    fn halite_served();
    fn halite_leave();
    fn halite_leave_32();
    fn halite_guest_push();
}

/// Where a signal handler resumes, on the activation's frame, to end it.
pub(crate) fn leave_address(target: Target) -> u64 {
    match target {
        Target::Nacl32 => halite_leave_32 as *const () as u64,
        _ => halite_leave as *const () as u64,
    }
}

/// Whether `pc` is the host instruction that writes the guest's stack for a fast return.
pub(crate) fn is_guest_push(pc: u64) -> bool {
    pc == halite_guest_push as *const () as u64
}

/// Does for an interrupted guest what its entry left out: notes the host's floating-point controls
/// in the frame, and gives the guest its own and a wiped x87 unit.
///
/// # Safety
///
/// `state` is that of the innermost activation, whose guest has not touched the x87 unit or MXCSR.
pub(crate) unsafe fn switch_floats_late(host: &HostThread, thread: &Thread, state: &mut libc::_libc_fpstate) {
    let frame = std::ptr::with_exposed_provenance_mut::<u8>(host.frame.get() as usize);
    // SAFETY: these are the frame's words for them, as `switch.s` lays it out.
    unsafe {
        frame.add(8).cast::<u32>().write(state.mxcsr);
        frame.add(12).cast::<u16>().write(state.cwd);
    }
    (state.mxcsr, state.cwd) = (thread.mxcsr.get(), thread.x87_control.get());
    (state.swd, state.ftw, state.fop, state.rip, state.rdp) = (0, 0, 0, 0, 0);
    for register in &mut state._st {
        (register.significand, register.exponent) = ([0; 4], 0);
    }
}

/// Goes back to `switch.s` from [`thread::serve`]. The kernel's defences against speculation spoil
/// the return predictor, so after a real system call this is much quicker than returning.
///
/// # Safety
///
/// The caller's frame is the only one above the activation's, and has nothing left to drop.
#[inline(always)]
pub(crate) unsafe fn finish_serving(next: Next) -> ! {
    let frame = HostThread::current().frame.get();
    // SAFETY: passed on to the caller. The code there needs no other register.
    unsafe { asm!("mov rsp, {}", "jmp {}", in(reg) frame, sym halite_served, in("eax") next as u32, options(noreturn)) }
}

/// Makes `%gs` hold `base`. Threads inherit it and other code may change it, so it is never cached.
#[inline(always)]
pub(crate) fn set_base(base: u64) {
    let current: u64;
    // SAFETY: a module can only be loaded where these instructions work, and the System V ABI
    // gives `%gs` no meaning.
    unsafe {
        asm!("rdgsbase {}", out(reg) current, options(nomem, nostack, preserves_flags));
        if current != base {
            std::hint::cold_path();
            asm!("wrgsbase {}", in(reg) base, options(nostack, preserves_flags));
        }
    }
}

/// Calls the guest function at `target`, with its stack at `rsp`.
///
/// # Safety
///
/// `host` is this thread's, is prepared and names `thread` as current; `%gs` holds the base.
/// Unless the instance is threaded, nothing else can write its memory until this returns.
#[inline(always)]
pub(crate) unsafe fn call(
    host: &HostThread,
    thread: &Thread,
    target: u32,
    rsp: u32,
    arguments: &Arguments,
) -> Returned {
    let (integers, floats) = (&arguments.integers, arguments.floats.map(f64::from_bits));
    let (rax, rdx, xmm0, xmm1): (u64, u64, f64, f64);
    // SAFETY: `halite_enter` restores `%rbx`, `%rbp`, `%rsp` and the floating-point control state.
    // Every other register is declared as changed.
    unsafe {
        asm!(
            "call {}", sym halite_enter,
            inlateout("rax") arguments.float_count as u64 => rax,
            in("rdi") integers[0], in("rsi") integers[1], inlateout("rdx") integers[2] => rdx,
            in("rcx") integers[3], in("r8") integers[4], in("r9") integers[5],
            inlateout("xmm0") floats[0] => xmm0, inlateout("xmm1") floats[1] => xmm1,
            in("xmm2") floats[2], in("xmm3") floats[3], in("xmm4") floats[4],
            in("xmm5") floats[5], in("xmm6") floats[6], in("xmm7") floats[7],
            in("r10") rsp, in("r11") target,
            inlateout("r12") thread => _, inlateout("r13") host => _,
            lateout("r14") _, lateout("r15") _,
            clobber_abi("C"),
        );
    }
    Returned { integers: [rax, rdx], floats: [xmm0.to_bits(), xmm1.to_bits()] }
}

/// Runs the guest from the thread's saved registers.
///
/// # Safety
///
/// As for [`call`].
pub(crate) unsafe fn resume(host: &HostThread, thread: &Thread) {
    // SAFETY: as in `call`.
    unsafe {
        asm!(
            "call {}", sym halite_resume,
            inlateout("r12") thread => _, inlateout("r13") host => _,
            lateout("r14") _, lateout("r15") _,
            clobber_abi("C"),
        );
    }
}
