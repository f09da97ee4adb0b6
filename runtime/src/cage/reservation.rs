//! Address space that nothing else in the process can be given.
//!
//! Invariant: from creation to drop, every page of a reservation and of its guards is mapped.
//! Unused pages are `PROT_NONE` and zero. A hole would be reused by the host, within the guest's
//! reach, so pages are only ever replaced, never unmapped.

use crate::sys::{self, ANONYMOUS, Errno, PAGE, address_of, lock};
use crate::{Error, Result};
use halite_verifier::layout::{GUARD_SIZE, NACL32_REGION_SIZE, REGION_SIZE};
use std::ffi::c_int;
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

const SLOT_GUARD: u64 = GUARD_SIZE as u64;
/// The guard on each side of a cage that stands alone.
pub(super) const CAGE_GUARD: u64 = 32 << 30;

/// A power-of-two range of addresses between guards.
pub(crate) struct Reservation {
    base: u64,
    size: u64,
    /// The size of its own guard beyond each edge. A slot has none: it shares its batch's.
    guard: Option<u64>,
}

/// Sandbox slots are reserved in back-to-back batches, and never returned to the kernel.
struct Slots {
    free: Vec<u64>,
    reserved: u64,
    zero: ZeroSlot,
}

#[derive(PartialEq)]
enum ZeroSlot {
    Unreserved,
    Free,
    Taken,
}

static SLOTS: Mutex<Slots> = Mutex::new(Slots { free: Vec::new(), reserved: 0, zero: ZeroSlot::Unreserved });

impl Reservation {
    /// A 4 GiB slot for a sandbox: at base zero, if that is wanted and free.
    pub fn slot(prefer_zero: bool) -> Result<Self> {
        let mut slots = lock(&SLOTS);
        let base = match prefer_zero && slots.take_zero() {
            true => 0,
            false => slots.take()?,
        };
        Ok(Self::named(base, REGION_SIZE, None))
    }

    /// 256 MiB below 4 GiB, for a sandbox that segments confine, so that it needs no outer guards.
    /// At base zero it keeps all 4 GiB reserved, because its code segment spans them.
    pub fn low(prefer_zero: bool) -> Result<Self> {
        let size = NACL32_REGION_SIZE as u64;
        let mut slots = lock(&SLOTS);
        if prefer_zero && slots.take_zero() {
            return Ok(Self::named(0, size, None));
        } else if slots.zero == ZeroSlot::Free {
            // SAFETY: no sandbox uses the slot, which is reserved anew if one asks for it.
            unsafe { sys::unmap(0, REGION_SIZE + SLOT_GUARD) };
            slots.zero = ZeroSlot::Unreserved;
        }
        let mut bases = (size..REGION_SIZE).step_by(size as usize);
        let base = bases.find(|&base| reserve_at(base..base + size));
        let full =
            Error::Limit("nacl32 sandboxes (at most 15 fit below 4 GiB, and none beside any sandbox at base zero)");
        Ok(Self::named(base.ok_or(full)?, size, Some(0)))
    }

    /// `size` bytes between two guards of `guard` bytes.
    pub fn guarded(size: u64, guard: u64) -> Result<Self> {
        // Every kernel shows a file's name in /proc/self/maps, but few can name anonymous memory.
        let label = sys::sealed_file(c"halite-cage-guard", &[])?;
        let cage = Self::named(reserve(size, size, guard)?, size, Some(guard));
        for start in [cage.base - guard, cage.base + size] {
            let flags = libc::MAP_PRIVATE | libc::MAP_NORESERVE | libc::MAP_FIXED;
            let file = Some((label.as_raw_fd(), 0));
            // SAFETY: the guard is ours, and stays inaccessible.
            unsafe { sys::map(start, guard, libc::PROT_NONE, flags, file) }
                .map_err(|errno| errno.during("map a guard"))?;
        }
        Ok(cage)
    }

    fn named(base: u64, size: u64, guard: Option<u64>) -> Self {
        let reservation = Self { base, size, guard };
        reservation.name(reservation.interior());
        reservation
    }

    /// The host address of offset zero.
    #[inline]
    pub fn base(&self) -> u64 {
        self.base
    }

    /// The size in bytes, without guards.
    #[inline]
    pub fn size(&self) -> u64 {
        self.size
    }

