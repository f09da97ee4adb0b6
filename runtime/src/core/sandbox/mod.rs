//! A sandbox and its threads: the part of the core that the layers above use most.
//!
//! A [`Sandbox`] is memory with code in it. A [`Thread`] is one guest thread, which the layers above extend with their
//! own state, a [`Host`]. An [`Owned`] thread is one that is not running, and [`Waiting`] is the exclusive use of a
//! thread that is not running, which is what it takes to run it.

mod adding;
mod exits;
mod hosted;
mod layout;
mod owned;
mod thread;
mod waiting;

pub(crate) use exits::Received;
pub(crate) use hosted::{Function, Host, Imports};
pub(crate) use layout::{Observer, Preference, Sandbox};
pub(crate) use owned::Owned;
pub(crate) use thread::{Ending, Parked, Thread, X87, empty_x87};
pub(crate) use waiting::Waiting;
