//! Runs `halite` and the system's tools.

use anyhow::{Context, ensure};
use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};

/// The options of `halite run` for another base and for base zero.
pub const BASES: [&str; 2] = ["--no-zero-base", ""];

#[derive(clap::Args)]
pub struct Halite {
    /// The `halite` command to measure [default: this checkout's, built for release]
    #[arg(long)]
    halite: Option<PathBuf>,
}

impl Halite {
    pub fn path(&self) -> anyhow::Result<PathBuf> {
        if let Some(path) = &self.halite {
            return Ok(path.canonicalize()?);
        }
        let workspace = Path::new(env!("CARGO_MANIFEST_DIR")).join("..");
        succeed(&mut command(&workspace, env!("CARGO"), "build --release -p halite-cli"))?;
        Ok(std::env::current_exe()?.with_file_name("../release/halite"))
    }
}

/// A command that runs in `directory`. `arguments` is split at white space.
pub fn command(directory: &Path, program: impl AsRef<OsStr>, arguments: &str) -> Command {
    let mut command = Command::new(program);
    command.current_dir(directory).args(arguments.split_whitespace());
    command
}

pub fn succeed(command: &mut Command) -> anyhow::Result<Output> {
    let output = command
        .output()
        .with_context(|| format!("cannot run {command:?}; `scripts/install-packages bench` installs what is needed"))?;
    ensure!(output.status.success(), "{command:?}: {}\n{}", output.status, String::from_utf8_lossy(&output.stderr));
    Ok(output)
}
