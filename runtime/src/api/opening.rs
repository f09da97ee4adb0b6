//! Loading a module in the form that a configuration will need first.

use super::config::Config;
use super::module::Module;
use crate::error::Result;
use std::path::Path;

impl Module {
    /// Like [`Module::new`], but a first instance with this `config` starts sooner.
    pub fn new_for(bytes: impl Into<Vec<u8>>, config: &Config) -> Result<Self> {
        Self::new_with(bytes.into(), config.preference)
    }

    /// Like [`Module::open`], but a first instance with this `config` starts sooner.
    pub fn open_for(path: impl AsRef<Path>, config: &Config) -> Result<Self> {
        Self::open_with(path.as_ref(), config.preference)
    }

    /// Like [`Module::open_for`], for a `file` that has been opened from `path`, but constants of 2 MiB or more are mapped
    /// from it and cost no time until they are used.
    ///
    /// As with a native shared library, replace such a file by renaming and never in place. A write cannot harm the
    /// host, but the guests see it: [`Module::has_changed`] tells. There are no views of mapped constants.
    pub fn map_for(file: std::fs::File, path: impl AsRef<Path>, config: &Config) -> Result<Self> {
        Self::map_with(file, path.as_ref(), config.preference)
    }
}
