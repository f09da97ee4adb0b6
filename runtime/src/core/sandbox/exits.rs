//! Where the guest's ways out arrive, on the host's stack, called by `switch.s`.

use super::hosted::{Function, Host, Hosted, Outer};
use super::thread::{Ending, Thread};
use super::waiting::{Pause, Waiting};
use crate::core::crossing::slots::RETURN_SLOT;
use crate::core::crossing::{self, Arguments, Attention, Callee, Cdecl, Context, HostCall, HostThread, Next};
use crate::core::crossing::{Reply, Request, Returned};
use crate::error::{Error, Position, Result, TrapKind};
use halite_verifier::Target;
use halite_verifier::layout::BUNDLE_SIZE;
use std::marker::PhantomData;
use std::sync::Arc;

/// What a call to the host must attend to.
const CALL_ATTENTION: u16 = !(Attention::SUPERVISED | Attention::CACHED);

/// The arguments of a call from the guest.
pub(crate) struct Received<'a> {
    /// A `nacl32` guest passes none in registers.
    pub registers: Option<&'a Arguments>,
    /// The offset of those on the stack.
    pub stack: u32,
}

/// The closure of a host function.
pub(crate) trait Body<H>: Fn(&mut Waiting<H>, Received) -> Result<Returned> + Send + Sync + 'static {}

impl<H, F: Fn(&mut Waiting<H>, Received) -> Result<Returned> + Send + Sync + 'static> Body<H> for F {}

impl<H: Host> Function<H> {
    pub fn new<F: Body<H>>(body: F, result: Cdecl) -> Self {
        let owner = Arc::new(body);
        let callee = Callee { entry: enter::<H, F>, closure: Arc::as_ptr(&owner).expose_provenance() };
        Self { callee, owner, call_slowly: invoke::<H, F, false>, result, host: PhantomData }
    }
}

/// # Safety
///
/// `call` is that of a running thread of `H`.
#[inline(always)]
unsafe fn hosted<'a, H>(call: &HostCall) -> &'a Hosted<H> {
    // SAFETY: the context is the start of the thread, which outlives its activation.
    unsafe { call.context.cast().as_ref() }
}

/// The entry of a host function whose closure is an `F`.
#[rustfmt::skip]
unsafe extern "C" fn enter<H: Host, F: Body<H>>(
    a: u64, b: u64, c: u64, d: u64, e: u64, f: u64,
    s: f64, t: f64, u: f64, v: f64, w: f64, x: f64, y: f64, z: f64,
    call: &mut HostCall,
) -> Reply {
    // SAFETY: only a thread of `H` has this entry.
    let hosted = unsafe { hosted::<H>(call) };
    let (thread, status) = (&hosted.thread, &*hosted.thread.context.status);
    status.set_runner(0);
    if status.has(CALL_ATTENTION) {
        std::hint::cold_path();
        // SAFETY: the arguments are unchanged.
        return unsafe { dispatch::<H>(a, b, c, d, e, f, s, t, u, v, w, x, y, z, call) };
    }
    HostThread::current().frame.set(HostThread::IN_HOST_FUNCTION);
    let floats = [s, t, u, v, w, x, y, z].map(f64::to_bits);
    let arguments = Arguments { integers: [a, b, c, d, e, f], floats, float_count: 0 };
    // SAFETY: `switch.s` passes the closure that goes with this entry. The imports or the cache keep it alive.
    let returned = unsafe { invoke::<H, F, true>(call.closure.assume_init(), call, Some(&arguments)) };

    let host = HostThread::current();
    status.set_runner(host.id.get());
    if status.has(CALL_ATTENTION) || !host.is_ready() {
        std::hint::cold_path();
        // The braces copy the results. Without that, taking their address would keep the fast path from using registers.
        return go_on(hosted, call, &{ returned });
    }
    host.frame.set(call.frame());
    crossing::set_base(thread.context.origin);
    Reply(call.results.write(returned).integers[0], if thread.calls_by_jump { Next::Jump } else { Next::Return })
}

