//! Clocks and sleeping. Reading a clock goes through the host's vDSO, and so not to the kernel.

use super::{Call, Reply, fail, refuse};
use crate::sys::address_of_mut;
use std::ffi::c_int;

/// `struct timespec`: seconds and nanoseconds.
pub(super) type Timespec = [i64; 2];

type ClockFunction = unsafe extern "C" fn(libc::clockid_t, *mut libc::timespec) -> c_int;

/// Negative clocks belong to other processes or to descriptors.
fn vet(clock: u64) -> Reply<libc::clockid_t> {
    match clock as c_int {
        clock @ (libc::CLOCK_REALTIME..=libc::CLOCK_BOOTTIME | libc::CLOCK_TAI) => Ok(clock),
        _ => refuse(libc::EINVAL, "the sandbox does not serve this clock"),
    }
}

pub(super) fn read(function: ClockFunction, clock: u64) -> Reply<Timespec> {
    let (clock, mut time): (_, Timespec) = (vet(clock)?, [0; 2]);
    // SAFETY: `time` has the layout of the structure.
    match unsafe { function(clock, time.as_mut_ptr().cast()) } {
        0 => Ok(time),
        _ => fail(libc::EINVAL),
    }
}

impl Call<'_> {
    pub(super) fn read_clock(&self, with: ClockFunction, clock: u64, buffer: Option<u64>) -> Reply {
        let time = read(with, clock)?;
        buffer.map_or(Ok(0), |buffer| self.store(buffer, &time))
    }

    pub(super) fn time_of_day(&self, buffer: u64, zone: u64) -> Reply {
        let [seconds, nanoseconds] = read(libc::clock_gettime, libc::CLOCK_REALTIME as u64)?;
        self.store_optional(zone, &[0_i32; 2])?;
        self.store_optional(buffer, &[seconds, nanoseconds / 1000])
    }

    pub(super) fn seconds(&self, buffer: u64) -> Reply {
        let [seconds, _] = read(libc::clock_gettime, libc::CLOCK_REALTIME_COARSE as u64)?;
        self.store_optional(buffer, &seconds)?;
        Ok(seconds as u64)
    }

    pub(super) fn sleep(&self, clock: u64, flags: u64, time: u64) -> Reply {
        self.sleep_for(clock, flags, self.load(time)?)
    }

    pub(super) fn sleep_for(&self, clock: u64, flags: u64, mut time: Timespec) -> Reply {
        let clock = vet(clock)? as u64;
        // An interrupted relative sleep leaves the rest in `time`, ready to be repeated.
        let (flags, time) = (flags & libc::TIMER_ABSTIME as u64, address_of_mut(&mut time));
        // SAFETY: the time is a copy.
        unsafe { self.kernel(libc::SYS_clock_nanosleep, [clock, flags, time, time]) }
    }

    pub(super) fn times(&self, buffer: u64) -> Reply {
        // SAFETY: the buffer is bounded.
        unsafe { self.kernel(libc::SYS_times, [self.optional::<libc::tms>(buffer)?]) }
    }

    pub(super) fn resource_usage(&self, who: u64, buffer: u64) -> Reply {
        match who as c_int {
            libc::RUSAGE_CHILDREN => self.store(buffer, &[0_u8; size_of::<libc::rusage>()]),
            // SAFETY: the buffer is bounded.
            _ => unsafe { self.kernel(libc::SYS_getrusage, [who, self.place::<libc::rusage>(buffer)?]) },
        }
    }
}
