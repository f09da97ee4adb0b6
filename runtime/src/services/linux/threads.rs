//! Making, ending and describing guest threads. Each runs on a host thread of its own.

use super::futex::abandon_mutexes;
use crate::core::crossing::Registers;
use crate::core::sandbox::Parked;
use crate::services::call::{Call, Reply, fail, refuse};
use crate::services::state::TaskState;
use libc::*;

pub(super) const NO_PROCESSES: &str = "a guest can make threads, but cannot start processes";

const ARCH_SET_FS: c_int = 0x1002;
const ARCH_GET_FS: c_int = 0x1003;

impl Call<'_> {
    /// Gives up returns by `ret`, and all else that takes one thread for granted.
    pub(super) fn become_threaded(&self) -> Reply<()> {
        self.task.forget_file();
        Ok(self.thread.become_threaded()?)
    }

    pub(super) fn clone_thread(&self, flags: u64, stack: u64, ids: [u64; 2], pointer: u64) -> Reply {
        const REQUIRED: c_int = CLONE_VM | CLONE_FS | CLONE_FILES | CLONE_SIGHAND | CLONE_THREAD;
        const OPTIONAL: c_int = CLONE_SYSVSEM
            | CLONE_SETTLS
            | CLONE_PARENT_SETTID
            | CLONE_CHILD_SETTID
            | CLONE_CHILD_CLEARTID
            | CLONE_DETACHED;
        let has = |flag: c_int| flags as c_int & flag != 0;
        if flags as c_int & !OPTIONAL != REQUIRED || stack == 0 {
            return refuse(EPERM, NO_PROCESSES);
        }
        let state = TaskState {
            id: self.admit_thread()?.id,
            id_address: if has(CLONE_CHILD_CLEARTID) { ids[1] } else { 0 },
            robust_list: 0,
            alternate_stack: Default::default(),
            ..self.task.state()
        };
        for (flag, address) in [CLONE_PARENT_SETTID, CLONE_CHILD_SETTID].into_iter().zip(ids) {
            if has(flag) {
                self.store(address, &state.id)?;
            }
        }
        let pointer = if has(CLONE_SETTLS) { pointer as u32 } else { self.thread.parked().pointer };
        self.start_thread(state, pointer, Registers { rax: 0, rsp: stack, ..*self.registers })
    }

    /// Gets the sandbox ready for one more thread, and returns that thread's first state.
    pub(in crate::services) fn admit_thread(&self) -> Reply<TaskState> {
        if self.process.supervisor.thread_count() as u64 >= self.limits().threads[0] {
            return refuse(EAGAIN, "the limit on threads was reached");
        }
        self.become_threaded().map(|()| TaskState::new())
    }

    /// Starts a thread that [`Self::admit_thread`] has allowed, with this thread's floating-point controls. Returns its id.
    pub(in crate::services) fn start_thread(&self, state: TaskState, pointer: u32, registers: Registers) -> Reply {
        let parked = Parked { home: registers.rsp as u32, pointer, ..self.thread.parked() };
        self.embedder.spawn(self.thread, parked, state, registers)?;
        Ok(state.id.into())
    }

    pub(in crate::services) fn exit_thread(&self, status: c_int) -> Reply {
        if !self.thread.exit(status & 0xff) {
            return self.exit(status);
        }
        abandon_mutexes(self.memory(), &self.task.state());
        self.task.change(|state| state.robust_list = 0);
        // It may have been the one to take a signal for the process.
        self.block(!0);
        let address = self.task.state().id_address;
        if address != 0 && self.store(address, &0_u32).is_ok() {
            self.futex(address, FUTEX_WAKE, [1, 0, 0, 0])?;
        }
        Ok(0)
    }

    pub(super) fn arch_prctl(&self, request: c_int, address: u64) -> Reply {
        match request {
            ARCH_GET_FS => self.store(address, &u64::from(self.thread.parked().pointer)),
            ARCH_SET_FS => self.set_thread_pointer(address),
            _ => refuse(EINVAL, "a guest can only set its thread pointer"),
        }
    }

    pub(in crate::services) fn set_thread_pointer(&self, pointer: u64) -> Reply {
        self.thread.set_pointer(u32::try_from(pointer).or(fail(EPERM))?)?;
        Ok(0)
    }

    pub(in crate::services) fn set_id_address(&self, address: u64) -> Reply {
        self.task.change(|state| state.id_address = address);
        Ok(self.task.state().id.into())
    }

    pub(super) fn prctl(&self, operation: c_int, argument: u64) -> Reply {
        match operation {
            PR_GET_NAME => self.store(argument, &self.task.state().name),
            PR_SET_NAME => {
                let mut name = [0; 16];
                for (index, byte) in name[..15].iter_mut().enumerate() {
                    *byte = self.load(argument.saturating_add(index as u64))?;
                    if *byte == 0 {
                        break;
                    }
                }
                self.task.change(|state| state.name = name);
                Ok(0)
            }
            _ => refuse(EINVAL, "a guest can only name its threads"),
        }
    }

    pub(in crate::services) fn yield_processor(&self) -> Reply {
        rustix::thread::sched_yield();
        Ok(0)
    }

    /// Checks that `id` is the guest's or one of its threads', as a call that asks about scheduling must name.
    pub(super) fn own_thread(&self, id: u64) -> Reply<()> {
        let is_own = [0, self.process_id()].contains(&(id as u32)) || self.process.supervisor.has_thread(id as u32);
        if is_own { Ok(()) } else { refuse(ESRCH, "a guest sees no other process") }
    }

    /// The lowest and the highest priority of a scheduling `policy`.
    pub(super) fn priorities(&self, policy: u64) -> Reply<[u64; 2]> {
        match policy as c_int {
            SCHED_FIFO | SCHED_RR => Ok([1, 99]),
            SCHED_OTHER | SCHED_BATCH | SCHED_IDLE | SCHED_DEADLINE => Ok([0, 0]),
            _ => fail(EINVAL),
        }
    }

    pub(super) fn processor(&self, processor: u64, node: u64) -> Reply {
        self.store_optional(node, &0_u32)?;
        self.store_optional(processor, &(rustix::thread::sched_getcpu() as u32))
    }
}
