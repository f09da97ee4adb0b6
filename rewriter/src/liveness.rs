//! Computes which registers and flags are live, across functions and tail calls.
//!
//! At a call or return, every register that some calling convention uses is taken as live. That leaves `%r11` and the flags,
//! which returns overwrite, and which `-fipa-ra` and hand-written code do keep across calls. They are tracked exactly:
//!
//! 1. Liveness is solved with nothing more needed at returns, so a function's entry shows what it reads itself.
//! 2. What a caller needs after a call is pushed to the callee's returns, and solved again. This no longer flows from an
//!    entry to its calls, or one caller's needs would spread to all the others.
//!
//! Hubs and calls that never return make liveness too wide, and through a function pointer or another object one false alarm
//! would slow every function. No compiler uses `%r11` or the flags there, so only a plain read counts: one that direct
//! branches lead to, with no call on the way.
//!
//! In 32-bit code, `%ecx` takes the place of `%r11`.

use crate::Options;
use crate::discover::Code;
use crate::graph::{Adjacency, EdgeKind, Graph, Node, is_join};
use crate::lift::Role;
use crate::text::Text;
use crate::unwind::Unwind;
use halite_assembler::elf::{Object, SymbolId};
use halite_assembler::{Class, Conventions, Effects, Live};
use iced_x86::{InstructionInfoFactory, Register};
use std::collections::BTreeSet;

/// What is live at one point.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Need {
    /// What an instruction goes on to read.
    pub read: Live,
    /// What a calling convention might pass or preserve.
    pub assumed: Live,
}

impl Need {
    pub fn all(self) -> Live {
        self.read | self.assumed
    }

    /// The part that a return or an indirect branch would overwrite.
    pub fn hidden(self, code: &Code) -> Live {
        self.read & code.target.scratch()
    }

    pub fn before(self, effects: Effects) -> Self {
        Self { read: effects.before(self.read), assumed: self.assumed - effects.kills }
    }

    fn only(self, set: Live) -> Self {
        Self { read: self.read & set, assumed: self.assumed & set }
    }

    fn union(self, other: Self) -> Self {
        Self { read: self.read | other.read, assumed: self.assumed | other.assumed }
    }
}

/// The scratch register, if some calling convention passes an argument in it.
pub fn argument_in_scratch(code: &Code) -> Live {
    if code.target.bitness() == 32 { Live::of(code.target.scratch_register()) } else { Live::NONE }
}

pub struct Liveness {
    /// Of each instruction.
    pub effects: Vec<Effects>,
    /// At the start and end of each node.
    pub before: Vec<Need>,
    pub after: Vec<Need>,
    /// The part of `%r11` and the flags that is plainly read from the start of each node.
    plain: Vec<Live>,
    /// The functions, here or elsewhere, across which the code keeps `%r11` or the flags.
    pub keeps_across: BTreeSet<SymbolId>,
}

struct Solver<'a> {
    code: &'a Code,
    graph: &'a Graph,
    into: Adjacency,
    /// The combined effects of each node.
    summaries: Vec<Effects>,
    work: Vec<Node>,
    /// Calls after which more of `%r11` and the flags has become live.
    calls: Vec<Node>,
    result: Liveness,
}

impl Liveness {
    pub fn new(object: &Object, text: &Text, code: &Code, graph: &Graph, unwind: &Unwind, options: &Options) -> Self {
        let mut info = InstructionInfoFactory::new();
        let effects = code.instructions.iter().map(|lifted| match lifted.class {
            Class::Nop | Class::Forbidden => Effects::default(),
            _ => Effects::of(&lifted.instruction, &mut info),
        });
        let nothing = vec![Need::default(); graph.node_count()];
        let mut solver = Solver {
            code,
            graph,
            into: Adjacency::new(graph, |edge| edge.to),
            summaries: vec![Effects::default(); graph.node_count()],
            work: (0..graph.block_count()).collect(),
            calls: Vec::new(),
            result: Self {
                effects: effects.collect(),
                before: nothing.clone(),
                after: nothing,
                plain: vec![Live::NONE; graph.node_count()],
                keeps_across: BTreeSet::new(),
            },
        };
        solver.summarise(unwind);
        solver.find_plain_reads();
        solver.solve(true);

        let preserved =
            object.each_symbol().filter(|(_, symbol)| options.preserve.iter().any(|name| **name == *symbol.name));
        let entries = preserved.filter_map(|(id, _)| code.at(text.target(object, id, 0)?.address));
        solver.serve_callers(entries.map(|entry| (graph.block_of(entry), code.target.scratch())).collect());
        solver.result
    }

