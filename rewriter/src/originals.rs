//! Read-only copies of code sections, for what reads them as data or measures distances in them.
//!
//! A section is copied whole, so its data keeps its alignment and every distance.

use crate::discover::Code;
use crate::pointers::Site;
use crate::text::{Address, Place, Text};
use halite_assembler::Reference;
use halite_assembler::elf::{Object, Relocation, Section, SectionId};
use object::elf;
use rustc_hash::{FxHashMap, FxHashSet};

/// The copies made so far, by index in [`Text::sections`].
#[derive(Default)]
pub struct Originals {
    copies: FxHashMap<usize, SectionId>,
    /// The sections whose copies still lack their relocations.
    unfinished: Vec<usize>,
}

impl Originals {
    /// The section and offset of the original byte at `address`.
    pub fn locate(&mut self, object: &mut Object, text: &Text, address: Address) -> (SectionId, u64) {
        let index = text.index_at(address);
        let section = &text.sections[index];
        let copy = *self.copies.entry(index).or_insert_with(|| {
            self.unfinished.push(index);
            let data = text.bytes[section.start as usize..section.end as usize].to_vec().into();
            let copy = Section { data, ..beside(object, section.id, b".rodata.original") };
            object.add_section(copy)
        });
        (copy, (address - section.start).into())
    }

    pub fn reference(&mut self, object: &mut Object, text: &Text, place: Place) -> Reference {
        let (section, offset) = self.locate(object, text, place.address);
        Reference::from(object.section_symbol(section)).plus(offset as i64 + i64::from(place.overshoot))
    }

    /// The copy of a section, if one was needed.
    pub fn get(&self, index: usize) -> Option<SectionId> {
        self.copies.get(&index).copied()
    }

    /// Gives the copies the relocations of their data, other than the pointers that discovery found.
    pub fn relocate(&mut self, object: &mut Object, text: &Text, code: &Code) {
        if self.unfinished.is_empty() {
            return;
        }
        let in_text = |site| if let Site::Text(address) = site { Some(address) } else { None };
        let found: FxHashSet<Address> = code.pointers.iter().filter_map(|pointer| in_text(pointer.site)).collect();
        while let Some(index) = self.unfinished.pop() {
            let section = &text.sections[index];
            for relocation in text.relocations_in(section.start..section.end) {
                use elf::{R_X86_64_32, R_X86_64_64, R_X86_64_PC32, R_X86_64_PC64};
                let address = relocation.offset as Address;
                let is_data = matches!(relocation.kind, R_X86_64_64 | R_X86_64_32 | R_X86_64_PC64 | R_X86_64_PC32);
                if !is_data || code.covers(address) || found.contains(&address) {
                    continue;
                }
                let mut moved = Relocation { offset: (address - section.start).into(), ..*relocation };
                let target = text.target(object, relocation.symbol, relocation.addend);
                if let Some(place) = target.filter(|_| object[relocation.symbol].is_local()) {
                    let (copy, offset) = self.locate(object, text, place.address);
                    (moved.symbol, moved.addend) =
                        (object.section_symbol(copy), offset as i64 + i64::from(place.overshoot));
                }
                object[self.copies[&index]].relocations.push(moved);
            }
        }
    }
}

/// An empty read-only section that the linker keeps or drops with the code section `id`.
pub fn beside(object: &Object, id: SectionId, prefix: &[u8]) -> Section<'static> {
    let code = &object[id];
    Section { group: code.group, ..Section::new([prefix, &code.name].concat(), elf::SHF_ALLOC, code.align) }
}
