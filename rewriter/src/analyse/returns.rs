//! Return addresses as values.
//!
//! A return address is normally a moved one. Code that only fetches it gets it as an offset, whatever the base. A callee
//! that reads through it or adds to it, as one does to take data from after its call, needs the original instead. Its
//! callers then push that, and the returns that may pop it translate.

use super::addresses::Addresses;
use super::reach::Reach;
use super::references::References;
use super::survey::{ReturnUse, Survey};
use crate::error::{Error, InObject};
use crate::program::{Adjacency, Binding, Company, EdgeKind, Marks, Node, Operand, Point, Program, Role};
use rustc_hash::{FxHashMap, FxHashSet};

pub fn provide(
    program: Program,
    reach: &Reach,
    references: &References,
    surveys: &[Survey],
    addresses: &mut Addresses,
) -> Result<(), InObject> {
    for &(point, base, offset) in surveys.iter().flat_map(|survey| &survey.fetches) {
        addresses.units[point.unit as usize].fetches.insert(point.index as usize, (base, offset));
    }
    let mut callers = Callers { program, references, into: FxHashMap::default() };
    for used in surveys.iter().flat_map(|survey| &survey.return_uses) {
        callers.convert(used, addresses)?;
    }

    let mut work = Vec::new();
    for (number, unit) in program.each_unit().filter(|(_, unit)| !unit.requests.original_calls.is_empty()) {
        let calls = unit
            .uses
            .iter()
            .filter(|used| used.operand == Operand::Callee && reach.has_group(number, used.group as usize));
        let original =
            calls.filter(|used| unit.code.instructions[used.instruction as usize].role == Role::CallsWithOriginal);
        work.extend(original.map(|used| used.target));
    }
    while let Some(callee) = work.pop() {
        let Binding::At(location) = callee else { continue };
        let Some(point) = program.point(location) else { continue };
        let group = program.group(point);
        if addresses.units[point.unit as usize].original_returns.insert(group) {
            let jumps =
                program.unit(point.unit).uses_of(group).iter().filter(|used| used.operand == Operand::Successor);
            work.extend(jumps.map(|used| used.target));
        }
    }
    Ok(())
}

struct Callers<'p> {
    program: Program<'p>,
    references: &'p References,
    /// The edges of some units, by where they lead.
    into: FxHashMap<u32, Adjacency>,
}

impl Callers<'_> {
    /// Makes the calls that lead to a use of a return address push the original one, where the use needs that.
    fn convert(&mut self, used: &ReturnUse, addresses: &mut Addresses) -> Result<(), InObject> {
        let (program, usage) = (self.program, used.usage);
        let (unit, start) = (program.unit(used.point.unit), program.instruction(used.point).start());
        let is_hand_written = !unit.code.outline.is_compiled(start);
        let needs_original = usage.reads || usage.branches_to_sum || (usage.computes && is_hand_written);
        // What is on the stack when a pointer is jumped to need not be a return address, unless it is returned to.
        let is_sure = used.is_sure && (usage.branches_to_sum || (usage.reads && usage.branches));
        // No unwinder ever sees the frame of a function that calls nothing.
        let is_leaf =
            unit.uses_of(program.group(used.point)).iter().all(|used| !matches!(used.operand, Operand::Callee));

        let (mut work, mut seen) = (vec![used.point], FxHashSet::default());
        while let Some(point) = work.pop() {
            for entry in self.entries(point).into_iter().filter(|&entry| seen.insert(entry)) {
                let (callee, address) = (program.unit(entry.unit), program.instruction(entry).start());
                let is_exposed = addresses.units[entry.unit as usize].taken.contains(&address)
                    || (program.linkage.company == Company::Unknown && callee.code.outline.has(address, Marks::GLOBAL));
                if is_sure && is_exposed {
                    let reason = "this reads or changes what its return address points to, so every call to its function must \
                                  be a direct one from an object that is rewritten in the same link; pass the data as an argument";
                    return Err(Error::in_object(
                        unit.text.refuse(&program.objects[used.point.unit as usize], start, reason),
                        used.point.unit,
                    ));
                }
                for reference in self.references.to(program.location(entry)) {
                    let (caller, call) = (program.unit(reference.from.unit), program.instruction(reference.from));
                    // The return address may be compared with a label after the call, or with the caller's own address.
                    let is_compared = || {
                        let (outline, verdicts) =
                            (&caller.code.outline, &addresses.units[reference.from.unit as usize]);
                        let function = outline.functions[outline.function_at(call.start())];
                        (outline.has(call.end(), Marks::TAKEN) && !outline.is_compiled(call.start()))
                            || (verdicts.taken.contains(&function) && verdicts.is_original(caller, function.into()))
                    };
                    match reference.operand {
                        Operand::Callee if needs_original || (is_leaf && is_compared()) => {
                            addresses.units[reference.from.unit as usize].requests.original_calls.insert(call.start());
                        }
                        Operand::Successor if reference.from.unit != entry.unit && !call.pushes_and_jumps() => {
                            work.push(reference.from)
                        }
                        _ => {}
                    }
                }
            }
        }
        Ok(())
    }

    /// The starts of the blocks from which control comes to `point` with the same return address on the stack.
    fn entries(&mut self, point: Point) -> Vec<Point> {
        let unit = self.program.unit(point.unit);
        let graph = &unit.graph;
        let into = self.into.entry(point.unit).or_insert_with(|| Adjacency::new(graph, |edge| edge.to));
        let mut nodes: Vec<Node> = vec![graph.block_of(point.index as usize)];
        let mut seen: FxHashSet<Node> = nodes.iter().copied().collect();
        let mut next = 0;
        while let Some(&node) = nodes.get(next) {
            next += 1;
            for edge in into.of(node).iter().filter(|edge| !matches!(edge.kind, EdgeKind::Callee | EdgeKind::Hidden)) {
                let is_call =
                    edge.from < graph.block_count() && unit.code.instructions[graph.last(edge.from)].pushes_and_jumps();
                let crosses_functions = edge.from >= graph.block_count()
                    && node < graph.block_count()
                    && unit
                        .code
                        .outline
                        .has(unit.code.instructions[graph.instructions(node).start].start(), Marks::ENTRY);
                if !is_call && !crosses_functions && seen.insert(edge.from) {
                    nodes.push(edge.from);
                }
            }
        }
        let blocks = nodes.into_iter().filter(|&node| node < graph.block_count());
        blocks.map(|block| Point::new(point.unit, graph.instructions(block).start)).collect()
    }
}
