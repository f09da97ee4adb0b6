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
//! branches lead to, with no call on the way unless the code is hand-written.
//!
//! In 32-bit code, `%ecx` takes the place of `%r11`.

use super::passing::follows_comparison;
use super::reach::Reach;
use super::verdicts::Addresses;
use crate::program::{Adjacency, Certainty, Code, Company, EdgeKind, Graph, Irregular, Node, Role, Unit, is_join};
use halite_assembler::{Class, Conventions, Effects, Live};
use iced_x86::Register;
use std::collections::{BTreeMap, BTreeSet};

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

/// What the other objects need of one, by the indices of its instructions.
#[derive(Clone, Default)]
pub struct Outside {
    /// The entries whose callers keep something across the call.
    kept: BTreeMap<usize, Live>,
    /// The direct branches whose targets read something on entry.
    passed: BTreeMap<usize, Live>,
    /// What some function that a pointer may lead to reads on entry.
    passed_through_pointers: Live,
    /// Whether some other objects are out of sight, so that nothing says what their functions read.
    is_incomplete: bool,
}

impl Outside {
    pub fn new(company: Company) -> Self {
        Self { is_incomplete: company >= Company::SandboxedObjects, ..Self::default() }
    }

    /// Notes that the function at `entry` must keep `live`. Returns whether that is news.
    pub fn keep(&mut self, entry: usize, live: Live) -> bool {
        widen(self.kept.entry(entry).or_default(), live)
    }

    /// Notes that hand-written indirect branches may pass `live`. Returns whether that is news.
    pub fn pass_through_pointers(&mut self, live: Live) -> bool {
        widen(&mut self.passed_through_pointers, live)
    }

    /// Notes that `branch` passes `live`. Returns whether that is news.
    pub fn pass(&mut self, branch: usize, live: Live) -> bool {
        widen(self.passed.entry(branch).or_default(), live)
    }
}

fn widen(set: &mut Live, more: Live) -> bool {
    std::mem::replace(set, *set | more) != *set
}

pub struct Liveness {
    /// At the start and end of each node.
    pub before: Vec<Need>,
    pub after: Vec<Need>,
    /// The part of `%r11` and the flags that is plainly read from the start of each node.
    plain: Vec<Live>,
    /// The direct branches to other objects whose targets must keep `%r11` or the flags.
    pub kept_by_callees: Vec<(usize, Live)>,
    /// What the functions that are called through a pointer must keep: the hand-written ones, and all.
    pub kept_through_pointers: [Live; 2],
    /// The entries that keep something for callers in other objects.
    pub keeping: BTreeSet<usize>,
}

