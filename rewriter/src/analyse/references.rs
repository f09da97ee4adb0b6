//! An index of the live code's references, by what they refer to.

use super::reach::Reach;
use crate::parallel;
use crate::program::{Binding, Location, Operand, Point, Program, Use};
use object::elf;

#[derive(Clone, Copy)]
pub struct Reference {
    pub target: Location,
    pub from: Point,
    pub operand: Operand,
}

/// For each object, the references to its code and variables, in order of target.
#[derive(Default)]
pub struct References(Vec<Vec<Reference>>);

impl References {
    pub fn new(program: Program, reach: &Reach) -> Self {
        let of_units = parallel::map_objects(
            program.each_unit(),
            |&(number, unit)| (number, unit.size()),
            |(number, unit)| {
                let reference = |used: &Use| {
                    let Binding::At(target) = used.target else { return None };
                    let is_wanted = program.section(target).flags & u64::from(elf::SHF_WRITE | elf::SHF_EXECINSTR) != 0;
                    let from = Point { unit: number, index: used.instruction };
                    is_wanted.then_some(Reference { target, from, operand: used.operand })
                };
                let live = unit.uses.iter().filter(|used| reach.has_group(number, used.group as usize));
                live.filter_map(reference).collect::<Vec<_>>()
            },
        );

        let mut counts = vec![0; program.objects.len()];
        of_units.iter().flatten().for_each(|reference| counts[reference.target.object as usize] += 1);
        let mut by_object: Vec<Vec<Reference>> = counts.into_iter().map(Vec::with_capacity).collect();
        of_units.iter().flatten().for_each(|&reference| by_object[reference.target.object as usize].push(reference));
        parallel::map(&mut by_object, program.size(), |references| references.sort_by_key(|it| it.target));
        Self(by_object)
    }

    pub fn to(&self, target: Location) -> &[Reference] {
        let all = &self.0[target.object as usize];
        let rest = &all[all.partition_point(|reference| reference.target < target)..];
        &rest[..rest.partition_point(|reference| reference.target == target)]
    }

    /// The first place after `location`, in its section, whose address the code takes.
    pub fn next_taken(&self, program: Program, location: Location) -> Option<i64> {
        let all = &self.0[location.object as usize];
        let rest = all[all.partition_point(|reference| reference.target <= location)..].iter();
        let mut rest = rest.take_while(|it| it.target.section == location.section);
        let takes = |it: &&Reference| {
            it.operand == Operand::Immediate || program.instruction(it.from).class == halite_assembler::Class::Lea
        };
        rest.find(takes).map(|reference| reference.target.offset)
    }
}
