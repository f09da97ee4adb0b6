//! The ELF framing of a module: its file header and program headers, and all that follows the output sections.

use crate::elf::Rela;
use crate::fields::Fields;
use crate::layout::{Extent, Layout};
use crate::sections::Table;
use crate::symtab::SymbolTable;
use object::elf;
use smallvec::SmallVec;

/// What marks a `.nexe`: its OS ABI with that ABI's version, and the flag for 32-byte bundles.
const NACL_ABI: [u8; 2] = [123, 7];
const EF_NACL_ALIGN_32: u32 = 0x20_0000;

/// The size of each structure in one class of ELF.
struct Sizes {
    file_header: u16,
    program_header: u16,
    section_header: u16,
    symbol: u64,
}

const ELF32: Sizes = Sizes { file_header: 52, program_header: 32, section_header: 40, symbol: 16 };
const ELF64: Sizes = Sizes { file_header: 64, program_header: 56, section_header: 64, symbol: 24 };

/// A section that follows the output sections in the file.
#[derive(Clone, Copy)]
enum Appendix<'a> {
    Carried(&'a [u8]),
    Symbols(&'a SymbolTable),
    SymbolNames(&'a SymbolTable),
    SectionNames,
}

impl Appendix<'_> {
    fn name_and_kind(self) -> (&'static [u8], u32) {
        match self {
            Self::Carried(_) => (crate::carried::SECTION, elf::SHT_PROGBITS),
            Self::Symbols(_) => (b".symtab", elf::SHT_SYMTAB),
            Self::SymbolNames(_) => (b".strtab", elf::SHT_STRTAB),
            Self::SectionNames => (b".shstrtab", elf::SHT_STRTAB),
        }
    }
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
}

/// The bytes around the output sections.
pub struct Framing<'a> {
    layout: &'a Layout<'a>,
    sizes: Sizes,
    appendices: SmallVec<[(Appendix<'a>, Extent); 4]>,
    section_headers: u64,
}

impl<'a> Framing<'a> {
    pub fn new(layout: &'a Layout, symbols: Option<&'a SymbolTable>, carried: Option<&'a [u8]>) -> Self {
        let sizes = if layout.plan.program.space.word == 8 { ELF64 } else { ELF32 };
        let tables = symbols.into_iter().flat_map(|table| [Appendix::Symbols(table), Appendix::SymbolNames(table)]);
        let appendices = carried.map(Appendix::Carried).into_iter().chain(tables).chain([Appendix::SectionNames]);
        let own_names = appendices.clone().map(|appendix| appendix.name_and_kind().0);
        let names = layout.plan.sections.iter().map(|section| section.name).chain(own_names);
        let names_size = 1 + names.map(|name| name.len() as u64 + 1).sum::<u64>();

        let mut offset = layout.file_size.next_multiple_of(8);
        let place = |appendix| {
            let size = match appendix {
                Appendix::Carried(objects) => objects.len() as u64,
                Appendix::Symbols(table) => table.symbols.len() as u64 * sizes.symbol,
                Appendix::SymbolNames(table) => table.strings.len() as u64,
                Appendix::SectionNames => names_size,
            };
            let extent = Extent { address: 0, memory_size: size, offset, file_size: size };
            offset = (offset + size).next_multiple_of(8);
            (appendix, extent)
        };
        let appendices = appendices.map(place).collect();
        Self { layout, sizes, appendices, section_headers: offset }
    }

    fn section_count(&self) -> usize {
        1 + self.layout.sections.len() + self.appendices.len()
    }

    /// The size of the whole file.
    pub fn file_size(&self) -> usize {
        self.section_headers as usize + self.section_count() * usize::from(self.sizes.section_header)
    }

    /// Writes into the zeroed `image` of the whole file.
    pub fn write(&self, image: &mut [u8]) {
        let fields = &mut Fields::new(image, self.layout.plan.program.space);
        let segments = self.write_program_headers(fields.seek(self.sizes.file_header.into()));
        self.write_file_header(fields.seek(0), segments);
        for &(appendix, extent) in &self.appendices {
            fields.seek(extent.offset);
            match appendix {
                Appendix::Carried(objects) => _ = fields.bytes(objects),
                Appendix::Symbols(table) => table.write(fields),
                Appendix::SymbolNames(table) => _ = fields.bytes(&table.strings),
                Appendix::SectionNames => self.sections().for_each(|section| _ = fields.string(section.name)),
            }
        }
        fields.seek(self.section_headers);
        self.sections().fold(0, |name_offset, section| {
            let SectionHeader { name, kind, flags, extent, link, info, alignment, entry_size } = section;
            fields.u32(name_offset).u32(kind).word(flags.into()).word(extent.address).word(extent.offset);
            fields.word(extent.memory_size).u32(link).u32(info).word(alignment).word(entry_size);
            name_offset + name.len() as u32 + 1
        });
    }

    fn sections(&self) -> impl Iterator<Item = SectionHeader<'a>> {
        let output = self.layout.plan.sections.iter().zip(&self.layout.sections).map(|(section, &extent)| {
            let (name, kind, flags, alignment) = (section.name, section.kind, section.flags, section.alignment());
            let entry_size = if kind == elf::SHT_RELA { size_of::<Rela>() as u64 } else { 0 };
            SectionHeader { name, kind, flags, extent, alignment, entry_size, ..SectionHeader::default() }
        });
        let appended = self.appendices.iter().map(|&(appendix, extent)| {
            let (name, kind) = appendix.name_and_kind();
            let plain = SectionHeader { name, kind, extent, alignment: 1, ..SectionHeader::default() };
            let Appendix::Symbols(table) = appendix else { return plain };
            let (link, info) = (self.section_count() as u32 - 2, table.first_global as u32);
            SectionHeader { link, info, alignment: 8, entry_size: self.sizes.symbol, ..plain }
        });
        [SectionHeader::default()].into_iter().chain(output).chain(appended)
    }

    /// Returns how many there are.
    fn write_program_headers(&self, fields: &mut Fields) -> u16 {
        let (layout, page) = (self.layout, self.layout.plan.program.space.segment_alignment);
        let table = |table| layout.sections[layout.table(table).section];
        let writable = (layout.writable.memory_size > 0).then_some(layout.writable);
        let segments = [
            Some((elf::PT_LOAD, elf::PF_X, layout.text, page)),
            Some((elf::PT_LOAD, 0, layout.read_only, page)),
            writable.map(|extent| (elf::PT_LOAD, elf::PF_W, extent, page)),
            Some((elf::PT_NOTE, 0, table(Table::Notes), 4)),
            layout.thread_local.map(|(extent, alignment)| (elf::PT_TLS, 0, extent, alignment)),
            Some((elf::PT_GNU_EH_FRAME, 0, table(Table::FrameIndex), 4)),
            Some((elf::PT_GNU_STACK, elf::PF_W, Extent::default(), 16)),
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
        let (program, sizes, sections) = (self.layout.plan.program, &self.sizes, self.section_count() as u16);
        let entry = program.interface.entry.and_then(|entry| self.layout.address(entry)).unwrap_or(0);
        let (class, machine) =
            if fields.is_64_bit() { (elf::ELFCLASS64, elf::EM_X86_64) } else { (elf::ELFCLASS32, elf::EM_386) };
        let (abi, flags) =
            if program.options.is_nacl() { (NACL_ABI, EF_NACL_ALIGN_32) } else { ([elf::ELFOSABI_GNU, 0], 0) };
        fields.bytes(&elf::ELFMAG).bytes(&[class, elf::ELFDATA2LSB, elf::EV_CURRENT]).bytes(&abi);
        fields.align(size_of::<elf::Ident>()).u16(elf::ET_EXEC).u16(machine).u32(elf::EV_CURRENT.into());
        fields.word(entry).word(sizes.file_header.into()).word(self.section_headers).u32(flags);
        fields.u16(sizes.file_header).u16(sizes.program_header).u16(segments);
        fields.u16(sizes.section_header).u16(sections).u16(sections - 1);
    }
}
