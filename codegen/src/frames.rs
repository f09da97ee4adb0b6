//! Writes Cranelift's unwind data as `.eh_frame`, at the offsets of the sandboxed code.
//!
//! All prologues have one shape, so the records are spelled out: `gimli`'s general writer takes longer than guarding
//! a small function.

use cranelift_codegen::isa::TargetIsa;
use cranelift_codegen::isa::unwind::UnwindInst;
use gimli::X86_64;
use gimli::constants::*;
use gimli::leb128::write::Leb128;
use halite_assembler::elf::{Relocation, Section, SymbolId};
use object::elf;

/// The size of a stack slot, and the alignment of a record.
const WORD: usize = 8;
/// The return address and the saved frame pointer.
const LINKAGE_SIZE: u32 = 16;
const RSP: u8 = X86_64::RSP.0 as u8;
const RBP: u8 = X86_64::RBP.0 as u8;
const RETURN_ADDRESS: u8 = X86_64::RA.0 as u8;

/// The entry that starts the section, and that all the others refer to.
#[rustfmt::skip]
const COMMON_ENTRY: [u8; 24] = [
    20, 0, 0, 0, 0, 0, 0, 0,                        // Its length, and the id of a common entry.
    1, b'z', b'R', 0,                               // The version, and the augmentation.
    1, 0x78, RETURN_ADDRESS,                        // Code counts in ones, and data in minus eights.
    1, DW_EH_PE_pcrel.0 | DW_EH_PE_sdata4.0,        // How a function's address is encoded.
    DW_CFA_def_cfa.0, RSP, WORD as u8,              // On entry, the frame holds only
    DW_CFA_offset.0 | RETURN_ADDRESS, 1,            // the return address.
    DW_CFA_nop.0, DW_CFA_nop.0,
];

/// A step of a prologue, and the offset from which it holds.
pub type Rule = (u32, Step);

#[derive(Clone, Copy)]
pub enum Step {
    PushFramePointer,
    SetFramePointer,
    /// A register, by its DWARF number, is `depth` bytes below the caller's stack pointer.
    Save {
        register: u8,
        depth: u32,
    },
}

/// The rules for a prologue. Cranelift converts it too, but only to the offsets that it knows.
pub fn rules(prologue: &[(u32, UnwindInst)], isa: &dyn TargetIsa) -> Vec<Rule> {
    let mut rules = Vec::with_capacity(prologue.len());
    let mut saved_registers = 0;
    for (offset, step) in prologue {
        let step = match *step {
            // `mov %rsp,%rbp` comes next. Cranelift tells of it only after the stack probes, which move `%rsp`.
            UnwindInst::PushFrameRegs { .. } => {
                rules.extend([(*offset, Step::PushFramePointer), (offset + 3, Step::SetFramePointer)]);
                continue;
            }
            UnwindInst::DefineNewFrame { offset_downward_to_clobbers, .. } => {
                saved_registers = LINKAGE_SIZE + offset_downward_to_clobbers;
                continue;
            }
            UnwindInst::SaveReg { clobber_offset, reg } => {
                let register = isa.map_regalloc_reg_to_dwarf(reg.into()).expect("DWARF numbers them all") as u8;
                Step::Save { register, depth: saved_registers - clobber_offset }
            }
            // The others are for functions with no frame pointer, and for other architectures.
            _ => continue,
        };
        rules.push((*offset, step));
    }
    rules
}

/// An `.eh_frame` section that describes nothing yet.
pub fn section() -> Section<'static> {
    Section::named(".eh_frame", elf::SHF_ALLOC, WORD as u64)
}

/// Describes in `frames` the `size` bytes of code that start `offset` bytes past `symbol`.
pub fn add(frames: &mut Section, symbol: SymbolId, offset: u32, size: u32, rules: impl Iterator<Item = Rule>) {
    let data = frames.data.to_mut();
    if data.is_empty() {
        data.reserve(4 * COMMON_ENTRY.len());
        data.extend_from_slice(&COMMON_ENTRY);
    }
    // Its length, its distance from the common entry, its code, and the size of its augmentation.
    let start = data.len();
    data.extend_from_slice([0, start as u32 + 4, 0, size].map(u32::to_le_bytes).as_flattened());
    data.push(0);
    let address = Relocation { offset: start as u64 + 8, kind: elf::R_X86_64_PC32, symbol, addend: offset.into() };
    frames.relocations.push(address);

    let mut reached = 0;
    for (offset, step) in rules {
        advance(data, offset - std::mem::replace(&mut reached, offset));
        match step {
            Step::PushFramePointer => {
                data.extend_from_slice(&[DW_CFA_def_cfa_offset.0, LINKAGE_SIZE as u8]);
                save(data, RBP, LINKAGE_SIZE);
            }
            Step::SetFramePointer => data.extend_from_slice(&[DW_CFA_def_cfa_register.0, RBP]),
            Step::Save { register, depth } => save(data, register, depth),
        }
    }
    data.resize(data.len().next_multiple_of(WORD), DW_CFA_nop.0);
    let length = (data.len() - start - 4) as u32;
    data[start..][..4].copy_from_slice(&length.to_le_bytes());
}

fn advance(data: &mut Vec<u8>, distance: u32) {
    if distance < 64 {
        return data.push(DW_CFA_advance_loc.0 | distance as u8);
    }
    data.push(DW_CFA_advance_loc4.0);
    data.extend(distance.to_le_bytes());
}

fn save(data: &mut Vec<u8>, register: u8, depth: u32) {
    data.push(DW_CFA_offset.0 | register);
    data.extend_from_slice(Leb128::unsigned(u64::from(depth) / WORD as u64).bytes());
}
