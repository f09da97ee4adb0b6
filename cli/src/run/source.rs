//! Builds a source file for `halite run`, without letting it read more than its guest may.
//!
//! A source file can embed any other, by `#include`, `.incbin` and the like. So the build runs in a child process,
//! which Landlock keeps to the named file, the grants and the toolchain. Landlock does not cover a pipe that is opened
//! again through `/proc/self/fd`, so the child inherits no descriptor.

use anyhow::{Context, Result, bail};
use halite_build::{Build, Language};
use landlock::{ABI, Access, AccessFs, CompatLevel, Compatible, Ruleset, RulesetAttr, RulesetCreatedAttr};
use landlock::{RulesetError, path_beneath_rules};
use std::ffi::OsString;
use std::io::{Read, Seek, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode, Stdio};

/// The directories of an installation that hold a toolchain. Others, such as `/usr/src` and `/usr/local/etc`, may hold
/// private files.
const TOOLCHAIN: [&str; 7] = ["bin", "include", "lib", "lib32", "lib64", "libx32", "libexec"];

/// What compilers and assemblers say of a file that they may not open. Their translations are out of reach too.
const REFUSALS: [&str; 4] = ["Permission denied", "file not found", "Could not find inc", "open included file"];

/// Returns the module that is built from `source`, or nothing if the child has said why there is none.
pub fn build<'a>(source: &Path, grants: impl Iterator<Item = &'a PathBuf>) -> Result<Option<Vec<u8>>> {
    let scratch = halite_build::Scratch::new()?;
    let mut messages = tempfile::tempfile_in(scratch.path())?;
    let mut child = Command::new(std::env::current_exe()?);
    child.args(["run", "--only-build"]);
    child
        .args(grants.map(|grant| OsString::from_iter(["--dir-ro=".as_ref(), grant.as_os_str()])))
        .arg("--")
        .arg(source);
    // A compiler's cache would be out of reach.
    child.env("TMPDIR", scratch.path()).env("CCACHE_DISABLE", "1");
    close_fds::set_fds_cloexec(3, &[]);
    let output = child.stdin(Stdio::null()).stderr(messages.try_clone()?).output().context("cannot start the build")?;

    let mut text = Vec::new();
    messages.rewind().and_then(|()| messages.read_to_end(&mut text))?;
    _ = std::io::stderr().write_all(&text);
    if output.status.code().is_none() {
        bail!("the build ended with {}", output.status);
    }
    let text = String::from_utf8_lossy(&text);
    if !output.status.success() && REFUSALS.iter().any(|words| text.contains(words)) {
        bail!("a build may read only its source file, the grants and the toolchain; grant more with --dir-ro");
    }
    Ok(output.status.success().then_some(output.stdout))
}

/// The child's side of [`build`], which writes the module to standard output.
pub fn build_confined(source: &Path, grants: &[PathBuf]) -> Result<ExitCode> {
    let name = || crate::io::name(source);
    let mut readable = toolchain();
    readable.extend(grants.iter().flat_map(|grant| without_proc(grant)));
    // A directory with a source file's name must not become a grant.
    readable.extend((!source.is_dir()).then(|| source.to_owned()));
    if restrict(&readable).is_err() {
        bail!(
            "{}: this kernel has no Landlock (Linux 5.13), so a source file could embed any of your files; \
             if you trust it, build it with `halite cc` and run the module",
            name()
        );
    }
    let (module, warnings) =
        Build::new().file(source).opt_level(2).debug(true).link_with_warnings().with_context(name)?;
    crate::io::warn(warnings);
    std::io::stdout().write_all(&module).and_then(|()| std::io::stdout().flush())?;
    Ok(ExitCode::SUCCESS)
}

fn restrict(readable: &[PathBuf]) -> Result<(), RulesetError> {
    const NEWEST: ABI = ABI::V5;
    let ruleset = Ruleset::default().set_compatibility(CompatLevel::HardRequirement);
    let ruleset = ruleset.handle_access(AccessFs::from_all(ABI::V1))?.set_compatibility(CompatLevel::BestEffort);
    (ruleset.handle_access(AccessFs::from_all(NEWEST))?.create()?)
        .add_rules(path_beneath_rules(readable, AccessFs::from_read(NEWEST)))?
        .add_rules(path_beneath_rules([std::env::temp_dir(), "/dev/null".into()], AccessFs::from_all(NEWEST)))?
        .restrict_self()
        .map(drop)
}

/// The system's toolchain, and the compilers that the environment chooses.
fn toolchain() -> Vec<PathBuf> {
    let names = Language::ALL.map(Language::compiler).into_iter().chain(["as".into()]);
    let programs: Vec<_> = names.filter_map(|name| which::which(name).ok()?.canonicalize().ok()).collect();

    // A compiler that is installed elsewhere has its own files beside its `bin`. A wrapper in `~/bin` has none.
    let is_installation =
        |prefix: &&Path| ["lib/gcc", "lib64/gcc", "lib/clang"].iter().any(|own| prefix.join(own).is_dir());
    let elsewhere = programs.iter().filter_map(|program| program.parent()?.parent()).filter(is_installation);
    let prefixes = ["/", "/usr", "/usr/local"].map(Path::new).into_iter().chain(elsewhere);
    let entries = prefixes.flat_map(|prefix| prefix.read_dir().into_iter().flatten().flatten());
    // A directory that is named after the target holds a cross or relocatable compiler's headers and binutils.
    let is_toolchain = |name: &str| TOOLCHAIN.contains(&name) || name.starts_with("x86_64-") && name.contains("-linux");
    let directories = entries.filter(|entry| entry.file_name().to_str().is_some_and(is_toolchain));
    directories.map(|entry| entry.path()).chain(programs.clone()).chain(["/etc/ld.so.cache".into()]).collect()
}

/// The paths that make up a grant. No grant includes `/proc`, which shows the environment and other processes.
fn without_proc(grant: &Path) -> Vec<PathBuf> {
    match grant.canonicalize() {
        Ok(root) if root == Path::new("/") => {
            let entries = root.read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
            entries.filter(|path| !path.is_symlink() && path != Path::new("/proc")).collect()
        }
        Ok(path) if !path.starts_with("/proc") => vec![path],
        // The runtime reports a grant that does not exist.
        _ => Vec::new(),
    }
}
