//! Writes a file whole or not at all.

use crate::error::{Error, Result, printable_path};
use std::fs::Permissions;
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

/// The permissions of a new file, before the umask.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum FileMode {
    /// Readable and writable.
    Data,
    /// Executable as well. Build systems expect that of whatever a linker writes.
    Executable,
}

/// Replaces the file at `path` with `bytes`.
///
/// A reader sees the old file or the new one. If writing fails or the process is interrupted, the
/// old one stays. A device or pipe, such as `/dev/null`, is written to in place.
pub fn write_file(path: &Path, bytes: &[u8], mode: FileMode) -> Result<()> {
    replace(path, bytes, mode).map_err(|cause| Error::Io { action: "write", path: printable_path(path), cause })
}

fn replace(path: &Path, bytes: &[u8], mode: FileMode) -> std::io::Result<()> {
    if path.metadata().is_ok_and(|metadata| !metadata.is_file()) {
        return std::fs::write(path, bytes);
    }
    // Through a symbolic link such as `/dev/stdout`, it is the file behind that is replaced.
    let path = path.canonicalize().unwrap_or_else(|_| path.to_owned());
    let directory = path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."));
    directory.metadata()?;
    let permissions = Permissions::from_mode(if mode == FileMode::Executable { 0o777 } else { 0o666 });
    let mut file = tempfile::Builder::new().prefix(".halite").permissions(permissions).tempfile_in(directory)?;
    file.as_file_mut().write_all(bytes)?;
    file.persist(path)?;
    Ok(())
}
