//! Instances of a library, and the templates that make and recycle them.

use crate::guest::Context;
use crate::image::Image;
use crate::sandbox::{Sandbox, Setup, mapping_failed};
use crate::sys::lock;
use crate::thread::Thread;
use crate::{Config, Error, Guest, Module, Result, start};
use std::ptr::NonNull;
use std::sync::{Arc, Mutex};

/// How many dropped instances a template keeps, reset and ready.
const POOL_SIZE: usize = 64;

/// A library whose constructors have run, from which instances are cheap. Clones share everything.
///
/// Each instance starts as a copy of the initialised memory. If the constructors leave something
/// that memory cannot hold (a thread, an open file, a protected page, or a buffer, handle or
/// callback made by an import), they run again for each instance and each reset.
#[derive(Clone)]
pub struct Template(Arc<Shared>);

struct Shared {
    setup: Arc<Setup>,
    image: Option<Image>,
    pool: Mutex<Vec<Arc<Sandbox>>>,
}

impl Template {
    /// Runs the constructors of `module`, under the timeout and limits of `config`.
    pub fn new(module: &Module, config: &Config) -> Result<Self> {
        Instance::new(module, config).map(|instance| instance.template())
    }

    /// A new instance.
    pub fn instantiate(&self) -> Result<Instance> {
        let Shared { setup, image, pool } = &*self.0;
        let Some(image) = image else {
            return Ok(Instance::of(Owner::initialise(setup)?, self.clone()));
        };
        let pooled = lock(pool).pop();
        let sandbox = match pooled {
            Some(sandbox) => sandbox,
            None => {
                let mut sandbox = Sandbox::new(setup)?;
                image.restore(&mut sandbox)?;
                Arc::new(sandbox)
            }
        };
        let owner = Owner::new(start::first_thread(sandbox)?);
        owner.thread().restore(image.thread);
        Ok(Instance::of(owner, self.clone()))
    }

    /// Keeps a sandbox that has no threads left for the next instance, if it can be reset.
    fn recycle(&self, mut sandbox: Arc<Sandbox>) {
        let Shared { image, pool, .. } = &*self.0;
        let is_wanted = Arc::strong_count(&self.0) > 1 && lock(pool).len() < POOL_SIZE;
        if let (Some(image), true, Some(own)) = (image, is_wanted, Arc::get_mut(&mut sandbox))
            && own.clear().and_then(|()| image.restore(own)).is_ok()
        {
            // The last user's cancellers must not reach the next.
            own.control = Arc::default();
            lock(pool).push(sandbox);
        }
    }
}

/// Owns a thread that the host calls. The last owner in a sandbox ends the guest's own threads.
struct Owner(Context);

impl Owner {
    fn new(thread: Box<Thread>) -> Self {
        *lock(&thread.sandbox.owners) += 1;
        Self(Context { thread: NonNull::from(Box::leak(thread)), rsp: None })
    }

    fn initialise(setup: &Arc<Setup>) -> Result<Self> {
        let owner = Self::new(start::first_thread(Arc::new(Sandbox::new(setup)?))?);
        start::initialise(owner.thread())?;
        Ok(owner)
    }

    fn thread(&self) -> &Thread {
        // SAFETY: the pointer came from a box, which only `drop` frees.
        unsafe { self.0.thread.as_ref() }
    }
}

impl Drop for Owner {
    fn drop(&mut self) {
        // SAFETY: as in `thread`.
        let thread = unsafe { Box::from_raw(self.0.thread.as_ptr()) };
        let mut owners = lock(&thread.sandbox.owners);
        *owners -= 1;
        if *owners == 0 {
            drop(owners);
            thread.sandbox.stop_workers();
        } else {
            lock(&thread.sandbox.spares).push(thread.parked());
        }
    }
}

