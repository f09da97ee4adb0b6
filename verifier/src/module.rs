//! Reads a module file and checks its layout.
//!
//! Only the ELF header, the program headers and Halite's notes are read. Every offset and size
//! comes from an untrusted file, so each is range-checked before it is narrowed or used.

use crate::layout::*;
use crate::{Rule, Violation};
use alloc::vec::Vec;
use core::fmt;

const ET_EXEC: u64 = 2;
const EM_X86_64: u64 = 62;
const PT_LOAD: u64 = 1;
const PT_DYNAMIC: u64 = 2;
const PT_INTERP: u64 = 3;
const PT_NOTE: u64 = 4;
const PT_TLS: u64 = 7;
const PROGRAM_HEADER_SIZE: u64 = 56;
const READ: u64 = 4;
const READ_EXECUTE: u64 = 5;
const READ_WRITE: u64 = 6;

/// Why a file is not a well-formed module.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ModuleError {
    /// It is not a little-endian ELF64 file for x86-64.
    Foreign,
    /// A header, segment or note lies beyond the end of the file.
    Truncated,
    /// It is an ELF file, but lacks Halite's format note.
    NotSandboxed,
    /// Its format version is not [`FORMAT_VERSION`].
    Version(u32),
    /// Its target is unknown.
    Target(u32),
    /// The named part makes no sense.
    Malformed(&'static str),
    /// It breaks a layout rule.
    Layout(Violation),
}

impl fmt::Display for ModuleError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const BUILD: &str = "build a module with `halite cc` or `halite link`";
        match self {
            Self::Foreign => write!(f, "not an ELF file for x86-64; {BUILD}"),
            Self::Truncated => write!(f, "the file is cut short; copy or link it again"),
            Self::NotSandboxed => write!(f, "an ELF file, but not a Halite module; {BUILD}"),
            Self::Version(version) => {
                write!(f, "module format {version}, but this Halite reads format {FORMAT_VERSION}; link it again")
            }
            Self::Target(target) => write!(f, "unknown target {target}; link it again"),
            Self::Malformed(part) => write!(f, "malformed {part}; link the module again"),
            Self::Layout(violation) => violation.fmt(f),
        }
    }
}

impl core::error::Error for ModuleError {}

/// A loadable segment. It starts on a page and ends at or below [`IMAGE_LIMIT`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Segment<'a> {
    /// Where it is loaded.
    pub address: u32,
    /// Its size in memory. What `bytes` does not cover is zero.
    pub size: u32,
    /// Its content in the file.
    pub bytes: &'a [u8],
}

impl Segment<'_> {
    /// The end of the segment's last page.
    pub fn end(&self) -> u32 {
        (self.address + self.size).next_multiple_of(PAGE_SIZE)
    }
}

/// The template of a thread's local storage.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tls<'a> {
    /// The initialised part. The rest is zero.
    pub bytes: &'a [u8],
    /// The size of a thread's block: at least that of `bytes`, at most [`IMAGE_LIMIT`].
    pub size: u32,
    /// The block's alignment: a power of two, at most [`IMAGE_LIMIT`].
    pub align: u32,
}

/// A function that the host may call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Export<'a> {
    /// The name that the host asks for.
    pub name: &'a str,
    /// A bundle of the text.
    pub address: u32,
}

/// A module whose layout obeys the rules. Its code is still to be checked, by [`crate::verify`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Module<'a> {
    /// The code, loaded at [`TEXT_START`]: a whole number of pages.
    pub text: &'a [u8],
    /// The headers and read-only data, above the text.
    pub rodata: Segment<'a>,
    /// The writable data, above the read-only data.
    pub data: Option<Segment<'a>>,
    /// The thread-local template.
    pub tls: Option<Tls<'a>>,
    /// A bundle of the text, or `None` for a library that has nothing to run at start-up.
    pub entry: Option<u32>,
    /// Where the program headers are loaded, for `AT_PHDR`.
    pub program_headers: u32,
    /// How many program headers there are, for `AT_PHNUM`.
    pub program_header_count: u16,
    /// A library's exports, or `None` for a program.
    pub exports: Option<Vec<Export<'a>>>,
    /// The imports, in slot order from [`FIRST_IMPORT_SLOT`]. They fit in the trampoline area.
    pub imports: Vec<&'a str>,
}

