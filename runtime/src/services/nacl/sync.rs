//! Native Client's mutexes and condition variables, which live outside the guest's memory.
//!
//! Each is one futex word. The standard library's would not do: stopping a sandbox must end every
//! wait, and a guest unlocks in another call than it locks.

use crate::services::call::{Call, Reply, fail, refuse};
use crate::services::linux::Timespec;
use libc::*;
use rustix::thread::futex;
use std::num::NonZeroU32;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};

/// The guest closes these like descriptors, so their numbers lie above any of those.
const FIRST_NUMBER: u32 = 1 << 30;
const MAX_OBJECTS: usize = 1 << 16;

// The states of a mutex. A condition variable counts its signals instead.
const FREE: u32 = 0;
const LOCKED: u32 = 1;
const AWAITED: u32 = 2;

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Mutex,
    Condition,
}

impl Call<'_> {
    pub(super) fn create_mutex(&self) -> Reply {
        self.create_object(Kind::Mutex)
    }

    pub(super) fn create_condition(&self) -> Reply {
        self.create_object(Kind::Condition)
    }

    /// Closes `number`, if it is one of these.
    pub(super) fn close_object(&self, number: u64) -> Option<Reply> {
        self.process.mutable.lock().objects.remove(&(number as u32)).map(|_| Ok(0))
    }

    pub(super) fn lock_mutex(&self, number: u64) -> Reply {
        self.acquire(&*self.object(number, Kind::Mutex)?)
    }

    pub(super) fn try_mutex(&self, number: u64) -> Reply {
        let mutex = self.object(number, Kind::Mutex)?;
        mutex.compare_exchange(FREE, LOCKED, SeqCst, SeqCst).map_or(fail(EBUSY), |_| Ok(0))
    }

    pub(super) fn unlock_mutex(&self, number: u64) -> Reply {
        release(&*self.object(number, Kind::Mutex)?)
    }

    /// The mutex is held again afterwards, even if the `deadline` has passed.
    pub(super) fn await_condition(&self, number: u64, mutex: u64, deadline: Option<Timespec>) -> Reply {
        let (condition, mutex) = (self.object(number, Kind::Condition)?, self.object(mutex, Kind::Mutex)?);
        let signals = condition.load(SeqCst);
        release(&mutex)?;
        let waited = self.await_change(&condition, signals, deadline);
        self.acquire(&mutex).and(waited)
    }

    pub(super) fn signal_condition(&self, number: u64, count: c_int) -> Reply {
        let condition = self.object(number, Kind::Condition)?;
        condition.fetch_add(1, SeqCst);
        wake(&condition, count)
    }

    /// Waits on a word of the guest's own.
    pub(super) fn await_word(&self, address: u64, value: u64, deadline: u64) -> Reply {
        let deadline = (deadline != 0).then(|| self.load_time(deadline)).transpose()?;
        self.await_word_until(address, FUTEX_CLOCK_REALTIME | FUTEX_PRIVATE_FLAG, value as u32, deadline, !0)
    }

    fn create_object(&self, kind: Kind) -> Reply {
        let mut process = self.process.mutable.lock();
        if process.objects.len() >= MAX_OBJECTS {
            return refuse(EMFILE, "the limit on mutexes and condition variables was reached");
        }
        loop {
            process.objects_made = (process.objects_made + 1) % FIRST_NUMBER;
            let number = FIRST_NUMBER + process.objects_made;
            if let std::collections::btree_map::Entry::Vacant(entry) = process.objects.entry(number) {
                entry.insert((kind == Kind::Mutex, Arc::default()));
                return Ok(number.into());
            }
        }
    }

    fn object(&self, number: u64, kind: Kind) -> Reply<Arc<AtomicU32>> {
        match self.process.mutable.lock().objects.get(&(number as u32)) {
            Some((is_mutex, word)) if *is_mutex == (kind == Kind::Mutex) => Ok(word.clone()),
            Some(_) => fail(EINVAL),
            None => fail(EBADF),
        }
    }

    fn acquire(&self, mutex: &AtomicU32) -> Reply {
        if mutex.compare_exchange(FREE, LOCKED, SeqCst, SeqCst).is_err() {
            while mutex.swap(AWAITED, SeqCst) != FREE {
                self.await_change(mutex, AWAITED, None)?;
            }
        }
        Ok(0)
    }

    /// Waits while `word` holds `value`, until a `deadline` on the real-time clock.
    fn await_change(&self, word: &AtomicU32, value: u32, deadline: Option<Timespec>) -> Reply {
        let deadline = deadline.map(|[tv_sec, tv_nsec]| futex::Timespec { tv_sec, tv_nsec });
        let flags = futex::Flags::PRIVATE | futex::Flags::CLOCK_REALTIME;
        match self.command(|| futex::wait_bitset(word, flags, value, deadline.as_ref(), NonZeroU32::MAX)) {
            Err(failure) if failure.errno == EAGAIN => Ok(0),
            reply => reply,
        }
    }
}

fn release(mutex: &AtomicU32) -> Reply {
    match mutex.swap(FREE, SeqCst) {
        FREE => fail(EPERM),
        LOCKED => Ok(0),
        _ => wake(mutex, 1),
    }
}

fn wake(word: &AtomicU32, count: c_int) -> Reply {
    futex::wake(word, futex::Flags::PRIVATE, count as u32)?;
    Ok(0)
}
