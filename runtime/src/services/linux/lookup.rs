//! Finding the file that a guest's path means.
//!
//! A relative path starts from an open directory, so it follows the directory and not its name. If it leads above that,
//! the lookup starts again from the grant, by way of the directory's path as it is now. A `..` that leaves a grant is
//! taken from where the path has really led, so it means what it would to the kernel.

use crate::core::memory::Query;
use crate::core::os::Errno;
use crate::services::call::{Call, Failure, Reply, fail, refusal, refuse};
use crate::services::state::{Access, DEVICES, Directory, GuestPath, OpenFile, Origin, open_beneath};
use rustix::fs::{CWD, Mode, OFlags, ResolveFlags, fstat, openat, readlinkat};
use std::ffi::CStr;
use std::os::fd::AsFd;
use std::sync::Arc;

/// What a path means.
pub(super) enum Found {
    /// A file that has just been opened.
    New(OpenFile),
    /// One of the guest's own descriptors.
    Own(Arc<OpenFile>),
    /// Nothing that is granted. This is where the path leads.
    Outside(GuestPath),
}

impl Found {
    /// The file, if it is granted.
    pub fn file(self) -> Reply<Arc<OpenFile>> {
        match self {
            Self::New(file) => Ok(file.into()),
            Self::Own(file) => Ok(file),
            Self::Outside(_) => refuse(libc::ENOENT, "no granted directory holds this path"),
        }
    }
}

