//! The directories that a guest is granted.
//!
//! A guest's path is first matched, as text, against the paths of the grants. That only chooses a
//! directory. Confinement is the kernel's: the rest of the path is opened with `RESOLVE_BENEATH`,
//! so no `..`, symbolic link or racing rename can lead out of the directory.

use super::file::{Directory, File};
use super::host_file::{HostFile, Origin};
use super::path::GuestPath;
use crate::core::os::{Errno, Fd};
use crate::error::{Error, Result};
use rustix::fs::{Mode, OFlags, PROC_SUPER_MAGIC, ResolveFlags, fstatfs, openat, openat2};
use std::io;
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

/// The devices that need no grant, because they tell and change nothing that other calls do not.
pub(crate) const DEVICES: [&str; 4] = ["/dev/null", "/dev/zero", "/dev/random", "/dev/urandom"];

/// The directories that a guest is granted. Those of a configuration are opened once for all its instances.
#[derive(Clone)]
pub(crate) struct Grants {
    /// The granted directories with their paths, each before any that holds it.
    pub(in crate::services) directories: Vec<(GuestPath, Arc<HostFile>)>,
    /// Where each really is, and whether it is writable.
    real: Vec<(PathBuf, bool)>,
    pub(super) working_directory: Directory,
    /// Whether the host needs some of the process's descriptors for itself.
    pub(in crate::services) leaves_reserve: bool,
}

impl Grants {
    pub fn none(leaves_reserve: bool) -> Self {
        let working_directory = Directory::Named(Arc::default());
        Self { directories: Vec::new(), real: Vec::new(), working_directory, leaves_reserve }
    }

    /// Opens more `directories`, each of which says whether it is writable.
    pub fn and(mut self, directories: &[(PathBuf, bool)]) -> Result<Self> {
        if directories.is_empty() {
            return Ok(self);
        }
        let host = std::env::current_dir().map_err(Error::system("find the working directory"))?;
        let host = GuestPath::new(host.as_os_str().as_bytes());
        for (path, is_writable) in directories.iter().cloned() {
            self.add_directory(&path, is_writable, &host)?;
        }
        self.directories.sort_by_key(|(path, _)| std::cmp::Reverse(path.as_bytes().len()));
        // The guest learns the host's working directory only if a grant gives it away.
        let is_related = |(path, _): &(GuestPath, _)| path.below(&host).or(host.below(path)).is_some();
        if directories.iter().any(|(path, _)| path.is_relative()) || self.directories.iter().any(is_related) {
            self.working_directory = match self.split(&host) {
                None => Directory::Named(host.into()),
                Some((directory, [])) => Directory::Open(File::Host(directory.clone())),
                Some((directory, rest)) => {
                    let opened =
                        open_beneath(directory, rest, Access::locate(OFlags::DIRECTORY, false), ResolveFlags::empty());
                    let opened = opened.and_then(|opened| self.keep(opened));
                    let origin = Origin { is_writable: directory.is_writable(), path: host };
                    let opened = opened.map_err(Error::system("open the working directory"))?;
                    Directory::Open(File::Host(HostFile::granted(opened.into(), Some(origin))))
                }
            };
        }
        Ok(self)
    }

    /// Copies of the host's standard streams, by their numbers.
    pub fn standard_streams(&self) -> Result<Vec<(u16, Arc<Fd>)>> {
        let streams: [&dyn AsFd; 3] = [&io::stdin(), &io::stdout(), &io::stderr()];
        let copy = |(number, stream)| match rustix::io::fcntl_dupfd_cloexec(stream, 3).and_then(|copy| self.keep(copy))
        {
            Err(Errno::BADF) => None,
            copy => Some(copy.map(|copy| (number, copy.into())).map_err(Error::system("copy a standard stream"))),
        };
        (0..).zip(streams).filter_map(copy).collect()
    }

    /// Whether guests may keep `descriptor` open. They leave the host the top quarter of the process's numbers.
    pub(in crate::services) fn may_keep(&self, descriptor: &Fd) -> bool {
        !self.leaves_reserve || descriptor.is_within(6)
    }

