//! The parts of an ELF relocatable file that every phase reads: its section and symbol tables.
//!
//! A sandboxed object is ELF64 on every target. Only the phases before rewriting meet i386's ELF32, through
//! [`globals`].

use crate::error::{Error, Result, printable};
use object::elf::{self, FileHeader32, FileHeader64};
use object::read::elf::{FileHeader, SectionHeader, SectionTable, Sym, SymbolTable};
use object::{LittleEndian, pod};
use std::mem::offset_of;

pub const LE: LittleEndian = LittleEndian;
pub type Header = FileHeader64<LittleEndian>;
pub type Header32 = FileHeader32<LittleEndian>;
pub type RawSymbol = elf::Sym64<LittleEndian>;
pub type Rela = elf::Rela64<LittleEndian>;

/// `SHN_X86_64_LCOMMON`: a common symbol of the medium or large code model.
pub const LARGE_COMMON: u16 = 0xff02;

/// The tables of a relocatable file.
pub struct Tables<'data, H: FileHeader = Header> {
    pub sections: SectionTable<'data, H>,
    pub symbols: SymbolTable<'data, H>,
}

impl<'data, H: FileHeader<Endian = LittleEndian>> Tables<'data, H> {
    /// Reads the tables, or says what kind of file this is instead.
    pub fn parse(origin: &str, bytes: &'data [u8]) -> Result<Self> {
        if let Some(problem) = why_foreign(bytes) {
            return Err(Error::input(origin, problem));
        }
        let damaged = |cause| Error::damaged(origin, cause);
        let sections = H::parse(bytes).and_then(|header| header.sections(LE, bytes)).map_err(damaged)?;
        let symbols = sections.symbols(LE, bytes, elf::SHT_SYMTAB).map_err(damaged)?;
        Ok(Self { sections, symbols })
    }
}

/// A symbol that other objects can see.
pub struct Global<'data> {
    pub name: &'data [u8],
    pub is_defined: bool,
    pub is_weak: bool,
    pub is_ifunc: bool,
    /// It is a tentative definition, which shares its room with others.
    pub is_common: bool,
    pub is_function: bool,
    pub is_variable: bool,
    pub is_thread_local: bool,
    /// The dynamic linker would give the whole process one definition of it, whatever a library asks.
    pub is_unique: bool,
    pub is_hidden: bool,
    pub is_protected: bool,
    /// Where its `st_other` is in the file.
    pub visibility_offset: usize,
}

/// The global symbols of an object of either class.
pub fn globals<'data>(origin: &str, bytes: &'data [u8]) -> Result<Vec<Global<'data>>> {
    if is_32_bit(bytes) {
        read_globals::<Header32>(origin, bytes, offset_of!(elf::Sym32<LittleEndian>, st_other))
    } else {
        read_globals::<Header>(origin, bytes, offset_of!(RawSymbol, st_other))
    }
}

fn read_globals<'data, H: FileHeader<Endian = LittleEndian>>(
    origin: &str,
    bytes: &'data [u8],
    visibility_field: usize,
) -> Result<Vec<Global<'data>>> {
    let table = Tables::<H>::parse(origin, bytes)?.symbols;
    let visible = || table.iter().filter(|symbol| !symbol.is_local());
    let mut globals = Vec::with_capacity(visible().count());
    for symbol in visible() {
        let name = symbol.name(LE, table.strings()).map_err(|cause| Error::damaged(origin, cause))?;
        globals.push(Global {
            name: without_default_version(name),
            is_defined: !symbol.is_undefined(LE),
            is_weak: symbol.is_weak(),
            is_ifunc: symbol.st_type() == elf::STT_GNU_IFUNC,
            is_common: matches!(symbol.st_shndx(LE), elf::SHN_COMMON | LARGE_COMMON),
            is_function: matches!(symbol.st_type(), elf::STT_FUNC | elf::STT_GNU_IFUNC),
            is_variable: matches!(symbol.st_type(), elf::STT_OBJECT | elf::STT_COMMON | elf::STT_TLS),
            is_thread_local: symbol.st_type() == elf::STT_TLS,
            is_unique: symbol.st_bind() == elf::STB_GNU_UNIQUE,
            is_hidden: is_hidden(symbol),
            is_protected: symbol.st_visibility() == elf::STV_PROTECTED,
            visibility_offset: std::ptr::from_ref(symbol).addr() - bytes.as_ptr().addr() + visibility_field,
        });
    }
    Ok(globals)
}

