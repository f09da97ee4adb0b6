//! Makes an i386 object look like an x86-64 one that is not position-independent, so that the later phases need not care.
//!
//! A module is linked statically, so the GOT can be taken to lie at address zero. The code that finds it then loads zero,
//! an offset from it is an address, and each of its slots is a word of read-only data in the object itself.

use super::text::beside;
use crate::error::Error;
use halite_assembler::elf::{Home, Object, Relocation, Section, SectionId, SymbolId};
use object::elf;
use rustc_hash::FxHashMap;

/// Marks `symbol@GOTOFF` in a `lea` or a table. Adding the GOT to it looks like a sum, but only takes an address.
pub const ADDRESS_FROM_GOT: u32 = elf::R_X86_64_32S;

const LEA: u8 = 0x8d;
const CALL: u8 = 0xe8;
const PUSH_IMMEDIATE: u8 = 0x68;
const MOVE_IMMEDIATE: u8 = 0xb8;

pub fn convert(object: &mut Object) -> Result<(), Error> {
    let mut slots = Slots::default();
    for id in (0..object.sections.len() as u32).map(SectionId) {
        let mut relocations = std::mem::take(&mut object[id].relocations);
        for relocation in relocations.iter_mut().filter(|relocation| relocation.kind != elf::R_386_NONE) {
            let field = object[id].data[relocation.offset as usize..].first_chunk();
            relocation.addend = field.map_or(0, |bytes| i32::from_le_bytes(*bytes)).into();
            if field.is_none() {
                return Err(Error::damaged("a relocation lies outside its section"));
            }
        }
        zero_got_pointers(object, id, &mut relocations)?;
        for relocation in &mut relocations {
            relocation.kind = match relocation.kind {
                elf::R_386_NONE => elf::R_X86_64_NONE,
                elf::R_386_GOTOFF
                    if object[id].is_code()
                        && matches!(object[id].data[..relocation.offset as usize], [.., LEA, _]) =>
                {
                    ADDRESS_FROM_GOT
                }
                elf::R_386_GOTOFF if !object[id].is_code() => ADDRESS_FROM_GOT,
                elf::R_386_32 | elf::R_386_GOTOFF => elf::R_X86_64_32,
                elf::R_386_PC32 | elf::R_386_PLT32 if thunk_register(object, relocation).is_none() => {
                    elf::R_X86_64_PC32
                }
                elf::R_386_PC32 | elf::R_386_PLT32 => return Err(refuse(object, id, relocation, OTHER_USE_OF_PC)),
                elf::R_386_GOT32 | elf::R_386_GOT32X => {
                    slots.redirect(object, id, relocation);
                    elf::R_X86_64_32
                }
                _ => {
                    return Err(refuse(
                        object,
                        id,
                        relocation,
                        "nacl32 has no thread-local variables and no 8- or 16-bit addresses; use pthread_getspecific, or 32 bits",
                    ));
                }
            };
        }
        object[id].relocations = relocations;
    }
    let got = object.each_symbol().find(|(_, symbol)| *symbol.name == *b"_GLOBAL_OFFSET_TABLE_").map(|(id, _)| id);
    got.into_iter().for_each(|id| object[id].home = Home::Removed);
    Ok(())
}

const OTHER_USE_OF_PC: &str =
    "it finds its own address, but not by `call get_pc_thunk` and `$_GLOBAL_OFFSET_TABLE_`; build without -fPIC";

fn refuse(object: &Object, id: SectionId, relocation: &Relocation, reason: &str) -> Error {
    Error::Refused {
        place: format!("{}+{:#x}", object[id].name.escape_ascii(), relocation.offset),
        reason: reason.into(),
    }
}

/// Code finds the GOT with a call, whose return address it adds a relocated distance to. This makes both zero.
fn zero_got_pointers(object: &mut Object, id: SectionId, relocations: &mut Vec<Relocation>) -> Result<(), Error> {
    let mut calls = Vec::new();
    for distance in relocations.iter().filter(|relocation| relocation.kind == elf::R_386_GOTPC) {
        let call = (distance.offset as i64 - distance.addend - 5) as usize;
        let target = relocations.binary_search_by_key(&(call as u64).wrapping_add(1), |relocation| relocation.offset);
        let opcode = match (object[id].data.get(call..).and_then(<[u8]>::first_chunk), target) {
            (Some([CALL, 0, 0, 0, 0]), Err(_)) => Some(PUSH_IMMEDIATE),
            (Some([CALL, ..]), Ok(index)) => {
                thunk_register(object, &relocations[index]).map(|number| MOVE_IMMEDIATE + number)
            }
            (Some(&[CALL, a, b, c, d]), Err(_)) => {
                let thunk = (call + 5).wrapping_add_signed(i32::from_le_bytes([a, b, c, d]) as isize);
                object[id].data.get(thunk..).and_then(register_of_thunk).map(|number| MOVE_IMMEDIATE + number)
            }
            _ => None,
        };
        calls.push((
            call,
            opcode.ok_or_else(|| refuse(object, id, distance, OTHER_USE_OF_PC))?,
            distance.offset as usize,
        ));
    }
    calls.sort_unstable();
    for &(call, opcode, distance) in &calls {
        let code = object[id].data.to_mut();
        code[call..][..5].copy_from_slice(&[opcode, 0, 0, 0, 0]);
        code[distance..][..4].fill(0);
    }
    relocations.retain(|relocation| {
        let is_call = calls.binary_search_by_key(&relocation.offset, |&(call, ..)| call as u64 + 1).is_ok();
        relocation.kind != elf::R_386_GOTPC && !is_call
    });
    Ok(())
}

/// The number of the register in which the target of a call returns the address after the call, if that is all it does.
fn thunk_register(object: &Object, call: &Relocation) -> Option<u8> {
    let symbol = &object[call.symbol];
    let Home::Section(section) = symbol.home else { return None };
    let is_named_so = symbol.name.windows(12).any(|part| part == b"get_pc_thunk");
    register_of_thunk(object[section].data.get(symbol.value as usize..).filter(|_| is_named_so)?)
}

/// A thunk is `mov (%esp),%eX; ret`.
fn register_of_thunk(code: &[u8]) -> Option<u8> {
    match *code {
        [0x8b, modrm, 0x24, 0xc3, ..] if modrm & 0xc7 == 0x04 => Some(modrm >> 3),
        _ => None,
    }
}

/// The words that stand in for GOT slots: a section of them for each section that uses some, so that both are dropped together.
#[derive(Default)]
struct Slots {
    sections: FxHashMap<SectionId, SectionId>,
    offsets: FxHashMap<(SectionId, SymbolId), u64>,
}

impl Slots {
    fn redirect(&mut self, object: &mut Object, user: SectionId, relocation: &mut Relocation) {
        let section = *self
            .sections
            .entry(user)
            .or_insert_with(|| object.add_section(Section { align: 4, ..beside(object, user, ".rodata.got") }));
        let offset = *self.offsets.entry((section, relocation.symbol)).or_insert_with(|| {
            let offset = object[section].data.len() as u64;
            object[section].data.to_mut().extend([0; 4]);
            object[section].relocations.push(Relocation { offset, kind: elf::R_X86_64_32, addend: 0, ..*relocation });
            offset
        });
        (relocation.symbol, relocation.addend) = (object.section_symbol(section), relocation.addend + offset as i64);
    }
}
