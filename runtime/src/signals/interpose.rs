//! Replacements for the C library's functions that install handlers and signal stacks.
//!
//! The host sees its own actions, as if the runtime were not there, but for `SA_ONSTACK`.

use super::{__sigaction, OWNER, action, change_mask, host_action, is_shared, mask, set_host_action};
use crate::crossing::HostThread;
use libc::{sighandler_t, stack_t};
use std::ffi::c_int;
use std::sync::atomic::Ordering::SeqCst;

#[unsafe(no_mangle)]
unsafe extern "C" fn sigaction(signal: c_int, new: *const libc::sigaction, old: *mut libc::sigaction) -> c_int {
    // SAFETY: the caller passes null or valid pointers, as for the C library's function.
    unsafe {
        // A child of `vfork` shares this memory, but not the parent's actions.
        if OWNER.load(SeqCst) != std::process::id() as i32 {
            return __sigaction(signal, new, old);
        }
        let mut new = new.as_ref().copied();
        if !is_shared(signal) {
            new.iter_mut().for_each(|new| new.sa_flags |= libc::SA_ONSTACK);
            return __sigaction(signal, new.as_ref().map_or(std::ptr::null(), |n| n), old);
        }
        if !old.is_null() {
            old.write(host_action(signal));
        }
        new.inspect(|new| set_host_action(signal, new));
        0
    }
}

/// Defines functions that behave as `signal` does, with these flags.
macro_rules! signal_functions {
    ($flags:expr; $($name:ident),*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name(signal: c_int, handler: sighandler_t) -> sighandler_t {
            // SAFETY: the caller answers for the handler.
            unsafe { swap_handler(signal, handler, $flags) }
        }
    )*};
}

signal_functions!(libc::SA_RESTART; signal, bsd_signal, ssignal);
// The first is what `signal` means in a program that is compiled as strict ISO C.
signal_functions!(libc::SA_RESETHAND | libc::SA_NODEFER; __sysv_signal, sysv_signal);

/// System V's `signal`, which also blocks or unblocks the signal.
#[unsafe(no_mangle)]
unsafe extern "C" fn sigset(signal: c_int, handler: sighandler_t) -> sighandler_t {
    const SIG_HOLD: sighandler_t = 2;
    let (is_held, mut old) = (handler == SIG_HOLD, action(libc::SIG_ERR, 0, 0));
    let new = action(handler, 0, 0);
    // SAFETY: both actions are valid; the caller answers for the handler.
    if unsafe { sigaction(signal, if is_held { std::ptr::null() } else { &new }, &mut old) } != 0 {
        return libc::SIG_ERR;
    }
    let blocked = change_mask(if is_held { libc::SIG_BLOCK } else { libc::SIG_UNBLOCK }, mask(&[signal]));
    if blocked & mask(&[signal]) != 0 { SIG_HOLD } else { old.sa_sigaction }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn sigignore(signal: c_int) -> c_int {
    // SAFETY: the action is valid, and has no handler.
    unsafe { sigaction(signal, &action(libc::SIG_IGN, 0, 0), std::ptr::null_mut()) }
}

unsafe fn swap_handler(signal: c_int, handler: sighandler_t, flags: c_int) -> sighandler_t {
    let mut old = action(libc::SIG_ERR, 0, 0);
    // SAFETY: both actions are valid; the caller answers for the handler.
    unsafe { sigaction(signal, &action(handler, flags, 0), &mut old) };
    old.sa_sigaction
}

/// Rust's standard library, for one, removes the stack before a thread's destructors run.
#[unsafe(no_mangle)]
unsafe extern "C" fn sigaltstack(new: *const stack_t, old: *mut stack_t) -> c_int {
    // SAFETY: this is the call that the host asked for.
    let result = unsafe { libc::syscall(libc::SYS_sigaltstack, new, old) } as c_int;
    let host = HostThread::current();
    if result == 0 && !new.is_null() && host.is_prepared() {
        host.set_signal_stack(None);
        // The next entry prepares the thread again, but the return from a callback does not.
        if !host.current.get().is_null() && super::prepare_thread().is_err() {
            std::process::abort();
        }
    }
    result
}
