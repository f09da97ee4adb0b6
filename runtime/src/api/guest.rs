//! Exclusive use of a guest thread that is not running.

use super::cage::{Cage, Slice};
use super::canceller::Canceller;
use super::functions::{Callback, Func};
use super::local::{HostFunction, Local, Shared, Thrown};
use super::module::Module;
use super::values::{Argument, Incoming, MAX_PARAMS, Outgoing, Params, Results};
use crate::core::crossing::{Arguments, Cdecl, Returned};
use crate::core::os::{READ, READ_WRITE};
use crate::core::sandbox::{Function, Received, Thread, Waiting};
use crate::error::{Error, Result};
use halite_verifier::Target;
use halite_verifier::layout::{BUNDLE_SIZE, TEXT_START};
use ref_cast::{RefCastCustom, ref_cast_custom};
use std::any::{Any, TypeId};
use std::borrow::Borrow;
use std::sync::Arc;
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// The export with which a module turns the original address of a function into a bundle of its text.
const TRANSLATE: &str = "__halite_translate";

/// A guest that is waiting for the host: an [`crate::Instance`] between calls, or the caller of a
/// host function. It dereferences to its [`Cage`].
///
/// Running the guest takes `&mut Guest`, so nothing can borrow its memory meanwhile. That is what
/// makes returns by `ret` and views safe. The type is unsized so that two cannot be swapped.
#[derive(RefCastCustom)]
#[repr(transparent)]
pub struct Guest(pub(crate) Waiting<Local>);

impl Guest {
    #[ref_cast_custom]
    pub(crate) fn from_ref(waiting: &Waiting<Local>) -> &Self;

    #[ref_cast_custom]
    pub(crate) fn from_mut(waiting: &mut Waiting<Local>) -> &mut Self;

    #[inline(always)]
    pub(crate) fn thread(&self) -> &Thread {
        self.0.thread()
    }

    #[inline(always)]
    pub(crate) fn shared(&self) -> &Shared {
        &self.0.host().shared
    }

    /// The module that it runs.
    pub fn module(&self) -> &Module {
        &self.shared().setup.module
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
        if self.thread().target() == Target::Nacl32 {
            let word = |value: Argument| match value {
                Argument::Integer(bits) => Ok(bits as u32),
                Argument::Float(_) => Err(Error::Usage("on nacl32, only a typed `Func` passes floats")),
            };
            let stack = values.into_iter().map(|value| word(*value.borrow())).collect::<Result<Vec<_>>>()?;
            let target = self.check_function(offset, None)?;
            return self.call_cdecl(target, stack.as_bytes(), Cdecl::Word);
        }
        let mut arguments = Outgoing::default();
        let spilled = values.into_iter().filter_map(|value| arguments.push(*value.borrow()));
        let stack: Vec<u64> = spilled.collect();
        let target = self.check_function(offset, None)?;
        let returned = self.0.call(target, arguments.registers, stack.as_bytes())?;
        self.catch().map(|()| returned)
    }

    /// Calls the function at `offset` in a 64-bit guest, with these words in the general registers, in up to eight vector
    /// registers and on the stack.
    #[inline]
    pub fn call_registers(
        &mut self,
        offset: u64,
        integers: &[u64; 6],
        floats: &[u64],
        stack: &[u64],
    ) -> Result<Returned> {
        let mut arguments = Arguments { integers: *integers, float_count: floats.len(), ..Arguments::default() };
        match arguments.floats.get_mut(..floats.len()) {
            Some(used) if self.thread().target() != Target::Nacl32 => {
                used.iter_mut().zip(floats).for_each(|(to, from)| *to = *from)
            }
            _ => return Err(Error::Usage("the guest has no registers for these arguments")),
        }
        let target = self.check_function(offset, None)?;
        let returned = self.0.call(target, arguments, stack.as_bytes())?;
        self.catch().map(|()| returned)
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
        let _dropped_after_the_lock = self.shared().tenancy.lock().data.replace(Arc::new(data));
    }

