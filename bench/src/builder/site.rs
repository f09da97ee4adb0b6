//! Which `halite` builds, and where.

use crate::program::Program;
use std::path::PathBuf;

/// What `halite` builds is kept in `directory`, for later runs.
pub struct Site {
    pub halite: PathBuf,
    pub directory: PathBuf,
}

impl Site {
    /// The directory is called `name`, and lies beside this program.
    pub fn new(halite: PathBuf, name: &str) -> anyhow::Result<Self> {
        Ok(Site { halite, directory: std::env::current_exe()?.with_file_name(name) })
    }

    pub fn sandboxed(&self, file: PathBuf, options: &str) -> Program {
        Program::under(self.halite.clone(), format!("run {options}"), file)
    }
}