    /// The offsets that may ever be accessible: all but 64 KiB at each edge.
    pub fn interior(&self) -> Range<u64> {
        SLOT_GUARD..self.size - SLOT_GUARD
    }

    /// The host address and size of `pages`. This is the last check before the kernel acts.
    fn locate(&self, pages: &Range<u64>) -> [u64; 2] {
        let Range { start, end } = self.interior();
        assert!(start <= pages.start && pages.start <= pages.end && pages.end <= end);
        [self.base + pages.start, pages.end - pages.start]
    }

    /// Sets the protection of `pages`.
    pub fn protect(&self, pages: Range<u64>, protection: c_int) -> Result<(), Errno> {
        let [address, size] = self.locate(&pages);
        // SAFETY: the pages are ours, and a view borrows the cage exclusively, so none exists.
        unsafe { sys::syscall(libc::SYS_mprotect, [address, size, protection as u64]) }.map(drop)
    }

    /// Drops the private content of `pages`, leaving zeros or the content of their file.
    pub fn discard(&self, pages: Range<u64>) -> Result<(), Errno> {
        self.advise(pages, libc::MADV_DONTNEED)
    }

    /// `madvise`.
    pub fn advise(&self, pages: Range<u64>, advice: c_int) -> Result<(), Errno> {
        let [address, size] = self.locate(&pages);
        // SAFETY: as in `protect`.
        unsafe { sys::syscall(libc::SYS_madvise, [address, size, advice as u64]) }.map(drop)
    }

    /// Makes `pages` unused again.
    pub fn release(&self, pages: Range<u64>) -> Result<(), Errno> {
        let [address, size] = self.locate(&pages);
        let flags = ANONYMOUS | libc::MAP_FIXED;
        // SAFETY: as in `protect`.
        unsafe { sys::map(address, size, libc::PROT_NONE, flags, None) }
            .inspect_err(|_| require_mapped(address, size))?;
        self.name(pages);
        Ok(())
    }

    /// Replaces `pages` with part of a file.
    pub fn map_file(
        &self,
        pages: Range<u64>,
        protection: c_int,
        sharing: c_int,
        file: (c_int, u64),
    ) -> Result<(), Errno> {
        let [address, size] = self.locate(&pages);
        // A file system can refuse a fixed mapping after the old pages are gone. Mapping
        // elsewhere first gets that answer while no hole can result.
        // SAFETY: the kernel chooses the address.
        let staged = unsafe { sys::map(0, size, protection, sharing, Some(file)) }?;
        let flags = (libc::MREMAP_MAYMOVE | libc::MREMAP_FIXED) as u64;
        // SAFETY: as in `protect`; the staged mapping is ours too.
        let moved = unsafe { sys::syscall(libc::SYS_mremap, [staged, size, size, flags, address]) };
        moved.map(drop).inspect_err(|_| {
            // SAFETY: nothing else knows of the staged mapping.
            unsafe { sys::unmap(staged, size) };
            require_mapped(address, size);
        })
    }

    /// Has the kernel report that part of a file is mapped at `pages`, if it can be mapped.
    /// The caller must replace it before the guest runs, or stop the guest.
    pub fn announce_file(&self, pages: Range<u64>, protection: c_int, file: (c_int, u64)) {
        let [address, size] = self.locate(&pages);
        let map = |address, flags| {
            // SAFETY: as in `protect`, or the kernel chooses the address.
            unsafe { sys::map(address, size, protection, libc::MAP_PRIVATE | flags, Some(file)) }
        };
        // As in `map_file`, a refusal must come while no hole can result.
        if let Ok(trial) = map(0, 0) {
            // SAFETY: nothing else knows of the trial mapping.
            unsafe { sys::unmap(trial, size) };
            let _ = map(address, libc::MAP_FIXED).inspect_err(|_| require_mapped(address, size));
        }
    }

    /// Moves anonymous pages to the offset `to` without copying. The source stays mapped, empty.
    pub fn move_pages(&self, from: Range<u64>, to: u64) -> Result<(), Errno> {
        let [source, size] = self.locate(&from);
        let [target, _] = self.locate(&(to..to + size));
        let flags = (libc::MREMAP_MAYMOVE | libc::MREMAP_FIXED | libc::MREMAP_DONTUNMAP) as u64;
        // SAFETY: as in `protect`.
        let moved = unsafe { sys::syscall(libc::SYS_mremap, [source, size, size, flags, target]) };
        moved.map(drop).inspect_err(|_| require_mapped(target, size))
    }

