//! The sections of the object that a linked file becomes, and the way from an address to a place in them.

use super::image::{Image, Section};
use super::problem::{Problem, Result};
use object::write::{Object, SectionId};
use object::{SectionFlags, SectionKind, elf};
use std::ops::Range;

const INT3: u8 = 0xcc;

/// A stretch of the file's addresses that has become one section.
#[derive(Clone)]
pub struct Region {
    pub id: SectionId,
    pub range: Range<u64>,
}

pub struct Places {
    pub text: Option<Region>,
    pub thread_local: Option<Region>,
    /// The constants and the variables, or both as one.
    data: Vec<Region>,
    /// The unwind data and the lists of constructors. What they hold moves, so no operand may point into them.
    tables: Vec<Region>,
}

fn is_table(section: &Section) -> bool {
    matches!(section.name, b".eh_frame" | b".gcc_except_table")
        || matches!(section.kind, elf::SHT_PREINIT_ARRAY | elf::SHT_INIT_ARRAY | elf::SHT_FINI_ARRAY)
}

/// Whether a section is the program's own data, rather than something that only the dynamic linker reads.
fn is_data(section: &Section) -> bool {
    matches!(section.kind, elf::SHT_PROGBITS | elf::SHT_NOBITS)
        && !section.has(elf::SHF_EXECINSTR)
        && !is_table(section)
        && !matches!(section.name, b".interp" | b".eh_frame_hdr" | b".sframe" | b".relro_padding")
}

impl Places {
    /// Adds the sections to `object`. If `ties_data`, the constants stay with the variables, and become writable.
    /// A plugin's constructors do not join the program's.
    pub fn new(object: &mut Object, image: &Image, ties_data: bool, is_plugin: bool) -> Result<Self> {
        let select =
            |is_wanted: &dyn Fn(&Section) -> bool| Vec::from_iter(image.sections.iter().filter(|it| is_wanted(it)));
        let is_variable = |section: &Section| ties_data || section.has(elf::SHF_WRITE);
        let text =
            add(object, b".text", SectionKind::Text, &select(&|it| it.has(elf::SHF_EXECINSTR) && !it.is_stubs()));
        let constants =
            add(object, b".rodata", SectionKind::ReadOnlyData, &select(&|it| is_data(it) && !is_variable(it)));
        let variables = add(object, b".data", SectionKind::Data, &select(&|it| is_data(it) && is_variable(it)));
        let thread_local = image.thread_local.as_ref().and_then(|it| add(object, b".tdata", SectionKind::Tls, &[it]));
        let mut tables = Vec::new();
        for section in select(&is_table) {
            let name = match section.kind {
                elf::SHT_PREINIT_ARRAY | elf::SHT_INIT_ARRAY | elf::SHT_FINI_ARRAY if is_plugin => {
                    &b".rodata.functions"[..]
                }
                elf::SHT_PREINIT_ARRAY => b".preinit_array",
                elf::SHT_INIT_ARRAY => b".init_array",
                elf::SHT_FINI_ARRAY => b".fini_array",
                _ => section.name,
            };
            let id = add_table(object, name, section.data.to_vec());
            tables.push(Region { id, range: section.range.start..section.range.start + section.data.len() as u64 });
        }
        if image.sections.iter().any(|it| matches!(it.name, b".ctors" | b".dtors") && it.data.len() > 16) {
            return Err(Problem::Unsupported(
                "it lists constructors in .ctors, as compilers did before 2011".to_owned(),
            ));
        }
        Ok(Self { text, thread_local, data: constants.into_iter().chain(variables).collect(), tables })
    }

    /// The section and offset of a field of this `size`, if it is in the object.
    pub fn field(&self, address: u64, size: u64) -> Option<(SectionId, u64)> {
        let mut regions = self.tables.iter().chain(&self.text).chain(&self.data);
        let region = regions.find(|it| it.range.start <= address && address.saturating_add(size) <= it.range.end)?;
        Some((region.id, address - region.range.start))
    }

    /// The section and offset that an address of data stands for. A compiler may point a little outside an array, so
    /// the nearest section is meant.
    pub fn datum(&self, address: u64) -> Option<(SectionId, i64)> {
        let address = address as i64;
        let distance = |it: &&Region| {
            (it.range.start as i64).saturating_sub(address).max(address.saturating_sub(it.range.end as i64 - 1))
        };
        self.data.iter().min_by_key(distance).map(|region| (region.id, address.wrapping_sub(region.range.start as i64)))
    }
}

/// Adds a section that holds `parts` at their distances. It starts on an address as aligned as any of them.
fn add(object: &mut Object, name: &[u8], kind: SectionKind, parts: &[&Section]) -> Option<Region> {
    let alignment = parts.iter().map(|part| part.alignment).max()?;
    let range = parts[0].range.start / alignment * alignment..parts[parts.len() - 1].range.end;
    let mut bytes = vec![if kind == SectionKind::Text { INT3 } else { 0 }; (range.end - range.start) as usize];
    for part in parts {
        bytes[(part.range.start - range.start) as usize..][..part.data.len()].copy_from_slice(part.data);
    }
    let id = object.add_section(Vec::new(), name.to_vec(), kind);
    object.set_section_data(id, bytes, alignment);
    Some(Region { id, range })
}

/// Adds a section that the linker treats specially because of its name.
pub fn add_table(object: &mut Object, name: &[u8], bytes: Vec<u8>) -> SectionId {
    let id = object.add_section(Vec::new(), name.to_vec(), SectionKind::ReadOnlyData);
    let flags = elf::SHF_ALLOC | if name.ends_with(b"_array") { elf::SHF_WRITE } else { 0 };
    object.section_mut(id).flags = SectionFlags::Elf { sh_flags: flags.into() };
    object.set_section_data(id, bytes, 8);
    id
}
