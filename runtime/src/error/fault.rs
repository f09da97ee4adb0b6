//! What the processor says of a guest that has stopped, before it becomes a trap.

use super::trap::TrapKind;
use halite_verifier::layout::{GUARD_SIZE, REGION_SIZE};
use std::ffi::c_int;

/// Where a guest thread was: the offsets that a backtrace starts from.
#[derive(Clone, Copy)]
#[cfg_attr(not(feature = "diagnostics"), allow(dead_code))]
pub(crate) struct Position {
    pub pc: u32,
    pub rsp: u32,
    pub rbp: u32,
}

impl Position {
    pub fn new(pc: u64, rsp: u64, rbp: u64) -> Self {
        let [pc, rsp, rbp] = [pc, rsp, rbp].map(|address| address as u32);
        Self { pc, rsp, rbp }
    }
}

/// What the kernel said of a fault.
#[derive(Clone, Copy)]
pub(crate) struct Fault {
    pub signal: c_int,
    pub code: c_int,
    /// The address less the base.
    pub address: u64,
    /// The processor's error code and vector.
    pub cause: [u64; 2],
}

impl Fault {
    /// The kind of trap that it is, and the offset that could not be accessed.
    pub fn classify(self, Position { pc, rsp, .. }: Position) -> (TrapKind, Option<u32>) {
        let near_stack = self.address.abs_diff(rsp.into()) < GUARD_SIZE.into();
        let kind = match self.signal {
            libc::SIGILL => return (TrapKind::IllegalInstruction, None),
            libc::SIGFPE => return (TrapKind::Arithmetic, None),
            libc::SIGTRAP => return (TrapKind::Breakpoint, None),
            _ if self.code == libc::SI_KERNEL => return (TrapKind::Protection, None),
            libc::SIGBUS => TrapKind::Bus,
            _ if near_stack && self.address == pc.into() => TrapKind::CodeOnStack,
            _ if near_stack => TrapKind::StackOverflow,
            _ => TrapKind::MemoryAccess,
        };
        (kind, Some((self.address % REGION_SIZE) as u32))
    }
}
