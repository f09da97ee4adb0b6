//! A sandboxed object, checked once so that the later phases can index it freely.
//!
//! After [`Object::parse`], every relocation names an existing symbol, and every symbol and group
//! an existing section.

use crate::error::{Error, Result, demangled, printable};
use crate::input::elf::{LE, RawSymbol, Rela, Tables};
use crate::options::Strip;
use crate::parallel;
use crate::select::{Chosen, Reason, Scope, Tier};
use halite_verifier::layout::IMAGE_LIMIT;
use object::read::elf::{CompressionHeader, SectionHeader, Sym};
use object::{CompressedData, CompressionFormat, SymbolIndex, elf};
use smallvec::SmallVec;
use std::borrow::Cow;
use std::ops::{Index, IndexMut};

type RawSection = elf::SectionHeader64<object::LittleEndian>;

/// The largest alignment that a section or common symbol may ask for.
pub const MAX_ALIGNMENT: u64 = 1 << 24;

/// A section of one of the link's objects.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct SectionId {
    pub object: u32,
    pub index: u32,
}

impl SectionId {
    pub fn new(object: usize, index: usize) -> Self {
        Self { object: object as u32, index: index as u32 }
    }
}

/// A value for each section of each object.
pub struct PerSection<T> {
    values: Vec<T>,
    /// Where each object's values start.
    starts: SmallVec<[u32; 4]>,
}

impl<T: Clone> PerSection<T> {
    pub fn new(objects: &[Object], value: T) -> Self {
        let (starts, count) = section_starts(objects);
        Self { starts, values: vec![value; count] }
    }
}

/// How many sections come before each object's, and how many there are in all.
fn section_starts(objects: &[Object]) -> (SmallVec<[u32; 4]>, usize) {
    let (mut starts, mut count) = (SmallVec::new(), 0);
    for object in objects {
        starts.push(count as u32);
        count += object.sections.len();
    }
    (starts, count)
}

impl<T> Index<SectionId> for PerSection<T> {
    type Output = T;

    fn index(&self, id: SectionId) -> &T {
        &self.values[(self.starts[id.object as usize] + id.index) as usize]
    }
}

impl<T> IndexMut<SectionId> for PerSection<T> {
    fn index_mut(&mut self, id: SectionId) -> &mut T {
        &mut self.values[(self.starts[id.object as usize] + id.index) as usize]
    }
}

/// Every section of `objects`, in link order.
pub fn all_sections<'a, 'data>(objects: &'a [Object<'data>]) -> impl Iterator<Item = (SectionId, &'a Section<'data>)> {
    objects.iter().enumerate().flat_map(|(number, object)| {
        let sections = object.sections.iter().enumerate();
        sections.map(move |(index, section)| (SectionId::new(number, index), section))
    })
}

/// What the linker does with a section.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Role {
    /// Leaves it out.
    Ignored,
    /// Puts it in the module's memory, if it is reachable.
    Loaded,
    /// Keeps the records that describe reachable code.
    Unwind,
    /// Puts it in the file only. It keeps nothing alive.
    Explanatory,
}

pub struct Section<'data> {
    pub name: &'data [u8],
    pub role: Role,
    pub kind: u32,
    pub flags: u64,
    pub alignment: u64,
    pub entry_size: u64,
    pub size: u64,
    /// Decompressed. Empty for zeroed data.
    pub data: Cow<'data, [u8]>,
    pub relocations: &'data [Rela],
}

impl Section<'_> {
    pub fn has(&self, flag: u32) -> bool {
        self.flags & u64::from(flag) != 0
    }
}

/// A COMDAT group.
pub struct Group<'data> {
    pub signature: &'data [u8],
    pub sections: Vec<u32>,
}

pub struct Object<'data> {
    pub origin: &'data str,
    pub reason: Reason,
    pub scope: Option<&'data Scope<'data>>,
    pub tier: Tier,
    /// The size of the file.
    pub size: usize,
    pub tables: Tables<'data>,
    pub sections: Vec<Section<'data>>,
    pub groups: Vec<Group<'data>>,
}

