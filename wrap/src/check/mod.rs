//! Checks an interface against its header, and makes the engine's plan.
//!
//! `rules` finds what the interface says of a declaration. `functions` and `callbacks` plan each call, with
//! `pointers` for each of their values, `records` for the structs that those lead to, `cursors` for the buffers that
//! move, and `expressions` for lengths and conditions.

mod callbacks;
mod checker;
mod cursors;
mod expressions;
mod functions;
mod pointers;
mod records;
mod rules;
mod whole;

pub use whole::plan;
