//! A quick way through the default target's bundles.
//!
//! Nine instructions in ten are safe whatever surrounds them. An automaton, built from the
//! allow-list, recognises those with one table look-up for each byte and no branch. It hands each
//! other instruction to the rules, and any bundle that it cannot read to the end. So it decides
//! nothing that the rules would not, and the second opinion holds it to that for every encoding.

use crate::layout::HLT;
use crate::policy::{BUNDLE, Policy};
use crate::{Rule, marks, table};

static AUTOMATON: &[u8; 2 * 256 * marks::STATES] = include_bytes!(concat!(env!("OUT_DIR"), "/automaton"));

/// Each look-up waits for the one before, so several bundles are read side by side.
const LANES: usize = 8;

/// [`Policy::scan`], for the policy that the automaton was built for.
pub(crate) fn scan(
    policy: &mut impl Policy,
    text: &[u8],
    mut bundles: impl Iterator<Item = usize>,
    first: usize,
    landings: &mut [u32],
) {
    loop {
        let (mut indices, mut bytes, mut count) = ([0; LANES], [[0; BUNDLE]; LANES], 0);
        while count < LANES
            && let Some(index) = bundles.next()
        {
            (indices[count], bytes[count]) = (index, text.as_chunks().0[index]);
            // A small module is mostly padding, where each byte is an instruction.
            match bytes[count] == [HLT; BUNDLE] {
                true => landings[index - first] = u32::MAX,
                false => count += 1,
            }
        }
        if count == 0 {
            return;
        }
        let marks = run(&bytes);
        for (lane, index) in indices.into_iter().enumerate().take(count) {
            let result = follow_up(policy, index * BUNDLE, &bytes[lane], &marks[lane]);
            landings[index - first] = result.unwrap_or_else(|(start, rule)| policy.findings().reject(start, rule));
        }
    }
}

/// The automaton's entry for `byte`, in the state that the entry before names.
pub(crate) fn step(entry: u16, byte: u8) -> u16 {
    let rows = AUTOMATON.as_chunks::<2>().0.as_chunks::<256>().0;
    u16::from_le_bytes(rows[usize::from(entry >> marks::BITS)][usize::from(byte)])
}

/// The marks for each byte of some bundles.
fn run(bundles: &[[u8; BUNDLE]; LANES]) -> [[u8; BUNDLE]; LANES] {
    let (mut entries, mut marks) = ([0; LANES], [[0; BUNDLE]; LANES]);
    for at in 0..BUNDLE {
        for lane in 0..LANES {
            entries[lane] = step(entries[lane], bundles[lane][at]);
            marks[lane][at] = entries[lane] as u8;
        }
    }
    marks
}

/// Does what the marks of the bundle at `first` call for. Returns where branches may land in it.
fn follow_up(
    policy: &mut impl Policy,
    first: usize,
    bytes: &[u8; BUNDLE],
    marks: &[u8; BUNDLE],
) -> Result<u32, (usize, Rule)> {
    let ends = places(marks, marks::END);
    let starts = ends << 1 | 1;
    if ends >> (BUNDLE - 1) == 0 || has_long_instruction(starts) {
        return Ok(policy.bundle(first));
    }
    if policy.findings().traits & table::XMM == 0 && places(marks, marks::XMM) != 0 {
        policy.findings().traits |= table::XMM;
    }
    let start_of = |at: usize| first + (starts & u32::MAX >> (BUNDLE - 1 - at)).ilog2() as usize;

    let (mut doubts, mut guarded) = (places(marks, marks::DOUBT), 0);
    while doubts != 0 {
        let start = start_of(doubts.trailing_zeros() as usize);
        let (end, inside) = policy.check(start, starts).map_err(|rule| (start, rule))?;
        doubts &= (u64::MAX << (end - first)) as u32;
        guarded |= inside;
    }

    let mut branches = places(marks, marks::BRANCH);
    while branches != 0 {
        let at = branches.trailing_zeros() as usize;
        let size = if marks[at] & marks::SHORT == 0 { 4 } else { 1 };
        let end = at + 1 + size;
        if (marks[at] & marks::CALL != 0) & (end != BUNDLE) {
            return Err((start_of(at), Rule::CallAlignment));
        }
        let distance = match bytes[at + 1..end] {
            [a, b, c, d] => i32::from_le_bytes([a, b, c, d]),
            _ => (bytes[at + 1] as i8).into(),
        };
        policy.findings().branch(start_of(at), first + end, distance);
        branches &= branches - 1;
    }
    Ok(starts & !guarded)
}

/// The bytes that have `mark`, one bit each.
#[inline(always)]
fn places(marks: &[u8; BUNDLE], mark: u8) -> u32 {
    // The product gathers the lowest bit of each byte in its top byte.
    let gather = |eight| {
        ((u64::from_le_bytes(eight) / u64::from(mark)) & 0x0101_0101_0101_0101).wrapping_mul(0x0102_0408_1020_4080)
            >> 56
    };
    u32::from_le_bytes(core::array::from_fn(|n| gather(marks.as_chunks().0[n]) as u8))
}

/// Whether some instruction is over 14 bytes long. The automaton does not count, and the limits
/// on length and prefixes lie above that.
#[inline(always)]
fn has_long_instruction(starts: u32) -> bool {
    [1, 2, 4, 6].into_iter().fold(starts, |covered, distance| covered | covered << distance) != u32::MAX
}
