//! The threads of one sandbox, and whether they may run.
//!
//! The first cause of a stop wins, and stays until a reset. A single interrupt can be lost: it may arrive just before a
//! thread enters the guest or blocks in the kernel. So the watchdog repeats it until every thread is outside.

use super::watchdog::{self, Appointment, Watched};
use crate::core::crossing::{Attention, Status};
use crate::core::os::threads::{Joinable, ThreadClock};
use crate::core::os::{Lock, Locked, change_mask, fork};
use crate::core::signals;
use crate::error::{Error, Result, TrapKind};
use std::any::Any;
use std::ffi::CStr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

/// The nanoseconds between interrupts of a stopped thread.
const PAUSE: u64 = 1_000_000;
/// The nanoseconds that a withheld signal may have to wait.
const RELAY_PERIOD: u64 = 10_000_000;
/// Between calls, the guest's own threads may use this fraction of a processor for ever, as those that poll do.
const IDLE_SHARE: u64 = 20;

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
    /// In nanoseconds.
    timeout: Option<u64>,
    max_threads: usize,
    appointment: Appointment,
    /// Whether a call has begun since the watchdog's last visit.
    was_called: AtomicBool,
}

#[derive(Default)]
struct State {
    cause: Option<Cause>,
    /// Until when the watchdog looks for threads that are still inside, even if it finds none.
    chase_until: u64,
    members: Vec<Member>,
    /// The host threads that run the threads that the guest made.
    workers: Vec<Joinable>,
    /// The [`fork::generation`] that the members and workers belong to.
    generation: u32,
    /// The processor time of the workers that have ended.
    ended_time: u64,
    /// The time of the last visit, and the processor time that the workers had used by then.
    last_visit: (u64, u64),
    /// The processor time that they have used since the last call, beyond their share.
    debt: u64,
}

struct Member {
    status: Arc<Status>,
    is_worker: bool,
    /// It has made the `exit` system call, and no longer counts.
    has_exited: bool,
    clock: Option<ThreadClock>,
}

impl Control {
    pub fn new(timeout: Option<Duration>, max_threads: usize) -> Self {
        Self {
            state: Lock::new(State { generation: fork::generation(), ..State::default() }),
            timeout: timeout.map(|timeout| u64::try_from(timeout.as_nanos()).unwrap_or(u64::MAX)),
            max_threads,
            appointment: Appointment::default(),
            was_called: AtomicBool::new(false),
        }
    }

