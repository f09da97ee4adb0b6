//! What the analysis has found out about one object, as the later phases ask for it.

use super::{Addresses, Expected, Note, Reach, State, Verdicts};
use crate::program::{Node, Part, Unit};
use crate::read::{Address, Place};
use halite_assembler::Live;
use halite_assembler::elf::SymbolId;
use std::collections::BTreeSet;

#[derive(Clone, Copy)]
pub struct Found<'a> {
    pub unit: &'a Unit,
    pub part: &'a Part,
    pub reach: &'a Reach,
    pub addresses: &'a Addresses,
    pub state: &'a State,
    pub expected: &'a Expected,
    pub notes: &'a BTreeSet<(Note, Option<SymbolId>)>,
}

impl<'a> Found<'a> {
    pub fn verdicts(&self) -> &'a Verdicts {
        &self.addresses.units[self.unit.number as usize]
    }

    pub fn is_live(&self, address: Address) -> bool {
        self.reach.has_group(self.unit.number, self.unit.group_at(address))
    }

    pub fn is_original(&self, place: Place) -> bool {
        self.verdicts().is_original(self.unit, place)
    }

    pub fn block_at(&self, address: Address) -> Node {
        self.unit.graph.block_of(self.unit.code.at(address).expect("discovery decodes every target"))
    }

    /// Whether pointers to `block` lead to some code in front of it.
    pub fn has_stub(&self, block: Node) -> bool {
        !self.state.parking.stub(block).is_empty() || self.state.parking.checks_on_entry(block)
    }

    /// What the indirect branch or return at `index` parks, and what it must otherwise leave intact.
    pub fn at_branch(&self, index: usize) -> (Live, Live) {
        self.state.parking.at_branch(self.unit, &self.state.liveness, self.addresses, self.expected, index)
    }

    /// Whether code may overwrite the flags just before the indirect branch at `index`, and look at its target.
    pub fn is_target_testable(&self, index: usize) -> bool {
        let (parked, live) = self.at_branch(index);
        let lifted = self.unit.decode(index);
        parked.is_empty()
            && !live.meets(Live::FLAGS)
            && !self.unit.code.effects[index].reads.meets(Live::FLAGS)
            && !lifted.instruction.has_segment_prefix()
    }
}
