//! What the API keeps for each guest thread and each sandbox, and how it answers the core for them.

use super::cage::{Cage, CodeTable, Origin};
use super::canceller::{Canceller, Lease};
use super::layout::Layout;
use super::module::Module;
use super::strand::Strand;
use super::witness::Witness;
use crate::core::crossing::Registers;
use crate::core::os::Lock;
use crate::core::os::fork::Pass;
use crate::core::sandbox::Preference;
use crate::core::sandbox::{Ending, Function, Host, Imports, Owned, Parked, Sandbox, Thread};
use crate::core::stopping::Control;
#[cfg(feature = "diagnostics")]
use crate::diagnostics::Descriptions;
use crate::error::{Error, Fault, Result};
use crate::services::memory::census::{self, Need};
use crate::services::memory::{Limits, PagedMemory, mapping_failed};
use crate::services::supervisor::Supervisor;
use crate::services::{self, Call, Embedder, Outcome, Policy, Process, ProcessImage, Task, TaskState, ThreadPermit};
use corosensei::stack::DefaultStack;
use std::any::{Any, TypeId};
use std::cell::Cell;
use std::ffi::OsString;
use std::sync::Arc;
use std::time::Duration;

/// An import or a callback.
#[derive(Clone)]
pub(crate) struct HostFunction {
    pub function: Function<Local>,
    /// The type of the matching `Func`, unless the function is raw.
    pub signature: Option<TypeId>,
}

/// Takes each line of the trace.
pub(crate) type Tracer = Arc<dyn Fn(&str) + Send + Sync>;

/// A module and a configuration, with the imports and grants resolved.
pub(crate) struct Setup {
    pub module: Module,
    pub layout: Layout,
    pub preference: Preference,
    pub timeout: Option<Duration>,
    pub limits: Limits,
    pub policy: Arc<Policy>,
    /// The process that a guest starts as.
    pub first_process: ProcessImage,
    pub tracer: Option<Tracer>,
    pub imports: Box<[HostFunction]>,
    /// The same, as the core calls them.
    pub import_table: Arc<Imports<Local>>,
    pub arguments: Vec<OsString>,
    /// Each variable, as `NAME=VALUE`.
    pub environment: Vec<OsString>,
    pub canceller: Option<Canceller>,
    pub max_handles: usize,
    pub guarded_size: u64,
}

/// An instance's callbacks. Their slots follow those of its imports.
pub(crate) struct Callbacks {
    pub table: Lock<CodeTable<HostFunction>>,
    /// Its threads must hear of each revocation.
    pub control: Arc<Control>,
}

/// What the threads of an instance share.
pub(crate) struct Shared {
    pub setup: Arc<Setup>,
    pub cage: Cage,
    pub process: Process,
    pub callbacks: Arc<Callbacks>,
    pub tenancy: Lock<Tenancy>,
    #[cfg(feature = "diagnostics")]
    pub descriptions: Arc<Descriptions>,
}

/// What belongs to the host's present use of a sandbox.
#[derive(Default)]
pub(crate) struct Tenancy {
    /// The host's own state.
    pub data: Option<Arc<dyn Any + Send + Sync>>,
    /// How many instances share the sandbox, besides one.
    pub other_owners: usize,
    /// The threads of dropped instances, for the next that shares this sandbox.
    pub spares: Vec<(Parked, TaskState)>,
    pub lease: Option<Arc<Lease>>,
}

impl Shared {
    /// The import or live callback in the slot with this number.
    pub fn host_function(&self, index: u32) -> Option<HostFunction> {
        match index.checked_sub(self.setup.imports.len() as u32) {
            None => Some(self.setup.imports[index as usize].clone()),
            Some(index) => self.callbacks.table.lock().get(index),
        }
    }

    /// Lets `canceller` stop the sandbox, until its instance is dropped.
    pub fn attach(&self, canceller: &Canceller) {
        let lease = self.tenancy.lock().lease.get_or_insert_with(|| Lease::new(&self.process.supervisor)).clone();
        canceller.attach(&lease);
    }

    /// Whether the host has left anything here that a snapshot cannot hold.
    pub fn has_host_objects(&self) -> bool {
        self.tenancy.lock().data.is_some() || self.cage.has_host_objects()
    }

    /// Whether the host has made buffers or callbacks here.
    pub fn has_host_allocations(&self) -> bool {
        self.callbacks.table.lock().is_used() || self.cage.heap_image().is_some()
    }

