//! The engine inside each library that `halite wrap` writes.
//!
//! A drop-in library is this crate, a module, a [`plan::Plan`], and a stub for each symbol. The engine follows the plan
//! and knows no library. It is part of the host's trusted code, and keeps three rules:
//!
//! - No address of the host's enters the guest, and no value of the guest's becomes an address of the host's.
//! - What comes back is read once, through the runtime's safe API, and checked on that copy.
//! - What the program is told, such as a length or a position, is written only after every check has passed.
//!
//! `host` has the raw access to the program's memory, `state` what lasts between calls, and `crossing` a single call.

mod crossing;
mod host;
pub mod plan;
mod state;

use host::{Embedded, Entry, Unwinding};

/// The symbol that the stubs call. The first drop-in library in a process answers for all that have this version, so
/// they share one runtime.
pub const ENTRY: &str = concat!("halite_drop_in_", env!("CARGO_PKG_VERSION"));

/// Serves a call of the function with this `number` in the plan.
#[unsafe(export_name = concat!("halite_drop_in_", env!("CARGO_PKG_VERSION")))]
extern "C-unwind" fn enter(embedded: &'static Embedded<state::Library>, number: usize, entry: &mut Entry) {
    /// Only the program's own exception may leave the engine. A panic ends the program here.
    extern "C" fn serve(
        embedded: &'static Embedded<state::Library>,
        number: usize,
        entry: &mut Entry,
        thrown: &mut Option<Unwinding>,
    ) {
        let library = embedded.library(|plan, module| host::keeping_errno(|| state::Library::load(plan, module)));
        let mut serve = || *thrown = crossing::serve(library, number, entry);
        // What the program's callbacks and files have left in `errno` is for the program to see.
        if library.plan.functions[number].calls.is_empty() { host::keeping_errno(serve) } else { serve() }
    }
    let mut thrown = None;
    serve(embedded, number, entry, &mut thrown);
    if let Some(thrown) = thrown {
        thrown.resume();
    }
}
