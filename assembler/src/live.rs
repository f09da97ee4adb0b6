//! Sets of registers and flags, and what an instruction does to them.

use iced_x86::{
    Instruction, InstructionInfoFactory, InstructionInfoOptions, Mnemonic, OpAccess, OpKind, Register, RflagsBits,
};
use std::ops::{BitAnd, BitOr, BitOrAssign, Sub};

/// A set of general registers and arithmetic flags: the state that a guard might disturb.
///
/// The low bytes of `%rcx` and `%r11` are members of their own. Compilers write and read them alone, and otherwise the whole
/// register would seem live across every call before.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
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
    pub fn of(register: Register) -> Self {
        match register.full_register() {
            Register::RCX => Self(1 << 1 | CL),
            Register::R11 => Self::R11,
            full if full.is_gpr64() => Self(1 << (full as u32 - Register::RAX as u32)),
            _ => Self::NONE,
        }
    }

    /// The low byte that `register` is, if that is a member of its own.
    fn of_low_byte(register: Register) -> Option<Self> {
        match register {
            Register::CL => Some(Self(CL)),
            Register::R11L => Some(Self(R11B)),
            _ => None,
        }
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

/// What one instruction does to the general registers and flags.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Effects {
    /// What it may read.
    pub reads: Live,
    /// What it may change.
    pub writes: Live,
    /// What it always overwrites whole.
    pub kills: Live,
}

impl Effects {
    /// The effects of `instruction`. The factory only lends its buffers.
    pub fn of(instruction: &Instruction, factory: &mut InstructionInfoFactory) -> Self {
        let modified = Live::flags(instruction.rflags_modified());
        let mut effects = Self {
            reads: Live::flags(instruction.rflags_read()),
            writes: modified,
            kills: if may_keep_flags(instruction) { Live::NONE } else { modified },
        };
        for used in factory.info_options(instruction, InstructionInfoOptions::NO_MEMORY_USAGE).used_registers() {
            effects.record(used.register(), used.access());
        }
        match instruction.mnemonic() {
            Mnemonic::Syscall => {
                use Register::{R8, R9, R10, RAX, RDI, RDX, RSI};
                let clobbered = Live::all_of([RAX, Register::RCX, Register::R11]);
                // The kernel restores the flags.
                return Self {
                    reads: Live::all_of([RAX, RDI, RSI, RDX, R10, R8, R9]),
                    writes: clobbered,
                    kills: clobbered,
                };
            }
            // `sbb %eax,%eax` spreads the carry, whatever the register held.
            Mnemonic::Sbb if instruction.op1_kind() == OpKind::Register => {
                let register = instruction.op1_register();
                if instruction.op0_register() == register && register.size() >= 4 {
                    effects.reads = effects.reads - Live::of(register);
                    effects.kills |= Live::of(register);
                }
            }
            _ => {}
        }
        effects
    }

    fn record(&mut self, register: Register, access: OpAccess) {
        let (set, byte) = (Live::of(register), Live::of_low_byte(register));
        if matches!(access, OpAccess::Read | OpAccess::CondRead | OpAccess::ReadWrite | OpAccess::ReadCondWrite) {
            self.reads |= byte.unwrap_or(set);
        }
        if matches!(access, OpAccess::Write | OpAccess::CondWrite | OpAccess::ReadWrite | OpAccess::ReadCondWrite) {
            self.writes |= set;
        }
        if access == OpAccess::Write {
            self.kills |= if register.size() >= 4 { set } else { byte.unwrap_or_default() };
        }
    }

    /// What is live before the instruction, given what is live after it.
    pub fn before(self, after: Live) -> Live {
        (after - self.kills) | self.reads
    }
}

/// A count of zero in `%cl` or `%rcx` leaves the flags alone.
fn may_keep_flags(instruction: &Instruction) -> bool {
    use Mnemonic::{Rcl, Rcr, Rol, Ror, Sal, Sar, Shl, Shld, Shr, Shrd};
    match instruction.mnemonic() {
        Rcl | Rcr | Rol | Ror | Sal | Sar | Shl | Shr => instruction.op1_kind() == OpKind::Register,
        Shld | Shrd => instruction.op2_kind() == OpKind::Register,
        _ => (instruction.has_rep_prefix() || instruction.has_repne_prefix()) && instruction.is_string_instruction(),
    }
}
