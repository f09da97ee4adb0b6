//! Futexes, and the robust and priority-inheriting mutexes that are built on them.
//!
//! The kernel is never given a list to follow or a thread id to look up, so those two kinds are served here. All of a
//! guest's threads have one priority, which leaves nothing to inherit.

use super::time::{Timespec, from_duration, to_duration};
use crate::core::os::Errno;
use crate::services::call::{Call, Reply, fail, refuse};
use crate::services::memory::{Backing, PagedMemory};
use crate::services::state::TaskState;
use libc::*;
use rustix::time::{ClockId, clock_gettime};

const HAS_WAITERS: u32 = 1 << 31;
const OWNER_DIED: u32 = 1 << 30;
const OWNER: u32 = OWNER_DIED - 1;
/// The most entries of a robust list that Linux follows.
const MAX_ROBUST: usize = 2048;

/// `operation`, made private unless all its `words` are in shared mappings. Otherwise sandboxes could meet on the pages
/// of their module.
#[inline(always)]
fn scoped(memory: &PagedMemory, operation: c_int, words: &[u64]) -> c_int {
    let is_shared = |&word: &u64| {
        let word = word..word.saturating_add(4);
        !word.is_empty() && memory.pages().covers(word, |kind| kind.backing == Backing::Shared)
    };
    let may_share = operation & FUTEX_PRIVATE_FLAG == 0 && memory.data.is_sharing() && words.iter().all(is_shared);
    if may_share { operation } else { operation | FUTEX_PRIVATE_FLAG }
}

fn wake_one(memory: &PagedMemory, word: u64) -> Result<u64, Errno> {
    memory.futex(word, scoped(memory, FUTEX_WAKE, &[word]), None, [1, 0, 0, 0])
}

/// Tells whoever waits for a robust mutex of a thread that has ended that its owner has died.
pub(crate) fn abandon_mutexes(memory: &PagedMemory, thread: &TaskState) {
    let head = thread.robust_list;
    let Some(Ok([first, distance, pending])) = (head != 0).then(|| memory.read::<[u64; 3]>(head)) else { return };
    let next = |entry: &u64| memory.read::<u64>(entry & !1).ok();
    let listed = std::iter::successors(Some(first), next).take_while(|entry| entry & !1 != head).take(MAX_ROBUST);
    // A waiter may change an entry as soon as its mutex is free.
    for entry in Vec::from_iter(listed.filter(|&entry| entry != pending)).into_iter().chain([pending]) {
        let word = (entry & !1).wrapping_add(distance);
        let abandon = |old| memory.swap_if(word, old, old & HAS_WAITERS | OWNER_DIED).ok().filter(|&seen| seen != old);
        let values = std::iter::successors(memory.read::<u32>(word).ok(), |&old| {
            (old & OWNER == thread.id).then(|| abandon(old))?
        });
        // The owner's word only changes when a waiter marks it, so a few tries are enough.
        if entry != 0 && values.take(8).last().is_some_and(|old| old & OWNER == thread.id || old == 0) {
            let _ = wake_one(memory, word);
        }
    }
}