/// Reads the sandboxed form of each chosen object.
pub fn parse_all<'data>(
    chosen: &'data [Chosen],
    sandboxed: &'data [Cow<[u8]>],
    strip: Strip,
) -> Result<Vec<Object<'data>>> {
    let size = sandboxed.iter().map(|bytes| bytes.len()).sum();
    parallel::try_map(chosen.iter().zip(sandboxed), size, |(object, bytes)| {
        Ok(Object {
            scope: object.scope.as_deref(),
            tier: object.tier,
            ..Object::parse(&object.origin, bytes, object.reason, strip)?
        })
    })
}

/// Why an object cannot be read.
enum Problem {
    Damaged(String),
    Unsupported(String),
}

impl From<object::Error> for Problem {
    fn from(cause: object::Error) -> Self {
        Self::Damaged(cause.to_string())
    }
}

fn require(condition: bool, otherwise: &str) -> Result<(), Problem> {
    if condition { Ok(()) } else { Err(Problem::Damaged(otherwise.to_owned())) }
}

impl<'data> Object<'data> {
    pub fn parse(origin: &'data str, bytes: &'data [u8], reason: Reason, strip: Strip) -> Result<Self> {
        let tables = Tables::parse(origin, bytes)?;
        let mut object = Self {
            origin,
            reason,
            scope: None,
            tier: Tier::PROGRAM,
            size: bytes.len(),
            tables,
            sections: Vec::new(),
            groups: Vec::new(),
        };
        match object.read(bytes, strip) {
            Ok(()) => Ok(object),
            Err(Problem::Damaged(cause)) => Err(Error::damaged(origin, cause)),
            Err(Problem::Unsupported(problem)) => Err(Error::input(origin, problem)),
        }
    }

    fn read(&mut self, bytes: &'data [u8], strip: Strip) -> Result<(), Problem> {
        let headers = self.tables.sections;
        self.sections.reserve(headers.len());
        for header in headers.iter() {
            self.sections.push(read_section(header, headers.section_name(LE, header)?, bytes, strip)?);
        }
        for (index, symbol) in self.tables.symbols.enumerate() {
            let section = self.tables.symbols.symbol_section(LE, symbol, index)?;
            require(section.is_none_or(|section| section.0 < headers.len()), "a symbol has no section")?;
            let is_elsewhere = symbol.is_undefined(LE) && !symbol.is_local();
            let has_resolver = symbol.st_type() != elf::STT_GNU_IFUNC || section.is_some() || is_elsewhere;
            require(has_resolver, "an IFUNC's resolver is in no section")?;
        }
        for header in headers.iter() {
            if let Some((relocations, _)) = header.rela(LE, bytes)? {
                self.attach(header.sh_info(LE) as usize, relocations)?;
            } else if let Some((elf::GRP_COMDAT, members)) = header.group(LE, bytes)? {
                self.add_group(header.sh_info(LE), members.iter().map(|member| member.get(LE)).collect())?;
            } else if matches!(header.sh_type(LE), elf::SHT_REL | elf::SHT_CREL) {
                let problem = "its relocations are not in the RELA form; assemble it without --crel";
                return Err(Problem::Unsupported(problem.to_owned()));
            }
        }
        Ok(())
    }

    fn attach(&mut self, index: usize, relocations: &'data [Rela]) -> Result<(), Problem> {
        require(index < self.sections.len(), "relocations have no section")?;
        let section = &mut self.sections[index];
        if section.role != Role::Ignored {
            let symbols = self.tables.symbols.len();
            let in_range = |relocation: &Rela| (relocation.r_sym(LE, false) as usize) < symbols;
            require(relocations.iter().all(in_range), "a relocation has no symbol")?;
            require(section.relocations.is_empty(), "a section has two relocation tables")?;
            require(relocations.is_empty() || !section.data.is_empty(), "zeroed data has relocations")?;
            section.relocations = relocations;
        }
        Ok(())
    }

    fn add_group(&mut self, signature: u32, sections: Vec<u32>) -> Result<(), Problem> {
        require((signature as usize) < self.tables.symbols.len(), "a group has no signature")?;
        let exists = |&index: &u32| (index as usize) < self.sections.len();
        require(sections.iter().all(exists), "a group lists a missing section")?;
        self.groups.push(Group { signature: self.symbol_name(signature as usize), sections });
        Ok(())
    }

