//! The link's view of the file system.
//!
//! An untrusted executable names the libraries that it needs, so a link of one is *confined*: it reads only below
//! certain paths. Such a link also notes all that it learns of files, so that a cache can tell whether
//! it would come out the same again.

use crate::error::{Error, Result};
use crate::input::file::{self, Bytes};
use rustix::fs::{CWD, Mode, OFlags, ResolveFlags};
use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs::Metadata;
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

/// The longest tick of the clock by which the kernel stamps files, and that of file systems which keep only seconds.
const FINE_TICK: Duration = Duration::from_millis(11);
const COARSE_TICK: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct Disk {
    readable: Option<Vec<PathBuf>>,
    read: Mutex<Vec<PathBuf>>,
    /// The state of each path when it was first looked at in each way.
    states: Mutex<BTreeMap<(Look, PathBuf), String>>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
#[repr(u8)]
enum Look {
    /// Only whether there is such a file mattered.
    Presence = b'p',
    Contents = b'c',
}

/// All that a confined link learnt of the file system, in a form that can be stored.
#[derive(Debug, Default)]
pub struct Evidence(pub Vec<u8>);

impl Disk {
    /// `readable` are real paths.
    pub fn confined(readable: &[PathBuf]) -> Self {
        Self { readable: Some(readable.to_vec()), ..Self::default() }
    }

    pub fn is_confined(&self) -> bool {
        self.readable.is_some()
    }

    pub fn is_file(&self, path: &Path) -> bool {
        let is_file = path.is_file();
        self.note(Look::Presence, path, || is_file.to_string());
        is_file
    }

    pub fn read(&self, path: &Path) -> Result<Bytes<'static>> {
        self.read.lock().expect("nothing panics under the lock").push(path.into());
        self.peek(path)
    }

    /// Like [`Self::read`], for a file that may turn out not to be an input.
    pub fn peek(&self, path: &Path) -> Result<Bytes<'static>> {
        // A guest could cut a mapped file short meanwhile. The archives of a confined link are the system's.
        let may_map = self.readable.is_none() || path.extension() == Some("a".as_ref());
        self.open(path).and_then(|file| file::contents(file, may_map)).map_err(|cause| Error::reading(path, cause))
    }

    /// The first bytes of a file, which say what kind it is.
    pub fn head(&self, path: &Path) -> Option<Vec<u8>> {
        let mut head = Vec::new();
        self.open(path).ok()?.take(64).read_to_end(&mut head).ok().map(|_| head)
    }

    /// The entries of a directory, in order.
    pub fn list(&self, directory: &Path) -> Result<Vec<PathBuf>> {
        let list = || -> io::Result<Vec<PathBuf>> {
            let entries = rustix::fs::Dir::new(self.open(directory)?)?;
            let names = entries.map(|entry| Ok(OsStr::from_bytes(entry?.file_name().to_bytes()).to_owned()));
            let mut names = names.collect::<io::Result<Vec<_>>>()?;
            names.retain(|name| name != "." && name != "..");
            names.sort();
            Ok(names.into_iter().map(|name| directory.join(name)).collect())
        };
        list().map_err(|cause| Error::reading(directory, cause))
    }

    fn open(&self, path: &Path) -> io::Result<std::fs::File> {
        // Opening a pipe would wait for its writer.
        let flags = OFlags::RDONLY | OFlags::CLOEXEC | OFlags::NONBLOCK | OFlags::NOCTTY;
        let Some(readable) = &self.readable else { return Ok(rustix::fs::open(path, flags, Mode::empty())?.into()) };
        // The real path has no links, unless someone has put one there since it was checked.
        let open = |real: PathBuf| -> io::Result<_> {
            let file =
                std::fs::File::from(rustix::fs::openat2(CWD, &real, flags, Mode::empty(), ResolveFlags::NO_SYMLINKS)?);
            let metadata = file.metadata()?;
            Ok((file, if settles(&metadata) { state(&real, &metadata) } else { "changing".to_owned() }))
        };
        let opened = permit(path, readable).and_then(open);
        self.note(Look::Contents, path, || opened.as_ref().map(|(_, state)| state.clone()).unwrap_or_default());
        opened.map(|(file, _)| file)
    }

    fn note(&self, look: Look, path: &Path, state: impl FnOnce() -> String) {
        if self.readable.is_some() {
            self.states.lock().expect("nothing panics under the lock").entry((look, path.into())).or_insert_with(state);
        }
    }

    /// Every file that was read as an input.
    pub fn paths(&self) -> Vec<PathBuf> {
        self.read.lock().expect("nothing panics under the lock").clone()
    }

    pub fn evidence(&self) -> Evidence {
        let states = self.states.lock().expect("nothing panics under the lock");
        let record = |((look, path), state): (&(Look, PathBuf), &String)| {
            [&[*look as u8], path.as_os_str().as_bytes(), b"\0", state.as_bytes(), b"\0"].concat()
        };
        Evidence(states.iter().flat_map(record).collect())
    }
}

impl Evidence {
    /// Whether a link that is confined to `readable` would be allowed to read the same files, and find all as it was.
    pub fn holds(&self, readable: &[PathBuf]) -> bool {
        let fields = Vec::from_iter(self.0.split(|&byte| byte == 0));
        fields.as_chunks().0.iter().all(|[subject, then]| {
            let Some((&look, path)) = subject.split_first() else { return false };
            let path = Path::new(OsStr::from_bytes(path));
            let now = match look == Look::Presence as u8 {
                true => path.is_file().to_string(),
                false => {
                    permit(path, readable).and_then(|real| Ok(state(&real, &real.metadata()?))).unwrap_or_default()
                }
            };
            now.as_bytes() == *then
        })
    }
}

/// The real path of a file, if that is below one of `readable`.
fn permit(path: &Path, readable: &[PathBuf]) -> io::Result<PathBuf> {
    let real = path.canonicalize()?;
    // No grant includes `/proc`.
    if real.starts_with("/proc") || !readable.iter().any(|root| real.starts_with(root)) {
        let directory = crate::error::printable_path(real.parent().unwrap_or(&real));
        let problem = format!("it is outside the system's libraries and the grants; add `--dir-ro {directory}`");
        return Err(io::Error::new(io::ErrorKind::PermissionDenied, problem));
    }
    Ok(real)
}

/// No program can set a file's change time, so this differs after any change.
fn state(real: &Path, file: &Metadata) -> String {
    format!("{real:?} {:?}", (file.dev(), file.ino(), file.len(), file.ctime(), file.ctime_nsec()))
}

/// Waits, if that is brief, until another change to a file would get another change time. Returns whether it would.
fn settles(file: &Metadata) -> bool {
    let changed = UNIX_EPOCH + Duration::new(file.ctime().max(0) as u64, file.ctime_nsec() as u32);
    let age = SystemTime::now().duration_since(changed).unwrap_or(Duration::MAX);
    if file.ctime_nsec() == 0 {
        return age > COARSE_TICK;
    }
    if age < FINE_TICK {
        std::thread::sleep(FINE_TICK - age);
    }
    true
}
