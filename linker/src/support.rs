//! The code that the linker adds.

/// The unwinder's function that looks an address up in the unwind tables.
pub const FIND_FDE: &str = "_Unwind_Find_FDE";

/// The code that jumps to whatever an indirect function's resolver chose.
pub struct IfuncStub;

impl IfuncStub {
    pub fn assemble() -> Self {
        Self
    }

    pub fn size(&self) -> u64 {
        32
    }

    /// Leaves `hlt` until the assembler can guard the jump.
    pub fn write(&self, _address: u64, _slot: u64, _output: &mut [u8]) {}
}
