//! Finds the fields of data sections that point into the code: function pointers, label tables and jump tables.
//!
//! A relocation in a relative jump table does not name its target. The entry is `target - base`, so the assembler folds
//! the entry's distance from the base into the addend, and nothing records the base. A compiler's base is the table's
//! start, which its code refers to. Runs of that shape are noted here as candidates. Every other relative field keeps
//! its value in the original code, where it is right whatever its base is.

use crate::program::{Certainty, Code, Marks, Outline, Pointer, Requests, Table, holds_program_data, relative_size};
use crate::read::{Address, Text};
use halite_assembler::Class;
use halite_assembler::elf::{Home, Object, Relocation, SectionId, SymbolId};
use object::elf;
use std::ops::Range;

#[derive(Default)]
pub struct Found {
    pub pointers: Vec<Pointer>,
    pub tables: Vec<Table>,
    /// Pairs of addresses whose functions share a table of labels.
    pub ties: Vec<(Address, Address)>,
    /// The runs of absolute pointers that only the code refers to, with the fields by which it does.
    pub label_tables: Vec<(Range<usize>, Vec<Address>)>,
}

/// A place in a data section whose address is taken, by an instruction or else by data or a global symbol.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Mention {
    section: SectionId,
    offset: i64,
    user: Option<Address>,
}

pub fn find(object: &Object, text: &Text, outline: &Outline, requests: &Requests) -> Found {
    let points_into_code = |field: &Relocation| text.target(object, field.symbol, 0).is_some();
    let relevant: Vec<bool> = object
        .sections
        .iter()
        .map(|it| holds_program_data(it) && it.relocations.iter().any(points_into_code))
        .collect();
    let mut found = Found::default();
    if !relevant.contains(&true) {
        return found;
    }
    let mentions = mentions(object, text, &relevant);
    for (id, section) in object.each_section().filter(|(id, _)| relevant[id.0 as usize]) {
        let first_at = |offset: u64| mentions.partition_point(|it| (it.section, it.offset) < (id, offset as i64));
        let mentions_of = |offset: u64| &mentions[first_at(offset)..first_at(offset + 1)];
        let continues = |before: &Relocation, next: &Relocation| {
            let size = relative_size(before.kind);
            size == relative_size(next.kind)
                && next.offset == before.offset + size.unwrap_or(8)
                && mentions_of(next.offset).is_empty()
        };
        for run in section.relocations.chunk_by(continues) {
            let (start, size) = (run[0].offset, relative_size(run[0].kind));
            let users: Vec<Address> = mentions_of(start).iter().filter_map(|mention| mention.user).collect();
            let has_tables = |&user: &Address| {
                outline.in_extent(user) && !requests.sections_without_tables.contains(&text.index_at(user))
            };
            let is_table = size.is_some_and(|size| size >= 4)
                && !users.is_empty()
                && users.len() == mentions_of(start).len()
                && users.iter().all(has_tables)
                && run.iter().all(points_into_code);
            let table = is_table.then_some(found.tables.len() as u32);
            let first = found.pointers.len();
            found.pointers.extend(run.iter().filter_map(|field| {
                let distance = if is_table { (field.offset - start) as i64 } else { 0 };
                Some(Pointer { table, ..Pointer::new(object, text, id, field, distance)? })
            }));
            let labels = found.pointers[first..].iter().map(|pointer| pointer.target.address);
            let mut labels = labels.filter(|&label| is_table || (size.is_none() && !outline.has(label, Marks::ENTRY)));
            if let Some((&user, label)) = users.first().zip(labels.next()) {
                found.ties.extend(labels.chain([label]).chain(users.iter().copied()).map(|other| (user, other)));
            }
            if let Some(size) = size.filter(|_| is_table) {
                let (offsets, entries) =
                    (start as i64..(start + size * run.len() as u64) as i64, first..found.pointers.len());
                found.tables.push(Table { section: id, offsets, entries, user: users[0], is_sound: false });
            } else if size.is_none() && !users.is_empty() && users.len() == mentions_of(start).len() {
                found.label_tables.push((first..found.pointers.len(), users));
            }
        }
    }
    found
}

