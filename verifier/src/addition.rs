//! Code that is added to a running sandbox, as the loader maps it. `docs/verifier.md` has the argument.

use crate::layout::{HLT, PAGE_SIZE};
use crate::{Calls, Mode, Rejection, verify_addition};
use alloc::vec::Vec;

/// An added text that has been verified, patched for a mode, and verified again.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Addition {
    /// The patched text, and then `hlt` to the end of its last page.
    pub image: Vec<u8>,
    /// For each bundle of the text, where a thread may go on in any mode: one bit for each byte.
    pub places: Vec<u32>,
}

impl Addition {
    /// Checks `text` as [`verify_addition`] does, and makes its image for `mode`. Its marked calls become jumps unless its
    /// returns use `ret`.
    pub fn new(start: u32, text: &[u8], mode: Mode) -> Result<Self, Rejection> {
        let verified = verify_addition(start, text, Mode::Module)?;
        let (calls, end) = (Calls::find(text, &verified), start + text.len() as u32);
        let mut image = alloc::vec![HLT; (end.next_multiple_of(PAGE_SIZE) - start) as usize];
        let patched = &mut image[..text.len()];
        patched.copy_from_slice(text);
        verified.patch(patched, mode);
        if matches!(mode, Mode::Module | Mode::Threaded { .. }) {
            calls.make_jumps(patched);
        }
        verified.verify_patched(text, patched, mode)?;
        Ok(Self { image, places: calls.landings_before_markers(&verified) })
    }
}
