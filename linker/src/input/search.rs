//! Finds libraries and the system's start files, without running a compiler.

use crate::error::{Error, Result, printable_path};
use crate::input::carried;
use crate::input::disk::Disk;
use crate::libc;
use crate::options::Options;
use indexmap::IndexSet;
use std::cmp::Reverse;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

/// The system directories that a link with these options searches, in order.
pub fn system_directories(options: &Options) -> Vec<PathBuf> {
    let mut directories = options.system_directories.clone();
    let descriptor = options.descriptor();
    if options.compiler_files.is_none() {
        for mut directory in gcc_directories(&options.sysroot) {
            directory.extend(descriptor.gcc_subdirectory);
            directories.push(directory);
        }
    }
    if !options.compiler_files.as_ref().is_some_and(|files| files.is_self_contained) {
        directories.extend(descriptor.library_directories.iter().map(|directory| options.sysroot.join(directory)));
    }
    directories.retain(|directory| directory.is_dir());
    directories
}

/// The real paths of the directories in which the system keeps its libraries: a link's, and the dynamic linker's.
pub fn library_directories(options: &Options) -> Vec<PathBuf> {
    let all = system_directories(options).into_iter().chain(configured_directories(options));
    IndexSet::<PathBuf>::from_iter(all.filter_map(|directory| directory.canonicalize().ok())).into_iter().collect()
}

/// The directories that `/etc/ld.so.conf` lists.
fn configured_directories(options: &Options) -> Vec<PathBuf> {
    /// Files that include each other come to an end at this depth.
    const MAX_DEPTH: u8 = 4;
    fn read(file: &Path, root: &Path, depth: u8, found: &mut Vec<PathBuf>) {
        let rooted =
            |path: &str| path.strip_prefix('/').map_or_else(|| file.with_file_name(path), |rest| root.join(rest));
        for line in std::fs::read_to_string(file).unwrap_or_default().lines() {
            let line = line.split('#').next().unwrap_or_default().trim();
            match line.strip_prefix("include").filter(|_| depth < MAX_DEPTH) {
                Some(patterns) => {
                    let matches = patterns.split_whitespace().flat_map(|it| glob::glob(&rooted(it).to_string_lossy()));
                    matches.flatten().flatten().for_each(|included| read(&included, root, depth + 1, found));
                }
                None => found.extend(line.starts_with('/').then(|| rooted(line))),
            }
        }
    }
    let mut found = Vec::new();
    if !options.compiler_files.as_ref().is_some_and(|files| files.is_self_contained) {
        read(&options.sysroot.join("etc/ld.so.conf"), &options.sysroot, 0, &mut found);
    }
    found
}

/// The directories that a link searches. A link that needs none touches no file.
pub struct SearchPath<'a> {
    pub options: &'a Options,
    pub disk: &'a Disk,
    /// Those of `-L`.
    named: Vec<PathBuf>,
    system: OnceLock<Vec<PathBuf>>,
    /// Those that only the dynamic linker searches.
    configured: OnceLock<Vec<PathBuf>>,
    /// Those that linker scripts have added so far.
    from_scripts: Vec<PathBuf>,
}

impl<'a> SearchPath<'a> {
    pub fn new(options: &'a Options, disk: &'a Disk) -> Self {
        let named = options.search_directories.iter().map(|directory| with_sysroot(directory, options)).collect();
        Self { options, disk, named, system: OnceLock::new(), configured: OnceLock::new(), from_scripts: Vec::new() }
    }

    pub fn add_directory(&mut self, directory: &Path) {
        self.from_scripts.push(with_sysroot(directory, self.options));
    }

    fn system(&self) -> &[PathBuf] {
        self.system.get_or_init(|| system_directories(self.options))
    }

    fn all(&self) -> impl Iterator<Item = &PathBuf> {
        let system = std::iter::once_with(|| self.system()).flatten();
        self.named.iter().chain(system).chain(&self.from_scripts)
    }

