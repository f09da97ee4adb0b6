//! The calls that open, examine or enter the file that a path names.
//!
//! Each first opens the file with [`Call::look_up`]. The kernel then gets that descriptor, and no path.

use super::lookup::Found;
use super::special::descriptor_named;
use crate::core::memory::{Query, check_access};
use crate::services::PRIVATE_ATTRIBUTE;
use crate::services::call::{Call, Reply, fail, refuse};
use crate::services::state::{Access, DEVICES, Directory, File, GuestPath, host_umask};
use libc::{AT_EMPTY_PATH, AT_FDCWD, AT_SYMLINK_NOFOLLOW};
use rustix::fs::{self, FileType, Mode, OFlags};
use std::ffi::{CString, c_int};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::mem::offset_of;
use std::os::fd::AsFd;

/// The flags of `open` that are passed on. Linux itself ignores any that it does not know.
const OPEN_FLAGS: c_int = libc::O_ACCMODE
    | libc::O_CREAT
    | libc::O_EXCL
    | libc::O_TRUNC
    | libc::O_APPEND
    | libc::O_NONBLOCK
    | libc::O_SYNC
    | libc::O_NOATIME
    | libc::O_TMPFILE
    | libc::O_NOFOLLOW;
pub(super) const EMPTY_PATH: u64 = AT_EMPTY_PATH as u64;
pub(super) const NO_FOLLOW: u64 = AT_SYMLINK_NOFOLLOW as u64;
/// The flags of `stat` and `statx`.
const STATUS_FLAGS: u64 = EMPTY_PATH | NO_FOLLOW | libc::AT_NO_AUTOMOUNT as u64 | libc::AT_STATX_SYNC_TYPE as u64;

pub(super) fn check_flags(flags: u64, known: u64) -> Reply<()> {
    if u64::from(flags as u32) & !known == 0 { Ok(()) } else { fail(libc::EINVAL) }
}

/// The permissions in `mode`, for a file of this `kind`. A guest may not make a program that runs as the host's user.
pub(super) fn permissions(mode: u64, kind: FileType) -> Reply<Mode> {
    match Mode::from_bits_retain(mode as u32 & 0o7777) {
        mode if kind == FileType::Directory || !mode.intersects(Mode::SUID | Mode::SGID) => Ok(mode),
        _ => refuse(libc::EPERM, "a guest cannot set a file's set-user-ID or set-group-ID bit"),
    }
}

