//! The guest's heap and mappings. [`Pages`] keeps them off everything that must not change.

use super::{Call, Failure, Reply, fail, refusal, refuse};
use crate::Ptr;
use crate::cage::{Backing, Kind, Pages};
use crate::sys::{Errno, PAGE, READ_WRITE};
use libc::{EINVAL, ENOMEM, EPERM, MAP_FIXED, MAP_FIXED_NOREPLACE, PROT_NONE};
use std::ffi::c_int;
use std::ops::Range;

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
fn protection(requested: c_int) -> Reply<c_int> {
    match requested {
        PROT_NONE | libc::PROT_READ => Ok(requested),
        libc::PROT_WRITE | READ_WRITE => Ok(READ_WRITE),
        _ if requested & libc::PROT_EXEC != 0 => refuse(EPERM, "a guest cannot make code"),
        _ => fail(EINVAL),
    }
}

fn explain(errno: Errno) -> Failure {
    match errno.0 {
        EPERM => refusal(EPERM, "code, constants and guards cannot be changed"),
        ENOMEM => refusal(ENOMEM, "the range is unmapped, or a memory limit was reached"),
        _ => errno.into(),
    }
}

impl Call<'_> {
    pub(super) fn brk(&self, wanted: u64) -> Reply {
        let mut state = self.sandbox.process.state.lock();
        let start = self.sandbox.setup.module.0.data.end;
        if (start..self.sandbox.cage.size()).contains(&wanted) {
            let [old, new] = [state.heap_end, wanted].map(|end| end.next_multiple_of(PAGE));
            let mut pages = self.sandbox.cage.pages();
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

    pub(super) fn mmap(&self, address: u64, size: u64, access: c_int, flags: c_int, [fd, offset]: [u64; 2]) -> Reply {
        let (access, size) = (protection(access)?, page_range(0, size)?.end);
        if size == 0 || flags & libc::MAP_TYPE == 0 || !offset.is_multiple_of(PAGE) {
            return fail(EINVAL);
        }
        if flags & libc::MAP_ANONYMOUS != 0 {
            let mut pages = self.sandbox.cage.pages();
            let range = self.choose(&pages, address, size, flags)?;
            // glibc reserves 64 MiB for each thread's heap, which would soon fill the sandbox.
            // It shares the heaps that it has if it cannot.
            let is_arena = access == PROT_NONE && flags & libc::MAP_NORESERVE != 0 && address == 0;
            if is_arena && matches!(size >> 20, 64 | 128) && range.start < self.sandbox.cage.size() / 2 {
                return refuse(ENOMEM, "heap reservations may take only half the sandbox");
            }
            pages.map(range.clone(), Kind::zeros(access)).map_err(explain)?;
            return Ok(range.start);
        }

        let file = self.file(fd)?;
        if self.status(&file)?.st_mode & libc::S_IFMT != libc::S_IFREG {
            return refuse(libc::ENODEV, "only regular files can be mapped");
        }
        let is_shared = flags & libc::MAP_SHARED != 0;
        if is_shared {
            // Others can write the file, so a return address could change under a fast return.
            self.become_threaded()?;
        }
        let mut pages = self.sandbox.cage.pages();
        let range = self.choose(&pages, address, size, flags)?;
        let kind = |protection, backing| Kind { protection, backing, charged: true };
        if is_shared {
            let (kind, file) = (kind(access, Backing::Shared), (file.raw() as c_int, offset));
            pages.map_file(range.clone(), kind, file).map_err(explain)?;
        } else {
            // A private mapping would still show others' writes to pages not yet copied.
            (pages.map(range.clone(), kind(READ_WRITE, Backing::Copy))).map_err(explain)?;
            self.fill(range.clone(), file.raw(), offset)
                .and_then(|()| pages.protect(range.clone(), access).map_err(explain))
                .inspect_err(|_| _ = pages.unmap(range.clone()))?;
        }
        Ok(range.start)
    }

    pub(super) fn munmap(&self, address: u64, size: u64) -> Reply {
        let range = page_range(address, size)?;
        self.sandbox.cage.pages().unmap(range).map_err(explain)?;
        Ok(0)
    }

    pub(super) fn mprotect(&self, address: u64, size: u64, access: c_int) -> Reply {
        let (range, access) = (page_range(address, size)?, protection(access)?);
        if !range.is_empty() {
            (self.sandbox.cage.pages().protect(range, access)).map_err(explain)?;
        }
        Ok(0)
    }

    pub(super) fn madvise(&self, address: u64, size: u64, advice: c_int) -> Reply {
        let range = page_range(address, size)?;
        match advice {
            libc::MADV_DONTNEED | libc::MADV_FREE if !range.is_empty() => {
                self.sandbox.cage.pages().discard(range).map_err(explain)?;
            }
            // Hints, which may be ignored.
            libc::MADV_NORMAL..=libc::MADV_DONTNEED | libc::MADV_FREE => {}
            libc::MADV_DONTFORK..=libc::MADV_PAGEOUT => {}
            _ => return refuse(EINVAL, "the sandbox does not serve this advice"),
        }
        Ok(0)
    }

    pub(super) fn msync(&self, address: u64, size: u64, flags: u64) -> Reply {
        if !(self.sandbox.cage.pages()).covers(page_range(address, size)?, |_| true) {
            return fail(ENOMEM);
        }
        // SAFETY: the range is bounded, and the call changes no memory.
        unsafe { self.kernel(libc::SYS_msync, [self.buffer(address, size)?, size, flags]) }
    }

    #[inline(never)]
    pub(super) fn mremap(&self, address: u64, size: u64, new_size: u64, flags: c_int) -> Reply {
        let (old, new) = (page_range(address, size)?, page_range(address, new_size)?);
        if flags & !libc::MREMAP_MAYMOVE != 0 || old.is_empty() || new.is_empty() {
            return fail(EINVAL);
        }
        let (cage, mut pages) = (&self.sandbox.cage, self.sandbox.cage.pages());
        if !pages.covers(old.clone(), |_| true) {
            return fail(libc::EFAULT);
        } else if new.end <= old.end {
            if new.end < old.end {
                pages.unmap(new.end..old.end).map_err(explain)?;
            }
            return Ok(address);
        }
        let is_plain =
            |kind: Kind| kind.protection == READ_WRITE && matches!(kind.backing, Backing::Zeros | Backing::Image);
        if !pages.covers(old.clone(), is_plain) {
            return refuse(ENOMEM, "only writable anonymous memory can grow");
        }
        let kind = Kind::zeros(READ_WRITE);
        if pages.is_free(old.end..new.end) {
            pages.map(old.end..new.end, kind).map_err(explain)?;
            return Ok(address);
        } else if flags == 0 {
            return fail(ENOMEM);
        }

        // Leave room to grow in place next time, if there is any.
        let new_size = new.end - new.start;
        let room = pages.find_free(new_size.saturating_mul(2));
        let start = room.or_else(|_| pages.find_free(new_size)).map_err(explain)?.start;
        pages.map(start..start + new_size, kind).map_err(explain)?;
        let is_anonymous = pages.covers(old.clone(), |old| old == kind);
        if !is_anonymous || cage.reservation().move_pages(old.clone(), start).is_err() {
            let mut page = [0_u8; PAGE as usize];
            for offset in (0..old.end - old.start).step_by(page.len()) {
                cage.read_into(Ptr::new(old.start + offset), &mut page)?;
                cage.write_slice(Ptr::new(start + offset), &page)?;
            }
        }
        let _ = pages.unmap(old);
        Ok(start)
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
    fn fill(&self, mut range: Range<u64>, file: u64, mut offset: u64) -> Reply<()> {
        while !range.is_empty() {
            let size = range.end - range.start;
            let arguments = [file, self.buffer(range.start, size)?, size, offset];
            // SAFETY: the descriptor is the guest's and the buffer is bounded.
            match unsafe { self.kernel(libc::SYS_pread64, arguments) } {
                Ok(0) => break,
                Ok(count) => (range.start, offset) = (range.start + count, offset + count),
                Err(failure) if failure.errno == libc::EBADF => return fail(libc::EACCES),
                Err(failure) => return Err(failure),
            }
        }
        Ok(())
    }
}
