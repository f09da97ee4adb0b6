//! Adding code while a sandbox lives. `docs/verifier.md` has the argument.
//!
//! Invariant: while a guest can run, the room holds the verified additions end to end, in the form of the text, then `hlt`
//! to the end of a page, then inaccessible pages. Under a running thread, only those last two ever change.

use super::layout::{Sandbox, failed};
use super::{hosted::Host, waiting::Waiting};
use crate::core::code::Form;
use crate::core::crossing::Attention;
use crate::error::{Error, Result};
use halite_verifier::{Addition, layout::BUNDLE_SIZE};

impl<H: Host> Waiting<H> {
    /// Verifies `text`, which is not empty, and makes it executable at `start`, which must be where the added code ends.
    ///
    /// If the kernel refuses, the sandbox is stopped. After any other error nothing has changed.
    pub fn add_code(&mut self, start: u64, text: &[u8]) -> Result<()> {
        let (thread, sandbox @ Sandbox { room, .. }) = (self.thread(), &*self.thread().sandbox);
        let (mapped, mut added) = (sandbox.text.lock(), room.text.lock());
        let form = mapped.0.ok_or(Error::Poisoned)?;
        if start != room.pages.start + added.len() as u64 {
            return Err(Error::Usage("code must start the free room; was other code added meanwhile?"));
        } else if text.len() as u64 > room.pages.end - start || added.try_reserve(text.len()).is_err() {
            return Err(Error::Limit("added code (see `Config::room_for_code`)"));
        }
        let Addition { image, places, .. } = Addition::new(start as u32, text, form.mode())?;
        // Unless the sandbox is threaded, `self` is the only way to its memory.
        let put = if form == Form::Threaded { Sandbox::swap_added } else { Sandbox::write_added };
        put(sandbox, start, &image).inspect_err(|_| {
            // With this raised, all the code is mapped anew before the sandbox runs again.
            thread.status().raise(Attention::THREADED);
            thread.fail(Error::Poisoned);
        })?;
        room.set_places(added.len(), places);
        added.extend_from_slice(text);
        Ok(())
    }

    /// Empties the room. This fails unless the only thread is between calls, so none can be in the code.
    pub fn remove_added_code(&mut self) -> Result<()> {
        let (sandbox, is_busy) = (&self.thread().sandbox, self.thread().is_threaded() || self.is_in_call());
        let mut added = (!is_busy).then(|| sandbox.room.text.lock()).ok_or(Error::Poisoned)?;
        sandbox.room.set_places(0, std::iter::repeat_n(0, added.len() / BUNDLE_SIZE as usize));
        sandbox.memory.interior.release(sandbox.room.pages.clone()).map_err(failed).map(|()| *added = Vec::new())
    }
}
