//! Making, starting and resetting guest threads.

use super::exits::{dispatch, serve};
use super::hosted::{Host, Hosted, Imports};
use super::layout::Sandbox;
use super::thread::{Ending, Parked, Thread};
use super::waiting::{Pause, Waiting};
use crate::core::code::Form;
use crate::core::crossing::slots::{RESUME_SPRINGBOARD, RETURN_SLOT, X87_STAMP};
use crate::core::crossing::{self, Attention, Context, Registers};
use crate::core::os::{address_of, fork};
use crate::error::{Error, Position, Result, TrapKind};
use halite_verifier::Target;
use std::cell::Cell;
use std::ptr::NonNull;
use std::sync::Arc;

/// A guest thread that is not running. It dereferences to [`Waiting`].
pub(crate) struct Owned<H: Host>(Pause<H>);

impl<H: Host> Owned<H> {
    /// The first thread of a new `sandbox`.
    pub fn first(sandbox: Sandbox, imports: Arc<Imports<H>>, host: impl FnOnce(&Thread) -> H) -> Self {
        Self::new(sandbox.into(), imports, false, host)
    }

    /// Another thread beside `other`, whose sandbox becomes threaded. One that `is_worker` runs by itself.
    pub fn beside(
        other: &Thread,
        imports: Arc<Imports<H>>,
        parked: Parked,
        is_worker: bool,
        host: impl FnOnce(&Thread) -> H,
    ) -> Result<Self> {
        other.become_threaded()?;
        let new = Self::new(other.sandbox.clone(), imports, is_worker, host);
        new.thread().unpark(parked).map(|()| new)
    }

    fn new(sandbox: Arc<Sandbox>, imports: Arc<Imports<H>>, is_worker: bool, host: impl FnOnce(&Thread) -> H) -> Self {
        let (base, target) = (sandbox.memory.base(), sandbox.code.target);
        let calls_by_jump = sandbox.lone_form == Form::Jumping;
        let attention = if sandbox.is_threaded() { Attention::THREADED } else { 0 };
        let context = Context {
            status: sandbox.control.add_thread(attention, is_worker),
            origin: crossing::origin(target, base),
            call_springboard: base + u64::from(crossing::call_springboard(target, calls_by_jump)),
            resume_springboard: base + u64::from(RESUME_SPRINGBOARD),
            x87_stamp: base + u64::from(X87_STAMP),
            imports: address_of(&*imports.callees),
            // Only `dispatch` knows how to return to 32-bit code.
            import_count: if target == Target::Nacl32 { 0 } else { imports.callees.len() as u32 },
            touches: sandbox.touches,
            target,
            floats: Cell::new(Parked::NEW.floats),
            outer_start: Cell::new(u64::MAX),
            outer_end: Cell::new(0),
            dispatch: dispatch::<H>,
            serve: serve::<H>,
            cached_indices: std::array::from_fn(|way| Cell::new(way as u32 + 1)),
            cached: Default::default(),
            pc_mask: Cell::new(-32),
            room: sandbox.room.clone(),
            addresses: base..base + sandbox.memory.size(),
            is_serving: Cell::new(false),
            host_mask: Cell::new(0),
            interruption: Cell::new(None),
            registers: Default::default(),
        };
        let thread = Thread {
            context,
            calls_by_jump,
            home: Cell::new(0),
            pointer: Cell::new(0),
            position: Cell::new(None),
            ending: Cell::new(Ending::Never),
            depth: Cell::new(0),
            has_reported: Cell::new(false),
            generation: Cell::new(fork::generation()),
            sandbox,
        };
        let hosted = Hosted { host: host(&thread), thread, imports, cache: Default::default() };
        let hosted = NonNull::from(Box::leak(Box::new(hosted)));
        hosted.expose_provenance();
        Self(Pause { hosted, outer: None })
    }

    /// Runs the guest from `registers` until it ends as `ending` allows, or is stopped, and says how it ended.
    ///
    /// The supervision covers `then` too, which runs after the guest.
    pub fn run(&mut self, mut registers: Registers, ending: Ending, then: impl FnOnce()) -> Result<Ending> {
        let (hosted, thread) = (self.hosted(), self.thread());
        if thread.target() == Target::Nacl64 {
            // The verifier takes these two to be in the sandbox at all times.
            let base = thread.memory().base();
            (registers.r12_to_r15[3], registers.rbp) = (base, base + u64::from(registers.rbp as u32));
        }
        thread.ending.set(ending);
        let run = || {
            // SAFETY: `self` is exclusive, so the thread is not running, and `activate` establishes the conditions.
            let entered = hosted.activate(|host| unsafe {
                thread.context.registers.get().write(registers);
                crossing::resume(host, &thread.context);
            });
            if entered.is_ok() && thread.ending.get() == ending && !thread.is_stopped() {
                // It jumped to the return slot, though nothing had called it.
                thread.trap(TrapKind::Protection, Position::new(RETURN_SLOT.into(), 0, 0));
            }
            entered.map(|()| then())
        };
        hosted.host.supervise(run)??;
        Ok(thread.ending.get())
    }

    /// Gives the sandbox the form of its code for one thread. It stays stopped until [`Self::revive`].
    ///
    /// Fails if the sandbox has another thread, or memory that others can write.
    pub fn isolate(&mut self) -> Result<()> {
        let (thread, sandbox) = (self.thread(), &self.thread().sandbox);
        if thread.is_threaded() && !sandbox.control.is_alone() {
            return Err(Error::Usage("an instance cannot be reset from one of its own threads"));
        }
        // Until it is whole again, the sandbox must not run, even if a destructor of the host's panics.
        thread.has_reported.set(true);
        thread.context.status.raise(Attention::STOPPED);
        if thread.is_threaded() {
            if sandbox.memory.data.is_sharing() {
                return Err(Error::Poisoned);
            }
            sandbox.map_text(sandbox.lone_form)?;
            thread.context.status.lower(Attention::THREADED);
        }
        Ok(())
    }

    /// Forgets everything since the thread was `parked`, and lets the sandbox run again. It must not be threaded.
    pub fn revive(&mut self, parked: Parked) -> Result<()> {
        let thread = self.thread();
        if thread.is_threaded() {
            return Err(Error::Poisoned);
        }
        thread.unpark(parked)?;
        thread.ending.set(Ending::Never);
        // A call that was forgotten may have been nested.
        thread.depth.set(0);
        // A call that was forgotten or left by `longjmp` has not let go of its callbacks.
        self.hosted().drop_callbacks();
        thread.context.outer_start.set(u64::MAX);
        thread.position.set(None);
        thread.has_reported.set(false);
        thread.generation.set(fork::generation());
        let _dropped_after_the_lock = thread.sandbox.control.revive();
        Ok(())
    }
}

impl<H: Host> std::ops::Deref for Owned<H> {
    type Target = Waiting<H>;

    #[inline(always)]
    fn deref(&self) -> &Waiting<H> {
        // SAFETY: `self` keeps the thread alive, and is the only way to it.
        unsafe { Waiting::from_ref(&self.0) }
    }
}

impl<H: Host> std::ops::DerefMut for Owned<H> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut Waiting<H> {
        // SAFETY: as in `deref`.
        unsafe { Waiting::from_mut(&mut self.0) }
    }
}

impl<H: Host> Drop for Owned<H> {
    fn drop(&mut self) {
        // SAFETY: the pointer came from a box, which only this frees.
        drop(unsafe { Box::from_raw(self.0.hosted.as_ptr()) });
    }
}
