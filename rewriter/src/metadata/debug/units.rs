//! Walks `.debug_info` for the sizes of code ranges, and for the lists that its entries use.

use super::lists::{Bases, Kind, Lists};
use super::{Resolved, new_distance};
use crate::error::Error;
use crate::unwind::Reader;
use gimli::{Attribute, AttributeValue as Value, DebugAbbrev, DebugInfo, LittleEndian, UnitType};
use std::ops::Range;

/// Returns whether the rest of some unit is in a `.dwo` file. That describes the original code, so the tie to it is cut.
pub(super) fn rewrite(info: &mut Resolved, abbreviations: &[u8], lists: &mut Lists) -> Result<bool, Error> {
    let mut is_split = false;
    let mut headers = DebugInfo::new(&info.data, LittleEndian).units();
    let mut attributes: Vec<(Attribute<Reader>, Range<usize>)> = Vec::new();
    while let Some(header) = headers.next()? {
        let unit = header.debug_info_offset().map_or(0, |offset| offset.0);
        let abbreviations = header.abbreviations(&DebugAbbrev::new(abbreviations, LittleEndian))?;
        let mut entries = header.entries_raw(&abbreviations, None)?;
        if let UnitType::Skeleton(_) = header.type_() {
            is_split = true;
            info.edits.overwrite(unit + header.header_size() - 8, 8, 0);
        }
        let mut unit_bases = None;
        while !entries.is_empty() {
            let Some(abbreviation) = entries.read_abbreviation()? else { continue };
            attributes.clear();
            for &specification in abbreviation.attributes() {
                let start = unit + entries.next_offset().0;
                attributes.push((entries.read_attribute(specification)?, start..unit + entries.next_offset().0));
            }
            let bases = match &unit_bases {
                Some(bases) => bases,
                None => unit_bases.insert(read_bases(header.version(), &attributes, lists)?),
            };
            for (attribute, field) in &attributes {
                match attribute.value() {
                    Value::DwoId(_) => {
                        is_split = true;
                        info.edits.overwrite(field.start, field.len(), 0);
                    }
                    Value::RangeListsRef(offset) => lists.rewrite(Kind::Ranges, bases, offset.0)?,
                    Value::LocationListsRef(offset) => lists.rewrite(Kind::Locations, bases, offset.0)?,
                    Value::DebugRngListsIndex(index) => {
                        lists.rewrite(Kind::Ranges, bases, lists.offset(Kind::Ranges, bases, index.0)?)?
                    }
                    Value::DebugLocListsIndex(index) => {
                        lists.rewrite(Kind::Locations, bases, lists.offset(Kind::Locations, bases, index.0)?)?;
                    }
                    value if attribute.name() == gimli::DW_AT_high_pc && matches!(field.len(), 4 | 8) => {
                        if let Some(size) = value.udata_value() {
                            let size = new_distance(lists.maps, low_pc(&attributes, bases, lists)?, size);
                            info.edits.overwrite(field.start, field.len(), size);
                        }
                    }
                    _ => {}
                }
            }
        }
    }
    Ok(is_split)
}

fn read_bases(version: u16, attributes: &[(Attribute<Reader>, Range<usize>)], lists: &Lists) -> Result<Bases, Error> {
    let mut bases = Bases { is_dwarf5: version >= 5, ..Bases::default() };
    for (attribute, _) in attributes {
        match attribute.value() {
            Value::DebugAddrBase(base) => bases.addresses = base.0,
            Value::DebugRngListsBase(base) => bases.ranges = base.0,
            Value::DebugLocListsBase(base) => bases.locations = base.0,
            _ => {}
        }
    }
    Ok(Bases { low_pc: low_pc(attributes, &bases, lists)?, ..bases })
}

fn low_pc(attributes: &[(Attribute<Reader>, Range<usize>)], bases: &Bases, lists: &Lists) -> gimli::Result<u64> {
    match attributes
        .iter()
        .find(|(attribute, _)| attribute.name() == gimli::DW_AT_low_pc)
        .map(|(attribute, _)| attribute.value())
    {
        Some(Value::Addr(address)) => Ok(address),
        Some(Value::DebugAddrIndex(index)) => lists.address(bases, index.0),
        _ => Ok(0),
    }
}
