//! The segments that confine `nacl32` guests, in the process's local descriptor table.
//!
//! A segment's base has 32 bits, so the low 4 GiB has sixteen places for such a sandbox. Each gets
//! a code and a data descriptor that span it exactly. They are written once and never change, so
//! no thread can hold a stale one. As on the other targets, only page protection tells code from data.
//!
//! The one exception is the code segment at base zero, which spans 4 GiB: AMD's processors use their
//! cache of decoded instructions only then. A sandbox has that base only while it holds the
//! reservation of all 4 GiB, in which nothing else is executable.

use crate::core::os::{Lock, address_of, address_of_mut, syscall};
use crate::error::{Error, Result};
use halite_verifier::layout::{NACL32_REGION_SIZE, PAGE_SIZE, REGION_SIZE};
use std::sync::OnceLock;

/// How many sandboxes fit below 4 GiB.
const PLACES: usize = (REGION_SIZE / NACL32_REGION_SIZE as u64) as usize;

/// Linux's selectors for 64-bit code and for flat data, which are part of its ABI.
pub(crate) const HOST: Selectors = Selectors { code: 0x33, data: 0x2b };

/// The index of the first place's first descriptor.
static FIRST: OnceLock<u32> = OnceLock::new();

/// A code segment and a data segment.
#[derive(Clone, Copy)]
pub(crate) struct Selectors {
    pub code: u16,
    pub data: u16,
}

impl Selectors {
    /// Those of the sandbox at `base`. Loading its module has called [`install`].
    pub fn of(base: u64) -> Self {
        const LOCAL_USER: u32 = 0b111;
        let index = FIRST.get().expect("the segments are installed") + 2 * place(base) as u32;
        let [code, data] = [index, index + 1].map(|index| (index << 3 | LOCAL_USER) as u16);
        Self { code, data }
    }
}

/// The number of the place at `base`.
fn place(base: u64) -> usize {
    (base / NACL32_REGION_SIZE as u64) as usize
}

/// Writes the descriptors, unless that has been done.
pub(crate) fn install() -> Result<()> {
    const NO_SEGMENTS: &str = "no 32-bit segments, which the nacl32 target needs; the kernel lacks `modify_ldt` \
        (CONFIG_MODIFY_LDT_SYSCALL) or a seccomp filter forbids it. Build the module for another target";
    static INSTALLING: Lock<()> = Lock::new(());
    let _alone = INSTALLING.lock();
    if FIRST.get().is_none() {
        let first = write_descriptors().ok_or(Error::UnfitMachine(NO_SEGMENTS))?;
        FIRST.get_or_init(|| first);
    }
    Ok(())
}

/// Appends them to whatever descriptors the host has, and returns the first's index.
fn write_descriptors() -> Option<u32> {
    const READ: u64 = 0;
    const WRITE: u64 = 0x11;
    // The flags of `struct user_desc`: 32 bits, with a limit in pages; and code that cannot be read.
    const DATA: u32 = 1 | 1 << 4;
    const CODE: u32 = DATA | 2 << 1 | 1 << 3;
    /// Beyond this, a selector in the upper half of an address would make it non-canonical.
    const MAX_DESCRIPTORS: usize = 4096;

    // The call returns a C `int`, so its errors do not look like those of others.
    // SAFETY: the kernel reads or writes only the buffer, and no register holds a new descriptor.
    let modify_ldt = |arguments| unsafe { syscall(libc::SYS_modify_ldt, arguments) }.ok().filter(|&n| n as i32 >= 0);
    let mut table = vec![0_u64; 2 * MAX_DESCRIPTORS];
    modify_ldt([READ, address_of_mut(&mut table[..]), size_of_val(&table[..]) as u64])?;
    let first = table.iter().rposition(|&descriptor| descriptor != 0).map_or(0, |last| last + 1);
    if first + 2 * PLACES > MAX_DESCRIPTORS {
        return None;
    }
    let size = NACL32_REGION_SIZE as u64;
    for index in 0..2 * PLACES {
        let (base, flags) = (index as u64 / 2 * size, [CODE, DATA][index % 2]);
        let pages = if (base, flags) == (0, CODE) { REGION_SIZE } else { size } / u64::from(PAGE_SIZE);
        let descriptor = [(first + index) as u32, base as u32, pages as u32 - 1, flags];
        modify_ldt([WRITE, address_of(&descriptor), size_of_val(&descriptor) as u64])?;
    }
    Some(first as u32)
}

#[cfg(test)]
mod tests {
    /// The table would be full after 128 times.
    #[test]
    fn the_descriptors_are_written_once() {
        (0..200).try_for_each(|_| super::install()).unwrap();
    }
}
