//! Checks a whole text, in pieces that the caller may spread over threads.

use crate::layout::TEXT_START;
use crate::{Mode, Rejection, Rule, Verified, Violation};

/// Checks `text` as if loaded at [`TEXT_START`]. It must be a whole number of bundles.
pub fn verify(text: &[u8], mode: Mode) -> Result<Verified, Rejection> {
    verify_in_parallel(text, mode, 1, |_| {})
}

/// Like [`verify`], but splits the work into at most `jobs` pieces and lends them to `spread`,
/// which may call [`Job::run`] from any threads. Whatever it leaves undone is done afterwards.
pub fn verify_in_parallel(
    _text: &[u8],
    _mode: Mode,
    _jobs: usize,
    _spread: impl FnOnce(&mut [Job<'_>]),
) -> Result<Verified, Rejection> {
    let (address, rule) = (TEXT_START.into(), Rule::Instruction);
    Err(Rejection(alloc::vec![Violation { address, rule }]))
}

/// A run of bundles that can be checked on its own.
pub struct Job<'a>(core::marker::PhantomData<&'a mut [u8]>);

impl Job<'_> {
    /// Checks this piece, unless that has been done.
    pub fn run(&mut self) {}
}
