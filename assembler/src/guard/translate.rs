//! Guards for code whose addresses are not all moved ones: translated branches, and return addresses as values.

use super::build::{at, known, load, low, store};
use super::fixed::Fixed;
use super::scratch::Borrowed;
use crate::atom::{JAE_SHORT, JB_SHORT, JE_SHORT, JNE_SHORT};
use crate::{Assembler, Class, Conventions, Error, Live, Op};
use halite_verifier::layout::BUNDLE_SIZE;
use iced_x86::{Code, Instruction, MemoryOperand, Register};

impl Assembler<'_> {
    /// Emits an indirect branch or a return whose target may be an original address.
    pub fn emit_translated(&mut self, op: &Op) -> Result<(), Error> {
        let op = Op { live: op.live | self.target().reserved(), ..*op };
        self.guards.spilled = 0;
        if Class::of(op.instruction.code()) == Class::Return {
            return self.translated_return(&op);
        }
        let register = self.load_branch_target(&op).inspect_err(|_| self.stream.abandon())?;
        self.translate(register)?;
        self.and_then_jump(&op, register);
        Ok(())
    }

    /// Translates the address where it is, so that the return stays one that the processor predicts.
    fn translated_return(&mut self, op: &Op) -> Result<(), Error> {
        let (register, top) = (low(self.dead_register(op)?), at(self.target().word(Register::RSP), 0));
        self.put_guarded(load(register, top))?;
        self.translate_then(register, |asm| asm.put_guarded(store(top, register)))?;
        self.guard(op).map(drop)
    }

    /// Replaces the offset in `register` by its moved address, if it is an original one. This overwrites the flags.
    pub fn translate(&mut self, register: Register) -> Result<(), Error> {
        self.translate_then(register, |_| Ok(()))
    }

    fn translate_then(
        &mut self,
        register: Register,
        then: impl FnOnce(&mut Self) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let (done, target) = (self.label(), self.target());
        for (bound, outside) in [(Fixed::OriginalStart, JB_SHORT), (Fixed::OriginalEnd, JAE_SHORT)] {
            let bound = self.fixed(bound);
            self.put_safe(&Op::with_immediate(
                known(Instruction::with2(Code::Cmp_rm32_imm32, low(register), 0)),
                bound,
            ))?;
            self.jump_to(outside, done);
        }
        let entry = MemoryOperand::with_index_scale_displ_size(target.word(register), 4, 0, target.bitness() / 8);
        let table = self.fixed(Fixed::Translation);
        self.guard(&Op::with_address(load(low(register), entry), table))?;
        then(self)?;
        self.bind(done);
        Ok(())
    }

    /// Clears the high half of the word at `offset(base)` if it is a return address that `call` pushed, so that code
    /// which goes on to read it sees the same at every base. Any other word, and `live`, stay as they are.
    pub fn make_return_address_an_offset(&mut self, base: Register, offset: i32, live: Live) -> Result<(), Error> {
        if !self.target().pushes_full_addresses() {
            return Ok(());
        }
        self.guards.spilled = 0;
        let (done, flags, offset) = (self.label(), live & Live::FLAGS, i64::from(offset));
        self.park(flags, 0)?;
        let mut borrowed = Borrowed::new(self, live, Live::of(base));
        let high = low(borrowed.take(self)?);
        let word = crate::Reference::from(self.fixed(Fixed::Base)).plus(4);
        self.guard(&Op::with_address(load(high, at(Register::RIP, 0)), word))?;
        for (test, differs) in [
            (Instruction::with2(Code::Test_rm32_r32, high, high), JE_SHORT),
            (Instruction::with2(Code::Cmp_rm32_r32, at(base, offset + 4), high), JNE_SHORT),
            (Instruction::with2(Code::Test_rm8_imm8, at(base, offset), BUNDLE_SIZE - 1), JNE_SHORT),
        ] {
            self.put_guarded(known(test))?;
            self.jump_to(differs, done);
        }
        self.put_guarded(known(Instruction::with2(Code::Mov_rm32_imm32, at(base, offset + 4), 0)))?;
        self.bind(done);
        borrowed.give_back(self, 0)?;
        self.unpark(flags)
    }

    /// Makes the operands that follow and name `R_X86_64_PC32` count from `origin` rather than from their own field.
    #[inline]
    pub fn count_distance_from(&mut self, origin: Option<crate::Reference>) {
        self.stream.origin = origin;
    }

    /// Adds a trap that names `instruction`.
    pub fn emit_trap(&mut self, instruction: &Instruction) {
        self.trap(instruction);
    }
}
