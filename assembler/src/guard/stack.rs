//! Keeps `%rsp` inside the sandbox, and makes reads of `%rsp` and `%rip` yield offsets.

use super::build::{at, known, lea, load, low, memory_operand, sized, store, truncate};
use super::memory::{is_near_stack_pointer, without_hints};
use super::scratch::{Borrowed, unused_slot};
use crate::atom::Shape;
use crate::{Assembler, Cause, Error, Live, Op};
use halite_verifier::layout::MAX_STACK_STEP;
use iced_x86::{Code, Instruction, Mnemonic, OpKind, Register};

impl Assembler<'_> {
    pub(super) fn guard_lea(&mut self, op: &Op) -> Result<Cause, Error> {
        let instruction = &op.instruction;
        let destination = instruction.op0_register();
        if let Some(clean) = without_hints(instruction) {
            return self.guard_lea(&op.replace(clean));
        }
        if destination.full_register() == Register::RSP {
            self.guard_stack_pointer(op)?;
        } else if instruction.is_ip_rel_memory_operand() {
            self.load_address(op)?;
            return Ok(Cause::Replacements);
        } else if instruction.memory_base() != Register::RSP || !destination.is_gpr64() {
            self.put_safe(op)?;
        } else if op.address.is_none() && is_near_stack_pointer(instruction) {
            self.put_safe(&op.replace(lea(low(destination), memory_operand(instruction))))?;
        } else {
            // The sum may be a difference of pointers, so all 64 bits of it matter.
            let mut borrowed = Borrowed::around(self, instruction, op.live);
            let offset = if instruction.memory_index() == destination { borrowed.take(self)? } else { destination };
            self.put_safe(&truncate(offset, Register::RSP).into())?;
            let mut sum = *instruction;
            sum.set_memory_base(offset);
            self.put_safe(&op.replace(sum))?;
            borrowed.give_back(self, 0)?;
        }
        Ok(Cause::StackPointer)
    }

    /// Turns `lea target(%rip)` into a move of the target's offset.
    fn load_address(&mut self, op: &Op) -> Result<(), Error> {
        let destination = op.instruction.op0_register();
        let Some(address) = op.address.filter(|_| destination.size() >= 4) else {
            return Err(Error::refuse(&op.instruction, "it needs a label or a symbol, and a 32- or 64-bit register"));
        };
        if address.relocation.is_some() {
            return self.put_safe(&op.replace(lea(low(destination), memory_operand(&op.instruction))));
        }
        // A pointer that is biased to before its array may be negative.
        let mov = if address.addend < 0 && destination.is_gpr64() {
            Instruction::with2(Code::Mov_rm64_imm32, destination, 0)
        } else {
            Instruction::with2(Code::Mov_r32_imm32, low(destination), 0)
        };
        self.put_safe(&Op::with_immediate(known(mov), address))
    }

    /// Guards an instruction that names the stack pointer as a register operand.
    pub(super) fn guard_stack_pointer(&mut self, op: &Op) -> Result<(), Error> {
        let instruction = &op.instruction;
        if is_small_step(op) {
            self.guards.end_straight_line();
            self.put_safe(op)?;
            return self.probe_stack(op.live);
        }
        if matches!(instruction.code(), Code::Mov_rm64_r64 | Code::Mov_r64_rm64)
            && instruction.op_kinds().all(|kind| kind == OpKind::Register)
        {
            return match (instruction.op0_register(), instruction.op1_register()) {
                (Register::RSP, Register::RSP) => Ok(()),
                (to, Register::RSP) => self.put_safe(&truncate(to, Register::RSP).into()),
                (_, from) => self.switch_stack_to(from, op.live),
            };
        }

        // Do the work on a copy that holds the offset.
        let pops = instruction.mnemonic() == Mnemonic::Pop;
        let writes = instruction.mnemonic() != Mnemonic::Push && self.effects(instruction).writes.has(Register::RSP);
        let mut borrowed = Borrowed::around(self, instruction, op.live);
        if pops {
            return self.switch_stack_by(borrowed, op.live, |assembler, copy| {
                assembler.put_guarded(load(copy, at(Register::RSP, 0)))
            });
        }
        let on_copy = |assembler: &mut Self, copy: Register| {
            let replaces = matches!(instruction.mnemonic(), Mnemonic::Mov | Mnemonic::Lea)
                && instruction.op0_register() == Register::RSP;
            if !replaces {
                assembler.put_safe(&truncate(copy, Register::RSP).into())?;
            }
            let mut changed = *instruction;
            for operand in 0..instruction.op_count() {
                let register = instruction.op_register(operand);
                if register.full_register() == Register::RSP {
                    changed.set_op_register(operand, sized(copy, register.size()));
                }
            }
            // Only one guard can use the spill slots, and a thread-local operand may need them.
            if changed.segment_prefix() == Register::FS
                && !replaces
                && (Live::REGISTERS - op.live - Live::of(copy)).pick().is_none()
            {
                return Err(Error::refuse(
                    instruction,
                    "no register is free; copy %rsp to another register first, or build without -fsplit-stack",
                ));
            }
            assembler.guard(&Op { live: op.live | Live::of(copy), ..op.replace(changed) }).map(drop)
        };
        if writes {
            return self.switch_stack_by(borrowed, op.live, on_copy);
        }
        let copy = borrowed.take(self)?;
        on_copy(self, copy)?;
        borrowed.give_back(self, instruction.stack_pointer_increment().into())
    }

    /// Moves `%rsp` to the offset in `register`, which keeps its value if it is live.
    pub(super) fn switch_stack_to(&mut self, register: Register, live: Live) -> Result<(), Error> {
        self.switch_stack(register, Borrowed::new(live, Live::of(register)), live)?;
        if live.has(register) {
            self.put_safe(&truncate(register, register).into())?;
        }
        Ok(())
    }

    /// Moves `%rsp` to the offset that `compute` leaves in the register that it is given.
    fn switch_stack_by(
        &mut self,
        mut borrowed: Borrowed,
        live: Live,
        compute: impl FnOnce(&mut Self, Register) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let register = borrowed.take(self)?;
        compute(self, register)?;
        self.switch_stack(register, borrowed, live)
    }

    fn switch_stack(&mut self, register: Register, mut borrowed: Borrowed, live: Live) -> Result<(), Error> {
        let spare = if live.meets(Live::FLAGS) { Some(borrowed.take(self)?) } else { None };
        // Spills stay on the old stack, so one more register must remember it.
        let old_stack = if borrowed.has_spilled() { Some(borrowed.take(self)?) } else { None };
        if let Some(old_stack) = old_stack {
            self.put_safe(&truncate(old_stack, Register::RSP).into())?;
        }
        self.put_rebase(&[register], spare)?;
        self.put_raw(known(Instruction::with2(Code::Mov_rm64_r64, Register::RSP, register)))?;
        self.end_branch(Shape::Exact);
        old_stack.map_or(Ok(()), |old_stack| borrowed.give_back_from(self, old_stack, 0))
    }

    /// Touches the stack after a step. The probe is withdrawn if the code goes on to do so itself.
    fn probe_stack(&mut self, live: Live) -> Result<(), Error> {
        let probe = match (Live::REGISTERS - live).pick() {
            _ if !live.meets(Live::FLAGS) => {
                known(Instruction::with2(Code::Test_rm32_r32, at(Register::RSP, 0), Register::ESP))
            }
            Some(dead) => load(low(dead), at(Register::RSP, 0)),
            None => store(unused_slot(), Register::RAX),
        };
        self.guards.open_probe = Some(self.stream.next_atom());
        self.put_safe(&probe.into())
    }

    /// Notes an access that faults if `%rsp` has stepped into a guard.
    pub(super) fn stack_was_accessed(&mut self) {
        if let Some(probe) = self.guards.open_probe.take() {
            let atom = &mut self.stream.atoms[probe as usize];
            self.growth[Cause::StackPointer] -= i64::from(std::mem::take(&mut atom.size));
            atom.fuses = false;
        }
    }
}

/// Whether the instruction moves `%rsp` by a constant that cannot pass a guard.
fn is_small_step(op: &Op) -> bool {
    let instruction = &op.instruction;
    if instruction.op0_register() != Register::RSP || op.address.is_some() || op.immediate.is_some() {
        return false;
    }
    let step = match instruction.code() {
        Code::Add_rm64_imm8 | Code::Add_rm64_imm32 | Code::Sub_rm64_imm8 | Code::Sub_rm64_imm32 => {
            instruction.immediate(1)
        }
        Code::And_rm64_imm8 | Code::And_rm64_imm32 if instruction.immediate(1).wrapping_neg().is_power_of_two() => {
            instruction.immediate(1)
        }
        Code::Lea_r64_m if is_near_stack_pointer(instruction) => instruction.memory_displacement64(),
        _ => return false,
    };
    (step as i64).unsigned_abs() <= MAX_STACK_STEP.into() && without_hints(instruction).is_none()
}
