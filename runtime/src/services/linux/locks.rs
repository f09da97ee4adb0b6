//! File locks.
//!
//! POSIX locks belong to a process, so sandboxes in one host would not exclude each other. Each
//! sandbox therefore takes its locks on a file through one open file description of its own, the *holder*. As in
//! POSIX, all its descriptors for the file share them, closing any one releases them, and a child of `fork` has none.

use crate::core::memory::{RangeLock, lock_range};
use crate::services::call::{Call, Reply, fail, refusal, refuse};
use crate::services::state::locked_ranges::span;
use crate::services::state::tree::needed_access;
use crate::services::state::{File, HostFile};
use rustix::fs::{self, FlockOperation, Mode, OFlags};
use std::ffi::c_int;
use std::os::fd::AsFd;
use std::sync::Arc;

impl Call<'_> {
    pub(super) fn flock(&self, fd: u64, operation: c_int) -> Reply {
        use FlockOperation::*;
        let file = match self.usable(fd)? {
            File::Host(file) => lockable(&file)?.clone(),
            File::Memory(file) => return self.flock_in_memory(&file, operation),
        };
        let all =
            [LockShared, LockExclusive, Unlock, NonBlockingLockShared, NonBlockingLockExclusive, NonBlockingUnlock];
        let Some(operation) = all.into_iter().find(|&each| each as c_int == operation) else {
            return fail(libc::EINVAL);
        };
        file.note_lock();
        self.command(|| fs::flock(&file, operation))
    }

    /// The locking operations of `fcntl`.
    pub(super) fn lock_range(&self, file: &File, operation: c_int, argument: u64) -> Reply {
        let asked = self.load::<RangeLock>(argument)?;
        let is_query = matches!(operation, libc::F_GETLK | libc::F_OFD_GETLK);
        let flags = match file {
            File::Host(file) => fs::fcntl_getfl(file)?.bits() as c_int,
            File::Memory(file) => file.flags(),
        };
        let is_allowed = match asked.kind.into() {
            _ if flags & libc::O_PATH != 0 => false,
            libc::F_RDLCK => is_query || needed_access(flags) & libc::R_OK != 0,
            libc::F_WRLCK => is_query || needed_access(flags) & libc::W_OK != 0,
            libc::F_UNLCK if !is_query => true,
            _ => return fail(libc::EINVAL),
        };
        let mut request = asked;
        if !is_allowed {
            return fail(libc::EBADF);
        } else if request.whence == libc::SEEK_CUR as i16 {
            let position = self.seek_in(file, 0, libc::SEEK_CUR)? as i64;
            (request.whence, request.start) = (libc::SEEK_SET as i16, request.start.saturating_add(position));
        }
        match file {
            File::Host(file) => self.lock_host_range(lockable(file)?, operation, &mut request)?,
            File::Memory(_) if operation >= libc::F_OFD_GETLK => {
                return refuse(libc::ENOLCK, "a file in memory has no locks of open file descriptions");
            }
            // No other process can reach the file, so nothing is ever in the way.
            File::Memory(_) => request.kind = libc::F_UNLCK as i16,
        }
        match request.kind.into() {
            _ if !is_query => Ok(0),
            libc::F_UNLCK => self.store(argument, &request.kind),
            _ => self.store(argument, &request),
        }
    }

    fn lock_host_range(&self, file: &Arc<HostFile>, operation: c_int, request: &mut RangeLock) -> Reply<()> {
        let (holder, operation) = match operation {
            libc::F_GETLK => (self.holder(file)?, libc::F_OFD_GETLK),
            libc::F_SETLK => (self.holder(file)?, libc::F_OFD_SETLK),
            libc::F_SETLKW => (self.holder(file)?, libc::F_OFD_SETLKW),
            _ => (file.clone(), operation),
        };
        request.process = 0;
        holder.note_lock();
        if operation == libc::F_OFD_GETLK {
            return self.kernel(|| lock_range(holder.as_fd(), operation, request)).map(drop);
        }
        let origin = match request.whence.into() {
            libc::SEEK_SET => 0,
            libc::SEEK_END => fs::fstat(&holder)?.st_size,
            _ => return fail(libc::EINVAL),
        };
        (request.whence, request.start) = (libc::SEEK_SET as i16, request.start.saturating_add(origin));
        let (ranges, span) = (&holder.locked_ranges, span(request.start, request.size)?);
        let is_locking = request.kind != libc::F_UNLCK as i16;
        if !(if is_locking { ranges.has_room_for(span) } else { ranges.forget(span) }) {
            return refuse(libc::ENOLCK, "too many ranges of one file are locked");
        }
        self.kernel(|| lock_range(holder.as_fd(), operation, request))?;
        is_locking.then(|| ranges.note(span));
        Ok(())
    }

    /// Releases the sandbox's POSIX locks on a file, one of whose descriptors has been closed.
    pub(super) fn release_locks(&self, file: &File) -> Reply {
        if let File::Host(file) = file
            && let Ok(status) = fs::fstat(file)
        {
            let _dropped_after_the_lock =
                self.process.mutable.lock().lock_holders.remove(&(status.st_dev, status.st_ino));
        }
        Ok(0)
    }

    fn holder(&self, file: &Arc<HostFile>) -> Reply<Arc<HostFile>> {
        let key = fs::fstat(file).map(|status| (status.st_dev, status.st_ino))?;
        let is_own = |holder: &Arc<HostFile>| !holder.has_inherited_locks();
        if let Some(holder) = self.process.mutable.lock().lock_holders.get(&key).cloned().filter(is_own) {
            return Ok(holder);
        }
        // A later descriptor may need a lock that this one's mode does not allow.
        let mode = if file.is_writable() { OFlags::RDWR } else { OFlags::RDONLY };
        let flags = mode | OFlags::CLOEXEC | OFlags::NONBLOCK | OFlags::NOCTTY;
        let new =
            match fs::openat(fs::CWD, file.alias(), flags, Mode::empty()).map(|holder| HostFile::new(holder, None)) {
                Ok(holder) => self.charge().and_then(|charge| self.keep(holder, charge)),
                Err(_) => Ok(file.clone()),
            };
        let new =
            new.map_err(|_| refusal(libc::ENOLCK, "a locked file takes a second descriptor, and none is left"))?;
        let holders = &mut self.process.mutable.lock().lock_holders;
        let holder = holders.get(&key).cloned().filter(is_own).unwrap_or_else(|| new.clone());
        holders.insert(key, holder.clone());
        Ok(holder)
    }
}

/// A lock on a descriptor that the host granted would outlive the guest.
fn lockable(file: &Arc<HostFile>) -> Reply<&Arc<HostFile>> {
    if file.origin.is_some() { Ok(file) } else { refuse(libc::ENOLCK, "a guest locks only files that it opened") }
}
