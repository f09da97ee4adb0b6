//! Reads what a linked file tells the dynamic linker, and where its sections are.

use super::problem::{Problem, Result};
use crate::input::elf::{Header, LE};
use object::elf;
use object::read::elf::{FileHeader, ProgramHeader, SectionHeader, SectionTable, Sym};
use std::collections::BTreeMap;
use std::ops::Range;

/// No address or size in a file may reach this, so sums of a few of them cannot overflow.
const LIMIT: u64 = 1 << 30;

/// Whether `bytes` starts like a shared library or a position-independent executable for x86-64.
pub fn is_linked(bytes: &[u8]) -> bool {
    let is_ours = |header: &Header| header.is_little_endian() && header.e_machine(LE) == elf::EM_X86_64;
    Header::parse(bytes).is_ok_and(|header| is_ours(header) && header.e_type(LE) == elf::ET_DYN)
}

/// A section that is loaded.
pub struct Section<'data> {
    pub name: &'data [u8],
    pub kind: u32,
    flags: u64,
    pub range: Range<u64>,
    pub alignment: u64,
    /// Empty for zeroed data.
    pub data: &'data [u8],
}

impl Section<'_> {
    pub fn has(&self, flag: u32) -> bool {
        self.flags & u64::from(flag) != 0
    }

    /// Whether it holds the stubs through which the code calls what the dynamic linker binds.
    pub fn is_stubs(&self) -> bool {
        self.has(elf::SHF_EXECINSTR) && (self.name.starts_with(b".plt") || self.name == b".iplt")
    }
}

pub struct Symbol<'data> {
    pub name: &'data [u8],
    pub version: Option<&'data [u8]>,
    /// The library that is to define that version, if this file does not.
    pub version_file: Option<&'data [u8]>,
    /// A reference that names no version means this definition.
    pub is_default: bool,
    /// Its address, or its offset among the thread's variables. `None` if another file defines it.
    pub value: Option<u64>,
    pub is_absolute: bool,
    pub size: u64,
    pub kind: u8,
    pub binding: u8,
    pub visibility: u8,
}

#[derive(Clone, Copy)]
pub struct Relocation {
    pub kind: u32,
    /// An index into [`Image::symbols`], or zero.
    pub symbol: usize,
    pub addend: i64,
}

#[derive(Default)]
pub struct Image<'data> {
    /// In order of address, and without the thread's variables.
    pub sections: Vec<Section<'data>>,
    /// The dynamic symbols.
    pub symbols: Vec<Symbol<'data>>,
    /// The functions of the full symbol table, if the file has one.
    pub local_names: BTreeMap<u64, &'data [u8]>,
    /// By address.
    pub relocations: BTreeMap<u64, Relocation>,
    /// The initial image of the thread's variables.
    pub thread_local: Option<Section<'data>>,
    pub soname: Option<&'data [u8]>,
    pub needed: Vec<&'data [u8]>,
    /// The directories in which to look for those, with colons between.
    pub search_path: &'data [u8],
    /// The functions that run before its constructors and after its destructors.
    pub init: Option<u64>,
    pub fini: Option<u64>,
    /// Where it starts, if it is a program.
    pub entry: Option<u64>,
}

impl<'data> Image<'data> {
    pub fn parse(bytes: &'data [u8]) -> Result<Self> {
        let header = Header::parse(bytes)?;
        let table = header.sections(LE, bytes)?;
        if table.is_empty() {
            return Err(Problem::Unsupported("it has no section headers, as if it were packed".to_owned()));
        }
        let mut image = Self::default();
        image.read_sections(&table, bytes)?;
        let mut has_interpreter = false;
        for segment in header.program_headers(LE, bytes)? {
            has_interpreter |= segment.p_type(LE) == elf::PT_INTERP;
            if segment.p_type(LE) == elf::PT_TLS {
                let data = segment.data(LE, bytes).map_err(|()| Problem::damaged("a segment lies outside it"))?;
                let range = checked_range(segment.p_vaddr(LE), segment.p_memsz(LE).max(data.len() as u64))?;
                let alignment = checked_alignment(segment.p_align(LE))?;
                image.thread_local =
                    Some(Section { name: b".tdata", kind: elf::SHT_PROGBITS, flags: 0, range, alignment, data });
            }
        }
        image.read_dynamic_section(&table, bytes)?;
        // A few libraries can be run too, to print their version.
        image.entry = (has_interpreter && image.soname.is_none()).then(|| header.e_entry(LE));
        image.read_symbols(&table, bytes)?;
        image.read_relocations(&table, bytes)?;
        Ok(image)
    }

