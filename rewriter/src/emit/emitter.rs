//! The state of emitting one object, and the values of its references.

use super::originals::Originals;
use crate::analyse::{Addresses, Expected, Note, Reach, State, Verdicts};
use crate::program::{Link, Node, Part, Unit, direct};
use crate::read::{Address, Place, beside};
use halite_assembler::elf::{Home, Section, Symbol, SymbolId};
use halite_assembler::{Assembler, Label, Live, Op, Reference};
use iced_x86::{Code as Opcode, Register};
use object::elf;
use rustc_hash::FxHashMap;
use std::collections::BTreeSet;

/// What the earlier phases found out about one object.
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
}

pub struct Emitter<'a, 'o> {
    pub found: Found<'a>,
    pub asm: Assembler<'o>,
    pub originals: Originals<'a>,
    /// The label of each block.
    pub labels: Vec<Label>,
    /// The labels of the stubs in front of blocks.
    stubs: FxHashMap<Node, Label>,
    /// What is live after each instruction of the current block, once that is needed.
    pub live: Vec<Live>,
    /// The instructions that fetch a return address, as in [`Verdicts::fetches`].
    pub fetches: &'a FxHashMap<usize, (Register, i32)>,
    /// Whether the next call is to `__tls_get_addr`.
    pub in_tls_sequence: bool,
    /// The functions that get a gap before them, in order.
    pub after_gaps: Vec<Address>,
}

pub fn jump(target: impl Into<Reference>) -> Op<'static> {
    Op::with_address(direct(Opcode::Jmp_rel32_64), target)
}

impl<'a, 'o> Emitter<'a, 'o> {
    pub fn new(found: Found<'a>, mut asm: Assembler<'o>, after_gaps: Vec<Address>) -> Self {
        Self {
            found,
            originals: Originals::new(&found.unit.text, &found.verdicts().translated),
            labels: (0..found.unit.graph.block_count()).map(|_| asm.label()).collect(),
            asm,
            stubs: FxHashMap::default(),
            live: Vec::new(),
            fetches: &found.verdicts().fetches,
            in_tls_sequence: false,
            after_gaps,
        }
    }

    /// The label that an indirect branch to `block` must go to.
    pub fn entry(&mut self, block: Node) -> Label {
        if !self.found.has_stub(block) {
            return self.labels[block as usize];
        }
        *self.stubs.entry(block).or_insert_with(|| self.asm.label())
    }

    /// The value of a pointer to `place`.
    pub fn address_of(&mut self, place: Place) -> Reference {
        if self.found.is_original(place) {
            self.original(place)
        } else {
            self.entry(self.found.block_at(place.address)).into()
        }
    }

    pub fn original(&mut self, place: Place) -> Reference {
        self.originals.reference(self.asm.object(), place)
    }

    /// The target of a direct branch.
    pub fn branch_target(&mut self, link: &Link) -> Reference {
        // The linker picks among the definitions of a global symbol.
        match (link.place, link.symbol) {
            (_, Some((symbol, 0))) if !self.asm.object()[symbol].is_local() => symbol.into(),
            (Some(place), _) => self.labels[self.found.block_at(place.address) as usize].into(),
            (None, _) => by_symbol(link),
        }
    }

    /// The value of any other operand. It is always the original address if it is `accessed`.
    pub fn operand(&mut self, link: &Link, accessed: bool) -> Reference {
        let is_original = accessed || link.distance_from.is_some();
        let reference = match (link.place, link.symbol) {
            (None, _) => by_symbol(link),
            (Some(place), _) if is_original => self.original(place),
            (Some(_), Some((symbol, _))) if !self.asm.object()[symbol].is_local() => by_symbol(link),
            (Some(place), Some((_, 0))) if is_got_slot(link) && !self.found.is_original(place) => {
                return self.own_got_slot(place);
            }
            // The linker makes entries of the GOT for symbols only.
            (Some(place), Some((_, 0))) if link.relocation.is_some_and(|kind| kind != elf::R_X86_64_GOTOFF64) => {
                if self.found.is_original(place) { self.symbol_for_original(place).into() } else { by_symbol(link) }
            }
            (Some(place), _) => self.address_of(place),
        };
        Reference { relocation: link.distance_from.map(|_| elf::R_X86_64_PC32).or(link.relocation), ..reference }
    }

    /// A word that points to `place`. The linker's own entry would miss a stub in front of a local function.
    fn own_got_slot(&mut self, place: Place) -> Reference {
        let (pointer, object) = (self.address_of(place), self.asm.object());
        let empty = beside(object, self.found.unit.text.section_at(place.address).id, ".rodata.got");
        let slot = object.add_section(Section { data: vec![0; 8].into(), align: 8, ..empty });
        self.asm.pointer(slot, 0, pointer);
        self.asm.object().section_symbol(slot).into()
    }

    fn symbol_for_original(&mut self, place: Place) -> SymbolId {
        let (section, value) = self.originals.locate(self.asm.object(), place.address);
        self.asm.object().add_symbol(Symbol {
            binding: elf::STB_LOCAL,
            home: Home::Section(section),
            value,
            ..Symbol::named(b"")
        })
    }
}

fn is_got_slot(link: &Link) -> bool {
    matches!(link.relocation, Some(elf::R_X86_64_GOTPCREL | elf::R_X86_64_GOTPCRELX | elf::R_X86_64_REX_GOTPCRELX))
}

fn by_symbol(link: &Link) -> Reference {
    let (symbol, offset) = link.symbol.expect("a link with no place has a symbol");
    Reference::from(symbol).plus(offset)
}
