//! Makes a module of a native executable for `halite run`.
//!
//! An executable says which files it needs, and their contents end up in its memory. So the link may read only the
//! executable, the plugins that the user names, the system's libraries and the grants.

use super::cache::{Cache, Request};
use super::environment::Environment;
use super::loading::Loading;
use anyhow::{Context, Result};
use halite_linker::{Charsets, Input, Linked, Options, link_confined};
use halite_runtime::Config;
use object::LittleEndian;
use object::elf::{ET_REL, FileHeader32};
use object::read::elf::FileHeader;
use std::ffi::OsString;
use std::io::Read;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

#[derive(clap::Args)]
#[group(id = "executable")]
#[command(next_help_heading = "For a native executable")]
pub struct Args {
    /// Link a shared library, or a directory of them, for dlopen
    #[arg(long, value_name = "PATH")]
    pub plugin: Vec<PathBuf>,
    /// Give iconv only these character sets, or `none`
    #[arg(long, value_name = "NAME,...", value_delimiter = ',')]
    charsets: Vec<String>,
    /// Be right even if the program reads its own code through a pointer, at some cost in speed
    #[arg(long)]
    original_addresses: bool,
    /// Keep at most this much in the cache of modules; 0 leaves the cache alone
    #[arg(long, value_name = "SIZE", default_value = "2G", value_parser = crate::values::parse_size)]
    cache_size: u64,
}

/// The first page of a regular file. What is read from a pipe would be lost.
pub fn head(path: &Path) -> Vec<u8> {
    let mut head = Vec::with_capacity(4096);
    if path.is_file() {
        _ = std::fs::File::open(path).and_then(|file| file.take(4096).read_to_end(&mut head));
    }
    head
}

/// The absolute `path`, with no link in it.
fn real(path: &Path) -> Result<PathBuf> {
    path.canonicalize().with_context(|| format!("cannot read {path:?}"))
}

/// The path by which the guest reaches `executable`. It sees each of the `grants` as typed, which may be through a link.
pub fn guest_path<'a>(executable: &Path, grants: impl Iterator<Item = &'a PathBuf>) -> Result<PathBuf> {
    let executable = real(executable)?;
    let through = |grant: &PathBuf| {
        let typed = std::path::absolute(grant).ok().filter(|path| path.iter().all(|part| part != ".."))?;
        Some(PathBuf::from_iter(typed.iter().chain(executable.strip_prefix(real(grant).ok()?).ok()?)))
    };
    Ok(grants.filter_map(through).min_by_key(|path| *path != executable).unwrap_or(executable))
}

/// Whether `head` is that of a linked file for a 32-bit processor.
pub fn is_32_bit(head: &[u8]) -> bool {
    FileHeader32::<LittleEndian>::parse(head).is_ok_and(|header| header.e_type(LittleEndian) != ET_REL)
}

impl Args {
    /// Whether any option is given that has no bearing on a module.
    pub fn are_given(&self) -> bool {
        !self.plugin.is_empty() || !self.charsets.is_empty() || self.original_addresses
    }

    /// Starts to load the module for `executable`, from the cache if it is there. `grants` are real paths.
    pub fn load(
        &self,
        executable: &Path,
        grants: &[PathBuf],
        environment: &Environment,
        config: &Config,
    ) -> Result<Loading> {
        let (executable, options) = (real(executable)?, self.options(environment)?);
        let preloaded = environment.list("LD_PRELOAD", b": ").map(|name| match name.as_bytes().contains(&b'/') {
            true => Input::file(name),
            false => Input::library(OsString::from_vec([b":", name.as_bytes()].concat())),
        });
        let inputs = Vec::from_iter([Input::file(&executable)].into_iter().chain(preloaded));
        let mut readable = halite_linker::library_directories(&options);
        let request = request(&inputs, &options, &readable);
        readable.extend(self.plugin.iter().map(|plugin| real(plugin)).collect::<Result<Vec<_>>>()?);
        readable.extend(grants.iter().cloned().chain([executable]));

        let cache = Cache::of_user(self.cache_size).zip(request);
        if let Some(entry) = cache.as_ref().and_then(|(cache, request)| cache.open(request)) {
            // An entry is nearly always current, and loading a damaged one is as safe as loading any file.
            let loading = Loading::of_file(entry.file.try_clone()?, entry.path.clone(), config)?;
            if entry.is_current(&readable) {
                return Ok(loading);
            }
            _ = loading.finish();
        }
        let (Linked { module, warnings, .. }, evidence) =
            on_own_threads(|| link_confined(&inputs, &options, &readable))??;
        crate::io::warn(warnings);
        if let Some((cache, request)) = cache {
            // A cache that cannot be written only costs time.
            _ = cache.store(&request, &module, &evidence);
        }
        Loading::of_bytes(module, config)
    }

    fn options(&self, environment: &Environment) -> Result<Options> {
        let charsets = match &self.charsets[..] {
            [] if !environment.has_legacy_charset() => Charsets::ForIconv,
            [] => Charsets::All,
            names => Charsets::named(names.iter().cloned()),
        };
        Ok(Options {
            plugins: self.plugin.iter().map(std::path::absolute).collect::<Result<_, _>>()?,
            dependency_directories: environment.list("LD_LIBRARY_PATH", b":;").map(PathBuf::from).collect(),
            charsets,
            original_addresses: self.original_addresses,
            ..Options::default()
        })
    }
}

/// Halite itself goes into a module too, so a module is cached only if its file can be examined.
fn request(inputs: &[Input], options: &Options, directories: &[PathBuf]) -> Option<Request> {
    let halite = Path::new("/proc/self/exe").metadata().ok()?;
    let halite = (halite.dev(), halite.ino(), halite.ctime(), halite.ctime_nsec());
    Some(blake3::hash(format!("{halite:?} {inputs:?} {options:?} {directories:?}").as_bytes()))
}

/// Does `work` on threads that are gone when it returns, since the second wall cannot be put around others.
fn on_own_threads<T: Send>(work: impl FnOnce() -> T + Send) -> Result<T> {
    let mut threads = Vec::new();
    let spawn =
        |thread: rayon::ThreadBuilder| std::thread::Builder::new().spawn(|| thread.run()).map(|it| threads.push(it));
    let result = rayon::ThreadPoolBuilder::new().spawn_handler(spawn).build()?.install(work);
    threads.into_iter().for_each(|thread| _ = thread.join());
    Ok(result)
}