    /// Forgets the host's buffers, handles, callbacks and data, and the threads that it shared the sandbox through.
    pub fn clear_host_state(&self) {
        self.cage.clear_host_state();
        // One pass serves both locks. The host's destructors run once it is gone.
        let (pass, mut tenancy) = (Pass::new(), self.tenancy.lock());
        tenancy.spares.clear();
        let _objects = (tenancy.data.take(), self.callbacks.table.lock().take_all());
        drop((tenancy, pass));
    }
}

/// What the API keeps for a guest thread.
pub(crate) struct Local {
    pub shared: Arc<Shared>,
    pub task: Task,
    pub capture: Cell<Capture>,
    /// The innermost asynchronous call, while it is running the guest.
    pub strand: Cell<Option<Strand>>,
    /// The stack of the last asynchronous call, for the next.
    pub stack: Cell<Option<DefaultStack>>,
    pub thrown: Cell<Option<Box<Thrown>>>,
}

/// An error on its way to the host's call, and the origin that the cage had when it was thrown.
pub(crate) struct Thrown(pub Error, pub Origin);

/// Whether the next thread that the guest makes is handed to the host instead of being started.
#[derive(Default)]
pub(crate) enum Capture {
    #[default]
    Off,
    Waiting,
    Caught(Box<(Owned<Local>, Registers)>),
}

impl Local {
    /// The first thread of a new, empty sandbox. A program's has the `id` of its process.
    pub fn first_thread(setup: &Arc<Setup>, id: Option<u32>) -> Result<Owned<Self>> {
        let (code, witness) = (&setup.module.0.code, Witness::new(&setup.module));
        let new = || Sandbox::new(code, setup.preference, Box::new(witness.clone()), services::watchdog::summon);
        let sandbox = census::make_cage(new)?;
        let memory = Arc::new(
            PagedMemory::new(sandbox.memory.clone(), code.constants.clone(), setup.limits)
                .with_low_data(code.low_data.clone()),
        );
        let supervisor = Arc::new(Supervisor::new(sandbox.control.clone(), setup.timeout));
        let table = CodeTable::new(setup.module.target().slot_count() as usize - setup.imports.len());
        let shared = Arc::new(Shared {
            setup: setup.clone(),
            cage: Cage::around(memory.clone(), setup.layout.arena.clone(), setup.max_handles, setup.guarded_size)
                .of_module(setup.module.0.origin),
            process: Process::new(
                setup.policy.clone(),
                memory,
                supervisor,
                witness.last_words,
                setup.first_process.settings.clone(),
                id,
            ),
            callbacks: Arc::new(Callbacks { table: Lock::new(table), control: sandbox.control.clone() }),
            tenancy: Lock::default(),
            #[cfg(feature = "diagnostics")]
            descriptions: witness.descriptions,
        });
        let local = |thread: &Thread| Self::new(shared, thread, TaskState::with_id(id.unwrap_or(0)), false);
        Ok(Owned::first(sandbox, setup.import_table.clone(), local))
    }

    /// Another thread beside `own`, which is the one that this belongs to.
    pub fn another_thread(
        &self,
        own: &Thread,
        parked: Parked,
        state: TaskState,
        is_worker: bool,
    ) -> Result<Owned<Self>> {
        self.task.forget_file();
        let Shared { setup, process, .. } = &*self.shared;
        let local = |thread: &Thread| Self::new(self.shared.clone(), thread, state, is_worker);
        let thread = Owned::beside(own, setup.import_table.clone(), parked, is_worker, local)?;
        // Two threads may each have seen room for one more.
        let is_within_limit = process.supervisor.thread_count() <= setup.policy.max_threads;
        is_within_limit.then_some(thread).ok_or(Error::Limit("threads"))
    }

    fn new(shared: Arc<Shared>, thread: &Thread, state: TaskState, is_worker: bool) -> Self {
        let ward = shared.process.supervisor.add_thread(thread.status(), is_worker);
        Self {
            shared,
            task: Task::new(ward, state),
            capture: Cell::default(),
            strand: Cell::default(),
            stack: Cell::default(),
            thrown: Cell::default(),
        }
    }

    /// Makes the sandbox this `process`, and its only thread this `task`.
    pub fn restore(&self, process: &ProcessImage, task: TaskState) -> Result<()> {
        self.task.restore(task);
        // One pass serves all these locks.
        let _pass = Pass::new();
        self.shared.process.last_words.lock().clear();
        self.shared.process.supervisor.reset(&self.task.ward, &process.actions);
        process.restore(&self.shared.process)
    }

