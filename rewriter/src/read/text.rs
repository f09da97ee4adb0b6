//! An object's code sections, laid end to end so that one number names any place in them.

use crate::error::Error;
use halite_assembler::elf::{Home, Object, Relocation, Section, SectionId, SymbolId};
use object::elf;
use std::ops::Range;

/// A place in the original code. It never reaches the output, where only labels and address maps locate things.
pub type Address = u32;

/// Keeps the end of one section distinct from the start of the next.
const GAP: usize = 16;
const MAX_CODE_SIZE: usize = 1 << 30;

pub struct TextSection {
    pub id: SectionId,
    pub start: Address,
    pub end: Address,
}

pub struct Text {
    pub bytes: Vec<u8>,
    pub sections: Vec<TextSection>,
    /// The relocations of all code, in order, with addresses as their offsets.
    pub relocations: Vec<Relocation>,
    /// For each section of the object, its index in `sections`.
    indices: Vec<Option<u32>>,
    /// The symbols, in order, that are defined in this code but mean a definition elsewhere.
    overridden: Vec<SymbolId>,
}

/// A symbol plus an offset, where the symbol is in the code.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Place {
    /// The nearest address in the symbol's section.
    pub address: Address,
    /// How far outside the section the place is.
    pub overshoot: i32,
}

impl From<Address> for Place {
    fn from(address: Address) -> Self {
        Self { address, overshoot: 0 }
    }
}

impl TextSection {
    /// The place at `offset` from this section's start.
    pub fn place(&self, offset: i64) -> Place {
        let inside = offset.clamp(0, (self.end - self.start).into());
        Place {
            address: self.start + inside as u32,
            overshoot: offset.saturating_sub(inside).clamp(i32::MIN.into(), i32::MAX.into()) as i32,
        }
    }
}

impl Text {
    /// The code of `object`, but for the `discarded` sections, which are in order.
    pub fn new(object: &Object, discarded: &[SectionId], overridden: Vec<SymbolId>) -> Result<Self, Error> {
        let code =
            || object.each_section().filter(|(id, section)| section.is_code() && discarded.binary_search(id).is_err());
        let size = code().map(|(_, section)| section.data.len() + GAP).sum();
        if size > MAX_CODE_SIZE {
            return Err(Error::TooLarge("the object has over 1 GiB of code"));
        }
        let mut text = Self {
            bytes: Vec::with_capacity(size),
            sections: Vec::new(),
            relocations: Vec::with_capacity(code().map(|(_, section)| section.relocations.len()).sum()),
            indices: vec![None; object.sections.len()],
            overridden,
        };
        for (id, section) in code() {
            let start = text.bytes.len() as Address;
            text.bytes.extend_from_slice(&section.data);
            text.indices[id.0 as usize] = Some(text.sections.len() as u32);
            text.sections.push(TextSection { id, start, end: text.bytes.len() as Address });
            text.bytes.extend([0; GAP]);
            let moved =
                |relocation: &Relocation| Relocation { offset: relocation.offset + u64::from(start), ..*relocation };
            text.relocations.extend(section.relocations.iter().filter(|r| r.kind != elf::R_X86_64_NONE).map(moved));
        }
        text.relocations.sort_by_key(|relocation| relocation.offset);
        Ok(text)
    }

    /// The place at `offset` in a section of the object, if that holds code.
    pub fn place_in(&self, section: SectionId, offset: i64) -> Option<Place> {
        Some(self.sections[self.index_of(section)?].place(offset))
    }

    /// The index in `sections` of an object's section, if it holds code.
    pub fn index_of(&self, id: SectionId) -> Option<usize> {
        self.indices.get(id.0 as usize).copied().flatten().map(|index| index as usize)
    }

    pub fn index_at(&self, address: Address) -> usize {
        self.sections.partition_point(|section| section.start <= address) - 1
    }

    pub fn section_at(&self, address: Address) -> &TextSection {
        &self.sections[self.index_at(address)]
    }

    /// The place `offset` bytes past a symbol, if the symbol is in the code.
    pub fn place(&self, object: &Object, symbol: SymbolId, offset: i64) -> Option<Place> {
        let symbol = &object[symbol];
        let Home::Section(id) = symbol.home else { return None };
        self.place_in(id, (symbol.value as i64).wrapping_add(offset))
    }

    /// Like [`Text::place`], for a reference. One to an IFUNC means the function that it picks, which could be anywhere.
    pub fn target(&self, object: &Object, symbol: SymbolId, offset: i64) -> Option<Place> {
        self.place(object, symbol, offset)
            .filter(|_| object[symbol].kind != elf::STT_GNU_IFUNC && self.overridden.binary_search(&symbol).is_err())
    }

    pub fn relocations_in(&self, range: Range<Address>) -> &[Relocation] {
        let rest = self.relocations_from(range.start);
        &rest[..rest.partition_point(|relocation| relocation.offset < range.end.into())]
    }

    pub fn relocations_from(&self, address: Address) -> &[Relocation] {
        &self.relocations[self.relocations.partition_point(|relocation| relocation.offset < address.into())..]
    }

    /// Refuses the code at `address`.
    pub fn refuse(&self, object: &Object, address: Address, reason: impl ToString) -> Error {
        Error::Refused { place: Names::new(object, self).describe(address), reason: reason.to_string() }
    }
}

/// Names places in the code for people.
pub struct Names<'a> {
    object: &'a Object<'a>,
    text: &'a Text,
    symbols: Vec<(Address, SymbolId)>,
}

impl<'a> Names<'a> {
    pub fn new(object: &'a Object<'a>, text: &'a Text) -> Self {
        let named =
            object.each_symbol().filter(|(_, symbol)| !symbol.name.is_empty() && !symbol.name.starts_with(b".L"));
        let mut symbols: Vec<_> = named.filter_map(|(id, _)| Some((text.place(object, id, 0)?.address, id))).collect();
        symbols.sort_unstable();
        Self { object, text, symbols }
    }

    /// The name of a symbol at `address`. Of several it is the last, which is a global one if any is.
    pub fn at(&self, address: Address) -> Option<&'a [u8]> {
        let &(start, id) = self.symbols[..self.symbols.partition_point(|&(start, _)| start <= address)].last()?;
        (start == address).then_some(&self.object[id].name)
    }

    /// Such as `inflate+0x1c (.text+0x9c)`.
    pub fn describe(&self, address: Address) -> String {
        let section = self.text.section_at(address);
        let in_section = format!("{}+{:#x}", self.object[section.id].name.escape_ascii(), address - section.start);
        match self.symbols[..self.symbols.partition_point(|&(start, _)| start <= address)].last() {
            Some(&(start, id)) if start >= section.start => {
                format!("{}+{:#x} ({in_section})", self.object[id].name.escape_ascii(), address - start)
            }
            _ => in_section,
        }
    }
}

/// An empty read-only section that the linker keeps or drops with the code section `id`.
pub fn beside(object: &Object, id: SectionId, prefix: &str) -> Section<'static> {
    let code = &object[id];
    let dot = if code.name.starts_with(b".") { "" } else { "." };
    Section {
        group: code.group,
        ..Section::new([prefix.as_bytes(), dot.as_bytes(), &code.name].concat(), elf::SHF_ALLOC, code.align)
    }
}
