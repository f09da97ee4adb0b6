//! Puts the original code of a shared library or executable back into its image.
//!
//! The rewriter gives each code section whose original addresses are used a copy of its own, and perhaps a table of
//! translations. For a linked file those bytes are in the image already, at their native distances from all else. So the
//! copies are dropped for it, and the tables joined into one. [`crate::input::linked`] describes these objects.

use crate::input::linked::description::{CONTENTS_SECTION, CONVERTER_SECTION, RECORD_SECTION};
use crate::input::linked::places::{ADDRESS_SYMBOL, CODE_PREFIX, IMAGE_SYMBOL};
use crate::resolve::names::FIXED_SUFFIX;
use crate::resolve::objects::LIBRARY_SECTION;
use halite_assembler::elf::{Home, Object, Relocation, Section, SectionId, Symbol};
use halite_assembler::{ORIGINAL_SECTION, TRANSLATION_SECTION};
use halite_rewriter::Sandboxed;
use object::elf;
use rustc_hash::FxHashMap;
use std::borrow::Cow;

/// What the images of a module ask of its layout.
#[derive(Clone, Copy, Default)]
pub struct Demands {
    /// The address of a fixed executable's image.
    pub fixed_address: Option<u64>,
    /// Room between the text and the data. A distance that nothing explained may lead from an image to where its code
    /// would be, and must not find the moved code there.
    pub gap: u64,
}

/// Does nothing unless the object was made of a linked file, which messages call `origin`.
pub fn fold(Sandboxed { object, is_needed, .. }: &mut Sandboxed, origin: &str, demands: &mut Demands) {
    let symbol = |name: &str| object.symbols.iter().rfind(|it| it.is_local() && *it.name == *name.as_bytes());
    let Some(&Symbol { home: Home::Section(image), value: mut first_used, .. }) = symbol(IMAGE_SYMBOL) else { return };
    let address = symbol(ADDRESS_SYMBOL).map(|symbol| symbol.value);
    let size = object[image].data.len() as u64;

    let (mut code, mut copies, mut tables, mut first_code) = (Vec::new(), FxHashMap::default(), Vec::new(), size);
    for (id, section) in object.each_section() {
        let Some(offset) = offset_in_image(&section.name).filter(|&offset| offset <= size) else { continue };
        first_code = first_code.min(offset);
        if !is_needed[id.0 as usize] {
            continue;
        } else if section.is_code() {
            code.extend((!section.data.is_empty()).then_some(id));
            continue;
        } else if section.name.starts_with(TRANSLATION_SECTION.as_bytes()) {
            tables.push((id, offset));
        } else {
            copies.insert(id, offset);
        }
        is_needed[id.0 as usize] = false;
    }
    if !copies.is_empty() || !tables.is_empty() {
        first_used = first_used.min(first_code);
    }
    let first_field =
        object[image].relocations.iter().filter(|it| it.kind != elf::R_X86_64_NONE).map(|it| it.offset).min();
    let start = first_used.min(first_field.unwrap_or(size)).min(size) / object[image].align * object[image].align;
    trim(object, image, start, &copies);
    if is_needed[image.0 as usize] {
        demands.gap = demands.gap.max(start);
        demands.fixed_address = demands.fixed_address.or(address);
        if !tables.is_empty() || address.is_some() {
            join_tables(object, image, start, &tables, if address.is_some() { FIXED_SUFFIX } else { "" });
        }
    }
    record(object, is_needed, image, start, &code, origin);
    is_needed.extend(object.sections[is_needed.len()..].iter().map(Section::is_loaded));
}

/// The offset in the image of the code that a section is, or is the copy or table of.
fn offset_in_image(name: &[u8]) -> Option<u64> {
    let (_, digits) = str::from_utf8(name).ok()?.split_once(CODE_PREFIX)?;
    u64::from_str_radix(digits, 16).ok()
}

/// Moves the symbols of the `copies` into the image, and drops what lies before `start` in that.
fn trim(object: &mut Object, image: SectionId, start: u64, copies: &FxHashMap<SectionId, u64>) {
    for symbol in &mut object.symbols {
        let Home::Section(home) = symbol.home else { continue };
        if let Some(offset) = copies.get(&home).copied().or((home == image).then_some(0)) {
            (symbol.home, symbol.value) = (Home::Section(image), symbol.value.wrapping_add(offset).wrapping_sub(start));
        }
    }
    let section = &mut object[image];
    section.relocations.iter_mut().for_each(|field| field.offset = field.offset.saturating_sub(start));
    section.data = match std::mem::take(&mut section.data) {
        Cow::Borrowed(bytes) => bytes[start as usize..].into(),
        Cow::Owned(mut bytes) => bytes.split_off(start as usize).into(),
    };
}

/// Makes all of the image original code, with one table.
fn join_tables(object: &mut Object, image: SectionId, start: u64, tables: &[(SectionId, u64)], suffix: &str) {
    let mut joined = Section::new([TRANSLATION_SECTION, suffix].concat(), elf::SHF_ALLOC, 4 * object[image].align);
    joined.data = vec![0; 4 * object[image].data.len()].into();
    for &(table, offset) in tables {
        let moved = |entry: &Relocation| Relocation { offset: entry.offset + 4 * (offset - start), ..*entry };
        joined.relocations.extend(object[table].relocations.iter().map(moved));
    }
    object[image].name = [ORIGINAL_SECTION, suffix].concat().into_bytes().into();
    object.add_section(joined);
}

/// Fills in the first words of the library's record for the guest, and adds one for backtraces.
fn record(object: &mut Object, is_needed: &mut [bool], image: SectionId, start: u64, code: &[SectionId], origin: &str) {
    let named = |name: &str| object.each_section().find(|(_, it)| *it.name == *name.as_bytes()).map(|(id, _)| id);
    let Some(record) = named(RECORD_SECTION) else { return };
    let contents = named(CONTENTS_SECTION).or(named(CONVERTER_SECTION)).filter(|id| is_needed[id.0 as usize]);
    let has_image = is_needed[image.0 as usize];
    is_needed[record.0 as usize] &= has_image || contents.is_some();

    let size = |id: SectionId| object[id].data.len() as u64;
    let bounds = [code.first().map(|&first| (first, 0)), code.last().map(|&last| (last, size(last)))];
    // The image's own symbol now lies before its start.
    let image = [start, start + size(image)].map(|offset| has_image.then_some((image, offset)));
    let mut relocate = |section: SectionId, kind, size: usize, places: &[Option<(SectionId, u64)>]| {
        for (offset, (target, addend)) in
            (0..).step_by(size).zip(places).filter_map(|(offset, it)| Some((offset, (*it)?)))
        {
            let symbol = object.section_symbol(target);
            object[section].relocations.push(Relocation { offset, kind, symbol, addend: addend as i64 });
        }
    };
    relocate(record, elf::R_X86_64_64, 8, &[&bounds[..], &image, &[contents.map(|id| (id, 0))]].concat());
    if let [Some((first, _)), Some((last, end))] = bounds {
        let name = origin.rsplit('/').next().unwrap_or(origin).trim_end_matches(')');
        let mut section =
            Section { data: [&[0; 8], name.as_bytes(), &[0]].concat().into(), ..Section::new(LIBRARY_SECTION, 0, 1) };
        for (offset, target, addend) in [(0, first, 0), (4, last, end as i64)] {
            section.relocations.push(Relocation {
                offset,
                kind: elf::R_X86_64_32,
                symbol: object.section_symbol(target),
                addend,
            });
        }
        object.add_section(section);
    }
}
