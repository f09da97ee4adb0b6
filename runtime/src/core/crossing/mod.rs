//! Moving a thread into a guest and back. Each such move is a *crossing*.
//!
//! One entry into a guest is an *activation*. It has a frame on the host's stack, whose address
//! is in a host thread-local. Every trampoline switches to that frame, so no slot holds a host
//! address. A host function that calls the guest again starts a nested activation.
//!
//! Invariants:
//! - Each address and stack pointer that goes into the guest is masked in `switch.s`, at the last
//!   moment. The exceptions are a stack pointer that the guest itself just had, and an address that
//!   [`Proof::may_resume`] has allowed.
//! - A register that goes into the guest holds an argument, a result, the guest's own value, an
//!   address in the sandbox or zero.
//! - An activation ends only when no Rust frame lies above its own, so no destructor is skipped.
//! - While a host function runs, the host thread holds nothing of the activation. So the function may switch fibers.

mod context;
mod host_thread;
#[cfg(feature = "nacl")]
pub(crate) mod nacl;
mod room;
#[cfg(feature = "nacl")]
pub(crate) mod segments;
pub(crate) mod slots;
mod status;
mod switch;
mod trampolines;
mod values;

pub(crate) use context::{CACHE_SIZE, Callee, Context, HostCall, Next, Reply, Request, Touches};
pub(crate) use host_thread::{HostThread, stack_pointer};
pub(crate) use room::{Proof, Room};
pub(crate) use status::{Attention, Status};
pub(crate) use switch::{call, finish_serving, link, resume, set_base};
pub(crate) use switch::{interruption_address, is_guest_push, leave_address};
pub(crate) use trampolines::{call_springboard, origin, trampolines};
pub(crate) use values::{Arguments, FloatControls, Registers};
pub use values::{Cdecl, Returned};
