//! Changing the pages of a cage.
//!
//! Invariant: from creation to drop, every page of a cage and of its guards is mapped. Unused pages are inaccessible and
//! zero. A hole would be reused by the host, within the guest's reach, so pages are only ever replaced, never unmapped.
//!
//! A call that replaces pages may fail after it has removed the old ones. So whatever the kernel might refuse is first
//! *staged* at an address of its own choosing, and only a whole new mapping is moved into place.

use super::address_space::{UNCOMMITTED, reserve_at, unmap};
use crate::core::os::{Errno, Fd, NO_ACCESS, PAGE, READ_WRITE, address_of_mut, syscall};
use rustix::mm::{self, Advice, MapFlags, MprotectFlags, MremapFlags, MsyncFlags, ProtFlags};
use std::ffi::{CStr, c_void};
use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

/// Some of a cage's pages, and the right to change them. Nothing outside its bounds can be reached through it.
///
/// Its methods are safe because Rust holds no reference into it, but for a view, which borrows the cage exclusively.
pub(crate) struct Area {
    base: u64,
    bounds: Range<u64>,
    /// Pages within the bounds that are not part of it: a sandbox's room for code. It is `0..0` if there are none.
    pub hole: Range<u64>,
    /// The most access that its pages may be given.
    allowed: ProtFlags,
    name: &'static CStr,
    /// Whether files that others can write may be mapped. In a sandbox, they may only while it is threaded.
    pub(in crate::core) may_share: AtomicBool,
    is_sharing: AtomicBool,
}

impl Area {
    /// The offsets in `bounds` from `base`. The kernel shows them under `name`, if it can.
    pub(super) fn new(base: u64, bounds: Range<u64>, allowed: ProtFlags, name: &'static CStr) -> Self {
        Self { base, bounds, hole: 0..0, allowed, name, may_share: false.into(), is_sharing: false.into() }
    }

    pub fn bounds(&self) -> Range<u64> {
        self.bounds.clone()
    }

    /// Whether a file that others can write has been mapped since the whole area was last released.
    pub fn is_sharing(&self) -> bool {
        self.is_sharing.load(SeqCst)
    }

    /// The host address and size of `pages`, if they may have this `protection`. This is the last check before the
    /// kernel acts.
    pub fn check(&self, pages: &Range<u64>, protection: ProtFlags) -> Result<(*mut c_void, usize), Errno> {
        let is_in_hole = pages.start < self.hole.end && self.hole.start < pages.end;
        let is_outside = pages.start < self.bounds.start || pages.end > self.bounds.end || is_in_hole;
        if pages.is_empty() || !(pages.start | pages.end).is_multiple_of(PAGE) {
            Err(Errno::INVAL)
        } else if is_outside || !self.allowed.contains(protection) {
            Err(Errno::PERM)
        } else {
            Ok(((self.base + pages.start) as *mut c_void, (pages.end - pages.start) as usize))
        }
    }

    /// Sets the protection of `pages`.
    pub fn protect(&self, pages: Range<u64>, protection: ProtFlags) -> Result<(), Errno> {
        let (address, size) = self.check(&pages, protection)?;
        // SAFETY: the pages are ours.
        unsafe { mm::mprotect(address, size, MprotectFlags::from_bits_retain(protection.bits())) }
    }

    /// Drops the private content of `pages`, leaving zeros or the content of their file.
    pub fn discard(&self, pages: Range<u64>) -> Result<(), Errno> {
        let (address, size) = self.check(&pages, NO_ACCESS)?;
        // SAFETY: the pages are ours. The kernel refuses locked ones, as all are after the host's `mlockall`.
        unsafe {
            let discard = || mm::madvise(address, size, Advice::LinuxDontNeed);
            discard().or_else(|_| mm::munlock(address, size).and_then(|()| discard()))
        }
    }

    /// Whether each of `pages` is in memory. This is only a hint, since the kernel may swap one out at any time.
    pub fn residency(&self, pages: Range<u64>) -> Result<Vec<bool>, Errno> {
        let (address, size) = self.check(&pages, NO_ACCESS)?;
        let mut flags = vec![0_u8; size / PAGE as usize];
        // SAFETY: the kernel writes one byte for each page.
        unsafe { syscall(libc::SYS_mincore, [address as u64, size as u64, address_of_mut(&mut flags[..])]) }?;
        Ok(flags.into_iter().map(|flags| flags & 1 != 0).collect())
    }

    /// Keeps a touch of `pages` from making 2 MiB resident, where huge pages are the default.
    pub fn avoid_huge_pages(&self, pages: Range<u64>) {
        // SAFETY: this changes no content.
        let advise = |(address, size)| unsafe { mm::madvise(address, size, Advice::LinuxNoHugepage) };
        let _ = self.check(&pages, NO_ACCESS).and_then(advise);
    }

    /// Makes `pages` unused again, but for those in the hole.
    pub fn release(&self, pages: Range<u64>) -> Result<(), Errno> {
        let parts = [pages.start..pages.end.min(self.hole.start), pages.start.max(self.hole.end)..pages.end];
        for part in parts.into_iter().filter(|part| !part.is_empty()) {
            let (address, size) = self.check(&part, NO_ACCESS)?;
            // SAFETY: the pages are ours.
            unsafe { mm::mmap_anonymous(address, size, NO_ACCESS, UNCOMMITTED | MapFlags::FIXED) }
                .inspect_err(|_| mend(address, size))?;
            self.label(part);
        }
        self.is_sharing.fetch_and(pages != self.bounds, SeqCst);
        Ok(())
    }