    /// What [`Guest::set_data`] attached, if it is a `T`.
    pub fn data<T: Any + Send + Sync>(&self) -> Result<Arc<T>> {
        let data = self.shared().tenancy.lock().data.clone();
        data.and_then(|data| data.downcast().ok()).ok_or(Error::Usage("the instance has no data of this type"))
    }

    /// Something that stops this instance from another thread.
    pub fn canceller(&self) -> Canceller {
        let canceller = Canceller::new();
        self.shared().attach(&canceller);
        canceller
    }

    /// Whether the instance has stopped, so that calls fail until it is reset.
    pub fn is_poisoned(&self) -> bool {
        // Only the control knows whether a `fork` has cost the instance its other threads.
        self.thread().is_stopped() || (self.is_threaded() && self.thread().sandbox.control.is_stopped())
    }

    /// Whether the instance has had a second thread or a shared file mapping since its last reset.
    /// It then returns by jumps, and has no views.
    pub fn is_threaded(&self) -> bool {
        self.thread().is_threaded()
    }

    /// Borrows elements in place. This fails in a threaded instance, where they could change.
    pub fn view<T: FromBytes + Immutable>(&mut self, slice: Slice<T>) -> Result<&[T]> {
        self.0.host().memory().require::<T>(self.offset_of(slice.ptr())?, slice.len(), READ)?;
        self.0.view(slice.ptr().offset(), slice.len())
    }

    /// Like [`Guest::view`], to change the elements.
    pub fn view_mut<T: FromBytes + IntoBytes>(&mut self, slice: Slice<T>) -> Result<&mut [T]> {
        self.0.host().memory().require::<T>(self.offset_of(slice.ptr())?, slice.len(), READ_WRITE)?;
        self.0.view_mut(slice.ptr().offset(), slice.len())
    }

    /// Calls a `nacl32` guest, and leaves the `result` where a 64-bit guest would have put it.
    fn call_cdecl(&mut self, target: u32, stack: &[u8], result: Cdecl) -> Result<Returned> {
        #[cfg(feature = "nacl")]
        let return_slot = crate::core::crossing::nacl::return_slot(result);
        #[cfg(not(feature = "nacl"))]
        let return_slot = crate::core::crossing::slots::RETURN_SLOT;
        let [eax, edx] = self.0.call_cdecl(target, stack, return_slot)?.integers.map(|word| u64::from(word as u32));
        let bits = result.extend(edx << 32 | eax);
        Ok(Returned { integers: [bits, edx], floats: [bits, 0] })
    }

    /// Fails if a host function has thrown during the call that has just returned.
    #[inline(always)]
    fn catch(&self) -> Result<()> {
        self.0.host().thrown.take().map_or(Ok(()), |thrown| self.rethrow(thrown))
    }

    /// An error from before a reset belongs to a call that was stopped on its way out.
    #[cold]
    #[allow(clippy::boxed_local, reason = "unboxing in the caller would enlarge every call")]
    fn rethrow(&self, thrown: Box<Thrown>) -> Result<()> {
        if thrown.1 == self.own_origin() { Err(thrown.0) } else { Ok(()) }
    }

    /// Where to enter the guest for the function pointer `offset`.
    #[inline(always)]
    fn check_function(&mut self, offset: u64, signature: Option<TypeId>) -> Result<u32> {
        if self.is_bundle(offset) { Ok(offset as u32) } else { self.check_other_function(offset, signature) }
    }

    #[inline(always)]
    fn is_bundle(&self, offset: u64) -> bool {
        let is_added = || {
            let room = &self.thread().sandbox.room;
            room.pages.contains(&offset) && room.may_resume(offset as u32)
        };
        (self.thread().sandbox.code.text.contains(&offset) || is_added()) && offset.is_multiple_of(BUNDLE_SIZE.into())
    }

