//! Stopping a sandbox, from any thread.
//!
//! The first cause wins, and stays until a reset. Each guest thread has a [`Status`] that its
//! crossings look at. A thread announces its [`Place`] and then checks its [`Attention`]; a stopper
//! raises the attention and then has the watchdog interrupt the thread until it is in host code.

use crate::sys::lock;
use crate::{Error, TrapKind, watchdog};
use std::any::Any;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicU8, AtomicU64, compiler_fence};
use std::sync::{Arc, Mutex, Weak};

/// The reasons for a crossing to leave its fast path, as bits.
pub(crate) struct Attention;

impl Attention {
    /// The sandbox is stopped.
    pub const STOPPED: u8 = 1;
    /// This thread has a fault to report.
    pub const FAULTED: u8 = 2;
    /// The guest left a nested activation by `longjmp`, and waits in the saved registers.
    pub const UNWOUND: u8 = 4;
    /// The sandbox runs its threaded image.
    pub const THREADED: u8 = 8;
    /// Calls have a timeout.
    pub const TIMED: u8 = 16;
    /// The thread holds on to a host function, to be let go when its call ends.
    pub const CACHED: u8 = 32;
    /// Crossings are being counted, to see whether the dormant text would pay.
    pub const COUNTING: u8 = 64;
    /// Every bit.
    pub const ANY: u8 = !0;
}

/// Whose code a guest thread is running.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(u8)]
pub(crate) enum Place {
    /// The host's, or none.
    Host,
    /// The guest's, or a crossing's.
    Guest,
    /// The runtime's, to serve a system call.
    Kernel,
}

/// The part of a guest thread that other threads may see.
#[derive(Default)]
pub(crate) struct Status {
    attention: AtomicU8,
    place: AtomicU8,
    /// The id of the host thread that last entered it.
    pub host: AtomicI32,
    /// When the current call times out, on the watchdog's clock. Zero outside a timed call.
    pub deadline: AtomicU64,
    /// Whether the watchdog will look at `deadline`.
    pub is_watched: AtomicBool,
}

impl Status {
    #[inline(always)]
    pub fn has(&self, attention: u8) -> bool {
        self.attention.load(Relaxed) & attention != 0
    }

    pub fn raise(&self, attention: u8) {
        self.attention.fetch_or(attention, SeqCst);
    }

    pub fn lower(&self, attention: u8) {
        self.attention.fetch_and(!attention, SeqCst);
    }

    #[inline(always)]
    pub fn place(&self) -> Place {
        match self.place.load(Relaxed) {
            place if place == Place::Guest as u8 => Place::Guest,
            place if place == Place::Kernel as u8 => Place::Kernel,
            _ => Place::Host,
        }
    }

    /// This needs no hardware fence, because the watchdog looks again after a pause.
    #[inline(always)]
    pub fn move_to(&self, place: Place) {
        compiler_fence(SeqCst);
        self.place.store(place as u8, Relaxed);
        compiler_fence(SeqCst);
    }
}

/// Why a sandbox stopped.
pub(crate) enum Cause {
    /// A timeout or cancellation. Each call that it ends reports its own position.
    Interrupt(TrapKind),
    /// A trap, an exit or a host function's error.
    Failure(Error),
    /// A host function's panic, for a host thread to carry on with.
    Panic(Box<dyn Any + Send>),
}

/// The threads of one instance, and whether they may run.
#[derive(Default)]
pub(crate) struct Control(Mutex<State>);

#[derive(Default)]
struct State {
    cause: Option<Cause>,
    threads: Vec<Arc<Status>>,
}

impl Control {
    /// Adds a thread, unless `limit` would be passed.
    pub fn add_thread(&self, attention: u8, limit: usize) -> Option<Arc<Status>> {
        let mut state = lock(&self.0);
        let stopped = state.cause.as_ref().map_or(0, |_| Attention::STOPPED);
        (state.threads.len() < limit).then(|| {
            let status = Arc::new(Status { attention: AtomicU8::new(attention | stopped), ..Status::default() });
            state.threads.push(status.clone());
            status
        })
    }

    /// Removes a thread, if it is still there.
    pub fn remove_thread(&self, status: &Arc<Status>) {
        (lock(&self.0).threads).retain(|other| !Arc::ptr_eq(other, status));
    }

    pub fn is_stopped(&self) -> bool {
        lock(&self.0).cause.is_some()
    }

