//! The diagnostics of a sandbox: those of its module, and of each addition that is described.

use super::debugger::DebugEntry;
use super::explainer::Explainer;
use super::source::Source;
use super::unwind::walk;
use crate::core::memory::Memory;
use crate::core::os::Lock;
use crate::error::{Explain, Frame, Position, TrapSite};
use std::ops::Range;
use std::sync::Arc;

/// Additions with their addresses, in order.
pub(crate) type Described = Vec<(Range<u32>, Arc<Explainer>)>;

/// What describes the code of one sandbox.
pub(crate) struct Descriptions {
    /// A reset puts another here, so that older traps keep their names.
    current: Lock<Arc<Catalogue>>,
    /// What debuggers have been told of the additions.
    announcements: Arc<Lock<Vec<DebugEntry>>>,
}

/// The code of a sandbox between two resets.
struct Catalogue {
    module: Arc<Explainer>,
    additions: Lock<Described>,
}

/// Withdraws the additions from debuggers, together with the module.
struct Withdrawal(Arc<Lock<Vec<DebugEntry>>>);

impl Drop for Withdrawal {
    fn drop(&mut self) {
        let _dropped_after_the_lock = std::mem::take(&mut *self.0.lock());
    }
}

impl Descriptions {
    pub fn new(module: Arc<Explainer>) -> Self {
        let current = Lock::new(Arc::new(Catalogue { module, additions: Lock::default() }));
        Self { current, announcements: Arc::default() }
    }

    fn current(&self) -> Arc<Catalogue> {
        self.current.lock().clone()
    }

    /// Describes the code at `addresses` of the sandbox at `base`.
    pub fn add(&self, addresses: Range<u32>, source: Source, base: u64) {
        let current = self.current();
        let explainer = Arc::new(current.module.for_addition(source));
        self.announce_addition(&explainer, base);
        let mut additions = current.additions.lock();
        let place = additions.partition_point(|(other, _)| other.start <= addresses.start);
        additions.insert(place, (addresses, explainer));
    }

    /// The additions that have been described.
    pub fn list(&self) -> Described {
        self.current().additions.lock().clone()
    }

    /// Makes these the only `additions` of the sandbox at `base`.
    pub fn replace(&self, additions: Described, base: u64) {
        drop(Withdrawal(self.announcements.clone()));
        additions.iter().for_each(|(_, explainer)| self.announce_addition(explainer, base));
        let new = Catalogue { module: self.current().module.clone(), additions: Lock::new(additions) };
        let _dropped_after_the_lock = std::mem::replace(&mut *self.current.lock(), Arc::new(new));
    }

    fn announce_addition(&self, explainer: &Explainer, base: u64) {
        if let Some(announcement) = explainer.announce(base) {
            self.announcements.lock().push(announcement);
        }
    }

    /// What explains the code that is there now, even after a reset.
    pub fn explainer(&self) -> Arc<dyn Explain> {
        self.current()
    }

    /// An address inside the current instruction of each frame, innermost first.
    pub fn unwind(&self, start: Position, memory: &Memory) -> Vec<u32> {
        let current = self.current();
        walk(start, memory, |at| current.owner(at.pc).caller(at, memory))
    }

    pub fn is_profiled(&self) -> bool {
        self.current().module.is_profiled
    }

    /// Tells debuggers and profilers of all the code, until the result is dropped.
    pub fn announce(&self, base: u64) -> Option<Box<dyn Send>> {
        let module = self.current().module.announce(base)?;
        self.list().iter().for_each(|(_, explainer)| self.announce_addition(explainer, base));
        Some(Box::new((Withdrawal(self.announcements.clone()), module)))
    }
}

impl Catalogue {
    /// What describes `address`.
    fn owner(&self, address: u32) -> Arc<Explainer> {
        let additions = self.additions.lock();
        let last = additions[..additions.partition_point(|(addresses, _)| addresses.start <= address)].last();
        last.filter(|(addresses, _)| addresses.contains(&address)).map_or(&self.module, |(_, owner)| owner).clone()
    }
}

impl Explain for Catalogue {
    fn function(&self, address: u32) -> Option<String> {
        self.owner(address).function(address)
    }

    fn trap_site(&self, address: u32) -> Option<TrapSite> {
        self.owner(address).trap_site(address)
    }

    fn frames(&self, addresses: &[u32]) -> Vec<Frame> {
        let runs = addresses.chunk_by(|&inner, &outer| Arc::ptr_eq(&self.owner(inner), &self.owner(outer)));
        runs.flat_map(|run| self.owner(run[0]).frames(run)).collect()
    }
}
