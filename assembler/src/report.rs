//! What sandboxing added to the code.

/// A reason why code grew.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    /// Prefixes on memory operands.
    MemoryMasks,
    /// Checks on `%rsp`, and its uses as a value.
    StackPointer,
    /// Masked returns.
    Returns,
    /// Masked indirect jumps and calls.
    IndirectBranches,
    /// Loads of the thread pointer.
    ThreadPointer,
    /// String instructions, system calls, traps and other instructions that were replaced.
    Replacements,
    /// Jumps that needed a longer or could take a shorter form.
    JumpSizes,
    /// The original padding, which is dropped.
    DroppedNops,
    /// Padding prefixes.
    PrefixPadding,
    /// Padding that runs.
    NopPadding,
    /// Padding that never runs.
    DeadPadding,
}

impl Cause {
    /// Every cause.
    pub const ALL: [Self; 11] = [
        Self::MemoryMasks,
        Self::StackPointer,
        Self::Returns,
        Self::IndirectBranches,
        Self::ThreadPointer,
        Self::Replacements,
        Self::JumpSizes,
        Self::DroppedNops,
        Self::PrefixPadding,
        Self::NopPadding,
        Self::DeadPadding,
    ];

    /// The cause in a few words.
    pub fn name(self) -> &'static str {
        match self {
            Self::MemoryMasks => "memory masks",
            Self::StackPointer => "stack pointer",
            Self::Returns => "returns",
            Self::IndirectBranches => "indirect branches",
            Self::ThreadPointer => "thread pointer",
            Self::Replacements => "replaced instructions",
            Self::JumpSizes => "jump sizes",
            Self::DroppedNops => "original padding",
            Self::PrefixPadding => "padding by prefixes",
            Self::NopPadding => "padding by nops",
            Self::DeadPadding => "padding that never runs",
        }
    }
}

/// Bytes of code added, by cause. A negative count is a saving.
#[derive(Clone, Copy, Debug, Default)]
pub struct Growth([i64; Cause::ALL.len()]);

impl std::ops::Index<Cause> for Growth {
    type Output = i64;
    fn index(&self, cause: Cause) -> &i64 {
        &self.0[cause as usize]
    }
}

impl std::ops::IndexMut<Cause> for Growth {
    fn index_mut(&mut self, cause: Cause) -> &mut i64 {
        &mut self.0[cause as usize]
    }
}

impl std::ops::AddAssign for Growth {
    fn add_assign(&mut self, other: Self) {
        Cause::ALL.into_iter().for_each(|cause| self[cause] += other[cause]);
    }
}
