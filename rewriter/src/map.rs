//! Where the original code went.

use crate::read::{Address, Text};
use halite_assembler::AddressMap;
use halite_assembler::elf::{Object, Relocation, SectionId};

/// The address maps of an object's code sections.
pub struct Maps<'a> {
    pub text: &'a Text,
    pub maps: &'a [(SectionId, AddressMap)],
}

impl Maps<'_> {
    /// The map of the section that holds an original address, and the address's offset there.
    pub fn at(&self, address: Address) -> (SectionId, &AddressMap, u64) {
        let index = self.text.index_at(address);
        let (section, map) = &self.maps[index];
        (*section, map, (address - self.text.sections[index].start).into())
    }

    /// Points a relocation at the new start of the code that it pointed at. Call it before the symbols move.
    pub fn follow(&self, object: &mut Object, relocation: &mut Relocation) {
        if let Some(place) = self.text.place(object, relocation.symbol, relocation.addend) {
            let (section, map, offset) = self.at(place.address);
            (relocation.symbol, relocation.addend) = (object.section_symbol(section), map.start(offset).into());
        }
    }

    /// Applies [`Maps::follow`] to a whole section.
    pub fn follow_all(&self, object: &mut Object, section: SectionId) {
        let mut relocations = std::mem::take(&mut object[section].relocations);
        relocations.iter_mut().for_each(|relocation| self.follow(object, relocation));
        object[section].relocations = relocations;
    }
}
