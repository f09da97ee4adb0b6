//! Replaces each ordinary instruction with its guarded form. `docs/abi.md` lists the sequences.
//!
//! No register is reserved, so a guard borrows a dead one, or spills a live one below the red zone. Every guard leaves the
//! live registers, the live flags and the red zone as they were.

mod branch;
mod build;
mod emulate;
mod fixed;
mod memory;
mod nacl;
mod rare;
mod scratch;
mod shortcut;
mod stack;
mod state;
mod translate;

pub use build::memory_operand;
pub use fixed::{ORIGINAL_END, ORIGINAL_START, TRANSLATION};
pub use shortcut::{Shortcut, Traits};

use crate::assembler::Trap;
use crate::atom::Shape;
use crate::class::usual_form;
use crate::elf::SymbolId;
use crate::{Assembler, Cause, Class, Effects, Error, Live, Op, Target, att_syntax};
use iced_x86::{EncodingKind, Instruction, InstructionInfoFactory, Mnemonic, OpKind, Register};

/// What the guards remember from one instruction to the next.
pub struct GuardState {
    /// Made on first use, since most guards need none.
    info: Option<InstructionInfoFactory>,
    /// The atom that probes the latest step of `%rsp`, while a real access could still make it needless.
    open_probe: Option<u32>,
    /// The latest `pop` of a register, and the atom after it.
    last_pop: Option<(Register, u32)>,
    /// The atom after the latest `popf`.
    after_popf: Option<u32>,
    /// How many spill slots are in use.
    pub spilled: usize,
    fixed: [Option<SymbolId>; 8],
}

impl GuardState {
    pub fn new() -> Self {
        Self { info: None, open_probe: None, last_pop: None, after_popf: None, spilled: 0, fixed: [None; 8] }
    }

    /// Notes that control may leave, so that later accesses no longer vouch for an earlier step of `%rsp`.
    pub fn end_straight_line(&mut self) {
        self.open_probe = None;
    }
}

impl Assembler<'_> {
    /// Emits the guarded form of `op`, and says what any growth is due to.
    pub(crate) fn guard(&mut self, op: &Op) -> Result<Cause, Error> {
        let instruction = &op.instruction;
        let class = Class::of(instruction.code());
        if class == Class::Emulated
            && let Some(code) = usual_form(instruction.code())
        {
            let mut usual = *instruction;
            usual.set_code(code);
            if instruction.op0_register().is_gpr64() && instruction.op1_register().is_xmm() {
                usual.set_op0_register(instruction.op0_register().full_register32());
            }
            return self.guard(&op.replace(usual));
        }
        if self.target() != Target::X86_64 {
            // Native Client refuses bits that the processor ignores, and encoding anew clears them.
            if !op.encoding.is_empty() && instruction.encoding() == EncodingKind::VEX {
                return self.guard(&op.replace(*instruction));
            } else if let Some(cause) = self.guard_for_nacl(op, class)? {
                return Ok(cause);
            }
        }
        if instruction.segment_prefix() == Register::GS && class != Class::Nop {
            return Ok(self.trap(instruction));
        }
        match class {
            Class::Plain => self.guard_plain(op),
            Class::Nop => Ok(Cause::DroppedNops),
            Class::Forbidden => Ok(self.trap(instruction)),
            Class::Trap => {
                self.stream.put(&op.replace(Instruction::with(instruction.code())))?;
                self.end_branch(Shape::Barrier);
                Ok(Cause::Replacements)
            }
            Class::Lea => self.guard_lea(op),
            Class::Jump => self.guard_jump(op).map(|()| Cause::JumpSizes),
            Class::Call => self.guard_call(op).map(|()| Cause::NopPadding),
            Class::IndirectJump | Class::IndirectCall => self.indirect_branch(op).map(|()| Cause::IndirectBranches),
            Class::Return => self.guard_return(op).map(|()| Cause::Returns),
            Class::String => self.guard_string(op).map(|()| Cause::Replacements),
            Class::Emulated => self.emulate(op).map(|()| Cause::Replacements),
        }
    }

    fn guard_plain(&mut self, op: &Op) -> Result<Cause, Error> {
        if let Some(pointer) = self.full_address_operand(&op.instruction) {
            return self.guard_stack_pointer(op, pointer).map(|()| Cause::StackPointer);
        }
        self.guard_access(op)
    }

    /// The registers that hold a full address, and must yield an offset when they are read.
    fn full_addresses(&self) -> Live {
        match self.target() {
            Target::Nacl64 => Live::all_of([Register::RSP, Register::RBP]),
            _ => Live::of(Register::RSP),
        }
    }

    /// The first register operand that is one of [`Assembler::full_addresses`].
    fn full_address_operand(&self, instruction: &Instruction) -> Option<Register> {
        let operands = [instruction.op0_register(), instruction.op1_register(), instruction.op2_register()];
        let full = self.full_addresses();
        if !Live::all_of(operands).meets(full) {
            return None;
        }
        operands.into_iter().find(|&register| full.has(register)).map(Register::full_register)
    }

    /// Emits an instruction that is safe as it stands.
    fn put_safe(&mut self, op: &Op) -> Result<(), Error> {
        self.stream.put(op)?;
        self.end_safe(&op.instruction);
        Ok(())
    }

    fn end_safe(&mut self, instruction: &Instruction) {
        use Mnemonic::{Pop, Push};
        let mnemonic = instruction.mnemonic();
        let is_paddable =
            self.target() == Target::X86_64 && !sets_up_frame(self.stream.open_bytes()) && takes_prefixes(mnemonic);
        self.stream.end(if is_paddable { Shape::Paddable } else { Shape::Exact }).fuses = fuses(mnemonic);
        if matches!(mnemonic, Push | Pop) {
            self.stack_was_accessed();
            if mnemonic == Pop && instruction.op0_kind() == OpKind::Register {
                self.guards.last_pop = Some((instruction.op0_register(), self.stream.next_atom()));
            }
        }
    }

    /// Emits an instruction that the guards made, which may need a mask itself.
    fn put_guarded(&mut self, instruction: Instruction) -> Result<(), Error> {
        self.guard(&instruction.into()).map(drop)
    }

    /// Closes an atom that may branch.
    fn end_branch(&mut self, shape: Shape) {
        self.stream.end(shape);
        self.guards.end_straight_line();
    }

    /// Emits a trap that names `instruction`.
    fn trap(&mut self, instruction: &Instruction) -> Cause {
        self.traps.push(Trap { atom: self.stream.next_atom(), text: att_syntax(instruction) });
        self.stream.put_bytes(&[0x0f, 0x0b]);
        self.end_branch(Shape::Barrier);
        Cause::Replacements
    }

    fn effects(&mut self, instruction: &Instruction) -> Effects {
        Effects::of(instruction, self.guards.info.get_or_insert_with(InstructionInfoFactory::new))
    }
}

/// Debuggers know a function's prologue by these exact bytes.
fn sets_up_frame(bytes: &[u8]) -> bool {
    matches!(bytes, [0x55] | [0x89, 0xe5])
}

fn takes_prefixes(mnemonic: Mnemonic) -> bool {
    !matches!(mnemonic, Mnemonic::Wait | Mnemonic::Pause)
}

/// Whether a conditional jump can fuse with this.
fn fuses(mnemonic: Mnemonic) -> bool {
    use Mnemonic::{Add, And, Cmp, Dec, Inc, Sub, Test};
    matches!(mnemonic, Cmp | Test | Add | Sub | And | Inc | Dec)
}