/// The entry for any slot, in any state.
#[rustfmt::skip]
#[inline(never)]
pub(super) unsafe extern "C" fn dispatch<H: Host>(
    a: u64, b: u64, c: u64, d: u64, e: u64, f: u64,
    s: f64, t: f64, u: f64, v: f64, w: f64, x: f64, y: f64, z: f64,
    call: &mut HostCall,
) -> Reply {
    // SAFETY: only a thread of `H` has this entry.
    let hosted = unsafe { hosted::<H>(call) };
    let (thread, target) = (&hosted.thread, hosted.thread.target());
    thread.context.status.set_runner(0);
    if call.index == target.slot_index(target.ready_slot()) && thread.may_end(Ending::AwaitsReady) {
        thread.ending.set(Ending::Never);
        thread.home.set(call.rsp as u32);
        return Reply(0, Next::Leave);
    }
    HostThread::current().frame.set(HostThread::IN_HOST_FUNCTION);
    thread.depart();
    if thread.context.status.has(Attention::REVOKED) {
        thread.catching_panics(|| hosted.drop_callbacks());
    }
    let (mut returned, function) = (Returned::default(), hosted.function(call.index));
    let floats = [s, t, u, v, w, x, y, z].map(f64::to_bits);
    let arguments = Arguments { integers: [a, b, c, d, e, f], floats, float_count: 0 };
    match &function {
        _ if thread.is_stopped() => {}
        Some(function) => {
            // Only this entry knows how to return to 32-bit code.
            let registers = (target != Target::Nacl32).then_some(&arguments);
            registers.inspect(|_| hosted.cache(call.index, function));
            // SAFETY: the function is for threads of `H`, and keeps its closure alive.
            returned = unsafe { (function.call_slowly)(function.callee.closure, call, registers) };
        }
        None => thread.trap(TrapKind::BadCallback, caller(call)),
    }
    // Dropping the function may run the host's code, so it comes first.
    let _result = thread.catching_panics(|| Some(function?).map(|function| function.result)).flatten().unwrap_or(Cdecl::Word);
    match go_on(hosted, call, &returned) {
        #[cfg(feature = "nacl")]
        Reply(_, Next::Jump) if target == Target::Nacl32 => return_to_32_bits(thread, call, [a, b, c], &returned, _result),
        reply => reply,
    }
}

/// Runs a host function. If it has no result, the sandbox is stopped or the guest is unwound.
///
/// `IN_ENTRY` only gives the entry a copy of its own. With one caller, the compiler inlines the catching of panics.
///
/// # Safety
///
/// `closure` is the address of a live `F`, and `call` is that of a running thread of `H`.
#[inline(always)]
unsafe fn invoke<H: Host, F: Body<H>, const IN_ENTRY: bool>(
    closure: usize,
    call: &mut HostCall,
    registers: Option<&Arguments>,
) -> Returned {
    let stack = call.rsp as u32;
    let mut pause = Pause { hosted: call.context.cast(), outer: Some(Outer { rsp: stack, frame: call.frame() }) };
    // SAFETY: the thread waits in this function, and whoever called it gave up its own use of it.
    let (thread, waiting, body) = unsafe {
        (&hosted::<H>(call).thread, Waiting::from_mut(&mut pause), &*std::ptr::with_exposed_provenance::<F>(closure))
    };
    let run = || body(waiting, Received { registers, stack }).map_err(|error| fail(thread, error));
    thread.catching_panics(run).and_then(Result::ok).unwrap_or_default()
}

#[cold]
fn fail(thread: &Thread, error: Error) {
    // A host function passes `Error::Unwound` on with `?` after the guest's `longjmp`. That is no failure: the guest goes
    // on after its `setjmp`.
    if !(matches!(error, Error::Unwound) && thread.context.status.has(Attention::UNWOUND)) {
        thread.fail(error);
    }
}

/// Decides how to go on after a host function, in any state.
fn go_on<H: Host>(hosted: &Hosted<H>, call: &mut HostCall, returned: &Returned) -> Reply {
    let (thread, status) = (&hosted.thread, &hosted.thread.context.status);
    status.set_runner(0);
    thread.arrive().unwrap_or_else(|error| thread.fail(error));
    HostThread::current().frame.set(call.frame());
    let next = if thread.is_stopped() {
        thread.position.set(Some(caller(call)));
        Next::Leave
    } else if status.has(Attention::UNWOUND) {
        status.lower(Attention::UNWOUND);
        Next::Resume
    } else if status.has(Attention::ALERTED) && thread.target() == Target::X86_64 {
        let pc = call.return_address & !u64::from(BUNDLE_SIZE - 1);
        thread.context.interruption.set(Some((Position::new(pc, call.rsp, call.rbp), None)));
        Next::Interrupt
    } else if thread.is_threaded() || thread.calls_by_jump {
        Next::Jump
    } else {
        Next::Return
    };
    Reply(call.results.write(*returned).integers[0], next)
}

