//! An ELF relocatable object held in memory, and its serialisation.

use crate::{Error, Sandbox};
use halite_verifier::layout::{FORMAT_VERSION, NOTE_FORMAT, NOTE_NAME};
use object::elf;
use object::write::elf::{FileHeader, Rel, SectionHeader, SectionIndex, Sym, SymbolIndex, Writer};
use std::borrow::Cow;

/// The section whose presence marks an object as sandboxed.
pub const NOTE_SECTION: &str = ".note.halite";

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
    pub sandbox: Sandbox,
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
        let name = Cow::Owned(name.into());
        Self { name, kind: elf::SHT_PROGBITS, flags: flags.into(), align, ..Self::default() }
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
    pub(crate) fn format_note(sandbox: Sandbox) -> Self {
        let header = [NOTE_NAME.len() as u32 + 1, 8, NOTE_FORMAT];
        let mut data: Vec<u8> = header.iter().flat_map(|word| word.to_le_bytes()).collect();
        data.extend(NOTE_NAME);
        data.resize((data.len() + 1).next_multiple_of(4), 0);
        data.extend([FORMAT_VERSION, sandbox.number()].iter().flat_map(|word| word.to_le_bytes()));
        Self { kind: elf::SHT_NOTE, data: data.into(), ..Self::new(NOTE_SECTION, 0, 4) }
    }
}

impl Symbol<'_> {
    /// A global symbol of no type that another object defines.
    pub fn undefined(name: impl Into<Vec<u8>>) -> Self {
        Self {
            name: Cow::Owned(name.into()),
            binding: elf::STB_GLOBAL,
            kind: elf::STT_NOTYPE,
            other: elf::STV_DEFAULT,
            home: Home::Undefined,
            value: 0,
            size: 0,
        }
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
        let symbol = self.add_symbol(Symbol {
            binding: elf::STB_LOCAL,
            kind: elf::STT_SECTION,
            home: Home::Section(section),
            ..Symbol::undefined("")
        });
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
        let relocation_names: Vec<Vec<u8>> = (self.sections.iter())
            .map(|s| if s.relocations.is_empty() { Vec::new() } else { [b".rela", &*s.name].concat() })
            .collect();
        let mut file = Vec::new();
        let mut writer = Writer::new(object::Endianness::Little, true, &mut file);
        let plan = Plan::reserve(self, &relocation_names, &mut writer);
        plan.write_contents(self, &mut writer);
        plan.write_headers(self, &mut writer);
        Ok(file)
    }
}

/// Where one section or relocation table goes in the file.
#[derive(Clone, Copy)]
struct Slot {
    index: SectionIndex,
    name: object::write::StringId,
    offset: usize,
}

/// Where everything goes in the file: `object`'s writer wants it all reserved before it writes.
struct Plan {
    groups: Vec<(Slot, Vec<SectionIndex>)>,
    /// The slots of each kept section and of its relocations.
    sections: Vec<Option<(Slot, Option<Slot>)>>,
    /// The kept symbols in file order.
    symbols: Vec<Sym>,
    symbol_indices: Vec<SymbolIndex>,
    local_count: u32,
}

/// Contents start on this boundary in the file, whatever their alignment in memory.
const FILE_ALIGN: usize = 8;

