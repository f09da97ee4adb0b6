//! The calls that take paths.
//!
//! Each first opens the file, or its directory, with [`Call::resolve`]. The kernel then gets that
//! descriptor and either no path or one last component, which it does not follow.

use super::descriptors::OpenFile;
use super::grants::{Access, NOT_GRANTED};
use super::time::Timespec;
use super::{Call, Reply, fail, refuse};
use crate::Ptr;
use crate::sys::address_of;
use libc::{AT_EMPTY_PATH, AT_SYMLINK_NOFOLLOW, O_CREAT, O_DIRECTORY, O_NOFOLLOW, O_PATH};
use std::ffi::{CString, c_int};
use std::sync::Arc;

/// The flags of `open` that are passed on. Signals and direct transfers are not among them.
const OPEN_FLAGS: c_int = libc::O_ACCMODE
    | O_CREAT
    | libc::O_EXCL
    | libc::O_TRUNC
    | libc::O_APPEND
    | libc::O_NONBLOCK
    | libc::O_SYNC
    | libc::O_TMPFILE
    | O_NOFOLLOW;
/// The permissions that a guest may set: neither set-user-ID nor set-group-ID.
const PERMISSIONS: u64 = 0o1777;
const EMPTY_PATH: u64 = AT_EMPTY_PATH as u64;

/// A name in a writable directory.
struct Entry {
    directory: Arc<OpenFile>,
    name: CString,
}

impl Entry {
    fn arguments(&self) -> [u64; 2] {
        [self.directory.raw(), address_of(&*self.name)]
    }
}