    pub fn thread_count(&self) -> usize {
        lock(&self.0).threads.len()
    }

    /// Stops every thread, unless the sandbox has stopped already.
    pub fn stop(self: &Arc<Self>, cause: Cause) {
        self.stop_if(|| true, cause);
    }

    /// Like [`Self::stop`], if `condition` holds. No reset can come between the two.
    pub fn stop_if(self: &Arc<Self>, condition: impl FnOnce() -> bool, cause: Cause) {
        let mut state = lock(&self.0);
        // A host function hands back the error or panic that its nested call took from here.
        let is_handed_back =
            matches!(state.cause, Some(Cause::Failure(Error::Poisoned))) && !matches!(cause, Cause::Interrupt(_));
        if (state.cause.is_some() && !is_handed_back) || !condition() {
            return;
        }
        // A lone thread that stops itself is on its way out.
        let is_threaded = |status: &Arc<Status>| status.has(Attention::THREADED);
        let needs_chase = matches!(cause, Cause::Interrupt(_)) || state.threads.iter().any(is_threaded);
        state.cause = Some(cause);
        for status in &state.threads {
            status.raise(Attention::STOPPED);
        }
        drop(state);
        if needs_chase {
            watchdog::chase(self.clone());
        }
    }

    /// Interrupts the stopped threads that are not in host code. Returns whether there were any.
    pub fn interrupt_stragglers(&self) -> bool {
        let state = lock(&self.0);
        let is_late = |status: &&Arc<Status>| status.has(Attention::STOPPED) && status.place() != Place::Host;
        let stragglers = state.threads.iter().filter(is_late);
        let interrupt = |status: &&Arc<Status>| crate::signals::interrupt(status.host.load(SeqCst));
        stragglers.inspect(interrupt).count() != 0
    }

    /// The cause, for a host thread to report. What cannot be cloned goes to the first that asks.
    pub fn report(&self) -> Cause {
        const POISONED: Cause = Cause::Failure(Error::Poisoned);
        match &mut lock(&self.0).cause {
            None => POISONED,
            Some(Cause::Interrupt(kind)) => Cause::Interrupt(*kind),
            Some(Cause::Failure(Error::Exit(status))) => Cause::Failure(Error::Exit(*status)),
            Some(Cause::Failure(Error::Trap(trap))) => Cause::Failure(Error::Trap(trap.clone())),
            Some(cause) => std::mem::replace(cause, POISONED),
        }
    }

    /// Lets the threads run again, and returns the old cause.
    pub fn revive(&self) -> Option<Cause> {
        let mut state = lock(&self.0);
        for status in &state.threads {
            status.lower(!(Attention::TIMED | Attention::COUNTING));
        }
        state.cause.take()
    }
}

/// Stops instances from any thread, at no cost to them while they run.
///
/// A running call returns a trap of the kind [`TrapKind::Cancelled`]; if none is running, the next
/// one does. A host function that is running is not interrupted, and the guest never resumes.
#[derive(Clone, Default)]
pub struct Canceller(Arc<Mutex<Targets>>);

#[derive(Default)]
struct Targets {
    is_cancelled: bool,
    controls: Vec<Weak<Control>>,
}

impl Canceller {
    /// A canceller to pass to [`crate::Config::canceller`], so that it covers constructors too.
    pub fn new() -> Self {
        Self::default()
    }

    /// Stops the instances, and any that are later made with this canceller.
    /// A reset revives an instance, which can then be cancelled again.
    pub fn cancel(&self) {
        let mut targets = lock(&self.0);
        targets.is_cancelled = true;
        let controls: Vec<_> = targets.controls.iter().filter_map(Weak::upgrade).collect();
        drop(targets);
        for control in controls {
            control.stop(Cause::Interrupt(TrapKind::Cancelled));
        }
    }

    pub(crate) fn attach(&self, control: &Arc<Control>) {
        let mut targets = lock(&self.0);
        if targets.controls.len() == targets.controls.capacity() {
            targets.controls.retain(|old| old.strong_count() != 0);
            let live = targets.controls.len();
            targets.controls.reserve(live);
        }
        targets.controls.push(Arc::downgrade(control));
        if targets.is_cancelled {
            control.stop(Cause::Interrupt(TrapKind::Cancelled));
        }
    }
}

impl std::fmt::Debug for Canceller {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Canceller")
    }
}
