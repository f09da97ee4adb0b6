//! Tables of call sites.
//!
//! A garbage collector or a sampler may read a return address from the stack, and look it up in a table of the labels
//! that follow calls. Those labels are original addresses, so the calls must push original ones too.
//!
//! A `switch` or a computed `goto` also lists labels that follow calls, and should not pay for that. So a program counts as
//! having such a table only if it lists a call site in a function that never jumps through a pointer.

use super::survey::{Finding, Survey};
use super::usage::Usage;
use crate::error::InObject;
use crate::program::{Certainty, Company, Location, Marks, Point, Program};
use halite_assembler::Class;

/// The calls whose ends the program's tables of call sites list.
pub struct CallSites(Vec<(Point, Location)>);

impl CallSites {
    pub fn find(program: Program, surveys: &[Survey]) -> Result<Self, InObject> {
        let site = |&end: &Location| Some((call_before(program, end)?, end));
        let mut sites = Vec::new();
        for survey in surveys {
            sites.extend(survey.listed.iter().filter_map(site));
            // A distance may have another base than its own field, and then only chance puts it after a call.
            let relative = Vec::from_iter(survey.listed_by_distance.iter().filter_map(site));
            if 2 * relative.len() > survey.listed_by_distance.len() {
                sites.extend(relative);
            }
        }
        match sites.iter().find(|&&(call, _)| only_returns_lead_after(program, call)) {
            // Opening functions joins them into groups, which hides what an earlier round has seen.
            None if !program.has_listed_calls() => Ok(Self(Vec::new())),
            Some(&(call, _)) if program.linkage.company == Company::Unknown => {
                let reason = "a table lists this call's return address, so its callee must be rewritten in the same \
                              link; link the original object";
                let (object, text) = (&program.objects[call.unit as usize], &program.unit(call.unit).text);
                Err(text.refuse(object, program.instruction(call).start(), reason).in_object(call.unit))
            }
            _ => Ok(Self(sites)),
        }
    }

    pub fn calls(&self) -> impl Iterator<Item = Point> {
        self.0.iter().map(|&(call, _)| call)
    }

    /// The findings that keep their labels original, and let any return arrive there.
    pub fn findings(&self) -> impl Iterator<Item = Finding> {
        self.0.iter().map(|&(_, target)| Finding {
            target,
            usage: Usage { is_target: true, ..Usage::LOST },
            point: None,
        })
    }
}

/// The call that ends at `end`, unless a function starts there.
fn call_before(program: Program, end: Location) -> Option<Point> {
    let (unit, place) = (program.unit_of(end)?, program.place(end)?);
    if place.overshoot != 0 || unit.code.outline.has(place.address, Marks::FUNCTION) {
        return None;
    }
    let mut before = unit.code.around(place.address.checked_sub(1)?);
    let call = before.find(|it| it.is_call() && it.end() == place.address && it.certainty != Certainty::Overlapping)?;
    Some(Point::new(unit.number, unit.code.at(call.start())?))
}

/// Whether code follows `call`, and no jump through a pointer in its function could be meant to arrive there.
fn only_returns_lead_after(program: Program, call: Point) -> bool {
    let (unit, end) = (program.unit(call.unit), program.instruction(call).end());
    let next = unit.code.at(end).map(|index| &unit.code.instructions[index]);
    let mut branches = unit.graph.groups[program.group(call)].branches.iter().map(|&it| &unit.code.instructions[it]);
    next.is_some_and(|next| next.certainty == Certainty::Sure && next.class != Class::Nop && !next.is_padding())
        && !branches.any(|branch| branch.class == Class::IndirectJump && branch.certainty == Certainty::Sure)
}