impl<'a> Module<'a> {
    /// Reads `file` and checks its layout.
    pub fn parse(file: &'a [u8]) -> Result<Self, ModuleError> {
        if !file.starts_with(b"\x7fELF\x02\x01") || number(file, 18, 2)? != EM_X86_64 {
            return Err(ModuleError::Foreign);
        }
        let (entry, table) = (number(file, 24, 8)?, number(file, 32, 8)?);
        let count = number(file, 56, 2)?;
        if count != 0 && number(file, 54, 2)? != PROGRAM_HEADER_SIZE {
            return Err(ModuleError::Malformed("ELF header"));
        }
        let headers = slice(file, table, count * PROGRAM_HEADER_SIZE)?
            .chunks(PROGRAM_HEADER_SIZE as usize)
            .map(|header| Header::parse(file, header))
            .collect::<Result<Vec<_>, _>>()?;
        let of_kind = |kind| headers.iter().filter(move |header| header.kind == kind);

        let is_static = of_kind(PT_DYNAMIC).chain(of_kind(PT_INTERP)).count() == 0;
        let notes = Notes::parse(file, of_kind(PT_NOTE))?;
        require(number(file, 16, 2)? == ET_EXEC && is_static, Rule::StaticExecutable, 0)?;

        let (text, rodata, data) = match of_kind(PT_LOAD).collect::<Vec<_>>()[..] {
            [text, rodata] => (text, rodata, None),
            [text, rodata, data] => (text, rodata, Some(data)),
            _ => return Err(broken(Rule::SegmentOrder, 0)),
        };
        let text = text.load(READ_EXECUTE, TEXT_START)?;
        require(text.address == TEXT_START, Rule::SegmentBounds, text.address.into())?;
        let is_padded = text.bytes.len() == (text.end() - TEXT_START) as usize;
        require(is_padded, Rule::TextSize, text.address.into())?;
        let holds_headers = rodata.offset == 0 && slice(rodata.bytes, table, count * PROGRAM_HEADER_SIZE).is_ok();
        let rodata = rodata.load(READ, text.end())?;
        require(holds_headers, Rule::SegmentBounds, rodata.address.into())?;
        let data = data.map(|data| data.load(READ_WRITE, rodata.end())).transpose()?;

        let exports = notes.exports.map(|note| exports(note, &text)).transpose()?;
        Ok(Module {
            text: text.bytes,
            rodata,
            data,
            tls: of_kind(PT_TLS).next().map(Header::tls).transpose()?,
            entry: match entry {
                0 if exports.is_some() => None,
                _ => Some(entry_point(entry, &text)?),
            },
            program_headers: rodata.address + table as u32,
            program_header_count: count as u16,
            exports,
            imports: imports(notes.imports.unwrap_or_default())?,
        })
    }

    /// The end of the module's last page, where the heap may start.
    pub fn end(&self) -> u32 {
        self.data.unwrap_or(self.rodata).end()
    }
}

/// A program header, with the part of the file that it describes.
struct Header<'a> {
    kind: u64,
    flags: u64,
    offset: u64,
    address: u64,
    bytes: &'a [u8],
    size: u64,
    align: u64,
}

impl<'a> Header<'a> {
    fn parse(file: &'a [u8], header: &[u8]) -> Result<Self, ModuleError> {
        let (offset, file_size) = (number(header, 8, 8)?, number(header, 32, 8)?);
        Ok(Header {
            kind: number(header, 0, 4)?,
            flags: number(header, 4, 4)?,
            offset,
            address: number(header, 16, 8)?,
            // A segment of zeros may name any offset.
            bytes: if file_size == 0 { &[] } else { slice(file, offset, file_size)? },
            size: number(header, 40, 8)?,
            align: number(header, 48, 8)?,
        })
    }

    /// The segment, if it has exactly these `flags` and lies at or above `lowest`.
    fn load(&self, flags: u64, lowest: u32) -> Result<Segment<'a>, ModuleError> {
        require(self.flags == flags, Rule::SegmentOrder, self.address)?;
        let fits = self.address >= lowest.into()
            && self.address.saturating_add(self.size) <= IMAGE_LIMIT.into()
            && self.address.is_multiple_of(PAGE_SIZE.into())
            && self.offset.is_multiple_of(PAGE_SIZE.into())
            && self.bytes.len() as u64 <= self.size;
        require(fits, Rule::SegmentBounds, self.address)?;
        Ok(Segment { address: self.address as u32, size: self.size as u32, bytes: self.bytes })
    }

    fn tls(&self) -> Result<Tls<'a>, ModuleError> {
        let align = self.align.max(1);
        let fits = self.bytes.len() as u64 <= self.size && self.size.max(align) <= IMAGE_LIMIT.into();
        if !fits || !align.is_power_of_two() {
            return Err(ModuleError::Malformed("thread-local segment"));
        }
        Ok(Tls { bytes: self.bytes, size: self.size as u32, align: align as u32 })
    }
}

