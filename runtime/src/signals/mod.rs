//! Sharing the process's signals with the host.
//!
//! The runtime stands in front of the host's handlers for the signals in [`SHARED`], and passes on
//! whatever is not the guest's. Every other handler is moved to the alternate stack, because a
//! signal frame on a guest's stack would show it host addresses, and let its other threads forge
//! the context that the kernel resumes.

mod handler;
mod interpose;
mod stack;

pub(crate) use handler::interrupt;
pub(crate) use stack::{is_in_handler, prepare_thread};

use crate::crossing::HostThread;
use crate::sys::{self, address_of, address_of_mut};
use libc::{SIG_DFL, SIG_IGN, sigaction};
use std::ffi::c_int;
use std::sync::Once;
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicU64, AtomicUsize, Ordering::SeqCst};

/// Why entry from a signal handler fails.
pub(crate) const IN_HANDLER: &str = "a guest cannot be entered from a signal handler";

/// The signals that an instruction can raise.
const FAULTS: [c_int; 5] = [libc::SIGSEGV, libc::SIGBUS, libc::SIGILL, libc::SIGFPE, libc::SIGTRAP];
/// The signal that stops a running guest. By default it is ignored, and debuggers pass it on.
const INTERRUPT: c_int = libc::SIGURG;
/// The signals that a guest's `write` can raise, which must not end the host.
const WRITE_ERRORS: [c_int; 2] = [libc::SIGPIPE, libc::SIGXFSZ];
/// The signals that must reach a thread while it runs a guest.
const URGENT: u64 = mask(&FAULTS) | mask(&[INTERRUPT]);
/// The signals that the runtime handles first.
const SHARED: u64 = URGENT | mask(&WRITE_ERRORS);

/// The kernel's set of these signals.
pub(crate) const fn mask(signals: &[c_int]) -> u64 {
    match signals {
        [] => 0,
        [signal @ 1..=64, rest @ ..] => 1 << (*signal - 1) | mask(rest),
        [_, rest @ ..] => mask(rest),
    }
}

/// What the host wants done with a shared signal. It is read and written in signal handlers.
struct HostAction {
    handler: AtomicUsize,
    flags: AtomicI32,
    mask: AtomicU64,
}

static HOST_ACTIONS: [HostAction; 32] =
    [const { HostAction { handler: AtomicUsize::new(SIG_DFL), flags: AtomicI32::new(0), mask: AtomicU64::new(0) } };
        32];

/// The process that [`HOST_ACTIONS`] describes, or zero before [`install`].
static OWNER: AtomicI32 = AtomicI32::new(0);

/// Whether the host's `sigaction` is the C library's own.
static IS_BYPASSED: AtomicBool = AtomicBool::new(false);

unsafe extern "C" {
    /// The C library's `sigaction`, under the name that is not interposed.
    fn __sigaction(signal: c_int, new: *const sigaction, old: *mut sigaction) -> c_int;
}

/// Takes the shared signals, once for the process, and moves handlers to the alternate stack.
pub(crate) fn install() {
    static INSTALL: Once = Once::new();
    extern "C" fn after_fork() {
        OWNER.store(std::process::id() as i32, SeqCst);
        HostThread::current().refresh_id();
        crate::watchdog::forget_thread();
    }
    INSTALL.call_once(|| {
        for signal in (1..32).filter(|&signal| is_shared(signal)) {
            set_host_action(signal, &kernel_action(signal));
        }
        OWNER.store(std::process::id() as i32, SeqCst);
        // SAFETY: the function only stores to atomics and a thread-local.
        unsafe { libc::pthread_atfork(None, None, Some(after_fork)) };
        #[cfg(not(target_feature = "crt-static"))]
        inspect_linkage();
        secure_signal_handlers();
    });
}

/// Catches up with the host's new handlers, if they do not pass through the runtime.
pub(crate) fn catch_up() {
    if IS_BYPASSED.load(SeqCst) {
        secure_signal_handlers();
    }
}

