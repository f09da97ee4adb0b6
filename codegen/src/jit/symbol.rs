//! What the host offers to a JIT's code by name.

use halite_runtime::{Callback, Config, Guest, Incoming, Params, Ptr, Raw, Result, Results, Returned};
use rustc_hash::{FxHashMap, FxHashSet};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

/// The meaning of an imported name: a host function, or a place in the sandbox.
#[derive(Clone)]
pub struct Symbol {
    locate: Arc<Locate>,
    import: Option<Arc<Import>>,
}

/// Finds a symbol's address in a guest, where a host function becomes a callback.
type Locate = dyn Fn(&Guest) -> Result<(u64, Keep)> + Send + Sync;
/// Makes that address last. If this is dropped instead, the callback's slot is free again.
pub(super) type Keep = Box<dyn FnOnce() + Send>;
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
            locate: Arc::new(move |guest| guest.callback(copy()).map(located)),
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
            locate: Arc::new(move |guest| guest.callback_raw(copy()).map(located)),
            import: Some(Arc::new(move |config, name| config.import_raw(name, other()))),
        }
    }

    /// Code or data that is in the sandbox already, such as a buffer. An added object reaches it only below 2 GiB.
    pub fn address<T>(place: Ptr<T>) -> Self {
        let place = place.cast::<u8>();
        let locate = move |guest: &Guest| Raw::new(place, guest).map(|_| (place.offset(), Box::new(|| ()) as Keep));
        Self { locate: Arc::new(locate), import: None }
    }

    pub(super) fn locate(&self, guest: &Guest) -> Result<(u64, Keep)> {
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

fn located<P: 'static, R: 'static>(callback: Callback<P, R>) -> (u64, Keep) {
    (callback.func().offset(), Box::new(|| _ = callback.leak()))
}

pub(super) type Lookup = Box<dyn Fn(&str) -> Option<Symbol> + Send>;

/// The host's symbols.
#[derive(Default)]
pub(super) struct HostSymbols {
    pub named: FxHashMap<String, Symbol>,
    /// Those that got their meaning after the library had its imports.
    pub late: FxHashSet<String>,
    /// The last is asked first.
    pub lookups: Vec<Lookup>,
}

impl HostSymbols {
    /// A panic in a lookup function becomes an error, since it would leave a finalisation half done.
    pub fn get(&mut self, name: &str) -> crate::Result<Option<&Symbol>> {
        if !self.named.contains_key(name) {
            let look_up = AssertUnwindSafe(|| self.lookups.iter().rev().find_map(|lookup| lookup(name)));
            let found =
                catch_unwind(look_up).map_err(|_| crate::Error::definition(name, "made a lookup function panic"))?;
            self.named.extend(found.map(|symbol| (name.to_owned(), symbol)));
        }
        Ok(self.named.get(name))
    }
}