    fn read_sections(&mut self, table: &SectionTable<'data, Header>, bytes: &'data [u8]) -> Result<()> {
        for header in table.iter() {
            let flags = header.sh_flags(LE);
            if flags & u64::from(elf::SHF_ALLOC | elf::SHF_TLS) == u64::from(elf::SHF_ALLOC) && header.sh_size(LE) > 0 {
                self.sections.push(Section {
                    name: table.section_name(LE, header)?,
                    kind: header.sh_type(LE),
                    flags,
                    range: checked_range(header.sh_addr(LE), header.sh_size(LE))?,
                    alignment: checked_alignment(header.sh_addralign(LE))?,
                    data: header.data(LE, bytes)?,
                });
            }
        }
        self.sections.sort_by_key(|section| section.range.start);
        if self.sections.windows(2).any(|pair| pair[0].range.end > pair[1].range.start) {
            return Err(Problem::damaged("its sections overlap"));
        }
        if self.sections.iter().any(|section| section.has(elf::SHF_EXECINSTR) && section.data.is_empty()) {
            return Err(Problem::Unsupported("it has no code, as if it held only debug data".to_owned()));
        }
        Ok(())
    }

    fn read_dynamic_section(&mut self, table: &SectionTable<'data, Header>, bytes: &'data [u8]) -> Result<()> {
        let dynamic = table.dynamic_table(LE, bytes)?;
        for entry in dynamic.iter() {
            match entry.tag {
                elf::DT_NEEDED => self.needed.push(dynamic.string(entry)?),
                elf::DT_SONAME => self.soname = Some(dynamic.string(entry)?),
                elf::DT_RUNPATH => self.search_path = dynamic.string(entry)?,
                elf::DT_RPATH if self.search_path.is_empty() => self.search_path = dynamic.string(entry)?,
                elf::DT_INIT => self.init = Some(entry.val),
                elf::DT_FINI => self.fini = Some(entry.val),
                elf::DT_FILTER | elf::DT_AUXILIARY => {
                    return Err(Problem::Unsupported("it is a filter for another library".to_owned()));
                }
                _ => {}
            }
        }
        Ok(())
    }

    fn read_symbols(&mut self, table: &SectionTable<'data, Header>, bytes: &'data [u8]) -> Result<()> {
        let (symbols, versions) =
            (table.symbols(LE, bytes, elf::SHT_DYNSYM)?, table.versions(LE, bytes)?.unwrap_or_default());
        for (index, symbol) in symbols.enumerate() {
            let number = versions.version_index(LE, index);
            let version = versions.version(number)?;
            self.symbols.push(Symbol {
                name: symbols.symbol_name(LE, symbol)?,
                version: version.map(|version| version.name()),
                version_file: version.and_then(|version| version.file()),
                is_default: !number.is_hidden(),
                value: (!symbol.is_undefined(LE)).then(|| symbol.st_value(LE)),
                is_absolute: symbol.is_absolute(LE),
                size: symbol.st_size(LE).min(LIMIT),
                kind: symbol.st_type(),
                binding: symbol.st_bind(),
                visibility: symbol.st_visibility(),
            });
        }
        let all = table.symbols(LE, bytes, elf::SHT_SYMTAB)?;
        for symbol in all.iter().filter(|symbol| symbol.st_type() == elf::STT_FUNC && !symbol.is_undefined(LE)) {
            self.local_names.insert(symbol.st_value(LE), all.symbol_name(LE, symbol)?);
        }
        Ok(())
    }

