//! Where a thread may go on: in a module's text, and in the code that is added to a sandbox's room.

use crate::core::os::Lock;
use halite_verifier::{Calls, Verified, layout::BUNDLE_SIZE};
use std::ops::Range;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::sync::{Arc, OnceLock};

/// How many bundles one table covers.
const TABLE: usize = 4096;

/// What the verifier proved of a module's text. It holds for every form.
pub(crate) struct Proof {
    pub verified: Verified,
    pub calls: Calls,
}

/// The record of a sandbox's room for added code, and of the text before it.
pub(crate) struct Room {
    pub proof: Arc<Proof>,
    /// They lie just above the module, and the heap starts at their end. There may be none.
    pub pages: Range<u64>,
    /// The additions end to end, as they were given. They are verified again whenever they are mapped again.
    pub(in crate::core) text: Lock<Vec<u8>>,
    /// For each bundle, a bit for each place where a thread may go on. A table is made when code first reaches it.
    places: Box<[OnceLock<Box<[AtomicU32; TABLE]>>]>,
}

impl Room {
    pub fn new(proof: Arc<Proof>, pages: Range<u64>) -> Self {
        let places = pages.clone().step_by(TABLE * BUNDLE_SIZE as usize).map(|_| OnceLock::new()).collect();
        Self { proof, pages, text: Lock::default(), places }
    }

    /// The added code, which is locked meanwhile.
    pub fn text(&self) -> impl std::ops::Deref<Target = Vec<u8>> {
        self.text.lock()
    }

    /// Whether a thread may go on from `pc` with any registers, in any form. This takes no lock.
    ///
    /// A direct branch could land there, so that is no more than the guest could do by itself.
    pub fn may_resume(&self, pc: u32) -> bool {
        let bundle = (pc.wrapping_sub(self.pages.start as u32) / BUNDLE_SIZE) as usize;
        let table = self.places.get(bundle / TABLE).and_then(OnceLock::get);
        (self.proof.verified.may_land(pc) && !self.proof.calls.is_past_marker(pc))
            || table.is_some_and(|table| table[bundle % TABLE].load(SeqCst) >> (pc % BUNDLE_SIZE) & 1 == 1)
    }

    /// Sets the `places` of each bundle, from `offset` bytes into the room on.
    pub(in crate::core) fn set_places(&self, offset: usize, places: impl IntoIterator<Item = u32>) {
        for (bundle, places) in (offset / BUNDLE_SIZE as usize..).zip(places) {
            let table = self.places[bundle / TABLE].get_or_init(|| Box::new([const { AtomicU32::new(0) }; _]));
            table[bundle % TABLE].store(places, SeqCst);
        }
    }
}