    /// Grants are the host's own choice, so they may take half of what guests leave.
    fn keep(&self, descriptor: impl Into<Fd>) -> Result<Fd, Errno> {
        let descriptor = descriptor.into();
        if !self.leaves_reserve || descriptor.is_within(7) { Ok(descriptor) } else { Err(Errno::MFILE) }
    }

    fn add_directory(&mut self, path: &Path, is_writable: bool, host: &GuestPath) -> Result<()> {
        let refused = |reason: io::Error| Error::Grant { path: path.into(), reason };
        let new = (path.canonicalize().map_err(refused)?, is_writable);
        // Writing through the outer grant would get around the inner one.
        let pairs = self.real.iter().flat_map(|old| [(old, &new), (&new, old)]);
        if let Some((outer, inner)) =
            { pairs }.find(|(outer, inner)| outer.1 && !inner.1 && inner.0.starts_with(&outer.0))
        {
            let reason = io::Error::other(format!("it would be read-only inside the writable {:?}", outer.0));
            return Err(Error::Grant { path: inner.0.clone(), reason });
        }
        let opened = openat(rustix::fs::CWD, path, OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty());
        let opened = opened.and_then(|opened| self.keep(opened)).map_err(|errno| refused(errno.into()))?;
        if !is_in_proc(&opened) {
            let path = host.join(path.as_os_str().as_bytes()).normal();
            self.directories.push((path.clone(), HostFile::granted(opened.into(), Some(Origin { path, is_writable }))));
        }
        self.real.push(new);
        Ok(())
    }

    /// The granted directory that `path` starts with, and the rest of the path.
    pub(in crate::services) fn split<'a>(&self, path: &'a GuestPath) -> Option<(&Arc<HostFile>, &'a [u8])> {
        self.directories.iter().find_map(|(start, directory)| Some((directory, path.below(start)?)))
    }

    /// A stand-in for `path` if it is above a grant, so that walks down to the grant work.
    pub(in crate::services) fn stand_in(&self, path: &GuestPath) -> Option<&Arc<HostFile>> {
        self.directories.iter().find_map(|(start, directory)| start.below(path).map(|_| directory))
    }
}

/// Whether `file` may belong to `/proc`, whose `self/mem` is the host's whole memory.
fn is_in_proc(file: impl AsFd) -> bool {
    fstatfs(file).ok().is_none_or(|system| system.f_type == PROC_SUPER_MAGIC)
}

/// How to open a path.
#[derive(Clone, Copy)]
pub(crate) struct Access {
    pub flags: OFlags,
    pub mode: Mode,
    /// The grant must be writable.
    pub changes: bool,
}

impl Access {
    /// Opens the file only to name it in other calls.
    pub fn locate(flags: OFlags, changes: bool) -> Self {
        Self { flags: OFlags::PATH | flags, mode: Mode::empty(), changes }
    }
}

/// Opens `path` below `directory`, with any further `rules`. An empty one means the directory itself. A path that leaves
/// the directory, or leads into `/proc`, gives `EXDEV`.
pub(crate) fn open_beneath(
    directory: &HostFile,
    path: &[u8],
    access: Access,
    rules: ResolveFlags,
) -> Result<Fd, Errno> {
    let path = if path.is_empty() { b"." } else { path };
    let open = |rules| {
        let rules = rules | ResolveFlags::BENEATH | ResolveFlags::NO_MAGICLINKS;
        let attempts =
            (0..64).map(|_| openat2(directory, path, access.flags | OFlags::CLOEXEC, access.mode, rules).map(Fd::from));
        // This error says that some rename in the system raced with a `..` of the path.
        { attempts }.find(|opened| !matches!(opened, Err(Errno::AGAIN))).unwrap_or(Err(Errno::AGAIN))
    };
    // No `directory` is in /proc, so neither is whatever lies on the same mount.
    match open(rules | ResolveFlags::NO_XDEV) {
        Err(Errno::XDEV) => Some(open(rules)?).filter(|file| !is_in_proc(file)).ok_or(Errno::XDEV),
        opened => opened,
    }
}