    /// Tells other processes that the owner has died of each robust mutex that the thread holds in shared memory.
    pub fn release_shared_mutexes(&self) {
        if self.memory().data.is_sharing() {
            services::abandon_mutexes(self.memory(), &self.task.state());
        }
    }

    /// Takes the asynchronous call that is running the guest's `thread`, if that may be suspended here.
    pub fn take_strand(&self, thread: &Thread) -> Option<Strand> {
        let mut strand = self.strand.take();
        let taken = strand.take_if(|strand| strand.depth == thread.depth());
        self.strand.set(strand);
        taken
    }

    pub fn memory(&self) -> &PagedMemory {
        &self.shared.process.memory
    }

    #[inline(always)]
    fn call<'a>(&'a self, thread: &'a Thread, registers: &'a Registers) -> Call<'a> {
        Call { thread, registers, process: &self.shared.process, task: &self.task, embedder: self }
    }
}

impl Drop for Local {
    fn drop(&mut self) {
        self.release_shared_mutexes();
        self.shared.process.supervisor.remove_thread(&self.task.ward);
    }
}

impl Host for Local {
    #[inline(always)]
    fn syscall(&self, thread: &Thread, registers: &mut Registers) {
        match services::serve(&self.call(thread, registers)) {
            Outcome::Result(result) => registers.rax = result,
            Outcome::Diverted(next) => *registers = *next,
        }
    }

    fn interrupted(&self, thread: &Thread, registers: &mut Registers, fault: Option<Fault>) {
        *registers = self.call(thread, registers).interrupted(fault);
    }

    #[inline(always)]
    fn supervise<T>(&self, work: impl FnOnce() -> T) -> Result<T> {
        self.shared.process.supervisor.supervise(&self.task.ward, work)
    }

    fn cpuid(&self, leaf: u32, subleaf: u32) -> [u32; 4] {
        services::cpuid::query(leaf, subleaf, self.shared.setup.module.0.code.proof.verified.state().avx512)
    }

    fn callback(&self, index: u32) -> Option<Function<Self>> {
        self.shared.host_function(index).map(|found| found.function)
    }

    fn forked(&self, thread: &Thread) {
        // This query also stops a sandbox whose other threads stayed in the parent.
        if !thread.sandbox.control.is_stopped() {
            self.task.renumber(thread.memory());
        }
    }
}

impl Embedder for Local {
    fn end_slice(&self, thread: &Thread) {
        let (supervisor, ward) = (&self.shared.process.supervisor, &self.task.ward);
        let Some(mut strand) = self.take_strand(thread) else {
            // Another try may find that the synchronous host function has returned.
            return supervisor.start_slice(ward).unwrap_or_else(|error| thread.fail(error));
        };
        thread.as_host(|| {
            strand.waker.wake_by_ref();
            strand.suspend(supervisor, ward).unwrap_or_else(|error| thread.fail(error));
        });
        self.strand.set(Some(strand));
    }

    fn trace(&self, thread: &Thread, line: &str) -> bool {
        self.shared.setup.tracer.as_ref().map(|tracer| thread.as_host(|| tracer(line))).is_some()
    }

    fn spawn(&self, parent: &Thread, parked: Parked, state: TaskState, registers: Registers) -> Result<()> {
        match self.capture.take() {
            Capture::Waiting => {
                let thread = self.another_thread(parent, parked, state, false)?;
                self.capture.set(Capture::Caught(Box::new((thread, registers))));
                Ok(())
            }
            other => {
                self.capture.set(other);
                let leaves_reserve = self.shared.setup.limits.leaves_reserve;
                let permit = ThreadPermit::new(leaves_reserve).ok_or(Error::Limit("threads"))?;
                if leaves_reserve {
                    // A stack and a signal stack, each with a guard, and what the allocator maps for a thread.
                    census::take_mappings(6, Need::Thread).map_err(mapping_failed)?;
                }
                let mut worker = self.another_thread(parent, parked, state, true)?;
                self.shared.process.workers.start(move || {
                    if let Err(error) = worker.run(registers, Ending::AwaitsExit, || {}) {
                        worker.thread().fail(error);
                    }
                    drop((worker, permit));
                })
            }
        }
    }
}
