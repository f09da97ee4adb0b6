//! An instance, which an object shares with those that derive from it.

use super::scratch::Scratch;
use halite_runtime::{Error, Guest, Instance, Result};
use parking_lot::{ReentrantMutex, ReentrantMutexGuard};
use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

pub struct Sandbox {
    inside: ReentrantMutex<Inside>,
    has_failed: AtomicBool,
    /// Whether it serves calls that have no object, and so outlives its objects.
    pub is_common: bool,
}

/// What only the thread that holds the lock may use. It takes the lock again when a callback calls the library.
pub struct Inside {
    instance: RefCell<Instance>,
    /// The guest, as the running callback has lent it.
    lent: Cell<Option<Lent>>,
    pub scratch: RefCell<Scratch>,
    /// The pointer through which the guest calls each type of callback, once it has one.
    pub thunks: RefCell<BTreeMap<usize, u64>>,
    /// The handle and function of the innermost call that may call back.
    pub active: Cell<Option<(Arc<super::Object>, usize)>>,
    /// The handles that the program has, by their kind and their address in the guest.
    pub handles: RefCell<BTreeMap<(usize, u64), &'static super::Proxy>>,
    /// How many objects the program has yet to free.
    pub owned: Cell<usize>,
}

struct Lent(NonNull<Guest>);

// SAFETY: there is one only during a callback, when its thread holds the lock.
unsafe impl Send for Lent {}

impl Sandbox {
    pub fn new(instance: Instance, is_common: bool) -> Arc<Self> {
        let (lent, scratch, thunks, active, handles, owned) = Default::default();
        let inside = Inside { instance: RefCell::new(instance), lent, scratch, thunks, active, handles, owned };
        Arc::new(Self { inside: ReentrantMutex::new(inside), has_failed: AtomicBool::new(false), is_common })
    }

    #[inline]
    pub fn lock(&self) -> ReentrantMutexGuard<'_, Inside> {
        self.inside.lock()
    }

    /// The lock, if this thread has it already. One of the guest's own threads does not.
    pub fn lock_again(&self) -> Option<ReentrantMutexGuard<'_, Inside>> {
        self.inside.is_owned_by_current_thread().then(|| self.lock())
    }

    #[inline]
    pub fn has_failed(&self) -> bool {
        self.has_failed.load(Relaxed)
    }

    /// Refuses all further calls. Returns whether this is news.
    pub fn fail(&self) -> bool {
        !self.has_failed.swap(true, Relaxed)
    }
}

impl Inside {
    /// Runs `work` with the instance, or with the guest of the callback that is running.
    #[inline]
    pub fn with_guest<T>(&self, work: impl FnOnce(&mut Guest) -> Result<T>) -> Result<T> {
        let Some(mut lent) = self.lent.take() else {
            let busy = |_| Error::Usage("the library was called from a signal handler");
            return self.instance.try_borrow_mut().map_err(busy).and_then(|mut instance| work(&mut instance));
        };
        // SAFETY: `lend` has the guest exclusively until it returns, and the pointer is out of the cell meanwhile.
        let result = work(unsafe { lent.0.as_mut() });
        self.lent.set(Some(lent));
        result
    }

    /// Lets the program's `work`, which does not unwind, call the library through `guest`.
    pub fn lend<T>(&self, guest: &mut Guest, work: impl FnOnce() -> T) -> T {
        self.lent.set(Some(Lent(NonNull::from(guest))));
        let result = work();
        self.lent.set(None);
        result
    }
}
