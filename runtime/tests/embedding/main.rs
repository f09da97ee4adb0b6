//! The embedding API, on a library with glibc.

#[path = "../common/mod.rs"]
mod common;

mod asynchronous;
mod cage;
mod calls;
mod control;
mod memory;
mod mistakes;
mod requests;
mod reset;
mod scribble;
mod snapshots;
mod threads;

use halite_runtime::{Config, Func, Instance, Module, Ptr};
use std::sync::LazyLock;

static GUEST: LazyLock<Module> = LazyLock::new(|| common::compile(include_str!("guest.c"), &["on_start"]));

/// What the guest's constructor does.
#[derive(Clone, Copy)]
enum Start {
    Plainly,
    Spinning,
    WithThread,
    FillingTable,
}

type Routine = Func<Ptr<u8>, Ptr<u8>>;

fn starting(start: Start) -> Config {
    Config::new().import("on_start", move |_, (): ()| Ok(start as i32))
}

fn config() -> Config {
    starting(Start::Plainly)
}

fn each_base(check: impl FnMut(Instance)) {
    common::at_both_bases(&GUEST, &config(), check);
}

/// Has the guest start a thread at its export `routine`, and returns the error number.
fn start_thread(guest: &mut Instance, routine: &str, argument: u64) -> halite_runtime::Result<i32> {
    let routine: Routine = guest.func(routine)?;
    guest.call("start_thread", (routine, argument))
}

#[track_caller]
fn assert_works(guest: &mut Instance) {
    assert_eq!(guest.call::<_, i32>("add", (2, 3)).unwrap(), 5);
}
