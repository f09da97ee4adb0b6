//! The program as the optimiser sees it: blocks, with their counts and the ways out of them.

use super::movable::Movable;
use super::profile::{Counters, Profile, key};
use super::routine::{Block, To};
use crate::analyse::dispatch::{self, Copies};
use crate::analyse::{Found, parkable};
use crate::parallel;
use crate::program::{Binding, Lifted, Marks, Program, Role};
use crate::read::Names;
use halite_assembler::Class;
use rustc_hash::FxHashMap;

pub struct Subject<'a> {
    pub program: Program<'a>,
    /// For each object that is lifted.
    units: Vec<Option<Profiled<'a>>>,
    /// The first block of each function that ran, by its key.
    entries: FxHashMap<u64, Block>,
}

struct Profiled<'a> {
    found: Found<'a>,
    movable: Movable,
    /// For each block. They are zero if it cannot move.
    counters: Vec<Counters>,
    copies: Copies,
    entries: Vec<(u64, Block)>,
}

/// How a block ends.
#[derive(Clone, Copy)]
pub enum End {
    Jump(To),
    Branch {
        taken: To,
        next: Block,
        share: f64,
    },
    /// A call that needs nothing but its return address pushed. It goes to `callee` this share of the time.
    Call {
        callee: Block,
        next: Block,
        is_direct: bool,
        share: f64,
    },
    /// An indirect jump, which goes to the function `callee` this share of the time.
    TailCall {
        callee: Block,
        share: f64,
    },
    Return,
    /// Any other instruction, and the block that it falls into.
    Other(Option<Block>),
}

