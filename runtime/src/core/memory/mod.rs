//! The memory of a cage, whose content is never trusted.
//!
//! Any byte of it may change at any moment, and any page may vanish. So the host reaches it only by copying, after one
//! bounds check, with copies that survive a fault. Views are the exception, and need proof that nothing else can run.

mod access;
mod address_space;
mod area;
#[cfg(test)]
mod backstops;
mod syscalls;

pub(crate) use access::Memory;
pub(crate) use address_space::Space;
pub(crate) use syscalls::{Query, RangeLock, Transfer, check_access, lock_range};
