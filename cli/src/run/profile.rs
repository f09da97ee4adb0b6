//! The file of `--write-profile`.

use anyhow::{Context, Result, ensure};
use halite_runtime::{Module, Program};
use std::fs::File;
use std::io::Write;
use std::path::Path;

pub struct ProfileFile<'a> {
    path: &'a Path,
    file: File,
}

impl<'a> ProfileFile<'a> {
    /// Opens the file, which cannot be done inside the second wall, and leaves its contents for now.
    pub fn open(path: &'a Path, module: &Module, module_path: &Path) -> Result<Self> {
        ensure!(module.is_instrumented(), "{module_path:?} counts nothing for a profile; link it with --instrument");
        halite_linker::check_outputs(&[path], [module_path])?;
        let file = File::options().write(true).create(true).truncate(false).open(path);
        Ok(Self { path, file: file.with_context(|| format!("cannot write {path:?}"))? })
    }

    pub fn write(mut self, program: &Program) -> Result<()> {
        let (profile, path) = (program.profile().context("cannot read the guest's counts")?, self.path);
        if self.file.metadata().is_ok_and(|metadata| metadata.is_file()) {
            self.file.set_len(0).with_context(|| format!("cannot write {path:?}"))?;
        }
        self.file.write_all(&profile).with_context(|| format!("cannot write {path:?}"))
    }
}
