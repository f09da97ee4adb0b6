//! Gathers the linked files of a link and the libraries that they need, in the dynamic linker's order.

use super::convert::Role;
use super::file::{Links, is_linked};
use crate::error::{Error, Result, printable, printable_path};
use crate::input::file::Bytes;
use crate::input::search::SearchPath;
use crate::libc;
use indexmap::IndexSet;
use rustc_hash::FxHashMap;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

pub struct Loaded<'data> {
    /// The paths by which it was reached.
    pub paths: Vec<PathBuf>,
    pub real: PathBuf,
    pub bytes: Bytes<'data>,
    /// Its soname, or else the name of its file.
    pub soname: Vec<u8>,
    pub role: Role,
    /// One of the system's archives is linked in its place.
    pub is_system: bool,
    /// The user named it, as an input or as a plugin.
    pub is_named: bool,
    pub is_named_plugin: bool,
    /// The indices of the files that it needs.
    pub dependencies: Vec<usize>,
    needed: Vec<Vec<u8>>,
    /// The directories of its `DT_RPATH` and of those of the files that led to it, and of its `DT_RUNPATH`.
    rpath: Vec<PathBuf>,
    runpath: Option<Vec<PathBuf>>,
}

impl Loaded<'_> {
    /// Where this file finds the library of this name.
    pub fn find(&self, name: &[u8], search: &SearchPath) -> Option<PathBuf> {
        let name = with_origin(name, &self.real);
        let rpath = if self.runpath.is_some() { &[][..] } else { &self.rpath };
        search.dependency(&name, rpath, self.runpath.as_deref().unwrap_or_default(), &self.paths[0], is_linked)
    }
}

#[derive(Default)]
pub struct Loader<'data> {
    pub(super) files: Vec<Loaded<'data>>,
    /// How many of them have had their dependencies loaded.
    resolved: usize,
    by_soname: FxHashMap<Vec<u8>, usize>,
    by_real_path: FxHashMap<PathBuf, usize>,
    /// The values of `-l` for the archives that stand for the system's shared libraries, until they are added.
    pub archives: IndexSet<&'static str>,
}

impl<'data> Loader<'data> {
    /// Adds a file that the user named. Returns its index, or `None` if an archive stands for it.
    pub fn add(&mut self, path: &Path, bytes: Bytes<'data>, role: Role, search: &SearchPath) -> Result<Option<usize>> {
        let is_executable = role == Role::Library && Links::parse(&bytes).is_ok_and(|links| links.entry.is_some());
        if is_executable && self.has_executable() {
            return Err(Error::input(&printable_path(path), "it is a second executable; link each by itself"));
        }
        // `dlopen` looks in the executable's `DT_RPATH` too.
        let executable = self.files.iter().find(|file| file.role == Role::Executable);
        let inherited = executable.map(|file| file.rpath.clone()).unwrap_or_default();
        let index =
            self.insert(path, bytes, if is_executable { Role::Executable } else { role }, &inherited, search)?;
        let file = &mut self.files[index];
        file.is_named = true;
        file.is_named_plugin |= role == Role::Plugin;
        Ok((!file.is_system).then_some(index))
    }

    fn insert(
        &mut self,
        path: &Path,
        bytes: Bytes<'data>,
        role: Role,
        inherited: &[PathBuf],
        search: &SearchPath,
    ) -> Result<usize> {
        let origin = printable_path(path);
        let links = Links::parse(&bytes).map_err(|problem| problem.of(&origin))?;
        if links.entry.is_some() != (role == Role::Executable) {
            return Err(Error::input(&origin, "it is an executable; name a shared library here"));
        }
        let real = path.canonicalize().unwrap_or(path.into());
        let soname = links.soname.unwrap_or(path.file_name().unwrap_or_default().as_bytes()).to_vec();
        // A plugin is opened by its path, so another file of its name is another library.
        let namesake = self.by_soname.get(&soname).filter(|_| links.soname.is_some() && role.starts_with_program());
        if let Some(&index) = self.by_real_path.get(&real).or(namesake) {
            self.files[index].paths.push(path.into());
            return Ok(index);
        }
        let archive = libc::archive_for(&soname)
            .filter(|&archive| !libc::is_optional(archive) || search.has_twin(&real, archive));
        self.archives.extend(archive);
        // The dynamic linker resolves the links in an executable's path only. A user may name a library by any link.
        let origins = if role == Role::Executable { vec![&*real] } else { vec![path, &real] };
        let directories = |list: &[u8]| {
            let entries = list.split(|&byte| byte == b':').filter(|entry| !entry.is_empty());
            let all = entries.flat_map(|entry| origins.iter().map(move |origin| with_origin(entry, origin)));
            Vec::from_iter(IndexSet::<PathBuf>::from_iter(all))
        };
        let runpath = links.runpath.map(directories);
        let rpath = [&directories(if runpath.is_some() { b"" } else { links.rpath })[..], inherited].concat();
        let needed = links.needed.iter().map(|name| name.to_vec()).collect();
        self.by_soname.entry(soname.clone()).or_insert(self.files.len());
        self.by_real_path.insert(real.clone(), self.files.len());
        self.files.push(Loaded {
            paths: vec![path.into()],
            real,
            bytes,
            soname,
            role: if archive.is_some() { Role::Library } else { role },
            is_system: archive.is_some(),
            is_named: false,
            is_named_plugin: false,
            dependencies: Vec::new(),
            needed,
            rpath,
            runpath,
        });
        Ok(self.files.len() - 1)
    }

