//! Native Client's mutexes and condition variables, which live outside the guest's memory.
//!
//! Each is one futex word. The standard library's would not do: stopping a sandbox must end every
//! wait, and a guest unlocks in another call than it locks.

use super::super::time::Timespec;
use super::super::{Call, Reply, fail, refuse};
use crate::sys::{self, address_of, lock};
use libc::*;
use std::collections::BTreeMap;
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

/// A guest's mutexes and condition variables.
#[derive(Default)]
pub(crate) struct Objects {
    by_number: BTreeMap<u32, (Kind, Arc<AtomicU32>)>,
    made: u32,
}

impl Objects {
    pub fn is_empty(&self) -> bool {
        self.by_number.is_empty()
    }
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
        lock(&self.sandbox.process.objects).by_number.remove(&(number as u32)).map(|_| Ok(0))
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
        // SAFETY: the word is bounded.
        unsafe { self.await_address(self.place::<u32>(address)?, value as u32, deadline) }
    }

    fn create_object(&self, kind: Kind) -> Reply {
        let mut objects = lock(&self.sandbox.process.objects);
        if objects.by_number.len() >= MAX_OBJECTS {
            return refuse(EMFILE, "the limit on mutexes and condition variables was reached");
        }
        loop {
            objects.made = (objects.made + 1) % FIRST_NUMBER;
            let number = FIRST_NUMBER + objects.made;
            if let std::collections::btree_map::Entry::Vacant(entry) = objects.by_number.entry(number) {
                entry.insert((kind, Arc::default()));
                return Ok(number.into());
            }
        }
    }

    fn object(&self, number: u64, kind: Kind) -> Reply<Arc<AtomicU32>> {
        match lock(&self.sandbox.process.objects).by_number.get(&(number as u32)) {
            Some((actual, word)) if *actual == kind => Ok(word.clone()),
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

    fn await_change(&self, word: &AtomicU32, value: u32, deadline: Option<Timespec>) -> Reply {
        // SAFETY: the word outlives the call.
        match unsafe { self.await_address(address_of(word), value, deadline) } {
            Err(failure) if failure.errno == EAGAIN => Ok(0),
            reply => reply,
        }
    }

    /// Waits while a word holds `value`, until a `deadline` on the real-time clock.
    ///
    /// # Safety
    ///
    /// The host `address` is that of a word that the guest may know.
    unsafe fn await_address(&self, address: u64, value: u32, deadline: Option<Timespec>) -> Reply {
        const WAIT: u64 = (FUTEX_WAIT_BITSET | FUTEX_CLOCK_REALTIME | FUTEX_PRIVATE_FLAG) as u64;
        let time = deadline.as_ref().map_or(0, address_of);
        // SAFETY: the deadline is a copy, and the caller answers for the word.
        unsafe { self.kernel(SYS_futex, [address, WAIT, value.into(), time, 0, u32::MAX.into()]) }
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
    // SAFETY: the kernel uses only the word's address.
    unsafe { sys::syscall(SYS_futex, [address_of(word), (FUTEX_WAKE | FUTEX_PRIVATE_FLAG) as u64, count as u64]) }?;
    Ok(0)
}
