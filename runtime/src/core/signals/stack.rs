//! The alternate signal stack of each thread that runs a guest.
//!
//! It is freed by the destructor of a key of the C library's. One of Rust's would already have run when the host calls
//! a guest from `atexit`, or from a destructor of its own.

use crate::core::crossing::HostThread;
use crate::core::os::{Errno, NO_ACCESS, PAGE, READ_WRITE, address_of, address_of_mut, syscall};
use crate::error::{Error, Result};
use halite_verifier::layout::REGION_SIZE;
use libc::stack_t;
use rustix::mm::{MapFlags, MprotectFlags, mmap_anonymous, mprotect, munmap};
use std::cell::Cell;
use std::ffi::c_void;
use std::ptr::null_mut;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};

/// Why entry from a signal handler fails.
pub(crate) const IN_HANDLER: Error = Error::Usage("a guest cannot be entered from a signal handler");

/// All of the host's handlers run here, so it is larger than most alternate stacks. A guard page lies below it.
const SIZE: usize = 256 << 10;
/// The smallest stack of the host's own that is kept.
const MINIMUM: usize = 64 << 10;

const DISABLED: stack_t = stack_t { ss_sp: null_mut(), ss_flags: libc::SS_DISABLE, ss_size: 0 };

static KEY: AtomicU32 = AtomicU32::new(u32::MAX);
static ADMITTED: AtomicU32 = AtomicU32::new(0);

thread_local! {
    static IS_ADMITTED: Cell<bool> = const { Cell::new(false) };
    /// The mapping of this thread's stack, if the runtime made one.
    static MAPPING: Cell<*mut c_void> = const { Cell::new(null_mut()) };
}

/// How many living threads have run a guest.
pub(crate) fn admitted_threads() -> u32 {
    ADMITTED.load(SeqCst)
}

pub(super) fn create_key() {
    // SAFETY: the key is written before any thread is admitted. If none is left, setting its value fails.
    unsafe { libc::pthread_key_create(KEY.as_ptr(), Some(release)) };
}

/// Notes that this is a child of `fork`, where this thread has a new id and is the only one.
pub(super) fn forget_other_threads() {
    ADMITTED.store(IS_ADMITTED.get().into(), SeqCst);
    HostThread::current().id.set(0);
    HostThread::current().doubt();
}

/// Gives this thread a signal stack unless it has a good one, and records it. Fails if it is running on that stack.
pub(super) fn establish(host: &HostThread) -> Result<()> {
    let mut stack = exchange(None).unwrap_or(DISABLED);
    if stack.ss_flags & libc::SS_ONSTACK != 0 {
        return Err(IN_HANDLER);
    }
    if !IS_ADMITTED.replace(true) {
        ADMITTED.fetch_add(1, SeqCst);
        // SAFETY: any value but null makes the destructor run.
        unsafe { libc::pthread_setspecific(KEY.load(SeqCst), std::ptr::dangling()) };
    }
    // A Native Client guest can put any 32-bit value in its stack pointer. If that lay in this
    // stack, the kernel would take the thread to be on it already, and build its frame there.
    if stack.ss_flags != 0 || stack.ss_size < MINIMUM || (stack.ss_sp as u64) < REGION_SIZE {
        stack =
            own().and_then(|own| exchange(Some(&own)).and(Ok(own))).map_err(Error::system("set up a signal stack"))?;
    }
    host.set_signal_stack(stack.ss_sp as u64..stack.ss_sp as u64 + stack.ss_size as u64);
    Ok(())
}

/// The runtime's stack for this thread, which is mapped on first use.
fn own() -> Result<stack_t, Errno> {
    let guard = PAGE as usize;
    if MAPPING.get().is_null() {
        // SAFETY: the kernel chooses the address, and the rest acts on that mapping.
        unsafe {
            let mapping = mmap_anonymous(null_mut(), guard + SIZE, NO_ACCESS, MapFlags::PRIVATE | MapFlags::NORESERVE)?;
            mprotect(mapping.byte_add(guard), SIZE, MprotectFlags::from_bits_retain(READ_WRITE.bits()))
                .inspect_err(|_| _ = munmap(mapping, guard + SIZE))?;
            MAPPING.set(mapping);
        }
    }
    Ok(stack_t { ss_sp: MAPPING.get().wrapping_byte_add(guard), ss_flags: 0, ss_size: SIZE })
}

/// Runs when the thread ends. If a later destructor calls a guest, the C library runs this again.
unsafe extern "C" fn release(_: *mut c_void) {
    IS_ADMITTED.set(false);
    ADMITTED.fetch_sub(1, SeqCst);
    HostThread::current().forget_signal_stack();
    let mapping = MAPPING.replace(null_mut());
    let is_installed = exchange(None).is_ok_and(|stack| stack.ss_sp == mapping.wrapping_byte_add(PAGE as usize));
    if !mapping.is_null() && (!is_installed || exchange(Some(&DISABLED)).is_ok()) {
        // SAFETY: the kernel no longer uses it.
        let _ = unsafe { munmap(mapping, PAGE as usize + SIZE) };
    }
}

/// Returns this thread's signal stack, and gives it the `new` one if there is one.
fn exchange(new: Option<&stack_t>) -> Result<stack_t, Errno> {
    let mut old = DISABLED;
    // SAFETY: the kernel only writes `old`, and a stack of ours is uninstalled before it is unmapped.
    unsafe { syscall(libc::SYS_sigaltstack, [new.map_or(0, address_of), address_of_mut(&mut old)]) }.map(|_| old)
}
