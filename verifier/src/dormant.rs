//! The loader's patch for an instance that has no use for its floating-point code.
//!
//! No verdict depends on this: the loader verifies the result, and goes by what that proves.

use crate::decode::{Code, Instruction};
use crate::table::{DIRECTION, READS_MXCSR, WRITES_MXCSR, X87};
use alloc::vec::Vec;

/// A copy of a verified `text` with `hlt` in place of each instruction that uses the x87 unit,
/// depends on MXCSR or changes it, or sets the direction flag.
///
/// ```
/// let text = [0x90, 0xd9, 0xe8, 0x0f, 0x58, 0xc1, 0x0f, 0x57, 0xc0]; // nop, fld1, addps, xorps
/// assert_eq!(halite_verifier::dormant_image(&text), [0x90, 0xf4, 0xf4, 0xf4, 0xf4, 0xf4, 0x0f, 0x57, 0xc0]);
/// ```
pub fn dormant_image(text: &[u8]) -> Vec<u8> {
    let (code, mut image, mut start) = (Code::new(text), text.to_vec(), 0);
    while start < text.len() {
        let i = code.decode(start);
        if i.has(X87 | READS_MXCSR | WRITES_MXCSR | DIRECTION) || is_arithmetic(&i) {
            image[start..i.end().min(text.len())].fill(0xf4);
        }
        start = i.end();
    }
    image
}

/// Whether it is SSE or AVX arithmetic, comparison or conversion, which rounds or raises exceptions.
fn is_arithmetic(i: &Instruction) -> bool {
    matches!(
        (i.map % 4, i.opcode),
        (1, 0x2a | 0x2c..=0x2f | 0x51 | 0x58..=0x5f | 0x7c | 0x7d | 0xc2 | 0xd0 | 0xe6)
            | (2, 0x13 | 0x96..=0xbf)
            | (3, 0x08..=0x0b | 0x1d | 0x40 | 0x41)
    )
}
