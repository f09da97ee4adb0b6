//! A guest thread, and the host's way into it.
//!
//! A [`Thread`] belongs to one host thread at a time. Only its [`Status`] is shared.
//! The common call, with nothing to attend to, takes [`Thread::call`] alone. Everything else
//! goes through [`Thread::activate`].

mod cdecl;
mod dormancy;
mod exits;

pub(crate) use dormancy::Dormancy;
pub(crate) use exits::{dispatch, enter_import, serve};

use crate::control::{Attention, Cause, Place, Status};
use crate::crossing::segments::Selectors;
use crate::crossing::{self, HostThread, MXCSR_DEFAULT, Registers, X87_DEFAULT};
use crate::linux::ThreadState;
use crate::module::Text;
use crate::sandbox::Sandbox;
use crate::sys::address_of;
use crate::trap::{Fault, Position};
use crate::values::Arguments;
use crate::{Error, Ptr, Result, Returned, Target, Trap, TrapKind, signals, watchdog};
use std::cell::{Cell, UnsafeCell};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use zerocopy::IntoBytes;

/// The bytes below the stack pointer that a function may use without moving it.
const RED_ZONE: u32 = 128;
/// The deepest nesting of calls. The guest chooses it, and each level takes host stack.
const MAX_DEPTH: u32 = 128;

/// A guest thread.
#[repr(C)]
pub(crate) struct Thread {
    /// What a crossing adds to an offset, and puts in `%gs`. It is the base, except on `nacl32`,
    /// whose segments add that. There it is the code selector, above 32 zero bits.
    pub origin: u64,
    pub text_size: u64,
    // The host addresses of the trampolines that the host enters.
    pub call_springboard: u64,
    pub resume_springboard: u64,
    pub x87_wiper: u64,
    /// The host address of the sandbox's imports, and how many `switch.s` may call directly.
    pub imports: u64,
    pub import_count: u32,
    /// A guest stack pointer above the start and up to the end is in an outer activation's frames.
    pub outer_start: Cell<u64>,
    pub outer_end: Cell<u64>,
    pub status: Arc<Status>,
    pub sandbox: Arc<Sandbox>,
    /// The stack pointer below which the host's calls run.
    pub home: Cell<u32>,
    pub mxcsr: Cell<u32>,
    pub x87_control: Cell<u16>,
    /// The machine state that the mapped text can touch.
    pub touches: Cell<u8>,
    pub target: Target,
    /// Whether a `ret` into the guest would match no `call`, even while it has one thread.
    pub calls_by_jump: bool,
    pub linux: Cell<ThreadState>,
    pub fault: Cell<Option<Fault>>,
    /// Where the guest was when it was made to leave.
    pub position: Cell<Option<Position>>,
    /// How the activation that [`Self::run`] started has ended, or may end.
    pub ending: Cell<Ending>,
    /// The last callback that it called, which saves a lock if the next is the same.
    cached: Cell<Option<exits::Cached>>,
    /// The host's signal mask, while this thread has replaced it.
    host_mask: Cell<Option<u64>>,
    /// Whether a call has failed with the sandbox's cause already.
    has_reported: Cell<bool>,
    /// Valid while the guest waits in a system call or is unwound, and before it is started.
    pub registers: UnsafeCell<Registers>,
}

/// The state of a thread that waits for calls.
#[derive(Clone, Copy)]
pub(crate) struct Parked {
    pub home: u32,
    pub mxcsr: u32,
    pub x87_control: u16,
    pub linux: ThreadState,
}

impl Parked {
    /// A thread that has not run yet.
    pub fn new(home: u32, linux: ThreadState) -> Self {
        Self { home, mxcsr: MXCSR_DEFAULT, x87_control: X87_DEFAULT, linux }
    }
}

/// How an activation that is not a call ends.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Ending {
    /// The thread serves the host's calls, so it cannot end by itself.
    Never,
    /// It may call the ready slot.
    AwaitsReady,
    /// It may make the `exit` system call.
    AwaitsExit,
    /// It has made that call.
    Exited(i32),
}

