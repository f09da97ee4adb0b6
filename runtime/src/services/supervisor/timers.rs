//! A guest's timers, which send it signals.
//!
//! As on Linux, a timer whose signal is waiting or ignored only counts its overruns. So the watchdog does no more for a
//! guest than the guest does for itself.

use super::signals::{Info, Recipient};
use super::{State, Supervisor};
use crate::core::os::threads::processor_time;
use crate::core::os::{Errno, Locked};
use crate::services::watchdog;
use rustix::time::{ClockId, clock_gettime};
use std::ffi::c_int;
use std::sync::Arc;

const MAX_TIMERS: usize = 256;
/// The fewest nanoseconds between two looks at a clock of processor time.
const TICK: u64 = 2_000_000;
/// Each look takes a system call, so they come less often if more than this many timers are running.
const TIMERS_PER_TICK: usize = 8;

/// What a timer counts.
#[derive(Clone, Copy)]
pub(crate) enum Clock {
    Monotonic,
    /// The processor time of the host's process.
    Process,
    /// The processor time of the host thread with this id.
    Thread(i32),
}

impl Clock {
    fn read(self) -> u64 {
        match self {
            Self::Monotonic => watchdog::now(),
            Self::Thread(id) => processor_time(id),
            Self::Process => {
                let time = clock_gettime(ClockId::ProcessCPUTime);
                time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
            }
        }
    }
}

/// The nanoseconds between a timer's expiries, and until the next. It is stopped if the second is zero.
pub(crate) type Setting = [u64; 2];

/// A timer. Those of `timer_create` have numbers from zero up, and those of `setitimer` negative ones.
#[derive(Clone, Copy)]
pub(crate) struct Timer {
    clock: Clock,
    /// The clock that the guest named, on which it may give absolute times.
    pub named_clock: u64,
    /// What it sends, if anything.
    event: Option<(Recipient, Info)>,
    next: Option<u64>,
    interval: u64,
    /// The expiries that have sent nothing: since the last signal was taken, and before that one.
    overruns: [u64; 2],
}

impl Timer {
    pub fn new(clock: Clock, named_clock: u64, event: Option<(Recipient, Info)>) -> Self {
        Self { clock, named_clock, event, next: None, interval: 0, overruns: [0; 2] }
    }

    pub fn setting(&self) -> Setting {
        [self.interval, self.next.map_or(0, |next| next.saturating_sub(self.clock.read()).max(1))]
    }

    /// The overruns of the last signal that was taken.
    pub fn overruns(&self) -> u64 {
        self.overruns[1].min(c_int::MAX as u64)
    }

    /// Moves past the expiries that have come, and counts them.
    fn advance(&mut self) -> u64 {
        let Some((next, late)) = self.next.and_then(|next| Some((next, self.clock.read().checked_sub(next)?))) else {
            return 0;
        };
        let count = late.checked_div(self.interval).unwrap_or(0) + 1;
        self.next = (self.interval != 0).then(|| next.saturating_add(count.saturating_mul(self.interval)));
        count
    }
}

/// Whether `info` is from the timer with this `number`.
fn is_from(info: &Info, number: i32) -> bool {
    info.code == libc::SI_TIMER && info.fields[0] as i32 == number
}

impl Supervisor {
    /// Adds the timer that `new` makes for its number.
    pub fn add_timer(&self, new: impl FnOnce(i32) -> Timer) -> Result<i32, Errno> {
        let timers = &mut self.state.lock().timers;
        let number = (0..MAX_TIMERS as i32).find(|number| !timers.contains_key(number)).ok_or(Errno::AGAIN)?;
        timers.insert(number, new(number));
        Ok(number)
    }

    pub fn remove_timer(&self, number: i32) -> Result<(), Errno> {
        let mut state = self.state.lock();
        state.timers.remove(&number).ok_or(Errno::INVAL)?;
        state.queues().for_each(|queue| queue.0.retain(|info| !is_from(info, number)));
        Ok(())
    }

