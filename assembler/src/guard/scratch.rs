//! Borrows registers, and parks live state, in stack slots below the red zone.
//!
//! Nothing else writes there: a guest has no signal handlers, and the host's run on another stack.

use super::build::{at, known, low};
use crate::atom::JNE_SHORT;
use crate::{Assembler, Conventions, Error, Label, Live, Op};
use iced_x86::{Code, Instruction, MemoryOperand, Register};

const RED_ZONE: i64 = 128;
/// Where the scratch register and the flags wait during an indirect branch, relative to `%rsp` on arrival.
const PARKED_REGISTER: i64 = -RED_ZONE - 8;
const PARKED_FLAGS: i64 = -RED_ZONE - 16;
/// The first slot for borrowed registers, clear of what is parked for a call.
pub const SPILL_SLOTS: i64 = -RED_ZONE - 40;

/// The registers that one guard has borrowed.
pub struct Borrowed {
    live: Live,
    /// What may still be borrowed, at the price of a spill if it is live.
    allowed: Live,
    /// Each with its slot.
    spilled: Vec<(Register, usize)>,
}

impl Borrowed {
    /// Prepares to borrow registers other than `reserved`, keeping `live` intact.
    pub fn new(assembler: &Assembler, live: Live, reserved: Live) -> Self {
        let allowed = Live::REGISTERS - reserved - assembler.target().reserved();
        Self { live, allowed, spilled: Vec::new() }
    }

    /// Prepares to borrow registers that `instruction` does not use, and could be encoded with.
    pub fn around(assembler: &mut Assembler, instruction: &Instruction, live: Live) -> Self {
        let effects = assembler.effects(instruction);
        let mut reserved =
            effects.reads | effects.writes | Live::all_of([instruction.memory_base(), instruction.memory_index()]);
        // A REX prefix would turn %ah into %spl.
        if (0..2).any(|operand| (Register::AH..=Register::BH).contains(&instruction.op_register(operand))) {
            reserved |= Live::EXTENDED;
        }
        Self::new(assembler, live, reserved)
    }

    pub fn has_dead(&self) -> bool {
        (self.allowed - self.live).pick().is_some()
    }

    pub fn has_spilled(&self) -> bool {
        !self.spilled.is_empty()
    }

    /// A register that the guard may overwrite.
    pub fn take(&mut self, assembler: &mut Assembler) -> Result<Register, Error> {
        let register = (self.allowed - self.live)
            .pick()
            .or(self.allowed.pick())
            .expect("no instruction uses half of the registers");
        self.take_this(assembler, register).map(|()| register)
    }

    /// Borrows a particular register.
    pub fn take_this(&mut self, assembler: &mut Assembler, register: Register) -> Result<(), Error> {
        if self.live.has(register) {
            // A guard may call on another, which spills further down.
            let index = assembler.guards.spilled;
            assembler.guards.spilled += 1;
            assembler.save(register, Register::RSP, slot(index))?;
            self.spilled.push((register, index));
        }
        self.allowed = self.allowed - Live::of(register);
        Ok(())
    }

    /// Restores the spilled registers, after `%rsp` has risen by `stack_change`.
    pub fn give_back(self, assembler: &mut Assembler, stack_change: i64) -> Result<(), Error> {
        self.give_back_from(assembler, Register::RSP, -stack_change)
    }

    /// Restores the spilled registers, given that the old `%rsp` is `offset` past `base`, which must be the last one borrowed.
    pub fn give_back_from(self, assembler: &mut Assembler, base: Register, offset: i64) -> Result<(), Error> {
        for &(register, index) in &self.spilled {
            assembler.reload(register, base, slot(index) + offset)?;
        }
        assembler.guards.spilled -= self.spilled.len();
        Ok(())
    }
}

fn slot(index: usize) -> i64 {
    SPILL_SLOTS - 8 * index as i64
}

