//! Reads a module file of any target and checks its layout.
//!
//! Every address and size comes from an untrusted file, so each is range-checked before it is
//! narrowed or used.

use crate::elf::{Elf, Header, number};
use crate::layout::*;
use crate::{Job, Rejection, Rule, Target, Verified, Violation};
use alloc::vec::Vec;
use core::fmt;

const ET_EXEC: u64 = 2;
const PT_LOAD: u64 = 1;
const PT_DYNAMIC: u64 = 2;
const PT_INTERP: u64 = 3;
const PT_TLS: u64 = 7;
const READ: u64 = 4;
const READ_EXECUTE: u64 = 5;
const READ_WRITE: u64 = 6;

/// Why a file is not a well-formed module.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ModuleError {
    /// It is not a little-endian ELF file for x86-64 or i386.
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
            Self::Foreign => write!(f, "not an ELF file for x86-64 or i386; {BUILD}"),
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

/// A module whose layout obeys the rules. Its code is still to be checked, by [`Module::verify`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Module<'a> {
    /// The target that it was built for.
    pub target: Target,
    /// The code: a whole number of pages.
    pub text: &'a [u8],
    /// Where that is loaded. It is [`TEXT_START`], unless the writable data lies below.
    pub text_start: u32,
    /// The headers and read-only data, above the text.
    pub rodata: Segment<'a>,
    /// The writable data, above the read-only data. In a program for the default target it may be below the text.
    pub data: Option<Segment<'a>>,
    /// The thread-local template.
    pub tls: Option<Tls<'a>>,
    /// A bundle of the text, or `None` for a library that has nothing to run at start-up.
    pub entry: Option<u32>,
    /// Where the program headers are loaded, for `AT_PHDR`.
    pub program_headers: u32,
    /// How many program headers there are, for `AT_PHNUM`.
    pub program_header_count: u16,
    /// How many bytes from the start of the file hold its program headers and notes.
    pub head_size: u64,
    /// A library's exports, or `None` for a program.
    pub exports: Option<Vec<Export<'a>>>,
    /// The imports, in slot order from [`FIRST_IMPORT_SLOT`] or [`NACL_FIRST_IMPORT_SLOT`]. They
    /// fit in the trampoline area.
    pub imports: Vec<&'a str>,
    /// The text in which a library declares its functions, unchecked. It may be empty.
    pub interface: &'a [u8],
    /// Where signal handlers are to be entered. It is not checked: the runtime masks it.
    pub handler_entry: Option<u32>,
}

impl<'a> Module<'a> {
    /// Reads `file` and checks its layout.
    pub fn parse(file: &'a [u8]) -> Result<Self, ModuleError> {
        let elf = Elf::parse(file)?;
        let (target, of_kind) = (elf.target()?, |kind| elf.of_kind(kind));
        let is_static = of_kind(PT_DYNAMIC).chain(of_kind(PT_INTERP)).count() == 0;
        require(elf.kind == ET_EXEC && is_static, Rule::StaticExecutable, 0)?;

        let (text, rodata, data) = match of_kind(PT_LOAD).collect::<Vec<_>>()[..] {
            [text, rodata] => (text, rodata, None),
            [text, rodata, data] => (text, rodata, Some(data)),
            _ => return Err(broken(Rule::SegmentOrder, 0)),
        };
        let space = Space::of(target);
        let text = space.load(text, READ_EXECUTE, TEXT_START)?;
        let is_raised = text.address != TEXT_START;
        let may_be_raised = target == Target::X86_64 && elf.notes.exports.is_none();
        // Even empty data must start below the text, or the loader would take it for the end of the module.
        let data_end = data.map(|data| data.address.saturating_add(data.size.max(1)));
        let is_above_data = data_end.is_some_and(|end| end <= text.address.into());
        require(!is_raised || (may_be_raised && is_above_data), Rule::SegmentBounds, text.address.into())?;
        let is_padded = text.bytes.len() == (text.end() - text.address) as usize;
        let halts = text.bytes.ends_with(&[HLT; BUNDLE_SIZE as usize][..space.sled as usize]);
        require(is_padded && halts, Rule::TextSize, text.address.into())?;
        let holds_headers = rodata.offset == 0 && elf.table.end <= rodata.bytes.len() as u64;
        let rodata = space.load(rodata, READ, text.end() + space.sled)?;
        require(holds_headers, Rule::SegmentBounds, rodata.address.into())?;
        let lowest = if is_raised { TEXT_START } else { rodata.end() };
        let data = data.map(|data| space.load(data, READ_WRITE, lowest)).transpose()?;

        let exports = elf.notes.exports.map(|note| exports(note, &text)).transpose()?;
        Ok(Module {
            target,
            text: text.bytes,
            text_start: text.address,
            rodata,
            data,
            tls: of_kind(PT_TLS).next().map(tls).transpose()?,
            entry: match elf.entry {
                0 if exports.is_some() => None,
                entry => Some(entry_point(entry, &text)?),
            },
            program_headers: rodata.address + elf.table.start as u32,
            program_header_count: elf.headers.len() as u16,
            head_size: elf.head_size(),
            exports,
            imports: imports(elf.notes.imports.unwrap_or_default(), target)?,
            interface: elf.notes.interface.unwrap_or_default(),
            handler_entry: elf.notes.handler_entry.and_then(|note| note.try_into().ok()).map(u32::from_le_bytes),
        })
    }

