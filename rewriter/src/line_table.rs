//! Writes new DWARF that says which function and line each piece of code comes from.

use gimli::write::{
    Address, AttributeValue, DwarfUnit, EndianVec, FileId, LineProgram, LineString, Range, RangeList, RelocateWriter,
    RelocationTarget, Sections, UnitEntryId,
};
use gimli::{Encoding, Format, LineEncoding, LittleEndian};
use halite_assembler::elf::{Object, Relocation, Section, SymbolId};
use object::elf;
use rustc_hash::FxHashMap;

/// A line of source.
#[derive(Clone, Copy)]
pub struct SourceLine<'a> {
    /// The name of its function, if that is known.
    pub function: Option<&'a [u8]>,
    /// The path of its file.
    pub file: &'a str,
    /// Its number, or zero if there is none.
    pub line: u64,
}

/// A compilation unit with lines and functions, but no variables.
pub struct LineTable {
    dwarf: DwarfUnit,
    ranges: Vec<Range>,
    /// The symbol that the current sequence of rows counts from, and its first offset.
    sequence: Option<(SymbolId, u64)>,
    /// The functions that the latest row is in, outermost first.
    scopes: Vec<Scope>,
}

struct Scope {
    entry: UnitEntryId,
    name: Vec<u8>,
    /// The line that it was inlined into.
    call: Option<(FileId, u64)>,
    start: u64,
}

impl LineTable {
    /// An empty table, which debuggers list under `name`.
    pub fn new(name: &str) -> Self {
        let encoding = Encoding { format: Format::Dwarf32, version: 4, address_size: 8 };
        let mut dwarf = DwarfUnit::new(encoding);
        dwarf.unit.line_program =
            LineProgram::new(encoding, LineEncoding::default(), text("."), None, text(name), None);
        let root = dwarf.unit.get_mut(dwarf.unit.root());
        root.set(gimli::DW_AT_name, AttributeValue::String(terminable(name.as_bytes())));
        root.set(gimli::DW_AT_low_pc, AttributeValue::Address(Address::Constant(0)));
        Self { dwarf, ranges: Vec::new(), sequence: None, scopes: Vec::new() }
    }

    /// Says where the code from `offset` bytes past `base` comes from: a line, and then one in each function that a
    /// compiler inlined into the one before. Until [`LineTable::end`], the base stays the same and offsets do not fall.
    pub fn row(&mut self, base: SymbolId, offset: u64, lines: &[SourceLine]) {
        let &mut (_, start) = self.sequence.get_or_insert_with(|| {
            self.dwarf.unit.line_program.begin_sequence(Some(address(base, offset)));
            (base, offset)
        });
        let (mut place, mut depth) = (None, 0);
        for &SourceLine { function, file, line } in lines {
            if let Some(name) = function {
                if self.scopes.get(depth).is_none_or(|scope| (&scope.name[..], scope.call) != (name, place)) {
                    self.close_scopes(depth, offset);
                    self.open_scope(name, place, base, offset);
                }
                depth += 1;
            }
            let program = &mut self.dwarf.unit.line_program;
            place = Some((program.add_file(text(file), program.default_directory(), None), line));
        }
        self.close_scopes(depth, offset);
        let program = &mut self.dwarf.unit.line_program;
        let (row, (file, line)) = (program.row(), place.expect("a row has a line"));
        (row.address_offset, row.file, row.line) = (offset - start, file, line);
        program.generate_row();
    }

    /// Ends the code of the latest row at `offset`.
    pub fn end(&mut self, offset: u64) {
        if let Some((base, start)) = self.sequence.take() {
            self.close_scopes(0, offset);
            self.dwarf.unit.line_program.end_sequence(offset - start);
            self.ranges.extend(
                (offset > start).then(|| Range::StartLength { begin: address(base, start), length: offset - start }),
            );
        }
    }

