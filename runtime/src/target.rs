//! What differs between the targets, outside their trampolines and system calls.

use halite_verifier::layout::*;
use halite_verifier::nacl;

/// The sandboxing scheme that a module was built for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Target {
    /// Halite's own: 4 GiB based on `%gs`, with a part of Linux.
    X86_64,
    /// Native Client's for x86-64: 4 GiB based on `%r15`, with its service runtime.
    Nacl64,
    /// Native Client's for x86-32: 256 MiB bounded by segments, with its service runtime.
    Nacl32,
}

impl Target {
    pub(crate) fn of(module: &halite_verifier::Module) -> Self {
        match module.nacl {
            None => Self::X86_64,
            Some(nacl::Target::Nacl64) => Self::Nacl64,
            Some(nacl::Target::Nacl32) => Self::Nacl32,
        }
    }

    /// The size of a return address.
    pub(crate) fn word_size(self) -> u32 {
        if self == Self::Nacl32 { 4 } else { 8 }
    }

    /// The slot that a library calls when its constructors are done.
    pub(crate) fn ready_slot(self) -> u32 {
        if self == Self::X86_64 { READY_SLOT } else { NACL_READY_SLOT }
    }

    /// How many imports and callbacks an instance can have together.
    pub(crate) fn slot_count(self) -> u32 {
        self.slot_index(TRAMPOLINE_END)
    }

    /// The number by which the trampoline at `address` names its function. Imports count from zero.
    pub(crate) fn slot_index(self, address: u32) -> u32 {
        (address / BUNDLE_SIZE).wrapping_sub(self.slot_address(0) / BUNDLE_SIZE)
    }

    /// The address of the trampoline with this number.
    pub(crate) fn slot_address(self, index: u32) -> u32 {
        let first = if self == Self::X86_64 { FIRST_IMPORT_SLOT } else { NACL_FIRST_IMPORT_SLOT };
        first.wrapping_add(index.wrapping_mul(BUNDLE_SIZE))
    }
}
