//! Bit tests on a register, which compilers use freely and Native Client refuses.

use crate::guard::build::{known, sized};
use crate::guard::scratch::Borrowed;
use crate::{Assembler, Error, Live, Op, Sandbox};
use iced_x86::{Code, Instruction, Mnemonic, OpKind, Register, RflagsBits};

impl Assembler<'_> {
    pub(super) fn needs_bit_test_emulation(&self, instruction: &Instruction) -> bool {
        let operands = Live::all_of([instruction.op0_register(), instruction.op1_register()]);
        matches!(instruction.mnemonic(), Mnemonic::Bt | Mnemonic::Bts | Mnemonic::Btr | Mnemonic::Btc)
            && instruction.op0_register().size() >= 4
            && (instruction.op1_kind() == OpKind::Register || self.sandbox() == Sandbox::Nacl32)
            && !operands.meets(self.full_addresses())
    }

    /// Rotates the bit to the bottom of a copy, and from there into the carry. Rotations leave the zero flag alone.
    pub(super) fn test_bit_by_rotation(&mut self, op: &Op) -> Result<(), Error> {
        use Code::*;
        let instruction = &op.instruction;
        let (value, number) = (instruction.op0_register(), instruction.op1_register());
        let pick = |narrow, wide| if value.size() == 4 { narrow } else { wide };
        let copy = |to: Register, from: Register| known(Instruction::with2(pick(Mov_rm32_r32, Mov_rm64_r64), to, from));
        let change = match instruction.mnemonic() {
            Mnemonic::Bts => Some((pick(Or_rm32_imm8, Or_rm64_imm8), 1)),
            Mnemonic::Btr => Some((pick(And_rm32_imm8, And_rm64_imm8), -2)),
            Mnemonic::Btc => Some((pick(Xor_rm32_imm8, Xor_rm64_imm8), 1)),
            _ => None,
        };
        if change.is_some() && op.live.meets(Live::flags(RflagsBits::ZF)) {
            let reason = "Native Client lacks it, and its stand-in changes the zero flag; use a shift and a mask";
            return Err(Error::refuse(instruction, reason));
        }

        let operands = Live::all_of([value, number]);
        // If the result goes to %rcx, its old value need not come back.
        let replaced =
            if change.is_some() && value.full_register() == Register::RCX { Live::of(value) } else { Live::NONE };
        let mut borrowed = Borrowed::new(self, op.live - replaced, operands | Live::of(Register::RCX));
        let old = sized(borrowed.take(self)?, value.size());
        let new = if change.is_some() { sized(borrowed.take(self)?, value.size()) } else { old };
        self.put_guarded(copy(old, value))?;
        if number.full_register() != Register::RCX {
            borrowed.take_this(self, Register::RCX)?;
            self.put_guarded(match number {
                Register::None => {
                    known(Instruction::with2(Mov_r32_imm32, Register::ECX, u32::from(instruction.immediate8())))
                }
                _ => copy(sized(Register::RCX, value.size()), number),
            })?;
        }
        self.put_guarded(known(Instruction::with2(pick(Ror_rm32_CL, Ror_rm64_CL), old, Register::CL)))?;
        if let Some((code, operand)) = change {
            self.put_guarded(copy(new, old))?;
            self.put_guarded(known(Instruction::with2(code, new, operand)))?;
            self.put_guarded(known(Instruction::with2(pick(Rol_rm32_CL, Rol_rm64_CL), new, Register::CL)))?;
            self.put_guarded(copy(value, new))?;
        }
        self.put_guarded(known(Instruction::with2(pick(Ror_rm32_1, Ror_rm64_1), old, 1)))?;
        borrowed.give_back(self, 0)
    }
}