impl Thread {
    /// Adds a thread to `sandbox`. One that the host calls `is_hosted`, and has the timeout.
    pub fn new(sandbox: Arc<Sandbox>, parked: Parked, is_hosted: bool) -> Result<Box<Self>> {
        let (config, module) = (&sandbox.setup.config, &sandbox.setup.module.0);
        let bit = |is_set: bool, bit: u8| if is_set { bit } else { 0 };
        let attention = bit(is_hosted && config.timeout.is_some(), Attention::TIMED)
            | bit(sandbox.is_threaded(), Attention::THREADED)
            | bit(sandbox.dormancy.is_counting(), Attention::COUNTING);
        let status = sandbox.control.add_thread(attention, config.max_threads);
        let (base, target) = (sandbox.cage.base(), module.target);
        let (origin, import_count) = match target {
            // Only `dispatch` knows how to return to 32-bit code.
            Target::Nacl32 => (u64::from(Selectors::of(base).code) << 32, 0),
            _ => (base, sandbox.setup.imports.len() as u32),
        };
        let calls_by_jump = target != Target::X86_64 || sandbox.lone_text() == Text::Jumping;
        Ok(Box::new(Self {
            status: status.ok_or(Error::Limit("threads"))?,
            origin,
            target,
            calls_by_jump,
            text_size: module.text_size(),
            call_springboard: base + u64::from(crossing::call_springboard(target, calls_by_jump)),
            resume_springboard: base + u64::from(crossing::RESUME_SPRINGBOARD),
            x87_wiper: base + u64::from(crossing::X87_WIPER),
            imports: address_of(&*sandbox.setup.imports),
            import_count,
            cached: Cell::new(None),
            touches: Cell::new(sandbox.dormancy.touches()),
            outer_start: Cell::new(u64::MAX),
            outer_end: Cell::new(0),
            home: Cell::new(parked.home),
            mxcsr: Cell::new(parked.mxcsr),
            x87_control: Cell::new(parked.x87_control),
            linux: Cell::new(parked.linux),
            fault: Cell::new(None),
            position: Cell::new(None),
            ending: Cell::new(Ending::Never),
            host_mask: Cell::new(None),
            has_reported: Cell::new(false),
            registers: UnsafeCell::default(),
            sandbox,
        }))
    }

    pub fn parked(&self) -> Parked {
        Parked {
            home: self.home.get(),
            mxcsr: self.mxcsr.get(),
            x87_control: self.x87_control.get(),
            linux: self.linux.get(),
        }
    }

    /// Forgets everything since `parked`.
    pub fn restore(&self, parked: Parked) {
        self.home.set(parked.home);
        self.mxcsr.set(parked.mxcsr);
        self.x87_control.set(parked.x87_control);
        self.linux.set(parked.linux);
        self.ending.set(Ending::Never);
        self.has_reported.set(false);
        self.follow_text();
    }

    /// Whether the thread may end as `ending` allows. In a nested call it may not, because the
    /// outer activation would carry on.
    pub fn may_end(&self, ending: Ending) -> bool {
        self.ending.get() == ending && self.outer_start.get() == u64::MAX
    }

    pub fn is_stopped(&self) -> bool {
        self.status.has(Attention::STOPPED)
    }

    pub fn is_threaded(&self) -> bool {
        self.status.has(Attention::THREADED)
    }

    /// Calls the function at `target`, below `outer_rsp` if the guest waits in a host call.
    ///
    /// # Safety
    ///
    /// The caller has exclusive use of this thread.
    #[inline(always)]
    pub unsafe fn call(
        &self,
        outer_rsp: Option<u32>,
        target: u32,
        arguments: Arguments,
        stack: &[u64],
    ) -> Result<Returned> {
        let host = HostThread::current();
        if stack.is_empty() && host.current.get().is_null() && host.is_ready() {
            self.status.host.store(host.id.get(), Relaxed);
            self.status.move_to(Place::Guest);
            if !self.status.has(Attention::ANY) {
                host.current.set(self);
                crossing::set_base(self.origin);
                let rsp = frame_below(self.home.get(), 0);
                // SAFETY: the conditions were just checked or established, and an instance that
                // is not threaded can be reached only through this thread.
                let returned = unsafe { crossing::call(host, self, target, rsp, &arguments) };
                self.status.move_to(Place::Host);
                host.current.set(std::ptr::null());
                if self.status.has(Attention::ANY) {
                    std::hint::cold_path();
                    self.settle();
                    self.outcome()?;
                }
                return Ok(returned);
            }
            self.status.move_to(Place::Host);
        }
        std::hint::cold_path();
        // A copy that only this path makes lets the other keep the arguments in registers.
        self.call_slowly(outer_rsp, target, &{ arguments }, stack.as_bytes(), None)
    }

