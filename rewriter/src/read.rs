//! Reads an ELF file into the assembler's [`Object`]. Ids equal the file's indices.

use crate::{Error, Options};
use halite_assembler::elf::{
    Group, GroupId, Home, NOTE_SECTION, Object, Relocation, Section, SectionId, Symbol, SymbolId,
};
use halite_verifier::layout::{FORMAT_VERSION, TARGET_X86_64};
use object::read::elf::{ElfFile64, FileHeader, Rela, SectionHeader, Sym};
use object::{LittleEndian as LE, Object as _, ObjectSection, elf};

type File<'a> = ElfFile64<'a, LE>;

/// Sections that describe the original code in a way that we cannot carry over, or that only LTO reads.
const DROPPED: [&[u8]; 11] = [
    b".gnu.lto_",
    b".gnu.debuglto_",
    b".llvmbc",
    b".llvmcmd",
    b".llvm_",
    b".llvm.",
    b".note.gnu.property",
    b".note.stapsdt",
    b".sframe",
    b".stack_sizes",
    b".gnu.build.attributes",
];

/// The most that one compressed section may expand to.
const MAX_SECTION_SIZE: u64 = 1 << 31;

fn parse(bytes: &[u8]) -> Result<File<'_>, Error> {
    if bytes.starts_with(b"BC\xc0\xde") {
        return Err(Error::Bitcode);
    }
    match bytes {
        [0x7f, b'E', b'L', b'F', elf::ELFCLASS64, elf::ELFDATA2LSB, ..] => {}
        [0x7f, b'E', b'L', b'F', _, _, ..] => return Err(Error::Foreign),
        _ => return Err(Error::NotAnObject),
    }
    let file = File::parse(bytes)?;
    match (file.elf_header().e_machine(LE), file.elf_header().e_type(LE)) {
        (elf::EM_X86_64, elf::ET_REL) => Ok(file),
        (elf::EM_X86_64, _) => Err(Error::Linked),
        _ => Err(Error::Foreign),
    }
}

/// Whether `bytes` is an object that has been sandboxed already.
pub fn is_rewritten(bytes: &[u8]) -> bool {
    parse(bytes).is_ok_and(|file| file.section_by_name(NOTE_SECTION).is_some())
}

/// Checks that a sandboxed object is in a format that this release reads. Ordinary objects pass.
pub fn check_format(bytes: &[u8]) -> Result<(), Error> {
    let file = parse(bytes)?;
    let Some(section) = file.section_by_name(NOTE_SECTION) else { return Ok(()) };
    let note =
        section.elf_section_header().notes(LE, bytes)?.and_then(|mut notes| notes.next().transpose()).transpose()?;
    match note.map(|note| note.desc().as_chunks().0) {
        Some(&[version, target, ..]) => match [version, target].map(u32::from_le_bytes) {
            [FORMAT_VERSION, TARGET_X86_64] => Ok(()),
            [version, target] => Err(Error::UnknownFormat { version, target }),
        },
        _ => Err(Error::damaged("its Halite note is too short")),
    }
}

pub fn read<'a>(bytes: &'a [u8], options: &Options) -> Result<Object<'a>, Error> {
    let file = parse(bytes)?;
    let mut object = Object::default();
    read_sections(&file, options, &mut object)?;
    read_symbols(&file, &mut object)?;
    for header in file.elf_section_table().iter() {
        read_relocations(header, bytes, &mut object)?;
        read_group(header, bytes, &mut object)?;
    }
    check_references(&object).map(|()| object)
}

/// Refuses an object whose code or data uses a section that is dropped.
fn check_references(object: &Object) -> Result<(), Error> {
    let is_dropped = |relocation: &Relocation| matches!(object[relocation.symbol].home, Home::Section(id) if object[id].kind == elf::SHT_NULL);
    match object.sections.iter().find(|section| section.is_loaded() && section.relocations.iter().any(is_dropped)) {
        Some(section) => Err(Error::Refused {
            place: section.name.escape_ascii().to_string(),
            reason: "it refers to a section that describes the original code, which is dropped; remove the reference"
                .into(),
        }),
        None => Ok(()),
    }
}

