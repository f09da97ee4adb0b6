//! What Linux keeps for a process.

use super::file::{Directory, OpenFile, Table};
use super::grants::Grants;
use crate::core::os::Lock;
use crate::services::memory::PagedMemory;
use crate::services::supervisor::Supervisor;
use std::collections::BTreeMap;
use std::ffi::c_int;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;

/// The host's choices that the services carry out. All the instances of a configuration share them.
pub(crate) struct Policy {
    pub grants: Grants,
    pub max_descriptors: usize,
    pub max_memory: u64,
    pub max_threads: usize,
    pub stack_size: u64,
    pub trace: bool,
}

/// The kernel's `struct sigaction`: handler, flags, restorer and mask.
pub(crate) type SignalAction = [u64; 4];

/// The guest as a process.
pub(crate) struct Process {
    pub policy: Arc<Policy>,
    pub memory: Arc<PagedMemory>,
    pub supervisor: Arc<Supervisor>,
    /// A program's id, which is that of its first thread. A library has the host's.
    pub(in crate::services) id: Option<u32>,
    /// How many of the host's descriptors it keeps open.
    pub(in crate::services) charges: Arc<AtomicUsize>,
    pub(in crate::services) mutable: Lock<Mutable>,
}

/// All of a process that a reset replaces.
pub(crate) struct Mutable {
    pub state: ProcessState,
    pub descriptors: Table,
    /// The description that holds the POSIX locks on each file, by its device and inode.
    pub lock_holders: BTreeMap<(u64, u64), Arc<OpenFile>>,
    /// Native Client's mutexes and condition variables, by number. Each says whether it is a mutex.
    pub objects: BTreeMap<u32, (bool, Arc<std::sync::atomic::AtomicU32>)>,
    #[cfg_attr(not(feature = "nacl"), allow(dead_code))]
    pub objects_made: u32,
}

/// The part of a process that a snapshot can hold.
#[derive(Clone)]
pub(crate) struct ProcessState {
    pub(in crate::services) heap_end: u64,
    pub(in crate::services) directory: Directory,
    pub(in crate::services) umask: u32,
    pub(in crate::services) actions: BTreeMap<c_int, SignalAction>,
    /// Whether the guest has ever discarded pages that it could still write.
    pub(in crate::services) has_discarded: bool,
}

impl ProcessState {
    /// That of a new process, whose heap starts at `heap_end`.
    pub fn new(policy: &Policy, heap_end: u64) -> Self {
        let directory = policy.grants.working_directory.clone();
        Self { heap_end, directory, umask: 0o022, actions: BTreeMap::new(), has_discarded: false }
    }
}

impl Process {
    /// A process in this `state`, with the granted descriptors. A program has an `id` of its own.
    pub fn new(
        policy: Arc<Policy>,
        memory: Arc<PagedMemory>,
        supervisor: Arc<Supervisor>,
        state: ProcessState,
        id: Option<u32>,
    ) -> Self {
        let mutable = Lock::new(Mutable::new(&policy, state));
        Self { policy, memory, supervisor, id, charges: Arc::default(), mutable }
    }

    /// Whether the limit allows one more thread.
    pub fn has_room(&self) -> bool {
        self.supervisor.thread_count() < self.policy.max_threads
    }

    /// Closes all that the guest has opened, and returns to `state`.
    pub fn restore(&self, state: ProcessState) {
        let new = Mutable::new(&self.policy, state);
        let _dropped_after_the_lock = std::mem::replace(&mut *self.mutable.lock(), new);
    }

    /// The state, if the descriptors are still exactly the granted ones, and there are no mutexes.
    pub fn capture(&self) -> Option<ProcessState> {
        let (own, granted) = (self.mutable.lock(), &self.policy.grants.descriptors);
        let (first, added) = own.descriptors.split_at(granted.len());
        (first == granted && added.iter().all(Option::is_none) && own.objects.is_empty()).then(|| own.state.clone())
    }
}

impl Mutable {
    fn new(policy: &Policy, state: ProcessState) -> Self {
        let descriptors = policy.grants.descriptors.clone();
        Self { state, descriptors, lock_holders: BTreeMap::new(), objects: BTreeMap::new(), objects_made: 0 }
    }
}
