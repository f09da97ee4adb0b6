//! Rows for the copies of a dispatch, so that a trap in one names the line of the original.

use super::edits::Edits;
use super::locate;
use crate::error::Error;
use crate::map::Maps;
use crate::unwind::put_uleb;
use gimli::{ColumnType, DebugLine, DebugLineOffset, LittleEndian};

#[derive(Clone, Copy, PartialEq, Eq)]
struct Source {
    file: u64,
    line: u64,
    column: u64,
}

/// The rows of one line program, by address. One that ends a sequence has no source.
#[derive(Default)]
pub struct Rows(Vec<(u64, Option<Source>)>);

impl Rows {
    /// Runs the program at `offset`.
    pub fn read(section: &[u8], offset: usize) -> Result<Self, Error> {
        let mut program = DebugLine::new(section, LittleEndian).program(DebugLineOffset(offset), 8, None, None)?.rows();
        let mut rows = Vec::new();
        while let Some((_, row)) = program.next_row()? {
            let column = if let ColumnType::Column(column) = row.column() { column.get() } else { 0 };
            let source = Source { file: row.file_index(), line: row.line().map_or(0, u64::from), column };
            rows.push((row.address(), (!row.end_sequence()).then_some(source)));
        }
        rows.sort_by_key(|&(address, source)| (address, source.is_some()));
        Ok(Self(rows))
    }

    /// The source of the code at `address`, and the address at which its row ends.
    fn at(&self, address: u64) -> Option<(Source, u64)> {
        let (before, after) = self.0.split_at(self.0.partition_point(|&(start, _)| start <= address));
        Some((before.last()?.1?, after.first()?.0))
    }

    /// If the last row at `address` covers copies, inserts their rows at `after_row` in the program.
    /// Returns how far those advance the address. They change nothing else.
    pub fn describe_copies(&self, maps: &Maps, address: u64, edits: &mut Edits, after_row: usize) -> Option<u64> {
        let ((own, end), (map, offset)) = (self.at(address)?, locate(maps, address)?);
        let end = offset.saturating_add(end - address);
        let first_at = |offset| map.copies.partition_point(|copy| u64::from(copy.site) < offset);
        let copies = Some(&map.copies[first_at(offset)..first_at(end)]).filter(|copies| !copies.is_empty())?;

        let (mut program, mut current, mut position) = (Vec::new(), own, map.start(offset));
        for copy in copies.iter().filter(|copy| copy.start < map.start(end)) {
            let source = self.at(address - offset + u64::from(copy.original)).map_or(own, |(source, _)| source);
            if source != current {
                put_source(&mut program, current, source);
                program.push(gimli::DW_LNS_advance_pc.0);
                put_uleb(&mut program, (copy.start - position).into());
                program.push(gimli::DW_LNS_copy.0);
                (current, position) = (source, copy.start);
            }
        }
        put_source(&mut program, current, own);
        edits.splice(after_row..after_row, |output| output.extend(program));
        Some((position - map.start(offset)).into())
    }
}

fn put_source(program: &mut Vec<u8>, from: Source, to: Source) {
    for (opcode, operand) in [(gimli::DW_LNS_set_file, to.file), (gimli::DW_LNS_set_column, to.column)] {
        program.push(opcode.0);
        put_uleb(program, operand);
    }
    program.push(gimli::DW_LNS_advance_line.0);
    gimli::leb128::write::signed(program, to.line.wrapping_sub(from.line) as i64).expect("a vector grows as needed");
}
