//! Exclusive use of a guest thread that is not running.

use super::hosted::{Host, Hosted, Outer};
use super::thread::Thread;
use crate::core::crossing::{Arguments, Returned};
use crate::error::{Error, Result};
use std::ptr::NonNull;
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// A guest thread, and where it waits if it is in a call to the host.
pub(super) struct Pause<H> {
    pub hosted: NonNull<Hosted<H>>,
    pub outer: Option<Outer>,
}

// SAFETY: a thread that is not running has no tie to any host thread, and all that it shares with others is `Sync`.
unsafe impl<H: Host> Send for Pause<H> {}

/// A guest thread that is waiting for the host: between calls, or in a call to a host function.
///
/// Running the guest takes `&mut Waiting`, so nothing can borrow its memory meanwhile. That is what makes returns by
/// `ret` and views safe, as long as the layers above reach the memory of a sandbox that is not threaded through this
/// alone. The type is unsized so that two cannot be swapped.
#[repr(transparent)]
pub(crate) struct Waiting<H>([Pause<H>]);

impl<H: Host> Waiting<H> {
    /// # Safety
    ///
    /// The thread stays valid, and nothing else uses it, while `pause` is borrowed.
    #[inline(always)]
    pub(super) unsafe fn from_ref(pause: &Pause<H>) -> &Self {
        // SAFETY: the type is transparent.
        unsafe { &*(std::ptr::from_ref(std::slice::from_ref(pause)) as *const Self) }
    }

    /// # Safety
    ///
    /// As for [`Self::from_ref`].
    #[inline(always)]
    pub(super) unsafe fn from_mut(pause: &mut Pause<H>) -> &mut Self {
        // SAFETY: the type is transparent.
        unsafe { &mut *(std::ptr::from_mut(std::slice::from_mut(pause)) as *mut Self) }
    }

    #[inline(always)]
    fn pause(&self) -> &Pause<H> {
        // SAFETY: both constructors make a slice of one.
        unsafe { self.0.get_unchecked(0) }
    }

    #[inline(always)]
    pub(super) fn hosted(&self) -> &Hosted<H> {
        // SAFETY: the constructors' caller promised it.
        unsafe { self.pause().hosted.as_ref() }
    }

    #[inline(always)]
    pub fn thread(&self) -> &Thread {
        &self.hosted().thread
    }

    /// Whether it is waiting in a call to a host function.
    pub fn is_in_call(&self) -> bool {
        self.pause().outer.is_some()
    }

    /// What the layers above keep for the thread.
    #[inline(always)]
    pub fn host(&self) -> &H {
        &self.hosted().host
    }

    /// Calls the function at `target`, with these arguments in registers and on the `stack`. Any target is safe.
    #[inline(always)]
    pub fn call(&mut self, target: u32, arguments: Arguments, stack: &[u8]) -> Result<Returned> {
        // SAFETY: `self` is borrowed exclusively.
        unsafe { self.hosted().call(self.pause().outer, target, arguments, stack) }
    }

    /// Like [`Self::call`], for a `nacl32` guest, whose function is to return to `return_slot`.
    pub fn call_cdecl(&mut self, target: u32, stack: &[u8], return_slot: u32) -> Result<Returned> {
        let no_registers = Arguments::default();
        // SAFETY: `self` is borrowed exclusively.
        unsafe { self.hosted().call_slowly(self.pause().outer, target, &no_registers, stack, Some(return_slot)) }
    }

    /// Borrows elements in place. This fails in a threaded sandbox, where they could change. Unless their pages
    /// allow it, using them faults.
    pub fn view<T: FromBytes + Immutable>(&mut self, offset: u64, count: usize) -> Result<&[T]> {
        // SAFETY: `self` is the only way to the memory, and is borrowed for as long as the view.
        Ok(unsafe { &*self.elements(offset, count)? })
    }

    /// Like [`Self::view`], to change the elements.
    pub fn view_mut<T: FromBytes + IntoBytes>(&mut self, offset: u64, count: usize) -> Result<&mut [T]> {
        // SAFETY: as in `view`.
        Ok(unsafe { &mut *self.elements(offset, count)? })
    }

    fn elements<T>(&self, offset: u64, count: usize) -> Result<*mut [T]> {
        let code = &self.thread().sandbox.code;
        match self.thread().is_threaded() || code.file.is_some() && offset < code.constants.end {
            true => Err(Error::Usage("there are no views of a threaded instance or a mapped file; copy instead")),
            false => self.thread().memory().elements(offset, count),
        }
    }
}
