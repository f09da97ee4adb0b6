//! Opens the inputs: finds libraries, adds the system's files and expands linker scripts.

use crate::error::{Error, Result, printable, printable_path};
use crate::nacl::{self, Support};
use crate::options::{Input, Options, Source};
use crate::script;
use crate::system::{DEFAULT_LIBRARIES, FIRST_START_FILES, LAST_START_FILES, SearchPath};
use memmap2::Mmap;
use object::archive::{MAGIC, THIN_MAGIC};
use object::read::archive::ArchiveFile;
use rustc_hash::{FxHashMap, FxHashSet};
use std::ffi::OsStr;
use std::io::Read;
use std::ops::Deref;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

/// How many linker scripts one input may lead to.
const MAX_SCRIPTS: usize = 64;
/// Smaller files are read: that is as fast, and a process may have only so many mappings.
const MAP_THRESHOLD: u64 = 64 * 1024;
/// The largest file that is accepted.
const MAX_FILE_SIZE: u64 = 16 << 30;

/// The contents of a file.
pub enum Bytes<'data> {
    Mapped(Mmap),
    Owned(Vec<u8>),
    Borrowed(&'data [u8]),
}

impl Deref for Bytes<'_> {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        match self {
            Self::Mapped(map) => map,
            Self::Owned(bytes) => bytes,
            Self::Borrowed(bytes) => bytes,
        }
    }
}

/// An object or archive.
pub struct File<'data> {
    /// What messages call it.
    pub name: String,
    pub bytes: Bytes<'data>,
    pub whole_archive: bool,
    /// The linker added it by itself.
    pub is_system: bool,
    /// The members of a thin archive, by name.
    pub thin_members: FxHashMap<Vec<u8>, Bytes<'data>>,
}

impl File<'_> {
    pub fn is_archive(&self) -> bool {
        self.bytes.starts_with(&MAGIC) || self.bytes.starts_with(&THIN_MAGIC)
    }
}

/// The inputs in link order.
pub struct Files<'data> {
    pub files: Vec<File<'data>>,
    /// Every path that was read.
    pub paths: Vec<PathBuf>,
}

pub fn open<'data>(inputs: &[Input<'data>], options: &Options) -> Result<Files<'data>> {
    let mut opener = Opener {
        options,
        search: SearchPath::new(options),
        opened: Files { files: Vec::new(), paths: Vec::new() },
        archives: FxHashSet::default(),
        has_support_library: false,
        scripts: 0,
    };
    if options.start_files && options.is_nacl() {
        opener.add_support(Support::StartFile)?;
    } else if options.start_files {
        opener.add_start_files(&FIRST_START_FILES)?;
        opener.mark_as_system(0);
    }
    for input in inputs {
        opener.scripts = 0;
        opener.add(input)?;
    }
    let first_system_file = opener.opened.files.len();
    if options.default_libraries && options.is_nacl() {
        opener.add(&Input::library("c"))?;
    } else if options.default_libraries {
        opener.scripts = 0;
        for name in DEFAULT_LIBRARIES {
            opener.add(&Input::library(name))?;
        }
    }
    if options.start_files && !options.is_nacl() {
        opener.add_start_files(&LAST_START_FILES)?;
    }
    opener.mark_as_system(first_system_file);
    Ok(opener.opened)
}

struct Opener<'a, 'data> {
    options: &'a Options,
    search: SearchPath<'a>,
    opened: Files<'data>,
    /// An archive serves every input before and after it, so naming it again changes nothing.
    archives: FxHashSet<(PathBuf, bool)>,
    has_support_library: bool,
    scripts: usize,
}

