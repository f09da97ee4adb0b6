//! Lets a library module stand in for a shared library in a later link.
//!
//! Build systems make `libfoo.so` and then link their programs against it. A sandbox loads nothing
//! at run time, so such a module carries the objects that it was made from, in a section that is
//! not loaded, and the later link takes those.
//!
//! The section is a list of records: a byte that says how to link the object, then its name and its contents, each
//! after a 64-bit length.

use crate::archive::Member;
use crate::elf::{Header, LE};
use crate::error::{Error, Result, printable};
use crate::files::File;
use crate::options::Options;
use crate::select::{Chosen, Reason};
use crate::visibility::VersionScript;
use object::read::elf::{FileHeader, SectionHeader};
use std::path::Path;

pub const SECTION: &[u8] = b".halite.inputs";
const ON_DEMAND: u8 = 0;
const NAMED: u8 = 1;
const SHARED: u8 = 2;

/// Whether a file is named as shared libraries are: `libfoo.so` or `libfoo.so.1.2`.
pub fn is_shared_library_name(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    name.ends_with(".so") || name.contains(".so.")
}

/// The section's contents. The system's own objects are left out: every link has them.
pub fn pack(objects: &[Chosen], options: &Options) -> Vec<u8> {
    let mut packed = Vec::new();
    for object in objects.iter().filter(|object| object.reason != Reason::System) {
        packed.push(match object.reason {
            Reason::Needed => ON_DEMAND,
            // What a version script hides must not give way, so a second definition has to be an error.
            Reason::Named if options.version_script != VersionScript::default() => NAMED,
            _ => SHARED,
        });
        let name = object.origin.rsplit('/').next().unwrap_or_default();
        for field in [name.as_bytes(), object.bytes] {
            packed.extend((field.len() as u64).to_le_bytes());
            packed.extend(field);
        }
    }
    packed
}

/// The section, if `bytes` is a module that has it.
pub fn find(bytes: &[u8]) -> Option<&[u8]> {
    let header = Header::parse(bytes).ok().filter(|header| header.e_type(LE) == object::elf::ET_EXEC)?;
    header.sections(LE, bytes).ok()?.section_by_name(LE, SECTION)?.1.data(LE, bytes).ok()
}

/// The objects that a module carries.
#[derive(Default)]
pub struct Carried<'data> {
    pub named: Vec<(Member<'data>, Reason)>,
    pub on_demand: Vec<Member<'data>>,
}

pub fn unpack<'data>(file: &File, mut packed: &'data [u8]) -> Result<Carried<'data>> {
    let mut carried = Carried::default();
    while let Some(&kind) = packed.split_off_first() {
        let mut field = || {
            let length = u64::from_le_bytes(*packed.split_off(..8)?.first_chunk()?);
            packed.split_off(..length as usize)
        };
        let (name, bytes) =
            field().zip(field()).ok_or_else(|| Error::damaged(&file.name, "its objects are cut short"))?;
        let member = Member { origin: format!("{}({})", file.name, printable(name)), bytes };
        match kind {
            ON_DEMAND => carried.on_demand.push(member),
            SHARED => carried.named.push((member, Reason::Shared)),
            _ => carried.named.push((member, Reason::Named)),
        }
    }
    Ok(carried)
}
