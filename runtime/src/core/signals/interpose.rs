//! Replacements for the C library's functions that change handlers, signal masks and signal stacks.
//!
//! The host sees its own settings, as if the runtime were not there.

use super::actions::{host_action, is_interposing, set_host_action};
use super::handler::{__sigaction, Action};
use super::protocol::{INTERNAL, URGENT};
use crate::core::crossing::HostThread;
use crate::core::os::{Errno, address_of, change_mask, mask, syscall};
use libc::{SIG_BLOCK, SIG_ERR, SIG_SETMASK, SIG_UNBLOCK, sighandler_t, sigset_t, stack_t};
use std::ffi::c_int;

const SIG_HOLD: sighandler_t = 2;

#[unsafe(no_mangle)]
unsafe extern "C" fn sigaction(signal: c_int, new: *const libc::sigaction, old: *mut libc::sigaction) -> c_int {
    // SAFETY: the caller passes null or valid pointers, and answers for the handler, as for the C library's function.
    unsafe {
        if !is_interposing() || mask(&[signal]) & !mask(&INTERNAL) == 0 {
            return __sigaction(signal, new, old);
        }
        let previous = host_action(signal);
        let result = new.as_ref().map_or(0, |new| set_host_action(signal, Action::from_c(new)));
        if result == 0 && !old.is_null() {
            old.write(previous.to_c());
        }
        result
    }
}

unsafe fn swap_handler(signal: c_int, handler: sighandler_t, flags: c_int) -> sighandler_t {
    let mut old = Action { handler: SIG_ERR, ..Action::default() }.to_c();
    // SAFETY: both actions are valid; the caller answers for the handler.
    unsafe { sigaction(signal, &Action { handler, flags, mask: 0 }.to_c(), &mut old) };
    old.sa_sigaction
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
    let (is_held, mut old) = (handler == SIG_HOLD, Action::default().to_c());
    let new = Action { handler, ..Action::default() }.to_c();
    // SAFETY: both actions are valid; the caller answers for the handler.
    if unsafe { sigaction(signal, if is_held { std::ptr::null() } else { &new }, &mut old) } != 0 {
        return SIG_ERR;
    }
    let how = if is_held { SIG_BLOCK } else { SIG_UNBLOCK };
    let blocked = change_mask(how, vet_mask(how, mask(&[signal])));
    if blocked & mask(&[signal]) != 0 { SIG_HOLD } else { old.sa_sigaction }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn sigignore(signal: c_int) -> c_int {
    // SAFETY: this is no handler.
    -c_int::from(unsafe { swap_handler(signal, libc::SIG_IGN, 0) } == SIG_ERR)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn pthread_sigmask(how: c_int, new: *const sigset_t, old: *mut sigset_t) -> c_int {
    // SAFETY: the caller passes null or valid pointers, and a signal set starts with the kernel's 64 bits.
    unsafe {
        let new = new.cast::<u64>().as_ref().map(|&set| vet_mask(how, set));
        let arguments = [how as u64, new.as_ref().map_or(0, address_of), old as u64, 8];
        syscall(libc::SYS_rt_sigprocmask, arguments).map_or_else(Errno::raw_os_error, |_| 0)
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn sigprocmask(how: c_int, new: *const sigset_t, old: *mut sigset_t) -> c_int {
    // SAFETY: as in `pthread_sigmask`; `errno` is this thread's.
    unsafe {
        let error = pthread_sigmask(how, new, old);
        if error != 0 {
            *libc::__errno_location() = error;
        }
        -c_int::from(error != 0)
    }
}

/// The C library's own versions of this function and the next two reach the kernel without passing through `sigprocmask`.
#[unsafe(no_mangle)]
unsafe extern "C" fn sighold(signal: c_int) -> c_int {
    // SAFETY: this value changes no handler.
    -c_int::from(unsafe { sigset(signal, SIG_HOLD) } == SIG_ERR)
}

#[unsafe(no_mangle)]
extern "C" fn sigblock(set: c_int) -> c_int {
    change_mask(SIG_BLOCK, vet_mask(SIG_BLOCK, (set as u32).into())) as c_int
}

#[unsafe(no_mangle)]
extern "C" fn sigsetmask(set: c_int) -> c_int {
    change_mask(SIG_SETMASK, vet_mask(SIG_SETMASK, (set as u32).into())) as c_int
}

/// Notes a change of the mask, and leaves glibc's own signals out of it, as glibc does.
fn vet_mask(how: c_int, set: u64) -> u64 {
    if how != SIG_UNBLOCK && set & URGENT != 0 {
        HostThread::current().doubt();
    }
    set & !mask(&INTERNAL)
}

/// Rust's standard library, for one, removes the stack before a thread's destructors run.
#[unsafe(no_mangle)]
unsafe extern "C" fn sigaltstack(new: *const stack_t, old: *mut stack_t) -> c_int {
    // SAFETY: this is the call that the host asked for.
    let result = unsafe { libc::syscall(libc::SYS_sigaltstack, new, old) } as c_int;
    if result == 0 && !new.is_null() {
        HostThread::current().forget_signal_stack();
    }
    result
}
