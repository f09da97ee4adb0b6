//! The external pointer table: host objects that a cage knows only by number.
//!
//! A handle's number is its generation. Numbers come from one counter for the whole process, so a
//! stale handle or another cage's names nothing here until 2³² more have been made. Even then it
//! can only name a live object of the right type that this cage was given.

use super::pointer::plain_value;
use crate::sys::lock;
use crate::{Error, Result};
use std::any::Any;
use std::collections::HashMap;
use std::fmt;
use std::marker::PhantomData;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use zerocopy::{FromBytes, Immutable, IntoBytes};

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
    objects: Mutex<HashMap<u32, Arc<dyn Any + Send + Sync>>>,
    pub(crate) limit: usize,
}

impl Handles {
    pub(super) fn new(limit: usize) -> Self {
        Self { objects: Mutex::default(), limit }
    }

    /// Keeps `object` until it is removed, or the cage is reset or dropped.
    pub fn insert<T: Any + Send + Sync>(&self, object: T) -> Result<Handle<T>> {
        static GENERATION: AtomicU32 = AtomicU32::new(1);
        let mut objects = lock(&self.objects);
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
        let object = lock(&self.objects).get(&handle.0).cloned();
        let object = object.and_then(|object| object.downcast().ok());
        object.ok_or(Error::BadHandle(handle.0))
    }

    /// Takes the object out of the table. The handle is stale from then on.
    pub fn remove<T: Any + Send + Sync>(&self, handle: Handle<T>) -> Result<Arc<T>> {
        let object = self.get(handle)?;
        let removed = lock(&self.objects).remove(&handle.0);
        removed.map(|_| object).ok_or(Error::BadHandle(handle.0))
    }

    /// The number of live handles.
    pub fn count(&self) -> usize {
        lock(&self.objects).len()
    }
}
