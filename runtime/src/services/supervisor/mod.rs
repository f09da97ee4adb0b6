//! What goes on in a sandbox's own time: its timeouts and budgets, and the signals and timers of its threads.
//!
//! The watchdog visits a [`Supervisor`] whenever one of those is due. So it holds no memory or file of the guest's,
//! which would outlive their instance for as long as a visit takes.

mod accounts;
mod signals;
mod timers;

pub use accounts::Budget;
pub(crate) use accounts::Clock;
pub(crate) use signals::{Action, Actions, Info, MAX_PENDING, Recipient, UNCATCHABLE};
pub(crate) use timers::{Setting, Timer};

use crate::core::crossing::{Attention, Status};
use crate::core::os::{Lock, Locked};
use crate::core::stopping::{Cause, Control};
use crate::error::{Result, TrapKind};
use crate::services::watchdog::{self, Watched};
use accounts::{Accounts, Meter};
use signals::Pending;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};
use std::task::Waker;
use std::time::Duration;

/// The nanoseconds for which an asynchronous call may keep its thread.
const SLICE: u64 = 2_000_000;
/// The end of a slice that is over.
const OVER: u64 = u64::MAX;

/// Keeps time for the threads of one sandbox.
pub(crate) struct Supervisor {
    pub control: Arc<Control>,
    /// In nanoseconds.
    timeout: Option<u64>,
    appointment: AtomicU64,
    /// Whether a call has begun since the watchdog's last visit.
    was_called: AtomicBool,
    /// Whether the processor time of the host's calls is counted, which takes three system calls each.
    is_metered: AtomicBool,
    state: Lock<State>,
}

/// A guest thread, as far as its supervisor can see it without a lock.
pub(crate) struct Ward {
    pub status: Arc<Status>,
    /// Whether the guest made it. Otherwise the host calls it.
    is_worker: bool,
    /// When its call times out, on the watchdog's clock. It is zero outside a timed call.
    deadline: AtomicU64,
    /// When its time slice ends, or [`OVER`]. It is zero unless an asynchronous call is running.
    slice_end: AtomicU64,
    /// Copies of its id and of the signals that it blocks, for those that send it one.
    id: AtomicU32,
    blocked: AtomicU64,
    /// The signals that it is waiting to take, although it blocks them.
    awaited: AtomicU64,
}

impl Ward {
    /// Tells other threads its `id` and the signals that it has `blocked`.
    #[inline]
    pub fn publish(&self, id: u32, blocked: u64) {
        // Whoever reads these holds the supervisor's lock, which this thread takes before it relies on them.
        self.id.store(id, Relaxed);
        self.blocked.store(blocked, Relaxed);
    }

    pub fn await_signals(&self, set: u64) {
        self.awaited.store(set, SeqCst);
    }

    pub fn is_slice_over(&self) -> bool {
        self.slice_end.load(Relaxed) == OVER
    }

    pub fn end_slice(&self) {
        self.slice_end.store(0, Relaxed);
    }
}

#[derive(Default)]
struct State {
    members: Vec<Member>,
    accounts: Accounts,
    actions: Actions,
    /// The signals for the whole process.
    pending: Pending,
    timers: BTreeMap<i32, Timer>,
}

/// The rest of what is known of a thread.
struct Member {
    ward: Arc<Ward>,
    meter: Meter,
    pending: Pending,
    /// What wakes its asynchronous call, while that is suspended.
    waker: Option<Waker>,
}

impl Member {
    fn is_living(&self) -> bool {
        !self.ward.status.has(Attention::EXITED)
    }

    fn has_id(&self, id: u32) -> bool {
        self.is_living() && self.ward.id.load(SeqCst) == id
    }
}

/// The length of `time` on the watchdog's clock.
fn nanoseconds(time: Duration) -> u64 {
    u64::try_from(time.as_nanos()).unwrap_or(u64::MAX)
}

impl Supervisor {
    pub fn new(control: Arc<Control>, timeout: Option<Duration>) -> Self {
        let (was_called, is_metered, appointment, state) = Default::default();
        Self { control, timeout: timeout.map(nanoseconds), appointment, was_called, is_metered, state }
    }

    /// Adds the thread with this `status`.
    pub fn add_thread(&self, status: &Arc<Status>, is_worker: bool) -> Arc<Ward> {
        let (deadline, slice_end, id, awaited) = Default::default();
        // It takes no signal until it has published its own mask.
        let blocked = AtomicU64::new(!0);
        let ward = Arc::new(Ward { status: status.clone(), is_worker, deadline, slice_end, id, blocked, awaited });
        let mut state = self.state.lock();
        if is_worker || self.timeout.is_some() || self.is_metered.load(Relaxed) {
            status.raise(Attention::SUPERVISED);
        }
        state.members.push(Member {
            ward: ward.clone(),
            meter: Meter::default(),
            pending: Pending::default(),
            waker: None,
        });
        ward
    }

    pub fn remove_thread(&self, ward: &Arc<Ward>) {
        let mut state = self.state.lock();
        state.settle(ward);
        state.members.retain(|member| !Arc::ptr_eq(&member.ward, ward));
    }

    /// How many threads there are. One that has exited no longer counts, so whoever joins it can make another at once.
    pub fn thread_count(&self) -> usize {
        self.state.lock().living().count()
    }

    /// Whether there is a thread with this `id`.
    pub fn has_thread(&self, id: u32) -> bool {
        self.state.lock().members.iter().any(|member| member.has_id(id))
    }

    /// Stops the sandbox from outside.
    pub fn interrupt(&self, kind: TrapKind) {
        self.stop(self.state.lock(), kind);
    }

