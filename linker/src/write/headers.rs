//! The ELF framing of a module: its file header and program headers, and all that follows the output sections.

use crate::input::elf::Rela;
use crate::layout::{Extent, Layout, MAX_EXTRA_SECTIONS};
use crate::plan::sections::{OutputSection, Table};
use crate::write::fields::Fields;
use crate::write::symtab::SymbolTable;
use object::elf;

/// The size of each structure in one class of ELF.
struct Sizes {
    file_header: u16,
    program_header: u16,
    section_header: u16,
    symbol: u64,
}

const ELF32: Sizes = Sizes { file_header: 52, program_header: 32, section_header: 40, symbol: 16 };
const ELF64: Sizes = Sizes { file_header: 64, program_header: 56, section_header: 64, symbol: 24 };

/// The contents of a section that follows the output sections in the file.
#[derive(Clone, Copy)]
enum Appendix<'a> {
    Bytes(&'a [u8]),
    Symbols(&'a SymbolTable),
    SectionNames,
}

#[derive(Default)]
struct SectionHeader<'a> {
    name: &'a [u8],
    kind: u32,
    flags: u32,
    extent: Extent,
    link: u32,
    info: u32,
    alignment: u64,
    entry_size: u64,
    appendix: Option<Appendix<'a>>,
}

/// The bytes around the output sections.
pub struct Framing<'a> {
    layout: &'a Layout<'a>,
    sizes: Sizes,
    /// The last holds their names.
    sections: Vec<SectionHeader<'a>>,
    /// Where the section headers go in the file, after all the sections.
    section_headers: u64,
}

impl<'a> Framing<'a> {
    pub fn new(layout: &'a Layout, symbols: Option<&'a SymbolTable>, carried: Option<&'a [u8]>) -> Self {
        let sizes = if layout.plan.program.descriptor.word == 8 { ELF64 } else { ELF32 };
        let mut sections = Vec::with_capacity(layout.sections.len() + MAX_EXTRA_SECTIONS);
        sections.push(SectionHeader::default());
        for (section, &extent) in layout.plan.sections.iter().zip(&layout.sections) {
            let &OutputSection { name, kind, flags, alignment, .. } = section;
            let entry_size = if kind == elf::SHT_RELA { size_of::<Rela>() as u64 } else { 0 };
            sections.push(SectionHeader { name, kind, flags, extent, alignment, entry_size, ..Default::default() });
        }
        let mut framing = Self { layout, sizes, sections, section_headers: layout.file_size.next_multiple_of(8) };
        if let Some(objects) = carried {
            framing.append(crate::input::carried::SECTION, elf::SHT_PROGBITS, Appendix::Bytes(objects));
        }
        if let Some(table) = symbols {
            framing.append(b".symtab", elf::SHT_SYMTAB, Appendix::Symbols(table));
            framing.append(b".strtab", elf::SHT_STRTAB, Appendix::Bytes(&table.strings));
        }
        framing.append(b".shstrtab", elf::SHT_STRTAB, Appendix::SectionNames);
        framing
    }

    fn append(&mut self, name: &'a [u8], kind: u32, appendix: Appendix<'a>) {
        let mut header = SectionHeader { name, kind, alignment: 1, appendix: Some(appendix), ..Default::default() };
        let size = match appendix {
            Appendix::Bytes(bytes) => bytes.len(),
            Appendix::Symbols(table) => {
                // Their names come next.
                (header.link, header.info) = (self.sections.len() as u32 + 1, table.first_global as u32);
                (header.alignment, header.entry_size) = (8, self.sizes.symbol);
                table.symbols.len() * self.sizes.symbol as usize
            }
            Appendix::SectionNames => self.sections.iter().fold(name.len() + 1, |size, s| size + s.name.len() + 1),
        } as u64;
        header.extent = Extent { address: 0, memory_size: size, offset: self.section_headers, file_size: size };
        self.section_headers = (self.section_headers + size).next_multiple_of(8);
        self.sections.push(header);
    }

    /// The size of the whole file.
    pub fn file_size(&self) -> usize {
        self.section_headers as usize + self.sections.len() * usize::from(self.sizes.section_header)
    }

