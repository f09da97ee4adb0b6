//! The external pointer table: host objects that a cage knows only by number.
//!
//! A handle's number is its generation. Numbers come from one counter for the whole process, so a
//! stale handle or another cage's names nothing here until 2³² more have been made. Even then it
//! can only name a live object of the right type that this cage was given.

use super::plain::plain_value;
use crate::core::os::Lock;
use crate::error::{Error, Result};
use std::any::Any;
use std::collections::HashMap;
use std::fmt;
use std::hash::{BuildHasherDefault, DefaultHasher};
use std::marker::PhantomData;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// The default limit on a cage's handles.
pub(crate) const MAX_HANDLES: usize = 1 << 20;

/// The 32-bit name of a host object of type `T`. Zero names nothing.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(transparent)]
pub struct Handle<T>(u32, PhantomData<fn() -> T>);

impl<T> Handle<T> {
    /// The handle with this number, which is checked whenever it is used.
    pub const fn new(bits: u32) -> Self {
        Self(bits, PhantomData)
    }

    /// The number that the guest sees.
    pub const fn bits(self) -> u32 {
        self.0
    }
}

plain_value!(Handle<T>, Handle::bits);

/// A cage's table of host objects. It lives outside the cage.
pub struct Handles {
    /// No guest chooses a key, so the hasher needs no randomness, which the C library would be asked for.
    objects: Lock<HashMap<u32, Arc<dyn Any + Send + Sync>, BuildHasherDefault<DefaultHasher>>>,
    pub(crate) limit: usize,
}

impl Handles {
    pub(super) fn new(limit: usize) -> Self {
        Self { objects: Lock::default(), limit }
    }

    /// Keeps `object` until it is removed, or the cage is reset or dropped.
    pub fn insert<T: Any + Send + Sync>(&self, object: T) -> Result<Handle<T>> {
        static GENERATION: AtomicU32 = AtomicU32::new(1);
        let mut objects = self.objects.lock();
        if objects.len() >= self.limit {
            return Err(Error::Limit("handles"));
        }
        loop {
            // An odd multiplier permutes the numbers, so that a near miss names nothing.
            let bits = GENERATION.fetch_add(1, Relaxed).wrapping_mul(0x9e37_79b1);
            if bits != 0 && !objects.contains_key(&bits) {
                objects.insert(bits, Arc::new(object));
                return Ok(Handle::new(bits));
            }
        }
    }

    /// The object that `handle` names.
    pub fn get<T: Any + Send + Sync>(&self, handle: Handle<T>) -> Result<Arc<T>> {
        let object = self.objects.lock().get(&handle.0).cloned();
        let object = object.and_then(|object| object.downcast().ok());
        object.ok_or(Error::BadHandle(handle.0))
    }

    /// Takes the object out of the table. The handle is stale from then on.
    pub fn remove<T: Any + Send + Sync>(&self, handle: Handle<T>) -> Result<Arc<T>> {
        let object = self.get(handle)?;
        let removed = self.objects.lock().remove(&handle.0);
        removed.map(|_| object).ok_or(Error::BadHandle(handle.0))
    }

    pub(super) fn take_all(&self) -> impl Sized + use<> {
        std::mem::take(&mut *self.objects.lock())
    }

    /// The number of live handles.
    pub fn count(&self) -> usize {
        self.objects.lock().len()
    }
}
