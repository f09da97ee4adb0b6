//! Places one sandboxed object at addresses of a running sandbox, and relocates it in memory.

use crate::batch::HANDLER_SECTION;
use crate::{Error, Result};
use halite_assembler::elf::{Home, Object, Relocation, Section, SectionId, SymbolId};
use halite_assembler::{ORIGINAL_END, ORIGINAL_SECTION, ORIGINAL_START, R_HALITE_ORIGIN};
use halite_assembler::{TRANSLATION, TRANSLATION_SECTION, TRAP_SECTION};
use halite_verifier::layout::{BUNDLE_SIZE, HLT, IMAGE_LIMIT};
use object::elf;

/// What sections are for, which decides where they go.
#[derive(Clone, PartialEq, Eq)]
pub enum Role {
    Code,
    Constants,
    /// The rewriter's copies of code, and the tables that translate addresses in those.
    Originals,
    Translations,
    Data,
    Zeros,
    Handlers,
    Frames,
    Traps,
    /// The DWARF section of this name.
    Debug(Box<[u8]>),
}

/// The sections of one role, end to end.
pub struct Output {
    pub role: Role,
    /// Zero if it is not in the sandbox.
    pub address: u64,
    pub size: u64,
    pub align: u64,
    /// Empty until it is relocated, and for [`Role::Zeros`].
    pub bytes: Vec<u8>,
}

/// Where the sections of an object go.
pub struct Layout {
    /// The first is the code.
    pub outputs: Vec<Output>,
    /// For each section that is kept, its output and its offset there.
    places: Vec<Option<(usize, u64)>>,
}

impl Layout {
    /// Lays `object` out, with its code from `start` on. The other outputs have no addresses yet.
    pub fn new(object: &mut Object, start: u64) -> Result<Self> {
        make_implied_sections(object);
        let new = |role, address| Output { role, address, size: 0, align: 1, bytes: Vec::new() };
        let (mut outputs, mut places) = (Vec::with_capacity(4), Vec::with_capacity(object.sections.len()));
        outputs.push(new(Role::Code, start));
        for section in &object.sections {
            let Some(role) = role_of(section)? else {
                places.push(None);
                continue;
            };
            let index = outputs.iter().position(|output| output.role == role).unwrap_or(outputs.len());
            let align = section.align.max(if role == Role::Code { BUNDLE_SIZE.into() } else { 1 });
            if !align.is_power_of_two() || section.size().max(align) >= IMAGE_LIMIT.into() {
                return Err(refusal(
                    section,
                    "needs a size under 2 GiB, and an alignment that is a power of two under that",
                ));
            } else if index == outputs.len() {
                outputs.push(new(role, 0));
            }
            let output = &mut outputs[index];
            let offset = (output.address + output.size).next_multiple_of(align) - output.address;
            (output.size, output.align) = (offset + section.size(), output.align.max(align));
            places.push(Some((index, offset)));
        }
        // A list of unwind records ends with a zero length.
        outputs.iter_mut().filter(|output| output.role == Role::Frames).for_each(|frames| frames.size += 4);
        Ok(Self { outputs, places })
    }

    pub fn output(&self, role: &Role) -> Option<&Output> {
        self.outputs.iter().find(|output| output.role == *role)
    }

    /// The address of a section, or zero if it is dropped.
    fn section_address(&self, section: SectionId) -> u64 {
        self.places[section.0 as usize].map_or(0, |(index, offset)| self.outputs[index].address + offset)
    }

    /// The address of a symbol that the object or the layout defines, and otherwise zero.
    pub fn address(&self, object: &Object, symbol: SymbolId) -> u64 {
        let bounds = |role| self.output(&role).map_or((0, 0), |output| (output.address, output.address + output.size));
        let symbol = &object[symbol];
        match symbol.home {
            Home::Section(section) => self.section_address(section).wrapping_add(symbol.value),
            Home::Absolute => symbol.value,
            _ if *symbol.name == *ORIGINAL_START.as_bytes() => bounds(Role::Originals).0,
            _ if *symbol.name == *ORIGINAL_END.as_bytes() => bounds(Role::Originals).1,
            // A guest's addresses wrap at 32 bits.
            _ if *symbol.name == *TRANSLATION.as_bytes() => {
                bounds(Role::Translations).0.wrapping_sub(4 * bounds(Role::Originals).0) as i32 as u64
            }
            _ => 0,
        }
    }

    /// Fills the outputs, given the address that each symbol stands for.
    pub fn relocate(&mut self, object: &Object, addresses: &[u64]) -> Result<()> {
        for output in self.outputs.iter_mut().filter(|output| output.role != Role::Zeros) {
            output.bytes = vec![if output.role == Role::Code { HLT } else { 0 }; output.size as usize];
        }
        for (section, place) in object.sections.iter().zip(&self.places) {
            let Some((index, offset)) = place.filter(|_| section.kind != elf::SHT_NOBITS) else { continue };
            let output = &mut self.outputs[index];
            let bytes = &mut output.bytes[offset as usize..][..section.data.len()];
            bytes.copy_from_slice(&section.data);
            for relocation in &section.relocations {
                let target = addresses[relocation.symbol.0 as usize].wrapping_add_signed(relocation.addend);
                let field = bytes.get_mut(relocation.offset as usize..).unwrap_or_default();
                let place = (output.address + offset).wrapping_add(relocation.offset);
                let name = || String::from_utf8_lossy(&object[relocation.symbol].name);
                apply(relocation.kind, target, place, field).map_err(|problem| Error::definition(&name(), problem))?;
            }
        }
        Ok(())
    }
}

