//! Read-only copies of code sections, in which original addresses lie, and the tables that translate those.
//!
//! A section is copied whole, so its data keeps its alignment and every distance. Its table has four bytes for each of
//! the copy's, and four times its alignment. A linker lays the copies and the tables out in the same order, so one sum
//! finds the entry of any original address in the program.

use crate::read::{Address, Place, Text, beside};
use halite_assembler::elf::{Object, Relocation, Section, SectionId};
use halite_assembler::{ORIGINAL_SECTION, Reference, TRANSLATION_SECTION};
use object::elf;
use std::collections::BTreeSet;

pub struct Originals<'a> {
    text: &'a Text,
    /// The code sections, by index, that need a table.
    translated: &'a BTreeSet<usize>,
    /// Where the object's sections have a place for each code section's copy and table, so that they keep their order.
    first: Option<u32>,
    /// The code sections that have been copied, by index.
    pub copied: Vec<usize>,
}

impl<'a> Originals<'a> {
    pub fn new(text: &'a Text, translated: &'a BTreeSet<usize>) -> Self {
        Self { text, translated, first: None, copied: Vec::new() }
    }

    /// The copy of a code section, if one was needed.
    pub fn get(&self, object: &Object, index: usize) -> Option<SectionId> {
        Some(SectionId(self.first? + 2 * index as u32)).filter(|&copy| object[copy].kind != elf::SHT_NULL)
    }

    /// The copy of a code section, made on first use.
    pub fn copy(&mut self, object: &mut Object, index: usize) -> SectionId {
        if let Some(copy) = self.get(object, index) {
            return copy;
        }
        let first = *self.first.get_or_insert_with(|| {
            let first = object.sections.len();
            object.sections.resize(first + 2 * self.text.sections.len(), Section::default());
            first as u32
        });
        let (section, copy) = (&self.text.sections[index], SectionId(first + 2 * index as u32));
        let data = &self.text.bytes[section.start as usize..section.end as usize];
        let mut name = ".rodata.original";
        if self.translated.contains(&index) {
            let empty = beside(object, section.id, TRANSLATION_SECTION);
            object[table_of(copy)] = Section { data: vec![0; 4 * data.len()].into(), align: 4 * empty.align, ..empty };
            name = ORIGINAL_SECTION;
        }
        object[copy] = Section { data: data.to_vec().into(), ..beside(object, section.id, name) };
        if self.translated.contains(&index) {
            let symbol = object.section_symbol(table_of(copy));
            object[copy].relocations.push(Relocation { offset: 0, kind: elf::R_X86_64_NONE, symbol, addend: 0 });
        }
        self.copied.push(index);
        copy
    }

    /// The section and offset of the original byte at `address`.
    pub fn locate(&mut self, object: &mut Object, address: Address) -> (SectionId, u64) {
        let index = self.text.index_at(address);
        (self.copy(object, index), (address - self.text.sections[index].start).into())
    }

    pub fn reference(&mut self, object: &mut Object, place: Place) -> Reference {
        let (section, offset) = self.locate(object, place.address);
        Reference::from(object.section_symbol(section)).plus(offset as i64 + i64::from(place.overshoot))
    }

    /// The section and offset of the table's entry for `address`.
    pub fn entry(&mut self, object: &mut Object, address: Address) -> (SectionId, u64) {
        let (copy, offset) = self.locate(object, address);
        (table_of(copy), 4 * offset)
    }
}

fn table_of(copy: SectionId) -> SectionId {
    SectionId(copy.0 + 1)
}
