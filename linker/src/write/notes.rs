//! Writes the notes that [`crate::plan::notes`] lists.

use crate::layout::Layout;
use crate::options::BuildId;
use crate::plan::notes::{ALIGNMENT, BUILD_ID_OFFSET, foreign, list};
use crate::plan::sections::Table;
use crate::write::fields::Fields;
use halite_verifier::layout::{
    FORMAT_VERSION, NOTE_EXPORTS, NOTE_FORMAT, NOTE_HANDLER_ENTRY, NOTE_INTERFACE, NOTE_NAME,
};

pub fn write(layout: &Layout, output: &mut [u8]) {
    let (program, needs) = (layout.plan.program, &layout.plan.needs);
    let mut fields = Fields::new(output, program.descriptor);
    for (kind, size) in list(program, needs) {
        fields.u32(NOTE_NAME.len() as u32 + 1).u32(size as u32).u32(kind).string(NOTE_NAME).align(ALIGNMENT);
        match kind {
            NOTE_FORMAT => _ = fields.u32(FORMAT_VERSION).u32(program.options.target.number()),
            NOTE_EXPORTS => {
                for &(name, meaning) in program.interface.exports.iter().flatten() {
                    fields.u32(layout.address(meaning).unwrap_or(0) as u32).string(name);
                }
            }
            NOTE_HANDLER_ENTRY => {
                fields.u32(program.interface.handler_entry.and_then(|entry| layout.address(entry)).unwrap_or(0) as u32);
            }
            NOTE_INTERFACE => _ = fields.bytes(program.options.interface.as_bytes()),
            _ => needs.imports.iter().for_each(|&id| _ = fields.string(program.symbols.global(id).name)),
        }
        fields.align(ALIGNMENT);
    }
}

pub fn write_foreign(layout: &Layout, table: Table, output: &mut [u8]) {
    output.copy_from_slice(&foreign(layout.plan.program.options, table).expect("the plan has the note"));
}

/// Fills in the build id of the finished `image`, if it is a hash.
pub fn write_build_id(layout: &Layout, image: &mut [u8]) {
    if let Some(BuildId::Hash(size)) = layout.plan.program.options.build_id {
        let mut hash = blake3::Hasher::new().update(image).finalize_xof();
        let note = layout.sections[layout.table(Table::BuildId).section];
        hash.fill(&mut image[note.file_range()][BUILD_ID_OFFSET..][..size.into()]);
    }
}
