//! Where the guest's ways out arrive, on the host's stack, called by `switch.s`.

use super::{Ending, Thread, cdecl};
use crate::control::{Attention, Cause, Place};
use crate::crossing::{self, HostCall, Next, RETURN_SLOT, Reply, Request};
use crate::functions::Body;
use crate::guest::Context;
use crate::trap::Position;
use crate::{Cdecl, Error, Guest, Incoming, Returned, Target, TrapKind, cpuid, linux};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

/// What a call to the host must attend to.
const CALL_ATTENTION: u8 = !(Attention::TIMED | Attention::CACHED);

/// A host function that was found in a slot.
pub(super) struct Cached {
    index: u32,
    revocations: u64,
    body: Arc<dyn Body>,
    result: Cdecl,
}

/// The [`crossing::Entry`] of an import whose closure is an `F`.
#[rustfmt::skip]
pub(crate) unsafe extern "C" fn enter_import<F: Body>(
    a: u64, b: u64, c: u64, d: u64, e: u64, f: u64,
    s: f64, t: f64, u: f64, v: f64, w: f64, x: f64, y: f64, z: f64,
    call: &mut HostCall,
) -> Reply {
    // SAFETY: `switch.s` passes the running thread, and the import that this entry was made for.
    let (thread, body) = unsafe {
        (call.thread.as_ref(), &*Arc::as_ptr(&call.import.assume_init().as_ref().body).cast::<F>())
    };
    thread.status.move_to(Place::Host);
    if thread.status.has(CALL_ATTENTION) {
        std::hint::cold_path();
        // SAFETY: the arguments are unchanged.
        return unsafe { dispatch(a, b, c, d, e, f, s, t, u, v, w, x, y, z, call) };
    }
    let returned = invoke(thread, body, Some(([a, b, c, d, e, f], [s, t, u, v, w, x, y, z])), call);
    thread.status.move_to(Place::Guest);
    if thread.status.has(CALL_ATTENTION) {
        std::hint::cold_path();
        // A copy that only this path makes lets the other keep the results in registers.
        return go_on(thread, call, &{ returned });
    }
    crossing::set_base(thread.origin);
    match way_back(thread) {
        Next::Return if returned.integers[1] | returned.floats[0] | returned.floats[1] == 0 => {
            Reply(returned.integers[0], Next::ReturnInteger)
        }
        next => Reply(call.results.write(returned).integers[0], next),
    }
}

/// How to return to a guest that has one thread.
#[inline(always)]
fn way_back(thread: &Thread) -> Next {
    if thread.calls_by_jump { Next::Jump } else { Next::Return }
}

/// The [`crossing::Entry`] for any slot, in any state.
#[rustfmt::skip]
#[inline(never)]
pub(crate) unsafe extern "C" fn dispatch(
    a: u64, b: u64, c: u64, d: u64, e: u64, f: u64,
    s: f64, t: f64, u: f64, v: f64, w: f64, x: f64, y: f64, z: f64,
    call: &mut HostCall,
) -> Reply {
    // SAFETY: `switch.s` passes the running thread.
    let thread = unsafe { call.thread.as_ref() };
    thread.status.move_to(Place::Host);
    let target = thread.target;
    if call.index == target.slot_index(target.ready_slot()) && thread.may_end(Ending::AwaitsReady) {
        thread.ending.set(Ending::Never);
        thread.home.set(call.rsp as u32);
        return Reply(0, Next::Leave);
    }
    thread.depart();
    let (mut returned, mut result) = (Returned::default(), Cdecl::Word);
    match look_up(thread, call.index) {
        _ if thread.is_stopped() => {}
        Some(found) => {
            let registers = (target != Target::Nacl32).then_some(([a, b, c, d, e, f], [s, t, u, v, w, x, y, z]));
            (returned, result) = (invoke(thread, &*found.body, registers, call), found.result);
            if !thread.status.has(Attention::CACHED) {
                thread.status.raise(Attention::CACHED);
            }
            thread.cached.set(Some(found));
        }
        None => {
            thread.position.set(Some(caller(call)));
            thread.trap(TrapKind::BadCallback, None);
        }
    }
    match go_on(thread, call, &returned) {
        Reply(_, Next::Return | Next::Jump) if target == Target::Nacl32 => {
            cdecl::return_to_guest(thread, call, [a, b, c], &returned, result)
        }
        reply => reply,
    }
}

