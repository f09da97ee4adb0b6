//! Exclusive use of a guest thread that is not running.

use crate::functions::HostFunction;
use crate::sys::{READ_WRITE, lock};
use crate::thread::Thread;
use crate::values::Arguments;
use crate::{Argument, Cage, Callback, Canceller, Cdecl, Error, Func, Incoming, Module};
use crate::{Params, Result, Results, Returned, Slice, Target};
use halite_verifier::layout::{BUNDLE_SIZE, TEXT_START};
use std::any::{Any, TypeId};
use std::borrow::Borrow;
use std::ptr::NonNull;
use std::sync::Arc;
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// A guest thread, and its stack pointer if it waits in a call to the host.
pub(crate) struct Context {
    pub thread: NonNull<Thread>,
    pub rsp: Option<u32>,
}

/// A guest that is waiting for the host: an [`crate::Instance`] between calls, or the caller of a
/// host function. It dereferences to its [`Cage`].
///
/// Running the guest takes `&mut Guest`, so nothing can borrow its memory meanwhile. That is what
/// makes fast returns and views safe. The type is unsized so that two cannot be swapped.
#[repr(transparent)]
pub struct Guest([Context]);

impl Guest {
    /// # Safety
    ///
    /// The context's thread stays valid, and nothing else uses it, while it is borrowed.
    #[inline(always)]
    pub(crate) unsafe fn from_ref(context: &Context) -> &Self {
        // SAFETY: the type is transparent.
        unsafe { &*(std::ptr::from_ref(std::slice::from_ref(context)) as *const Self) }
    }

    /// # Safety
    ///
    /// As for [`Self::from_ref`].
    #[inline(always)]
    pub(crate) unsafe fn from_mut(context: &mut Context) -> &mut Self {
        // SAFETY: the type is transparent.
        unsafe { &mut *(std::ptr::from_mut(std::slice::from_mut(context)) as *mut Self) }
    }

    #[inline(always)]
    fn context(&self) -> &Context {
        // SAFETY: both constructors make a slice of one.
        unsafe { self.0.get_unchecked(0) }
    }

    #[inline(always)]
    pub(crate) fn thread(&self) -> &Thread {
        // SAFETY: the constructors' caller promised it.
        unsafe { self.context().thread.as_ref() }
    }

    /// The module that it runs.
    pub fn module(&self) -> &Module {
        &self.thread().sandbox.setup.module
    }

    /// The export `name`. See [`Module::func`].
    pub fn func<P: Params, R: Results>(&self, name: &str) -> Result<Func<P, R>> {
        self.module().func(name)
    }

    /// Looks up the export `name` and calls it.
    pub fn call<P: Params, R: Results>(&mut self, name: &str, params: P) -> Result<R> {
        self.func(name)?.call(self, params)
    }

    /// Calls the function at `offset`, with a signature that is known only at run time.
    ///
    /// On `nacl32` each argument is one 32-bit word, and only integer results come back.
    pub fn call_raw(
        &mut self,
        offset: u64,
        values: impl IntoIterator<Item = impl Borrow<Argument>>,
    ) -> Result<Returned> {
        if self.thread().target == Target::Nacl32 {
            let word = |value: Argument| match value {
                Argument::Integer(bits) => Ok(bits as u32),
                Argument::Float(_) => Err(Error::Usage("on nacl32, only a typed `Func` passes floats")),
            };
            let stack = values.into_iter().map(|value| word(*value.borrow())).collect::<Result<Vec<_>>>()?;
            return self.invoke_cdecl(offset, None, stack.as_bytes(), Cdecl::Word);
        }
        let mut arguments = Arguments::default();
        let spilled = values.into_iter().filter_map(|value| arguments.push(*value.borrow()));
        let stack: Vec<u64> = spilled.collect();
        self.invoke(offset, None, arguments, &stack)
    }

    /// Makes `function` callable through a C function pointer. If it fails or panics, the instance
    /// is poisoned and the host's call into the guest does the same.
    pub fn callback<P: Params, R: Results>(
        &self,
        function: impl Fn(&mut Guest, P) -> Result<R> + Send + Sync + 'static,
    ) -> Result<Callback<P, R>> {
        self.add_callback(&HostFunction::typed(function))
    }