    fn find_in<'d>(&self, directories: impl IntoIterator<Item = &'d PathBuf>, name: &Path) -> Option<PathBuf> {
        directories.into_iter().map(|directory| directory.join(name)).find(|path| self.disk.is_file(path))
    }

    /// The first file of this name in any directory.
    fn find(&self, name: &Path) -> Option<PathBuf> {
        self.find_in(self.all(), name)
    }

    /// The start file to link for `path`, which is a bare name if the compiler did not find it.
    pub fn start_file(&self, path: &Path) -> Result<PathBuf> {
        let is_bare = path.components().count() == 1;
        let found =
            if is_bare { self.find_in(self.system(), path).ok_or_else(|| self.not_found(path))? } else { path.into() };
        let better = found.file_name().and_then(libc::better_start_file).map(|name| found.with_file_name(name));
        Ok(better.filter(|better| self.disk.is_file(better)).unwrap_or(found))
    }

    /// The file that `-lNAME` means.
    pub fn library(&self, name: &OsStr) -> Result<PathBuf> {
        if let Some(exact) = name.as_bytes().strip_prefix(b":").map(OsStr::from_bytes) {
            return self.find(exact.as_ref()).ok_or_else(|| self.not_found(exact.as_ref()));
        }
        let archive = library_file(libc::static_name(name.as_bytes()), "a");
        let shared = archive.with_extension("so");
        let usable = |directory: &PathBuf| {
            let is_module = |path: &PathBuf| self.disk.peek(path).is_ok_and(|bytes| carried::find(&bytes).is_some());
            let takes_native = self.options.descriptor().has_system_libraries();
            self.find_in([directory], &shared).filter(|path| takes_native || is_module(path))
        };
        // A library in a directory of the user's is the one that is meant. Among the system's, an archive is better.
        let named =
            self.named.iter().find_map(|directory| self.find_in([directory], &archive).or_else(|| usable(directory)));
        named
            .or_else(|| self.find(&archive))
            .or_else(|| self.all().find_map(usable))
            .ok_or_else(|| self.not_found(&archive))
    }

    /// The library that the file at `user` needs under `name`. As the dynamic linker does, this passes over files that are
    /// not `usable`, such as those of another architecture.
    pub fn dependency(
        &self,
        name: &Path,
        rpath: &[PathBuf],
        runpath: &[PathBuf],
        user: &Path,
        usable: fn(&[u8]) -> bool,
    ) -> Option<PathBuf> {
        // One that cannot be read is reported by whoever reads it.
        let is_usable =
            |path: &PathBuf| self.disk.is_file(path) && self.disk.head(path).is_none_or(|head| usable(&head));
        if name.components().count() > 1 {
            return Some(name.into()).filter(is_usable);
        }
        let own = rpath.iter().chain(&self.options.dependency_directories).chain(runpath).chain(&self.named);
        let configured = self.configured.get_or_init(|| configured_directories(self.options));
        // A vendor's libraries come in one directory. An executable that is to run as it would natively gets no such help.
        let beside = (!self.disk.is_confined()).then(|| user.with_file_name(""));
        let directories = own.chain(configured).chain(self.system()).chain(&self.from_scripts).chain(&beside);
        directories.map(|directory| directory.join(name)).find(is_usable)
    }

    pub fn remedy_for_dependency(&self) -> &'static str {
        match self.disk.is_confined() {
            true => "install that, or name its directory with `--env LD_LIBRARY_PATH=DIR` and grant it",
            false => "install that, or name its directory with -L",
        }
    }

    pub fn in_system(&self, name: &Path) -> Option<PathBuf> {
        self.find_in(self.system(), name)
    }

    /// Of the compilers that bring their own C library, musl's have no shared library by glibc's name.
    pub fn has_glibc(&self) -> bool {
        let is_self_contained = self.options.compiler_files.as_ref().is_some_and(|files| files.is_self_contained);
        !is_self_contained || self.in_system(OsStr::from_bytes(libc::glibc::SONAME).as_ref()).is_some()
    }

    /// Whether the shared library at the `real` path is what `-lNAME` means in the system, which has an archive of it too.
    pub fn has_twin(&self, real: &Path, name: &str) -> bool {
        let [archive, shared] = ["a", "so"].map(|extension| self.in_system(&library_file(name.as_bytes(), extension)));
        archive.is_some() && shared.and_then(|shared| shared.canonicalize().ok()).is_some_and(|shared| shared == real)
    }

    /// Whether a native link would find a shared library for `-lNAME`.
    pub fn has_shared(&self, name: &OsStr) -> bool {
        self.find(&library_file(name.as_bytes(), "so")).is_some()
    }

    /// The file that the linker script at `script` means by `name`, by GNU ld's rules.
    pub fn named_by_script(&self, name: &Path, script: &Path) -> PathBuf {
        let sysroot = &self.options.sysroot;
        if let Ok(relative) = name.strip_prefix("/") {
            let real = sysroot.canonicalize().ok().zip(script.canonicalize().ok());
            let is_inside = real.is_some_and(|(sysroot, script)| script.starts_with(sysroot));
            return if is_inside { sysroot.join(relative) } else { name.into() };
        }
        let name = with_sysroot(name, self.options);
        let near = [script.with_file_name(&name), name.clone()].into_iter().find(|path| self.disk.is_file(path));
        near.or_else(|| self.find(&name)).unwrap_or(name)
    }

    fn not_found(&self, file: &Path) -> Error {
        let is_self_contained = self.options.compiler_files.as_ref().is_some_and(|files| files.is_self_contained);
        let remedy = if !self.options.descriptor().has_system_libraries() {
            format!("build it with `halite cc --target {}`, and name its directory with -L", self.options.target)
        } else if is_self_contained {
            "the compiler has its own C library, so build it with that compiler, and name its directory with -L"
                .to_owned()
        } else if let Some([what, debian, fedora]) = libc::package_of(file) {
            format!("install {what} (Debian and Ubuntu: {debian}; Fedora: {fedora})")
        } else {
            "install its -dev package, or name its directory with -L".to_owned()
        };
        Error::NotFound { name: printable_path(file), remedy }
    }
}

