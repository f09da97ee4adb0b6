//! Builds a drop-in library: a native one with another's name and symbols, whose code runs in a sandbox.
//!
//! `language` parses an interface, `check` compares it with the header and makes the engine's plan, and `native` links
//! the result. `docs/drop-in.md` is the guide, and `docs/interfaces.md` the reference.

mod check;
mod error;
mod language;
mod native;
mod wrap;

pub use error::{Error, Result};
pub use halite_drop_in::plan::Settings;
pub use wrap::{SHIPPED, Wrap};
