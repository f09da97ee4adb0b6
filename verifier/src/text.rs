//! Checks a whole text, in pieces that the caller may spread over threads.
//!
//! Bundles decode independently, so only direct branches tie the pieces together. Each piece
//! records where branches may land and where its own go, and the two are compared at the end.

use crate::decode::{Code, prefix};
use crate::layout::*;
use crate::scan::{Findings, Scanner};
use crate::{MachineState, Mode, Rejection, Rule, Verified, Violation, table};
use alloc::{vec, vec::Vec};

const BUNDLE: usize = BUNDLE_SIZE as usize;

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
    check_size(text)?;
    let code = &Code::new(text);
    let mut landings = vec![0; text.len() / BUNDLE];
    let share = landings.len().div_ceil(jobs.max(1)).max(1);
    let mut findings: Vec<_> = landings.chunks(share).map(|_| None).collect();

    // A job writes through its own references, so it does not matter how `spread` orders them.
    let mut jobs: Vec<Job> = (landings.chunks_mut(share).zip(&mut findings).enumerate())
        .map(|(index, (landings, findings))| Job {
            code,
            mode,
            first: index * share,
            landings,
            findings,
        })
        .collect();
    spread(&mut jobs);
    jobs.iter_mut().for_each(Job::run);
    conclude(
        &landings,
        findings
            .into_iter()
            .map(|piece| piece.expect("every job has run")),
    )
}

/// A run of bundles that can be checked on its own.
pub struct Job<'a> {
    code: &'a Code<'a>,
    mode: Mode,
    /// The index of its first bundle.
    first: usize,
    /// For each of its bundles, where branches may land.
    landings: &'a mut [u32],
    findings: &'a mut Option<Findings>,
}

impl Job<'_> {
    /// Checks this piece, unless that has been done.
    pub fn run(&mut self) {
        self.findings.get_or_insert_with(|| {
            let mut scanner = Scanner {
                code: self.code,
                mode: self.mode,
                findings: Findings::default(),
            };
            for (index, landings) in self.landings.iter_mut().enumerate() {
                *landings = scanner.bundle((self.first + index) * BUNDLE);
            }
            scanner.findings
        });
    }
}

pub(crate) fn check_size(text: &[u8]) -> Result<(), Rejection> {
    let fits = text.len() <= (IMAGE_LIMIT - TEXT_START) as usize;
    if fits && text.len().is_multiple_of(BUNDLE) {
        return Ok(());
    }
    let address = u64::from(TEXT_START) + text.len() as u64;
    Err(Rejection(vec![Violation {
        address,
        rule: Rule::TextSize,
    }]))
}

/// Checks where the direct branches land, and merges the pieces.
fn conclude(
    landings: &[u32],
    pieces: impl Iterator<Item = Findings>,
) -> Result<Verified, Rejection> {
    let may_land =
        |target: u32| match landings.get(target.wrapping_sub(TEXT_START) as usize / BUNDLE) {
            Some(bundle) => bundle >> (target % BUNDLE_SIZE) & 1 == 1,
            None => {
                (TRAMPOLINE_START..TRAMPOLINE_END).contains(&target)
                    && target.is_multiple_of(BUNDLE_SIZE)
            }
        };
    let mut all = Findings::default();
    for piece in pieces {
        let strays = piece
            .branches
            .iter()
            .filter(|&&(_, target)| !may_land(target));
        all.violations.extend(strays.map(|&(address, _)| Violation {
            address: address.into(),
            rule: Rule::BranchTarget,
        }));
        all.violations.extend(piece.violations);
        all.returns.extend(piece.returns);
        all.thread_pointer_loads.extend(piece.thread_pointer_loads);
        all.traits |= piece.traits;
        all.prefixes |= piece.prefixes;
    }
    if !all.violations.is_empty() {
        all.violations.sort_unstable();
        return Err(Rejection(all.violations));
    }
    let touches = |state| all.traits & state != 0;
    let state = MachineState {
        x87: touches(table::X87),
        x87_pointers: touches(table::X87_POINTERS),
        xmm: touches(table::XMM),
        ymm: all.prefixes & prefix::VEX_L1 != 0,
        reads_mxcsr: touches(table::READS_MXCSR),
        writes_mxcsr: touches(table::WRITES_MXCSR),
        direction_flag: touches(table::DIRECTION),
    };
    Ok(Verified {
        returns: all.returns,
        thread_pointer_loads: all.thread_pointer_loads,
        state,
    })
}
