//! Runs the verifier on a finished module, and traces a rejection back to its input.

use crate::error::{Error, Result};
use crate::layout::Layout;
use halite_rewriter::parallel;
use halite_verifier::{Job, Module};

/// How much text is worth handing to another thread.
const JOB_SIZE: usize = 64 * 1024;

pub fn verify(module: &[u8], layout: &Layout) -> Result<()> {
    let module = Module::parse(module).map_err(|error| Error::Rejected(error.to_string()))?;
    let size = module.text.len();
    match module.verify(size.div_ceil(JOB_SIZE), |jobs| drop(parallel::map(jobs, size, Job::run))) {
        Ok(_) => Ok(()),
        Err(rejection) => Err(Error::Rejected(match layout.describe(rejection.violations()[0].address) {
            Some(place) => format!("{rejection}, in {place}"),
            None => rejection.to_string(),
        })),
    }
}
