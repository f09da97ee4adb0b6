//! Gathers the linked files of a link and the libraries that they need, in the dynamic linker's order.

use super::convert::convert;
use super::image::{Image, is_linked};
use super::names::{Names, Offers};
use super::problem::Problem;
use crate::error::{Error, Result, printable, printable_path};
use crate::input::file::{Bytes, read};
use crate::input::search::SearchPath;
use crate::libc;
use halite_rewriter::parallel;
use indexmap::IndexSet;
use rustc_hash::{FxHashMap, FxHashSet};
use std::ffi::OsStr;
use std::hash::{DefaultHasher, Hasher};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

/// A linked file as an ordinary object.
pub struct Converted {
    /// What messages call it.
    pub name: String,
    /// The same for every copy of the library.
    pub identity: u64,
    pub object: Vec<u8>,
    /// The indices of this file and of all that it needs, each before those that it uses.
    pub closure: Vec<usize>,
    /// Only `dlopen` leads to it.
    pub is_plugin: bool,
    pub warning: Option<String>,
}

struct Loaded<'data> {
    path: PathBuf,
    bytes: Bytes<'data>,
    soname: Vec<u8>,
    needed: Vec<Vec<u8>>,
    /// Where it says that those are.
    directories: Vec<PathBuf>,
    /// The indices of those that were loaded.
    dependencies: Vec<usize>,
    is_named: bool,
    is_plugin: bool,
}

#[derive(Default)]
pub struct Loader<'data> {
    files: Vec<Loaded<'data>>,
    /// How many of them have had their dependencies loaded.
    resolved: usize,
    by_soname: FxHashMap<Vec<u8>, usize>,
    /// The files that are added now are plugins.
    pub takes_plugins: bool,
    /// Plugins are numbered from this.
    first_number: usize,
    /// The values of `-l` for the archives that stand for the system's shared libraries.
    pub archives: IndexSet<&'static str>,
}

impl<'data> Loader<'data> {
    /// A loader of plugins, for a link that has so many `others` already.
    pub fn for_plugins(others: usize) -> Self {
        Self { takes_plugins: true, first_number: others, ..Self::default() }
    }

    pub fn is_empty(&self) -> bool {
        self.files.is_empty()
    }

    /// Returns the file's index, or `None` if an archive stands for it.
    pub fn add(&mut self, path: &Path, bytes: Bytes<'data>) -> Result<Option<usize>> {
        let image = Image::parse(&bytes).map_err(|problem| problem.of(&printable_path(path)))?;
        let soname = image.soname.unwrap_or(path.as_os_str().as_bytes()).to_vec();
        if let Some(archive) = libc::archive_for(&soname) {
            self.archives.insert(archive);
            return Ok(None);
        }
        let index = *self.by_soname.entry(soname.clone()).or_insert(self.files.len());
        if index == self.files.len() {
            let origin = path.canonicalize().unwrap_or(path.into()).with_file_name("");
            let directories = image.search_path.split(|&byte| byte == b':').filter(|directory| !directory.is_empty());
            let directories = directories.map(|directory| with_origin(directory, &origin)).collect();
            let needed = image.needed.iter().map(|name| name.to_vec()).collect();
            // A library with no name of its own is needed under that of its file.
            self.by_soname.entry(path.file_name().unwrap_or_default().as_bytes().to_vec()).or_insert(index);
            self.files.push(Loaded {
                path: path.into(),
                bytes,
                soname,
                needed,
                directories,
                dependencies: Vec::new(),
                is_named: true,
                is_plugin: self.takes_plugins,
            });
        }
        self.files[index].is_named = true;
        Ok(Some(index))
    }

    /// Loads what the files need, breadth first. Returns the paths that were read.
    pub fn load_dependencies(&mut self, search: &SearchPath, has_glibc: bool) -> Result<Vec<PathBuf>> {
        let named = self.files.len();
        while let Some(user) = self.files.get(self.resolved) {
            let (origin, directories) = (printable_path(&user.path), user.directories.clone());
            let beside = user.path.with_file_name("");
            for name in user.needed.clone() {
                if libc::is_c_library(&name) && libc::glibc::archive_for(&name).is_some() != has_glibc {
                    let problem = format!(
                        "it was built for {}, and this link has another C library; name its compiler in HALITE_CC",
                        printable(&name)
                    );
                    return Err(Error::input(&origin, problem));
                }
                let dependency = if let Some(archive) = libc::archive_for(&name) {
                    self.archives.insert(archive);
                    None
                } else if let Some(&index) = self.by_soname.get(&name) {
                    Some(index)
                } else {
                    let path = search.dependency(OsStr::from_bytes(&name).as_ref(), &directories, &beside);
                    let missing = format!("it needs {}; install that, or name its directory with -L", printable(&name));
                    self.add_dependency(&path.ok_or_else(|| Error::input(&origin, missing))?)?
                };
                self.files[self.resolved].dependencies.extend(dependency);
            }
            self.resolved += 1;
        }
        self.files[named..].iter_mut().for_each(|file| file.is_named = false);
        Ok(self.files[named..].iter().map(|file| file.path.clone()).collect())
    }