    /// Labels `pages` in `/proc/self/maps`, on kernels that can.
    fn name(&self, pages: Range<u64>) {
        static SUPPORTED: AtomicBool = AtomicBool::new(true);
        if SUPPORTED.load(Relaxed) {
            let [address, size] = self.locate(&pages);
            let name = match self.guard {
                Some(CAGE_GUARD) => c"halite-cage",
                _ => c"halite-sandbox",
            };
            let (option, kind) = (libc::PR_SET_VMA as u64, libc::PR_SET_VMA_ANON_NAME as u64);
            let arguments = [option, kind, address, size, address_of(name)];
            // SAFETY: the kernel only reads the name.
            if unsafe { sys::syscall(libc::SYS_prctl, arguments) } == Err(Errno(libc::EINVAL)) {
                SUPPORTED.store(false, Relaxed);
            }
        }
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        if let Some(guard) = self.guard {
            // SAFETY: the cage that owned these pages is gone.
            return unsafe { sys::unmap(self.base - guard, self.size + 2 * guard) };
        }
        // A slot that cannot be wiped is never used again.
        if self.release(self.interior()).is_ok() {
            match self.base {
                0 => lock(&SLOTS).zero = ZeroSlot::Free,
                base => lock(&SLOTS).free.push(base),
            }
        }
    }
}

impl Slots {
    fn take(&mut self) -> Result<u64> {
        let mut count = self.reserved.clamp(1, 256);
        loop {
            if let Some(base) = self.free.pop() {
                return Ok(base);
            }
            match reserve(count * REGION_SIZE, REGION_SIZE, SLOT_GUARD) {
                Ok(start) => {
                    let bases = (0..count).map(|index| start + index * REGION_SIZE);
                    self.free.extend(bases.rev());
                    self.reserved += count;
                }
                Err(error) if count == 1 => return Err(error),
                Err(_) => count /= 2,
            }
        }
    }

    fn take_zero(&mut self) -> bool {
        let taken = match self.zero {
            ZeroSlot::Unreserved => reserve_at(0..REGION_SIZE + SLOT_GUARD),
            ZeroSlot::Free => true,
            ZeroSlot::Taken => false,
        };
        if taken {
            self.zero = ZeroSlot::Taken;
        }
        taken
    }
}

/// Reserves `range` if it is free, but for any pages next to zero that the process may not map.
fn reserve_at(range: Range<u64>) -> bool {
    for start in (range.start..=range.start.max(SLOT_GUARD)).step_by(PAGE as usize) {
        let size = range.end - start;
        let flags = ANONYMOUS | libc::MAP_FIXED_NOREPLACE;
        // SAFETY: this flag replaces nothing.
        match unsafe { sys::map(start, size, libc::PROT_NONE, flags, None) } {
            Ok(address) if address == start => return true,
            Ok(address) => {
                // SAFETY: an emulator ignored the flag and made a new mapping elsewhere.
                unsafe { sys::unmap(address, size) };
                break;
            }
            Err(Errno(libc::EPERM | libc::EACCES)) => {}
            Err(_) => break,
        }
    }
    false
}

/// Reserves `size` bytes at a multiple of `align`, with `guard` more on each side.
fn reserve(size: u64, align: u64, guard: u64) -> Result<u64> {
    let total = size + 2 * guard + align;
    // SAFETY: the kernel chooses the address.
    let start = unsafe { sys::map(0, total, libc::PROT_NONE, ANONYMOUS, None) }.map_err(|errno| {
        match errno.during("reserve address space") {
            Error::System { .. } => Error::AddressSpace(total),
            error => error,
        }
    })?;
    let base = (start + guard).next_multiple_of(align);
    let end = base + size + guard;
    // SAFETY: both ends are new, and lie outside the guards.
    unsafe {
        sys::unmap(start, base - guard - start);
        sys::unmap(end, start + total - end);
    }
    Ok(base)
}

/// Aborts if a failed replacement left a hole, as the kernel may when it is out of memory itself.
fn require_mapped(address: u64, size: u64) {
    // SAFETY: an asynchronous `msync` does nothing but check that the range is mapped.
    if unsafe { sys::syscall(libc::SYS_msync, [address, size, libc::MS_ASYNC as u64]) }.is_err() {
        eprintln!("halite: the kernel left a hole in a sandbox");
        std::process::abort();
    }
}