impl Call<'_> {
    /// The directory that paths relative to the guest's descriptor `fd` start from.
    pub(super) fn directory(&self, fd: u64) -> Reply<Directory> {
        match fd as i32 {
            libc::AT_FDCWD => Ok(self.process.mutable.lock().state.directory.clone()),
            _ => self.file(fd).map(Directory::Open),
        }
    }

    /// Opens `path`, which is relative to the guest's descriptor `fd`, inside a grant.
    pub(super) fn look_up(&self, fd: u64, path: &[u8], access: Access) -> Reply<Found> {
        // Only the sandbox's own refusals leave other ways to try.
        let is_refused =
            |reply: &Reply<Found>| matches!(reply, Err(Failure { reason: Some(_), .. }) | Ok(Found::Outside(_)));
        let mut absolute = match path {
            [] => return fail(libc::ENOENT),
            [b'/', ..] => GuestPath::new(path),
            _ => match self.directory(fd)? {
                Directory::Named(start) => start.join(path),
                Directory::Open(start) => {
                    let reply = self.open_in(&start, path, access).map(Found::New);
                    match is_refused(&reply).then(|| self.true_path(&start)) {
                        Some(Ok(start)) => start.join(path),
                        _ => return reply,
                    }
                }
            },
        };
        // An absolute path has lost the endings that demand a directory.
        let ending: &[u8] = if path.ends_with(b"/") || path.ends_with(b"/.") { b"/" } else { b"" };
        let grants = &self.policy().grants;
        loop {
            let reply = self.open_device(&absolute, access).unwrap_or_else(|| match grants.split(&absolute) {
                Some((grant, [])) => self.open_in(grant, b".", access).map(Found::New),
                Some((grant, rest)) => self.open_in(grant, &[rest, ending].concat(), access).map(Found::New),
                None => Ok(Found::Outside(absolute.clone())),
            });
            let Some((before, after)) = is_refused(&reply).then(|| absolute.split_at_parent()).flatten() else {
                return reply;
            };
            let reached = match grants.split(&before) {
                Some((grant, rest @ [_, ..])) => {
                    self.true_path(&self.open_in(grant, rest, Access::locate(OFlags::DIRECTORY, false))?)?
                }
                _ => before,
            };
            if self.thread.is_stopped() {
                return fail(libc::EINTR);
            }
            absolute = reached.parent().join(after);
        }
    }

    /// The path that a `directory` in a grant has now, with no link in it.
    pub(super) fn true_path(&self, directory: &OpenFile) -> Reply<GuestPath> {
        let (grants, wanted) = (&self.policy().grants, fstat(directory)?);
        let leads_there = |path: &GuestPath| {
            let Some((grant, rest)) = grants.split(path) else { return false };
            let found = open_beneath(grant, rest, Access::locate(OFlags::DIRECTORY, false), ResolveFlags::NO_SYMLINKS);
            let found = found.and_then(fstat);
            found.is_ok_and(|found| (found.st_dev, found.st_ino) == (wanted.st_dev, wanted.st_ino))
        };
        // The path that led there is usually still right. Otherwise the kernel says where it and each grant are now.
        let in_host =
            |file: &OpenFile| Some(GuestPath::new(readlinkat(CWD, file.alias(), Vec::new()).ok()?.as_bytes()));
        let by_grant =
            |(path, grant): &(GuestPath, Arc<OpenFile>)| Some(path.join(in_host(directory)?.below(&in_host(grant)?)?));
        let hint = directory.origin.as_ref().map(|origin| origin.path.clone());
        let mut candidates = hint.into_iter().chain(grants.directories.iter().filter_map(by_grant));
        candidates.find(leads_there).ok_or(refusal(libc::ENOENT, "the directory is no longer in a granted one"))
    }

    /// Opens `path` if it is one of [`DEVICES`] or names a standard stream, whatever the grants.
    fn open_device(&self, path: &GuestPath, access: Access) -> Option<Reply<Found>> {
        let is_it = |name: &&str| name.as_bytes() == path.as_bytes();
        if access.changes && access.flags.contains(OFlags::PATH) {
            return None;
        } else if let Some(number) = ["/dev/stdin", "/dev/stdout", "/dev/stderr"].iter().position(is_it) {
            return Some(self.file(number as u64).map(Found::Own));
        }
        let device = DEVICES.into_iter().find(is_it)?;
        let flags = access.flags & (OFlags::ACCMODE | OFlags::NONBLOCK | OFlags::DIRECTORY) | OFlags::CLOEXEC;
        Some(
            self.kernel(|| openat(CWD, device, flags, Mode::empty())).map(|file| Found::New(OpenFile::new(file, None))),
        )
    }

    /// Opens `path` below `directory`.
    fn open_in(&self, directory: &OpenFile, path: &[u8], access: Access) -> Reply<OpenFile> {
        let start = directory.origin.as_ref().ok_or(Errno::NOTDIR)?;
        if access.changes && !start.is_writable {
            return refuse(libc::EROFS, "the directory is granted for reading only");
        } else if access.changes && !access.flags.contains(OFlags::PATH) {
            // A file must not be made or emptied for a descriptor that the guest cannot keep.
            self.check_reserve(&rustix::io::fcntl_dupfd_cloexec(directory, 0)?.into())?;
        }
        let file = self.retry(|| open_beneath(directory, path, access, ResolveFlags::empty()));
        let file = file.map_err(|errno| match errno {
            Errno::XDEV => refusal(libc::EACCES, "the path leaves its granted directory, or leads into /proc"),
            errno => errno.into(),
        })?;
        // Links can make a path ever longer while it leads nowhere new.
        let path = Some(start.path.join(path).normal()).filter(|path| path.as_bytes().len() < libc::PATH_MAX as usize);
        Ok(OpenFile::new(file, Some(Origin { path: path.unwrap_or_default(), is_writable: start.is_writable })))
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
            let (grant, rest) = self.policy().grants.split(&path)?;
            // `/dev` has names that are not its own.
            (rest == name.to_bytes() && !path.as_bytes().starts_with(b"/dev/")).then(|| grant.clone())
        };
        let directory = match bytes.starts_with(b"/") {
            true => in_grant(GuestPath::new(bytes))?,
            false => match self.directory(fd).ok()? {
                Directory::Named(start) => in_grant(start.join(bytes))?,
                Directory::Open(start) => Some(start).filter(|start| start.origin.is_some() && name == path)?,
            },
        };
        let reply = self.query(Query::StatusIn(directory.as_fd(), name), buffer);
        let mode = || self.load::<u32>(buffer + std::mem::offset_of!(libc::stat, st_mode) as u64);
        (reply.is_err() || mode().ok()? & libc::S_IFMT != libc::S_IFLNK).then_some(reply)
    }
}
