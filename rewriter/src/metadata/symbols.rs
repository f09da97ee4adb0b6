//! Moves symbols to where their code went, which may be among the routines, or into the copies if they name data.

use crate::emit::{Emitted, Moves, ROUTINES};
use crate::map::Maps;
use crate::program::Unit;
use halite_assembler::elf::{Home, Object, Symbol, SymbolId};
use object::elf;
use rustc_hash::FxHashSet;

pub fn move_symbols(emitted: &mut Emitted, unit: &Unit, moves: Option<&Moves>) {
    let Emitted { assembled, copies, data_symbols } = emitted;
    let (object, maps) = (&mut assembled.object, Maps { text: &unit.text, maps: &assembled.maps });
    // The assembler has placed these.
    let exports = FxHashSet::from_iter(moves.iter().flat_map(|moves| moves.exports.values()));
    let mut named = FxHashSet::default();
    for id in (0..object.symbols.len() as u32).rev().map(SymbolId).filter(|id| !exports.contains(id)) {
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
        let Some((moves, index)) = moves.zip(unit.code.at_place(place)) else { continue };
        let block = unit.graph.block_of(index);
        let is_code = matches!(symbol.home, Home::Section(home) if home == maps.at(place.address).0);
        if let Some(home) = moves.homes.get(&block).filter(|_| is_code && unit.graph.instructions(block).start == index)
        {
            // What has stayed behind keeps one of the function's names.
            let rest = Symbol { binding: elf::STB_LOCAL, other: elf::STV_DEFAULT, ..symbol.clone() };
            (symbol.home, symbol.value) = (Home::Foreign(moves.destination, ROUTINES), home.start.into());
            symbol.size = if symbol.size == 0 { 0 } else { home.len() as u64 };
            if rest.kind == elf::STT_FUNC && named.insert(block) {
                object.add_symbol(rest);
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
