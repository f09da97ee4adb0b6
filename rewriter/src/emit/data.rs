//! Gives the pointers in data their values: those in data sections, those in the copies, and those of global symbols.

use super::emitter::Emitter;
use crate::analyse::Note;
use crate::program::{Binding, Marks, Pointer, holds_program_data, relative_size};
use crate::read::Address;
use halite_assembler::elf::{Home, Relocation, Section, SectionId, Symbol, SymbolId};
use halite_assembler::{POINTER_SECTION, Reference, USE_SECTION};
use object::elf;

impl Emitter<'_, '_> {
    /// Replaces the relocations by which data points into the code.
    pub fn pointers(&mut self) {
        let (found, unit) = (self.found, self.found.unit);
        let object = self.asm.object();
        for pointers in unit.code.pointers.chunk_by(|one, next| one.section == next.section) {
            let id = pointers[0].section;
            debug_assert!(holds_program_data(&object[id]));
            let mut relocations = std::mem::take(&mut object[id].relocations);
            relocations.retain(|relocation| unit.text.target(object, relocation.symbol, 0).is_none());
            object[id].relocations = relocations;
        }
        for pointer in unit.code.pointers.iter().filter(|pointer| found.reach.has_section(unit.number, pointer.section))
        {
            if let Some(target) = self.pointer(pointer) {
                let reference = Reference { relocation: Some(pointer.kind), ..target.plus(pointer.distance) };
                self.asm.pointer(pointer.section, pointer.offset, reference);
            }
        }
    }

    fn pointer(&mut self, pointer: &Pointer) -> Option<Reference> {
        let (found, target) = (self.found, pointer.target);
        Some(match pointer.table.map(|table| &found.unit.code.tables[table as usize]) {
            Some(table) if !found.is_live(table.user) => return None,
            // An unsound table is left only where what seemed to use it has turned out to be no instruction.
            Some(table) if table.is_sound && !found.unit.code.is_open(target.address) => {
                self.entry(found.block_at(target.address))
            }
            _ if relative_size(pointer.kind).is_some() => self.original(target),
            _ => pointer.global.map_or_else(|| self.address_of(target), Reference::from),
        })
    }

    /// Records the global symbols whose address, as a pointer, is not where direct branches go.
    /// Returns the symbols that name data among the code, which belong in the copies.
    pub fn global_pointers(&mut self) -> Vec<SymbolId> {
        let (found, unit) = (self.found, self.found.unit);
        let (mut records, mut data) = (None, Vec::new());
        for id in (0..self.asm.object().symbols.len() as u32).map(SymbolId) {
            let object = self.asm.object();
            let Some(place) = unit.text.target(object, id, 0).filter(|_| !object[id].is_local()) else { continue };
            if !found.reach.has_section(unit.number, unit.text.section_at(place.address).id) {
                continue;
            }
            let is_code =
                unit.code.outline.has(place.address, Marks::FUNCTION) || unit.requests.entries.contains(&place.address);
            if !is_code || unit.code.at_place(place).is_none() {
                self.originals.locate(self.asm.object(), place.address);
                data.push(id);
            } else if found.is_live(place.address)
                && (found.is_original(place) || found.has_stub(found.block_at(place.address)))
            {
                let pointer = self.address_of(place);
                let object = self.asm.object();
                let section = *records.get_or_insert_with(|| object.add_section(Section::new(POINTER_SECTION, 0, 1)));
                let offset = object[section].data.len() as u64;
                object[section].data.to_mut().extend([0; 2]);
                for (offset, reference) in [(offset, id.into()), (offset + 1, pointer)] {
                    self.asm.pointer(section, offset, Reference { relocation: Some(elf::R_X86_64_NONE), ..reference });
                }
            }
        }
        data
    }

    /// Leaves the notes of an object that is rewritten alone.
    pub fn notes(&mut self) {
        let uses = self.found.verdicts().foreign_uses.iter().map(|&symbol| (Note::UsesAddress, Some(symbol)));
        let record = |(note, symbol): (_, Option<_>)| {
            let symbol = symbol
                .unwrap_or_else(|| self.asm.object().add_symbol(Symbol { home: Home::Removed, ..Symbol::named(b"") }));
            Relocation { offset: 0, kind: elf::R_X86_64_NONE, symbol, addend: note as i64 }
        };
        let relocations: Vec<_> = uses.chain(self.found.notes.iter().copied()).map(record).collect();
        if !relocations.is_empty() {
            self.asm.object().add_section(Section { relocations, ..Section::new(USE_SECTION, 0, 1) });
        }
    }

    /// Gives the copies the relocations that a native link would apply to them.
    pub fn relocate_copies(&mut self) {
        let (unit, mut done) = (self.found.unit, 0);
        while let Some(&index) = self.originals.copied.get(done) {
            done += 1;
            let (section, copy) = (&unit.text.sections[index], self.originals.copy(self.asm.object(), index));
            let data = unit.data_relocations_in(index);
            for field in unit.text.relocations_in(section.start..section.end) {
                let is_data = data.binary_search_by_key(&field.offset, |it| it.offset).is_ok();
                if let Some(value) = self.field_of_copy(field, is_data) {
                    let kind = if field.kind == elf::R_X86_64_PLT32 { elf::R_X86_64_PC32 } else { field.kind };
                    self.asm.pointer(
                        copy,
                        field.offset - u64::from(section.start),
                        Reference { relocation: Some(kind), ..value },
                    );
                }
            }
        }
    }

    /// The value of a field in a copy. The operand of an instruction keeps nothing alive, and so may have none.
    fn field_of_copy(&mut self, field: &Relocation, is_data: bool) -> Option<Reference> {
        let (found, text) = (self.found, &self.found.unit.text);
        let is_absolute = matches!(field.kind, elf::R_X86_64_64 | elf::R_X86_64_32 | elf::R_X86_64_32S);
        if !is_data {
            let is_defined =
                matches!(found.part.bindings[field.symbol.0 as usize], Binding::At(_) | Binding::Resolver(_));
            let is_linked =
                found.is_live(field.offset as Address) && !found.unit.code.is_unreached(field.offset as Address);
            let is_resolver = *self.asm.object()[field.symbol].name == *b"__tls_get_addr";
            if !(is_absolute || relative_size(field.kind).is_some()) || !is_defined || !is_linked || is_resolver {
                return None;
            }
        }
        let object = self.asm.object();
        let is_local = object[field.symbol].is_local();
        let has_section = |id: SectionId| found.reach.has_section(found.unit.number, id);
        match text.target(object, field.symbol, field.addend) {
            Some(place) if is_local && is_absolute => Some(self.address_of(place)),
            Some(place) if is_local || is_data && !is_absolute => {
                matches!(object[field.symbol].home, Home::Section(id) if has_section(id)).then(|| self.original(place))
            }
            _ => Some(Reference::from(field.symbol).plus(field.addend)),
        }
    }
}
