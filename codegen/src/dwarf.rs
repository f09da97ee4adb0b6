//! Collects what `gimli` writes for one section.

use gimli::LittleEndian;
use gimli::write::{Address, EndianVec, RelocateWriter, RelocationTarget};
use halite_assembler::elf::{Relocation, Section, SymbolId};
use object::elf;

/// The address `offset` bytes past `symbol`.
pub fn address(symbol: SymbolId, offset: u64) -> Address {
    Address::Symbol { symbol: symbol.0 as usize, addend: offset as i64 }
}

#[derive(Clone)]
pub struct Writer {
    bytes: EndianVec<LittleEndian>,
    relocations: Vec<gimli::write::Relocation>,
}

impl Writer {
    pub fn new() -> Self {
        Self { bytes: EndianVec::new(LittleEndian), relocations: Vec::new() }
    }

    /// Fills `section`. `symbol_of` gives the symbol of another DWARF section.
    pub fn fill(self, section: &mut Section, symbol_of: impl Fn(gimli::SectionId) -> SymbolId) {
        let convert = |relocation: &gimli::write::Relocation| Relocation {
            offset: relocation.offset as u64,
            kind: if relocation.size == 4 { elf::R_X86_64_32 } else { elf::R_X86_64_64 },
            symbol: match relocation.target {
                RelocationTarget::Symbol(symbol) => SymbolId(symbol as u32),
                RelocationTarget::Section(id) => symbol_of(id),
            },
            addend: relocation.addend,
        };
        section.relocations = self.relocations.iter().map(convert).collect();
        section.relocations.sort_by_key(|relocation| relocation.offset);
        section.data = self.bytes.into_vec().into();
    }

    pub fn is_empty(&self) -> bool {
        self.bytes.slice().is_empty()
    }
}

impl RelocateWriter for Writer {
    type Writer = EndianVec<LittleEndian>;

    fn writer(&self) -> &Self::Writer {
        &self.bytes
    }

    fn writer_mut(&mut self) -> &mut Self::Writer {
        &mut self.bytes
    }

    fn relocate(&mut self, relocation: gimli::write::Relocation) {
        self.relocations.push(relocation);
    }
}
