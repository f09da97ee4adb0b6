//! Makes an object of a file of plain data, as GNU ld does after `-b binary`.

use halite_verifier::Target;
use object::write::{Object, StandardSection, Symbol, SymbolSection};
use object::{Architecture, BinaryFormat, Endianness, SymbolFlags, SymbolKind, SymbolScope};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

/// An object with `data` in `.data`. Its symbols are named after the path as it was written.
pub fn object_of(path: &Path, data: &[u8], target: Target) -> object::write::Result<Vec<u8>> {
    let architecture = if target.bitness() == 32 { Architecture::I386 } else { Architecture::X86_64 };
    let mut object = Object::new(BinaryFormat::Elf, architecture, Endianness::Little);
    let id = object.section_id(StandardSection::Data);
    object.set_section_data(id, data, 1);
    let letters =
        path.as_os_str().as_bytes().iter().map(|&byte| if byte.is_ascii_alphanumeric() { byte } else { b'_' });
    let (stem, size, inside) = (Vec::from_iter(letters), data.len() as u64, SymbolSection::Section(id));
    for (suffix, value, section) in
        [("_start", 0, inside), ("_end", size, inside), ("_size", size, SymbolSection::Absolute)]
    {
        object.add_symbol(Symbol {
            name: [b"_binary_", &stem[..], suffix.as_bytes()].concat(),
            value,
            size: 0,
            kind: SymbolKind::Data,
            scope: SymbolScope::Dynamic,
            weak: false,
            section,
            flags: SymbolFlags::None,
        });
    }
    object.write()
}
