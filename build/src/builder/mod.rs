//! The builder that a build script fills in.

mod run;

use halite_linker::{Input, Options, Target};
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

/// Describes a module to build from C, C++, Fortran, assembly, Cranelift IR, objects and archives.
#[derive(Debug, Clone, Default)]
pub struct Build {
    inputs: Vec<Input<'static>>,
    package: Option<PathBuf>,
    flags: Vec<OsString>,
    link_arguments: Vec<OsString>,
    options: Options,
    compiler: Option<OsString>,
    optimisation: Option<String>,
    debug: Option<bool>,
    cpp: bool,
    out_dir: Option<PathBuf>,
}

impl Build {
    /// A program with the system's C library, and no files yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Chooses the target. A module for a NaCl one is named `NAME.nexe`, and has no full C library.
    pub fn target(&mut self, target: Target) -> &mut Self {
        self.options.target = target;
        self
    }

    /// Adds a source file (`.c`, `.cpp`, `.cc`, `.f90`, `.s`, `.S`, `.clif`), an object, an archive or a shared library.
    pub fn file(&mut self, path: impl AsRef<Path>) -> &mut Self {
        self.inputs.push(Input::file(path.as_ref()));
        self
    }

    /// Adds several files.
    pub fn files(&mut self, paths: impl IntoIterator<Item = impl AsRef<Path>>) -> &mut Self {
        self.inputs.extend(paths.into_iter().map(|path| Input::file(path.as_ref())));
        self
    }

    /// Links `libNAME.a`, or else `libNAME.so`, as `-lNAME` does.
    pub fn archive(&mut self, name: impl AsRef<OsStr>) -> &mut Self {
        self.inputs.push(Input::library(name.as_ref()));
        self
    }

    /// Links a shared library, or all those in a directory, for the guest to open with `dlopen`.
    pub fn plugin(&mut self, path: impl AsRef<Path>) -> &mut Self {
        self.options.plugins.push(path.as_ref().to_owned());
        self
    }

    /// Looks for archives in `directory`, before the system's directories.
    pub fn search(&mut self, directory: impl AsRef<Path>) -> &mut Self {
        self.options.search_directories.push(directory.as_ref().to_owned());
        self
    }

    /// Looks for headers in `directory`.
    pub fn include(&mut self, directory: impl AsRef<Path>) -> &mut Self {
        self.flag("-I").flag(directory.as_ref())
    }

    /// Defines a macro, with a value or as 1.
    pub fn define<'a>(&mut self, name: &str, value: impl Into<Option<&'a str>>) -> &mut Self {
        self.flag(format!("-D{name}={}", value.into().unwrap_or("1")))
    }

    /// Passes a flag to the compilers. One such as `-fopenmp` or `--sysroot` has its effect on the link too.
    pub fn flag(&mut self, flag: impl AsRef<OsStr>) -> &mut Self {
        self.flags.push(flag.as_ref().to_owned());
        self
    }

    /// Passes an argument of `halite link` to the linker.
    pub fn link_flag(&mut self, flag: impl AsRef<OsStr>) -> &mut Self {
        self.link_arguments.push(flag.as_ref().to_owned());
        self
    }

    /// Uses this compiler for C and C++, whatever `HALITE_CC` and `HALITE_CXX` say.
    pub fn compiler(&mut self, program: impl AsRef<OsStr>) -> &mut Self {
        self.compiler = Some(program.as_ref().to_owned());
        self
    }

    /// Sets the `-O` level, such as `2` or `"s"`. The default is the Cargo profile's, or else 2.
    pub fn opt_level(&mut self, level: impl ToString) -> &mut Self {
        self.optimisation = Some(level.to_string());
        self
    }

    /// Whether the module has DWARF. The default is the Cargo profile's choice, or else that it has.
    pub fn debug(&mut self, debug: bool) -> &mut Self {
        self.debug = Some(debug);
        self
    }

    /// Adds the library of the Cargo package in `directory`, built with its release profile, which makes the module a
    /// library. Its `#[unsafe(no_mangle)]` functions are exported, unless [`Build::export`] names any.
    ///
    /// A module holds one package, since each brings its own copy of Rust's standard library.
    pub fn package(&mut self, directory: impl AsRef<Path>) -> &mut Self {
        self.package = Some(directory.as_ref().to_owned());
        self.library(true)
    }

    /// Links the C++ library even if no source file is C++, for the sake of an archive.
    pub fn cpp(&mut self, cpp: bool) -> &mut Self {
        self.cpp = cpp;
        self
    }

    /// Builds a library module, which has exports and no `main`.
    pub fn library(&mut self, library: bool) -> &mut Self {
        self.options.library = library;
        self
    }

    /// Exports a function, which makes the module a library.
    ///
    /// A library that names none exports every visible function of its source files and objects.
    pub fn export(&mut self, name: impl Into<String>) -> &mut Self {
        self.options.exports.push(name.into());
        self.library(true)
    }

    /// Leaves a function to the host.
    pub fn import(&mut self, name: impl Into<String>) -> &mut Self {
        self.options.imports.push(name.into());
        self
    }

    /// Lets several host threads share an instance of the library.
    pub fn threads(&mut self, threads: bool) -> &mut Self {
        self.options.threads = threads;
        self
    }

    /// Whether to link the system's C library, which is the default.
    pub fn c_library(&mut self, linked: bool) -> &mut Self {
        (self.options.start_files, self.options.default_libraries) = (linked, linked);
        self
    }

    /// Makes the module count how often its code runs, so that a host can take a profile with `Guest::profile`.
    pub fn instrument(&mut self, instrument: bool) -> &mut Self {
        self.options.instrument = instrument;
        self
    }

    /// Makes fast what ran most in the profile at `path`. Several profiles add up.
    pub fn profile(&mut self, path: impl AsRef<Path>) -> &mut Self {
        self.options.profiles.push(path.as_ref().to_owned());
        self
    }

    /// Writes into `directory` instead of Cargo's `OUT_DIR`.
    pub fn out_dir(&mut self, directory: impl AsRef<Path>) -> &mut Self {
        self.out_dir = Some(directory.as_ref().to_owned());
        self
    }
}
