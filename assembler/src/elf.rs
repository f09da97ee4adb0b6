//! An ELF relocatable object held in memory.

use crate::{Error, Target};
use halite_verifier::layout::{FORMAT_VERSION, NOTE_FORMAT, NOTE_NAME};
use object::elf;
use std::borrow::Cow;

/// The section whose presence marks an object as sandboxed.
pub const NOTE_SECTION: &str = ".note.halite";

/// The sections that hold the original code which branches translate addresses in start with this name.
pub const ORIGINAL_SECTION: &str = ".halite.original";
/// Each of those has a table with this name, of the moved address of each of its bytes, in 32 bits, or zero.
pub const TRANSLATION_SECTION: &str = ".halite.translation";
/// The section that lists the symbols whose address, as a pointer, is not their value. `docs/abi.md` gives its format.
pub const POINTER_SECTION: &str = ".halite.pointers";
/// Its relocations are notes of what an object that was rewritten alone needs of the others, and does for them.
/// `docs/rewriter.md` lists them. The section is empty, and is not loaded.
pub const USE_SECTION: &str = ".halite.uses";
/// An ordinary object's section of pointers to the exact places in its code that are branched to by original addresses.
pub const TARGET_SECTION: &str = ".halite.targets";
/// A relocation on the field of an `R_X86_64_PC32`, which makes that count from this symbol and addend instead.
pub const R_HALITE_ORIGIN: u32 = 240;

/// An index into [`Object::sections`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SectionId(pub u32);

/// An index into [`Object::symbols`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SymbolId(pub u32);

/// An index into [`Object::groups`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct GroupId(pub u32);

/// An x86-64 relocatable object. The tables that ELF derives from these fields appear only in the file.
#[derive(Clone, Debug, Default)]
pub struct Object<'a> {
    /// What its code is for. The file is ELF64 with x86-64's relocations even if the code is 32-bit.
    pub target: Target,
    /// The sections, in file order.
    pub sections: Vec<Section<'a>>,
    /// The symbols, local and global in any order.
    pub symbols: Vec<Symbol<'a>>,
    /// The section groups.
    pub groups: Vec<Group>,
}

/// A section with its relocations.
#[derive(Clone, Debug, Default)]
pub struct Section<'a> {
    /// The name.
    pub name: Cow<'a, [u8]>,
    /// `sh_type`. A section of type `SHT_NULL` is left out of the file, with its symbols.
    pub kind: u32,
    /// `sh_flags`.
    pub flags: u64,
    /// `sh_addralign`.
    pub align: u64,
    /// `sh_entsize`.
    pub entry_size: u64,
    /// The section that `SHF_LINK_ORDER` ties this one to.
    pub link: Option<SectionId>,
    /// The group that this section belongs to.
    pub group: Option<GroupId>,
    /// The contents.
    pub data: Cow<'a, [u8]>,
    /// The size of an `SHT_NOBITS` section.
    pub zeroed: u64,
    /// The relocations that apply to `data`.
    pub relocations: Vec<Relocation>,
    /// The section's own symbol, once [`Object::section_symbol`] has made it.
    pub symbol: Option<SymbolId>,
}

/// A group of sections that a linker keeps or drops together.
#[derive(Clone, Copy, Debug)]
pub struct Group {
    /// The symbol that names the group.
    pub signature: SymbolId,
    /// Whether a linker keeps only one group of this name.
    pub comdat: bool,
}

/// A symbol.
#[derive(Clone, Debug)]
pub struct Symbol<'a> {
    /// The name.
    pub name: Cow<'a, [u8]>,
    /// One of `STB_*`.
    pub binding: u8,
    /// One of `STT_*`.
    pub kind: u8,
    /// `st_other`, which holds the visibility.
    pub other: u8,
    /// Where the symbol is defined.
    pub home: Home,
    /// The offset in its section, the absolute value, or a common symbol's alignment.
    pub value: u64,
    /// The size in bytes.
    pub size: u64,
}

/// Where a symbol is defined.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Home {
    /// In another object.
    Undefined,
    /// In a section of this object.
    Section(SectionId),
    /// At a fixed address.
    Absolute,
    /// In zeroed memory that the linker allocates.
    Common,
    /// Nowhere: the file leaves it out, and relocations against it get ELF's null symbol.
    Removed,
    /// In a section of the object with this index in a link. No file can say so.
    Foreign(u32, SectionId),
    /// It is local, and means whatever a symbol of the object with this index in a link means. No file can say so.
    Alias(u32, SymbolId),
}

/// A relocation with an explicit addend.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Relocation {
    /// The offset of the field in its section.
    pub offset: u64,
    /// One of `R_X86_64_*`.
    pub kind: u32,
    /// The symbol.
    pub symbol: SymbolId,
    /// The addend.
    pub addend: i64,
}

impl<'a> Section<'a> {
    /// An empty `SHT_PROGBITS` section with the given `SHF_*` flags.
    pub fn new(name: impl Into<Vec<u8>>, flags: u32, align: u64) -> Self {
        Self { name: Cow::Owned(name.into()), ..Self::named("", flags, align) }
    }

