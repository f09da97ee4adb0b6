//! Finds the fields of data sections that point into the code: function pointers, label tables and jump tables.
//!
//! A relocation in a relative jump table does not name its target. The entry is `target - table`, so the assembler folds
//! the entry's distance from the table's start into the addend. The start is the nearest place before it that code takes
//! the address of.

use crate::discover::{Marks, Outline};
use crate::text::{Address, Place, Text};
use crate::unwind::{is_exception_table, is_unwind_data};
use halite_assembler::elf::{Home, Object, Relocation, SectionId, SymbolId};
use object::elf;

/// A field that points into the code.
#[derive(Clone, Copy, Debug)]
pub struct Pointer {
    pub site: Site,
    /// The relocation type.
    pub kind: u32,
    pub target: Place,
    /// The global symbol that names the target exactly, which another object might define instead.
    pub global: Option<SymbolId>,
    /// The field's distance from the start of its relative table.
    pub distance: i64,
    /// An instruction that takes the address of the table that the field is in.
    pub user: Option<Address>,
    /// Whether it means the original bytes at the target, rather than the rewritten code.
    pub original: bool,
}

#[derive(Clone, Copy, Debug)]
pub enum Site {
    /// A section and an offset in it.
    Data(SectionId, u64),
    /// Data that lies among the code.
    Text(Address),
}

impl Pointer {
    pub fn is_relative(&self) -> bool {
        relative_size(self.kind).is_some()
    }

    /// The pointer that `relocation` makes, taking it to be `distance` bytes into a relative table.
    pub fn new(object: &Object, text: &Text, site: Site, relocation: &Relocation, distance: i64) -> Option<Self> {
        let offset = relocation.addend.wrapping_sub(distance);
        let target = text.target(object, relocation.symbol, offset)?;
        let global = (offset == 0 && !object[relocation.symbol].is_local()).then_some(relocation.symbol);
        Some(Self { site, kind: relocation.kind, target, global, distance, user: None, original: false })
    }
}

fn relative_size(kind: u32) -> Option<u64> {
    match kind {
        elf::R_X86_64_PC32 | elf::R_X86_64_PLT32 => Some(4),
        elf::R_X86_64_PC64 => Some(8),
        _ => None,
    }
}

/// Whether a section's pointers into the code are the program's own, rather than unwind or debug data.
pub fn holds_program_data(object: &Object, id: SectionId) -> bool {
    let section = &object[id];
    section.is_loaded() && !section.is_code() && !is_unwind_data(section) && !is_exception_table(section)
}

/// A place in a data section whose address some code takes.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct TableUse {
    pub section: SectionId,
    /// Negative if the table is indexed from a base before its section.
    pub offset: i64,
    pub user: Address,
}

/// The pointers into the code from all of the program's data, and the uses of data that may be tables of them.
pub fn find(object: &Object, text: &Text, outline: &Outline) -> (Vec<Pointer>, Vec<TableUse>) {
    let points_into_code =
        |id: SectionId| object[id].relocations.iter().any(|r| text.target(object, r.symbol, 0).is_some());
    let relevant: Vec<bool> =
        object.each_section().map(|(id, _)| holds_program_data(object, id) && points_into_code(id)).collect();
    let mut pointers = Vec::new();
    if !relevant.contains(&true) {
        return (pointers, Vec::new());
    }
    let uses = table_uses(object, text, &relevant);
    let mut tables = Vec::new();
    for (id, section) in object.each_section().filter(|(id, _)| relevant[id.0 as usize]) {
        let users_of = |offset: i64| {
            let rest = &uses[uses.partition_point(|u| (u.section, u.offset) < (id, offset))..];
            &rest[..rest.partition_point(|u| (u.section, u.offset) == (id, offset))]
        };
        let continues = |before: &Relocation, next: &Relocation| {
            let size = relative_size(before.kind);
            size == relative_size(next.kind)
                && next.offset == before.offset + size.unwrap_or(8)
                && users_of(next.offset as i64).is_empty()
        };
        for run in section.relocations.chunk_by(continues) {
            let first = run[0].offset as i64;
            let is_relative = relative_size(run[0].kind).is_some();
            // A table may have holes, or be indexed from a base before it.
            let nearest = uses[..uses.partition_point(|u| (u.section, u.offset) <= (id, first))].last();
            let start =
                nearest.filter(|nearest| is_relative && nearest.section == id).map_or(first, |nearest| nearest.offset);
            let read = |start: Option<i64>, users: &[TableUse]| -> Vec<Pointer> {
                let pointer = |relocation: &Relocation| {
                    let named = object[relocation.symbol].kind != elf::STT_SECTION && relocation.addend == 0;
                    let distance =
                        start.filter(|_| !named).map_or(0, |start| (relocation.offset as i64).wrapping_sub(start));
                    let pointer = Pointer::new(object, text, Site::Data(id, relocation.offset), relocation, distance)?;
                    Some(Pointer { user: users.first().map(|first| first.user), ..pointer })
                };
                run.iter().filter_map(pointer).collect()
            };
            // Entries of the form `function - .` are relative to themselves.
            let all_functions =
                |run: &[Pointer]| run.iter().all(|pointer| outline.has(pointer.target.address, Marks::FUNCTION));
            let mut users = users_of(first);
            let mut found = read(None, users);
            if is_relative && !users_of(start).is_empty() {
                let as_table = read(Some(start), users_of(start));
                let is_near_user = |pointer: &Pointer| {
                    pointer.target.overshoot == 0
                        && pointer.user.map(|user| outline.function_at(user))
                            == Some(outline.function_at(pointer.target.address))
                };
                if (start == first || as_table.iter().all(is_near_user))
                    && (all_functions(&as_table) || !all_functions(&found))
                {
                    (found, users) = (as_table, users_of(start));
                }
            }
            if !all_functions(&found) {
                tables.extend(users);
            }
            pointers.extend(found);
        }
    }
    (pointers, tables)
}

fn table_uses(object: &Object, text: &Text, relevant: &[bool]) -> Vec<TableUse> {
    const LEA: u8 = 0x8d;
    let table_use = |relocation: &Relocation| {
        let symbol = &object[relocation.symbol];
        let Home::Section(section) = symbol.home else { return None };
        let past_field = match relocation.kind {
            _ if !relevant[section.0 as usize] => return None,
            // A load of one fixed slot says nothing about where its table starts.
            elf::R_X86_64_PC32 if text.bytes[(relocation.offset as usize).checked_sub(2)?] != LEA => return None,
            elf::R_X86_64_PC32 | elf::R_X86_64_GOTPCREL | elf::R_X86_64_GOTPCRELX | elf::R_X86_64_REX_GOTPCRELX => 4,
            _ => 0,
        };
        let offset = (symbol.value as i64).wrapping_add(relocation.addend).wrapping_add(past_field);
        Some(TableUse { section, offset, user: relocation.offset as Address })
    };
    let mut uses: Vec<TableUse> = text.relocations.iter().filter_map(table_use).collect();
    uses.sort_unstable();
    uses
}
