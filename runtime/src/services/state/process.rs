//! What Linux keeps for a process.

use super::file::{Descriptor, Directory, File};
use super::grants::Grants;
use super::host_file::{Charge, HostFile};
use super::memory_file::{MemoryFile, MemoryFiles};
use crate::core::os::{Lock, threads};
use crate::services::memory::PagedMemory;
use crate::services::supervisor::Supervisor;
use crate::services::workers::Workers;
use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, AtomicUsize, Ordering::Relaxed};

/// What the services must know of a module and of the host's choices. All the instances of a configuration share it.
pub(crate) struct Policy {
    pub max_descriptors: usize,
    pub max_memory: u64,
    pub max_threads: usize,
    /// The first thread's stack.
    pub stack: Range<u64>,
    /// The part of the module's writable data that its file gives values to.
    pub initialised: Range<u64>,
    pub trace: bool,
    /// Where the module wants its signal handlers to be entered, if not at their own addresses.
    pub handler_entry: Option<u32>,
    /// The absolute path that `/proc/self/exe` leads to, if there is such a link.
    pub executable: Option<Vec<u8>>,
}

/// The guest as a process.
pub(crate) struct Process {
    pub policy: Arc<Policy>,
    pub memory: Arc<PagedMemory>,
    pub supervisor: Arc<Supervisor>,
    pub workers: Workers,
    /// The end of what the guest has written to its standard error, for a trap to carry.
    pub last_words: Arc<Lock<Vec<u8>>>,
    pub(in crate::services) files: Arc<MemoryFiles>,
    /// A program's id, which is that of its first thread. A library has the host's.
    pub(in crate::services) id: Option<u32>,
    /// How many of the host's descriptors it keeps open.
    charges: Arc<AtomicUsize>,
    pub(in crate::services) mutable: Lock<Mutable>,
}

/// The part of a process that a reset replaces.
pub(crate) struct Mutable {
    pub settings: Settings,
    pub directory: Directory,
    pub descriptors: Vec<Option<Descriptor>>,
    /// The files in which the host collects output, by the descriptor that each was given as.
    pub captures: BTreeMap<u16, Arc<MemoryFile>>,
    /// The files in memory that are mapped, and where. They stay charged for as long.
    pub mapped_files: Vec<(Range<u64>, Arc<MemoryFile>)>,
    /// The description that holds the POSIX locks on each file, by its device and inode.
    pub lock_holders: BTreeMap<(u64, u64), Arc<HostFile>>,
    /// Native Client's mutexes and condition variables, by number. Each says whether it is a mutex.
    pub objects: BTreeMap<u32, (bool, Arc<AtomicU32>)>,
    #[cfg_attr(not(feature = "nacl"), allow(dead_code))]
    pub objects_made: u32,
    /// The last call that asked for something which no sandbox has, and why it was refused.
    pub refusal: Option<(&'static str, &'static str)>,
}

/// The part of a process that is copied as it is.
#[derive(Clone)]
pub(crate) struct Settings {
    pub(in crate::services) grants: Arc<Grants>,
    pub(in crate::services) heap_end: u64,
    /// Until the guest sets one, it has the host's.
    pub(in crate::services) umask: Option<u32>,
    pub(in crate::services) limits: Rlimits,
    /// Whether the guest has ever discarded pages that it could still write.
    pub(in crate::services) has_discarded: bool,
}

/// The resource limits that the guest may lower. Each has a soft and a hard value.
#[derive(Clone, Copy)]
pub(in crate::services) struct Rlimits {
    pub descriptors: [u64; 2],
    pub data: [u64; 2],
    pub stack: [u64; 2],
    pub threads: [u64; 2],
}

impl Settings {
    /// Those of a new process, whose heap starts at `heap_end`.
    pub fn new(policy: &Policy, grants: Grants, heap_end: u64) -> Self {
        let limits = Rlimits {
            descriptors: [policy.max_descriptors as u64; 2],
            data: [policy.max_memory; 2],
            stack: [policy.stack.end - policy.stack.start; 2],
            threads: [policy.max_threads as u64; 2],
        };
        Self { grants: grants.into(), heap_end, umask: None, limits, has_discarded: false }
    }
}

impl Process {
    /// A process with these `settings`, and nothing open. A program has an `id` of its own.
    pub fn new(
        policy: Arc<Policy>,
        memory: Arc<PagedMemory>,
        supervisor: Arc<Supervisor>,
        last_words: Arc<Lock<Vec<u8>>>,
        settings: Settings,
        id: Option<u32>,
    ) -> Self {
        let (files, mutable) = (Arc::new(MemoryFiles::new(memory.clone())), Lock::new(Mutable::new(settings)));
        let workers = Workers::new(supervisor.control.clone());
        Self { policy, memory, supervisor, workers, last_words, files, id, charges: Arc::default(), mutable }
    }

    /// See [`Mutable::refusal`].
    pub fn refusal(&self) -> Option<(&'static str, &'static str)> {
        self.mutable.lock().refusal
    }

    /// Whether the limit allows one more thread.
    pub fn has_room(&self) -> bool {
        self.supervisor.thread_count() < self.policy.max_threads
    }

    /// Counts a descriptor of the host's that the guest is to keep, if its limit allows one more.
    pub(in crate::services) fn charge(&self) -> Option<Charge> {
        Charge::new(&self.charges, self.policy.max_descriptors)
    }
}

impl Mutable {
    pub(super) fn new(settings: Settings) -> Self {
        let (descriptors, captures, mapped_files, lock_holders, objects, refusal) = Default::default();
        let directory = settings.grants.working_directory.clone();
        Self {
            settings,
            directory,
            descriptors,
            captures,
            mapped_files,
            lock_holders,
            objects,
            objects_made: 0,
            refusal,
        }
    }

    /// Whether dropping it may close anything.
    pub(super) fn has_files(&self) -> bool {
        let has_others = !(self.captures.is_empty() && self.mapped_files.is_empty() && self.lock_holders.is_empty());
        has_others || !self.descriptors.is_empty() || matches!(self.directory, Directory::Open(File::Memory(_)))
    }

    /// The entry for the descriptor `number`, growing the table to hold it.
    pub fn entry(&mut self, number: usize) -> &mut Option<Descriptor> {
        self.descriptors.resize(self.descriptors.len().max(number + 1), None);
        &mut self.descriptors[number]
    }
}

/// The host's umask as it was last seen, or as it is now if that is `wanted` and can be read.
///
/// The system call could only tell by changing it for the whole process.
pub(crate) fn host_umask(is_wanted: bool) -> u32 {
    static LAST: AtomicU32 = AtomicU32::new(u32::MAX);
    let read = || {
        let status = std::fs::read("/proc/self/status").ok()?;
        let line = status.split(|&byte| byte == b'\n').find_map(|line| line.strip_prefix(b"Umask:\t"))?;
        u32::from_str_radix(str::from_utf8(line).ok()?, 8).ok()
    };
    let last = Some(LAST.load(Relaxed)).filter(|&last| last != u32::MAX);
    let mask = last.filter(|_| !is_wanted).or_else(|| threads::uncancellable(read)).or(last).unwrap_or(0o022);
    LAST.store(mask, Relaxed);
    mask
}
