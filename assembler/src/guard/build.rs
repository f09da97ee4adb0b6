//! The few instructions that guards are made of.
//!
//! Those that the verifier wants exactly encoded are spelled out in bytes; the rest come from iced.

use super::fixed::Fixed;
use crate::{Assembler, Conventions, Error, Op, Target};
use iced_x86::{Code, IcedError, Instruction, MemoryOperand, Register};
use object::elf;

/// Unwraps an instruction whose operands are known to suit its opcode.
pub fn known(instruction: Result<Instruction, IcedError>) -> Instruction {
    instruction.expect("the operands suit the opcode")
}

/// The 32-bit half of a general register.
pub fn low(register: Register) -> Register {
    register.full_register32()
}

/// The part of `register` that is `size` bytes wide.
pub fn sized(register: Register, size: usize) -> Register {
    let number = register.full_register().number() as u32;
    match size {
        1 if number < 4 => Register::AL + number,
        1 => Register::SPL + (number - 4),
        2 => Register::AX + number,
        4 => Register::EAX + number,
        _ => Register::RAX + number,
    }
}

pub fn at(base: Register, displacement: i64) -> MemoryOperand {
    MemoryOperand::with_base_displ_size(base, displacement, u32::from(displacement != 0))
}

/// The memory operand of `instruction`, to give to another.
pub fn memory_operand(instruction: &Instruction) -> MemoryOperand {
    MemoryOperand::new(
        instruction.memory_base(),
        instruction.memory_index(),
        instruction.memory_index_scale(),
        instruction.memory_displacement64() as i64,
        instruction.memory_displ_size(),
        false,
        instruction.segment_prefix(),
    )
}

pub fn load(register: Register, memory: MemoryOperand) -> Instruction {
    known(Instruction::with2(
        if register.is_gpr64() { Code::Mov_r64_rm64 } else { Code::Mov_r32_rm32 },
        register,
        memory,
    ))
}

pub fn store(memory: MemoryOperand, register: Register) -> Instruction {
    known(Instruction::with2(
        if register.is_gpr64() { Code::Mov_rm64_r64 } else { Code::Mov_rm32_r32 },
        memory,
        register,
    ))
}

pub fn lea(register: Register, memory: MemoryOperand) -> Instruction {
    known(Instruction::with2(if register.is_gpr64() { Code::Lea_r64_m } else { Code::Lea_r32_m }, register, memory))
}

/// `mov %eFROM,%eTO`: copies an offset and drops any base.
pub fn truncate(to: Register, from: Register) -> Instruction {
    known(Instruction::with2(Code::Mov_rm32_r32, low(to), low(from)))
}

const REX: u8 = 0x40;
const REX_W: u8 = 0x48;

/// The three bits that name a register in an opcode or ModRM byte, and the fourth, which goes in a REX prefix.
fn number(register: Register) -> (u8, u8) {
    let number = register.full_register().number() as u8;
    (number & 7, number >> 3)
}

impl Assembler<'_> {
    /// Adds an instruction to the open atom, unguarded.
    pub(super) fn put_raw(&mut self, instruction: Instruction) -> Result<(), Error> {
        self.stream.put(&Op::from(instruction))
    }

    fn put_register_form(&mut self, register: Register, opcode: &[u8], last: u8) {
        let (bits, extension) = number(register);
        if extension != 0 {
            self.stream.put_bytes(&[REX | extension]);
        }
        self.stream.put_bytes(opcode);
        self.stream.put_bytes(&[last | bits]);
    }

    /// Emits [`truncate`]. Most prologues need one, and spelling it out saves starting an encoder.
    pub(super) fn put_truncation(&mut self, to: Register, from: Register) {
        let ((to_bits, to_extension), (from_bits, from_extension)) = (number(to), number(from));
        let bytes = [REX | from_extension << 2 | to_extension, 0x89, 0xc0 | from_bits << 3 | to_bits];
        self.stream.put_bytes(&bytes[usize::from(bytes[0] == REX)..]);
        self.end_safe(&truncate(to, from));
    }

    /// `pop %rX`
    pub(super) fn put_pop(&mut self, register: Register) {
        self.put_register_form(register, &[], 0x58);
    }

    /// `and $-32,%eX; add base(%rip),%rX; jmp *%rX`, or the same with `call`.
    pub(super) fn put_and_then_jump(&mut self, register: Register, call: bool) {
        self.put_register_form(register, &[0x83], 0xe0);
        self.stream.put_bytes(&[0xe0]);
        self.put_add_base(register);
        self.put_register_form(register, &[0xff], if call { 0xd0 } else { 0xe0 });
    }

    /// `add base(%rip),%rX`, or what the sandbox has in its place.
    pub(super) fn put_add_base(&mut self, register: Register) {
        let (bits, extension) = number(register);
        match self.target() {
            Target::X86_64 => self.put_base_operand(0x03, register),
            Target::Nacl64 => self.stream.put_bytes(&[REX_W | 0b100 | extension, 0x01, 0xf8 | bits]), // add %r15,%rX
            Target::Nacl32 => {}
        }
    }

    /// Stores a whole register at `displacement(base)`.
    pub(super) fn save(&mut self, register: Register, base: Register, displacement: i64) -> Result<(), Error> {
        let target = self.target();
        self.put_guarded(store(at(target.word(base), displacement), target.word(register)))
    }

    /// Loads a whole register from `displacement(base)`.
    pub(super) fn reload(&mut self, register: Register, base: Register, displacement: i64) -> Result<(), Error> {
        let target = self.target();
        self.put_guarded(load(target.word(register), at(target.word(base), displacement)))
    }

    /// `mov base(%rip),%rX`
    pub(super) fn put_load_base(&mut self, register: Register) {
        self.put_base_operand(0x8b, register);
    }

    fn put_base_operand(&mut self, opcode: u8, register: Register) {
        let (bits, extension) = number(register);
        self.stream.put_bytes(&[REX_W | extension << 2, opcode, bits << 3 | 0b101]);
        let base = self.fixed(Fixed::Base);
        self.stream.put_field(elf::R_X86_64_PC32, base.into());
    }

    /// Masks each register and adds the base to it. Given a `spare` register to hold the base, it keeps the flags.
    pub(super) fn put_rebase(&mut self, registers: &[Register], spare: Option<Register>) -> Result<(), Error> {
        for &register in registers {
            self.put_raw(truncate(register, register))?;
            if spare.is_none() {
                self.put_add_base(register);
            }
        }
        if let Some(spare) = spare {
            self.put_load_base(spare);
            for &register in registers {
                self.put_raw(lea(register, MemoryOperand::with_base_index(register, spare)))?;
            }
        }
        Ok(())
    }
}
