//! Exception tables (`.gcc_except_table`), which map call sites to landing pads.
//!
//! Only the call-site table holds code offsets. What follows it, up to the next table, is position-independent and is copied.

use super::bytes::{Reader, copy_range, is_exception_table, put_uleb, reader, relocations_in};
use super::frames::{FrameSection, encoded_size};
use crate::error::Error;
use crate::map::Maps;
use crate::read::{Address, Text};
use gimli::{DwEhPe, Reader as _};
use halite_assembler::elf::{Home, Object, Section, SectionId};
use object::elf;
use rustc_hash::FxHashMap;
use std::ops::Range;

pub struct ExceptionTable {
    pub section: SectionId,
    pub section_size: usize,
    /// From the table's start to the end of its landing-pad base.
    pub preamble: Range<usize>,
    pub function: Address,
    /// What landing pads count from.
    base: Address,
    /// The encoding of the type table, and its end, which it is indexed from.
    types: Option<(u8, usize)>,
    sites: Vec<CallSite>,
    /// Where the action table starts.
    pub tail: usize,
}

#[derive(PartialEq)]
pub struct CallSite {
    code: Range<u64>,
    pub pad: Option<Address>,
    pub action: u64,
}

fn read_encoded(input: &mut Reader, encoding: DwEhPe) -> Result<u64, Error> {
    Ok(match encoding {
        gimli::DW_EH_PE_uleb128 => input.read_uleb128()?,
        _ => input.read_sized_offset(encoded_size(encoding)? as u8)? as u64,
    })
}

/// Reads tables, each given as its section, its offset and the start of its function.
pub fn read(
    object: &Object,
    text: &Text,
    tables: impl Iterator<Item = (SectionId, usize, Address)>,
) -> Result<Vec<ExceptionTable>, Error> {
    let mut starts = Vec::from_iter(tables);
    starts.sort_unstable();
    let read = |(index, &(id, start, function)): (usize, &(SectionId, usize, Address))| {
        let next =
            starts.get(index + 1).filter(|next| next.0 == id && next.1 > start).map_or(usize::MAX, |next| next.1);
        ExceptionTable::read(object, text, function, id, start..next)
    };
    starts.iter().enumerate().map(read).collect()
}

impl ExceptionTable {
    /// Reads the table of `function`. `extent` runs from its start to the next table's.
    fn read(
        object: &Object,
        text: &Text,
        function: Address,
        id: SectionId,
        extent: Range<usize>,
    ) -> Result<Self, Error> {
        let section = &object[id];
        if !is_exception_table(section) {
            let reason = "its exception table is not in `.gcc_except_table`, so its format is unknown; put it there";
            return Err(text.refuse(object, function, reason));
        }
        let start = extent.start;
        let mut input = reader(&section.data);
        let position = |input: &Reader| section.data.len() - input.len();
        input.skip(start)?;

        let mut base = function;
        let base_encoding = DwEhPe(input.read_u8()?);
        if base_encoding != gimli::DW_EH_PE_omit {
            let field = relocations_in(section, start + 1..start + 2).first();
            let place = field.and_then(|field| text.place(object, field.symbol, field.addend));
            base = place.ok_or_else(|| Error::damaged("the landing pads of an exception table have no base"))?.address;
            input.skip(encoded_size(base_encoding)?)?;
        }
        let preamble = start..position(&input);
        let types = match input.read_u8()? {
            encoding if encoding == gimli::DW_EH_PE_omit.0 => None,
            encoding => Some((encoding, (input.read_uleb128()? as usize).saturating_add(position(&input)))),
        };

        let encoding = DwEhPe(input.read_u8()?);
        let size = input.read_uleb128()?;
        // The parts of a split function share an action table, and each call-site table claims to reach it.
        let own_size = extent.end.saturating_sub(position(&input)).min(size as usize);
        let mut entries = input.split(size as usize)?.split(own_size)?;
        let (mut sites, room) = (Vec::new(), text.section_at(base).end - base);
        // Less than an entry is padding.
        while entries.len() >= 4 {
            let offset = read_encoded(&mut entries, encoding)?;
            let code = offset..offset.saturating_add(read_encoded(&mut entries, encoding)?);
            let pad = read_encoded(&mut entries, encoding)?;
            if pad > room.into() {
                return Err(Error::damaged("a landing pad lies outside its section"));
            }
            sites.push(CallSite {
                code,
                pad: (pad != 0).then_some(base + pad as Address),
                action: entries.read_uleb128()?,
            });
        }
        Ok(Self {
            section: id,
            section_size: section.data.len(),
            preamble,
            function,
            base,
            types,
            sites,
            tail: position(&input),
        })
    }

