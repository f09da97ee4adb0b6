//! Carries facts through blocks, and from each block to the next.

use super::step::{Step, Trace};
use super::value::{Action, Event, Fact, Form, Holder, Origin, Value};
use crate::analyse::references::References;
use crate::program::{Binding, Company, EdgeKind, Marks, Node, Operand, Point, Program, Role, Unit};
use halite_assembler::{Class, Conventions, Live};
use iced_x86::Register;
use rustc_hash::FxHashSet;

/// How many facts one trace may follow. This keeps the time of a link linear.
const BUDGET: usize = 400;
/// A table's address may be loaded long before its dispatch, and giving up on it is costly.
const TABLE_BUDGET: usize = 40_000;
/// A compiler uses one slot for many variables, and the longer a path is, the less likely that it can be taken.
const MOST_JOINS: u8 = 4;
/// How far above the stack pointer a call's arguments are taken to reach.
const STACK_ARGUMENTS: i32 = 32;

pub struct Tracer<'p> {
    program: Program<'p>,
    references: &'p References,
    trace: Trace,
    seen: FxHashSet<Fact>,
    /// The calls that were followed, each with the caller of its own.
    calls: Vec<(Point, u32)>,
    /// How many more facts this trace may follow.
    budget: usize,
}

impl<'p> Tracer<'p> {
    pub fn new(program: Program<'p>, references: &'p References) -> Self {
        Self { program, references, trace: Trace::default(), seen: FxHashSet::default(), calls: Vec::new(), budget: 0 }
    }

    /// Follows a value that `holder` has at the instruction `point`. A register is followed only into that instruction.
    /// Returns the events, and the origins that their values refer to, of which the given one is the first.
    pub fn follow(&mut self, point: Point, holder: Holder, origin: Origin, form: Form) -> (&[Event], &[Origin]) {
        self.trace.restart(origin);
        self.calls.clear();
        if self.seen.capacity() > 4 * BUDGET {
            self.seen = FxHashSet::default();
        }
        self.seen.clear();
        let mut first = Fact::at(self.program, point, holder, Value { origin: 0, form });
        match holder {
            Holder::Register(_) => _ = self.step(&mut first),
            _ => self.trace.facts.push_back(first),
        }

        let is_compiled =
            self.program.unit(point.unit).code.outline.is_compiled(self.program.instruction(point).start());
        self.budget = match origin {
            Origin::Table => TABLE_BUDGET,
            Origin::Code(_) if !is_compiled => 8 * BUDGET,
            _ => BUDGET,
        };
        let mut checked = 0;
        while let Some(fact) = self.trace.facts.pop_front() {
            if self.budget == 0 {
                self.lose(&Fact { is_used: fact.is_used && is_compiled, ..fact });
            } else if self.seen.insert(Fact { joins: None, ..fact }) {
                self.budget -= 1;
                self.walk(fact);
            }
            let is_news = std::mem::replace(&mut checked, self.trace.events.len()) < checked;
            if origin == Origin::Table && is_news && self.has_found_dispatch() {
                break;
            }
        }
        (&self.trace.events, &self.trace.origins)
    }

    fn has_found_dispatch(&self) -> bool {
        let events = &self.trace.events;
        let adds_base = |at| {
            events.iter().any(|it| (it.action, it.value.form, it.point.index) == (Action::Add, Form::Exact(0), at))
        };
        events.iter().any(|it| it.action == Action::Branch && matches!(it.value.form, Form::Case(at) if adds_base(at)))
    }

    fn step(&mut self, fact: &mut Fact) -> bool {
        let decoded = self.program.unit(fact.unit).decode(fact.next as usize);
        Step::new(self.program, self.references, &mut self.trace, *fact, &decoded).run(fact)
    }

    fn walk(&mut self, mut fact: Fact) {
        let unit = self.program.unit(fact.unit);
        let end = unit.graph.instructions(fact.block).end as u32;
        let watched = match fact.holder {
            Holder::Register(register) | Holder::Slot(register, _) => Live::of(register),
            _ => Live::NONE,
        };
        while fact.next < end {
            let effects = unit.code.effects[fact.next as usize];
            // What a direct call or a return does to a holder is for `leave` to say.
            let is_relevant = (effects.reads | effects.writes).meets(watched)
                && !matches!(unit.code.instructions[fact.next as usize].class, Class::Call | Class::Return);
            if (watched.is_empty() || is_relevant) && !self.step(&mut fact) {
                return;
            }
            fact.next += 1;
        }
        self.leave(fact);
    }

