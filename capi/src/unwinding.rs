//! Host functions that do not return: they call `pthread_exit`, are cancelled, or throw a C++ exception.
//!
//! All three unwind the stack, which must not happen to the frames of a guest and of the runtime. So the unwinding is
//! caught as it leaves the host function, the guest is stopped as after any error, and the unwinding starts again from
//! the function that the host called.

use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::ptr::null_mut;

thread_local! {
    /// The unwinding that was caught on this thread, or null.
    static CAUGHT: Cell<*mut c_void> = const { Cell::new(null_mut()) };
}

std::arch::global_asm!(
    r#"
    .pushsection .text.halite_call_catching, "ax", @progbits
    .globl halite_call_catching, halite_caught
    .hidden halite_call_catching, halite_caught
    .type halite_call_catching, @function
halite_call_catching:
    .cfi_startproc
    .cfi_personality 0x1b, {personality}
    push %rax
    .cfi_def_cfa_offset 16
    call *%r8
    xor %edx, %edx
halite_caught:
    pop %rcx
    .cfi_def_cfa_offset 8
    ret
    .cfi_endproc
    .size halite_call_catching, . - halite_call_catching
    .popsection
    "#,
    personality = sym personality,
    options(att_syntax)
);

/// What a function returned, or the exception that left it.
#[repr(C)]
struct Outcome {
    result: *mut c_void,
    exception: *mut c_void,
}

/// cbindgen:ignore
#[allow(unused_doc_comments)]
unsafe extern "C" {
    fn halite_call_catching(
        a: *mut c_void,
        b: *const c_void,
        c: *const c_void,
        d: *mut c_void,
        function: usize,
    ) -> Outcome;
    fn halite_caught();
    fn _Unwind_SetGR(context: *mut c_void, register: c_int, value: usize);
    fn _Unwind_SetIP(context: *mut c_void, address: usize);
}

/// cbindgen:ignore
#[allow(unused_doc_comments)]
unsafe extern "C-unwind" {
    fn _Unwind_Resume_or_Rethrow(exception: *mut c_void) -> c_int;
}

/// Catches everything, with the exception in `%rdx`. The numbers are those of the x86-64 ABI.
unsafe extern "C" fn personality(
    _: c_int,
    actions: c_int,
    _: u64,
    exception: *mut c_void,
    context: *mut c_void,
) -> c_int {
    const SEARCH_PHASE: c_int = 1;
    const HANDLER_FOUND: c_int = 6;
    const INSTALL_CONTEXT: c_int = 7;
    const RDX: c_int = 1;
    if actions & SEARCH_PHASE != 0 {
        return HANDLER_FOUND;
    }
    // SAFETY: the context is that of `halite_call_catching`, in which the label lies.
    unsafe {
        _Unwind_SetGR(context, RDX, exception as usize);
        _Unwind_SetIP(context, halite_caught as *const () as usize);
    }
    INSTALL_CONTEXT
}

/// Calls the C `function` with four pointers, and returns its result unless it was left by unwinding.
pub(crate) unsafe fn call(
    function: usize,
    (a, b, c, d): (*mut c_void, *const c_void, *const c_void, *mut c_void),
) -> Option<*mut c_void> {
    // SAFETY: the caller answers for the function and its arguments.
    let Outcome { result, exception } = unsafe { halite_call_catching(a, b, c, d, function) };
    if exception.is_null() {
        return Some(result);
    }
    keep(exception);
    None
}

/// The function may have moved its fiber to another thread, so no address of a thread-local from before it will do.
#[inline(never)]
fn keep(exception: *mut c_void) {
    CAUGHT.set(exception);
}

/// Returns `error`, unless it stands for an unwinding, which then goes on.
#[inline(never)]
pub(crate) fn resume_or<E>(error: E) -> E {
    let exception = CAUGHT.replace(null_mut());
    if exception.is_null() {
        return error;
    }
    drop(error);
    // SAFETY: the exception was caught on this thread, and no frame up to the host's has anything left to drop.
    unsafe { _Unwind_Resume_or_Rethrow(exception) };
    eprintln!("halite: a host function threw an exception that nothing catches");
    std::process::abort()
}
