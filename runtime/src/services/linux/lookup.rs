//! Finding the file that a guest's path means.
//!
//! A relative path starts from an open directory, so it follows the directory and not its name. If it leads above that,
//! the lookup starts again from the grant, by way of the directory's path as it is now. A `..` that leaves a grant is
//! taken from where the path has really led, so it means what it would to the kernel. A link that leaves a grant is
//! replaced by its text, and so reaches only what the guest could have named itself. A path that is in no grant is looked
//! for among the files in memory.

use crate::core::memory::Query;
use crate::core::os::Errno;
use crate::services::call::{Call, Failure, Reply, fail, refusal, refuse};
use crate::services::state::MemoryFile;
use crate::services::state::{Access, Directory, File, Grants, GuestPath, HostFile, Origin, host_umask, open_beneath};
use rustix::fs::{CWD, OFlags, ResolveFlags, fstat, readlinkat};
use std::ffi::CStr;
use std::os::fd::AsFd;
use std::sync::Arc;

/// The most links that Linux follows in one path.
const MAX_LINKS: u32 = 40;
const LEAVES_GRANT: &str = "the path leaves the granted directories, or leads into /proc";

/// What a path means.
pub(super) enum Found {
    /// A file that has just been opened.
    New(HostFile),
    /// A file in memory, or one of the guest's own descriptors.
    Own(File),
    /// Nothing that is granted or in memory. This is where the path leads.
    Outside(GuestPath),
}

impl Found {
    /// The file, if it is granted.
    pub fn file(self) -> Reply<File> {
        match self {
            Self::New(file) => Ok(File::Host(file.into())),
            Self::Own(file) => Ok(file),
            Self::Outside(_) => refuse(libc::ENOENT, "no granted directory holds this path"),
        }
    }
}

