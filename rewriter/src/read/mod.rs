//! Reads an ELF file into the assembler's [`Object`]. Ids equal the file's indices.

mod i386;
mod text;

pub use i386::ADDRESS_FROM_GOT;
pub use text::{Address, Names, Place, Text, TextSection, beside};

use crate::error::Error;
use crate::options::Options;
use halite_assembler::elf::{
    Group, GroupId, Home, NOTE_SECTION, Object, Relocation, Section, SectionId, Symbol, SymbolId,
};
use halite_assembler::{ORIGINAL_SECTION, POINTER_SECTION, TRANSLATION_SECTION, Target, USE_SECTION};
use halite_verifier::layout::FORMAT_VERSION;
use object::read::elf::{CompressionHeader, ElfFile, ElfFile32, ElfFile64, FileHeader, Rel, Rela, SectionHeader, Sym};
use object::{LittleEndian as LE, Object as _, ObjectSection, elf};
use std::borrow::Cow;

/// The header of either class of file.
trait Header: FileHeader<Endian = LE> {}
impl<H: FileHeader<Endian = LE>> Header for H {}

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

/// The starts of the names of sections that only the rewriter makes.
const RESERVED: [&str; 4] = [ORIGINAL_SECTION, TRANSLATION_SECTION, POINTER_SECTION, USE_SECTION];

/// The most that one compressed section may expand to.
const MAX_SECTION_SIZE: u64 = 1 << 31;

/// Sections that an i386 object loses too: `nacl32` has no unwinder, and DWARF's addresses have another size there.
const DROPPED_FROM_I386: [&[u8]; 3] = [b".eh_frame", b".gcc_except_table", b".debug_"];

/// Checks that `bytes` is an x86 object, and returns whether its code is 32- or 64-bit.
fn bitness(bytes: &[u8]) -> Result<u32, Error> {
    let (bitness, is_x86, kind) = match bytes {
        [0x7f, b'E', b'L', b'F', elf::ELFCLASS64, elf::ELFDATA2LSB, ..] => {
            let header = elf::FileHeader64::<LE>::parse(bytes)?;
            (64, header.e_machine(LE) == elf::EM_X86_64, header.e_type(LE))
        }
        [0x7f, b'E', b'L', b'F', elf::ELFCLASS32, elf::ELFDATA2LSB, ..] => {
            let header = elf::FileHeader32::<LE>::parse(bytes)?;
            (32, header.e_machine(LE) == elf::EM_386, header.e_type(LE))
        }
        [0x7f, b'E', b'L', b'F', _, _, ..] => return Err(Error::Foreign),
        [b'B', b'C', 0xc0, 0xde, ..] => return Err(Error::Bitcode),
        _ => return Err(Error::NotAnObject),
    };
    match kind {
        _ if !is_x86 => Err(Error::Foreign),
        elf::ET_REL => Ok(bitness),
        _ => Err(Error::Linked),
    }
}

/// What an object has been sandboxed for, or `None` if it is an ordinary one. An unknown format is an error.
pub fn target_of(bytes: &[u8]) -> Result<Option<Target>, Error> {
    if bitness(bytes)? == 32 {
        return Ok(None);
    }
    let sections = elf::FileHeader64::<LE>::parse(bytes)?.sections(LE, bytes)?;
    let is_ours = |header: &&elf::SectionHeader64<LE>| {
        header.sh_type(LE) == elf::SHT_NOTE && sections.section_name(LE, header) == Ok(NOTE_SECTION.as_bytes())
    };
    let Some(header) = sections.iter().find(is_ours) else { return Ok(None) };
    let note = header.notes(LE, bytes)?.and_then(|mut notes| notes.next().transpose()).transpose()?;
    let Some(&[version, target, ..]) = note.map(|note| note.desc().as_chunks().0) else {
        return Err(Error::damaged("its Halite note is too short"));
    };
    let [version, target] = [version, target].map(u32::from_le_bytes);
    let known = Target::from_number(target).filter(|_| version == FORMAT_VERSION);
    known.map(Some).ok_or(Error::UnknownFormat { version, target })
}

/// Reads an object, which may be ordinary or sandboxed already. Each section's relocations come out in order of offset.
pub fn read<'a>(bytes: &'a [u8], options: &Options) -> Result<Object<'a>, Error> {
    let wanted = options.target;
    let object = match target_of(bytes)? {
        Some(found) if found != wanted => return Err(Error::OtherTarget { found, wanted }),
        Some(_) => return read_file(&ElfFile64::<LE>::parse(bytes)?, options),
        None if bitness(bytes)? != wanted.bitness() => return Err(Error::OtherWidth(wanted)),
        None if wanted.bitness() == 32 => {
            let mut object = read_file(&ElfFile32::<LE>::parse(bytes)?, options)?;
            i386::convert(&mut object).map(|()| object)?
        }
        None => read_file(&ElfFile64::<LE>::parse(bytes)?, options)?,
    };
    check_names(&object).map(|()| object)
}

/// Refuses an ordinary object with a section that later phases would take for the rewriter's own.
fn check_names(object: &Object) -> Result<(), Error> {
    let is_reserved = |section: &&Section| RESERVED.iter().any(|name| section.name.starts_with(name.as_bytes()));
    match object.sections.iter().find(is_reserved) {
        Some(section) => Err(Error::Refused {
            place: section.name.escape_ascii().to_string(),
            reason: "only a sandboxed object may have this section; rename it, or link the original object".into(),
        }),
        None => Ok(()),
    }
}

