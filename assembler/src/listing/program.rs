//! Reads code, symbols and relocations, and names places in a way that survives relinking.

use super::Error;
use crate::Target;
use crate::elf::NOTE_SECTION;
use halite_verifier::layout::*;
use object::{
    File, Object, ObjectKind, ObjectSection, ObjectSegment, ObjectSymbol, Relocation, RelocationFlags, RelocationKind,
    RelocationTarget, SectionFlags, SectionKind, SegmentFlags, SymbolKind, elf,
};

/// Code with its symbols: a module, a sandboxed object or bare bytes.
pub struct Program<'a> {
    pub(super) code: Vec<Code<'a>>,
    /// 64, or 32 for `nacl32`.
    pub(super) bitness: u32,
    /// By space and address. The best of several aliases comes last.
    symbols: Vec<Symbol>,
    file: Option<File<'a>>,
}

/// A module's text or an object's code section.
pub(super) struct Code<'a> {
    pub name: String,
    /// Each section of an object counts addresses from zero, so each is a space. A module has one.
    pub space: usize,
    pub address: u64,
    pub bytes: &'a [u8],
    /// In order of offset.
    pub relocations: Vec<(u64, Relocation)>,
}

pub(super) struct Symbol {
    space: usize,
    pub address: u64,
    pub size: u64,
    pub name: String,
    is_code: bool,
}

const LINKED: usize = 0;

impl<'a> Program<'a> {
    /// Bare 32- or 64-bit code, as if loaded where a module's text is.
    pub fn raw(bytes: &'a [u8], is_64: bool) -> Self {
        let code = vec![Code::text(TEXT_START.into(), bytes)];
        Program { code, bitness: if is_64 { 64 } else { 32 }, symbols: Vec::new(), file: None }
    }

    /// Reads a module or a sandboxed object.
    pub fn parse(bytes: &'a [u8]) -> Result<Self, Error> {
        let file = File::parse(bytes)?;
        let is_object = file.kind() == ObjectKind::Relocatable;
        let code = if is_object { code_sections(&file)? } else { text(&file)? };

        let mut symbols = Vec::new();
        for symbol in file.symbols() {
            let (Some(section), Ok(name)) = (symbol.section_index(), symbol.name()) else {
                continue;
            };
            // Compilers number their local labels through the whole file.
            let is_anonymous = name.is_empty() || name.starts_with(".L");
            if is_anonymous || symbol.kind() == SymbolKind::Tls && !is_object {
                continue;
            }
            let entry = Symbol {
                space: if is_object { section.0 } else { LINKED },
                address: symbol.address(),
                size: symbol.size(),
                name: printable(name),
                is_code: file.section_by_index(section)?.kind() == SectionKind::Text,
            };
            let merit = (symbol.size() != 0, symbol.is_global(), std::cmp::Reverse((name.len(), name)));
            symbols.push((entry, merit));
        }
        symbols.sort_by_key(|(symbol, merit)| (symbol.space, symbol.address, *merit));
        let symbols = symbols.into_iter().map(|(symbol, _)| symbol).collect();
        // A `nacl32` object is an ELF64 file. The target is the last word of its note.
        let note = file.section_by_name(NOTE_SECTION).filter(|_| is_object).map(|note| note.data()).transpose()?;
        let is_32 = !file.is_64() || note.is_some_and(|note| note.ends_with(&Target::Nacl32.number().to_le_bytes()));
        Ok(Program { code, bitness: if is_32 { 32 } else { 64 }, symbols, file: Some(file) })
    }

    /// The symbol at or around `address` of a module, as `name` or `name+0x10`.
    pub fn symbol(&self, address: u64) -> Option<String> {
        let is_mapped = self.code.iter().any(|code| code.range().contains(&address));
        self.symbol_in(LINKED, address).filter(|_| is_mapped)
    }

    pub(super) fn symbols_in(&self, code: &Code) -> &[Symbol] {
        let position = |address| self.symbols.partition_point(|s| (s.space, s.address) < (code.space, address));
        &self.symbols[position(code.address)..position(code.range().end)]
    }

    fn symbol_in(&self, space: usize, address: u64) -> Option<String> {
        let after = self.symbols.partition_point(|symbol| (symbol.space, symbol.address) <= (space, address));
        let symbol = self.symbols[..after].last().filter(|symbol| symbol.space == space)?;
        let offset = address - symbol.address;
        let in_text = space != LINKED || self.code.iter().any(|code| code.range().contains(&address));
        (offset < symbol.size || symbol.is_code && in_text).then(|| with_offset(&symbol.name, offset as i64))
    }

    /// A name for a place that `code` refers to without a relocation.
    pub(super) fn name(&self, code: &Code, address: u64) -> Option<String> {
        let nameless = || match code.space {
            LINKED => runtime_name(address).or_else(|| self.loaded_section(address)),
            _ => Some(with_offset(&code.name, address as i64)),
        };
        self.symbol_in(code.space, address).or_else(nameless)
    }

    /// The section around a module's unnamed data. The offset is left out because it is not stable.
    fn loaded_section(&self, address: u64) -> Option<String> {
        let section = self.file.as_ref()?.sections().find(|section| {
            let is_loaded = matches!(section.flags(), SectionFlags::Elf { sh_flags }
                if sh_flags as u32 & (elf::SHF_ALLOC | elf::SHF_TLS | elf::SHF_EXECINSTR) == elf::SHF_ALLOC);
            is_loaded && address.wrapping_sub(section.address()) < section.size()
        })?;
        Some(format!("<{}>", printable(section.name().ok()?)))
    }

