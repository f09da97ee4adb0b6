//! State that a guest's threads share, and that its only thread can read without a lock.
//!
//! Taking and releasing a mutex costs half as much as the rest of the way through a system call.

use crate::sys::lock;
use crate::thread::Thread;
use std::cell::UnsafeCell;
use std::ops::{Deref, DerefMut};
use std::sync::{Mutex, MutexGuard};

/// A mutex with a way around it.
#[derive(Default)]
pub(super) struct Shared<T> {
    mutex: Mutex<()>,
    value: UnsafeCell<T>,
}

// SAFETY: one thread at a time reaches the value, as with a `Mutex<T>`.
unsafe impl<T: Send> Sync for Shared<T> {}

impl<T> Shared<T> {
    pub fn new(value: T) -> Self {
        Self { mutex: Mutex::new(()), value: value.into() }
    }

    pub fn lock(&self) -> Locked<'_, T> {
        Locked { _guard: lock(&self.mutex), value: &self.value }
    }

    /// Lends the value to `read`, and locks it only if the sandbox is threaded.
    ///
    /// # Safety
    ///
    /// Only the sandbox of `thread` uses the value. `thread` is running, and neither it nor `read` locks the value.
    #[inline(always)]
    pub unsafe fn peek<R>(&self, thread: &Thread, read: impl FnOnce(&T) -> R) -> R {
        let _guard = thread.is_threaded().then(|| lock(&self.mutex));
        // SAFETY: either the mutex is held or there is no other thread, and this one changes nothing meanwhile.
        read(unsafe { &*self.value.get() })
    }
}

/// The value of a [`Shared`], while it is locked.
pub(super) struct Locked<'a, T> {
    _guard: MutexGuard<'a, ()>,
    value: &'a UnsafeCell<T>,
}

impl<T> Deref for Locked<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        // SAFETY: the mutex is held.
        unsafe { &*self.value.get() }
    }
}

impl<T> DerefMut for Locked<'_, T> {
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: the mutex is held, and `self` is exclusive.
        unsafe { &mut *self.value.get() }
    }
}