fn read_file<'a>(file: &ElfFile<'a, impl Header>, options: &Options) -> Result<Object<'a>, Error> {
    let mut object = Object { target: options.target, ..Object::default() };
    read_sections(file, options, &mut object)?;
    read_symbols(file, &mut object)?;
    for header in file.elf_section_table().iter() {
        read_relocations(header, file.data(), &mut object)?;
        read_group(header, file.data(), &mut object)?;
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

fn read_sections<'a>(file: &ElfFile<'a, impl Header>, options: &Options, object: &mut Object<'a>) -> Result<(), Error> {
    let count = file.elf_section_table().len();
    object.sections.reserve(count + 4);
    object.add_section(Section::default());
    for section in file.sections() {
        let (header, name) = (section.elf_section_header(), section.name_bytes()?);
        let (kind, flags): (_, u64) = (header.sh_type(LE), header.sh_flags(LE).into());
        if kind == if file.is_64() { elf::SHT_REL } else { elf::SHT_RELA } {
            return Err(Error::damaged("its relocations are of the wrong kind for its machine"));
        }
        let derived = matches!(
            kind,
            elf::SHT_SYMTAB
                | elf::SHT_STRTAB
                | elf::SHT_REL
                | elf::SHT_RELA
                | elf::SHT_CREL
                | elf::SHT_GROUP
                | elf::SHT_SYMTAB_SHNDX
        );
        // The old form of compression changes the name.
        let name: Cow<[u8]> =
            name.strip_prefix(b".zdebug_").map_or(name.into(), |rest| [b".debug_", rest].concat().into());
        let debug = name.starts_with(b".debug_") && options.strip_debug && flags & u64::from(elf::SHF_ALLOC) == 0;
        let mut dropped = DROPPED.iter().chain(if file.is_64() { &[][..] } else { &DROPPED_FROM_I386 });
        if derived || debug || dropped.any(|prefix| name.starts_with(prefix)) {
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
        let compression = header.compression(LE, file.data())?;
        let align = compression.map_or(section.align(), |(compression, ..)| compression.ch_addralign(LE).into());
        let (align, link) = (align.max(1), header.sh_link(LE));
        if !align.is_power_of_two() || link as usize >= count {
            return Err(Error::damaged(format_args!("the header of section {}", name.escape_ascii())));
        }
        object.add_section(Section {
            name,
            kind,
            flags: flags & !u64::from(elf::SHF_COMPRESSED | elf::SHF_GROUP),
            align,
            entry_size: header.sh_entsize(LE).into(),
            link: (flags & u64::from(elf::SHF_LINK_ORDER) != 0 && link != 0).then_some(SectionId(link)),
            data: data.decompress()?,
            zeroed: if kind == elf::SHT_NOBITS { header.sh_size(LE).into() } else { 0 },
            ..Section::default()
        });
    }
    Ok(())
}

fn read_symbols<'a>(file: &ElfFile<'a, impl Header>, object: &mut Object<'a>) -> Result<(), Error> {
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
            value: symbol.st_value(LE).into(),
            size: symbol.st_size(LE).into(),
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

fn read_relocations(header: &impl SectionHeader<Endian = LE>, bytes: &[u8], object: &mut Object) -> Result<(), Error> {
    let with_addends = header.rela(LE, bytes)?.map_or(&[][..], |(entries, _)| entries);
    let without = header.rel(LE, bytes)?.map_or(&[][..], |(entries, _)| entries);
    let compact = header.crel(LE, bytes)?.map(|(entries, _)| entries);
    if with_addends.is_empty() && without.is_empty() && compact.is_none() {
        return Ok(());
    }
    let section = section_id(header.sh_info(LE), object)?;
    if object[section].kind == elf::SHT_NULL {
        return Ok(());
    }
    let mut relocations = std::mem::take(&mut object[section].relocations);
    relocations.reserve(with_addends.len() + without.len());
    let mut add = |offset: u64, kind, symbol, addend| {
        if offset > object[section].data.len() as u64 {
            return Err(Error::damaged("a relocation lies outside its section"));
        }
        relocations.push(Relocation { offset, kind, symbol: symbol_id(symbol, object)?, addend });
        Ok(())
    };
    for entry in with_addends {
        add(entry.r_offset(LE).into(), entry.r_type(LE, false), entry.r_sym(LE, false), entry.r_addend(LE).into())?;
    }
    for entry in without {
        add(entry.r_offset(LE).into(), entry.r_type(LE), entry.r_sym(LE), 0)?;
    }
    let has_addends = compact.as_ref().is_some_and(|entries| entries.is_rela());
    let mut explicit = Vec::new();
    for entry in compact.into_iter().flatten() {
        let entry = entry?;
        add(entry.r_offset, entry.r_type, entry.r_sym, entry.r_addend)?;
        explicit.extend((has_addends && object.target.bitness() == 32).then_some(entry));
    }
    // An i386 object's addends are taken from its fields.
    for entry in explicit.into_iter().filter(|entry| entry.r_type != elf::R_386_NONE) {
        if let Some(field) = object[section].data.to_mut()[entry.r_offset as usize..].first_chunk_mut() {
            *field = (entry.r_addend as i32).to_le_bytes();
        }
    }
    relocations.sort_by_key(|relocation| relocation.offset);
    object[section].relocations = relocations;
    Ok(())
}

fn read_group(header: &impl SectionHeader<Endian = LE>, bytes: &[u8], object: &mut Object) -> Result<(), Error> {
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
