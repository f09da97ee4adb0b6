//! Reads what a linked file tells the dynamic linker, and where its sections are.

use super::problem::{Problem, Result};
use crate::input::elf::{Header, LE};
use object::elf;
use object::read::elf::{FileHeader, ProgramHeader, SectionHeader, SectionTable, Sym};
use std::collections::BTreeMap;
use std::ops::Range;

/// No address or size in a file may reach this, so sums of a few of them cannot overflow.
const LIMIT: u64 = 1 << 30;

/// Whether `bytes` starts like a native shared library or executable for x86-64.
pub fn is_linked(bytes: &[u8]) -> bool {
    Header::parse(bytes).is_ok_and(|header| {
        // A module's first segment is its text, and a native executable's holds its headers.
        let first = || header.program_headers(LE, bytes).ok()?.iter().find(|it| it.p_type(LE) == elf::PT_LOAD);
        let is_native = || first().is_some_and(|first| first.p_offset(LE) == 0);
        let kind = header.e_type(LE);
        header.is_little_endian()
            && header.e_machine(LE) == elf::EM_X86_64
            && (kind == elf::ET_DYN || (kind == elf::ET_EXEC && is_native()))
    })
}

/// What a linked file says about itself and the libraries that it needs.
#[derive(Default)]
pub struct Links<'data> {
    pub soname: Option<&'data [u8]>,
    pub needed: Vec<&'data [u8]>,
    /// Directories with colons between. `DT_RPATH` serves the file's dependencies too, unless it has a `DT_RUNPATH`.
    pub rpath: &'data [u8],
    pub runpath: Option<&'data [u8]>,
    /// The functions that run before its constructors and after its destructors.
    pub init: Option<u64>,
    pub fini: Option<u64>,
    /// Where it starts, if it is an executable.
    pub entry: Option<u64>,
}

/// What the file is, if it holds the runtime of a language that cannot work in a sandbox.
fn foreign_runtime(table: &SectionTable<Header>, bytes: &[u8], is_executable: bool) -> Result<Option<&'static str>> {
    /// A message that only the runtime has among its constants, and what the file then is.
    const MARKS: [(&[u8], &str); 2] = [
        (b"osReserveHeapMemory: ", "is written in Haskell, whose runtime needs a heap above 8 GiB"),
        (
            b"Disable runtime allocation of executable memory.",
            "holds V8, which walks its own stacks by addresses that move in a sandbox",
        ),
    ];
    if table.section_by_name(LE, b".go.buildinfo").is_some() {
        return Ok(Some("is written in Go, whose runtime walks its own stacks by addresses that move in a sandbox"));
    }
    // A library may hold these runtimes for a program that never starts them.
    let Some((_, constants)) = table.section_by_name(LE, b".rodata").filter(|_| is_executable) else { return Ok(None) };
    let constants = constants.data(LE, bytes)?;
    Ok(MARKS.into_iter().find(|(mark, _)| memchr::memmem::find(constants, mark).is_some()).map(|(_, what)| what))
}