    /// Loads what the files need, breadth first.
    pub fn load_dependencies(&mut self, search: &SearchPath) -> Result<()> {
        // A native link names the C library after the user's, so it comes before all that those need.
        if self.resolved == 0 && self.files.first().is_some_and(|first| first.role == Role::Library) {
            self.load(0, libc::glibc::SONAME, search)?;
        }
        while let Some(user) = self.files.get(self.resolved) {
            let origin = printable_path(&user.paths[0]);
            for name in if user.is_system { Vec::new() } else { user.needed.clone() } {
                let shown = printable(&name);
                if libc::is_c_library(&name) && (name == libc::glibc::SONAME) != search.has_glibc() {
                    let problem = format!(
                        "it was built for {shown}, and this link has another C library; name its compiler in HALITE_CC"
                    );
                    return Err(Error::input(&origin, problem));
                }
                match (self.load(self.resolved, &name, search)?, libc::archive_for(&name)) {
                    (Some(dependency), _) => self.files[self.resolved].dependencies.push(dependency),
                    (None, Some(archive)) => drop(self.archives.insert(archive)),
                    (None, None) => {
                        return Err(Error::input(
                            &origin,
                            format!("it needs {shown}; {}", search.remedy_for_dependency()),
                        ));
                    }
                }
            }
            self.resolved += 1;
        }
        Ok(())
    }

    /// The index of the library that the file `user` needs under `name`, if there is one.
    fn load(&mut self, user: usize, name: &[u8], search: &SearchPath) -> Result<Option<usize>> {
        if let Some(&index) = self.by_soname.get(name) {
            return Ok(Some(index));
        }
        let user = &self.files[user];
        // A program's own copy of the C library is no better a guide to the archive that is linked.
        let is_replaced = libc::archive_for(name).is_some_and(|archive| !libc::is_optional(archive));
        let found =
            if is_replaced { search.in_system(OsStr::from_bytes(name).as_ref()) } else { user.find(name, search) };
        let Some(path) = found else { return Ok(None) };
        let needs =
            |error| Error::input(&printable_path(&user.paths[0]), format!("it needs {}, but {error}", printable(name)));
        let bytes = search.disk.read(&path).map_err(needs)?;
        if !is_linked(&bytes) {
            return Ok(None);
        }
        let role = if user.role == Role::Executable { Role::Library } else { user.role };
        let index = self.insert(&path, bytes, role, &user.rpath.clone(), search)?;
        self.by_soname.insert(name.to_vec(), index);
        Ok(Some(index))
    }

    pub fn has_executable(&self) -> bool {
        self.files.iter().any(|file| file.role == Role::Executable)
    }

    /// Whether a library of this name is in the link, or an archive stands for it.
    pub(super) fn has(&self, name: &[u8]) -> bool {
        self.by_soname.contains_key(name) || libc::archive_for(name).is_some()
    }
}

/// A path that a file names, where `$ORIGIN` stands for the directory of its `own` path.
fn with_origin(path: &[u8], own: &Path) -> PathBuf {
    match path.strip_prefix(b"$ORIGIN").or(path.strip_prefix(b"${ORIGIN}")) {
        Some(rest) => own.with_file_name("").join(OsStr::from_bytes(rest.strip_prefix(b"/").unwrap_or(rest))),
        None => OsStr::from_bytes(path).into(),
    }
}
