//! Memory that the host has allocated in a cage.

use super::heap::{Block, Heap};
use super::pointer::{Ptr, Slice};
use crate::core::os::Lock;
use std::sync::Weak;

/// Elements that the host allocated in a cage. Dropping it frees them.
///
/// It does not keep the cage alive, and its pointers are refused once it is dropped or its instance is reset. A guest
/// may change the elements but must not pass them to its own `free`.
#[derive(Debug)]
pub struct Buffer<T> {
    pub(super) heap: Weak<Lock<Heap>>,
    pub(super) block: Block,
    pub(super) elements: Slice<T>,
}

impl<T> Buffer<T> {
    /// The first element. It is never null, even if there are none.
    pub fn ptr(&self) -> Ptr<T> {
        self.elements.ptr()
    }

    /// All the elements.
    pub fn slice(&self) -> Slice<T> {
        self.elements
    }

    /// The number of elements.
    pub fn len(&self) -> usize {
        self.elements.len()
    }

    /// Whether there are no elements.
    pub fn is_empty(&self) -> bool {
        self.elements.is_empty()
    }

    /// Keeps the elements allocated until the cage is reset or dropped.
    pub fn leak(mut self) -> Slice<T> {
        self.heap = Weak::new();
        self.elements
    }
}

impl<T> Drop for Buffer<T> {
    fn drop(&mut self) {
        if let Some(heap) = self.heap.upgrade()
            && let mut heap = heap.lock()
            && heap.origins.holds(self.ptr().1)
        {
            heap.origins.end(self.ptr().1);
            heap.release(self.block.clone());
        }
    }
}
