//! The builder that a build script fills in.

use crate::cargo::{self, Package};
use crate::compiler::Compiler;
use crate::error::{Error, Result};
use crate::language::{Language, SourceKind};
use crate::scratch::Scratch;
use crate::sources::compile_all;
use crate::system::follow;
use halite_linker::{
    CommandLine, Descriptor, FileMode, Input, Options, Source, Strip, Target, check_outputs, printable, write_file,
};
use rayon::prelude::*;
use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

/// The variables that change what the system's compiler or the linker reads.
const VARIABLES: [&str; 7] =
    ["HALITE_CC", "HALITE_CXX", "HALITE_FC", "LIBRARY_PATH", "CPATH", "C_INCLUDE_PATH", "CPLUS_INCLUDE_PATH"];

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

/// A compiled source file.
struct Object {
    source: PathBuf,
    bytes: Vec<u8>,
    /// The source file and what it includes.
    files: Vec<PathBuf>,
}

/// A module, with what went into it.
struct Built {
    module: Vec<u8>,
    objects: Vec<Object>,
    files: BTreeSet<PathBuf>,
    warnings: Vec<String>,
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

    /// Builds the module and returns it. Writes no file and tells Cargo nothing.
    pub fn link(&self) -> Result<Vec<u8>> {
        Ok(self.build()?.module)
    }

    /// Like [`Build::link`], and also returns what may not work as it does natively.
    pub fn link_with_warnings(&self) -> Result<(Vec<u8>, Vec<String>)> {
        self.build().map(|built| (built.module, built.warnings))
    }

    /// Like [`Build::try_compile`], but on failure prints the error and ends the build script.
    pub fn compile(&self, name: &str) -> PathBuf {
        self.try_compile(name).unwrap_or_else(|error| {
            eprintln!("halite: {error}");
            std::process::exit(1)
        })
    }

    /// Builds the module as `OUT_DIR/NAME.sbx`, returns that path, and tells Cargo when to build again.
    ///
    /// `OUT_DIR/NAME.lst` gets the sandboxed code of the source files, for a snapshot test. It has no addresses, so it
    /// stays the same when other code moves.
    pub fn try_compile(&self, name: &str) -> Result<PathBuf> {
        let directory = self
            .output_directory()
            .ok_or_else(|| Error::Usage("OUT_DIR is not set; outside a build script, call `out_dir`".to_owned()))?;
        let built = self.build()?;
        let target = self.options.target;
        let path = directory.join(format!("{name}.{}", Descriptor::of(target).extension));
        let listing_path = directory.join(format!("{name}.lst"));
        check_outputs(&[&path, &listing_path], &built.files)?;
        write_file(&path, &built.module, FileMode::Data)?;
        write_file(&listing_path, listing(&built.objects, target)?.as_bytes(), FileMode::Data)?;
        for warning in &built.warnings {
            println!("cargo::warning={warning}");
        }
        for file in &built.files {
            // A line break in a name would start a new instruction to Cargo.
            println!("cargo::rerun-if-changed={}", printable(file.as_os_str().as_bytes()));
        }
        for variable in VARIABLES {
            println!("cargo::rerun-if-env-changed={variable}");
        }
        Ok(path)
    }

    fn has_debug_data(&self) -> bool {
        self.debug.unwrap_or_else(|| std::env::var("DEBUG").map_or(true, |debug| debug != "false"))
    }

    fn compiler_for(&self, language: Language) -> Compiler {
        let program = self.compiler.as_deref().filter(|_| language != Language::Fortran);
        Compiler::new(language, program, self.options.target)
    }

    fn build(&self) -> Result<Built> {
        let sources: Vec<_> = self.inputs.iter().filter_map(source_file).collect();
        let compiled = sources.iter().filter(|(_, kind)| *kind != SourceKind::Clif).map(|(_, kind)| kind.language());
        let languages: BTreeSet<_> = compiled.chain(self.cpp.then_some(Language::Cxx)).collect();
        let modules = languages.contains(&Language::Fortran).then(Scratch::new).transpose()?;
        let compile = |&(path, kind): &_| self.compile_source(path, kind, modules.as_ref());
        let objects = compile_all(&sources, modules.is_some(), compile)?;
        let package = self.package.as_deref().map(|directory| self.build_package(directory)).transpose()?;

        let mut link = CommandLine::default();
        link.options = self.options.clone();
        self.follow_compilers(languages, &mut link)?;
        link.options.strip = if self.has_debug_data() { Strip::Nothing } else { Strip::Debug };
        let mut compiled = objects.iter();
        if let Some(Package { name, archive, exports, .. }) = &package {
            link.inputs.push(Input::memory(format!("lib{name}.a"), archive));
            link.options.exports.extend(exports.iter().filter(|_| self.options.exports.is_empty()).cloned());
        }
        link.inputs.extend(self.inputs.iter().map(|input| match source_file(input).and_then(|_| compiled.next()) {
            Some(object) => Input::memory(object.source.to_string_lossy(), &object.bytes),
            None => input.clone(),
        }));
        link.add_arguments(self.link_arguments.iter().cloned())?;
        let linked = halite_linker::link_with_details(&link.inputs, &link.options, false)?;
        let included = objects.iter().flat_map(|object| object.files.iter().cloned());
        let files = included
            .chain(linked.files)
            .chain(link.text_files)
            .chain(package.iter().flat_map(|package| package.files.clone()))
            .collect();
        Ok(Built { module: linked.module, objects, files, warnings: linked.warnings })
    }

