//! The calls that set timers: `alarm`, interval timers, POSIX timers and `timerfd`.

use super::time::{Timespec, from_duration, to_duration, to_rustix};
use crate::core::os::Errno;
use crate::services::call::{Call, Reply, fail, refuse};
use crate::services::supervisor::{Clock, Info, Recipient, Setting, Timer};
use libc::*;
use rustix::time::{Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags};
use std::time::Duration;
use zerocopy::FromBytes;

const MICROSECOND: u64 = 1000;
const SECOND: u64 = 1_000_000_000;

/// The start of `struct sigevent`.
#[derive(Clone, Copy, FromBytes)]
#[repr(C)]
struct Event {
    value: u64,
    signal: c_int,
    kind: c_int,
    thread: u32,
}

/// The nanoseconds in a `time` whose fraction counts this `unit` of them.
fn to_nanoseconds([seconds, fraction]: Timespec, unit: u64) -> Reply<u64> {
    let time = to_duration([seconds, fraction.saturating_mul(unit as i64)]).ok_or(Errno::INVAL)?;
    Ok(time.as_nanos().min(i64::MAX as u128) as u64)
}

impl Call<'_> {
    fn load_setting(&self, pointer: u64, unit: u64) -> Reply<Setting> {
        let [interval, delay] = self.load::<[Timespec; 2]>(pointer)?;
        Ok([to_nanoseconds(interval, unit)?, to_nanoseconds(delay, unit)?])
    }

    fn store_setting(&self, pointer: u64, setting: Setting, unit: u64) -> Reply {
        let times = setting.map(|time| from_duration(Duration::from_nanos(time.next_multiple_of(unit))));
        self.store_optional(pointer, &times.map(|[seconds, nanoseconds]| [seconds, nanoseconds / unit as i64]))
    }

    /// Returns the setting of the interval timer `which`, and gives it any `new` one.
    fn exchange_interval_timer(&self, which: c_int, new: Option<Setting>) -> Reply<Setting> {
        let (clock, signal) = match which {
            ITIMER_REAL => (Clock::Monotonic, SIGALRM),
            ITIMER_VIRTUAL => (Clock::Process, SIGVTALRM),
            ITIMER_PROF => (Clock::Process, SIGPROF),
            _ => return fail(EINVAL),
        };
        if clock == Clock::Process {
            self.processor_time(clock);
        }
        let timer = Timer::new(clock, 0, Some((Recipient::Process, Info::new(signal, SI_KERNEL, 0, 0))));
        Ok(self.process.supervisor.exchange_timer(-1 - which, Some(timer), new)?.setting())
    }

    pub(super) fn alarm(&self, seconds: u32) -> Reply {
        let [_, left] = self.exchange_interval_timer(ITIMER_REAL, Some([0, u64::from(seconds) * SECOND]))?;
        Ok(((left + SECOND / 2) / SECOND).max(left.min(1)))
    }

    pub(super) fn interval_timer(&self, which: c_int, new: Option<u64>, old: u64) -> Reply {
        let new = new.map(|new| if new == 0 { Ok([0; 2]) } else { self.load_setting(new, MICROSECOND) }).transpose()?;
        self.store_setting(old, self.exchange_interval_timer(which, new)?, MICROSECOND)
    }

    pub(super) fn create_timer(&self, named_clock: u64, event: u64, buffer: u64) -> Reply {
        let clock = match named_clock as c_int {
            CLOCK_REALTIME | CLOCK_MONOTONIC | CLOCK_BOOTTIME | CLOCK_TAI => Clock::Monotonic,
            CLOCK_MONOTONIC_RAW | CLOCK_REALTIME_COARSE | CLOCK_MONOTONIC_COARSE => return fail(EOPNOTSUPP),
            clock => self.processor_clock(clock).inspect(|&clock| _ = self.processor_time(clock))?,
        };
        let event = self.load_optional::<Event>(event)?;
        let recipient = match event {
            None => Some(Recipient::Process),
            Some(Event { kind: SIGEV_NONE, .. }) => None,
            Some(Event { signal: 1..=64, kind: SIGEV_SIGNAL | SIGEV_THREAD, .. }) => Some(Recipient::Process),
            Some(Event { signal: 1..=64, kind: SIGEV_THREAD_ID, thread, .. })
                if self.process.supervisor.has_thread(thread) =>
            {
                Some(Recipient::Thread(thread))
            }
            _ => return fail(EINVAL),
        };
        let number = self.process.supervisor.add_timer(|number| {
            let (signal, value) = event.map_or((SIGALRM, number as u64), |event| (event.signal, event.value));
            let info = Info::new(signal, SI_TIMER, number as u64, value);
            Timer::new(clock, named_clock, recipient.map(|recipient| (recipient, info)))
        })?;
        self.store(buffer, &number).inspect_err(|_| _ = self.process.supervisor.remove_timer(number))
    }

    /// The POSIX timer with this `number`, before it gets any `new` setting.
    pub(super) fn timer(&self, number: u64, new: Option<Setting>) -> Reply<Timer> {
        let number = Some(number as i32).filter(|&number| number >= 0).ok_or(Errno::INVAL)?;
        Ok(self.process.supervisor.exchange_timer(number, None, new)?)
    }

    pub(super) fn read_timer(&self, number: u64, buffer: u64) -> Reply {
        self.store_setting(buffer, self.timer(number, None)?.setting(), 1)
    }

    pub(super) fn set_timer(&self, number: u64, flags: c_int, new: u64, old: u64) -> Reply {
        let [interval, mut delay] = if new == 0 { return fail(EINVAL) } else { self.load_setting(new, 1)? };
        if flags & TIMER_ABSTIME != 0 && delay != 0 {
            let now = self.read_clock(self.timer(number, None)?.named_clock)?;
            delay = delay.saturating_sub(to_nanoseconds(now, 1)?).max(1);
        }
        self.store_setting(old, self.timer(number, Some([interval, delay]))?.setting(), 1)
    }

    pub(super) fn delete_timer(&self, number: u64) -> Reply {
        self.timer(number, None)?;
        self.command(|| self.process.supervisor.remove_timer(number as i32))
    }

    pub(super) fn create_timer_file(&self, clock: c_int, flags: c_int) -> Reply {
        let clock = match clock {
            CLOCK_REALTIME => TimerfdClockId::Realtime,
            CLOCK_MONOTONIC => TimerfdClockId::Monotonic,
            CLOCK_BOOTTIME => TimerfdClockId::Boottime,
            CLOCK_REALTIME_ALARM | CLOCK_BOOTTIME_ALARM => return refuse(EPERM, "a guest cannot wake the machine"),
            _ => return fail(EINVAL),
        };
        let all = TimerfdFlags::from_bits_retain(flags as u32) | TimerfdFlags::CLOEXEC;
        self.install_object(flags, || rustix::time::timerfd_create(clock, all))
    }

    /// Stores the setting of a `timerfd`, and gives it a `new` one if there are flags for that.
    pub(super) fn timer_file(&self, fd: u64, new: Option<[u64; 2]>, old: u64) -> Reply {
        let file = self.host_file(fd, EINVAL)?;
        let Itimerspec { it_interval, it_value } = match new {
            None => rustix::time::timerfd_gettime(&file)?,
            Some(_) if file.is_granted => return refuse(EPERM, "the timer is the host's"),
            Some([flags, new]) => {
                let [it_interval, it_value] = self.load::<[Timespec; 2]>(new)?.map(to_rustix);
                let flags = TimerfdTimerFlags::from_bits_retain(flags as u32);
                rustix::time::timerfd_settime(&file, flags, &Itimerspec { it_interval, it_value })?
            }
        };
        self.store_optional(old, &[it_interval, it_value].map(|time| [time.tv_sec, time.tv_nsec]))
    }
}
