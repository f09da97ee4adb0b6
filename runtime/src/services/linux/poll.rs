//! Waiting for descriptors, by `poll`, `select` and `epoll`.

use super::time::{Countdown, Timespec, to_rustix};
use crate::core::os::Errno;
use crate::services::call::{Call, Reply, fail};
use crate::services::state::{File, HostFile};
use libc::{POLLERR, POLLHUP, POLLIN, POLLNVAL, POLLOUT, POLLPRI, POLLRDNORM, POLLWRNORM};
use rustix::event::epoll::{self, CreateFlags, EventData, EventFlags};
use rustix::event::{PollFd, PollFlags};
use std::collections::BTreeMap;
use std::ffi::c_int;
use std::sync::Arc;
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// `struct pollfd`.
#[derive(Clone, Copy, Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Interest {
    fd: c_int,
    wanted: i16,
    found: i16,
}

/// `struct epoll_event`.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C, packed)]
struct Event(u32, u64);

/// The events that count for each of `select`'s sets.
const SELECT_EVENTS: [i16; 3] = [POLLIN | POLLHUP | POLLERR, POLLOUT | POLLERR, POLLPRI];
/// The most events that one `epoll_wait` returns.
const MAX_EVENTS: usize = 1024;

impl Call<'_> {
    pub(super) fn poll(&self, vector: u64, count: u64, countdown: &Countdown) -> Reply {
        let count = count as u32 as usize;
        if count > self.descriptor_limit() {
            return fail(libc::EINVAL);
        }
        let mut interests = vec![Interest::default(); count];
        self.memory().read_into(vector, &mut interests)?;
        let ready = self.await_files(&mut interests, countdown)?;
        self.store(vector, &interests[..]).map(|_| ready)
    }

    /// Runs `wait` under the timeout at `pointer`, and leaves there what is left of that. The timeout's fraction counts
    /// this `unit` of nanoseconds.
    pub(super) fn counting_down(&self, pointer: u64, unit: i64, wait: impl FnOnce(&Countdown) -> Reply) -> Reply {
        let normal = |[seconds, fraction]: Timespec| match unit {
            1 => [seconds, fraction],
            _ => [seconds.saturating_add(fraction.max(0) / 1_000_000), fraction % 1_000_000 * unit],
        };
        let countdown = Countdown::start(self.load_optional(pointer)?.map(normal))?;
        let reply = wait(&countdown);
        // Linux allows a timeout that cannot be written.
        let _ = countdown.left().map(|left| self.store(pointer, &[left.tv_sec, left.tv_nsec / unit]));
        reply
    }

    pub(super) fn select(&self, count: c_int, sets: [u64; 3], countdown: &Countdown) -> Reply {
        let count = usize::try_from(count).or(fail(libc::EINVAL))?.min(self.policy().max_descriptors);
        let mut bits = sets.map(|_| vec![0_u8; count.div_ceil(64) * 8]);
        for (&set, bits) in sets.iter().zip(&mut bits).filter(|(set, _)| **set != 0) {
            self.memory().read_into(set, bits)?;
        }
        // One interest for each member of each set.
        let members = (0..3).flat_map(|set| (0..count).map(move |fd| (set, fd)));
        let members: Vec<_> = members.filter(|&(set, fd)| bits[set][fd / 8] >> (fd % 8) & 1 != 0).collect();
        let interest = |&(set, fd): &(usize, usize)| Interest { fd: fd as c_int, wanted: SELECT_EVENTS[set], found: 0 };
        let mut interests: Vec<_> = members.iter().map(interest).collect();
        let counts = |interest: &Interest| interest.found & (interest.wanted | POLLNVAL) != 0;
        // `poll` reports a hang-up whether or not it is wanted. Such a file has no more to say.
        while self.await_files(&mut interests, countdown)? != 0 && !interests.iter().any(counts) {
            interests.iter_mut().filter(|interest| interest.found != 0).for_each(|interest| interest.fd = -1);
        }
        if interests.iter().any(|interest| interest.found & POLLNVAL != 0) {
            return fail(libc::EBADF);
        }

        bits.iter_mut().for_each(|bits| bits.fill(0));
        let ready = members.into_iter().zip(&interests).filter(|(_, interest)| counts(interest));
        let ready = ready.map(|((set, fd), _)| bits[set][fd / 8] |= 1 << (fd % 8)).count();
        for (&set, bits) in sets.iter().zip(&bits).filter(|(set, _)| **set != 0) {
            self.store(set, &bits[..])?;
        }
        Ok(ready as u64)
    }

    /// Polls the guest's descriptors, and counts those that have something to say.
    fn await_files(&self, interests: &mut [Interest], countdown: &Countdown) -> Reply {
        // The kernel takes no more entries than the host may have descriptors, so each file gets just one.
        let mut files = BTreeMap::new();
        let mut translate = |interest: &mut Interest| {
            interest.found = 0;
            match self.usable(interest.fd as u64) {
                Ok(File::Host(file)) => {
                    let raw = file.host.number();
                    files.entry(raw).or_insert((file, 0)).1 |= interest.wanted;
                    return Some(raw);
                }
                Ok(File::Memory(_)) => interest.found = interest.wanted & (POLLIN | POLLOUT | POLLRDNORM | POLLWRNORM),
                Err(_) if interest.fd >= 0 => interest.found = POLLNVAL,
                Err(_) => {}
            }
            None
        };
        let translated: Vec<_> = interests.iter_mut().map(&mut translate).collect();
        let wanted =
            files.values().map(|(file, events)| PollFd::new(file, PollFlags::from_bits_retain(*events as u16)));
        let mut entries: Vec<_> = wanted.collect();
        let is_answered = interests.iter().any(|interest| interest.found != 0);
        let wait = || if is_answered { Some(to_rustix([0; 2])) } else { countdown.left() };
        self.wait(|| rustix::event::poll(&mut entries, wait().as_ref()))?;

        let found: BTreeMap<_, _> =
            files.keys().zip(&entries).map(|(&raw, entry)| (raw, entry.revents().bits())).collect();
        for (interest, raw) in interests.iter_mut().zip(translated) {
            let events = raw.map_or(0, |raw| found[&raw] as i16);
            interest.found |= events & (interest.wanted | POLLERR | POLLHUP | POLLNVAL);
        }
        Ok(interests.iter().filter(|interest| interest.found != 0).count() as u64)
    }

    pub(super) fn create_epoll(&self, flags: c_int) -> Reply {
        self.install_object(flags, || epoll::create(CreateFlags::from_bits_retain(flags as u32) | CreateFlags::CLOEXEC))
    }

    pub(super) fn control_epoll(&self, fd: u64, operation: c_int, target: u64, event: u64) -> Reply {
        let Event(flags, data) = if operation == libc::EPOLL_CTL_DEL { Event(0, 0) } else { self.load(event)? };
        let (epoll, target) = match (self.usable(fd)?, self.usable(target)?) {
            (_, File::Memory(_)) if self.fcntl(fd, libc::F_GETFL, 0)? as c_int & libc::O_PATH != 0 => {
                return fail(libc::EBADF);
            }
            (_, File::Memory(_)) => return fail(libc::EPERM),
            (File::Host(epoll), File::Host(target)) if !epoll.is_granted => (epoll, target),
            // No file can watch itself, and the kernel knows which error comes first.
            (_, File::Host(target)) => (target.clone(), target),
        };
        // Linux too drops the flag that keeps the machine awake, for whoever may not use it.
        let (flags, data) = (EventFlags::from_bits_retain(flags) - EventFlags::WAKEUP, EventData::new_u64(data));
        self.command(|| match operation {
            libc::EPOLL_CTL_ADD => epoll::add(&epoll, &target, data, flags),
            libc::EPOLL_CTL_MOD => epoll::modify(&epoll, &target, data, flags),
            libc::EPOLL_CTL_DEL => epoll::delete(&epoll, &target),
            _ => Err(Errno::INVAL),
        })
    }

    pub(super) fn await_epoll(&self, fd: u64, buffer: u64, count: c_int, timeout: Option<Timespec>) -> Reply {
        let count = usize::try_from(count).ok().filter(|&count| count != 0).map_or(fail(libc::EINVAL), Ok)?;
        let (epoll, countdown, mut events) = (self.own_epoll(fd)?, Countdown::start(timeout)?, Vec::new());
        events.reserve_exact(count.min(MAX_EVENTS));
        // Before Linux 5.11 a timeout is a C `int` of milliseconds.
        let left = || countdown.left().map(|left| left.min(to_rustix([i64::from(c_int::MAX) / 1000 - 1, 0])));
        while self.wait(|| epoll::wait(&epoll, rustix::buffer::spare_capacity(&mut events), left().as_ref()))? == 0
            && countdown.left() != Some(to_rustix([0; 2]))
        {}
        let events = Vec::from_iter(events.iter().map(|event| Event({ event.flags }.bits(), { event.data }.u64())));
        self.store(buffer, &events[..]).map(|_| events.len() as u64)
    }

    /// An `epoll` of the host's would show the guest the host's own words.
    fn own_epoll(&self, fd: u64) -> Reply<Arc<HostFile>> {
        match self.usable(fd)? {
            File::Host(file) if !file.is_granted => Ok(file),
            _ => fail(libc::EINVAL),
        }
    }
}
