//! What stands before an opcode, one bit each.
//!
//! Order and repetition do not matter to the processor in any combination that the rules accept.

pub(crate) const SIZE16: u32 = 1 << 0;
pub(crate) const REP: u32 = 1 << 1;
pub(crate) const REPNE: u32 = 1 << 2;
pub(crate) const LOCK: u32 = 1 << 3;
pub(crate) const ADDR32: u32 = 1 << 4;
pub(crate) const CS: u32 = 1 << 5;
pub(crate) const GS: u32 = 1 << 6;
pub(crate) const FS: u32 = 1 << 7;
pub(crate) const OTHER_SEGMENT: u32 = 1 << 8;
pub(crate) const REX: u32 = 1 << 9;
// EVEX has these fields of VEX too.
pub(crate) const VEX_L0: u32 = 1 << 10;
pub(crate) const VEX_L1: u32 = 1 << 11;
pub(crate) const VEX_W0: u32 = 1 << 12;
pub(crate) const VEX_W1: u32 = 1 << 13;
/// `VEX.vvvv` is not the value that stands for "unused".
pub(crate) const VEX_VVVV: u32 = 1 << 14;
/// `vvvv` or `reg` names one of the registers 8 to 15.
pub(crate) const VEX_HIGH_VVVV: u32 = 1 << 15;
pub(crate) const VEX_HIGH_REG: u32 = 1 << 16;
/// `V'` and `R'`, which add 16 to `vvvv` or a vector index, and to `reg`.
pub(crate) const EVEX_V: u32 = 1 << 17;
pub(crate) const EVEX_R: u32 = 1 << 18;
pub(crate) const EVEX_L2: u32 = 1 << 19;
/// The bit `b`, with a memory operand and without one. Then the length's bits say how to round.
pub(crate) const EVEX_BROADCAST: u32 = 1 << 20;
pub(crate) const EVEX_ROUNDING: u32 = 1 << 21;
pub(crate) const EVEX_UNMASKED: u32 = 1 << 22;
pub(crate) const EVEX_MERGING: u32 = 1 << 23;
pub(crate) const EVEX_ZEROING: u32 = 1 << 24;
/// A combination that no instruction has.
const EVEX_RESERVED: u32 = 1 << 25;

/// The prefixes that select a column of the opcode map.
pub(crate) const COLUMN: u32 = SIZE16 | REP | REPNE;
/// The prefixes that bear on an address.
pub(crate) const ADDRESSING: u32 = ADDR32 | CS | GS | FS;

/// The bit for a legacy prefix, or 0 for any other byte.
pub(crate) const fn legacy(byte: u8) -> u32 {
    match byte {
        0x66 => SIZE16,
        0xf3 => REP,
        0xf2 => REPNE,
        0xf0 => LOCK,
        0x67 => ADDR32,
        0x2e => CS,
        0x65 => GS,
        0x64 => FS,
        0x26 | 0x36 | 0x3e => OTHER_SEGMENT,
        _ => 0,
    }
}

/// The bits for what EVEX adds to VEX, in its bytes after `62`.
pub(crate) fn evex(head: u8, last: u8, has_memory_operand: bool) -> u32 {
    let length = [VEX_L0, VEX_L1, EVEX_L2, EVEX_RESERVED][usize::from(last >> 5 & 3)];
    let shape = match (last & 0x10 != 0, has_memory_operand) {
        (false, _) => length,
        (true, true) => length | EVEX_BROADCAST,
        (true, false) => EVEX_ROUNDING,
    };
    let masking = match (last & 7 != 0, last & 0x80 != 0) {
        (false, false) => EVEX_UNMASKED,
        (false, true) => EVEX_RESERVED,
        (true, false) => EVEX_MERGING,
        (true, true) => EVEX_ZEROING,
    };
    shape | masking | if head & 0x10 == 0 { EVEX_R } else { 0 } | if last & 0x08 == 0 { EVEX_V } else { 0 }
}
