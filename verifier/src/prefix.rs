//! What stands before an opcode, one bit each.
//!
//! Order and repetition do not matter to the processor in any combination that the rules accept.

pub(crate) const SIZE16: u16 = 1 << 0;
pub(crate) const REP: u16 = 1 << 1;
pub(crate) const REPNE: u16 = 1 << 2;
pub(crate) const LOCK: u16 = 1 << 3;
pub(crate) const ADDR32: u16 = 1 << 4;
pub(crate) const CS: u16 = 1 << 5;
pub(crate) const GS: u16 = 1 << 6;
pub(crate) const FS: u16 = 1 << 7;
pub(crate) const OTHER_SEGMENT: u16 = 1 << 8;
pub(crate) const REX: u16 = 1 << 9;
pub(crate) const VEX_L0: u16 = 1 << 10;
pub(crate) const VEX_L1: u16 = 1 << 11;
pub(crate) const VEX_W0: u16 = 1 << 12;
pub(crate) const VEX_W1: u16 = 1 << 13;
/// `VEX.vvvv` is not the value that stands for "unused".
pub(crate) const VEX_VVVV: u16 = 1 << 14;

/// The prefixes that select a column of the opcode map.
pub(crate) const COLUMN: u16 = SIZE16 | REP | REPNE;
/// The prefixes that bear on an address.
pub(crate) const ADDRESSING: u16 = ADDR32 | CS | GS | FS;

/// The bit for a legacy prefix, or 0 for any other byte.
pub(crate) const fn legacy(byte: u8) -> u16 {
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
