//! The directories and descriptors that a guest is granted, and the lookup of its paths.
//!
//! A guest's path is first matched, as text, against the paths of the grants. That only chooses a
//! directory. Confinement is the kernel's: the rest of the path is opened with `RESOLVE_BENEATH`,
//! so no `..`, symbolic link or racing rename can lead out of the directory.

use super::descriptors::{Descriptor, OpenFile, Table, entry};
use super::path::GuestPath;
use super::{Call, Reply, fail, refuse};
use crate::sys::{self, address_of, address_of_mut};
use crate::{Config, Error, Result};
use std::ffi::{CStr, c_int};
use std::io;
use std::mem::offset_of;
use std::os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

/// Why a path outside every grant does not exist.
pub(super) const NOT_GRANTED: &str = "no granted directory holds this path";

/// The devices that need no grant, because they tell and change nothing that other calls do not.
pub(crate) const DEVICES: [&CStr; 4] = [c"/dev/null", c"/dev/zero", c"/dev/random", c"/dev/urandom"];

/// `struct stat`.
type Stat = [u32; size_of::<libc::stat>() / 4];

/// Where the guest found a file.
#[derive(Clone, PartialEq)]
pub(super) struct Origin {
    /// The absolute path, as the guest sees it.
    pub path: GuestPath,
    pub is_writable: bool,
}

/// What a configuration grants, opened once for all its instances.
pub(crate) struct Grants {
    /// The granted directories, each before any that holds it.
    directories: Vec<(Arc<OpenFile>, Origin)>,
    pub(super) descriptors: Table,
    pub(super) working_directory: Arc<GuestPath>,
}

impl Grants {
    pub fn open(config: &Config) -> Result<Self> {
        let mut descriptors = Table::new();
        let mut grant = |number: usize, host: Arc<OwnedFd>| {
            *entry(&mut descriptors, number) = Some(Descriptor {
                file: Arc::new(OpenFile { host, origin: None, is_granted: true }),
                close_on_exec: false,
            });
        };
        if config.inherits_stdio {
            let streams: [&dyn AsFd; 3] = [&io::stdin(), &io::stdout(), &io::stderr()];
            for (number, stream) in streams.into_iter().enumerate() {
                match stream.as_fd().try_clone_to_owned() {
                    Ok(copy) => grant(number, Arc::new(copy)),
                    Err(error) if error.raw_os_error() == Some(libc::EBADF) => {}
                    Err(error) => return Err(Error::system("copy a standard stream")(error)),
                }
            }
        }
        for (&number, descriptor) in &config.descriptors {
            grant(number.into(), descriptor.clone());
        }

        // The guest learns the host's working directory only if a grant gives it away.
        let mut working_directory = GuestPath::default();
        let mut directories = Vec::new();
        if !config.directories.is_empty() {
            let host = std::env::current_dir().map_err(Error::system("find the working directory"))?;
            let host = GuestPath::new(host.as_os_str().as_bytes());
            directories = open_directories(&config.directories, &host)?;
            let is_related =
                |(_, origin): &(_, Origin)| origin.path.below(&host).or(host.below(&origin.path)).is_some();
            let has_relative = config.directories.iter().any(|(path, _)| path.is_relative());
            if has_relative || directories.iter().any(is_related) {
                working_directory = host;
            }
        }
        Ok(Self { directories, descriptors, working_directory: working_directory.into() })
    }

    /// The granted directory that `path` starts with, and the rest of the path.
    fn split<'a>(&self, path: &'a GuestPath) -> Option<(&Arc<OpenFile>, bool, &'a [u8])> {
        self.directories.iter().find_map(|(directory, origin)| {
            let rest = path.below(&origin.path)?;
            Some((directory, origin.is_writable, rest))
        })
    }

    /// The granted directory that `path` is directly in. `/dev` has names that are not its own.
    fn holder(&self, path: &GuestPath) -> Option<&Arc<OpenFile>> {
        let (directory, _, rest) = self.split(path)?;
        (!rest.is_empty() && !rest.contains(&b'/') && !path.as_bytes().starts_with(b"/dev/")).then_some(directory)
    }

    /// A stand-in for `path` if it is above a grant, so that walks down to the grant work.
    pub(super) fn stand_in(&self, path: GuestPath) -> Option<Arc<OpenFile>> {
        let path = path.normal();
        let below = (self.directories.iter()).find(|(_, origin)| origin.path.below(&path).is_some());
        below.map(|(directory, _)| directory.clone())
    }
}

