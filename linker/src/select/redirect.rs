//! Undefined references that mean another symbol than the one they name.

use crate::options::Options;
use rustc_hash::FxHashMap;

/// What a library's start file calls in place of `main`.
pub const READY_SYMBOL: &[u8] = b"__halite_ready";

/// Renames for undefined references. Definitions keep their names.
pub struct Redirects {
    renames: FxHashMap<Vec<u8>, Vec<u8>>,
    is_library: bool,
}

impl Redirects {
    pub fn new(options: &Options) -> Self {
        let mut this = Self { renames: FxHashMap::default(), is_library: options.library };
        for name in &options.wrap {
            this.wrap(name, &format!("__wrap_{name}"), &format!("__real_{name}"));
        }
        this
    }

    /// Sends uses of `name` to `other`.
    pub fn add(&mut self, name: &[u8], other: &[u8]) {
        self.renames.insert(name.into(), other.into());
    }

    /// Sends uses of `name` to `wrapper`, and uses of `real` to `name`.
    pub fn wrap(&mut self, name: &str, wrapper: &str, real: &str) {
        self.add(name.as_bytes(), wrapper.as_bytes());
        self.add(real.as_bytes(), name.as_bytes());
    }

    pub fn apply<'a>(&'a self, name: &'a [u8]) -> &'a [u8] {
        if self.is_library && name == b"main" {
            return READY_SYMBOL;
        }
        self.renames.get(name).map_or(name, Vec::as_slice)
    }
}
