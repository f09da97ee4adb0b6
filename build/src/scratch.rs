//! A temporary directory that goes even if this process is interrupted or killed.
//!
//! A library has no business with signal handlers. So a shell waits for a pipe to close, which happens however this
//! process ends, and then removes the directory.

use crate::error::{Error, Result};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use tempfile::TempDir;

/// A temporary directory that is removed when this is dropped, or when the process ends in any way.
pub struct Scratch {
    directory: TempDir,
    /// `None` if there is no shell.
    sweeper: Option<Child>,
}

impl Scratch {
    /// Makes one under `TMPDIR`.
    pub fn new() -> Result<Self> {
        let directory = tempfile::Builder::new().prefix("halite").tempdir().map_err(Error::Temporary)?;
        let mut shell = Command::new("/bin/sh");
        shell.args(["-c", r#"read -r line; command -p rm -rf -- "$0""#]).arg(directory.path());
        // In a group of its own, it is spared by Ctrl-C.
        shell.process_group(0).stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
        Ok(Self { directory, sweeper: shell.spawn().ok() })
    }

    /// The directory.
    pub fn path(&self) -> &Path {
        self.directory.path()
    }

    /// The path of a file in it.
    pub fn file(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        // Removing the directory from here is quicker.
        if let Some(sweeper) = &mut self.sweeper {
            _ = sweeper.kill().and_then(|()| sweeper.wait());
        }
    }
}
