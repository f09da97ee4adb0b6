//! The kinds of sandbox that code can be guarded for.

use crate::Live;
use halite_verifier::layout::{TARGET_NACL32, TARGET_NACL64, TARGET_X86_64};
use iced_x86::Register;

/// A kind of sandbox: what the command line calls a target.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Sandbox {
    /// Halite's own, which reserves no register.
    #[default]
    X86_64,
    /// Native Client's for 64-bit code: the base is in `%r15`, and `%rbp` can only be a frame pointer.
    Nacl64,
    /// Native Client's for 32-bit code, which segments confine.
    Nacl32,
}

/// A name that is not that of a [`Sandbox`].
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("unknown target `{}`; choose x86_64, nacl64 or nacl32", .0.escape_debug())]
pub struct UnknownSandbox(String);

impl Sandbox {
    /// Every kind, in the order of their numbers.
    pub const ALL: [Self; 3] = [Self::X86_64, Self::Nacl64, Self::Nacl32];

    /// The name on the command line.
    pub fn name(self) -> &'static str {
        ["x86_64", "nacl64", "nacl32"][self as usize]
    }

    /// The number in the format note.
    pub fn number(self) -> u32 {
        [TARGET_X86_64, TARGET_NACL64, TARGET_NACL32][self as usize]
    }

    /// The kind with this number in the format note.
    pub fn from_number(number: u32) -> Option<Self> {
        Self::ALL.into_iter().find(|sandbox| sandbox.number() == number)
    }

    /// The processor's mode: 32 or 64.
    pub fn bitness(self) -> u32 {
        if self == Self::Nacl32 { 32 } else { 64 }
    }

    /// The register that a return overwrites, and that [`Assembler::park`](crate::Assembler::park) can save.
    pub fn scratch_register(self) -> Register {
        if self == Self::Nacl32 { Register::RCX } else { Register::R11 }
    }

    /// What a return overwrites: the scratch register and the flags.
    pub fn scratch(self) -> Live {
        Live::of(self.scratch_register()) | Live::FLAGS
    }

    /// What some common calling convention passes or preserves.
    pub fn across_calls(self) -> Live {
        Live::ALL - self.scratch()
    }

    /// What a System V function preserves.
    pub fn callee_saved(self) -> Live {
        use Register::{RBP, RBX, RDI, RSI, RSP};
        if self == Self::Nacl32 { Live::all_of([RBX, RSP, RBP, RSI, RDI]) } else { Live::CALLEE_SAVED }
    }

    /// The registers that no guard may borrow, besides `%rsp`.
    pub fn reserved(self) -> Live {
        match self {
            Self::X86_64 => Live::NONE,
            Self::Nacl64 => Live::all_of([Register::R15, Register::RBP]),
            Self::Nacl32 => Live::EXTENDED,
        }
    }

    /// The part of a general register that holds an address.
    pub fn word(self, register: Register) -> Register {
        if self == Self::Nacl32 { register.full_register32() } else { register.full_register() }
    }
}

impl std::fmt::Display for Sandbox {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.pad(self.name())
    }
}

impl std::str::FromStr for Sandbox {
    type Err = UnknownSandbox;
    fn from_str(name: &str) -> Result<Self, UnknownSandbox> {
        Self::ALL.into_iter().find(|sandbox| sandbox.name() == name).ok_or_else(|| UnknownSandbox(name.into()))
    }
}