    fn read_relocations(&mut self, table: &SectionTable<'data, Header>, bytes: &'data [u8]) -> Result<()> {
        for header in table.iter().filter(|header| header.sh_flags(LE) & u64::from(elf::SHF_ALLOC) != 0) {
            for entry in header.rela(LE, bytes)?.map_or(&[][..], |(entries, _)| entries) {
                let (kind, symbol) = (entry.r_type(LE, false), entry.r_sym(LE, false) as usize);
                if symbol >= self.symbols.len().max(1) {
                    return Err(Problem::damaged("a relocation has no symbol"));
                }
                self.add_relocation(
                    entry.r_offset.get(LE),
                    Relocation { kind, symbol, addend: entry.r_addend.get(LE) },
                )?;
            }
            for address in header.relr(LE, bytes)?.into_iter().flatten() {
                let addend = self.read(address).map(i64::from_le_bytes);
                let addend = addend.ok_or_else(|| Problem::damaged("a relocation lies outside its data"))?;
                self.add_relocation(address, Relocation { kind: elf::R_X86_64_RELATIVE, symbol: 0, addend })?;
            }
            // Android's packed relocations have types of their own.
            if matches!(header.sh_type(LE), elf::SHT_REL | elf::SHT_CREL | 0x6000_0001 | 0x6000_0002 | 0x6fff_ff00) {
                return Err(Problem::Unsupported("its relocations are in a form that glibc does not read".to_owned()));
            }
        }
        // A program has room for some variables of its libraries. Here they stay where they are defined.
        let relocations = &self.relocations;
        let is_copy = |address: u64| relocations.get(&address).is_some_and(|it| it.kind == elf::R_X86_64_COPY);
        for symbol in self.symbols.iter_mut().filter(|symbol| symbol.kind == elf::STT_OBJECT) {
            symbol.value = symbol.value.filter(|&address| !is_copy(address));
        }
        Ok(())
    }

    fn add_relocation(&mut self, address: u64, relocation: Relocation) -> Result<()> {
        if relocation.kind == elf::R_X86_64_NONE {
            return Ok(());
        }
        checked_range(address, 8)?;
        if self.section_at(address).is_some_and(|section| !section.has(elf::SHF_WRITE)) {
            return Err(Problem::Unsupported("it has text relocations, so it was not compiled with -fPIC".to_owned()));
        }
        self.relocations.insert(address, relocation);
        Ok(())
    }

    pub fn section_at(&self, address: u64) -> Option<&Section<'data>> {
        let after = self.sections.partition_point(|section| section.range.start <= address);
        self.sections[..after].last().filter(|section| section.range.contains(&address))
    }

    pub fn section_named(&self, name: &[u8]) -> Option<&Section<'data>> {
        self.sections.iter().find(|section| section.name == name)
    }

    /// The bytes from `address` to the end of their section.
    pub fn bytes_from(&self, address: u64) -> &'data [u8] {
        let section = self.section_at(address).or(self.thread_local.as_ref().filter(|it| it.range.contains(&address)));
        section.and_then(|section| section.data.get((address - section.range.start) as usize..)).unwrap_or_default()
    }

    pub fn read<const N: usize>(&self, address: u64) -> Option<[u8; N]> {
        self.bytes_from(address).first_chunk().copied()
    }

    /// The place that the 32-bit distance at `address` leads to from `base`.
    pub fn follow(&self, base: u64, address: u64) -> Option<u64> {
        Some(base.wrapping_add_signed(i32::from_le_bytes(self.read(address)?).into()))
    }

    /// Whether `address` is in the file's own code, as opposed to its stubs.
    pub fn is_code(&self, address: u64) -> bool {
        self.section_at(address).is_some_and(|section| section.has(elf::SHF_EXECINSTR) && !section.is_stubs())
    }

    /// Whether `address` is near enough to the image for an operand to mean something in it.
    pub fn is_near(&self, address: u64) -> bool {
        address <= self.sections.last().map_or(0, |last| last.range.end)
    }
}

fn checked_range(start: u64, size: u64) -> Result<Range<u64>> {
    let too_large = || Problem::Unsupported("it takes 1 GiB of memory or more".to_owned());
    start.checked_add(size).filter(|&end| end < LIMIT).map(|end| start..end).ok_or_else(too_large)
}

fn checked_alignment(alignment: u64) -> Result<u64> {
    let is_sound = alignment.max(1).is_power_of_two() && alignment <= 1 << 24;
    if is_sound {
        Ok(alignment.max(1))
    } else {
        Err(Problem::damaged("an alignment is not a power of two up to 16 MiB"))
    }
}