    fn build_package(&self, directory: &Path) -> Result<Package> {
        if self.options.target != Target::X86_64 {
            return Err(Error::Usage("a Cargo package can be built only for the default target".to_owned()));
        }
        let (scratch, kept) = (Scratch::new()?, self.output_directory());
        cargo::build(directory, &kept.as_deref().unwrap_or(scratch.path()).join("halite-guest"))
    }

    fn output_directory(&self) -> Option<PathBuf> {
        self.out_dir.clone().or_else(|| std::env::var_os("OUT_DIR").map(PathBuf::from))
    }

    /// A build of nothing but objects and Cranelift IR needs no compiler, so none is run unless one was chosen.
    fn follow_compilers(&self, mut languages: BTreeSet<Language>, link: &mut CommandLine) -> Result<()> {
        if self.compiler_for(Language::C).is_chosen() && languages.is_empty() {
            languages.insert(Language::C);
        }
        let compilers: Vec<_> = languages.into_iter().map(|language| self.compiler_for(language)).collect();
        if let Some((driver, others)) = compilers.split_last()
            && (self.options.start_files || self.options.default_libraries)
        {
            follow(driver, others, &self.flags, link)?;
            // A chosen compiler serves for C++ too, though it may not add that library by itself.
            if self.compiler.is_some() && compilers.iter().any(|compiler| compiler.language == Language::Cxx) {
                link.options.compiler_files.iter_mut().for_each(|files| {
                    let at = files.after.iter().position(|input| input.source == Source::StartGroup);
                    files.after.insert(at.unwrap_or(0), Input::library("stdc++"));
                });
            }
        }
        Ok(())
    }

    /// `modules` is where Fortran's module files go.
    fn compile_source(&self, source: &Path, kind: SourceKind, modules: Option<&Scratch>) -> Result<Object> {
        let level = self.optimisation.clone().or_else(|| std::env::var("OPT_LEVEL").ok());
        // GCC knows `-Oz` only since version 12.
        let level = level.map_or("2".to_owned(), |level| level.replace('z', "s"));
        let directory = Scratch::new()?;
        let rule = directory.file("source.d");
        // Only the preprocessor writes a rule.
        std::fs::write(&rule, "").map_err(Error::Temporary)?;
        let mut flags: Vec<OsString> =
            vec![format!("-O{level}").into(), "-ffunction-sections".into(), "-fdata-sections".into()];
        flags.extend(self.has_debug_data().then(|| "-g".into()));
        match modules.filter(|_| kind == SourceKind::Fortran) {
            Some(modules) => flags.extend(["-J".into(), modules.path().into()]),
            None => flags.extend(["-MD".into(), "-MT".into(), "object".into(), "-MF".into(), rule.clone().into()]),
        }
        flags.extend(self.flags.iter().cloned());
        flags.push("-fno-lto".into());

        let bytes = crate::sources::compile(&self.compiler_for(kind.language()), &flags, source)?;
        let mut files = crate::dependencies::prerequisites(&std::fs::read(rule).map_err(Error::Temporary)?);
        files.push(source.to_owned());
        Ok(Object { source: source.to_owned(), bytes, files })
    }
}

fn listing(objects: &[Object], target: Target) -> Result<String> {
    let options = halite_rewriter::Options { target, strip_debug: true, ..Default::default() };
    let list = |object: &Object| -> Result<String, Box<dyn std::error::Error>> {
        let sandboxed = halite_rewriter::rewrite_object(&object.bytes, &options)?;
        Ok(halite_assembler::listing::functions(&sandboxed.bytes, &[])?)
    };
    let parts = objects.par_iter().map(|object| {
        let name = printable(object.source.file_name().unwrap_or_default().as_bytes());
        let code = list(object).map_err(|error| Error::Source(format!("cannot list {name}: {error}")))?;
        Ok(format!("# {name}\n{code}"))
    });
    Ok(parts.collect::<Result<Vec<_>>>()?.join("\n"))
}

fn source_file<'a>(input: &'a Input) -> Option<(&'a Path, SourceKind)> {
    match &input.source {
        Source::File(path) => Some((path, SourceKind::of(path)?)),
        _ => None,
    }
}
