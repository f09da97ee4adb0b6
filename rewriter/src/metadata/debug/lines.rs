//! Line programs. Each opcode that advances the address is replaced, and the others stay.

use super::copies::Rows;
use super::edits::units;
use super::{Resolved, new_distance};
use crate::error::Error;
use crate::map::Maps;
use crate::unwind::{Reader, put_uleb};
use gimli::{DwLns, Reader as _};

/// What a program's header says about its opcodes.
struct Opcodes<'a> {
    line_range: u8,
    first_special: u8,
    operand_counts: &'a [u8],
}

pub(super) fn rewrite(section: &mut Resolved, maps: &Maps) -> Result<(), Error> {
    let has_copies = maps.maps.iter().any(|(_, map)| !map.copies.is_empty());
    for (body, mut input) in units(&section.data)? {
        let rows = if has_copies { Rows::read(&section.data, body.start - 4)? } else { Rows::default() };
        let opcodes = read_header(&mut input)?;
        // The sequence's address, and how far the old and new programs have advanced from it.
        let (mut base, mut old, mut new) = (0u64, 0u64, 0);
        // Where the program added its latest row, if it has not advanced since.
        let mut row_end = None;
        while !input.is_empty() {
            let start = body.end - input.len();
            let opcode = input.read_u8()?;
            let special = opcode.checked_sub(opcodes.first_special);
            let advance = match (special, DwLns(opcode)) {
                (Some(special), _) => (special / opcodes.line_range).into(),
                (_, gimli::DW_LNS_advance_pc) => input.read_uleb128()?,
                (_, gimli::DW_LNS_fixed_advance_pc) => input.read_u16()?.into(),
                (_, gimli::DW_LNS_const_add_pc) => ((u8::MAX - opcodes.first_special) / opcodes.line_range).into(),
                (_, DwLns(0)) => {
                    let size = input.read_uleb128()?;
                    let mut extended = input.split(size as usize)?;
                    if extended.read_u8() == Ok(gimli::DW_LNE_set_address.0) {
                        let address = extended.read_u64()?;
                        if let Some(end) = row_end.take().filter(|_| address != base.saturating_add(old)) {
                            rows.describe_copies(maps, base.saturating_add(old), &mut section.edits, end);
                        }
                        (base, old, new) = (address, 0, 0);
                    }
                    continue;
                }
                (_, gimli::DW_LNS_copy) => {
                    row_end = Some(start + 1);
                    continue;
                }
                _ => {
                    (0..opcodes.operand_counts[usize::from(opcode) - 1]).try_for_each(|_| input.skip_leb128())?;
                    continue;
                }
            };
            if let Some(end) = row_end.take_if(|_| advance > 0) {
                new += rows.describe_copies(maps, base.saturating_add(old), &mut section.edits, end).unwrap_or(0);
            }
            row_end = special.map(|_| start + 1).or(row_end);
            old = old.saturating_add(advance);
            let previous = new;
            new = new_distance(maps, base, old).max(previous);
            if new - previous != advance {
                let line_only = special.map(|special| opcodes.first_special + special % opcodes.line_range);
                section.edits.splice(start..body.end - input.len(), |output| {
                    opcodes.put_advance(output, new - previous, line_only)
                });
            }
        }
    }
    section.edits.fix_unit_lengths(&section.data)
}

/// Leaves `input` at the program.
fn read_header<'a>(input: &mut Reader<'a>) -> Result<Opcodes<'a>, Error> {
    let version = input.read_u16()?;
    input.skip(if version >= 5 { 2 } else { 0 })?;
    let size = input.read_u32()?;
    let mut header = input.split(size as usize)?;
    let unit_of_code = header.read_u8()?;
    header.skip(if version >= 4 { 3 } else { 2 })?;
    let (line_range, first_special) = (header.read_u8()?, header.read_u8()?);
    if unit_of_code != 1 || line_range == 0 || first_special <= gimli::DW_LNS_set_column.0 {
        return Err(Error::damaged("the header of a line table"));
    }
    Ok(Opcodes { line_range, first_special, operand_counts: header.split(usize::from(first_special) - 1)?.slice() })
}

impl Opcodes<'_> {
    /// Advances the address, and adds a row if given the special opcode that does so without advancing.
    fn put_advance(&self, output: &mut Vec<u8>, advance: u64, row: Option<u8>) {
        let combined =
            row.and_then(|row| u8::try_from(advance.saturating_mul(self.line_range.into())).ok()?.checked_add(row));
        if combined.is_none() {
            output.push(gimli::DW_LNS_advance_pc.0);
            put_uleb(output, advance);
        }
        output.extend(combined.or(row));
    }
}
