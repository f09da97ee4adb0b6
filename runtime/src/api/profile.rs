//! Takes the profile out of an instrumented guest.

use super::cage::Ptr;
use super::guest::Guest;
use super::module::Module;
use crate::error::{Error, Result};

impl Module {
    /// Whether it was linked with `--instrument`, so that [`Guest::profile`] has something to give.
    pub fn is_instrumented(&self) -> bool {
        self.0.explainer.counters().is_some()
    }
}

impl Guest {
    /// How often each part of the guest's code has run, as the contents of a file for `--profile`. Several may be
    /// joined end to end. A reset forgets the counts.
    pub fn profile(&self) -> Result<Vec<u8>> {
        let counters = self.module().0.explainer.counters();
        let (start, size) = counters.ok_or(Error::Usage("the module counts nothing; link it with --instrument"))?;
        self.read_slice(Ptr::new(start).slice(size as usize))
    }
}