    pub fn landing_pads(&self) -> impl Iterator<Item = Address> {
        self.sites.iter().filter_map(|site| site.pad)
    }

    /// Appends the table, which ended at `end`, to `output`.
    fn write(&self, section: &Section, end: usize, maps: &Maps, output: &mut Section) {
        let (_, map, function) = maps.at(self.function);
        let origin = map.start(function);
        let new_offset = |address| {
            let (_, map, offset) = maps.at(address);
            map.start(offset)
        };
        let mut sites = Vec::new();
        for site in &self.sites {
            let [start, end] =
                [site.code.start, site.code.end].map(|offset| map.start(function.saturating_add(offset)));
            let pad = site.pad.map_or(0, |pad| new_offset(pad) - new_offset(self.base));
            [start - origin, end - start, pad].into_iter().for_each(|value| put_uleb(&mut sites, value.into()));
            put_uleb(&mut sites, site.action);
        }
        copy_range(section, self.preamble.clone(), output);
        self.put_call_sites(output.data.to_mut(), gimli::DW_EH_PE_uleb128, &sites);
        copy_range(section, self.tail..end, output);
    }

    /// Appends all that lies between the preamble and the action table, with new call `sites`.
    pub fn put_call_sites(&self, data: &mut Vec<u8>, encoding: DwEhPe, sites: &[u8]) {
        let mut body = vec![encoding.0];
        put_uleb(&mut body, sites.len() as u64);
        body.extend(sites);
        data.push(self.types.map_or(gimli::DW_EH_PE_omit.0, |(encoding, _)| encoding));
        if let Some((_, types_end)) = self.types {
            put_uleb(data, (body.len() as u64).saturating_add(types_end.saturating_sub(self.tail) as u64));
        }
        data.extend(body);
    }

    /// The call site that holds the instruction at `address`. An exception that passes any other ends the program.
    pub fn site_at(&self, address: Address) -> Option<&CallSite> {
        let offset = u64::from(address.checked_sub(self.function)?);
        self.sites[..self.sites.partition_point(|site| site.code.start <= offset)]
            .last()
            .filter(|site| site.code.contains(&offset))
    }
}

/// Rewrites the sections that hold `tables`, which are in order, and points the unwind entries at the new tables.
pub fn rebuild(tables: &[ExceptionTable], frames: &[FrameSection], object: &mut Object, maps: &Maps) {
    let mut tables: Vec<&ExceptionTable> = tables.iter().collect();
    tables.dedup_by_key(|table| (table.section, table.preamble.start));
    let mut moved = FxHashMap::default();
    for tables in tables.chunk_by(|one, other| one.section == other.section) {
        let (id, mut output) = (tables[0].section, Section::default());
        let section = &object[id];
        for (index, table) in tables.iter().enumerate() {
            let later = tables[index + 1..].iter().map(|next| next.preamble.start).find(|&start| start >= table.tail);
            moved.insert((id, table.preamble.start as u64), output.data.len() as u64);
            table.write(section, later.unwrap_or(section.data.len()), maps, &mut output);
        }
        (object[id].data, object[id].relocations) = (output.data, output.relocations);
        maps.follow_all(object, id);
    }
    if moved.is_empty() {
        return;
    }

    for frames in frames {
        let mut relocations = std::mem::take(&mut object[frames.id].relocations);
        for relocation in &mut relocations {
            let symbol = &object[relocation.symbol];
            if let Home::Section(id) = symbol.home
                && let Some(&offset) = moved.get(&(id, symbol.value.wrapping_add_signed(relocation.addend)))
            {
                (relocation.symbol, relocation.addend) = (object.section_symbol(id), offset as i64);
            }
        }
        object[frames.id].relocations = relocations;
    }
    for symbol in object.symbols.iter_mut().filter(|symbol| symbol.kind != elf::STT_SECTION) {
        if let Home::Section(id) = symbol.home {
            symbol.value = moved.get(&(id, symbol.value)).copied().unwrap_or(symbol.value);
        }
    }
}
