//! Emits the blocks of a code section in order, with labels for their addresses and liveness for their guards.

use super::emitter::{Emitter, jump};
use crate::analyse::dispatch::Copies;
use crate::error::Error;
use crate::program::{Certainty, Lifted, Marks, Node, Unit};
use crate::read::{Address, TextSection};
use halite_assembler::{Assembler, Conventions, Live};
use halite_verifier::layout::BUNDLE_SIZE;
use iced_x86::{Code as Opcode, Instruction};
use std::ops::Range;

impl<'o> Emitter<'_, 'o> {
    /// Emits `blocks`, which are all those of `section`.
    pub fn blocks(&mut self, section: &TextSection, blocks: Range<Node>, copies: &Copies) -> Result<(), Error> {
        let (found, code, graph) = (self.found, &self.found.unit.code, &self.found.unit.graph);
        let first = |block: Node| &code.instructions[graph.instructions(block).start];
        let is_apart = |&block: &Node| code.has_overlaps && first(block).certainty == Certainty::Overlapping;
        let (apart, mut in_line) =
            (Vec::from_iter(blocks.clone().filter(is_apart)), blocks.filter(|it| !is_apart(it)).peekable());
        let (mut function_end, mut is_live) = (0, false);
        while let Some(block) = in_line.next() {
            let (start, next) = (first(block).start(), in_line.peek().copied());
            if start >= function_end {
                let function = code.outline.function_at(start);
                function_end = code.outline.functions.get(function + 1).copied().unwrap_or(Address::MAX);
                is_live = found.is_live(start);
            }
            if is_live {
                self.block(block, next, section.start, copies, Assembler::mark)?;
            } else if next.is_none_or(|next| first(next).start() >= function_end) {
                // A trap stands for a function that nothing reaches, which keeps its symbol and debug data valid.
                self.asm.mark(code.instructions[graph.last(block)].start() - section.start);
                self.asm.emit(Instruction::with(Opcode::Ud2))?;
            }
        }
        if !apart.is_empty() {
            self.asm.mark(section.end - section.start);
            self.end_flow()?;
        }
        for block in apart.into_iter().filter(|&block| found.is_live(first(block).start())) {
            self.block(block, None, section.start, copies, |_, _| {})?;
        }
        Ok(())
    }

    /// Keeps control from falling into what follows.
    pub fn end_flow(&mut self) -> Result<(), Error> {
        if self.asm.falls_through() {
            self.asm.emit(Instruction::with(Opcode::Ud2))?;
        }
        Ok(())
    }

    /// Emits a block that `following` comes after, and has `mark` record the offset of each instruction.
    fn block(
        &mut self,
        block: Node,
        following: Option<Node>,
        section_start: Address,
        copies: &Copies,
        mark: impl Fn(&mut Assembler<'o>, u32) + Copy,
    ) -> Result<(), Error> {
        let unit = self.found.unit;
        let range = unit.graph.instructions(block);
        let (first, last) = (&unit.code.instructions[range.start], range.end - 1);
        self.enter(block, first, section_start)
            .map_err(|error| unit.text.refuse(self.asm.object(), first.start(), error))?;

        let Some(copied) = copies.get(&block) else {
            self.body(block, range.len(), section_start, mark)?;
            match unit.code.next(last).map(|next| unit.graph.block_of(next)) {
                Some(next) if Some(next) != following => self.asm.emit(jump(self.labels[next as usize]))?,
                // That this call does not return was a guess.
                None if unit.code.instructions[last].may_not_return()
                    && !unit.code.outline.is_compiled(first.start()) =>
                {
                    self.end_flow()?
                }
                _ => {}
            }
            return Ok(());
        };
        self.body(block, range.len() - 1, section_start, mark)?;
        let site = unit.code.instructions[last].start() - section_start;
        self.asm.mark(site);
        for block in copied.clone() {
            self.body(block, unit.graph.instructions(block).len(), section_start, Assembler::mark_copy)?;
        }
        self.asm.mark_copy(site);
        Ok(())
    }

    /// Emits the first `count` instructions of a block.
    fn body(
        &mut self,
        block: Node,
        count: usize,
        section_start: Address,
        mark: impl Fn(&mut Assembler<'o>, u32),
    ) -> Result<(), Error> {
        let (unit, range) = (self.found.unit, self.found.unit.graph.instructions(block));
        self.live.clear();
        for (position, (index, lifted)) in range.clone().zip(&unit.code.instructions[range]).take(count).enumerate() {
            mark(&mut self.asm, lifted.start() - section_start);
            let result = match self.take_shortcut(index, lifted) {
                Ok(false) => {
                    let decoded = unit.decode(index);
                    let needs_live = self.needs_live(index, &decoded);
                    if needs_live && self.live.is_empty() {
                        self.find_live(block);
                    }
                    self.instruction(index, &decoded, if needs_live { self.live[position] } else { Live::ALL })
                }
                result => result.map(drop),
            };
            match result {
                Ok(()) => {}
                Err(error) if lifted.certainty == Certainty::Sure => {
                    return Err(unit.text.refuse(self.asm.object(), lifted.start(), error));
                }
                Err(_) => self.asm.emit_trap(&unit.decode(index).instruction),
            }
        }
        Ok(())
    }

    /// Works out what is live after each instruction of a block.
    fn find_live(&mut self, block: Node) {
        let Unit { code, graph, .. } = self.found.unit;
        let (range, mut need) = (graph.instructions(block), self.found.state.liveness.after[block as usize]);
        self.live.resize(range.len(), Live::NONE);
        for (live, effects) in self.live.iter_mut().zip(code.effects.of(range.clone())).rev() {
            *live = need.all();
            need = need.before(effects);
        }
        // A value that nothing here reads from %r11 may be a private argument of a function elsewhere.
        let (scratch, mut unread) = (Live::of(code.target.scratch_register()), Live::NONE);
        for (live, effects) in self.live.iter_mut().zip(code.effects.of(range)) {
            if effects.writes.meets(scratch) {
                unread = if live.meets(scratch) { Live::NONE } else { scratch };
            }
            *live |= unread;
        }
    }

    /// Binds a block's labels, and emits its stub if it has one.
    fn enter(&mut self, block: Node, first: &Lifted, section_start: Address) -> Result<(), halite_assembler::Error> {
        let (found, start) = (self.found, first.start());
        let has = |marks| found.unit.code.outline.has(start, marks);
        let (label, parking) = (self.labels[block as usize], &found.state.parking);
        if has(Marks::FUNCTION) {
            if self.after_gaps.binary_search(&start).is_ok() {
                self.skip_to(label)?;
                self.asm.align_after_gap();
            }
            self.asm.begin_function();
        }
        if !has(Marks::FUNCTION | Marks::TAKEN | Marks::GLOBAL | Marks::LANDING) {
            self.asm.bind(label);
            return Ok(());
        }
        let has_stub = found.has_stub(block);
        if has(Marks::ENTRY) {
            // The section's alignment is all that shows a function to have been aligned on purpose.
            let section = found.unit.text.section_at(start);
            let align = self.asm.object()[section.id].align;
            if align > BUNDLE_SIZE.into() {
                self.asm.align(1 << (align | u64::from(start - section.start)).trailing_zeros().min(15));
            }
        }
        if has_stub {
            let entry = self.entry(block);
            self.skip_to(label)?;
            self.asm.bind_entry(entry);
            if parking.checks_on_entry(block) {
                // Other objects branch to a global symbol directly, and so it comes after the check.
                if !has(Marks::GLOBAL) {
                    self.asm.mark(start - section_start);
                }
                self.asm.unpark_if_entered_by(entry)?;
            }
            self.asm.unpark(parking.stub(block))?;
        }
        let is_pointed_at = has(Marks::TAKEN) || self.is_translated(start);
        if has(Marks::GLOBAL | Marks::LANDING) || (is_pointed_at && !has_stub) {
            self.asm.align_to_bundle();
        }
        self.asm.bind(label);
        Ok(())
    }

    /// Takes control that would fall into what follows to `label` instead.
    fn skip_to(&mut self, label: halite_assembler::Label) -> Result<(), halite_assembler::Error> {
        if self.asm.falls_through() { self.asm.emit(jump(label)) } else { Ok(()) }
    }
}
