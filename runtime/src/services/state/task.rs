//! What Linux keeps for a thread, and how many threads all guests together may have.

use super::file::File;
use crate::core::memory::Memory;
use crate::core::os::{Lock, fork, threads};
use crate::services::supervisor::{Action, Info, Ward};
use rustix::process::{Resource, getrlimit};
use std::cell::Cell;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// What the services keep for each thread.
pub(crate) struct Task {
    pub ward: Arc<Ward>,
    state: Cell<TaskState>,
    /// The descriptor that a lone thread used last, which saves a lock if the next is the same.
    pub(in crate::services) last_file: Cell<Option<(u32, File)>>,
    /// The signal that has interrupted the present system call, and is to be acted on after it.
    pub(in crate::services) taken: Cell<Option<(Info, Action)>>,
    /// The mask that the handler of that signal returns to, if the call had set one of its own.
    pub(in crate::services) mask_to_restore: Cell<Option<u64>>,
}

/// The part of a thread that a snapshot can hold.
#[derive(Clone, Copy, Default)]
pub(crate) struct TaskState {
    pub(in crate::services) id: u32,
    /// Where the C library keeps the id. That word is cleared and woken when the thread exits.
    pub(in crate::services) id_address: u64,
    /// The head of the list of robust mutexes that it holds.
    pub(in crate::services) robust_list: u64,
    pub(in crate::services) blocked: u64,
    pub(in crate::services) alternate_stack: AlternateStack,
    pub(in crate::services) name: [u8; 16],
}

/// `stack_t`: where a thread's signal handlers may run. It has no size if there is none.
#[derive(Clone, Copy, Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(crate) struct AlternateStack {
    pub start: u64,
    pub flags: u64,
    pub size: u64,
}

impl AlternateStack {
    /// The flag that takes the stack away while a handler runs.
    pub const AUTO_DISARM: i32 = 1 << 31;

    /// Whether a thread with this stack pointer is running on it.
    pub fn holds(&self, rsp: u64) -> bool {
        self.flags as i32 & Self::AUTO_DISARM == 0
            && u64::from(rsp as u32).wrapping_sub(self.start).wrapping_sub(1) < self.size
    }

    /// What `sigaltstack` tells a thread with this stack pointer.
    pub fn as_seen_from(self, rsp: u64) -> Self {
        let state = if self.size == 0 { libc::SS_DISABLE } else { libc::SS_ONSTACK * i32::from(self.holds(rsp)) };
        Self { flags: self.flags | state as u64, ..self }
    }
}

impl TaskState {
    /// That of a new thread.
    pub fn new() -> Self {
        Self::with_id(fresh_id())
    }

    pub fn with_id(id: u32) -> Self {
        Self { id, ..Self::default() }
    }
}

impl Task {
    pub fn new(ward: Arc<Ward>, state: TaskState) -> Self {
        ward.publish(state.id, state.blocked);
        let (last_file, taken, mask_to_restore) = Default::default();
        Self { ward, state: state.into(), last_file, taken, mask_to_restore }
    }

    pub fn state(&self) -> TaskState {
        self.state.get()
    }

    pub(in crate::services) fn change(&self, change: impl FnOnce(&mut TaskState)) {
        let mut state = self.state.get();
        change(&mut state);
        self.ward.publish(state.id, state.blocked);
        self.state.set(state);
    }

    /// Returns to `state`, and lets go of any file or signal.
    pub fn restore(&self, state: TaskState) {
        self.change(|own| *own = state);
        self.forget_file();
        self.taken.set(None);
        self.mask_to_restore.set(None);
        self.ward.await_signals(0);
    }

    /// Lets go of the last file, which another thread is about to be able to close.
    pub fn forget_file(&self) {
        self.last_file.set(None);
    }

    /// Gives a thread that is a copy of another its own id, as `fork` does for the C library. Mutexes in shared memory
    /// know their owner by it.
    pub fn renumber(&self, memory: &Memory) {
        let (old, id) = (self.state.get(), fresh_id());
        self.change(|state| state.id = id);
        if old.id_address != 0 && memory.read::<u32>(old.id_address).is_ok_and(|kept| kept == old.id) {
            // The guest can only have made the word read-only to spite itself.
            let _ = memory.write(old.id_address, &id);
        }
    }
}

/// A thread id that no other thread of the process has, nor any native thread of the system.
///
/// Linux's ids are below 2²², and a thread's clock has room for 28 bits of one. Each process counts through the ids between
/// from a random start, so that those of two processes differ too, but for a chance of one in 260 million.
fn fresh_id() -> u32 {
    const FIRST: u32 = 1 << 22;
    static NEXT: Lock<Option<(u32, u32)>> = Lock::new(None);
    let seed = || {
        let mut bytes = std::process::id().to_le_bytes();
        let _ = rustix::rand::getrandom(&mut bytes, rustix::rand::GetRandomFlags::INSECURE);
        u32::from_le_bytes(bytes)
    };
    let mut next = NEXT.lock();
    let count = next.filter(|&(generation, _)| generation == fork::generation()).map_or_else(seed, |(_, count)| count);
    let count = count % ((1 << 28) - FIRST);
    *next = Some((fork::generation(), count + 1));
    FIRST + count
}

/// The right to one host thread. All guests together get half of what the tightest limit on the process allows.
pub(crate) struct ThreadPermit(());

static PERMITS: AtomicUsize = AtomicUsize::new(0);

impl ThreadPermit {
    /// Fails if the host needs the rest, unless it `leaves_reserve` for no host.
    pub fn new(leaves_reserve: bool) -> Option<Self> {
        let (count, permit) = (PERMITS.fetch_add(1, Relaxed), Self(()));
        let own_limit = || getrlimit(Resource::Nproc).current.unwrap_or(u64::MAX);
        (!leaves_reserve || (count as u64) < own_limit().min(system_limit()) / 2).then_some(permit)
    }
}

impl Drop for ThreadPermit {
    fn drop(&mut self) {
        PERMITS.fetch_sub(1, Relaxed);
    }
}

/// The least of the kernel's limits on threads, and of those of the process's control groups. It is read once a second.
fn system_limit() -> u64 {
    static LIMIT: Lock<Option<(Instant, u64)>> = Lock::new(None);
    let read = || {
        let groups = std::fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
        // A line names its controllers and its group. That of version 2 names none.
        let groups = groups.lines().filter_map(|line| line.split_once(':')?.1.split_once(":/"));
        let groups = groups.filter(|(controller, _)| ["", "pids"].contains(controller));
        let files = groups.flat_map(|(controller, group)| {
            let root = Path::new("/sys/fs/cgroup").join(controller);
            Path::new(group).ancestors().map(move |group| root.join(group).join("pids.max"))
        });
        let files = files.chain(["threads-max", "pid_max"].map(|name| Path::new("/proc/sys/kernel").join(name)));
        files.filter_map(|file| std::fs::read_to_string(file).ok()?.trim().parse().ok()).min().unwrap_or(u64::MAX)
    };
    let mut limit = LIMIT.lock();
    let fresh = limit.filter(|(time, _)| time.elapsed() < Duration::from_secs(1));
    limit.insert(fresh.unwrap_or_else(|| (Instant::now(), threads::uncancellable(read)))).1
}