impl Call<'_> {
    /// The directory that paths relative to the guest's descriptor `fd` start from.
    pub(super) fn directory(&self, fd: u64) -> Reply<Directory> {
        match fd as i32 {
            libc::AT_FDCWD => Ok(self.process.mutable.lock().directory.clone()),
            _ => self.file(fd).map(Directory::Open),
        }
    }

    /// Opens `path`, which is relative to the guest's descriptor `fd`, inside a grant or in memory.
    pub(super) fn look_up(&self, fd: u64, path: &[u8], access: Access) -> Reply<Found> {
        // Only the sandbox's own refusals leave other ways to try.
        let is_refused =
            |reply: &Reply<Found>| matches!(reply, Err(Failure { reason: Some(_), .. }) | Ok(Found::Outside(_)));
        let mut absolute = match path {
            [] => return fail(libc::ENOENT),
            [b'/', ..] if access.flags.contains(OFlags::NOFOLLOW) => GuestPath::new(path),
            [b'/', ..] => GuestPath::new(self.executable_at(path).unwrap_or(path)),
            _ => match self.directory(fd)? {
                Directory::Named(start) => start.join(path),
                Directory::Open(File::Memory(start)) => self.memory_path(&start)?.join(path),
                Directory::Open(File::Host(start)) => {
                    let reply = self.open_in(&start, path, access).map(Found::New);
                    match is_refused(&reply).then(|| self.true_path(&start)) {
                        Some(Ok(start)) => start.join(path),
                        _ => return reply,
                    }
                }
            },
        };
        // An absolute path has lost the endings that demand a directory.
        let ending: &[u8] = [&b"/."[..], b"/"].into_iter().find(|ending| path.ends_with(ending)).unwrap_or_default();
        let (grants, has_slash, mut links) = (self.grants(), !ending.is_empty(), 0);
        while !self.thread.is_stopped() {
            let reply =
                self.open_special(&absolute, access, has_slash).unwrap_or_else(|| match grants.split(&absolute) {
                    Some((grant, [])) => self.open_in(grant, b".", access).map(Found::New),
                    Some((grant, rest)) => self.open_in(grant, &[rest, ending].concat(), access).map(Found::New),
                    None => Ok(Found::Outside(absolute.clone())),
                });
            if reply.as_ref().is_err_and(|failure| failure.reason == Some(LEAVES_GRANT))
                && let Some(replaced) = replace_first_link(&grants, &absolute)
            {
                (absolute, links) = if links < MAX_LINKS { (replaced, links + 1) } else { return fail(libc::ELOOP) };
                continue;
            }
            let Some((before, after)) = is_refused(&reply).then(|| absolute.split_at_parent()).flatten() else {
                return match reply {
                    // The link means a file of the host's, and not one in memory that has the same path.
                    Ok(Found::Outside(_)) if links != 0 => refuse(libc::EACCES, LEAVES_GRANT),
                    Ok(Found::Outside(path)) => self.open_in_memory(&grants, path, access, ending),
                    reply => reply,
                };
            };
            let reached = match grants.split(&before) {
                Some((grant, rest @ [_, ..])) => {
                    self.true_path(&self.open_in(grant, rest, Access::locate(OFlags::DIRECTORY, false))?)?
                }
                Some(_) => before,
                None => self
                    .open_in_memory(&grants, before.clone(), Access::locate(OFlags::DIRECTORY, false), b"")
                    .and(Ok(before))?,
            };
            absolute = reached.parent().join(after);
        }
        fail(libc::EINTR)
    }

    /// A stand-in for `path`, if it is a directory above a grant or above the files in memory, so that walks down work.
    pub(super) fn stand_in(&self, path: &GuestPath) -> Option<File> {
        let granted = self.grants().stand_in(path).cloned().map(File::Host);
        granted.or_else(|| self.process.files.open_fixed(path).map(File::Memory))
    }

    /// The path that a `directory` in memory has now.
    pub(super) fn memory_path(&self, directory: &MemoryFile) -> Reply<GuestPath> {
        Ok(directory.files.lock().path_of(directory.node)?)
    }

    /// The path that a `directory` in a grant has now, with no link in it.
    pub(super) fn true_path(&self, directory: &HostFile) -> Reply<GuestPath> {
        let (grants, wanted) = (self.grants(), fstat(directory)?);
        let leads_there = |path: &GuestPath| {
            let Some((grant, rest)) = grants.split(path) else { return false };
            let found = open_beneath(grant, rest, Access::locate(OFlags::DIRECTORY, false), ResolveFlags::NO_SYMLINKS);
            let found = found.and_then(fstat);
            found.is_ok_and(|found| (found.st_dev, found.st_ino) == (wanted.st_dev, wanted.st_ino))
        };
        // The path that led there is usually still right. Otherwise the kernel says where it and each grant are now.
        let in_host =
            |file: &HostFile| Some(GuestPath::new(readlinkat(CWD, file.alias(), Vec::new()).ok()?.as_bytes()));
        let by_grant =
            |(path, grant): &(GuestPath, Arc<HostFile>)| Some(path.join(in_host(directory)?.below(&in_host(grant)?)?));
        let hint = directory.origin.as_ref().map(|origin| origin.path.clone());
        let mut candidates = hint.into_iter().chain(grants.directories.iter().filter_map(by_grant));
        candidates.find(leads_there).ok_or(refusal(libc::ENOENT, "the directory is no longer in a granted one"))
    }

    /// Opens `path`, which has no `..` and is in no grant, among the files in memory.
    fn open_in_memory(&self, grants: &Grants, path: GuestPath, access: Access, ending: &[u8]) -> Reply<Found> {
        let mode =
            || access.mode.bits() & !self.process.mutable.lock().settings.umask.unwrap_or_else(|| host_umask(false));
        let mode = if access.mode.is_empty() { 0 } else { mode() };
        match self.process.files.open(&path, access.flags.bits() as i32, mode, ending) {
            Ok(Some(file)) => Ok(Found::Own(file.into())),
            Err(Errno::NOENT) if grants.stand_in(&path).is_some() => Ok(Found::Outside(path)),
            found => Ok(found.map(|_| Found::Outside(path))?),
        }
    }

    /// Opens `path` below `directory`.
    fn open_in(&self, directory: &HostFile, path: &[u8], access: Access) -> Reply<HostFile> {
        let start = directory.origin.as_ref().ok_or(Errno::NOTDIR)?;
        if access.changes && !start.is_writable {
            return Err(refuse_change(directory, path, access));
        } else if access.changes && !access.flags.contains(OFlags::PATH) {
            // A file must not be made or emptied for a descriptor that the guest cannot keep.
            self.check_reserve(&self.grants(), &rustix::io::fcntl_dupfd_cloexec(directory, 0)?.into())?;
        }
        let file = self.retry(|| open_beneath(directory, path, access, ResolveFlags::empty()));
        let file = file.map_err(|errno| match errno {
            Errno::XDEV => refusal(libc::EACCES, LEAVES_GRANT),
            errno => errno.into(),
        })?;
        // Links can make a path ever longer while it leads nowhere new.
        let path = Some(start.path.join(path).normal()).filter(|path| path.as_bytes().len() < libc::PATH_MAX as usize);
        Ok(HostFile::new(file, Some(Origin { path: path.unwrap_or_default(), is_writable: start.is_writable })))
    }

    /// `stat` of `path`, if it is a plain name in an open or granted directory and not a link. Such a name leads nowhere
    /// else, so it need not be opened first.
    #[inline(always)]
    pub(super) fn inspect_name(&self, fd: u64, path: &CStr, buffer: u64) -> Option<Reply> {
        let bytes = path.to_bytes();
        let name = &path[bytes.iter().rposition(|&byte| byte == b'/').map_or(0, |at| at + 1)..];
        if matches!(name.to_bytes(), b"" | b"." | b"..") {
            return None;
        }
        let in_grant = |path: GuestPath| {
            let grants = self.grants();
            let (grant, rest) = grants.split(&path)?;
            // `/dev` has names that are not its own.
            (rest == name.to_bytes() && !path.as_bytes().starts_with(b"/dev/")).then(|| grant.clone())
        };
        let directory = match bytes.starts_with(b"/") {
            true => in_grant(GuestPath::new(bytes))?,
            false => match self.directory(fd).ok()? {
                Directory::Named(start) => in_grant(start.join(bytes))?,
                Directory::Open(File::Host(start)) if start.origin.is_some() && name == path => start,
                Directory::Open(_) => return None,
            },
        };
        let reply = self.query(Query::StatusIn(directory.as_fd(), name), buffer);
        let mode = || self.load::<u32>(buffer + std::mem::offset_of!(libc::stat, st_mode) as u64);
        (reply.is_err() || mode().ok()? & libc::S_IFMT != libc::S_IFLNK).then_some(reply)
    }
}

