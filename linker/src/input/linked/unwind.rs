//! Finds the functions that the unwind data describes, and the pointers that it holds.

use super::file::LinkedFile;
use super::problem::{Problem, Result};
use gimli::{BaseAddresses, CieOrFde, DwEhPe, EhFrame, EndianSlice, LittleEndian, Reader, UnwindSection};
use object::elf;
use rustc_hash::FxHashSet;
use std::collections::BTreeMap;
use std::ops::Range;

#[derive(Default)]
pub struct Unwind {
    /// In order of address.
    pub functions: Vec<Range<u64>>,
    /// The fields that lead to something in another section, by their addresses.
    pub pointers: BTreeMap<u64, Pointer>,
}

#[derive(Clone, Copy)]
pub struct Pointer {
    /// The relocation that would give it its value.
    pub kind: u32,
    pub size: u64,
    pub destination: u64,
}

impl Pointer {
    /// The pointer at `field`, unless it is null.
    fn read(file: &LinkedFile, field: u64, encoding: DwEhPe) -> Result<Option<Self>> {
        let (kind, size, origin) = form(encoding)?;
        let value = match size {
            4 => file.read(field).map(|bytes| i32::from_le_bytes(bytes).into()),
            _ => file.read(field).map(i64::from_le_bytes),
        };
        let base = if origin == gimli::DW_EH_PE_pcrel { field } else { 0 };
        Ok(value.filter(|&value| value != 0).map(|value| Self {
            kind,
            size,
            destination: base.wrapping_add_signed(value),
        }))
    }
}

/// The relocation for a field of this encoding, its size, and what it counts from.
fn form(encoding: DwEhPe) -> Result<(u32, u64, DwEhPe)> {
    let origin = encoding.application();
    match (origin, encoding.format()) {
        (gimli::DW_EH_PE_pcrel, gimli::DW_EH_PE_sdata4) => Ok((elf::R_X86_64_PC32, 4, origin)),
        (gimli::DW_EH_PE_pcrel, gimli::DW_EH_PE_sdata8) => Ok((elf::R_X86_64_PC64, 8, origin)),
        (gimli::DW_EH_PE_absptr, gimli::DW_EH_PE_udata4) => Ok((elf::R_X86_64_32, 4, origin)),
        _ => Err(unusual()),
    }
}

impl Unwind {
    pub fn read(file: &LinkedFile) -> Result<Self> {
        let mut unwind = Self::default();
        let Some(section) = file.section_named(b".eh_frame") else { return Ok(unwind) };
        let (frames, start) = (EhFrame::new(section.data, LittleEndian), section.range.start);
        let bases = BaseAddresses::default().set_eh_frame(start);
        let (mut entries, mut tables) = (frames.entries(&bases), FxHashSet::default());
        while let Some(entry) = entries.next()? {
            // Each record is a length and a link, and then its fields.
            let fields = |offset: usize, length: usize| start + offset as u64 + 8..start + (offset + 4 + length) as u64;
            match entry {
                CieOrFde::Cie(common) => {
                    if let Some((encoding, personality)) = common.personality_with_encoding() {
                        let fields = fields(common.offset(), common.entry_len());
                        unwind.find_pointer(file, fields, Some(encoding), personality.pointer())?;
                    }
                }
                CieOrFde::Fde(partial) => {
                    let entry = partial.parse(EhFrame::cie_from_offset)?;
                    let (fields, code) =
                        (fields(entry.offset(), entry.entry_len()), entry.initial_address()..entry.end_address());
                    if !file.is_code(code.start) || code.is_empty() {
                        continue;
                    }
                    if file.section_at(code.start).is_some_and(|section| code.end > section.range.end) {
                        return Err(Problem::damaged("an unwind entry runs past the end of the code"));
                    }
                    unwind.find_pointer(file, fields.clone(), entry.cie().fde_address_encoding(), code.start)?;
                    // A null pointer to the exception table leads nowhere, or to itself if it is a distance.
                    if let Some(table) = entry
                        .lsda()
                        .map(|table| table.pointer())
                        .filter(|table| *table != 0 && !section.range.contains(table))
                    {
                        unwind.find_pointer(file, fields.start + 8..fields.end, entry.cie().lsda_encoding(), table)?;
                        if tables.insert(table) {
                            unwind.read_exception_table(file, table)?;
                        }
                    }
                    unwind.functions.push(code);
                }
            }
        }
        unwind.functions.sort_by_key(|function| function.start);
        if unwind.functions.windows(2).any(|pair| pair[0].end > pair[1].start) {
            return Err(Problem::unsupported("its unwind entries overlap"));
        }
        Ok(unwind)
    }

    /// `gimli` says where a pointer leads, and not where it is.
    fn find_pointer(
        &mut self,
        file: &LinkedFile,
        fields: Range<u64>,
        encoding: Option<DwEhPe>,
        destination: u64,
    ) -> Result<()> {
        for field in fields {
            let pointer = Pointer::read(file, field, encoding.ok_or_else(unusual)?)?;
            if let Some(pointer) = pointer.filter(|pointer| pointer.destination == destination) {
                self.pointers.insert(field, pointer);
                return Ok(());
            }
        }
        Err(unusual())
    }

    /// Notes the entries of the table's list of types. Only its actions say how many there are.
    fn read_exception_table(&mut self, file: &LinkedFile, start: u64) -> Result<()> {
        if file.section_at(start).is_none_or(|section| section.name != b".gcc_except_table") {
            return Err(unusual());
        }
        let bytes = file.bytes_from(start);
        let from = |offset: u64| EndianSlice::new(bytes.get(offset as usize..).unwrap_or_default(), LittleEndian);
        let offset_of = |input: &EndianSlice<LittleEndian>| (bytes.len() - input.len()) as u64;
        let mut input = from(0);
        let (base_encoding, type_encoding) = (input.read_u8()?, input.read_u8()?);
        if base_encoding == gimli::DW_EH_PE_omit.0 && type_encoding == gimli::DW_EH_PE_omit.0 {
            return Ok(());
        }
        if base_encoding != gimli::DW_EH_PE_omit.0 {
            return Err(unusual());
        }
        let (_, type_size, _) = form(DwEhPe(type_encoding))?;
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
        if types_end > bytes.len() as u64 || count > types_end / type_size {
            return Err(Problem::damaged("an exception table has more types than room"));
        }
        for field in (1..=count).map(|index| start + types_end - type_size * index) {
            // A null type catches everything.
            self.pointers.extend(Pointer::read(file, field, DwEhPe(type_encoding))?.map(|pointer| (field, pointer)));
        }
        Ok(())
    }
}

fn unusual() -> Problem {
    Problem::unsupported("its unwind data is in a form that compilers do not write by default")
}
