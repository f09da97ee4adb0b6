//! Pointers to functions in both directions: the guest's for the host to call, and the host's for the guest.

use super::cage::plain_value;
use super::local::Callbacks;
use super::module::Module;
use super::values::{Params, Results, Value};
use crate::core::crossing::Attention;
use crate::error::Result;
use std::fmt;
use std::marker::PhantomData;
use std::sync::Weak;
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// A function in the guest that takes `P` and returns `R`, laid out like a C function pointer.
///
/// It comes from [`crate::Module::func`], or from the guest as a value. Any bits are safe to call.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(transparent)]
pub struct Func<P, R>(u64, PhantomData<fn(P) -> R>);

impl<P, R> Func<P, R> {
    /// The null pointer.
    pub const NULL: Self = Self::at(0);

    /// The function at this offset.
    pub const fn at(offset: u64) -> Self {
        Self(offset, PhantomData)
    }

    /// The offset of its code.
    pub const fn offset(self) -> u64 {
        self.0
    }
}

impl Module {
    /// The export `name`, to call in any instance of this module.
    ///
    /// Modules carry no signatures. A wrong one gives wrong values, but nothing escapes.
    pub fn func<P: Params, R: Results>(&self, name: &str) -> Result<Func<P, R>> {
        self.export(name).map(Func::at)
    }
}

plain_value!(Func<P, R>, Func::offset);

impl<P: 'static, R: 'static> Value for Func<P, R> {
    #[inline(always)]
    fn into_bits(self) -> u64 {
        self.0
    }

    #[inline(always)]
    fn from_bits(bits: u64) -> Self {
        Self::at(bits)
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
            removed.inspect(|_| callbacks.control.alert(Attention::REVOKED));
        }
    }
}

impl<P, R> fmt::Debug for Callback<P, R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Callback").field(&self.func).finish()
    }
}
