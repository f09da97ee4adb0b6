//! Takes the names of functions and their source lines from a linked file, or from its separate debug file.
//!
//! They only explain a trap, so whatever cannot be read is left out.

use super::file::LinkedFile;
use super::places::Region;
use crate::input::disk::Disk;
use crate::input::file::Bytes;
use crate::options::{Options, Strip};
use gimli::{EndianSlice, LittleEndian};
use halite_assembler::elf as model;
use halite_rewriter::{LineTable, SourceLine};
use object::read::elf::ElfFile64;
use object::{Object, ObjectSection, ObjectSymbol, SymbolKind};
use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

const DEBUG_DIRECTORY: &str = "usr/lib/debug";
/// A compressed section that claims to be larger than this is passed over.
const MAX_SECTION_SIZE: u64 = 1 << 30;

type Elf<'a> = ElfFile64<'a, object::LittleEndian>;

pub struct DebugData<'a> {
    /// The file that has it.
    bytes: Bytes<'a>,
    wants_lines: bool,
}

impl<'a> DebugData<'a> {
    pub const NONE: Self = Self { bytes: Bytes::Borrowed(&[]), wants_lines: false };

    /// Looks where gdb does for the debug data of the file at the `real` path.
    pub fn find(file: &LinkedFile<'a>, real: &Path, disk: &Disk, options: &Options) -> Self {
        let wants_lines = options.strip == Strip::Nothing;
        let own = Elf::parse(file.bytes).ok().filter(|own| wants_lines && own.section_by_name(".debug_line").is_none());
        let separate = own.and_then(|own| {
            let mut found = candidates(&own, real, &options.sysroot).into_iter().filter(|path| disk.is_file(path));
            found.find_map(|path| disk.peek(&path).ok().filter(|bytes| belongs_to(bytes, &own)))
        });
        Self { bytes: separate.unwrap_or(Bytes::Borrowed(file.bytes)), wants_lines }
    }

    /// By address.
    pub fn function_names(&self) -> BTreeMap<u64, Vec<u8>> {
        let Ok(elf) = Elf::parse(&self.bytes) else { return BTreeMap::new() };
        let functions = elf.symbols().filter(|symbol| symbol.kind() == SymbolKind::Text);
        functions.filter_map(|symbol| Some((symbol.address(), symbol.name_bytes().ok()?.to_vec()))).collect()
    }

    /// Adds a line table for the `code` sections to `object`.
    pub fn add_lines(&self, object: &mut model::Object, code: &[Region]) {
        if let Some(table) = self.wants_lines.then(|| self.line_table(object, code)).flatten() {
            table.write(object);
        }
    }

    fn line_table(&self, object: &mut model::Object, code: &[Region]) -> Option<LineTable> {
        let elf = Elf::parse(&self.bytes).ok().filter(|elf| elf.section_by_name(".debug_line").is_some())?;
        let load = |id: gimli::SectionId| {
            let data = elf.section_by_name(id.name()).and_then(|section| section.compressed_data().ok());
            let is_wanted = !matches!(id, gimli::SectionId::DebugLoc | gimli::SectionId::DebugLocLists);
            let data = data.filter(|data| is_wanted && data.uncompressed_size <= MAX_SECTION_SIZE);
            Ok::<_, ()>(data.and_then(|data| data.decompress().ok()).unwrap_or_default())
        };
        let sections = gimli::DwarfSections::load(load).ok()?;
        let lines =
            addr2line::Context::from_dwarf(sections.borrow(|bytes| EndianSlice::new(bytes, LittleEndian))).ok()?;

        let mut table = LineTable::new("-");
        for Region { id, range, .. } in code {
            let (base, mut end) = (object.section_symbol(*id), 0);
            for (address, size, location) in lines.find_location_range(range.start, range.end).ok()? {
                let offset = address.saturating_sub(range.start);
                let Some(file) = location.file.filter(|_| offset >= end && address < range.end) else { continue };
                table.row(
                    base,
                    offset,
                    &[SourceLine { function: None, file, line: location.line.unwrap_or(0).into() }],
                );
                end = address.saturating_add(size).clamp(range.start + offset, range.end) - range.start;
            }
            table.end(end);
        }
        Some(table)
    }
}

/// The paths that a file's build id and debug link name.
fn candidates(own: &Elf, real: &Path, sysroot: &Path) -> Vec<PathBuf> {
    let (root, mut paths) = (sysroot.join(DEBUG_DIRECTORY), Vec::new());
    if let Ok(Some([first, rest @ ..])) = own.build_id() {
        let rest: String = rest.iter().map(|byte| format!("{byte:02x}")).collect();
        paths.push(root.join(format!(".build-id/{first:02x}/{rest}.debug")));
    }
    if let Some((name, _)) = own.gnu_debuglink().ok().flatten().filter(|(name, _)| !name.contains(&b'/')) {
        let beside = real.with_file_name(OsStr::from_bytes(name));
        let hidden = real.with_file_name(".debug").join(OsStr::from_bytes(name));
        paths.extend([root.join(beside.strip_prefix("/").unwrap_or(&beside)), hidden, beside]);
    }
    paths
}

/// Whether `bytes` is the debug file of this very build.
fn belongs_to(bytes: &[u8], own: &Elf) -> bool {
    match own.build_id() {
        Ok(Some(id)) => Elf::parse(bytes).is_ok_and(|other| other.build_id() == Ok(Some(id))),
        _ => own.gnu_debuglink().ok().flatten().is_some_and(|(_, checksum)| checksum == crc32fast::hash(bytes)),
    }
}
