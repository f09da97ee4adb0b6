//! The static linker for Halite modules.
//!
//! It takes ordinary and sandboxed objects alike, rewrites the ordinary ones that the link needs,
//! and verifies its result. It runs no other program, and the same inputs give the same bytes.
//!
//! ```no_run
//! use halite_linker::{FileMode, Input, Options, link, write_file};
//!
//! let module = link(&[Input::file("main.o"), Input::library("z")], &Options::default())?;
//! write_file("main.sbx".as_ref(), &module, FileMode::Executable)?;
//! # Ok::<(), halite_linker::Error>(())
//! ```
//!
//! Each phase has a folder, and uses only those before it: `input`, `select`, `rewrite`, `resolve`, `plan`, `layout`
//! and `write`. `link.rs` runs them.

mod command_line;
mod error;
mod input;
mod layout;
mod libc;
mod link;
mod options;
mod output;
mod plan;
mod resolve;
mod rewrite;
mod select;
mod target;
mod write;

pub use command_line::{CommandLine, ResponseFiles};
pub use error::{Error, Result, UndefinedSymbol};
pub use halite_verifier::Target;
pub use input::disk::Evidence;
pub use input::{is_linked, library_directories, system_directories};
pub use link::{Linked, link, link_confined, link_unverified, link_with_details};
pub use options::{
    Binding, BuildId, Charsets, Collect, CompilerFiles, Definition, Input, Options, Source, Strip, Symbolic,
    VersionScript,
};
pub use output::{FileMode, write_file};

// These are for Halite's other crates.
#[doc(hidden)]
pub use {
    error::printable,
    input::carried::is_shared_library_name,
    output::check_outputs,
    select::roots::RUNTIME_EXPORTS,
    target::{Descriptor, compiler_flags},
};