fn open_directories(wanted: &[(PathBuf, bool)], working_directory: &GuestPath) -> Result<Vec<(Arc<OpenFile>, Origin)>> {
    let open = |path: &Path, is_writable: bool| {
        // Writing through the outer grant would get around the inner one.
        let real = path.canonicalize()?;
        let holds = |outer: &Path| outer.canonicalize().is_ok_and(|outer| real.starts_with(outer));
        let outer = (wanted.iter()).find(|(outer, writable)| !is_writable && *writable && holds(outer));
        if let Some((outer, _)) = outer {
            let reason = format!("it would be read-only inside the writable {outer:?}");
            return Err(io::Error::other(reason));
        }
        let flags = libc::O_PATH | libc::O_DIRECTORY;
        let file = (std::fs::File::options().read(true).custom_flags(flags)).open(path)?;
        let (host, path) = (Arc::new(file.into()), working_directory.join(path.as_os_str().as_bytes()).normal());
        Ok((Arc::new(OpenFile { host, origin: None, is_granted: true }), Origin { path, is_writable }))
    };
    let mut directories = Vec::new();
    for (path, is_writable) in wanted.iter().cloned() {
        directories.push(open(&path, is_writable).map_err(|reason| Error::Grant { path, reason })?);
    }
    directories.retain(|(directory, _)| !is_in_proc(directory.raw()));
    directories.sort_by_key(|(_, origin)| std::cmp::Reverse(origin.path.as_bytes().len()));
    Ok(directories)
}

/// Whether the host's descriptor may belong to `/proc`, whose `self/mem` is the host's whole memory.
fn is_in_proc(raw: u64) -> bool {
    let mut system = [0_i64; size_of::<libc::statfs>() / 8];
    // SAFETY: `system` has the size of the structure, which starts with the type.
    let result = unsafe { sys::syscall(libc::SYS_fstatfs, [raw, address_of_mut(&mut system)]) };
    result.is_err() || system[0] == libc::PROC_SUPER_MAGIC
}

/// How to open a path.
#[derive(Clone, Copy)]
pub(super) struct Access {
    pub flags: c_int,
    pub mode: u64,
    /// The grant must be writable.
    pub changes: bool,
}

impl Access {
    /// Opens the file only to name it in other calls.
    pub fn locate(flags: c_int, changes: bool) -> Self {
        Self { flags: libc::O_PATH | flags, mode: 0, changes }
    }
}