impl Assembler<'_> {
    /// Sets so many bytes aside, after the spills so far, and returns their offset from `%rsp`.
    pub(super) fn reserve_scratch(&mut self, bytes: usize) -> i64 {
        self.guards.spilled += bytes / 8;
        slot(self.guards.spilled - 1)
    }

    pub(super) fn release_scratch(&mut self, bytes: usize) {
        self.guards.spilled -= bytes / 8;
    }

    /// Saves the scratch register or the flags, as `state` says, so that the indirect branch or return which follows may overwrite them.
    /// `stack_change` is what that branch adds to `%rsp`. The code at the target calls [`Assembler::unpark`].
    pub fn park(&mut self, state: Live, stack_change: i64) -> Result<(), Error> {
        if state.meets(Live::FLAGS) {
            self.borrowing_rax(|assembler| {
                assembler.put_guarded(Instruction::with(Code::Lahf))?;
                assembler.put_guarded(known(Instruction::with1(Code::Seto_rm8, Register::AL)))?;
                assembler.save(Register::RAX, Register::RSP, PARKED_FLAGS + stack_change)
            })?;
        }
        let scratch = self.target().scratch_register();
        if state.has(scratch) {
            self.save(scratch, Register::RSP, PARKED_REGISTER + stack_change)?;
        }
        Ok(())
    }

    /// [`Assembler::park`] for the `branch` that follows.
    pub fn park_for(&mut self, branch: &Instruction, state: Live) -> Result<(), Error> {
        let stack_change = branch.stack_pointer_increment().into();
        if !state.is_empty() && (-PARKED_REGISTER - 7..-PARKED_FLAGS + 8).contains(&stack_change) {
            let reason = "its return address is where live state must be parked; pop the arguments in the caller";
            return Err(Error::refuse(branch, reason));
        }
        self.park(state, stack_change)
    }

    /// Restores the scratch register if it holds `entry`, as it does when an indirect branch there had to use it.
    pub fn unpark_if_entered_by(&mut self, entry: Label) -> Result<(), Error> {
        let (scratch, kept) = (self.target().scratch_register(), self.label());
        self.put_safe(&Op::with_immediate(known(Instruction::with2(Code::Cmp_rm32_imm32, low(scratch), 0)), entry))?;
        self.jump_to(JNE_SHORT, kept);
        self.unpark(Live::of(scratch))?;
        self.bind(kept);
        Ok(())
    }

    /// Restores what [`Assembler::park`] saved.
    pub fn unpark(&mut self, state: Live) -> Result<(), Error> {
        if state.meets(Live::FLAGS) {
            self.borrowing_rax(|assembler| {
                assembler.reload(Register::RAX, Register::RSP, PARKED_FLAGS)?;
                assembler.restore_flags_from_ax(1)
            })?;
        }
        let scratch = self.target().scratch_register();
        if state.has(scratch) {
            self.reload(scratch, Register::RSP, PARKED_REGISTER)?;
        }
        Ok(())
    }

    /// Sets the overflow flag if `%al` is `overflow` rather than zero, and the other flags from `%ah`.
    pub(super) fn restore_flags_from_ax(&mut self, overflow: i32) -> Result<(), Error> {
        self.put_guarded(known(Instruction::with2(Code::Add_AL_imm8, Register::AL, 0x80 - overflow)))?;
        self.put_guarded(Instruction::with(Code::Sahf))
    }

    pub(super) fn borrowing_rax(&mut self, body: impl FnOnce(&mut Self) -> Result<(), Error>) -> Result<(), Error> {
        let mut borrowed = Borrowed::new(self, Live::ALL, Live::NONE);
        borrowed.take_this(self, Register::RAX)?;
        body(self)?;
        borrowed.give_back(self, 0)
    }
}

/// A slot that is always safe to overwrite.
pub fn unused_slot() -> MemoryOperand {
    at(Register::RSP, SPILL_SLOTS + 8)
}
