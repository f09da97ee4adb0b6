//! What Native Client's targets do differently. Branches, and the treatment of `%rsp` as a value, are shared.

mod bits;
mod cpuid;
mod masks;
mod refused;

use super::build::{at, known, lea};
use super::fixed::Fixed;
use super::memory::{STACK_GUARD, plain_string, without_hints};
use crate::atom::{JRCXZ_SHORT, Shape};
use crate::class::is_bulk_access;
use crate::{Assembler, Cause, Class, Error, Live, Op, Target};
use iced_x86::{Code, Instruction, Mnemonic, OpKind, Register};

impl Assembler<'_> {
    /// Guards `op` if Native Client needs something of its own for it.
    pub(super) fn guard_for_nacl(&mut self, op: &Op, class: Class) -> Result<Option<Cause>, Error> {
        let instruction = &op.instruction;
        if matches!(class, Class::Nop | Class::Forbidden) {
            return Ok(None);
        }
        if matches!(instruction.segment_prefix(), Register::FS | Register::GS) {
            return self.use_canary(op).map(Some);
        }
        if self.target() == Target::Nacl64 && names(instruction, Register::R15) {
            return Err(Error::refuse(instruction, "nacl64 reserves %r15; rebuild with -ffixed-r15"));
        }
        if self.needs_bit_test_emulation(instruction) {
            self.test_bit_by_rotation(op)?;
        } else if instruction.code() == Code::Popcnt_r16_rm16 && self.full_address_operand(instruction).is_none() {
            self.count_16_bits(op)?;
        } else if instruction.code() == Code::Ffreep_sti && instruction.op0_register() == Register::ST0 {
            self.put_safe(&known(Instruction::with1(Code::Fstp_sti, Register::ST0)).into())?;
        } else if refused::is_refused(instruction, self.target()) {
            self.trap(instruction);
        } else if instruction.code() == Code::Cpuid {
            self.filtered_cpuid(op)?;
        } else if self.target() == Target::Nacl64
            || is_bulk_access(instruction.mnemonic())
            || instruction.mnemonic() == Mnemonic::Clflush
        {
            return Ok(None);
        } else if instruction.is_loop() {
            self.count_down(op)?;
        } else if matches!(class, Class::Plain | Class::Lea | Class::String | Class::Emulated) {
            self.put_unmasked(op, class)?;
        } else {
            return Ok(None);
        }
        Ok(Some(Cause::Replacements))
    }

    /// The stack protector's canary becomes one word for the whole sandbox. Nothing else is thread-local here.
    fn use_canary(&mut self, op: &Op) -> Result<Cause, Error> {
        let mut instruction = op.instruction;
        let (canary, base) = match self.target() {
            Target::Nacl32 => ((Register::GS, 0x14), Register::None),
            _ => ((Register::FS, STACK_GUARD), Register::RIP),
        };
        let is_fixed = op.address.is_none()
            && instruction.memory_base() == Register::None
            && instruction.memory_index() == Register::None;
        if !is_fixed || (instruction.segment_prefix(), instruction.memory_displacement64()) != canary {
            return Err(Error::refuse(
                &instruction,
                "Native Client has no thread-local variables; use pthread_getspecific",
            ));
        }
        instruction.set_segment_prefix(Register::None);
        instruction.set_memory_base(base);
        let address = Some(self.fixed(Fixed::StackGuard).into());
        self.guard(&Op { address, ..op.replace(instruction) }).map(|_| Cause::ThreadPointer)
    }

    /// Emits 32-bit code, which the segment limits confine.
    fn put_unmasked(&mut self, op: &Op, class: Class) -> Result<(), Error> {
        let clean =
            if class == Class::String { Some(plain_string(op.instruction)) } else { without_hints(&op.instruction) };
        self.stream.put(&clean.map_or(*op, |clean| op.replace(clean)))?;
        // Only this order of the two prefixes is accepted.
        if let prefixes @ [0xf0, 0x66, ..] = self.stream.open_bytes() {
            prefixes.swap(0, 1);
        }
        self.end_safe(&op.instruction);
        Ok(())
    }

    /// Does the work of `loop`, leaving the flags alone.
    fn count_down(&mut self, op: &Op) -> Result<(), Error> {
        let done = self.label();
        self.put_safe(&lea(Register::ECX, at(Register::ECX, -1)).into())?;
        self.jump_to(JRCXZ_SHORT, done);
        self.guard_jump(&op.replace(known(Instruction::with_branch(Code::Jmp_rel32_32, 0))))?;
        self.bind(done);
        Ok(())
    }

    /// `mov %eOFFSET,%ePOINTER`, then the base: how `nacl64` writes `%rsp` or `%rbp`.
    pub(super) fn set_frame_register(&mut self, pointer: Register, narrow: &Op, live: Live) -> Result<(), Error> {
        self.stream.put(narrow)?;
        if live.meets(Live::FLAGS) {
            self.put_raw(lea(pointer, iced_x86::MemoryOperand::with_base_index(pointer, Register::R15)))?;
        } else {
            self.put_add_base(pointer);
        }
        self.stream.end(Shape::Exact);
        Ok(())
    }

    /// Guards the uses of `%rsp` and `%rbp` that `nacl64` has short forms for. Returns whether `op` was one.
    pub(super) fn guard_frame_register(&mut self, op: &Op) -> Result<bool, Error> {
        use Code::*;
        let instruction = &without_hints(&op.instruction).unwrap_or(op.instruction);
        let op = &op.replace(*instruction);
        let (to, from) = (instruction.op0_register(), instruction.op1_register());
        let is_frame = |register| matches!(register, Register::RSP | Register::RBP);
        let flags_are_dead = !op.live.meets(Live::FLAGS);
        let narrow = match instruction.code() {
            _ if !is_frame(to) => return Ok(false),
            Mov_rm64_r64 | Mov_r64_rm64 if from == to => return Ok(true),
            Mov_rm64_r64 | Mov_r64_rm64 if is_frame(from) => return self.put_safe(op).map(|()| true),
            Push_r64 if to == Register::RBP => return self.put_safe(op).map(|()| true),
            Pop_r64 if to == Register::RBP => return self.pop_frame_pointer(op.live).map(|()| true),
            Lea_r64_m if !instruction.is_ip_rel_memory_operand() => Lea_r32_m,
            Add_rm64_imm8 if flags_are_dead => Add_rm32_imm8,
            Add_rm64_imm32 if flags_are_dead => Add_rm32_imm32,
            Sub_rm64_imm8 if flags_are_dead => Sub_rm32_imm8,
            Sub_rm64_imm32 if flags_are_dead => Sub_rm32_imm32,
            And_rm64_imm8 if flags_are_dead => And_rm32_imm8,
            _ => return Ok(false),
        };
        let changed = match narrow {
            Lea_r32_m => lea(to.full_register32(), super::build::memory_operand(instruction)),
            _ => known(Instruction::with2(narrow, to.full_register32(), instruction.immediate(1) as i32)),
        };
        self.set_frame_register(to, &op.replace(changed), op.live).map(|()| true)
    }

    fn pop_frame_pointer(&mut self, live: Live) -> Result<(), Error> {
        let top = super::build::load(Register::EBP, at(Register::RSP, 0));
        self.set_frame_register(Register::RBP, &top.into(), live)?;
        match (Live::REGISTERS - live).pick() {
            Some(dead) => self.put_safe(&known(Instruction::with1(Code::Pop_r64, dead)).into()),
            None => self.set_frame_register(Register::RSP, &lea(Register::ESP, at(Register::RSP, 8)).into(), live),
        }
    }
}

/// Whether any part of `register` is an operand, or is in the address.
fn names(instruction: &Instruction, register: Register) -> bool {
    let operands = (0..instruction.op_count()).map(|operand| instruction.op_register(operand));
    Live::all_of(operands.chain([instruction.memory_base(), instruction.memory_index()])).has(register)
}

fn has_memory_operand(instruction: &Instruction) -> bool {
    instruction.mnemonic() != Mnemonic::Lea && instruction.op_kinds().any(|kind| kind == OpKind::Memory)
}
