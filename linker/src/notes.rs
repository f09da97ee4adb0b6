//! The notes that tell the runtime a module's format, exports and imports. `docs/abi.md` gives their contents.

use crate::fields::Fields;
use crate::layout::Layout;
use crate::needs::Needs;
use crate::program::Program;
use halite_verifier::layout::{FORMAT_VERSION, NOTE_EXPORTS, NOTE_FORMAT, NOTE_IMPORTS, NOTE_NAME};

const ALIGNMENT: usize = 4;
/// Three words, and the owner's name.
const HEADER_SIZE: usize = 12 + (NOTE_NAME.len() + 1).next_multiple_of(ALIGNMENT);

/// The type of each note that the module has, and the size of its contents.
fn list(program: &Program, needs: &Needs) -> impl Iterator<Item = (u32, usize)> {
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

pub fn write(layout: &Layout, output: &mut [u8]) {
    let (program, needs) = (layout.plan.program, &layout.plan.needs);
    let mut fields = Fields::new(output, program.space);
    for (kind, size) in list(program, needs) {
        fields.u32(NOTE_NAME.len() as u32 + 1).u32(size as u32).u32(kind).string(NOTE_NAME).align(ALIGNMENT);
        match kind {
            NOTE_FORMAT => _ = fields.u32(FORMAT_VERSION).u32(program.options.target.number()),
            NOTE_EXPORTS => {
                for &(name, meaning) in program.interface.exports.iter().flatten() {
                    fields.u32(layout.address(meaning).unwrap_or(0) as u32).string(name);
                }
            }
            _ => needs.imports.iter().for_each(|&id| _ = fields.string(program.symbols.global(id).name)),
        }
        fields.align(ALIGNMENT);
    }
}
