//! What the fuzz targets share.

use halite_assembler::Target;
use halite_linker::{Collect, Input, Options};

/// Links one object or archive as a library on its own, keeping all of it.
pub fn link(bytes: &[u8], target: Target) -> halite_linker::Result<Vec<u8>> {
    let options = Options {
        target,
        library: true,
        import_undefined: true,
        start_files: false,
        default_libraries: false,
        collect: Collect::Nothing,
        ..Options::default()
    };
    halite_linker::link(&[Input { whole_archive: true, ..Input::memory("input", bytes) }], &options)
}

/// The targets that an object could be for, by its ELF class. An archive could be for any.
pub fn targets(bytes: &[u8]) -> &'static [Target] {
    match bytes {
        [0x7f, _, _, _, 1, ..] => &[Target::Nacl32],
        [0x7f, ..] => &[Target::X86_64, Target::Nacl64],
        _ => &Target::ALL,
    }
}
