//! Loads a module on a thread of its own, while `halite run` checks the cache and puts up the second wall.

use anyhow::{Context, Result};
use halite_runtime::{Config, Error, Module, on_another_processor};
use std::fs::File;
use std::path::PathBuf;
use std::thread::{Builder, JoinHandle};

/// A module that is being read and verified.
///
/// Its thread is outside the second wall, so it must be finished before any guest runs, even if its module is not wanted.
#[must_use]
pub struct Loading(JoinHandle<Result<Module, Error>>);

impl Loading {
    pub fn of_file(file: File, path: PathBuf, config: &Config) -> Result<Self> {
        Self::start(config, |config| Module::map_for(file, path, config))
    }

    pub fn of_bytes(bytes: Vec<u8>, config: &Config) -> Result<Self> {
        Self::start(config, |config| Module::new_for(bytes, config))
    }

    fn start(config: &Config, load: impl FnOnce(&Config) -> Result<Module, Error> + Send + 'static) -> Result<Self> {
        let config = config.clone();
        let thread =
            Builder::new().spawn(on_another_processor(move || load(&config))).context("cannot start a thread")?;
        std::thread::yield_now();
        Ok(Self(thread))
    }

    /// Waits until the thread is gone.
    pub fn finish(self) -> Result<Module, Error> {
        self.0.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    }
}
