//! What the API keeps for each guest thread and each sandbox, and how it answers the core for them.

use super::cage::{Cage, CodeTable};
use super::canceller::{Canceller, Lease};
use super::layout::Layout;
use super::module::{Module, Preference};
use crate::core::crossing::Registers;
use crate::core::os::Lock;
use crate::core::os::fork::Pass;
use crate::core::sandbox::{Ending, Function, Host, Imports, Owned, Parked, Sandbox, Thread};
use crate::core::stopping::Control;
use crate::error::{Error, Fault, Position, Result};
use crate::services::memory::census::{self, Need};
use crate::services::memory::{Limits, PagedMemory, mapping_failed};
use crate::services::supervisor::Supervisor;
use crate::services::{self, Call, Policy, Process, ProcessState, Spawn, Task, TaskState, ThreadPermit};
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

/// A module and a configuration, with the imports and grants resolved.
pub(crate) struct Setup {
    pub module: Module,
    pub layout: Layout,
    pub preference: Preference,
    pub timeout: Option<Duration>,
    pub limits: Limits,
    pub policy: Arc<Policy>,
    pub imports: Box<[HostFunction]>,
    /// The same, as the core calls them.
    pub import_table: Arc<Imports<Local>>,
    pub arguments: Vec<OsString>,
    /// Each variable, as `NAME=VALUE`.
    pub environment: Vec<OsString>,
    pub canceller: Option<Canceller>,
    pub max_handles: usize,
}

impl Setup {
    /// The state of a process that has not started.
    pub fn new_process(&self) -> ProcessState {
        ProcessState::new(&self.policy, self.module.0.code.data.end)
    }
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
        let lease = self.tenancy.lock().lease.get_or_insert_with(|| Lease::new(&self.callbacks.control)).clone();
        canceller.attach(&lease);
    }

    /// Whether the host has left anything here that a snapshot cannot hold.
    pub fn has_host_state(&self) -> bool {
        self.callbacks.table.lock().is_used() || self.tenancy.lock().data.is_some() || self.cage.has_host_state()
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
}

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
        let (code, Preference { zero_base, return_by_jump }) = (&setup.module.0.code, setup.preference);
        let sandbox = census::make_cage(|| Sandbox::new(code, zero_base, return_by_jump))?;
        let memory = Arc::new(PagedMemory::new(sandbox.memory.clone(), code.constants.clone(), setup.limits));
        let supervisor = Arc::new(Supervisor::new(sandbox.control.clone(), setup.timeout));
        let table = CodeTable::new(setup.module.target().slot_count() as usize - setup.imports.len());
        let shared = Arc::new(Shared {
            setup: setup.clone(),
            cage: Cage::around(memory.clone(), setup.layout.arena.clone(), setup.max_handles)
                .of_module(setup.module.0.origin),
            process: Process::new(setup.policy.clone(), memory, supervisor, setup.new_process(), id),
            callbacks: Arc::new(Callbacks { table: Lock::new(table), control: sandbox.control.clone() }),
            tenancy: Lock::default(),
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
        Self { shared, task: Task::new(ward, state), capture: Cell::default() }
    }

    pub fn memory(&self) -> &PagedMemory {
        &self.shared.process.memory
    }

    #[inline(always)]
    fn call<'a>(&'a self, thread: &'a Thread, registers: &'a Registers) -> Call<'a> {
        Call { thread, registers, process: &self.shared.process, task: &self.task, spawner: self }
    }
}

impl Drop for Local {
    fn drop(&mut self) {
        self.shared.process.supervisor.remove_thread(&self.task.ward);
    }
}

impl Host for Local {
    #[inline(always)]
    fn syscall(&self, thread: &Thread, registers: &mut Registers) {
        registers.rax = services::serve(&self.call(thread, registers));
    }

    fn interrupted(&self, thread: &Thread, registers: &mut Registers, fault: Option<Fault>) {
        thread.halt_at(Position::new(registers.pc, registers.rsp, registers.rbp), fault);
    }

    #[inline(always)]
    fn supervise<T>(&self, work: impl FnOnce() -> T) -> Result<T> {
        self.shared.process.supervisor.supervise(&self.task.ward, work)
    }

    fn cpuid(&self, leaf: u32, subleaf: u32) -> [u32; 4] {
        services::cpuid::query(leaf, subleaf)
    }

    fn callback(&self, index: u32) -> Option<Function<Self>> {
        self.shared.host_function(index).map(|found| found.function)
    }

    fn forked(&self, thread: &Thread) {
        // Asking makes the control notice.
        if !thread.sandbox.control.is_stopped() {
            self.task.renumber(thread.memory());
        }
    }
}

impl Spawn for Local {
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
                parent.sandbox.control.start_worker(move || {
                    if let Err(error) = worker.run(registers, Ending::AwaitsExit, |_| {}) {
                        worker.thread().fail(error);
                    }
                    drop((worker, permit));
                })
            }
        }
    }
}
