//! Takes the names of functions and their source lines from a linked file, or from its separate debug file.
//!
//! They only explain a trap, so whatever cannot be read is left out.

use super::file::LinkedFile;
use super::places::Region;
use crate::input::disk::Disk;
use crate::input::file::Bytes;
use crate::options::{Options, Strip};
use gimli::write::{self, Address, EndianVec, LineProgram, LineString, RelocateWriter, RelocationTarget};
use gimli::{EndianSlice, LittleEndian};
use halite_assembler::elf::{self as model, Relocation, Section};
use object::read::elf::ElfFile64;
use object::{Object, ObjectSection, ObjectSymbol, SymbolKind, elf};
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
        let Some(sections) = self.wants_lines.then(|| self.line_sections(code)).flatten() else { return };
        let mut ids = Vec::new();
        _ = sections.for_each(|id, output| {
            let section = Section { data: output.bytes.slice().to_vec().into(), ..Section::new(id.name(), 0, 1) };
            ids.extend(
                (!section.data.is_empty()).then(|| (id, object.add_section(section), output.relocations.clone())),
            );
            Ok::<_, ()>(())
        });
        for (_, section, relocations) in &ids {
            for relocation in relocations {
                let target = match relocation.target {
                    RelocationTarget::Symbol(index) => Some(code[index].id),
                    RelocationTarget::Section(wanted) => ids.iter().find(|(id, ..)| *id == wanted).map(|it| it.1),
                };
                let Some(symbol) = target.map(|target| object.section_symbol(target)) else { continue };
                let kind = if relocation.size == 8 { elf::R_X86_64_64 } else { elf::R_X86_64_32 };
                let (offset, addend) = (relocation.offset as u64, relocation.addend);
                object[*section].relocations.push(Relocation { offset, kind, symbol, addend });
            }
        }
    }

    fn line_sections(&self, code: &[Region]) -> Option<write::Sections<Output>> {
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

        let encoding = gimli::Encoding { address_size: 8, format: gimli::Format::Dwarf32, version: 4 };
        let text = |text: &str| LineString::String(text.into());
        let mut program = LineProgram::new(encoding, gimli::LineEncoding::default(), text("/"), None, text("-"), None);
        for (symbol, Region { range, .. }) in code.iter().enumerate() {
            let mut end = None;
            for (address, size, location) in lines.find_location_range(range.start, range.end).ok()? {
                let offset = address.saturating_sub(range.start);
                let name = location.file.filter(|name| !name.is_empty() && !name.contains('\0'));
                let Some(name) = name.filter(|_| end.is_none_or(|end| offset >= end) && address < range.end) else {
                    continue;
                };
                if end.is_none() {
                    program.begin_sequence(Some(Address::Symbol { symbol, addend: 0 }));
                }
                let file = program.add_file(text(name), program.default_directory(), None);
                let row = program.row();
                (row.address_offset, row.file, row.line) = (offset, file, location.line.unwrap_or(0).into());
                program.generate_row();
                end = Some(address.saturating_add(size).clamp(range.start + offset, range.end) - range.start);
            }
            end.into_iter().for_each(|end| program.end_sequence(end));
        }
        let mut dwarf = write::DwarfUnit::new(encoding);
        dwarf.unit.line_program = Some(program).filter(|program| !program.is_empty())?;
        let mut sections =
            write::Sections::new(Output { bytes: EndianVec::new(LittleEndian), relocations: Vec::new() });
        dwarf.write(&mut sections).ok().map(|()| sections)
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

#[derive(Clone)]
struct Output {
    bytes: EndianVec<LittleEndian>,
    relocations: Vec<write::Relocation>,
}

impl RelocateWriter for Output {
    type Writer = EndianVec<LittleEndian>;

    fn writer(&self) -> &Self::Writer {
        &self.bytes
    }

    fn writer_mut(&mut self) -> &mut Self::Writer {
        &mut self.bytes
    }

    fn relocate(&mut self, relocation: write::Relocation) {
        self.relocations.push(relocation);
    }
}
