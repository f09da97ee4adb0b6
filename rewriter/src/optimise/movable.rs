//! Which code means the same wherever it lies, and however often it is copied.
//!
//! That is a compiler's code with unwind data, in the ordinary text. Everything else stays where it is, which only
//! costs a jump there and back.

use crate::analyse::Found;
use crate::analyse::cancellation::is_cancellation_point;
use crate::program::{Binding, Certainty, Lifted, Link, Marks, Node, Operand, Program, Role};
use halite_assembler::Target;
use halite_assembler::elf::Object;
use rustc_hash::FxHashSet;

/// What may move of one object.
#[derive(Default)]
pub struct Movable {
    /// For each group of functions.
    groups: Vec<bool>,
    /// The groups that look at their return address or their caller's frame, or jump away with a frame of their own.
    curious: FxHashSet<usize>,
}

impl Movable {
    pub fn new(program: Program, found: Found) -> Self {
        let (unit, object) = (found.unit, &program.objects[found.unit.number as usize]);
        let group_of = |index: usize| unit.group_at(unit.code.instructions[index].start());
        let stack = &unit.stack;
        let slot_uses = stack.slot_uses.iter().chain(&stack.slot_pointers).map(|it| it.instruction);
        let curious = slot_uses.chain(found.verdicts().fetches.keys().copied()).chain(stack.irregular_jumps.clone());
        let curious = curious.map(group_of).collect();

        let is_movable = |group: usize| {
            unit.code.target == Target::X86_64
                && found.reach.has_group(unit.number, group)
                && !unit.graph.groups[group].is_open
                && !found.verdicts().original_returns.contains(&group)
                && unit.graph.functions_of(group).all(|function| is_ordinary(object, found, function))
        };
        let mut groups: Vec<_> = (0..unit.graph.groups.len()).map(is_movable).collect();
        let irregular = stack.irregular_returns.iter().map(|it| it.0).chain(stack.returns_by_jump.iter().copied());
        irregular.for_each(|index| groups[group_of(index)] = false);
        // A callee that looks at its return address may compare it with another, or with its caller's address.
        for used in unit.uses.iter().filter(|used| used.operand == Operand::Callee) {
            if let Binding::At(callee) = used.target
                && let Some(entry) = program.point(callee)
            {
                let (callee, group) = (program.unit(entry.unit), program.group(entry));
                let mut fetches =
                    callee.stack.slot_uses.iter().map(|it| callee.code.instructions[it.instruction].start());
                groups[used.group as usize] &= !fetches.any(|fetch| callee.group_at(fetch) == group);
            }
        }
        Self { groups, curious }
    }

    pub fn has_group(&self, group: usize) -> bool {
        self.groups[group]
    }

    /// Whether a group's return address is only ever popped by its returns.
    pub fn can_inline(&self, group: usize) -> bool {
        self.groups[group] && !self.curious.contains(&group)
    }

    pub fn has_block(&self, object: &Object, found: Found, block: Node) -> bool {
        let (unit, range) = (found.unit, found.unit.graph.instructions(block));
        let start = unit.code.instructions[range.start].start();
        let is_portable = |lifted: &Lifted| {
            let link = |id| unit.code.links.get(id);
            let address = lifted.address.map(link).filter(|_| !lifted.is_direct());
            address.is_none_or(|it| is_portable(object, found, &it, lifted.accesses(&it)))
                && lifted.immediate.is_none_or(|id| is_portable(object, found, &link(id), false))
        };
        self.groups[unit.group_at(start)]
            && unit.unwind.describes(start)
            && !unit.code.outline.has(start, Marks::LANDING)
            && !found.has_stub(block)
            && unit.code.instructions[range].iter().all(|it| it.certainty == Certainty::Sure && is_portable(it))
    }
}

fn is_ordinary(object: &Object, found: Found, function: usize) -> bool {
    let (unit, start) = (found.unit, found.unit.code.outline.functions[function]);
    let is_ordinary_block = |block| {
        let instructions = &unit.code.instructions[unit.graph.instructions(block)];
        instructions.iter().all(|lifted| match lifted.role {
            Role::TlsArgument => instructions.last().is_some_and(Lifted::is_call),
            Role::Ordinary => lifted.certainty != Certainty::Overlapping && !is_cancellation_point(unit, lifted),
            Role::Dispatch | Role::SectionEnd => true,
            _ => false,
        })
    };
    // Code in another kind of section may be found by `__start_NAME`, or be fallen into.
    object[unit.text.section_at(start).id].name.starts_with(b".text")
        && unit.code.outline.is_compiled(start)
        && unit.graph.blocks_of(function).all(is_ordinary_block)
}

/// Whether another object can refer to what an operand does: a symbol, or the moved address of a block.
fn is_portable(object: &Object, found: Found, link: &Link, is_accessed: bool) -> bool {
    link.distance_from.is_none()
        && match (link.place, link.symbol) {
            (None, _) => true,
            _ if is_accessed => false,
            (_, Some((symbol, _))) if !object[symbol].is_local() => true,
            (Some(place), _) => {
                link.relocation.is_none() && !found.is_original(place) && !found.has_stub(found.block_at(place.address))
            }
        }
}