    /// A `return_slot` is pushed here, for a springboard that does not make the call itself.
    #[inline(never)]
    fn call_slowly(
        &self,
        outer_rsp: Option<u32>,
        target: u32,
        arguments: &Arguments,
        stack: &[u8],
        return_slot: Option<u32>,
    ) -> Result<Returned> {
        self.admit()?;
        self.count_crossing();
        let top = outer_rsp.unwrap_or(self.home.get());
        let mut rsp = frame_below(top, stack.len() as u32);
        if !stack.is_empty() {
            (self.sandbox.cage).write_slice(Ptr::new(rsp.into()), stack)?;
        }
        if let Some(slot) = return_slot {
            rsp = rsp.wrapping_sub(size_of_val(&slot) as u32);
            self.sandbox.cage.write(Ptr::new(rsp.into()), slot)?;
        }
        // SAFETY: `activate` establishes the conditions, and `call` has exclusive use.
        let enter = |host: &_| unsafe { crossing::call(host, self, target, rsp, arguments) };
        let returned = if outer_rsp.is_some() {
            let start = self.origin + u64::from(top.wrapping_sub(RED_ZONE));
            let start = self.outer_start.replace(start);
            self.outer_end.set(self.origin + u64::from(self.home.get()));
            let returned = self.activate(enter);
            self.outer_start.set(start);
            returned?
        } else {
            self.timed(|| self.activate(enter))??
        };
        self.outcome().map(|()| returned)
    }

    /// Runs the guest from its saved registers until it ends as `ending` allows, or is stopped.
    pub fn run(&self, ending: Ending) -> Result<()> {
        self.ending.set(ending);
        // SAFETY: `activate` establishes the conditions. Nothing else can reach a thread that
        // has not started.
        self.activate(|host| unsafe { crossing::resume(host, self) })?;
        if self.ending.get() == ending && !self.is_stopped() {
            // It jumped to the return slot, though nothing had called it.
            let position = Position::new(crossing::RETURN_SLOT.into(), 0, 0);
            self.position.set(Some(position));
            self.trap(TrapKind::Protection, None);
        }
        Ok(())
    }

    /// Runs `work` under the timeout, if this thread has one.
    pub fn timed<T>(&self, work: impl FnOnce() -> T) -> Result<T> {
        let (control, timeout) = (&self.sandbox.control, self.sandbox.setup.config.timeout);
        let Some(timeout) = timeout.filter(|_| self.status.has(Attention::TIMED)) else {
            return Ok(work());
        };
        watchdog::arm(control, &self.status, timeout)?;
        let result = work();
        watchdog::disarm(control, &self.status);
        Ok(result)
    }

    /// Checks that the guest may be entered from here.
    fn admit(&self) -> Result<()> {
        let host = HostThread::current();
        if !host.is_ready() {
            host.prepare()?;
        }
        // SAFETY: a thread is current only while its activation is on this stack.
        let outer = unsafe { host.current.get().as_ref() };
        if outer.is_some_and(|outer| outer.status.place() != Place::Host) {
            Err(Error::Usage(signals::IN_HANDLER))
        } else if host.depth.get() >= MAX_DEPTH {
            Err(Error::Limit("nested calls"))
        } else if self.has_reported.get() {
            Err(Error::Poisoned)
        } else {
            self.outcome()
        }
    }

