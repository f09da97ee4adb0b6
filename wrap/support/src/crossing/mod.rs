//! One call, in either direction.
//!
//! `call` serves the program and `callback` the guest. Both convert values with `send` and `receive`, for which
//! `trees` copies what a pointer leads to. `cursors` moves a stream's buffers, `objects` finds, makes and ends the
//! objects of a call, and `files` serves its file. `events` is the quick way for the simplest callbacks, and `program`
//! runs the program's function for both ways.

mod call;
mod callback;
mod context;
mod cursors;
mod events;
mod files;
mod objects;
mod program;
mod receive;
mod send;
mod trees;

pub use call::serve;