    /// The timer with this `number` as it is now, or else `default`. It then gets any `new` setting.
    pub fn exchange_timer(
        self: &Arc<Self>,
        number: i32,
        default: Option<Timer>,
        new: Option<Setting>,
    ) -> Result<Timer, Errno> {
        let mut state = self.state.lock();
        state.fire_timers(self);
        let old = state.timers.get(&number).copied().or(default).ok_or(Errno::INVAL)?;
        if let Some([interval, delay]) = new {
            let next = (delay != 0).then(|| old.clock.read().saturating_add(delay));
            let interval = if next.is_some() { interval } else { 0 };
            state.timers.insert(number, Timer { next, interval, overruns: [0; 2], ..old });
            let due = state.timers_due();
            self.plan(state, due).or(Err(Errno::AGAIN))?;
        }
        Ok(old)
    }

    /// Whether a signal is waiting or a timer exists, which no snapshot can hold.
    pub fn has_signals(&self) -> bool {
        let mut state = self.state.lock();
        let is_live = |(&number, timer): (&i32, &Timer)| number >= 0 || timer.next.is_some();
        state.timers.iter().any(is_live) || state.queues().any(|queue| !queue.0.is_empty())
    }

    /// Has the watchdog come for the next timer. It has been running since that was set.
    pub(super) fn plan_timers(self: &Arc<Self>, mut state: Locked<State>) {
        let due = state.timers_due();
        let _ = self.plan(state, due);
    }
}

impl State {
    /// Whether another expiry of the timer with this `number` would send nothing.
    fn is_muted(&mut self, number: i32) -> bool {
        let Some((recipient, info)) = self.timers[&number].event else { return true };
        let is_waiting =
            |waiting: &Info| if number < 0 { waiting.signal == info.signal } else { is_from(waiting, number) };
        self.drops(recipient, info.signal) || self.queues().any(|queue| queue.0.iter().any(is_waiting))
    }

    pub(super) fn fire_timers(&mut self, supervisor: &Supervisor) {
        let expired = self.timers.iter_mut().map(|(&number, timer)| (number, timer.advance(), timer.event));
        for (number, count, event) in Vec::from_iter(expired.filter(|&(_, count, _)| count != 0)) {
            let event = event.filter(|_| !self.is_muted(number));
            let is_sent = event.is_some_and(|(recipient, info)| self.send(supervisor, recipient, info).is_ok());
            let overruns = &mut self.timers.get_mut(&number).expect("it has just expired").overruns[0];
            *overruns = overruns.saturating_add(count - u64::from(is_sent));
        }
    }

    /// When the watchdog must look at the timers next.
    pub(super) fn timers_due(&mut self) -> Option<u64> {
        let running =
            Vec::from_iter(self.timers.iter().filter(|(_, timer)| timer.next.is_some()).map(|(&n, &t)| (n, t)));
        let tick = TICK * running.len().div_ceil(TIMERS_PER_TICK) as u64;
        let delay = |(_, timer): (i32, Timer)| match timer.clock {
            Clock::Monotonic => timer.setting()[1],
            // Several threads may be spending it.
            _ => (timer.setting()[1] / 4).max(tick),
        };
        let soonest = running.into_iter().filter(|&(number, _)| !self.is_muted(number)).map(delay).min();
        soonest.map(|delay| watchdog::now().saturating_add(delay))
    }

    /// Gives a signal that is being taken the overruns of its timer, if it has one.
    pub(super) fn note_delivery(&mut self, mut info: Info) -> Info {
        if let Some(timer) = self.timers.get_mut(&(info.fields[0] as i32)).filter(|_| info.code == libc::SI_TIMER) {
            timer.overruns = [0, timer.overruns[0]];
            info.fields[0] = u64::from(info.fields[0] as u32) | timer.overruns() << 32;
        }
        info
    }
}
