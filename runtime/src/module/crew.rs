//! Spreads the verification of a text over the processors.
//!
//! The work takes about a millisecond, which is less than a scheduler may take to move a new thread off the
//! processor of the busy one that started it. So each helper is moved by hand.

use crate::sys::{self, Processors};
use halite_verifier::Job;
use std::os::unix::thread::JoinHandleExt;
use std::sync::Mutex;
use std::thread::{Builder, JoinHandle};

/// Less text than this is not worth a thread of its own.
const MIN_SHARE: usize = 128 << 10;
/// Threads start late and run unevenly, so each takes small jobs until none is left.
const JOBS_PER_THREAD: usize = 16;

/// As many threads as pay for one text, this one included.
pub(super) struct Crew {
    threads: usize,
}

impl Crew {
    pub fn for_text(text: &[u8]) -> Self {
        match text.len() / MIN_SHARE {
            0 | 1 => Self { threads: 1 },
            shares => Self { threads: Processors::allowed().count().min(shares) },
        }
    }

    pub fn has_helpers(&self) -> bool {
        self.threads > 1
    }

    /// How many jobs to split the text into.
    pub fn jobs(&self) -> usize {
        if self.has_helpers() { JOBS_PER_THREAD * self.threads } else { 1 }
    }

    /// Runs the jobs. This thread does `aside` first, while the helpers start.
    pub fn run(&self, jobs: &mut [Job<'_>], aside: impl FnOnce()) {
        let queue = Mutex::new(jobs.iter_mut());
        let work = || std::iter::from_fn(|| sys::lock(&queue).next()).for_each(Job::run);
        let mut helpers = Helpers(Vec::new());
        // No helper can end, and give up its thread id, before it has been moved.
        let waiting = sys::lock(&queue);
        for _ in 1..self.threads {
            // SAFETY: `helpers` joins the thread before anything that it borrows is dropped.
            let helper = unsafe { Builder::new().spawn_unchecked(work) };
            // The others do the share of a thread that cannot be started.
            helpers.0.extend(helper.ok().inspect(move_away));
        }
        drop(waiting);
        aside();
        work();
    }
}

/// Joins its threads when it is dropped. Only that waits for them to be gone, as `confine_process` needs.
struct Helpers(Vec<JoinHandle<()>>);

impl Drop for Helpers {
    fn drop(&mut self) {
        // A job that panicked is left undone, so the verifier runs it again on this thread.
        self.0.drain(..).for_each(|helper| _ = helper.join());
    }
}

/// Takes a running thread off this processor. It stays free to come back.
fn move_away(helper: &JoinHandle<()>) {
    let allowed = Processors::allowed();
    for processors in [allowed.without_current(), allowed] {
        // SAFETY: the thread has not ended, and the set has the size that is given.
        unsafe { libc::pthread_setaffinity_np(helper.as_pthread_t(), size_of_val(&processors.0), &processors.0) };
    }
}
