//! The host threads that run a guest's *workers*, which are the threads that it has made itself.

use super::watchdog;
use crate::core::os::threads::Joinable;
use crate::core::os::{Lock, Locked, fork};
use crate::core::signals;
use crate::core::stopping::{Cause, Control, RELAY_PERIOD};
use crate::error::{Error, Result, TrapKind};
use std::sync::Arc;

pub(crate) struct Workers {
    control: Arc<Control>,
    /// The threads, and the [`fork::generation`] that they belong to.
    threads: Lock<(Vec<Joinable>, u32)>,
}

impl Workers {
    pub fn new(control: Arc<Control>) -> Self {
        Self { control, threads: Lock::default() }
    }

    /// No thread comes along into a child of `fork`.
    fn threads(&self) -> Locked<'_, (Vec<Joinable>, u32)> {
        let mut threads = self.threads.lock();
        if threads.1 != fork::generation() {
            *threads = (Vec::new(), fork::generation());
            // Asking makes the control notice too.
            self.control.is_stopped();
        }
        threads
    }

    /// Starts a host thread that does the `work` of a worker.
    pub fn start(&self, work: impl FnOnce() + Send + 'static) -> Result<()> {
        // Nothing could stop the worker without the watchdog.
        watchdog::summon(&self.control, Some(RELAY_PERIOD))?;
        // If the thread cannot be started, `work` is dropped only after the lock.
        let work = Arc::new(Lock::new(Some(work)));
        let (handed, (threads, _)) = (work.clone(), &mut *self.threads());
        *threads = std::mem::take(threads).into_iter().filter_map(Joinable::unless_ended).collect();
        let worker = Joinable::spawn(c"halite-guest", signals::WITHHELD, move || {
            let work = handed.lock().take();
            work.into_iter().for_each(|work| work());
        });
        threads.push(worker.map_err(Error::system("start a thread"))?);
        Ok(())
    }

    /// Waits until the workers have ended. If `stop` is set, it stops the sandbox unless there are none.
    pub fn join(&self, stop: bool) {
        for worker in std::iter::from_fn(|| self.threads().0.pop()) {
            if stop {
                self.control.stop(Cause::Interrupt(TrapKind::Cancelled));
            }
            worker.join();
        }
    }
}
