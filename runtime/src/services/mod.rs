//! The services: the system calls of Linux and of Native Client, and `cpuid`.
//!
//! This layer is safe Rust. No call is passed on as it comes. Each has a handler, and a guest's argument reaches the
//! kernel only as one of these:
//! - a range that the core has bounded to the cage;
//! - a descriptor from the guest's own table;
//! - a copy, for whatever steers the call: paths, vectors of pointers, sets of descriptors;
//! - a number or flag that the handler has vetted, or that can only affect the above.

#![forbid(unsafe_code)]

mod call;
pub(crate) mod cpuid;
mod linux;
pub(crate) mod memory;
#[cfg(feature = "nacl")]
mod nacl;
mod state;
pub(crate) mod supervisor;
mod trace;
pub(crate) mod watchdog;
mod workers;
mod xsave;

pub(crate) use call::{Call, Embedder};
pub(crate) use linux::abandon_mutexes;
pub use state::Captured;
pub(crate) use state::{DEVICES, Grants, Policy, Process, ProcessImage, Settings, host_umask};
pub(crate) use state::{Task, TaskState, ThreadPermit};

use crate::core::crossing::Registers;

/// How a guest goes on after a system call.
pub(crate) enum Outcome {
    /// It returns with this result.
    Result(u64),
    /// It enters or leaves a signal handler, with these registers.
    Diverted(Box<Registers>),
}

/// Serves the system call.
#[inline(always)]
pub(crate) fn serve(call: &Call) -> Outcome {
    #[cfg(feature = "nacl")]
    if call.thread.target() != halite_verifier::Target::X86_64 {
        return Outcome::Result(nacl::serve(call));
    }
    let result = linux::serve(call);
    call.finish(result).map_or(Outcome::Result(result), Outcome::Diverted)
}

/// No guest can open a file or directory that has this extended attribute, even below a grant. No guest can read or set
/// attributes either. The cache of `halite run` rests on both.
pub const PRIVATE_ATTRIBUTE: &str = "user.halite";
