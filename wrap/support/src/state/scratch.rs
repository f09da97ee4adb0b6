//! Guest memory that lasts for one call. Calls nest, so it is a stack.

use halite_runtime::{Buffer, Cage, Result};

/// The size of the buffer that small requests are cut from.
const CHUNK: usize = 384 << 10;
/// What every piece is aligned to.
const ALIGN: usize = 64;
/// Large buffers are kept for later calls, since fresh pages cost more than the copy into them. These are the limits.
const MAX_SPARES: usize = 3;
const MAX_SPARE_SIZE: usize = 64 << 20;

#[derive(Default)]
pub struct Scratch {
    chunk: Option<Buffer<u8>>,
    used: usize,
    large: Vec<Buffer<u8>>,
    spares: Vec<Buffer<u8>>,
}

impl Scratch {
    /// The state for [`Scratch::release`] to return to.
    #[inline]
    pub fn mark(&self) -> (usize, usize) {
        (self.used, self.large.len())
    }

    /// The address of `size` bytes with any content.
    #[inline]
    pub fn take(&mut self, cage: &Cage, size: usize) -> Result<u64> {
        // A word can be read from any of the bytes.
        let size = size + size_of::<u64>();
        if size > CHUNK - self.used {
            return self.take_large(cage, size);
        }
        let chunk = match &self.chunk {
            Some(chunk) => chunk,
            None => self.chunk.insert(cage.alloc_uncleared(CHUNK)?),
        };
        let address = chunk.ptr().offset() + self.used as u64;
        self.used += size.next_multiple_of(ALIGN);
        Ok(address)
    }

    fn take_large(&mut self, cage: &Cage, size: usize) -> Result<u64> {
        let fitting = (0..self.spares.len()).filter(|&index| self.spares[index].len() >= size);
        let buffer = match fitting.min_by_key(|&index| self.spares[index].len()) {
            Some(index) => self.spares.remove(index),
            None => cage.alloc_uncleared(size).or_else(|_| {
                self.spares.clear();
                cage.alloc_uncleared(size)
            })?,
        };
        Ok(self.large.push_mut(buffer).ptr().offset())
    }

    #[inline]
    pub fn release(&mut self, (used, large): (usize, usize)) {
        self.used = used;
        if self.large.len() > large {
            self.spares.extend(self.large.drain(large..).filter(|buffer| buffer.len() <= MAX_SPARE_SIZE));
            self.spares.drain(..self.spares.len().saturating_sub(MAX_SPARES));
        }
    }
}