fn mentions(object: &Object, text: &Text, relevant: &[bool]) -> Vec<Mention> {
    const LEA: u8 = 0x8d;
    let mention = |symbol: SymbolId, addend: i64, user| {
        let Home::Section(section) = object[symbol].home else { return None };
        let offset = (object[symbol].value as i64).wrapping_add(addend);
        relevant[section.0 as usize].then_some(Mention { section, offset, user })
    };
    let by_code = text.relocations.iter().filter_map(|field| {
        let past_field = match field.kind {
            // A load of one fixed slot says nothing about where its table starts.
            elf::R_X86_64_PC32 if text.bytes[(field.offset as usize).checked_sub(2)?] != LEA => return None,
            elf::R_X86_64_PC32 | elf::R_X86_64_GOTPCREL | elf::R_X86_64_GOTPCRELX | elf::R_X86_64_REX_GOTPCRELX => 4,
            _ => 0,
        };
        mention(field.symbol, field.addend.wrapping_add(past_field), Some(field.offset as Address))
    });
    let fields = object.sections.iter().filter(|section| holds_program_data(section)).flat_map(|it| &it.relocations);
    let by_data = fields.filter(|field| relative_size(field.kind).is_none());
    let by_name = object.each_symbol().filter(|(_, symbol)| !symbol.is_local());
    let mut mentions: Vec<Mention> = by_code
        .chain(by_data.filter_map(|field| mention(field.symbol, field.addend, None)))
        .chain(by_name.filter_map(|(id, _)| mention(id, 0, None)))
        .collect();
    mentions.sort_unstable();
    mentions
}

/// Decides which tables are sound, now that the code is decoded.
pub fn check_tables(text: &Text, code: &mut Code, label_tables: &[(Range<usize>, Vec<Address>)]) {
    for (entries, users) in label_tables {
        let is_jump = |&user: &Address| code.around(user).any(|it| it.class == Class::IndirectJump);
        if users.iter().all(is_jump) {
            let labels = code.pointers[entries.clone()].iter_mut();
            labels.for_each(|label| label.is_dispatched = !code.outline.has(label.target.address, Marks::FUNCTION));
        }
    }
    for number in 0..code.tables.len() {
        let table = &code.tables[number];
        let before = number.checked_sub(1).map(|before| &code.tables[before]);
        let before = before.filter(|it| (it.section, it.offsets.end) == (table.section, table.offsets.start));
        code.tables[number].is_sound =
            lands_well(text, code, table) && !before.is_some_and(|before| may_continue(text, code, before, table));
    }
}

/// Whether each entry is an instruction of the table's own function, or a whole function.
fn lands_well(text: &Text, code: &Code, table: &Table) -> bool {
    let outline = &code.outline;
    let own = outline.function_at(table.user);
    let is_split_off = |function: usize| !outline.has(outline.functions[function], Marks::ENTRY);
    let is_cut = |address| code.around(address).any(|it| it.class != Class::Nop && it.certainty == Certainty::Sure);
    let lands_well = |pointer: &Pointer| {
        let (address, function) = (pointer.target.address, outline.function_at(pointer.target.address));
        let belongs =
            function == own || is_split_off(function) || is_split_off(own) || outline.has(address, Marks::FUNCTION);
        belongs && code.at_place(pointer.target).is_some() && !is_cut(address)
    };
    code.pointers[table.entries.clone()].iter().all(lands_well)
        && (outline.is_compiled(table.user) || !code.has_gap(outline.span(text, own)))
}

/// Whether the first entry of `table` also makes sense as one more entry of the table `before` it. It may be that, if
/// `table` is addressed from ahead of its real start.
fn may_continue(text: &Text, code: &Code, before: &Table, table: &Table) -> bool {
    let size = (before.offsets.end - before.offsets.start) as Address;
    let Some(other) = code.pointers[table.entries.start].target.address.checked_sub(size) else { return false };
    let span = code.outline.span(text, code.outline.function_at(before.user));
    // Among a compiler's tables this happens by chance all the time, but never at code that nothing else reaches.
    let is_compiled = code.outline.is_compiled(before.user) && code.outline.is_compiled(table.user);
    span.contains(&other) && (code.has_gap(other..other + 1) || (!is_compiled && code.at(other).is_some()))
}