impl Call<'_> {
    /// The absolute form of `path`, which is relative to the guest's descriptor `fd`.
    pub(super) fn absolute(&self, fd: u64, path: &[u8]) -> Reply<GuestPath> {
        if path.starts_with(b"/") {
            Ok(GuestPath::new(path))
        } else if fd as c_int == libc::AT_FDCWD {
            // SAFETY: the state is this sandbox's, and no caller has it locked.
            Ok(unsafe { self.sandbox.process.state.peek(self.thread, |state| state.directory.join(path)) })
        } else if let Some(origin) = &self.file(fd)?.origin {
            Ok(origin.path.join(path))
        } else {
            fail(libc::ENOTDIR)
        }
    }

    /// Opens `path`, which is relative to the guest's descriptor `fd`, inside a grant.
    pub(super) fn resolve(&self, fd: u64, path: &[u8], access: Access) -> Reply<Arc<OpenFile>> {
        if path.is_empty() {
            return fail(libc::ENOENT);
        }
        let absolute = self.absolute(fd, path)?;
        let shorter = absolute.without_parents();
        let normal = shorter.as_ref().unwrap_or(&absolute).as_bytes();
        if normal.len() >= libc::PATH_MAX as usize {
            return fail(libc::ENAMETOOLONG);
        }
        if let Some(device) = self.open_device(normal, access) {
            return device;
        }

        // An open directory stays usable wherever it is moved.
        let opened = (path[0] != b'/' && fd as c_int != libc::AT_FDCWD).then(|| self.file(fd)).transpose()?;
        let opened = opened.as_ref().map(|file| (file, file.origin.as_ref().is_some_and(|o| o.is_writable), path));
        // `..` may lead from one grant into another, or back into the same one.
        let granted = [&absolute].into_iter().chain(&shorter).filter_map(|path| self.sandbox.setup.grants.split(path));
        // An absolute path has lost the endings that demand a directory.
        let is_directory = path.ends_with(b"/") || path.ends_with(b"/.");

        let mut reply = refuse(libc::ENOENT, NOT_GRANTED);
        for (directory, is_writable, rest) in opened.into_iter().chain(granted) {
            if access.changes && !is_writable {
                reply = refuse(libc::EROFS, "the directory is granted for reading only");
                continue;
            }
            let ending: &[u8] = match rest {
                [] => b".\0",
                _ if is_directory => b"/\0",
                _ => b"\0",
            };
            let rest = [rest, ending].concat();
            reply = self.open_beneath(directory, &rest, access).map(|host| (host, is_writable));
            // Only the sandbox's own refusals leave other ways to try.
            if !matches!(reply, Err(failure) if failure.reason.is_some()) {
                break;
            }
        }
        let (host, is_writable) = reply?;
        Ok(OpenFile::new(host, Some(Origin { path: shorter.unwrap_or(absolute), is_writable })))
    }

    /// Opens `path` if it is one of [`DEVICES`] or names a standard stream, whatever the grants.
    fn open_device(&self, path: &[u8], access: Access) -> Option<Reply<Arc<OpenFile>>> {
        if access.changes && access.flags & libc::O_PATH != 0 {
            return None;
        }
        if let Some(number) = [&b"/dev/stdin"[..], b"/dev/stdout", b"/dev/stderr"].iter().position(|&name| name == path)
        {
            return Some(self.file(number as u64));
        }
        let device = DEVICES.into_iter().find(|device| device.to_bytes() == path)?;
        let flags = access.flags & (libc::O_ACCMODE | libc::O_NONBLOCK | libc::O_DIRECTORY) | libc::O_CLOEXEC;
        let arguments = [libc::AT_FDCWD as u64, address_of(device), flags as u64];
        // SAFETY: the path is a constant, and the descriptor is new.
        Some(unsafe { self.kernel(libc::SYS_openat, arguments).map(|raw| OpenFile::adopt(raw)) })
    }

    fn open_beneath(&self, directory: &OpenFile, path: &[u8], access: Access) -> Reply<OwnedFd> {
        let path = CStr::from_bytes_with_nul(path).or(fail(libc::EINVAL))?;
        let flags = (access.flags | libc::O_CLOEXEC) as u64;
        // No `directory` is in /proc, so neither is whatever lies on the same mount.
        let (mut same_mount, mut attempts) = (libc::RESOLVE_NO_XDEV, 0..64);
        let file = loop {
            let how = [flags, access.mode, libc::RESOLVE_BENEATH | libc::RESOLVE_NO_MAGICLINKS | same_mount];
            let arguments = [directory.raw(), address_of(path), address_of(&how), size_of_val(&how) as u64];
            // SAFETY: the path and the options are copies.
            match unsafe { self.kernel(libc::SYS_openat2, arguments) } {
                // SAFETY: the descriptor is new.
                Ok(raw) => break unsafe { OwnedFd::from_raw_fd(raw as c_int) },
                Err(failure) => match failure.errno {
                    // Some rename in the system raced with a `..` of the path.
                    libc::EAGAIN if attempts.next().is_some() => {}
                    libc::EXDEV if same_mount != 0 => same_mount = 0,
                    libc::EXDEV => return refuse(libc::EACCES, "the path leaves its granted directory"),
                    _ => return Err(failure),
                },
            }
        };
        if same_mount == 0 && is_in_proc(file.as_raw_fd() as u64) {
            refuse(libc::EACCES, "/proc is never granted")
        } else {
            Ok(file)
        }
    }

    /// The properties of `path`, if it is a plain name in an open or granted directory and not a
    /// link. Such a name leads nowhere else, so it need not be opened first.
    #[inline(always)]
    pub(super) fn inspect_name(&self, fd: u64, path: &CStr) -> Option<Reply<Stat>> {
        let bytes = path.to_bytes();
        let (parent, name) =
            path.to_bytes_with_nul().split_at(bytes.iter().rposition(|&b| b == b'/').map_or(0, |at| at + 1));
        let is_below_descriptor = fd as c_int != libc::AT_FDCWD && !bytes.starts_with(b"/");
        if matches!(name, b"\0" | b".\0" | b"..\0") || (is_below_descriptor && !parent.is_empty()) {
            return None;
        }
        let opened = is_below_descriptor.then(|| self.file(fd)).transpose().ok()?;
        let directory = match &opened {
            Some(directory) => directory.origin.as_ref().map(|_| directory)?,
            None => self.sandbox.setup.grants.holder(&self.absolute(fd, bytes).ok()?)?,
        };
        let mut status: Stat = [0; _];
        let arguments =
            [directory.raw(), address_of(name), address_of_mut(&mut status), libc::AT_SYMLINK_NOFOLLOW as u64];
        // SAFETY: the name is a copy, and `status` has the size of the structure.
        let reply = unsafe { self.kernel(libc::SYS_newfstatat, arguments) }.map(|_| status);
        (status[offset_of!(libc::stat, st_mode) / 4] & libc::S_IFMT != libc::S_IFLNK).then_some(reply)
    }
}
