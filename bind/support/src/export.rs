//! How a generated function finds its export.

use halite_runtime::{Error, Func, FuncCache, Guest, Module, Params, Ptr, Result, Results};

/// The name and digest of one set of bindings.
#[derive(Debug)]
pub struct Bindings {
    name: &'static str,
    digest: &'static str,
}

impl Bindings {
    /// Those that `halite bind` gave this name and digest.
    pub const fn new(name: &'static str, digest: &'static str) -> Self {
        Self { name, digest }
    }

    /// Checks that `module` was built for them.
    pub fn check(&self, module: &Module) -> Result<()> {
        module.check_bindings(self.name, self.digest)
    }
}

/// One function of a set of bindings.
#[derive(Debug)]
pub struct Export {
    bindings: &'static Bindings,
    name: &'static str,
    cache: FuncCache,
}

impl Export {
    /// The export with this name.
    pub const fn new(bindings: &'static Bindings, name: &'static str) -> Self {
        Self { bindings, name, cache: FuncCache::new() }
    }

    /// Calls it.
    #[inline(always)]
    pub fn call<P: Params, R: Results>(&self, guest: &mut Guest, params: P) -> Result<R> {
        self.find(guest)?.call(guest, params)
    }

    /// Calls it for the address of a variable.
    pub fn locate<T: 'static>(&self, guest: &mut Guest) -> Result<Ptr<T>> {
        let address: Ptr<T> = self.call(guest, ())?;
        let name = || self.name.trim_start_matches("__halite_address_").into();
        if address.is_null() { Err(Error::MissingExport(name())) } else { Ok(address) }
    }

    #[inline(always)]
    pub(crate) fn find<P, R>(&self, guest: &Guest) -> Result<Func<P, R>> {
        self.cache.get(guest).map_or_else(|| self.look_up(guest.module()).map(Func::cast), Ok)
    }

    #[cold]
    fn look_up(&self, module: &Module) -> Result<Func<(), ()>> {
        self.bindings.check(module)?;
        self.cache.fill(module, self.name)
    }
}

/// What the generated trait `Functions` needs of its implementor.
pub trait AsGuest {
    /// The guest itself.
    fn as_guest(&mut self) -> &mut Guest;
}

impl AsGuest for Guest {
    #[inline(always)]
    fn as_guest(&mut self) -> &mut Guest {
        self
    }
}
