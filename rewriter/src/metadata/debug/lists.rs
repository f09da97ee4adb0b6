//! Range and location lists, in the formats of DWARF 4 and 5.

use super::edits::units;
use super::{Resolved, new_distance};
use crate::error::Error;
use crate::map::Maps;
use crate::unwind::{Reader, put_uleb, reader};
use gimli::{DwLle, Reader as _};
use rustc_hash::FxHashSet;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Kind {
    Ranges,
    Locations,
}

/// What a unit's first entry says about its lists.
#[derive(Default)]
pub(super) struct Bases {
    pub is_dwarf5: bool,
    /// What offsets count from until a list says otherwise.
    pub low_pc: u64,
    /// Where the unit's tables start in `.debug_addr`, `.debug_rnglists` and `.debug_loclists`.
    pub addresses: usize,
    pub ranges: usize,
    pub locations: usize,
}

pub(super) struct Lists<'a> {
    pub maps: &'a Maps<'a>,
    pub addresses: Vec<u8>,
    /// The sections of DWARF 4 and of DWARF 5.
    pub ranges: [Resolved; 2],
    pub locations: [Resolved; 2],
    pub seen: FxHashSet<(Kind, bool, usize)>,
}

fn reader_at(data: &[u8], table: usize, index: usize, size: usize) -> gimli::Result<Reader<'_>> {
    let mut input = reader(data);
    input.skip(table.saturating_add(index.saturating_mul(size))).map(|()| input)
}

impl Lists<'_> {
    pub fn address(&self, bases: &Bases, index: usize) -> gimli::Result<u64> {
        reader_at(&self.addresses, bases.addresses, index, 8)?.read_u64()
    }

    /// The offset of the list with this index in the unit's table.
    pub fn offset(&self, kind: Kind, bases: &Bases, index: usize) -> gimli::Result<usize> {
        let (section, table) =
            if kind == Kind::Ranges { (&self.ranges, bases.ranges) } else { (&self.locations, bases.locations) };
        Ok(reader_at(&section[1].data, table, index, 4)?.read_u32()? as usize + table)
    }

    pub fn rewrite(&mut self, kind: Kind, bases: &Bases, offset: usize) -> Result<(), Error> {
        if !self.seen.insert((kind, bases.is_dwarf5, offset)) {
            return Ok(());
        }
        let section = &mut if kind == Kind::Ranges { &mut self.ranges } else { &mut self.locations }
            [usize::from(bases.is_dwarf5)];
        match bases.is_dwarf5 {
            true => rewrite_entries(section, kind, offset, bases, &self.addresses, self.maps),
            false => rewrite_pairs(section, kind, offset, bases.low_pc, self.maps),
        }
    }

    /// Corrects the unit lengths and offset tables of DWARF 5, whose lists change size.
    pub fn fix_headers(&mut self) -> Result<(), Error> {
        for Resolved { data, edits, .. } in [&mut self.ranges[1], &mut self.locations[1]] {
            edits.fix_unit_lengths(data)?;
            for (body, mut input) in units(data)? {
                input.skip(4)?;
                let count = input.read_u32()?;
                let table = body.end - input.len();
                for entry in 0..count as usize {
                    let list = edits.moved(table + input.read_u32()? as usize);
                    edits.overwrite(table + 4 * entry, 4, list.wrapping_sub(edits.moved(table)) as u64);
                }
            }
        }
        Ok(())
    }
}

/// A DWARF 4 list: pairs of offsets from a base. With a base of zero they are addresses, which have relocations.
fn rewrite_pairs(section: &mut Resolved, kind: Kind, offset: usize, mut base: u64, maps: &Maps) -> Result<(), Error> {
    let mut input = reader_at(&section.data, offset, 0, 0)?;
    loop {
        let at = section.data.len() - input.len();
        match [input.read_u64()?, input.read_u64()?] {
            [0, 0] => return Ok(()),
            [u64::MAX, address] => base = address,
            pair => {
                if base != 0 {
                    // An empty range at the base would read as the end of the list.
                    let [start, end] = Some(pair.map(|offset| new_distance(maps, base, offset)))
                        .filter(|new| *new != [0; 2])
                        .unwrap_or([1; 2]);
                    section.edits.overwrite(at, 8, start);
                    section.edits.overwrite(at + 8, 8, end);
                }
                if kind == Kind::Locations {
                    let size = input.read_u16()?;
                    input.skip(size.into())?;
                }
            }
        }
    }
}

/// A DWARF 5 list.
fn rewrite_entries(
    section: &mut Resolved,
    kind: Kind,
    offset: usize,
    bases: &Bases,
    addresses: &[u8],
    maps: &Maps,
) -> Result<(), Error> {
    let mut input = reader_at(&section.data, offset, 0, 0)?;
    let indexed =
        |input: &mut Reader| reader_at(addresses, bases.addresses, input.read_uleb128()? as usize, 8)?.read_u64();
    let mut distance_from = |base: u64, input: &mut Reader| {
        let start = section.data.len() - input.len();
        let distance = new_distance(maps, base, input.read_uleb128()?);
        section.edits.splice(start..section.data.len() - input.len(), |output| put_uleb(output, distance));
        gimli::Result::Ok(())
    };
    let mut base = bases.low_pc;
    loop {
        // Range lists have the same entries, but for the default one.
        let entry = input.read_u8()?;
        let entry =
            DwLle(entry.saturating_add(u8::from(kind == Kind::Ranges && entry >= gimli::DW_LLE_default_location.0)));
        match entry {
            gimli::DW_LLE_end_of_list => return Ok(()),
            gimli::DW_LLE_base_addressx => base = indexed(&mut input)?,
            gimli::DW_LLE_base_address => base = input.read_u64()?,
            gimli::DW_LLE_startx_endx | gimli::DW_LLE_GNU_view_pair => {
                input.skip_leb128().and_then(|()| input.skip_leb128())?
            }
            gimli::DW_LLE_start_end => input.skip(16)?,
            gimli::DW_LLE_startx_length => distance_from(indexed(&mut input)?, &mut input)?,
            gimli::DW_LLE_start_length => distance_from(input.read_u64()?, &mut input)?,
            gimli::DW_LLE_offset_pair => (0..2).try_for_each(|_| distance_from(base, &mut input))?,
            gimli::DW_LLE_default_location => {}
            _ => return Err(Error::damaged("a range or location list has an entry of an unknown kind")),
        }
        let is_range =
            !matches!(entry, gimli::DW_LLE_base_addressx | gimli::DW_LLE_base_address | gimli::DW_LLE_GNU_view_pair);
        if kind == Kind::Locations && is_range {
            let size = input.read_uleb128()?;
            input.skip(size as usize)?;
        }
    }
}
