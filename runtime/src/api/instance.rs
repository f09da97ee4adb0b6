//! Instances of a library, and the templates that make and recycle them.

use super::added::AddedImage;
use super::config::Config;
use super::guest::Guest;
use super::local::{Local, Setup};
use super::module::Module;
use super::snapshot::Snapshot;
use super::start;
use crate::core::os::Lock;
use crate::core::sandbox::Owned;
use crate::error::{Error, Result};
use crate::services::memory::mapping_failed;
use std::sync::Arc;

/// How many dropped instances a template keeps, reset and ready.
const POOL_SIZE: usize = 64;

/// A library whose constructors have run, from which instances are cheap. Clones share everything.
///
/// Each instance starts as a copy of the initialised one. If the constructors leave something that cannot be copied
/// (see [`Instance::snapshot`]), or a buffer or callback that an import made, they run again for each instance and
/// each reset.
#[derive(Clone)]
pub struct Template(Arc<Stock>);

struct Stock {
    setup: Arc<Setup>,
    snapshot: Option<Snapshot>,
    pool: Lock<Vec<Owned<Local>>>,
}

impl Template {
    /// Runs the constructors of `module`, under the timeout and limits of `config`.
    pub fn new(module: &Module, config: &Config) -> Result<Self> {
        Instance::new(module, config).map(|instance| instance.template())
    }

    /// A new instance.
    pub fn instantiate(&self) -> Result<Instance> {
        let Stock { setup, snapshot, pool } = &*self.0;
        let Some(snapshot) = snapshot else { return Instance::construct(setup, Some(self.clone())) };
        let pooled = pool.lock().pop();
        let restore = |mut new| snapshot.restore(&mut new).map(|()| new);
        let thread = pooled.map_or_else(|| Local::first_thread(setup, None).and_then(restore), Ok)?;
        // A thread from the pool may have waited there since before a `fork`.
        thread.host().task.renumber(thread.thread().memory());
        setup.canceller.iter().for_each(|canceller| thread.host().shared.attach(canceller));
        Ok(Instance { thread: Some(thread), template: Some(self.clone()), is_half_reset: false })
    }

    /// Keeps the last `thread` of a sandbox for the next instance, if that can be reset.
    fn recycle(&self, mut thread: Owned<Local>) {
        let Stock { snapshot, pool, .. } = &*self.0;
        let is_wanted = Arc::strong_count(&self.0) > 1 && pool.lock().len() < POOL_SIZE;
        if let (Some(snapshot), true) = (snapshot, is_wanted)
            && clear(&mut thread).and_then(|()| snapshot.restore(&mut thread)).is_ok()
        {
            pool.lock().push(thread);
        }
    }
}

/// Ends the other threads of a sandbox, and forgets all that the host has put there. It stays stopped.
fn clear(thread: &mut Owned<Local>) -> Result<()> {
    if thread.thread().is_threaded() {
        thread.host().shared.process.workers.join(true);
        let memory = thread.host().memory();
        if memory.data.is_sharing() && thread.thread().sandbox.control.is_alone() {
            thread.thread().fail(Error::Poisoned);
            thread.host().release_shared_mutexes();
            memory.pages().unmap_all().map_err(mapping_failed)?;
        }
    }
    thread.isolate()?;
    thread.host().shared.clear_host_state();
    Ok(())
}

/// A library in a sandbox of its own. It dereferences to [`Guest`], which has the calls, and on
/// to [`crate::Cage`], which has the memory.
///
/// It can move between host threads. To call it from several at once, see [`Instance::share`].
/// Dropping it runs no guest code, so the guest must first flush any unfinished line or file that it is writing.
pub struct Instance {
    /// Absent only while the instance is being dropped.
    thread: Option<Owned<Local>>,
    /// Absent only while the first constructors run.
    template: Option<Template>,
    /// Whether the last reset failed, which may have left anything.
    is_half_reset: bool,
}

impl Instance {
    /// Loads `module` into a new sandbox and runs its constructors.
    /// For many instances, use a [`Template`].
    pub fn new(module: &Module, config: &Config) -> Result<Self> {
        if !module.is_library() {
            return Err(Error::NotALibrary);
        }
        let setup = config.set_up(module)?;
        let mut instance = Self::construct(&setup, None)?;
        let snapshot = match (!instance.shared().has_host_allocations()).then(|| Snapshot::capture(&instance.0, true)) {
            None | Some(Err(Error::Uncopyable(_))) => None,
            Some(snapshot) => Some(snapshot?),
        };
        instance.template = Some(Template(Arc::new(Stock { setup, snapshot, pool: Lock::default() })));
        Ok(instance)
    }

    /// Loads the module into a new sandbox, and runs its constructors.
    fn construct(setup: &Arc<Setup>, template: Option<Template>) -> Result<Self> {
        let mut instance = Self { thread: Some(Local::first_thread(setup, None)?), template, is_half_reset: false };
        start::load(instance.owned())?;
        setup.canceller.iter().for_each(|canceller| instance.shared().attach(canceller));
        start::construct(instance.owned()).map(|()| instance)
    }

    #[inline(always)]
    fn owned(&mut self) -> &mut Owned<Local> {
        self.thread.as_mut().expect("the instance has its thread")
    }

