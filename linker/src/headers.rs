//! The ELF framing of a module: its file header, program headers and section headers.

use crate::elf::{Header, LE, RawSymbol, Rela};
use crate::layout::{Extent, Layout, PAGE};
use crate::sections::Table;
use crate::symtab::SymbolTable;
use object::pod::{bytes_of, bytes_of_slice};
use object::{LittleEndian, U16, U32, U64, elf};

type ProgramHeader = elf::ProgramHeader64<LittleEndian>;
type SectionHeader = elf::SectionHeader64<LittleEndian>;

/// The bytes around the output sections.
pub struct Framing {
    /// Goes at offset 0.
    pub head: Vec<u8>,
    /// Goes at [`Layout::file_size`].
    pub tail: Vec<u8>,
}

impl Framing {
    pub fn new(layout: &Layout, symbols: Option<SymbolTable>, carried: Option<&[u8]>) -> Self {
        let mut tail = Tail { start: layout.file_size, bytes: Vec::new(), headers: Vec::new(), names: Vec::new() };
        tail.describe(b"", elf::SHT_NULL, Extent::default(), 0);
        for (section, &extent) in layout.plan.sections.iter().zip(&layout.sections) {
            let header = tail.describe(section.name, section.kind, extent, section.alignment());
            header.sh_flags.set(LE, section.flags.into());
        }
        if let Some(objects) = carried {
            let extent = tail.append(objects);
            tail.describe(crate::carried::SECTION, elf::SHT_PROGBITS, extent, 1);
        }
        if let Some(table) = symbols {
            let strings_index = tail.headers.len() as u32 + 1;
            let extent = tail.append(bytes_of_slice(&table.symbols));
            let header = tail.describe(b".symtab", elf::SHT_SYMTAB, extent, 8);
            header.sh_link.set(LE, strings_index);
            header.sh_info.set(LE, table.first_global as u32);
            let extent = tail.append(&table.strings);
            tail.describe(b".strtab", elf::SHT_STRTAB, extent, 1);
        }
        let extent = tail.append(&[&tail.names[..], b".shstrtab\0"].concat());
        tail.describe(b".shstrtab", elf::SHT_STRTAB, extent, 1);
        let sections = std::mem::take(&mut tail.headers);
        let sections_offset = tail.append(bytes_of_slice(&sections)).offset;

        let segments = program_headers(layout);
        let header = file_header(layout, segments.len(), sections.len(), sections_offset);
        Self { head: [bytes_of(&header), bytes_of_slice(&segments)].concat(), tail: tail.bytes }
    }
}

struct Tail {
    start: u64,
    bytes: Vec<u8>,
    headers: Vec<SectionHeader>,
    names: Vec<u8>,
}

impl Tail {
    fn append(&mut self, bytes: &[u8]) -> Extent {
        let offset = (self.start + self.bytes.len() as u64).next_multiple_of(8);
        self.bytes.resize((offset - self.start) as usize, 0);
        self.bytes.extend_from_slice(bytes);
        Extent { address: 0, memory_size: bytes.len() as u64, offset, file_size: bytes.len() as u64 }
    }

    fn describe(&mut self, name: &[u8], kind: u32, extent: Extent, alignment: u64) -> &mut SectionHeader {
        let entry_size = match kind {
            elf::SHT_SYMTAB => size_of::<RawSymbol>(),
            elf::SHT_RELA => size_of::<Rela>(),
            _ => 0,
        };
        let name_offset = self.names.len() as u32;
        self.names.extend(name.iter().chain(&[0]));
        self.headers.push_mut(SectionHeader {
            sh_name: U32::new(LE, name_offset),
            sh_type: U32::new(LE, kind),
            sh_flags: U64::new(LE, 0),
            sh_addr: U64::new(LE, extent.address),
            sh_offset: U64::new(LE, extent.offset),
            sh_size: U64::new(LE, extent.memory_size),
            sh_link: U32::new(LE, 0),
            sh_info: U32::new(LE, 0),
            sh_addralign: U64::new(LE, alignment),
            sh_entsize: U64::new(LE, entry_size as u64),
        })
    }
}

fn program_headers(layout: &Layout) -> Vec<ProgramHeader> {
    let table = |table| layout.sections[layout.table(table).section];
    let writable = (layout.writable.memory_size > 0).then_some(layout.writable);
    let segments = [
        Some((elf::PT_LOAD, elf::PF_X, layout.text, PAGE)),
        Some((elf::PT_LOAD, 0, layout.read_only, PAGE)),
        writable.map(|extent| (elf::PT_LOAD, elf::PF_W, extent, PAGE)),
        Some((elf::PT_NOTE, 0, table(Table::Notes), 4)),
        layout.thread_local.map(|(extent, alignment)| (elf::PT_TLS, 0, extent, alignment)),
        Some((elf::PT_GNU_EH_FRAME, 0, table(Table::FrameIndex), 4)),
        Some((elf::PT_GNU_STACK, elf::PF_W, Extent::default(), 16)),
    ];
    let headers = segments.into_iter().flatten().map(|(kind, flags, extent, alignment)| ProgramHeader {
        p_type: U32::new(LE, kind),
        p_flags: U32::new(LE, elf::PF_R | flags),
        p_offset: U64::new(LE, extent.offset),
        p_vaddr: U64::new(LE, extent.address),
        p_paddr: U64::new(LE, extent.address),
        p_filesz: U64::new(LE, extent.file_size),
        p_memsz: U64::new(LE, extent.memory_size),
        p_align: U64::new(LE, alignment),
    });
    headers.collect()
}

fn file_header(layout: &Layout, segments: usize, sections: usize, sections_offset: u64) -> Header {
    let entry = layout.plan.program.interface.entry.and_then(|entry| layout.address(entry));
    let half = |value: usize| U16::new(LE, value as u16);
    Header {
        e_ident: elf::Ident {
            magic: elf::ELFMAG,
            class: elf::ELFCLASS64,
            data: elf::ELFDATA2LSB,
            version: elf::EV_CURRENT,
            os_abi: elf::ELFOSABI_GNU,
            abi_version: 0,
            padding: [0; 7],
        },
        e_type: U16::new(LE, elf::ET_EXEC),
        e_machine: U16::new(LE, elf::EM_X86_64),
        e_version: U32::new(LE, elf::EV_CURRENT.into()),
        e_entry: U64::new(LE, entry.unwrap_or(0)),
        e_phoff: U64::new(LE, size_of::<Header>() as u64),
        e_shoff: U64::new(LE, sections_offset),
        e_flags: U32::new(LE, 0),
        e_ehsize: half(size_of::<Header>()),
        e_phentsize: half(size_of::<ProgramHeader>()),
        e_phnum: half(segments),
        e_shentsize: half(size_of::<SectionHeader>()),
        e_shnum: half(sections),
        e_shstrndx: half(sections - 1),
    }
}
