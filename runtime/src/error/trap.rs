//! What stopped a guest, and where.

use halite_names::printable;
use std::ffi::c_int;
use std::fmt;
use std::sync::Arc;

/// The function that a module sends an original address to if it has no translation.
const NO_CODE: &str = "__halite_no_code_at_original_address";

/// The reason for a trap.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum TrapKind {
    /// A load, store or jump to memory that does not allow it.
    MemoryAccess,
    /// An access next to a stack pointer that has left its stack.
    StackOverflow,
    /// A jump to the stack, as the trampoline of a nested function makes. No stack is executable.
    CodeOnStack,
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
    /// The call outlasted its timeout, or the guest's own threads computed for as long between calls.
    Timeout,
    /// A [`crate::Canceller`] stopped the guest.
    Cancelled,
}

impl TrapKind {
    /// The signal that would have ended a native process.
    pub fn signal(self) -> c_int {
        match self {
            Self::MemoryAccess | Self::StackOverflow | Self::CodeOnStack | Self::Protection | Self::BadCallback => {
                libc::SIGSEGV
            }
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
            Self::CodeOnStack => "jump to code on the stack, but a sandbox has no executable stack",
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

/// One call in a guest's backtrace. Control characters in its text are escaped.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Frame {
    /// An offset inside the current instruction.
    pub address: u32,
    /// The demangled name of the function.
    pub function: Option<String>,
    /// The file name of the native shared library or executable that the function came from, if it did.
    pub library: Option<String>,
    /// The source file, if the module has debug data.
    pub file: Option<String>,
    /// The line in that file.
    pub line: Option<u32>,
}

impl fmt::Display for Frame {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let function = self.function.as_deref().unwrap_or("??");
        write!(f, "{:#010x} {function}", self.address)?;
        self.library.iter().try_for_each(|library| write!(f, " in {library}"))?;
        match (&self.file, self.line) {
            (Some(file), Some(line)) => write!(f, " at {file}:{line}"),
            (Some(file), None) => write!(f, " at {file}"),
            (None, _) => Ok(()),
        }
    }
}

/// The module's record of an instruction that may trap.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct TrapSite {
    /// Cranelift's trap code, or 0 for an instruction that the rewriter replaced by a trap.
    pub code: u8,
    /// The trap code's name, or the replaced instruction.
    pub text: String,
    /// Cranelift's source location.
    pub location: Option<u32>,
}

impl fmt::Display for TrapSite {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.code {
            0 => write!(f, "`{}` cannot run in a sandbox", self.text)?,
            _ => f.write_str(&self.text)?,
        }
        match self.location {
            Some(location) => write!(f, ", source location {location:#x}"),
            None => Ok(()),
        }
    }
}

/// What a module's symbols and debug data say about its addresses. None of it is verified.
pub(crate) trait Explain: Send + Sync {
    /// The function that holds `address`.
    fn function(&self, address: u32) -> Option<String>;
    /// The record for the instruction at `address`.
    fn trap_site(&self, address: u32) -> Option<TrapSite>;
    /// The frames at `addresses`, and those inlined there.
    fn frames(&self, addresses: &[u32]) -> Vec<Frame>;
}

/// A stopped guest's story. Names and lines come from the module, and are not to be trusted.
#[derive(Clone)]
pub struct Trap(Arc<Details>);

#[derive(Clone)]
struct Details {
    kind: TrapKind,
    accessed: Option<u32>,
    /// An address inside the current instruction of each frame, innermost first.
    addresses: Vec<u32>,
    stderr: Vec<u8>,
    /// Absent without the `diagnostics` feature.
    module: Option<Arc<dyn Explain>>,
}

impl Trap {
    pub(crate) fn new(
        kind: TrapKind,
        accessed: Option<u32>,
        addresses: Vec<u32>,
        stderr: &[u8],
        module: Option<Arc<dyn Explain>>,
    ) -> Self {
        Self(Arc::new(Details { kind, accessed, addresses, stderr: stderr.into(), module }))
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
        self.0.module.as_ref()?.function(self.address()?)
    }

    /// What the compiler or the rewriter recorded about the instruction.
    pub fn site(&self) -> Option<TrapSite> {
        let was_interrupted = matches!(self.kind(), TrapKind::Timeout | TrapKind::Cancelled);
        let address = self.address().filter(|_| !was_interrupted)?;
        self.0.module.as_ref()?.trap_site(address)
    }

    /// The last 1,024 bytes that the guest wrote to its standard error, whether or not that was granted.
    pub fn stderr(&self) -> &[u8] {
        &self.0.stderr
    }

    /// The same without [`Trap::stderr`], for a host that has shown that already.
    #[must_use]
    pub fn without_stderr(&self) -> Self {
        Self(Arc::new(Details { stderr: Vec::new(), ..Details::clone(&self.0) }))
    }

    /// The guest's frames, innermost first, with inlined calls as frames of their own.
    pub fn backtrace(&self) -> Vec<Frame> {
        let bare = |&address| Frame { address, function: None, library: None, file: None, line: None };
        match &self.0.module {
            Some(module) => module.frames(&self.0.addresses),
            None => self.0.addresses.iter().map(bare).collect(),
        }
    }
}

/// One line, which after an abort ends with the guest's last. The alternate form, `{:#}`, adds the end of its standard
/// error and the backtrace.
impl fmt::Display for Trap {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.kind(), self.function().as_deref()) {
            (TrapKind::Protection, Some(NO_CODE)) => {
                write!(f, "trap: jump to a place in the original code where no instruction starts")
            }
            (TrapKind::MemoryAccess, _) if self.accessed() == self.address() => {
                write!(f, "trap: jump to memory that is not code")
            }
            (kind, _) => write!(f, "trap: {kind}"),
        }?;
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
        let mut words = String::from_utf8_lossy(self.stderr()).lines().map(printable).collect::<Vec<_>>();
        if f.alternate() {
            words.drain(..).try_for_each(|line| write!(f, "\nstderr: {line}"))?;
            for (number, frame) in self.backtrace().iter().enumerate() {
                write!(f, "\n{number:4}: {frame}")?;
            }
        }
        match words.iter().rfind(|line| !line.is_empty()).filter(|_| self.kind() == TrapKind::Abort) {
            Some(line) => write!(f, ": {line}"),
            None => Ok(()),
        }
    }
}

impl fmt::Debug for Trap {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{self:#}")
    }
}

impl std::error::Error for Trap {}
