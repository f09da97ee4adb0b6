//! Moves symbols, and the relocations that only describe the code, to where the code went.

use crate::discover::Code;
use crate::originals::Originals;
use crate::text::Text;
use halite_assembler::AddressMap;
use halite_assembler::elf::{Home, Object, Relocation, SectionId, SymbolId};
use object::elf;

/// The address maps of an object's code sections.
pub struct Maps<'a> {
    pub text: &'a Text,
    pub maps: &'a [(SectionId, AddressMap)],
}

impl Maps<'_> {
    /// The map of the section that holds an original address, and the address's offset there.
    pub fn at(&self, address: crate::text::Address) -> (SectionId, &AddressMap, u64) {
        let index = self.text.index_at(address);
        let (section, map) = &self.maps[index];
        (*section, map, (address - self.text.sections[index].start).into())
    }

    /// Points a relocation at the new start of the code that it pointed at. Call it before [`move_symbols`].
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

/// Copies the sections in which other objects can name data.
pub fn copy_exported_data(object: &mut Object, text: &Text, code: &Code, originals: &mut Originals) {
    for id in (0..object.symbols.len() as u32).map(SymbolId) {
        if let Some(place) =
            text.place(object, id, 0).filter(|place| !object[id].is_local() && code.at(place.address).is_none())
        {
            originals.locate(object, text, place.address);
        }
    }
}

pub fn move_symbols(object: &mut Object, code: &Code, maps: &Maps, originals: &Originals) {
    for id in (0..object.symbols.len() as u32).map(SymbolId) {
        let Some(place) = maps.text.place(object, id, 0).filter(|_| object[id].kind != elf::STT_SECTION) else {
            continue;
        };
        let (_, map, offset) = maps.at(place.address);
        let symbol = &mut object[id];
        match originals.get(maps.text.index_at(place.address)) {
            Some(copy) if code.at(place.address).is_none() => symbol.home = Home::Section(copy),
            _ => {
                let (start, end) = (map.start(offset), map.end(offset.saturating_add(symbol.size)));
                (symbol.value, symbol.size) =
                    (start.into(), if symbol.size == 0 { 0 } else { end.saturating_sub(start).into() });
            }
        }
    }
}

/// Removes `__tls_get_addr` once every call to it is relaxed away: a static C library may not define it.
pub fn remove_tls_resolver(object: &mut Object) {
    let resolver =
        object.each_symbol().find(|(_, symbol)| symbol.home == Home::Undefined && *symbol.name == *b"__tls_get_addr");
    if let Some((id, _)) = resolver
        && !object.sections.iter().flat_map(|section| &section.relocations).any(|relocation| relocation.symbol == id)
    {
        object[id].home = Home::Removed;
    }
}
