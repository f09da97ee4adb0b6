//! Reading and printing, as every command does it.

use anyhow::Context;
use std::io::{self, Read, Write};
use std::os::unix::fs::FileTypeExt;
use std::path::Path;

/// `path` for a message, with control characters escaped.
pub fn name(path: &Path) -> String {
    halite_linker::printable(path.as_os_str().as_encoded_bytes())
}

/// Reads a file, or a pipe, of up to 4 GiB.
pub fn read(path: &Path) -> anyhow::Result<Vec<u8>> {
    const LIMIT: u64 = 1 << 32;
    let read = || {
        let file = std::fs::File::open(path)?;
        let metadata = file.metadata()?;
        anyhow::ensure!(!metadata.file_type().is_char_device(), "it is a device");
        anyhow::ensure!(metadata.len() <= LIMIT, "it is larger than 4 GiB");
        let mut bytes = Vec::new();
        bytes.try_reserve_exact(metadata.len() as usize)?;
        file.take(LIMIT + 1).read_to_end(&mut bytes)?;
        anyhow::ensure!(bytes.len() as u64 <= LIMIT, "it is larger than 4 GiB");
        Ok(bytes)
    };
    read().with_context(|| format!("cannot read {}", name(path)))
}

/// Prints to standard output. A reader that has seen enough, such as `head`, is no error.
pub fn print(text: &str) -> anyhow::Result<()> {
    match io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        result => result.context("cannot write to standard output"),
    }
}

/// Prints each of `warnings`, whose text is safe for a terminal already.
pub fn warn(warnings: impl IntoIterator<Item = impl std::fmt::Display>) {
    _ = io::stderr().write_all(warning_lines(warnings).as_bytes());
}

/// What [`warn`] prints.
pub fn warning_lines(warnings: impl IntoIterator<Item = impl std::fmt::Display>) -> String {
    warnings.into_iter().map(|warning| format!("halite: warning: {warning}\n")).collect()
}
