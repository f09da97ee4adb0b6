//! Generates typed bindings for a sandboxed library from its C header.
//!
//! In `build.rs`:
//!
//! ```no_run
//! halite_bind::Bind::new("zlib.h").archive("z").compile("zlib");
//! ```
//!
//! The crate then says `halite_bindings::include!(zlib);`. `docs/bindings.md` is the guide.
//!
//! [`header`] reads declarations into one model. `generate` writes Rust, C++ and the guest's half from it, and
//! `halite-wrap` makes drop-in libraries from the same model.

mod builder;
mod error;
mod generate;
pub mod header;

pub use builder::{Bind, Bindings};
pub use error::{Error, Result};
pub use generate::guest::source as guest_source;
