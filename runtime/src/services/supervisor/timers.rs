//! A guest's timers, which send it signals.
//!
//! As on Linux, a timer whose signal is waiting or ignored only counts its overruns. So the watchdog does no more for a
//! guest than the guest does for itself.

use super::signals::{Info, Recipient};
use super::{Clock, State, Supervisor};
use crate::core::os::{Errno, Locked};
use crate::services::watchdog;
use std::ffi::c_int;
use std::sync::Arc;

const MAX_TIMERS: usize = 256;
/// The fewest nanoseconds between two looks at a clock of processor time.
const TICK: u64 = 2_000_000;
/// Each look takes a system call, so they come less often if more than this many timers are running.
const TIMERS_PER_TICK: usize = 8;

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
    /// What its clock showed when it was last advanced.
    now: u64,
    interval: u64,
    /// The expiries that have sent nothing: since the last signal was taken, and before that one.
    overruns: [u64; 2],
}

impl Timer {
    pub fn new(clock: Clock, named_clock: u64, event: Option<(Recipient, Info)>) -> Self {
        Self { clock, named_clock, event, next: None, now: 0, interval: 0, overruns: [0; 2] }
    }

    /// Its setting when it was last advanced.
    pub fn setting(&self) -> Setting {
        [self.interval, self.next.map_or(0, |next| next.saturating_sub(self.now).max(1))]
    }

    /// The overruns of the last signal that was taken.
    pub fn overruns(&self) -> u64 {
        self.overruns[1].min(c_int::MAX as u64)
    }

    /// Moves past the expiries that have come by `now` on its clock, and counts them.
    fn advance(&mut self, now: u64) -> u64 {
        self.now = now;
        let Some((next, late)) = self.next.and_then(|next| Some((next, now.checked_sub(next)?))) else {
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
            let next = (delay != 0).then(|| state.read(old.clock).saturating_add(delay));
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
        for (number, Timer { clock, event, .. }) in self.running_timers() {
            let now = self.read(clock);
            let count = self.timers.get_mut(&number).expect("it is running").advance(now);
            if count == 0 {
                continue;
            }
            let event = event.filter(|_| !self.is_muted(number));
            let is_sent = event.is_some_and(|(recipient, info)| self.send(supervisor, recipient, info).is_ok());
            let overruns = &mut self.timers.get_mut(&number).expect("it has just expired").overruns[0];
            *overruns = overruns.saturating_add(count - u64::from(is_sent));
        }
    }

    /// When the watchdog must look at the timers next.
    pub(super) fn timers_due(&mut self) -> Option<u64> {
        let mut running = self.running_timers();
        let tick = TICK * running.len().div_ceil(TIMERS_PER_TICK) as u64;
        running.retain(|&(number, _)| !self.is_muted(number));
        let due = |(_, Timer { clock, next, .. })| match clock {
            Clock::Monotonic => next,
            // Several threads may be spending it.
            _ => Some(watchdog::now().saturating_add((next?.saturating_sub(self.read(clock)) / 4).max(tick))),
        };
        running.into_iter().filter_map(due).min()
    }

    fn running_timers(&self) -> Vec<(i32, Timer)> {
        self.timers.iter().filter(|(_, timer)| timer.next.is_some()).map(|(&number, &timer)| (number, timer)).collect()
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