impl<'data> Links<'data> {
    pub fn parse(bytes: &'data [u8]) -> Result<Self> {
        let header = Header::parse(bytes)?;
        let table = header.sections(LE, bytes)?;
        if table.is_empty() {
            let problem = "it has no section headers, as if it were packed; unpack it, as by `upx -d`";
            return Err(Problem::Unsupported(problem.to_owned()));
        }
        let (mut links, mut is_executable) = (Self::default(), header.e_type(LE) == elf::ET_EXEC);
        let dynamic = table.dynamic_table(LE, bytes)?;
        for entry in dynamic.iter() {
            match entry.tag {
                elf::DT_NEEDED => links.needed.push(dynamic.string(entry)?),
                elf::DT_SONAME => links.soname = Some(dynamic.string(entry)?),
                elf::DT_RUNPATH => links.runpath = Some(dynamic.string(entry)?),
                elf::DT_RPATH => links.rpath = dynamic.string(entry)?,
                elf::DT_INIT => links.init = Some(entry.val),
                elf::DT_FINI => links.fini = Some(entry.val),
                elf::DT_FLAGS_1 => is_executable |= entry.val & u64::from(elf::DF_1_PIE) != 0,
                elf::DT_FILTER | elf::DT_AUXILIARY => {
                    return Err(Problem::Unsupported("it is a filter for another library; link that one".to_owned()));
                }
                _ => {}
            }
        }
        if let Some(what) = foreign_runtime(&table, bytes, is_executable)? {
            return Err(Problem::Unsupported(format!("it {what}; run it natively")));
        }
        let has_interpreter = header.program_headers(LE, bytes)?.iter().any(|it| it.p_type(LE) == elf::PT_INTERP);
        if is_executable && !has_interpreter {
            let problem =
                "it is linked statically, with its own C library; use a dynamically linked build, or its objects";
            return Err(Problem::Unsupported(problem.to_owned()));
        }
        // A few libraries can be run too, to print their version.
        links.entry = (is_executable || (has_interpreter && links.soname.is_none())).then(|| header.e_entry(LE));
        Ok(links)
    }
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

    pub fn is_code(&self) -> bool {
        self.has(elf::SHF_EXECINSTR) && !self.is_stubs()
    }

    /// Whether it is part of the global offset table.
    pub fn is_slots(&self) -> bool {
        self.name.starts_with(b".got")
    }

    /// Whether it lists constructors or destructors.
    pub fn is_list(&self) -> bool {
        matches!(self.kind, elf::SHT_PREINIT_ARRAY | elf::SHT_INIT_ARRAY | elf::SHT_FINI_ARRAY)
    }

    /// Whether it is the program's own data, rather than something that only the dynamic linker or the unwinder reads.
    pub fn is_data(&self) -> bool {
        matches!(self.kind, elf::SHT_PROGBITS | elf::SHT_NOBITS)
            && !self.has(elf::SHF_EXECINSTR)
            && !matches!(self.name, b".interp" | b".eh_frame" | b".eh_frame_hdr" | b".gcc_except_table" | b".sframe")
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
    /// An executable's stub for another file's function, if all pointers to that function are to hold its address.
    pub canonical_stub: Option<u64>,
    /// It is another file's variable, for which an executable has room.
    pub is_copied: bool,
    pub is_absolute: bool,
    pub size: u64,
    pub kind: u8,
    pub binding: u8,
    pub visibility: u8,
}

#[derive(Clone, Copy)]
pub struct Relocation {
    pub kind: u32,
    /// An index into [`LinkedFile::symbols`], or zero.
    pub symbol: usize,
    pub addend: i64,
}

#[derive(Default)]
pub struct LinkedFile<'data> {
    pub bytes: &'data [u8],
    pub links: Links<'data>,
    /// It is an executable that holds its own addresses as plain numbers.
    pub is_fixed: bool,
    pub wants_executable_stack: bool,
    /// The address and the stored bytes of each segment.
    pub segments: Vec<(u64, &'data [u8])>,
    /// The lowest address that stays writable once the dynamic linker is done, if any does.
    pub first_variable: Option<u64>,
    /// In order of address, and without the thread's variables.
    pub sections: Vec<Section<'data>>,
    /// The dynamic symbols.
    pub symbols: Vec<Symbol<'data>>,
    /// By address.
    pub relocations: BTreeMap<u64, Relocation>,
    /// The initial image of the thread's variables.
    pub thread_local: Option<Section<'data>>,
}

impl<'data> LinkedFile<'data> {
    pub fn parse(bytes: &'data [u8]) -> Result<Self> {
        let header = Header::parse(bytes)?;
        let table = header.sections(LE, bytes)?;
        let is_fixed = header.e_type(LE) == elf::ET_EXEC;
        let mut file = Self { bytes, links: Links::parse(bytes)?, is_fixed, ..Self::default() };
        file.read_sections(&table)?;
        file.read_segments(header)?;
        file.read_symbols(&table)?;
        file.read_relocations(&table)?;
        Ok(file)
    }

