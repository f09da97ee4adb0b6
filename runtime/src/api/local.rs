//! What the API keeps for each guest thread and each sandbox, and how it answers the core for them.

use super::cage::{Cage, CodeTable};
use super::canceller::{Canceller, Lease};
use super::module::Module;
use crate::core::crossing::Registers;
use crate::core::os::Lock;
use crate::core::os::fork::Pass;
use crate::core::sandbox::{Function, Host, Imports, Owned, Parked, Sandbox, Settings, Thread};
use crate::core::stopping::Control;
use crate::error::{Error, Result};
use crate::services::{self, Call, Policy, Process, ProcessState, Spawn, Task, TaskState, ThreadPermit};
use std::any::{Any, TypeId};
use std::cell::Cell;
use std::ffi::OsString;
use std::sync::Arc;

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
    pub settings: Settings,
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
        let sandbox = Sandbox::new(&setup.module.0.code, &setup.settings)?;
        let table = CodeTable::new(setup.module.target().slot_count() as usize - setup.imports.len());
        let shared = Arc::new(Shared {
            setup: setup.clone(),
            cage: Cage::around(sandbox.memory.clone(), sandbox.arena(), setup.max_handles)
                .of_module(setup.module.0.origin),
            process: Process::new(setup.policy.clone(), setup.new_process(), id),
            callbacks: Arc::new(Callbacks { table: Lock::new(table), control: sandbox.control.clone() }),
            tenancy: Lock::default(),
        });
        let task = Task::new(TaskState::with_id(id.unwrap_or(0)));
        Owned::first(sandbox, setup.import_table.clone(), Self { shared, task, capture: Cell::default() })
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
        let local = Self { shared: self.shared.clone(), task: Task::new(state), capture: Cell::default() };
        Owned::beside(own, self.shared.setup.import_table.clone(), parked, is_worker, local)
    }
}

impl Host for Local {
    #[inline(always)]
    fn syscall(&self, thread: &Thread, registers: &Registers) -> u64 {
        services::serve(&Call { thread, registers, process: &self.shared.process, task: &self.task, spawner: self })
    }

    fn cpuid(&self, leaf: u32, subleaf: u32) -> [u32; 4] {
        services::cpuid::query(leaf, subleaf)
    }

    fn callback(&self, index: u32) -> Option<Function<Self>> {
        self.shared.host_function(index).map(|found| found.function)
    }

    fn forked(&self, thread: &Thread) {
        self.task.renumber(thread.memory());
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
                let permit = ThreadPermit::new(self.shared.setup.settings.limits.leaves_reserve);
                let permit = permit.ok_or(Error::Limit("threads"))?;
                self.another_thread(parent, parked, state, true)?.spawn(registers, permit)
            }
        }
    }
}
