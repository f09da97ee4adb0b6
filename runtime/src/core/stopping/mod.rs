//! Stopping a sandbox from any thread: on a timeout, a cancellation or another thread's trap.

mod control;
pub(crate) mod watchdog;

pub(crate) use control::{Cause, Control};