impl<'data> Opener<'_, 'data> {
    fn add_start_files(&mut self, names: &[&str]) -> Result<()> {
        for name in names {
            self.add(&Input::file(self.search.start_file(name)?))?;
        }
        Ok(())
    }

    fn add_support(&mut self, part: Support) -> Result<()> {
        let first = self.opened.files.len();
        self.add(&Input::memory(part.name(), part.bytes(self.options.target)?))?;
        self.mark_as_system(first);
        Ok(())
    }

    fn mark_as_system(&mut self, first: usize) {
        self.opened.files[first..].iter_mut().for_each(|file| file.is_system = true);
    }

    fn add(&mut self, input: &Input<'data>) -> Result<()> {
        let whole_archive = input.whole_archive;
        let file =
            |name, bytes| File { name, bytes, whole_archive, is_system: false, thin_members: FxHashMap::default() };
        let path = match &input.source {
            Source::File(path) => path.clone(),
            Source::Library(name) if self.options.is_nacl() && nacl::LIBRARY_NAMES.iter().any(|own| name == own) => {
                let is_first = !std::mem::replace(&mut self.has_support_library, true);
                return if is_first { self.add_support(Support::Library) } else { Ok(()) };
            }
            Source::Library(name) => self.search.library(name)?,
            Source::Memory { name, bytes } => {
                self.opened.files.push(file(printable(name), Bytes::Borrowed(bytes)));
                return Ok(());
            }
        };
        if self.archives.contains(&(path.clone(), whole_archive)) {
            return Ok(());
        }
        let mut file = file(printable_path(&path), self.read(&path)?);
        let directory = path.parent().unwrap_or(Path::new(""));
        if file.is_archive() {
            self.read_thin_members(&mut file, directory)?;
            self.archives.insert((path, whole_archive));
        } else if script::is_script(&file.bytes) {
            return self.expand_script(&file, directory);
        }
        self.opened.files.push(file);
        Ok(())
    }

    fn read_thin_members(&mut self, file: &mut File<'data>, directory: &Path) -> Result<()> {
        if !file.bytes.starts_with(&THIN_MAGIC) {
            return Ok(());
        }
        let damaged = |cause| Error::damaged(&file.name, cause);
        for member in ArchiveFile::parse(&*file.bytes).map_err(damaged)?.members() {
            let name = member.map_err(damaged)?.name();
            let bytes = self
                .read(&directory.join(OsStr::from_bytes(name)))
                .map_err(|error| Error::input(&file.name, format!("{error}; rebuild this thin archive")))?;
            file.thin_members.insert(name.to_vec(), bytes);
        }
        Ok(())
    }

    fn expand_script(&mut self, script: &File, directory: &Path) -> Result<()> {
        self.scripts += 1;
        if self.scripts > MAX_SCRIPTS {
            let problem = format!("more than {MAX_SCRIPTS} nested linker scripts; does one name itself?");
            return Err(Error::input(&script.name, problem));
        }
        let text = String::from_utf8_lossy(&script.bytes);
        for name in script::inputs(&text).map_err(|problem| Error::input(&script.name, problem))? {
            let source = match name.strip_prefix("-l") {
                Some(library) => Source::Library(library.into()),
                None if directory.join(name).is_file() => Source::File(directory.join(name)),
                None => Source::File(self.search.find(name.as_ref()).unwrap_or(name.into())),
            };
            self.add(&Input { source, whole_archive: script.whole_archive })?;
        }
        Ok(())
    }

    fn read(&mut self, path: &Path) -> Result<Bytes<'data>> {
        self.opened.paths.push(path.to_owned());
        read(path).map_err(|cause| Error::reading(path, cause))
    }
}

pub fn read(path: &Path) -> std::io::Result<Bytes<'static>> {
    let metadata = path.metadata()?;
    if !metadata.is_file() {
        return Err(std::io::Error::other("it is not a regular file"));
    }
    if metadata.len() > MAX_FILE_SIZE {
        return Err(std::io::Error::other("it is larger than 16 GiB"));
    }
    let mut file = std::fs::File::open(path)?;
    if metadata.len() < MAP_THRESHOLD {
        let mut bytes = Vec::new();
        file.read_to_end(&mut bytes)?;
        return Ok(Bytes::Owned(bytes));
    }
    // SAFETY: the mapping is read-only. Like every linker that maps its inputs, this one requires
    // that they are not changed in place during the link.
    unsafe { Mmap::map(&file) }.map(Bytes::Mapped)
}
