//! Suspending an asynchronous call from its own fiber.

use crate::core::crossing::Attention;
use crate::core::os::fiber;
use crate::error::{Error, Result, TrapKind};
use crate::services::supervisor::{Supervisor, Ward};
use std::sync::Arc;
use std::task::Waker;

/// An asynchronous call, as its fiber sees it.
pub(crate) struct Strand {
    pub waker: Waker,
    /// How deeply the call is nested. A deeper one has a synchronous host function on the fiber.
    pub depth: u32,
    pub has_slices: bool,
}

impl Strand {
    /// Leaves the fiber until its future is polled again. Fails if the guest is not to go on then.
    pub fn suspend(&mut self, supervisor: &Arc<Supervisor>, ward: &Ward) -> Result<()> {
        let status = &ward.status;
        supervisor.set_waker(ward, Some(self.waker.clone()));
        if !status.has(Attention::STOPPED) {
            ward.end_slice();
            supervisor.stop_meter(ward);
            // If the future is forgotten, this stays raised. A nested call that is suspended has raised it already.
            let raised = if status.has(Attention::SUSPENDED) { 0 } else { Attention::SUSPENDED };
            status.raise(raised);
            match fiber::suspend() {
                Some(waker) => self.waker = waker,
                None => supervisor.interrupt(TrapKind::Cancelled),
            }
            status.lower(raised);
        }
        supervisor.set_waker(ward, None);
        if status.has(Attention::STOPPED) {
            return Err(Error::Poisoned);
        } else if self.has_slices {
            supervisor.start_slice(ward)?;
        }
        supervisor.start_meter(ward)
    }
}
