//! A loaded library, and the choice of sandbox for a call that has no object.

use super::instances::Instances;
use super::object::Object;
use super::sandbox::Sandbox;
use crate::host;
use crate::plan::Plan;
use halite_runtime::{Error, Result};
use parking_lot::Mutex;
use std::cell::RefCell;
use std::io::Write;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// The most that one pointer may lead to. Many pointers to one string would otherwise multiply the guest's memory.
const MAX_COPY: u64 = 1 << 30;
/// The most live objects that the library may have declined to free. A program seldom tries again, so a subverted
/// library could otherwise keep the sandbox of every object.
const MAX_REFUSALS: usize = 16;

pub struct Library {
    pub plan: Plan,
    /// The export of each function, if the module has it.
    pub exports: Vec<Option<u64>>,
    /// The most bytes that the host copies for one pointer of the guest's.
    pub max_copy: usize,
    /// Whether the program runs under AddressSanitizer. That can check its use of a copy only if the copy is a block of
    /// its own, so none is then used again.
    pub is_sanitized: bool,
    instances: Instances,
    /// The object of calls that have none, if one instance serves them all.
    shared: Mutex<Option<Arc<Object>>>,
    refusal_count: AtomicUsize,
}

/// An object's place among those that the library has declined to free.
pub struct Refusal(&'static Library);

impl Drop for Refusal {
    fn drop(&mut self) {
        self.0.refusal_count.fetch_sub(1, Relaxed);
    }
}

/// A library, and the object of one thread's calls that have none.
type Common = (&'static Library, Option<Arc<Object>>);

thread_local! {
    static COMMON: RefCell<Vec<Common>> = const { RefCell::new(Vec::new()) };
}

impl Library {
    pub fn load(plan: &[u8], module: &[u8]) -> Self {
        let plan: Plan = postcard::from_bytes(plan).expect("the drop-in libraries come from one build of Halite");
        let (instances, module) = Instances::load(module, plan.settings);
        let exports = plan.functions.iter().map(|function| module.as_ref()?.export(&function.name).ok()).collect();
        let max_copy = plan.settings.max_memory.unwrap_or(MAX_COPY).min(MAX_COPY) as usize;
        let (is_sanitized, shared, refusal_count) = (host::is_sanitized(), Mutex::new(None), AtomicUsize::new(0));
        Self { plan, exports, max_copy, is_sanitized, instances, shared, refusal_count }
    }

    pub fn count_refusal(&'static self) -> Result<Refusal> {
        let counted =
            self.refusal_count.try_update(Relaxed, Relaxed, |count| (count < MAX_REFUSALS).then_some(count + 1));
        counted.map(|_| Refusal(self)).map_err(|_| Error::Limit("objects that the library has refused to free"))
    }

    /// The sandbox for an object that derives from no other.
    pub fn sandbox_for_new(&'static self) -> Result<Arc<Sandbox>> {
        if self.plan.is_shared {
            return Ok(self.common()?.sandbox.clone());
        }
        self.instances.warm().map(|(instance, warmth)| Sandbox::new(instance, warmth, false))
    }

    /// The object of a call that has none. One whose sandbox has failed is replaced.
    pub fn common(&'static self) -> Result<Arc<Object>> {
        let old = match self.with_common(|common| common.clone()) {
            Some(object) if !object.sandbox.has_failed() => return Ok(object),
            old => old,
        };
        // The program may still be using what the old one has lent it. Asking it takes its lock, so no other is held.
        let new = Object::new(Sandbox::new(self.instances.cold()?, None, true), None, &self.plan, old.as_deref());
        Ok(self.with_common(|common| {
            common.take_if(|object| object.sandbox.has_failed());
            common.get_or_insert_with(|| new.clone()).clone()
        }))
    }

    /// Gives `work` the place of the object that [`Self::common`] returns.
    #[inline]
    fn with_common<T>(&'static self, work: impl Fn(&mut Option<Arc<Object>>) -> T) -> T {
        if self.plan.is_shared {
            return work(&mut self.shared.lock());
        }
        let own = COMMON.try_with(|all| {
            let mut all = all.borrow_mut();
            let place = all.iter().position(|(library, _)| std::ptr::eq(*library, self)).unwrap_or_else(|| {
                all.push((self, None));
                all.len() - 1
            });
            work(&mut all[place].1)
        });
        // A thread that is ending has lost its own.
        own.unwrap_or_else(|_| work(&mut None))
    }

    /// Tells the user what has happened in a call of `function`.
    #[cold]
    pub fn say(&self, function: &str, problem: &dyn std::fmt::Display) {
        let line = format!("halite: {}: {function}: {problem}\n", self.plan.name);
        let _ = std::io::stderr().write_all(line.as_bytes());
    }
}
