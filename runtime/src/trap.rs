//! What stopped a guest, and where.

use crate::Module;
use crate::crossing::Registers;
use crate::explain::{Frame, TrapSite};
use halite_verifier::layout::{GUARD_SIZE, REGION_SIZE};
use std::ffi::c_int;
use std::fmt;
use std::sync::Arc;

/// The reason for a trap.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum TrapKind {
    /// A load, store or jump to memory that does not allow it.
    MemoryAccess,
    /// An access next to a stack pointer that has left its stack.
    StackOverflow,
    /// An access past the end of a mapped file.
    Bus,
    /// `hlt`, which pads code and empty slots, a misaligned vector access, or on `nacl32` an address
    /// beyond the sandbox.
    Protection,
    /// `ud2`, which also stands in for each instruction that the verifier would refuse.
    IllegalInstruction,
    /// A division by zero or overflow, or an unmasked floating-point exception.
    Arithmetic,
    /// A breakpoint instruction.
    Breakpoint,
    /// A call to a callback that is revoked or never existed.
    BadCallback,
    /// The guest called `abort`.
    Abort,
    /// The guest wrote to a pipe that has no reader, without ignoring `SIGPIPE`.
    BrokenPipe,
    /// The guest raised another signal.
    Signal(c_int),
    /// The call outlasted its timeout.
    Timeout,
    /// A [`crate::Canceller`] stopped the guest.
    Cancelled,
}

impl TrapKind {
    /// The signal that would have ended a native process.
    pub fn signal(self) -> c_int {
        match self {
            Self::MemoryAccess | Self::StackOverflow | Self::Protection | Self::BadCallback => libc::SIGSEGV,
            Self::Bus => libc::SIGBUS,
            Self::IllegalInstruction => libc::SIGILL,
            Self::Arithmetic => libc::SIGFPE,
            Self::Breakpoint => libc::SIGTRAP,
            Self::Abort => libc::SIGABRT,
            Self::BrokenPipe => libc::SIGPIPE,
            Self::Signal(signal) => signal,
            Self::Timeout | Self::Cancelled => libc::SIGKILL,
        }
    }
}

impl fmt::Display for TrapKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::MemoryAccess => "invalid memory access",
            Self::StackOverflow => "stack overflow",
            Self::Bus => "access past the end of a mapped file",
            Self::Protection => "protection fault",
            Self::IllegalInstruction => "illegal instruction",
            Self::Arithmetic => "arithmetic exception",
            Self::Breakpoint => "breakpoint",
            Self::BadCallback => "call to a revoked or unknown callback",
            Self::Abort => "abort",
            Self::BrokenPipe => "broken pipe",
            Self::Signal(signal) => return write!(f, "signal {signal}"),
            Self::Timeout => "timeout",
            Self::Cancelled => "cancelled",
        })
    }
}

/// What the kernel said of a fault.
#[derive(Clone, Copy)]
pub(crate) struct Fault {
    pub signal: c_int,
    pub code: c_int,
    /// The address less the base.
    pub address: u64,
}

impl Fault {
    /// The trap's kind, and the offset that could not be accessed.
    pub fn classify(self, rsp: u32) -> (TrapKind, Option<u32>) {
        let near_stack = self.address.abs_diff(rsp.into()) < GUARD_SIZE.into();
        let kind = match self.signal {
            libc::SIGILL => return (TrapKind::IllegalInstruction, None),
            libc::SIGFPE => return (TrapKind::Arithmetic, None),
            libc::SIGTRAP => return (TrapKind::Breakpoint, None),
            _ if self.code == libc::SI_KERNEL => return (TrapKind::Protection, None),
            libc::SIGBUS => TrapKind::Bus,
            _ if near_stack => TrapKind::StackOverflow,
            _ => TrapKind::MemoryAccess,
        };
        (kind, Some((self.address % REGION_SIZE) as u32))
    }
}

/// Where a guest thread was: the offsets that a backtrace starts from.
#[derive(Clone, Copy)]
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

    /// The position of a thread in a system call: just before its return address.
    pub fn of(registers: &Registers) -> Self {
        Self::new(registers.pc.wrapping_sub(1), registers.rsp, registers.rbp)
    }
}

/// A stopped guest's story. Names and lines come from the module, and are not to be trusted.
#[derive(Clone)]
pub struct Trap(Arc<Details>);

struct Details {
    kind: TrapKind,
    accessed: Option<u32>,
    /// An address inside the current instruction of each frame, innermost first.
    addresses: Vec<u32>,
    module: Module,
}

impl Trap {
    pub(crate) fn new(kind: TrapKind, accessed: Option<u32>, addresses: Vec<u32>, module: Module) -> Self {
        Self(Arc::new(Details { kind, accessed, addresses, module }))
    }

    /// The reason.
    pub fn kind(&self) -> TrapKind {
        self.0.kind
    }

    /// The offset of the instruction, unless the guest was not running.
    pub fn address(&self) -> Option<u32> {
        self.0.addresses.first().copied()
    }

    /// The offset that could not be accessed, for a memory fault.
    pub fn accessed(&self) -> Option<u32> {
        self.0.accessed
    }

    /// The demangled name of the function that holds the instruction.
    pub fn function(&self) -> Option<String> {
        self.0.module.explainer().function(self.address()?)
    }

    /// What the compiler or the rewriter recorded about the instruction.
    pub fn site(&self) -> Option<TrapSite> {
        let was_interrupted = matches!(self.kind(), TrapKind::Timeout | TrapKind::Cancelled);
        let address = self.address().filter(|_| !was_interrupted)?;
        self.0.module.explainer().trap_site(address)
    }

    /// The guest's frames, innermost first, with inlined calls as frames of their own.
    pub fn backtrace(&self) -> Vec<Frame> {
        self.0.module.explainer().frames(&self.0.addresses)
    }
}

/// One line. The alternate form, `{:#}`, adds the backtrace.
impl fmt::Display for Trap {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "trap: {}", self.kind())?;
        if let Some(accessed) = self.accessed() {
            write!(f, " (address {accessed:#x})")?;
        }
        if let Some(site) = self.site() {
            write!(f, " ({site})")?;
        }
        if let Some(address) = self.address() {
            write!(f, " at {address:#x}")?;
        }
        if let Some(function) = self.function() {
            write!(f, " in {function}")?;
        }
        if f.alternate() {
            for (number, frame) in self.backtrace().iter().enumerate() {
                write!(f, "\n{number:4}: {frame}")?;
            }
        }
        Ok(())
    }
}

impl fmt::Debug for Trap {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{self:#}")
    }
}

impl std::error::Error for Trap {}
