//! Making, ending and synchronising guest threads. Each runs on a host thread of its own.

use super::time::Timespec;
use super::{Call, Reply, fail, refuse};
use crate::control::Place;
use crate::crossing::{HostThread, Registers};
use crate::sys::{self, Errno, lock};
use crate::thread::{Ending, Parked, Thread};
use crate::{Error, Ptr};
use libc::*;
use std::cell::RefCell;

const ARCH_SET_FS: c_int = 0x1002;
const ARCH_GET_FS: c_int = 0x1003;

/// What Linux keeps for each thread.
#[derive(Clone, Copy, Default)]
pub(crate) struct ThreadState {
    pub id: u32,
    /// The thread pointer, as an offset.
    pub pointer: u32,
    /// The word to clear and wake when the thread exits.
    id_address: u64,
    pub(super) blocked: u64,
    pub(super) pending: u64,
    name: [u8; 16],
}

impl ThreadState {
    /// The first thread, whose id is the process's.
    pub fn first() -> Self {
        Self::numbered(0)
    }

    pub(super) fn numbered(number: u32) -> Self {
        // The C library keeps flags in the top two bits of an id.
        let id = (std::process::id().wrapping_add(number) % (1 << 30)).max(1);
        Self { id, ..Self::default() }
    }
}

/// Whether the next `clone` on this host thread hands its thread over instead of starting it.
enum Capture {
    Off,
    /// For a thread of the sandbox at this base.
    Waiting(u64),
    Caught(Box<Thread>),
}

thread_local! {
    static CAPTURE: RefCell<Capture> = const { RefCell::new(Capture::Off) };
}

/// Runs `work`, and returns the first thread that the guest at `base` makes meanwhile, not yet started.
pub(crate) fn capture_thread<T>(base: u64, work: impl FnOnce() -> T) -> (T, Option<Box<Thread>>) {
    let outer = CAPTURE.replace(Capture::Waiting(base));
    let result = std::panic::catch_unwind(std::panic::AssertUnwindSafe(work));
    let thread = match CAPTURE.replace(outer) {
        Capture::Caught(thread) => Some(thread),
        _ => None,
    };
    let result = result.unwrap_or_else(|payload| std::panic::resume_unwind(payload));
    (result, thread)
}

/// The life of a thread that the guest made.
fn work(thread: Box<Thread>) {
    // This host thread inherited the floating-point control state of a guest.
    // SAFETY: no floating-point value is live, and these are the values that Rust assumes.
    unsafe { std::arch::asm!("fninit", clobber_abi("C")) };
    if let Err(error) = HostThread::current().set_up().and_then(|()| thread.run(Ending::AwaitsExit)) {
        thread.fail(error);
    }
}

