//! Keeps `%rsp` inside the sandbox, and makes reads of `%rsp` and `%rip` yield offsets.
//!
//! On `nacl64`, `%rbp` holds a full address too, and is treated alike.

use super::build::{at, known, lea, load, low, memory_operand, sized, store, truncate};
use super::memory::{is_near, is_near_stack_pointer, without_hints};
use super::scratch::{Borrowed, unused_slot};
use crate::atom::{Shape, has_narrow_address};
use crate::{Assembler, Cause, Error, Live, Op, Target};
use halite_verifier::layout::MAX_STACK_STEP;
use iced_x86::{Code, Instruction, Mnemonic, OpKind, Register};

impl Assembler<'_> {
    pub(super) fn guard_lea(&mut self, op: &Op) -> Result<Cause, Error> {
        let instruction = &op.instruction;
        let destination = instruction.op0_register();
        if let Some(clean) = without_hints(instruction) {
            return self.guard_lea(&op.replace(clean));
        }
        let (base, index) = (instruction.memory_base(), instruction.memory_index());
        let full = self.full_addresses();
        if full.has(destination) {
            self.guard_stack_pointer(op, destination.full_register())?;
        } else if instruction.is_ip_rel_memory_operand() {
            self.load_address(op)?;
            return Ok(Cause::Replacements);
        } else if !full.meets(Live::all_of([base, index])) || has_narrow_address(instruction) || !destination.is_gpr64()
        {
            self.put_safe(op)?;
        } else if op.address.is_none() && is_near(instruction) {
            self.put_safe(&op.replace(lea(low(destination), memory_operand(instruction))))?;
        } else {
            // The sum may be a difference of pointers, so all 64 bits of it matter.
            let mut borrowed = Borrowed::around(self, instruction, op.live);
            let mut free = Some(destination).filter(|&destination| base != destination && index != destination);
            let mut sum = *instruction;
            for (term, set) in
                [(base, Instruction::set_memory_base as fn(&mut _, _)), (index, Instruction::set_memory_index)]
            {
                if full.has(term) {
                    let offset = free.take().map_or_else(|| borrowed.take(self), Ok)?;
                    self.put_truncation(offset, term);
                    set(&mut sum, offset);
                }
            }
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

    /// Guards an instruction that names `pointer`, which holds a full address, as a register operand.
    pub(super) fn guard_stack_pointer(&mut self, op: &Op, pointer: Register) -> Result<(), Error> {
        let instruction = &op.instruction;
        if self.target() == Target::Nacl64 {
            if self.guard_frame_register(op)? {
                return Ok(());
            }
        } else if is_small_step(op) {
            self.guards.end_straight_line();
            self.put_safe(op)?;
            return self.probe_stack(op.live);
        }
        if matches!(instruction.code(), Code::Mov_rm64_r64 | Code::Mov_r64_rm64)
            && instruction.op_kinds().all(|kind| kind == OpKind::Register)
        {
            match (instruction.op0_register(), instruction.op1_register()) {
                (to, from) if to == from => {}
                (to, from) if from == pointer => self.put_truncation(to, from),
                (_, from) => self.switch_to(pointer, from, op.live)?,
            }
            return Ok(());
        }

        // Do the work on a copy that holds the offset.
        let writes = instruction.mnemonic() != Mnemonic::Push && self.effects(instruction).writes.has(pointer);
        let mut borrowed = Borrowed::around(self, instruction, op.live);
        let copy = borrowed.take(self)?;
        if instruction.mnemonic() == Mnemonic::Pop && pointer == Register::RSP {
            self.reload(copy, Register::RSP, 0)?;
        } else {
            self.guard_on_copy(op, pointer, copy)?;
        }
        match writes {
            true => self.switch(pointer, copy, borrowed, op.live),
            false => borrowed.give_back(self, instruction.stack_pointer_increment().into()),
        }
    }

    /// Guards `op` with the offset of `pointer`, in `copy`, in place of `pointer` itself.
    fn guard_on_copy(&mut self, op: &Op, pointer: Register, copy: Register) -> Result<(), Error> {
        let mut changed = op.instruction;
        let replaces = matches!(changed.mnemonic(), Mnemonic::Mov | Mnemonic::Lea) && changed.op0_register() == pointer;
        if !replaces {
            self.put_truncation(copy, pointer);
        }
        for operand in 0..changed.op_count() {
            let register = changed.op_register(operand);
            if register.full_register() == pointer {
                changed.set_op_register(operand, sized(copy, register.size()));
            }
        }
        // A split stack compares %rsp with a thread-local limit on entry, where every register is live. It goes on to
        // return past the instruction after its call.
        let is_on_entry = (Live::REGISTERS - op.live - Live::of(copy)).pick().is_none();
        if changed.segment_prefix() == Register::FS && changed.mnemonic() == Mnemonic::Cmp && is_on_entry {
            return Err(Error::refuse(&op.instruction, "a split stack is not supported; build without -fsplit-stack"));
        }
        self.guard(&Op { live: op.live | Live::of(copy), ..op.replace(changed) }).map(drop)
    }

    /// Moves `pointer` to the offset in `register`, which keeps its value if it is live.
    fn switch_to(&mut self, pointer: Register, register: Register, live: Live) -> Result<(), Error> {
        self.switch(pointer, register, Borrowed::new(self, live, Live::of(register)), live)?;
        if live.has(register) && self.target() == Target::X86_64 {
            self.put_truncation(register, register);
        }
        Ok(())
    }

    fn switch(
        &mut self,
        pointer: Register,
        register: Register,
        mut borrowed: Borrowed,
        live: Live,
    ) -> Result<(), Error> {
        let is_nacl = self.target() == Target::Nacl64;
        let spare = if live.meets(Live::FLAGS) && !is_nacl { Some(borrowed.take(self)?) } else { None };
        // Spills stay on the old stack, so one more register must remember it.
        let mut old_stack = Register::RSP;
        if borrowed.has_spilled() && pointer == Register::RSP {
            old_stack = borrowed.take(self)?;
            self.put_truncation(old_stack, Register::RSP);
        }
        if is_nacl {
            self.set_frame_register(pointer, &truncate(pointer, register).into(), live)?;
        } else {
            self.put_rebase(&[register], spare)?;
            self.put_raw(known(Instruction::with2(Code::Mov_rm64_r64, Register::RSP, register)))?;
            self.end_branch(Shape::Exact);
        }
        borrowed.give_back_from(self, old_stack, 0)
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
