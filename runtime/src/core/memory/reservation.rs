//! The kernel's view of a cage's pages.
//!
//! Invariant: from creation to drop, every page of a reservation and of its guards is mapped.
//! Unused pages are inaccessible and zero. A hole would be reused by the host, within the guest's
//! reach, so pages are only ever replaced, never unmapped.
//!
//! A call that replaces pages may fail after it has removed the old ones. So whatever the kernel might refuse is first
//! *staged* at an address of its own choosing, and only a whole new mapping is moved into place.

use super::address_space::{EDGE, Space, UNCOMMITTED, reserve_at, unmap};
use crate::core::os::{Errno, NO_ACCESS, syscall};
use rustix::mm::{self, Advice, MapFlags, MprotectFlags, MremapFlags, MsyncFlags, ProtFlags};
use std::ffi::{CStr, c_void};
use std::ops::Range;
use std::os::fd::BorrowedFd;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// Address space that nothing else in the process can be given.
///
/// Its methods are safe because Rust holds no reference into it, but for a view, which borrows the cage exclusively.
pub(crate) struct Reservation {
    space: Space,
    name: &'static CStr,
}

impl Reservation {
    pub(super) fn new(space: Space, name: &'static CStr) -> Self {
        let reservation = Self { space, name };
        reservation.label(reservation.interior());
        reservation
    }

    /// The host addresses, without the outer guards.
    pub(super) fn addresses(&self) -> Range<u64> {
        self.space.base..self.space.base + self.space.size
    }

    /// The offsets that may ever be accessible: all but 64 KiB at each edge.
    pub(in crate::core) fn interior(&self) -> Range<u64> {
        EDGE..self.space.size - EDGE
    }

    /// The host address and size of `pages`. This is the last check before the kernel acts.
    fn locate(&self, pages: &Range<u64>) -> (*mut c_void, usize) {
        let Range { start, end } = self.interior();
        assert!(start <= pages.start && pages.start <= pages.end && pages.end <= end);
        ((self.space.base + pages.start) as *mut c_void, (pages.end - pages.start) as usize)
    }

    /// Sets the protection of `pages`.
    pub(in crate::core) fn protect(&self, pages: Range<u64>, protection: ProtFlags) -> Result<(), Errno> {
        let (address, size) = self.locate(&pages);
        // SAFETY: the pages are ours.
        unsafe { mm::mprotect(address, size, MprotectFlags::from_bits_retain(protection.bits())) }
    }

    /// Drops the private content of `pages`, leaving zeros or the content of their file.
    pub(super) fn discard(&self, pages: Range<u64>) -> Result<(), Errno> {
        let (address, size) = self.locate(&pages);
        // SAFETY: the pages are ours. The kernel refuses locked ones, as all are after the host's `mlockall`.
        unsafe {
            let discard = || mm::madvise(address, size, Advice::LinuxDontNeed);
            discard().or_else(|_| mm::munlock(address, size).and_then(|()| discard()))
        }
    }

    /// Keeps a touch of `pages` from making 2 MiB resident, where huge pages are the default.
    pub(super) fn avoid_huge_pages(&self, pages: Range<u64>) {
        let (address, size) = self.locate(&pages);
        // SAFETY: this changes no content.
        let _ = unsafe { mm::madvise(address, size, Advice::LinuxNoHugepage) };
    }

    /// Makes `pages` unused again.
    pub(in crate::core) fn release(&self, pages: Range<u64>) -> Result<(), Errno> {
        let (address, size) = self.locate(&pages);
        // SAFETY: the pages are ours.
        unsafe { mm::mmap_anonymous(address, size, NO_ACCESS, UNCOMMITTED | MapFlags::FIXED) }
            .inspect_err(|_| self.mend(&pages))?;
        self.label(pages);
        Ok(())
    }

    /// Replaces `pages` with part of a file.
    pub(in crate::core) fn map_file(
        &self,
        pages: Range<u64>,
        protection: ProtFlags,
        sharing: MapFlags,
        (file, offset): (BorrowedFd, u64),
    ) -> Result<(), Errno> {
        // SAFETY: the kernel chooses the address, and nothing else knows of the mapping.
        unsafe {
            let staged = mm::mmap(std::ptr::null_mut(), self.locate(&pages).1, protection, sharing, file, offset)?;
            self.move_in(staged, &pages).inspect_err(|_| unmap(staged as u64..staged as u64 + pages.end - pages.start))
        }
    }

    /// Moves anonymous pages to the offset `to`, without copying them. The source stays mapped, and is empty.
    ///
    /// The kernel moves only within one of its mappings, and only it knows where those end. If it refuses, nothing has
    /// changed, and this returns false. After an error the content is lost.
    pub(super) fn move_pages(&self, from: Range<u64>, to: u64) -> Result<bool, Errno> {
        let (source, size) = (self.locate(&from).0 as u64, from.end - from.start);
        let keep_source = (MremapFlags::MAYMOVE | MremapFlags::DONTUNMAP).bits().into();
        // SAFETY: the pages are ours, and nothing else knows where the kernel stages them.
        unsafe {
            // With this flag the kernel reads a fifth argument too, which `rustix` would not pass.
            let Ok(staged) = syscall(libc::SYS_mremap, [source, size, size, keep_source, 0]) else { return Ok(false) };
            self.move_in(staged as _, &(to..to + size)).map(|()| true).inspect_err(|_| unmap(staged..staged + size))
        }
    }

    /// # Safety
    ///
    /// `staged` is a whole mapping of the size of `pages`, which nothing else uses.
    unsafe fn move_in(&self, staged: *mut c_void, pages: &Range<u64>) -> Result<(), Errno> {
        let (address, size) = self.locate(pages);
        // SAFETY: the pages are ours, and the caller answers for the rest.
        let moved = unsafe { mm::mremap_fixed(staged, size, size, MremapFlags::MAYMOVE, address) };
        moved.map(drop).inspect_err(|_| self.mend(pages))
    }

    /// Fills the hole that a failed replacement leaves if the kernel has run out of memory for itself. If something
    /// else has been mapped there already, a guest could reach it, and nothing is safe but to end the process.
    fn mend(&self, pages: &Range<u64>) {
        let (address, size) = self.locate(pages);
        // SAFETY: an asynchronous `msync` does nothing but check that the range is mapped.
        let is_mapped = unsafe { mm::msync(address, size, MsyncFlags::ASYNC) }.is_ok();
        if !is_mapped && !reserve_at(address as u64..address as u64 + size as u64) {
            eprintln!("halite: the kernel left a hole in a sandbox");
            std::process::abort();
        }
    }

    /// Names `pages` in `/proc/self/maps`, on kernels that can.
    fn label(&self, pages: Range<u64>) {
        static IS_SUPPORTED: AtomicBool = AtomicBool::new(true);
        if IS_SUPPORTED.load(Relaxed) {
            let (address, size) = self.locate(&pages);
            let [option, kind] = [libc::PR_SET_VMA, libc::PR_SET_VMA_ANON_NAME].map(|number| number as u64);
            let arguments = [option, kind, address as u64, size as u64, self.name.as_ptr() as u64];
            // SAFETY: the kernel only reads the name.
            if unsafe { syscall(libc::SYS_prctl, arguments) } == Err(Errno::INVAL) {
                IS_SUPPORTED.store(false, Relaxed);
            }
        }
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        // SAFETY: the cage that owned these pages is gone.
        unsafe { self.space.give_back(|| self.release(self.interior()).is_ok()) };
    }
}