    fn open_scope(&mut self, name: &[u8], call: Option<(FileId, u64)>, base: SymbolId, start: u64) {
        let unit = &mut self.dwarf.unit;
        let id = match self.scopes.last() {
            Some(outer) => unit.add(outer.entry, gimli::DW_TAG_inlined_subroutine),
            None => unit.add(unit.root(), gimli::DW_TAG_subprogram),
        };
        let entry = unit.get_mut(id);
        entry.set(gimli::DW_AT_name, AttributeValue::String(terminable(name)));
        entry.set(gimli::DW_AT_linkage_name, AttributeValue::String(terminable(name)));
        entry.set(gimli::DW_AT_low_pc, AttributeValue::Address(address(base, start)));
        if let Some((file, line)) = call {
            entry.set(gimli::DW_AT_call_file, AttributeValue::FileIndex(Some(file)));
            entry.set(gimli::DW_AT_call_line, AttributeValue::Udata(line));
        }
        self.scopes.push(Scope { entry: id, name: name.to_vec(), call, start });
    }

    /// Ends all but the `kept` outermost functions at `end`.
    fn close_scopes(&mut self, kept: usize, end: u64) {
        for scope in self.scopes.drain(kept..) {
            self.dwarf.unit.get_mut(scope.entry).set(gimli::DW_AT_high_pc, AttributeValue::Udata(end - scope.start));
        }
    }

    /// Adds the table's sections to the object that has its symbols, unless it describes nothing.
    pub fn write(mut self, object: &mut Object) {
        if self.ranges.is_empty() {
            return;
        }
        let unit = &mut self.dwarf.unit;
        let ranges = unit.ranges.add(RangeList(self.ranges));
        unit.get_mut(unit.root()).set(gimli::DW_AT_ranges, AttributeValue::RangeListRef(ranges));
        let mut outputs = Sections::new(Output { bytes: EndianVec::new(LittleEndian), relocations: Vec::new() });
        self.dwarf.write(&mut outputs).expect("the unit is well formed");

        let mut sections = FxHashMap::default();
        let Ok(()) = outputs.for_each::<_, std::convert::Infallible>(|id, output| {
            let section = Section { data: output.bytes.slice().to_vec().into(), ..Section::new(id.name(), 0, 1) };
            sections.extend((!section.data.is_empty()).then(|| (id, object.add_section(section))));
            Ok(())
        });
        let Ok(()) = outputs.for_each::<_, std::convert::Infallible>(|id, output| {
            for &gimli::write::Relocation { offset, size, target, addend, .. } in &output.relocations {
                let symbol = match target {
                    RelocationTarget::Symbol(symbol) => SymbolId(symbol as u32),
                    RelocationTarget::Section(other) => object.section_symbol(sections[&other]),
                };
                let kind = if size == 4 { elf::R_X86_64_32 } else { elf::R_X86_64_64 };
                object[sections[&id]].relocations.push(Relocation { offset: offset as u64, kind, symbol, addend });
            }
            Ok(())
        });
        sections.values().for_each(|&id| object[id].relocations.sort_by_key(|relocation| relocation.offset));
    }
}

fn address(base: SymbolId, offset: u64) -> Address {
    Address::Symbol { symbol: base.0 as usize, addend: offset as i64 }
}

fn text(name: &str) -> LineString {
    LineString::String(terminable(name.as_bytes()))
}

/// DWARF's names are not empty, and end at their first zero byte.
fn terminable(name: &[u8]) -> Vec<u8> {
    if name.is_empty() || name.contains(&0) { b"?".to_vec() } else { name.to_vec() }
}

/// What `gimli` writes for one section.
#[derive(Clone)]
struct Output {
    bytes: EndianVec<LittleEndian>,
    relocations: Vec<gimli::write::Relocation>,
}

impl RelocateWriter for Output {
    type Writer = EndianVec<LittleEndian>;

    fn writer(&self) -> &Self::Writer {
        &self.bytes
    }

    fn writer_mut(&mut self) -> &mut Self::Writer {
        &mut self.bytes
    }

    fn relocate(&mut self, relocation: gimli::write::Relocation) {
        self.relocations.push(relocation);
    }
}
