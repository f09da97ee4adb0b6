//! Describes a library to the guest's `dlopen` and `dlsym`. `support/plugins/dl.c` reads these records.
//!
//! Nothing else refers to them, so they are left out of a module that has no use for those functions.

use super::problem::Result;
use object::write::{Object, Relocation, SectionId, SymbolId};
use object::{RelocationFlags, SectionKind, elf};

/// A symbol and an addend.
pub type Referent = (SymbolId, i64);

pub struct Entry<'a> {
    pub name: &'a [u8],
    pub version: Option<&'a [u8]>,
    pub is_default: bool,
    pub address: Referent,
}

/// A library's constructors or destructors.
#[derive(Default)]
pub struct Functions {
    pub single: Option<Referent>,
    /// A list of pointers, and their number.
    pub list: Option<(Referent, u64)>,
}

pub struct Description<'a> {
    pub names: &'a [Vec<u8>; 3],
    pub needed: &'a [&'a [u8]],
    pub entries: Vec<Entry<'a>>,
    /// The constructors and the destructors, if it is `dlopen` that starts the library.
    pub deferred: Option<[Functions; 2]>,
}

enum Word {
    Number(u64),
    Pointer(Referent),
}

impl Description<'_> {
    pub fn write(mut self, object: &mut Object) -> Result<()> {
        let mut add = |name: &[u8], kind| object.add_section(Vec::new(), name.to_vec(), kind);
        let strings = add(b".rodata.names", SectionKind::ReadOnlyData);
        let symbols = add(b".rodata.symbols", SectionKind::ReadOnlyData);
        let record = add(b"halite_libraries", SectionKind::Data);
        let (first_string, mut text) = (object.section_symbol(strings), vec![0]);
        let mut string = |bytes: &[u8]| {
            let start = if bytes.is_empty() { 0 } else { text.len() };
            text.extend(bytes.iter().chain(bytes.first().map(|_| &0)));
            Word::Pointer((first_string, start as i64))
        };

        self.entries.sort_by_key(|entry| entry.name);
        let mut words = Vec::new();
        for &Entry { name, version, is_default, address } in &self.entries {
            words.extend([
                string(name),
                string(version.unwrap_or_default()),
                Word::Number(is_default.into()),
                Word::Pointer(address),
            ]);
        }
        write_words(object, symbols, words)?;

        let mut words = Vec::from_iter(self.names.iter().map(|name| string(name)));
        words.push(string(&Vec::from_iter(self.needed.iter().flat_map(|name| name.iter().chain(&[0])).copied())));
        words.extend([Word::Pointer((object.section_symbol(symbols), 0)), Word::Number(self.entries.len() as u64)]);
        let starts_with_program = u64::from(self.deferred.is_none());
        let pointer = |referent: Option<Referent>| referent.map_or(Word::Number(0), Word::Pointer);
        for Functions { single, list } in self.deferred.unwrap_or_default() {
            words.extend([
                pointer(single),
                pointer(list.map(|(start, _)| start)),
                Word::Number(list.map_or(0, |(_, count)| count)),
            ]);
        }
        words.extend([Word::Number(starts_with_program), Word::Number(starts_with_program)]);
        object.set_section_data(strings, text, 1);
        write_words(object, record, words)
    }
}

fn write_words(object: &mut Object, section: SectionId, words: Vec<Word>) -> Result<()> {
    let number = |word: &Word| if let Word::Number(number) = word { *number } else { 0 };
    object.set_section_data(section, Vec::from_iter(words.iter().map(number).flat_map(u64::to_le_bytes)), 8);
    for (offset, word) in (0..).step_by(8).zip(words) {
        if let Word::Pointer((symbol, addend)) = word {
            let flags = RelocationFlags::Elf { r_type: elf::R_X86_64_64 };
            object.add_relocation(section, Relocation { offset, symbol, addend, flags })?;
        }
    }
    Ok(())
}
