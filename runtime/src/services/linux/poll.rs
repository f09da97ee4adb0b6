//! Waiting for descriptors.

use super::time::{Timespec, from_duration, to_duration, to_rustix};
use crate::core::os::Errno;
use crate::services::call::{Call, Reply, fail};
use libc::{POLLERR, POLLHUP, POLLIN, POLLNVAL, POLLOUT, POLLPRI};
use rustix::event::{PollFd, PollFlags};
use std::collections::BTreeMap;
use std::ffi::c_int;
use std::time::Instant;
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// `struct pollfd`.
#[derive(Clone, Copy, Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Interest {
    fd: c_int,
    wanted: i16,
    found: i16,
}

/// The events that count for each of `select`'s sets.
const SELECT_EVENTS: [i16; 3] = [POLLIN | POLLHUP | POLLERR, POLLOUT | POLLERR, POLLPRI];

impl Call<'_> {
    pub(super) fn poll(&self, vector: u64, count: u64, milliseconds: c_int) -> Reply {
        let milliseconds = i64::from(milliseconds);
        let timeout = [milliseconds / 1000, milliseconds % 1000 * 1_000_000];
        self.poll_vector(vector, count, (milliseconds >= 0).then_some(timeout))
    }

    pub(super) fn ppoll(&self, vector: u64, count: u64, timeout: u64) -> Reply {
        self.poll_vector(vector, count, self.load_optional(timeout)?)
    }

    /// `unit` is the nanoseconds in one unit of the timeout's second field.
    pub(super) fn select(&self, count: u64, sets: [u64; 3], timeout: u64, unit: i64) -> Reply {
        if (count as c_int) < 0 {
            return fail(libc::EINVAL);
        }
        let count = (count as u32 as usize).min(self.policy().max_descriptors);
        let mut bits = sets.map(|_| vec![0_u8; count.div_ceil(8)]);
        for (&set, bits) in sets.iter().zip(&mut bits).filter(|(set, _)| **set != 0) {
            self.memory().read_into(set, bits)?;
        }
        // One interest for each member of each set.
        let members = (0..3).flat_map(|set| (0..count).map(move |fd| (set, fd)));
        let members: Vec<_> = members.filter(|&(set, fd)| bits[set][fd / 8] >> (fd % 8) & 1 != 0).collect();
        let interest = |&(set, fd): &(usize, usize)| Interest { fd: fd as c_int, wanted: SELECT_EVENTS[set], found: 0 };
        let mut interests: Vec<_> = members.iter().map(interest).collect();
        let mut left = self.load_optional::<Timespec>(timeout)?;
        left = left.map(|[seconds, fraction]| [seconds, fraction.saturating_mul(unit)]);
        self.wait(&mut interests, &mut left)?;

        let mut ready = 0;
        bits.iter_mut().for_each(|bits| bits.fill(0));
        for ((set, fd), interest) in members.into_iter().zip(interests) {
            if interest.found & POLLNVAL != 0 {
                return fail(libc::EBADF);
            } else if interest.found & interest.wanted != 0 {
                bits[set][fd / 8] |= 1 << (fd % 8);
                ready += 1;
            }
        }
        for (&set, bits) in sets.iter().zip(&bits).filter(|(set, _)| **set != 0) {
            self.store(set, &bits[..])?;
        }
        if let Some([seconds, nanoseconds]) = left {
            self.store(timeout, &[seconds, nanoseconds / unit])?;
        }
        Ok(ready)
    }

    fn poll_vector(&self, vector: u64, count: u64, mut timeout: Option<Timespec>) -> Reply {
        let count = count as u32 as usize;
        if count > self.policy().max_descriptors {
            return fail(libc::EINVAL);
        }
        let mut interests = vec![Interest::default(); count];
        self.memory().read_into(vector, &mut interests)?;
        let ready = self.wait(&mut interests, &mut timeout)?;
        self.store(vector, &interests[..])?;
        Ok(ready)
    }

    /// Polls the guest's descriptors, and leaves the rest of the `timeout`.
    fn wait(&self, interests: &mut [Interest], timeout: &mut Option<Timespec>) -> Reply {
        let duration = timeout.map(|timeout| to_duration(timeout).ok_or(Errno::INVAL)).transpose()?;
        // The kernel takes no more entries than the host may have descriptors, so each file gets just one.
        let mut files = BTreeMap::new();
        let mut translate = |interest: &mut Interest| {
            let file = self.file(interest.fd as u64).ok();
            interest.found = if file.is_none() && interest.fd >= 0 { POLLNVAL } else { 0 };
            let raw = file.as_ref()?.host.number();
            files.entry(raw).or_insert((file?, 0)).1 |= interest.wanted;
            Some(raw)
        };
        let translated: Vec<_> = interests.iter_mut().map(&mut translate).collect();
        let wanted =
            files.values().map(|(file, events)| PollFd::new(file, PollFlags::from_bits_retain(*events as u16)));
        let mut entries: Vec<_> = wanted.collect();

        let (start, is_answered) = (Instant::now(), interests.iter().any(|interest| interest.found != 0));
        let left = || duration.map(|duration| from_duration(duration.saturating_sub(start.elapsed())));
        let wait = || if is_answered { Some([0; 2]) } else { left() }.map(to_rustix);
        self.kernel(|| rustix::event::poll(&mut entries, wait().as_ref()))?;
        *timeout = left();

        let found: BTreeMap<_, _> =
            files.keys().zip(&entries).map(|(&raw, entry)| (raw, entry.revents().bits())).collect();
        for (interest, raw) in interests.iter_mut().zip(translated) {
            let events = raw.map_or(0, |raw| found[&raw] as i16);
            interest.found |= events & (interest.wanted | POLLERR | POLLHUP | POLLNVAL);
        }
        Ok(interests.iter().filter(|interest| interest.found != 0).count() as u64)
    }
}
