//! Pointers to functions in both directions: the guest's for the host to call, and the host's for the guest.

use super::cage::{Cage, FromCage, IntoCage, Origin, Ptr, Raw, plain_value};
use super::local::Callbacks;
use super::module::Module;
use super::values::{Params, Results, Value};
use crate::core::crossing::Attention;
use crate::error::Result;
use std::borrow::Borrow;
use std::fmt;
use std::marker::PhantomData;
use std::sync::Weak;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// A function in the guest that takes `P` and returns `R`.
///
/// It comes from [`crate::Module::func`], or from the guest as a value. Any offset is safe to call.
/// Using it with another module or instance than it came from gives [`crate::Error::Foreign`].
pub struct Func<P, R>(u64, pub(crate) Origin, PhantomData<fn(P) -> R>);

impl<P, R> Func<P, R> {
    /// The null pointer.
    pub const NULL: Self = Self::at(0);

    /// The function at this offset, in whichever instance it is used.
    pub const fn at(offset: u64) -> Self {
        Self::with_origin(offset, Origin::NONE)
    }

    pub(crate) const fn with_origin(offset: u64, origin: Origin) -> Self {
        Self(offset, origin, PhantomData)
    }

    /// The same function, with another signature.
    pub const fn cast<Q, S>(self) -> Func<Q, S> {
        Func::with_origin(self.0, self.1)
    }

    /// Whether this is [`Func::NULL`].
    pub const fn is_null(self) -> bool {
        self.0 == 0
    }

    /// The offset of its code.
    pub const fn offset(self) -> u64 {
        self.0
    }
}

impl Module {
    /// The export `name`, to call in any instance of this module.
    ///
    /// The types are checked if the module knows the function's signature. Otherwise wrong ones give wrong values, but
    /// nothing escapes.
    pub fn func<P: Params, R: Results>(&self, name: &str) -> Result<Func<P, R>> {
        let offset = self.export(name)?;
        self.check_types::<P, R>(name).map(|()| Func::with_origin(offset, self.0.origin))
    }
}

/// Remembers an export of the module that it was last used with, so that a `static` can stand for it.
#[derive(Debug, Default)]
pub struct FuncCache(AtomicU64);

impl FuncCache {
    /// One that remembers nothing.
    pub const fn new() -> Self {
        Self(AtomicU64::new(0))
    }

    /// The function that is remembered, if it belongs to the module that runs in `cage`.
    #[inline(always)]
    pub fn get<P, R>(&self, cage: &Cage) -> Option<Func<P, R>> {
        // The low half of a module's origin is zero, and an export's offset fits there.
        let offset = self.0.load(Relaxed) ^ cage.module_origin.0;
        (offset <= u32::MAX.into()).then_some(Func::with_origin(offset, cage.module_origin))
    }

    /// Looks up the export `name` and remembers it. The caller answers for its types.
    pub fn fill<P, R>(&self, module: &Module, name: &str) -> Result<Func<P, R>> {
        let offset = module.export(name)?;
        self.0.store(module.0.origin.0 | offset, Relaxed);
        Ok(Func::with_origin(offset, module.0.origin))
    }
}

plain_value!(Func<P, R>, Func::offset);

impl<P: 'static, R: 'static> Value for Func<P, R> {
    const LETTER: u8 = b'l';

    #[inline(always)]
    fn into_bits(self) -> u64 {
        self.0
    }

    #[inline(always)]
    fn from_bits(bits: u64) -> Self {
        Self::at(bits)
    }

    #[inline(always)]
    fn check(self, cage: &Cage) -> Result<()> {
        cage.check_origin(self.1, self.0).map(drop)
    }

    #[inline(always)]
    fn adopt(self, cage: &Cage) -> Self {
        Self::with_origin(self.0, cage.own_origin())
    }
}

impl<P, R> FromCage for Func<P, R> {
    type Raw = Raw<Self>;

    #[inline(always)]
    fn from_raw(raw: Raw<Self>, cage: &Cage) -> Self {
        Self::with_origin(raw.0, cage.own_origin())
    }
}

impl<P, R> IntoCage for Func<P, R> {
    type Raw = Raw<Self>;

    #[inline(always)]
    fn to_raw(&self, cage: &Cage) -> Result<impl Borrow<Raw<Self>>> {
        cage.check_origin(self.1, self.0).map(Raw::<Self>::at)
    }
}

/// The function that starts at this place in added code.
impl<P, R> From<Ptr<u8>> for Func<P, R> {
    fn from(code: Ptr<u8>) -> Self {
        Self::with_origin(code.offset(), code.1)
    }
}

impl<P, R> Default for Func<P, R> {
    fn default() -> Self {
        Self::NULL
    }
}

/// A host closure that the guest can call through a C function pointer.
///
/// Dropping it revokes the pointer, and so does a reset. A call through a revoked pointer traps,
/// until every other slot has been used and the slot is given out again.
#[must_use = "dropping a callback revokes it"]
pub struct Callback<P, R> {
    pub(crate) table: Weak<Callbacks>,
    /// That of the table when the callback was made. A reset starts another.
    pub(crate) epoch: u64,
    pub(crate) index: u32,
    pub(crate) func: Func<P, R>,
}

impl<P, R> Callback<P, R> {
    /// The pointer to give the guest.
    pub fn func(&self) -> Func<P, R> {
        self.func
    }

    /// Keeps the pointer valid until the instance is reset or dropped.
    pub fn leak(mut self) -> Func<P, R> {
        self.table = Weak::new();
        self.func
    }
}

impl<P, R> Drop for Callback<P, R> {
    fn drop(&mut self) {
        if let Some(callbacks) = self.table.upgrade() {
            let mut table = callbacks.table.lock();
            let removed = (table.epoch == self.epoch).then(|| table.remove(self.index));
            drop(table);
            removed.inspect(|_| callbacks.control.raise(Attention::REVOKED));
        }
    }
}

impl<P, R> fmt::Debug for Callback<P, R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Callback").field(&self.func).finish()
    }
}
