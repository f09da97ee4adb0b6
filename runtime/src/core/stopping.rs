//! Stopping or alerting the threads of a sandbox, from any thread.
//!
//! The first cause of a stop wins, and stays until a reset. A single interrupt can be lost: it may arrive just before a
//! thread enters the guest or blocks in the kernel. So the watchdog *chases* a thread that is stopped or alerted, by
//! repeating the interrupt until it is outside or has answered. The services keep that thread, and this module says what
//! it does on each visit.

use crate::core::crossing::{Attention, HostThread, Status};
use crate::core::os::{Lock, Locked, change_mask, fork};
use crate::core::signals;
use crate::error::{Error, Result, TrapKind};
use std::any::Any;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::Duration;

/// The nanoseconds between the interrupts of a chase.
const PAUSE: u64 = 1_000_000;
/// The nanoseconds that a withheld signal may have to wait.
pub(crate) const RELAY_PERIOD: u64 = 10_000_000;
const CHASED: u16 = Attention::STOPPED | Attention::ALERTED;

/// Makes sure that the watchdog runs, and has it call [`Control::visit`] within any number of nanoseconds that is given.
pub(crate) type Summon = fn(&Arc<Control>, Option<u64>) -> Result<()>;

/// Why a sandbox stopped.
pub(crate) enum Cause {
    /// A timeout or cancellation. Each call that it ends reports its own position.
    Interrupt(TrapKind),
    /// A trap, an exit or a host function's error.
    Failure(Error),
    /// A host function's panic, for a host thread to carry on with.
    Panic(Box<dyn Any + Send>),
}

/// The threads of one sandbox, and whether they may run.
pub(crate) struct Control {
    state: Lock<State>,
    summon: Summon,
    /// When the watchdog will come next, for its own use.
    pub appointment: AtomicU64,
}

#[derive(Default)]
struct State {
    cause: Option<Cause>,
    /// Whether the watchdog must look once more after its next visit, which may be too soon to see a thread enter.
    is_chase_new: bool,
    /// The status of each thread, and whether it is a *worker*: one that the guest made.
    members: Vec<(Arc<Status>, bool)>,
    /// The [`fork::generation`] that the members belong to.
    generation: u32,
}

impl Control {
    pub fn new(summon: Summon) -> Arc<Self> {
        Arc::new(Self { state: Lock::default(), summon, appointment: AtomicU64::new(0) })
    }

