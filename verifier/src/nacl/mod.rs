//! The rules of Native Client's own targets, `nacl32` and `nacl64`.
//!
//! In a module they accept nothing that Google's validator rejects. They share the default target's decoder
//! and allow-list, and nothing in the default target depends on them.

mod encoding;
mod registers;

use crate::decode::{Code, Instruction};
use crate::guard::Guard;
use crate::policy::{BUNDLE, Findings, Policy, require};
use crate::table::{CALL, DIRECT, INDIRECT};
use crate::text::verify_with;
use crate::{Job, Rejection, Rule, Verified};

const RET: u8 = 0xc3;

/// One of Native Client's sandboxes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Target {
    /// 32-bit code, confined by segment limits.
    Nacl32,
    /// 64-bit code, confined by the base in `%r15`, 32-bit masks and 40 GiB guards.
    Nacl64,
}

/// Checks `text` as if loaded at [`crate::layout::TEXT_START`]. It must be a whole number of
/// bundles.
pub fn verify(text: &[u8], target: Target) -> Result<Verified, Rejection> {
    verify_in_parallel(text, target, 1, |_| {})
}

/// Like [`verify`], in pieces as for [`crate::verify_in_parallel`].
pub fn verify_in_parallel(
    text: &[u8],
    target: Target,
    jobs: usize,
    spread: impl FnOnce(&mut [Job<'_>]),
) -> Result<Verified, Rejection> {
    let code = &Code::new(text);
    verify_with(|| Scanner { code, target, is_fast: false, findings: Findings::default() }, text, jobs, spread)
}

/// For the loader only: checks what [`Verified::patch`] made of a text for [`crate::Mode::Fast`].
///
/// A masked jump may be `push %rX; ret` here, which Google's validator rejects. That is safe only
/// while nothing but the running thread can write the instance's memory.
pub fn verify_fast_image(
    image: &[u8],
    target: Target,
    jobs: usize,
    spread: impl FnOnce(&mut [Job<'_>]),
) -> Result<Verified, Rejection> {
    let code = &Code::new(image);
    verify_with(|| Scanner { code, target, is_fast: true, findings: Findings::default() }, image, jobs, spread)
}

/// The constraint of the 2009 Native Client paper, `C1` to `C7`, that `rule` enforces.
pub fn constraint(rule: Rule) -> Option<&'static str> {
    Some(match rule {
        Rule::SegmentOrder => "C1",
        Rule::StaticExecutable | Rule::SegmentBounds => "C2",
        Rule::IndirectBranch => "C3",
        Rule::TextSize => "C4",
        Rule::Bundle => "C5",
        Rule::Instruction | Rule::Prefix => "C6",
        Rule::BranchTarget | Rule::EntryPoint => "C7",
        _ => return None,
    })
}

struct Scanner<'a> {
    code: &'a Code<'a>,
    target: Target,
    is_fast: bool,
    findings: Findings,
}

impl<'a> Scanner<'a> {
    /// What makes `X` a safe place to jump to.
    fn branch_target(&self, guard: Guard<'a>, x: u8) -> Option<Guard<'a>> {
        match self.target {
            Target::Nacl32 => guard.bundle_mask(x),
            Target::Nacl64 => registers::branch_target(guard, x),
        }
    }

    fn indirect_branch(&mut self, i: &Instruction, guard: Guard<'a>) -> Option<Guard<'a>> {
        let x = i.rm()?;
        let sequence = self.branch_target(guard, x)?;
        // Google lets a branch land after the `pop`, and the patch does not rely on it.
        if let Some(pop) = sequence.pop(x).filter(|_| !i.has(CALL) && i.has_minimal_rex()) {
            self.findings.return_site(pop, i.end());
        }
        Some(sequence)
    }
}

impl Policy for Scanner<'_> {
    fn check(&mut self, start: usize, starts: u32) -> Result<(usize, u32), Rule> {
        let guard = Guard { code: self.code, start, starts };
        if self.is_fast && self.code.text[start] == RET {
            let sequence = guard.push().and_then(|(guard, x)| self.branch_target(guard, x));
            return Ok((start + 1, guard.inside(sequence.ok_or(Rule::Instruction)?)));
        }
        let i = encoding::check(self.code.decode(start), self.target)?;
        require(start % BUNDLE + i.length <= BUNDLE, Rule::Bundle)?;
        self.findings.traits |= i.traits();
        self.findings.prefixes |= i.prefixes;
        // A branch may go to any bundle, like an indirect one: the sandbox's limits catch the rest.
        if i.has(DIRECT) && i.relative(i.immediate()) % BUNDLE as i64 != 0 {
            self.findings.branch(start, i.end(), i.immediate() as i32);
        }
        let sequence = match self.target {
            _ if i.has(INDIRECT) => self.indirect_branch(&i, guard).ok_or(Rule::IndirectBranch)?,
            Target::Nacl64 => registers::check(&i, guard)?,
            Target::Nacl32 => guard,
        };
        Ok((i.end(), guard.inside(sequence)))
    }

    fn findings(&mut self) -> &mut Findings {
        &mut self.findings
    }
}
