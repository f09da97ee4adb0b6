//! The rules of Native Client's own targets, `nacl32` and `nacl64`.
//!
//! They accept nothing that Google's validator rejects. They share the default target's decoder
//! and allow-list, and nothing in the default target depends on them.

mod encoding;
mod registers;

use crate::decode::Code;
use crate::guard::Guard;
use crate::policy::{BUNDLE, Findings, Policy, require};
use crate::table::{DIRECT, INDIRECT};
use crate::text::verify_with;
use crate::verified::Kind;
use crate::{Job, Rejection, Rule, Target, Verified};

const HALTS: u128 = u128::from_le_bytes([0xf4; 16]);

/// Checks `text` for `nacl32` or `nacl64`. The result has no patch sites.
pub(crate) fn verify_in_parallel(
    text: &[u8],
    target: Target,
    jobs: usize,
    spread: impl FnOnce(&mut [Job<'_>]),
) -> Result<Verified, Rejection> {
    let code = &Code::new(text);
    verify_with(|| Scanner { code, target, findings: Findings::default() }, code, Kind::Whole, jobs, spread)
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
    findings: Findings,
}

impl Policy for Scanner<'_> {
    #[inline(always)]
    fn check(&mut self, start: usize, starts: u32) -> Result<(usize, u32), Rule> {
        let mut i = self.code.decode(start);
        match encoding::is_usual(&i, self.target) {
            true => i.check_encoding()?,
            false => i = encoding::check(i, self.target)?,
        }
        require(start % BUNDLE + i.length <= BUNDLE, Rule::Bundle)?;
        self.findings.traits |= i.traits();
        self.findings.prefixes |= i.prefixes;
        // A branch may go to any bundle, like an indirect one: the sandbox's limits catch the rest.
        if i.has(DIRECT) && self.code.relative(&i, i.immediate()) % BUNDLE as i64 != 0 {
            self.findings.branch(start, i.end(), i.immediate() as i32);
        }
        let guard = Guard { code: self.code, start, starts };
        let sequence = match self.target {
            Target::Nacl64 => registers::check(&i, guard)?,
            _ if i.has(INDIRECT) => i.rm().and_then(|x| guard.bundle_mask(x)).ok_or(Rule::IndirectBranch)?,
            _ => guard,
        };
        Ok((i.end(), guard.inside(sequence)))
    }

    /// Half of all instructions are the `hlt` that fills a bundle after its last jump. They need no decoding.
    fn padding(&self, first: usize) -> usize {
        let halves = self.code.text[first..first + BUNDLE].as_chunks().0;
        let [low, high] = [0, 1].map(|half| (u128::from_le_bytes(halves[half]) ^ HALTS).leading_zeros() as usize / 8);
        high + if high == BUNDLE / 2 { low } else { 0 }
    }

    fn findings(&mut self) -> &mut Findings {
        &mut self.findings
    }
}
