//! Undefined references that mean another symbol than the one they name.

use crate::options::Options;
use crate::select::chosen::Reason;
use rustc_hash::FxHashMap;

/// What a library's start file calls in place of `main`.
pub const READY_SYMBOL: &[u8] = b"__halite_ready";

/// Renames for undefined references. Definitions keep their names.
pub struct Redirects {
    /// From `--wrap`. A shared library was linked before, so they do not apply to it.
    wraps: FxHashMap<Vec<u8>, Vec<u8>>,
    /// The linker's own.
    renames: FxHashMap<Vec<u8>, Vec<u8>>,
    is_library: bool,
}

impl Redirects {
    pub fn new(options: &Options) -> Self {
        let pairs =
            |name: &String| [(name.clone(), format!("__wrap_{name}")), (format!("__real_{name}"), name.clone())];
        let wraps = options.wrap.iter().flat_map(pairs).map(|(name, other)| (name.into(), other.into())).collect();
        Self { wraps, renames: FxHashMap::default(), is_library: options.library }
    }

    /// Sends uses of `name` to `other`.
    pub fn add(&mut self, name: &[u8], other: &[u8]) {
        self.renames.insert(name.into(), other.into());
    }

    /// What `name` means where an object that is in the link for this `reason` leaves it undefined.
    pub fn apply<'a>(&'a self, reason: Reason, name: &'a [u8]) -> &'a [u8] {
        if self.is_library && name == b"main" {
            return READY_SYMBOL;
        }
        let name = self.wraps.get(name).filter(|_| reason != Reason::Shared).map_or(name, Vec::as_slice);
        self.renames.get(name).map_or(name, Vec::as_slice)
    }
}
