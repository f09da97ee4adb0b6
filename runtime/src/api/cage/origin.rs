//! Where a pointer came from, so that using it too late or in another instance is an error.
//!
//! This guards the host against its own mistakes. Confinement does not rest on it, and no origin enters a cage.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed};

/// How many places can be checked without a lock.
const NEAR: usize = 64;
/// The place of the cage's own origin. The one before it always holds [`Origin::NONE`], and those after it are buffers'.
const OWN_PLACE: u32 = 1;

/// Names a module, a buffer, or a cage between two resets.
///
/// The high half is a number from one counter for the whole process. The low half is the place in [`Origins`] that
/// holds this value for as long as it is valid.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Origin(pub u64);

impl Origin {
    /// That of a pointer that was made from a number, which is valid everywhere.
    pub const NONE: Self = Self(0);

    pub fn of_new_module() -> Self {
        Self::new(0)
    }

    fn new(place: u32) -> Self {
        static COUNTER: AtomicU32 = AtomicU32::new(1);
        Self(u64::from(COUNTER.fetch_add(1, Relaxed).max(1)) << 32 | u64::from(place))
    }

    #[inline(always)]
    fn place(self) -> usize {
        self.0 as u32 as usize
    }
}

/// The first places of [`Origins`], which the cage reads without a lock.
pub(super) struct Near([AtomicU64; NEAR]);

impl Near {
    #[inline(always)]
    pub fn holds(&self, origin: Origin) -> bool {
        self.0[origin.place() % NEAR].load(Relaxed) == origin.0
    }

    /// The origin of what the guest hands over.
    #[inline(always)]
    pub fn own(&self) -> Origin {
        Origin(self.0[OWN_PLACE as usize].load(Relaxed))
    }
}

/// The origins that are valid in one cage.
pub(super) struct Origins {
    pub near: Arc<Near>,
    all: Vec<Origin>,
    free: Vec<u32>,
}

impl Origins {
    pub fn new() -> Self {
        let near = Arc::new(Near([const { AtomicU64::new(0) }; NEAR]));
        let mut origins = Self { near, all: Vec::new(), free: Vec::new() };
        origins.renew();
        origins
    }

    /// Ends every origin, and gives the cage a new one.
    pub fn renew(&mut self) {
        self.near.0.iter().take(self.all.len()).for_each(|place| place.store(0, Relaxed));
        self.all.clear();
        self.free.clear();
        self.all.push(Origin::NONE);
        self.begin();
    }

    pub fn begin(&mut self) -> Origin {
        let place = self.free.pop().unwrap_or_else(|| {
            self.all.push(Origin::NONE);
            self.all.len() as u32 - 1
        });
        let origin = Origin::new(place);
        self.set(origin.place(), origin);
        origin
    }

    pub fn end(&mut self, origin: Origin) {
        self.set(origin.place(), Origin::NONE);
        self.free.push(origin.place() as u32);
    }

    pub fn holds(&self, origin: Origin) -> bool {
        self.all.get(origin.place()) == Some(&origin)
    }

    fn set(&mut self, place: usize, origin: Origin) {
        self.all[place] = origin;
        self.near.0.get(place).inspect(|near| near.store(origin.0, Relaxed));
    }
}