    /// The state, brought up to date with any `fork`.
    fn state(&self) -> Locked<'_, State> {
        let mut state = self.state.lock();
        if state.generation != fork::generation() {
            state.recover_from_fork();
        }
        state
    }

    /// Adds a thread with this `attention`.
    pub(in crate::core) fn add_thread(&self, attention: u16, is_worker: bool) -> Arc<Status> {
        let (mut state, status) = (self.state(), Arc::new(Status::default()));
        status.raise(attention | if state.cause.is_some() { Attention::STOPPED } else { 0 });
        state.members.push((status.clone(), is_worker));
        status
    }

    pub(in crate::core) fn remove_thread(&self, status: &Arc<Status>) {
        self.state().members.retain(|(member, _)| !Arc::ptr_eq(member, status));
    }

    /// Whether the sandbox has just one thread.
    pub fn is_alone(&self) -> bool {
        self.state().members.len() == 1
    }

    /// Whether the sandbox has stopped. In a child of `fork`, this first stops a sandbox whose threads stayed in the parent.
    pub fn is_stopped(&self) -> bool {
        self.state().cause.is_some()
    }

    /// Raises `attention` on every thread.
    pub fn raise(&self, attention: u16) {
        self.state().raise(attention);
    }

    /// Has the thread with this `status` served soon, even if it is computing or blocked.
    pub fn alert(self: &Arc<Self>, status: &Status) {
        status.raise(Attention::ALERTED);
        // A thread that alerts itself is being served already. Without the watchdog, only the first interrupt is sent.
        if status.runner() == 0 || status.runner() != HostThread::current().id.get() {
            let _ = self.chase(self.state());
        }
    }

    /// Stops every thread, unless the sandbox has stopped already.
    pub fn stop(self: &Arc<Self>, cause: Cause) {
        let mut state = self.state();
        // A nested call takes an error or panic that cannot be cloned, and leaves `Poisoned` in its place. If the host
        // function then passes it on, it becomes the cause again, so that the outer call reports it.
        let is_handed_back =
            matches!(state.cause, Some(Cause::Failure(Error::Poisoned))) && !matches!(cause, Cause::Interrupt(_));
        if state.cause.is_some() && !is_handed_back {
            return;
        }
        // A sandbox's only thread needs no interrupt if it stops itself, because it is about to leave anyway.
        let needs_chase = matches!(cause, Cause::Interrupt(_)) || state.members.len() > 1;
        state.stop(cause);
        let mut is_over = !needs_chase || self.chase(state).is_ok();
        while !is_over {
            crate::core::os::threads::uncancellable(|| std::thread::sleep(Duration::from_nanos(PAUSE)));
            is_over = !self.state().interrupt(CHASED);
        }
    }

    fn chase(self: &Arc<Self>, mut state: Locked<State>) -> Result<()> {
        state.is_chase_new = true;
        state.interrupt(CHASED);
        drop(state);
        (self.summon)(self, Some(PAUSE))
    }

    /// Receives any interrupt that is still on its way to this thread after it has left the guest, so that none breaks a
    /// later system call of the host's. It also sets the thread's signal `mask`, if there is one.
    pub fn absorb_interrupts(&self, mask: Option<u64>) {
        // Interrupts are sent under the lock, so taking it waits for any sender. The kernel then delivers the signal on
        // the way back from the next system call.
        drop(self.state.lock());
        change_mask(if mask.is_some() { libc::SIG_SETMASK } else { libc::SIG_BLOCK }, mask.unwrap_or(0));
    }

    /// The cause, for a host thread to report. What cannot be cloned goes to the first that asks.
    pub(in crate::core) fn report(&self) -> Cause {
        const POISONED: Cause = Cause::Failure(Error::Poisoned);
        match &mut self.state().cause {
            None => POISONED,
            Some(Cause::Interrupt(kind)) => Cause::Interrupt(*kind),
            Some(Cause::Failure(Error::Exit(status))) => Cause::Failure(Error::Exit(*status)),
            Some(Cause::Failure(Error::Trap(trap))) => Cause::Failure(Error::Trap(trap.clone())),
            Some(cause) => std::mem::replace(cause, POISONED),
        }
    }

    /// Lets the threads run again, and returns the old cause.
    pub(in crate::core) fn revive(&self) -> Option<Cause> {
        let mut state = self.state();
        state.members.iter().for_each(|(status, _)| status.lower(CHASED | Attention::UNWOUND | Attention::SUSPENDED));
        state.cause.take()
    }

    /// Has the watchdog look after the thread with this `status`, which is about to run the guest in an unusual way:
    /// alerted, without the host's signals, or in a child of `fork`.
    pub(in crate::core) fn watch(self: &Arc<Self>, status: &Status) -> Result<()> {
        if status.has(Attention::ALERTED | Attention::MASKED) {
            // Without the watchdog, signals just wait until the call ends.
            let _ = (self.summon)(self, Some(if status.has(Attention::ALERTED) { PAUSE } else { RELAY_PERIOD }));
        }
        (self.summon)(self, None)
    }

    /// Sends the interrupts that are due, and says in how many nanoseconds to come again.
    pub fn visit(&self) -> Option<u64> {
        let mut state = self.state();
        let is_any = state.interrupt(CHASED | Attention::MASKED);
        let is_chasing = std::mem::take(&mut state.is_chase_new) || state.inside(CHASED).next().is_some();
        if is_chasing { Some(PAUSE) } else { is_any.then_some(RELAY_PERIOD) }
    }
}

impl State {
    fn raise(&self, attention: u16) {
        self.members.iter().for_each(|(status, _)| status.raise(attention));
    }

    fn stop(&mut self, cause: Cause) {
        self.cause = Some(cause);
        self.raise(Attention::STOPPED);
    }

    /// The runner of each thread that is inside and has some of this `attention`.
    fn inside(&self, attention: u16) -> impl Iterator<Item = i32> {
        let wanted = self.members.iter().filter(move |(status, _)| status.has(attention));
        wanted.map(|(status, _)| status.runner()).filter(|&id| id != 0)
    }

    /// Interrupts those threads, unless a handler of the host's has them. Returns whether there were any.
    fn interrupt(&self, attention: u16) -> bool {
        let mut runners = self.inside(attention).peekable();
        let is_any = runners.peek().is_some();
        runners.filter(|&id| id > 0).for_each(signals::interrupt);
        is_any
    }

    /// Forgets the threads that did not come along into this child. They may have held the guest's own locks.
    #[cold]
    fn recover_from_fork(&mut self) {
        self.generation = fork::generation();
        let was_inside = |status: &Status| status.runner() != 0 && !signals::exists(status.runner().abs());
        let mut living = self.members.iter().filter(|(status, _)| !status.has(Attention::EXITED));
        if living.any(|(status, is_worker)| *is_worker || was_inside(status)) && self.cause.is_none() {
            self.stop(Cause::Failure(Error::Forked));
        }
        self.members.retain(|(_, is_worker)| !is_worker);
        self.members.iter().filter(|(status, _)| was_inside(status)).for_each(|(status, _)| status.set_runner(0));
    }
}
