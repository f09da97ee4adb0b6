//! Starts the instance of a JIT.

use super::library::{Library, once};
use super::symbol::HostSymbols;
use crate::Result;
use halite_runtime::{Config, Guest, Instance, Template};
use std::sync::OnceLock;

const DEFAULT_ROOM: u64 = 256 << 20;

/// How an instance is to differ from the default.
#[derive(Default)]
pub struct Start {
    pub config: Option<Config>,
    pub library: Option<Box<dyn Fn() -> Result<Library> + Send>>,
}

pub fn default_config() -> Config {
    Config::new().room_for_code(DEFAULT_ROOM)
}

impl Start {
    /// A new instance, whose library's imports are the `host`'s symbols.
    pub fn run(&self, host: &mut HostSymbols) -> Result<(Library, Instance)> {
        // Some front ends make a module for each expression. A template recycles their sandboxes.
        static PLAIN: OnceLock<Template> = OnceLock::new();
        let library = self.library.as_ref().map_or_else(Library::empty, |make| make())?;
        if self.config.is_none() && self.library.is_none() {
            let template = once(&PLAIN, || Ok(Template::new(&library.module, &default_config())?))?;
            return Ok((library, template.instantiate()?));
        }
        let mut config = self.config.clone().unwrap_or_else(default_config);
        for name in library.module.imports() {
            config = host.get(name)?.into_iter().fold(config, |config, symbol| symbol.import(config, name));
        }
        let mut instance = Instance::new(&library.module, &config)?;
        library.prepare(&mut instance)?;
        Ok((library, instance))
    }

    /// The library of an instance that was started elsewhere. Its variables are known if it is the builder's.
    pub fn join(&self, guest: &mut Guest) -> Result<Library> {
        let named = self.library.as_ref().map(|make| make()).transpose()?;
        let library = named.filter(|it| it.module == *guest.module()).unwrap_or_else(|| guest.module().clone().into());
        library.prepare(guest)?;
        Ok(library)
    }
}
