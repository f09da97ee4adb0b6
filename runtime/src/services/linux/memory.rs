//! The guest's heap and mappings. [`Pages`] keeps them off everything that must not change.

use crate::core::memory::Transfer;
use crate::core::os::{Errno, NO_ACCESS, PAGE, READ, READ_WRITE};
use crate::services::call::{Call, Failure, Reply, fail, refusal, refuse};
use crate::services::memory::{Backing, Kind, Pages};
use crate::services::state::tree::needed_access;
use crate::services::state::{File, MemoryFile};
use libc::{EINVAL, ENOMEM, EPERM, MAP_FIXED, MAP_FIXED_NOREPLACE};
use rustix::fs::{FileType, OFlags, fcntl_getfl, fstat};
use rustix::mm::ProtFlags;
use std::ffi::c_int;
use std::ops::Range;
use std::sync::Arc;

/// The flags that `MAP_SHARED_VALIDATE` lets through.
const VALID_FLAGS: c_int = libc::MAP_TYPE | MAP_FIXED | 0x3_f940;
pub(super) const NO_LOCKING: &str = "a guest cannot lock memory";
pub(super) const NO_CODE: &str = "a guest cannot make code";
pub(super) const NO_SUCH_ADDRESS: &str = "the address is beyond the end of the sandbox";

/// Chooses where a new mapping goes.
trait Choice: FnOnce(&Pages) -> Reply<Range<u64>> {}

impl<F: FnOnce(&Pages) -> Reply<Range<u64>>> Choice for F {}

/// The whole pages of `size` bytes from `address`.
pub(super) fn page_range(address: u64, size: u64) -> Reply<Range<u64>> {
    let end = (size.checked_next_multiple_of(PAGE)).and_then(|size| address.checked_add(size));
    match end {
        _ if !address.is_multiple_of(PAGE) => fail(EINVAL),
        Some(end) => Ok(address..end),
        None => fail(ENOMEM),
    }
}

/// The protection to apply. x86 cannot write a page without reading it.
fn protection(requested: c_int) -> Reply<ProtFlags> {
    match ProtFlags::from_bits_retain(requested as u32) {
        requested @ (NO_ACCESS | READ) => Ok(requested),
        ProtFlags::WRITE | READ_WRITE => Ok(READ_WRITE),
        requested if requested.contains(ProtFlags::EXEC) => refuse(EPERM, NO_CODE),
        _ => fail(EINVAL),
    }
}

pub(super) fn explain(errno: Errno) -> Failure {
    match errno {
        Errno::PERM => refusal(EPERM, "code, constants and guards cannot be changed"),
        Errno::NOMEM => refusal(ENOMEM, "the range is unmapped, or a memory limit was reached"),
        _ => errno.into(),
    }
}