/// A library in a sandbox of its own. It dereferences to [`Guest`], which has the calls, and on
/// to [`crate::Cage`], which has the memory.
///
/// It can move between host threads. To call it from several at once, see [`Instance::share`].
/// Dropping it runs no guest code, so a guest's buffered output is lost unless it was flushed.
pub struct Instance {
    owner: Owner,
    /// Dropped after the owner.
    recycler: Recycler,
}

/// Hands a sandbox back to its template.
struct Recycler {
    template: Template,
    sandbox: Option<Arc<Sandbox>>,
}

// SAFETY: a thread that is not running has no tie to any host thread, and all that it shares with
// other instances is `Sync`.
unsafe impl Send for Instance {}

impl Instance {
    /// Loads `module` into a new sandbox and runs its constructors.
    /// For many instances, use a [`Template`].
    pub fn new(module: &Module, config: &Config) -> Result<Self> {
        if !module.is_library() {
            return Err(Error::NotALibrary);
        }
        let setup = Setup::new(module, config)?;
        let owner = Owner::initialise(&setup)?;
        let template =
            Template(Arc::new(Shared { image: Image::capture(owner.thread())?, setup, pool: Mutex::default() }));
        Ok(Self::of(owner, template))
    }

    fn of(owner: Owner, template: Template) -> Self {
        let sandbox = None;
        let recycler = Recycler { template, sandbox };
        Self { owner, recycler }
    }

    /// The template that makes more instances like this one was at first.
    pub fn template(&self) -> Template {
        self.recycler.template.clone()
    }

    /// Another way into the same sandbox, with a guest thread of its own, for another host thread.
    ///
    /// The instance becomes threaded. A library with a C library must be linked with `-pthread`.
    pub fn share(&mut self) -> Result<Self> {
        let thread = start::another_thread(self)?;
        Ok(Self::of(Owner::new(thread), self.template()))
    }

    /// Returns to the state after the constructors, and lifts any poison.
    ///
    /// The guest's threads end and its descriptors close. Buffers, handles and callbacks become
    /// void. Every other instance that shares the sandbox must have been dropped.
    pub fn reset(&mut self) -> Result<()> {
        const SHARED: Error = Error::Usage("an instance cannot be reset while it is shared");
        if *lock(&self.thread().sandbox.owners) != 1 {
            return Err(SHARED);
        }
        self.thread().sandbox.stop_workers();
        // SAFETY: `self` is exclusive, so the thread is not running and nothing borrows it.
        let thread = unsafe { self.owner.0.thread.as_mut() };
        // Until it is whole again, the sandbox must not run, even if a destructor panics.
        thread.fail(Error::Poisoned);
        let sandbox = Arc::get_mut(&mut thread.sandbox).ok_or(SHARED)?;
        sandbox.clear()?;
        if let Some(image) = &self.recycler.template.0.image {
            image.restore(sandbox)?;
            thread.restore(image.thread);
            thread.sandbox.control.revive();
            return Ok(());
        }
        let bounds = sandbox.cage.pages().bounds();
        sandbox.cage.pages().unmap(bounds).map_err(mapping_failed)?;
        sandbox.process = crate::linux::Process::new(&sandbox.setup);
        sandbox.control.revive();
        start::initialise(thread).inspect_err(|_| thread.fail(Error::Poisoned))
    }
}

impl Drop for Instance {
    fn drop(&mut self) {
        self.recycler.sandbox = Some(self.thread().sandbox.clone());
    }
}

impl Drop for Recycler {
    fn drop(&mut self) {
        if let Some(sandbox) = self.sandbox.take() {
            self.template.recycle(sandbox);
        }
    }
}

impl std::ops::Deref for Instance {
    type Target = Guest;

    #[inline(always)]
    fn deref(&self) -> &Guest {
        // SAFETY: the owner keeps the thread alive, and is the only way to it.
        unsafe { Guest::from_ref(&self.owner.0) }
    }
}

impl std::ops::DerefMut for Instance {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut Guest {
        // SAFETY: as in `deref`.
        unsafe { Guest::from_mut(&mut self.owner.0) }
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