impl Call<'_> {
    pub(super) fn open(&self, fd: u64, path: u64, flags: u64, mode: u64) -> Reply {
        let (path, flags) = (self.path(path)?, flags as c_int);
        let creates = flags & O_CREAT != 0 || flags & libc::O_TMPFILE == libc::O_TMPFILE;
        let access = match flags & O_PATH {
            0 => Access {
                flags: flags & OPEN_FLAGS | libc::O_NOCTTY,
                mode: if creates { self.creation_mode(mode) } else { 0 },
                changes: creates || flags & (libc::O_ACCMODE | libc::O_TRUNC) != 0,
            },
            _ => Access::locate(flags & (O_DIRECTORY | O_NOFOLLOW), false),
        };
        let file = self.resolve(fd, &path, access)?;
        self.install(file, 0, flags & libc::O_CLOEXEC != 0)
    }

    #[inline(always)]
    pub(super) fn stat(&self, fd: u64, path: u64, buffer: u64, flags: u64) -> Reply {
        match self.is_own_descriptor(fd, path, flags)? {
            true => self.describe_descriptor::<libc::stat>(libc::SYS_fstat, fd, buffer),
            false => self.stat_path(fd, path, buffer, flags),
        }
    }

    #[inline(always)]
    fn stat_path(&self, fd: u64, path: u64, buffer: u64, flags: u64) -> Reply {
        let path = self.c_path(path)?;
        if let Some(status) = self.inspect_name(fd, &path) {
            return self.store(buffer, &status?);
        }
        let (file, buffer) = (self.locate_or_stand_in(fd, path.as_bytes(), flags)?, self.place::<libc::stat>(buffer)?);
        // SAFETY: the file is granted and the buffer is bounded.
        unsafe { self.kernel(libc::SYS_fstat, [file.raw(), buffer]) }
    }

    pub(super) fn statx(&self, fd: u64, path: u64, flags: u64, mask: u64, buffer: u64) -> Reply {
        let (file, buffer) = (self.inspect(fd, path, flags)?, self.place::<libc::statx>(buffer)?);
        let arguments = [file.raw(), address_of(c""), EMPTY_PATH, mask, buffer];
        // SAFETY: as in `stat_path`.
        unsafe { self.kernel(libc::SYS_statx, arguments) }
    }

    pub(super) fn statfs(&self, path: u64, buffer: u64) -> Reply {
        let file = self.inspect(libc::AT_FDCWD as u64, path, 0)?;
        // SAFETY: as in `stat_path`.
        unsafe { self.kernel(libc::SYS_fstatfs, [file.raw(), self.place::<libc::statfs>(buffer)?]) }
    }

    pub(super) fn access(&self, fd: u64, path: u64, mode: u64, flags: u64) -> Reply {
        let file = match mode as c_int & libc::W_OK {
            0 => self.inspect(fd, path, flags)?,
            _ => self.locate(fd, &self.path(path)?, flags, true)?,
        };
        let flags = flags & libc::AT_EACCESS as u64 | EMPTY_PATH;
        // SAFETY: the file is granted.
        unsafe { self.kernel(libc::SYS_faccessat2, [file.raw(), address_of(c""), mode, flags]) }
    }

    pub(super) fn read_link(&self, fd: u64, path: u64, buffer: u64, size: u64) -> Reply {
        let file = self.inspect(fd, path, AT_SYMLINK_NOFOLLOW as u64)?;
        let size = (size as u32).into();
        let arguments = [file.raw(), address_of(c""), self.buffer(buffer, size)?, size];
        // SAFETY: as in `stat_path`.
        match unsafe { self.kernel(libc::SYS_readlinkat, arguments) } {
            // With an empty path, this is how Linux says that the file is not a link.
            Err(failure) if failure.errno == libc::ENOENT => fail(libc::EINVAL),
            reply => reply,
        }
    }

    pub(super) fn make_directory(&self, fd: u64, path: u64, mode: u64) -> Reply {
        let entry = self.entry(fd, path).or_else(|failure| {
            // `mkdir -p` goes through the grant itself and the directories above it.
            self.inspect(fd, path, 0).map_err(|_| failure)?;
            fail(libc::EEXIST)
        })?;
        let [directory, name] = entry.arguments();
        // SAFETY: the entry is in a writable grant.
        unsafe { self.kernel(libc::SYS_mkdirat, [directory, name, self.creation_mode(mode)]) }
    }

    pub(super) fn unlink(&self, fd: u64, path: u64, flags: u64) -> Reply {
        let entry = self.entry(fd, path)?;
        let [directory, name] = entry.arguments();
        // SAFETY: as in `make_directory`.
        unsafe { self.kernel(libc::SYS_unlinkat, [directory, name, flags]) }
    }

    pub(super) fn rename(&self, old: [u64; 2], new: [u64; 2], flags: u64) -> Reply {
        if flags as u32 & !(libc::RENAME_NOREPLACE | libc::RENAME_EXCHANGE) != 0 {
            return fail(libc::EINVAL);
        }
        let (old, new) = (self.entry(old[0], old[1])?, self.entry(new[0], new[1])?);
        let ([a, b], [c, d]) = (old.arguments(), new.arguments());
        // SAFETY: both entries are in writable grants.
        unsafe { self.kernel(libc::SYS_renameat2, [a, b, c, d, flags]) }
    }

    /// The old name must be writable too, or the new one would give a way to change the file.
    pub(super) fn link(&self, old: [u64; 2], new: [u64; 2], flags: u64) -> Reply {
        let (old, new) = (self.entry(old[0], old[1])?, self.entry(new[0], new[1])?);
        if flags as u32 != 0 || old.name.as_bytes().ends_with(b"/") {
            return refuse(libc::EPERM, "a hard link may not follow a symbolic one");
        }
        let ([a, b], [c, d]) = (old.arguments(), new.arguments());
        // SAFETY: as in `rename`.
        unsafe { self.kernel(libc::SYS_linkat, [a, b, c, d, 0]) }
    }

    pub(super) fn symlink(&self, target: u64, fd: u64, path: u64) -> Reply {
        let target = self.sandbox.cage.read_c_string(Ptr::new(target), libc::PATH_MAX as usize)?;
        if target.as_bytes().starts_with(b"/") {
            return refuse(libc::EPERM, "a guest cannot make or follow absolute links");
        }
        let entry = self.entry(fd, path)?;
        let [directory, name] = entry.arguments();
        // SAFETY: as in `make_directory`; the target is a copy.
        unsafe { self.kernel(libc::SYS_symlinkat, [address_of(&*target), directory, name]) }
    }

    pub(super) fn truncate(&self, path: u64, size: u64) -> Reply {
        let access = Access { flags: libc::O_WRONLY | libc::O_NONBLOCK | libc::O_NOCTTY, mode: 0, changes: true };
        let file = self.resolve(libc::AT_FDCWD as u64, &self.path(path)?, access)?;
        // SAFETY: the file is in a writable grant.
        unsafe { self.kernel(libc::SYS_ftruncate, [file.raw(), size]) }
    }

    pub(super) fn change_mode(&self, fd: u64, path: Option<u64>, mode: u64) -> Reply {
        let Some(path) = path else {
            let file = self.locate(fd, b"", EMPTY_PATH, true)?;
            // SAFETY: as in `truncate`.
            return unsafe { self.kernel(libc::SYS_fchmod, [file.raw(), mode & PERMISSIONS]) };
        };
        // Before Linux 6.6, this is the only way to change a file that is merely located.
        let file = self.locate(fd, &self.path(path)?, 0, true)?;
        let alias = file.alias();
        // SAFETY: as in `truncate`.
        unsafe { self.kernel(libc::SYS_chmod, [address_of(&*alias), mode & PERMISSIONS]) }
    }

    pub(super) fn change_times(&self, fd: u64, path: u64, times: u64, flags: u64) -> Reply {
        let file = match path {
            0 => self.locate(fd, b"", EMPTY_PATH, true)?,
            _ => self.locate(fd, &self.path(path)?, flags, true)?,
        };
        let times = self.optional::<[Timespec; 2]>(times)?;
        // SAFETY: as in `truncate`; the times are bounded.
        unsafe { self.kernel(libc::SYS_utimensat, [file.raw(), address_of(c""), times, EMPTY_PATH]) }
    }

    pub(super) fn current_directory(&self, buffer: u64, size: u64) -> Reply {
        let directory = self.sandbox.process.state.lock().directory.clone();
        let path = [directory.as_bytes(), b"\0"].concat();
        if size < path.len() as u64 {
            return fail(libc::ERANGE);
        }
        self.store(buffer, &path[..]).map(|_| path.len() as u64)
    }

    pub(super) fn change_directory(&self, fd: u64, path: Option<u64>) -> Reply {
        let path = path.map_or(Ok(b".".into()), |path| self.path(path))?;
        if path.is_empty() {
            return fail(libc::ENOENT);
        }
        self.locate_or_stand_in(fd, &[&path[..], b"/"].concat(), 0)?;
        let directory = self.absolute(fd, &path)?.normal();
        self.sandbox.process.state.lock().directory = directory.into();
        Ok(0)
    }

    /// The host's mask applies as well, so a guest can only make its files more private.
    pub(super) fn umask(&self, mask: u64) -> Reply {
        let mut state = self.sandbox.process.state.lock();
        Ok(std::mem::replace(&mut state.umask, mask & 0o777))
    }

    fn creation_mode(&self, mode: u64) -> u64 {
        mode & PERMISSIONS & !self.sandbox.process.state.lock().umask
    }

    fn path(&self, pointer: u64) -> Reply<Vec<u8>> {
        self.c_path(pointer).map(CString::into_bytes)
    }

    fn c_path(&self, pointer: u64) -> Reply<CString> {
        Ok(self.sandbox.cage.read_c_string(Ptr::new(pointer), libc::PATH_MAX as usize - 1)?)
    }

    /// The file that an `at` call names with these `flags`.
    fn locate(&self, fd: u64, mut path: &[u8], flags: u64, changes: bool) -> Reply<Arc<OpenFile>> {
        if path.is_empty() && flags & EMPTY_PATH != 0 {
            if fd as c_int != libc::AT_FDCWD {
                let file = self.file(fd)?;
                return match !changes || file.origin.as_ref().is_some_and(|o| o.is_writable) {
                    true => Ok(file),
                    false => refuse(libc::EPERM, "the file is not in a writable directory"),
                };
            }
            path = b".";
        }
        let follow = if flags as c_int & AT_SYMLINK_NOFOLLOW == 0 { 0 } else { O_NOFOLLOW };
        self.resolve(fd, path, Access::locate(follow, changes))
    }

    fn locate_or_stand_in(&self, fd: u64, path: &[u8], flags: u64) -> Reply<Arc<OpenFile>> {
        self.locate(fd, path, flags, false).or_else(|failure| {
            let grants = &self.sandbox.setup.grants;
            match failure.reason {
                Some(NOT_GRANTED) => grants.stand_in(self.absolute(fd, path)?).ok_or(failure),
                _ => Err(failure),
            }
        })
    }

    /// Whether an `at` call means `fd` itself. This is how glibc's `fstat` arrives.
    #[inline(always)]
    fn is_own_descriptor(&self, fd: u64, path: u64, flags: u64) -> Reply<bool> {
        Ok(flags & EMPTY_PATH != 0 && fd as c_int >= 0 && self.load::<u8>(path)? == 0)
    }

    /// A file whose properties the guest may read.
    fn inspect(&self, fd: u64, path: u64, flags: u64) -> Reply<Arc<OpenFile>> {
        if self.is_own_descriptor(fd, path, flags)? {
            return self.file(fd);
        }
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
        Ok(Entry {
            directory: self.resolve(fd, parent, Access::locate(O_DIRECTORY, true))?,
            name: CString::new(name).or(fail(libc::EINVAL))?,
        })
    }
}