    /// The state, brought up to date with any `fork`.
    fn state(&self) -> Locked<'_, State> {
        let mut state = self.state.lock();
        if state.generation != fork::generation() {
            state.recover_from_fork();
        }
        state
    }

    /// Stops the sandbox if a `fork` has cost it threads.
    pub(in crate::core) fn notice_fork(&self) {
        drop(self.state());
    }

    /// Adds a thread with this `attention`. One that is not a worker has the timeout.
    pub(in crate::core) fn add_thread(&self, attention: u8, is_worker: bool) -> Result<Arc<Status>> {
        let mut state = self.state();
        if state.thread_count() >= self.max_threads {
            return Err(Error::Limit("threads"));
        }
        let status = Arc::new(Status::default());
        let timed = if self.timeout.is_some() && !is_worker { Attention::TIMED } else { 0 };
        status.raise(attention | timed | if state.cause.is_some() { Attention::STOPPED } else { 0 });
        state.members.push(Member { status: status.clone(), is_worker, has_exited: false, clock: None });
        Ok(status)
    }

    /// Notes that a thread has exited, so that whoever joins it can make another at once.
    pub(in crate::core) fn note_exit(&self, status: &Arc<Status>) {
        self.state().member(status).into_iter().for_each(|member| member.has_exited = true);
    }

    /// Removes a thread, if it is still there.
    pub(in crate::core) fn remove_thread(&self, status: &Arc<Status>) {
        let mut state = self.state();
        let member = state.members.extract_if(.., |member| Arc::ptr_eq(&member.status, status)).next();
        state.ended_time += member.and_then(|member| member.clock).map_or(0, ThreadClock::read);
    }

    /// Whether the limit allows one more thread.
    pub fn has_room(&self) -> bool {
        self.state().thread_count() < self.max_threads
    }

    /// Whether the sandbox has just one thread, counting those that have exited but are still running.
    pub(in crate::core) fn is_alone(&self) -> bool {
        self.state().members.len() == 1
    }

    pub fn is_stopped(&self) -> bool {
        self.state().cause.is_some()
    }

    /// Starts a host thread that does `work` for the member with this `status`.
    pub(in crate::core) fn start_worker(
        self: &Arc<Self>,
        name: &'static CStr,
        status: Arc<Status>,
        work: impl FnOnce() + Send + 'static,
    ) -> Result<()> {
        let now = watchdog::now();
        watchdog::watch(self, now, now + RELAY_PERIOD)?;
        let control = self.clone();
        // If the thread cannot be started, `work` is dropped, which takes the lock.
        let work = Arc::new(Lock::new(Some(work)));
        let handed = work.clone();
        let mut state = self.state();
        state.workers = std::mem::take(&mut state.workers).into_iter().filter_map(Joinable::unless_ended).collect();
        let worker = Joinable::spawn(name, signals::WITHHELD, move || {
            control.state().member(&status).into_iter().for_each(|member| member.clock = Some(ThreadClock::current()));
            let work = handed.lock().take();
            work.into_iter().for_each(|work| work());
        });
        state.workers.push(worker.map_err(Error::system("start a thread"))?);
        Ok(())
    }

    /// Waits until the guest's own threads have ended. If `stop` is set, it stops the sandbox unless there are none.
    pub fn join_workers(self: &Arc<Self>, stop: bool) {
        let next = || self.state().workers.pop();
        for worker in std::iter::from_fn(next) {
            if stop {
                self.stop(Cause::Interrupt(TrapKind::Cancelled));
            }
            worker.join();
        }
    }

    /// Raises `attention` on every thread.
    pub fn alert(&self, attention: u8) {
        self.state().raise(attention);
    }

    /// Stops every thread, unless the sandbox has stopped already.
    pub fn stop(self: &Arc<Self>, cause: Cause) {
        let mut state = self.state();
        // A host function hands back the error or panic that its nested call took from here.
        let is_handed_back =
            matches!(state.cause, Some(Cause::Failure(Error::Poisoned))) && !matches!(cause, Cause::Interrupt(_));
        if state.cause.is_some() && !is_handed_back {
            return;
        }
        // A lone thread that stops itself is on its way out.
        let needs_chase = matches!(cause, Cause::Interrupt(_)) || state.members.len() > 1;
        state.stop(cause);
        if needs_chase {
            let now = watchdog::now();
            state.chase_until = now + PAUSE;
            state.interrupt_stragglers();
            drop(state);
            let mut is_over = watchdog::watch(self, now, now + PAUSE).is_ok();
            while !is_over {
                let _ = rustix::thread::nanosleep(&rustix::thread::Timespec { tv_sec: 0, tv_nsec: PAUSE as i64 });
                is_over = !self.state().interrupt_stragglers();
            }
        }
    }

    /// Takes any interrupt that is on its way to this thread, which has left the guest. It would otherwise break a
    /// system call of the host's.
    pub(in crate::core) fn absorb_interrupts(&self) {
        // They are sent under the lock, and arrive on the way back from any system call.
        drop(self.state.lock());
        change_mask(libc::SIG_BLOCK, 0);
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
        state.members.iter().for_each(|member| member.status.lower(Attention::STOPPED | Attention::UNWOUND));
        state.debt = 0;
        state.cause.take()
    }

    /// Runs `work`, which is a call on the thread with this `status`, under the timeout.
    pub(in crate::core) fn timed<T>(self: &Arc<Self>, status: &Status, work: impl FnOnce() -> T) -> Result<T> {
        let Some(timeout) = self.timeout.filter(|_| status.has(Attention::TIMED)) else { return Ok(work()) };
        let now = watchdog::now();
        let deadline = now.saturating_add(timeout);
        status.deadline.store(deadline, SeqCst);
        self.was_called.store(true, std::sync::atomic::Ordering::Relaxed);
        let result = watchdog::watch(self, now, deadline).map(|()| work());
        // If the watchdog took the deadline first, the sandbox is stopped once its lock is free.
        if status.deadline.swap(0, SeqCst) == 0 {
            self.absorb_interrupts();
        }
        result
    }

    /// Has the watchdog look after the thread with this `status`, which is about to run the guest in an unusual way:
    /// without the host's signals, or in a child of `fork`.
    pub(in crate::core) fn watch(self: &Arc<Self>, status: &Status) -> Result<()> {
        let now = watchdog::now();
        match (status.withheld.load(SeqCst), status.deadline.load(SeqCst)) {
            (0, 0) => Ok(()),
            (0, deadline) => watchdog::watch(self, now, deadline),
            // Without the watchdog, the signals just wait until the call ends.
            (_, 0) => watchdog::watch(self, now, now + RELAY_PERIOD).or(Ok(())),
            (_, deadline) => watchdog::watch(self, now, deadline.min(now + RELAY_PERIOD)),
        }
    }
}

