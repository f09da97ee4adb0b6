//! Pins the NaCl targets' verdicts on a sample of what was compared with Google's validator.
//!
//! If a count changes, run the `nacl_differential` example before accepting the new one.

mod nacl_texts;

use halite_verifier::Target;
use iced_x86::Decoder;
use nacl_texts::{Random, contexts, leads, operands};

/// `code` after `nop`s. At the end of a bundle, a misjudged length shows.
fn ending_a_bundle(code: &[u8]) -> [u8; 32] {
    let (mut text, start) = ([0x90; 32], 32 - code.len());
    text[..start].as_chunks_mut().0.fill([0x0f, 0x1f, 0x84, 0, 0, 0, 0, 0]);
    text[start..].copy_from_slice(code);
    text
}

/// How many texts are accepted: lone instructions, and instructions in a context.
fn accepted(target: Target) -> [usize; 2] {
    let ((bitness, contexts), operands) = (contexts(target), Vec::from_iter(operands()));
    let (mut random, mut counts) = (Random::default(), [0; 2]);
    for (lead, opcode) in leads(bitness).iter().flat_map(|lead| (0..=255).map(move |opcode| (lead, opcode))) {
        // The short encodings have the most rules.
        for _ in 0..if lead.len() < 2 { 48 } else { 2 } {
            let bytes = [lead, &[opcode][..], &operands[random.below(operands.len())], &[0; 12]].concat();
            let instruction = Decoder::new(bitness, &bytes, 0).decode();
            if instruction.is_invalid() {
                continue;
            }
            for (count, context) in counts.iter_mut().zip([0, 1 + random.below(contexts.len() - 1)]) {
                let (before, after) = contexts[context];
                let text = ending_a_bundle(&[before, &bytes[..instruction.len()], after].concat());
                *count += usize::from(target.verify(&text).is_ok());
            }
        }
    }
    counts
}

#[test]
fn nacl32() {
    assert_eq!(accepted(Target::Nacl32), [55_799, 27_951]);
}

#[test]
fn nacl64() {
    assert_eq!(accepted(Target::Nacl64), [93_820, 20_758]);
}
