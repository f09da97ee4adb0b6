//! Builds Halite modules from source, in the manner of the `cc` crate.
//!
//! In `build.rs`:
//!
//! ```no_run
//! halite_build::Build::new()
//!     .file("src/decode.c")
//!     .archive("z")
//!     .export("decode")
//!     .compile("decode");
//! ```
//!
//! The crate then holds the verified module as
//! `include_bytes!(concat!(env!("OUT_DIR"), "/decode.sbx"))`.
//!
//! C and C++ are compiled by `$HALITE_CC` and `$HALITE_CXX`, or else by `cc` and `c++`.

mod assembly;
mod builder;
mod compiler;
mod dependencies;
mod driver;
mod error;
mod scratch;
mod sources;

pub use assembly::{Assembled, AssemblyOptions, assemble};
pub use builder::Build;
pub use compiler::Language;
pub use driver::run_driver;
pub use error::{Error, Result};
pub use halite_linker::Target;

use std::path::Path;

/// Whether `path` has the extension of a C, C++, assembly or Cranelift source file.
pub fn is_source(path: &Path) -> bool {
    compiler::SourceKind::of(path).is_some()
}

/// Builds one source file into a program, optimised and with debug data, and returns the module.
pub fn build_program(path: &Path) -> Result<Vec<u8>> {
    Build::new().file(path).opt_level(2).debug(true).link()
}