fn library_file(name: &[u8], extension: &str) -> PathBuf {
    OsStr::from_bytes(&[b"lib", name, b".", extension.as_bytes()].concat()).into()
}

/// `path`, with the sysroot in place of a leading `=` or `$SYSROOT`.
fn with_sysroot(path: &Path, options: &Options) -> PathBuf {
    let bytes = path.as_os_str().as_bytes();
    let Some(rest) = bytes.strip_prefix(b"=").or(bytes.strip_prefix(b"$SYSROOT")) else { return path.into() };
    options.sysroot.join(OsStr::from_bytes(rest.strip_prefix(b"/").unwrap_or(rest)))
}

/// GCC's own library directories for x86-64 Linux, newest first.
fn gcc_directories(root: &Path) -> Vec<PathBuf> {
    let children = |directory: PathBuf| directory.read_dir().into_iter().flatten().flatten();
    let mut found: Vec<(Reverse<Vec<u32>>, PathBuf)> = ["usr/lib/gcc", "usr/lib64/gcc"]
        .into_iter()
        .flat_map(|directory| children(root.join(directory)))
        .filter(|entry| {
            let triple = entry.file_name().to_string_lossy().into_owned();
            triple.starts_with("x86_64-") && triple.contains("linux") && !triple.ends_with("x32")
        })
        .flat_map(|entry| children(entry.path()))
        .map(|version| {
            let name = version.file_name().to_string_lossy().into_owned();
            let numbers = name.split('.').map_while(|part| part.parse().ok()).collect();
            (Reverse(numbers), version.path())
        })
        .collect();
    found.sort();
    found.into_iter().map(|(_, path)| path).collect()
}
