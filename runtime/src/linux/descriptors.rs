//! The guest's table of descriptors. Its numbers have nothing to do with the host's.

use super::grants::Origin;
use super::{Call, Reply, fail, refuse};
use crate::sys::{Errno, address_of_mut};
use std::ffi::c_int;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::sync::Arc;

/// An open file. A call holds a reference, so a racing `close` cannot free the host's number.
pub(super) struct OpenFile {
    pub host: Arc<OwnedFd>,
    /// Where it was found, if it was opened by path.
    pub origin: Option<Origin>,
    /// It is the host's, and outlives the guest.
    pub is_granted: bool,
}

impl OpenFile {
    /// A file of the guest's own.
    pub fn new(host: OwnedFd, origin: Option<Origin>) -> Arc<Self> {
        Arc::new(Self { host: Arc::new(host), origin, is_granted: false })
    }

    /// Takes over a descriptor that the kernel has just returned.
    ///
    /// # Safety
    ///
    /// Nothing else owns `raw`.
    pub unsafe fn adopt(raw: u64) -> Arc<Self> {
        // SAFETY: passed on to the caller.
        Self::new(unsafe { OwnedFd::from_raw_fd(raw as c_int) }, None)
    }

    /// A path, with its terminator, by which the runtime can reach this very file again.
    pub fn alias(&self) -> String {
        format!("/proc/thread-self/fd/{}\0", self.raw())
    }

    pub fn raw(&self) -> u64 {
        self.host.as_raw_fd() as u64
    }
}

/// An entry of the table.
#[derive(Clone)]
pub(super) struct Descriptor {
    pub file: Arc<OpenFile>,
    /// Only reported back, since a guest cannot `exec`.
    pub close_on_exec: bool,
}

impl PartialEq for Descriptor {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.file, &other.file) && self.close_on_exec == other.close_on_exec
    }
}

/// The host's number for a guest's descriptor, with something that keeps other threads from closing it.
pub(super) struct Held {
    pub raw: u64,
    _file: Option<Arc<OpenFile>>,
}

pub(super) type Table = Vec<Option<Descriptor>>;

/// The entry for `number`, growing the table to hold it.
pub(super) fn entry(table: &mut Table, number: usize) -> &mut Option<Descriptor> {
    table.resize(table.len().max(number + 1), None);
    &mut table[number]
}

impl Call<'_> {
    /// Applies `action` to the guest's descriptor `number`.
    #[inline(always)]
    pub(super) fn with_descriptor<T>(&self, number: u64, action: impl FnOnce(&mut Descriptor) -> T) -> Reply<T> {
        let mut table = self.sandbox.process.descriptors.lock();
        match table.get_mut(number as u32 as usize) {
            Some(Some(descriptor)) => Ok(action(descriptor)),
            _ => fail(libc::EBADF),
        }
    }

    #[inline(always)]
    pub(super) fn file(&self, number: u64) -> Reply<Arc<OpenFile>> {
        self.with_descriptor(number, |descriptor| descriptor.file.clone())
    }

    /// Like [`Self::file`], for a handler that needs no more than the host's number, and closes nothing.
    #[inline(always)]
    pub(super) fn hold(&self, number: u64) -> Reply<Held> {
        let hold = |table: &Table| {
            let file = &table.get(number as u32 as usize)?.as_ref()?.file;
            Some(Held { raw: file.raw(), _file: self.thread.is_threaded().then(|| file.clone()) })
        };
        // SAFETY: the table is this sandbox's, and no caller has it locked.
        Ok(unsafe { self.sandbox.process.descriptors.peek(self.thread, hold) }.ok_or(Errno(libc::EBADF))?)
    }

    /// Gives `file` the first free number from `lowest` on.
    pub(super) fn install(&self, file: Arc<OpenFile>, lowest: usize, close_on_exec: bool) -> Reply {
        let mut table = self.sandbox.process.descriptors.lock();
        let mut numbers = lowest..self.sandbox.setup.config.max_descriptors;
        let Some(number) = numbers.find(|&n| table.get(n).is_none_or(Option::is_none)) else {
            return refuse(libc::EMFILE, "the limit on descriptors was reached");
        };
        *entry(&mut table, number) = Some(Descriptor { file, close_on_exec });
        Ok(number as u64)
    }

    pub(super) fn close(&self, number: u64) -> Reply {
        let mut table = self.sandbox.process.descriptors.lock();
        let closed = table.get_mut(number as u32 as usize).and_then(Option::take);
        drop(table);
        closed.inspect(|closed| self.release_locks(&closed.file)).map_or(fail(libc::EBADF), |_| Ok(0))
    }

    pub(super) fn duplicate(&self, number: u64, lowest: usize, close_on_exec: bool) -> Reply {
        self.install(self.file(number)?, lowest, close_on_exec)
    }

    /// `dup3` if there are `flags`, else `dup2`.
    pub(super) fn duplicate_onto(&self, number: u64, target: u64, flags: Option<c_int>) -> Reply {
        let (file, target) = (self.file(number)?, target as u32);
        match flags {
            None if target == number as u32 => return Ok(target.into()),
            Some(flags) if target == number as u32 || flags & !libc::O_CLOEXEC != 0 => {
                return fail(libc::EINVAL);
            }
            _ if target as usize >= self.sandbox.setup.config.max_descriptors => {
                return fail(libc::EBADF);
            }
            _ => {}
        }
        let descriptor = Descriptor { file, close_on_exec: flags == Some(libc::O_CLOEXEC) };
        let table = &self.sandbox.process.descriptors;
        let closed = entry(&mut table.lock(), target as usize).replace(descriptor);
        closed.inspect(|closed| self.release_locks(&closed.file));
        Ok(target.into())
    }

    pub(super) fn pipe(&self, buffer: u64, flags: c_int) -> Reply {
        if flags & !(libc::O_CLOEXEC | libc::O_NONBLOCK) != 0 {
            return fail(libc::EINVAL);
        }
        let mut ends = [0_u32; 2];
        self.store(buffer, &self.load::<[u32; 2]>(buffer)?)?;
        let arguments = [address_of_mut(&mut ends), (flags | libc::O_CLOEXEC) as u64];
        // SAFETY: the kernel writes two new descriptors to `ends`.
        let [reader, writer] = unsafe {
            self.kernel(libc::SYS_pipe2, arguments)?;
            ends.map(|end| OpenFile::adopt(end.into()))
        };
        let close_on_exec = flags & libc::O_CLOEXEC != 0;
        let reader = self.install(reader, 0, close_on_exec)?;
        let writer = self.install(writer, 0, close_on_exec);
        let writer = writer.inspect_err(|_| _ = self.close(reader))?;
        self.store(buffer, &[reader as u32, writer as u32])
    }

    pub(super) fn eventfd(&self, count: u64, flags: c_int) -> Reply {
        let arguments = [count, (flags | libc::EFD_CLOEXEC) as u64];
        // SAFETY: the call takes two numbers and returns a new descriptor.
        let file = unsafe { OpenFile::adopt(self.kernel(libc::SYS_eventfd2, arguments)?) };
        self.install(file, 0, flags & libc::EFD_CLOEXEC != 0)
    }
}