/// Whether [`Layout::address`] defines a symbol of this name.
pub fn defines(name: &str) -> bool {
    [ORIGINAL_START, ORIGINAL_END, TRANSLATION].contains(&name)
}

fn refusal(section: &Section, problem: &str) -> Error {
    Error::definition(&String::from_utf8_lossy(&section.name), problem)
}

/// There is none if the section is dropped.
fn role_of(section: &Section) -> Result<Option<Role>> {
    let name = &*section.name;
    let has_constructors = [&b".init"[..], b".preinit_array", b".ctors"].iter().any(|start| name.starts_with(start));
    Ok(Some(match section.kind {
        elf::SHT_NULL | elf::SHT_NOTE => return Ok(None),
        _ if section.has(elf::SHF_TLS) => return Err(refusal(section, THREAD_LOCAL)),
        _ if has_constructors && section.is_loaded() => {
            return Err(refusal(section, "holds constructors, which a JIT does not run; call them yourself"));
        }
        elf::SHT_NOBITS => return Ok(section.is_loaded().then_some(Role::Zeros)),
        _ if section.is_code() => Role::Code,
        _ if name == b".eh_frame" => Role::Frames,
        _ if name == TRAP_SECTION.as_bytes() => Role::Traps,
        _ if name == HANDLER_SECTION.as_bytes() => Role::Handlers,
        _ if name.starts_with(b".debug_") => Role::Debug(name.into()),
        _ if !section.is_loaded() => return Ok(None),
        _ if name.starts_with(ORIGINAL_SECTION.as_bytes()) => Role::Originals,
        _ if name.starts_with(TRANSLATION_SECTION.as_bytes()) => Role::Translations,
        _ if section.has(elf::SHF_WRITE) => Role::Data,
        _ => Role::Constants,
    }))
}

pub const THREAD_LOCAL: &str = "is thread-local, which a JIT cannot add; keep such data in its library";

/// Gives each common symbol a section, and each reference to the global offset table a word of its own.
fn make_implied_sections(object: &mut Object) {
    for index in 0..object.symbols.len() {
        let symbol = &object.symbols[index];
        if symbol.home == Home::Common {
            let empty = Section::named(".bss", elf::SHF_ALLOC | elf::SHF_WRITE, symbol.value);
            let section = object.add_section(Section { kind: elf::SHT_NOBITS, zeroed: symbol.size, ..empty });
            (object.symbols[index].home, object.symbols[index].value) = (Home::Section(section), 0);
        }
    }
    for section in 0..object.sections.len() {
        for index in 0..object.sections[section].relocations.len() {
            let old = object.sections[section].relocations[index];
            if let elf::R_X86_64_GOTPCREL | elf::R_X86_64_GOTPCRELX | elf::R_X86_64_REX_GOTPCRELX = old.kind {
                let relocations = vec![Relocation { offset: 0, kind: elf::R_X86_64_64, addend: 0, ..old }];
                let word =
                    Section { data: vec![0; 8].into(), relocations, ..Section::named(".got", elf::SHF_ALLOC, 8) };
                let word = object.add_section(word);
                let symbol = object.section_symbol(word);
                object.sections[section].relocations[index] = Relocation { kind: elf::R_X86_64_PC32, symbol, ..old };
            }
        }
    }
}

/// Makes the field that starts `bytes`, at the address `place`, refer to `target`. The error says what is wrong with that.
fn apply(kind: u32, target: u64, place: u64, bytes: &mut [u8]) -> Result<(), String> {
    let is_signed = |value: u64| value as i32 as u64 == value;
    let distance = target.wrapping_sub(place);
    let (value, size, fits) = match kind {
        elf::R_X86_64_NONE => return Ok(()),
        elf::R_X86_64_64 => (target, 8, true),
        elf::R_X86_64_PC64 => (distance, 8, true),
        elf::R_X86_64_32 => (target, 4, target <= u32::MAX.into()),
        elf::R_X86_64_32S => (target, 4, is_signed(target)),
        elf::R_X86_64_PC32 | elf::R_X86_64_PLT32 => (distance, 4, is_signed(distance)),
        R_HALITE_ORIGIN => {
            let old = bytes.first_chunk().copied().map_or(0, u32::from_le_bytes);
            (u64::from(old).wrapping_sub(distance), 4, true)
        }
        elf::R_X86_64_TPOFF32 | elf::R_X86_64_GOTTPOFF | elf::R_X86_64_DTPOFF32 => return Err(THREAD_LOCAL.to_owned()),
        _ => return Err(format!("is referred to by relocation type {kind}, which a JIT cannot serve")),
    };
    let field = bytes.get_mut(..size).ok_or("is referred to from outside a section; rebuild the object")?;
    field.copy_from_slice(&value.to_le_bytes()[..size]);
    fits.then_some(()).ok_or_else(|| format!("is out of reach, at {target:#x}; put it below 2 GiB"))
}
