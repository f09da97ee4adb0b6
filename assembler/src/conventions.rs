//! How each target uses the registers.

use crate::{Live, Target};
use iced_x86::Register;

/// The register conventions of a [`Target`].
pub trait Conventions: Copy {
    /// The register that a return overwrites, and that [`Assembler::park`](crate::Assembler::park) can save.
    fn scratch_register(self) -> Register;

    /// What a return overwrites: the scratch register and the flags.
    fn scratch(self) -> Live {
        Live::of(self.scratch_register()) | Live::FLAGS
    }

    /// What some common calling convention passes or preserves.
    fn across_calls(self) -> Live {
        Live::ALL - self.scratch()
    }

    /// What a System V function preserves.
    fn callee_saved(self) -> Live;

    /// The registers that no guard may borrow, besides `%rsp`.
    fn reserved(self) -> Live;

    /// The scratch register, if some calling convention passes an argument in it.
    fn argument_in_scratch(self) -> Live;

    /// Whether a masked branch adds a base to its register. Otherwise a good target stays as it is.
    fn adds_base(self) -> bool;

    /// Whether a call may push a full address rather than an offset.
    fn pushes_full_addresses(self) -> bool;

    /// The part of a general register that holds an address.
    fn word(self, register: Register) -> Register;
}

impl Conventions for Target {
    fn scratch_register(self) -> Register {
        if self == Self::Nacl32 { Register::RCX } else { Register::R11 }
    }

    fn callee_saved(self) -> Live {
        use Register::{RBP, RBX, RDI, RSI, RSP};
        if self == Self::Nacl32 { Live::all_of([RBX, RSP, RBP, RSI, RDI]) } else { Live::CALLEE_SAVED }
    }

    fn reserved(self) -> Live {
        match self {
            Self::X86_64 => Live::NONE,
            Self::Nacl64 => Live::all_of([Register::R15, Register::RBP]),
            Self::Nacl32 => Live::EXTENDED,
        }
    }

    fn argument_in_scratch(self) -> Live {
        if self == Self::Nacl32 { Live::of(Register::RCX) } else { Live::NONE }
    }

    fn adds_base(self) -> bool {
        self != Self::Nacl32
    }

    fn pushes_full_addresses(self) -> bool {
        self == Self::X86_64
    }

    fn word(self, register: Register) -> Register {
        if self == Self::Nacl32 { register.full_register32() } else { register.full_register() }
    }
}
