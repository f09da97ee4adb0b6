//! Return addresses as values.
//!
//! A return address is normally a moved one. Code that only fetches it gets it as an offset, whatever the base. A callee
//! that reads through it or adds to it, as one does to take data from after its call, needs the original instead. Its
//! callers then push that, and the returns that may pop it translate.

use super::reach::Reach;
use super::references::References;
use super::survey::{ReturnUse, Survey};
use super::verdicts::Addresses;
use crate::error::InObject;
use crate::program::{
    Adjacency, Binding, Certainty, Company, EdgeKind, Marks, Node, Operand, Point, Program, Role, Unit,
};
use halite_assembler::Class;
use iced_x86::Register;
use rustc_hash::{FxHashMap, FxHashSet};

/// Returns why the program must be refused, if nothing changes when it is lifted again.
pub fn provide(
    program: Program,
    reach: &Reach,
    references: &References,
    surveys: &[Survey],
    addresses: &mut Addresses,
) -> Option<InObject> {
    let loses_frame = surveys.iter().any(|survey| survey.loses_frame);
    for &(point, base, offset) in surveys.iter().flat_map(|survey| &survey.fetches) {
        addresses.units[point.unit as usize].fetches.insert(point.index as usize, (base, offset));
    }
    // Whoever walks the chain of frames is out of sight, so each function makes its own return address an offset.
    for (number, unit) in program.each_unit().filter(|_| loses_frame) {
        let slot = (Register::RSP, unit.code.target.bitness() as i32 / 8);
        addresses.units[number as usize].fetches.extend(unit.stack.frame_links.iter().map(|&index| (index, slot)));
    }
    let mut callers =
        Callers { program, references, into: FxHashMap::default(), seen: FxHashSet::default(), refusal: None };
    surveys.iter().flat_map(|survey| &survey.return_uses).for_each(|used| callers.convert(used, addresses));
    translate_returns(program, reach, addresses);
    callers.refusal
}

/// Finds the groups that may be entered with an original address on top of the stack.
fn translate_returns(program: Program, reach: &Reach, addresses: &mut Addresses) {
    let group_of = |target| match target {
        Binding::At(location) => program.point(location).map(|point| (point.unit, program.group(point))),
        _ => None,
    };
    // A listed call may lead anywhere, by a pointer or an indirect function.
    if program.has_listed_calls() {
        for (number, unit) in program.each_unit() {
            addresses.units[number as usize].original_returns.extend(0..unit.graph.groups.len());
        }
        return;
    }
    let mut work = Vec::new();
    for (number, unit) in program.each_unit() {
        let original_calls = unit.requests.original_calls.iter().filter_map(|&call| unit.code.at(call));
        let is_exposed = addresses.escape || !unit.code.open.is_empty();
        let jumps = unit.stack.irregular_jumps.iter().copied().filter(|_| is_exposed);
        let by_hand = jumps.filter(|&jump| !unit.code.outline.is_compiled(unit.code.instructions[jump].start()));
        let branches = original_calls.chain(by_hand).map(|index| &unit.code.instructions[index]);
        let live = branches.filter(|branch| reach.has_group(number, unit.group_at(branch.start())));
        work.extend(live.filter_map(|branch| group_of(program.resolve(number, &unit.code.links.get(branch.address?)))));
    }
    let mut reaches_any = false;
    while let Some((number, group)) = work.pop() {
        let unit = program.unit(number);
        if !addresses.units[number as usize].original_returns.insert(group) {
            continue;
        }
        let jumps = unit.uses_of(group).iter().filter(|used| used.operand == Operand::Successor);
        work.extend(jumps.filter_map(|used| group_of(used.target)));
        let is_tail_call = |index: &usize| {
            unit.code.instructions[*index].class == Class::IndirectJump
                && unit.stack.returns_by_jump.binary_search(index).is_err()
                && unit.graph.may_leave(&unit.code, &unit.unwind, *index)
        };
        if !reaches_any && unit.graph.groups[group].branches.iter().any(is_tail_call) {
            reaches_any = true;
            for (number, unit) in program.each_unit() {
                let taken = addresses.units[number as usize].taken.iter().map(|&start| unit.group_at(start));
                let open = unit.code.open.iter().map(|&function| unit.graph.group_of(function));
                work.extend(taken.chain(open).map(|group| (number, group)));
            }
        }
    }
}

struct Callers<'p> {
    program: Program<'p>,
    references: &'p References,
    /// The edges of some units, by where they lead.
    into: FxHashMap<u32, Adjacency>,
    /// The nodes of each unit that have been walked, with what the walk was for.
    seen: FxHashSet<(u32, Node, bool, [bool; 2])>,
    refusal: Option<InObject>,
}

