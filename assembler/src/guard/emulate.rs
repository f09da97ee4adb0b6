//! Does the work of common instructions that the verifier refuses, using ones that it accepts.

use super::build::{at, known, lea, load, low, memory_operand, sized};
use super::fixed::Fixed;
use super::scratch::Borrowed;
use crate::atom::{JE_SHORT, JNE_SHORT};
use crate::class::is_bulk_access;
use crate::{Assembler, Error, Live, Op};
use iced_x86::{Code, Instruction, MemoryOperand, Mnemonic, OpKind, Register, RflagsBits};

impl Assembler<'_> {
    pub(super) fn emulate(&mut self, op: &Op) -> Result<(), Error> {
        use Mnemonic::*;
        let is_thread_local = op.instruction.segment_prefix() == Register::FS;
        match op.instruction.mnemonic() {
            mnemonic if is_thread_local && is_bulk_access(mnemonic) => {
                self.trap(&op.instruction);
                Ok(())
            }
            Maskmovq | Maskmovdqu | Vmaskmovdqu => self.store_masked_bytes(op),
            mnemonic if is_bulk_access(mnemonic) => self.save_or_restore_state(op),
            Clflush => self.touch(op),
            Enter => self.enter(op),
            Push | Pop => self.push_or_pop_16_bits(op),
            Mov if op.instruction.op1_register().is_segment_register() => self.read_segment(op),
            Syscall => self.enter_trampoline(Fixed::Syscall, Register::ECX),
            Cpuid => self.enter_trampoline(Fixed::Cpuid, Register::EDX),
            Leave => {
                let restore = known(Instruction::with2(Code::Mov_rm64_r64, Register::RSP, Register::RBP));
                self.guard(&Op { live: op.live - Live::of(Register::RBP), ..restore.into() })?;
                self.guard(&op.replace(known(Instruction::with1(Code::Pop_r64, Register::RBP)))).map(drop)
            }
            Popfq => self.pop_flags(),
            Pushfq => self.push_flags(op),
            Xlatb => self.translate_byte(op),
            Mov => self.move_absolute(op),
            _ if op.instruction.op0_kind() == OpKind::Register => self.guard_plain(op).map(drop),
            _ => self.test_bit_in_memory(op),
        }
    }

    /// Adds a system call whose return address is that of the next instruction itself.
    pub fn system_call_into_next(&mut self) -> Result<(), Error> {
        self.jump_to_trampoline(Fixed::Syscall, Register::ECX)
    }

    fn enter_trampoline(&mut self, slot: Fixed, link: Register) -> Result<(), Error> {
        self.jump_to_trampoline(slot, link)?;
        // This keeps the return address inside the instruction's own unwind and line data.
        self.keep_nop();
        Ok(())
    }

    /// The return address goes in a register that the instruction overwrites anyway, so the stack is not touched.
    fn jump_to_trampoline(&mut self, slot: Fixed, link: Register) -> Result<(), Error> {
        let resume = self.label();
        self.put_safe(&Op::with_immediate(known(Instruction::with2(Code::Mov_r32_imm32, link, 0)), resume))?;
        let slot = self.fixed(slot);
        self.jump_to_symbol(slot.into());
        self.bind_entry(resume);
        Ok(())
    }

    /// Restores the arithmetic and direction flags. The others cannot change in a sandbox.
    fn pop_flags(&mut self) -> Result<(), Error> {
        const DIRECTION: i32 = 1 << 10;
        const OVERFLOW_IN_HIGH_BYTE: i32 = 1 << 3;
        self.borrowing_rax(|assembler| {
            let forward = assembler.label();
            assembler.put_guarded(load(Register::EAX, at(Register::RSP, 0)))?;
            assembler.put_guarded(Instruction::with(Code::Cld))?;
            assembler.put_guarded(known(Instruction::with2(Code::Test_EAX_imm32, Register::EAX, DIRECTION)))?;
            assembler.jump_to(JE_SHORT, forward);
            assembler.put_guarded(Instruction::with(Code::Std))?;
            assembler.bind(forward);
            assembler.put_guarded(known(Instruction::with2(Code::Xchg_rm8_r8, Register::AL, Register::AH)))?;
            assembler.put_guarded(known(Instruction::with2(Code::And_AL_imm8, Register::AL, OVERFLOW_IN_HIGH_BYTE)))?;
            assembler.restore_flags_from_ax(OVERFLOW_IN_HIGH_BYTE)
        })?;
        self.put_guarded(lea(Register::RSP, at(Register::RSP, 8)))?;
        self.guards.after_popf = Some(self.stream.next_atom());
        Ok(())
    }

    /// Programs probe for `cpuid` by changing a flag with `popf` and reading it straight back, so there it is kept.
    fn push_flags(&mut self, op: &Op) -> Result<(), Error> {
        const ALIGNMENT_CHECK_AND_ID: i32 = (1 << 18 | 1 << 21) >> 16;
        if self.guards.after_popf != Some(self.stream.next_atom()) {
            return self.guard_plain(op).map(drop);
        }
        self.park(Live::FLAGS, -8)?;
        let mut borrowed = Borrowed::new(self, Live::ALL, Live::NONE);
        borrowed.take_this(self, Register::RAX)?;
        self.put_guarded(known(Instruction::with2(Code::Mov_r8_rm8, Register::AL, at(Register::RSP, -6))))?;
        self.guard_plain(op)?;
        self.put_guarded(known(Instruction::with2(Code::And_AL_imm8, Register::AL, ALIGNMENT_CHECK_AND_ID)))?;
        self.put_guarded(known(Instruction::with2(Code::Or_rm8_r8, at(Register::RSP, 2), Register::AL)))?;
        borrowed.give_back(self, -8)?;
        self.unpark(Live::FLAGS)
    }

    fn translate_byte(&mut self, op: &Op) -> Result<(), Error> {
        if op.instruction.segment_prefix() == Register::FS {
            self.trap(&op.instruction);
            return Ok(());
        }
        let mut borrowed = Borrowed::around(self, &op.instruction, op.live);
        let index = borrowed.take(self)?;
        self.put_guarded(known(Instruction::with2(Code::Movzx_r32_rm8, low(index), Register::AL)))?;
        let entry = MemoryOperand::with_base_index(Register::RBX, index);
        self.put_guarded(known(Instruction::with2(Code::Mov_r8_rm8, Register::AL, entry)))?;
        borrowed.give_back(self, 0)
    }

    /// Gives `movabs` between the accumulator and memory an ordinary operand.
    fn move_absolute(&mut self, op: &Op) -> Result<(), Error> {
        let mut instruction = op.instruction;
        instruction.set_code(match instruction.code() {
            Code::Mov_AL_moffs8 => Code::Mov_r8_rm8,
            Code::Mov_AX_moffs16 => Code::Mov_r16_rm16,
            Code::Mov_EAX_moffs32 => Code::Mov_r32_rm32,
            Code::Mov_RAX_moffs64 => Code::Mov_r64_rm64,
            Code::Mov_moffs8_AL => Code::Mov_rm8_r8,
            Code::Mov_moffs16_AX => Code::Mov_rm16_r16,
            Code::Mov_moffs32_EAX => Code::Mov_rm32_r32,
            _ => Code::Mov_rm64_r64,
        });
        instruction.set_memory_displacement64(i64::from(instruction.memory_displacement32() as i32) as u64);
        instruction.set_memory_displ_size(8);
        self.guard(&op.replace(instruction)).map(drop)
    }

    /// A bit number in a register reaches far beyond the operand, so find the word first and test the bit in a register.
    fn test_bit_in_memory(&mut self, op: &Op) -> Result<(), Error> {
        let instruction = &op.instruction;
        let size = instruction.op1_register().size();
        let [extend, load_word, exchange, test] = match size {
            2 => [Code::Movsx_r64_rm16, Code::Mov_r16_rm16, Code::Cmpxchg_rm16_r16, Code::Bt_rm16_r16],
            4 => [Code::Movsxd_r64_rm32, Code::Mov_r32_rm32, Code::Cmpxchg_rm32_r32, Code::Bt_rm32_r32],
            _ => [Code::Mov_r64_rm64, Code::Mov_r64_rm64, Code::Cmpxchg_rm64_r64, Code::Bt_rm64_r64],
        };
        let operands =
            Live::all_of([instruction.memory_base(), instruction.memory_index(), instruction.op1_register()]);
        let mut borrowed = Borrowed::new(self, op.live | operands, operands - Live::of(Register::RAX));
        borrowed.take_this(self, Register::RAX)?;
        let [address, bit, new] = [borrowed.take(self)?, borrowed.take(self)?, borrowed.take(self)?];

        let keeps_zero = op.live.meets(Live::flags(RflagsBits::ZF));
        let nonzero = if keeps_zero { Some(sized(borrowed.take(self)?, 1)) } else { None };
        if let Some(nonzero) = nonzero {
            self.put_guarded(known(Instruction::with1(Code::Setne_rm8, nonzero)))?;
        }
        self.guard(&op.replace(lea(low(address), memory_operand(instruction))))?;
        if instruction.segment_prefix() == Register::FS {
            self.load_thread_pointer(new)?;
            self.put_guarded(lea(address, MemoryOperand::with_base_index(address, new)))?;
        }
        self.put_guarded(known(Instruction::with2(extend, bit, instruction.op1_register())))?;
        self.put_guarded(known(Instruction::with2(Code::Mov_r64_rm64, new, bit)))?;
        self.put_guarded(known(Instruction::with2(Code::Sar_rm64_imm8, new, (8 * size).ilog2())))?;
        self.put_guarded(lea(address, MemoryOperand::with_base_index_scale(address, new, size as u32)))?;
        let [old, bit, new] = [Register::RAX, bit, new].map(|register| sized(register, size));
        self.put_guarded(known(Instruction::with2(load_word, old, at(address, 0))))?;
        if instruction.mnemonic() != Mnemonic::Bt {
            let retry = self.label();
            self.bind(retry);
            self.put_guarded(known(Instruction::with2(load_word, new, old)))?;
            self.put_guarded(known(Instruction::with2(instruction.code(), new, bit)))?;
            let mut swap = known(Instruction::with2(exchange, at(address, 0), new));
            swap.set_has_lock_prefix(instruction.has_lock_prefix());
            self.put_guarded(swap)?;
            self.jump_to(JNE_SHORT, retry);
        }
        if let Some(nonzero) = nonzero {
            self.put_guarded(known(Instruction::with2(Code::Test_rm8_r8, nonzero, nonzero)))?;
        }
        self.put_guarded(known(Instruction::with2(test, old, bit)))?;
        borrowed.give_back(self, 0)
    }
}
