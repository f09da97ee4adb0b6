//! The instructions of one object, and the data that points at them.

use super::decoded::{Changes, Decoded};
use super::effects::EffectList;
use super::index::Index;
use super::instruction::{Lifted, LinkId, Links};
use super::outline::Outline;
use crate::read::{Address, Place, Text};
use halite_assembler::Target;
use halite_assembler::elf::{Object, Relocation, SectionId, SymbolId};
use object::elf;
use std::collections::BTreeSet;
use std::ops::Range;

/// The code of an object.
pub struct Code {
    pub target: Target,
    /// In address order. They can overlap, as where a branch skips a `lock` prefix.
    pub instructions: Vec<Lifted>,
    /// Whether any of them starts inside another.
    pub has_overlaps: bool,
    /// What each instruction does to the registers and flags.
    pub effects: EffectList,
    pub links: Links,
    pub changes: Changes,
    pub pointers: Vec<Pointer>,
    pub tables: Vec<Table>,
    /// The relocations in the code sections that belong to data rather than to an instruction, in order.
    pub data_relocations: Vec<Relocation>,
    pub outline: Outline,
    /// The open functions: those in which a computed branch may arrive at any instruction.
    pub open: BTreeSet<usize>,
    /// Pairs of addresses whose functions share labels.
    pub ties: Vec<(Address, Address)>,
    /// The bytes, in order, that are neither padding nor reached as code.
    pub gaps: Vec<Range<Address>>,
    /// The functions that have what may be data just before them, by their starts, in order.
    pub after_data: Vec<Address>,
    /// The instructions whose role is to branch to an offset from a pointer.
    pub branches_to_offsets: Vec<Address>,
    /// Why instructions cannot be kept right.
    pub refusals: Vec<(Address, String)>,
    pub index: Index,
}

impl Code {
    /// All of the instruction at `index`.
    #[inline]
    pub fn decode(&self, text: &Text, index: usize) -> Decoded {
        self.changes.decode(text, self.target, &self.instructions[index])
    }

    /// The instructions that start before `address` and hold the byte there.
    pub fn around(&self, address: Address) -> impl Iterator<Item = &Lifted> {
        let earlier = (address.saturating_sub(14)..address).filter_map(|start| self.at(start));
        earlier.map(|index| &self.instructions[index]).filter(move |lifted| lifted.end() > address)
    }

    /// The index of the instruction that starts at `address`.
    #[inline]
    pub fn at(&self, address: Address) -> Option<usize> {
        self.index.get(address)
    }

    /// The index of the instruction at `place`.
    pub fn at_place(&self, place: Place) -> Option<usize> {
        self.at(place.address).filter(|_| place.overshoot == 0)
    }

    /// The index of the instruction that a link points at.
    #[inline]
    pub fn target(&self, link: Option<LinkId>) -> Option<usize> {
        self.at(self.links.get(link?).place?.address)
    }

    /// The index of the instruction that the one at `index` falls into.
    #[inline]
    pub fn next(&self, index: usize) -> Option<usize> {
        let lifted = &self.instructions[index];
        match self.instructions.get(index + 1) {
            _ if !self.outline.continues_after(lifted) => None,
            Some(next) if next.start() == lifted.end() => Some(index + 1),
            _ => self.at(lifted.end()),
        }
    }

    /// Whether some of these bytes are neither padding nor reached as code.
    pub fn has_gap(&self, range: Range<Address>) -> bool {
        self.gaps.get(self.gaps.partition_point(|gap| gap.end <= range.start)).is_some_and(|gap| gap.start < range.end)
    }

    pub fn pointer_at(&self, section: SectionId, offset: u64) -> Option<&Pointer> {
        self.pointers
            .binary_search_by_key(&(section, offset), |it| (it.section, it.offset))
            .ok()
            .map(|found| &self.pointers[found])
    }

    /// The index of the table that holds a place in a data section.
    pub fn table_at(&self, section: SectionId, offset: i64) -> Option<usize> {
        let index = self.tables.partition_point(|table| (table.section, table.offsets.end) <= (section, offset));
        self.tables
            .get(index)
            .filter(|table| table.section == section && table.offsets.contains(&offset))
            .map(|_| index)
    }

    /// Whether the byte at `address`, which does not start an instruction, is in none that has operands.
    pub fn is_unreached(&self, address: Address) -> bool {
        !self.around(address).any(|it| it.address.is_some() || it.immediate.is_some())
    }

    pub fn is_open(&self, address: Address) -> bool {
        !self.open.is_empty() && self.open.contains(&self.outline.function_at(address))
    }
}

/// A field of a data section that points into the object's own code.
#[derive(Clone, Copy, Debug)]
pub struct Pointer {
    pub section: SectionId,
    pub offset: u64,
    /// The relocation type.
    pub kind: u32,
    /// For a relative field, this is what it means only if it is in an established table.
    pub target: Place,
    /// The global symbol that names the target exactly, which another object might define instead.
    pub global: Option<SymbolId>,
    /// The field's distance from the start of its table.
    pub distance: i64,
    /// The index of that table in [`Code::tables`].
    pub table: Option<u32>,
    /// Whether it is a label in a table that only serves as the operand of jumps in the label's own function.
    pub is_dispatched: bool,
}

impl Pointer {
    /// The pointer that `relocation` makes, taking it to be `distance` bytes into a relative table.
    pub fn new(
        object: &Object,
        text: &Text,
        section: SectionId,
        relocation: &Relocation,
        distance: i64,
    ) -> Option<Self> {
        let addend = relocation.addend.wrapping_sub(distance);
        let target = text.target(object, relocation.symbol, addend)?;
        let global = (addend == 0 && !object[relocation.symbol].is_local()).then_some(relocation.symbol);
        Some(Self {
            section,
            offset: relocation.offset,
            kind: relocation.kind,
            target,
            global,
            distance,
            table: None,
            is_dispatched: false,
        })
    }
}

/// The size of a relocation's field, if that holds a distance from itself.
pub fn relative_size(kind: u32) -> Option<u64> {
    match kind {
        elf::R_X86_64_PC8 => Some(1),
        elf::R_X86_64_PC16 => Some(2),
        elf::R_X86_64_PC32 | elf::R_X86_64_PLT32 => Some(4),
        elf::R_X86_64_PC64 => Some(8),
        _ => None,
    }
}

/// What looks like a compiler's jump table: a run of fields `label - table`, whose start the code refers to.
/// It is established only once its use has been followed to a branch.
pub struct Table {
    pub section: SectionId,
    pub offsets: Range<i64>,
    /// Its entries in [`Code::pointers`].
    pub entries: Range<usize>,
    /// An instruction that refers to it.
    pub user: Address,
    /// Whether its entries lead where a compiler's would, and could not belong to the table before it.
    pub is_sound: bool,
}
