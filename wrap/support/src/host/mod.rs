//! The program's side: its registers, memory and functions.
//!
//! The program is trusted as the original library would trust it. So the one thing that the rest of the crate must
//! ensure is that an [`Address`], and a size used with it, come from the program or from the engine's own allocations.

mod calls;
mod files;
mod memory;

pub use calls::{Entry, Frame, Unwinding, Words};
pub use files::{Descriptor, File};
pub use memory::{Address, Allocation};

use std::ptr::null_mut;
use std::sync::atomic::{AtomicPtr, Ordering};

/// What each library holds for the engine. `wrap/src/native/stubs.rs` lays it out.
#[repr(C)]
pub struct Embedded<T> {
    plan: Address,
    plan_size: usize,
    module: Address,
    module_size: usize,
    loaded: AtomicPtr<T>,
}

impl<T> Embedded<T> {
    /// What `load` has made of the plan and the module. No lock is held meanwhile, so a `fork` cannot strand one.
    #[inline]
    pub fn library(&self, load: fn(&[u8], &[u8]) -> T) -> &'static T {
        if self.loaded.load(Ordering::Acquire).is_null() {
            let new =
                Box::into_raw(Box::new(load(self.plan.bytes(self.plan_size), self.module.bytes(self.module_size))));
            if self.loaded.compare_exchange(null_mut(), new, Ordering::AcqRel, Ordering::Acquire).is_err() {
                // SAFETY: another thread was first, so nothing else has this one.
                drop(unsafe { Box::from_raw(new) });
            }
        }
        // SAFETY: it has been set, to a box that is never freed.
        unsafe { &*self.loaded.load(Ordering::Acquire) }
    }
}

/// Runs `work`, whose system calls the program must not notice.
#[inline]
pub fn keeping_errno<T>(work: impl FnOnce() -> T) -> T {
    // SAFETY: the location is this thread's own.
    unsafe {
        let location = libc::__errno_location();
        let (saved, result) = (*location, work());
        *location = saved;
        result
    }
}

/// Has `before` and `after` run around each `fork`.
pub fn around_fork(before: extern "C" fn(), after: extern "C" fn()) {
    // SAFETY: both are plain functions, and a drop-in library is never unloaded.
    unsafe { libc::pthread_atfork(Some(before), Some(after), Some(after)) };
}

/// Whether the program was built with AddressSanitizer.
pub fn is_sanitized() -> bool {
    // SAFETY: the name is a C string. The program is not to find the error of a failed search.
    unsafe {
        let found = libc::dlsym(libc::RTLD_DEFAULT, c"__asan_init".as_ptr());
        libc::dlerror();
        !found.is_null()
    }
}
