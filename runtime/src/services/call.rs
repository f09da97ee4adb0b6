//! A system call in progress, and how it fails.

use super::memory::PagedMemory;
use super::state::{Policy, Process, Task, TaskState};
use crate::core::crossing::Registers;
use crate::core::memory::Query;
use crate::core::os::Errno;
use crate::core::sandbox::{Parked, Thread};
use crate::core::signals::absorb_write_signal;
use crate::error::{Error, Result, TrapKind};
use std::ffi::c_int;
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

/// Starts a thread that the guest has asked for. The API does that, since the thread may call host functions.
pub(crate) trait Spawn {
    fn spawn(&self, parent: &Thread, parked: Parked, state: TaskState, registers: Registers) -> Result<()>;
}

/// A system call in progress.
pub(crate) struct Call<'a> {
    pub thread: &'a Thread,
    pub registers: &'a Registers,
    pub process: &'a Process,
    pub task: &'a Task,
    pub spawner: &'a dyn Spawn,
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

    /// Asks the kernel, again if it is interrupted, unless the sandbox has stopped.
    #[inline(always)]
    pub(super) fn kernel<T>(&self, call: impl FnMut() -> Result<T, Errno>) -> Reply<T> {
        Ok(self.retry(call)?)
    }

    /// Like [`Self::kernel`], with the kernel's own error.
    #[inline(always)]
    pub(super) fn retry<T>(&self, mut call: impl FnMut() -> Result<T, Errno>) -> Result<T, Errno> {
        loop {
            match call() {
                Err(Errno::INTR) if !self.thread.is_stopped() => {}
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

    /// Does long work in pieces, so that a timeout can end it. `step` gets how much is done and how much to do, and says
    /// how much it did. Less than that ends the work, and so does a failure once something is done.
    #[inline(always)]
    pub(super) fn in_pieces(&self, size: u64, mut step: impl FnMut(u64, u64) -> Reply) -> Reply {
        let mut done = 0;
        loop {
            let piece = (size - done).min(PIECE);
            let count = step(done, piece).or_else(|failure| if done == 0 { Err(failure) } else { Ok(0) })?;
            done += count;
            if count < piece || done == size || self.thread.is_stopped() {
                return Ok(done);
            }
        }
    }

    /// Stops the sandbox with a trap at this call.
    pub(super) fn trap(&self, kind: TrapKind) -> Reply {
        self.thread.trap(kind, self.registers.caller());
        Ok(0)
    }
}

/// The most bytes that the kernel is given to work on at once. It is more than a pipe or socket holds, so that a read
/// that fills one piece does not go on to block.
pub(super) const PIECE: u64 = 16 << 20;