    fn read_sections(&mut self, table: &SectionTable<'data, Header>) -> Result<()> {
        for header in table.iter() {
            let flags = header.sh_flags(LE);
            if flags & u64::from(elf::SHF_ALLOC | elf::SHF_TLS) == u64::from(elf::SHF_ALLOC) && header.sh_size(LE) > 0 {
                self.sections.push(Section {
                    name: table.section_name(LE, header)?,
                    kind: header.sh_type(LE),
                    flags,
                    range: checked_range(header.sh_addr(LE), header.sh_size(LE))?,
                    alignment: checked_alignment(header.sh_addralign(LE))?,
                    data: header.data(LE, self.bytes)?,
                });
            }
        }
        self.sections.sort_by_key(|section| section.range.start);
        if self.sections.windows(2).any(|pair| pair[0].range.end > pair[1].range.start) {
            return Err(Problem::damaged("its sections overlap"));
        }
        if self.sections.iter().any(|section| section.has(elf::SHF_EXECINSTR) && section.data.is_empty()) {
            let problem = "it has no code, as if it held only debug data; name the library itself";
            return Err(Problem::Unsupported(problem.to_owned()));
        }
        Ok(())
    }

    fn read_segments(&mut self, header: &Header) -> Result<()> {
        let segments = header.program_headers(LE, self.bytes)?;
        let relro = segments.iter().rfind(|segment| segment.p_type(LE) == elf::PT_GNU_RELRO);
        let relro = relro.map_or(Ok(0..0), |relro| checked_range(relro.p_vaddr(LE), relro.p_memsz(LE)))?;
        for segment in segments {
            let (kind, is_executable) = (segment.p_type(LE), segment.p_flags(LE) & elf::PF_X != 0);
            self.wants_executable_stack |= kind == elf::PT_GNU_STACK && is_executable;
            if !matches!(kind, elf::PT_LOAD | elf::PT_TLS) {
                continue;
            }
            let data = segment.data(LE, self.bytes).map_err(|()| Problem::damaged("a segment lies outside it"))?;
            let range = checked_range(segment.p_vaddr(LE), segment.p_memsz(LE).max(data.len() as u64))?;
            if kind == elf::PT_TLS {
                let alignment = checked_alignment(segment.p_align(LE))?;
                self.thread_local =
                    Some(Section { name: b"", kind: elf::SHT_PROGBITS, flags: 0, range, alignment, data });
            } else if is_executable && segment.p_flags(LE) & elf::PF_W != 0 {
                let problem = "its code is writable, as if it were packed or changed itself; use a plain build";
                return Err(Problem::Unsupported(problem.to_owned()));
            } else {
                self.segments.push((range.start, data));
                let first = if relro.contains(&range.start) { relro.end } else { range.start };
                if segment.p_flags(LE) & elf::PF_W != 0 && first < range.end {
                    self.first_variable = Some(first.min(self.first_variable.unwrap_or(first)));
                }
            }
        }
        Ok(())
    }

    fn read_symbols(&mut self, table: &SectionTable<'data, Header>) -> Result<()> {
        let symbols = table.symbols(LE, self.bytes, elf::SHT_DYNSYM)?;
        let versions = table.versions(LE, self.bytes)?.unwrap_or_default();
        for (index, symbol) in symbols.enumerate() {
            let number = versions.version_index(LE, index);
            let (version, value) = (versions.version(number)?, symbol.st_value(LE));
            self.symbols.push(Symbol {
                name: symbols.symbol_name(LE, symbol)?,
                version: version.map(|version| version.name()),
                version_file: version.and_then(|version| version.file()),
                is_default: !number.is_hidden(),
                value: (!symbol.is_undefined(LE)).then_some(value),
                canonical_stub: (self.is_fixed && symbol.is_undefined(LE) && value != 0).then_some(value),
                is_copied: false,
                is_absolute: symbol.is_absolute(LE),
                size: symbol.st_size(LE).min(LIMIT),
                kind: symbol.st_type(),
                binding: symbol.st_bind(),
                visibility: symbol.st_visibility(),
            });
        }
        Ok(())
    }

