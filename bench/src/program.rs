//! A built program, and how it is run.

use crate::process::command;
use std::path::{Path, PathBuf};
use std::process::Command;

#[derive(Clone)]
pub struct Program {
    pub file: PathBuf,
    /// What runs it, with which arguments, unless it runs by itself.
    runner: Option<(PathBuf, String)>,
}

impl Program {
    pub fn native(file: PathBuf) -> Self {
        Program { file, runner: None }
    }

    /// `arguments` is split at white space, and comes before the file.
    pub fn under(runner: PathBuf, arguments: String, file: PathBuf) -> Self {
        Program { file, runner: Some((runner, arguments)) }
    }

    /// A guest has no environment, so a native program gets none either. `OPENBLAS_CORETYPE`, for one, would steer it.
    pub fn command(&self) -> Command {
        let mut command = match &self.runner {
            Some((runner, arguments)) => command(Path::new("/"), runner, arguments),
            None => command(Path::new("/"), &self.file, ""),
        };
        command.args(self.runner.is_some().then_some(&self.file)).env_clear();
        command
    }
}
