//! Sums up the events of a trace: what is done with an address of code, or with a jump table.

use super::trace::{Action, Event, Form};
use crate::program::{Location, Point, Program};

/// What the program does with one address of code.
#[derive(Clone, Copy, Debug, Default)]
pub struct Usage {
    pub reads: bool,
    /// It does arithmetic on it.
    pub computes: bool,
    /// It compares it with another value, or takes their difference.
    pub compares: bool,
    /// It branches to it, or to something computed from it.
    pub branches: bool,
    /// It branches to something computed from it.
    pub branches_to_sum: bool,
    /// A branch is outside the functions that hold the address.
    pub branches_afar: bool,
    /// It, or something computed from it, goes where it cannot be followed.
    pub is_lost: bool,
    /// What is branched to or lost may be any other place in the section.
    pub strays: bool,
    /// That place is the address plus a number that was read through it.
    pub adds_entry: bool,
    /// The program holds its original address, and is known to add nothing to it.
    pub is_target: bool,
}

impl Usage {
    pub const LOST: Self = Self {
        reads: false,
        computes: false,
        compares: false,
        branches: false,
        branches_to_sum: false,
        branches_afar: false,
        is_lost: true,
        strays: false,
        adds_entry: false,
        is_target: false,
    };
}

/// Sums up the events of the value with this `origin`, which is the address of `target` if that is known.
pub fn usage(program: Program, events: &[Event], origin: u32, target: Option<Location>) -> Usage {
    let events = || events.iter().filter(|event| event.value.origin == origin);
    let home = target.and_then(|it| Some((it.object, program.unit_of(it)?.group_at(program.place(it)?.address))));
    let mut usage = Usage::default();
    for event in events() {
        let is_term =
            |at| events().any(|it| it.action == Action::Add && it.point == Point { index: at, ..event.point });
        let adds_entry = match event.value.form {
            Form::Case(at) if is_term(at) => true,
            Form::Entry | Form::Case(_) => continue,
            _ => false,
        };
        match event.action {
            Action::Read => usage.reads = true,
            Action::Add | Action::SubtractFrom => usage.computes = true,
            Action::Lose => usage.is_lost = true,
            Action::Branch => {
                usage.branches = true;
                usage.branches_to_sum |= event.value.form != Form::Exact(0);
                usage.branches_afar |= home != Some((event.point.unit, program.group(event.point)));
            }
            Action::Subtract | Action::Compare | Action::Fetch(..) => {}
        }
        usage.compares |= matches!(event.action, Action::Compare | Action::Subtract | Action::SubtractFrom);
        if matches!(event.action, Action::Branch | Action::Lose) {
            usage.computes |= matches!(event.value.form, Form::Exact(offset) if offset != 0);
            usage.strays |= event.value.form == Form::Sum || adds_entry;
            usage.adds_entry |= adds_entry;
        }
    }
    usage
}

/// How the code uses one candidate for a jump table.
#[derive(Default)]
pub struct TableUse {
    /// For each reference, the sums of an entry that it leads to a branch from, and the sums that it is a term of.
    references: Vec<(Vec<u32>, Vec<u32>)>,
    pub is_misused: bool,
}

impl TableUse {
    pub fn add(&mut self, program: Program, events: &[Event]) {
        let (mut cases, mut sums) = (Vec::new(), Vec::new());
        for event in events {
            match (event.action, event.value.form) {
                // Its entries are then pointers to functions, rather than cases.
                (Action::Branch, Form::Case(_)) if program.instruction(event.point).is_call() => self.is_misused = true,
                (Action::Branch, Form::Case(at)) => cases.push(at),
                (Action::Add, Form::Exact(0)) => sums.push(event.point.index),
                (Action::Read | Action::Add, Form::Case(_)) => self.is_misused = true,
                _ => {}
            }
        }
        self.references.push((cases, sums));
    }

    /// Whether every reference serves a branch to the table's start plus one of its entries.
    pub fn establish_table(&self) -> bool {
        let dispatches: Vec<u32> = self.references.iter().flat_map(|(cases, _)| cases).copied().collect();
        let adds_start = |at: &u32| self.references.iter().any(|(_, sums)| sums.contains(at));
        let serves = |(cases, sums): &(Vec<u32>, Vec<u32>)| {
            cases.iter().any(adds_start) || sums.iter().any(|at| dispatches.contains(at))
        };
        !self.is_misused && self.references.iter().all(serves)
    }
}
