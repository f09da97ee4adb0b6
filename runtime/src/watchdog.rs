//! The one background thread, which enforces timeouts and chases stopped guests out.
//!
//! A single interrupt can be lost: it may arrive just before a thread enters the guest or blocks
//! in the kernel. So the watchdog repeats it until the threads have stayed out for a whole pause.
//!
//! A timed call only stores its deadline. The watchdog holds at most one alarm for each guest
//! thread, and on waking sets it again for whatever call is then running.

use crate::control::{Cause, Control, Status};
use crate::sys::lock;
use crate::{Error, Result, TrapKind};
use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Condvar, LazyLock, Mutex, Weak};
use std::time::{Duration, Instant};

/// The nanoseconds between interrupts.
const PAUSE: u64 = 1_000_000;

enum Task {
    Alarm(Weak<Control>, Weak<Status>),
    Chase { control: Arc<Control>, was_idle: bool },
}

struct Agenda {
    /// The tasks by their time, and a serial number to tell them apart.
    tasks: BTreeMap<(u64, u64), Task>,
    serial: u64,
}

static AGENDA: Mutex<Agenda> = Mutex::new(Agenda { tasks: BTreeMap::new(), serial: 0 });
static WAKE: Condvar = Condvar::new();
static IS_RUNNING: AtomicBool = AtomicBool::new(false);

/// Starts the thread unless it is running. It keeps the signal mask of the thread that starts it,
/// so it also takes the process's signals while every other thread is in a threaded guest.
pub(crate) fn start() -> Result<()> {
    if !IS_RUNNING.load(SeqCst) {
        let _agenda = lock(&AGENDA);
        if !IS_RUNNING.load(SeqCst) {
            let builder = std::thread::Builder::new().name("halite-watchdog".into());
            (builder.spawn(run)).map_err(Error::system("start the watchdog thread"))?;
            IS_RUNNING.store(true, SeqCst);
        }
    }
    Ok(())
}

/// Notes that the thread did not survive a `fork`.
pub(crate) fn forget_thread() {
    IS_RUNNING.store(false, SeqCst);
}

/// Gets the threads of a stopped sandbox out of the guest.
pub(crate) fn chase(control: Arc<Control>) {
    let was_idle = !control.interrupt_stragglers();
    if start().is_ok() {
        return schedule(now() + PAUSE, Task::Chase { control, was_idle });
    }
    loop {
        std::thread::sleep(Duration::from_nanos(PAUSE));
        if !control.interrupt_stragglers() {
            break;
        }
    }
}

/// Starts the clock for a call.
pub(crate) fn arm(control: &Arc<Control>, status: &Arc<Status>, timeout: Duration) -> Result<()> {
    start()?;
    let timeout = u64::try_from(timeout.as_nanos()).unwrap_or(u64::MAX);
    let deadline = now().saturating_add(timeout);
    status.deadline.store(deadline, SeqCst);
    if !status.is_watched.load(SeqCst) && !status.is_watched.swap(true, SeqCst) {
        let alarm = Task::Alarm(Arc::downgrade(control), Arc::downgrade(status));
        schedule(deadline, alarm);
    }
    Ok(())
}

/// Stops the clock. If the watchdog took the deadline first, the sandbox is stopped on return.
pub(crate) fn disarm(control: &Arc<Control>, status: &Status) {
    if status.deadline.swap(0, SeqCst) == 0 {
        control.stop(Cause::Interrupt(TrapKind::Timeout));
    }
}

/// The nanoseconds since the first use, plus one.
fn now() -> u64 {
    static START: LazyLock<Instant> = LazyLock::new(Instant::now);
    START.elapsed().as_nanos() as u64 + 1
}

fn schedule(time: u64, task: Task) {
    let mut agenda = lock(&AGENDA);
    agenda.serial += 1;
    // Instances may come and go much faster than their alarms expire.
    if agenda.serial.is_multiple_of(1 << 14) {
        let is_dead = |task: &Task| matches!(task, Task::Alarm(_, s) if s.strong_count() == 0);
        agenda.tasks.retain(|_, task| !is_dead(task));
    }
    let key = (time, agenda.serial);
    let is_first = (agenda.tasks.first_key_value()).is_none_or(|(first, _)| key < *first);
    agenda.tasks.insert(key, task);
    if is_first {
        WAKE.notify_one();
    }
}

fn run() {
    loop {
        match next_task() {
            Task::Alarm(control, status) => {
                if let (Some(control), Some(status)) = (control.upgrade(), status.upgrade()) {
                    ring(&control, &status);
                }
            }
            Task::Chase { control, was_idle } => {
                let is_idle = !control.interrupt_stragglers();
                if !(is_idle && was_idle) {
                    let was_idle = is_idle;
                    schedule(now() + PAUSE, Task::Chase { control, was_idle });
                }
            }
        }
    }
}

fn next_task() -> Task {
    let mut agenda = lock(&AGENDA);
    loop {
        let now = now();
        let wait = match agenda.tasks.first_entry() {
            Some(first) if first.key().0 <= now => return first.remove(),
            Some(first) => Duration::from_nanos(first.key().0 - now),
            None => Duration::MAX,
        };
        let woken = WAKE.wait_timeout(agenda, wait);
        agenda = woken.unwrap_or_else(|poison| poison.into_inner()).0;
    }
}

fn ring(control: &Arc<Control>, status: &Arc<Status>) {
    // A call that starts after this store sets its own alarm.
    status.is_watched.store(false, SeqCst);
    let deadline = status.deadline.load(SeqCst);
    if deadline > now() {
        if !status.is_watched.swap(true, SeqCst) {
            let alarm = Task::Alarm(Arc::downgrade(control), Arc::downgrade(status));
            schedule(deadline, alarm);
        }
    } else if deadline != 0 {
        let take_deadline = || (status.deadline.compare_exchange(deadline, 0, SeqCst, SeqCst)).is_ok();
        control.stop_if(take_deadline, Cause::Interrupt(TrapKind::Timeout));
    }
}
