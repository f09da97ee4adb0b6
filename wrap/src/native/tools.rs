//! Runs the system's tools.

use crate::error::{Error, Result};
use std::ffi::OsStr;
use std::path::Path;
use std::process::Command;

/// Runs `program` in `directory`, and returns what it prints.
pub fn run(directory: &Path, program: &str, arguments: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Result<String> {
    let output = Command::new(program).args(arguments).current_dir(directory).output();
    let output = output.map_err(|cause| Error::System(format!("cannot run {program}: {cause}")))?;
    match output.status.success() {
        true => Ok(String::from_utf8_lossy(&output.stdout).trim().into()),
        false => Err(Error::System(format!("{program} failed: {}", String::from_utf8_lossy(&output.stderr).trim()))),
    }
}
