//! The alternate signal stack of each thread that runs a guest.

use super::{IN_HANDLER, URGENT, change_mask};
use crate::crossing::HostThread;
use crate::sys::{self, ANONYMOUS, Errno, PAGE, READ_WRITE, address_of, address_of_mut};
use crate::{Error, Result};
use halite_verifier::layout::REGION_SIZE;
use libc::stack_t;
use std::cell::OnceCell;
use std::ffi::{c_int, c_void};

/// All of the host's handlers run here, so it is larger than most alternate stacks.
const SIZE: u64 = 256 << 10;
/// The smallest stack of the host's own that is kept.
const MINIMUM: usize = 64 << 10;

const DISABLED: stack_t = stack_t { ss_sp: std::ptr::null_mut(), ss_flags: libc::SS_DISABLE, ss_size: 0 };

/// A guard page at this address, and then a stack.
struct SignalStack(u64);

thread_local! {
    static STACK: OnceCell<SignalStack> = const { OnceCell::new() };
}

/// Gives this thread a signal stack unless it has a good one, and lets the urgent signals in.
pub(crate) fn prepare_thread() -> Result<()> {
    let mut stack = current();
    if stack.ss_flags & libc::SS_ONSTACK != 0 {
        return Err(Error::Usage(IN_HANDLER));
    }
    // A Native Client guest can put any 32-bit value in its stack pointer. If that lay in this
    // stack, the kernel would take the thread to be on it already, and build its frame there.
    if stack.ss_size < MINIMUM || (stack.ss_sp as u64) < REGION_SIZE {
        let own = STACK.try_with(|own| match own.get() {
            Some(own) => Ok(own.describe()),
            None => SignalStack::new().map(|new| own.get_or_init(|| new).describe()),
        });
        stack = own
            .map_err(|_| Error::Usage("a guest cannot be entered while its thread exits"))?
            .and_then(|own| install(&own).map(|()| own))
            .map_err(|errno| errno.during("set up a signal stack"))?;
    }
    change_mask(libc::SIG_UNBLOCK, URGENT);
    let start = stack.ss_sp as u64;
    HostThread::current().set_signal_stack(Some(start..start + stack.ss_size as u64));
    Ok(())
}

/// Whether the unwinder finds a signal frame on this thread's stack. It is slow, and only needed
/// until the thread has an alternate stack to tell by.
pub(crate) fn is_in_handler() -> bool {
    unsafe extern "C" {
        fn _Unwind_Backtrace(visit: extern "C" fn(*mut c_void, &mut c_int) -> c_int, found: &mut c_int) -> c_int;
        fn _Unwind_GetIPInfo(frame: *mut c_void, was_interrupted: &mut c_int) -> usize;
    }
    // Any result but zero ends the walk.
    extern "C" fn visit(frame: *mut c_void, found: &mut c_int) -> c_int {
        // SAFETY: the unwinder has just given this frame.
        unsafe { _Unwind_GetIPInfo(frame, found) };
        *found
    }
    let mut found = 0;
    // SAFETY: this only reads the stack.
    unsafe { _Unwind_Backtrace(visit, &mut found) };
    found != 0
}

fn current() -> stack_t {
    let mut stack = DISABLED;
    // SAFETY: the kernel only writes `stack`.
    let _ = unsafe { sys::syscall(libc::SYS_sigaltstack, [0, address_of_mut(&mut stack)]) };
    stack
}

fn install(stack: &stack_t) -> Result<(), Errno> {
    // SAFETY: a stack of ours is uninstalled before it is unmapped.
    unsafe { sys::syscall(libc::SYS_sigaltstack, [address_of(stack)]) }.map(drop)
}

impl SignalStack {
    fn new() -> Result<Self, Errno> {
        // SAFETY: the kernel chooses the address, and the page to protect is part of the result.
        unsafe {
            let stack = Self(sys::map(0, PAGE + SIZE, READ_WRITE, ANONYMOUS, None)?);
            sys::syscall(libc::SYS_mprotect, [stack.0, PAGE, libc::PROT_NONE as u64])?;
            Ok(stack)
        }
    }

    fn describe(&self) -> stack_t {
        stack_t { ss_sp: (self.0 + PAGE) as *mut _, ss_flags: 0, ss_size: SIZE as usize }
    }
}

impl Drop for SignalStack {
    fn drop(&mut self) {
        if current().ss_sp == self.describe().ss_sp {
            // A handler that calls `exit` is still on the stack.
            if install(&DISABLED).is_err() {
                return;
            }
            HostThread::current().set_signal_stack(None);
        }
        // SAFETY: the kernel no longer uses it.
        unsafe { sys::unmap(self.0, PAGE + SIZE) };
    }
}
