//! What the readers and writers of unwind and debug data share.

use halite_assembler::elf::{Relocation, Section};
use std::ops::Range;

pub type Reader<'a> = gimli::EndianSlice<'a, gimli::LittleEndian>;

pub fn reader(bytes: &[u8]) -> Reader<'_> {
    Reader::new(bytes, gimli::LittleEndian)
}

pub fn put_uleb(output: &mut Vec<u8>, value: u64) {
    gimli::leb128::write::unsigned(output, value).expect("a vector grows as needed");
}

/// The relocations that apply within `range`.
pub fn relocations_in<'a>(section: &'a Section, range: Range<usize>) -> &'a [Relocation] {
    let first_at = |offset: usize| section.relocations.partition_point(|relocation| relocation.offset < offset as u64);
    &section.relocations[first_at(range.start)..first_at(range.end.max(range.start))]
}

/// Appends a range of `section`, with its relocations, to `output`.
pub fn copy_range(section: &Section, range: Range<usize>, output: &mut Section) {
    let shift = output.data.len() as i64 - range.start as i64;
    let moved =
        |relocation: &Relocation| Relocation { offset: relocation.offset.wrapping_add_signed(shift), ..*relocation };
    output.relocations.extend(relocations_in(section, range.clone()).iter().map(moved));
    output.data.to_mut().extend(&section.data[range]);
}

pub fn is_unwind_data(section: &Section) -> bool {
    !section.is_code()
        && section.kind != object::elf::SHT_NOBITS
        && matches!(&*section.name, b".eh_frame" | b".debug_frame")
}

pub fn is_exception_table(section: &Section) -> bool {
    !section.is_code() && section.name.starts_with(b".gcc_except_table")
}
