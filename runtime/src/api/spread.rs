//! Spreads the loading of a text over the processors.

use crate::core::code::Spread;
use crate::core::os::threads;
use crate::services::memory::census::{self, Need};
use halite_verifier::Job;
use rustix::thread::{sched_getaffinity, sched_getcpu, sched_setaffinity, sched_yield};
use std::sync::Mutex;
use std::thread::Builder;

/// Less text than this is not worth a thread of its own. It takes about half a millisecond.
const MIN_SHARE: usize = 256 << 10;
/// The jobs for each thread. One that starts late, or has to share its processor, takes fewer than the others.
const JOBS_PER_THREAD: usize = 8;

/// As many threads as pay for loading `text`.
pub(super) fn for_text(text: &[u8]) -> Spread {
    let count = match text.len() / MIN_SHARE {
        0 | 1 => 1,
        shares => sched_getaffinity(None).map_or(1, |set| set.count() as usize).clamp(1, shares),
    };
    (count * JOBS_PER_THREAD, run_jobs, if count == 1 { run_in_turn } else { run_at_once })
}

fn run_jobs(jobs: &mut [Job<'_>]) {
    let (threads, queue) = (jobs.len().div_ceil(JOBS_PER_THREAD), Mutex::new(jobs.iter_mut()));
    let work = || std::iter::from_fn(|| queue.lock().ok()?.next()).for_each(Job::run);
    beside((1..threads).map(|_| work), work);
}

fn run_in_turn(first: &mut dyn FnMut(), second: &mut (dyn FnMut() + Send)) {
    first();
    second();
}

fn run_at_once(first: &mut dyn FnMut(), second: &mut (dyn FnMut() + Send)) {
    if beside([&mut *second].into_iter(), first) == 0 {
        second();
    }
}

/// Does this thread's `own` work, and each of the `others` on a thread of its own if there is one. Returns how many were.
fn beside(others: impl ExactSizeIterator<Item = impl FnOnce() + Send>, own: impl FnOnce()) -> usize {
    if others.len() == 0 || census::take_mappings(4 * others.len(), Need::Thread).is_err() {
        own();
        return 0;
    }
    threads::uncancellable(|| {
        std::thread::scope(|scope| {
            let start = |work| Builder::new().spawn_scoped(scope, on_another_processor(work)).ok();
            let helpers = Vec::from_iter(others.filter_map(start));
            sched_yield();
            own();
            // Only joining waits until they are gone, as `confine_process` needs.
            helpers.into_iter().filter_map(|helper| helper.join().ok()).count()
        })
    })
}

/// Prepares `work` for a thread that this one is about to start, and then to yield to.
///
/// Linux may queue a new thread behind the one that started it for longer than its work takes. So it moves itself away.
#[doc(hidden)]
pub fn on_another_processor<T>(work: impl FnOnce() -> T) -> impl FnOnce() -> T {
    let taken = sched_getcpu();
    move || {
        if let (true, Ok(allowed)) = (sched_getcpu() == taken, sched_getaffinity(None)) {
            let mut others = allowed;
            others.unset(taken);
            let _ = sched_setaffinity(None, &others).and_then(|()| sched_setaffinity(None, &allowed));
        }
        work()
    }
}
