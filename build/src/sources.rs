//! Turns a source file of any kind into an object.

use crate::assembly::Macros;
use crate::compiler::Compiler;
use crate::error::{Error, Result};
use crate::language::SourceKind;
use halite_linker::Target;
use rayon::prelude::*;
use std::ffi::OsString;
use std::path::Path;

/// Whether the system's compiler could not compile this file by itself.
pub fn needs_halite(source: &Path) -> bool {
    SourceKind::of(source) == Some(SourceKind::Clif) || uses_nacl_instructions(source)
}

/// Runs `compile` on each source, in parallel unless one is Fortran, whose files use the modules of earlier ones.
pub fn compile_all<S: Sync, T: Send>(
    sources: &[S],
    has_fortran: bool,
    compile: impl Fn(&S) -> Result<T> + Sync,
) -> Result<Vec<T>> {
    if has_fortran || sources.len() < 2 {
        return sources.iter().map(compile).collect();
    }
    // Of several errors, the first in order is reported.
    sources.par_iter().map(&compile).collect::<Vec<_>>().into_iter().collect()
}

pub fn compile(compiler: &Compiler, flags: &[OsString], source: &Path) -> Result<Vec<u8>> {
    if SourceKind::of(source) == Some(SourceKind::Clif) {
        return compile_clif(source, compiler.target);
    }
    if !uses_nacl_instructions(source) {
        return compiler.compile(flags, source);
    }
    let macros = Macros::new()?;
    compiler.compile(&[flags, &["-Xassembler".into(), macros.path().into()]].concat(), source)
}

#[cfg(feature = "clif")]
fn compile_clif(source: &Path, target: Target) -> Result<Vec<u8>> {
    let options = halite_codegen::clif::Options { target, ..Default::default() };
    halite_codegen::clif::compile_file(source, &options).map_err(|error| Error::Source(error.to_string()))
}

#[cfg(not(feature = "clif"))]
fn compile_clif(_: &Path, _: Target) -> Result<Vec<u8>> {
    Err(Error::Usage("Cranelift IR needs the `clif` feature of halite-build".to_owned()))
}

/// Only such assembly gets the macros, since Clang's own assembler cannot be given a second file.
fn uses_nacl_instructions(source: &Path) -> bool {
    let mentions = |text: String| ["nacljmp", "naclcall", "naclret"].iter().any(|name| text.contains(name));
    source.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("s") || extension == "sx")
        && source.is_file()
        && std::fs::read(source).is_ok_and(|text| mentions(String::from_utf8_lossy(&text).into_owned()))
}
