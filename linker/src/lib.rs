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

mod archive;
mod carried;
mod check;
mod command_line;
mod elf;
mod error;
mod fields;
mod files;
mod frames;
mod groups;
mod headers;
mod image;
mod interface;
mod layout;
mod lists;
mod map;
mod markers;
mod merge;
mod nacl;
mod needs;
mod notes;
mod objects;
mod options;
mod output;
mod parallel;
mod plan;
mod program;
mod reach;
mod redirect;
mod relocate;
mod sandbox;
mod script;
mod sections;
mod select;
mod shortcuts;
mod space;
mod support;
mod symbols;
mod symtab;
mod system;
mod unused;
mod unwind;
mod variants;
mod visibility;

pub use carried::is_shared_library_name;
pub use command_line::CommandLine;
pub use error::{Error, Result, UndefinedSymbol, printable};
pub use halite_verifier::Target;
pub use lists::{expand_response_files, read_symbol_list};
pub use nacl::compiler_flags;
pub use options::{Collect, Definition, Input, Options, Source, Strip};
pub use output::{FileMode, write_file};
pub use system::system_directories;
pub use visibility::VersionScript;

use crate::layout::Layout;
use crate::plan::Plan;
use crate::program::Program;
use crate::redirect::Redirects;
use std::path::PathBuf;

/// A module, and how it came about.
#[derive(Debug)]
pub struct Linked {
    /// The verified module.
    pub module: Vec<u8>,
    /// Every file that was read, the system's included.
    pub files: Vec<PathBuf>,
    /// Where each input section went, if that was asked for.
    pub map: Option<String>,
}

/// Links `inputs` and returns the verified module.
pub fn link(inputs: &[Input], options: &Options) -> Result<Vec<u8>> {
    Ok(link_with_details(inputs, options, false)?.module)
}

/// Like [`link`], and also tells which files were read and, if `wants_map`, where their parts went.
pub fn link_with_details(inputs: &[Input], options: &Options, wants_map: bool) -> Result<Linked> {
    run(inputs, options, wants_map, check::verify)
}

/// Like [`link`], for a module that goes straight to the runtime, which verifies it in any case.
pub fn link_unverified(inputs: &[Input], options: &Options) -> Result<Vec<u8>> {
    Ok(run(inputs, options, false, |_, _| Ok(()))?.module)
}

fn run(
    inputs: &[Input],
    options: &Options,
    wants_map: bool,
    verify: fn(&[u8], &Layout) -> Result<()>,
) -> Result<Linked> {
    let files = files::open(inputs, options)?;
    let mut redirects = Redirects::new(options);
    let chosen = &select::select(&files.files, &mut redirects, options)?;
    let unused = unused::find(chosen, &redirects, options)?;
    let sandboxed = sandbox::rewrite(chosen, &unused, options)?;
    let objects = objects::parse_all(chosen, &sandboxed, options.strip)?;
    let program = Program::resolve(&objects, &redirects, options)?;
    let live = reach::mark(&program);
    let plan = Plan::new(&program, &live).map_err(|error| error.on(options.target))?;
    let layout = Layout::new(&plan)?;
    let carried = options.linkable.then(|| carried::pack(chosen, &options.version_script)).transpose()?;
    let module = image::write(&layout, carried.as_deref())?;
    verify(&module, &layout)?;
    Ok(Linked { module, files: files.paths, map: wants_map.then(|| map::render(&layout)) })
}
