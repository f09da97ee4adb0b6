//! An instance, which an object shares with those that derive from it, and the one lock that covers them all.

use super::image::Image;
use super::instances::Warmth;
use super::scratch::Scratch;
use super::work::Work;
use crate::host::Unwinding;
use halite_runtime::{Error, Guest, Instance, Result};
use parking_lot::{ReentrantMutex, ReentrantMutexGuard};
use std::cell::{Cell, RefCell, RefMut};
use std::collections::BTreeMap;
use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

/// The lock of a sandbox. Its callbacks hold it too, so it must not own the instance that owns them.
pub type Lock = Arc<ReentrantMutex<Inside>>;

pub struct Sandbox {
    pub lock: Lock,
    /// The number of its [`Inside`].
    key: u64,
    /// It is absent once it has been reclaimed.
    instance: Guarded<Option<(Instance, Option<Warmth>)>>,
    has_failed: AtomicBool,
    /// Whether it serves calls that have no object, and so outlives its objects.
    pub is_common: bool,
}

/// What only the thread that holds the lock may use. It takes the lock again when a callback calls the library.
#[derive(Default)]
pub struct Inside {
    /// A number that no other has.
    key: u64,
    /// The guest, as the running callback has lent it.
    lent: Cell<Option<Lent>>,
    /// How many of the program's callbacks have begun and not returned.
    open_callbacks: Cell<usize>,
    /// Whether the instance has been taken from under those.
    is_reclaimed: Cell<bool>,
    pub scratch: RefCell<Scratch>,
    /// The lists of the calls that have ended, for the next ones.
    #[expect(clippy::vec_box, reason = "each call takes one out")]
    pub spare_work: RefCell<Vec<Box<Work>>>,
    /// The image of the last event, for the next.
    pub spare_image: Cell<Option<Box<Image>>>,
    /// The pointer through which the guest calls each type of callback, once it has one.
    pub thunks: RefCell<BTreeMap<usize, u64>>,
    /// The object and function of the innermost call, while the guest may call back.
    pub active: Cell<Option<(Arc<super::Object>, usize)>>,
    /// What a callback has thrown, until the program's call ends.
    pub thrown: Cell<Option<Unwinding>>,
    /// The handles that the program has, by their kind and their address in the guest.
    pub handles: RefCell<BTreeMap<(usize, u64), &'static super::Proxy>>,
    /// How many objects the program has yet to free.
    pub owned: Cell<usize>,
    /// How many bytes it has added to the static data, which is never freed.
    pub static_size: Cell<usize>,
}

/// A value that only the holder of one sandbox's lock can reach. A lock of its own would double the cost of a callback.
pub struct Guarded<T> {
    key: u64,
    value: RefCell<T>,
}

// SAFETY: the value is reached only together with one `Inside`, and that only by the thread that holds its lock.
unsafe impl<T: Send> Sync for Guarded<T> {}

impl<T> Guarded<T> {
    #[inline]
    pub fn get<'a>(&'a self, inside: &'a Inside) -> RefMut<'a, T> {
        self.cell(inside).borrow_mut()
    }

    #[inline]
    fn cell<'a>(&'a self, inside: &'a Inside) -> &'a RefCell<T> {
        assert!(self.key == inside.key, "the lock is that of another sandbox");
        &self.value
    }
}

/// A callback's guest, and a word in that callback's frame that holds the guest's address.
#[derive(Clone, Copy)]
struct Lent {
    guest: NonNull<Guest>,
    witness: NonNull<usize>,
}

// SAFETY: there is one only during a callback, when its thread holds the lock.
unsafe impl Send for Lent {}

impl Lent {
    /// Whether the program has left the callback by `longjmp`, as far as one can tell. The frame is then overwritten,
    /// or lies a little below the caller's. One that is far away may be on the stack of a fiber.
    #[inline]
    fn is_abandoned(self) -> bool {
        const NEAR: usize = 32 << 10;
        let here = std::ptr::from_ref(std::hint::black_box(&self)).addr();
        if here.wrapping_sub(self.witness.addr().get()) < NEAR {
            return true;
        }
        // SAFETY: the word is in a live frame, or else on a stack that the program has unwound and still has.
        unsafe { self.witness.read_volatile() != self.guest.addr().get() }
    }
}