    /// A pointer that is not a bundle of code must be a host function of this signature, or an original address
    /// that the guest can translate.
    #[cold]
    fn check_other_function(&mut self, offset: u64, signature: Option<TypeId>) -> Result<u32> {
        let target = self.thread().target();
        let index = target.slot_index(offset as u32);
        let matches = |function: HostFunction| function.signature.zip(signature).is_none_or(|(own, used)| own == used);
        if offset == target.slot_address(index).into() && self.shared().host_function(index).is_some_and(matches) {
            return Ok(offset as u32);
        }
        let translate = self.module().export(TRANSLATE).ok().filter(|_| offset >= TEXT_START.into());
        let moved = translate.map(|translate| Func::<u64, u64>::at(translate).call(self, offset)).transpose()?;
        moved.filter(|&moved| self.is_bundle(moved)).map(|moved| moved as u32).ok_or(Error::BadFunction(offset))
    }

    fn add_callback<P, R>(&self, function: &HostFunction) -> Result<Callback<P, R>> {
        let Shared { callbacks, setup, .. } = self.shared();
        let mut table = callbacks.table.lock();
        let index = table.insert(function)?;
        let slot = self.thread().target().slot_address(setup.imports.len() as u32 + index);
        let func = Func::with_origin(slot.into(), self.own_origin());
        Ok(Callback { table: Arc::downgrade(callbacks), epoch: table.epoch, index, func })
    }
}

impl<P: Params, R: Results> Func<P, R> {
    /// Calls it in `guest`: an [`crate::Instance`], or the argument of a host function.
    #[inline(always)]
    pub fn call(self, guest: &mut Guest, params: P) -> Result<R> {
        // The verifier has checked each export.
        let target = match self.1 == guest.module_origin {
            true => self.offset() as u32,
            false => guest.check_function(guest.check_origin(self.1, self.offset())?, Some(TypeId::of::<Self>()))?,
        };
        params.check_each(guest)?;
        if cfg!(feature = "nacl") && guest.thread().target() == Target::Nacl32 {
            return Self::call_cdecl(guest, target, params);
        }
        let mut arguments = Outgoing::default();
        let (mut stack, mut count) = ([0; MAX_PARAMS], 0);
        params.each(|argument| {
            if let Some(bits) = arguments.push(argument) {
                (stack[count], count) = (bits, count + 1);
            }
        });
        let returned = guest.0.call(target, arguments.registers, stack[..count].as_bytes())?;
        guest.catch()?;
        Ok(R::from_returned(returned).adopt_results(guest))
    }

    #[cold]
    #[inline(never)]
    fn call_cdecl(guest: &mut Guest, target: u32, params: P) -> Result<R> {
        let (mut stack, mut kinds) = (Vec::new(), P::CDECL.iter().copied());
        params.each(|(Argument::Integer(bits) | Argument::Float(bits))| {
            stack.extend(&bits.to_le_bytes()[..kinds.next().unwrap_or(Cdecl::Word).size()]);
        });
        let returned = guest.call_cdecl(target, &stack, R::CDECL)?;
        Ok(R::from_returned(returned).adopt_results(guest))
    }
}

impl HostFunction {
    pub fn typed<P: Params, R: Results>(function: impl Fn(&mut Guest, P) -> Result<R> + Send + Sync + 'static) -> Self {
        let function = Function::new(
            #[inline(always)]
            move |waiting: &mut Waiting<Local>, received: Received| {
                let guest = Guest::from_mut(waiting);
                let params = P::take(guest, &mut Incoming::new(received))?;
                let results = function(guest, params)?;
                results.check_results(guest).map(|()| results.into_returned())
            },
            R::CDECL,
        );
        Self { function, signature: Some(TypeId::of::<Func<P, R>>()) }
    }

    pub fn raw(function: impl Fn(&mut Guest, Incoming<'_>) -> Result<Returned> + Send + Sync + 'static) -> Self {
        let body =
            move |waiting: &mut _, received: Received| function(Guest::from_mut(waiting), Incoming::new(received));
        Self { function: Function::new(body, Cdecl::Word), signature: None }
    }
}

impl std::ops::Deref for Guest {
    type Target = Cage;

    #[inline(always)]
    fn deref(&self) -> &Cage {
        &self.shared().cage
    }
}

impl std::fmt::Debug for Guest {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Guest(at {:#x})", self.base())
    }
}