    /// What a relocation refers to. `field` is its value in the code, and `to_end` its distance
    /// from the end of the instruction.
    pub(super) fn target(&self, relocation: &Relocation, field: i32, to_end: usize) -> Option<String> {
        let file = self.file.as_ref()?;
        let (suffix, is_relative) = match relocation.flags() {
            RelocationFlags::Elf { r_type } if file.is_64() => modifier(r_type),
            _ => ("", matches!(relocation.kind(), RelocationKind::Relative | RelocationKind::PltRelative)),
        };
        let addend = if relocation.has_implicit_addend() { field.into() } else { relocation.addend() };
        let addend = addend.wrapping_add(if is_relative { to_end as i64 } else { 0 });
        let absolute = |address: u64| runtime_name(address).unwrap_or_else(|| format!("{address:#x}"));
        let RelocationTarget::Symbol(index) = relocation.target() else {
            return Some(absolute(addend as u64));
        };
        let symbol = file.symbol_by_index(index).ok()?;
        let (name, address) = (symbol.name().ok()?, symbol.address().wrapping_add_signed(addend));
        let name = match symbol.section_index() {
            Some(section) if name.is_empty() || name.starts_with(".L") => {
                self.symbol_in(section.0, address).or_else(|| constant(file, section, address))?
            }
            None if symbol.section() == object::SymbolSection::Absolute => absolute(address),
            _ => with_offset(&printable(name), addend),
        };
        Some(name + suffix)
    }
}

impl<'a> Code<'a> {
    fn text(address: u64, bytes: &'a [u8]) -> Self {
        Code { name: ".text".into(), space: LINKED, address, bytes, relocations: Vec::new() }
    }
}

fn text<'a>(file: &File<'a>) -> Result<Vec<Code<'a>>, Error> {
    let is_code = |flags| matches!(flags, SegmentFlags::Elf { p_flags } if p_flags & elf::PF_X != 0);
    let text = file.segments().find(|segment| is_code(segment.flags())).ok_or(Error::NotSandboxed)?;
    Ok(vec![Code::text(text.address(), text.data()?)])
}

fn code_sections<'a>(file: &File<'a>) -> Result<Vec<Code<'a>>, Error> {
    file.section_by_name(NOTE_SECTION).ok_or(Error::NotSandboxed)?;
    let sections = file.sections().filter(|section| section.kind() == SectionKind::Text);
    sections
        .map(|section| {
            let mut relocations: Vec<_> = section.relocations().collect();
            relocations.sort_by_key(|&(offset, _)| offset);
            let (name, bytes) = (printable(&String::from_utf8_lossy(section.name_bytes()?)), section.data()?);
            Ok(Code { name, space: section.index().0, address: 0, bytes, relocations })
        })
        .collect()
}

/// Unnamed data in an object: the string itself, or else its section.
fn constant(file: &File, section: object::SectionIndex, offset: u64) -> Option<String> {
    const LONGEST: usize = 24;
    let section = file.section_by_index(section).ok()?;
    let bytes = section.data().ok().and_then(|bytes| bytes.get(offset as usize..));
    Some(match bytes.filter(|_| section.kind() == SectionKind::ReadOnlyString) {
        Some(bytes) => {
            let length = bytes.iter().take(LONGEST).take_while(|&&byte| byte != 0).count();
            let more = if bytes.get(length).is_some_and(|&byte| byte != 0) { "..." } else { "" };
            format!("\"{}\"{more}", bytes[..length].escape_ascii())
        }
        None => format!("<{}>", printable(section.name().ok()?)),
    })
}

/// The assembler's suffix for an x86-64 relocation, and whether it counts from the field.
fn modifier(kind: u32) -> (&'static str, bool) {
    match kind {
        elf::R_X86_64_PC8 | elf::R_X86_64_PC32 | elf::R_X86_64_PLT32 => ("", true),
        elf::R_X86_64_GOTPCREL | elf::R_X86_64_GOTPCRELX | elf::R_X86_64_REX_GOTPCRELX => ("@gotpcrel", true),
        elf::R_X86_64_GOTTPOFF => ("@gottpoff", true),
        elf::R_X86_64_TPOFF32 | elf::R_X86_64_TPOFF64 => ("@tpoff", false),
        elf::R_X86_64_DTPOFF32 | elf::R_X86_64_DTPOFF64 => ("@dtpoff", false),
        elf::R_X86_64_GOT32 | elf::R_X86_64_GOT64 => ("@got", false),
        elf::R_X86_64_GOTOFF64 | elf::R_X86_64_PLTOFF64 => ("@gotoff", false),
        elf::R_X86_64_GOTPC32 => ("", true),
        _ => ("", false),
    }
}

/// The name of a word or slot that the runtime provides.
fn runtime_name(address: u64) -> Option<String> {
    let address = u32::try_from(address).ok()?;
    let is_slot = address.is_multiple_of(BUNDLE_SIZE);
    Some(match address {
        BASE_WORD => "base".into(),
        SYSCALL_SLOT => "<syscall>".into(),
        CPUID_SLOT => "<cpuid>".into(),
        READY_SLOT => "<ready>".into(),
        FIRST_IMPORT_SLOT..TRAMPOLINE_END if is_slot => {
            format!("<import {}>", (address - FIRST_IMPORT_SLOT) / BUNDLE_SIZE)
        }
        _ => return None,
    })
}

fn with_offset(name: &str, offset: i64) -> String {
    match offset {
        0 => name.into(),
        1.. => format!("{name}+{offset:#x}"),
        _ => format!("{name}-{:#x}", offset.unsigned_abs()),
    }
}

/// `name`, with anything that could steer a terminal escaped.
pub(super) fn printable(name: &str) -> String {
    name.escape_debug().to_string()
}