impl Call<'_> {
    #[inline(always)]
    pub(in crate::services) fn futex(&self, word: u64, operation: c_int, rest: [u64; 4]) -> Reply {
        let [value, timeout, other, mask] = rest;
        let flags = operation & !FUTEX_CMD_MASK;
        match operation & FUTEX_CMD_MASK {
            FUTEX_WAIT if flags & FUTEX_CLOCK_REALTIME == 0 => {
                // A wait that is interrupted and repeated must not start its time again.
                let deadline = self.load_optional(timeout)?.map(from_now).transpose()?;
                self.await_word_until(word, flags, value as u32, deadline, !0)
            }
            FUTEX_WAIT_BITSET => {
                self.await_word_until(word, flags, value as u32, self.load_optional(timeout)?, mask as u32)
            }
            FUTEX_WAKE | FUTEX_WAKE_BITSET => {
                Ok(self.memory().futex(word, scoped(self.memory(), operation, &[word]), None, rest)?)
            }
            FUTEX_REQUEUE | FUTEX_CMP_REQUEUE | FUTEX_WAKE_OP => {
                Ok(self.memory().futex(word, scoped(self.memory(), operation, &[word, other]), None, rest)?)
            }
            FUTEX_LOCK_PI => self.lock_word(word, Some((FUTEX_CLOCK_REALTIME, self.load_optional(timeout)?))),
            FUTEX_LOCK_PI2 => self.lock_word(word, Some((flags & FUTEX_CLOCK_REALTIME, self.load_optional(timeout)?))),
            FUTEX_TRYLOCK_PI => self.lock_word(word, None),
            FUTEX_UNLOCK_PI => self.unlock_word(word),
            _ => refuse(ENOSYS, "the sandbox does not serve this operation"),
        }
    }

    /// Waits while `word` holds `value`, until a `deadline` on the clock that the `flags` choose.
    #[inline(always)]
    pub(in crate::services) fn await_word_until(
        &self,
        word: u64,
        flags: c_int,
        value: u32,
        deadline: Option<Timespec>,
        mask: u32,
    ) -> Reply {
        let operation = scoped(self.memory(), FUTEX_WAIT_BITSET | flags, &[word]);
        self.kernel(|| self.memory().futex(word, operation, deadline, [value.into(), 0, 0, mask.into()]))
    }

    /// Makes the thread the owner of `word`. If it may `wait`, that has the flag of a clock and a deadline.
    #[inline(never)]
    fn lock_word(&self, word: u64, wait: Option<(c_int, Option<Timespec>)>) -> Reply {
        let id = self.task.state().id;
        while !self.thread.is_stopped() {
            let old = self.load::<u32>(word)?;
            // Others may be waiting, so the new owner must come here to unlock.
            let new = match (old & OWNER, wait) {
                (0, _) => old | id | HAS_WAITERS,
                (owner, _) if owner == id => return fail(EDEADLK),
                (_, None) => return fail(EAGAIN),
                _ => old | HAS_WAITERS,
            };
            match wait {
                _ if self.memory().swap_if(word, old, new)? != old => {}
                Some((clock, deadline)) if old & OWNER != 0 => {
                    match self.await_word_until(word, clock, new, deadline, !0) {
                        Err(failure) if failure.errno != EAGAIN => return Err(failure),
                        _ => {}
                    }
                }
                _ => return Ok(0),
            }
        }
        fail(EINTR)
    }

    #[inline(never)]
    fn unlock_word(&self, word: u64) -> Reply {
        while !self.thread.is_stopped() {
            let old = self.load::<u32>(word)?;
            if old & OWNER != self.task.state().id {
                return fail(EPERM);
            } else if self.memory().swap_if(word, old, 0)? == old {
                return Ok(wake_one(self.memory(), word).map(|_| 0)?);
            }
        }
        fail(EINTR)
    }

    pub(super) fn set_robust_list(&self, head: u64, size: u64) -> Reply {
        if size != size_of::<[u64; 3]>() as u64 {
            return fail(EINVAL);
        }
        self.task.change(|state| state.robust_list = head);
        Ok(0)
    }

    pub(super) fn robust_list(&self, id: u32, head: u64, size: u64) -> Reply {
        if ![0, self.task.state().id].contains(&id) {
            return refuse(EPERM, "a thread can only ask for its own list");
        }
        self.store(size, &(size_of::<[u64; 3]>() as u64))?;
        self.store(head, &self.task.state().robust_list)
    }
}

/// The time on the monotonic clock when `time` has passed.
fn from_now(time: Timespec) -> Reply<Timespec> {
    let now = clock_gettime(ClockId::Monotonic);
    let sum = to_duration([now.tv_sec, now.tv_nsec]).zip(to_duration(time)).ok_or(Errno::INVAL)?;
    Ok(from_duration(sum.0.saturating_add(sum.1)))
}