    fn report(&mut self, fact: &Fact, action: Action) {
        let point = Point::new(fact.unit, self.program.unit(fact.unit).graph.last(fact.block));
        self.trace.events.push(Event { value: fact.value, point, action });
    }

    fn lose(&mut self, fact: &Fact) {
        if !fact.is_used {
            self.report(fact, Action::Lose);
        }
    }

    fn go_to(&mut self, fact: Fact, point: Point) {
        let block = self.program.unit(point.unit).graph.block_of(point.index as usize);
        self.trace.facts.push_back(Fact { unit: point.unit, block, next: point.index, ..fact });
    }

    fn go_after(&mut self, fact: Fact, call: Point) {
        if let Some(next) = self.program.unit(call.unit).code.next(call.index as usize) {
            self.go_to(fact, Point::new(call.unit, next));
        }
    }

    /// Carries a fact from the end of its block to wherever control goes.
    fn leave(&mut self, mut fact: Fact) {
        let unit = self.program.unit(fact.unit);
        let last = Point::new(fact.unit, unit.graph.last(fact.block));
        let lifted = self.program.instruction(last);
        let word = unit.code.target.bitness() as i32 / 8;
        match (lifted.class, &mut fact.holder) {
            (Class::Call | Class::IndirectCall, _) => return self.call(fact, last),
            (Class::Return, Holder::Slot(Register::RSP, 0)) => return self.report(&fact, Action::Branch),
            (Class::Return, _) => return self.leave_function(fact, last),
            (Class::Jump, Holder::Slot(Register::RSP, offset)) if lifted.pushes_and_jumps() => *offset += word,
            _ => {}
        }
        let leaves = match lifted.class {
            Class::Jump => unit.code.target(lifted.address).is_none(),
            Class::IndirectJump => unit.graph.may_leave(&unit.code, &unit.unwind, last.index as usize),
            _ => false,
        };
        if leaves && self.trace.origins[0] != Origin::Table {
            match self.callee(last, &fact) {
                Some(callee) => self.go_to(fact, callee),
                None if is_argument(fact.holder, word) => self.lose(&fact),
                None => {}
            }
        }
        self.flow_from(fact);
    }

    fn flow_from(&mut self, fact: Fact) {
        let unit = self.program.unit(fact.unit);
        let graph = &unit.graph;
        for edge in
            graph.edges_from(fact.block).iter().filter(|it| it.kind == EdgeKind::Flow && it.to != graph.function_hub())
        {
            let Some(group) = edge.to.checked_sub(graph.block_count()) else {
                self.flow_to(fact, edge.to);
                continue;
            };
            let (group, jump) = (&graph.groups[group as usize], &unit.code.instructions[graph.last(fact.block)]);
            let labels = graph.labels_for(&unit.code, group, jump.start());
            if (group.is_open && labels.len() < group.targets.len()) || labels.len() > self.budget {
                self.lose(&fact);
            }
            // The labels of an open function mostly have other frames.
            let is_followed =
                labels.len() <= self.budget && !(group.is_open && matches!(fact.holder, Holder::Slot(..)));
            let next = labels.first().copied().unwrap_or_default();
            if is_followed && self.seen.insert(Fact { block: edge.to, next, joins: None, ..fact }) {
                labels.iter().for_each(|&label| self.flow_to(fact, label));
            }
        }
    }

    fn flow_to(&mut self, fact: Fact, block: Node) {
        let Unit { code, graph, .. } = self.program.unit(fact.unit);
        let next = graph.instructions(block).start;
        let is_join = || graph.is_join(block) && code.outline.is_compiled(code.instructions[next].start());
        match fact.joins.filter(|_| self.trace.origins[0] != Origin::Table).map(|joins| joins + u8::from(is_join())) {
            Some(MOST_JOINS) => self.lose(&fact),
            joins => self.trace.facts.push_back(Fact { block, next: next as u32, joins, ..fact }),
        }
    }

    /// Where a direct branch leads. For an IFUNC, the first function that its resolver names stands for them all.
    fn callee(&self, branch: Point, fact: &Fact) -> Option<Point> {
        let lifted = self.program.instruction(branch);
        let link = &self.program.unit(branch.unit).code.links.get(lifted.address.filter(|_| lifted.is_direct())?);
        match self.program.resolve(branch.unit, link) {
            Binding::At(location) => self.program.point(location),
            // The C library copies and compares memory in ways that look like arithmetic.
            Binding::Resolver(location)
                if matches!(fact.holder, Holder::Register(_))
                    && !matches!(self.trace.origins[fact.value.origin as usize], Origin::Data(_)) =>
            {
                let resolver = self.program.point(location)?;
                let uses = self.program.unit(resolver.unit).uses_of(self.program.group(resolver));
                uses.iter().find_map(|used| match (used.operand, used.target) {
                    (Operand::Displacement | Operand::Immediate, Binding::At(version)) => self.program.point(version),
                    _ => None,
                })
            }
            _ => None,
        }
    }

