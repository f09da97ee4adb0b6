//! Writes source locations as DWARF line numbers, for backtraces and debuggers.

use crate::FunctionInfo;
use halite_assembler::elf::{Home, Object, SymbolId};
use halite_rewriter::{LineTable, SourceLine};

/// Describes `functions`, whose source locations are lines of `file`.
pub fn add_lines<'a>(object: &mut Object, file: &str, functions: impl Iterator<Item = (SymbolId, &'a FunctionInfo)>) {
    let mut table = LineTable::new(file);
    for (symbol, info) in functions.filter(|(_, info)| !info.source_ranges.is_empty()) {
        // Another object may define the function's own symbol instead.
        let Home::Section(section) = object[symbol].home else { continue };
        let (base, start) = (object.section_symbol(section), object[symbol].value);
        // Code with no location, such as a prologue or a register move, counts toward the line before it or else the first.
        let ranges = info.source_ranges.iter().map(|range| (range.code.start, range.location));
        for (offset, location) in [(0, info.source_ranges[0].location)].into_iter().chain(ranges) {
            let line = SourceLine { function: Some(&object[symbol].name), file, line: location.bits().into() };
            table.row(base, start + u64::from(offset), &[line]);
        }
        table.end(start + u64::from(info.size));
    }
    table.write(object);
}
