//! Opens the inputs: finds libraries, adds the system's files and expands linker scripts.

use crate::error::{Error, Result, printable, printable_path};
use crate::input::binary;
use crate::input::carried::{self, is_shared_library_name};
use crate::input::converters::Converters;
use crate::input::disk::Disk;
use crate::input::elf::globals;
use crate::input::file::{Bytes, File};
use crate::input::linked::{Converted, Loader, Role, convert_all, is_linked};
use crate::input::script::{self, Entry};
use crate::input::search::SearchPath;
use crate::libc;
use crate::options::{Input, Options, Source};
use crate::target::SupportLibrary;
use object::archive::THIN_MAGIC;
use object::read::archive::ArchiveFile;
use rustc_hash::FxHashMap;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

/// How many linker scripts one input may lead to.
const MAX_SCRIPTS: usize = 64;

/// The open inputs.
pub struct Files<'data> {
    pub files: Vec<File<'data>>,
    /// The order in which the link meets them. An archive may come up several times.
    pub steps: Vec<Step>,
    /// The shared libraries and programs among them, and then the libraries that those need.
    pub linked: Vec<Converted>,
    /// Read only if the link turns out to need them.
    pub converters: OnceLock<Converters>,
    /// The object that lists the link's other symbols for `dlsym`, once there is one.
    pub static_symbols: OnceLock<Vec<u8>>,
    /// Halite's `dlopen` is among the files.
    pub has_dlopen: bool,
    pub disk: &'data Disk,
}

#[derive(Clone, Copy)]
pub enum Step {
    /// An index into [`Files::files`].
    File(usize),
    StartGroup,
    EndGroup,
}

pub fn open<'data>(inputs: &[Input<'data>], options: &Options, disk: &'data Disk) -> Result<Files<'data>> {
    let (files, steps, linked, converters, static_symbols) = Default::default();
    let mut opener = Opener {
        options,
        search: SearchPath::new(options, disk),
        opened: Files { files, steps, linked, converters, static_symbols, has_dlopen: false, disk },
        archives: FxHashMap::default(),
        loader: Loader::default(),
        scripts: 0,
    };
    let support = options.descriptor().support.as_ref();
    let wants_system = options.start_files || options.default_libraries;
    let usual = (wants_system && options.compiler_files.is_none() && support.is_none()).then(libc::usual_files);
    let system = options.compiler_files.as_ref().or(usual.as_ref());

    if let Some(support) = support.filter(|_| options.start_files) {
        opener.add_support("Halite's start file", support.start_file)?;
    }
    system.iter().flat_map(|system| &system.before).try_for_each(|input| opener.add_from_system(input))?;
    for input in inputs {
        opener.scripts = 0;
        opener.add(input, Kind::default())?;
    }
    if disk.is_confined() && !options.library && !opener.loader.has_executable() {
        let origin =
            opener.opened.files.iter().find(|file| file.linked.is_some()).map_or("the input", |file| &file.name);
        return Err(Error::input(origin, "it is a shared library; make a module of it with `halite link --library`"));
    }
    opener.add_dependencies()?;
    opener.add_plugins()?;
    system.iter().flat_map(|system| &system.after).try_for_each(|input| opener.add_from_system(input))?;
    if options.default_libraries {
        // A compiler leaves it to the user to ask for the maths library, but a module always has it.
        opener.add(&Input::library("m"), Kind::SYSTEM)?;
    }
    // A library that the compiler names may be a shared one too.
    opener.add_dependencies()?;
    let linked = convert_all(&opener.loader, 0, &exported_names(&opener.opened.files, options)?, &opener.search)?;
    Ok(Files { linked, ..opener.opened })
}

/// The symbols that the program's objects show to plugins.
fn exported_names<'a>(files: &'a [File], options: &Options) -> Result<Vec<&'a [u8]>> {
    let mut names = Vec::new();
    let is_object = |file: &&File| {
        !file.is_system && file.bytes.starts_with(&object::elf::ELFMAG) && carried::find(&file.bytes).is_none()
    };
    for file in files.iter().filter(|_| options.export_dynamic && !options.plugins.is_empty()).filter(is_object) {
        let shown = globals(&file.name, &file.bytes)?.into_iter().filter(|it| it.is_defined && !it.is_hidden);
        names.extend(shown.map(|global| global.name));
    }
    Ok(names)
}

/// What an input passes on to the files that it leads to. [`File`] explains the fields.
#[derive(Clone, Copy, Default)]
struct Kind {
    is_system: bool,
    stands_for_shared: bool,
}