impl<'a> Subject<'a> {
    /// `found` has an entry for each object.
    pub fn new(program: Program<'a>, found: &[Option<Found<'a>>], profile: &Profile) -> Self {
        let units = parallel::map(found, program.size(), |found| Some(Profiled::new(program, (*found)?, profile)));
        let entries = units.iter().flatten().flat_map(|unit| unit.entries.iter().copied()).collect();
        Self { program, units, entries }
    }

    fn profiled(&self, unit: u32) -> &Profiled<'a> {
        self.units[unit as usize].as_ref().expect("the object is lifted")
    }

    pub fn found(&self, unit: u32) -> Found<'a> {
        self.profiled(unit).found
    }

    /// The blocks that ran and can move, in order.
    pub fn counted_blocks(&self) -> impl Iterator<Item = Block> {
        self.units.iter().flatten().flat_map(|profiled| {
            let counted = (0..).zip(&profiled.counters).filter(|(_, counters)| counters.count > 0);
            counted.map(|(node, _)| Block { unit: profiled.found.unit.number, node })
        })
    }

    fn counters(&self, block: Block) -> Counters {
        self.profiled(block.unit).counters.get(block.node as usize).copied().unwrap_or_default()
    }

    /// How often a block ran, or zero if it cannot move.
    pub fn count(&self, block: Block) -> f64 {
        self.counters(block).count as f64
    }

    pub fn instructions(&self, block: Block) -> &'a [Lifted] {
        let unit = self.program.unit(block.unit);
        &unit.code.instructions[unit.graph.instructions(block.node)]
    }

    /// The number of its instructions.
    pub fn size(&self, block: Block) -> f64 {
        self.instructions(block).iter().filter(|lifted| !lifted.is_padding()).count() as f64
    }

    /// The group of functions that holds a block, with its object.
    pub fn group(&self, block: Block) -> (u32, usize) {
        (block.unit, self.program.unit(block.unit).group_at(self.instructions(block)[0].start()))
    }

    pub fn has_marks(&self, block: Block, marks: Marks) -> bool {
        self.program.unit(block.unit).code.outline.has(self.instructions(block)[0].start(), marks)
    }

    pub fn can_inline(&self, block: Block) -> bool {
        self.count(block) > 0.0 && self.profiled(block.unit).movable.can_inline(self.group(block).1)
    }

    /// The last block of the dispatch whose copy is to replace the jump that ends `block`.
    pub fn dispatch_after(&self, block: Block) -> Option<Block> {
        Some(Block { node: *self.profiled(block.unit).copies.get(&block.node)?.end(), ..block })
    }

    pub fn end(&self, block: Block) -> End {
        let (found, counters) = (self.found(block.unit), self.counters(block));
        let (unit, index) = (found.unit, found.unit.graph.last(block.node));
        let last = &unit.code.instructions[index];
        let next = unit.code.next(index).map(|next| Block { node: unit.graph.block_of(next), ..block });
        let share_of = |part: u64| (part as f64 / counters.count.max(1) as f64).min(1.0);
        let is_simple_call = || {
            parkable(&unit.code, found.state.liveness.kept_across_call(unit, block.node)).is_empty()
                && self.instructions(block).iter().all(|lifted| lifted.role != Role::TlsArgument)
        };
        let guess = || {
            let (key, margin) = counters.vote.filter(|_| found.is_target_testable(index))?;
            let callee = *self.entries.get(&key)?;
            let (found, start) = (self.found(callee.unit), self.instructions(callee)[0].start());
            // Pointers to it then lead to its home, which starts a bundle.
            let is_pointed_at = self.has_marks(callee, Marks::TAKEN | Marks::GLOBAL)
                && !found.is_original(start.into())
                && !found.has_stub(callee.node);
            is_pointed_at.then(|| (callee, share_of(margin)))
        };
        match (last.class, next) {
            (Class::Jump, None) if last.code.is_jmp_short_or_near() => End::Jump(self.target(block, last)),
            (Class::Jump, Some(next)) if last.code.is_jcc_short_or_near() => {
                End::Branch { taken: self.target(block, last), next, share: 1.0 - share_of(counters.not_taken) }
            }
            (Class::Call, Some(next)) if is_simple_call() => match self.target(block, last) {
                To::Home(callee) => End::Call { callee, next, is_direct: true, share: 1.0 },
                _ => End::Other(Some(next)),
            },
            (Class::IndirectCall, Some(next)) if is_simple_call() => guess()
                .map_or(End::Other(Some(next)), |(callee, share)| End::Call { callee, next, is_direct: false, share }),
            (Class::IndirectJump, _) if last.role == Role::Ordinary => {
                guess().map_or(End::Other(None), |(callee, share)| End::TailCall { callee, share })
            }
            (Class::Return, _) if last.code == iced_x86::Code::Retnq => End::Return,
            _ => End::Other(next),
        }
    }

    /// Where the direct branch that ends `block` goes.
    fn target(&self, block: Block, branch: &Lifted) -> To {
        let link = branch.address.map(|link| self.program.unit(block.unit).code.links.get(link));
        let Some(Binding::At(location)) = link.map(|link| self.program.resolve(block.unit, &link)) else {
            return To::Operand;
        };
        let Some(point) = self.program.point(location) else { return To::Operand };
        let graph = &self.program.unit(point.unit).graph;
        let node = graph.block_of(point.index as usize);
        if graph.instructions(node).start == point.index as usize {
            To::Home(Block { unit: point.unit, node })
        } else {
            To::Operand
        }
    }
}

impl<'a> Profiled<'a> {
    fn new(program: Program, found: Found<'a>, profile: &Profile) -> Self {
        let (unit, object) = (found.unit, &program.objects[found.unit.number as usize]);
        let (movable, names) = (Movable::new(program, found), Names::new(object, &unit.text));
        let (mut counters, mut entries) = (Vec::new(), Vec::new());
        for function in (0..unit.code.outline.functions.len()).filter(|&it| movable.has_group(unit.graph.group_of(it)))
        {
            let (key, blocks) = (key(unit, &names, function), unit.graph.blocks_of(function));
            let Some(counted) = profile.of(key).filter(|counted| counted.len() == blocks.len()) else { continue };
            counters.resize(unit.graph.block_count() as usize, Counters::default());
            entries.push((key, Block { unit: unit.number, node: blocks.start }));
            for (block, &counted) in blocks.zip(counted) {
                if counted.count > 0 && movable.has_block(object, found, block) {
                    counters[block as usize] = counted;
                }
            }
        }
        let copies = if counters.is_empty() { Copies::default() } else { dispatch::find(unit) };
        Self { found, movable, counters, copies, entries }
    }
}
