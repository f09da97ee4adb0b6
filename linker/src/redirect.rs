//! Undefined references that mean another symbol than the one they name.

use crate::options::Options;
use rustc_hash::FxHashMap;

/// What a library's start file calls in place of `main`.
pub const READY_SYMBOL: &[u8] = b"__halite_ready";

/// Renames for undefined references. Definitions keep their names.
#[derive(Default)]
pub struct Redirects(FxHashMap<Vec<u8>, Vec<u8>>);

impl Redirects {
    pub fn new(options: &Options) -> Self {
        let mut this = Self::default();
        for name in &options.wrap {
            this.wrap(name, &format!("__wrap_{name}"), &format!("__real_{name}"));
        }
        if options.library {
            this.add(b"main", READY_SYMBOL);
        }
        this
    }

    /// Sends uses of `name` to `other`.
    pub fn add(&mut self, name: &[u8], other: &[u8]) {
        self.0.insert(name.into(), other.into());
    }

    /// Sends uses of `name` to `wrapper`, and uses of `real` to `name`.
    pub fn wrap(&mut self, name: &str, wrapper: &str, real: &str) {
        self.add(name.as_bytes(), wrapper.as_bytes());
        self.add(real.as_bytes(), name.as_bytes());
    }

    pub fn apply<'a>(&'a self, name: &'a [u8]) -> &'a [u8] {
        self.0.get(name).map_or(name, Vec::as_slice)
    }
}
