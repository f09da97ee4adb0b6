//! Follows an address through the program, and reports what is done with it.
//!
//! A trace follows registers, stack slots, fields of structures, variables, and the arguments and results of direct
//! calls, across objects. Each holder of the value is a fact of its own, which is carried forward along every path until
//! the holder is overwritten. Whatever a trace cannot follow, or has no budget left for, it reports as lost.

mod operation;
mod step;
mod tracer;
mod value;

pub use tracer::Tracer;
pub use value::{Action, Event, Form, Holder, Origin};
