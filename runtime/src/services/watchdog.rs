//! The one background thread, which visits sandboxes at the times that they ask for.
//!
//! It takes none of the host's signals and runs ahead of real-time threads if it may. It starts when it is first
//! needed, in a child of `fork` too, and ends once no thread is left that has run a guest.

use crate::core::os::Lock;
use crate::core::os::fork::{self, Pass};
use crate::core::os::threads::{self, Joinable};
use crate::core::signals;
use crate::core::stopping::Control;
use crate::error::{Error, Result};
use rustix::thread::{Timespec, futex};
use rustix::time::{ClockId, clock_gettime};
use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Weak};

/// The nanoseconds in a second. No visit is planned further ahead, so that an idle process soon has none.
const SECOND: u64 = 1_000_000_000;

/// Something that the watchdog visits.
pub(crate) trait Watched: Send + Sync {
    /// The time of its next visit, or zero if none is planned.
    fn appointment(&self) -> &AtomicU64;
    /// Does what is due, and says when to come again.
    fn visit(&self, now: u64) -> Option<u64>;
}

impl Watched for Control {
    fn appointment(&self) -> &AtomicU64 {
        &self.appointment
    }

    fn visit(&self, now: u64) -> Option<u64> {
        self.visit().map(|delay| now + delay)
    }
}

struct Agenda {
    /// The visits by their time, and a serial number to tell them apart.
    visits: BTreeMap<(u64, u64), Weak<dyn Watched>>,
    serial: u64,
    thread: Option<Joinable>,
}

static AGENDA: Lock<Agenda> = Lock::new(Agenda { visits: BTreeMap::new(), serial: 0, thread: None });
/// One more than the [`fork::generation`] in which the thread is running, or zero.
static RUNNING_IN: AtomicU32 = AtomicU32::new(0);
/// It changes whenever the thread must look at the agenda again.
static BELL: AtomicU32 = AtomicU32::new(0);

/// The time in nanoseconds. It is never zero.
pub(crate) fn now() -> u64 {
    let time = clock_gettime(ClockId::Monotonic);
    time.tv_sec as u64 * SECOND + time.tv_nsec as u64 + 1
}

/// Has `watched` visited at `time` or sooner. This is cheap if it will be already.
pub(crate) fn watch<W: Watched + 'static>(watched: &Arc<W>, now: u64, time: u64) -> Result<()> {
    let time = time.min(now + SECOND);
    if (1..=time).contains(&watched.appointment().load(SeqCst)) && is_running() {
        return Ok(());
    }
    let mut agenda = AGENDA.lock();
    if agenda.plan(&(watched.clone() as _), time) {
        BELL.fetch_add(1, SeqCst);
        let _ = futex::wake(&BELL, futex::Flags::PRIVATE, 1);
    }
    start(&mut agenda)
}

/// Has `control` visited after any `delay`. Without one, this starts the thread again in a child of `fork`, if it was
/// running in the parent.
pub(crate) fn summon(control: &Arc<Control>, delay: Option<u64>) -> Result<()> {
    match delay {
        Some(delay) => {
            let now = now();
            watch(control, now, now + delay)
        }
        None if RUNNING_IN.load(SeqCst) == 0 || is_running() => Ok(()),
        None => start(&mut AGENDA.lock()),
    }
}

fn start(agenda: &mut Agenda) -> Result<()> {
    if !is_running() {
        let thread = Joinable::spawn(c"halite-watchdog", signals::BACKGROUND, run);
        agenda.thread = Some(thread.map_err(Error::system("start the watchdog thread"))?);
        // It starts with this thread's processors and priority, and so might never run unless this one waits.
        while let earlier = RUNNING_IN.load(SeqCst)
            && earlier != fork::generation() + 1
        {
            let _ = futex::wait(&RUNNING_IN, futex::Flags::PRIVATE, earlier, None);
        }
    }
    Ok(())
}

fn is_running() -> bool {
    RUNNING_IN.load(SeqCst) == fork::generation() + 1
}

impl Agenda {
    /// Plans a visit unless there is an earlier one. Returns whether it is now the first of all.
    fn plan(&mut self, watched: &Arc<dyn Watched>, time: u64) -> bool {
        if (1..=time).contains(&watched.appointment().load(SeqCst)) {
            return false;
        }
        watched.appointment().store(time, SeqCst);
        self.serial += 1;
        self.visits.insert((time, self.serial), Arc::downgrade(watched));
        self.visits.first_key_value().is_some_and(|(first, _)| first.1 == self.serial)
    }
}

fn run() {
    threads::become_urgent();
    RUNNING_IN.store(fork::generation() + 1, SeqCst);
    let _ = futex::wake(&RUNNING_IN, futex::Flags::PRIVATE, 1);
    let mut was_idle = false;
    loop {
        // No `fork` comes between taking a visit off the agenda and planning the next.
        let pass = Pass::new();
        let (mut agenda, now, bell) = (AGENDA.lock(), now(), BELL.load(SeqCst));
        let is_idle = agenda.visits.is_empty();
        let wait = match agenda.visits.first_entry() {
            Some(first) if first.key().0 <= now => {
                let ((time, _), watched) = first.remove_entry();
                // An entry is void if an earlier visit took its place.
                let is_due = |watched: &Arc<dyn Watched>| {
                    watched.appointment().compare_exchange(time, 0, SeqCst, SeqCst).is_ok()
                };
                drop(agenda);
                if let Some(watched) = watched.upgrade().filter(is_due)
                    && let Some(next) = watched.visit(now)
                {
                    AGENDA.lock().plan(&watched, next.min(now + SECOND));
                }
                was_idle = false;
                continue;
            }
            Some(first) => first.key().0 - now,
            None if was_idle && signals::admitted_threads() == 0 => {
                RUNNING_IN.store(0, SeqCst);
                return agenda.thread.take().map_or((), Joinable::join);
            }
            None => SECOND,
        };
        was_idle = is_idle;
        drop((agenda, pass));
        let wait = Timespec { tv_sec: (wait / SECOND) as i64, tv_nsec: (wait % SECOND) as i64 };
        let _ = futex::wait(&BELL, futex::Flags::PRIVATE, bell, Some(&wait));
    }
}
