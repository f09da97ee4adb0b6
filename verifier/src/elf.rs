//! Reads the ELF header, the program headers and Halite's notes, and nothing else of a file.
//!
//! Every offset and size comes from an untrusted file, so each read is range-checked.

use crate::layout::*;
use crate::{ModuleError, Target};
use alloc::vec::Vec;
use core::ops::Range;

const EM_386: u64 = 3;
const EM_X86_64: u64 = 62;
const PT_NOTE: u64 = 4;

/// A little-endian file: ELF64 for x86-64, or ELF32 for i386.
pub(crate) struct Elf<'a> {
    is_64: bool,
    pub(crate) kind: u64,
    pub(crate) entry: u64,
    /// Where the program headers lie in the file.
    pub(crate) table: Range<u64>,
    pub(crate) headers: Vec<Header<'a>>,
    pub(crate) notes: Notes<'a>,
}

impl<'a> Elf<'a> {
    pub(crate) fn parse(file: &'a [u8]) -> Result<Self, ModuleError> {
        // The two classes differ in the size of a word, and in where a program header has its flags.
        let (word, header_size, flags) = match file.strip_prefix(b"\x7fELF") {
            Some([2, 1, ..]) if number(file, 18, 2)? == EM_X86_64 => (8, 56, 4),
            Some([1, 1, ..]) if number(file, 18, 2)? == EM_386 => (4, 32, 24),
            _ => return Err(ModuleError::Foreign),
        };
        let (kind, entry, table) = (number(file, 16, 2)?, number(file, 24, word)?, number(file, 24 + word, word)?);
        let count = number(file, 32 + 3 * word, 2)?;
        if count != 0 && number(file, 30 + 3 * word, 2)? != header_size {
            return Err(ModuleError::Malformed("ELF header"));
        }
        let entries = slice(file, table, count * header_size)?.chunks(header_size as usize);
        let mut headers = Vec::with_capacity(entries.len());
        for entry in entries {
            headers.push(Header::parse(file, entry, word, flags)?);
        }
        let notes = Notes::parse(file, &headers)?;
        Ok(Elf { is_64: word == 8, kind, entry, table: table..table + count * header_size, headers, notes })
    }

    pub(crate) fn of_kind(&self, kind: u64) -> impl Iterator<Item = &Header<'a>> {
        self.headers.iter().filter(move |header| header.kind == kind)
    }

    /// Where the last of the program headers and notes ends in the file.
    pub(crate) fn head_size(&self) -> u64 {
        let ends = self.of_kind(PT_NOTE).map(|notes| notes.offset + notes.bytes.len() as u64);
        ends.fold(self.table.end, u64::max)
    }

    /// The target that the format note names.
    pub(crate) fn target(&self) -> Result<Target, ModuleError> {
        let format = self.notes.format.ok_or(ModuleError::NotSandboxed)?;
        let target = match (number(format, 0, 4)? as u32, number(format, 4, 4)? as u32) {
            (FORMAT_VERSION, number) => Target::from_number(number).ok_or(ModuleError::Target(number))?,
            (version, _) => return Err(ModuleError::Version(version)),
        };
        if self.is_64 != (target.bitness() == 64) {
            return Err(ModuleError::Malformed("ELF header: its class is not the target's"));
        }
        Ok(target)
    }
}

/// A program header, with the part of the file that it describes.
pub(crate) struct Header<'a> {
    kind: u64,
    pub(crate) flags: u64,
    pub(crate) offset: u64,
    pub(crate) address: u64,
    pub(crate) bytes: &'a [u8],
    pub(crate) size: u64,
    pub(crate) align: u64,
}

impl<'a> Header<'a> {
    fn parse(file: &'a [u8], header: &[u8], word: u64, flags: u64) -> Result<Self, ModuleError> {
        let field = |index: u64| number(header, index * word, word);
        let (offset, file_size) = (field(1)?, field(4)?);
        Ok(Header {
            kind: number(header, 0, 4)?,
            flags: number(header, flags, 4)?,
            offset,
            address: field(2)?,
            // A segment of zeros may name any offset.
            bytes: if file_size == 0 { &[] } else { slice(file, offset, file_size)? },
            size: field(5)?,
            align: number(header, header.len() as u64 - word, word)?,
        })
    }
}

/// The contents of Halite's notes.
#[derive(Default)]
pub(crate) struct Notes<'a> {
    format: Option<&'a [u8]>,
    pub(crate) exports: Option<&'a [u8]>,
    pub(crate) imports: Option<&'a [u8]>,
    pub(crate) interface: Option<&'a [u8]>,
    pub(crate) handler_entry: Option<&'a [u8]>,
}

impl<'a> Notes<'a> {
    fn parse(file: &[u8], headers: &[Header<'a>]) -> Result<Self, ModuleError> {
        const MALFORMED: ModuleError = ModuleError::Malformed("notes");
        let segments = headers.iter().filter(|header| header.kind == PT_NOTE);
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
                    NOTE_INTERFACE => &mut notes.interface,
                    NOTE_HANDLER_ENTRY => &mut notes.handler_entry,
                    _ => continue,
                };
                if note.replace(content).is_some() {
                    return Err(MALFORMED);
                }
            }
        }
        Ok(notes)
    }
}

fn slice(bytes: &[u8], offset: u64, size: u64) -> Result<&[u8], ModuleError> {
    match offset.checked_add(size) {
        Some(end) if end <= bytes.len() as u64 => Ok(&bytes[offset as usize..end as usize]),
        _ => Err(ModuleError::Truncated),
    }
}

/// The little-endian number of `size` bytes at `offset`.
pub(crate) fn number(bytes: &[u8], offset: u64, size: u64) -> Result<u64, ModuleError> {
    let bytes = slice(bytes, offset, size)?.iter().rev();
    Ok(bytes.fold(0, |value, &byte| value * 256 + u64::from(byte)))
}