fn read_sections<'a>(file: &File<'a>, options: &Options, object: &mut Object<'a>) -> Result<(), Error> {
    let count = file.elf_section_table().len();
    object.sections.reserve(count + 4);
    object.add_section(Section::default());
    for section in file.sections() {
        let (header, name) = (section.elf_section_header(), section.name_bytes()?);
        let (kind, flags) = (header.sh_type(LE), header.sh_flags(LE));
        if kind == elf::SHT_REL {
            return Err(Error::damaged("x86-64 relocations must have addends"));
        }
        let derived =
            matches!(kind, elf::SHT_SYMTAB | elf::SHT_STRTAB | elf::SHT_RELA | elf::SHT_GROUP | elf::SHT_SYMTAB_SHNDX);
        let debug = name.starts_with(b".debug_") && options.strip_debug && flags & u64::from(elf::SHF_ALLOC) == 0;
        if derived || debug || DROPPED.iter().any(|prefix| name.starts_with(prefix)) {
            object.add_section(Section::default());
            continue;
        }
        let data = section.compressed_data()?;
        if kind == elf::SHT_NOBITS && flags & u64::from(elf::SHF_EXECINSTR) != 0 {
            return Err(Error::damaged("a code section has no contents"));
        }
        if data.uncompressed_size > MAX_SECTION_SIZE {
            return Err(Error::TooLarge("a section is over 2 GiB"));
        }
        let (align, link) = (section.align().max(1), header.sh_link(LE));
        if !align.is_power_of_two() || link as usize >= count {
            return Err(Error::damaged(format_args!("the header of section {}", name.escape_ascii())));
        }
        object.add_section(Section {
            name: name.into(),
            kind,
            flags: flags & !u64::from(elf::SHF_COMPRESSED | elf::SHF_GROUP),
            align,
            entry_size: header.sh_entsize(LE),
            link: (flags & u64::from(elf::SHF_LINK_ORDER) != 0 && link != 0).then_some(SectionId(link)),
            data: data.decompress()?,
            zeroed: if kind == elf::SHT_NOBITS { header.sh_size(LE) } else { 0 },
            ..Section::default()
        });
    }
    Ok(())
}

fn read_symbols<'a>(file: &File<'a>, object: &mut Object<'a>) -> Result<(), Error> {
    let table = file.elf_symbol_table();
    object.symbols.reserve(table.len() + 8);
    for (index, symbol) in table.enumerate() {
        let name = table.symbol_name(LE, symbol)?;
        if name == b"__gnu_lto_slim" {
            return Err(Error::Bitcode);
        }
        let home = match (table.symbol_section(LE, symbol, index)?, symbol.st_shndx(LE)) {
            _ if index.0 == 0 => Home::Removed,
            // A group's signature may be defined in the group's own section, which is written anew.
            (Some(section), _) if file.elf_section_table().section(section)?.sh_type(LE) == elf::SHT_GROUP => {
                Home::Absolute
            }
            (Some(section), _) => Home::Section(SectionId(section.0 as u32)),
            (None, elf::SHN_UNDEF) => Home::Undefined,
            (None, elf::SHN_ABS) => Home::Absolute,
            (None, _) => Home::Common,
        };
        let id = object.add_symbol(Symbol {
            name: name.into(),
            binding: symbol.st_bind(),
            kind: symbol.st_type(),
            other: symbol.st_other(),
            home,
            value: symbol.st_value(LE),
            size: symbol.st_size(LE),
        });
        if let (Home::Section(section), elf::STT_SECTION) = (home, symbol.st_type()) {
            object[section].symbol = Some(id);
        }
    }
    Ok(())
}

fn section_id(index: u32, object: &Object) -> Result<SectionId, Error> {
    ((index as usize) < object.sections.len())
        .then_some(SectionId(index))
        .ok_or_else(|| Error::damaged("a section index"))
}

fn symbol_id(index: u32, object: &Object) -> Result<SymbolId, Error> {
    ((index as usize) < object.symbols.len()).then_some(SymbolId(index)).ok_or_else(|| Error::damaged("a symbol index"))
}

fn read_relocations(header: &elf::SectionHeader64<LE>, bytes: &[u8], object: &mut Object) -> Result<(), Error> {
    let Some((entries, _)) = header.rela(LE, bytes)? else { return Ok(()) };
    let section = section_id(header.sh_info(LE), object)?;
    if object[section].kind == elf::SHT_NULL {
        return Ok(());
    }
    let mut relocations = std::mem::take(&mut object[section].relocations);
    relocations.reserve(entries.len());
    for entry in entries {
        let (offset, kind) = (entry.r_offset(LE), entry.r_type(LE, false));
        if offset > object[section].data.len() as u64 {
            return Err(Error::damaged("a relocation lies outside its section"));
        }
        relocations.push(Relocation {
            offset,
            kind,
            symbol: symbol_id(entry.r_sym(LE, false), object)?,
            addend: entry.r_addend(LE),
        });
    }
    relocations.sort_by_key(|relocation| relocation.offset);
    object[section].relocations = relocations;
    Ok(())
}

fn read_group(header: &elf::SectionHeader64<LE>, bytes: &[u8], object: &mut Object) -> Result<(), Error> {
    let Some((flags, members)) = header.group(LE, bytes)? else { return Ok(()) };
    let members: Vec<SectionId> =
        members.iter().map(|member| section_id(member.get(LE), object)).collect::<Result<_, _>>()?;
    if members.iter().any(|&member| object[member].kind != elf::SHT_NULL) {
        let group = GroupId(object.groups.len() as u32);
        object
            .groups
            .push(Group { signature: symbol_id(header.sh_info(LE), object)?, comdat: flags & elf::GRP_COMDAT != 0 });
        members.into_iter().for_each(|member| object[member].group = Some(group));
    }
    Ok(())
}
