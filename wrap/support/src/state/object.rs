//! A stream or handle of the library's, and what the host keeps for it.

use super::image::Images;
use super::library::Refusal;
use super::sandbox::{Guarded, Sandbox};
use crate::host::{Address, Allocation, Descriptor, File};
use crate::plan::{Access, Data, Plan};
use halite_runtime::Buffer;
use std::ffi::CString;
use std::sync::Arc;

pub struct Object {
    pub sandbox: Arc<Sandbox>,
    /// Its type. The object that stands in for calls without one has none.
    pub kind: Option<usize>,
    /// They are never borrowed while the guest or the program's callback runs.
    pub notes: Guarded<Notes>,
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
    /// Present once the library has declined to free it.
    pub refusal: Option<Refusal>,
    /// The program's user data and callbacks, which never enter the guest.
    pub slots: Vec<Slot>,
    /// The program's file that the guest may use.
    pub file: Option<Opened>,
    /// What the program has given the library for as long as the object lasts.
    pub given: Vec<Held>,
    /// Copies in either direction, each with the function that has lent it and what it costs the host.
    pub lent: Vec<(usize, usize, Held)>,
    /// What those cost together.
    pub lent_cost: usize,
    /// What the library has handed out for as long as the object lasts.
    pub kept: Images,
    pub room: Option<Room>,
    pub staged: Option<Staged>,
    /// How much input the library was told to finish with, and has yet to take.
    pub promised: usize,
    /// The length of the list that the running callback was given.
    pub listed: Option<usize>,
    /// Whether one of its callbacks has begun and not returned.
    pub is_calling_back: bool,
}

/// Memory of the library's that the program may fill.
pub struct Room {
    /// Where it is in the guest.
    pub guest: u64,
    /// What the program fills in its place.
    pub stand_in: Allocation,
    /// The size of that, which may be more than the room's.
    pub capacity: usize,
    /// The part that the library has yet to be given.
    pub unused: std::ops::Range<usize>,
}

/// A file of the program's.
pub enum Opened {
    Stream(File),
    Descriptor(Descriptor),
    /// One that the guest may open during the running call.
    Path(CString, Access),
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
        let mut notes = match parent {
            Some(parent) => parent.notes.get(&parent.sandbox.lock()).inheritance(),
            None => Notes { slots: vec![Slot::Empty; plan.slot_count], ..Notes::default() },
        };
        plan.callbacks.iter().flat_map(|callback| &callback.clears).for_each(|&slot| notes.slots[slot] = Slot::Empty);
        Arc::new(Self { notes: sandbox.guard(notes), sandbox, kind })
    }
}

impl Notes {
    fn inheritance(&self) -> Self {
        let (slots, given, lent) = (self.slots.clone(), self.given.clone(), self.lent.clone());
        Self { slots, given, lent, lent_cost: self.lent_cost, ..Self::default() }
    }

    /// How many copies `function` has lent.
    #[inline]
    pub fn loans_of(&self, function: usize) -> usize {
        self.lent.iter().filter(|(lender, ..)| *lender == function).count()
    }

    /// Ends the first `count` of those.
    pub fn end_loans(&mut self, function: usize, count: usize) {
        let ended = self.lent.extract_if(.., |(lender, ..)| *lender == function).take(count);
        self.lent_cost -= ended.map(|(_, cost, _)| cost).sum::<usize>();
    }

    /// The user data that the program gets for `data`.
    #[inline]
    pub fn data(&self, data: &Data) -> u64 {
        let set = data.slots.iter().map(|&slot| self.word(slot)).find(|&word| word != 0);
        set.unwrap_or(if data.or_self { self.handle.0 } else { 0 })
    }

    /// What the program has put in `slot`, or zero.
    #[inline]
    pub fn word(&self, slot: usize) -> u64 {
        match self.slots[slot] {
            Slot::Empty => 0,
            Slot::Word(word) => word,
            Slot::Handle => self.handle.0,
        }
    }
}
