//! Writes a file whole or not at all, and never over an input.

use crate::error::{Error, Result, printable_path};
use rustix::fs::{AtFlags, CWD, OFlags, linkat};
use std::fs::{File, Permissions};
use std::io::Write;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

/// The permissions of a new file, before the umask.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum FileMode {
    /// Readable and writable.
    Data,
    /// Executable as well. Build systems expect that of whatever a linker writes.
    Executable,
}

/// Fails if one of a command's `outputs` is also one of its `inputs`, under any name, or if two of them are one file.
/// Devices and pipes do not count.
pub fn check_outputs(outputs: &[&Path], inputs: impl IntoIterator<Item = impl AsRef<Path>>) -> Result<()> {
    #[derive(PartialEq)]
    enum Identity {
        Existing { device: u64, inode: u64 },
        New(PathBuf),
    }
    let identify = |path: &Path| match path.metadata() {
        Ok(file) => file.is_file().then(|| Identity::Existing { device: file.dev(), inode: file.ino() }),
        Err(_) => Some(Identity::New(Path::new(".").join(path).parent()?.canonicalize().ok()?.join(path.file_name()?))),
    };
    let identities: Vec<_> = outputs.iter().map(|path| identify(path)).collect();
    let refuse = |index: usize, problem| {
        Err(Error::Usage(format!("{} {problem}; choose another output", printable_path(outputs[index]))))
    };
    let is_repeat = |&index: &usize| identities[index].is_some() && identities[..index].contains(&identities[index]);
    if let Some(index) = (0..outputs.len()).find(is_repeat) {
        return refuse(index, "would be written twice");
    }
    if identities.iter().any(|identity| matches!(identity, Some(Identity::Existing { .. }))) {
        for input in inputs.into_iter().filter_map(|input| identify(input.as_ref())) {
            if let Some(index) = identities.iter().position(|identity| identity.as_ref() == Some(&input)) {
                return refuse(index, "is an input");
            }
        }
    }
    Ok(())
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
    let mode = if mode == FileMode::Executable { 0o777 } else { 0o666 };
    let mut temporary = tempfile::Builder::new();
    temporary.prefix(".halite").permissions(Permissions::from_mode(mode));
    // A file with no name leaves nothing behind if the process is killed. Not every file system has them.
    if let Ok(unnamed) = rustix::fs::open(directory, OFlags::TMPFILE | OFlags::WRONLY | OFlags::CLOEXEC, mode.into()) {
        let mut unnamed = File::from(unnamed);
        unnamed.write_all(bytes)?;
        let source = format!("/proc/self/fd/{}", unnamed.as_raw_fd());
        let link = |name: &Path| Ok(linkat(CWD, &source, CWD, name, AtFlags::SYMLINK_FOLLOW)?);
        if let Ok(named) = temporary.make_in(directory, link) {
            return Ok(named.persist(path)?);
        }
    }
    let mut named = temporary.tempfile_in(directory)?;
    named.as_file_mut().write_all(bytes)?;
    named.persist(path)?;
    Ok(())
}
