//! The guards of the most common instructions, chosen in advance.
//!
//! Nine instructions in ten are copied as they are or behind a mask, or are direct branches. A [`Shortcut`] says which in
//! two bytes, so the rewriter neither keeps such an instruction in decoded form nor works out what is live around it.

use super::branch::counts_in_ecx;
use super::memory::{always_accesses_memory, is_near_stack_pointer};
use super::{fuses, sets_up_frame, takes_prefixes};
use crate::atom::{ADDRESS_SIZE_PREFIX, GS_PREFIX, MAX_INSTRUCTION, Shape, append_first, has_narrow_address, is_plain};
use crate::{Assembler, Cause, Class, Live, Reference, Target};
use iced_x86::{Code, Instruction, Mnemonic, OpKind, Register};
use std::sync::LazyLock;

/// What guarding an instruction comes to, where that does not depend on what is live.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shortcut {
    /// There is none, so it takes [`Assembler::emit`].
    None,
    /// It is dropped, by [`Assembler::emit_dropped`].
    Dropped,
    /// It is a direct jump or call, for [`Assembler::emit_branch`].
    Branch,
    /// Its bytes are copied, by [`Assembler::emit_copied`].
    Copied(Traits),
}

/// What guards and layout need to know of an instruction that is copied.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Traits(u8);

const IS_MASKED: u8 = 1;
const FUSES: u8 = 2;
const IS_EXACT: u8 = 4;
const ACCESSES_STACK: u8 = 8;
const POPS_REGISTER: u8 = 16;
/// These two only describe opcodes.
const ALWAYS_ACCESSES: u8 = 32;
const IS_COPIED: u8 = 64;

impl Shortcut {
    /// The shortcut of an instruction that was decoded from `encoding`, which is empty if it has changed since or has a
    /// symbolic operand.
    #[inline]
    pub fn of(instruction: &Instruction, class: Class, encoding: &[u8], target: Target) -> Self {
        match class {
            _ if target != Target::X86_64 => Self::None,
            Class::Plain | Class::Lea => Traits::of(instruction, class, encoding).map_or(Self::None, Self::Copied),
            Class::Jump | Class::Call if !instruction.has_segment_prefix() && !counts_in_ecx(instruction.code()) => {
                Self::Branch
            }
            Class::Nop => Self::Dropped,
            _ => Self::None,
        }
    }
}

impl Traits {
    /// The operands of successive instructions are as good as random, so this does not branch on them.
    #[inline]
    fn of(instruction: &Instruction, class: Class, encoding: &[u8]) -> Option<Self> {
        static OF_CODES: LazyLock<Vec<u8>> = LazyLock::new(|| Code::values().map(Traits::of_code).collect());
        let (known, base) = (OF_CODES[instruction.code() as usize], instruction.memory_base());
        let has_memory = (0..4).fold(false, |found, operand| found | (instruction.op_kind(operand) == OpKind::Memory));
        let registers = [instruction.op0_register(), instruction.op1_register(), instruction.op2_register()];
        let is_unusual = (known & IS_COPIED == 0)
            | Live::all_of(registers).has(Register::RSP)
            | (base == Register::RIP)
            | ((class == Class::Lea) & (base == Register::RSP))
            | (encoding.len() + 2 > MAX_INSTRUCTION);
        if is_unusual || !is_plain(instruction, encoding) || has_narrow_address(instruction) {
            return None;
        }
        let is_near = is_near_stack_pointer(instruction);
        let is_masked = has_memory & (class != Class::Lea) & !is_near;
        let accesses_stack = has_memory & is_near & (known & ALWAYS_ACCESSES != 0);
        let more = (u8::from(is_masked) * IS_MASKED)
            | (u8::from(accesses_stack) * ACCESSES_STACK)
            | (u8::from(sets_up_frame(encoding)) * IS_EXACT);
        Some(Self(known | more))
    }

    fn of_code(code: Code) -> u8 {
        let mnemonic = code.mnemonic();
        let traits = [
            (mnemonic != Mnemonic::Pop || code == Code::Pop_r64, IS_COPIED),
            (fuses(mnemonic), FUSES),
            (!takes_prefixes(mnemonic), IS_EXACT),
            (matches!(mnemonic, Mnemonic::Push | Mnemonic::Pop), ACCESSES_STACK),
            (code == Code::Pop_r64, POPS_REGISTER),
            (always_accesses_memory(mnemonic), ALWAYS_ACCESSES),
        ];
        traits.into_iter().filter(|&(holds, _)| holds).map(|(_, bit)| bit).sum()
    }

