//! An instruction in full. A program has too many to keep so, and few are looked at closely, so those are decoded again.

use super::instruction::{Lifted, LinkId};
use crate::read::{Address, Text};
use halite_assembler::{Class, Target};
use iced_x86::{Code, Decoder, DecoderOptions, Instruction, Mnemonic, Register};
use rustc_hash::FxHashMap;

#[derive(Clone, Copy)]
pub struct Decoded {
    pub lifted: Lifted,
    /// The instruction, with its address as its IP.
    pub instruction: Instruction,
    /// Whether that differs from the original bytes.
    pub changed: bool,
}

impl std::ops::Deref for Decoded {
    type Target = Lifted;
    fn deref(&self) -> &Lifted {
        &self.lifted
    }
}

impl std::ops::DerefMut for Decoded {
    fn deref_mut(&mut self) -> &mut Lifted {
        &mut self.lifted
    }
}

/// The instructions of an object that differ from their original bytes.
#[derive(Default)]
pub struct Changes(FxHashMap<Address, Instruction>);

impl Changes {
    #[inline]
    pub fn note(&mut self, decoded: &Decoded) {
        if decoded.changed {
            self.0.insert(decoded.start(), decoded.instruction);
        }
    }

    /// All of an instruction of `text`.
    #[inline]
    pub fn decode(&self, text: &Text, target: Target, lifted: &Lifted) -> Decoded {
        let mut decoded = Decoded { lifted: *lifted, ..Decoded::blank() };
        match self.0.get(&lifted.start()) {
            Some(&instruction) => (decoded.instruction, decoded.changed) = (instruction, true),
            None => {
                let bytes = &text.bytes[lifted.start() as usize..];
                Decoder::with_ip(target.bitness(), bytes, lifted.start().into(), DecoderOptions::NONE)
                    .decode_out(&mut decoded.instruction);
            }
        }
        decoded
    }
}

impl Decoded {
    pub fn blank() -> Self {
        Self { lifted: Lifted::BLANK, instruction: Instruction::new(), changed: false }
    }

    /// The register and the constant whose sum it puts in its first operand, if it does just that.
    pub fn copies_pointer(&self) -> Option<(Register, i32)> {
        let instruction = &self.instruction;
        let (to, from) = (instruction.op0_register(), instruction.op1_register());
        let constant =
            || (from == Register::None && self.immediate.is_none()).then(|| instruction.try_immediate(1).ok())?;
        let (source, offset) = match instruction.mnemonic() {
            _ if !to.is_gpr64() && !to.is_gpr32() => return None,
            Mnemonic::Mov if from.is_gpr() => (from, 0),
            Mnemonic::Lea if instruction.memory_index() == Register::None && self.address.is_none() => {
                (instruction.memory_base(), instruction.memory_displacement32() as i32)
            }
            Mnemonic::Add => (to, constant()? as i32),
            Mnemonic::Sub => (to, (constant()? as i32).wrapping_neg()),
            _ => return None,
        };
        Some((source.full_register(), offset))
    }

    /// The constant that it adds to `%rsp`, given that it writes that register.
    pub fn stack_change(&self) -> Option<i32> {
        let is_target = self.instruction.op0_register().full_register() == Register::RSP;
        match self.instruction.stack_pointer_increment() {
            0 => self.copies_pointer().filter(|&(source, _)| source == Register::RSP).map(|(_, offset)| offset),
            _ if is_target && self.instruction.mnemonic() == Mnemonic::Pop => None,
            change => Some(change),
        }
    }

    pub fn change(&mut self, code: Code) {
        self.instruction.set_code(code);
        (self.lifted.code, self.lifted.class, self.changed) = (code, Class::of(code), true);
    }

    /// Replaces the instruction, keeping its place.
    pub fn replace(&mut self, mut instruction: Instruction) {
        instruction.set_len(self.instruction.len());
        instruction.set_next_ip(self.instruction.next_ip());
        self.instruction = instruction;
        self.change(instruction.code());
    }

    pub fn become_trap(&mut self) {
        self.replace(Instruction::with(Code::Ud2));
        (self.lifted.address, self.lifted.immediate) = (None, None);
    }

    /// Makes this `mov $value,REGISTER` on its first operand, where the value is zero or the `immediate` link.
    pub fn become_move(&mut self, immediate: Option<LinkId>) {
        let register = self.instruction.op0_register();
        let code = if register.is_gpr64() { Code::Mov_rm64_imm32 } else { Code::Mov_r32_imm32 };
        self.replace(Instruction::with2(code, register, 0).expect("the operands suit the opcode"));
        (self.lifted.address, self.lifted.immediate) = (None, immediate);
    }
}