    fn read_relocations(&mut self, table: &SectionTable<'data, Header>) -> Result<()> {
        let mut relocations = Vec::new();
        for header in table.iter().filter(|header| header.sh_flags(LE) & u64::from(elf::SHF_ALLOC) != 0) {
            for entry in header.rela(LE, self.bytes)?.map_or(&[][..], |(entries, _)| entries) {
                let (kind, symbol) = (entry.r_type(LE, false), entry.r_sym(LE, false) as usize);
                if symbol >= self.symbols.len().max(1) {
                    return Err(Problem::damaged("a relocation has no symbol"));
                }
                relocations.push((entry.r_offset.get(LE), Relocation { kind, symbol, addend: entry.r_addend.get(LE) }));
            }
            for address in header.relr(LE, self.bytes)?.into_iter().flatten() {
                let addend = self.read(address).map(i64::from_le_bytes);
                let addend = addend.ok_or_else(|| Problem::damaged("a relocation lies outside its data"))?;
                relocations.push((address, Relocation { kind: elf::R_X86_64_RELATIVE, symbol: 0, addend }));
            }
            // Android's packed relocations have types of their own.
            if matches!(header.sh_type(LE), elf::SHT_REL | elf::SHT_CREL | 0x6000_0001 | 0x6000_0002 | 0x6fff_ff00) {
                return Err(Problem::unsupported("its relocations are in a form that glibc does not read"));
            }
        }
        relocations.retain(|(_, relocation)| relocation.kind != elf::R_X86_64_NONE);
        for &(address, _) in &relocations {
            checked_range(address, 8)?;
            if self.section_at(address).is_some_and(|section| !section.has(elf::SHF_WRITE)) {
                let problem = "it has text relocations; build it with -fPIC, or link its objects or static library";
                return Err(Problem::Unsupported(problem.to_owned()));
            }
        }
        self.relocations = relocations.into_iter().collect();
        let is_copy = |address: u64| self.relocations.get(&address).is_some_and(|it| it.kind == elf::R_X86_64_COPY);
        for symbol in self.symbols.iter_mut().filter(|it| it.kind == elf::STT_OBJECT && it.value.is_some_and(is_copy)) {
            (symbol.value, symbol.is_copied) = (None, true);
        }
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

    /// The address in this file that the word at `address` holds once the file is loaded, if it holds one.
    pub fn pointer_at(&self, address: u64) -> Option<u64> {
        match self.relocations.get(&address) {
            Some(relocation) => (relocation.kind == elf::R_X86_64_RELATIVE).then_some(relocation.addend as u64),
            None => self.read(address).map(u64::from_le_bytes).filter(|_| self.is_fixed),
        }
    }

    /// Whether `address` is in the file's own code, as opposed to its stubs.
    pub fn is_code(&self, address: u64) -> bool {
        self.section_at(address).is_some_and(Section::is_code)
    }

    /// The address after the last section.
    pub fn end(&self) -> u64 {
        self.sections.last().map_or(0, |last| last.range.end)
    }
}

fn checked_range(start: u64, size: u64) -> Result<Range<u64>> {
    let too_large = || Problem::unsupported("it takes 1 GiB of memory or more");
    start.checked_add(size).filter(|&end| end < LIMIT).map(|end| start..end).ok_or_else(too_large)
}

fn checked_alignment(alignment: u64) -> Result<u64> {
    let is_sound = alignment.max(1).is_power_of_two() && alignment <= 1 << 24;
    is_sound
        .then_some(alignment.max(1))
        .ok_or_else(|| Problem::damaged("an alignment is not a power of two up to 16 MiB"))
}