    pub fn symbols(&self) -> &'data [RawSymbol] {
        self.tables.symbols.symbols()
    }

    /// The index of the section that this object's own symbol table gives a symbol.
    pub fn symbol_section(&self, index: usize) -> Option<usize> {
        let section = self.tables.symbols.symbol_section(LE, &self.symbols()[index], SymbolIndex(index));
        section.ok().flatten().map(|section| section.0)
    }

    /// A symbol's name, or its section's if it stands for one.
    pub fn symbol_name(&self, index: usize) -> &'data [u8] {
        let symbol = &self.symbols()[index];
        match self.symbol_section(index) {
            Some(section) if symbol.st_type() == elf::STT_SECTION => self.sections[section].name,
            _ => symbol.name(LE, self.tables.symbols.strings()).unwrap_or_default(),
        }
    }

    /// Names a place in this object for a message, by its function or variable if it has one.
    pub fn describe(&self, section: usize, offset: u64) -> String {
        let owner = self.symbols().iter().enumerate().position(|(index, symbol)| {
            offset.wrapping_sub(symbol.st_value(LE)) < symbol.st_size(LE)
                && symbol.st_type() != elf::STT_SECTION
                && self.symbol_section(index) == Some(section)
        });
        match owner {
            Some(index) => format!("`{}` in {}", demangled(self.symbol_name(index)), self.origin),
            None => format!("{}+{offset:#x} in {}", printable(self.sections[section].name), self.origin),
        }
    }
}

fn role(header: &RawSection, name: &[u8], strip: Strip) -> Role {
    let flags = header.sh_flags(LE);
    if flags & u64::from(elf::SHF_EXCLUDE) != 0 || header.sh_type(LE) == elf::SHT_NOTE {
        Role::Ignored
    } else if name == b".eh_frame" {
        Role::Unwind
    } else if flags & u64::from(elf::SHF_ALLOC) != 0 {
        // Stack-trace tables would need an index of their own, and nothing in a sandbox reads them.
        if name == b".sframe" { Role::Ignored } else { Role::Loaded }
    } else if name == b".halite.traps" || (name.starts_with(b".debug_") && strip == Strip::Nothing) {
        Role::Explanatory
    } else {
        Role::Ignored
    }
}

fn read_section<'data>(
    header: &RawSection,
    name: &'data [u8],
    bytes: &'data [u8],
    strip: Strip,
) -> Result<Section<'data>, Problem> {
    let mut section = Section {
        name,
        role: role(header, name, strip),
        kind: header.sh_type(LE),
        flags: header.sh_flags(LE),
        alignment: header.sh_addralign(LE).max(1),
        entry_size: header.sh_entsize(LE),
        size: header.sh_size(LE),
        data: Cow::Borrowed(&[]),
        relocations: &[],
    };
    if section.role == Role::Ignored {
        return Ok(section);
    }
    let unsupported = |problem| Problem::Unsupported(format!("section {} {problem}", printable(name)));
    let compression = header.compression(LE, bytes)?;
    if let Some((compression, ..)) = compression {
        section.size = compression.ch_size(LE);
        section.alignment = compression.ch_addralign(LE).max(1);
    }
    if section.size >= u64::from(IMAGE_LIMIT) {
        return Err(unsupported("is 2 GiB or larger, which is all that a module may be; allocate it at run time"));
    }
    require(section.alignment.is_power_of_two(), "an alignment is not a power of two")?;
    if section.alignment > MAX_ALIGNMENT {
        return Err(unsupported("is aligned to more than 16 MiB; lower its alignment"));
    }
    if section.has(elf::SHF_WRITE) && section.has(elf::SHF_EXECINSTR) {
        return Err(unsupported("is both writable and executable; keep code and data apart"));
    }
    let data = header.data(LE, bytes)?;
    section.data = match compression {
        None => Cow::Borrowed(data),
        Some((compression, ..)) => CompressedData {
            format: match compression.ch_type(LE) {
                elf::ELFCOMPRESS_ZLIB => CompressionFormat::Zlib,
                elf::ELFCOMPRESS_ZSTD => CompressionFormat::Zstandard,
                _ => CompressionFormat::Unknown,
            },
            data: data.get(size_of_val(compression)..).unwrap_or_default(),
            uncompressed_size: section.size,
        }
        .decompress()?,
    };
    Ok(section)
}
