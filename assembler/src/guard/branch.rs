//! Branches: direct ones, and the and-then-jump for the rest.

use super::build::{known, load, low, memory_operand, truncate};
use crate::atom::{JMP_SHORT, Shape};
use crate::{Assembler, Class, Conventions, Error, Label, Live, Op, Reference, Referent, Target};
use halite_verifier::layout::CALL_MARKER;
use iced_x86::{Code, ConditionCode, Instruction, OpKind, Register};
use object::elf;

impl Assembler<'_> {
    pub(super) fn guard_jump(&mut self, op: &Op) -> Result<(), Error> {
        let (code, target) = (op.instruction.code(), direct_target(op)?);
        if counts_in_ecx(code) {
            return self.jump_on_ecx(op);
        }
        self.jump(code, target);
        Ok(())
    }

    pub(super) fn jump(&mut self, code: Code, target: Reference) {
        let opcode = match code {
            code if code.is_jmp_short_or_near() => JMP_SHORT,
            Code::Loopne_rel8_64_RCX => 0xe0,
            Code::Loope_rel8_64_RCX => 0xe1,
            Code::Loop_rel8_64_RCX => 0xe2,
            Code::Jrcxz_rel8_64 | Code::Jecxz_rel8_32 => 0xe3,
            code => 0x70 + (code.condition_code() as u8 - ConditionCode::o as u8),
        };
        match (target.referent, opcode) {
            (Referent::Label(label), _) => self.jump_to(opcode, label),
            (_, JMP_SHORT) => self.jump_to_symbol(target),
            (_, 0x70..=0x7f) => {
                self.stream.put_bytes(&[0x0f, opcode + 0x10]);
                self.stream.put_field(elf::R_X86_64_PLT32, target);
                self.end_branch(Shape::Exact);
            }
            _ => {
                let (taken, not_taken) = (self.label(), self.label());
                self.jump_to(opcode, taken);
                self.jump_to(JMP_SHORT, not_taken);
                self.bind(taken);
                self.jump_to_symbol(target);
                self.bind(not_taken);
            }
        }
    }

    /// Emits the jump whose short form has `opcode`.
    pub(super) fn jump_to(&mut self, opcode: u8, label: Label) {
        self.stream.jump(opcode, label);
        self.guards.end_straight_line();
    }

    pub(super) fn jump_to_symbol(&mut self, target: Reference) {
        self.stream.put_bytes(&[0xe9]);
        self.stream.put_field(elf::R_X86_64_PLT32, target);
        self.end_branch(Shape::Barrier);
    }

    pub(super) fn guard_call(&mut self, op: &Op) -> Result<(), Error> {
        direct_target(op).map(|target| self.call(target))
    }

    pub(super) fn call(&mut self, target: Reference) {
        if self.target() != Target::X86_64 {
            return self.call_by_jump(|assembler| assembler.jump_to_symbol(target));
        }
        self.marked_call(|assembler| {
            assembler.stream.put_bytes(&[0xe8]);
            assembler.stream.put_field(elf::R_X86_64_PLT32, target);
        });
    }

    /// The marker leaves the loader room to turn the call into a push and a jump.
    fn marked_call(&mut self, call: impl FnOnce(&mut Self)) {
        self.stream.anchor();
        self.stream.put_bytes(&CALL_MARKER);
        call(self);
        self.stream.end(Shape::Call);
        self.stack_was_accessed();
    }

    /// Native Client never returns by `ret`, and some processors are very slow at a `call` that none matches.
    /// So this pushes the return address and jumps, which also leaves the padding where it never runs.
    fn call_by_jump(&mut self, jump: impl FnOnce(&mut Self)) {
        let back = self.label();
        self.stream.put_bytes(&[0x68]);
        self.stream.put_field(elf::R_X86_64_32S, back.into());
        self.stream.end(Shape::Exact);
        jump(self);
        self.bind_return_address(back);
    }

    pub(super) fn indirect_branch(&mut self, op: &Op) -> Result<(), Error> {
        let register = self.load_branch_target(op)?;
        self.and_then_jump(op, register);
        Ok(())
    }

    /// Gets the target of an indirect branch into a dead register.
    pub(super) fn load_branch_target(&mut self, op: &Op) -> Result<Register, Error> {
        let instruction = &op.instruction;
        let own = instruction.op0_register();
        let register = match (Live::of(own) - op.live).pick() {
            Some(_) => own,
            None => self.dead_register(op)?,
        };
        if op.live.meets(Live::FLAGS) {
            return Err(Error::refuse(instruction, "its mask overwrites the flags, which are live; park them"));
        }
        if instruction.op0_kind() == OpKind::Memory {
            self.guard(&Op { live: Live::ALL, ..op.replace(load(low(register), memory_operand(instruction))) })?;
        } else if register != own {
            self.put_safe(&truncate(register, own).into())?;
        }
        Ok(register)
    }

    pub(super) fn and_then_jump(&mut self, op: &Op, register: Register) {
        let jump = |assembler: &mut Self| {
            assembler.put_and_then_jump(register, false);
            assembler.end_branch(Shape::Barrier);
        };
        if Class::of(op.instruction.code()) == Class::IndirectJump {
            if self.guards.last_pop == Some((register, self.stream.next_atom())) {
                // Straight after a `pop`, the verifier would take the jump for a return.
                self.keep_nop();
            }
            jump(self);
        } else if self.target() == Target::X86_64 {
            self.marked_call(|assembler| assembler.put_and_then_jump(register, true));
        } else {
            self.call_by_jump(jump);
        }
    }

    pub(super) fn guard_return(&mut self, op: &Op) -> Result<(), Error> {
        let register = self.dead_register(op)?;
        if op.live.meets(Live::FLAGS) {
            return Err(Error::refuse(&op.instruction, "its mask overwrites the flags, which are live; park them"));
        }
        // Move the return address up over the arguments, so that this stays a return that the loader can speed up.
        if op.instruction.op_count() > 0 {
            let arguments = i32::from(op.instruction.immediate16());
            self.reload(register, Register::RSP, 0)?;
            self.save(register, Register::RSP, arguments.into())?;
            let add = if self.target() == Target::Nacl32 { Code::Add_rm32_imm32 } else { Code::Add_rm64_imm32 };
            let step = known(Instruction::with2(add, self.target().word(Register::RSP), arguments));
            self.guard(&Op { live: op.live, ..step.into() })?;
        }
        self.stack_was_accessed();
        let atom = self.stream.next_atom();
        self.current_section().returns.push((atom, register));
        self.put_pop(register);
        self.put_and_then_jump(register, false);
        self.end_branch(Shape::Barrier);
        Ok(())
    }

    pub(super) fn dead_register(&self, op: &Op) -> Result<Register, Error> {
        (Live::REGISTERS - op.live).pick().ok_or_else(|| {
            let remedy = if self.target() == Target::Nacl32 { "park %ecx" } else { "park %r11" };
            Error::refuse(&op.instruction, format_args!("its mask needs a register, and all are live; {remedy}"))
        })
    }
}

fn direct_target(op: &Op) -> Result<Reference, Error> {
    match op.address {
        Some(target) if target.addend == 0 || matches!(target.referent, Referent::Symbol(_)) => Ok(target),
        _ => Err(Error::refuse(&op.instruction, "code moves, so a branch needs a label or a symbol as its target")),
    }
}

/// Whether a jump of 64-bit code tests `%ecx` rather than `%rcx`.
pub fn counts_in_ecx(code: Code) -> bool {
    matches!(code, Code::Jecxz_rel8_64 | Code::Loop_rel8_64_ECX | Code::Loope_rel8_64_ECX | Code::Loopne_rel8_64_ECX)
}