impl Call<'_> {
    pub(in crate::services) fn brk(&self, wanted: u64) -> Reply {
        let start = self.thread.sandbox.room.pages.end;
        let is_allowed =
            (start..self.memory().size()).contains(&wanted) && self.check_data_limit(start..wanted).is_ok();
        let state = &mut self.process.mutable.lock().settings;
        if is_allowed {
            let [old, new] = [state.heap_end, wanted].map(|end| end.next_multiple_of(PAGE));
            let mut pages = self.memory().pages();
            let is_done = match new.cmp(&old) {
                std::cmp::Ordering::Equal => true,
                std::cmp::Ordering::Less => pages.unmap(new..old).is_ok(),
                std::cmp::Ordering::Greater => {
                    pages.is_free(old..new) && pages.map(old..new, Kind::zeros(READ_WRITE)).is_ok()
                }
            };
            if is_done {
                state.heap_end = wanted;
            }
        }
        Ok(state.heap_end)
    }

    pub(in crate::services) fn mmap(
        &self,
        address: u64,
        size: u64,
        access: c_int,
        flags: c_int,
        [fd, offset]: [u64; 2],
    ) -> Reply {
        let (access, size) = (protection(access)?, page_range(0, size)?.end);
        let file = (flags & libc::MAP_ANONYMOUS == 0).then(|| self.file(fd)).transpose()?;
        let is_shared = match flags & libc::MAP_TYPE {
            _ if size == 0 || !offset.is_multiple_of(PAGE) => return fail(EINVAL),
            _ if flags & libc::MAP_HUGETLB != 0 => return refuse(ENOMEM, "a guest has no huge pages of its own"),
            _ if flags & libc::MAP_LOCKED != 0 => return refuse(EPERM, NO_LOCKING),
            _ if flags & libc::MAP_GROWSDOWN != 0 => {
                return refuse(EINVAL, "a guest's mappings do not grow by themselves");
            }
            libc::MAP_SHARED_VALIDATE if flags & !VALID_FLAGS != 0 && file.is_some() => return fail(libc::EOPNOTSUPP),
            libc::MAP_SHARED_VALIDATE if file.is_some() => true,
            libc::MAP_SHARED => true,
            libc::MAP_PRIVATE => false,
            _ => return fail(EINVAL),
        };
        if flags & (MAP_FIXED | libc::MAP_FIXED_NOREPLACE) != 0 && address >= self.memory().size() {
            return refuse(ENOMEM, NO_SUCH_ADDRESS);
        }
        match flags & MAP_FIXED {
            _ if is_shared || access != READ_WRITE => {}
            0 => self.check_data_growth(size)?,
            _ => self.check_data_limit(page_range(address, size)?)?,
        }
        let choose = |pages: &Pages| self.choose(pages, address, size, flags);
        let range = match file.map(|file| self.mappable(file, is_shared && access == READ_WRITE)).transpose()?.flatten()
        {
            Some(file) if is_shared => self.map_shared(&file, offset, access, choose)?,
            Some(file) => self.map_copy(&file, offset, access, choose)?,
            None => {
                let mut pages = self.memory().pages();
                let range = choose(&pages)?;
                // glibc reserves 64 MiB for each thread's heap, which would soon fill the sandbox.
                // It shares the heaps that it has if it cannot.
                let is_arena = access == NO_ACCESS && flags & libc::MAP_NORESERVE != 0 && address == 0;
                if is_arena && matches!(size >> 20, 64 | 128) && range.start < self.memory().size() / 2 {
                    return refuse(ENOMEM, "heap reservations may take only half the sandbox");
                }
                let backing = if is_shared { Backing::SharedZeros } else { Backing::Zeros };
                pages.map(range.clone(), Kind { backing, ..Kind::zeros(access) }).map_err(explain).and(Ok(range))?
            }
        };
        Ok(range.start)
    }

    /// Checks that `file` can be mapped, and written through if that `is_wanted`. There is none if it is `/dev/zero`.
    fn mappable(&self, file: File, is_wanted: bool) -> Reply<Option<File>> {
        let (flags, mode, device) = match &file {
            File::Host(file) => (fcntl_getfl(file)?.bits() as c_int, fstat(file)?.st_mode, fstat(file)?.st_rdev),
            File::Memory(file) => (file.flags(), file.files.lock()[file.node].mode, 0),
        };
        let needed = if is_wanted { libc::R_OK | libc::W_OK } else { libc::R_OK };
        match FileType::from_raw_mode(mode) {
            _ if flags & libc::O_PATH != 0 => fail(libc::EBADF),
            _ if needed_access(flags) & needed != needed => fail(libc::EACCES),
            FileType::RegularFile => Ok(Some(file)),
            FileType::CharacterDevice if device == libc::makedev(1, 5) => Ok(None),
            _ => refuse(libc::ENODEV, "only regular files can be mapped"),
        }
    }

    fn map_shared(&self, file: &File, offset: u64, access: ProtFlags, choose: impl Choice) -> Reply<Range<u64>> {
        let host = match file {
            File::Host(file) if file.is_granted && fcntl_getfl(file)?.contains(OFlags::APPEND) => {
                return refuse(libc::EACCES, "the descriptor is granted for appending only");
            }
            File::Host(file) => file.clone(),
            File::Memory(file) => self.stand_in_for_mapping(file, access == READ_WRITE)?,
        };
        // Others can write the file, so a return address could change under a `ret`.
        self.become_threaded()?;
        let mut pages = self.memory().pages();
        let (range, kind) = (choose(&pages)?, Kind::holding(Backing::Shared, access));
        pages.map_file(range.clone(), kind, &host.host, offset).map_err(explain)?;
        drop(pages);
        self.note_mapped_files(file.in_memory().map(|file| (range.clone(), file.clone())));
        Ok(range)
    }

    /// A private mapping would still show others' writes to pages not yet copied, so the file is read instead.
    fn map_copy(&self, file: &File, offset: u64, access: ProtFlags, choose: impl Choice) -> Reply<Range<u64>> {
        let mut pages = self.memory().pages();
        let range = choose(&pages)?;
        let backing = if access == READ_WRITE { Backing::ChangedCopy } else { Backing::Copy };
        pages.map(range.clone(), Kind::holding(backing, READ_WRITE)).map_err(explain)?;
        // Reading may take long, and the guest's other threads and the host's `fork` would wait for the lock.
        drop(pages);
        self.fill(range.clone(), file, offset)
            .and_then(|()| self.memory().pages().protect(range.clone(), access).map_err(explain))
            .inspect_err(|_| _ = self.memory().pages().unmap(range.clone()))?;
        Ok(range)
    }

    /// Keeps the files in memory that have been `added` as mappings, and lets go of those that are no longer mapped.
    pub(super) fn note_mapped_files(&self, added: impl IntoIterator<Item = (Range<u64>, Arc<MemoryFile>)>) {
        if self.memory().data.is_sharing() {
            let mut mutable = self.process.mutable.lock();
            let is_gone = |range: &Range<u64>| {
                self.memory().pages().within(range.clone()).all(|(_, kind)| kind.backing != Backing::Shared)
            };
            for (range, file) in added {
                let is_covered = |old: &Range<u64>| range.start <= old.start && old.end <= range.end;
                mutable.mapped_files.retain(|(old, kept)| !(is_covered(old) && kept.node == file.node));
                mutable.mapped_files.push((range, file));
            }
            mutable.mapped_files.retain(|(range, _)| !is_gone(range));
        }
    }

    pub(in crate::services) fn munmap(&self, address: u64, size: u64) -> Reply {
        let range = page_range(address, size).or(fail(EINVAL))?;
        self.memory().pages().unmap(range).map_err(explain)?;
        self.note_mapped_files(None);
        Ok(0)
    }

    pub(in crate::services) fn mprotect(&self, address: u64, size: u64, access: c_int) -> Reply {
        let (range, access) = (page_range(address, size)?, protection(access)?);
        let constants = &self.thread.sandbox.code.constants;
        if range.is_empty() || (access == READ && constants.start <= range.start && range.end <= constants.end) {
            return Ok(0);
        } else if access == READ_WRITE {
            self.check_data_limit(range.clone())?;
        }
        let may_be_empty = access == NO_ACCESS && self.policy().max_memory < self.memory().size();
        let may_be_empty = may_be_empty && self.process.mutable.lock().settings.has_discarded;
        let mut pages = self.memory().pages();
        match may_be_empty && self.holds_nothing(&mut pages, range.clone()) {
            true => pages.map(range, Kind::EMPTY).map_err(explain)?,
            false => pages.protect(range, access).map_err(explain)?,
        }
        Ok(0)
    }

    /// Whether `range` is anonymous and all zeros, and makes it read-only so that it stays so.
    ///
    /// Allocators give memory back by discarding it and then hiding it. Only reading tells that it was not written
    /// between the two, since a page that is not resident may be in swap.
    fn holds_nothing(&self, pages: &mut Pages, range: Range<u64>) -> bool {
        let is_plain = |kind: Kind| kind.backing == Backing::Zeros && kind.protection != NO_ACCESS;
        let mut page = [0_u64; PAGE as usize / 8];
        let is_zero =
            |at| !self.thread.is_stopped() && self.memory().read_into(at, &mut page).is_ok() && page == [0; _];
        pages.covers(range.clone(), is_plain)
            && pages.protect(range.clone(), READ).is_ok()
            && range.step_by(PAGE as usize).all(is_zero)
    }

    /// The pages of `size` bytes from `address`, if all of them are mapped.
    pub(super) fn mapped_range(&self, address: u64, size: u64) -> Reply<Range<u64>> {
        let (range, code) = (page_range(address, size)?, &self.thread.sandbox.code);
        let fixed = range.end.min(code.constants.end).saturating_sub(range.start.max(code.text.start));
        let changeable: u64 = self.memory().pages().within(range.clone()).map(|(part, _)| part.end - part.start).sum();
        if fixed + changeable == range.end - range.start { Ok(range) } else { fail(ENOMEM) }
    }

    pub(super) fn madvise(&self, address: u64, size: u64, advice: c_int) -> Reply {
        use libc::*;
        match advice {
            MADV_DONTNEED | MADV_FREE if size != 0 => {
                let (range, initialised) = (self.mapped_range(address, size)?, &self.policy().initialised);
                if range.start.max(initialised.start) < range.end.min(initialised.end) {
                    return refuse(EINVAL, "the initial values of the module's data cannot be brought back");
                }
                self.process.mutable.lock().settings.has_discarded = true;
                let mut pages = self.memory().pages();
                let is_private = |kind: Kind| kind.backing == Backing::Zeros;
                match pages.covers(range.clone(), is_private) || advice == MADV_DONTNEED {
                    true => pages.discard(range).map(|()| 0).map_err(explain),
                    false => fail(EINVAL),
                }
            }
            // Hints, which may be ignored, and advice on what a guest cannot do.
            MADV_NORMAL..=MADV_DONTNEED | MADV_FREE | MADV_DONTFORK..=MADV_DODUMP | MADV_KEEPONFORK..=MADV_PAGEOUT => {
                self.mapped_range(address, size).map(|_| 0)
            }
            // `MADV_WIPEONFORK` is among these, since a template or the host's `fork` would copy the pages anyway.
            _ => refuse(EINVAL, "the sandbox does not serve this advice"),
        }
    }

    pub(super) fn msync(&self, address: u64, size: u64, flags: u64) -> Reply {
        self.mapped_range(address, size)?;
        self.kernel(|| self.memory().write_back(address, size, flags))
    }

    /// Where a new mapping goes.
    fn choose(&self, pages: &Pages, address: u64, size: u64, flags: c_int) -> Reply<Range<u64>> {
        let wanted = page_range(address, size);
        match wanted {
            Ok(range) if address != 0 && pages.is_free(range.clone()) => Ok(range),
            _ if flags & MAP_FIXED_NOREPLACE != 0 => wanted.and(fail(libc::EEXIST)),
            _ if flags & MAP_FIXED != 0 => wanted,
            _ if flags & libc::MAP_32BIT != 0 => {
                pages.find_free_below(pages.bounds().end.min(1 << 31), size).map_err(explain)
            }
            _ => pages.find_free(size).map_err(explain),
        }
    }

    /// Reads a file into `range`, as far as it goes. A signal does not end that early.
    fn fill(&self, mut range: Range<u64>, file: &File, mut offset: u64) -> Reply<()> {
        while !range.is_empty() && !self.thread.is_stopped() {
            let size = range.end - range.start;
            match self.transfer_on(file, Transfer::Read(Some(offset)), &[[range.start, size]], size)? {
                0 => break,
                count => (range.start, offset) = (range.start + count, offset + count),
            }
        }
        Ok(())
    }
}