    fn call(&mut self, fact: Fact, call: Point) {
        let target = self.program.unit(call.unit).code.target;
        let word = target.bitness() as i32 / 8;
        let (Holder::Register(register) | Holder::Slot(register, _)) = fact.holder else { return };
        let (is_kept, is_table) = (target.callee_saved().has(register), self.trace.origins[0] == Origin::Table);
        if is_kept || (is_table && self.program.instruction(call).class == Class::Call && register != Register::RAX) {
            self.go_after(fact, call);
        }
        let is_argument = is_argument(fact.holder, word);
        match self.callee(call, &fact) {
            _ if is_table => {}
            Some(callee) => {
                let start = self.program.instruction(callee).start();
                // Hand-written code passes values in any register, and a compiler keeps them across calls that it knows.
                let is_private = !self.program.unit(callee.unit).code.outline.is_compiled(start);
                if is_argument || (register != Register::RSP && (is_private || (callee.unit == call.unit && !is_kept)))
                {
                    // A recursive call counts as the one that it repeats, or the chain of callers would never end.
                    let outer = |caller: u32| (caller as usize).checked_sub(1);
                    let mut chain = std::iter::successors(outer(fact.caller), |&index| outer(self.calls[index].1));
                    let repeated = chain.find(|&index| self.calls[index].0 == call);
                    let known = repeated.or_else(|| self.calls.iter().position(|&known| known == (call, fact.caller)));
                    let caller = known.unwrap_or_else(|| {
                        self.calls.push((call, fact.caller));
                        self.calls.len() - 1
                    });
                    let holder = match fact.holder {
                        Holder::Slot(Register::RSP, offset) => Holder::Slot(Register::RSP, offset + word),
                        holder => holder,
                    };
                    self.go_to(Fact { holder, caller: caller as u32 + 1, ..fact }, callee);
                }
            }
            None if is_argument => self.lose(&fact),
            None => {}
        }
    }

    /// Carries a fact back to the call that was followed or, if it is a result, to every direct call of its function.
    fn leave_function(&mut self, fact: Fact, from: Point) {
        let Holder::Register(register) = fact.holder else { return };
        if let Some(index) = fact.caller.checked_sub(1) {
            let (call, caller) = self.calls[index as usize];
            return self.go_after(Fact { caller, ..fact }, call);
        }
        if !matches!(register, Register::RAX | Register::RDX) || self.trace.origins[0] == Origin::Table {
            return;
        }
        let mut exits = vec![from];
        let mut left = BUDGET;
        while let Some(exit) = exits.pop() {
            let unit = self.program.unit(exit.unit);
            let mut is_lost = true;
            for function in unit.graph.functions_of(self.program.group(exit)) {
                let entry = unit.code.outline.functions[function];
                let references = self.references.to(unit.locate(entry.into()));
                let Some(rest) = left.checked_sub(references.len() + 1) else { return self.lose(&fact) };
                left = rest;
                for reference in references {
                    is_lost = false;
                    match reference.operand {
                        Operand::Callee if self.program.instruction(reference.from).role != Role::CallsWithOriginal => {
                            self.go_after(fact, reference.from);
                        }
                        Operand::Successor
                            if (reference.from.unit, self.program.group(reference.from))
                                == (exit.unit, self.program.group(exit)) => {}
                        Operand::Successor => exits.push(reference.from),
                        _ => self.lose(&fact),
                    }
                }
                if self.program.linkage.company != Company::None && unit.code.outline.has(entry, Marks::GLOBAL) {
                    self.lose(&fact);
                }
            }
            if is_lost {
                self.lose(&fact);
            }
        }
    }
}

/// Whether a callee may take its arguments from a holder, or through it.
fn is_argument(holder: Holder, word: i32) -> bool {
    use Register::{R8, R9, RAX, RCX, RDI, RDX, RSI, RSP};
    match holder {
        Holder::Slot(RSP, offset) => (0..STACK_ARGUMENTS).contains(&offset),
        Holder::Register(register) | Holder::Slot(register, _) if word == 4 => matches!(register, RAX | RCX | RDX),
        Holder::Register(register) | Holder::Slot(register, _) => matches!(register, RDI | RSI | RDX | RCX | R8 | R9),
        _ => false,
    }
}
