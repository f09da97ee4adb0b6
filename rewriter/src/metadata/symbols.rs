//! Moves symbols to where their code went, or into the copies if they name data.

use crate::emit::Emitted;
use crate::map::Maps;
use crate::program::Unit;
use halite_assembler::elf::{Home, Object, SymbolId};
use object::elf;

pub fn move_symbols(emitted: &mut Emitted, unit: &Unit) {
    let Emitted { assembled, copies, data_symbols } = emitted;
    let (object, maps) = (&mut assembled.object, Maps { text: &unit.text, maps: &assembled.maps });
    for id in (0..object.symbols.len() as u32).map(SymbolId) {
        let Some(place) = maps.text.place(object, id, 0).filter(|_| object[id].kind != elf::STT_SECTION) else {
            continue;
        };
        let (_, map, offset) = maps.at(place.address);
        let symbol = &mut object[id];
        match copies[maps.text.index_at(place.address)] {
            Some(copy) if unit.code.at(place.address).is_none() || data_symbols.binary_search(&id).is_ok() => {
                symbol.home = Home::Section(copy)
            }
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
