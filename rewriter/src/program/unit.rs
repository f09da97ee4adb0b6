//! The lifted code of one object.

use super::code::Code;
use super::decoded::Decoded;
use super::graph::Graph;
use super::instruction::Link;
use super::linkage::{Binding, Location, Part};
use crate::read::{Address, Place, Text};
use crate::unwind::Unwind;
use halite_assembler::elf::Relocation;
use iced_x86::Register;
use std::collections::BTreeSet;

pub struct Unit {
    /// The index of its object.
    pub number: u32,
    pub text: Text,
    pub unwind: Unwind,
    pub code: Code,
    pub graph: Graph,
    pub stack: Stack,
    /// Every reference of its code but the branches that stay in their group, in order of group.
    pub uses: Vec<Use>,
    /// What it was lifted with.
    pub requests: Requests,
}

/// What the whole program has shown about an object, and the object alone does not. Requests are never withdrawn.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Requests {
    /// The functions to open, by their indices in the outline.
    pub open: BTreeSet<usize>,
    /// The code sections whose addresses are all original, and whose functions are all kept.
    pub original_sections: BTreeSet<usize>,
    /// The code sections whose tables of distances are not taken for a compiler's.
    pub sections_without_tables: BTreeSet<usize>,
    /// The places that other objects branch to.
    pub entries: BTreeSet<Address>,
    /// The places that looked like code, and that the program turns out to read.
    pub data: BTreeSet<Address>,
    /// The calls that push their original return address.
    pub original_calls: BTreeSet<Address>,
    /// The calls that a table of call sites lists. They push it too, but are analysed as ordinary calls.
    pub listed_calls: BTreeSet<Address>,
}

/// A reference from an instruction.
#[derive(Clone, Copy)]
pub struct Use {
    pub group: u32,
    pub instruction: u32,
    pub operand: Operand,
    pub target: Binding,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Operand {
    /// The target of a direct call.
    Callee,
    /// The target of a direct jump, or the function that the instruction falls into.
    Successor,
    Displacement,
    Immediate,
}

/// What the code does with return addresses.
#[derive(Default)]
pub struct Stack {
    /// The instructions that access their function's return address, or take its address.
    pub slot_uses: Vec<SlotUse>,
    /// Those that take its address, which any code might then read it by.
    pub slot_pointers: Vec<SlotUse>,
    /// The jumps to other functions that leave them something other than the return address to return to.
    pub irregular_jumps: Vec<usize>,
    /// The indirect jumps, in order, before which the return address has been popped.
    pub returns_by_jump: Vec<usize>,
    /// The instructions that read a frame pointer, by which the callers' return addresses can be found.
    pub frame_uses: Vec<usize>,
    /// Those that make `%rbp` point to a saved frame pointer, which the return address follows.
    pub frame_links: Vec<usize>,
    /// The returns, in order, that are not known to pop what the call to their function pushed.
    pub irregular_returns: Vec<(usize, Irregular)>,
    /// The groups in which `%rbp` points into the stack.
    pub framed_groups: BTreeSet<usize>,
}

/// Why a return may pop something other than its function's return address.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Irregular {
    /// The code has put another address there.
    Jump,
    /// The depth of the stack is not known, as after a switch of stacks.
    Unknown,
}

impl Stack {
    pub fn irregular_return(&self, index: usize) -> Option<Irregular> {
        self.irregular_returns.binary_search_by_key(&index, |it| it.0).ok().map(|found| self.irregular_returns[found].1)
    }
}

/// At an instruction, the return address is at `displacement(base)`.
#[derive(Clone, Copy)]
pub struct SlotUse {
    pub instruction: usize,
    pub base: Register,
    pub displacement: i32,
    /// Whether the depth of the stack is certain there.
    pub is_sure: bool,
    /// The label that it is reached from, if that is no function's entry and only a call through a pointer could enter it.
    pub label: Option<Address>,
}

impl Unit {
    /// All of the instruction at `index`.
    #[inline]
    pub fn decode(&self, index: usize) -> Decoded {
        self.code.decode(&self.text, index)
    }

    /// The bytes of its code, as a measure of work.
    pub fn size(&self) -> usize {
        self.text.bytes.len()
    }

    pub fn group_at(&self, address: Address) -> usize {
        self.graph.group_at(&self.code, address)
    }

    pub fn uses_of(&self, group: usize) -> &[Use] {
        let first_of = |group| self.uses.partition_point(|it| (it.group as usize) < group);
        &self.uses[first_of(group)..first_of(group + 1)]
    }

    /// The link behind an operand that is not a branch target.
    pub fn link(&self, used: &Use) -> Option<Link> {
        let lifted = &self.code.instructions[used.instruction as usize];
        match used.operand {
            Operand::Displacement => Some(self.code.links.get(lifted.address?)),
            Operand::Immediate => Some(self.code.links.get(lifted.immediate?)),
            Operand::Callee | Operand::Successor => None,
        }
    }

    /// The relocations of the data among the code of one of [`Text::sections`].
    pub fn data_relocations_in(&self, section: usize) -> &[Relocation] {
        let (all, section) = (&self.code.data_relocations, &self.text.sections[section]);
        let first_at = |address: Address| all.partition_point(|relocation| relocation.offset < address.into());
        &all[first_at(section.start)..first_at(section.end)]
    }

    pub fn locate(&self, place: Place) -> Location {
        let section = self.text.section_at(place.address);
        let offset = i64::from(place.address - section.start) + i64::from(place.overshoot);
        Location { object: self.number, section: section.id, offset }
    }

    pub fn resolve(&self, part: &Part, link: &Link) -> Binding {
        match (link.symbol, link.place) {
            (Some((symbol, offset)), _) => part.bindings[symbol.0 as usize].plus(offset),
            (None, place) => place.map_or(Binding::Outside, |place| Binding::At(self.locate(place))),
        }
    }
}
