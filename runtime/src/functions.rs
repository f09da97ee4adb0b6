//! Functions in both directions: the guest's for the host to call, and the host's for the guest.

use crate::cage::{CodeTable, plain_value};
use crate::crossing::Entry;
use crate::sys::lock;
use crate::values::{Arguments, MAX_PARAMS};
use crate::{Argument, Cdecl, Guest, Incoming, Params, Result, Results, Returned, Target, Value};
use std::any::TypeId;
use std::fmt;
use std::marker::PhantomData;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Mutex, Weak};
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

impl<P: Params, R: Results> Func<P, R> {
    /// Calls it in `guest`: an [`crate::Instance`], or the argument of a host function.
    #[inline(always)]
    pub fn call(self, guest: &mut Guest, params: P) -> Result<R> {
        if guest.thread().target == Target::Nacl32 {
            return self.call_cdecl(guest, params);
        }
        let mut arguments = Arguments::default();
        let (mut stack, mut count) = ([0; MAX_PARAMS], 0);
        params.each(|argument| {
            if let Some(bits) = arguments.push(argument) {
                (stack[count], count) = (bits, count + 1);
            }
        });
        let signature = Some(TypeId::of::<Self>());
        let returned = guest.invoke(self.0, signature, arguments, &stack[..count])?;
        Ok(R::from_returned(returned))
    }

    #[cold]
    #[inline(never)]
    fn call_cdecl(self, guest: &mut Guest, params: P) -> Result<R> {
        let (mut stack, mut kinds) = (Vec::new(), P::CDECL.iter().copied());
        params.each(|(Argument::Integer(bits) | Argument::Float(bits))| {
            stack.extend(&bits.to_le_bytes()[..kinds.next().unwrap_or(Cdecl::Word).size()]);
        });
        guest.invoke_cdecl(self.0, Some(TypeId::of::<Self>()), &stack, R::CDECL).map(R::from_returned)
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

/// The closure of a host function.
pub(crate) trait Body: Fn(&mut Guest, Incoming<'_>) -> Result<Returned> + Send + Sync + 'static {}

impl<F: Fn(&mut Guest, Incoming<'_>) -> Result<Returned> + Send + Sync + 'static> Body for F {}

/// An import or a callback.
#[derive(Clone)]
#[repr(C)]
pub(crate) struct HostFunction {
    /// The fast way into an import. It is compiled for the type of `body`, which it inlines.
    pub entry: Entry,
    pub body: Arc<dyn Body>,
    /// The type of the matching [`Func`], unless the function is raw.
    pub signature: Option<TypeId>,
    pub result: Cdecl,
}

impl HostFunction {
    pub fn typed<P: Params, R: Results>(function: impl Fn(&mut Guest, P) -> Result<R> + Send + Sync + 'static) -> Self {
        let raw = Self::raw(
            #[inline(always)]
            move |guest: &mut Guest, mut incoming: Incoming<'_>| {
                let params = P::take(guest, &mut incoming)?;
                function(guest, params).map(R::into_returned)
            },
        );
        Self { signature: Some(TypeId::of::<Func<P, R>>()), result: R::CDECL, ..raw }
    }

    pub fn raw<F: Body>(function: F) -> Self {
        Self { entry: crate::thread::enter_import::<F>, body: Arc::new(function), signature: None, result: Cdecl::Word }
    }
}

/// An instance's callbacks. Their slots follow those of its imports.
pub(crate) struct Callbacks {
    pub table: Mutex<CodeTable<HostFunction>>,
    /// While this stays the same, so does every entry that was found in the table.
    pub revocations: AtomicU64,
}

/// A host closure that the guest can call through a C function pointer.
///
/// Dropping it revokes the pointer, and so does a reset. A call through a revoked pointer traps,
/// until every other slot has been used and the slot is given out again.
#[must_use = "dropping a callback revokes it"]
pub struct Callback<P, R> {
    pub(crate) table: Weak<Callbacks>,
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
            let _dropped_after_the_lock = lock(&callbacks.table).remove(self.index);
            callbacks.revocations.fetch_add(1, SeqCst);
        }
    }
}

impl<P, R> fmt::Debug for Callback<P, R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Callback").field(&self.func).finish()
    }
}
