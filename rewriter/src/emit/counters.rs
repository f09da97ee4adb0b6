//! Makes code count how often its blocks run, in the form that a [`Profile`](crate::Profile) reads.
//!
//! Threads may lose each other's counts, which is good enough.

use super::emitter::{Counters, Emitter, jump};
use crate::error::Error;
use crate::optimise::{COUNTER_SECTION, Movable, RECORD_ADDRESS, record_header};
use crate::program::{Node, direct};
use crate::read::Names;
use halite_assembler::elf::Section;
use halite_assembler::{Live, Op, Reference};
use iced_x86::{Code as Opcode, IcedError, Instruction, MemoryOperand, Register};
use object::elf;

impl Emitter<'_, '_> {
    /// Adds counters for the code that an optimiser could move.
    pub fn add_counters(&mut self, movable: &Movable) {
        let (unit, object) = (self.found.unit, &*self.asm.object());
        let (names, mut data, mut records) = (Names::new(object, &unit.text), Vec::new(), Vec::new());
        let mut offsets = vec![None; unit.graph.block_count() as usize];
        for function in (0..unit.code.outline.functions.len()).filter(|&it| movable.has_group(unit.graph.group_of(it)))
        {
            records.extend(unit.graph.blocks_of(function).next().map(|entry| (data.len() as u64, entry)));
            data.extend(record_header(unit, &names, function));
            for block in unit.graph.blocks_of(function) {
                offsets[block as usize] = Some(data.len() as u32);
                data.extend([0; 16]);
            }
        }
        let empty = Section::new(COUNTER_SECTION, elf::SHF_ALLOC | elf::SHF_WRITE, 8);
        let section = self.asm.object().add_section(Section { data: data.into(), ..empty });
        for (record, entry) in records {
            let address = Reference { relocation: Some(elf::R_X86_64_32), ..self.home(entry) };
            self.asm.pointer(section, record + RECORD_ADDRESS, address);
        }
        self.counters = Some(Counters { symbol: self.asm.object().section_symbol(section), offsets });
    }

    fn counter(&self, block: Node) -> Option<Reference> {
        let Counters { symbol, offsets } = self.counters.as_ref()?;
        Some(Reference::from(*symbol).plus(offsets[block as usize]?.into()))
    }

    /// Counts what is due before the instruction at `index` of `block`.
    pub fn count_before(&mut self, block: Node, index: usize) -> Result<(), Error> {
        let (unit, Some(counter)) = (self.found.unit, self.counter(block)) else { return Ok(()) };
        if index == unit.graph.instructions(block).start {
            self.increment(counter, self.found.state.liveness.before[block as usize].all())?;
        }
        let is_free = || !(self.found.at_branch(index).1 | unit.code.effects[index].reads).meets(Live::R11);
        if unit.code.instructions[index].is_indirect() && self.found.is_target_testable(index) && is_free() {
            self.vote(index, counter.plus(8))?;
        }
        Ok(())
    }

    /// Counts that the conditional jump which ends `block` was not taken, if it has one.
    pub fn count_after(&mut self, block: Node) -> Result<(), Error> {
        let unit = self.found.unit;
        match self.counter(block) {
            Some(counter) if unit.code.instructions[unit.graph.last(block)].code.is_jcc_short_or_near() => {
                self.increment(counter.plus(8), self.found.state.liveness.after[block as usize].all())
            }
            _ => Ok(()),
        }
    }

    fn increment(&mut self, counter: Reference, live: Live) -> Result<(), Error> {
        let parked = if live.meets(Live::FLAGS) { Live::FLAGS } else { Live::NONE };
        self.asm.park(parked, 0)?;
        self.on(counter, Instruction::with1(Opcode::Inc_rm64, word()))?;
        Ok(self.asm.unpark(parked)?)
    }

    /// Takes a step of Boyer and Moore's majority vote on the target of the branch at `index`.
    fn vote(&mut self, index: usize, candidate: Reference) -> Result<(), Error> {
        let (margin, [agrees, replaces, done]) = (candidate.plus(4), [(); 3].map(|()| self.asm.label()));
        let load = self.with_target(index, |operand| match operand {
            Ok(register) => Instruction::with2(Opcode::Mov_r32_rm32, Register::R11D, register),
            Err(memory) => Instruction::with2(Opcode::Mov_r32_rm32, Register::R11D, memory),
        });
        self.asm.emit(load)?;
        self.on(candidate, Instruction::with2(Opcode::Cmp_rm32_r32, word(), Register::R11D))?;
        self.asm.emit(Op::with_address(direct(Opcode::Je_rel32_64), agrees))?;
        self.on(margin, Instruction::with2(Opcode::Cmp_rm32_imm8, word(), 0))?;
        self.asm.emit(Op::with_address(direct(Opcode::Je_rel32_64), replaces))?;
        self.on(margin, Instruction::with1(Opcode::Dec_rm32, word()))?;
        self.asm.emit(jump(done))?;
        self.asm.bind(replaces);
        self.on(candidate, Instruction::with2(Opcode::Mov_rm32_r32, word(), Register::R11D))?;
        self.asm.bind(agrees);
        self.on(margin, Instruction::with1(Opcode::Inc_rm32, word()))?;
        self.asm.bind(done);
        Ok(())
    }

    /// Emits an instruction whose memory operand is [`word`], on `counter`.
    fn on(&mut self, counter: Reference, instruction: Result<Instruction, IcedError>) -> Result<(), Error> {
        Ok(self.asm.emit(Op::with_address(instruction.expect("the operands suit the opcode"), counter))?)
    }
}

fn word() -> MemoryOperand {
    MemoryOperand::with_base(Register::RIP)
}
