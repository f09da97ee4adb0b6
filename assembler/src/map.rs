//! The map from offsets in the original code to offsets in the sandboxed code.
//!
//! Symbols, relocations, unwind data and line tables all go through this one map.

/// Where the original instructions of one section went.
#[derive(Clone, Debug, Default)]
pub struct AddressMap {
    /// Sorted by every field. The last entry stands for the section's end.
    pub(crate) entries: Vec<Entry>,
    /// The return sequences, in order.
    pub returns: Vec<ReturnSequence>,
    /// The further copies of instructions, in order.
    pub copies: Vec<CopiedInstruction>,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Entry {
    pub old: u32,
    /// The end of the code before the instruction.
    pub previous_end: u32,
    /// The start of the instruction's code, after any padding.
    pub start: u32,
}

/// The part of a return that runs after its `pop`, where unwind data must say that the return address is in a register.
#[derive(Clone, Copy, Debug)]
pub struct ReturnSequence {
    /// The offset just past the `pop`.
    pub start: u32,
    /// The offset just past the jump.
    pub end: u32,
    /// The register that holds the return address.
    pub register: iced_x86::Register,
}

/// An instruction that was emitted again, as part of another.
#[derive(Clone, Copy, Debug)]
pub struct CopiedInstruction {
    /// The original offset of the instruction that it is part of.
    pub site: u32,
    /// Its own original offset.
    pub original: u32,
    /// The start of the copy.
    pub start: u32,
}

impl AddressMap {
    /// Where the first instruction at or after `old` starts.
    pub fn start(&self, old: u64) -> u32 {
        self.entry(old).start
    }

    /// Where the code of the instructions before `old` ends. Only padding lies between this and [`AddressMap::start`].
    pub fn end(&self, old: u64) -> u32 {
        self.entry(old).previous_end
    }

    fn entry(&self, old: u64) -> Entry {
        let index = self.entries.partition_point(|entry| u64::from(entry.old) < old);
        self.entries[index.min(self.entries.len() - 1)]
    }
}
