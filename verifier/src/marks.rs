//! The format of the skimming automaton, which `build.rs` writes and [`crate::skim`] runs.
//!
//! It has a 16-bit entry for each state and byte: the next state, above some marks for that byte.

/// The most states that an entry can name. Each bundle starts in state 0.
pub(crate) const STATES: usize = 1 << (16 - BITS);
/// How many bits of an entry are marks.
pub(crate) const BITS: u32 = 7;

/// The byte ends an instruction, which is on the allow-list with its prefixes.
pub(crate) const END: u8 = 1 << 0;
/// Some rule must look at the byte's instruction. Without this mark it is safe anywhere.
pub(crate) const DOUBT: u8 = 1 << 1;
/// The byte is the opcode of a direct branch, whose displacement follows.
pub(crate) const BRANCH: u8 = 1 << 2;
/// That displacement is one byte, not four.
pub(crate) const SHORT: u8 = 1 << 3;
/// That branch is a call.
pub(crate) const CALL: u8 = 1 << 4;
/// The byte's instruction touches `%xmm` registers.
pub(crate) const XMM: u8 = 1 << 5;
