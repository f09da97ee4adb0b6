//! One call, in either direction.
//!
//! `call` serves the program and `callback` the guest. Both convert values with `send` and `receive`, and `cursors`
//! moves a stream's buffers. `objects` finds, makes and ends the objects of a call, and `files` serves a `FILE`.

mod call;
mod callback;
mod context;
mod cursors;
mod files;
mod objects;
mod receive;
mod send;

pub use call::serve;