/// Allows for being part of a library that was loaded with `dlopen`.
#[cfg(not(target_feature = "crt-static"))]
fn inspect_linkage() {
    // SAFETY: zeros are a valid `Dl_info`, and the names are C strings.
    unsafe {
        let bound = libc::dlsym(libc::RTLD_DEFAULT, c"sigaction".as_ptr());
        if bound.addr() == (__sigaction as *const ()).addr() {
            IS_BYPASSED.store(true, SeqCst);
            // The handler and the watchdog outlive any `dlclose`.
            let mut library: libc::Dl_info = std::mem::zeroed();
            if libc::dladdr(handler::handle as *const _, &mut library) != 0 {
                libc::dlopen(library.dli_fname, libc::RTLD_LAZY | libc::RTLD_NOLOAD | libc::RTLD_NODELETE);
            }
        }
    }
}

/// Moves every signal handler of the process to the alternate stack.
///
/// The runtime does this when it starts, and interposes `sigaction` and `signal` for later
/// handlers. Call it after installing a handler in a way that bypasses them: by a raw system call,
/// or from a host that loaded the runtime with `dlopen`.
pub fn secure_signal_handlers() {
    for signal in 1..=libc::SIGRTMAX() {
        let mut action = kernel_action(signal);
        if action.sa_sigaction > SIG_IGN && action.sa_flags & libc::SA_ONSTACK == 0 {
            action.sa_flags |= libc::SA_ONSTACK;
            // SAFETY: this is the host's own handler.
            unsafe { __sigaction(signal, &action, std::ptr::null_mut()) };
        }
    }
}

/// Blocks every signal that this thread does not need, and returns the old mask.
pub(crate) fn block_asynchronous() -> u64 {
    change_mask(libc::SIG_BLOCK, !SHARED)
}

/// Changes this thread's signal mask and returns the old one. glibc's wrapper would leave out two.
pub(crate) fn change_mask(how: c_int, set: u64) -> u64 {
    let mut old = 0_u64;
    let arguments = [how as u64, address_of(&set), address_of_mut(&mut old), 8];
    // SAFETY: both sets have the kernel's size.
    let _ = unsafe { sys::syscall(libc::SYS_rt_sigprocmask, arguments) };
    old
}

fn is_shared(signal: c_int) -> bool {
    mask(&[signal]) & SHARED != 0
}

fn action(handler: usize, flags: c_int, mask: u64) -> sigaction {
    // SAFETY: zeros are a valid `sigaction`, and a signal set starts with the kernel's 64 bits.
    unsafe {
        let mut action: sigaction = std::mem::zeroed();
        (action.sa_sigaction, action.sa_flags) = (handler, flags);
        (&raw mut action.sa_mask).cast::<u64>().write(mask);
        action
    }
}

fn kernel_action(signal: c_int) -> sigaction {
    let mut current = action(SIG_DFL, 0, 0);
    // SAFETY: this only reads the action.
    unsafe { __sigaction(signal, std::ptr::null(), &mut current) };
    current
}

fn host_action(signal: c_int) -> sigaction {
    let host = &HOST_ACTIONS[signal as usize];
    let handler = host.handler.load(SeqCst);
    action(handler, host.flags.load(SeqCst), host.mask.load(SeqCst))
}

/// Records the host's action for a shared signal, and puts the runtime's handler in front of it.
fn set_host_action(signal: c_int, new: &sigaction) {
    let host = &HOST_ACTIONS[signal as usize];
    // SAFETY: as in `action`.
    let mask = unsafe { (&raw const new.sa_mask).cast::<u64>().read() };
    host.mask.store(mask, SeqCst);
    host.flags.store(new.sa_flags, SeqCst);
    host.handler.store(new.sa_sigaction, SeqCst);

    // An ignored write error needs no handler, and stays ignored across `exec` this way.
    let is_ignored = new.sa_sigaction == SIG_IGN && WRITE_ERRORS.contains(&signal);
    let restart = match signal {
        INTERRUPT => 0,
        _ => new.sa_flags & libc::SA_RESTART,
    };
    let flags = libc::SA_SIGINFO | libc::SA_ONSTACK | restart;
    let ours = action(handler::handle as *const () as usize, flags, 0);
    let installed = if is_ignored { new } else { &ours };
    // SAFETY: the handler is async-signal-safe.
    unsafe { __sigaction(signal, installed, std::ptr::null_mut()) };
}