impl Watched for Control {
    fn appointment(&self) -> &Appointment {
        &self.appointment
    }

    fn visit(&self, now: u64) -> Option<u64> {
        let mut state = self.state();
        let deadlines = || state.members.iter().map(|member| member.status.deadline.load(SeqCst));
        let next_deadline = deadlines().filter(|&deadline| deadline > now).min();
        let is_in_call = self.was_called.swap(false, SeqCst) || deadlines().any(|deadline| deadline != 0);
        let take_deadline = |member: &&Member| {
            let if_past = |deadline| (1..=now).contains(&deadline).then_some(0);
            member.status.deadline.fetch_update(SeqCst, SeqCst, if_past).is_ok()
        };
        let is_late = state.members.iter().filter(take_deadline).count() != 0;
        let budget = self.timeout.filter(|_| state.members.iter().any(|member| member.is_worker));
        if (is_late || budget.is_some_and(|budget| state.charge_workers(now, is_in_call) > budget))
            && state.cause.is_none()
        {
            state.stop(Cause::Interrupt(TrapKind::Timeout));
            state.chase_until = now + PAUSE;
        }
        if state.cause.is_some() {
            return (state.interrupt_stragglers() || now < state.chase_until).then_some(now + PAUSE);
        }
        let patrol = budget.map(|budget| now + (budget / 4).clamp(RELAY_PERIOD, 25 * RELAY_PERIOD));
        [next_deadline, patrol, state.relay_signals().then_some(now + RELAY_PERIOD)].into_iter().flatten().min()
    }
}

impl State {
    fn thread_count(&self) -> usize {
        self.members.iter().filter(|member| !member.has_exited).count()
    }

    fn member(&mut self, status: &Arc<Status>) -> Option<&mut Member> {
        self.members.iter_mut().find(|member| Arc::ptr_eq(&member.status, status))
    }

    fn raise(&self, attention: u8) {
        self.members.iter().for_each(|member| member.status.raise(attention));
    }

    fn stop(&mut self, cause: Cause) {
        self.cause = Some(cause);
        self.raise(Attention::STOPPED);
    }

    /// Interrupts the stopped threads that are still inside. Returns whether there were any.
    fn interrupt_stragglers(&self) -> bool {
        let stopped = self.members.iter().filter(|member| member.status.has(Attention::STOPPED));
        stopped.map(|member| member.status.runner()).filter(|&id| id != 0).map(signals::interrupt).count() != 0
    }

    /// Interrupts each thread for which a withheld signal waits. Returns whether any thread withholds signals.
    fn relay_signals(&self) -> bool {
        let withheld = |member: &Member| member.status.withheld.load(SeqCst);
        let is_any = self.members.iter().any(|member| withheld(member) != 0);
        let pending = if is_any { signals::pending() } else { 0 };
        let takers = self.members.iter().filter(|member| withheld(member) & pending != 0);
        takers.map(|member| member.status.runner()).filter(|&id| id != 0).for_each(signals::interrupt);
        is_any
    }

    /// Adds what the workers have used since the last visit to their debt, and returns that. A call clears it.
    fn charge_workers(&mut self, now: u64, is_in_call: bool) -> u64 {
        let used =
            self.ended_time + self.members.iter().filter_map(|member| member.clock).map(ThreadClock::read).sum::<u64>();
        let (then, used_then) = std::mem::replace(&mut self.last_visit, (now, used));
        let debt = (self.debt + used.saturating_sub(used_then)).saturating_sub((now - then) / IDLE_SHARE);
        self.debt = if is_in_call { 0 } else { debt };
        self.debt
    }

    /// Forgets the threads that did not come along into this child. They may have held the guest's own locks.
    #[cold]
    fn recover_from_fork(&mut self) {
        self.generation = fork::generation();
        let was_inside = |member: &&Member| member.status.runner() != 0 && !signals::exists(member.status.runner());
        let is_lost = |member| was_inside(&member) || (member.is_worker && !member.has_exited);
        if self.members.iter().any(is_lost) && self.cause.is_none() {
            self.stop(Cause::Failure(Error::Forked));
        }
        self.workers.clear();
        self.members.retain(|member| !member.is_worker);
        for member in self.members.iter().filter(was_inside) {
            member.status.set_runner(0);
            member.status.withheld.store(0, SeqCst);
        }
    }
}
