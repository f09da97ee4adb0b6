//! The state of emitting one object, and the values of its references.

use super::moves::{Imports, Moves, ROUTINES};
use super::originals::Originals;
use crate::analyse::Found;
use crate::optimise::Block;
use crate::program::{Link, Node, direct};
use crate::read::{Address, Place, beside};
use crate::unwind::Referrer;
use halite_assembler::elf::{Home, Object, Section, Symbol, SymbolId};
use halite_assembler::{Assembler, Label, Live, Op, Reference};
use iced_x86::{Code as Opcode, Register};
use object::elf;
use rustc_hash::FxHashMap;

/// Emits blocks into their own object, or into that of the routines.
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
    /// What the routines have taken from the object, if anything, and its symbol for their start.
    pub moves: Option<(&'a Moves, SymbolId)>,
    /// The references of the routines, if it is they that are being emitted.
    pub imports: Option<Box<Imports<'a>>>,
    pub counters: Option<Counters>,
}

pub fn jump(target: impl Into<Reference>) -> Op<'static> {
    Op::with_address(direct(Opcode::Jmp_rel32_64), target)
}

/// The counters of one object.
pub struct Counters {
    pub symbol: SymbolId,
    /// For each block that is counted, the offset of its two words.
    pub offsets: Vec<Option<u32>>,
}

impl<'a, 'o> Emitter<'a, 'o> {
    fn new(found: Found<'a>, asm: Assembler<'o>) -> Self {
        Self {
            found,
            originals: Originals::new(&found.unit.text, &found.verdicts().translated),
            labels: Vec::new(),
            asm,
            stubs: FxHashMap::default(),
            live: Vec::new(),
            fetches: &found.verdicts().fetches,
            in_tls_sequence: false,
            after_gaps: Vec::new(),
            moves: None,
            imports: None,
            counters: None,
        }
    }

    pub fn for_object(
        found: Found<'a>,
        mut asm: Assembler<'o>,
        after_gaps: Vec<Address>,
        moves: Option<&'a Moves>,
    ) -> Self {
        let labels = (0..found.unit.graph.block_count()).map(|_| asm.label()).collect();
        let moves = moves.map(|moves| {
            asm.object().symbols.extend(moves.exports.keys().map(|_| Symbol::unnamed(Home::Removed)));
            let start =
                Symbol { kind: elf::STT_SECTION, ..Symbol::unnamed(Home::Foreign(moves.destination, ROUTINES)) };
            (moves, asm.object().add_symbol(start))
        });
        Self { labels, after_gaps, moves, ..Self::new(found, asm) }
    }

    pub fn for_routines(found: Found<'a>, asm: Assembler<'o>, imports: Imports<'a>) -> Self {
        Self { imports: Some(Box::new(imports)), ..Self::new(found, asm) }
    }

    /// Goes on with the blocks of another object.
    pub fn turn_to(&mut self, found: Found<'a>) {
        (self.found, self.fetches) = (found, &found.verdicts().fetches);
    }

    /// The object that the current block comes from.
    pub fn source(&mut self) -> &Object<'_> {
        match &self.imports {
            Some(imports) => &imports.program.objects[self.found.unit.number as usize],
            None => self.asm.object(),
        }
    }

    /// Where `block` is among the routines, if it has left its object for them.
    pub fn moved(&self, block: Node) -> Option<Reference> {
        let (moves, start) = self.moves?;
        Some(Reference::from(start).plus(moves.homes.get(&block)?.start.into()))
    }

    /// Where a direct branch to `block` must go.
    #[inline]
    pub fn home(&mut self, block: Node) -> Reference {
        match &mut self.imports {
            Some(imports) => imports.home(self.asm.object(), Block { unit: self.found.unit.number, node: block }),
            None => self.moved(block).unwrap_or_else(|| self.labels[block as usize].into()),
        }
    }

    /// Where an indirect branch to `block` must go.
    pub fn entry(&mut self, block: Node) -> Reference {
        if self.found.has_stub(block) { self.stub(block).into() } else { self.home(block) }
    }

    pub fn stub(&mut self, block: Node) -> Label {
        *self.stubs.entry(block).or_insert_with(|| self.asm.label())
    }

    fn by_symbol(&mut self, link: &Link) -> Reference {
        let (symbol, offset) = link.symbol.expect("a link with no place has a symbol");
        let symbol = match &mut self.imports {
            Some(imports) => imports.symbol(self.asm.object(), self.found.unit.number, symbol),
            None => symbol,
        };
        Reference::from(symbol).plus(offset)
    }

    /// The value of a pointer to `place`.
    pub fn address_of(&mut self, place: Place) -> Reference {
        if self.found.is_original(place) {
            self.original(place)
        } else {
            self.entry(self.found.block_at(place.address))
        }
    }

    pub fn original(&mut self, place: Place) -> Reference {
        self.originals.reference(self.asm.object(), place)
    }

    /// The target of a direct branch.
    pub fn branch_target(&mut self, link: &Link) -> Reference {
        // The linker picks among the definitions of a global symbol.
        match (link.place, link.symbol) {
            (_, Some((symbol, 0))) if !self.source()[symbol].is_local() => self.by_symbol(link),
            (Some(place), _) => self.home(self.found.block_at(place.address)),
            (None, _) => self.by_symbol(link),
        }
    }

    /// The value of any other operand. It is always the original address if it is `accessed`.
    pub fn operand(&mut self, link: &Link, accessed: bool) -> Reference {
        let is_original = accessed || link.distance_from.is_some();
        let reference = match (link.place, link.symbol) {
            (None, _) => self.by_symbol(link),
            (Some(place), _) if is_original => self.original(place),
            (Some(_), Some((symbol, _))) if !self.source()[symbol].is_local() => self.by_symbol(link),
            (Some(place), Some((_, 0))) if is_got_slot(link) && !self.found.is_original(place) => {
                return self.own_got_slot(place);
            }
            // The linker makes entries of the GOT for symbols only.
            (Some(place), Some((_, 0))) if link.relocation.is_some_and(|kind| kind != elf::R_X86_64_GOTOFF64) => {
                if self.found.is_original(place) {
                    self.symbol_for_original(place).into()
                } else {
                    self.by_symbol(link)
                }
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
        self.asm.object().add_symbol(Symbol { value, ..Symbol::unnamed(Home::Section(section)) })
    }
}

fn is_got_slot(link: &Link) -> bool {
    matches!(link.relocation, Some(elf::R_X86_64_GOTPCREL | elf::R_X86_64_GOTPCRELX | elf::R_X86_64_REX_GOTPCRELX))
}
