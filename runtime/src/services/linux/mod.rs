//! The part of Linux that a guest sees. `table.rs` lists every call, and the other files hold their handlers.

mod attributes;
mod delivery;
mod descriptors;
mod entries;
mod files;
mod frame;
mod futex;
mod in_memory;
mod io;
mod limits;
mod locks;
mod lookup;
mod memory;
mod poll;
mod process;
mod properties;
mod remap;
mod signals;
mod sockets;
mod special;
mod table;
mod threads;
mod time;
mod timers;

pub(crate) use futex::abandon_mutexes;
#[cfg(feature = "nacl")]
pub(super) use time::Timespec;

use super::call::{Call, fail};
use std::ffi::c_long;

/// Serves a system call, and returns its result.
///
/// The kernel's defences against speculation spoil the return predictor, so each return after a
/// real call is mispredicted. The common calls are therefore inlined all the way into one frame.
#[inline(always)]
pub(super) fn serve(call: &Call) -> u64 {
    let r = call.registers;
    let (number, arguments) = (r.rax as c_long, [r.rdi, r.rsi, r.rdx, r.r10, r.r8, r.r9]);
    let traced = call.policy().trace.then(|| match table::describe(number) {
        Some((name, parameters)) => call.describe(name, parameters, &arguments),
        None => format!("syscall_{number}(...)"),
    });
    let reply = if call.thread.is_stopped() { fail(libc::EINTR) } else { call.dispatch(number, arguments) };
    if let Some(description) = traced {
        call.trace(&description, reply);
    }
    reply.unwrap_or_else(|failure| {
        failure.reason.inspect(|reason| note_refusal(call, number, reason));
        -i64::from(failure.errno) as u64
    })
}

/// Remembers a refusal that no grant or limit could lift, in case the guest fails.
#[cold]
fn note_refusal(call: &Call, number: c_long, reason: &'static str) {
    const LACKS: [&str; 3] = [threads::NO_PROCESSES, memory::NO_CODE, memory::NO_SUCH_ADDRESS];
    if LACKS.contains(&reason) {
        call.process.mutable.lock().refusal = table::describe(number).map(|(name, _)| (name, reason));
    }
}
