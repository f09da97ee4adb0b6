//! The targets: the sandboxing schemes that code can be built for.

use crate::layout::*;
use crate::{Job, Mode, Rejection, Verified, nacl};
use alloc::string::String;
use core::fmt;

/// A sandboxing scheme. Every part of Halite names the target with this type.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Target {
    /// Halite's own: 4 GiB based on `%gs`, with a part of Linux. It reserves no register.
    #[default]
    X86_64,
    /// Native Client's for x86-64: 4 GiB based on `%r15`, where `%rbp` can only be a frame pointer.
    Nacl64,
    /// Native Client's for x86-32: 256 MiB bounded by segments.
    Nacl32,
}

impl Target {
    /// Every target, in the order of their numbers.
    pub const ALL: [Self; 3] = [Self::X86_64, Self::Nacl64, Self::Nacl32];

    /// The name on the command line.
    pub fn name(self) -> &'static str {
        ["x86_64", "nacl64", "nacl32"][self as usize]
    }

    /// The number in the format note.
    pub fn number(self) -> u32 {
        [TARGET_X86_64, TARGET_NACL64, TARGET_NACL32][self as usize]
    }

    /// The target with this number in the format note.
    pub fn from_number(number: u32) -> Option<Self> {
        Self::ALL.into_iter().find(|target| target.number() == number)
    }

    /// The processor's mode: 32 or 64.
    pub fn bitness(self) -> u32 {
        if self == Self::Nacl32 { 32 } else { 64 }
    }

    /// The size of a return address, in bytes.
    pub fn word_size(self) -> u32 {
        self.bitness() / 8
    }

    /// The trampoline that a library calls when its constructors are done.
    pub fn ready_slot(self) -> u32 {
        if self == Self::X86_64 { READY_SLOT } else { NACL_READY_SLOT }
    }

    /// How many imports and callbacks an instance can have together.
    pub fn slot_count(self) -> u32 {
        self.slot_index(TRAMPOLINE_END)
    }

    /// The number by which the trampoline at `address` names its function. Imports count from zero.
    pub fn slot_index(self, address: u32) -> u32 {
        (address / BUNDLE_SIZE).wrapping_sub(self.slot_address(0) / BUNDLE_SIZE)
    }

    /// The address of the trampoline with this number.
    pub fn slot_address(self, index: u32) -> u32 {
        let first = if self == Self::X86_64 { FIRST_IMPORT_SLOT } else { NACL_FIRST_IMPORT_SLOT };
        first.wrapping_add(index.wrapping_mul(BUNDLE_SIZE))
    }

    /// Checks `text` by this target's rules for a module, as if it were loaded at [`TEXT_START`]. It must be a
    /// whole number of bundles.
    pub fn verify(self, text: &[u8]) -> Result<Verified, Rejection> {
        self.verify_in_parallel(text, 1, |_| {})
    }

    /// Like [`Self::verify`], in pieces as for [`crate::verify_in_parallel`].
    pub fn verify_in_parallel(
        self,
        text: &[u8],
        jobs: usize,
        spread: impl FnOnce(&mut [Job<'_>]),
    ) -> Result<Verified, Rejection> {
        match self {
            Self::X86_64 => crate::verify_in_parallel(text, Mode::Module, jobs, spread),
            Self::Nacl64 | Self::Nacl32 => nacl::verify_in_parallel(text, self, jobs, spread),
        }
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl core::str::FromStr for Target {
    type Err = UnknownTarget;

    fn from_str(name: &str) -> Result<Self, UnknownTarget> {
        Self::ALL.into_iter().find(|target| target.name() == name).ok_or_else(|| UnknownTarget(name.into()))
    }
}

/// A name that is not that of a [`Target`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct UnknownTarget(String);

impl fmt::Display for UnknownTarget {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "unknown target `{}`; choose x86_64, nacl64 or nacl32", self.0.escape_debug())
    }
}

impl core::error::Error for UnknownTarget {}
