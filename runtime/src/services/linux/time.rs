//! Clocks and sleeping. Reading a clock goes through the host's vDSO, and so not to the kernel.

use crate::core::memory::Query;
use crate::core::os::Errno;
use crate::services::call::{Call, Reply, refusal};
use rustix::thread::{NanosleepRelativeResult as Slept, clock_nanosleep_absolute, clock_nanosleep_relative};
use rustix::time::{ClockId, DynamicClockId, clock_getres, clock_gettime, clock_gettime_dynamic};
use std::ffi::c_int;
use std::time::Duration;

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
    [time.as_secs() as i64, time.subsec_nanos().into()]
}

/// The clocks that are left out belong to other processes or to descriptors, or wake the machine. `CLOCK_TAI` ticks with
/// the real-time clock.
fn vet(clock: u64) -> Reply<ClockId> {
    use ClockId::*;
    let all =
        [Realtime, Monotonic, ProcessCPUTime, ThreadCPUTime, MonotonicRaw, RealtimeCoarse, MonotonicCoarse, Boottime];
    let clock = if clock as c_int == libc::CLOCK_TAI { libc::CLOCK_REALTIME } else { clock as c_int };
    let found = all.into_iter().find(|&each| each as c_int == clock);
    found.ok_or(refusal(libc::EINVAL, "the sandbox does not serve this clock"))
}

pub(in crate::services) fn read_clock(clock: u64) -> Reply<Timespec> {
    let time = match clock as c_int {
        libc::CLOCK_TAI => clock_gettime_dynamic(DynamicClockId::Tai)?,
        _ => clock_gettime(vet(clock)?),
    };
    Ok([time.tv_sec, time.tv_nsec])
}

pub(in crate::services) fn resolution(clock: u64) -> Reply<Timespec> {
    vet(clock).map(clock_getres).map(|time| [time.tv_sec, time.tv_nsec])
}

impl Call<'_> {
    pub(super) fn time_of_day(&self, buffer: u64, zone: u64) -> Reply {
        let time = clock_gettime(ClockId::Realtime);
        self.store_optional(zone, &[0_i32; 2])?;
        self.store_optional(buffer, &[time.tv_sec, time.tv_nsec / 1000])
    }

    pub(super) fn seconds(&self, buffer: u64) -> Reply {
        let seconds = clock_gettime(ClockId::RealtimeCoarse).tv_sec;
        self.store_optional(buffer, &seconds).map(|_| seconds as u64)
    }

    pub(super) fn sleep(&self, clock: u64, flags: u64, time: u64) -> Reply {
        self.sleep_for(clock, flags, self.load(time)?)
    }

    pub(in crate::services) fn sleep_for(&self, clock: u64, flags: u64, time: Timespec) -> Reply {
        let (is_atomic, clock, mut time) = (clock as c_int == libc::CLOCK_TAI, vet(clock)?, to_rustix(time));
        if flags as c_int & libc::TIMER_ABSTIME != 0 {
            if is_atomic {
                let [real, atomic] = [read_clock(libc::CLOCK_REALTIME as u64)?, read_clock(libc::CLOCK_TAI as u64)?];
                time.tv_sec = time.tv_sec.saturating_sub(atomic[0] - real[0] - i64::from(atomic[1] < real[1]));
            }
            return self.command(|| clock_nanosleep_absolute(clock, &time));
        }
        self.command(|| match clock_nanosleep_relative(clock, &time) {
            Slept::Ok => Ok(()),
            Slept::Err(errno) => Err(errno),
            Slept::Interrupted(rest) => {
                time = rest;
                Err(Errno::INTR)
            }
        })
    }

    pub(super) fn pause(&self) -> Reply {
        self.command(|| {
            rustix::event::pause();
            Err(Errno::INTR)
        })
    }

    pub(super) fn resource_usage(&self, who: u64, buffer: u64) -> Reply {
        match who as c_int {
            libc::RUSAGE_CHILDREN => self.store(buffer, &[0_u8; size_of::<libc::rusage>()]),
            _ => self.query(Query::Usage(who as u32), buffer),
        }
    }
}
