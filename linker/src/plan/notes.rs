//! The notes that tell the runtime a module's format, exports and imports. `docs/abi.md` gives their contents.

use crate::plan::needs::Needs;
use crate::resolve::Program;
use halite_verifier::layout::{NOTE_EXPORTS, NOTE_FORMAT, NOTE_IMPORTS, NOTE_NAME};

pub const ALIGNMENT: usize = 4;
/// Three words, and the owner's name.
const HEADER_SIZE: usize = 12 + (NOTE_NAME.len() + 1).next_multiple_of(ALIGNMENT);

/// The type of each note that the module has, and the size of its contents.
pub fn list(program: &Program, needs: &Needs) -> impl Iterator<Item = (u32, usize)> {
    let exports =
        program.interface.exports.as_ref().map(|exports| exports.iter().map(|(name, _)| name.len() + 5).sum());
    let imports =
        needs.imports.iter().map(|&id| program.symbols.global(id).name.len() + 1).reduce(|sum, size| sum + size);
    let notes = [(NOTE_FORMAT, Some(8)), (NOTE_EXPORTS, exports), (NOTE_IMPORTS, imports)];
    notes.into_iter().filter_map(|(kind, size)| Some((kind, size?)))
}

pub fn size(program: &Program, needs: &Needs) -> u64 {
    list(program, needs).map(|(_, size)| (HEADER_SIZE + size.next_multiple_of(ALIGNMENT)) as u64).sum()
}