#[inline(always)]
fn look_up(thread: &Thread, index: u32) -> Option<Cached> {
    let revocations = thread.sandbox.revocations();
    let cached = thread.cached.take().filter(|cached| (cached.index, cached.revocations) == (index, revocations));
    let find = || thread.sandbox.host_function(index);
    cached.or_else(|| find().map(|found| Cached { index, revocations, body: found.body, result: found.result }))
}

/// Runs a host function, with the argument `registers` if the guest has any. If it has no result,
/// the sandbox is stopped or the guest is unwound.
#[inline(always)]
fn invoke(
    thread: &Thread,
    body: &(impl Body + ?Sized),
    registers: Option<([u64; 6], [f64; 8])>,
    call: &HostCall,
) -> Returned {
    let (integers, floats) = registers.unwrap_or_default();
    let floats = floats.map(f64::to_bits);
    let mut context = Context { thread: call.thread, rsp: Some(call.rsp as u32) };
    // SAFETY: the thread waits in this function, and whoever called it gave up its own use of it.
    let guest = unsafe { Guest::from_mut(&mut context) };
    let incoming = match registers {
        Some(_) => Incoming::new(&integers, &floats, call.rsp as u32),
        None => Incoming::cdecl(call.rsp as u32),
    };
    let result = catch_unwind(AssertUnwindSafe(|| body(guest, incoming).map_err(|error| fail(thread, error))));
    result.map_err(|payload| thread.sandbox.control.stop(Cause::Panic(payload))).flatten().unwrap_or_default()
}

#[cold]
fn fail(thread: &Thread, error: Error) {
    // Passing this one on with `?` is the natural way to let the guest continue.
    if !(matches!(error, Error::Unwound) && thread.status.has(Attention::UNWOUND)) {
        thread.fail(error);
    }
}

/// Decides how to go on after a host function, in any state.
fn go_on(thread: &Thread, call: &mut HostCall, returned: &Returned) -> Reply {
    thread.count_crossing();
    thread.arrive();
    let next = if thread.is_stopped() {
        thread.position.set(Some(caller(call)));
        Next::Leave
    } else if thread.status.has(Attention::UNWOUND) {
        thread.status.lower(Attention::UNWOUND);
        Next::Resume
    } else if thread.is_threaded() {
        Next::Jump
    } else {
        way_back(thread)
    };
    Reply(call.results.write(*returned).integers[0], next)
}

/// The position of the guest's call instruction.
fn caller(call: &HostCall) -> Position {
    Position::new(call.return_address.wrapping_sub(1), call.rsp, call.rbp)
}

/// Serves a guest whose registers are all saved.
pub(crate) unsafe extern "C" fn serve(thread: &Thread, request: Request) -> ! {
    let next = answer(thread, request);
    // SAFETY: `switch.s` has jumped here from the activation's frame.
    unsafe { crossing::finish_serving(next) }
}

#[inline(always)]
fn answer(thread: &Thread, request: Request) -> Next {
    // SAFETY: `switch.s` has just filled them in, and nothing below reaches them another way.
    let registers = unsafe { &mut *thread.registers.get() };
    match request {
        Request::Syscall | Request::Service => {
            registers.pc = (registers.rcx as u32).into();
            thread.status.move_to(Place::Kernel);
            match request {
                Request::Service => linux::nacl::serve(thread, registers),
                _ => linux::serve(thread, registers),
            }
            thread.status.move_to(Place::Guest);
        }
        Request::Cpuid => {
            registers.pc = (registers.rdx as u32).into();
            let answer = cpuid::query(registers.rax as u32, registers.rcx as u32).map(u64::from);
            [registers.rax, registers.rbx, registers.rcx, registers.rdx] = answer;
        }
        // The guest will enter the same slot again, from the activation that it belongs to.
        Request::UnwoundReturn | Request::UnwoundCall => {
            registers.pc = RETURN_SLOT.into();
            if let Request::UnwoundCall = request {
                registers.pc = thread.target.slot_address(registers.rax as u32).into();
                registers.rsp = registers.rsp.wrapping_sub(thread.target.word_size().into());
            }
            // The crossing has used these two, which no call preserves.
            (registers.r10, registers.r11) = (0, 0);
            thread.status.raise(Attention::UNWOUND);
            return Next::Leave;
        }
    }
    if thread.is_stopped() {
        thread.position.set(Some(Position::of(registers)));
        return Next::Leave;
    }
    match thread.ending.get() {
        Ending::Exited(_) => Next::Leave,
        // The call may have put the threaded text in place of the dormant one.
        _ if thread.is_threaded() && thread.follow_text() => Next::Resume,
        _ => Next::Restore,
    }
}
