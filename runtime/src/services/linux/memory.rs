//! The guest's heap and mappings. [`Pages`] keeps them off everything that must not change.

use crate::core::memory::Transfer;
use crate::core::os::{Errno, NO_ACCESS, PAGE, READ, READ_WRITE};
use crate::error::Error;
use crate::services::call::{Call, Failure, Reply, fail, refusal, refuse};
use crate::services::memory::{Backing, Kind, Pages, Relocation};
use crate::services::state::OpenFile;
use libc::{EINVAL, ENOMEM, EPERM, MAP_FIXED, MAP_FIXED_NOREPLACE};
use rustix::fs::{FileType, fstat};
use rustix::mm::ProtFlags;
use std::ffi::c_int;
use std::ops::Range;

/// How many bytes the runtime copies or compares at once.
const STEP: usize = 64 << 10;

/// The whole pages of `size` bytes from `address`.
fn page_range(address: u64, size: u64) -> Reply<Range<u64>> {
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
        requested if requested.contains(ProtFlags::EXEC) => refuse(EPERM, "a guest cannot make code"),
        _ => fail(EINVAL),
    }
}

fn explain(errno: Errno) -> Failure {
    match errno {
        Errno::PERM => refusal(EPERM, "code, constants and guards cannot be changed"),
        Errno::NOMEM => refusal(ENOMEM, "the range is unmapped, or a memory limit was reached"),
        _ => errno.into(),
    }
}