impl Plan {
    fn reserve<'w>(object: &'w Object, relocation_names: &'w [Vec<u8>], writer: &mut Writer<'w>) -> Self {
        writer.reserve_file_header();
        let slot = |writer: &mut Writer<'w>, name: &'w [u8], size: usize| Slot {
            index: writer.reserve_section_index(),
            name: writer.add_section_name(name),
            offset: writer.reserve(size, FILE_ALIGN),
        };
        let kept = |section: &Section| section.kind != elf::SHT_NULL;

        let mut group_words = vec![1; object.groups.len()];
        for section in object.sections.iter().filter(|s| kept(s)) {
            if let Some(group) = section.group {
                group_words[group.0 as usize] += 1 + usize::from(!section.relocations.is_empty());
            }
        }
        let mut groups: Vec<_> =
            group_words.iter().map(|words| (slot(writer, b".group", 4 * words), Vec::new())).collect();

        let mut sections = Vec::with_capacity(object.sections.len());
        for (section, relocation_name) in object.sections.iter().zip(relocation_names) {
            sections.push(kept(section).then(|| {
                let contents = slot(writer, &section.name, section.data.len());
                let table_size = section.relocations.len() * size_of::<elf::Rela64<object::Endianness>>();
                let table = (table_size > 0).then(|| slot(writer, relocation_name, table_size));
                if let Some(group) = section.group {
                    groups[group.0 as usize].1.extend([Some(contents), table].iter().flatten().map(|s| s.index));
                }
                (contents, table)
            }));
        }

        let mut plan = Self { groups, sections, symbols: Vec::new(), symbol_indices: Vec::new(), local_count: 0 };
        plan.symbol_indices = vec![writer.reserve_null_symbol_index(); object.symbols.len()];
        plan.reserve_symbols(object, true, writer);
        plan.local_count = writer.symbol_count();
        plan.reserve_symbols(object, false, writer);

        writer.reserve_symtab_section_index();
        writer.reserve_symtab();
        if writer.symtab_shndx_needed() {
            writer.reserve_symtab_shndx_section_index();
        }
        writer.reserve_symtab_shndx();
        writer.reserve_strtab_section_index();
        writer.reserve_strtab();
        writer.reserve_shstrtab_section_index();
        writer.reserve_shstrtab();
        writer.reserve_section_headers();
        plan
    }

    fn reserve_symbols<'w>(&mut self, object: &'w Object, local: bool, writer: &mut Writer<'w>) {
        for (id, symbol) in object.each_symbol().filter(|(_, symbol)| symbol.is_local() == local) {
            let (section, st_shndx) = match symbol.home {
                Home::Undefined => (None, elf::SHN_UNDEF),
                Home::Absolute => (None, elf::SHN_ABS),
                Home::Common => (None, elf::SHN_COMMON),
                Home::Section(section) => match self.index_of(section) {
                    None => continue,
                    index => (index, 0),
                },
                Home::Removed => continue,
            };
            self.symbol_indices[id.0 as usize] = writer.reserve_symbol_index(section);
            self.symbols.push(Sym {
                name: (!symbol.name.is_empty()).then(|| writer.add_string(&symbol.name)),
                section,
                st_info: symbol.binding << 4 | symbol.kind,
                st_other: symbol.other,
                st_shndx,
                st_value: symbol.value,
                st_size: symbol.size,
            });
        }
    }

    fn index_of(&self, section: SectionId) -> Option<SectionIndex> {
        self.sections[section.0 as usize].map(|(contents, _)| contents.index)
    }

    fn write_contents(&self, object: &Object, writer: &mut Writer) {
        let header = FileHeader {
            os_abi: elf::ELFOSABI_GNU,
            abi_version: 0,
            e_type: elf::ET_REL,
            e_machine: elf::EM_X86_64,
            e_entry: 0,
            e_flags: 0,
        };
        writer.write_file_header(&header).expect("a vector grows as needed");
        for ((slot, members), group) in self.groups.iter().zip(&object.groups) {
            writer.pad_until(slot.offset);
            writer.write(&if group.comdat { elf::GRP_COMDAT } else { 0 }.to_le_bytes());
            members.iter().for_each(|&member| writer.write_comdat_entry(member));
        }
        for (section, slots) in object.sections.iter().zip(&self.sections) {
            let Some((contents, table)) = slots else { continue };
            writer.pad_until(contents.offset);
            writer.write(&section.data);
            let Some(table) = table else { continue };
            writer.pad_until(table.offset);
            for relocation in &section.relocations {
                let r_sym = self.symbol_indices[relocation.symbol.0 as usize].0;
                let entry =
                    Rel { r_offset: relocation.offset, r_sym, r_type: relocation.kind, r_addend: relocation.addend };
                writer.write_relocation(true, &entry);
            }
        }
        writer.write_null_symbol();
        self.symbols.iter().for_each(|symbol| writer.write_symbol(symbol));
        writer.write_symtab_shndx();
        writer.write_strtab();
        writer.write_shstrtab();
    }

    fn write_headers(&self, object: &Object, writer: &mut Writer) {
        let symtab = writer.symtab_index();
        writer.write_null_section_header();
        for ((slot, members), group) in self.groups.iter().zip(&object.groups) {
            let signature = self.symbol_indices[group.signature.0 as usize];
            writer.write_comdat_section_header(slot.name, symtab, signature, slot.offset, members.len());
        }
        for (section, slots) in object.sections.iter().zip(&self.sections) {
            let Some((contents, table)) = slots else { continue };
            let in_group = if section.group.is_some() { elf::SHF_GROUP.into() } else { 0 };
            writer.write_section_header(&SectionHeader {
                name: Some(contents.name),
                sh_type: section.kind,
                sh_flags: section.flags | in_group,
                sh_addr: 0,
                sh_offset: contents.offset as u64,
                sh_size: section.data.len() as u64 + section.zeroed,
                sh_link: section.link.and_then(|link| self.index_of(link)).map_or(0, |index| index.0),
                sh_info: 0,
                sh_addralign: section.align,
                sh_entsize: section.entry_size,
            });
            if let Some(table) = table {
                let count = section.relocations.len();
                writer.write_relocation_section_header(table.name, contents.index, symtab, table.offset, count, true);
            }
        }
        writer.write_symtab_section_header(self.local_count);
        writer.write_symtab_shndx_section_header();
        writer.write_strtab_section_header();
        writer.write_shstrtab_section_header();
    }
}
