//! What the host offers to a JIT's code by name.

use halite_runtime::{Config, Guest, Incoming, Params, Ptr, Result, Results, Returned};
use rustc_hash::FxHashMap;
use std::sync::Arc;

/// The meaning of an imported name: a host function, or a place in the sandbox.
#[derive(Clone)]
pub struct Symbol {
    locate: Arc<Locate>,
    import: Option<Arc<Import>>,
}

/// Finds a symbol's address in a guest, where a host function becomes a callback.
type Locate = dyn Fn(&Guest) -> Result<u64> + Send + Sync;
/// Makes a host function the import of a library that has this name.
type Import = dyn Fn(Config, &str) -> Config + Send + Sync;

impl Symbol {
    /// A host function, as for [`Config::import`].
    pub fn function<P: Params, R: Results>(
        function: impl Fn(&mut Guest, P) -> Result<R> + Send + Sync + 'static,
    ) -> Self {
        let function = Arc::new(function);
        let copy = move || {
            let function = function.clone();
            move |guest: &mut Guest, params: P| function(guest, params)
        };
        let other = copy.clone();
        Self {
            locate: Arc::new(move |guest| Ok(guest.callback(copy())?.leak().offset())),
            import: Some(Arc::new(move |config, name| config.import(name, other()))),
        }
    }

    /// A host function whose signature is known only at run time, as for [`Config::import_raw`].
    pub fn raw(function: impl Fn(&mut Guest, Incoming<'_>) -> Result<Returned> + Send + Sync + 'static) -> Self {
        let function = Arc::new(function);
        let copy = move || {
            let function = function.clone();
            move |guest: &mut Guest, arguments: Incoming<'_>| function(guest, arguments)
        };
        let other = copy.clone();
        Self {
            locate: Arc::new(move |guest| Ok(guest.callback_raw(copy())?.leak().offset())),
            import: Some(Arc::new(move |config, name| config.import_raw(name, other()))),
        }
    }

    /// Code or data that is in the sandbox already, such as a buffer. An added object reaches it only below 2 GiB.
    pub fn address<T>(place: Ptr<T>) -> Self {
        let offset = place.offset();
        Self { locate: Arc::new(move |_| Ok(offset)), import: None }
    }

    pub(super) fn locate(&self, guest: &Guest) -> Result<u64> {
        (self.locate)(guest)
    }

    /// `config`, in which the import `name` is this, if this is a function.
    pub(super) fn import(&self, config: Config, name: &str) -> Config {
        match &self.import {
            Some(import) => import(config, name),
            None => config,
        }
    }
}

pub(super) type Lookup = Box<dyn Fn(&str) -> Option<Symbol> + Send>;

/// The host's symbols.
#[derive(Default)]
pub(super) struct HostSymbols {
    pub named: FxHashMap<String, Symbol>,
    /// The last is asked first.
    pub lookups: Vec<Lookup>,
}

impl HostSymbols {
    pub fn get(&mut self, name: &str) -> Option<&Symbol> {
        if !self.named.contains_key(name) {
            let found = self.lookups.iter().rev().find_map(|lookup| lookup(name))?;
            self.named.insert(name.to_owned(), found);
        }
        self.named.get(name)
    }
}
