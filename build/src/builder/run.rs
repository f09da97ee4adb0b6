//! Compiles and links what a [`Build`] describes.

use super::Build;
use crate::cargo::{self, Package};
use crate::compiler::Compiler;
use crate::error::{Error, Result};
use crate::language::{Language, SourceKind};
use crate::scratch::Scratch;
use crate::sources::compile_all;
use crate::system::follow;
use halite_linker::{
    CommandLine, Descriptor, FileMode, Input, Source, Strip, Target, check_outputs, printable, write_file,
};
use rayon::prelude::*;
use std::collections::BTreeSet;
use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

/// The variables that change what the system's compiler or the linker reads, besides those that choose a compiler.
const SEARCH_VARIABLES: [&str; 4] = ["LIBRARY_PATH", "CPATH", "C_INCLUDE_PATH", "CPLUS_INCLUDE_PATH"];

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
        for variable in Language::ALL.map(Language::variable).into_iter().chain(SEARCH_VARIABLES) {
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