    /// Sets the host thread up for `enter`, which crosses into the guest, and tidies up after it.
    fn activate<T: Default>(&self, enter: impl FnOnce(&HostThread) -> T) -> Result<T> {
        let host = HostThread::current();
        if !host.is_ready() {
            host.prepare()?;
        }
        let (outer, frame) = (host.current.replace(self), host.frame.get());
        host.depth.set(host.depth.get() + 1);
        self.status.host.store(host.id.get(), Relaxed);
        self.arrive();
        let result = match self.is_stopped() {
            true => T::default(),
            false => enter(host),
        };
        self.status.move_to(Place::Host);
        host.depth.set(host.depth.get() - 1);
        host.frame.set(frame);
        host.current.set(outer);
        self.settle();
        Ok(result)
    }

    /// Gets ready to run guest code on this host thread.
    #[inline(always)]
    fn arrive(&self) {
        if self.is_threaded() {
            self.adopt_threading();
            self.follow_text();
        }
        crossing::set_base(self.origin);
        self.status.move_to(Place::Guest);
    }

    /// Gives the host thread what the threaded image needs.
    pub fn adopt_threading(&self) {
        let pointer = self.linux.get().pointer;
        HostThread::current().thread_pointer.set(pointer.into());
        if self.host_mask.get().is_none() {
            self.host_mask.set(Some(signals::block_asynchronous()));
        }
    }

    /// Gets ready to run host code.
    #[inline(always)]
    fn depart(&self) {
        if let Some(mask) = self.host_mask.take() {
            signals::change_mask(libc::SIG_SETMASK, mask);
        }
    }

    /// Tidies up after an activation, and turns a fault into the sandbox's cause.
    #[inline(never)]
    fn settle(&self) {
        self.depart();
        if self.status.has(Attention::CACHED) {
            self.status.lower(Attention::CACHED);
            self.cached.set(None);
        }
        if let (Some(fault), Some(position)) = (self.fault.take(), self.position.get()) {
            let (kind, accessed) = fault.classify(position.rsp);
            self.trap(kind, accessed);
        }
    }

    /// Stops the sandbox with a trap at this thread's position.
    pub fn trap(&self, kind: TrapKind, accessed: Option<u32>) {
        self.fail(Error::Trap(self.describe(kind, accessed)));
    }

    /// Stops the sandbox.
    pub fn fail(&self, error: Error) {
        self.sandbox.control.stop(Cause::Failure(error));
    }

    /// Fails if the guest cannot go on, and resumes a host function's panic.
    #[inline(never)]
    pub fn outcome(&self) -> Result<()> {
        if self.is_stopped() {
            self.has_reported.set(true);
            Err(match self.sandbox.control.report() {
                Cause::Interrupt(kind) => Error::Trap(self.describe(kind, None)),
                Cause::Failure(error) => error,
                Cause::Panic(payload) => std::panic::resume_unwind(payload),
            })
        } else if self.status.has(Attention::UNWOUND) {
            Err(Error::Unwound)
        } else {
            Ok(())
        }
    }

    /// Takes back the push of a call by jump that has got no further, since no unwind data describes it.
    pub fn outside_calls(&self, position: Position) -> Position {
        let has_pushed =
            (self.calls_by_jump || self.is_threaded()) && self.sandbox.setup.module.0.calls.is_past_marker(position.pc);
        Position { rsp: position.rsp.wrapping_add(if has_pushed { 8 } else { 0 }), ..position }
    }

    fn describe(&self, kind: TrapKind, accessed: Option<u32>) -> Trap {
        let (cage, module) = (&self.sandbox.cage, &self.sandbox.setup.module);
        let unwind = |position| module.explainer().unwind(position, cage, self.target.word_size());
        let addresses = self.position.take().map(unwind).unwrap_or_default();
        Trap::new(kind, accessed, addresses, module.clone())
    }
}

impl Drop for Thread {
    fn drop(&mut self) {
        self.sandbox.control.remove_thread(&self.status);
    }
}

/// The aligned stack pointer for a call with `size` bytes of stack arguments, below `top`.
#[inline(always)]
fn frame_below(top: u32, size: u32) -> u32 {
    top.wrapping_sub(RED_ZONE).wrapping_sub(size) & !15
}
