//! What instrumented code calls, so that one build holds every mutant.
//!
//! The driver and the tests share a file with one byte for each condition. The driver forces a
//! condition there, and the tests note which values each has had.

use std::sync::LazyLock;
use std::sync::atomic::{AtomicU8, Ordering::Relaxed};

/// The environment variable that names the file. Without it nothing is forced.
pub const VARIABLE: &str = "HALITE_SWITCHES";

/// The bit which says that a condition has had `value`.
pub const fn seen(value: bool) -> u8 {
    1 << value as u8
}

/// The bit which makes a condition yield `value`.
pub const fn forced(value: bool) -> u8 {
    4 << value as u8
}

static SWITCHES: LazyLock<&[AtomicU8]> = LazyLock::new(|| {
    let Some(path) = std::env::var_os(VARIABLE) else { return &[] };
    let file = std::fs::File::options().read(true).write(true).open(path).unwrap();
    let map = Box::leak(Box::new(memmap2::MmapRaw::map_raw(&file).unwrap()));
    // SAFETY: the mapping is never dropped, and this process only reaches it through these atomics.
    unsafe { std::slice::from_raw_parts(map.as_mut_ptr().cast(), map.len()) }
});

/// The `value` of condition number `index`, unless it is forced.
#[inline(always)]
pub fn condition(index: usize, value: bool) -> bool {
    let Some(switch) = SWITCHES.get(index) else { return value };
    let state = switch.load(Relaxed);
    if state & seen(value) == 0 {
        switch.fetch_or(seen(value), Relaxed);
    }
    value != (state & forced(!value) != 0)
}

/// A build script's output, read at run time so that the script can be mutated without a rebuild.
pub type Generated = LazyLock<Vec<u8>>;

/// Stands in for `include_bytes!`, and yields a [`Generated`].
#[macro_export]
macro_rules! generated {
    ($path:expr) => {
        $crate::Generated::new(|| $crate::read($path))
    };
}

#[doc(hidden)]
pub fn read(path: &str) -> Vec<u8> {
    std::fs::read(path).unwrap()
}
