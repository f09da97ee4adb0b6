//! Builds a Cargo package as a static library, for a module to hold.

use crate::error::{Error, Result};
use object::read::archive::ArchiveFile;
use object::{Object, ObjectSymbol, SymbolKind};
use std::path::{Path, PathBuf};
use std::process::Command;

const TARGET: &str = "x86_64-unknown-linux-gnu";
/// What Cargo sets for a build script, and would apply to the guest if it were passed on.
const HOST_ONLY: [&str; 2] = ["CARGO_ENCODED_RUSTFLAGS", "RUSTC_WORKSPACE_WRAPPER"];

/// A package that has been built.
pub struct Package {
    pub name: String,
    /// Cargo would run a build script again if that named a file which it had written, so this is no path.
    pub archive: Vec<u8>,
    /// The functions of its own crate that have C's names.
    pub exports: Vec<String>,
    /// Its manifest and source files, and those of its dependencies by path.
    pub files: Vec<PathBuf>,
}

/// Builds the library of the package in `directory` with its release profile. Cargo's files go in `work`.
pub fn build(directory: &Path, work: &Path) -> Result<Package> {
    let failed = |problem: String| Error::Source(format!("cannot build the package in {directory:?}: {problem}"));
    let (manifest, output) = (directory.join("Cargo.toml"), work.join(TARGET).join("release"));
    let archives = || {
        let paths = output.read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
        paths.filter(|path| path.extension() == Some("a".as_ref()))
    };
    // One may be left from before the crate was renamed.
    archives().try_for_each(std::fs::remove_file).map_err(Error::Temporary)?;
    let mut cargo = Command::new(std::env::var_os("CARGO").unwrap_or("cargo".into()));
    cargo.args(["rustc", "--lib", "--release", "--crate-type=staticlib", "--target", TARGET]);
    HOST_ONLY.iter().for_each(|variable| _ = cargo.env_remove(variable));
    let status = cargo.arg("--manifest-path").arg(&manifest).arg("--target-dir").arg(work).status();
    let status = status.map_err(|cause| failed(format!("cannot run Cargo: {cause}")))?;
    let archive =
        archives().next().filter(|_| status.success()).ok_or_else(|| failed(format!("Cargo has failed ({status})")))?;

    let read = |path: &Path| std::fs::read(path).map_err(Error::Temporary);
    let name = archive.file_stem().unwrap_or_default().to_string_lossy().replacen("lib", "", 1);
    let mut files = crate::dependencies::prerequisites(&read(&archive.with_extension("d"))?);
    files.extend([manifest, directory.join("Cargo.lock")].into_iter().filter(|file| file.exists()));
    let archive = read(&archive)?;
    let exports = exports(&archive, &name).map_err(|cause| failed(cause.to_string()))?;
    Ok(Package { name, archive, exports, files })
}

/// The members that come from the crate itself start with its `name`.
fn exports(archive: &[u8], name: &str) -> object::Result<Vec<String>> {
    let mut exports = Vec::new();
    for member in ArchiveFile::parse(archive)?.members() {
        let member = member?;
        if member
            .name()
            .strip_prefix(name.as_bytes())
            .is_some_and(|rest| rest.starts_with(b"-") || rest.starts_with(b"."))
        {
            let object = object::File::parse(member.data(archive)?)?;
            let functions =
                object.symbols().filter(|it| it.kind() == SymbolKind::Text && it.is_global() && it.is_definition());
            let is_rusts =
                |name: &&str| ["_ZN", "_R", "__rust", "rust_eh_"].iter().any(|prefix| name.starts_with(prefix));
            exports.extend(
                functions.filter_map(|function| function.name().ok()).filter(|name| !is_rusts(name)).map(Into::into),
            );
        }
    }
    Ok(exports)
}
