//! Counting the time that a sandbox uses, against its budget and against what its own threads may use between calls.

use super::{State, Supervisor, Ward, nanoseconds};
use crate::core::crossing::Attention;
use crate::core::os::threads::processor_time;
use crate::core::stopping::Cause;
use crate::error::{Result, TrapKind};
use crate::services::watchdog;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

/// Between calls, the guest's own threads may use this fraction of a processor for ever, as those that poll do.
const IDLE_SHARE: u64 = 20;
const MILLISECOND: u64 = 1_000_000;

/// Limits on the time of a whole request, however many calls it takes. See [`crate::Guest::set_budget`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[must_use]
pub struct Budget {
    wall: Option<Duration>,
    processor: Option<Duration>,
}

impl Budget {
    /// A budget without limits, which only counts.
    pub fn new() -> Self {
        Self::default()
    }

    /// Limits the time on the clock, between calls too.
    pub fn wall(self, time: Duration) -> Self {
        Self { wall: Some(time), ..self }
    }

    /// Limits the processor time of all the guest's threads, and of the host functions that they call.
    pub fn processor(self, time: Duration) -> Self {
        Self { processor: Some(time), ..self }
    }
}

/// A host thread that is running a guest thread, and the processor time that it had used before.
#[derive(Clone, Copy)]
pub(super) struct Meter {
    pub host_thread: i32,
    start: u64,
}

impl Meter {
    fn read(self) -> u64 {
        processor_time(self.host_thread).saturating_sub(self.start)
    }
}

/// All times are in nanoseconds.
#[derive(Default)]
pub(super) struct Accounts {
    /// The processor time of the meters that have stopped.
    settled: u64,
    /// The budget, with the time and the processor time at which it was set.
    budget: Option<(Budget, u64, u64)>,
    /// The time of the last audit, and the processor time by then.
    last_audit: (u64, u64),
    /// The processor time that the guest's own threads have used since the last call, beyond their share.
    debt: u64,
}

impl Supervisor {
    /// Starts counting afresh, against `budget`.
    pub fn set_budget(self: &Arc<Self>, budget: Budget) -> Result<()> {
        let (mut state, now) = (self.state.lock(), watchdog::now());
        self.is_metered.store(true, Relaxed);
        self.control.raise(Attention::SUPERVISED);
        state.accounts.budget = Some((budget, now, state.processor_time()));
        let due = state.budget_due(now);
        self.plan(state, due)
    }

    /// The time on the clock and the processor time since the budget was set, if it was.
    pub fn spent(&self) -> Option<[Duration; 2]> {
        let state = self.state.lock();
        let (_, start, used_before) = state.accounts.budget?;
        Some([watchdog::now() - start, state.processor_time().saturating_sub(used_before)].map(Duration::from_nanos))
    }

    /// Counts this host thread's time from now on as that of `ward`, if anything depends on it.
    pub fn start_meter(self: &Arc<Self>, ward: &Ward) -> Result<()> {
        if !(ward.is_worker || self.is_metered.load(Relaxed)) {
            return Ok(());
        }
        let host_thread = rustix::thread::gettid().as_raw_pid();
        let (meter, mut state, now) =
            (Meter { host_thread, start: processor_time(host_thread) }, self.state.lock(), watchdog::now());
        state.member(ward).meter.get_or_insert(meter);
        let due = state.budget_due(now);
        // A short call would be over before the watchdog came.
        if due.is_some_and(|due| due <= now) {
            self.control.stop(Cause::Interrupt(TrapKind::Timeout));
        }
        let patrol = self.timeout.filter(|_| ward.is_worker).map(|timeout| now + patrol_period(timeout));
        self.plan(state, due.into_iter().chain(patrol).min())
    }

    /// Stops counting this host thread's time.
    pub fn stop_meter(&self, ward: &Ward) {
        if ward.is_worker || self.is_metered.load(Relaxed) {
            let mut state = self.state.lock();
            state.accounts.settled += state.member(ward).meter.take().map_or(0, Meter::read);
        }
    }
}

impl State {
    fn meters(&self) -> impl Iterator<Item = Meter> {
        self.members.iter().filter_map(|member| member.meter)
    }

    fn processor_time(&self) -> u64 {
        self.accounts.settled + self.meters().map(Meter::read).sum::<u64>()
    }

    /// The first time at which the budget could be spent. It is no later than `now` if it has been.
    fn budget_due(&self, now: u64) -> Option<u64> {
        let (budget, start, used_before) = self.accounts.budget?;
        let by_processor = budget.processor.and_then(|limit| {
            let left = nanoseconds(limit).saturating_sub(self.processor_time().saturating_sub(used_before));
            let soonest = left.checked_div(self.meters().count() as u64).map(|delay| delay.max(MILLISECOND));
            if left == 0 { Some(now) } else { soonest.map(|delay| now.saturating_add(delay)) }
        });
        budget.wall.map(|limit| start.saturating_add(nanoseconds(limit))).into_iter().chain(by_processor).min()
    }

    /// Brings the accounts up to date, and says when to do so again. That is no later than `now` if they are overdrawn.
    pub(super) fn audit(&mut self, now: u64, timeout: Option<u64>, is_in_call: bool) -> Option<u64> {
        let allowance = timeout.filter(|_| self.members.iter().any(|member| member.ward.is_worker));
        let patrol = allowance.map(|allowance| {
            let (used, accounts) = (self.processor_time(), &mut self.accounts);
            let (then, used_then) = std::mem::replace(&mut accounts.last_audit, (now, used));
            let debt = (accounts.debt + used.saturating_sub(used_then)).saturating_sub((now - then) / IDLE_SHARE);
            accounts.debt = if is_in_call { 0 } else { debt };
            if accounts.debt > allowance { now } else { now + patrol_period(allowance) }
        });
        patrol.into_iter().chain(self.budget_due(now)).min()
    }
}

/// How often the guest's own threads are checked against a `timeout`.
fn patrol_period(timeout: u64) -> u64 {
    (timeout / 4).clamp(10 * MILLISECOND, 250 * MILLISECOND)
}