    /// The template that makes more instances like this one was at first.
    pub fn template(&self) -> Template {
        self.template.clone().expect("the constructors have run")
    }

    /// A template whose instances start, and are reset to, where this one is now.
    ///
    /// They get copies of its memory and added code, the host's buffers and callbacks, its grants, its files in memory and the files
    /// that it is reading. It fails with [`Error::Uncopyable`] if there is a second thread, a shared mapping, a timer, a
    /// lock, a pipe, a host's file that is being written, or a handle or data of the host's.
    pub fn snapshot(&mut self) -> Result<Template> {
        self.thread().outcome()?;
        let (setup, snapshot) = (self.shared().setup.clone(), Some(Snapshot::capture(&self.0, false)?));
        Ok(Template(Arc::new(Stock { setup, snapshot, pool: Lock::default() })))
    }

    /// Another way into the same sandbox, with a guest thread of its own, for another host thread.
    ///
    /// The instance becomes threaded. A library with a C library must be linked with `-pthread`.
    pub fn share(&mut self) -> Result<Self> {
        let thread = start::another_thread(self)?;
        self.shared().tenancy.lock().other_owners += 1;
        Ok(Self { thread: Some(thread), template: self.template.clone(), is_half_reset: false })
    }

    /// Lifts any poison, but unlike [`Instance::reset`] keeps the memory, added code, descriptors and callbacks.
    ///
    /// That is as safe for the host as any call. But the guest is as its trap left it, perhaps with a lock held, and its
    /// other threads have ended. It fails if the sandbox is shared, or has shared a mapping of a file.
    pub fn recover(&mut self) -> Result<()> {
        if !self.is_poisoned() {
            return Ok(());
        } else if self.shared().tenancy.lock().other_owners != 0 {
            return Err(Error::Usage("an instance cannot recover while it is shared"));
        } else if self.is_half_reset {
            return Err(Error::Poisoned);
        }
        let thread = self.owned();
        thread.host().shared.process.workers.join(true);
        thread.isolate()?;
        thread.host().thrown.take();
        thread.host().task.restore(thread.host().task.state());
        let parked = thread.thread().parked();
        thread.revive(parked)
    }

    /// Returns to the state that its template gives, and lifts any poison.
    ///
    /// The guest's threads end and its descriptors close. Buffers, handles and callbacks become
    /// void, and code that was added since is removed. Every other instance that shares the sandbox must have been dropped.
    pub fn reset(&mut self) -> Result<()> {
        self.reset_keeping(0)
    }

    /// Like [`Instance::reset`], but zeroes pages instead of giving them back, which saves the next use its page faults.
    ///
    /// It keeps those in the first `bytes` of the guest's `brk` heap, and at most as much again of its other memory.
    /// Neither is more than `max_memory`, and they count against no limit while they are unused. It keeps nothing if the
    /// constructors must run again, or if the guest has unmapped or protected pages that it started with.
    pub fn reset_keeping(&mut self, bytes: u64) -> Result<()> {
        if self.is_threaded() && self.shared().tenancy.lock().other_owners != 0 {
            return Err(Error::Usage("an instance cannot be reset while it is shared"));
        }
        self.is_half_reset = true;
        self.start_afresh(bytes).inspect(|()| self.is_half_reset = false)
    }

    fn start_afresh(&mut self, kept: u64) -> Result<()> {
        let (Some(thread), Some(template)) = (&mut self.thread, &self.template) else { return Err(Error::Poisoned) };
        clear(thread)?;
        if let Some(snapshot) = &template.0.snapshot {
            snapshot.restore_keeping(thread, kept)?;
            thread.host().task.renumber(thread.thread().memory());
            return Ok(());
        }
        thread.host().memory().pages().unmap_all().map_err(mapping_failed)?;
        AddedImage::default().restore(thread)?;
        start::load(thread)?;
        start::construct(thread).inspect_err(|_| thread.thread().fail(Error::Poisoned))
    }
}

/// The last instance of a sandbox ends the guest's own threads.
impl Drop for Instance {
    fn drop(&mut self) {
        let Some(thread) = self.thread.take() else { return };
        let shared = thread.host().shared.clone();
        let mut tenancy = shared.tenancy.lock();
        if tenancy.other_owners != 0 {
            tenancy.spares.push((thread.thread().parked(), thread.host().task.state()));
            // The thread must be gone before the last instance can find itself alone.
            drop(thread);
            tenancy.other_owners -= 1;
            return;
        }
        let lease = tenancy.lease.take();
        drop(tenancy);
        lease.inspect(|lease| lease.end());
        if thread.thread().is_threaded() {
            shared.process.workers.join(true);
        }
        match &self.template {
            Some(template) => template.recycle(thread),
            None => drop(thread),
        }
    }
}

impl std::ops::Deref for Instance {
    type Target = Guest;

    #[inline(always)]
    fn deref(&self) -> &Guest {
        Guest::from_ref(self.thread.as_ref().expect("the instance has its thread"))
    }
}

impl std::ops::DerefMut for Instance {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut Guest {
        Guest::from_mut(self.owned())
    }
}

impl std::fmt::Debug for Instance {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Instance(at {:#x})", self.base())
    }
}

impl std::fmt::Debug for Template {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Template({:?})", self.0.setup.module)
    }
}
