//! The calls that change the guest's table of descriptors.

use crate::core::os::{Errno, Fd};
use crate::services::call::{Call, Reply, fail, refusal, refuse};
use crate::services::state::{Charge, Descriptor, File, Grants, HostFile};
use rustix::event::{EventfdFlags, eventfd};
use rustix::pipe::{PipeFlags, pipe_with};
use std::ffi::c_int;
use std::os::fd::OwnedFd;
use std::sync::Arc;

const LIMIT: &str = "the limit on descriptors was reached";

impl Call<'_> {
    /// Applies `action` to the guest's descriptor `number`.
    #[inline(always)]
    pub(super) fn with_descriptor<T>(&self, number: u64, action: impl FnOnce(&mut Descriptor) -> T) -> Reply<T> {
        match self.process.mutable.lock().descriptors.get_mut(number as u32 as usize) {
            Some(Some(descriptor)) => Ok(action(descriptor)),
            _ => fail(libc::EBADF),
        }
    }

    pub(super) fn file(&self, number: u64) -> Reply<File> {
        self.with_descriptor(number, |descriptor| descriptor.file.clone())
    }

    /// The file for a call that needs it open, and not just named. The kernel checks that for its own files.
    pub(super) fn usable(&self, number: u64) -> Reply<File> {
        let is_usable = |file: &File| file.in_memory().is_none_or(|file| file.allows(0));
        Some(self.file(number)?).filter(is_usable).map_or(fail(libc::EBADF), Ok)
    }

    /// The file for a call that only one of the kernel's can serve. A file in memory gives this `errno`.
    pub(in crate::services) fn host_file(&self, number: u64, errno: c_int) -> Reply<Arc<HostFile>> {
        if let File::Host(file) = self.usable(number)? { Ok(file) } else { fail(errno) }
    }

    /// Lends a file to `work`, which closes nothing. A lone thread that uses one file again and again takes no lock.
    #[inline(always)]
    pub(super) fn with_file<T>(&self, number: u64, work: impl FnOnce(&File) -> Reply<T>) -> Reply<T> {
        let file = match self.task.last_file.take() {
            Some((last, file)) if last == number as u32 => file,
            _ => self.file(number)?,
        };
        let reply = work(&file);
        if !self.thread.is_threaded() {
            self.task.last_file.set(Some((number as u32, file)));
        }
        reply
    }

    /// One more than the highest number that a new descriptor may have.
    pub(super) fn descriptor_limit(&self) -> usize {
        self.limits().descriptors[0] as usize
    }

    /// Counts a descriptor of the host's that is about to be opened for the guest to keep.
    pub(super) fn charge(&self) -> Reply<Charge> {
        self.process.charge().ok_or(refusal(libc::EMFILE, LIMIT))
    }

    /// Checks that the host can spare `descriptor`.
    pub(super) fn check_reserve(&self, grants: &Grants, descriptor: &Fd) -> Reply<()> {
        match grants.may_keep(descriptor) {
            true => Ok(()),
            false => refuse(libc::EMFILE, "the host needs the rest of the process's descriptors"),
        }
    }

    /// Makes a file that has just been opened one for the guest to keep.
    pub(super) fn keep(&self, mut file: HostFile, charge: Charge) -> Reply<Arc<HostFile>> {
        file.charge = Some(charge);
        self.check_reserve(&self.grants(), &file.host).map(|()| file.into())
    }

    /// The first free number from `lowest` on. It then gets any `descriptor`.
    pub(super) fn find_number(&self, lowest: usize, descriptor: Option<&Descriptor>) -> Reply {
        let mut process = self.process.mutable.lock();
        let is_free = |&number: &usize| process.descriptors.get(number).is_none_or(Option::is_none);
        let number = (lowest..process.settings.limits.descriptors[0] as usize).find(is_free);
        let number = number.ok_or(refusal(libc::EMFILE, LIMIT))?;
        *process.entry(number) = descriptor.cloned();
        Ok(number as u64)
    }

    /// Gives `file` the first free number from `lowest` on.
    pub(super) fn install(&self, file: File, lowest: usize, close_on_exec: bool) -> Reply {
        self.find_number(lowest, Some(&Descriptor { file, close_on_exec }))
    }

    /// Installs the kernel object that `make` creates, for a call with these `flags`.
    pub(super) fn install_object(&self, flags: c_int, make: impl FnOnce() -> Result<OwnedFd, Errno>) -> Reply {
        let charge = self.charge()?;
        self.install(File::Host(self.keep(HostFile::new(make()?, None), charge)?), 0, flags & libc::O_CLOEXEC != 0)
    }

    /// Like [`Self::install_object`], for two whose numbers go to `buffer`.
    pub(super) fn install_pair(
        &self,
        buffer: u64,
        flags: c_int,
        make: impl FnOnce() -> Result<(OwnedFd, OwnedFd), Errno>,
    ) -> Reply {
        self.store(buffer, &self.load::<[u32; 2]>(buffer)?)?;
        let charges = (self.charge()?, self.charge()?);
        let (first, second) =
            make().map(|(first, second)| (HostFile::new(first, None), HostFile::new(second, None)))?;
        let (first, second) = (self.keep(first, charges.0)?, self.keep(second, charges.1)?);
        let install = |file| self.install(File::Host(file), 0, flags & libc::O_CLOEXEC != 0);
        let first = install(first)?;
        let second = install(second).inspect_err(|_| _ = self.close(first))?;
        self.store(buffer, &[first as u32, second as u32])
    }

    pub(in crate::services) fn close(&self, number: u64) -> Reply {
        let mut process = self.process.mutable.lock();
        let closed = process.descriptors.get_mut(number as u32 as usize).and_then(Option::take);
        let has_locks = !process.lock_holders.is_empty();
        drop(process);
        self.task.forget_file();
        closed.map_or(fail(libc::EBADF), |closed| if has_locks { self.release_locks(&closed.file) } else { Ok(0) })
    }

    pub(super) fn close_range(&self, first: u32, last: u32, flags: u32) -> Reply {
        if first > last || flags & !libc::CLOSE_RANGE_CLOEXEC != 0 {
            return fail(libc::EINVAL);
        }
        let count = self.process.mutable.lock().descriptors.len() as u64;
        for number in first.into()..count.min(u64::from(last) + 1) {
            let _ = if flags == 0 { self.close(number) } else { self.set_close_on_exec(number, true) };
        }
        Ok(0)
    }

    pub(super) fn set_close_on_exec(&self, number: u64, value: bool) -> Reply {
        self.with_descriptor(number, |entry| entry.close_on_exec = value).map(|()| 0)
    }

    pub(in crate::services) fn duplicate(&self, number: u64, lowest: usize, close_on_exec: bool) -> Reply {
        self.install(self.file(number)?, lowest, close_on_exec)
    }

    /// `dup3` if there are `flags`, else `dup2`.
    pub(in crate::services) fn duplicate_onto(&self, number: u64, target: u64, flags: Option<c_int>) -> Reply {
        let target = target as u32;
        let file = match flags {
            None if target == number as u32 => return self.file(number).map(|_| target.into()),
            Some(flags) if target == number as u32 || flags & !libc::O_CLOEXEC != 0 => return fail(libc::EINVAL),
            _ if target as usize >= self.descriptor_limit() => return fail(libc::EBADF),
            _ => self.file(number)?,
        };
        let descriptor = Descriptor { file, close_on_exec: flags == Some(libc::O_CLOEXEC) };
        let closed = self.process.mutable.lock().entry(target as usize).replace(descriptor);
        self.task.forget_file();
        closed.map(|closed| self.release_locks(&closed.file)).transpose()?;
        Ok(target.into())
    }

    pub(super) fn pipe(&self, buffer: u64, flags: c_int) -> Reply {
        if flags & !(libc::O_CLOEXEC | libc::O_NONBLOCK | libc::O_DIRECT) != 0 {
            return fail(libc::EINVAL);
        }
        self.install_pair(buffer, flags, || pipe_with(PipeFlags::from_bits_retain(flags as u32) | PipeFlags::CLOEXEC))
    }

    pub(super) fn eventfd(&self, count: u64, flags: c_int) -> Reply {
        let all = EventfdFlags::from_bits_retain(flags as u32) | EventfdFlags::CLOEXEC;
        self.install_object(flags, || eventfd(count as u32, all))
    }
}