/// Returns from a host function to a `nacl32` guest that had these values in `%edi`, `%esi` and `%ebx`.
#[cfg(feature = "nacl")]
fn return_to_32_bits(thread: &Thread, call: &HostCall, kept: [u64; 3], returned: &Returned, result: Cdecl) -> Reply {
    let slot = crossing::nacl::result_slot(result);
    let rax = if slot.is_some() { returned.floats[0] } else { returned.integers[0] };
    let rdx = if matches!(result, Cdecl::Wide | Cdecl::Double) { rax >> 32 } else { returned.integers[1] };
    let ([rdi, rsi, rbx], &HostCall { rsp, rbp, return_address: rcx, .. }) = (kept, call);
    let pc = slot.map_or(rcx, u64::from);
    let registers = crossing::Registers { rax, rcx, rdx, rbx, rsp, rbp, rsi, rdi, pc, ..Default::default() };
    // SAFETY: the guest waits in a host call and is not unwound, so nothing else uses them.
    unsafe { thread.context.registers.get().write(registers) };
    Reply(0, Next::Resume)
}

/// The position of the guest's call instruction.
fn caller(call: &HostCall) -> Position {
    Position::new(call.return_address.wrapping_sub(1), call.rsp, call.rbp)
}

/// Serves a guest whose registers are all saved.
pub(super) unsafe extern "C" fn serve<H: Host>(context: &Context, request: Request) -> ! {
    // SAFETY: only a thread of `H` has this function, and its address was exposed when it was entered.
    let hosted = unsafe { &*std::ptr::with_exposed_provenance::<Hosted<H>>(std::ptr::from_ref(context).addr()) };
    context.is_serving.set(true);
    let next = answer(hosted, request);
    context.is_serving.set(false);
    // SAFETY: `switch.s` has jumped here from the activation's frame.
    unsafe { crossing::finish_serving(next) }
}

#[inline(always)]
fn answer<H: Host>(hosted: &Hosted<H>, request: Request) -> Next {
    let (thread, target) = (&hosted.thread, hosted.thread.target());
    // SAFETY: `switch.s` has just filled them in, and nothing below reaches them another way.
    let registers = unsafe { &mut *thread.context.registers.get() };
    let was_threaded = thread.is_threaded();
    match request {
        Request::Syscall => {
            registers.pc = (registers.rcx as u32 & !(BUNDLE_SIZE - 1)).into();
            hosted.host.syscall(thread, registers);
        }
        Request::Cpuid => {
            registers.pc = (registers.rdx as u32 & !(BUNDLE_SIZE - 1)).into();
            let answer = hosted.host.cpuid(registers.rax as u32, registers.rcx as u32).map(u64::from);
            [registers.rax, registers.rbx, registers.rcx, registers.rdx] = answer;
            // An interrupt seldom finds a loop around `cpuid` in the guest's own code.
            if target == Target::X86_64 && thread.context.status.has(Attention::ALERTED) {
                hosted.host.interrupted(thread, registers, None);
            }
        }
        Request::Interruption => {
            let (position, fault) = thread.take_interruption().expect("the signal handler has left a note");
            (registers.pc, registers.rsp) = (position.pc.into(), position.rsp.into());
            hosted.host.interrupted(thread, registers, fault);
        }
        // The guest will enter the same slot again, from the activation that it belongs to.
        Request::UnwoundReturn | Request::UnwoundCall => {
            registers.pc = RETURN_SLOT.into();
            if let Request::UnwoundCall = request {
                registers.pc = target.slot_address(registers.rax as u32).into();
                registers.rsp = registers.rsp.wrapping_sub(target.word_size().into());
            }
            // The crossing has used these two, which no call preserves.
            (registers.r10, registers.r11) = (0, 0);
            thread.context.status.raise(Attention::UNWOUND);
            return Next::Leave;
        }
    }
    if thread.is_threaded() && !was_threaded {
        thread.arrive().unwrap_or_else(|error| thread.fail(error));
    }
    HostThread::current().thread_pointer.set(thread.pointer.get().into());
    if thread.is_stopped() {
        thread.position.set(Some(registers.caller()));
        return Next::Leave;
    }
    if matches!(thread.ending.get(), Ending::Exited(_)) {
        return Next::Leave;
    }
    // This is the one way to an address that is not a bundle's. Only a guest's signals lead to one.
    let pc = registers.pc as u32;
    if !pc.is_multiple_of(BUNDLE_SIZE) && target == Target::X86_64 && thread.context.room.may_resume(pc) {
        thread.context.pc_mask.set(!0);
    }
    Next::Restore
}
