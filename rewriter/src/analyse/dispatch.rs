//! Finds the jumps that are better replaced by a copy of the code that they lead to.
//!
//! Each case of an interpreter or a scanner ends by jumping back to one shared dispatch. A copy of that dispatch saves the
//! jump, and gives each case an indirect branch of its own, which the processor predicts better.
//!
//! A copy is covered by the unwind rule of the jump that it replaces, so it must leave the frame as it is.

use crate::program::{Certainty, Code, Graph, Marks, Node, Role, Unit};
use crate::read::Text;
use halite_assembler::Class;
use iced_x86::Register;
use rustc_hash::FxHashMap;
use std::collections::BTreeSet;
use std::ops::RangeInclusive;

/// The most instructions in one copy.
const LONGEST_COPY: usize = 64;

/// For each block whose last jump is replaced, the blocks to copy. They fall into each other.
pub type Copies = FxHashMap<Node, RangeInclusive<Node>>;

pub fn find(unit: &Unit) -> Copies {
    let Unit { text, code, graph, .. } = unit;
    let finder = Finder { text, code, graph };
    // The last block of the dispatch that each block leads into, and the instructions on the way.
    let mut dispatches = FxHashMap::default();
    for group in graph.groups.iter().filter(|group| !group.is_open && !group.targets.is_empty()) {
        for &branch in group.branches.iter().filter(|&&branch| code.instructions[branch].class == Class::IndirectJump) {
            let last = graph.block_of(branch);
            dispatches.extend(finder.blocks_into(last).map(|(first, size)| (first, (last, size))));
        }
    }

    let (mut copies, mut spent) = (Copies::default(), FxHashMap::<usize, usize>::default());
    let functions = dispatches
        .keys()
        .map(|&first| code.outline.function_at(code.instructions[graph.instructions(first).start].start()));
    for block in BTreeSet::from_iter(functions).into_iter().flat_map(|function| graph.blocks_of(function)) {
        let jump = &code.instructions[graph.instructions(block).end - 1];
        if (jump.class, jump.role) != (Class::Jump, Role::Ordinary)
            || jump.falls_through()
            || jump.certainty == Certainty::Overlapping
        {
            continue;
        }
        let Some(target) = code.target(jump.address) else { continue };
        let Some(&(last, size)) = dispatches.get(&graph.block_of(target)) else { continue };
        let function = code.outline.function_at(jump.start());
        let (span, spent) = (code.outline.span(text, function), spent.entry(function).or_default());
        // A function gets no more copied instructions than it has bytes.
        if span.contains(&code.instructions[target].start()) && *spent + size <= span.len() {
            *spent += size;
            copies.insert(block, graph.block_of(target)..=last);
        }
    }
    copies
}

/// The bytes that the copies add, before their guards.
pub fn growth(code: &Code, graph: &Graph, copies: &Copies) -> i64 {
    let last = |block: Node| &code.instructions[graph.instructions(block).end - 1];
    let growth = |(&block, copied): (&Node, &RangeInclusive<Node>)| {
        let first = &code.instructions[graph.instructions(*copied.start()).start];
        i64::from(last(*copied.end()).end() - first.start()) - i64::from(last(block).size)
    };
    copies.iter().map(growth).sum()
}

struct Finder<'a> {
    text: &'a Text,
    code: &'a Code,
    graph: &'a Graph,
}

impl Finder<'_> {
    /// The blocks from which a copy can run through `last`, each with the number of instructions in that copy.
    fn blocks_into(&self, last: Node) -> impl Iterator<Item = (Node, usize)> {
        let end = self.graph.instructions(last).end;
        let is_copied = move |&index: &usize| {
            end - index <= LONGEST_COPY
                && (index + 1 == end || self.code.next(index) == Some(index + 1))
                && self.can_copy(index)
        };
        (0..end).rev().take_while(is_copied).filter_map(move |index| {
            let block = self.graph.block_of(index);
            (self.graph.instructions(block).start == index).then_some((block, end - index))
        })
    }

    fn can_copy(&self, index: usize) -> bool {
        let lifted = self.code.decode(self.text, index);
        let instruction = &lifted.instruction;
        // Unoptimised code keeps its variables there, and its breakpoints should stay exact.
        let uses_frame = instruction.memory_base().full_register() == Register::RBP
            && (instruction.memory_displacement32() as i32) < 0;
        matches!(lifted.class, Class::Plain | Class::Lea | Class::Nop | Class::Jump | Class::IndirectJump)
            && matches!(lifted.role, Role::Ordinary | Role::Dispatch)
            && !self.code.effects[index].writes.has(Register::RSP)
            && !self.code.outline.has(lifted.start(), Marks::FUNCTION)
            && !uses_frame
    }
}
