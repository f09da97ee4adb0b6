//! Errors.

use halite_runtime::{Error, TrapKind};
use std::ffi::{CString, c_char, c_int};
use std::sync::OnceLock;

/// Why something failed.
pub struct halite_error {
    pub(crate) error: Error,
    message: OnceLock<CString>,
}

impl halite_error {
    pub(crate) fn new(error: Error) -> Box<Self> {
        Box::new(Self { error, message: OnceLock::new() })
    }
}

/// The broad kind of an error.
#[repr(C)]
pub enum halite_error_kind {
    /// The guest faulted or aborted. The instance is poisoned.
    Trap,
    /// The call outlasted its timeout. The instance is poisoned.
    Timeout,
    /// A canceller stopped the guest. The instance is poisoned.
    Cancelled,
    /// The guest called exit. The instance is poisoned.
    Exit,
    /// A host function returned this error. The instance is poisoned.
    Host,
    /// The instance was stopped earlier, and needs a reset.
    Poisoned,
    /// The guest left a nested call by longjmp. It carries on once the host function returns.
    Unwound,
    /// An address, string, handle or function pointer is not valid.
    BadValue,
    /// A limit of the sandbox or the system was reached.
    Limit,
    /// Anything else, such as a bad module or wrong use.
    Other,
}

/// An error for a host function to return.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn halite_error_new(message: *const c_char) -> Box<halite_error> {
    // SAFETY: the header's contract.
    halite_error::new(Error::host(unsafe { crate::text(message) }.to_string_lossy()))
}

/// The broad kind of the error.
#[unsafe(no_mangle)]
pub extern "C" fn halite_error_get_kind(error: &halite_error) -> halite_error_kind {
    use halite_error_kind as Kind;
    match &error.error {
        Error::Trap(trap) if trap.kind() == TrapKind::Timeout => Kind::Timeout,
        Error::Trap(trap) if trap.kind() == TrapKind::Cancelled => Kind::Cancelled,
        Error::Trap(_) => Kind::Trap,
        Error::Exit(_) => Kind::Exit,
        Error::Host(_) => Kind::Host,
        Error::Poisoned | Error::Forked => Kind::Poisoned,
        Error::Unwound => Kind::Unwound,
        Error::Access { .. } | Error::Unterminated { .. } | Error::BadHandle(_) | Error::BadFunction(_) => {
            Kind::BadValue
        }
        Error::Foreign(_) => Kind::BadValue,
        Error::Limit(_) | Error::AddressSpace(_) | Error::MapCount(_) => Kind::Limit,
        _ => Kind::Other,
    }
}

/// The status of an exit, the signal of a trap, or 0.
#[unsafe(no_mangle)]
pub extern "C" fn halite_error_code(error: &halite_error) -> c_int {
    match &error.error {
        Error::Trap(trap) => trap.kind().signal(),
        Error::Exit(status) => *status,
        _ => 0,
    }
}

/// The message, with the end of the guest's standard error and a backtrace after a trap. It lives as long as the error.
#[unsafe(no_mangle)]
pub extern "C" fn halite_error_message(error: &halite_error) -> *const c_char {
    let describe = || match &error.error {
        Error::Trap(trap) => format!("{trap:#}"),
        error => error.to_string(),
    };
    error.message.get_or_init(|| CString::new(describe()).unwrap_or_default()).as_ptr()
}

/// Frees an error.
#[unsafe(no_mangle)]
pub extern "C" fn halite_error_free(error: Option<Box<halite_error>>) {
    drop(error);
}