    /// Like [`Section::new`], but it borrows the name.
    pub fn named(name: &'a str, flags: u32, align: u64) -> Self {
        Self { name: name.as_bytes().into(), kind: elf::SHT_PROGBITS, flags: flags.into(), align, ..Self::default() }
    }

    /// Whether the section has any of these `SHF_*` flags.
    pub fn has(&self, flags: u32) -> bool {
        self.flags & u64::from(flags) != 0
    }

    /// Its size in memory.
    pub fn size(&self) -> u64 {
        self.data.len() as u64 + self.zeroed
    }

    /// Whether the section is loaded into memory.
    pub fn is_loaded(&self) -> bool {
        self.flags & u64::from(elf::SHF_ALLOC) != 0
    }

    /// Whether the section holds code.
    pub fn is_code(&self) -> bool {
        self.is_loaded() && self.flags & u64::from(elf::SHF_EXECINSTR) != 0
    }

    /// The note that gives a sandboxed object's format version and target.
    pub(crate) fn format_note(target: Target) -> Self {
        let header = [NOTE_NAME.len() as u32 + 1, 8, NOTE_FORMAT];
        let mut data = Vec::with_capacity(32);
        data.extend(header.map(u32::to_le_bytes).as_flattened());
        data.extend(NOTE_NAME);
        data.resize((data.len() + 1).next_multiple_of(4), 0);
        data.extend([FORMAT_VERSION, target.number()].map(u32::to_le_bytes).as_flattened());
        Self { kind: elf::SHT_NOTE, data: data.into(), ..Self::named(NOTE_SECTION, 0, 4) }
    }
}

impl<'a> Symbol<'a> {
    /// A global symbol of no type that another object defines.
    pub fn undefined(name: impl Into<Vec<u8>>) -> Self {
        Self { name: Cow::Owned(name.into()), ..Self::named(b"") }
    }

    /// Like [`Symbol::undefined`], but it borrows the name.
    pub fn named(name: &'a [u8]) -> Self {
        Self {
            name: name.into(),
            binding: elf::STB_GLOBAL,
            kind: elf::STT_NOTYPE,
            other: elf::STV_DEFAULT,
            home: Home::Undefined,
            value: 0,
            size: 0,
        }
    }

    /// A local symbol with no name.
    pub fn unnamed(home: Home) -> Self {
        Self { binding: elf::STB_LOCAL, home, ..Self::named(b"") }
    }

    /// Whether only this object can refer to the symbol.
    pub fn is_local(&self) -> bool {
        self.binding == elf::STB_LOCAL
    }
}

macro_rules! index_by {
    ($id:ty, $field:ident, $item:ty) => {
        impl<'a> std::ops::Index<$id> for Object<'a> {
            type Output = $item;
            fn index(&self, id: $id) -> &$item {
                &self.$field[id.0 as usize]
            }
        }
        impl<'a> std::ops::IndexMut<$id> for Object<'a> {
            fn index_mut(&mut self, id: $id) -> &mut $item {
                &mut self.$field[id.0 as usize]
            }
        }
    };
}
index_by!(SectionId, sections, Section<'a>);
index_by!(SymbolId, symbols, Symbol<'a>);

impl<'a> Object<'a> {
    /// Whether its code is sandboxed already.
    pub fn is_sandboxed(&self) -> bool {
        self.sections
            .iter()
            .rev()
            .any(|section| section.kind == elf::SHT_NOTE && *section.name == *NOTE_SECTION.as_bytes())
    }

    /// Marks an object that has no ordinary code worth keeping as sandboxed.
    pub fn into_sandboxed(mut self) -> Self {
        if !self.is_sandboxed() {
            self.add_section(Section::format_note(self.target));
        }
        self
    }

    /// Appends a section.
    pub fn add_section(&mut self, section: Section<'a>) -> SectionId {
        self.sections.push(section);
        SectionId(self.sections.len() as u32 - 1)
    }

    /// Appends a symbol.
    pub fn add_symbol(&mut self, symbol: Symbol<'a>) -> SymbolId {
        self.symbols.push(symbol);
        SymbolId(self.symbols.len() as u32 - 1)
    }

    /// The symbol for the start of a section, made on first use.
    pub fn section_symbol(&mut self, section: SectionId) -> SymbolId {
        if let Some(symbol) = self[section].symbol {
            return symbol;
        }
        let symbol = self.add_symbol(Symbol { kind: elf::STT_SECTION, ..Symbol::unnamed(Home::Section(section)) });
        *self[section].symbol.insert(symbol)
    }

    /// Every section with its id.
    pub fn each_section(&self) -> impl Iterator<Item = (SectionId, &Section<'a>)> {
        (0..).map(SectionId).zip(&self.sections)
    }

    /// Every symbol with its id.
    pub fn each_symbol(&self) -> impl Iterator<Item = (SymbolId, &Symbol<'a>)> {
        (0..).map(SymbolId).zip(&self.symbols)
    }

    /// The object as an ELF file.
    pub fn write(&self) -> Result<Vec<u8>, Error> {
        let mut names = self.sections.iter().map(|s| &s.name).chain(self.symbols.iter().map(|s| &s.name));
        if let Some(name) = names.find(|name| name.contains(&0)) {
            return Err(Error::Name(name.escape_ascii().to_string()));
        }
        Ok(crate::write::write(self))
    }
}