impl Call<'_> {
    pub(super) fn change_thread(&self, change: impl FnOnce(&mut ThreadState)) {
        let mut state = self.thread.linux.get();
        change(&mut state);
        self.thread.linux.set(state);
    }

    /// Gives up fast returns, from inside a system call.
    pub(super) fn become_threaded(&self) -> Reply<()> {
        self.sandbox.become_threaded(self.thread)?;
        self.thread.adopt_threading();
        Ok(())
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
            return refuse(EPERM, "a guest can make threads, but not processes");
        }
        let id = self.admit_thread()?.id;
        let parent = self.thread.linux.get();
        let state = ThreadState {
            pointer: if has(CLONE_SETTLS) { pointer as u32 } else { parent.pointer },
            id_address: if has(CLONE_CHILD_CLEARTID) { ids[1] } else { 0 },
            id,
            pending: 0,
            ..parent
        };
        for (flag, address) in [CLONE_PARENT_SETTID, CLONE_CHILD_SETTID].into_iter().zip(ids) {
            if has(flag) {
                self.store(address, &state.id)?;
            }
        }
        self.start_thread(state, Registers { rax: 0, rsp: stack, ..*self.registers })
    }

    /// Gets the sandbox ready for one more thread, and returns that thread's first state.
    pub(super) fn admit_thread(&self) -> Reply<ThreadState> {
        if self.sandbox.control.thread_count() >= self.sandbox.setup.config.max_threads {
            return refuse(EAGAIN, "the limit on threads was reached");
        }
        self.become_threaded()?;
        Ok(self.sandbox.process.new_thread_state())
    }

    /// Starts a thread that [`Self::admit_thread`] has allowed, and returns its id.
    pub(super) fn start_thread(&self, state: ThreadState, registers: Registers) -> Reply {
        let parked = Parked { home: registers.rsp as u32, linux: state, ..self.thread.parked() };
        let is_captured = CAPTURE.try_with(
            |capture| matches!(*capture.borrow(), Capture::Waiting(base) if base == self.sandbox.cage.base()),
        );
        let is_captured = is_captured.unwrap_or(false);
        let mut child = Thread::new(self.thread.sandbox.clone(), parked, is_captured)?;
        *child.registers.get_mut() = registers;
        if is_captured {
            CAPTURE.set(Capture::Caught(child));
            return Ok(state.id.into());
        }

        // It starts with this thread's signal mask, so no host signal can reach it.
        let builder = std::thread::Builder::new().name("halite-guest".into());
        let mut workers = lock(&self.sandbox.workers);
        if workers.len() == workers.capacity() {
            workers.retain(|worker| !worker.is_finished());
        }
        let worker = builder.spawn(move || work(child));
        workers.push(worker.map_err(Error::system("start a thread"))?);
        Ok(state.id.into())
    }

    pub(super) fn exit_thread(&self, status: c_int) -> Reply {
        if !self.thread.may_end(Ending::AwaitsExit) {
            return self.exit(status);
        }
        self.thread.ending.set(Ending::Exited(status & 0xff));
        let address = self.thread.linux.get().id_address;
        // Whoever joins this thread may make another at once, so it stops counting first.
        self.sandbox.control.remove_thread(&self.thread.status);
        self.thread.status.move_to(Place::Host);
        if address != 0 && self.store(address, &0_u32).is_ok() {
            self.futex(address, FUTEX_WAKE, [1, 0, 0, 0])?;
        }
        Ok(0)
    }

    /// Futexes are always private, so that sandboxes cannot meet on the pages that they share.
    #[inline(always)]
    pub(super) fn futex(&self, address: u64, operation: c_int, rest: [u64; 4]) -> Reply {
        let [value, mut extra, mut other, mask] = rest;
        match operation & FUTEX_CMD_MASK {
            FUTEX_WAIT | FUTEX_WAIT_BITSET => (extra, other) = (self.optional::<Timespec>(extra)?, 0),
            FUTEX_WAKE | FUTEX_WAKE_BITSET => (extra, other) = (0, 0),
            FUTEX_REQUEUE | FUTEX_CMP_REQUEUE | FUTEX_WAKE_OP => other = self.place::<u32>(other)?,
            _ => return refuse(ENOSYS, "the sandbox has no priority-inheriting futexes"),
        }
        let operation = (operation | FUTEX_PRIVATE_FLAG) as u64;
        let arguments = [self.place::<u32>(address)?, operation, value, extra, other, mask];
        // SAFETY: each pointer is bounded. For the operations that wake, `extra` is a count.
        match unsafe { sys::syscall(SYS_futex, arguments) } {
            // Repeating it would restart its timeout, and every waiter expects spurious wake-ups.
            Err(Errno(EINTR)) => Ok(0),
            result => Ok(result?),
        }
    }

    pub(super) fn arch_prctl(&self, request: c_int, address: u64) -> Reply {
        match request {
            ARCH_GET_FS => self.store(address, &u64::from(self.thread.linux.get().pointer)),
            ARCH_SET_FS => {
                let pointer = u32::try_from(address).or(fail(EPERM))?;
                self.change_thread(|state| state.pointer = pointer);
                if self.thread.is_threaded() {
                    self.thread.adopt_threading();
                } else if let Err(error) = self.sandbox.set_thread_pointer_word(pointer) {
                    self.thread.fail(error);
                }
                Ok(0)
            }
            _ => refuse(EINVAL, "a guest can only set its thread pointer"),
        }
    }

    pub(super) fn set_id_address(&self, address: u64) -> Reply {
        self.change_thread(|state| state.id_address = address);
        Ok(self.thread.linux.get().id.into())
    }

    pub(super) fn prctl(&self, operation: c_int, argument: u64) -> Reply {
        match operation {
            PR_GET_NAME => self.store(argument, &self.thread.linux.get().name),
            PR_SET_NAME => {
                let mut name = [0; 16];
                for (index, byte) in name[..15].iter_mut().enumerate() {
                    *byte = self.load(Ptr::<u8>::new(argument).at(index).offset())?;
                    if *byte == 0 {
                        break;
                    }
                }
                self.change_thread(|state| state.name = name);
                Ok(0)
            }
            _ => refuse(EINVAL, "a guest can only name its threads"),
        }
    }

    pub(super) fn affinity(&self, size: u64, buffer: u64) -> Reply {
        let size = (size as u32).into();
        // SAFETY: the buffer is bounded, and the thread is this one.
        unsafe { self.kernel(SYS_sched_getaffinity, [0, size, self.buffer(buffer, size)?]) }
    }

    pub(super) fn processor(&self, processor: u64, node: u64) -> Reply {
        self.store_optional(node, &0_u32)?;
        // SAFETY: this only reads which processor runs the thread.
        self.store_optional(processor, &unsafe { sched_getcpu() })
    }
}
