//! What the fuzz targets share.

use halite_assembler::Sandbox;
use halite_linker::{Collect, Input, Options};

/// Links one object or archive as a library on its own, keeping all of it.
pub fn link(bytes: &[u8], sandbox: Sandbox) -> halite_linker::Result<Vec<u8>> {
    let options = Options {
        sandbox,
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
pub fn targets(bytes: &[u8]) -> &'static [Sandbox] {
    match bytes {
        [0x7f, _, _, _, 1, ..] => &[Sandbox::Nacl32],
        [0x7f, ..] => &[Sandbox::X86_64, Sandbox::Nacl64],
        _ => &Sandbox::ALL,
    }
}
