//! Counting the time that a sandbox uses: for its budget, for its own clocks, and for the limit on its threads between calls.

use super::{Member, State, Supervisor, Ward, nanoseconds};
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

/// What a clock of the guest's counts.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Clock {
    Monotonic,
    /// The processor time of all its threads, and of the host functions that they call.
    Process,
    /// The same for the thread with this id.
    Thread(u32),
}

/// The processor time of one guest thread, in nanoseconds.
#[derive(Default)]
pub(super) struct Meter {
    used: u64,
    /// While it runs: the host thread, and what that thread's clock showed when it was last counted.
    running: Option<(i32, u64)>,
    /// Whether it was started in the middle of a call. That call's end will not stop it.
    is_late: bool,
}

impl Meter {
    /// Takes in what the host thread has used since it was last counted.
    fn catch_up(&mut self) {
        if let Some((host_thread, last)) = &mut self.running {
            let now = processor_time(*host_thread);
            self.used += now.saturating_sub(std::mem::replace(last, now));
        }
    }

    /// Counts the time of the calling thread from now on.
    fn start(&mut self, is_late: bool) {
        let host_thread = rustix::thread::gettid().as_raw_pid();
        (self.running, self.is_late) = (Some((host_thread, processor_time(host_thread))), is_late);
    }
}

impl Member {
    fn processor_time(&mut self) -> u64 {
        // The host thread of a late meter may have gone on to other work.
        if !self.meter.is_late || self.ward.status.runner() != 0 {
            self.meter.catch_up();
        }
        self.meter.used
    }
}

/// All times are in nanoseconds.
#[derive(Default)]
pub(super) struct Accounts {
    /// The processor time of the threads that are gone.
    settled: u64,
    /// The budget, with the time and the processor time at which it was set.
    budget: Option<(Budget, u64, u64)>,
    /// The time of the last audit, and the processor time by then.
    last_audit: (u64, u64),
    /// The processor time that the guest's own threads have used since the last call, beyond their share.
    debt: u64,
}

impl Supervisor {
    /// Has the processor time of the host's calls counted, from the next one until a reset.
    pub fn meter_calls(&self) {
        self.is_metered.store(true, Relaxed);
        self.control.raise(Attention::SUPERVISED);
    }

    /// Reads a `clock` of processor time for the running thread `ward`. The host's calls are counted from now on.
    pub fn processor_time(&self, ward: &Ward, clock: Clock) -> u64 {
        let mut state = self.state.lock();
        let meter = &mut state.member(ward).meter;
        if meter.running.is_none() {
            meter.start(true);
        }
        if !self.is_metered.load(Relaxed) {
            self.meter_calls();
        }
        state.read(clock)
    }

    /// Starts counting afresh, against `budget`.
    pub fn set_budget(self: &Arc<Self>, budget: Budget) -> Result<()> {
        let (mut state, now) = (self.state.lock(), watchdog::now());
        self.meter_calls();
        state.accounts.budget = Some((budget, now, state.processor_time()));
        let due = state.budget_due(now);
        self.plan(state, due)
    }

    /// The time on the clock and the processor time since the budget was set, if it was.
    pub fn spent(&self) -> Option<[Duration; 2]> {
        let mut state = self.state.lock();
        let (_, start, used_before) = state.accounts.budget?;
        Some([watchdog::now() - start, state.processor_time().saturating_sub(used_before)].map(Duration::from_nanos))
    }

    /// Counts this host thread's time from now on as that of `ward`, if anything depends on it.
    pub fn start_meter(self: &Arc<Self>, ward: &Ward) -> Result<()> {
        if !(ward.is_worker || self.is_metered.load(Relaxed)) {
            return Ok(());
        }
        let (mut state, now) = (self.state.lock(), watchdog::now());
        state.member(ward).meter.start(false);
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
            let meter = &mut state.member(ward).meter;
            meter.catch_up();
            meter.running = None;
        }
    }
}

impl State {
    /// What a `clock` shows, in nanoseconds. That of a thread which is gone shows zero.
    pub(super) fn read(&mut self, clock: Clock) -> u64 {
        match clock {
            Clock::Monotonic => watchdog::now(),
            Clock::Process => self.processor_time(),
            Clock::Thread(id) => {
                let thread = self.members.iter_mut().find(|member| member.has_id(id));
                thread.map_or(0, Member::processor_time)
            }
        }
    }

    fn processor_time(&mut self) -> u64 {
        self.accounts.settled + self.members.iter_mut().map(Member::processor_time).sum::<u64>()
    }

    /// Keeps the time of a thread that is being removed in that of the whole guest.
    pub(super) fn settle(&mut self, ward: &Ward) {
        let thread = self.members.iter().find(|member| std::ptr::eq(&*member.ward, ward));
        self.accounts.settled += thread.map_or(0, |member| member.meter.used);
    }

    /// The first time at which the budget could be spent. It is no later than `now` if it has been.
    fn budget_due(&mut self, now: u64) -> Option<u64> {
        let (budget, start, used_before) = self.accounts.budget?;
        let by_processor = budget.processor.and_then(|limit| {
            let left = nanoseconds(limit).saturating_sub(self.processor_time().saturating_sub(used_before));
            let running = self.members.iter().filter(|member| member.meter.running.is_some()).count();
            let soonest = left.checked_div(running as u64).map(|delay| delay.max(MILLISECOND));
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
