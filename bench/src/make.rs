//! Runs build commands, but not those whose output is up to date.

use crate::process::{command, succeed};
use std::ffi::OsStr;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::Command;

/// A command that makes one file.
pub struct Step {
    command: Command,
    inputs: Vec<PathBuf>,
}

impl Step {
    /// `arguments` is split at white space. A `program` with an absolute path counts as an input.
    pub fn new(program: impl AsRef<OsStr>, arguments: &str) -> Self {
        let inputs = Vec::from_iter(Some(PathBuf::from(&program)).filter(|path| path.is_absolute()));
        Step { command: command(Path::new("/"), program, arguments), inputs }
    }

    /// Appends `arguments`, which is split at white space.
    pub fn words(mut self, arguments: &str) -> Self {
        self.command.args(arguments.split_whitespace());
        self
    }

    /// Appends a flag that ends with a path.
    pub fn flag(mut self, start: &str, path: &Path) -> Self {
        self.command.arg([start.as_ref(), path.as_os_str()].join(OsStr::new("")));
        self
    }

    /// Appends input files.
    pub fn files(mut self, paths: impl IntoIterator<Item = impl AsRef<Path>>) -> Self {
        for path in paths {
            self.command.arg(path.as_ref());
            self.inputs.push(path.as_ref().into());
        }
        self
    }

    /// Notes an input that is not an argument of its own.
    pub fn after(mut self, path: impl Into<PathBuf>) -> Self {
        self.inputs.push(path.into());
        self
    }

    /// Makes `output`, which the command is told of by `-o`.
    pub fn make(mut self, output: PathBuf) -> anyhow::Result<PathBuf> {
        self.command.arg("-o").arg(&output);
        self.make_as_told(output)
    }

    /// Makes `output`, which the arguments name already, unless the same command made it of the same inputs. Several
    /// threads may ask for one file: the first makes it while the others wait.
    pub fn make_as_told(mut self, output: PathBuf) -> anyhow::Result<PathBuf> {
        let times =
            Vec::from_iter(self.inputs.iter().map(|input| input.metadata().and_then(|file| file.modified()).ok()));
        let (recipe, stamp) = (format!("{:?} {times:?}", self.command), output.with_added_extension("made"));
        output.parent().map(std::fs::create_dir_all).transpose()?;
        let lock = File::options().create(true).append(true).open(&stamp)?;
        lock.lock()?;
        if !output.exists() || std::fs::read(&stamp)? != recipe.as_bytes() {
            std::fs::write(&stamp, "")?;
            succeed(&mut self.command)?;
            std::fs::write(stamp, recipe)?;
        }
        Ok(output)
    }
}
