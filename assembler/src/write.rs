//! Serialises an [`Object`].
//!
//! `object`'s writer hashes and sorts every name to share their ends, which takes longer than sandboxing a small
//! function. Here the names go into one table as they come.

use crate::elf::{Home, Object, Section, SectionId, Symbol};
use object::pod::{bytes_of, bytes_of_slice};
use object::{I64, LittleEndian as LE, U16, U32, U64, elf};

type Header = elf::SectionHeader64<LE>;

/// Contents start on this boundary in the file, whatever their alignment in memory.
const FILE_ALIGN: usize = 8;
const RELA_PREFIX: &[u8] = b".rela";
const FILE_HEADER_SIZE: usize = size_of::<elf::FileHeader64<LE>>();
/// Of a symbol, and of a relocation.
const ENTRY_SIZE: usize = size_of::<elf::Sym64<LE>>();

/// Where each section and symbol is in the file's tables. Zero stands for one that is left out.
///
/// The groups come first, each section is followed by its relocations, and the tables of symbols and names come last.
struct Indices {
    sections: Vec<u32>,
    symbols: Vec<u32>,
    symbol_table: u32,
    first_global: u32,
}

impl Indices {
    fn new(object: &Object) -> Self {
        let mut symbol_table = 1 + object.groups.len() as u32;
        let number = |section: &Section| {
            let count = if section.kind == elf::SHT_NULL { 0 } else { 1 + u32::from(!section.relocations.is_empty()) };
            symbol_table += count;
            if count == 0 { 0 } else { symbol_table - count }
        };
        let sections = object.sections.iter().map(number).collect();
        let mut indices = Self { sections, symbols: vec![0; object.symbols.len()], symbol_table, first_global: 1 };
        for (index, (id, symbol)) in (1..).zip(kept_symbols(object, &indices.sections)) {
            indices.symbols[id] = index;
            indices.first_global += u32::from(symbol.is_local());
        }
        indices
    }

    fn section(&self, id: SectionId) -> u32 {
        self.sections[id.0 as usize]
    }
}

/// The symbols of the file with their ids, the local ones first.
fn kept_symbols<'o, 'a>(object: &'o Object<'a>, sections: &[u32]) -> impl Iterator<Item = (usize, &'o Symbol<'a>)> {
    let is_kept = |symbol: &Symbol| match symbol.home {
        Home::Section(id) => sections[id.0 as usize] != 0,
        home => home != Home::Removed,
    };
    [true, false].into_iter().flat_map(move |is_local| {
        object.symbols.iter().enumerate().filter(move |(_, symbol)| symbol.is_local() == is_local && is_kept(symbol))
    })
}

struct File {
    bytes: Vec<u8>,
    headers: Vec<Header>,
    names: Vec<u8>,
}

pub fn write(object: &Object) -> Vec<u8> {
    let indices = Indices::new(object);
    let mut file = File::with_room_for(object, &indices);
    file.add_groups(object, &indices);
    for (section, &index) in object.sections.iter().zip(&indices.sections).filter(|&(_, &index)| index != 0) {
        file.add_section(section, index, &indices);
    }
    file.add_symbols(object, &indices);
    file.finish()
}

impl File {
    fn with_room_for(object: &Object, indices: &Indices) -> Self {
        let sections = indices.symbol_table as usize + 3;
        let names = object.sections.iter().map(|s| &s.name).chain(object.symbols.iter().map(|s| &s.name));
        let names = 8 * sections + names.map(|name| name.len() + 1).sum::<usize>();
        let contents: usize = object.sections.iter().map(|s| s.data.len() + ENTRY_SIZE * s.relocations.len()).sum();
        let tables = names + (ENTRY_SIZE + 4) * object.symbols.len() + (size_of::<Header>() + 16) * sections;
        let mut file = Self {
            bytes: Vec::with_capacity(FILE_HEADER_SIZE + contents + tables),
            headers: Vec::with_capacity(sections),
            names: Vec::with_capacity(names),
        };
        file.names.push(0);
        file.add(0, elf::SHT_NULL, 0, |_| {}).sh_addralign.set(LE, 0);
        file.bytes.resize(FILE_HEADER_SIZE, 0);
        file
    }

