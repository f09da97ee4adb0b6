//! Sorts instructions by what they do to a value.

use crate::program::Decoded;
use iced_x86::{ConditionCode, EncodingKind, Mnemonic, Register};

/// What an instruction makes of its operands.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Operation {
    /// Replaces the first with the others, whole or in part.
    Move,
    /// The same, but it may keep the first too.
    Merge,
    Exchange,
    Add,
    Subtract,
    /// Sets or clears bits, as for a tag or an alignment.
    Mask,
    /// Hides a pointer in a way that can be undone.
    Mangle,
    Compare,
    Push,
    Branch,
    Other,
}

impl Operation {
    pub fn of(lifted: &Decoded) -> Self {
        use Mnemonic::*;
        let instruction = &lifted.instruction;
        let is_vector = |register: Register| register.is_vector_register() || register.is_mm();
        match instruction.mnemonic() {
            _ if lifted.pushes_and_jumps() => Self::Push,
            Mov | Movzx | Movsx | Movsxd | Pop | Movd | Movq | Movaps | Movups | Movdqa | Movdqu => Self::Move,
            Add | Adc | Inc | Dec | Paddq | Paddd | Vpaddq | Vpaddd => Self::Add,
            Sub | Psubq | Psubd | Vpsubq | Vpsubd => Self::Subtract,
            Xchg => Self::Exchange,
            And | Or => Self::Mask,
            Xor | Rol | Ror | Not | Bswap => Self::Mangle,
            Cmp | Test | Bt => Self::Compare,
            Push => Self::Push,
            Call | Jmp => Self::Branch,
            Pxor | Xorps | Xorpd | Vpxor | Vxorps | Vxorpd => Self::Other,
            _ if instruction.condition_code() != ConditionCode::None && instruction.op_count() == 2 => Self::Merge,
            _ if is_vector(instruction.op0_register()) && instruction.encoding() != EncodingKind::VEX => Self::Merge,
            _ if is_vector(instruction.op0_register()) || is_vector(instruction.op1_register()) => Self::Move,
            _ => Self::Other,
        }
    }
}
