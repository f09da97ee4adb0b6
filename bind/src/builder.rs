//! The builder that a build script or the command fills in.

use crate::error::{Error, Result};
use crate::generate::{self, cpp, guest, rust};
use crate::header::{Header, Request};
use halite_build::{Build, Scratch};
use halite_linker::{FileMode, printable, write_file};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

/// Describes a library: its headers, and what its module is built from.
#[derive(Clone, Debug)]
pub struct Bind {
    request: Request,
    only: Vec<String>,
    build: Build,
}

/// A header that has been read, from which each file can be generated.
#[derive(Debug)]
pub struct Bindings {
    name: String,
    header: Header,
    build: Build,
}

impl Bind {
    /// Binds the header with this path, or with this name on the include path.
    pub fn new(header: impl Into<String>) -> Self {
        let mut build = Build::new();
        // The guest's half includes a header by the path that it was given.
        build.library(true).flag("-iquote.");
        Self { request: Request { headers: vec![header.into()], flags: Vec::new() }, only: Vec::new(), build }
    }

    /// Binds one more header, after the others.
    pub fn header(&mut self, header: impl Into<String>) -> &mut Self {
        self.request.headers.push(header.into());
        self
    }

    /// Looks for headers in `directory`.
    pub fn include(&mut self, directory: impl AsRef<Path>) -> &mut Self {
        self.flag(format!("-I{}", directory.as_ref().display()))
    }

    /// Defines a macro, with a value or as 1.
    pub fn define<'a>(&mut self, name: &str, value: impl Into<Option<&'a str>>) -> &mut Self {
        self.flag(format!("-D{name}={}", value.into().unwrap_or("1")))
    }

    /// Passes a flag to libclang and to the compiler of the module's source files.
    pub fn flag(&mut self, flag: impl Into<String>) -> &mut Self {
        let flag = flag.into();
        self.build.flag(&flag);
        self.request.flags.push(flag);
        self
    }

    /// Binds only the functions and variables that match one of the patterns given this way, such as `xmlRead*`.
    pub fn only(&mut self, pattern: impl Into<String>) -> &mut Self {
        self.only.push(pattern.into());
        self
    }

    /// Links the library, as `-lNAME` does.
    pub fn archive(&mut self, name: impl AsRef<OsStr>) -> &mut Self {
        self.build.archive(name);
        self
    }

    /// Adds a source file, object or library to the module.
    pub fn file(&mut self, path: impl AsRef<Path>) -> &mut Self {
        self.build.file(path);
        self
    }

    /// The build of the module, for its other settings.
    pub fn module(&mut self) -> &mut Build {
        &mut self.build
    }

    /// Reads the headers. `name` is that of the Rust module or C++ namespace.
    pub fn read(&self, name: &str) -> Result<Bindings> {
        let is_word = name.chars().all(|each| each.is_ascii_alphanumeric() || each == '_');
        if !is_word || !name.starts_with(|first: char| !first.is_ascii_digit()) {
            return Err(Error::Usage(format!("{name:?} cannot name bindings; choose an identifier")));
        }
        let mut header = self.request.read()?;
        let mut patterns = Vec::new();
        for text in &self.only {
            let variables = header.variables.iter().map(|variable| &variable.declared.name);
            let mut names = header.functions.iter().map(|function| &function.name).chain(variables);
            let pattern = glob::Pattern::new(text).ok().filter(|pattern| names.any(|name| pattern.matches(name)));
            patterns.push(pattern.ok_or_else(|| Error::Usage(format!("the header declares nothing like {text:?}")))?);
        }
        let is_wanted = |name: &str| patterns.is_empty() || patterns.iter().any(|pattern| pattern.matches(name));
        header.functions.retain(|function| is_wanted(&function.name));
        header.variables.retain(|variable| is_wanted(&variable.declared.name));
        Ok(Bindings { name: name.into(), header, build: self.build.clone() })
    }

    /// Like [`Bind::try_compile`], but on failure prints the error and ends the build script.
    pub fn compile(&self, name: &str) {
        if let Err(error) = self.try_compile(name) {
            eprintln!("halite: {error}");
            std::process::exit(1)
        }
    }

    /// Writes the Rust bindings and the module into `OUT_DIR`, for `halite_bindings::include!`, and tells Cargo when to
    /// do so again.
    pub fn try_compile(&self, name: &str) -> Result<()> {
        let directory = std::env::var_os("OUT_DIR").map(PathBuf::from);
        let directory =
            directory.ok_or_else(|| Error::Usage("OUT_DIR is not set; outside a build script, call `read`".into()))?;
        let (bindings, guest) = (self.read(name)?, directory.join(format!("{name}.guest.c")));
        write_file(&directory.join(format!("{name}.rs")), bindings.rust().as_bytes(), FileMode::Data)?;
        write_file(&guest, bindings.guest().as_bytes(), FileMode::Data)?;
        // Cargo would run the script again for a file that the script has written.
        let aged = std::fs::File::open(&guest).and_then(|file| file.set_modified(std::time::UNIX_EPOCH));
        aged.map_err(|cause| Error::Usage(format!("cannot write {guest:?}: {cause}")))?;
        self.build.clone().file(guest).try_compile(name)?;
        bindings.warnings().iter().for_each(|warning| println!("cargo::warning={warning}"));
        for file in bindings.files() {
            println!("cargo::rerun-if-changed={}", printable(file.as_os_str().as_bytes()));
        }
        Ok(())
    }
}

impl Bindings {
    /// The Rust module.
    pub fn rust(&self) -> String {
        rust::source(&self.header, &self.name)
    }

    /// The C++ header.
    pub fn cpp(&self) -> String {
        cpp::source(&self.header, &self.name)
    }

    /// The C file that gives a module its exports and its interface.
    pub fn guest(&self) -> String {
        guest::source(&self.header, &self.name)
    }

    /// Builds the module, and returns it with the linker's warnings.
    pub fn link(&self) -> Result<(Vec<u8>, Vec<String>)> {
        let directory = Scratch::new()?;
        let guest = directory.file(&format!("{}.guest.c", self.name));
        write_file(&guest, self.guest().as_bytes(), FileMode::Data)?;
        Ok(self.build.clone().file(guest).link_with_warnings()?)
    }

    /// A sentence for each function that has no binding.
    pub fn warnings(&self) -> Vec<String> {
        generate::omissions(&self.header)
    }

    /// Every header that was read.
    pub fn files(&self) -> &[PathBuf] {
        &self.header.files
    }

    /// The declarations.
    pub fn header(&self) -> &Header {
        &self.header
    }
}