/// The contents of Halite's notes.
#[derive(Default)]
struct Notes<'a> {
    format: Option<&'a [u8]>,
    exports: Option<&'a [u8]>,
    imports: Option<&'a [u8]>,
}

impl<'a> Notes<'a> {
    /// Collects the notes, and checks that the format is ours.
    fn parse<'h>(file: &[u8], segments: impl Iterator<Item = &'h Header<'a>> + Clone) -> Result<Self, ModuleError>
    where
        'a: 'h,
    {
        const MALFORMED: ModuleError = ModuleError::Malformed("notes");
        // Many headers could name the same bytes, which would take quadratic time to read.
        if segments.clone().map(|segment| segment.bytes.len() as u64).sum::<u64>() > file.len() as u64 {
            return Err(MALFORMED);
        }
        let mut notes = Notes::default();
        for segment in segments.filter(|segment| segment.align <= 4) {
            let mut at = 0;
            while at < segment.bytes.len() as u64 {
                let word = |index: u64| number(segment.bytes, at + 4 * index, 4);
                let (name_size, size, kind) = (word(0)?, word(1)?, word(2)? as u32);
                let name = slice(segment.bytes, at + 12, name_size)?;
                at += 12 + name_size.next_multiple_of(4);
                let content = slice(segment.bytes, at, size)?;
                at += size.next_multiple_of(4);
                let note = match kind {
                    _ if name.strip_suffix(&[0]) != Some(NOTE_NAME) => continue,
                    NOTE_FORMAT => &mut notes.format,
                    NOTE_EXPORTS => &mut notes.exports,
                    NOTE_IMPORTS => &mut notes.imports,
                    _ => continue,
                };
                if note.replace(content).is_some() {
                    return Err(MALFORMED);
                }
            }
        }
        let format = notes.format.ok_or(ModuleError::NotSandboxed)?;
        match (number(format, 0, 4)? as u32, number(format, 4, 4)? as u32) {
            (FORMAT_VERSION, TARGET_X86_64) => Ok(notes),
            (FORMAT_VERSION, target) => Err(ModuleError::Target(target)),
            (version, _) => Err(ModuleError::Version(version)),
        }
    }
}

fn exports<'a>(mut note: &'a [u8], text: &Segment) -> Result<Vec<Export<'a>>, ModuleError> {
    let mut exports = Vec::new();
    while !note.is_empty() {
        let address = entry_point(number(note, 0, 4)?, text)?;
        note = &note[4..];
        exports.push(Export { name: take_name(&mut note)?, address });
    }
    Ok(exports)
}

fn imports(mut note: &[u8]) -> Result<Vec<&str>, ModuleError> {
    let mut imports = Vec::new();
    while !note.is_empty() {
        if imports.len() as u32 == (TRAMPOLINE_END - FIRST_IMPORT_SLOT) / BUNDLE_SIZE {
            return Err(ModuleError::Malformed("import list: it outnumbers the trampoline slots"));
        }
        imports.push(take_name(&mut note)?);
    }
    Ok(imports)
}

/// Removes a zero-terminated UTF-8 name from the front of `note`.
fn take_name<'a>(note: &mut &'a [u8]) -> Result<&'a str, ModuleError> {
    let name = core::ffi::CStr::from_bytes_until_nul(note).ok().and_then(|name| name.to_str().ok());
    let name = name.ok_or(ModuleError::Malformed("name of an import or export"))?;
    *note = &note[name.len() + 1..];
    Ok(name)
}

fn entry_point(address: u64, text: &Segment) -> Result<u32, ModuleError> {
    let in_text = (text.address.into()..text.end().into()).contains(&address);
    require(in_text && address.is_multiple_of(BUNDLE_SIZE.into()), Rule::EntryPoint, address)?;
    Ok(address as u32)
}

fn slice(bytes: &[u8], offset: u64, size: u64) -> Result<&[u8], ModuleError> {
    match offset.checked_add(size) {
        Some(end) if end <= bytes.len() as u64 => Ok(&bytes[offset as usize..end as usize]),
        _ => Err(ModuleError::Truncated),
    }
}

/// The little-endian number of `size` bytes at `offset`.
fn number(bytes: &[u8], offset: u64, size: u64) -> Result<u64, ModuleError> {
    let bytes = slice(bytes, offset, size)?.iter().rev();
    Ok(bytes.fold(0, |value, &byte| value * 256 + u64::from(byte)))
}

fn broken(rule: Rule, address: u64) -> ModuleError {
    ModuleError::Layout(Violation { address, rule })
}

fn require(holds: bool, rule: Rule, address: u64) -> Result<(), ModuleError> {
    if holds { Ok(()) } else { Err(broken(rule, address)) }
}
