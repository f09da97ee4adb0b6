//! Keeps a command from writing over what it reads.

use crate::compiler::Compiler;
use crate::driver::arguments::Arguments;
use crate::error::Result;
use halite_linker::check_outputs;
use std::io::Read;
use std::path::Path;

/// Fails if one of the `outputs` is a file that the command names, or one that a source file includes.
pub fn check(compiler: &Compiler, parsed: &Arguments, outputs: &[Option<&Path>]) -> Result<()> {
    let outputs: Vec<_> = outputs.iter().flatten().copied().filter(|&path| path != "-").collect();
    check_outputs(&outputs, &parsed.files)?;
    if outputs.iter().any(|path| may_be_included(path)) {
        for source in parsed.sources.iter().filter(|source| source.path.is_file()) {
            let language = source.language.iter().flat_map(|language| ["-x".into(), language.clone()]);
            let flags: Vec<_> = parsed.compiler_flags.iter().cloned().chain(language).collect();
            check_outputs(&outputs, compiler.included_files(&flags, &source.path)?)?;
        }
    }
    Ok(())
}

/// Asking the preprocessor takes time, so it is not asked about what an earlier build evidently wrote.
fn may_be_included(path: &Path) -> bool {
    let mut magic = [0; 4];
    path.is_file()
        && path.extension().is_none_or(|extension| extension != "d" && extension != "map")
        && std::fs::File::open(path).and_then(|mut file| file.read_exact(&mut magic)).is_ok()
        && magic != *b"\x7fELF"
}