impl Kind {
    const SYSTEM: Self = Self { is_system: true, stands_for_shared: true };
}

struct Opener<'a, 'data> {
    options: &'a Options,
    search: SearchPath<'a>,
    opened: Files<'data>,
    /// The archives that are open, by path and by whether they are taken whole.
    archives: FxHashMap<(PathBuf, bool), usize>,
    loader: Loader<'data>,
    scripts: usize,
}

impl<'data> Opener<'_, 'data> {
    /// Adds a start file or library that the compiler names, unless the options or the target leave it out.
    fn add_from_system(&mut self, input: &Input<'data>) -> Result<()> {
        self.scripts = 0;
        let is_base = libc::is_base(&input.source);
        // The support library replaces these.
        if !self.options.descriptor().has_system_libraries() && (is_base || *input == Input::library("stdc++")) {
            return Ok(());
        }
        match &input.source {
            Source::File(path) if path.extension() == Some("o".as_ref()) => match self.options.start_files {
                true => self.add(&Input::file(self.search.start_file(path)?), Kind::SYSTEM),
                false => Ok(()),
            },
            _ if self.options.default_libraries => self.add(input, Kind { is_system: is_base, ..Kind::SYSTEM }),
            _ => Ok(()),
        }
    }

    fn add_plugins(&mut self) -> Result<()> {
        let mut paths: Vec<_> = self.options.plugins.iter().rev().map(|path| (path.clone(), true)).collect();
        while let Some((path, is_named)) = paths.pop() {
            if path.is_dir() && (is_named || !path.is_symlink()) {
                paths.extend(self.opened.disk.list(&path)?.into_iter().rev().map(|entry| (entry, false)));
            } else if is_named || (is_shared_library_name(&path) && self.opened.disk.is_file(&path)) {
                let bytes = self.opened.disk.read(&path)?;
                if is_linked(&bytes) && self.options.descriptor().has_system_libraries() {
                    let file = file(printable_path(&path), bytes, &Input::file(&path), Kind::default());
                    self.add_linked(&path, file, Role::Plugin)?;
                } else if is_named || bytes.starts_with(&object::elf::ELFMAG) {
                    let problem = "a plugin is a native shared library for x86-64, and needs the default target; build it with `cc -shared`";
                    return Err(Error::input(&printable_path(&path), problem));
                }
            }
        }
        self.add_dependencies()
    }

    fn add_linked(&mut self, path: &Path, mut file: File<'data>, role: Role) -> Result<()> {
        let bytes = std::mem::replace(&mut file.bytes, Bytes::Borrowed(&[]));
        file.linked = self.loader.add(path, bytes, role, &self.search)?;
        if file.linked.is_some() {
            self.push(file);
        }
        Ok(())
    }

    /// Adds what the shared libraries so far need.
    fn add_dependencies(&mut self) -> Result<()> {
        self.loader.load_dependencies(&self.search)?;
        for input in std::mem::take(&mut self.loader.archives).into_iter().map(Input::library) {
            // Those that every link has come later, after whatever replaces parts of them.
            if !["c", "m", "gcc_eh"].map(Input::library).contains(&input) {
                self.add(&input, Kind { is_system: libc::is_base(&input.source), ..Kind::SYSTEM })?;
            }
        }
        Ok(())
    }

    fn add_support(&mut self, name: &str, bytes: &'static [u8]) -> Result<()> {
        if bytes.is_empty() {
            let remedy = "this Halite was built without GCC; install gcc, and then Halite again".to_owned();
            return Err(Error::NotFound { name: format!("{name} for {}", self.options.target), remedy });
        }
        self.add(&Input::memory(name, bytes), Kind::SYSTEM)
    }

    fn add(&mut self, input: &Input<'data>, kind: Kind) -> Result<()> {
        let (name, bytes) = match &input.source {
            Source::File(path) => return self.add_file(path, input, kind),
            Source::Library(name) => return self.add_library(name, input, kind),
            Source::Memory { name, bytes } => (printable(name), Bytes::Borrowed(bytes)),
            Source::Binary(path) => {
                let object = binary::object_of(path, &self.opened.disk.read(path)?, self.options.target);
                let name = printable_path(path);
                (name.clone(), Bytes::Owned(object.map_err(|problem| Error::input(&name, problem))?))
            }
            Source::StartGroup | Source::EndGroup => {
                let step = if input.source == Source::StartGroup { Step::StartGroup } else { Step::EndGroup };
                self.opened.steps.push(step);
                return Ok(());
            }
        };
        self.push(file(name, bytes, input, kind));
        Ok(())
    }

    fn push(&mut self, file: File<'data>) {
        self.opened.steps.push(Step::File(self.opened.files.len()));
        self.opened.files.push(file);
    }

    fn add_library(&mut self, name: &OsStr, input: &Input<'data>, mut kind: Kind) -> Result<()> {
        if let Some(support) = &self.options.descriptor().support
            && SupportLibrary::NAMES.iter().any(|own| name == *own)
        {
            return self.add_support("Halite's support library", support.archive);
        }
        let path = self.search.library(name)?;
        kind.stands_for_shared = kind.stands_for_shared || libc::is_base(&input.source) || self.search.has_shared(name);
        self.add_file(&path, input, kind)
    }

    fn add_file(&mut self, path: &Path, input: &Input<'data>, kind: Kind) -> Result<()> {
        let takes_dlopen = self.options.descriptor().has_system_libraries();
        if takes_dlopen && libc::has_dlopen(path) && !std::mem::replace(&mut self.opened.has_dlopen, true) {
            self.add_support("Halite's supplement to the C library", libc::SUPPLEMENT)?;
        }
        let key = (path.to_owned(), input.whole_archive);
        if let Some(&index) = self.archives.get(&key) {
            self.opened.steps.push(Step::File(index));
            return Ok(());
        }
        let mut file =
            File { path: path.into(), ..file(printable_path(path), self.opened.disk.read(path)?, input, kind) };
        if file.is_archive() {
            self.read_thin_members(&mut file, path.parent().unwrap_or(Path::new("")))?;
            self.archives.insert(key, self.opened.files.len());
        } else if is_linked(&file.bytes) && self.options.descriptor().has_system_libraries() {
            return self.add_linked(path, file, Role::Library);
        } else if script::is_script(&file.bytes) {
            return self.expand_script(&file, path, kind);
        }
        self.push(file);
        Ok(())
    }

    fn read_thin_members(&mut self, file: &mut File<'data>, directory: &Path) -> Result<()> {
        if !file.bytes.starts_with(&THIN_MAGIC) {
            return Ok(());
        }
        let damaged = |cause| Error::damaged(&file.name, cause);
        for member in ArchiveFile::parse(&*file.bytes).map_err(damaged)?.members() {
            let name = member.map_err(damaged)?.name();
            let bytes = (self.opened.disk)
                .read(&directory.join(OsStr::from_bytes(name)))
                .map_err(|error| Error::input(&file.name, format!("{error}; rebuild this thin archive")))?;
            file.thin_members.insert(name.to_vec(), bytes);
        }
        Ok(())
    }

    fn expand_script(&mut self, script: &File, path: &Path, kind: Kind) -> Result<()> {
        self.scripts += 1;
        if self.scripts > MAX_SCRIPTS {
            let problem = format!("more than {MAX_SCRIPTS} nested linker scripts; does one name itself?");
            return Err(Error::input(&script.name, problem));
        }
        let text = String::from_utf8_lossy(&script.bytes);
        for entry in script::entries(&text).map_err(|problem| Error::input(&script.name, problem))? {
            let (source, as_needed) = match entry {
                Entry::Input { name, as_needed } => match name.strip_prefix("-l") {
                    Some(library) => (Source::Library(library.into()), as_needed),
                    None => (Source::File(self.search.named_by_script(name.as_ref(), path)), as_needed),
                },
                Entry::StartGroup => (Source::StartGroup, false),
                Entry::EndGroup => (Source::EndGroup, false),
                Entry::Directory(directory) => {
                    self.search.add_directory(directory.as_ref());
                    continue;
                }
            };
            let input = Input { source, whole_archive: script.whole_archive, as_needed: as_needed || script.as_needed };
            self.add(&input, kind).map_err(|error| match error {
                Error::Io { .. } => Error::input(&script.name, format!("{error}; this linker script names it")),
                error => error,
            })?;
        }
        Ok(())
    }
}

fn file<'data>(name: String, bytes: Bytes<'data>, input: &Input, kind: Kind) -> File<'data> {
    let (&Input { whole_archive, as_needed, .. }, Kind { is_system, stands_for_shared }) = (input, kind);
    File {
        name,
        path: PathBuf::new(),
        bytes,
        whole_archive,
        as_needed,
        is_system,
        stands_for_shared,
        linked: None,
        thin_members: FxHashMap::default(),
    }
}