    fn add_dependency(&mut self, path: &Path) -> Result<Option<usize>> {
        let bytes = read(path).map_err(|cause| Error::reading(path, cause))?;
        if !is_linked(&bytes) {
            let problem =
                "it is needed as a shared library for x86-64, and is not one; name the right directory with -L";
            return Err(Error::input(&printable_path(path), problem));
        }
        self.add(path, bytes)
    }

    pub fn convert(&self) -> Result<Vec<Converted>> {
        let failure = |file: &Loaded, problem: Problem| problem.of(&printable_path(&file.path));
        let size = self.files.iter().map(|file| file.bytes.len()).sum();
        let images =
            parallel::try_map(&self.files, size, |file| Image::parse(&file.bytes).map_err(|it| failure(file, it)))?;
        let offers = &Vec::from_iter(images.iter().map(Offers::new));
        let global = Vec::from_iter((0..images.len()).filter(|&index| !self.files[index].is_plugin));
        let suffixes = &Vec::from_iter(
            (self.first_number..).zip(&self.files).map(|(index, file)| file.is_plugin.then_some(index)),
        );
        parallel::try_map(self.files.iter().zip(&images).enumerate(), size, |(index, (file, image))| {
            let name = printable_path(&file.path);
            // A plugin sees the program's libraries first, and then itself and what it needs.
            let local = if file.is_plugin { self.breadth_first(index) } else { Vec::new() };
            let names = &Names::new(
                suffixes[index],
                global.iter().chain(&local).map(|&it| (&offers[it], suffixes[it])).collect(),
            );
            let real = file.path.canonicalize().unwrap_or(file.path.clone());
            let known_as =
                [&file.soname, file.path.as_os_str().as_bytes(), real.as_os_str().as_bytes()].map(<[u8]>::to_vec);
            if let Some(symbol) = image.symbols.iter().find(|symbol| names.lacks_version(symbol)) {
                let [version, library] =
                    [symbol.version, symbol.version_file].map(|text| printable(text.unwrap_or_default()));
                return Err(Error::input(
                    &name,
                    format!("it needs the version {version} of {library}; install a newer one"),
                ));
            }
            let (object, traps) = convert(image, names, &known_as).map_err(|it| failure(file, it))?;
            let warning = traps.first().map(|first| {
                format!("{name}: {} of its branches go to computed addresses, and trap if they run (the first is at {first:#x}); its static library would not have this limit", traps.len())
            });
            let mut identity = DefaultHasher::new();
            identity.write(&file.soname);
            let closure = if file.is_named { self.closure(index) } else { Vec::new() };
            Ok(Converted { name, identity: identity.finish(), object, closure, is_plugin: file.is_plugin, warning })
        })
    }

    fn breadth_first(&self, root: usize) -> Vec<usize> {
        let (mut found, mut next) = (IndexSet::from([root]), 0);
        while let Some(&file) = found.get_index(next) {
            found.extend(&self.files[file].dependencies);
            next += 1;
        }
        found.into_iter().collect()
    }

    /// The reverse of the order in which the dynamic linker would start a file and what it needs.
    fn closure(&self, root: usize) -> Vec<usize> {
        let (mut started, mut seen, mut stack) = (Vec::new(), FxHashSet::from_iter([root]), vec![root]);
        while let Some(&file) = stack.last() {
            match self.files[file].dependencies.iter().rfind(|&&dependency| seen.insert(dependency)) {
                Some(&dependency) => stack.push(dependency),
                None => started.extend(stack.pop()),
            }
        }
        started.reverse();
        started
    }
}

/// A directory of a file's search path, where `$ORIGIN` stands for the file's own.
fn with_origin(directory: &[u8], origin: &Path) -> PathBuf {
    match directory.strip_prefix(b"$ORIGIN").or(directory.strip_prefix(b"${ORIGIN}")) {
        Some(rest) => origin.join(OsStr::from_bytes(rest.strip_prefix(b"/").unwrap_or(rest))),
        None => OsStr::from_bytes(directory).into(),
    }
}
