//! The solved conventions of one object.

use super::liveness::Liveness;
use super::parking::Parking;
use crate::program::{Binding, Location, Program};
use halite_assembler::Live;

/// What is live where in one object, and how it gets across indirect branches.
pub struct State {
    pub liveness: Liveness,
    pub parking: Parking,
}

impl State {
    /// The functions of other objects that must keep something for object `number`, whose state this is, each with
    /// the branch to it.
    pub(super) fn kept_callees(&self, program: Program, number: u32) -> impl Iterator<Item = (usize, Location, Live)> {
        let code = &program.unit(number).code;
        self.liveness.kept_by_callees.iter().filter_map(move |&(branch, kept)| {
            let link = code.links.get(code.instructions[branch].address?);
            if let Binding::At(callee) = program.resolve(number, &link) { Some((branch, callee, kept)) } else { None }
        })
    }
}
