//! Clocks and sleeping.
//!
//! The system's clocks are read through the host's vDSO. Those of processor time count only the guest's own, since the
//! host's would show it what else the process is doing.

use crate::core::os::Errno;
use crate::services::call::{Call, Reply, fail, refuse};
use crate::services::supervisor::Clock;
use rustix::thread::{NanosleepRelativeResult as Slept, clock_nanosleep_absolute, clock_nanosleep_relative};
use rustix::time::{ClockId, DynamicClockId, clock_getres, clock_gettime, clock_gettime_dynamic};
use std::ffi::c_int;
use std::time::{Duration, Instant};

/// `struct timespec`: seconds and nanoseconds.
pub(crate) type Timespec = [i64; 2];

pub(super) fn to_rustix([tv_sec, tv_nsec]: Timespec) -> rustix::time::Timespec {
    rustix::time::Timespec { tv_sec, tv_nsec }
}

/// The length of `time`, if it is a valid one.
pub(super) fn to_duration([seconds, nanoseconds]: Timespec) -> Option<Duration> {
    (seconds >= 0 && (0..1_000_000_000).contains(&nanoseconds))
        .then(|| Duration::new(seconds as u64, nanoseconds as u32))
}

pub(super) fn from_duration(time: Duration) -> Timespec {
    [time.as_secs().min(i64::MAX as u64) as i64, time.subsec_nanos().into()]
}

/// The timeout that a number of `milliseconds` means. A negative one means none.
pub(super) fn from_milliseconds(milliseconds: c_int) -> Option<Timespec> {
    milliseconds.try_into().ok().map(Duration::from_millis).map(from_duration)
}

/// A timeout that runs on while its wait is interrupted and repeated.
pub(super) struct Countdown(Option<(Instant, Duration)>);

impl Countdown {
    pub fn start(timeout: Option<Timespec>) -> Reply<Self> {
        let length = timeout.map(|timeout| to_duration(timeout).ok_or(Errno::INVAL)).transpose()?;
        Ok(Self(length.map(|length| (Instant::now(), length))))
    }

    pub fn left(&self) -> Option<rustix::time::Timespec> {
        self.0.map(|(start, length)| to_rustix(from_duration(length.saturating_sub(start.elapsed()))))
    }
}

/// The clocks that are left out belong to processes, threads or descriptors, or wake the machine. `CLOCK_TAI` ticks with
/// the real-time clock.
fn system_clock(clock: u64) -> Option<ClockId> {
    use ClockId::*;
    let all = [Realtime, Monotonic, MonotonicRaw, RealtimeCoarse, MonotonicCoarse, Boottime];
    let clock = if clock as c_int == libc::CLOCK_TAI { libc::CLOCK_REALTIME } else { clock as c_int };
    all.into_iter().find(|&each| each as c_int == clock)
}

