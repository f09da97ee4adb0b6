//! The command line of `halite link`, which is also what `-Wl,` passes: GNU ld's, and Halite's own.
//!
//! An option is honoured, or cannot change what a module does, or is refused. `syntax.rs` says which.

mod apply;
mod compiler;
mod lists;
mod syntax;
mod values;

pub use lists::ResponseFiles;

use crate::error::{Error, Result, printable, printable_path};
use crate::input::carried::is_shared_library_name;
use crate::link::{link_with_details, refuse_if_fatal};
use crate::options::{Input, Options, Source};
use crate::output::{FileMode, check_outputs, write_file};
use apply::unsupported;
use std::ffi::OsString;
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use syntax::{Effect, Parsed};

/// A parsed link command.
#[derive(Debug, Clone, Default)]
pub struct CommandLine<'data> {
    /// In order.
    pub inputs: Vec<Input<'data>>,
    /// How to link them.
    pub options: Options,
    /// Where the module goes.
    pub output: Option<PathBuf>,
    /// Where a Make rule that lists the files read goes.
    pub dependency_file: Option<PathBuf>,
    /// Where a list of the module's sections and their inputs goes: a file, a directory, or `-` for standard output.
    pub map_file: Option<PathBuf>,
    /// The other files that went into the command, such as response files, lists of symbols and version scripts.
    pub text_files: Vec<PathBuf>,
    /// The version was asked for. With no input, that is all.
    pub wants_version: bool,
    lists_files: bool,
    is_quiet: bool,
    state: State,
    saved_states: Vec<State>,
}

/// What the options so far say about the inputs that follow.
#[derive(Debug, Clone, Copy, Default)]
struct State {
    whole_archive: bool,
    as_needed: bool,
    is_binary: bool,
}

impl<'data> CommandLine<'data> {
    /// What `--version` prints. Build systems choose their flags by the words "GNU ld".
    pub const VERSION: &'static str = concat!("Halite ", env!("CARGO_PKG_VERSION"), " (compatible with GNU ld)");

    /// Adds an input at this point, subject to a preceding `--whole-archive` or `--as-needed`.
    pub fn add_input(&mut self, source: Source<'data>) {
        self.inputs.push(Input { source, whole_archive: self.state.whole_archive, as_needed: self.state.as_needed });
    }

    /// Whether any file or library has been named.
    pub fn has_inputs(&self) -> bool {
        self.inputs.iter().any(|input| !matches!(input.source, Source::StartGroup | Source::EndGroup))
    }

    /// Adds arguments. An option that is not known is an error.
    pub fn add_arguments(&mut self, arguments: impl IntoIterator<Item = OsString>) -> Result<()> {
        let expanded = ResponseFiles::expand(arguments)?;
        self.text_files.extend(expanded.paths);
        let mut arguments = expanded.arguments.into_iter();
        while let Some(argument) = arguments.next() {
            if !argument.as_bytes().starts_with(b"-") {
                self.add_input(if self.state.is_binary { Source::Binary } else { Source::File }(argument.into()));
                continue;
            }
            match syntax::parse(&argument, &mut arguments)? {
                Some(Parsed { effect: Effect::None, .. }) => {}
                // Compilers name the linker's own plugin, for LTO, with one dash.
                Some(Parsed { name: "plugin", .. }) if !argument.as_bytes().starts_with(b"--") => {}
                Some(Parsed { effect: Effect::Honoured, name, value: None }) => self.set_switch(name)?,
                Some(Parsed { effect: Effect::Honoured, name, value: Some(value) }) => self.set_value(name, value)?,
                other => {
                    return Err(unsupported(&printable(argument.as_bytes()), other.map_or("", |other| other.name)));
                }
            }
        }
        Ok(())
    }

    /// Links, writes the module to `output` and the other files where they were asked for, and prints any warnings
    /// on standard error.
    pub fn link_to(&self, output: &Path) -> Result<()> {
        if !self.has_inputs() {
            return Err(Error::Usage("there is nothing to link; name an object or an archive".to_owned()));
        }
        let mut options = self.options.clone();
        // A Rust `cdylib` has such a name too, but is made to be loaded, and would carry all of `std`.
        let is_rust =
            |input: &Input| matches!(&input.source, Source::File(path) if path.extension() == Some("rlib".as_ref()));
        options.linkable |= options.library && is_shared_library_name(output) && !self.inputs.iter().any(is_rust);
        let mut warnings = Vec::new();
        if options.linkable && !(options.wrap.is_empty() && options.definitions.is_empty()) {
            options.linkable = false;
            let name = printable_path(output);
            warnings.push(format!("{name} can be loaded but not linked against, since it uses --wrap or --defsym"));
        }
        refuse_if_fatal(&warnings, &options)?;
        let linked = link_with_details(&self.inputs, &options, self.map_file.is_some())?;

        let map_file = self.map_file.as_deref().filter(|&path| path != "-").map(|path| map_path(path, output));
        let outputs =
            Vec::from_iter([Some(output), map_file.as_deref(), self.dependency_file.as_deref()].into_iter().flatten());
        let read = [&linked.files[..], &self.text_files].concat();
        check_outputs(&outputs, &read)?;
        for warning in warnings.iter().chain(&linked.warnings).filter(|_| !self.is_quiet) {
            eprintln!("halite: warning: {warning}");
        }
        let mut printed = String::new();
        printed.extend(linked.files.iter().filter(|_| self.lists_files).map(|path| printable_path(path) + "\n"));
        match (&map_file, &linked.map) {
            (Some(path), Some(map)) => write_file(path, map.as_bytes(), FileMode::Data)?,
            (_, map) => printed.extend(map.as_deref()),
        }
        // A reader that has gone away is no reason to lose the module.
        _ = std::io::stdout().write_all(printed.as_bytes());
        if let Some(path) = &self.dependency_file {
            write_file(path, &make_rule(output, &read), FileMode::Data)?;
        }
        write_file(output, &linked.module, FileMode::Executable)
    }
}

/// The map goes into a directory under the name of the module, as in GNU ld.
fn map_path(given: &Path, output: &Path) -> PathBuf {
    if !given.is_dir() {
        return given.to_owned();
    }
    given.join(output.file_name().unwrap_or_default()).with_added_extension("map")
}

fn make_rule(output: &Path, inputs: &[PathBuf]) -> Vec<u8> {
    let escaped = |path: &Path| -> Vec<u8> {
        let escape = |byte| match byte {
            b' ' | b'#' => Some(b'\\'),
            b'$' => Some(b'$'),
            _ => None,
        };
        path.as_os_str().as_bytes().iter().flat_map(|&byte| escape(byte).into_iter().chain([byte])).collect()
    };
    let inputs: Vec<_> = inputs.iter().map(|path| escaped(path)).collect();
    [&escaped(output), &b": "[..], &inputs.join(&b" \\\n  "[..]), b"\n"].concat()
}