impl Sandbox {
    pub fn new(instance: Instance, warmth: Option<Warmth>, is_common: bool) -> Arc<Self> {
        static KEYS: AtomicU64 = AtomicU64::new(1);
        let key = KEYS.fetch_add(1, Relaxed);
        let lock = Arc::new(ReentrantMutex::new(Inside { key, ..Inside::default() }));
        let instance = Guarded { key, value: RefCell::new(Some((instance, warmth))) };
        Arc::new(Self { lock, key, instance, has_failed: AtomicBool::new(false), is_common })
    }

    #[inline]
    pub fn lock(&self) -> ReentrantMutexGuard<'_, Inside> {
        self.lock.lock()
    }

    /// Puts `value` under its lock.
    pub fn guard<T>(&self, value: T) -> Guarded<T> {
        Guarded { key: self.key, value: RefCell::new(value) }
    }

    #[inline]
    pub fn has_failed(&self) -> bool {
        self.has_failed.load(Relaxed)
    }

    /// Refuses all further calls. Returns whether this is news.
    pub fn fail(&self) -> bool {
        !self.has_failed.swap(true, Relaxed)
    }

    /// Runs `work` with the instance, or with the guest of the callback that is running.
    #[inline]
    pub fn with_guest<T>(&self, inside: &Inside, work: impl FnOnce(&mut Guest) -> Result<T>) -> Result<T> {
        let (lent, mut instance) = (inside.lent.take(), self.instance.cell(inside).try_borrow_mut());
        let guest = match (lent, instance.as_deref_mut()) {
            (None, Ok(Some((instance, _)))) => &mut **instance,
            (None, _) => return Err(Error::Usage("the library was called from a signal handler")),
            (Some(lent), _) if lent.is_abandoned() => {
                inside.lent.set(Some(lent));
                return Err(Error::Usage("a callback was left by `longjmp`"));
            }
            // SAFETY: `lend` has the guest exclusively until it returns, and the pointer is out of the cell meanwhile.
            (Some(mut lent), _) => unsafe { lent.guest.as_mut() },
        };
        let result = work(guest);
        inside.lent.set(lent);
        result
    }

    /// Lets go of the instance if the program has left a callback by `longjmp`, and has no object here any more.
    /// Returns whether it has.
    ///
    /// The frames that the jump skipped still count as owners of the sandbox, so it will never be dropped.
    pub fn reclaim(&self, inside: &Inside) -> bool {
        let instance = self.instance.cell(inside);
        let is_left = match inside.lent.get() {
            Some(lent) => lent.is_abandoned(),
            // The jump ended in an outer callback, whose call has since returned.
            None => inside.open_callbacks.get() != 0 && instance.try_borrow_mut().is_ok(),
        };
        if !is_left || inside.owned.get() != 0 || inside.is_reclaimed.replace(true) {
            return false;
        }
        self.fail();
        drop((inside.scratch.take(), inside.spare_work.take()));
        // SAFETY: only the frames below an open callback borrow the instance, and `lend` never returns to them now.
        let_go(unsafe { (*instance.as_ptr()).take() });
        true
    }
}

fn let_go(instance: Option<(Instance, Option<Warmth>)>) {
    if let Some((instance, Some(warmth))) = instance {
        warmth.recycle(instance);
    }
}

impl Drop for Sandbox {
    fn drop(&mut self) {
        let_go(self.instance.value.get_mut().take());
    }
}

impl Inside {
    /// Lets the program's `work`, which does not unwind, call the library through `guest`.
    #[inline(always)]
    pub fn lend<T>(&self, guest: &mut Guest, work: impl FnOnce() -> T) -> T {
        let guest = NonNull::from(guest);
        let witness = guest.addr().get();
        self.lent.set(Some(Lent { guest, witness: NonNull::from(&witness) }));
        self.open_callbacks.update(|count| count + 1);
        let result = work();
        if self.is_reclaimed.get() {
            return_too_late();
        }
        self.open_callbacks.update(|count| count - 1);
        self.lent.set(None);
        result
    }
}

#[cold]
fn return_too_late() -> ! {
    eprintln!("halite: a callback has returned after all of its objects were freed, so the program ends");
    std::process::abort()
}
