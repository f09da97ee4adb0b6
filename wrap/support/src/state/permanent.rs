//! Host memory that is never freed: the handles that the program holds, and the library's static data.

use super::image::{Image, Images};
use super::object::Object;
use super::sandbox::{Inside, Sandbox};
use crate::host::{self, Address};
use crate::plan::Kind;
use halite_runtime::Result;
use parking_lot::Mutex;
use std::cell::Cell;
use std::collections::{BTreeMap, VecDeque};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, MutexGuard, PoisonError};

/// How many released proxies wait before the oldest is used again.
const QUARANTINE: usize = 1024;
/// The most that the sandbox of an object may add to the static data, so that it cannot use up the room of the others.
const STATIC_SHARE: usize = 1 << 20;

/// What a handle leads to.
///
/// A guest can make the program free one object twice, or use it afterwards, by returning the same handle for two
/// things. So a proxy stays one of the same type for good, and a stale handle finds it empty.
pub struct Proxy {
    object: Mutex<Option<Arc<Object>>>,
    kind: &'static Kind,
    /// The address of this proxy, then the bytes that the program can read through the handle.
    words: Box<[AtomicU64]>,
}

struct Permanent {
    /// What the sandboxes of objects have handed out, and what the common ones have.
    statics: [Images; 2],
    /// Released proxies, by the address of their kind.
    released: BTreeMap<u64, VecDeque<&'static Proxy>>,
}

static PERMANENT: std::sync::Mutex<Permanent> =
    std::sync::Mutex::new(Permanent { statics: [Images::new(), Images::new()], released: BTreeMap::new() });

/// The lock is also taken around each `fork`, so that the child finds it free.
fn permanent() -> MutexGuard<'static, Permanent> {
    static IS_PREPARED: AtomicBool = AtomicBool::new(false);
    type Held = std::mem::ManuallyDrop<MutexGuard<'static, Permanent>>;
    thread_local!(static FORKING: Cell<Option<Held>> = const { Cell::new(None) });
    extern "C" fn before() {
        FORKING.set(Some(Held::new(permanent())));
    }
    extern "C" fn after() {
        drop(FORKING.take().map(Held::into_inner));
    }
    if !IS_PREPARED.load(Relaxed) && !IS_PREPARED.swap(true, Relaxed) {
        host::around_fork(before, after);
    }
    PERMANENT.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The address of a copy of `image` that lasts as long as the program.
pub fn intern(image: &Image, sandbox: &Sandbox, inside: &Inside) -> Result<Address> {
    let room = if sandbox.is_common { usize::MAX } else { STATIC_SHARE - inside.static_size.get() };
    let statics = &mut permanent().statics[usize::from(sandbox.is_common)];
    let before = statics.size;
    statics.intern(image, room).inspect(|_| inside.static_size.update(|size| size + (statics.size - before)))
}

impl Proxy {
    /// A proxy for `object`, which shows `size` bytes of zeros. The size goes with the `kind`.
    pub fn new(object: Arc<Object>, kind: &'static Kind, size: usize) -> &'static Self {
        let count = 1 + size.div_ceil(8).max(1);
        let waiting = permanent()
            .released
            .get_mut(&Address::of(kind).0)
            .filter(|all| all.len() > QUARANTINE)
            .and_then(VecDeque::pop_front);
        let proxy = waiting.unwrap_or_else(|| {
            Box::leak(Box::new(Self {
                object: Mutex::new(None),
                kind,
                words: (0..count).map(|_| AtomicU64::new(0)).collect(),
            }))
        });
        proxy.words.iter().for_each(|word| word.store(0, Relaxed));
        proxy.words[0].store(Address::of(proxy).0, Relaxed);
        *proxy.object.lock() = Some(object);
        proxy
    }

    /// The proxy behind a handle that the program has given, which is not null.
    #[inline]
    pub fn of(handle: Address) -> &'static Self {
        Address(Address(handle.0 - 8).word()).permanent()
    }

    pub fn handle(&self) -> Address {
        Address::of(&self.words[1..])
    }

    #[inline]
    pub fn object(&self) -> Option<Arc<Object>> {
        self.object.lock().clone()
    }

    pub fn release(&'static self) {
        let object = self.object.lock().take();
        if object.is_some() {
            permanent().released.entry(Address::of(self.kind).0).or_default().push_back(self);
        }
    }
}
