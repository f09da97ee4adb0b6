//! What the fuzz targets share.

use halite_linker::{Collect, Input, Options};

/// Links one object or archive as a library on its own, keeping all of it.
pub fn link(bytes: &[u8]) -> halite_linker::Result<Vec<u8>> {
    let options = Options {
        library: true,
        import_undefined: true,
        start_files: false,
        default_libraries: false,
        collect: Collect::Nothing,
        ..Options::default()
    };
    halite_linker::link(&[Input { whole_archive: true, ..Input::memory("input", bytes) }], &options)
}
