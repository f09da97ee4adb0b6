//! Opens the inputs: finds libraries, adds the system's files and expands linker scripts.

use crate::error::{Error, Result, printable, printable_path};
use crate::input::file::{Bytes, File, read};
use crate::input::script;
use crate::input::search::SearchPath;
use crate::libc::{DEFAULT_LIBRARIES, FIRST_START_FILES, LAST_START_FILES};
use crate::options::{Input, Options, Source};
use crate::target::SupportLibrary;
use object::archive::THIN_MAGIC;
use object::read::archive::ArchiveFile;
use rustc_hash::{FxHashMap, FxHashSet};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

/// How many linker scripts one input may lead to.
const MAX_SCRIPTS: usize = 64;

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
    let support = options.descriptor().support.as_ref();
    if let Some(support) = support.filter(|_| options.start_files) {
        opener.add_support("Halite's start file", support.start_file)?;
    } else if options.start_files {
        opener.add_start_files(&FIRST_START_FILES)?;
        opener.mark_as_system(0);
    }
    for input in inputs {
        opener.scripts = 0;
        opener.add(input)?;
    }
    let first_system_file = opener.opened.files.len();
    if options.default_libraries && support.is_some() {
        opener.add(&Input::library("c"))?;
    } else if options.default_libraries {
        opener.scripts = 0;
        for name in DEFAULT_LIBRARIES {
            opener.add(&Input::library(name))?;
        }
    }
    if options.start_files && support.is_none() {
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

    fn add_support(&mut self, name: &str, bytes: &'static [u8]) -> Result<()> {
        if bytes.is_empty() {
            let remedy = "this Halite was built without GCC; install gcc, and then Halite again".to_owned();
            return Err(Error::NotFound { name: format!("the support library for {}", self.options.target), remedy });
        }
        let first = self.opened.files.len();
        self.add(&Input::memory(name, bytes))?;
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
            Source::Library(name)
                if let Some(support) = &self.options.descriptor().support
                    && SupportLibrary::NAMES.iter().any(|own| name == own) =>
            {
                let is_first = !std::mem::replace(&mut self.has_support_library, true);
                return if is_first { self.add_support("Halite's support library", support.archive) } else { Ok(()) };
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
