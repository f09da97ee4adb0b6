//! The generators. Each writes a line or so for a declaration, and leaves the logic to a support library.

mod common;
pub mod cpp;
mod digest;
pub mod guest;
mod names;
pub mod rust;

pub use common::omissions;
