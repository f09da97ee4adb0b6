//! What to link, and how.

mod binding;
mod input;
mod version_script;

pub use binding::{Binding, Symbolic};
pub use input::{Input, Source};
pub use version_script::VersionScript;

use crate::target::Descriptor;
use halite_verifier::Target;
use std::path::PathBuf;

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
    /// Further exports, each as its name and the symbol that it stands for.
    pub renamed_exports: Vec<(String, String)>,
    /// The text of the interface note. The functions that it declares are exported too, if they are defined.
    pub interface: String,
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
    /// Shared libraries, or directories of them, that the guest may open with `dlopen`.
    pub plugins: Vec<PathBuf>,
    /// Shows the symbols of the program's objects to `dlsym` and to plugins.
    pub export_dynamic: bool,
    /// The character sets that glibc gets converters for.
    pub charsets: Charsets,
    /// Where to look first for the libraries that shared libraries need.
    pub dependency_directories: Vec<PathBuf>,
    /// Where to look for start files and libraries, before the usual system directories.
    pub system_directories: Vec<PathBuf>,
    /// The root of the usual system directories.
    pub sysroot: PathBuf,
    /// The start files and libraries that a compiler named. Without them, the linker finds those of the system's GCC.
    pub compiler_files: Option<CompilerFiles>,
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
    /// Keeps every address of code original, for a program that reads or adds to one in a way that cannot be followed.
    pub original_addresses: bool,
    /// Makes the module count how often each part of its code runs, for a profile.
    pub instrument: bool,
    /// Profiles of this program, by which its code is optimised.
    pub profiles: Vec<PathBuf>,
    /// Which unreachable sections to drop.
    pub collect: Collect,
    /// What to leave out of the module.
    pub strip: Strip,
    /// Leaves local symbols out of the symbol table.
    pub discard_locals: bool,
    /// Which of a linkable library's own definitions a later link may replace.
    pub binding: Binding,
    /// The file names of archives whose symbols a library does not show, or `ALL`.
    pub excluded_archives: Vec<String>,
    /// Whether constants that hold addresses become read-only at start-up. By default they do in a program. In a
    /// library they do not, since that costs each instance a mapping.
    pub relro: Option<bool>,
    /// What identifies the module to debuggers and crash reporters.
    pub build_id: Option<BuildId>,
    /// The JSON for a `.note.package` note.
    pub package_metadata: Option<String>,
    /// The stack size in the program headers, which musl gives to new threads.
    pub stack_size: u64,
    /// Whether the program needs an executable stack, whatever its objects say. It never gets one, but a warning.
    pub executable_stack: Option<bool>,
    /// Makes that warning an error.
    pub fatal_warnings: bool,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            target: Target::default(),
            library: false,
            exports: Vec::new(),
            renamed_exports: Vec::new(),
            version_script: VersionScript::default(),
            threads: false,
            linkable: false,
            interface: String::new(),
            imports: Vec::new(),
            import_undefined: false,
            start_files: true,
            default_libraries: true,
            search_directories: Vec::new(),
            plugins: Vec::new(),
            export_dynamic: false,
            charsets: Charsets::default(),
            dependency_directories: Vec::new(),
            system_directories: Vec::new(),
            sysroot: PathBuf::from("/"),
            compiler_files: None,
            entry: None,
            keep: Vec::new(),
            required: Vec::new(),
            wrap: Vec::new(),
            definitions: Vec::new(),
            allow_multiple_definitions: false,
            original_addresses: false,
            instrument: false,
            profiles: Vec::new(),
            collect: Collect::default(),
            strip: Strip::default(),
            discard_locals: false,
            binding: Binding::default(),
            excluded_archives: Vec::new(),
            relro: None,
            build_id: None,
            package_metadata: None,
            stack_size: 0,
            executable_stack: None,
            fatal_warnings: false,
        }
    }
}

impl Options {
    pub(crate) fn descriptor(&self) -> &'static Descriptor {
        Descriptor::of(self.target)
    }

    /// It is the C library that protects the range, so a module without one has none.
    pub(crate) fn has_relro(&self) -> bool {
        self.relro.unwrap_or(!self.library) && self.descriptor().has_system_libraries()
    }
}

/// What a compiler adds to a static link. An object among them counts as a start file, and the rest as libraries.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct CompilerFiles {
    /// What goes before the user's inputs.
    pub before: Vec<Input<'static>>,
    /// What goes after them.
    pub after: Vec<Input<'static>>,
    /// Keeps the usual library directories out of the search. They hold code for another C library.
    pub is_self_contained: bool,
}

/// The character sets that glibc can convert, besides Unicode and ASCII.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub enum Charsets {
    /// All that are installed if the program reaches `iconv_open`, and otherwise none.
    #[default]
    ForIconv,
    /// All that are installed. Locales, `gettext` and wide streams use them too.
    All,
    /// These.
    Only(Vec<String>),
}

impl Charsets {
    /// What `--charsets` means by a list of names, among which may be `all` or `none`.
    pub fn named(names: impl IntoIterator<Item = String>) -> Self {
        let names = Vec::from_iter(names.into_iter().filter(|name| name != "none"));
        if names.iter().any(|name| name == "all") { Self::All } else { Self::Only(names) }
    }
}

/// The contents of a `.note.gnu.build-id` note.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum BuildId {
    /// A hash of the module, of this many bytes.
    Hash(u8),
    /// These bytes.
    Fixed(Vec<u8>),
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
