//! How the targets' address spaces differ.

use halite_verifier::Target;
use halite_verifier::layout::*;

/// Where a target lets a module's parts lie.
#[derive(Clone, Copy)]
pub struct Space {
    /// The size of a pointer.
    pub word: usize,
    /// Of each segment, in memory and in the file.
    pub segment_alignment: u64,
    /// What stays free after the text. Google's loader fills it with `hlt`.
    pub gap_after_text: u64,
    /// The segments end at or below this.
    pub limit: u64,
    pub ready_slot: u32,
    pub first_import_slot: u32,
}

impl Space {
    pub fn of(target: Target) -> Self {
        let own = Self {
            word: 8,
            segment_alignment: PAGE_SIZE.into(),
            gap_after_text: 0,
            limit: IMAGE_LIMIT.into(),
            ready_slot: READY_SLOT,
            first_import_slot: FIRST_IMPORT_SLOT,
        };
        let nacl = Self {
            segment_alignment: NACL_SEGMENT_ALIGNMENT.into(),
            gap_after_text: BUNDLE_SIZE.into(),
            ready_slot: NACL_READY_SLOT,
            first_import_slot: NACL_FIRST_IMPORT_SLOT,
            ..own
        };
        match target {
            Target::X86_64 => own,
            Target::Nacl64 => nacl,
            Target::Nacl32 => Self { word: 4, limit: NACL32_REGION_SIZE.into(), ..nacl },
        }
    }

    pub fn max_imports(self) -> usize {
        ((TRAMPOLINE_END - self.first_import_slot) / BUNDLE_SIZE) as usize
    }
}
