//! Sets of registers and flags.

use iced_x86::{Register, RflagsBits};
use std::ops::{BitAnd, BitOr, BitOrAssign, Sub};

/// A set of general registers and arithmetic flags: the state that a guard might disturb.
///
/// The low bytes of `%rcx` and `%r11` are members of their own. Compilers write and read them alone, and otherwise the whole
/// register would seem live across every call before.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Live(u32);

const FLAG_SHIFT: u32 = 16;
const CL: u32 = 1 << 22;
const R11B: u32 = 1 << 23;
const ARITHMETIC_FLAGS: u32 =
    RflagsBits::OF | RflagsBits::SF | RflagsBits::ZF | RflagsBits::AF | RflagsBits::CF | RflagsBits::PF;

impl Live {
    /// Nothing.
    pub const NONE: Self = Self(0);
    /// The sixteen general registers.
    pub const REGISTERS: Self = Self(0xffff | CL | R11B);
    /// `%r8` to `%r15`, which need a REX prefix.
    pub const EXTENDED: Self = Self(0xff00 | R11B);
    /// The six arithmetic flags.
    pub const FLAGS: Self = Self::flags(ARITHMETIC_FLAGS);
    /// Everything.
    pub const ALL: Self = Self(Self::REGISTERS.0 | Self::FLAGS.0);
    /// `%r11`.
    pub const R11: Self = Self(1 << 11 | R11B);
    /// What a System V function preserves: `%rbx`, `%rsp`, `%rbp` and `%r12` to `%r15`.
    pub const CALLEE_SAVED: Self = Self(0xf038);
    /// What no common calling convention passes or preserves, and so what a return overwrites: `%r11` and the flags.
    pub const SCRATCH: Self = Self(Self::R11.0 | Self::FLAGS.0);
    /// What some common calling convention passes or preserves.
    pub const ACROSS_CALLS: Self = Self(Self::ALL.0 & !Self::SCRATCH.0);

    /// The whole general register that `register` is part of; empty for any other kind of register.
    #[inline]
    pub fn of(register: Register) -> Self {
        PARTS[register as usize].whole
    }

    /// The union of [`Live::of`] over some registers.
    pub fn all_of(registers: impl IntoIterator<Item = Register>) -> Self {
        registers.into_iter().fold(Self::NONE, |set, register| set | Self::of(register))
    }

    /// The arithmetic flags among some [`RflagsBits`].
    pub const fn flags(bits: u32) -> Self {
        Self((bits & ARITHMETIC_FLAGS) << FLAG_SHIFT)
    }

    /// Whether the set is empty.
    pub fn is_empty(self) -> bool {
        self.0 == 0
    }

    /// Whether the sets share a member.
    pub fn meets(self, other: Self) -> bool {
        self.0 & other.0 != 0
    }

    /// Whether the set holds the general register that `register` is part of.
    #[inline]
    pub fn has(self, register: Register) -> bool {
        self.meets(Self::of(register))
    }

    /// The lowest whole register of the set, other than `%rsp`. Low registers have shorter encodings.
    pub fn pick(self) -> Option<Register> {
        let missing = |byte, register| if self.0 & byte == 0 { Self::of(register) } else { Self::NONE };
        let partial = missing(CL, Register::RCX) | missing(R11B, Register::R11);
        let registers = Self(self.0 & 0xffff) - partial - Self::of(Register::RSP);
        (!registers.is_empty()).then(|| Register::RAX + registers.0.trailing_zeros())
    }
}

/// What naming a register in an instruction means for liveness.
#[derive(Clone, Copy)]
pub(crate) struct Parts {
    pub whole: Live,
    /// What a read needs.
    pub read: Live,
    /// What a write replaces.
    pub killed: Live,
}

/// By [`Register`]. A table, because branches on the register are too hard to predict.
pub(crate) static PARTS: [Parts; 256] = {
    let mut table = [Parts { whole: Live::NONE, read: Live::NONE, killed: Live::NONE }; 256];
    let mut number = 0;
    while number < 16 {
        let own_byte = match number {
            1 => CL,
            11 => R11B,
            _ => 0,
        };
        let whole = Live(1 << number | own_byte);
        let part = Parts { whole, read: whole, killed: Live::NONE };
        let byte = if own_byte == 0 { part } else { Parts { whole, read: Live(own_byte), killed: Live(own_byte) } };
        if number < 4 {
            table[Register::AL as usize + number] = byte;
            table[Register::AH as usize + number] = part;
        } else {
            table[Register::SPL as usize + number - 4] = byte;
        }
        table[Register::AX as usize + number] = part;
        table[Register::EAX as usize + number] = Parts { killed: whole, ..part };
        table[Register::RAX as usize + number] = Parts { killed: whole, ..part };
        number += 1;
    }
    table
};

impl BitOr for Live {
    type Output = Self;
    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

impl BitOrAssign for Live {
    fn bitor_assign(&mut self, other: Self) {
        self.0 |= other.0;
    }
}

impl BitAnd for Live {
    type Output = Self;
    fn bitand(self, other: Self) -> Self {
        Self(self.0 & other.0)
    }
}

impl Sub for Live {
    type Output = Self;
    fn sub(self, other: Self) -> Self {
        Self(self.0 & !other.0)
    }
}
