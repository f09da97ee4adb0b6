//! The Rust side of `switch.s`.

use super::context::{CACHE_SIZE, Callee, Context, HostCall, Next, Request, Touches};
use super::host_thread::HostThread;
use super::values::{Arguments, FloatControls, Registers, Returned};
use std::arch::{asm, global_asm};
use std::mem::offset_of;

global_asm!(
    include_str!("switch.s"),
    #[cfg(feature = "nacl")]
    include_str!("nacl.s"),
    LOCAL_SIZE = const size_of::<HostThread>(),
    LOCAL_FRAME = const offset_of!(HostThread, frame),
    LOCAL_RESUME_RSP = const offset_of!(HostThread, resume_rsp),
    LOCAL_RESUME_PC = const offset_of!(HostThread, resume_pc),
    IDLE = const HostThread::IDLE,
    ORIGIN = const offset_of!(Context, origin),
    CALL_SPRINGBOARD = const offset_of!(Context, call_springboard),
    RESUME_SPRINGBOARD = const offset_of!(Context, resume_springboard),
    X87_STAMP = const offset_of!(Context, x87_stamp),
    IMPORTS = const offset_of!(Context, imports),
    IMPORT_COUNT = const offset_of!(Context, import_count),
    TOUCHES = const offset_of!(Context, touches),
    MXCSR = const offset_of!(Context, floats) + offset_of!(FloatControls, mxcsr),
    X87_CONTROL = const offset_of!(Context, floats) + offset_of!(FloatControls, x87),
    OUTER_START = const offset_of!(Context, outer_start),
    OUTER_END = const offset_of!(Context, outer_end),
    DISPATCH = const offset_of!(Context, dispatch),
    SERVE = const offset_of!(Context, serve),
    CACHED_INDICES = const offset_of!(Context, cached_indices),
    CACHED = const offset_of!(Context, cached),
    CACHE_SIZE = const CACHE_SIZE,
    VECTORS = const offset_of!(Context, registers) + offset_of!(Registers, vectors),
    MASKS = const offset_of!(Context, registers) + offset_of!(Registers, masks),
    GENERAL = const offset_of!(Context, registers) + offset_of!(Registers, rax),
    FLAGS = const offset_of!(Context, registers) + offset_of!(Registers, flags),
    PC = const offset_of!(Context, registers) + offset_of!(Registers, pc),
    PC_MASK = const offset_of!(Context, pc_mask),
    CALLEE_SHIFT = const size_of::<Option<Callee>>().ilog2(),
    CALLEE_ENTRY = const offset_of!(Callee, entry),
    CALLEE_CLOSURE = const offset_of!(Callee, closure),
    CALL = const HostCall::OFFSET,
    CALL_SIZE = const HostCall::DEPTH,
    CALL_CONTEXT = const HostCall::OFFSET + offset_of!(HostCall, context),
    CALL_CLOSURE = const HostCall::OFFSET + offset_of!(HostCall, closure),
    CALL_INDEX = const HostCall::OFFSET + offset_of!(HostCall, index),
    CALL_RSP = const HostCall::OFFSET + offset_of!(HostCall, rsp),
    CALL_RBP = const HostCall::OFFSET + offset_of!(HostCall, rbp),
    CALL_RETURN = const HostCall::OFFSET + offset_of!(HostCall, return_address),
    CALL_RESULTS = const HostCall::OFFSET + offset_of!(HostCall, results),
    TOUCHES_VECTORS = const Touches::VECTORS,
    TOUCHES_MXCSR_CONTROLS = const Touches::MXCSR_CONTROLS,
    TOUCHES_X87 = const Touches::X87,
    TOUCHES_X87_DATA_POINTER = const Touches::X87_DATA_POINTER,
    TOUCHES_AVX512 = const Touches::AVX512,
    X87_DEFAULT = const FloatControls::DEFAULT.x87,
    SYSCALL = const Request::Syscall as u32,
    CPUID = const Request::Cpuid as u32,
    INTERRUPTION = const Request::Interruption as u32,
    UNWOUND_RETURN = const Request::UnwoundReturn as u32,
    UNWOUND_CALL = const Request::UnwoundCall as u32,
    JUMP = const Next::Jump as u64,
    LEAVE = const Next::Leave as u64,
    #[cfg(feature = "nacl")]
    HOST_CALL_GATE = const super::nacl::Gate::HostCall as u32,
    #[cfg(feature = "nacl")]
    HOST_DATA = const super::segments::HOST.data,
    options(att_syntax)
);

const _: () = assert!(size_of::<Option<Callee>>() == size_of::<Callee>() && size_of::<Callee>().is_power_of_two());

// These follow no Rust calling convention. Only their addresses are used.
unsafe extern "C" {
    fn halite_enter();
    fn halite_resume();
    fn halite_return();
    fn halite_host_call();
    fn halite_cpuid();
    fn halite_interruption();
    fn halite_syscall();
    fn halite_served();
    fn halite_leave();
    fn halite_guest_push();
    #[cfg(feature = "nacl")]
    fn halite_gate();
    #[cfg(feature = "nacl")]
    fn halite_leave_32();
}

/// Tells the trampolines where to jump on this thread.
pub(crate) fn link(host: &HostThread) {
    host.syscall.set(halite_syscall as *const () as u64);
    host.cpuid.set(halite_cpuid as *const () as u64);
    host.returned.set(halite_return as *const () as u64);
    host.host_call.set(halite_host_call as *const () as u64);
    #[cfg(feature = "nacl")]
    host.gate.set(halite_gate as *const () as u64);
}

/// Where a signal handler resumes, on the activation's frame, to end it.
pub(crate) fn leave_address(context: &Context) -> u64 {
    match context.target {
        #[cfg(feature = "nacl")]
        halite_verifier::Target::Nacl32 => halite_leave_32 as *const () as u64,
        _ => halite_leave as *const () as u64,
    }
}

/// Where a signal handler resumes, on the activation's frame, to have the guest served.
pub(crate) fn interruption_address() -> u64 {
    halite_interruption as *const () as u64
}

/// Whether `pc` is the host instruction that writes the guest's stack for a return by `ret`.
pub(crate) fn is_guest_push(pc: u64) -> bool {
    pc == halite_guest_push as *const () as u64
}

/// Goes back to `switch.s` from [`Context::serve`]. The kernel's defences against speculation spoil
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
/// `host` is this thread's, and has been admitted to run a guest; `%gs` holds the origin. The context starts a thread
/// that nothing else uses. Unless the sandbox is threaded, nothing else can write its memory until this returns.
#[inline(always)]
pub(crate) unsafe fn call(
    host: &HostThread,
    context: &Context,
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
            inlateout("r12") context => _, inlateout("r13") host => _,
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
pub(crate) unsafe fn resume(host: &HostThread, context: &Context) {
    // SAFETY: as in `call`.
    unsafe {
        asm!(
            "call {}", sym halite_resume,
            inlateout("r12") context => _, inlateout("r13") host => _,
            lateout("r14") _, lateout("r15") _,
            clobber_abi("C"),
        );
    }
}
