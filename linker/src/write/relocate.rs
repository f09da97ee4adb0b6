//! Fills in relocations. No opcode changes here, so the guards stay as the assembler wrote them.

use crate::error::{Error, Result, demangled};
use crate::layout::Layout;
use crate::plan::WORD;
use crate::plan::formula::{GotEntry, Origin, Quantity, formula, got_entry};
use crate::plan::sections::Table;
use crate::resolve::is_branch;
use crate::resolve::markers::Marker;
use crate::resolve::names::output_name;
use crate::resolve::objects::Relocation;
use crate::resolve::objects::{HasRole, Role, Section, SectionId};
use crate::resolve::symbols::{Meaning, Place};
use halite_assembler::R_HALITE_ORIGIN;
use object::elf;

pub struct Relocator<'a> {
    layout: &'a Layout<'a>,
    got: u64,
    thread_pointer: u64,
}

impl<'a> Relocator<'a> {
    pub fn new(layout: &'a Layout<'a>) -> Self {
        Self { layout, got: layout.table(Table::Got).address, thread_pointer: layout.thread_pointer() }
    }

    /// The symbol plus the addend, or `None` if the symbol is undefined or was dropped.
    pub fn referent(&self, id: SectionId, relocation: &Relocation) -> Option<u64> {
        self.sum(self.layout.plan.program.meaning(id, relocation), relocation.addend)
    }

    fn sum(&self, meaning: Meaning, addend: i64) -> Option<u64> {
        match meaning.place {
            // The addend chooses the string, if the section's strings were merged.
            Place::Section { id, offset } if meaning.kind == elf::STT_SECTION => {
                self.layout.place_address(Place::Section { id, offset: offset.wrapping_add_signed(addend) })
            }
            _ => Some(self.layout.address(meaning)?.wrapping_add_signed(addend)),
        }
    }

    pub fn got_value(&self, entry: GotEntry) -> u64 {
        match entry {
            GotEntry::Address(meaning) => self.layout.address(meaning),
            GotEntry::ThreadOffset(meaning) => {
                self.layout.address(meaning).map(|address| address.wrapping_sub(self.thread_pointer))
            }
        }
        .unwrap_or(0)
    }

    /// Relocates `output`, which is the part of section `id` from `start` on, placed at `address`.
    pub fn apply(
        &self,
        id: SectionId,
        relocations: &[Relocation],
        start: u64,
        address: u64,
        output: &mut [u8],
    ) -> Result<()> {
        let program = self.layout.plan.program;
        for relocation in relocations {
            let is_copy = relocation.kind == elf::R_X86_64_COPY && program.object(id).is_linked;
            if relocation.kind == elf::R_X86_64_NONE || is_copy {
                continue;
            }
            let offset = relocation.offset.wrapping_sub(start);
            let rest = output.get_mut(offset as usize..).unwrap_or_default();
            if let Err(problem) = self.apply_one(id, relocation, address.wrapping_add(offset), rest) {
                let name = program.object(id).symbol_name(relocation.symbol);
                let place = program.describe(id, relocation.offset);
                return Err(Error::input(&place, format!("the reference to `{}` {problem}", demangled(name))));
            }
        }
        Ok(())
    }

    fn apply_one(&self, id: SectionId, relocation: &Relocation, address: u64, output: &mut [u8]) -> Result<(), String> {
        if relocation.kind == R_HALITE_ORIGIN {
            let (field, origin) = output
                .first_chunk_mut()
                .zip(self.referent(id, relocation))
                .ok_or("is malformed; rebuild the object")?;
            *field = u32::from_le_bytes(*field).wrapping_add(address.wrapping_sub(origin) as u32).to_le_bytes();
            return Ok(());
        }
        let Some((quantity, origin, field)) = formula(relocation) else {
            let kind = relocation.kind;
            return Err(format!("has relocation type {kind}, which a static x86-64 link cannot serve"));
        };
        let output = output.get_mut(..field.size()).ok_or("lies outside its section; rebuild the object")?;
        let section = self.layout.plan.program.section(id);
        let meaning = self.layout.plan.program.meaning(id, relocation);
        let addend = relocation.addend;
        let measured = match quantity {
            Quantity::Address
                if let Some(check) = self.layout.shortcut(meaning)
                    && addend == -4
                    && is_branch(section, relocation) =>
            {
                Some(check.wrapping_add_signed(addend))
            }
            Quantity::Address => self.sum(meaning, addend),
            Quantity::Size => Some(meaning.size.wrapping_add_signed(addend)),
            Quantity::Got => Some(self.got.wrapping_add_signed(addend)),
            Quantity::AddressEntry | Quantity::ThreadOffsetEntry => {
                let entry =
                    got_entry(relocation, meaning).and_then(|entry| self.layout.plan.needs.got.get_index_of(&entry));
                entry.map(|entry| (self.got + WORD * entry as u64).wrapping_add_signed(addend))
            }
        };
        if section.role() == Role::Loaded {
            let wants_thread_local = quantity == Quantity::ThreadOffsetEntry
                || matches!(origin, Origin::ThreadPointer | Origin::ThreadBlock);
            if quantity != Quantity::Size && self.is_thread_local(meaning) == Some(!wants_thread_local) {
                return Err(
                    "disagrees with its definition on whether it is thread-local; declare it alike everywhere".into()
                );
            }
        }
        let origin = match origin {
            Origin::Zero => 0,
            Origin::Field => address,
            Origin::Got => self.got,
            Origin::ThreadBlock if section.role() == Role::Explanatory => self.layout.writable.address,
            Origin::ThreadPointer | Origin::ThreadBlock => self.thread_pointer,
        };
        let value = match (measured, meaning.place) {
            (Some(measured), _) => measured.wrapping_sub(origin),
            (None, _) if let Some(tombstone) = tombstone(section, meaning) => tombstone,
            (None, Place::Undefined(_)) => {
                let base = if is_branch(section, relocation) { self.layout.table(Table::Trap).address } else { 0 };
                base.wrapping_add_signed(addend).wrapping_sub(origin)
            }
            (None, _) => {
                return Err(
                    "is to a section that was discarded; compile every user of its inline function alike".into()
                );
            }
        };
        // Addresses wrap at the size of a pointer.
        if field.size() < self.layout.plan.program.descriptor.word && !field.holds(value) {
            return Err(format!("has the value {value:#x}, which does not fit its {}-byte field", field.size()));
        }
        output.copy_from_slice(&value.to_le_bytes()[..field.size()]);
        Ok(())
    }

    /// `None` if the symbol could be either.
    fn is_thread_local(&self, meaning: Meaning) -> Option<bool> {
        match meaning.place {
            Place::Section { id, .. } => Some(self.layout.plan.program.section(id).has(elf::SHF_TLS)),
            Place::Common { .. } => Some(false),
            Place::Marker(marker) => Some(marker == Marker::ThreadPointer),
            Place::Undefined(_) | Place::Absolute(_) => None,
        }
    }
}

/// What a section that only describes code says of code that is not there.
fn tombstone(section: &Section, meaning: Meaning) -> Option<u64> {
    match section.role() {
        // A pair of zeros would end these lists early.
        Role::Explanatory => Some(matches!(&*section.name, b".debug_ranges" | b".debug_loc").into()),
        _ if matches!(meaning.place, Place::Undefined(_)) => None,
        Role::Unwind => Some(0),
        _ => (output_name(section) == b".gcc_except_table").then_some(0),
    }
}
