//! The calls that take paths.
//!
//! Each first opens the file, or its directory, with [`Call::look_up`]. The kernel then gets that
//! descriptor and either no path or one last component, which it does not follow.

use super::lookup::Found;
use super::time::{Timespec, to_rustix};
use crate::core::memory::{Query, check_access};
use crate::services::call::{Call, Reply, fail, refuse};
use crate::services::state::{Access, Directory, OpenFile};
use libc::{AT_EMPTY_PATH, AT_FDCWD, AT_SYMLINK_NOFOLLOW};
use rustix::fs::{self, AtFlags, Mode, OFlags, RenameFlags, Timestamps};
use std::ffi::{CString, c_int};
use std::os::fd::AsFd;
use std::sync::Arc;

/// The flags of `open` that are passed on. Signals and direct transfers are not among them.
const OPEN_FLAGS: c_int = libc::O_ACCMODE
    | libc::O_CREAT
    | libc::O_EXCL
    | libc::O_TRUNC
    | libc::O_APPEND
    | libc::O_NONBLOCK
    | libc::O_SYNC
    | libc::O_TMPFILE
    | libc::O_NOFOLLOW;
/// The permissions that a guest may set: neither set-user-ID nor set-group-ID.
const PERMISSIONS: u32 = 0o1777;
const EMPTY_PATH: u64 = AT_EMPTY_PATH as u64;

/// A writable directory, and a name in it.
type Entry = (Arc<OpenFile>, Vec<u8>);