    fn name(&mut self, name: &[u8]) -> u32 {
        let offset = self.names.len() as u32;
        self.names.extend_from_slice(name);
        self.names.push(0);
        offset
    }

    /// Appends a section whose contents `fill` writes, and returns its header.
    fn add(&mut self, name: u32, kind: u32, entry_size: usize, fill: impl FnOnce(&mut Self)) -> &mut Header {
        let offset = self.bytes.len().next_multiple_of(FILE_ALIGN);
        self.bytes.resize(offset, 0);
        fill(self);
        self.headers.push_mut(Header {
            sh_name: U32::new(LE, name),
            sh_type: U32::new(LE, kind),
            sh_flags: U64::new(LE, 0),
            sh_addr: U64::new(LE, 0),
            sh_offset: U64::new(LE, offset as u64),
            sh_size: U64::new(LE, (self.bytes.len() - offset) as u64),
            sh_link: U32::new(LE, 0),
            sh_info: U32::new(LE, 0),
            sh_addralign: U64::new(LE, entry_size.clamp(1, FILE_ALIGN) as u64),
            sh_entsize: U64::new(LE, entry_size as u64),
        })
    }

    fn add_words(&mut self, name: &[u8], kind: u32, words: impl Iterator<Item = u32>) -> &mut Header {
        let name = self.name(name);
        self.add(name, kind, 4, |file| file.bytes.extend(words.flat_map(u32::to_le_bytes)))
    }

    fn add_groups(&mut self, object: &Object, indices: &Indices) {
        let mut members = vec![Vec::new(); object.groups.len()];
        for (section, &index) in object.sections.iter().zip(&indices.sections) {
            if let Some(group) = section.group.filter(|_| index != 0) {
                members[group.0 as usize].extend(index..=index + u32::from(!section.relocations.is_empty()));
            }
        }
        for (group, members) in object.groups.iter().zip(members) {
            let flags = if group.comdat { elf::GRP_COMDAT } else { 0 };
            let header = self.add_words(b".group", elf::SHT_GROUP, [flags].into_iter().chain(members));
            header.sh_link.set(LE, indices.symbol_table);
            header.sh_info.set(LE, indices.symbols[group.signature.0 as usize]);
        }
    }

    fn add_section(&mut self, section: &Section, index: u32, indices: &Indices) {
        let in_group = if section.group.is_some() { elf::SHF_GROUP.into() } else { 0 };
        let prefix = if section.relocations.is_empty() { &[] } else { RELA_PREFIX };
        self.names.extend_from_slice(prefix);
        let name = self.name(&section.name);
        let header = self.add(name, section.kind, 0, |file| file.bytes.extend_from_slice(&section.data));
        header.sh_flags.set(LE, section.flags | in_group);
        header.sh_size.set(LE, section.data.len() as u64 + section.zeroed);
        header.sh_link.set(LE, section.link.map_or(0, |link| indices.section(link)));
        header.sh_addralign.set(LE, section.align);
        header.sh_entsize.set(LE, section.entry_size);
        if section.relocations.is_empty() {
            return;
        }
        let header = self.add(name - prefix.len() as u32, elf::SHT_RELA, ENTRY_SIZE, |file| {
            for relocation in &section.relocations {
                let symbol = indices.symbols[relocation.symbol.0 as usize];
                file.bytes.extend_from_slice(bytes_of(&elf::Rela64 {
                    r_offset: U64::new(LE, relocation.offset),
                    r_info: elf::Rela64::r_info(LE, false, symbol, relocation.kind),
                    r_addend: I64::new(LE, relocation.addend),
                }));
            }
        });
        header.sh_flags.set(LE, u64::from(elf::SHF_INFO_LINK) | in_group);
        header.sh_link.set(LE, indices.symbol_table);
        header.sh_info.set(LE, index);
    }

