//! A system call in progress, and how it fails.

use super::memory::PagedMemory;
use super::state::{Grants, Policy, Process, Task, TaskState};
use crate::core::crossing::{Attention, Registers};
use crate::core::memory::Query;
use crate::core::os::Errno;
use crate::core::sandbox::{Parked, Thread};
use crate::core::signals::absorb_write_signal;
use crate::error::{Error, Result};
use std::ffi::c_int;
use std::sync::Arc;
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// An error for the guest, with the reason if it is the runtime's own decision.
#[derive(Clone, Copy, Debug)]
pub(super) struct Failure {
    pub errno: c_int,
    pub reason: Option<&'static str>,
}

/// A call's result.
pub(super) type Reply<T = u64> = Result<T, Failure>;

impl From<Errno> for Failure {
    fn from(errno: Errno) -> Self {
        Self { errno: errno.raw_os_error(), reason: None }
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        match error {
            Error::Access { .. } => refusal(libc::EFAULT, "the memory is not the guest's to use"),
            Error::Unterminated { .. } => Errno::NAMETOOLONG.into(),
            _ => refusal(libc::EAGAIN, "a limit of the sandbox or the host was reached"),
        }
    }
}

pub(super) fn refusal(errno: c_int, reason: &'static str) -> Failure {
    Failure { errno, reason: Some(reason) }
}

/// Fails because the sandbox does not allow this.
pub(super) fn refuse<T>(errno: c_int, reason: &'static str) -> Reply<T> {
    Err(refusal(errno, reason))
}

/// Fails as Linux would.
pub(super) fn fail<T>(errno: c_int) -> Reply<T> {
    Err(Failure { errno, reason: None })
}

/// What the API does for the services, since it may involve the host's own code.
pub(crate) trait Embedder {
    /// Starts a thread that the guest has asked for.
    fn spawn(&self, parent: &Thread, parked: Parked, state: TaskState, registers: Registers) -> Result<()>;
    /// Lets other work have the host's thread, now that the time slice of an asynchronous call is over.
    fn end_slice(&self, thread: &Thread);
    /// Gives the host a line of the trace. Returns false if it is for standard error instead.
    fn trace(&self, thread: &Thread, line: &str) -> bool;
}

/// A system call in progress.
pub(crate) struct Call<'a> {
    pub thread: &'a Thread,
    pub registers: &'a Registers,
    pub process: &'a Process,
    pub task: &'a Task,
    pub embedder: &'a dyn Embedder,
}

impl Call<'_> {
    #[inline(always)]
    pub(super) fn memory(&self) -> &PagedMemory {
        &self.process.memory
    }

    #[inline(always)]
    pub(super) fn policy(&self) -> &Policy {
        &self.process.policy
    }

    pub(super) fn grants(&self) -> Arc<Grants> {
        self.process.mutable.lock().settings.grants.clone()
    }

    /// Whether the thread must break off, because the sandbox has stopped or it has taken a signal.
    ///
    /// This answers an alert, and may let other work have the host's thread. So no lock may be held.
    #[inline(always)]
    pub(super) fn is_interrupted(&self) -> bool {
        self.thread.status().has(Attention::STOPPED | Attention::ALERTED) && self.answer_alert()
    }

    #[cold]
    fn answer_alert(&self) -> bool {
        let Task { ward, taken, .. } = self.task;
        if taken.get().is_none() && !self.thread.is_stopped() {
            taken.set(self.process.supervisor.take_signal(ward));
            // There may be more.
            taken.get().inspect(|_| self.thread.status().raise(Attention::ALERTED));
        }
        // A guest can arrange to have a signal waiting at all times.
        if ward.is_slice_over() && !self.thread.is_stopped() {
            self.embedder.end_slice(self.thread);
        }
        taken.get().is_some() || self.thread.is_stopped()
    }

    /// Like [`Self::kernel`], for a call that only waits, and must not begin to if a signal has come.
    pub(super) fn wait<T>(&self, mut call: impl FnMut() -> Result<T, Errno>) -> Reply<T> {
        self.kernel(|| self.unless_alerted(&mut call))
    }

    pub(super) fn unless_alerted<T>(&self, call: impl FnOnce() -> Result<T, Errno>) -> Result<T, Errno> {
        if self.thread.status().has(Attention::ALERTED) { Err(Errno::INTR) } else { call() }
    }

    pub(super) fn load<T: FromBytes>(&self, pointer: u64) -> Reply<T> {
        Ok(self.memory().read(pointer)?)
    }

    pub(super) fn load_optional<T: FromBytes>(&self, pointer: u64) -> Reply<Option<T>> {
        (pointer != 0).then(|| self.load(pointer)).transpose()
    }

    /// Writes a result, and succeeds with zero.
    pub(super) fn store<T: IntoBytes + Immutable + ?Sized>(&self, pointer: u64, value: &T) -> Reply {
        self.memory().write(pointer, value)?;
        Ok(0)
    }

    pub(super) fn store_optional<T: IntoBytes + Immutable>(&self, pointer: u64, value: &T) -> Reply {
        if pointer == 0 { Ok(0) } else { self.store(pointer, value) }
    }

    /// Asks the kernel, again if it is interrupted, unless the guest is to notice that.
    #[inline(always)]
    pub(super) fn kernel<T>(&self, call: impl FnMut() -> Result<T, Errno>) -> Reply<T> {
        Ok(self.retry(call)?)
    }

    /// Like [`Self::kernel`], with the kernel's own error.
    #[inline(always)]
    pub(super) fn retry<T>(&self, mut call: impl FnMut() -> Result<T, Errno>) -> Result<T, Errno> {
        loop {
            match call() {
                Err(Errno::INTR) if !self.is_interrupted() => {}
                Err(errno @ (Errno::PIPE | Errno::FBIG)) => {
                    absorb_write_signal();
                    return Err(errno);
                }
                result => return result,
            }
        }
    }

    /// Like [`Self::kernel`], for a call that succeeds with zero.
    #[inline(always)]
    pub(super) fn command(&self, call: impl FnMut() -> Result<(), Errno>) -> Reply {
        self.kernel(call).map(|()| 0)
    }

    /// Has the kernel write its answer at `pointer`.
    #[inline(always)]
    pub(super) fn query(&self, query: Query, pointer: u64) -> Reply {
        self.kernel(|| self.memory().query(query, pointer))
    }

    /// Repeats `step`, which gets how many bytes are done and says how many more it did, until there are `size`. It ends
    /// early if a step does none, if the thread is interrupted, and on a failure once something is done.
    #[inline(always)]
    pub(super) fn until_done(&self, size: u64, mut step: impl FnMut(u64) -> Reply) -> Reply {
        let mut done = 0;
        loop {
            let count = step(done).or_else(|failure| if done == 0 { Err(failure) } else { Ok(0) })?;
            done += count;
            if count == 0 || done >= size || self.is_interrupted() {
                return Ok(done);
            }
        }
    }
}

/// The most bytes that the kernel is given to work on at once. It is more than a pipe or socket holds, so that a read
/// that fills one piece does not go on to block.
pub(super) const PIECE: u64 = 16 << 20;
