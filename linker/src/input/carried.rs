//! Lets a library module stand in for a shared library in a later link.
//!
//! Build systems make `libfoo.so` and then link their programs against it. A sandbox loads nothing at run time, so such
//! a module carries the objects that it was made from, and those of the libraries that it was linked against, in a
//! section that is not loaded. The later link takes them and binds their symbols as a dynamic linker would: hidden ones
//! stay within their library, protected ones serve it whatever else is defined, and the rest give way to the program's.
//!
//! The section is a list of records. Each has a byte that is 1 if the object is linked only on demand, the 64-bit
//! identity of its library, and then its name and its contents, each after a 64-bit length. A library comes before
//! those that it uses.

use crate::error::{Error, Result, printable};
use crate::input::archive::Member;
use crate::input::elf::{Header, Header32, LE, is_32_bit};
use crate::input::file::File;
use indexmap::IndexMap;
use object::read::elf::{FileHeader, SectionHeader};
use object::{LittleEndian, elf};
use std::path::Path;

pub const SECTION: &[u8] = b".halite.inputs";

/// A library that a module carries.
pub struct Library<'data> {
    /// The same for every copy of the library.
    pub identity: u64,
    pub objects: Vec<Member<'data>>,
    /// What it took from archives that stand for other shared libraries.
    pub on_demand: Vec<Member<'data>>,
    /// For a native library, its index among the link's linked files, which are in the dynamic linker's order of search.
    pub linked: Option<usize>,
}

/// Whether a file is named as shared libraries are: `libfoo.so` or `libfoo.so.1.2`.
pub fn is_shared_library_name(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    name.ends_with(".so") || name.contains(".so.")
}

/// The section, if `bytes` is a module that has it.
pub fn find(bytes: &[u8]) -> Option<&[u8]> {
    if is_32_bit(bytes) { find_in::<Header32>(bytes) } else { find_in::<Header>(bytes) }
}

fn find_in<H: FileHeader<Endian = LittleEndian>>(bytes: &[u8]) -> Option<&[u8]> {
    let header = H::parse(bytes).ok().filter(|header| header.e_type(LE) == elf::ET_EXEC)?;
    header.sections(LE, bytes).ok()?.section_by_name(LE, SECTION)?.1.data(LE, bytes).ok()
}

/// The libraries in the section of `file`, each before those that it uses.
pub fn unpack<'data>(file: &File, mut packed: &'data [u8]) -> Result<Vec<Library<'data>>> {
    let mut libraries = IndexMap::new();
    while let Some(&is_on_demand) = packed.split_off_first() {
        let record = take_record(&mut packed);
        let (identity, name, bytes) = record.ok_or_else(|| Error::damaged(&file.name, "its objects are cut short"))?;
        let member = Member { origin: format!("{}({})", file.name, printable(name)).into(), bytes };
        let library = libraries.entry(identity).or_insert(Library {
            identity,
            objects: Vec::new(),
            on_demand: Vec::new(),
            linked: None,
        });
        if is_on_demand == 1 { &mut library.on_demand } else { &mut library.objects }.push(member);
    }
    Ok(libraries.into_values().collect())
}

fn take_record<'data>(packed: &mut &'data [u8]) -> Option<(u64, &'data [u8], &'data [u8])> {
    let number = |packed: &mut &[u8]| Some(u64::from_le_bytes(*packed.split_off(..8)?.first_chunk()?));
    let field = |packed: &mut &'data [u8]| number(packed).and_then(|length| packed.split_off(..length as usize));
    Some((number(packed)?, field(packed)?, field(packed)?))
}