impl Call<'_> {
    pub(in crate::services) fn brk(&self, wanted: u64) -> Reply {
        let state = &mut self.process.mutable.lock().state;
        let start = self.thread.sandbox.code.data.end;
        if (start..self.memory().size()).contains(&wanted) {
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
        if size == 0 || flags & libc::MAP_TYPE == 0 || !offset.is_multiple_of(PAGE) {
            return fail(EINVAL);
        }
        if flags & libc::MAP_ANONYMOUS != 0 {
            let mut pages = self.memory().pages();
            let range = self.choose(&pages, address, size, flags)?;
            // glibc reserves 64 MiB for each thread's heap, which would soon fill the sandbox.
            // It shares the heaps that it has if it cannot.
            let is_arena = access == NO_ACCESS && flags & libc::MAP_NORESERVE != 0 && address == 0;
            if is_arena && matches!(size >> 20, 64 | 128) && range.start < self.memory().size() / 2 {
                return refuse(ENOMEM, "heap reservations may take only half the sandbox");
            }
            pages.map(range.clone(), Kind::zeros(access)).map_err(explain)?;
            return Ok(range.start);
        }

        let file = self.file(fd)?;
        if FileType::from_raw_mode(fstat(&file)?.st_mode) != FileType::RegularFile {
            return refuse(libc::ENODEV, "only regular files can be mapped");
        }
        let is_shared = flags & libc::MAP_SHARED != 0;
        if is_shared {
            // Others can write the file, so a return address could change under a `ret`.
            self.become_threaded()?;
        }
        let mut pages = self.memory().pages();
        let range = self.choose(&pages, address, size, flags)?;
        let kind = |protection, backing| Kind { protection, backing, charged: true };
        if is_shared {
            pages.map_file(range.clone(), kind(access, Backing::Shared), &file.host, offset).map_err(explain)?;
        } else {
            // A private mapping would still show others' writes to pages not yet copied.
            pages.map(range.clone(), kind(READ_WRITE, Backing::Copy)).map_err(explain)?;
            // Reading may take long, and the guest's other threads and the host's `fork` would wait for the lock.
            drop(pages);
            self.fill(range.clone(), &file, offset)
                .and_then(|()| self.memory().pages().protect(range.clone(), access).map_err(explain))
                .inspect_err(|_| _ = self.memory().pages().unmap(range.clone()))?;
        }
        Ok(range.start)
    }

    pub(in crate::services) fn munmap(&self, address: u64, size: u64) -> Reply {
        let range = page_range(address, size)?;
        self.memory().pages().unmap(range).map_err(explain)?;
        Ok(0)
    }

    pub(in crate::services) fn mprotect(&self, address: u64, size: u64, access: c_int) -> Reply {
        let (range, access) = (page_range(address, size)?, protection(access)?);
        if range.is_empty() {
            return Ok(0);
        }
        let may_be_empty = access == NO_ACCESS && self.policy().max_memory < self.memory().size();
        let may_be_empty = may_be_empty && self.process.mutable.lock().state.has_discarded;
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

    pub(super) fn madvise(&self, address: u64, size: u64, advice: c_int) -> Reply {
        let range = page_range(address, size)?;
        match advice {
            libc::MADV_DONTNEED | libc::MADV_FREE if !range.is_empty() => {
                self.process.mutable.lock().state.has_discarded = true;
                self.memory().pages().discard(range).map_err(explain)?;
            }
            // Hints, which may be ignored.
            libc::MADV_NORMAL..=libc::MADV_DONTNEED | libc::MADV_FREE => {}
            libc::MADV_DONTFORK..=libc::MADV_PAGEOUT => {}
            _ => return refuse(EINVAL, "the sandbox does not serve this advice"),
        }
        Ok(0)
    }

    pub(super) fn msync(&self, address: u64, size: u64, flags: u64) -> Reply {
        if !self.memory().pages().covers(page_range(address, size)?, |_| true) {
            return fail(ENOMEM);
        }
        self.kernel(|| self.memory().write_back(address, size, flags))
    }

    #[inline(never)]
    pub(super) fn mremap(&self, address: u64, size: u64, new_size: u64, flags: c_int) -> Reply {
        let (old, new) = (page_range(address, size)?, page_range(address, new_size)?);
        if flags & !libc::MREMAP_MAYMOVE != 0 || old.is_empty() || new.is_empty() {
            return fail(EINVAL);
        }
        let mut pages = self.memory().pages();
        if !pages.covers(old.clone(), |_| true) {
            return fail(libc::EFAULT);
        } else if new.end <= old.end {
            if new.end < old.end {
                pages.unmap(new.end..old.end).map_err(explain)?;
            }
            return Ok(address);
        }
        let is_plain =
            |kind: Kind| kind.protection == READ_WRITE && matches!(kind.backing, Backing::Zeros | Backing::Snapshot);
        if !pages.covers(old.clone(), is_plain) {
            return refuse(ENOMEM, "only writable anonymous memory can grow");
        }
        if pages.is_free(old.end..new.end) {
            pages.map(old.end..new.end, Kind::zeros(READ_WRITE)).map_err(explain)?;
            return Ok(address);
        } else if flags == 0 {
            return fail(ENOMEM);
        }

        // Leave room to grow in place next time, if there is any.
        let new_size = new.end - new.start;
        let room = pages.find_free(new_size.saturating_mul(2));
        let start = room.or_else(|_| pages.find_free(new_size)).map_err(explain)?.start;
        let relocated = pages.relocate(old, start..start + new_size, |part, to| self.copy(part, to));
        drop(pages);
        relocated.map(|()| start).map_err(|failure| match failure {
            Relocation::Refused(errno) => explain(errno),
            Relocation::Lost(errno) => {
                self.thread.fail(Error::system("move a guest's memory")(errno));
                errno.into()
            }
        })
    }

    /// Copies the pages of `from` to the offset `to`, where there are zeros.
    fn copy(&self, from: Range<u64>, to: u64) -> Result<(), Errno> {
        let mut buffer = vec![0_u8; STEP.min((from.end - from.start) as usize)];
        for at in from.clone().step_by(STEP).take_while(|_| !self.thread.is_stopped()) {
            let piece = &mut buffer[..STEP.min((from.end - at) as usize)];
            let copied =
                self.memory().read_into(at, piece).and_then(|()| self.memory().write(to + (at - from.start), piece));
            copied.or(Err(Errno::FAULT))?;
        }
        Ok(())
    }

    /// Where a new mapping goes.
    fn choose(&self, pages: &Pages, address: u64, size: u64, flags: c_int) -> Reply<Range<u64>> {
        let wanted = page_range(address, size);
        match wanted {
            Ok(range) if address != 0 && pages.is_free(range.clone()) => Ok(range),
            _ if flags & MAP_FIXED_NOREPLACE != 0 => wanted.and(fail(libc::EEXIST)),
            _ if flags & MAP_FIXED != 0 => wanted,
            _ => pages.find_free(size).map_err(explain),
        }
    }

    /// Reads a file into `range`, as far as it goes.
    fn fill(&self, mut range: Range<u64>, file: &OpenFile, mut offset: u64) -> Reply<()> {
        while !range.is_empty() && !self.thread.is_stopped() {
            match self.transfer_on(file, Transfer::Read(Some(offset)), range.start, range.end - range.start) {
                Ok(0) => break,
                Ok(count) => (range.start, offset) = (range.start + count, offset + count),
                Err(failure) if failure.errno == libc::EBADF => return fail(libc::EACCES),
                Err(failure) => return Err(failure),
            }
        }
        Ok(())
    }
}
