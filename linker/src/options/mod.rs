//! What to link, and how.

mod version_script;

pub use version_script::VersionScript;

use crate::target::Descriptor;
use halite_verifier::Target;
use std::ffi::OsString;
use std::path::PathBuf;

/// An object, an archive, or a linker script that lists some.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Input<'data> {
    /// Where its bytes are.
    pub source: Source<'data>,
    /// Takes every member of an archive, not only those that define a missing symbol.
    pub whole_archive: bool,
}

/// Where an input's bytes are.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Source<'data> {
    /// In this file.
    File(PathBuf),
    /// In `libNAME.a` in a search directory, or in `NAME` if the name is `:NAME`.
    Library(OsString),
    /// In memory.
    Memory {
        /// What messages call it.
        name: String,
        /// The contents.
        bytes: &'data [u8],
    },
}

impl<'data> Input<'data> {
    /// The file at `path`.
    pub fn file(path: impl Into<PathBuf>) -> Self {
        Source::File(path.into()).into()
    }

    /// The library that `-lNAME` means.
    pub fn library(name: impl Into<OsString>) -> Self {
        Source::Library(name.into()).into()
    }

    /// An object or archive in memory, which messages call `name`.
    pub fn memory(name: impl Into<String>, bytes: &'data [u8]) -> Self {
        Source::Memory { name: name.into(), bytes }.into()
    }
}

impl<'data> From<Source<'data>> for Input<'data> {
    fn from(source: Source<'data>) -> Self {
        Self { source, whole_archive: false }
    }
}

/// How to link. The default is a program with the system's C library.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Options {
    /// The target. On the NaCl ones, a small support library stands in for the system's start files and libraries.
    pub target: Target,
    /// Links a library module, which has exports and no `main`.
    pub library: bool,
    /// What a library exports. If empty, every visible function of the objects that are not taken
    /// from an archive on demand.
    pub exports: Vec<String>,
    /// Narrows that default, and adds the archive members' symbols that it names exactly.
    pub version_script: VersionScript,
    /// Lets host threads share an instance of the library, by exporting `pthread_create`.
    pub threads: bool,
    /// Makes a library carry its objects, so that a later link can take it as an input.
    pub linkable: bool,
    /// Functions that the host provides. They take precedence over archive members.
    pub imports: Vec<String>,
    /// Imports every function that is called and not defined.
    pub import_undefined: bool,
    /// Adds the system's start files, which initialise the C library and call `main`.
    pub start_files: bool,
    /// Adds the system's `libc`, `libm` and `libgcc`.
    pub default_libraries: bool,
    /// Where to look for libraries, before the system's directories.
    pub search_directories: Vec<PathBuf>,
    /// Where to look for start files and libraries, before the usual system directories.
    pub system_directories: Vec<PathBuf>,
    /// The root of the usual system directories.
    pub sysroot: PathBuf,
    /// The entry symbol, if it is not `_start`.
    pub entry: Option<String>,
    /// Symbols to take from archives and keep, even if nothing uses them.
    pub keep: Vec<String>,
    /// The same, but it is an error if one is not defined.
    pub required: Vec<String>,
    /// Symbols whose uses go to `__wrap_NAME`, while `__real_NAME` means the original.
    pub wrap: Vec<String>,
    /// Symbols that the linker defines, overriding any object's definition.
    pub definitions: Vec<Definition>,
    /// Takes the first of several definitions instead of failing.
    pub allow_multiple_definitions: bool,
    /// Which unreachable sections to drop.
    pub collect: Collect,
    /// What to leave out of the module.
    pub strip: Strip,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            target: Target::default(),
            library: false,
            exports: Vec::new(),
            version_script: VersionScript::default(),
            threads: false,
            linkable: false,
            imports: Vec::new(),
            import_undefined: false,
            start_files: true,
            default_libraries: true,
            search_directories: Vec::new(),
            system_directories: Vec::new(),
            sysroot: PathBuf::from("/"),
            entry: None,
            keep: Vec::new(),
            required: Vec::new(),
            wrap: Vec::new(),
            definitions: Vec::new(),
            allow_multiple_definitions: false,
            collect: Collect::default(),
            strip: Strip::default(),
        }
    }
}

impl Options {
    pub(crate) fn descriptor(&self) -> &'static Descriptor {
        Descriptor::of(self.target)
    }
}

/// A symbol defined as `base + offset`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Definition {
    /// The symbol to define.
    pub name: String,
    /// Another symbol, or `None` for an absolute value.
    pub base: Option<String>,
    /// What to add, modulo 2⁶⁴.
    pub offset: u64,
}

/// Which unreachable sections are dropped.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Collect {
    /// None.
    Nothing,
    /// All of them.
    #[default]
    Everything,
    /// Those of archive members. An undefined symbol anywhere in a named object is then an
    /// error, which the link tests of build systems rely on.
    ArchiveMembers,
}

/// What is left out of a module.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Strip {
    /// Nothing.
    #[default]
    Nothing,
    /// DWARF.
    Debug,
    /// DWARF and the symbol table.
    All,
}
