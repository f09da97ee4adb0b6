//! Finds the private calling conventions of the whole program.
//!
//! Hand-written code may pass `%r11` or the flags to a function of another object, or expect it to keep them. Liveness
//! is solved for one object at a time, and solved again for those few of which another turns out to need something.

use super::apart::{Note, Others, notes_on_conventions};
use super::liveness::{Liveness, Outside, may_pass_scratch};
use super::parking::{Expected, Parking};
use super::reach::Reach;
use super::references::References;
use super::state::State;
use super::verdicts::Addresses;
use crate::error::InObject;
use crate::options::Options;
use crate::parallel;
use crate::program::{Binding, Company, Marks, Operand, Point, Program, Unit, Use};
use halite_assembler::elf::SymbolId;
use halite_assembler::{Conventions as _, Live};
use std::collections::BTreeSet;

pub struct Conventions {
    /// For each object that has live ordinary code.
    pub units: Vec<Option<State>>,
    pub expected: Expected,
    /// What the link must be told, if the program is one object alone.
    pub notes: BTreeSet<(Note, Option<SymbolId>)>,
}

impl Conventions {
    pub fn new(
        program: Program,
        reach: &Reach,
        references: &References,
        addresses: &Addresses,
        options: &Options,
    ) -> Result<Self, InObject> {
        let mut units: Vec<Option<State>> = program.units.iter().map(|_| None).collect();
        let mut outside = vec![Outside::new(program.linkage.company); units.len()];
        let live: Vec<&Unit> = program.each_unit().filter(|it| reach.has_code(it.0)).map(|it| it.1).collect();
        for unit in live.iter().filter(|_| !options.preserve.is_empty()) {
            let object = &program.objects[unit.number as usize];
            let named = object.each_symbol().filter(|(_, it)| options.preserve.iter().any(|name| **name == *it.name));
            for entry in named.filter_map(|(id, _)| unit.code.at(unit.text.target(object, id, 0)?.address)) {
                outside[unit.number as usize].keep(entry, unit.code.target.scratch());
            }
        }

        let (others, scratch) = (Others::new(program, reach), options.target.scratch());
        let keepers: Vec<_> = others.with(Note::KeepsAcrossPointer).collect();
        let pointed_at =
            others.pointers().take_while(|_| !keepers.is_empty()).filter(|(holder, _)| keepers.contains(holder));
        for callee in others.named(Note::KeepsAcross).chain(pointed_at).filter_map(|(_, callee)| program.point(callee))
        {
            outside[callee.unit as usize].keep(callee.index as usize, scratch);
        }
        let if_noted = |note| if others.with(note).next().is_some() { scratch } else { Live::NONE };
        let (mut stale, mut kept_by_hand) = (live.clone(), if_noted(Note::KeepsAcrossPointer));
        let noted = if_noted(Note::Takes) | if_noted(Note::TakesThroughPointer);
        let (mut arguments, mut kept_by_all) = (noted, kept_by_hand);
        while !stale.is_empty() {
            let solved = parallel::map_objects(
                &stale,
                |unit| (unit.number, unit.size()),
                |unit| {
                    let liveness = Liveness::new(unit, reach, addresses, &outside[unit.number as usize]);
                    let parking = Parking::new(unit, &liveness, addresses, program.linkage.company);
                    State { parking, liveness }
                },
            );
            let mut is_stale = vec![false; units.len()];
            for (unit, state) in stale.iter().zip(solved) {
                let mut tell = |point: Point, news: &dyn Fn(&mut Outside, usize) -> bool| {
                    is_stale[point.unit as usize] |= news(&mut outside[point.unit as usize], point.index as usize);
                };
                for (_, callee, kept) in state.kept_callees(program, unit.number) {
                    program
                        .point(callee)
                        .into_iter()
                        .for_each(|callee| tell(callee, &|outside, entry| outside.keep(entry, kept)));
                }
                for (entry, read) in read_on_entry(unit, &state.liveness) {
                    let branches = references.to(program.location(entry)).iter();
                    for branch in branches.filter(|it| {
                        matches!(it.operand, Operand::Callee | Operand::Successor) && it.from.unit != unit.number
                    }) {
                        tell(branch.from, &|outside, branch| outside.pass(branch, read));
                    }
                }
                arguments |= state.parking.arguments;
                kept_by_hand |= state.liveness.kept_through_pointers[0];
                kept_by_all |= state.liveness.kept_through_pointers[1];
                units[unit.number as usize] = Some(state);
            }
            for unit in live.iter().filter(|_| !arguments.is_empty()) {
                let number = unit.number as usize;
                is_stale[number] |= outside[number].pass_through_pointers(arguments)
                    && (0..unit.graph.block_count()).any(|block| may_pass_scratch(unit, unit.graph.last(block)));
            }
            for unit in live.iter().filter(|_| !kept_by_hand.is_empty()) {
                let number = unit.number as usize;
                let taken = addresses.units[number].taken.iter().filter_map(|&start| unit.code.at(start));
                let open = unit.graph.groups.iter().filter(|group| group.is_open && addresses.escape);
                let labels = open.flat_map(|group| &group.targets).map(|&block| unit.graph.instructions(block).start);
                for entry in taken.chain(labels) {
                    let start = unit.code.instructions[entry].start();
                    // A compiler's function that calls into another object could not keep them.
                    let calls_out = |used: &Use| {
                        used.operand == Operand::Callee
                            && !matches!(used.target, Binding::At(it) if it.object == unit.number)
                    };
                    let kept = match unit.code.outline.is_compiled(start) {
                        true if unit.uses_of(unit.group_at(start)).iter().any(calls_out) => continue,
                        true => kept_by_all,
                        false => kept_by_hand,
                    };
                    is_stale[number] |= outside[number].keep(entry, kept);
                }
            }
            stale = live.iter().copied().filter(|unit| is_stale[unit.number as usize]).collect();
        }
        others.check(&units)?;
        let notes = match (program.linkage.company, &live[..], &units[..]) {
            (Company::Unknown, [unit], [Some(state)]) => notes_on_conventions(program, unit, state, options),
            _ => BTreeSet::new(),
        };
        let parkings = (0..).zip(&units).filter_map(|(number, state)| Some((number, &state.as_ref()?.parking)));
        let expected = Expected::new(parkings, noted - options.target.argument_in_scratch(), program.linkage.company);
        Ok(Self { units, expected, notes })
    }
}

/// The global functions of a unit that take `%r11` or the flags as arguments.
fn read_on_entry(unit: &Unit, liveness: &Liveness) -> impl Iterator<Item = (Point, Live)> {
    let outline = &unit.code.outline;
    outline.functions.iter().filter(|&&start| outline.has(start, Marks::GLOBAL)).filter_map(|&start| {
        let entry = unit.code.at(start)?;
        let read = liveness.plainly_read(unit.graph.block_of(entry));
        (!read.is_empty()).then_some((Point::new(unit.number, entry), read))
    })
}