    /// The [`Self::target`] of `file`, even if it breaks a layout rule.
    pub fn target_of(file: &[u8]) -> Result<Target, ModuleError> {
        Elf::parse(file)?.target()
    }

    /// Checks the text by its target's rules, in pieces as for [`crate::verify_in_parallel`].
    pub fn verify(&self, jobs: usize, spread: impl FnOnce(&mut [Job<'_>])) -> Result<Verified, Rejection> {
        match self.target {
            Target::X86_64 => crate::verify_at(self.text_start, self.text, crate::Mode::Module, jobs, spread),
            _ => self.target.verify_in_parallel(self.text, jobs, spread),
        }
    }

    /// The end of the module's last page, where the heap may start.
    pub fn end(&self) -> u32 {
        self.data.map_or(0, |data| data.end()).max(self.rodata.end())
    }
}

/// Where a target lets a module's parts lie.
struct Space {
    /// Of each segment, in memory and in the file.
    alignment: u32,
    limit: u32,
    /// How many bytes of `hlt` end the text. As many stay free after it, for Google's loader.
    sled: u32,
}

impl Space {
    fn of(target: Target) -> Self {
        let limit = if target == Target::Nacl32 { NACL32_REGION_SIZE - GUARD_SIZE } else { IMAGE_LIMIT };
        let (alignment, sled) = match target {
            Target::X86_64 => (PAGE_SIZE, 0),
            Target::Nacl64 | Target::Nacl32 => (NACL_SEGMENT_ALIGNMENT, BUNDLE_SIZE),
        };
        Space { alignment, limit, sled }
    }

    /// The segment, if it has exactly these `flags` and lies at or above `lowest`.
    fn load<'a>(&self, header: &Header<'a>, flags: u64, lowest: u32) -> Result<Segment<'a>, ModuleError> {
        let &Header { address, offset, size, bytes, .. } = header;
        require(header.flags == flags, Rule::SegmentOrder, address)?;
        let fits = address >= lowest.into()
            && address.saturating_add(size) <= self.limit.into()
            && address.is_multiple_of(self.alignment.into())
            && offset.is_multiple_of(self.alignment.into())
            && bytes.len() as u64 <= size;
        require(fits, Rule::SegmentBounds, address)?;
        Ok(Segment { address: address as u32, size: size as u32, bytes })
    }
}

fn tls<'a>(header: &Header<'a>) -> Result<Tls<'a>, ModuleError> {
    let (size, align) = (header.size, header.align.max(1));
    let fits = header.bytes.len() as u64 <= size && size.max(align) <= IMAGE_LIMIT.into();
    if !fits || !align.is_power_of_two() {
        return Err(ModuleError::Malformed("thread-local segment"));
    }
    Ok(Tls { bytes: header.bytes, size: size as u32, align: align as u32 })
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

fn imports(mut note: &[u8], target: Target) -> Result<Vec<&str>, ModuleError> {
    let mut imports = Vec::new();
    while !note.is_empty() {
        if imports.len() as u32 == target.slot_count() {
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

fn broken(rule: Rule, address: u64) -> ModuleError {
    ModuleError::Layout(Violation { address, rule })
}

fn require(holds: bool, rule: Rule, address: u64) -> Result<(), ModuleError> {
    if holds { Ok(()) } else { Err(broken(rule, address)) }
}
