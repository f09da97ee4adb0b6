//! Decides what code to move, copy and reorder, from a profile.
//!
//! The blocks that run often leave their objects for one new object, where they form *routines*. The rest stays as it
//! was, in its original order, and the two parts jump to each other.
//!
//! A routine also holds copies of the callees that are worth inlining. Such a copy keeps its frame: a return address is
//! pushed before it and popped after it, and only the branches go. So it may leave for the callee's own code at any
//! block, and whatever walks the stack finds it as it would be after a call.

mod build;
mod movable;
mod order;
mod profile;
mod routine;
mod subject;

pub use movable::Movable;
pub use profile::{COUNTER_SECTION, Profile, ProfileError, RECORD_ADDRESS, record_header};
pub use routine::{Block, Exit, Piece, Routine, To};
pub use subject::Subject;

/// What the optimiser does with a program.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Tuning {
    /// Nothing.
    #[default]
    None,
    /// It makes the code count how often each block runs, for a [`Profile`].
    Instrument,
    /// It makes fast what ran most in this profile.
    Profile(Profile),
}

/// The routines of a program, in their order.
pub fn routines(subject: &Subject) -> Vec<Routine> {
    let mut routines = build::routines(subject);
    routines.iter_mut().for_each(|routine| order::order_pieces(routine, subject));
    order::order_routines(&mut routines, subject);
    routines
}
