//! Pins the NaCl targets' verdicts on a sample of what was compared with Google's validator.
//!
//! If a count changes, run the `nacl_differential` example before accepting the new one.

mod nacl_texts;

use halite_verifier::nacl::{Target, verify};
use iced_x86::Decoder;
use nacl_texts::{Random, contexts, leads, operands};

/// How many texts are accepted: lone instructions, and instructions in a context.
fn accepted(target: Target) -> [usize; 2] {
    let ((bitness, contexts), operands) = (contexts(target), Vec::from_iter(operands()));
    let (mut random, mut counts) = (Random::default(), [0; 2]);
    for (lead, opcode) in leads(bitness).iter().flat_map(|lead| (0..=255).map(move |opcode| (lead, opcode))) {
        // The short encodings have the most rules, and those with no meaning have none.
        let mut tries = if lead.len() < 2 { 100 } else { 4 };
        while tries > 0 {
            let bytes = [lead, &[opcode][..], &operands[random.below(operands.len())], &[0; 12]].concat();
            let instruction = Decoder::new(bitness, &bytes, 0).decode();
            tries -= if instruction.is_invalid() { 4 } else { 1 };
            for (count, context) in counts.iter_mut().zip([0, 1 + random.below(contexts.len() - 1)]) {
                let (before, after) = contexts[context];
                let mut text = [before, &bytes[..instruction.len()], after].concat();
                // At the end of the bundle, a misjudged length shows.
                text.splice(..0, [0x90; 32][text.len().min(32)..].iter().copied());
                *count += usize::from(!instruction.is_invalid() && verify(&text, target).is_ok());
            }
        }
    }
    counts
}

#[test]
fn nacl32() {
    assert_eq!(accepted(Target::Nacl32), [114_404, 57_335]);
}

#[test]
fn nacl64() {
    assert_eq!(accepted(Target::Nacl64), [196_213, 43_307]);
}