impl Call<'_> {
    pub(in crate::services) fn open(&self, fd: u64, path: u64, flags: u64, mode: u64) -> Reply {
        let (path, raw) = (self.path(path)?, flags as c_int);
        let flags = OFlags::from_bits_retain(raw as u32);
        let creates = flags.contains(OFlags::CREATE) || flags.contains(OFlags::TMPFILE);
        let access = match flags.contains(OFlags::PATH) {
            false => Access {
                flags: OFlags::from_bits_retain((raw & OPEN_FLAGS) as u32) | OFlags::NOCTTY,
                mode: if creates { self.creation_mode(mode) } else { Mode::empty() },
                changes: creates || flags.intersects(OFlags::ACCMODE | OFlags::TRUNC),
            },
            true => Access::locate(flags & (OFlags::DIRECTORY | OFlags::NOFOLLOW), false),
        };
        let charge = self.charge()?;
        let file = match self.look_up(fd, &path, access)? {
            Found::New(file) => self.keep(file, charge)?,
            found => found.file()?,
        };
        self.install(file, 0, flags.contains(OFlags::CLOEXEC))
    }

    #[inline(always)]
    pub(super) fn stat(&self, fd: u64, path: u64, buffer: u64, flags: u64) -> Reply {
        if self.is_own_descriptor(fd, path, flags)? {
            return self.with_file(fd, |file| self.query(Query::Status(file.as_fd()), buffer));
        }
        let path = self.c_path(path)?;
        self.inspect_name(fd, &path, buffer).unwrap_or_else(|| {
            self.query(Query::Status(self.locate_or_stand_in(fd, path.as_bytes(), flags)?.as_fd()), buffer)
        })
    }

    pub(super) fn statx(&self, fd: u64, path: u64, flags: u64, mask: u64, buffer: u64) -> Reply {
        self.query(Query::ExtendedStatus(self.inspect(fd, path, flags)?.as_fd(), mask as u32), buffer)
    }

    pub(super) fn statfs(&self, path: u64, buffer: u64) -> Reply {
        self.query(Query::FileSystem(self.inspect(AT_FDCWD as u64, path, 0)?.as_fd()), buffer)
    }

    pub(super) fn access(&self, fd: u64, path: u64, mode: u64, flags: u64) -> Reply {
        let file = match mode as c_int & libc::W_OK {
            0 => self.inspect(fd, path, flags)?,
            _ => self.locate(fd, &self.path(path)?, flags, true)?.file()?,
        };
        self.kernel(|| check_access(file.as_fd(), mode, flags & libc::AT_EACCESS as u64))
    }

    pub(super) fn read_link(&self, fd: u64, path: u64, buffer: u64, size: u64) -> Reply {
        let file = self.inspect(fd, path, AT_SYMLINK_NOFOLLOW as u64)?;
        match self.query(Query::Link(file.as_fd(), size as u32), buffer) {
            // With an empty path, this is how Linux says that the file is not a link.
            Err(failure) if failure.errno == libc::ENOENT => fail(libc::EINVAL),
            reply => reply,
        }
    }

    pub(super) fn make_directory(&self, fd: u64, path: u64, mode: u64) -> Reply {
        let (directory, name) = self.entry(fd, path).or_else(|failure| {
            // `mkdir -p` goes through the grant itself and the directories above it.
            self.inspect(fd, path, 0).map_err(|_| failure)?;
            fail(libc::EEXIST)
        })?;
        self.command(|| fs::mkdirat(&directory, &name, self.creation_mode(mode)))
    }

    pub(in crate::services) fn unlink(&self, fd: u64, path: u64, flags: u64) -> Reply {
        let (directory, name) = self.entry(fd, path)?;
        self.command(|| fs::unlinkat(&directory, &name, AtFlags::from_bits_retain(flags as u32)))
    }

    pub(super) fn rename(&self, old: [u64; 2], new: [u64; 2], flags: u64) -> Reply {
        let flags = RenameFlags::from_bits_retain(flags as u32);
        if !(RenameFlags::NOREPLACE | RenameFlags::EXCHANGE).contains(flags) {
            return fail(libc::EINVAL);
        }
        let (old, new) = (self.entry(old[0], old[1])?, self.entry(new[0], new[1])?);
        self.command(|| fs::renameat_with(&old.0, &old.1, &new.0, &new.1, flags))
    }

    /// The old name must be writable too, or the new one would give a way to change the file.
    pub(super) fn link(&self, old: [u64; 2], new: [u64; 2], flags: u64) -> Reply {
        let (old, new) = (self.entry(old[0], old[1])?, self.entry(new[0], new[1])?);
        if flags as u32 != 0 || old.1.ends_with(b"/") {
            return refuse(libc::EPERM, "a hard link may not follow a symbolic one");
        }
        self.command(|| fs::linkat(&old.0, &old.1, &new.0, &new.1, AtFlags::empty()))
    }

    pub(super) fn symlink(&self, target: u64, fd: u64, path: u64) -> Reply {
        let target = self.c_path(target)?;
        if target.as_bytes().starts_with(b"/") {
            return refuse(libc::EPERM, "a guest cannot make or follow absolute links");
        }
        let (directory, name) = self.entry(fd, path)?;
        self.command(|| fs::symlinkat(&target, &directory, &name))
    }

    pub(super) fn truncate(&self, path: u64, size: u64) -> Reply {
        let access =
            Access { flags: OFlags::WRONLY | OFlags::NONBLOCK | OFlags::NOCTTY, mode: Mode::empty(), changes: true };
        let file = self.look_up(AT_FDCWD as u64, &self.path(path)?, access)?.file()?;
        self.resize(&file, |file| fs::ftruncate(file, size))
    }

    pub(super) fn change_mode(&self, fd: u64, path: Option<u64>, mode: u64) -> Reply {
        let mode = Mode::from_bits_retain(mode as u32 & PERMISSIONS);
        let Some(path) = path else {
            let file = self.locate(fd, b"", EMPTY_PATH, true)?.file()?;
            return self.command(|| fs::fchmod(&file, mode));
        };
        // Before Linux 6.6, this is the only way to change a file that is merely located.
        let file = self.locate(fd, &self.path(path)?, 0, true)?.file()?;
        self.command(|| fs::chmodat(fs::CWD, file.alias(), mode, AtFlags::empty()))
    }

    pub(super) fn change_times(&self, fd: u64, path: u64, times: u64, flags: u64) -> Reply {
        let file = match path {
            0 => self.locate(fd, b"", EMPTY_PATH, true)?.file()?,
            _ => self.locate(fd, &self.path(path)?, flags, true)?.file()?,
        };
        let times = self.load_optional::<[Timespec; 2]>(times)?.unwrap_or([[0, libc::UTIME_NOW]; 2]);
        let [last_access, last_modification] = times.map(to_rustix);
        self.command(|| fs::utimensat(&file, c"", &Timestamps { last_access, last_modification }, AtFlags::EMPTY_PATH))
    }

    pub(super) fn current_directory(&self, buffer: u64, size: u64) -> Reply {
        let path = match self.directory(AT_FDCWD as u64)? {
            Directory::Open(directory) => [self.true_path(&directory)?.as_bytes(), b"\0"].concat(),
            Directory::Named(path) => [path.as_bytes(), b"\0"].concat(),
        };
        if size < path.len() as u64 {
            return fail(libc::ERANGE);
        }
        self.store(buffer, &path[..]).map(|_| path.len() as u64)
    }

    pub(super) fn change_directory(&self, fd: u64, path: Option<u64>) -> Reply {
        let path = path.map_or(Ok(b".".into()), |path| self.path(path))?;
        let directory = match self.look_up(fd, &path, Access::locate(OFlags::DIRECTORY, false))? {
            Found::Outside(path) if self.policy().grants.stand_in(&path).is_some() => Directory::Named(path.into()),
            Found::Own(_) => return fail(libc::ENOTDIR),
            found => {
                let directory = found.file()?;
                self.check_reserve(&directory.host)?;
                self.kernel(|| check_access(directory.as_fd(), libc::X_OK as u64, libc::AT_EACCESS as u64))?;
                Directory::Open(directory)
            }
        };
        let _dropped_after_the_lock = std::mem::replace(&mut self.process.mutable.lock().state.directory, directory);
        Ok(0)
    }

    /// The host's mask applies as well, so a guest can only make its files more private.
    pub(super) fn umask(&self, mask: u64) -> Reply {
        Ok(std::mem::replace(&mut self.process.mutable.lock().state.umask, mask as u32 & 0o777).into())
    }

    fn creation_mode(&self, mode: u64) -> Mode {
        Mode::from_bits_retain(mode as u32 & PERMISSIONS & !self.process.mutable.lock().state.umask)
    }

    fn path(&self, pointer: u64) -> Reply<Vec<u8>> {
        self.c_path(pointer).map(CString::into_bytes)
    }

    fn c_path(&self, pointer: u64) -> Reply<CString> {
        Ok(self.memory().read_c_string(pointer, libc::PATH_MAX as usize - 1)?)
    }

    /// The file that an `at` call names with these `flags`.
    fn locate(&self, fd: u64, mut path: &[u8], flags: u64, changes: bool) -> Reply<Found> {
        if path.is_empty() && flags & EMPTY_PATH != 0 {
            if fd as c_int != AT_FDCWD {
                let file = self.file(fd)?;
                return match !changes || file.is_writable() {
                    true => Ok(Found::Own(file)),
                    false => refuse(libc::EPERM, "the file is not in a writable directory"),
                };
            }
            path = b".";
        }
        let follow = if flags as c_int & AT_SYMLINK_NOFOLLOW == 0 { OFlags::empty() } else { OFlags::NOFOLLOW };
        self.look_up(fd, path, Access::locate(follow, changes))
    }

    fn locate_or_stand_in(&self, fd: u64, path: &[u8], flags: u64) -> Reply<Arc<OpenFile>> {
        match self.locate(fd, path, flags, false)? {
            Found::Outside(path) if let Some(stand_in) = self.policy().grants.stand_in(&path) => Ok(stand_in.clone()),
            found => found.file(),
        }
    }

    /// Whether an `at` call means `fd` itself. This is how glibc's `fstat` arrives.
    #[inline(always)]
    fn is_own_descriptor(&self, fd: u64, path: u64, flags: u64) -> Reply<bool> {
        Ok(flags & EMPTY_PATH != 0 && fd as c_int >= 0 && self.load::<u8>(path)? == 0)
    }

    /// A file whose properties the guest may read.
    fn inspect(&self, fd: u64, path: u64, flags: u64) -> Reply<Arc<OpenFile>> {
        self.locate_or_stand_in(fd, &self.path(path)?, flags)
    }

    /// The last component of a path, with its directory.
    fn entry(&self, fd: u64, path: u64) -> Reply<Entry> {
        let path = self.path(path)?;
        let Some(last) = path.iter().rposition(|&byte| byte != b'/') else {
            return fail(if path.is_empty() { libc::ENOENT } else { libc::EBUSY });
        };
        let slash = path[..last].iter().rposition(|&byte| byte == b'/');
        let (parent, name) = slash.map_or((&b"."[..], &path[..]), |at| path.split_at(at + 1));
        Ok((self.look_up(fd, parent, Access::locate(OFlags::DIRECTORY, true))?.file()?, name.into()))
    }
}