/// Why `path` cannot be changed below a read-only `directory`. As on Linux, a path that leads nowhere says so first.
fn refuse_change(directory: &HostFile, path: &[u8], access: Access) -> Failure {
    let needed = match access.flags.contains(OFlags::CREATE) {
        true => &path[..path.iter().rposition(|&byte| byte == b'/').map_or(0, |at| at + 1)],
        false => path,
    };
    let locate = Access::locate(access.flags & (OFlags::NOFOLLOW | OFlags::DIRECTORY), false);
    match open_beneath(directory, needed, locate, ResolveFlags::empty()) {
        Err(errno @ (Errno::NOENT | Errno::NOTDIR)) => errno.into(),
        _ => refusal(libc::EROFS, "the directory is granted for reading only"),
    }
}

/// `path` with the text of its first symbolic link in that one's place, if there is one before any `..`.
fn replace_first_link(grants: &Grants, path: &GuestPath) -> Option<GuestPath> {
    let ((grant, mut rest), whole) = (grants.split(path)?, path.as_bytes());
    let mut directory = None;
    loop {
        let (name, after) =
            rest.iter().position(|&byte| byte == b'/').map_or((rest, &[][..]), |at| (&rest[..at], &rest[at + 1..]));
        if matches!(name, b"" | b"..") {
            return None;
        }
        let access = Access::locate(OFlags::NOFOLLOW, false);
        let file =
            open_beneath(directory.as_ref().unwrap_or(&**grant), name, access, ResolveFlags::NO_SYMLINKS).ok()?;
        if let Ok(text) = readlinkat(&file, c"", Vec::new()) {
            return Some(GuestPath::new(&whole[..whole.len() - rest.len()]).join(text.as_bytes()).join(after));
        }
        (directory, rest) = (Some(HostFile::new(file, None)), after);
    }
}
