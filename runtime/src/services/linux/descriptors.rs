//! The calls that change the guest's table of descriptors.

use crate::core::os::Fd;
use crate::services::call::{Call, Reply, fail, refusal, refuse};
use crate::services::state::{Charge, Descriptor, OpenFile, entry};
use rustix::event::{EventfdFlags, eventfd};
use rustix::pipe::{PipeFlags, pipe_with};
use std::ffi::c_int;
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

    pub(in crate::services) fn file(&self, number: u64) -> Reply<Arc<OpenFile>> {
        self.with_descriptor(number, |descriptor| descriptor.file.clone())
    }

    /// Lends a file to `work`, which closes nothing. A lone thread that uses one file again and again takes no lock.
    #[inline(always)]
    pub(super) fn with_file<T>(&self, number: u64, work: impl FnOnce(&OpenFile) -> Reply<T>) -> Reply<T> {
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

    /// Counts a descriptor of the host's that is about to be opened for the guest to keep.
    pub(super) fn charge(&self) -> Reply<Charge> {
        Charge::new(&self.process.charges, self.policy().max_descriptors).ok_or(refusal(libc::EMFILE, LIMIT))
    }

    /// Checks that the host can spare `descriptor`.
    pub(super) fn check_reserve(&self, descriptor: &Fd) -> Reply<()> {
        match self.policy().grants.may_keep(descriptor) {
            true => Ok(()),
            false => refuse(libc::EMFILE, "the host needs the rest of the process's descriptors"),
        }
    }

    /// Makes a file that has just been opened one for the guest to keep.
    pub(super) fn keep(&self, mut file: OpenFile, charge: Charge) -> Reply<Arc<OpenFile>> {
        file.charge = Some(charge);
        self.check_reserve(&file.host).map(|()| file.into())
    }

    /// Gives `file` the first free number from `lowest` on.
    pub(super) fn install(&self, file: Arc<OpenFile>, lowest: usize, close_on_exec: bool) -> Reply {
        let table = &mut self.process.mutable.lock().descriptors;
        let mut numbers = lowest..self.policy().max_descriptors;
        let number = numbers.find(|&n| table.get(n).is_none_or(Option::is_none)).ok_or(refusal(libc::EMFILE, LIMIT))?;
        *entry(table, number) = Some(Descriptor { file: file.clone(), close_on_exec });
        Ok(number as u64)
    }

    pub(in crate::services) fn close(&self, number: u64) -> Reply {
        let mut process = self.process.mutable.lock();
        let closed = process.descriptors.get_mut(number as u32 as usize).and_then(Option::take);
        let has_locks = !process.lock_holders.is_empty();
        drop(process);
        self.task.forget_file();
        closed.map_or(fail(libc::EBADF), |closed| if has_locks { self.release_locks(&closed.file) } else { Ok(0) })
    }

    pub(in crate::services) fn duplicate(&self, number: u64, lowest: usize, close_on_exec: bool) -> Reply {
        self.install(self.file(number)?, lowest, close_on_exec)
    }

    /// `dup3` if there are `flags`, else `dup2`.
    pub(in crate::services) fn duplicate_onto(&self, number: u64, target: u64, flags: Option<c_int>) -> Reply {
        let (file, target) = (self.file(number)?, target as u32);
        match flags {
            None if target == number as u32 => return Ok(target.into()),
            Some(flags) if target == number as u32 || flags & !libc::O_CLOEXEC != 0 => return fail(libc::EINVAL),
            _ if target as usize >= self.policy().max_descriptors => return fail(libc::EBADF),
            _ => {}
        }
        let descriptor = Descriptor { file, close_on_exec: flags == Some(libc::O_CLOEXEC) };
        let closed = entry(&mut self.process.mutable.lock().descriptors, target as usize).replace(descriptor);
        self.task.forget_file();
        closed.map(|closed| self.release_locks(&closed.file)).transpose()?;
        Ok(target.into())
    }

    pub(super) fn pipe(&self, buffer: u64, flags: c_int) -> Reply {
        if flags & !(libc::O_CLOEXEC | libc::O_NONBLOCK) != 0 {
            return fail(libc::EINVAL);
        }
        self.store(buffer, &self.load::<[u32; 2]>(buffer)?)?;
        let charges = (self.charge()?, self.charge()?);
        let (reader, writer) = pipe_with(PipeFlags::from_bits_retain(flags as u32) | PipeFlags::CLOEXEC)?;
        let (reader, writer) = (OpenFile::new(reader, None), OpenFile::new(writer, None));
        let (reader, writer) = (self.keep(reader, charges.0)?, self.keep(writer, charges.1)?);
        let close_on_exec = flags & libc::O_CLOEXEC != 0;
        let reader = self.install(reader, 0, close_on_exec)?;
        let writer = self.install(writer, 0, close_on_exec).inspect_err(|_| _ = self.close(reader))?;
        self.store(buffer, &[reader as u32, writer as u32])
    }

    pub(super) fn eventfd(&self, count: u64, flags: c_int) -> Reply {
        let charge = self.charge()?;
        let file = eventfd(count as u32, EventfdFlags::from_bits_retain(flags as u32) | EventfdFlags::CLOEXEC)?;
        self.install(self.keep(OpenFile::new(file, None), charge)?, 0, flags & libc::EFD_CLOEXEC != 0)
    }
}
