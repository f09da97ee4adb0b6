//! Checks a whole text, in pieces that the caller may spread over threads.
//!
//! Bundles decode independently, so only direct branches tie the pieces together. Each piece
//! records where branches may land, and checks those of its own that stay in it. The others are
//! checked at the end.

use crate::decode::Code;
use crate::layout::*;
use crate::policy::{BUNDLE, Findings, Origin, Policy};
use crate::verified::{Kind, is_landing};
use crate::x86_64::Scanner;
use crate::{MachineState, Mode, Rejection, Rule, Verified, Violation};
use alloc::{vec, vec::Vec};

/// Checks `text` as if loaded at [`TEXT_START`]. It must be a whole number of bundles.
pub fn verify(text: &[u8], mode: Mode) -> Result<Verified, Rejection> {
    verify_in_parallel(text, mode, 1, |_| {})
}

/// Like [`verify`], but splits the work into at most `jobs` pieces and lends them to `spread`,
/// which may call [`Job::run`] from any threads. Whatever it leaves undone is done afterwards.
///
/// ```
/// # use halite_verifier::{Mode, verify_in_parallel};
/// let text = vec![0x90; 1 << 16];
/// let verdict = verify_in_parallel(&text, Mode::Module, 2, |jobs| {
///     std::thread::scope(|scope| jobs.iter_mut().for_each(|job| drop(scope.spawn(|| job.run()))));
/// });
/// assert!(verdict.is_ok());
/// ```
pub fn verify_in_parallel(
    text: &[u8],
    mode: Mode,
    jobs: usize,
    spread: impl FnOnce(&mut [Job<'_>]),
) -> Result<Verified, Rejection> {
    verify_at(TEXT_START, text, mode, jobs, spread)
}

/// Like [`verify_in_parallel`], for a text that is loaded at `start`: a page, at or above [`TEXT_START`].
pub fn verify_at(
    start: u32,
    text: &[u8],
    mode: Mode,
    jobs: usize,
    spread: impl FnOnce(&mut [Job<'_>]),
) -> Result<Verified, Rejection> {
    let code = &Code::new(text).at(Origin(start));
    verify_with(|| Scanner::new(code, mode), code, Kind::Whole, jobs, spread)
}

/// Checks a `text` that is added to a running sandbox at `start`, which is a bundle at or above [`TEXT_START`].
///
/// The rules are those of [`verify`], but a direct branch may also leave it for the start of any bundle below
/// [`IMAGE_LIMIT`]. An indirect one could go there too, so the verdict does not depend on what other code there is.
pub fn verify_addition(start: u32, text: &[u8], mode: Mode) -> Result<Verified, Rejection> {
    let code = &Code::new(text).at(Origin(start));
    verify_with(|| Scanner::new(code, mode), code, Kind::Addition, 1, |_| {})
}

pub(crate) fn verify_with<P: Policy>(
    new_policy: impl Fn() -> P + Sync,
    &Code { text, origin, .. }: &Code,
    kind: Kind,
    jobs: usize,
    spread: impl FnOnce(&mut [Job<'_>]),
) -> Result<Verified, Rejection> {
    check_bounds(origin.0, text, kind)?;
    let scan = &|first, landings: &mut [u32]| {
        let mut policy = new_policy();
        policy.findings().branches.reserve(2 * landings.len());
        policy.scan(first..first + landings.len(), first, landings);
        // Most branches stay in their piece. Checking those now lets the next piece reuse their memory.
        let mut findings = core::mem::take(policy.findings());
        let start = origin.address_of(first * BUNDLE);
        findings.branches.retain(|&(_, target)| is_landing(landings, start, target) != Some(true));
        findings.branches.shrink_to_fit();
        findings
    };
    let mut landings = vec![0; text.len() / BUNDLE];
    let share = landings.len().div_ceil(jobs.max(1)).max(1);
    let mut findings: Vec<_> = landings.chunks(share).map(|_| None).collect();

    // A job writes through its own references, so it does not matter how `spread` orders them.
    let mut jobs: Vec<Job> = (landings.chunks_mut(share).zip(&mut findings).enumerate())
        .map(|(index, (landings, findings))| Job { scan, first: index * share, landings, findings })
        .collect();
    spread(&mut jobs);
    jobs.iter_mut().for_each(Job::run);
    let pieces = findings.into_iter().map(|piece| piece.expect("every job has run"));
    conclude(Verified { origin, kind, landings, ..Verified::default() }, pieces)
}

/// A run of bundles that can be checked on its own.
pub struct Job<'a> {
    scan: &'a (dyn Fn(usize, &mut [u32]) -> Findings + Sync),
    /// The index of its first bundle.
    first: usize,
    /// For each of its bundles, where branches may land.
    landings: &'a mut [u32],
    findings: &'a mut Option<Findings>,
}

impl Job<'_> {
    /// Checks this piece, unless that has been done.
    pub fn run(&mut self) {
        self.findings.get_or_insert_with(|| (self.scan)(self.first, self.landings));
    }
}

/// The numbers below `count` that pass `test`, in order. It tests many at a time, since a branch on each would be
/// mispredicted.
pub(crate) fn indices_where(count: usize, test: impl Fn(usize) -> bool) -> impl Iterator<Item = usize> {
    (0..count).step_by(64).flat_map(move |first| {
        let group = first..count.min(first + 64);
        let mut passed = group.fold(0, |passed, index| passed | u64::from(test(index)) << (index - first));
        core::iter::from_fn(move || {
            let index = (passed != 0).then(|| first + passed.trailing_zeros() as usize)?;
            passed &= passed - 1;
            Some(index)
        })
    })
}

fn check_bounds(start: u32, text: &[u8], kind: Kind) -> Result<(), Rejection> {
    let end = u64::from(start) + text.len() as u64;
    let alignment = if kind == Kind::Addition { BUNDLE_SIZE } else { PAGE_SIZE };
    if start < TEXT_START || !start.is_multiple_of(alignment) {
        Err(Rejection(vec![Violation { address: start.into(), rule: Rule::SegmentBounds }]))
    } else if end > IMAGE_LIMIT.into() || !text.len().is_multiple_of(BUNDLE) {
        Err(Rejection(vec![Violation { address: end, rule: Rule::TextSize }]))
    } else {
        Ok(())
    }
}

/// Checks where the direct branches land, and merges the pieces.
fn conclude(mut verified: Verified, pieces: impl Iterator<Item = Findings>) -> Result<Verified, Rejection> {
    let mut all = Findings::default();
    for piece in pieces {
        all.violations.extend(verified.stray_branches(&piece).chain(piece.violations.iter().copied()));
        all.traits |= piece.traits;
        all.prefixes |= piece.prefixes;
        verified.returns.extend(piece.returns);
        verified.thread_pointer_loads.extend(piece.thread_pointer_loads);
        verified.windows.extend(piece.windows);
    }
    (verified.traits, verified.prefixes) = (all.traits, all.prefixes);
    Rejection::unless_empty(all.violations).and(Ok(verified))
}

impl Verified {
    /// Checks the loader's `image` in `mode`, given the `text` that `self` was proved of.
    ///
    /// It accepts only what [`verify`] would, in a fraction of the time, by scanning just the
    /// bundles that differ. Each must obey the rules and keep what the others rely on: its landing
    /// places, the stack accesses that follow steps, and the machine state that is left untouched.
    pub fn verify_patched(&self, text: &[u8], image: &[u8], mode: Mode) -> Result<(), Rejection> {
        let code = Code::new(image).at(self.origin);
        let mut scanner = Scanner::new(&code, mode);
        let size = self.landings.len() * BUNDLE;
        if text.len() != size || image.len() != size {
            scanner.findings.reject(0, Rule::TextSize);
            return Rejection::unless_empty(scanner.findings.violations);
        }
        let (old, new) = (text.as_chunks::<BUNDLE>().0, image.as_chunks::<BUNDLE>().0);
        let mut landings = self.landings.clone();
        scanner.scan(indices_where(old.len(), |index| old[index] != new[index]), 0, &mut landings);
        if let Some(index) = landings.iter().zip(&self.landings).position(|(new, old)| old & !new != 0) {
            scanner.findings.reject(index * BUNDLE, Rule::Patch);
        }
        for window in self.windows.iter().filter(|&window| text[window.clone()] != image[window.clone()]) {
            if scanner.probe_end(window.start).is_none() {
                scanner.findings.reject(window.start, Rule::Patch);
            }
        }
        let mut findings = scanner.findings;
        if MachineState::new(self.traits | findings.traits, self.prefixes | findings.prefixes) != self.state() {
            findings.reject(0, Rule::Patch);
        }
        let strays: Vec<_> = self.stray_branches(&findings).collect();
        Rejection::unless_empty([findings.violations, strays].concat())
    }

    fn stray_branches(&self, findings: &Findings) -> impl Iterator<Item = Violation> {
        // A target below the sandbox has wrapped to above the limit.
        let is_any_bundle = |target: u32| target.is_multiple_of(BUNDLE_SIZE) && target < IMAGE_LIMIT;
        let is_allowed = move |target| self.may_land(target) || (self.kind == Kind::Addition && is_any_bundle(target));
        let strays = findings.branches.iter().filter(move |&&(_, target)| !is_allowed(target));
        strays.map(|&(address, _)| Violation { address: address.into(), rule: Rule::BranchTarget })
    }
}
