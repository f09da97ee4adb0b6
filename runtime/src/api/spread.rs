//! Spreads the verification of a text over the processors.

use crate::core::code::Spread;
use crate::core::os::threads;
use crate::services::memory::census::{self, Need};
use halite_verifier::Job;
use rustix::thread::{sched_getaffinity, sched_getcpu, sched_setaffinity, sched_yield};
use std::thread::{Builder, Scope, ScopedJoinHandle};

/// Less text than this is not worth a thread of its own. It takes about half a millisecond.
const MIN_SHARE: usize = 256 << 10;

/// As many threads as pay for verifying `text`.
pub(super) fn for_text(text: &[u8]) -> Spread {
    let count = match text.len() / MIN_SHARE {
        0 | 1 => 1,
        shares => sched_getaffinity(None).map_or(1, |set| set.count() as usize).clamp(1, shares),
    };
    (count, run)
}

/// Runs each job on a thread of its own, as far as there are any.
fn run(jobs: &mut [Job<'_>]) {
    let [own, others @ ..] = jobs else { return };
    if !others.is_empty() && census::take_mappings(4 * others.len(), Need::Thread).is_ok() {
        threads::uncancellable(|| {
            std::thread::scope(|scope| {
                let helpers = Vec::from_iter(others.iter_mut().filter_map(|job| start_elsewhere(scope, job)));
                sched_yield();
                own.run();
                // Only joining waits until they are gone, as `confine_process` needs.
                helpers.into_iter().for_each(|helper| _ = helper.join());
            });
        });
    }
}

/// Linux may queue a new thread behind the one that started it for longer than a job takes. So it moves itself away.
fn start_elsewhere<'s>(scope: &'s Scope<'s, '_>, job: &'s mut Job<'_>) -> Option<ScopedJoinHandle<'s, ()>> {
    let taken = sched_getcpu();
    let work = move || {
        if let (true, Ok(allowed)) = (sched_getcpu() == taken, sched_getaffinity(None)) {
            let mut others = allowed;
            others.unset(taken);
            let _ = sched_setaffinity(None, &others).and_then(|()| sched_setaffinity(None, &allowed));
        }
        job.run();
    };
    Builder::new().spawn_scoped(scope, work).ok()
}