struct Solver<'a> {
    unit: &'a Unit,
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
    pub fn new(unit: &Unit, reach: &Reach, addresses: &Addresses, outside: &Outside) -> Self {
        let Unit { code, graph, .. } = unit;
        let live_functions =
            (0..code.outline.functions.len()).filter(|&it| reach.has_group(unit.number, graph.group_of(it)));
        let live_blocks = live_functions.flat_map(|function| graph.blocks_of(function));
        let nothing = vec![Need::default(); graph.node_count()];
        let mut solver = Solver {
            unit,
            code,
            graph,
            into: Adjacency::new(graph, |edge| edge.to),
            summaries: vec![Effects::default(); graph.node_count()],
            work: live_blocks.collect(),
            calls: Vec::new(),
            result: Self {
                before: nothing.clone(),
                after: nothing,
                plain: vec![Live::NONE; graph.node_count()],
                kept_by_callees: Vec::new(),
                kept_through_pointers: [Live::NONE; 2],
                keeping: outside.kept.keys().copied().collect(),
            },
        };
        solver.summarise(addresses, outside);
        solver.find_plain_reads();
        solver.solve(true);
        // What a function must keep, a branch to it must hand over.
        outside.kept.iter().for_each(|(&entry, &kept)| solver.result.plain[graph.block_of(entry) as usize] |= kept);
        let of_outside = outside.kept.iter().map(|(&entry, &kept)| (graph.block_of(entry), kept));
        // No edge shows where a call with an original return address comes back to, or what is read there.
        let original_calls = unit.requests.original_calls.iter().filter_map(|&call| code.at(call));
        let kept = code.target.scratch() - code.target.argument_in_scratch();
        solver.serve_callers(of_outside.chain(original_calls.map(|call| (graph.block_of(call), kept))).collect());
        solver.result
    }

    /// What the call that ends `block` must hand back intact, besides what every call does.
    pub fn kept_across_call(&self, unit: &Unit, block: Node) -> Live {
        let Unit { code, graph, .. } = unit;
        let call = graph.instructions(block).end - 1;
        let Some(next) = code.next(call) else { return Live::NONE };
        let hidden = self.before[graph.block_of(next) as usize].hidden(code);
        let is_local =
            || code.instructions[call].class == Class::Call && code.target(code.instructions[call].address).is_some();
        if hidden.is_empty() || is_local() || is_by_hand(code, call) {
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

/// Whether the call at `index` is hand-written, and so may keep `%r11` and the flags for the sake of any code after it.
fn is_by_hand(code: &Code, index: usize) -> bool {
    code.target.bitness() == 64 && !code.outline.is_compiled(code.instructions[index].start()) && !is_join(code, index)
}

/// Whether the instruction at `index` is a branch through a pointer that may pass something in the scratch register.
pub fn may_pass_scratch(unit: &Unit, index: usize) -> bool {
    let is_argument = !unit.code.target.argument_in_scratch().is_empty();
    (is_argument && unit.code.instructions[index].is_indirect()) || is_branch_by_hand(unit, index)
}

/// Whether the instruction at `index` is a hand-written branch through a pointer.
fn is_branch_by_hand(unit: &Unit, index: usize) -> bool {
    let lifted = &unit.code.instructions[index];
    let jumps = lifted.class == Class::Return && unit.stack.irregular_return(index) == Some(Irregular::Jump);
    (lifted.is_indirect() || jumps) && !unit.code.outline.is_compiled(lifted.start())
}

/// What of `%r11` and the flags hand-written code may have set for the unknown target of the direct branch at `index`.
fn set_for_callee(unit: &Unit, index: usize) -> Live {
    /// How far back to look, in instructions.
    const REACH: usize = 256;
    let (code, scratch) = (&unit.code, Live::of(unit.code.target.scratch_register()));
    if code.outline.is_compiled(code.instructions[index].start()) {
        return Live::NONE;
    }
    let is_set = code.effects.of(index.saturating_sub(REACH)..index).any(|effects| effects.writes.meets(scratch));
    (if is_set { scratch } else { Live::NONE }) | if follows_comparison(unit, index) { Live::FLAGS } else { Live::NONE }
}

impl Solver<'_> {
    /// Combines the effects of each block, and sets what is assumed where control leaves the graph.
    fn summarise(&mut self, addresses: &Addresses, outside: &Outside) {
        let across_calls = self.code.target.across_calls();
        let passed = across_calls | self.code.target.argument_in_scratch();
        for &block in &self.work {
            let range = self.graph.instructions(block);
            let summary = &mut self.summaries[block as usize];
            let through_pointer = Some(outside.passed_through_pointers)
                .filter(|passed| !passed.is_empty() && may_pass_scratch(self.unit, range.end - 1));
            if let Some(passed) = outside.passed.get(&(range.end - 1)).copied().or(through_pointer) {
                // No compiler passes anything in `%r11`, but one does in `%ecx`.
                let is_doubtful = self.code.target.argument_in_scratch().is_empty()
                    && self.code.outline.is_compiled(self.code.instructions[range.start].start());
                let after = &mut self.result.after[block as usize];
                *(if is_doubtful { &mut after.assumed } else { &mut after.read }) |= passed;
                summary.reads = after.read;
            }
            for effects in self.code.effects.of(range.clone()).rev() {
                summary.reads = effects.before(summary.reads);
                summary.kills |= effects.kills;
            }
            let last = &self.code.instructions[range.end - 1];
            let after = &mut self.result.after[block as usize];
            let is_unknown = last.is_indirect() || last.class == Class::Return;
            after.assumed |= match last.class {
                // It may arrive anywhere in the program, and hand-written code may pass anything.
                _ if is_unknown && addresses.translates(self.unit, range.end - 1) => {
                    if self.code.outline.is_compiled(last.start()) { passed } else { Live::ALL }
                }
                _ if last.is_indirect()
                    && !self.code.outline.is_compiled(last.start())
                    && last.role != Role::Dispatch =>
                {
                    Live::ALL
                }
                _ if last.role == Role::SectionEnd => across_calls,
                Class::Return => across_calls,
                Class::Call if passed == across_calls || self.code.target(last.address).is_some() => across_calls,
                Class::Call | Class::IndirectCall => passed,
                Class::Jump if self.code.target(last.address).is_none() => passed,
                Class::IndirectJump if self.graph.may_leave(self.code, &self.unit.unwind, range.end - 1) => passed,
                Class::IndirectJump => self.code.target.callee_saved(),
                _ => Live::NONE,
            };
            if outside.is_incomplete && last.is_direct() && self.code.target(last.address).is_none() {
                after.assumed |= set_for_callee(self.unit, range.end - 1);
            }
            if last.class == Class::Return {
                after.read |= Live::of(Register::RAX);
            }
        }
    }

    fn find_plain_reads(&mut self) {
        let blocks = 0..self.graph.block_count();
        let mut work: Vec<(Node, Live)> = self
            .work
            .iter()
            .map(|&block| (block, self.summaries[block as usize].reads & self.code.target.scratch()))
            .filter(|(_, read)| !read.is_empty())
            .collect();
        while let Some((block, read)) = work.pop() {
            let new = read - self.result.plain[block as usize];
            if new.is_empty() {
                continue;
            }
            self.result.plain[block as usize] |= new;
            let direct = self.into.of(block).iter().filter(|edge| blocks.contains(&edge.from));
            for edge in direct.filter(|edge| {
                matches!(edge.kind, EdgeKind::Flow | EdgeKind::Callee)
                    || is_by_hand(self.code, self.graph.last(edge.from))
            }) {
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
                    _ if is_return
                        && !before.hidden(self.code).is_empty()
                        && is_by_hand(self.code, self.graph.last(edge.from)) =>
                    {
                        before
                    }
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

        // A compiler keeps nothing across a function that goes on to another object, so that would be a false alarm.
        let is_meant = !demands.is_empty() || code.outline.has_hand_written(&self.unit.text);

        let mut served = vec![Live::NONE; graph.node_count()];
        loop {
            for block in std::mem::take(&mut self.calls) {
                let kept = self.result.kept_across_call(self.unit, block);
                match last(block) {
                    _ if kept.is_empty() => {}
                    call if call.class == Class::IndirectCall => {
                        demands.push((graph.function_hub(), kept));
                        let group = self.unit.group_at(call.start());
                        demands.extend(graph.groups[group].is_open.then_some((graph.hub(group), kept)));
                        self.note_pointer_callees(block, kept);
                    }
                    call => {
                        demands.extend(code.target(call.address).map(|callee| (graph.block_of(callee), kept)));
                        self.note_callee(block, kept);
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
                let edges = graph.edges_from(node);
                let is_call = node < graph.block_count() && last(node).is_call();
                let stays = |to: Node, kind| kind != EdgeKind::Callee && !(is_call && to >= graph.block_count());
                demands.extend(edges.iter().filter(|edge| stays(edge.to, edge.kind)).map(|edge| (edge.to, kept)));
                if node >= graph.block_count() {
                    let group = (node - graph.block_count()) as usize;
                    if graph.groups.get(group).is_some_and(|group| group.is_open) {
                        demands.extend(
                            graph.functions_of(group).flat_map(|it| graph.blocks_of(it)).map(|block| (block, kept)),
                        );
                    }
                    continue;
                }
                if last(node).role == Role::CallsWithOriginal {
                    demands.push((graph.hub(self.unit.group_at(last(node).start())), kept));
                }
                let leaves = last(node).class == Class::Jump && code.target(last(node).address).is_none();
                if leaves && is_meant {
                    self.note_callee(node, kept);
                }
                let may_leave = !is_call && is_branch_by_hand(self.unit, graph.last(node));
                if may_leave {
                    self.note_pointer_callees(node, kept);
                }
                if leaves || may_leave || last(node).class == Class::Return {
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
    fn note_callee(&mut self, block: Node, kept: Live) {
        let branch = self.graph.last(block);
        if self.code.target(self.code.instructions[branch].address).is_none() {
            self.result.kept_by_callees.push((branch, kept));
        }
    }

    /// Notes that whatever the indirect branch which ends `block` leads to, in any object, must keep `kept`.
    fn note_pointer_callees(&mut self, block: Node, kept: Live) {
        let (branch, kept) =
            (&self.code.instructions[self.graph.last(block)], kept - self.code.target.argument_in_scratch());
        if branch.certainty != Certainty::Overlapping {
            // An open function calls its own labels, and so shows nothing about what a compiler's functions do.
            let [by_hand, by_all] = &mut self.result.kept_through_pointers;
            *by_hand |= kept;
            *by_all |= if self.code.is_open(branch.start()) || !branch.is_call() { Live::NONE } else { kept };
        }
    }
}
