//! Host threads that the runtime starts, and the host's cancellation of its own.
//!
//! The standard library's threads would not do. In a Rust program they abort the process if they cannot map a signal
//! stack, and they cannot be started with signals blocked.

use super::syscall::change_mask;
use rustix::io::Errno;
use std::ffi::{CStr, c_int, c_void};
use std::mem::MaybeUninit;
use std::ptr::null_mut;

/// Host functions may run on these threads, so they get as much stack as Rust's own.
const STACK_SIZE: usize = 2 << 20;

/// A thread that has not been joined. Dropping this leaves its stack behind, as is right after a `fork`.
pub(crate) struct Joinable(libc::pthread_t);

impl Joinable {
    /// Starts `work` on a new thread that has exactly the signals in `blocked` blocked, and never takes one of them.
    pub fn spawn(name: &'static CStr, blocked: u64, work: impl FnOnce() + Send + 'static) -> Result<Self, Errno> {
        type Start = Box<dyn FnOnce() + Send>;
        extern "C" fn run(start: *mut c_void) -> *mut c_void {
            // SAFETY: `spawn` gave this box up.
            (unsafe { Box::from_raw(start.cast::<Start>()) })();
            null_mut()
        }
        let start: *mut Start = Box::into_raw(Box::new(Box::new(move || {
            // SAFETY: the thread may have inherited a guest's x87 state, and no value of Rust's is in that unit.
            unsafe { std::arch::asm!("fninit", clobber_abi("C")) };
            change_mask(libc::SIG_SETMASK, blocked);
            let _ = rustix::thread::set_name(name);
            work();
        })));
        let (mut attributes, mut thread) = (MaybeUninit::uninit(), 0);
        let own_mask = change_mask(libc::SIG_BLOCK, blocked);
        // SAFETY: the attributes are initialised before they are used. Either the thread or this function frees `start`.
        let error = unsafe {
            libc::pthread_attr_init(attributes.as_mut_ptr());
            libc::pthread_attr_setstacksize(attributes.as_mut_ptr(), STACK_SIZE);
            let error = libc::pthread_create(&mut thread, attributes.as_ptr(), run, start.cast());
            libc::pthread_attr_destroy(attributes.as_mut_ptr());
            if error != 0 {
                drop(Box::from_raw(start));
            }
            error
        };
        change_mask(libc::SIG_SETMASK, own_mask);
        if error == 0 { Ok(Self(thread)) } else { Err(Errno::from_raw_os_error(error)) }
    }

    /// Waits until the thread has ended. A thread that is given its own handle frees itself at its end instead.
    pub fn join(self) {
        // SAFETY: the thread has been neither joined nor detached.
        uncancellable(|| unsafe {
            match self.0 == libc::pthread_self() {
                true => libc::pthread_detach(self.0),
                false => libc::pthread_join(self.0, null_mut()),
            }
        });
    }

    /// Joins the thread if it has ended, and otherwise hands it back.
    pub fn unless_ended(self) -> Option<Self> {
        // SAFETY: as in `join`.
        (unsafe { libc::pthread_tryjoin_np(self.0, null_mut()) } != 0).then_some(self)
    }
}

/// Lets this thread run on any processor and ahead of any other thread, as far as the process is allowed to.
///
/// An ordinary thread stays as it is. The kernel gives it time anyway, and service managers may punish the attempt.
pub(crate) fn become_urgent() {
    // SAFETY: this only asks.
    if unsafe { libc::sched_getscheduler(0) } == libc::SCHED_OTHER {
        return;
    }
    let allowed = rustix::process::getrlimit(rustix::process::Resource::Rtprio).current.unwrap_or(0) as c_int;
    let choices = [(libc::SCHED_FIFO, 99), (libc::SCHED_FIFO, allowed), (libc::SCHED_OTHER, 0)];
    // SAFETY: both calls only read their arguments, and the set has the size that is given.
    unsafe {
        libc::sched_setaffinity(0, size_of::<[u64; 16]>(), [u64::MAX; 16].as_ptr().cast());
        let choose =
            |(policy, sched_priority)| libc::sched_setscheduler(0, policy, &libc::sched_param { sched_priority });
        let _ = choices.into_iter().any(|choice| choose(choice) == 0);
    }
}

/// The nanoseconds that the thread `id` of this process has run, or zero if it has ended.
pub(crate) fn processor_time(id: i32) -> u64 {
    // This is how Linux names a thread's clock.
    let (clock, mut time) = (!id << 3 | 6, libc::timespec { tv_sec: 0, tv_nsec: 0 });
    // SAFETY: this only writes `time`.
    unsafe { libc::clock_gettime(clock, &mut time) };
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}

unsafe extern "C" {
    fn pthread_setcancelstate(state: c_int, old: &mut c_int) -> c_int;
}
const CANCEL_DISABLE: c_int = 1;

/// Runs `work`, in which a pending `pthread_cancel` of this thread does not take effect.
///
/// The C library would otherwise end the thread in functions such as `close`, from which Rust expects no unwinding.
pub(crate) fn uncancellable<T>(work: impl FnOnce() -> T) -> T {
    struct Restore(c_int);
    impl Drop for Restore {
        fn drop(&mut self) {
            // SAFETY: this puts back the thread's own state.
            unsafe { pthread_setcancelstate(self.0, &mut 0) };
        }
    }
    let mut restore = Restore(0);
    // SAFETY: this only changes the thread's own state.
    unsafe { pthread_setcancelstate(CANCEL_DISABLE, &mut restore.0) };
    work()
}

/// Makes glibc install its handlers for `pthread_cancel` and `setuid` now, instead of when it first needs them.
///
/// It does so when a thread is started and cancelled. That loads the unwinder, which this thread does first, since it
/// may hold the dynamic linker's lock. Without an unwinder, no thread can ever be cancelled.
pub(crate) fn provoke_internal_handlers(blocked: u64) -> Result<(), Errno> {
    // SAFETY: there is room for the one address that is asked for.
    if unsafe { libc::backtrace(&mut null_mut(), 1) } != 0 {
        // SAFETY: the thread never acts on its cancellation.
        let cancel_itself = || unsafe {
            pthread_setcancelstate(CANCEL_DISABLE, &mut 0);
            libc::pthread_cancel(libc::pthread_self());
        };
        Joinable::spawn(c"halite-start", blocked, cancel_itself)?.join();
    }
    Ok(())
}
