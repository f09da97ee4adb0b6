//! Bit tests and counts, which compilers use freely and Native Client refuses.

use crate::atom::JNE_SHORT;
use crate::guard::build::{at, known, lea, load, low, memory_operand, sized};
use crate::guard::scratch::Borrowed;
use crate::{Assembler, Conventions, Error, Live, Op, Target};
use iced_x86::Code::{self, *};
use iced_x86::{Instruction, MemoryOperand, Mnemonic, OpKind, Register, RflagsBits};

/// The opcode for the size of `register`.
fn pick(register: Register, narrow: Code, wide: Code) -> Code {
    if register.size() == 4 { narrow } else { wide }
}

fn copy(to: Register, from: Register) -> Instruction {
    known(Instruction::with2(pick(to, Mov_rm32_r32, Mov_rm64_r64), to, sized(from, to.size())))
}

/// The size of the word that a bit test is on.
fn word_size(instruction: &Instruction) -> usize {
    if instruction.op0_kind() == OpKind::Memory {
        instruction.memory_size().size()
    } else {
        instruction.op0_register().size()
    }
}

impl Assembler<'_> {
    pub(super) fn needs_bit_test_emulation(&self, instruction: &Instruction) -> bool {
        matches!(instruction.mnemonic(), Mnemonic::Bt | Mnemonic::Bts | Mnemonic::Btr | Mnemonic::Btc)
            && word_size(instruction) >= 4
            && (instruction.op1_kind() == OpKind::Register || self.target() == Target::Nacl32)
            && self.full_address_operand(instruction).is_none()
    }

    /// Rotates the bit to the bottom of a copy, and from there into the carry. Rotations leave the zero flag alone.
    pub(super) fn test_bit_by_rotation(&mut self, op: &Op) -> Result<(), Error> {
        let instruction = &op.instruction;
        let (value, number, size) = (instruction.op0_register(), instruction.op1_register(), word_size(instruction));
        let (in_memory, changes) = (value == Register::None, instruction.mnemonic() != Mnemonic::Bt);
        if (changes || in_memory) && op.live.meets(Live::flags(RflagsBits::ZF)) {
            let reason = "Native Client lacks it, and its stand-in changes the zero flag; use a shift and a mask";
            return Err(Error::refuse(instruction, reason));
        }

        let operands = Live::all_of([value, number, instruction.memory_base(), instruction.memory_index()]);
        let fixed = Live::of(Register::RCX) | if in_memory { Live::of(Register::RAX) } else { Live::NONE };
        // If the result goes to %rcx, its old value need not come back.
        let replaced = if changes { Live::of(value) } else { Live::NONE };
        let mut borrowed = Borrowed::new(self, op.live - replaced, operands | fixed);
        let first = borrowed.take(self)?;
        let new = sized(if changes || in_memory { borrowed.take(self)? } else { first }, size);
        let old = sized(if in_memory { Register::RAX } else { first }, size);
        if in_memory {
            self.guard(&Op { live: Live::ALL, ..op.replace(lea(low(first), memory_operand(instruction))) })?;
        } else {
            self.put_guarded(copy(old, value))?;
        }
        if number.full_register() != Register::RCX {
            borrowed.take_this(self, Register::RCX)?;
            self.put_guarded(match number {
                Register::None => {
                    known(Instruction::with2(Mov_r32_imm32, Register::ECX, instruction.immediate8() as u32 % 32))
                }
                _ => copy(sized(Register::RCX, size), number),
            })?;
        }

        if in_memory {
            borrowed.take_this(self, Register::RAX)?;
            self.change_bit_in_memory(instruction, self.target().word(first), new)?;
        } else if changes {
            self.change_bit(instruction, old, new)?;
        }
        self.put_guarded(known(Instruction::with2(pick(old, Ror_rm32_CL, Ror_rm64_CL), old, Register::CL)))?;
        if changes && !in_memory {
            self.put_guarded(copy(value, new))?;
        }
        self.put_guarded(known(Instruction::with2(pick(old, Ror_rm32_1, Ror_rm64_1), old, 1)))?;
        borrowed.give_back(self, 0)
    }

    /// Makes `new` a copy of `old` with bit `%cl` set, cleared or flipped.
    fn change_bit(&mut self, instruction: &Instruction, old: Register, new: Register) -> Result<(), Error> {
        let (code, operand) = match instruction.mnemonic() {
            Mnemonic::Bts => (pick(new, Or_rm32_imm8, Or_rm64_imm8), 1),
            Mnemonic::Btr => (pick(new, And_rm32_imm8, And_rm64_imm8), -2),
            _ => (pick(new, Xor_rm32_imm8, Xor_rm64_imm8), 1),
        };
        self.put_guarded(copy(new, old))?;
        self.put_guarded(known(Instruction::with2(pick(new, Ror_rm32_CL, Ror_rm64_CL), new, Register::CL)))?;
        self.put_guarded(known(Instruction::with2(code, new, operand)))?;
        self.put_guarded(known(Instruction::with2(pick(new, Rol_rm32_CL, Rol_rm64_CL), new, Register::CL)))
    }

    /// Finds the word that holds bit `%rcx` from `address` on, changes it if need be, and leaves its old value in `%rax`.
    fn change_bit_in_memory(
        &mut self,
        instruction: &Instruction,
        address: Register,
        new: Register,
    ) -> Result<(), Error> {
        let (size, old) = (new.size(), sized(Register::RAX, new.size()));
        self.put_guarded(copy(new, Register::RCX))?;
        self.put_guarded(known(Instruction::with2(pick(new, Sar_rm32_imm8, Sar_rm64_imm8), new, (8 * size).ilog2())))?;
        let word = MemoryOperand::with_base_index_scale(address, self.target().word(new), size as u32);
        self.put_guarded(lea(low(address), word))?;
        self.put_guarded(load(old, at(address, 0)))?;
        if instruction.mnemonic() != Mnemonic::Bt {
            let retry = self.label();
            self.bind(retry);
            self.change_bit(instruction, old, new)?;
            let mut swap =
                known(Instruction::with2(pick(new, Cmpxchg_rm32_r32, Cmpxchg_rm64_r64), at(address, 0), new));
            swap.set_has_lock_prefix(instruction.has_lock_prefix());
            self.put_guarded(swap)?;
            self.jump_to(JNE_SHORT, retry);
        }
        Ok(())
    }

    /// Does a 16-bit `popcnt` in 32 bits.
    pub(super) fn count_16_bits(&mut self, op: &Op) -> Result<(), Error> {
        let mut borrowed = Borrowed::around(self, &op.instruction, op.live);
        let count = low(borrowed.take(self)?);
        let mut widen = op.instruction;
        widen.set_code(Movzx_r32_rm16);
        widen.set_op0_register(count);
        self.guard(&Op { live: Live::ALL, ..op.replace(widen) })?;
        self.put_guarded(known(Instruction::with2(Popcnt_r32_rm32, count, count)))?;
        self.put_guarded(known(Instruction::with2(Mov_r16_rm16, op.instruction.op0_register(), sized(count, 2))))?;
        borrowed.give_back(self, 0)
    }
}