    fn add_symbols(&mut self, object: &Object, indices: &Indices) {
        let has_wide_indices = indices.symbol_table > elf::SHN_LORESERVE.into();
        let name = self.name(b".symtab");
        let header = self.add(name, elf::SHT_SYMTAB, ENTRY_SIZE, |file| {
            file.bytes.extend_from_slice(&[0; ENTRY_SIZE]);
            for (_, symbol) in kept_symbols(object, &indices.sections) {
                let section = match symbol.home {
                    Home::Section(id) => narrow(indices.section(id)).unwrap_or(elf::SHN_XINDEX),
                    Home::Absolute => elf::SHN_ABS,
                    Home::Common => elf::SHN_COMMON,
                    Home::Undefined | Home::Removed | Home::Foreign(..) | Home::Alias(..) => elf::SHN_UNDEF,
                };
                let name = if symbol.name.is_empty() { 0 } else { file.name(&symbol.name) };
                file.bytes.extend_from_slice(bytes_of(&elf::Sym64 {
                    st_name: U32::new(LE, name),
                    st_info: symbol.binding << 4 | symbol.kind,
                    st_other: symbol.other,
                    st_shndx: U16::new(LE, section),
                    st_value: U64::new(LE, symbol.value),
                    st_size: U64::new(LE, symbol.size),
                }));
            }
        });
        header.sh_link.set(LE, indices.symbol_table + 1 + u32::from(has_wide_indices));
        header.sh_info.set(LE, indices.first_global);
        if has_wide_indices {
            let wide = kept_symbols(object, &indices.sections).map(|(_, symbol)| match symbol.home {
                Home::Section(id) if narrow(indices.section(id)).is_none() => indices.section(id),
                _ => 0,
            });
            let header = self.add_words(b".symtab_shndx", elf::SHT_SYMTAB_SHNDX, [0].into_iter().chain(wide));
            header.sh_link.set(LE, indices.symbol_table);
        }
    }

    fn finish(mut self) -> Vec<u8> {
        let name = self.name(b".strtab");
        self.add(name, elf::SHT_STRTAB, 0, |file| file.bytes.extend_from_slice(&file.names));
        // Numbers that are too large for the file header go into the first section header.
        let count = self.headers.len() as u32;
        if narrow(count).is_none() {
            self.headers[0].sh_size.set(LE, count.into());
        }
        if narrow(count - 1).is_none() {
            self.headers[0].sh_link.set(LE, count - 1);
        }
        self.bytes.resize(self.bytes.len().next_multiple_of(FILE_ALIGN), 0);
        let header = elf::FileHeader64 {
            e_ident: elf::Ident {
                magic: elf::ELFMAG,
                class: elf::ELFCLASS64,
                data: elf::ELFDATA2LSB,
                version: elf::EV_CURRENT,
                os_abi: elf::ELFOSABI_GNU,
                abi_version: 0,
                padding: [0; 7],
            },
            e_type: U16::new(LE, elf::ET_REL),
            e_machine: U16::new(LE, elf::EM_X86_64),
            e_version: U32::new(LE, elf::EV_CURRENT.into()),
            e_entry: U64::new(LE, 0),
            e_phoff: U64::new(LE, 0),
            e_shoff: U64::new(LE, self.bytes.len() as u64),
            e_flags: U32::new(LE, 0),
            e_ehsize: U16::new(LE, FILE_HEADER_SIZE as u16),
            e_phentsize: U16::new(LE, 0),
            e_phnum: U16::new(LE, 0),
            e_shentsize: U16::new(LE, size_of::<Header>() as u16),
            e_shnum: U16::new(LE, narrow(count).unwrap_or(0)),
            e_shstrndx: U16::new(LE, narrow(count - 1).unwrap_or(elf::SHN_XINDEX)),
        };
        self.bytes[..FILE_HEADER_SIZE].copy_from_slice(bytes_of(&header));
        self.bytes.extend_from_slice(bytes_of_slice(&self.headers));
        self.bytes
    }
}

/// A section's index, if it lies below the reserved ones.
fn narrow(index: u32) -> Option<u16> {
    u16::try_from(index).ok().filter(|&index| index < elf::SHN_LORESERVE)
}
