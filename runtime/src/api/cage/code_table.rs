//! The code pointer table: host functions that a cage knows only by index.

use super::plain::plain_value;
use crate::core::os::Lock;
use crate::error::{Error, Result};
use std::any::Any;
use std::collections::VecDeque;
use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// Numbered entries. A freed index is reused as late as possible, so that a stale one stays dead.
#[derive(Clone)]
pub(crate) struct CodeTable<T> {
    entries: Vec<Option<T>>,
    freed: VecDeque<u32>,
    capacity: usize,
    /// How often the table has been emptied.
    pub epoch: u64,
}

impl<T: Clone> CodeTable<T> {
    pub fn new(capacity: usize) -> Self {
        Self { entries: Vec::new(), freed: VecDeque::new(), capacity, epoch: 0 }
    }

    /// Whether anything has been inserted since it was last emptied.
    pub fn is_used(&self) -> bool {
        !self.entries.is_empty()
    }

    /// Empties the table. The caller drops the entries after releasing its lock.
    pub fn take_all(&mut self) -> Vec<Option<T>> {
        self.freed.clear();
        self.epoch += 1;
        std::mem::take(&mut self.entries)
    }

    /// Makes an empty table hold what `other` does.
    pub fn fill_from(&mut self, other: &Self) {
        (self.entries, self.freed) = (other.entries.clone(), other.freed.clone());
    }

    /// Stores a clone, so that the caller drops a refused entry after releasing its lock.
    pub fn insert(&mut self, entry: &T) -> Result<u32> {
        if self.entries.len() < self.capacity {
            self.freed.push_front(self.entries.len() as u32);
            self.entries.push(None);
        }
        let index = self.freed.pop_front().ok_or(Error::Limit("callbacks"))?;
        self.entries[index as usize] = Some(entry.clone());
        Ok(index)
    }

    pub fn get(&self, index: u32) -> Option<T> {
        self.entries.get(index as usize)?.clone()
    }

    pub fn remove(&mut self, index: u32) -> Option<T> {
        let entry = self.entries.get_mut(index as usize)?.take()?;
        self.freed.push_back(index);
        Some(entry)
    }

    pub fn count(&self) -> usize {
        self.entries.len() - self.freed.len()
    }
}

/// The 32-bit name of a host function from `P` to `R` in [`Functions`]. Zero names nothing.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(transparent)]
pub struct CodePtr<P, R>(u32, PhantomData<fn(P) -> R>);

impl<P, R> CodePtr<P, R> {
    /// The code pointer with this number, which is checked whenever it is used.
    pub const fn new(bits: u32) -> Self {
        Self(bits, PhantomData)
    }

    /// The number that the cage holds.
    pub const fn bits(self) -> u32 {
        self.0
    }
}

plain_value!(CodePtr<P, R>, CodePtr::bits);

type Boxed<P, R> = Box<dyn Fn(P) -> R + Send + Sync>;

/// Host functions for a virtual machine to call through numbers that it keeps in its cage.
///
/// Sandboxed native code gets its function pointers from [`crate::Guest::callback`] instead.
pub struct Functions(Lock<CodeTable<Arc<dyn Any + Send + Sync>>>);

impl Functions {
    pub(super) fn new() -> Self {
        Self(Lock::new(CodeTable::new(1 << 20)))
    }

    /// Adds `function` with its signature.
    pub fn insert<P: 'static, R: 'static>(
        &self,
        function: impl Fn(P) -> R + Send + Sync + 'static,
    ) -> Result<CodePtr<P, R>> {
        let entry: Arc<dyn Any + Send + Sync> = Arc::new(Box::new(function) as Boxed<P, R>);
        let index = self.0.lock().insert(&entry)?;
        Ok(CodePtr::new(index + 1))
    }

    /// Calls the function, if it is live and has this signature.
    pub fn call<P: 'static, R: 'static>(&self, pointer: CodePtr<P, R>, arguments: P) -> Result<R> {
        Ok(self.get(pointer)?(arguments))
    }

    /// Removes the function, if it is live and has this signature.
    pub fn revoke<P: 'static, R: 'static>(&self, pointer: CodePtr<P, R>) -> Result<()> {
        let _dropped_after_the_lock = self.get(pointer)?;
        self.0.lock().remove(pointer.0 - 1);
        Ok(())
    }

    pub(super) fn take_all(&self) -> impl Sized + use<> {
        self.0.lock().take_all()
    }

    /// The number of live functions.
    pub fn count(&self) -> usize {
        self.0.lock().count()
    }

    fn get<P: 'static, R: 'static>(&self, pointer: CodePtr<P, R>) -> Result<Arc<Boxed<P, R>>> {
        let entry = self.0.lock().get(pointer.0.wrapping_sub(1));
        let entry = entry.and_then(|entry| entry.downcast().ok());
        entry.ok_or(Error::BadFunction(pointer.0.into()))
    }
}
