//! A module's verified code, in each of its forms.
//!
//! The loader works on a private copy of the file. Each form is patched from that, verified and sealed, and sandboxes
//! map only what is sealed. So the bytes that run are the bytes that were checked.

use super::crossing::{HostThread, Proof, Touches};
use super::os::machine::Machine;
use super::os::sealed::Sealed;
use super::os::{Fd, Lock};
use crate::error::{Error, Result};
use halite_verifier::{Calls, Job, Mode, Module, Segment, Target, verify_at};
use std::mem::offset_of;
use std::ops::Range;
use std::sync::Arc;

/// A variant of the text. Each bundle does the same in all forms, so the form can change under a guest that is waiting to
/// go on from the start of a bundle.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Form {
    /// Returns use `ret`, so nothing but one thread may write the sandbox's memory.
    Fast,
    /// Like `Fast`, and quicker still, but safe only at base zero.
    FastAtZero,
    /// Calls and returns jump.
    Jumping,
    /// Like `Jumping`, and the thread pointer is a host thread-local.
    Threaded,
}

impl Form {
    /// The form for a sandbox with one thread. `by_jump` overrides what suits the processor.
    pub fn for_one_thread(target: Target, by_jump: Option<bool>, is_at_zero: bool) -> Self {
        match target != Target::X86_64 || by_jump.unwrap_or_else(|| Machine::get().prefers_jumps) {
            true => Self::Jumping,
            false if is_at_zero => Self::FastAtZero,
            false => Self::Fast,
        }
    }

    /// The rules that it must obey.
    pub(super) fn mode(self) -> Mode {
        let fs_offset = HostThread::fs_offset(offset_of!(HostThread, thread_pointer));
        match self {
            Self::Fast => Mode::Fast,
            Self::FastAtZero => Mode::FastAtZero,
            Self::Jumping => Mode::Module,
            Self::Threaded => Mode::Threaded { fs_offset },
        }
    }

    /// Turns a copy of the text, whose calls are still the module's own, into this form.
    fn patch(self, text: &mut [u8], Proof { verified, calls }: &Proof) {
        verified.patch(text, self.mode());
        if matches!(self, Self::Jumping | Self::Threaded) {
            calls.make_jumps(text);
        }
    }
}

/// How the loader may use other threads. No verdict depends on it.
///
/// The first field is the number of jobs to split a text into. The second may run some of those jobs, and the verifier
/// runs the rest. The third runs two closures, in parallel if the text is large enough for that to save time.
pub(crate) type Spread = (usize, fn(&mut [Job<'_>]), fn(&mut dyn FnMut(), &mut (dyn FnMut() + Send)));

/// What a sandbox maps of a module and never changes.
pub(crate) struct Code {
    pub target: Target,
    /// The pages of each segment.
    pub text: Range<u64>,
    pub constants: Range<u64>,
    pub data: Range<u64>,
    /// The writable data, if it lies below the text. No memory call reaches there, so its pages stay as they are.
    pub low_data: Range<u64>,
    /// The text in the form `first`, and then the first `stored_constants` bytes of the read-only data.
    pub(super) sealed: Arc<Sealed>,
    /// The module's file, if sandboxes map the constants from there instead. Then they may change or vanish, which
    /// only harms the guest: they are never executable or writable, and there is no view of them.
    pub file: Option<Fd>,
    pub(super) stored_constants: u64,
    first: Form,
    /// The other forms, which are made on first use.
    later: Lock<[Option<Arc<Sealed>>; Form::Threaded as usize + 1]>,
    pub proof: Arc<Proof>,
    spread: Spread,
    pub touches: Touches,
}

impl Code {
    /// Verifies the code of `module`, and makes its `first` form in `spare`, which is as long as the text.
    pub fn new(module: &Module, file: Option<Fd>, first: Form, spread: Spread, spare: &mut [u8]) -> Result<Self> {
        let (target, text) = (module.target, module.text);
        Machine::get().check()?;
        match target {
            Target::X86_64 => {}
            #[cfg(feature = "nacl")]
            Target::Nacl32 => super::crossing::segments::install()?,
            _ if cfg!(feature = "nacl") => {}
            _ => return Err(Error::Usage("the module is for Native Client; build the host with the feature `nacl`")),
        }
        let mut proof = Proof { verified: module.verify(spread.0, spread.1)?, calls: Calls::default() };
        spare.copy_from_slice(text);
        // Native Client's code is never patched.
        if target == Target::X86_64 {
            proof.calls = Calls::find(text, &proof.verified);
            first.patch(spare, &proof);
        }
        let (mut sealed, mut verdict) = (None, None);
        let check = || (target == Target::X86_64).then(|| proof.verified.verify_patched(text, spare, first.mode()));
        let parts = [&*spare, if file.is_some() { &[] } else { module.rodata.bytes }];
        spread.2(&mut || sealed = Some(Sealed::new(c"halite-code", &parts)), &mut || verdict = Some(check()));
        verdict.expect("the patched text has been checked").transpose()?;
        let pages = |segment: Segment| segment.address.into()..segment.end().into();
        let (end, is_low) = (module.end().into(), |data: &Segment| data.address < module.text_start);
        let data = |low| module.data.filter(|data| is_low(data) == low).map_or(end..end, pages);
        Ok(Self {
            target,
            text: module.text_start.into()..u64::from(module.text_start) + text.len() as u64,
            constants: pages(module.rodata),
            data: data(false),
            low_data: data(true),
            sealed: sealed.expect("the code has been sealed").into(),
            file,
            stored_constants: module.rodata.bytes.len() as u64,
            first,
            later: Lock::default(),
            touches: Touches::new(proof.verified.state(), target),
            proof: proof.into(),
            spread,
        })
    }

    /// The size of the text in bytes.
    pub fn text_size(&self) -> u64 {
        self.text.end - self.text.start
    }

    /// Bytes that start with this `form` of the text.
    pub(super) fn form(&self, form: Form) -> Result<Arc<Sealed>> {
        if form == self.first || self.target != Target::X86_64 {
            return Ok(self.sealed.clone());
        } else if let Some(made) = &self.later.lock()[form as usize] {
            return Ok(made.clone());
        }
        let text = self.sealed.read(0..self.text_size() as usize).map_err(Error::system("read the module's code"))?;
        let mut text = text.into_owned();
        self.proof.calls.restore(&mut text);
        form.patch(&mut text, &self.proof);
        let verified = verify_at(self.text.start as u32, &text, form.mode(), self.spread.0, self.spread.1)?;
        assert!(verified.upholds(&self.proof.verified), "one proof holds for all forms");
        let name = if form == Form::Threaded { c"halite-code-threaded" } else { c"halite-code" };
        let made = Arc::new(Sealed::new(name, &[&text]));
        Ok(self.later.lock()[form as usize].get_or_insert(made).clone())
    }
}
