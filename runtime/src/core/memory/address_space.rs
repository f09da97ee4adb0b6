//! Finding address space for sandboxes and cages, and taking it back.

use crate::core::os::{Errno, Lock, NO_ACCESS, PAGE, sealed};
use crate::error::{Error, Result};
use halite_verifier::layout::{GUARD_SIZE, REGION_SIZE};
use rustix::mm::{MapFlags, mmap, mmap_anonymous, munmap};
use std::ops::Range;

/// Private memory that counts against no commit limit.
pub(super) const UNCOMMITTED: MapFlags = MapFlags::PRIVATE.union(MapFlags::NORESERVE);
/// The guard inside each edge of a reservation, and beyond each edge of a batch of slots.
pub(super) const EDGE: u64 = GUARD_SIZE as u64;

/// A power-of-two range of addresses between guards. All of it is mapped, at first without access.
pub(crate) struct Space {
    pub(super) base: u64,
    pub(super) size: u64,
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

static SLOTS: Lock<Slots> = Lock::new(Slots { free: Vec::new(), reserved: 0, zero: ZeroSlot::Unreserved });

impl Space {
    /// A 4 GiB slot for a sandbox: at base zero, if that is wanted and free.
    pub fn slot(prefer_zero: bool) -> Result<Self> {
        let mut slots = SLOTS.lock();
        let base = if prefer_zero && slots.take_zero() { 0 } else { slots.take()? };
        Ok(Self { base, size: REGION_SIZE, guard: None })
    }

    /// 256 MiB below 4 GiB, for a sandbox that segments confine, so that it needs no outer guards.
    /// At base zero it keeps all 4 GiB reserved, because its code segment spans them.
    pub fn low(prefer_zero: bool) -> Result<Self> {
        let size = halite_verifier::layout::NACL32_REGION_SIZE.into();
        let mut slots = SLOTS.lock();
        if prefer_zero && slots.take_zero() {
            return Ok(Self { base: 0, size, guard: None });
        } else if slots.zero == ZeroSlot::Free {
            // SAFETY: no sandbox uses the slot, which is reserved anew if one asks for it.
            unsafe { unmap(0..REGION_SIZE + EDGE) };
            slots.zero = ZeroSlot::Unreserved;
        }
        let base = (size..REGION_SIZE).step_by(size as usize).find(|&base| reserve_at(base..base + size));
        let full =
            Error::Limit("nacl32 sandboxes (at most 15 fit below 4 GiB, and none beside any sandbox at base zero)");
        Ok(Self { base: base.ok_or(full)?, size, guard: Some(0) })
    }

    /// `size` bytes between two guards of `guard` bytes.
    pub fn guarded(size: u64, guard: u64) -> Result<Self> {
        let base = reserve(size, size, guard)?;
        // Every kernel shows a file's name in /proc/self/maps, but few can name anonymous memory.
        if let Some(label) = sealed::file(c"halite-cage-guard", &[]) {
            for start in [base - guard, base + size] {
                // SAFETY: the guard is ours, and stays inaccessible. After a failure nothing here is used or unmapped.
                unsafe { mmap(start as _, guard as usize, NO_ACCESS, UNCOMMITTED | MapFlags::FIXED, &label, 0) }
                    .map_err(Error::system("map a guard"))?;
            }
        }
        Ok(Self { base, size, guard: Some(guard) })
    }

    /// Gives the space back. A slot is used again only if `wipe` succeeds.
    ///
    /// # Safety
    ///
    /// Nothing uses the space any more.
    pub(super) unsafe fn give_back(&self, wipe: impl FnOnce() -> bool) {
        match (self.guard, self.base) {
            // SAFETY: passed on to the caller.
            (Some(guard), base) => unsafe { unmap(base - guard..base + self.size + guard) },
            _ if !wipe() => {}
            (None, 0) => SLOTS.lock().zero = ZeroSlot::Free,
            (None, base) => SLOTS.lock().free.push(base),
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
            match reserve(count * REGION_SIZE, REGION_SIZE, EDGE) {
                Ok(start) => {
                    self.free.extend((0..count).rev().map(|index| start + index * REGION_SIZE));
                    self.reserved += count;
                }
                Err(error) if count == 1 => return Err(error),
                Err(_) => count /= 2,
            }
        }
    }

    fn take_zero(&mut self) -> bool {
        if self.zero == ZeroSlot::Unreserved && reserve_at(0..REGION_SIZE + EDGE) {
            self.zero = ZeroSlot::Free;
        }
        self.zero != ZeroSlot::Unreserved && std::mem::replace(&mut self.zero, ZeroSlot::Taken) == ZeroSlot::Free
    }
}

/// Reserves `range` if it is free, but for any pages next to zero that the process may not map.
pub(super) fn reserve_at(range: Range<u64>) -> bool {
    for start in (range.start..=range.start.max(EDGE)).step_by(PAGE as usize) {
        let (size, flags) = (range.end - start, UNCOMMITTED | MapFlags::FIXED_NOREPLACE);
        // SAFETY: this flag replaces nothing.
        match unsafe { mmap_anonymous(start as _, size as usize, NO_ACCESS, flags) }.map(|address| address as u64) {
            Ok(address) if address == start => return true,
            Ok(address) => {
                // SAFETY: an emulator ignored the flag and made a new mapping elsewhere.
                unsafe { unmap(address..address + size) };
                break;
            }
            Err(Errno::PERM | Errno::ACCESS) => {}
            Err(_) => break,
        }
    }
    false
}

/// Reserves `size` bytes at a multiple of `align`, with `guard` more on each side.
fn reserve(size: u64, align: u64, guard: u64) -> Result<u64> {
    let total = size + 2 * guard + align;
    // SAFETY: the kernel chooses the address.
    let start = unsafe { mmap_anonymous(std::ptr::null_mut(), total as usize, NO_ACCESS, UNCOMMITTED) };
    let start = start.or(Err(Error::AddressSpace(total)))? as u64;
    let base = (start + guard).next_multiple_of(align);
    // SAFETY: both ends are new, and lie outside the guards.
    unsafe {
        unmap(start..base - guard);
        unmap(base + size + guard..start + total);
    }
    Ok(base)
}

/// `munmap`. It can fail only by splitting a mapping at the kernel's limit, which leaks the range.
///
/// # Safety
///
/// The caller owns the range and nothing uses it any more.
pub(super) unsafe fn unmap(range: Range<u64>) {
    // SAFETY: passed on to the caller.
    let _ = unsafe { munmap(range.start as _, (range.end - range.start) as usize) };
}