    fn stop(&self, mut state: Locked<State>, kind: TrapKind) {
        self.control.stop(Cause::Interrupt(kind));
        let wakers = Vec::from_iter(state.members.iter_mut().filter_map(|member| member.waker.take()));
        drop(state);
        // They are the host's own code, and this may be the watchdog, which all timeouts depend on.
        wakers.into_iter().for_each(|waker| _ = std::panic::catch_unwind(|| waker.wake()));
    }

    /// Has the thread `ward` alerted once it has run for a time slice.
    pub fn start_slice(self: &Arc<Self>, ward: &Ward) -> Result<()> {
        let now = watchdog::now();
        ward.slice_end.store(now + SLICE, SeqCst);
        watchdog::watch(self, now, now + SLICE)
    }

    /// Ends the time slices of a call that has returned. An alert that came too late for it would slow all later calls.
    pub fn end_slices(&self, ward: &Ward) {
        if ward.slice_end.swap(0, SeqCst) == OVER {
            let mut state = self.state.lock();
            if state.queues().all(|queue| queue.0.is_empty()) {
                ward.status.lower(Attention::ALERTED);
            }
        }
    }

    /// Has any `waker` woken if the sandbox is stopped from outside, while the call on the thread `ward` is suspended.
    pub fn set_waker(&self, ward: &Ward, waker: Option<Waker>) {
        let _dropped_after_the_lock = std::mem::replace(&mut self.state.lock().member(ward).waker, waker);
    }

    /// Forgets the budget, the timers, the signals and all threads but `ward`, and takes on these `actions`.
    pub fn reset(&self, ward: &Ward, actions: &Actions) {
        let mut state = self.state.lock();
        state.members.retain(|member| std::ptr::eq(&*member.ward, ward));
        state.accounts = Accounts::default();
        state.member(ward).meter = Meter::default();
        ward.deadline.store(0, Relaxed);
        state.timers.clear();
        state.queues().for_each(|queue| queue.0.clear());
        if !Arc::ptr_eq(&state.actions, actions) {
            state.actions = actions.clone();
        }
        if self.is_metered.load(Relaxed) {
            self.is_metered.store(false, Relaxed);
            ward.status.lower(if self.timeout.is_none() { Attention::SUPERVISED } else { 0 });
        }
    }

    /// Runs `work`, which is a call on the thread `ward` or the life of a worker, under the timeout and the budget.
    #[inline(always)]
    pub fn supervise<T>(self: &Arc<Self>, ward: &Ward, work: impl FnOnce() -> T) -> Result<T> {
        if !ward.status.has(Attention::SUPERVISED) {
            return Ok(work());
        }
        let result = self.begin(ward).map(|()| work());
        self.end(ward);
        result
    }

    fn begin(self: &Arc<Self>, ward: &Ward) -> Result<()> {
        if let (Some(timeout), false) = (self.timeout, ward.is_worker) {
            let now = watchdog::now();
            let deadline = now.saturating_add(timeout);
            ward.deadline.store(deadline, SeqCst);
            self.was_called.store(true, Relaxed);
            watchdog::watch(self, now, deadline)?;
        }
        self.start_meter(ward)
    }

    fn end(&self, ward: &Ward) {
        self.stop_meter(ward);
        // If the watchdog took the deadline first, the sandbox is stopped once its lock is free.
        if self.timeout.is_some() && !ward.is_worker && ward.deadline.swap(0, SeqCst) == 0 {
            drop(self.state.lock());
            self.control.absorb_interrupts(None);
        }
    }

    /// Has the watchdog come at `time`, if there is one.
    fn plan(self: &Arc<Self>, state: Locked<State>, time: Option<u64>) -> Result<()> {
        drop(state);
        time.map_or(Ok(()), |time| watchdog::watch(self, watchdog::now(), time))
    }
}

impl Watched for Supervisor {
    fn appointment(&self) -> &AtomicU64 {
        &self.appointment
    }

    fn visit(&self, now: u64) -> Option<u64> {
        let mut state = self.state.lock();
        let deadlines = || state.members.iter().map(|member| member.ward.deadline.load(SeqCst));
        let next_deadline = deadlines().filter(|&deadline| deadline > now).min();
        let is_in_call = self.was_called.swap(false, SeqCst) || deadlines().any(|deadline| deadline != 0);
        let take_deadline = |member: &&Member| {
            let if_past = |deadline| (1..=now).contains(&deadline).then_some(0);
            member.ward.deadline.fetch_update(SeqCst, SeqCst, if_past).is_ok()
        };
        let is_late = state.members.iter().filter(take_deadline).count() != 0;
        let next_audit = state.audit(now, self.timeout, is_in_call);
        if is_late || next_audit.is_some_and(|time| time <= now) {
            self.stop(state, TrapKind::Timeout);
            return None;
        }
        for Member { ward, .. } in &state.members {
            if ward.slice_end.fetch_update(SeqCst, SeqCst, |end| (1..=now).contains(&end).then_some(OVER)).is_ok() {
                self.control.alert(&ward.status);
            }
        }
        let slice_ends = state.members.iter().map(|member| member.ward.slice_end.load(SeqCst));
        let next_slice = slice_ends.filter(|end| (1..OVER).contains(end)).min();
        state.fire_timers(self);
        [next_deadline, next_audit, next_slice, state.timers_due()].into_iter().flatten().min()
    }
}

impl State {
    fn living(&self) -> impl Iterator<Item = &Member> {
        self.members.iter().filter(|member| member.is_living())
    }

    fn member(&mut self, ward: &Ward) -> &mut Member {
        let found = self.members.iter_mut().find(|member| std::ptr::eq(&*member.ward, ward));
        found.expect("a thread is a member until it is dropped")
    }
}