impl Call<'_> {
    pub(in crate::services) fn open(&self, fd: u64, path: u64, flags: u64, mode: u64) -> Reply {
        let (path, raw) = (self.path(path)?, flags as c_int);
        let flags = OFlags::from_bits_retain(raw as u32);
        let creates = flags.contains(OFlags::CREATE) || flags.contains(OFlags::TMPFILE);
        let access = match flags.contains(OFlags::PATH) {
            false if flags.contains(OFlags::DIRECT) => {
                return refuse(libc::EINVAL, "a direct transfer could come at any time");
            }
            false => Access {
                flags: OFlags::from_bits_retain((raw & OPEN_FLAGS) as u32) | OFlags::NOCTTY,
                mode: if creates { self.masked(permissions(mode, FileType::RegularFile)?) } else { Mode::empty() },
                changes: creates || flags.intersects(OFlags::ACCMODE | OFlags::TRUNC),
            },
            true => Access::locate(flags & (OFlags::DIRECTORY | OFlags::NOFOLLOW), false),
        };
        let charge = self.charge()?;
        if access.changes {
            // A file must not be made or emptied for a descriptor that the guest cannot have.
            self.find_number(0, None)?;
        }
        let is_missing = || self.locate(fd, &path, 0, false).is_err_and(|failure| failure.errno == libc::ENOENT);
        let needs_mode = self.is_cut_short(access.mode) && (flags.contains(OFlags::TMPFILE) || is_missing());
        let file = match self.look_up(fd, &path, access)? {
            Found::New(file) if fs::fgetxattr(&file, PRIVATE_ATTRIBUTE, &mut [0u8; 0]).is_ok() => {
                return refuse(libc::EACCES, "the file is private to the host");
            }
            Found::New(file) => {
                // A file system without permissions refuses, and has ignored the mode as well.
                let _ = needs_mode.then(|| fs::fchmod(&file, access.mode));
                File::Host(self.keep(file, charge)?)
            }
            found => found.file()?,
        };
        self.install(file, 0, flags.contains(OFlags::CLOEXEC))
    }

    /// A `mode` less the guest's umask. The kernel applies the host's.
    pub(super) fn masked(&self, mode: Mode) -> Mode {
        mode - Mode::from_bits_retain(self.process.mutable.lock().settings.umask.unwrap_or(0))
    }

    /// Whether the host's umask would take away some of a `mode` that the guest's own has left.
    pub(super) fn is_cut_short(&self, mode: Mode) -> bool {
        !mode.is_empty() && self.process.mutable.lock().settings.umask.is_some() && mode.bits() & host_umask(false) != 0
    }

    pub(super) fn umask(&self, mask: u64) -> Reply {
        let old = self.process.mutable.lock().settings.umask.replace(mask as u32 & 0o777);
        Ok(old.unwrap_or_else(|| host_umask(true)).into())
    }

    #[inline(always)]
    pub(super) fn stat(&self, fd: u64, path: u64, buffer: u64, flags: u64) -> Reply {
        check_flags(flags, STATUS_FLAGS)?;
        if self.is_own_descriptor(fd, path, flags)? {
            return self.with_file(fd, |file| self.status(file, buffer));
        }
        let path = self.c_path(path)?;
        self.inspect_name(fd, &path, buffer).unwrap_or_else(|| {
            let inode = buffer.wrapping_add(offset_of!(libc::stat, st_ino) as u64);
            self.examine(fd, path.as_bytes(), flags, inode, |file| self.status(file, buffer))
        })
    }

    /// Has `describe` store the status of `path`. A directory above a grant gets its own number at `inode`, or programs
    /// would take it for the grant.
    fn examine(&self, fd: u64, path: &[u8], flags: u64, inode: u64, describe: impl Fn(&File) -> Reply) -> Reply {
        let (file, above_grant) = self.locate_or_stand_in(fd, path, flags)?;
        let number = |path: GuestPath| BuildHasherDefault::<DefaultHasher>::new().hash_one(path.normal().as_bytes());
        describe(&file)?;
        above_grant.map_or(Ok(0), |path| self.store(inode, &(number(path) >> 2 | 1 << 62)))
    }

    #[inline(always)]
    pub(super) fn status(&self, file: &File, buffer: u64) -> Reply {
        match file {
            File::Host(file) => self.query(Query::Status(file.as_fd()), buffer),
            File::Memory(file) => self.status_in_memory(file, buffer, false),
        }
    }

    pub(super) fn statx(&self, fd: u64, path: u64, flags: u64, mask: u64, buffer: u64) -> Reply {
        check_flags(flags, STATUS_FLAGS)?;
        let inode = buffer.wrapping_add(offset_of!(rustix::fs::Statx, stx_ino) as u64);
        self.examine(fd, &self.path(path)?, flags, inode, |file| match file {
            File::Host(file) => self.query(Query::ExtendedStatus(file.as_fd(), mask as u32), buffer),
            File::Memory(file) => self.status_in_memory(file, buffer, true),
        })
    }

    pub(super) fn file_system(&self, file: &File, buffer: u64) -> Reply {
        match file {
            File::Host(file) => self.query(Query::FileSystem(file.as_fd()), buffer),
            File::Memory(_) => self.describe_memory_files(buffer),
        }
    }

    pub(super) fn access(&self, fd: u64, path: u64, mode: u64, flags: u64) -> Reply {
        check_flags(mode, 7).and(check_flags(flags, EMPTY_PATH | NO_FOLLOW | libc::AT_EACCESS as u64))?;
        let path = self.path(path)?;
        let is_special = descriptor_named(&path).is_some() || DEVICES.iter().any(|name| name.as_bytes() == path);
        let file = match mode as c_int & libc::W_OK != 0 && !is_special {
            false => self.locate_or_stand_in(fd, &path, flags)?.0,
            true => self.locate(fd, &path, flags, true)?.file()?,
        };
        self.check_access(&file, mode as c_int, flags & libc::AT_EACCESS as u64)
    }

    fn check_access(&self, file: &File, mode: c_int, flags: u64) -> Reply {
        match file {
            File::Host(file) => self.kernel(|| check_access(file.as_fd(), mode as u64, flags)),
            File::Memory(file) => Ok(file.files.lock()[file.node].allow(mode).map(|()| 0)?),
        }
    }

    pub(super) fn read_link(&self, fd: u64, path: u64, buffer: u64, size: u64) -> Reply {
        if size as c_int <= 0 {
            return fail(libc::EINVAL);
        }
        let is_own = self.is_own_descriptor(fd, path, EMPTY_PATH)?;
        if !is_own && let Some(reply) = self.read_special_link(&self.path(path)?, buffer, size as u32) {
            return reply;
        }
        let reply = match self.inspect(fd, path, NO_FOLLOW | if is_own { EMPTY_PATH } else { 0 })? {
            File::Host(file) => self.query(Query::Link(file.as_fd(), size as u32), buffer),
            File::Memory(_) => fail(libc::ENOENT),
        };
        // With an empty path, this is how Linux says that the file is not a link.
        reply
            .or_else(|failure| if failure.errno == libc::ENOENT && !is_own { fail(libc::EINVAL) } else { Err(failure) })
    }

    pub(super) fn truncate(&self, path: u64, size: u64) -> Reply {
        let access =
            Access { flags: OFlags::WRONLY | OFlags::NONBLOCK | OFlags::NOCTTY, mode: Mode::empty(), changes: true };
        self.resize(&self.look_up(AT_FDCWD as u64, &self.path(path)?, access)?.file()?, size)
    }

    pub(super) fn current_directory(&self, buffer: u64, size: u64) -> Reply {
        let path = match self.directory(AT_FDCWD as u64)? {
            Directory::Open(File::Host(directory)) => self.true_path(&directory)?,
            Directory::Open(File::Memory(directory)) => self.memory_path(&directory)?,
            Directory::Named(path) => (*path).clone(),
        };
        let path = [path.as_bytes(), b"\0"].concat();
        if size < path.len() as u64 {
            return fail(libc::ERANGE);
        }
        self.store(buffer, &path[..]).map(|_| path.len() as u64)
    }

    pub(super) fn change_directory(&self, fd: u64, path: Option<u64>) -> Reply {
        let found = match (path, path.is_none().then(|| self.file(fd)).transpose()?) {
            (Some(path), _) => self.look_up(fd, &self.path(path)?, Access::locate(OFlags::DIRECTORY, false))?,
            (None, Some(File::Memory(file))) if file.files.lock()[file.node].listing().is_some() => {
                Found::Own(file.into())
            }
            (None, _) => self.look_up(fd, b".", Access::locate(OFlags::DIRECTORY, false))?,
        };
        let directory = match found {
            Found::Outside(path) if self.stand_in(&path).is_some() => Directory::Named(path.into()),
            found => {
                let directory = found.file()?;
                if let File::Host(directory) = &directory {
                    self.check_reserve(&self.grants(), &directory.host)?;
                }
                self.check_access(&directory, libc::X_OK, libc::AT_EACCESS as u64)?;
                Directory::Open(directory)
            }
        };
        let _dropped_after_the_lock = std::mem::replace(&mut self.process.mutable.lock().directory, directory);
        Ok(0)
    }

    pub(super) fn path(&self, pointer: u64) -> Reply<Vec<u8>> {
        self.c_path(pointer).map(CString::into_bytes)
    }

    pub(super) fn c_path(&self, pointer: u64) -> Reply<CString> {
        Ok(self.memory().read_c_string(pointer, libc::PATH_MAX as usize - 1)?)
    }

    /// An open `file`, unless a call `changes` it and it is not the guest's to change.
    pub(super) fn changeable(&self, file: File, changes: bool) -> Reply<File> {
        match &file {
            File::Host(file) if changes && !file.is_writable() => {
                refuse(libc::EPERM, "the file is not in a writable directory")
            }
            _ => Ok(file),
        }
    }

    /// The file that an `at` call names with these `flags`.
    pub(super) fn locate(&self, fd: u64, mut path: &[u8], flags: u64, changes: bool) -> Reply<Found> {
        if path.is_empty() && flags & EMPTY_PATH != 0 {
            if fd as c_int != AT_FDCWD {
                return self.changeable(self.file(fd)?, changes).map(Found::Own);
            }
            path = b".";
        }
        let follow = if flags & NO_FOLLOW == 0 { OFlags::empty() } else { OFlags::NOFOLLOW };
        self.look_up(fd, path, Access::locate(follow, changes))
    }

    /// The file or its stand-in. If that is a grant, the path that it stands for comes with it.
    fn locate_or_stand_in(&self, fd: u64, path: &[u8], flags: u64) -> Reply<(File, Option<GuestPath>)> {
        match self.locate(fd, path, flags, false)? {
            Found::Outside(path) if let Some(stand_in) = self.stand_in(&path) => {
                let above_grant = matches!(stand_in, File::Host(_)).then_some(path);
                Ok((stand_in, above_grant))
            }
            found => Ok((found.file()?, None)),
        }
    }

    /// Whether an `at` call means `fd` itself. This is how glibc's `fstat` arrives.
    #[inline(always)]
    fn is_own_descriptor(&self, fd: u64, path: u64, flags: u64) -> Reply<bool> {
        Ok(flags & EMPTY_PATH != 0 && fd as c_int >= 0 && self.load::<u8>(path)? == 0)
    }

    /// A file whose properties the guest may read.
    pub(super) fn inspect(&self, fd: u64, path: u64, flags: u64) -> Reply<File> {
        Ok(self.locate_or_stand_in(fd, &self.path(path)?, flags)?.0)
    }
}
