//! Emits the blocks of a code section in order, with labels for their addresses and liveness for their guards.

use super::emitter::{Emitter, jump};
use super::moves::Export;
use crate::analyse::dispatch::Copies;
use crate::error::Error;
use crate::program::{Certainty, Lifted, Marks, Node, Unit};
use crate::read::{Address, TextSection};
use halite_assembler::{Assembler, Conventions, Label, Live, Reference};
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
            if is_live && let Some(home) = self.moved(block) {
                self.vacated_block(block, home, section.start)?;
            } else if is_live {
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

        let mark = |asm: &mut Assembler<'o>, address: Address| mark(asm, address - section_start);
        let Some(copied) = copies.get(&block) else {
            self.body(block, 0..range.len(), mark)?;
            self.export(Export::ReturnAddress(block), Assembler::bind);
            match unit.code.next(last).map(|next| unit.graph.block_of(next)) {
                Some(next) if Some(next) != following => {
                    let home = self.home(next);
                    self.asm.emit(jump(home))?
                }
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
        self.body(block, 0..range.len() - 1, mark)?;
        let site = unit.code.instructions[last].start() - section_start;
        self.asm.mark(site);
        for block in copied.clone() {
            let mark = |asm: &mut Assembler<'o>, address: Address| asm.mark_copy(address - section_start);
            self.body(block, 0..unit.graph.instructions(block).len(), mark)?;
        }
        self.asm.mark_copy(site);
        Ok(())
    }

    /// Emits what stays of a block that has left for `home`: the ways to get there, and the address that its call returns to.
    fn vacated_block(&mut self, block: Node, home: Reference, section_start: Address) -> Result<(), Error> {
        let code = &self.found.unit.code;
        let instructions = &code.instructions[self.found.unit.graph.instructions(block)];
        let (first, last) = (instructions[0].start(), instructions[instructions.len() - 1].start());
        if code.outline.has(first, Marks::FUNCTION) {
            // A trap keeps the function's unwind data apart from the next one's, and its landing pads from offset zero.
            if self.asm.falls_through() {
                self.asm.emit(jump(home))?;
            }
            self.asm.begin_function();
            self.export(Export::Block(block), Assembler::bind);
            self.asm.mark(first - section_start);
            self.asm.emit(Instruction::with(Opcode::Ud2))?;
        } else if self.asm.falls_through() {
            self.asm.mark(first - section_start);
            self.asm.emit(jump(home))?;
        }
        self.export(Export::ReturnAddress(block), |asm, label| {
            asm.mark(last - section_start);
            asm.keep_nop();
            asm.bind_return_address(label);
        });
        Ok(())
    }

    /// Has `bind` place a label for `export`, if the routines have asked for that.
    fn export(&mut self, export: Export, bind: impl FnOnce(&mut Assembler<'o>, Label)) {
        if let Some(&symbol) = self.moves.and_then(|(moves, _)| moves.exports.get(&export)) {
            let label = self.asm.label();
            bind(&mut self.asm, label);
            self.asm.name_label(symbol, label);
        }
    }

    /// Emits the instructions at these `positions` in a block, and has `mark` record the address of each.
    pub fn body(
        &mut self,
        block: Node,
        positions: Range<usize>,
        mut mark: impl FnMut(&mut Assembler<'o>, Address),
    ) -> Result<(), Error> {
        let (unit, range) = (self.found.unit, self.found.unit.graph.instructions(block));
        self.live.clear();
        for (position, lifted) in positions.clone().zip(&unit.code.instructions[range.clone()][positions]) {
            let index = range.start + position;
            mark(&mut self.asm, lifted.start());
            if self.counters.is_some() {
                self.count_before(block, index)?;
            }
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
                    return Err(unit.text.refuse(self.source(), lifted.start(), error));
                }
                Err(_) => self.asm.emit_trap(&unit.decode(index).instruction),
            }
            if self.counters.is_some() && index + 1 == range.end {
                self.count_after(block)?;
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
        if has(Marks::FUNCTION | Marks::TAKEN | Marks::GLOBAL | Marks::LANDING) {
            self.align(block, label, has(Marks::FUNCTION) && self.after_gaps.binary_search(&start).is_ok())?;
            if has(Marks::FUNCTION) {
                self.asm.begin_function();
            }
            if found.has_stub(block) {
                let entry = self.stub(block);
                self.asm.bind_entry(entry);
                if parking.checks_on_entry(block) {
                    // Other objects branch to a global symbol directly, and so it comes after the check.
                    if !has(Marks::GLOBAL) {
                        self.asm.mark(start - section_start);
                    }
                    self.asm.unpark_if_entered_by(entry)?;
                }
                self.asm.unpark(parking.stub(block))?;
                if has(Marks::GLOBAL | Marks::LANDING) {
                    self.asm.align_to_bundle();
                }
            }
        }
        self.asm.bind(label);
        self.export(Export::Block(block), Assembler::bind);
        Ok(())
    }

    /// Aligns what comes next as the start of `block` needs it, or its stub. Code that would fall into a gap or a stub
    /// jumps to `label` instead.
    pub fn align(&mut self, block: Node, label: Label, has_gap: bool) -> Result<(), halite_assembler::Error> {
        let unit = self.found.unit;
        let start = unit.code.instructions[unit.graph.instructions(block).start].start();
        let has = |marks| unit.code.outline.has(start, marks);
        if has_gap || self.found.has_stub(block) {
            self.skip_to(label)?;
        }
        if has_gap {
            self.asm.align_after_gap();
        }
        if has(Marks::ENTRY) {
            // The section's alignment is all that shows a function to have been aligned on purpose.
            let section = unit.text.section_at(start);
            let align = self.source()[section.id].align;
            if align > BUNDLE_SIZE.into() {
                self.asm.align(1 << (align | u64::from(start - section.start)).trailing_zeros().min(15));
            }
        }
        if has(Marks::GLOBAL | Marks::LANDING | Marks::TAKEN) || self.is_translated(start) {
            self.asm.align_to_bundle();
        }
        Ok(())
    }

    /// Takes control that would fall into what follows to `label` instead.
    fn skip_to(&mut self, label: Label) -> Result<(), halite_assembler::Error> {
        if self.asm.falls_through() { self.asm.emit(jump(label)) } else { Ok(()) }
    }
}