impl Callers<'_> {
    /// Makes the calls that lead to a use of a return address push the original one, where the use needs that.
    fn convert(&mut self, used: &ReturnUse, addresses: &mut Addresses) {
        let (program, usage) = (self.program, used.usage);
        let (unit, start) = (program.unit(used.point.unit), program.instruction(used.point).start());
        let is_hand_written = !unit.code.outline.is_compiled(start);
        let is_misused = usage.reads || usage.branches_to_sum || (usage.computes && is_hand_written);
        let needs_original = is_misused && (used.slot.is_sure || usage.branches);
        // What is on the stack when a pointer is jumped to need not be a return address, unless it is returned to.
        let is_sure = used.slot.is_sure && (usage.branches_to_sum || (usage.reads && usage.branches));
        if let Some(label) = used.slot.label {
            let verdicts = &addresses.units[used.point.unit as usize];
            if is_sure && verdicts.taken_labels.contains(&label) && !verdicts.requests.data.contains(&label) {
                self.refuse(used.point);
            }
            return;
        }
        // A function that calls nothing may be getting the address for a caller to compare.
        let mut ends = unit
            .graph
            .blocks_of(unit.code.outline.function_at(start))
            .map(|it| &unit.code.instructions[unit.graph.last(it)]);
        let is_leaf = !ends.any(|last| last.is_call() || last.role == Role::CallsWithOriginal);

        let may_compare = is_leaf || usage.compares;
        let mut work = vec![(used.point, is_sure)];
        while let Some((point, is_sure)) = work.pop() {
            for (entry, is_sure) in self.entries(point, is_sure, [needs_original, may_compare]) {
                let (callee, address) = (program.unit(entry.unit), program.instruction(entry).start());
                let is_exposed = addresses.units[entry.unit as usize].taken.contains(&address)
                    || (program.linkage.company == Company::Unknown && callee.code.outline.has(address, Marks::GLOBAL));
                if is_sure && is_exposed {
                    self.refuse(used.point);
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
                        Operand::Callee if needs_original || (may_compare && is_compared()) => {
                            addresses.units[reference.from.unit as usize].requests.original_calls.insert(call.start());
                        }
                        Operand::Successor if reference.from.unit != entry.unit && !call.pushes_and_jumps() => {
                            work.push((reference.from, is_sure && call.certainty == Certainty::Sure))
                        }
                        _ => {}
                    }
                }
            }
        }
    }

    fn refuse(&mut self, point: Point) {
        let reason = "this reads or changes what its return address points to, so every call to its function must be a \
                      direct one from an object that is rewritten in the same link; pass the data as an argument";
        let (object, text) = (&self.program.objects[point.unit as usize], &self.program.unit(point.unit).text);
        let start = self.program.instruction(point).start();
        self.refusal.get_or_insert_with(|| text.refuse(object, start, reason).in_object(point.unit));
    }

    /// The starts of the blocks from which control comes to `point` with the same return address on the stack.
    /// Each comes with whether that is sure, rather than by way of bytes that may be data. Those that an earlier
    /// use with the same `needs` has led to are left out.
    fn entries(&mut self, point: Point, is_sure: bool, needs: [bool; 2]) -> Vec<(Point, bool)> {
        let Unit { code, graph, .. } = self.program.unit(point.unit);
        let into = self.into.entry(point.unit).or_insert_with(|| Adjacency::new(graph, |edge| edge.to));
        let first =
            |node: Node| (node < graph.block_count()).then(|| &code.instructions[graph.instructions(node).start]);
        let mut work = vec![(graph.block_of(point.index as usize), is_sure)];
        let mut is_new = |node, is_sure| self.seen.insert((point.unit, node, is_sure, needs));
        work.retain(|&(node, is_sure)| is_new(node, is_sure));
        let mut entries = Vec::new();
        while let Some((node, is_sure)) = work.pop() {
            entries.extend(first(node).map(|_| (Point::new(point.unit, graph.instructions(node).start), is_sure)));
            let is_entry = first(node).is_some_and(|it| code.outline.has(it.start(), Marks::ENTRY));
            let is_code = first(node).is_some_and(|it| it.certainty == Certainty::Sure);
            for edge in into.of(node).iter().filter(|edge| !matches!(edge.kind, EdgeKind::Callee | EdgeKind::Hidden)) {
                let stays_sure = match first(edge.from).map(|_| &code.instructions[graph.last(edge.from)]) {
                    Some(last) if last.pushes_and_jumps() => continue,
                    Some(last) => last.certainty == Certainty::Sure || !is_code,
                    None if is_entry => continue,
                    None => !(is_code && first(node).is_some_and(|it| code.is_open(it.start()))),
                };
                if is_new(edge.from, is_sure && stays_sure) {
                    work.push((edge.from, is_sure && stays_sure));
                }
            }
        }
        entries
    }
}
