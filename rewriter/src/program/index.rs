//! Finds instructions by their addresses.

use super::instruction::Lifted;
use crate::read::{Address, Text};

/// The number of the instruction that starts at each address, in a quarter of a byte for each.
pub struct Index(Vec<Starts>);

/// Describes 32 bytes of code.
#[derive(Clone, Copy, Default)]
struct Starts {
    /// A bit for each byte at which an instruction starts.
    bits: u32,
    /// The number of the first of those.
    first: u32,
}

impl Index {
    /// Indexes `instructions`, which are in address order.
    pub fn new(text: &Text, instructions: &[Lifted]) -> Self {
        let mut index = vec![Starts::default(); text.bytes.len().div_ceil(32)];
        for (number, lifted) in instructions.iter().enumerate().rev() {
            let starts = &mut index[lifted.start() as usize / 32];
            *starts = Starts { bits: starts.bits | 1 << (lifted.start() % 32), first: number as u32 };
        }
        Self(index)
    }

    #[inline]
    pub fn get(&self, address: Address) -> Option<usize> {
        let (Starts { bits, first }, bit) = (self.0[address as usize / 32], 1 << (address % 32));
        (bits & bit != 0).then(|| (first + (bits & (bit - 1)).count_ones()) as usize)
    }
}
