//! The C interface to the Halite runtime. The rustdoc of each item becomes its comment in `halite.h`.

// The names are C's, and the top of the header states the one contract that all functions share.
#![allow(non_camel_case_types, clippy::missing_safety_doc)]

mod bindings;
mod cage;
mod calls;
mod config;
mod error;
mod instance;
mod request;
mod unwinding;

use error::halite_error;
use std::ffi::{CStr, OsStr, c_char, c_int, c_void};
use std::os::fd::{BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;

/// Frees the host's data once the runtime is done with it. Optional. It may run on any thread.
pub type halite_finalizer = Option<unsafe extern "C" fn(data: *mut c_void)>;

/// A pointer of the host's, which the runtime keeps and finalises.
struct HostData(*mut c_void, halite_finalizer);

// SAFETY: the header says that the data may be used and finalised on any thread.
unsafe impl Send for HostData {}
// SAFETY: as for `Send`.
unsafe impl Sync for HostData {}

impl HostData {
    fn pointer(&self) -> *mut c_void {
        self.0
    }
}

impl Drop for HostData {
    fn drop(&mut self) {
        if let Some(finalize) = self.1 {
            // SAFETY: the host gave the two together.
            unsafe { finalize(self.0) };
        }
    }
}

/// What a function that can fail returns.
type Status = Option<Box<halite_error>>;

fn status(work: impl FnOnce() -> halite_runtime::Result<()>) -> Status {
    work().err().map(unwinding::resume_or).map(halite_error::new)
}

/// Runs `work` and stores its value through `out`.
unsafe fn produce<T>(out: *mut T, work: impl FnOnce() -> halite_runtime::Result<T>) -> Status {
    // SAFETY: the header requires a valid pointer. What it points to may be uninitialised.
    status(|| work().map(|value| unsafe { out.write(value) }))
}

unsafe fn text<'a>(string: *const c_char) -> &'a OsStr {
    // SAFETY: the header requires a C string.
    OsStr::from_bytes(unsafe { CStr::from_ptr(string) }.to_bytes())
}

unsafe fn copy_descriptor(descriptor: c_int) -> halite_runtime::Result<OwnedFd> {
    // SAFETY: the descriptor is only borrowed to be copied, and is not -1.
    let copy = (descriptor >= 0).then(|| unsafe { BorrowedFd::borrow_raw(descriptor) }.try_clone_to_owned());
    copy.and_then(Result::ok).ok_or(halite_runtime::Error::Usage("the descriptor cannot be copied"))
}

/// C allows a null pointer to no elements, and Rust does not.
unsafe fn slice<'a, T>(start: *const T, count: usize) -> &'a [T] {
    // SAFETY: the header requires that many valid elements.
    if count == 0 { &[] } else { unsafe { std::slice::from_raw_parts(start, count) } }
}

/// Takes account of raw system calls that installed a signal handler, or that changed the calling
/// thread's signal mask or alternate stack. The C library's signal functions need nothing.
#[unsafe(no_mangle)]
pub extern "C" fn halite_secure_signal_handlers() {
    halite_runtime::secure_signal_handlers();
}
