//! Where the guest's ways out arrive, on the host's stack. `switch.s` calls both functions.

use super::{Ending, Thread};
use crate::control::{Attention, Cause, Place};
use crate::crossing::{self, HostCall, Next, RETURN_SLOT, Request};
use crate::functions::{HostFunction, slot_address, slot_index};
use crate::guest::Context;
use crate::trap::Position;
use crate::{Guest, TrapKind, cpuid, linux};
use halite_verifier::layout::READY_SLOT;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr::NonNull;

/// What a call to the host must attend to. The timeout runs on regardless.
const CALL_ATTENTION: u8 = !Attention::TIMED;

/// Calls host function number `index` for the guest.
pub(crate) extern "C" fn dispatch(thread: &Thread, call: &mut HostCall, index: u32) -> Next {
    thread.status.move_to(Place::Host);
    match thread.sandbox.setup.imports.get(index as usize) {
        Some(import) if !thread.status.has(CALL_ATTENTION) => invoke(thread, import, call),
        _ => return dispatch_slowly(thread, call, index),
    }
    thread.status.move_to(Place::Guest);
    if thread.status.has(CALL_ATTENTION) {
        return return_slowly(thread, call);
    }
    crossing::set_base(thread.base);
    Next::Return
}

#[inline(never)]
fn dispatch_slowly(thread: &Thread, call: &mut HostCall, index: u32) -> Next {
    if index == slot_index(READY_SLOT) && thread.may_end(Ending::AwaitsReady) {
        thread.ending.set(Ending::Never);
        thread.home.set(call.rsp as u32);
        return Next::Leave;
    }
    thread.settle();
    match thread.sandbox.host_function(index) {
        _ if thread.is_stopped() => {}
        Some(function) => invoke(thread, &function, call),
        None => {
            thread.position.set(Some(caller(call)));
            thread.trap(TrapKind::BadCallback, None);
        }
    }
    return_slowly(thread, call)
}

/// Afterwards either the call has its results or the sandbox is stopped.
#[inline(always)]
fn invoke(thread: &Thread, function: &HostFunction, call: &mut HostCall) {
    let mut context = Context { thread: NonNull::from(thread), rsp: Some(call.rsp as u32) };
    // SAFETY: the thread waits in this function, and whoever called it gave up its own use of it.
    let guest = unsafe { Guest::from_mut(&mut context) };
    match catch_unwind(AssertUnwindSafe(|| (function.body)(guest, call))) {
        Ok(Ok(())) => {}
        Ok(Err(error)) => fail(thread, error),
        Err(payload) => thread.sandbox.control.stop(Cause::Panic(payload)),
    }
}

#[cold]
#[expect(clippy::boxed_local, reason = "unboxing belongs off the fast path")]
fn fail(thread: &Thread, error: Box<crate::Error>) {
    // Passing this one on with `?` is the natural way to let the guest continue.
    if !(matches!(*error, crate::Error::Unwound) && thread.status.has(Attention::UNWOUND)) {
        thread.fail(*error);
    }
}

#[inline(never)]
fn return_slowly(thread: &Thread, call: &HostCall) -> Next {
    thread.arrive();
    if thread.is_stopped() {
        thread.position.set(Some(caller(call)));
        Next::Leave
    } else if thread.status.has(Attention::UNWOUND) {
        thread.status.lower(Attention::UNWOUND);
        Next::Resume
    } else if thread.is_threaded() {
        Next::Jump
    } else {
        Next::Return
    }
}

/// The position of the guest's call instruction.
fn caller(call: &HostCall) -> Position {
    Position::new(call.return_address.wrapping_sub(1), call.rsp, call.rbp)
}

/// Serves a guest whose registers are all saved. Returns whether it should resume from them.
pub(crate) extern "C" fn serve(thread: &Thread, request: Request) -> bool {
    // SAFETY: `switch.s` has just filled them in, and nothing below reaches them another way.
    let registers = unsafe { &mut *thread.registers.get() };
    match request {
        Request::Syscall => {
            registers.pc = (registers.rcx as u32).into();
            thread.status.move_to(Place::Kernel);
            linux::serve(thread, registers);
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
                registers.pc = slot_address(registers.rax as u32).into();
                registers.rsp = registers.rsp.wrapping_sub(8);
            }
            // The crossing has used these two, which no call preserves.
            (registers.r10, registers.r11) = (0, 0);
            thread.status.raise(Attention::UNWOUND);
            return false;
        }
    }
    if thread.is_stopped() {
        thread.position.set(Some(Position::of(registers)));
        return false;
    }
    !matches!(thread.ending.get(), Ending::Exited(_))
}
