//! File locks.
//!
//! POSIX locks belong to a process, so sandboxes in one host would not exclude each other. Each
//! sandbox therefore takes its locks on a file through one open file description of its own. As in
//! POSIX, all its descriptors for the file share them, and closing any one releases them.

use super::descriptors::OpenFile;
use super::{Call, Reply, refuse};
use crate::sys::{address_of, address_of_mut};
use std::collections::BTreeMap;
use std::ffi::c_int;
use std::sync::Arc;
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// The description that holds the locks, by device and inode.
pub(super) type Holders = BTreeMap<(u64, u64), Arc<OpenFile>>;

/// `struct flock`.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Request {
    kind: i16,
    whence: i16,
    padding: u32,
    start: i64,
    size: i64,
    process: i64,
}

impl Call<'_> {
    pub(super) fn flock(&self, fd: u64, operation: u64) -> Reply {
        self.lockable(fd)?;
        self.on_descriptor(libc::SYS_flock, fd, [operation, 0, 0])
    }

    /// The locking operations of `fcntl`.
    pub(super) fn lock_range(&self, fd: u64, operation: c_int, argument: u64) -> Reply {
        let (file, mut request) = (self.lockable(fd)?, self.load::<Request>(argument)?);
        let (holder, operation) = match operation {
            libc::F_GETLK => (self.holder(&file)?, libc::F_OFD_GETLK),
            libc::F_SETLK => (self.holder(&file)?, libc::F_OFD_SETLK),
            libc::F_SETLKW => (self.holder(&file)?, libc::F_OFD_SETLKW),
            _ => (file, operation),
        };
        if request.whence == libc::SEEK_CUR as i16 {
            let position = self.on_descriptor(libc::SYS_lseek, fd, [0, libc::SEEK_CUR as u64, 0])?;
            (request.whence, request.start) = (libc::SEEK_SET as i16, request.start.saturating_add(position as i64));
        }
        request.process = 0;
        // SAFETY: the file is the guest's and the request is a copy.
        unsafe { self.kernel(libc::SYS_fcntl, [holder.raw(), operation as u64, address_of_mut(&mut request)]) }?;
        if operation == libc::F_OFD_GETLK { self.store(argument, &request) } else { Ok(0) }
    }

    /// Releases the sandbox's POSIX locks on a file, one of whose descriptors has been closed.
    pub(super) fn release_locks(&self, file: &OpenFile) {
        let holders = &self.sandbox.process.lock_holders;
        // SAFETY: they are this sandbox's, and no caller has them locked.
        let is_empty = unsafe { holders.peek(self.thread, Holders::is_empty) };
        if !is_empty && let Ok(status) = self.status(file) {
            holders.lock().remove(&(status.st_dev, status.st_ino));
        }
    }

    fn holder(&self, file: &Arc<OpenFile>) -> Reply<Arc<OpenFile>> {
        let status = self.status(file)?;
        // A later descriptor may need a lock that this one's mode does not allow.
        let reopen = || {
            let is_writable = file.origin.as_ref().is_some_and(|origin| origin.is_writable);
            let mode = if is_writable { libc::O_RDWR } else { libc::O_RDONLY };
            let (alias, flags) = (file.alias(), mode | libc::O_CLOEXEC | libc::O_NONBLOCK | libc::O_NOCTTY);
            let arguments = [libc::AT_FDCWD as u64, address_of(&*alias), flags as u64];
            // SAFETY: the path names the guest's own file, and the descriptor is new.
            unsafe { self.kernel(libc::SYS_openat, arguments).map(|raw| OpenFile::adopt(raw)) }
        };
        let mut holders = self.sandbox.process.lock_holders.lock();
        let holder = holders.entry((status.st_dev, status.st_ino));
        Ok(holder.or_insert_with(|| reopen().unwrap_or_else(|_| file.clone())).clone())
    }

    /// A lock on a descriptor that the host granted would outlive the guest.
    fn lockable(&self, fd: u64) -> Reply<Arc<OpenFile>> {
        let file = self.file(fd)?;
        match file.origin.is_some() {
            true => Ok(file),
            false => refuse(libc::ENOLCK, "a guest locks only files that it opened"),
        }
    }
}
