//! Finds the functions that the unwind data describes, and the distances that it holds.

use super::image::Image;
use super::problem::{Problem, Result};
use gimli::{BaseAddresses, CieOrFde, EhFrame, EndianSlice, LittleEndian, Reader, UnwindSection};
use rustc_hash::FxHashSet;
use std::ops::Range;

/// The one way in which compilers write an address here, unless they use the large code model.
const DISTANCE: u8 = gimli::DW_EH_PE_pcrel.0 | gimli::DW_EH_PE_sdata4.0;

#[derive(Default)]
pub struct Unwind {
    /// In order of address.
    pub functions: Vec<Range<u64>>,
    /// The addresses of the 32-bit fields that hold the distance from themselves to something in another section.
    pub distances: Vec<u64>,
}

impl Unwind {
    pub fn read(image: &Image) -> Result<Self> {
        let mut unwind = Self::default();
        let Some(section) = image.section_named(b".eh_frame") else { return Ok(unwind) };
        let (frames, start) = (EhFrame::new(section.data, LittleEndian), section.range.start);
        let bases = BaseAddresses::default().set_eh_frame(start);
        let (mut entries, mut tables) = (frames.entries(&bases), FxHashSet::default());
        while let Some(entry) = entries.next()? {
            // Each record is a length and a link, and then its fields.
            let fields = |offset: usize, length: usize| start + offset as u64 + 8..start + (offset + 4 + length) as u64;
            match entry {
                CieOrFde::Cie(common) => {
                    if let Some(personality) = common.personality() {
                        unwind.find_distance(
                            image,
                            fields(common.offset(), common.entry_len()),
                            personality.pointer(),
                        )?;
                    }
                }
                CieOrFde::Fde(partial) => {
                    let entry = partial.parse(EhFrame::cie_from_offset)?;
                    let (fields, code) =
                        (fields(entry.offset(), entry.entry_len()), entry.initial_address()..entry.end_address());
                    if !image.is_code(code.start) || code.is_empty() {
                        continue;
                    }
                    if entry.cie().fde_address_encoding().map(|encoding| encoding.0) != Some(DISTANCE) {
                        return Err(unusual());
                    }
                    unwind.distances.push(fields.start);
                    // A null pointer to the exception table is a distance of zero.
                    if let Some(table) =
                        entry.lsda().map(|table| table.pointer()).filter(|table| !section.range.contains(table))
                    {
                        unwind.find_distance(image, fields.start + 8..fields.end, table)?;
                        if tables.insert(table) {
                            unwind.read_exception_table(image, table)?;
                        }
                    }
                    unwind.functions.push(code);
                }
            }
        }
        unwind.functions.sort_by_key(|function| function.start);
        unwind.distances.sort_unstable();
        unwind.distances.dedup();
        if unwind.functions.windows(2).any(|pair| pair[0].end > pair[1].start) {
            return Err(Problem::Unsupported("its unwind entries overlap".to_owned()));
        }
        Ok(unwind)
    }

    /// `gimli` says where a pointer leads, and not where it is.
    fn find_distance(&mut self, image: &Image, mut fields: Range<u64>, destination: u64) -> Result<()> {
        self.distances.push(fields.find(|&field| image.follow(field, field) == Some(destination)).ok_or_else(unusual)?);
        Ok(())
    }

    /// Notes the entries of the table's list of types. Only its actions say how many there are.
    fn read_exception_table(&mut self, image: &Image, start: u64) -> Result<()> {
        if image.section_at(start).is_none_or(|section| section.name != b".gcc_except_table") {
            return Err(unusual());
        }
        let bytes = image.bytes_from(start);
        let from = |offset: u64| EndianSlice::new(bytes.get(offset as usize..).unwrap_or_default(), LittleEndian);
        let offset_of = |input: &EndianSlice<LittleEndian>| (bytes.len() - input.len()) as u64;
        let mut input = from(0);
        let (base_encoding, type_encoding) = (input.read_u8()?, input.read_u8()?);
        if base_encoding == gimli::DW_EH_PE_omit.0 && type_encoding == gimli::DW_EH_PE_omit.0 {
            return Ok(());
        }
        if base_encoding != gimli::DW_EH_PE_omit.0 || type_encoding & !gimli::DW_EH_PE_indirect.0 != DISTANCE {
            return Err(unusual());
        }
        let types_end = input.read_uleb128()?.saturating_add(offset_of(&input));
        let is_variable = input.read_u8()? == gimli::DW_EH_PE_uleb128.0;
        let size = input.read_uleb128()?;
        let mut sites = input.split(size as usize)?;

        let (mut count, mut seen) = (0, FxHashSet::default());
        while !sites.is_empty() {
            for _ in 0..3 {
                if is_variable { sites.skip_leb128()? } else { sites.skip(4)? }
            }
            let mut action =
                sites.read_uleb128()?.checked_sub(1).map(|offset| offset.saturating_add(offset_of(&input)));
            while let Some(at) = action.filter(|&at| seen.insert(at)) {
                let mut record = from(at);
                let filter = record.read_sleb128()?;
                count = count.max(filter.max(0) as u64);
                if filter < 0 {
                    // An exception specification: a list of types that ends with zero.
                    let mut list = from(types_end.saturating_add(filter.unsigned_abs() - 1));
                    while let index @ 1.. = list.read_uleb128()? {
                        count = count.max(index);
                    }
                }
                let link = offset_of(&record);
                action =
                    Some(record.read_sleb128()?).filter(|&next| next != 0).map(|next| link.wrapping_add_signed(next));
            }
        }
        if types_end > bytes.len() as u64 || count > types_end / 4 {
            return Err(Problem::damaged("an exception table has more types than room"));
        }
        let types = (1..=count).map(|index| start + types_end - 4 * index);
        // Zero catches everything.
        self.distances.extend(types.filter(|&field| image.follow(field, field) != Some(field)));
        Ok(())
    }
}

fn unusual() -> Problem {
    Problem::Unsupported("its unwind data is not in the form of the small code model".to_owned())
}
