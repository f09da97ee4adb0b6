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
//! C, C++ and Fortran are compiled by `$HALITE_CC`, `$HALITE_CXX` and `$HALITE_FC`, or else by `cc`, `c++` and
//! `gfortran`. The module gets that compiler's own start files and libraries.

mod assembly;
mod builder;
mod cargo;
mod compiler;
mod dependencies;
mod driver;
mod error;
mod language;
mod scratch;
mod sources;
mod system;

pub use assembly::{Assembled, AssemblyOptions, assemble};
pub use builder::Build;
pub use driver::run_driver;
pub use error::{Error, Result};
pub use halite_linker::Target;
pub use language::Language;
pub use scratch::Scratch;
pub use system::follow_chosen_compiler;

use std::path::Path;

/// Whether `path` has the extension of a C, C++, Fortran, assembly or Cranelift source file.
pub fn is_source(path: &Path) -> bool {
    language::SourceKind::of(path).is_some()
}