/// Whether an object says that its code runs instructions on the stack.
pub fn wants_executable_stack(origin: &str, bytes: &[u8]) -> Result<bool> {
    fn look<H: FileHeader<Endian = LittleEndian>>(tables: Tables<H>) -> bool {
        tables.sections.iter().any(|section| {
            section.sh_flags(LE).into() == u64::from(elf::SHF_EXECINSTR)
                && tables.sections.section_name(LE, section) == Ok(b".note.GNU-stack")
        })
    }
    Ok(if is_32_bit(bytes) {
        look::<Header32>(Tables::parse(origin, bytes)?)
    } else {
        look::<Header>(Tables::parse(origin, bytes)?)
    })
}

/// The contents of the sections of a 64-bit object that are loaded and hold no code.
pub fn data_sections<'data>(origin: &str, bytes: &'data [u8]) -> Result<Vec<&'data [u8]>> {
    let tables = Tables::<Header>::parse(origin, bytes)?;
    let kind = u64::from(elf::SHF_ALLOC | elf::SHF_EXECINSTR);
    let sections = tables.sections.iter().filter(|section| section.sh_flags(LE) & kind == elf::SHF_ALLOC.into());
    sections.map(|section| section.data(LE, bytes).map_err(|cause| Error::damaged(origin, cause))).collect()
}

pub fn is_32_bit(bytes: &[u8]) -> bool {
    bytes.get(offset_of!(elf::Ident, class)) == Some(&elf::ELFCLASS32)
}

pub fn is_hidden(symbol: &impl Sym) -> bool {
    matches!(symbol.st_visibility(), elf::STV_HIDDEN | elf::STV_INTERNAL)
}

/// `name@@VERSION` is the definition that a plain `name` refers to.
pub fn without_default_version(name: &[u8]) -> &[u8] {
    match memchr::memchr(b'@', name) {
        Some(at) if name.get(at + 1) == Some(&b'@') => &name[..at],
        _ => name,
    }
}

pub const LTO_PROBLEM: &str = "it holds LTO bitcode and no machine code; compile it without -flto, \
                               or with -ffat-lto-objects";

fn why_foreign(bytes: &[u8]) -> Option<String> {
    if bytes.starts_with(b"BC\xc0\xde") {
        return Some(LTO_PROBLEM.to_owned());
    }
    if bytes.is_empty() {
        return Some("the file is empty; rebuild it".to_owned());
    }
    if bytes.starts_with(&object::archive::MAGIC) {
        return Some("an archive inside an archive is not searched; link it directly".to_owned());
    }
    if !bytes.starts_with(&elf::ELFMAG) {
        return Some(format!(
            "not an ELF object or archive (it starts with \"{}\"); build source files with `halite cc`",
            printable(&bytes[..bytes.len().min(8)])
        ));
    }
    // The classes agree on the fields that are read here.
    let (header, _) = pod::from_bytes::<Header32>(bytes).ok()?;
    let machine = if is_32_bit(bytes) { elf::EM_386 } else { elf::EM_X86_64 };
    if !header.is_little_endian() || header.e_machine(LE) != machine {
        return Some("not an x86-64 object; compile it for x86_64-linux-gnu".to_owned());
    }
    match header.e_type(LE) {
        elf::ET_REL => None,
        _ => Some(
            "already linked: a native library or executable is taken only by its path and for the default target, and a \
             module only if it was linked as a `.so`; link the objects that it was made from"
                .to_owned(),
        ),
    }
}