    fn has(self, bit: u8) -> bool {
        self.0 & bit != 0
    }
}

impl Assembler<'_> {
    /// Stands for an instruction of `size` bytes whose shortcut is [`Shortcut::Dropped`].
    #[inline]
    pub fn emit_dropped(&mut self, size: usize) {
        self.growth[Cause::DroppedNops] -= size as i64;
    }

    /// Adds an instruction of `size` bytes whose shortcut is [`Shortcut::Branch`].
    pub fn emit_branch(&mut self, code: Code, size: usize, target: Reference) {
        let (before, is_call) = (self.stream.bytes.len(), code == Code::Call_rel32_64);
        if is_call {
            self.call(target)
        } else {
            self.jump(code, target)
        }
        let cause = if is_call { Cause::NopPadding } else { Cause::JumpSizes };
        self.growth[cause] += (self.stream.bytes.len() - before) as i64 - size as i64;
    }

    /// Adds an instruction whose shortcut is [`Shortcut::Copied`]. It is the first `size` of `bytes`, which are more
    /// because a fixed number is quicker to copy.
    #[inline]
    pub fn emit_copied(&mut self, traits: Traits, bytes: &[u8; 16], size: usize) {
        let mask_size = 2 * usize::from(traits.has(IS_MASKED));
        append_first(&mut self.stream.bytes, &[GS_PREFIX, ADDRESS_SIZE_PREFIX], mask_size);
        append_first(&mut self.stream.bytes, bytes, size);
        self.growth[Cause::MemoryMasks] += mask_size as i64;
        let shape = if traits.has(IS_EXACT) { Shape::Exact } else { Shape::Paddable };
        self.stream.end(shape).fuses = traits.has(FUSES);
        if self.guards.open_probe.is_some() & traits.has(ACCESSES_STACK) {
            self.stack_was_accessed();
        }
        if traits.has(POPS_REGISTER) {
            let number = bytes[size - 1] & 7 | if size > 1 { (bytes[0] & 1) << 3 } else { 0 };
            self.guards.last_pop = Some((Register::RAX + u32::from(number), self.stream.next_atom()));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Op;
    use iced_x86::{Decoder, DecoderOptions};

    /// What is in the assembler once `emit` has followed a step of the stack, whose probe it may make needless.
    fn outcome(emit: impl FnOnce(&mut Assembler)) -> String {
        let mut asm = Assembler::new();
        asm.emit(Instruction::with2(Code::Sub_rm64_imm8, Register::RSP, 8).unwrap()).unwrap();
        emit(&mut asm);
        format!("{:?}", (&asm.stream.bytes, &asm.stream.atoms, asm.guards.last_pop, &asm.growth))
    }

    #[test]
    fn a_copy_is_what_the_full_guards_make() {
        let mut compared = 0;
        let starts: [&[u8]; 10] = [
            &[],
            &[0x41],
            &[0x4c],
            &[0x0f],
            &[0x65],
            &[0x67],
            &[0x66, 0x0f],
            &[0xf3, 0x0f],
            &[0xc5, 0xfd],
            &[0x62, 0xf1, 0x7c, 0x48],
        ];
        let operands =
            [[0x00, 0], [0x04, 0x25], [0x05, 0], [0x44, 0x24], [0xa4, 0x24], [0x7c, 0x0c], [0xc4, 0], [0xe5, 0]];
        for (start, opcode) in starts.into_iter().flat_map(|start| (0..=u8::MAX).map(move |opcode| (start, opcode))) {
            for operands in operands {
                let bytes = [start, &[opcode], &operands, &[0x4b; 16]].concat();
                let instruction = Decoder::new(64, &bytes, DecoderOptions::NONE).decode();
                let (class, encoding) = (Class::of(instruction.code()), &bytes[..instruction.len()]);
                if let Shortcut::Copied(traits) = Shortcut::of(&instruction, class, encoding, Target::X86_64) {
                    assert_eq!(
                        outcome(|asm| asm.emit_copied(traits, bytes.first_chunk().unwrap(), encoding.len())),
                        outcome(|asm| asm.emit(Op { encoding, ..instruction.into() }).unwrap()),
                        "{encoding:02x?}"
                    );
                    compared += 1;
                }
            }
        }
        assert!(compared > 4000, "{compared}");
    }
}
