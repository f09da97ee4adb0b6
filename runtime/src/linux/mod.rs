//! The part of Linux that a guest sees.
//!
//! No call is passed on as it comes. Each has a handler, and a guest's argument reaches the
//! kernel only as one of these:
//! - a range that [`Call::buffer`] has bounded to the cage, where the kernel's own checks turn a
//!   guard, protected or vanished page into `EFAULT`;
//! - a descriptor from the guest's own table;
//! - a copy, for whatever steers the call: paths, vectors of pointers, sets of descriptors;
//! - a number or flag that the handler has vetted, or that can only affect the above.

mod descriptors;
mod files;
mod grants;
mod io;
mod locks;
mod memory;
pub(crate) mod nacl;
mod path;
mod poll;
mod process;
mod shared;
mod signals;
mod table;
mod threads;
mod time;
mod trace;

pub(crate) use grants::{DEVICES, Grants};
pub(crate) use process::{Process, ProcessState};
pub(crate) use threads::{ThreadState, capture_thread};

use crate::crossing::Registers;
use crate::sandbox::Sandbox;
use crate::sys::{self, Errno};
use crate::thread::Thread;
use crate::trap::Position;
use crate::{Error, Ptr, TrapKind};
use std::ffi::{c_int, c_long};
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// An error for the guest, with the reason if it is the runtime's own decision.
#[derive(Clone, Copy, Debug)]
struct Failure {
    errno: c_int,
    reason: Option<&'static str>,
}

/// A call's result.
type Reply<T = u64> = Result<T, Failure>;

impl From<Errno> for Failure {
    fn from(Errno(errno): Errno) -> Self {
        let reason = None;
        Self { errno, reason }
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        match error {
            Error::Access { .. } => refusal(libc::EFAULT, "the memory is not the guest's to use"),
            Error::Unterminated { .. } => Errno(libc::ENAMETOOLONG).into(),
            _ => refusal(libc::EAGAIN, "a limit of the sandbox or the host was reached"),
        }
    }
}

fn refusal(errno: c_int, reason: &'static str) -> Failure {
    let reason = Some(reason);
    Failure { errno, reason }
}

/// Fails because the sandbox does not allow this.
fn refuse<T>(errno: c_int, reason: &'static str) -> Reply<T> {
    Err(refusal(errno, reason))
}

/// Fails as Linux would.
fn fail<T>(errno: c_int) -> Reply<T> {
    Err(Errno(errno).into())
}

/// A system call in progress.
struct Call<'a> {
    thread: &'a Thread,
    sandbox: &'a Sandbox,
    registers: &'a Registers,
}

/// Serves the system call in `registers`, and puts its result there.
///
/// The kernel's defences against speculation spoil the return predictor, so each return after a
/// real call is mispredicted. The common calls are therefore inlined all the way into one frame.
#[inline(always)]
pub(crate) fn serve(thread: &Thread, registers: &mut Registers) {
    let r = &*registers;
    let (number, arguments) = (r.rax as c_long, [r.rdi, r.rsi, r.rdx, r.r10, r.r8, r.r9]);
    let call = Call { thread, sandbox: &thread.sandbox, registers };
    let traced = call.sandbox.setup.config.trace.then(|| call.describe(number, arguments));
    let reply = if thread.is_stopped() { fail(libc::EINTR) } else { call.dispatch(number, arguments) };
    if let Some(description) = traced {
        call.trace(&description, reply);
    }
    registers.rax = reply.unwrap_or_else(|failure| -i64::from(failure.errno) as u64);
}

impl Call<'_> {
    /// The host address of `size` guest bytes, for the kernel to use.
    fn buffer(&self, pointer: u64, size: u64) -> Reply {
        Ok(self.sandbox.cage.locate(pointer, size)?)
    }

    /// Like [`Self::buffer`], for a `T`.
    fn place<T>(&self, pointer: u64) -> Reply {
        self.buffer(pointer, size_of::<T>() as u64)
    }

    /// Like [`Self::place`], but null stays null.
    fn optional<T>(&self, pointer: u64) -> Reply {
        match pointer {
            0 => Ok(0),
            _ => self.place::<T>(pointer),
        }
    }

    fn load<T: FromBytes>(&self, pointer: u64) -> Reply<T> {
        Ok(self.sandbox.cage.read(Ptr::new(pointer))?)
    }

    fn load_optional<T: FromBytes>(&self, pointer: u64) -> Reply<Option<T>> {
        (pointer != 0).then(|| self.load(pointer)).transpose()
    }

    /// Writes a result, and succeeds with zero.
    fn store<T: IntoBytes + Immutable + ?Sized>(&self, pointer: u64, value: &T) -> Reply {
        (self.sandbox.cage).write_slice(Ptr::new(pointer), value.as_bytes())?;
        Ok(0)
    }

    fn store_optional<T: IntoBytes + Immutable>(&self, pointer: u64, value: &T) -> Reply {
        match pointer {
            0 => Ok(0),
            _ => self.store(pointer, value),
        }
    }

    /// Makes a call for the guest. The guest has no signal handlers, so an interrupted call is
    /// repeated unless the sandbox has stopped.
    ///
    /// # Safety
    ///
    /// Each argument is of a kind that the top of this file lists.
    #[inline(always)]
    unsafe fn kernel<const N: usize>(&self, number: c_long, arguments: [u64; N]) -> Reply {
        loop {
            // SAFETY: the cage's bytes may change at any time, and the rest is the caller's.
            match unsafe { sys::syscall(number, arguments) } {
                Err(Errno(libc::EINTR)) if !self.thread.is_stopped() => {}
                result => return Ok(result?),
            }
        }
    }

    /// Stops the sandbox with a trap at this call.
    fn trap(&self, kind: TrapKind) -> Reply {
        self.thread.position.set(Some(Position::of(self.registers)));
        self.thread.trap(kind, None);
        Ok(0)
    }
}