    /// What the call that ends `block` must hand back intact, besides what every call does.
    pub fn kept_across_call(&self, code: &Code, graph: &Graph, block: Node) -> Live {
        let call = graph.instructions(block).end - 1;
        let Some(next) = code.next(call) else { return Live::NONE };
        let hidden = self.before[graph.block_of(next) as usize].hidden(code);
        let is_local =
            code.instructions[call].class == Class::Call && code.target(code.instructions[call].address).is_some();
        if hidden.is_empty() || is_local {
            return hidden;
        }
        // 32-bit code pushes whatever %ecx holds to align the stack, so there the calling convention must do.
        if code.target.bitness() == 32 || is_join(code, call) {
            Live::NONE
        } else {
            self.plainly_read(graph.block_of(next))
        }
    }

    /// What code outside the object's direct calls must hand to `block` in `%r11` and the flags.
    pub fn plainly_read(&self, block: Node) -> Live {
        self.before[block as usize].read & self.plain[block as usize]
    }
}

impl Solver<'_> {
    /// Combines the effects of each block, and sets what is assumed where control leaves the graph.
    fn summarise(&mut self, unwind: &Unwind) {
        let across_calls = self.code.target.across_calls();
        let passed = across_calls | argument_in_scratch(self.code);
        for block in 0..self.graph.block_count() {
            let range = self.graph.instructions(block);
            let summary = &mut self.summaries[block as usize];
            for effects in self.result.effects[range.clone()].iter().rev() {
                summary.reads = effects.before(summary.reads);
                summary.kills |= effects.kills;
            }
            let last = &self.code.instructions[range.end - 1];
            let after = &mut self.result.after[block as usize];
            after.assumed = match last.class {
                _ if last.role == Role::SectionEnd => across_calls,
                Class::Return => across_calls,
                Class::Call if self.code.target(last.address).is_some() => across_calls,
                Class::Call | Class::IndirectCall => passed,
                Class::Jump if self.code.target(last.address).is_none() => passed,
                Class::IndirectJump if self.graph.may_leave(self.code, unwind, range.end - 1) => passed,
                Class::IndirectJump => self.code.target.callee_saved(),
                _ => Live::NONE,
            };
            if last.class == Class::Return {
                after.read = Live::of(Register::RAX);
            }
        }
    }

    fn find_plain_reads(&mut self) {
        let blocks = 0..self.graph.block_count();
        let mut work: Vec<(Node, Live)> = blocks
            .clone()
            .map(|block| (block, self.summaries[block as usize].reads & self.code.target.scratch()))
            .collect();
        while let Some((block, read)) = work.pop() {
            let new = read - self.result.plain[block as usize];
            if new.is_empty() {
                continue;
            }
            self.result.plain[block as usize] |= new;
            let direct = self.into.of(block).iter().filter(|edge| blocks.contains(&edge.from));
            for edge in direct.filter(|edge| matches!(edge.kind, EdgeKind::Flow | EdgeKind::Callee)) {
                work.push((edge.from, new - self.summaries[edge.from as usize].kills));
            }
        }
    }

    /// Propagates from the nodes in `work` until nothing changes.
    fn solve(&mut self, into_callers: bool) {
        let across_calls = self.code.target.across_calls();
        while let Some(node) = self.work.pop() {
            let before = self.result.after[node as usize].before(self.summaries[node as usize]);
            if std::mem::replace(&mut self.result.before[node as usize], before) == before {
                continue;
            }
            for edge in self.into.of(node) {
                let is_return =
                    matches!(edge.kind, EdgeKind::AfterLocalCall | EdgeKind::AfterForeignCall | EdgeKind::Clobbering);
                if is_return && !before.hidden(self.code).is_empty() {
                    self.calls.push(edge.from);
                }
                let flowing = match edge.kind {
                    EdgeKind::Flow | EdgeKind::AfterLocalCall => before,
                    EdgeKind::AfterForeignCall => before.only(across_calls | self.result.plain[node as usize]),
                    EdgeKind::Callee if into_callers => before,
                    EdgeKind::Callee => continue,
                    EdgeKind::Clobbering => before.only(across_calls),
                    EdgeKind::Hidden => before.only(self.result.plain[node as usize]),
                };
                let after = &mut self.result.after[edge.from as usize];
                if after.union(flowing) != *after {
                    *after = after.union(flowing);
                    self.work.push(edge.from);
                }
            }
        }
    }

    /// Makes returns keep what their callers need. `demands` holds entries, and what callers outside the object need of them.
    fn serve_callers(&mut self, mut demands: Vec<(Node, Live)>) {
        let (code, graph) = (self.code, self.graph);
        let last = |block: Node| &code.instructions[graph.instructions(block).end - 1];

        let mut out_of = None;
        let mut served = vec![Live::NONE; graph.node_count()];
        loop {
            for block in std::mem::take(&mut self.calls) {
                let kept = self.result.kept_across_call(code, graph, block);
                match last(block) {
                    _ if kept.is_empty() => {}
                    call if call.class == Class::IndirectCall => demands.push((graph.function_hub(), kept)),
                    call => {
                        demands.extend(code.target(call.address).map(|callee| (graph.block_of(callee), kept)));
                        self.note_callee(block);
                    }
                }
            }
            while let Some((node, kept)) = demands.pop() {
                if (kept - served[node as usize]).is_empty() {
                    continue;
                }
                served[node as usize] |= kept;
                if node == graph.function_hub() {
                    graph.callable.iter().for_each(|&entry| self.result.plain[entry as usize] |= kept);
                    self.revisit_callable();
                }
                let edges = out_of.get_or_insert_with(|| Adjacency::new(graph, |edge| edge.from)).of(node);
                let is_call = node < graph.block_count() && last(node).is_call();
                let stays = |to: Node, kind| kind != EdgeKind::Callee && !(is_call && to >= graph.block_count());
                demands.extend(edges.iter().filter(|edge| stays(edge.to, edge.kind)).map(|edge| (edge.to, kept)));
                if node >= graph.block_count() {
                    continue;
                }
                let leaves = last(node).class == Class::Jump && code.target(last(node).address).is_none();
                if leaves {
                    self.note_callee(node);
                }
                if leaves || last(node).class == Class::Return {
                    self.result.after[node as usize].read |= kept;
                    self.work.push(node);
                }
            }
            if self.work.is_empty() {
                return;
            }
            self.solve(false);
        }
    }

    /// Makes the hub of functions look at its entries again.
    fn revisit_callable(&mut self) {
        for &entry in &self.graph.callable {
            self.result.before[entry as usize] = Need::default();
            self.work.push(entry);
        }
    }

    /// Notes that the function which `block` ends by calling, if it is in another object, must keep `%r11` and the flags.
    fn note_callee(&mut self, block: Node) {
        let branch = &self.code.instructions[self.graph.instructions(block).end - 1];
        let link = branch.address.map(|link| &self.code.links[link]).filter(|link| link.place.is_none());
        self.result.keeps_across.extend(link.and_then(|link| link.symbol).map(|(symbol, _)| symbol));
    }
}
