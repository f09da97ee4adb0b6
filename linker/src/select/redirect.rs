//! Symbols that mean another name than the one they have.

use crate::libc;
use crate::options::Options;
use crate::select::chosen::Reason;
use rustc_hash::FxHashMap;

/// What a library's start file calls in place of `main`.
pub const READY_SYMBOL: &[u8] = b"__halite_ready";

/// The two names that tell a shadowed definition and its replacement apart: the system's, and then the other.
pub fn shadow_names(name: &[u8]) -> [Vec<u8>; 2] {
    [&b"@system"[..], b"@replacement"].map(|suffix| [name, suffix].concat())
}

/// Renames for undefined references, and for a few of the system's definitions.
pub struct Redirects {
    /// From `--wrap`. A shared library was linked before, so they do not apply to it.
    wraps: FxHashMap<Vec<u8>, Vec<u8>>,
    /// The linker's own.
    renames: FxHashMap<Vec<u8>, Vec<u8>>,
    shadowed: FxHashMap<Vec<u8>, Vec<u8>>,
    is_library: bool,
}

impl Redirects {
    pub fn new(options: &Options) -> Self {
        let pairs =
            |name: &String| [(name.clone(), format!("__wrap_{name}")), (format!("__real_{name}"), name.clone())];
        let wraps = options.wrap.iter().flat_map(pairs).map(|(name, other)| (name.into(), other.into())).collect();
        Self { wraps, renames: FxHashMap::default(), shadowed: FxHashMap::default(), is_library: options.library }
    }

    /// Sends uses of `name` to `other`.
    pub fn add(&mut self, name: &[u8], other: &[u8]) {
        self.renames.insert(name.into(), other.into());
    }

    /// Keeps the system's definition of `name` beside the one that replaces it. See [`super::shadows`].
    pub fn shadow(&mut self, name: &[u8]) {
        let [system, replacement] = shadow_names(name);
        self.shadowed.insert(name.into(), system);
        self.renames.insert(replacement, name.into());
    }

    /// What an object that is in the link for this `reason` defines with a definition of `name`.
    pub fn of_definition<'a>(&'a self, reason: Reason, name: &'a [u8]) -> &'a [u8] {
        self.shadowed.get(name).filter(|_| reason == Reason::System).map_or(name, Vec::as_slice)
    }

    /// What `name` means where an object that is in the link for this `reason` leaves it undefined.
    pub fn apply<'a>(&'a self, reason: Reason, name: &'a [u8]) -> &'a [u8] {
        if self.is_library && name == b"main" {
            return READY_SYMBOL;
        }
        let name = self.wraps.get(name).filter(|_| reason != Reason::Shared).map_or(name, Vec::as_slice);
        let own = || if libc::is_allocator(name) { name } else { self.of_definition(reason, name) };
        self.renames.get(name).map_or_else(own, Vec::as_slice)
    }
}