    /// Replaces the pages from `start` on with new ones that hold `bytes`. A thread that uses them meanwhile
    /// sees each page either as it was or complete, and never writable.
    pub(in crate::core) fn replace(&self, start: u64, bytes: &[u8], access: ProtFlags) -> Result<(), Errno> {
        let (address, size) = self.check(&(start..start + bytes.len() as u64), access)?;
        // SAFETY: the kernel chooses the address, nothing else knows of the mapping, and it has the size of `bytes`.
        unsafe {
            let staged = mm::mmap_anonymous(std::ptr::null_mut(), size, READ_WRITE, UNCOMMITTED)?;
            staged.copy_from(bytes.as_ptr().cast(), size);
            mm::mprotect(staged, size, MprotectFlags::from_bits_retain(access.bits()))
                .inspect_err(|_| unmap(staged as u64..staged as u64 + size as u64))?;
            move_in(staged, address, size)
        }
    }

    /// Replaces `pages` with part of a file. It is shared, unless the file is sealed or the area is only ever read.
    pub fn map_file(&self, pages: Range<u64>, protection: ProtFlags, file: &Fd, offset: u64) -> Result<(), Errno> {
        let (address, size) = self.check(&pages, protection)?;
        let sharing = match rustix::fs::fcntl_get_seals(file) {
            Ok(seals) if seals.contains(crate::core::os::sealed::SEALS) => UNCOMMITTED,
            // The kernel would round the size of a mapping of huge pages up.
            _ if rustix::fs::fstatfs(file)?.f_type == libc::HUGETLBFS_MAGIC => return Err(Errno::NODEV),
            _ if self.allowed == ProtFlags::READ => UNCOMMITTED,
            _ if self.may_share.load(SeqCst) => MapFlags::SHARED,
            _ => return Err(Errno::PERM),
        };
        self.is_sharing.fetch_or(sharing == MapFlags::SHARED, SeqCst);
        // SAFETY: the kernel chooses the address, and nothing else knows of the mapping.
        unsafe { move_in(mm::mmap(std::ptr::null_mut(), size, protection, sharing, file, offset)?, address, size) }
    }

    /// Moves anonymous pages to the offset `to`, without copying them. The source stays mapped, and is empty.
    ///
    /// The kernel moves only within one of its mappings, and only it knows where those end. If it refuses, nothing has
    /// changed, and this returns false. After an error the content is lost.
    pub fn move_pages(&self, from: Range<u64>, to: u64) -> Result<bool, Errno> {
        let size = self.check(&from, NO_ACCESS)?.1 as u64;
        self.remap(from.start, size, to..to.wrapping_add(size), MremapFlags::DONTUNMAP)
    }

    /// Maps the shared file that is at the offset `from` at `to` as well. Returns false if the kernel refuses.
    pub fn duplicate(&self, from: u64, to: Range<u64>) -> Result<bool, Errno> {
        self.check(&(from..from.wrapping_add(PAGE)), NO_ACCESS)
            .and_then(|_| self.remap(from, 0, to, MremapFlags::empty()))
    }

    fn remap(&self, from: u64, old_size: u64, to: Range<u64>, flags: MremapFlags) -> Result<bool, Errno> {
        let ((target, size), flags) = (self.check(&to, NO_ACCESS)?, (flags | MremapFlags::MAYMOVE).bits().into());
        // SAFETY: the source is ours and stays mapped, and nothing else knows where the kernel stages the pages. It may
        // read a fifth argument too, which `rustix` would not pass.
        unsafe {
            let staged = syscall(libc::SYS_mremap, [self.base + from, old_size, size as u64, flags, 0]);
            staged.map_or(Ok(false), |staged| move_in(staged as _, target, size).map(|()| true))
        }
    }

    /// Names `pages` in `/proc/self/maps`, on kernels that can.
    pub(super) fn label(&self, pages: Range<u64>) {
        static IS_SUPPORTED: AtomicBool = AtomicBool::new(true);
        let [option, kind] = [libc::PR_SET_VMA, libc::PR_SET_VMA_ANON_NAME].map(|number| number as u64);
        let arguments = [option, kind, self.base + pages.start, pages.end - pages.start, self.name.as_ptr() as u64];
        // SAFETY: the kernel only reads the name.
        if IS_SUPPORTED.load(SeqCst) && unsafe { syscall(libc::SYS_prctl, arguments) } == Err(Errno::INVAL) {
            IS_SUPPORTED.store(false, SeqCst);
        }
    }
}

/// # Safety
///
/// `staged` is a whole mapping of this `size`, which nothing else uses, and `target` is as much of an area.
unsafe fn move_in(staged: *mut c_void, target: *mut c_void, size: usize) -> Result<(), Errno> {
    // SAFETY: passed on to the caller.
    unsafe {
        mm::mremap_fixed(staged, size, size, MremapFlags::MAYMOVE, target).map(drop).inspect_err(|_| {
            unmap(staged as u64..staged as u64 + size as u64);
            mend(target, size);
        })
    }
}

/// Fills the hole that a failed replacement leaves if the kernel has run out of memory for itself. If something
/// else has been mapped there already, a guest could reach it, and nothing is safe but to end the process.
pub(super) fn mend(address: *mut c_void, size: usize) {
    // SAFETY: an asynchronous `msync` does nothing but check that the range is mapped.
    let is_mapped = unsafe { mm::msync(address, size, MsyncFlags::ASYNC) }.is_ok();
    if !is_mapped && !reserve_at(address as u64..address as u64 + size as u64) {
        eprintln!("halite: the kernel left a hole in a sandbox");
        std::process::abort();
    }
}
