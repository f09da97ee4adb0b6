//! A stream or handle of the library's, and what the host keeps for it.

use super::sandbox::Sandbox;
use crate::host::{Address, Allocation};
use crate::plan::Plan;
use halite_runtime::{Buffer, Error, Result};
use parking_lot::Mutex;
use std::collections::BTreeMap;
use std::sync::Arc;

pub struct Object {
    pub sandbox: Arc<Sandbox>,
    /// Its type. The object that stands in for calls without one has none.
    pub kind: Option<usize>,
    /// It is locked only briefly, and under the sandbox's lock.
    pub notes: Mutex<Notes>,
}

#[derive(Default)]
pub struct Notes {
    /// Where it is in the guest.
    pub address: u64,
    /// The memory at that address, if it is the twin of a stream.
    pub twin: Option<Buffer<u8>>,
    /// What the program knows it by: its handle, or where its stream last was.
    pub handle: Address,
    /// Whether the program is to free it.
    pub is_owned: bool,
    /// The program's user data and callbacks, which never enter the guest.
    pub slots: Vec<Slot>,
    /// Copies in either direction, each with the function that has lent it, or with none if it is kept for good.
    pub held: Vec<(Option<usize>, Held)>,
    /// What the library has handed out for as long as the object lasts.
    pub kept: Images,
    /// The guest's address and the size of the room that the program may fill, and the host's stand-in for it.
    pub room: (u64, usize, Option<(Allocation, usize)>),
    pub staged: Option<Staged>,
    /// How much input the library was told to finish with, and has yet to take.
    pub promised: usize,
    /// The length of the list that the running callback was given.
    pub listed: Option<usize>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Slot {
    #[default]
    Empty,
    Word(u64),
    /// The object's own handle. An object that inherits this means its own too.
    Handle,
}

/// Memory that is freed when the last object that has it lets go.
#[derive(Clone)]
#[expect(dead_code, reason = "the contents are only dropped")]
pub enum Held {
    Guest(Arc<Buffer<u8>>),
    Host(Arc<Allocation>),
}

/// The guest's copy of an input buffer, from which a later call may go on.
pub struct Staged {
    pub buffer: Buffer<u8>,
    /// The address of the original.
    pub start: Address,
    pub length: usize,
    /// Where the library has stopped, if it is to go on from there.
    pub resume: Option<Address>,
}

impl Object {
    /// An object that starts with the user data and callbacks of its `parent`, and shares what that keeps in the guest.
    pub fn new(sandbox: Arc<Sandbox>, kind: Option<usize>, plan: &Plan, parent: Option<&Object>) -> Arc<Self> {
        let (mut slots, held) = match parent.map(|parent| parent.notes.lock()) {
            Some(notes) => (notes.slots.clone(), notes.held.clone()),
            None => (vec![Slot::Empty; plan.slot_count], Vec::new()),
        };
        plan.callbacks.iter().flat_map(|callback| &callback.clears).for_each(|&slot| slots[slot] = Slot::Empty);
        Arc::new(Self { sandbox, kind, notes: Mutex::new(Notes { slots, held, ..Notes::default() }) })
    }
}

impl Notes {
    /// What the program has put in `slot`, or zero.
    pub fn word(&self, slot: usize) -> u64 {
        match self.slots[slot] {
            Slot::Empty => 0,
            Slot::Word(word) => word,
            Slot::Handle => self.handle.0,
        }
    }
}

/// A checked copy of the guest's data, with all that it points to, before it has an address in the host.
#[derive(Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Image {
    pub bytes: Vec<u8>,
    /// Where the words are that hold an offset into `bytes`.
    pub links: Vec<usize>,
}

impl Image {
    /// Puts it in one block, so that one `free` ends it.
    pub fn place(&self) -> Result<Allocation> {
        let block = Allocation::copy_of(&self.bytes)?;
        self.link_at(block.address());
        Ok(block)
    }

    /// Makes its own bytes that block, of at least `size`. They come from `malloc`, and so are aligned for any type.
    pub fn link_in_place(mut self, size: usize) -> Vec<u8> {
        self.bytes.resize(self.bytes.len().max(size), 0);
        let start = Address::of(self.bytes.as_mut_ptr());
        self.link_at(start);
        self.bytes
    }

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
    size: usize,
}

impl Images {
    /// The guest chooses what is kept, so it must not be able to fill the host.
    const MAX_SIZE: usize = 256 << 20;
    /// Roughly what an entry costs besides its bytes.
    const OVERHEAD: usize = 128;

    pub const fn new() -> Self {
        Self { placed: BTreeMap::new(), size: 0 }
    }

    pub fn intern(&mut self, image: Image) -> Result<Address> {
        if let Some(block) = self.placed.get(&image) {
            return Ok(block.address());
        }
        let size = self.size + 2 * image.bytes.len() + Self::OVERHEAD;
        let block =
            if size > Self::MAX_SIZE { Err(Error::Limit("data that is kept for the program")) } else { image.place() }?;
        self.size = size;
        Ok(self.placed.entry(image).or_insert(block).address())
    }
}
