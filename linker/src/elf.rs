//! The parts of an ELF relocatable file that every phase reads: its section and symbol tables.

use crate::error::{Error, Result, printable};
use object::elf::{self, FileHeader64};
use object::read::elf::{FileHeader, SectionTable, Sym, SymbolTable};
use object::{LittleEndian, pod};

pub const LE: LittleEndian = LittleEndian;
pub type Header = FileHeader64<LittleEndian>;
pub type RawSymbol = elf::Sym64<LittleEndian>;
pub type Rela = elf::Rela64<LittleEndian>;

/// The tables of an x86-64 relocatable file.
pub struct Tables<'data> {
    pub sections: SectionTable<'data, Header>,
    pub symbols: SymbolTable<'data, Header>,
}

impl<'data> Tables<'data> {
    /// Reads the tables, or says what kind of file this is instead.
    pub fn parse(origin: &str, bytes: &'data [u8]) -> Result<Self> {
        if let Some(problem) = why_foreign(origin, bytes) {
            return Err(Error::input(origin, problem));
        }
        let damaged = |cause| Error::damaged(origin, cause);
        let sections = Header::parse(bytes).and_then(|header| header.sections(LE, bytes)).map_err(damaged)?;
        let symbols = sections.symbols(LE, bytes, elf::SHT_SYMTAB).map_err(damaged)?;
        Ok(Self { sections, symbols })
    }

    /// The symbols that other objects can see, with their indices and names.
    pub fn globals(&self) -> impl Iterator<Item = object::Result<(usize, &'data [u8], &'data RawSymbol)>> {
        let strings = self.symbols.strings();
        let symbols = self.symbols.symbols().iter().enumerate();
        symbols
            .filter(|(_, symbol)| !symbol.is_local())
            .map(move |(index, symbol)| Ok((index, without_default_version(symbol.name(LE, strings)?), symbol)))
    }
}

pub fn is_hidden(symbol: &RawSymbol) -> bool {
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

fn why_foreign(origin: &str, bytes: &[u8]) -> Option<String> {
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
    let (header, _) = pod::from_bytes::<Header>(bytes).ok()?;
    if !header.is_class_64() || !header.is_little_endian() || header.e_machine(LE) != elf::EM_X86_64 {
        return Some("not an x86-64 object; compile it for x86_64-linux-gnu".to_owned());
    }
    match header.e_type(LE) {
        elf::ET_REL => None,
        elf::ET_DYN => {
            let file = origin.rsplit('/').next().unwrap_or(origin);
            let archive = file.split_once(".so").map(|(stem, _)| format!(", {stem}.a"));
            Some(format!(
                "a shared library or executable cannot be sandboxed; link the static library{}",
                archive.unwrap_or_default()
            ))
        }
        _ => Some("already linked; link the objects or static library that it was made from".to_owned()),
    }
}
