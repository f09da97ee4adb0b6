//! What the program does, seen whole: what it reaches, what its addresses mean, and what is live where.

mod addresses;
mod apart;
mod call_sites;
pub mod cancellation;
mod conventions;
pub mod dispatch;
mod found;
mod liveness;
mod parking;
mod passing;
mod reach;
mod references;
mod refusals;
mod returns;
mod state;
mod survey;
mod trace;
mod usage;
mod verdicts;

pub use apart::Note;
pub use conventions::Conventions;
pub use found::Found;
pub use parking::{Expected, needed_at, parkable};
pub use reach::Reach;
pub use refusals::check;
pub use state::State;
pub use verdicts::{Addresses, Verdicts};

use crate::error::InObject;
use crate::options::Options;
use crate::program::Program;
use crate::unwind::Records;
use references::References;

/// What the program reaches, and what it does with addresses.
pub struct Analysis {
    pub reach: Reach,
    pub addresses: Addresses,
    /// Why the program cannot be kept right.
    pub refusal: Option<InObject>,
    references: References,
}

impl Analysis {
    /// Analyses the program as it is lifted. The result holds if it requests nothing new of any unit.
    pub fn new(program: Program, records: &[Records], options: &Options) -> Result<Self, InObject> {
        let reach = Reach::new(program, records);
        let references = References::new(program, &reach);
        let surveys = survey::survey(program, &reach, &references);
        let mut addresses = addresses::decide(program, &reach, &surveys, options)?;
        let refusal = returns::provide(program, &reach, &references, &surveys, &mut addresses);
        Ok(Self { reach, addresses, references, refusal })
    }

    /// Works out how `%r11` and the flags get across branches.
    pub fn conventions(&mut self, program: Program, options: &Options) -> Result<Conventions, InObject> {
        Conventions::new(program, &self.reach, &std::mem::take(&mut self.references), &self.addresses, options)
    }
}
