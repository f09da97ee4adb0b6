//! Checked copies of the guest's data, and their places in the host.

use crate::host::{Address, Allocation};
use halite_runtime::{Error, Result};
use std::collections::BTreeMap;

/// A checked copy of the guest's data, with all that it points to, before it has an address in the host.
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Image {
    pub bytes: Vec<u8>,
    /// Where the words are that hold an offset into `bytes`.
    pub links: Vec<usize>,
}

impl Image {
    /// The same memory with nothing in it, unless that is too much to keep.
    #[inline(always)]
    pub fn emptied(mut self: Box<Self>) -> Option<Box<Self>> {
        const MAX_SIZE: usize = 128 << 10;
        self.bytes.clear();
        self.links.clear();
        (self.bytes.capacity() <= MAX_SIZE).then_some(self)
    }

    /// Pads it so that any type may come next, and returns the offset of that.
    #[inline]
    pub fn align(&mut self) -> usize {
        let aligned = self.bytes.len().next_multiple_of(16);
        self.bytes.extend_from_slice(&[0; 16]);
        self.bytes.truncate(aligned);
        aligned
    }

    /// Roughly what it costs to keep a block.
    pub fn cost(&self) -> usize {
        self.bytes.len() + 128
    }

    /// Puts it in one block, so that one `free` ends it.
    pub fn place(&self) -> Result<Allocation> {
        let block = Allocation::copy_of(&self.bytes)?;
        self.link_at(block.address());
        Ok(block)
    }

    /// Makes its own bytes that block. They come from `malloc`, and so are aligned for any type.
    #[inline]
    pub fn link_in_place(&mut self) -> Address {
        let start = Address::of(self.bytes.as_mut_ptr());
        self.link_at(start);
        start
    }

    #[inline]
    fn link_at(&self, start: Address) {
        for link in self.links.iter().map(|&link| start.plus(link)) {
            link.write(&(link.word() + start.0).to_le_bytes());
        }
    }
}

/// Images that have been placed, each once.
#[derive(Default)]
pub struct Images {
    placed: BTreeMap<Image, Allocation>,
    pub size: usize,
}

impl Images {
    /// The guest chooses what is kept, so it must not be able to fill the host.
    const MAX_SIZE: usize = 256 << 20;

    pub const fn new() -> Self {
        Self { placed: BTreeMap::new(), size: 0 }
    }

    /// The address of a copy of `image`. A new one may take at most `room` bytes.
    pub fn intern(&mut self, image: &Image, room: usize) -> Result<Address> {
        if let Some(block) = self.placed.get(image) {
            return Ok(block.address());
        }
        let cost = 2 * image.cost();
        if cost > room.min(Self::MAX_SIZE - self.size) {
            return Err(Error::Limit("data that is kept for the program"));
        }
        let address = self.placed.entry(image.clone()).or_insert(image.place()?).address();
        self.size += cost;
        Ok(address)
    }
}