    /// Writes into the zeroed `image` of the whole file.
    pub fn write(&self, image: &mut [u8]) {
        let fields = &mut Fields::new(image, self.layout.plan.program.descriptor);
        let segments = self.write_program_headers(fields.seek(self.sizes.file_header.into()));
        self.write_file_header(fields.seek(0), segments);
        for section in &self.sections {
            fields.seek(section.extent.offset);
            match section.appendix {
                Some(Appendix::Bytes(bytes)) => _ = fields.bytes(bytes),
                Some(Appendix::Symbols(table)) => table.write(fields),
                Some(Appendix::SectionNames) => self.sections.iter().for_each(|each| _ = fields.string(each.name)),
                None => {}
            }
        }
        fields.seek(self.section_headers);
        let mut name_offset = 0;
        for &SectionHeader { name, kind, flags, extent, link, info, alignment, entry_size, .. } in &self.sections {
            fields.u32(name_offset).u32(kind).word(flags.into()).word(extent.address).word(extent.offset);
            fields.word(extent.memory_size).u32(link).u32(info).word(alignment).word(entry_size);
            name_offset += name.len() as u32 + 1;
        }
    }

    /// Returns how many there are.
    fn write_program_headers(&self, fields: &mut Fields) -> u16 {
        let (layout, page) = (self.layout, self.layout.plan.program.descriptor.segment_alignment);
        let table = |table| layout.sections[layout.table(table).section];
        let writable = (layout.writable.memory_size > 0).then_some(layout.writable);
        let stack = Extent { memory_size: layout.plan.program.options.stack_size, ..Extent::default() };
        let segments = [
            Some((elf::PT_LOAD, elf::PF_X, layout.text, page)),
            Some((elf::PT_LOAD, 0, layout.read_only, page)),
            writable.map(|extent| (elf::PT_LOAD, elf::PF_W, extent, page)),
            Some((elf::PT_NOTE, 0, layout.notes(), 4)),
            layout.thread_local.map(|(extent, alignment)| (elf::PT_TLS, 0, extent, alignment)),
            Some((elf::PT_GNU_EH_FRAME, 0, table(Table::FrameIndex), 4)),
            Some((elf::PT_GNU_STACK, elf::PF_W, stack, 16)),
            layout.relro().map(|extent| (elf::PT_GNU_RELRO, 0, extent, 1)),
        ];
        for &(kind, flags, Extent { address, memory_size, offset, file_size }, alignment) in segments.iter().flatten() {
            fields.u32(kind);
            if fields.is_64_bit() {
                fields.u32(elf::PF_R | flags);
            }
            fields.word(offset).word(address).word(address).word(file_size).word(memory_size);
            if !fields.is_64_bit() {
                fields.u32(elf::PF_R | flags);
            }
            fields.word(alignment);
        }
        segments.iter().flatten().count() as u16
    }

    fn write_file_header(&self, fields: &mut Fields, segments: u16) {
        let (program, sizes, sections) = (self.layout.plan.program, &self.sizes, self.sections.len() as u16);
        let entry = program.interface.entry.and_then(|entry| self.layout.address(entry)).unwrap_or(0);
        let (class, machine) =
            if fields.is_64_bit() { (elf::ELFCLASS64, elf::EM_X86_64) } else { (elf::ELFCLASS32, elf::EM_386) };
        let (abi, flags) = (program.descriptor.elf_abi, program.descriptor.elf_flags);
        fields.bytes(&elf::ELFMAG).bytes(&[class, elf::ELFDATA2LSB, elf::EV_CURRENT]).bytes(&abi);
        fields.align(size_of::<elf::Ident>()).u16(elf::ET_EXEC).u16(machine).u32(elf::EV_CURRENT.into());
        fields.word(entry).word(sizes.file_header.into()).word(self.section_headers).u32(flags);
        fields.u16(sizes.file_header).u16(sizes.program_header).u16(segments);
        fields.u16(sizes.section_header).u16(sections).u16(sections - 1);
    }
}
