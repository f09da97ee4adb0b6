//! What goes on in a sandbox's own time: its timeouts and budgets, and the signals and timers of its threads.
//!
//! The watchdog visits a [`Supervisor`] whenever one of those is due. So it holds no memory or file of the guest's,
//! which would outlive their instance for as long as a visit takes.

mod accounts;

pub use accounts::Budget;

use crate::core::crossing::{Attention, Status};
use crate::core::os::{Lock, Locked};
use crate::core::stopping::watchdog::{self, Appointment, Watched};
use crate::core::stopping::{Cause, Control};
use crate::error::{Result, TrapKind};
use accounts::{Accounts, Meter};
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::Duration;

/// Keeps time for the threads of one sandbox.
pub(crate) struct Supervisor {
    pub control: Arc<Control>,
    /// In nanoseconds.
    timeout: Option<u64>,
    appointment: Appointment,
    /// Whether a call has begun since the watchdog's last visit.
    was_called: AtomicBool,
    /// Whether the processor time of the host's calls is counted, which takes two system calls each.
    is_metered: AtomicBool,
    state: Lock<State>,
}

/// A guest thread, as far as its supervisor can see it without a lock.
pub(crate) struct Ward {
    status: Arc<Status>,
    /// Whether the guest made it. Otherwise the host calls it.
    is_worker: bool,
    /// When its call times out, on the watchdog's clock. It is zero outside a timed call.
    deadline: AtomicU64,
}

#[derive(Default)]
struct State {
    members: Vec<Member>,
    accounts: Accounts,
}

/// The rest of what is known of a thread.
struct Member {
    ward: Arc<Ward>,
    meter: Option<Meter>,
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
        let ward = Arc::new(Ward { status: status.clone(), is_worker, deadline: 0.into() });
        let mut state = self.state.lock();
        if is_worker || self.timeout.is_some() || self.is_metered.load(Relaxed) {
            status.raise(Attention::SUPERVISED);
        }
        state.members.push(Member { ward: ward.clone(), meter: None });
        ward
    }

    pub fn remove_thread(&self, ward: &Arc<Ward>) {
        self.state.lock().members.retain(|member| !Arc::ptr_eq(&member.ward, ward));
    }

    /// How many threads there are. One that has exited no longer counts, so whoever joins it can make another at once.
    pub fn thread_count(&self) -> usize {
        self.state.lock().living().count()
    }

    /// Forgets the budget, and all threads but `ward`.
    pub fn reset(&self, ward: &Ward) {
        let mut state = self.state.lock();
        state.members.retain(|member| std::ptr::eq(&*member.ward, ward));
        state.accounts = Accounts::default();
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
    fn appointment(&self) -> &Appointment {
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
            self.control.stop(Cause::Interrupt(TrapKind::Timeout));
            return None;
        }
        [next_deadline, next_audit].into_iter().flatten().min()
    }
}

impl State {
    fn living(&self) -> impl Iterator<Item = &Member> {
        self.members.iter().filter(|member| !member.ward.status.has(Attention::EXITED))
    }

    fn member(&mut self, ward: &Ward) -> &mut Member {
        let found = self.members.iter_mut().find(|member| std::ptr::eq(&*member.ward, ward));
        found.expect("a thread is a member until it is dropped")
    }
}
