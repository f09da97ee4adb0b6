//! Stand-ins for instructions that `cpuid` announces, that compilers hardly emit and that the verifier refuses.

use super::build::{at, known, lea, low, memory_operand, sized, truncate};
use super::scratch::Borrowed;
use crate::atom::{JAE_SHORT, JMP_SHORT, JNE_SHORT, JRCXZ_SHORT};
use crate::{Assembler, Conventions, Error, Live, Op};
use iced_x86::Register::{AL, EAX, RAX, RBP, RCX, RDI, RSP};
use iced_x86::{Code, Instruction, MemoryOperand, OpKind, Register};

impl Assembler<'_> {
    /// `maskmovdqu` and `maskmovq`: stores the selected bytes one at a time, so that no other is touched.
    pub(super) fn store_masked_bytes(&mut self, op: &Op) -> Result<(), Error> {
        let (data, mask) = (op.instruction.op1_register(), op.instruction.op2_register());
        let [save, gather] = match data.is_mm() {
            true => [Code::Movq_mmm64_mm, Code::Pmovmskb_r32_mm],
            false => [Code::Movups_xmmm128_xmm, Code::Pmovmskb_r32_xmm],
        };
        let (target, flags) = (self.target(), op.live & Live::FLAGS);
        self.park(flags, 0)?;
        let mut borrowed = Borrowed::new(self, op.live, Live::all_of([RAX, RDI]));
        borrowed.take_this(self, RAX)?;
        let (bits, index) = (low(borrowed.take(self)?), target.word(borrowed.take(self)?));
        let (copy, stack) = (self.reserve_scratch(16), target.word(RSP));
        let (again, skip) = (self.label(), self.label());
        self.put_guarded(known(Instruction::with2(save, at(stack, copy), data)))?;
        self.put_guarded(known(Instruction::with2(gather, bits, mask)))?;
        self.put_guarded(known(Instruction::with2(Code::Xor_r32_rm32, low(index), low(index))))?;
        self.bind(again);
        self.put_guarded(known(Instruction::with2(Code::Shr_rm32_1, bits, 1)))?;
        self.jump_to(JAE_SHORT, skip);
        let byte = MemoryOperand::with_base_index_scale_displ_size(stack, index, 1, copy, 1);
        self.put_guarded(known(Instruction::with2(Code::Movzx_r32_rm8, EAX, byte)))?;
        self.put_guarded(known(Instruction::with2(
            Code::Mov_rm8_r8,
            MemoryOperand::with_base_index(target.word(RDI), index),
            AL,
        )))?;
        self.bind(skip);
        self.put_guarded(known(Instruction::with2(Code::Add_rm32_imm8, low(index), 1)))?;
        self.put_guarded(known(Instruction::with2(Code::Test_rm32_r32, bits, bits)))?;
        self.jump_to(JNE_SHORT, again);
        self.release_scratch(16);
        borrowed.give_back(self, 0)?;
        self.unpark(flags)
    }

    /// `clflush` has no effect that a program can see, but that it faults where a load would.
    pub(super) fn touch(&mut self, op: &Op) -> Result<(), Error> {
        let mut borrowed = Borrowed::around(self, &op.instruction, op.live);
        let byte =
            known(Instruction::with2(Code::Movzx_r32_rm8, low(borrowed.take(self)?), memory_operand(&op.instruction)));
        self.guard(&Op { live: Live::ALL, ..op.replace(byte) })?;
        borrowed.give_back(self, 0)
    }

    /// `enter`, in 64-bit code.
    pub(super) fn enter(&mut self, op: &Op) -> Result<(), Error> {
        let (size, level) = (i64::from(op.instruction.immediate16()), i64::from(op.instruction.immediate8_2nd() % 32));
        self.put_guarded(known(Instruction::with1(Code::Push_r64, RBP)))?;
        for outer in 1..level {
            self.put_guarded(known(Instruction::with1(Code::Push_rm64, at(RBP, -8 * outer))))?;
        }
        self.put_guarded(lea(RBP, at(RSP, 8 * (level - 1).max(0))))?;
        if level > 0 {
            self.put_guarded(known(Instruction::with1(Code::Push_r64, RBP)))?;
        }
        self.guard(&op.replace(lea(RSP, at(RSP, -size)))).map(drop)
    }

    /// A push or pop of a 16-bit register or constant, in 64-bit code.
    pub(super) fn push_or_pop_16_bits(&mut self, op: &Op) -> Result<(), Error> {
        let (instruction, register) = (&op.instruction, op.instruction.op0_register());
        if instruction.op0_kind() == OpKind::Memory || register == Register::SP {
            self.trap(instruction);
            return Ok(());
        }
        let change = instruction.stack_pointer_increment();
        self.put_guarded(known(match (change > 0, register) {
            (true, _) => Instruction::with2(Code::Mov_r16_rm16, register, at(RSP, 0)),
            (false, Register::None) => {
                Instruction::with2(Code::Mov_rm16_imm16, at(RSP, -2), u32::from(instruction.immediate(0) as u16))
            }
            (false, _) => Instruction::with2(Code::Mov_rm16_r16, at(RSP, -2), register),
        }))?;
        self.guard(&op.replace(lea(RSP, at(RSP, change.into())))).map(drop)
    }

    /// `jecxz`, or a `loop` that counts in `%ecx`, in 64-bit code.
    pub(super) fn jump_on_ecx(&mut self, op: &Op) -> Result<(), Error> {
        let jump = |code| op.replace(known(Instruction::with_branch(code, 0)));
        let wide = match op.instruction.code() {
            Code::Loop_rel8_64_ECX => Code::Loop_rel8_64_RCX,
            Code::Loope_rel8_64_ECX => Code::Loope_rel8_64_RCX,
            Code::Loopne_rel8_64_ECX => Code::Loopne_rel8_64_RCX,
            _ => {
                let (zero, done, slot) = (self.label(), self.label(), self.reserve_scratch(8));
                self.save(RCX, RSP, slot)?;
                self.put_guarded(truncate(RCX, RCX))?;
                self.jump_to(JRCXZ_SHORT, zero);
                self.reload(RCX, RSP, slot)?;
                self.jump_to(JMP_SHORT, done);
                self.bind(zero);
                self.reload(RCX, RSP, slot)?;
                self.guard_jump(&jump(Code::Jmp_rel32_64))?;
                self.bind(done);
                self.release_scratch(8);
                return Ok(());
            }
        };
        // This leaves one more in `%rcx` than the count will be, even if that wraps round.
        self.put_guarded(lea(low(RCX), at(RCX, -1)))?;
        self.put_guarded(lea(RCX, at(RCX, 1)))?;
        self.guard_jump(&jump(wide))
    }

    /// Reads a segment register, which in a 64-bit Linux process always has the same value.
    pub(super) fn read_segment(&mut self, op: &Op) -> Result<(), Error> {
        let (instruction, register) = (&op.instruction, op.instruction.op0_register());
        let selector = match instruction.op1_register() {
            Register::CS => 0x33,
            Register::SS => 0x2b,
            _ => 0,
        };
        let constant = match (register, register.size()) {
            (Register::None, _) => Instruction::with2(Code::Mov_rm16_imm16, memory_operand(instruction), selector),
            (_, 2) => Instruction::with2(Code::Mov_r16_imm16, register, selector),
            _ => Instruction::with2(Code::Mov_r32_imm32, sized(register, 4), selector),
        };
        self.guard(&op.replace(known(constant))).map(drop)
    }
}
