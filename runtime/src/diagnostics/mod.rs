//! The diagnostics: names, lines and backtraces, which explain a guest to people and to their tools.
//!
//! All of it comes from parts of the module that nothing verifies, so none of it takes part in confinement, and it maps
//! nothing but a read-only view of the file for a debugger. It is parsed on first use, by safe code, and bad data only gives a poorer answer.

#![deny(unsafe_code)]

#[allow(unsafe_code)]
mod debugger;
mod descriptions;
mod explainer;
mod hostile;
mod profiler;
mod source;
mod symbols;
mod unwind;

pub(crate) use descriptions::{Described, Descriptions};
pub(crate) use explainer::Explainer;
pub(crate) use source::Source;
