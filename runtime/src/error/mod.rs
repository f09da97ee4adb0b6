//! Everything that can go wrong, in the words that all layers share.

mod fault;
mod trap;

pub(crate) use fault::{Fault, Position};
#[cfg(feature = "diagnostics")]
pub(crate) use trap::Explain;
pub use trap::{Frame, Trap, TrapKind, TrapSite};

use halite_verifier::{ModuleError, Rejection};
use std::io;
use std::path::PathBuf;

/// The result of a runtime operation.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a runtime operation failed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The guest was stopped. The instance is poisoned until it is reset. `{:#}` adds the backtrace.
    #[error(transparent)]
    Trap(Trap),
    /// The guest called `exit` during a call. The instance is poisoned until it is reset.
    #[error("the guest exited with status {0}")]
    Exit(i32),
    /// An earlier trap, exit, cancellation or failed callback stopped the instance.
    #[error("the instance was stopped earlier; reset it before calling it again")]
    Poisoned,
    /// The instance had other threads when the host forked, and this is the child. It is poisoned until it is reset.
    #[error("the instance lost its other threads when the host forked; reset it before calling it again")]
    Forked,
    /// The guest left this nested call by `longjmp`. It carries on once the callback returns.
    #[error("the guest jumped out of this call; return from the callback to let it continue")]
    Unwound,
    /// A host function failed, for a reason of its own.
    #[error(transparent)]
    Host(Box<dyn std::error::Error + Send + Sync>),

    /// The module's file cannot be read. The error keeps its kind, and its text names the file.
    #[error("cannot read the module {0}")]
    Read(io::Error),
    /// The bytes are not a module.
    #[error(transparent)]
    Format(#[from] ModuleError),
    /// The verifier refused the module's code.
    #[error("the verifier rejects the module: {0}")]
    Rejected(#[from] Rejection),
    /// The module has no exports.
    #[error("the module is a program, not a library; link it with `halite cc -shared`")]
    NotALibrary,
    /// The module has no `main`.
    #[error("the module is a library and has no `main`; call it from a host program")]
    NotAProgram,
    /// The host defines no function for one of the module's imports.
    #[error("the module imports {0:?}, which the host does not define")]
    MissingImport(String),
    /// The module has no export of this name.
    #[error("the module does not export {0:?}")]
    MissingExport(String),
    /// A call or a set of bindings does not agree with the module's interface.
    #[error("{0}")]
    Interface(String),
    /// A directory cannot be granted.
    #[error("cannot grant the directory {path:?}: {reason}")]
    Grant {
        /// The path as it was given.
        path: PathBuf,
        /// What is wrong with it.
        reason: io::Error,
    },

    /// A file cannot be put in a guest's memory, or taken from there.
    #[error("cannot use {path:?} as a file in memory: {reason}")]
    MemoryFile {
        /// The path as it was given.
        path: PathBuf,
        /// What is wrong with it.
        reason: io::Error,
    },
    /// An instance has state that a template cannot copy.
    #[error("the instance cannot become a template: {0}")]
    Uncopyable(&'static str),

    /// A range is outside the cage, unmapped or protected.
    #[error("{size} bytes at offset {offset:#x} are not accessible in the cage")]
    Access {
        /// Where the range starts.
        offset: u64,
        /// Its size in bytes.
        size: u64,
    },
    /// A string has no terminator within the limit that the caller gave.
    #[error("the string at offset {offset:#x} is longer than {limit} bytes")]
    Unterminated {
        /// Where the string starts.
        offset: u64,
        /// The greatest length that was allowed.
        limit: usize,
    },
    /// A pointer or function has outlived its buffer or a reset, or belongs to another instance or module.
    #[error("the pointer {0:#x} has outlived its buffer or a reset, or belongs to another instance")]
    Foreign(u64),
    /// A handle is forged, stale, of another type or from another cage.
    #[error("{0:#x} is not a live handle of this type in this cage")]
    BadHandle(u32),
    /// A function pointer is revoked, has another signature or points at no code.
    #[error("{0:#x} is not a live function with this signature")]
    BadFunction(u64),
    /// The named limit was reached.
    #[error("the limit on {0} was reached")]
    Limit(&'static str),
    /// The operation is not allowed in this state or with these arguments.
    #[error("{0}")]
    Usage(&'static str),

    /// The processor or kernel lacks something that confinement depends on.
    #[error("this machine cannot confine a guest: {0}")]
    UnfitMachine(&'static str),
    /// There is no room for a reservation of this many bytes.
    #[error(
        "cannot reserve {} GiB of address space; raise `ulimit -v` (and after mlockall, `ulimit -l`), or use smaller or fewer cages",
        .0.div_ceil(1 << 30)
    )]
    AddressSpace(u64),
    /// The process has nearly as many mappings as the kernel allows. The rest are left to the host.
    #[error("the process is near its limit of {0} mappings; raise the sysctl vm.max_map_count")]
    MapCount(usize),
    /// The kernel refused something that the runtime needs.
    #[error("cannot {action}: {reason}")]
    System {
        /// What the runtime was doing.
        action: &'static str,
        /// The kernel's answer.
        reason: io::Error,
    },
}

impl Error {
    /// Wraps a host function's own error, or a message.
    pub fn host(error: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> Self {
        Self::Host(error.into())
    }

    /// The trap, if this is one.
    pub fn trap(&self) -> Option<&Trap> {
        match self {
            Self::Trap(trap) => Some(trap),
            _ => None,
        }
    }

    pub(crate) fn system<E: Into<io::Error>>(action: &'static str) -> impl FnOnce(E) -> Self {
        move |reason| Self::System { action, reason: reason.into() }
    }
}
