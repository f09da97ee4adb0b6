//! Describes libraries to the guest's `dlopen` and its kin. `support/supplement/libraries.h` declares the same structures.

use halite_assembler::elf::{Object, Relocation, Section, SectionId, SymbolId};
use object::elf;

/// The section of a library's record. It refers to nothing but strings, so it keeps nothing of the library alive.
pub const RECORD_SECTION: &str = "halite_libraries";
/// The sections of its contents, which lead to all that it exports. They are kept if the program reaches `dlopen` and its
/// kin, or `iconv_open`.
pub const CONTENTS_SECTION: &str = "halite_contents";
pub const CONVERTER_SECTION: &str = "halite_converters";
/// A record starts with this many words that are filled in once it is known what is kept: the bounds of the library's code,
/// those of its image, and its contents.
pub const LATE_WORDS: usize = 5;

/// An entry's flags.
pub const IS_DEFAULT: u32 = 1;
pub const IS_THREAD_LOCAL: u32 = 2;
/// The dynamic linker would look for it only when it is first called.
pub const IS_LAZY: u32 = 4;
/// It need not be defined.
pub const IS_WEAK: u32 = 8;
/// It is bound to a plugin that its own does not depend on.
pub const IS_BORROWED: u32 = 16;
/// A plugin other than the one that it is bound to defines it too.
pub const IS_CONTESTED: u32 = 32;

pub struct Entry<'a> {
    pub name: &'a [u8],
    pub version: &'a [u8],
    pub size: u64,
    pub flags: u32,
    pub symbol: SymbolId,
}

pub enum Word {
    Number(u64),
    /// The address of an offset in a section.
    Pointer(SectionId, usize),
}

/// Adds a table of symbols, and returns the words that describe it.
pub fn add_table(object: &mut Object, mut entries: Vec<Entry>) -> [Word; 3] {
    entries.sort_by_key(|entry| entry.name);
    let (mut table, mut strings) = (Section::new(".rodata.symbols", elf::SHF_ALLOC, 8), vec![0]);
    let mut string = |text: &[u8]| {
        let start = if text.is_empty() { 0 } else { strings.len() as u32 };
        strings.extend(text.iter().chain(text.first().map(|_| &0)));
        start
    };
    for &Entry { name, version, size, flags, symbol } in &entries {
        let kind = if flags & IS_THREAD_LOCAL == 0 { elf::R_X86_64_64 } else { elf::R_X86_64_TPOFF64 };
        table.relocations.push(Relocation { offset: table.data.len() as u64, kind, symbol, addend: 0 });
        let fields = [0, 0, string(name), string(version), size as u32, flags];
        table.data.to_mut().extend(fields.map(u32::to_le_bytes).as_flattened());
    }
    let start_of_strings = table.data.len();
    table.data.to_mut().extend(strings);
    let table = object.add_section(table);
    [Word::Pointer(table, 0), Word::Number(entries.len() as u64), Word::Pointer(table, start_of_strings)]
}

/// Adds strings, each ended by a zero byte, and an empty one after them.
pub fn add_strings(object: &mut Object, strings: &[Vec<u8>]) -> Word {
    let data = strings.iter().flat_map(|text| text.iter().chain(&[0])).chain(&[0]).copied().collect();
    Word::Pointer(object.add_section(Section { data, ..Section::new(".rodata.names", elf::SHF_ALLOC, 1) }), 0)
}

pub fn add_words(object: &mut Object, name: &str, flags: u32, words: impl IntoIterator<Item = Word>) -> SectionId {
    let mut section = Section::new(name, elf::SHF_ALLOC | flags, 8);
    for word in words {
        let offset = section.data.len() as u64;
        section.data.to_mut().extend(if let Word::Number(number) = word { number } else { 0 }.to_le_bytes());
        if let Word::Pointer(target, addend) = word {
            let (kind, symbol) = (elf::R_X86_64_64, object.section_symbol(target));
            section.relocations.push(Relocation { offset, kind, symbol, addend: addend as i64 });
        }
    }
    object.add_section(section)
}
