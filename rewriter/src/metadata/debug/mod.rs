//! Makes DWARF follow the moved code.
//!
//! Addresses have relocations, and move with them. Distances between addresses have none: function sizes, offsets in range
//! and location lists, and the advances of line programs. They are found here and edited in place, so everything else, such
//! as vendor extensions, is carried over untouched.

mod copies;
mod edits;
mod lines;
mod lists;
mod runs;
mod units;

pub use runs::describe_runs;

use crate::error::Error;
use crate::map::Maps;
use crate::read::{Address, Text};
use edits::Edits;
use halite_assembler::AddressMap;
use halite_assembler::elf::{Object, SectionId};
use object::elf;

/// Added to code addresses in a [`Resolved`] section, to tell them from all other values.
const CODE: u64 = 1 << 40;

/// A debug section with its relocations applied, and the changes to make to it.
#[derive(Default)]
struct Resolved {
    id: Option<SectionId>,
    data: Vec<u8>,
    edits: Edits,
}

impl Resolved {
    fn named(object: &Object, text: &Text, name: &str) -> Self {
        let found = object
            .each_section()
            .find(|(_, section)| *section.name == *name.as_bytes() && section.group.is_none() && !section.is_loaded());
        let Some((id, section)) = found else { return Self::default() };
        let mut data = section.data.to_vec();
        for relocation in &section.relocations {
            let value = match text.place(object, relocation.symbol, relocation.addend) {
                Some(place) => CODE + u64::from(place.address),
                None => object[relocation.symbol].value.wrapping_add_signed(relocation.addend),
            };
            let size = if relocation.kind == elf::R_X86_64_64 { 8 } else { 4 };
            if let Some(field) = data[relocation.offset as usize..].get_mut(..size) {
                field.copy_from_slice(&value.to_le_bytes()[..size]);
            }
        }
        Self { id: Some(id), data, edits: Edits::default() }
    }
}

/// What the distance from `base` to `base + distance` has become. It is unchanged unless `base` is in the code.
fn new_distance(maps: &Maps, base: u64, distance: u64) -> u64 {
    locate(maps, base)
        .map_or(distance, |(map, offset)| (map.start(offset.saturating_add(distance)) - map.start(offset)).into())
}

/// The map and the offset of a [`Resolved`] value, if it is an address in the code.
fn locate<'a>(maps: &'a Maps, value: u64) -> Option<(&'a AddressMap, u64)> {
    let address = value.checked_sub(CODE).filter(|&address| address < maps.text.bytes.len() as u64)?;
    let (_, map, offset) = maps.at(address as Address);
    Some((map, offset))
}

/// Edits the distances in the debug sections. Call it before their relocations and the symbols move.
/// Returns whether part of the debug data is split off into another file, and so lost.
pub fn rewrite(object: &mut Object, maps: &Maps) -> Result<bool, Error> {
    if !object.sections.iter().any(|section| section.name.starts_with(b".debug_")) {
        return Ok(false);
    }
    let named = |name| Resolved::named(object, maps.text, name);
    let (mut info, mut line, mut aranges) = (named(".debug_info"), named(".debug_line"), named(".debug_aranges"));
    let mut lists = lists::Lists {
        maps,
        addresses: named(".debug_addr").data,
        ranges: [named(".debug_ranges"), named(".debug_rnglists")],
        locations: [named(".debug_loc"), named(".debug_loclists")],
        seen: Default::default(),
    };
    let is_split = units::rewrite(&mut info, &named(".debug_abbrev").data, &mut lists)?;
    lines::rewrite(&mut line, maps)?;
    rewrite_address_ranges(&mut aranges, object, maps);
    lists.fix_headers()?;

    let edited: Vec<_> = [info, line, aranges].into_iter().chain(lists.ranges).chain(lists.locations).collect();
    edits::apply(object, edited.into_iter().filter_map(|section| Some((section.id?, section.edits))).collect());
    Ok(is_split)
}

/// In `.debug_aranges`, a length follows each address.
fn rewrite_address_ranges(aranges: &mut Resolved, object: &Object, maps: &Maps) {
    let relocations = aranges.id.iter().flat_map(|&id| &object[id].relocations);
    for at in relocations
        .filter(|relocation| relocation.kind == elf::R_X86_64_64)
        .map(|relocation| relocation.offset as usize)
    {
        if let [start, length, ..] = *aranges.data[at..].as_chunks().0 {
            aranges.edits.overwrite(
                at + 8,
                8,
                new_distance(maps, u64::from_le_bytes(start), u64::from_le_bytes(length)),
            );
        }
    }
}