impl Call<'_> {
    /// The `clock` of the processor time of the guest or of one of its threads.
    pub(super) fn processor_clock(&self, clock: c_int) -> Reply<Clock> {
        // A negative clock holds an id, and a bit that says whether that is a thread's.
        let (id, is_thread) = match clock {
            libc::CLOCK_PROCESS_CPUTIME_ID => (0, false),
            libc::CLOCK_THREAD_CPUTIME_ID => (0, true),
            ..0 if clock & 3 != 3 => (!(clock >> 3) as u32, clock & 4 != 0),
            _ => return refuse(libc::EINVAL, "the sandbox does not serve this clock"),
        };
        match id {
            0 if is_thread => Ok(Clock::Thread(self.task.state().id)),
            _ if is_thread && self.process.supervisor.has_thread(id) => Ok(Clock::Thread(id)),
            _ if is_thread => fail(libc::EINVAL),
            _ if id == 0 || id == self.process_id() => Ok(Clock::Process),
            _ => fail(libc::EINVAL),
        }
    }

    /// Reads a `clock` of processor time. In a library, the first reading starts those clocks.
    pub(super) fn processor_time(&self, clock: Clock) -> Duration {
        Duration::from_nanos(self.process.supervisor.processor_time(&self.task.ward, clock))
    }

    #[inline(always)]
    pub(in crate::services) fn read_clock(&self, clock: u64) -> Reply<Timespec> {
        let time = match system_clock(clock) {
            Some(_) if clock as c_int == libc::CLOCK_TAI => clock_gettime_dynamic(DynamicClockId::Tai)?,
            Some(clock) => clock_gettime(clock),
            None => return Ok(from_duration(self.processor_time(self.processor_clock(clock as c_int)?))),
        };
        Ok([time.tv_sec, time.tv_nsec])
    }

    pub(in crate::services) fn resolution(&self, clock: u64) -> Reply<Timespec> {
        let clock = system_clock(clock)
            .map_or_else(|| self.processor_clock(clock as c_int).map(|_| ClockId::ProcessCPUTime), Ok)?;
        let time = clock_getres(clock);
        Ok([time.tv_sec, time.tv_nsec])
    }

    pub(super) fn time_of_day(&self, buffer: u64, zone: u64) -> Reply {
        let time = clock_gettime(ClockId::Realtime);
        self.store_optional(zone, &[0_i32; 2])?;
        self.store_optional(buffer, &[time.tv_sec, time.tv_nsec / 1000])
    }

    pub(super) fn seconds(&self, buffer: u64) -> Reply {
        let seconds = clock_gettime(ClockId::RealtimeCoarse).tv_sec;
        self.store_optional(buffer, &seconds).map(|_| seconds as u64)
    }

    /// Sleeps, and stores what is left of a relative `time` at `rest` if a handler ends that early.
    pub(in crate::services) fn sleep(&self, clock: u64, flags: u64, time: Timespec, rest: u64) -> Reply {
        let (is_atomic, mut time) = (clock as c_int == libc::CLOCK_TAI, to_rustix(time));
        let Some(clock) = system_clock(clock) else {
            return refuse(libc::EINVAL, "a guest cannot sleep on this clock");
        };
        if flags as c_int & libc::TIMER_ABSTIME != 0 {
            if is_atomic {
                let [real, atomic] =
                    [self.read_clock(libc::CLOCK_REALTIME as u64)?, self.read_clock(libc::CLOCK_TAI as u64)?];
                time.tv_sec = time.tv_sec.saturating_sub(atomic[0] - real[0] - i64::from(atomic[1] < real[1]));
            }
            return self.command(|| clock_nanosleep_absolute(clock, &time));
        }
        // The time that passes outside the kernel counts too.
        let countdown = Countdown::start(Some([time.tv_sec, time.tv_nsec]))?;
        let left = || countdown.left().unwrap_or(time);
        let reply = self.command(|| match clock_nanosleep_relative(clock, &left()) {
            Slept::Ok => Ok(()),
            Slept::Err(errno) => Err(errno),
            Slept::Interrupted(_) => Err(Errno::INTR),
        });
        if reply.is_err_and(|failure| failure.errno == libc::EINTR) {
            let time = left();
            self.store_optional(rest, &[time.tv_sec, time.tv_nsec])?;
        }
        reply
    }

    /// `times`. All the time is the user's, and there are no children.
    pub(super) fn times(&self, buffer: u64) -> Reply {
        let ticks = |[seconds, nanoseconds]: Timespec| 100 * seconds + nanoseconds / 10_000_000;
        self.store_optional(buffer, &[ticks(from_duration(self.processor_time(Clock::Process))), 0, 0, 0])?;
        Ok(ticks(self.read_clock(libc::CLOCK_MONOTONIC as u64)?) as u64)
    }

    /// `getrusage`, of which only the user's time and the peak of memory are counted.
    pub(super) fn resource_usage(&self, who: u64, buffer: u64) -> Reply {
        let mut usage = [0; size_of::<libc::rusage>() / 8];
        let time = self.processor_time(match who as c_int {
            libc::RUSAGE_SELF => Clock::Process,
            libc::RUSAGE_THREAD => Clock::Thread(self.task.state().id),
            libc::RUSAGE_CHILDREN => return self.store(buffer, &usage),
            _ => return fail(libc::EINVAL),
        });
        let kibibytes = self.memory().pages().peak() >> 10;
        usage[..5].copy_from_slice(&[time.as_secs(), time.subsec_micros().into(), 0, 0, kibibytes]);
        self.store(buffer, &usage)
    }
}