    /// Like [`Guest::callback`], for a signature that is known only at run time.
    pub fn callback_raw(
        &self,
        function: impl Fn(&mut Guest, Incoming<'_>) -> Result<Returned> + Send + Sync + 'static,
    ) -> Result<Callback<(), ()>> {
        self.add_callback(&HostFunction::raw(function))
    }

    /// Attaches the host's own state to this instance until its next reset, in place of any other.
    /// It is how an import, which all instances of a template share, tells them apart.
    pub fn set_data<T: Any + Send + Sync>(&self, data: T) {
        let _dropped_after_the_lock = lock(&self.thread().sandbox.data).replace(Arc::new(data));
    }

    /// What [`Guest::set_data`] attached, if it is a `T`.
    pub fn data<T: Any + Send + Sync>(&self) -> Result<Arc<T>> {
        let data = lock(&self.thread().sandbox.data).clone();
        data.and_then(|data| data.downcast().ok()).ok_or(Error::Usage("the instance has no data of this type"))
    }

    /// Something that stops this instance from another thread.
    pub fn canceller(&self) -> Canceller {
        let canceller = Canceller::new();
        canceller.attach(&self.thread().sandbox.control);
        canceller
    }

    /// Whether the instance has stopped, so that calls fail until it is reset.
    pub fn is_poisoned(&self) -> bool {
        self.thread().is_stopped()
    }

    /// Whether the instance has had a second thread or a shared file mapping since its last reset.
    /// It then has no fast returns and no views.
    pub fn is_threaded(&self) -> bool {
        self.thread().is_threaded()
    }

    /// Borrows elements in place. This fails in a threaded instance, where they could change.
    pub fn view<T: FromBytes + Immutable>(&mut self, slice: Slice<T>) -> Result<&[T]> {
        // SAFETY: `self` is the only way to the cage, and is borrowed for as long as the view.
        Ok(unsafe { &*self.lone_cage()?.elements(slice, libc::PROT_READ)? })
    }

    /// Like [`Guest::view`], to change the elements.
    pub fn view_mut<T: FromBytes + IntoBytes>(&mut self, slice: Slice<T>) -> Result<&mut [T]> {
        // SAFETY: as in `view`.
        Ok(unsafe { &mut *self.lone_cage()?.elements(slice, READ_WRITE)? })
    }

    fn lone_cage(&self) -> Result<&Cage> {
        match self.is_threaded() {
            true => Err(Error::Usage("a threaded instance has no views; copy instead")),
            false => Ok(self),
        }
    }

    #[inline(always)]
    pub(crate) fn invoke(
        &mut self,
        offset: u64,
        signature: Option<TypeId>,
        arguments: Arguments,
        stack: &[u64],
    ) -> Result<Returned> {
        self.check_function(offset, signature)?;
        // SAFETY: `self` is borrowed exclusively.
        unsafe { self.thread().call(self.context().rsp, offset as u32, arguments, stack) }
    }

    /// Like [`Self::invoke`], for a `nacl32` guest.
    pub(crate) fn invoke_cdecl(
        &mut self,
        offset: u64,
        signature: Option<TypeId>,
        stack: &[u8],
        result: Cdecl,
    ) -> Result<Returned> {
        self.check_function(offset, signature)?;
        // SAFETY: `self` is borrowed exclusively.
        unsafe { self.thread().call_cdecl(self.context().rsp, offset as u32, stack, result) }
    }

    #[inline(always)]
    fn check_function(&self, offset: u64, signature: Option<TypeId>) -> Result<()> {
        let is_in_text = offset.wrapping_sub(TEXT_START.into()) < self.thread().text_size;
        match is_in_text && offset.is_multiple_of(BUNDLE_SIZE.into()) {
            true => Ok(()),
            false => self.check_host_function(offset, signature),
        }
    }

    /// A function pointer that is not the guest's own must be a host function of this signature.
    #[cold]
    fn check_host_function(&self, offset: u64, signature: Option<TypeId>) -> Result<()> {
        let target = self.thread().target;
        let index = target.slot_index(offset as u32);
        let function = self.thread().sandbox.host_function(index);
        let matches = function.is_some_and(|function| match (function.signature, signature) {
            (Some(declared), Some(used)) => declared == used,
            _ => true,
        });
        match matches && offset == target.slot_address(index).into() {
            true => Ok(()),
            false => Err(Error::BadFunction(offset)),
        }
    }

    fn add_callback<P, R>(&self, function: &HostFunction) -> Result<Callback<P, R>> {
        let sandbox = &self.thread().sandbox;
        let table = sandbox.callbacks();
        let index = lock(&table.table).insert(function)?;
        let slot = self.thread().target.slot_address(sandbox.setup.imports.len() as u32 + index);
        Ok(Callback { table: Arc::downgrade(table), index, func: Func::at(slot.into()) })
    }
}

impl std::ops::Deref for Guest {
    type Target = Cage;

    #[inline(always)]
    fn deref(&self) -> &Cage {
        &self.thread().sandbox.cage
    }
}

impl std::fmt::Debug for Guest {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Guest(at {:#x})", self.base())
    }
}
