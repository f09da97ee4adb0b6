//! Writes source locations as DWARF line numbers, for backtraces and debuggers.

use crate::FunctionInfo;
use crate::dwarf::{self, Writer};
use gimli::write::{Address, AttributeValue, DwarfUnit, LineProgram, LineString, Range, RangeList, Sections};
use gimli::{Encoding, Format, LineEncoding};
use halite_assembler::elf::{Home, Object, Section, SymbolId};
use rustc_hash::FxHashMap;

/// Describes `functions`, whose source locations are lines of `file`. The name is not empty and has no zero byte.
pub fn add_lines<'a>(object: &mut Object, file: &str, functions: impl Iterator<Item = (SymbolId, &'a FunctionInfo)>) {
    let encoding = Encoding { format: Format::Dwarf32, version: 4, address_size: 8 };
    let mut dwarf = DwarfUnit::new(encoding);
    let text = |text: &str| LineString::String(text.into());
    let mut program = LineProgram::new(encoding, LineEncoding::default(), text("."), None, text(file), None);
    let file_id = program.add_file(text(file), program.default_directory(), None);

    let (root, mut ranges) = (dwarf.unit.root(), Vec::new());
    for (symbol, info) in functions.filter(|(_, info)| !info.source_ranges.is_empty()) {
        // Another object may define the function's own symbol instead.
        let Home::Section(section) = object[symbol].home else { continue };
        let begin = dwarf::address(object.section_symbol(section), object[symbol].value);
        add_rows(&mut program, file_id, begin, info);
        ranges.push(Range::StartLength { begin, length: info.size.into() });
        let entry = dwarf.unit.add(root, gimli::DW_TAG_subprogram);
        let entry = dwarf.unit.get_mut(entry);
        entry.set(gimli::DW_AT_name, AttributeValue::String(object[symbol].name.to_vec()));
        entry.set(gimli::DW_AT_low_pc, AttributeValue::Address(begin));
        entry.set(gimli::DW_AT_high_pc, AttributeValue::Udata(info.size.into()));
    }
    if ranges.is_empty() {
        return;
    }
    dwarf.unit.line_program = program;
    let ranges = dwarf.unit.ranges.add(RangeList(ranges));
    let root = dwarf.unit.get_mut(root);
    root.set(gimli::DW_AT_name, AttributeValue::String(file.into()));
    root.set(gimli::DW_AT_low_pc, AttributeValue::Address(Address::Constant(0)));
    root.set(gimli::DW_AT_ranges, AttributeValue::RangeListRef(ranges));
    add_sections(object, dwarf);
}

/// Code with no location, such as a prologue or a register move, counts toward the line before it or else the first.
fn add_rows(program: &mut LineProgram, file: gimli::write::FileId, begin: Address, info: &FunctionInfo) {
    program.begin_sequence(Some(begin));
    let first = (0, info.source_ranges[0].location);
    for (offset, location) in [first].into_iter().chain(info.source_ranges.iter().map(|r| (r.code.start, r.location))) {
        let row = program.row();
        (row.file, row.address_offset, row.line) = (file, offset.into(), location.bits().into());
        program.generate_row();
    }
    program.end_sequence(info.size.into());
}

fn add_sections(object: &mut Object, mut dwarf: DwarfUnit) {
    let mut sections = Sections::new(Writer::new());
    dwarf.write(&mut sections).expect("the unit has an encoding");
    let mut written = Vec::new();
    let mut symbols = FxHashMap::default();
    let Ok(()) = sections.for_each_mut::<_, std::convert::Infallible>(|id, writer| {
        if !writer.is_empty() {
            let section = object.add_section(Section::new(id.name(), 0, 1));
            symbols.insert(id, object.section_symbol(section));
            written.push((section, std::mem::replace(writer, Writer::new())));
        }
        Ok(())
    });
    for (section, writer) in written {
        writer.fill(&mut object[section], |id| symbols[&id]);
    }
}
