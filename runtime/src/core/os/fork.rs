//! Locks that survive `fork`.
//!
//! A child of `fork` has only the thread that forked. A lock that another thread held would stay locked there for
//! ever, over data that is half changed. So a thread holds a [`Pass`] whenever it holds one of the runtime's locks, and
//! `fork` waits until no other thread has a pass.

use std::cell::Cell;
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::sync::{Mutex, MutexGuard, PoisonError};

/// A count of the threads that hold a pass. There are several, each in a cache line, so that threads seldom share one.
#[repr(align(64))]
struct Holders(AtomicU32);

static HOLDERS: [Holders; 32] = [const { Holders(AtomicU32::new(0)) }; _];
static IS_FORKING: AtomicBool = AtomicBool::new(false);
static GENERATION: AtomicU32 = AtomicU32::new(0);

thread_local! {
    /// How many passes this thread holds.
    static PASSES: Cell<u32> = const { Cell::new(0) };
}

/// A number that differs between a process and each of its ancestors.
#[inline(always)]
pub(crate) fn generation() -> u32 {
    GENERATION.load(Relaxed)
}

/// Keeps other threads from forking. Its holder must not wait for a thread that may want one.
pub(crate) struct Pass(PhantomData<*const ()>);

impl Pass {
    /// This and the drop are never inlined, so that no address of a thread-local outlasts a fiber's change of thread.
    #[inline(never)]
    pub fn new() -> Self {
        if PASSES.replace(PASSES.get() + 1) == 0 {
            own_count().fetch_add(1, SeqCst);
            while IS_FORKING.load(SeqCst) {
                own_count().fetch_sub(1, SeqCst);
                pause();
                own_count().fetch_add(1, SeqCst);
            }
        }
        Self(PhantomData)
    }
}

impl Drop for Pass {
    #[inline(never)]
    fn drop(&mut self) {
        if PASSES.replace(PASSES.get() - 1) == 1 {
            own_count().fetch_sub(1, SeqCst);
        }
    }
}

#[inline]
fn own_count() -> &'static AtomicU32 {
    let hash = PASSES.with(|passes| passes.as_ptr().addr()).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    &HOLDERS[hash >> (usize::BITS - HOLDERS.len().ilog2())].0
}

#[cold]
fn pause() {
    // Naming the static keeps a linker from leaving it out of a static library.
    std::hint::black_box(&REGISTER);
    let _ = rustix::thread::nanosleep(&rustix::thread::Timespec { tv_sec: 0, tv_nsec: 50_000 });
}

/// Registers the handlers when the program starts, before any thread can hold a pass.
#[used]
#[unsafe(link_section = ".init_array")]
static REGISTER: extern "C" fn() = {
    extern "C" fn register() {
        // SAFETY: the handlers use only atomics, a thread-local and a sleep.
        unsafe { libc::pthread_atfork(Some(before_fork), Some(in_parent), Some(in_child)) };
    }
    register
};

/// Threads that fork take turns. Each holds a pass throughout, so that the host's own fork handlers can use the runtime.
extern "C" fn before_fork() {
    let is_alone = || HOLDERS.iter().map(|holders| holders.0.load(SeqCst)).sum::<u32>() == 1;
    loop {
        let turn = || Some(Pass::new()).filter(|_| !IS_FORKING.swap(true, SeqCst));
        std::mem::forget(std::iter::repeat_with(turn).flatten().next());
        if std::iter::once(()).chain(std::iter::repeat_with(pause).take(100)).any(|()| is_alone()) {
            return;
        }
        // Another thread is keeping its pass for long, and may only give it up once the watchdog has interrupted it. The
        // watchdog needs a pass for that, so this lets other threads run before it tries again.
        in_parent();
        pause();
    }
}

extern "C" fn in_parent() {
    IS_FORKING.store(false, SeqCst);
    drop(Pass(PhantomData));
}

extern "C" fn in_child() {
    // A thread that was waiting in `Pass::new` may have been counted at the moment of the fork, and does not exist here.
    HOLDERS.iter().for_each(|holders| holders.0.store(0, SeqCst));
    own_count().store(1, SeqCst);
    GENERATION.fetch_add(1, SeqCst);
    in_parent();
}

/// A mutex that is free in a child of `fork`. No host code runs under one, so poisoning means nothing.
#[derive(Default)]
pub(crate) struct Lock<T>(Mutex<T>);

impl<T> Lock<T> {
    pub const fn new(value: T) -> Self {
        Self(Mutex::new(value))
    }

    #[inline]
    pub fn lock(&self) -> Locked<'_, T> {
        let _pass = Pass::new();
        Locked { guard: self.0.lock().unwrap_or_else(PoisonError::into_inner), _pass }
    }
}

/// The value of a [`Lock`], while it is held.
pub(crate) struct Locked<'a, T> {
    guard: MutexGuard<'a, T>,
    _pass: Pass,
}

impl<T> Deref for Locked<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.guard
    }
}

impl<T> DerefMut for Locked<'_, T> {
    fn deref_mut(&mut self) -> &mut T {
        &mut self.guard
    }
}
