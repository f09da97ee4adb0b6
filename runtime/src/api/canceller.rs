//! Stopping instances from any thread.

use crate::core::os::Lock;
use crate::error::{Error, Result, TrapKind};
use crate::services::supervisor::Supervisor;
use std::ffi::c_int;
use std::sync::{Arc, Weak};

/// The right to stop a sandbox. It ends when its instance does, since a template gives the sandbox to another.
pub(crate) struct Lease(Lock<Option<Arc<Supervisor>>>);

impl Lease {
    pub fn new(supervisor: &Arc<Supervisor>) -> Arc<Self> {
        Arc::new(Self(Lock::new(Some(supervisor.clone()))))
    }

    /// Once this returns, no canceller reaches the sandbox.
    pub fn end(&self) {
        let _dropped_after_the_lock = self.0.lock().take();
    }

    fn cancel(&self) {
        self.0.lock().iter().for_each(|supervisor| supervisor.interrupt(TrapKind::Cancelled));
    }

    fn signal(&self, signal: c_int) {
        self.0.lock().iter().for_each(|supervisor| supervisor.send_from_outside(signal));
    }
}

/// Stops instances from any thread, at no cost to them while they run.
///
/// A running call returns a trap of the kind [`TrapKind::Cancelled`]; if none is running, the next
/// one does. A host function that is running is not interrupted, and the guest never resumes.
#[derive(Clone, Default)]
pub struct Canceller(Arc<Lock<Leases>>);

#[derive(Default)]
struct Leases {
    is_cancelled: bool,
    all: Vec<Weak<Lease>>,
}

impl Canceller {
    /// A canceller to pass to [`crate::Config::canceller`], so that it covers constructors too.
    pub fn new() -> Self {
        Self::default()
    }

    /// Stops the instances, and any that are later made with this canceller.
    /// A reset revives an instance, which can then be cancelled again.
    pub fn cancel(&self) {
        let mut leases = self.0.lock();
        leases.is_cancelled = true;
        let live: Vec<_> = leases.all.iter().filter_map(Weak::upgrade).collect();
        drop(leases);
        live.iter().for_each(|lease| lease.cancel());
    }

    /// Sends each of the instances a `signal`, as `kill` would send one to a process.
    ///
    /// A guest's handler for it runs during its present or next call. If the guest neither handles, ignores nor blocks
    /// it, the guest stops with a trap of the kind [`TrapKind::Signal`].
    pub fn signal(&self, signal: c_int) -> Result<()> {
        if !(1..=64).contains(&signal) {
            return Err(Error::Usage("a signal is a number from 1 to 64"));
        }
        let live: Vec<_> = self.0.lock().all.iter().filter_map(Weak::upgrade).collect();
        live.iter().for_each(|lease| lease.signal(signal));
        Ok(())
    }

    pub(crate) fn attach(&self, lease: &Arc<Lease>) {
        let mut leases = self.0.lock();
        if leases.all.len() == leases.all.capacity() {
            leases.all.retain(|old| old.strong_count() != 0);
            let live = leases.all.len();
            leases.all.reserve(live);
        }
        leases.all.push(Arc::downgrade(lease));
        if leases.is_cancelled {
            lease.cancel();
        }
    }
}

impl std::fmt::Debug for Canceller {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Canceller")
    }
}
