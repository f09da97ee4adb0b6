//! The notes that tell the runtime a module's format, exports and imports. `docs/abi.md` gives their contents.

use crate::options::{BuildId, Options};
use crate::plan::needs::Needs;
use crate::plan::sections::Table;
use crate::resolve::Program;
use halite_verifier::layout::{NOTE_EXPORTS, NOTE_FORMAT, NOTE_HANDLER_ENTRY, NOTE_IMPORTS, NOTE_INTERFACE, NOTE_NAME};
use object::elf;

pub const ALIGNMENT: usize = 4;
/// Three words, and the owner's name.
const HEADER_SIZE: usize = 12 + (NOTE_NAME.len() + 1).next_multiple_of(ALIGNMENT);

/// The type of each note that the module has, and the size of its contents.
pub fn list(program: &Program, needs: &Needs) -> impl Iterator<Item = (u32, usize)> {
    let exports =
        program.interface.exports.as_ref().map(|exports| exports.iter().map(|(name, _)| name.len() + 5).sum());
    let imports =
        needs.imports.iter().map(|&id| program.symbols.global(id).name.len() + 1).reduce(|sum, size| sum + size);
    let interface = Some(program.options.interface.len()).filter(|&size| size != 0);
    let notes = [
        (NOTE_FORMAT, Some(8)),
        (NOTE_EXPORTS, exports),
        (NOTE_IMPORTS, imports),
        (NOTE_INTERFACE, interface),
        (NOTE_HANDLER_ENTRY, program.interface.handler_entry.map(|_| 4)),
    ];
    notes.into_iter().filter_map(|(kind, size)| Some((kind, size?)))
}

pub fn size(program: &Program, needs: &Needs) -> u64 {
    list(program, needs).map(|(_, size)| (HEADER_SIZE + size.next_multiple_of(ALIGNMENT)) as u64).sum()
}

/// Where a build id starts in its note.
pub const BUILD_ID_OFFSET: usize = 16;

/// The whole of a note that other tools read, if the options ask for it. A hash is still zero.
pub fn foreign(options: &Options, table: Table) -> Option<Vec<u8>> {
    const NT_FDO_PACKAGING_METADATA: u32 = 0xcafe_1a7e;
    let (owner, kind, contents) = match (table, &options.build_id, &options.package_metadata) {
        (Table::BuildId, Some(BuildId::Hash(size)), _) => (b"GNU\0", elf::NT_GNU_BUILD_ID, vec![0; usize::from(*size)]),
        (Table::BuildId, Some(BuildId::Fixed(bytes)), _) => (b"GNU\0", elf::NT_GNU_BUILD_ID, bytes.clone()),
        (Table::PackageMetadata, _, Some(json)) => {
            (b"FDO\0", NT_FDO_PACKAGING_METADATA, [json.as_bytes(), b"\0"].concat())
        }
        _ => return None,
    };
    let header = [owner.len() as u32, contents.len() as u32, kind].map(u32::to_le_bytes);
    let mut note = [header.as_flattened(), owner, &contents].concat();
    note.resize(note.len().next_multiple_of(ALIGNMENT), 0);
    Some(note)
}
