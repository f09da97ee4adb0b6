//! Finds libraries and the system's start files, without running a compiler.

use crate::error::{Error, Result, printable, printable_path};
use crate::input::{carried, file};
use crate::options::Options;
use std::cell::OnceCell;
use std::cmp::Reverse;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

/// The system directories that a link with these options searches, in order.
pub fn system_directories(options: &Options) -> Vec<PathBuf> {
    let mut directories = options.system_directories.clone();
    let descriptor = options.descriptor();
    for mut directory in gcc_directories(&options.sysroot) {
        directory.extend(descriptor.gcc_subdirectory);
        directories.push(directory);
    }
    directories.extend(descriptor.library_directories.iter().map(|directory| options.sysroot.join(directory)));
    directories.retain(|directory| directory.is_dir());
    directories
}

/// The directories that a link searches. A link that needs none touches no file.
pub struct SearchPath<'a> {
    options: &'a Options,
    system: OnceCell<Vec<PathBuf>>,
}

impl<'a> SearchPath<'a> {
    pub fn new(options: &'a Options) -> Self {
        Self { options, system: OnceCell::new() }
    }

    fn system(&self) -> &[PathBuf] {
        self.system.get_or_init(|| system_directories(self.options))
    }

    /// The first file of this name in any directory.
    pub fn find(&self, name: &Path) -> Option<PathBuf> {
        find_in(&self.options.search_directories, name).or_else(|| find_in(self.system(), name))
    }

    pub fn start_file(&self, name: &str) -> Result<PathBuf> {
        find_in(self.system(), name.as_ref()).ok_or_else(|| self.not_found(name.as_ref()))
    }

    /// The file that `-lNAME` means.
    pub fn library(&self, name: &OsStr) -> Result<PathBuf> {
        let file = match name.as_bytes() {
            [b':', exact @ ..] => exact.to_vec(),
            // The shared unwinder, which rustc asks for, has this static twin.
            b"gcc_s" => b"libgcc_eh.a".to_vec(),
            name => [b"lib", name, b".a"].concat(),
        };
        let file = Path::new(OsStr::from_bytes(&file));
        for directory in &self.options.search_directories {
            let (archive, module) = (directory.join(file), directory.join(file).with_extension("so"));
            if archive.is_file() {
                return Ok(archive);
            }
            if file::read(&module).is_ok_and(|bytes| carried::find(&bytes).is_some()) {
                return Ok(module);
            }
        }
        find_in(self.system(), file).ok_or_else(|| self.not_found(file))
    }

    fn not_found(&self, file: &Path) -> Error {
        let install = |what, debian, fedora| format!("install {what} (Debian and Ubuntu: {debian}; Fedora: {fedora})");
        let remedy = match file.as_os_str().as_bytes() {
            _ if !self.options.descriptor().has_system_libraries() => {
                format!("build it with `halite cc --target {}`, and name its directory with -L", self.options.target)
            }
            b"crt1.o" | b"crti.o" | b"crtn.o" | b"libc.a" | b"libm.a" => {
                install("the static C library", "libc6-dev", "glibc-static")
            }
            b"crtbegin.o" | b"crtend.o" | b"libgcc.a" | b"libgcc_eh.a" => {
                install("GCC's support library", "gcc", "gcc")
            }
            b"libstdc++.a" => install("the static C++ library", "g++", "libstdc++-static"),
            _ => match self.find(&file.with_extension("so")) {
                Some(shared) => format!(
                    "there is only the shared library {}, which cannot be sandboxed; install or \
                     build the static one",
                    printable_path(&shared)
                ),
                None => "install its -dev package, or name its directory with -L".to_owned(),
            },
        };
        Error::NotFound { name: printable(file.as_os_str().as_bytes()), remedy }
    }
}

fn find_in(directories: &[PathBuf], name: &Path) -> Option<PathBuf> {
    directories.iter().map(|directory| directory.join(name)).find(|path| path.is_file())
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
