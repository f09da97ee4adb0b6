//! The steps that turn one linked file into an object.

use super::code::Code;
use super::debug::DebugData;
use super::decode::{Tracer, Use, decode, numbers};
use super::description::{self, Entry, Word};
use super::file::LinkedFile;
use super::names::{Names, is_offered};
use super::operands;
use super::problem::{Problem, Result};
use super::symbols::Symbols;
use super::tables::Tables;
use super::unwind::Unwind;
use halite_assembler::elf::{Section, SectionId, Symbol};
use iced_x86::{InstructionInfoFactory, Register};
use object::elf;
use rustc_hash::FxHashSet;
use std::collections::{BTreeMap, BTreeSet};

/// What a linked file is to its link.
#[derive(Clone, Copy, PartialEq, Eq, Default)]
pub enum Role {
    #[default]
    Library,
    Executable,
    /// Only `dlopen` leads to it.
    Plugin,
    /// It is a plugin of glibc's `iconv`.
    Converter,
}

impl Role {
    pub fn starts_with_program(self) -> bool {
        matches!(self, Self::Library | Self::Executable)
    }
}

/// What the guest's `dlopen` is told about a file.
pub struct Identity {
    pub role: Role,
    /// The path to report, its real path, and any others by which it is known.
    pub names: Vec<Vec<u8>>,
    /// The real paths of the libraries that it needs.
    pub needed: Vec<Vec<u8>>,
    /// The libraries that it may try to open, which are installed and not linked.
    pub left_out: Vec<Vec<u8>>,
}

/// `label` is the name by which to call the file in symbols.
pub fn convert(
    file: &LinkedFile,
    names: &Names,
    identity: &Identity,
    label: &str,
    debug: &DebugData,
) -> Result<Vec<u8>> {
    let unwind = &Unwind::read(file)?;
    let code = &Code::find(file, unwind);
    let tables = &Tables::find(file, code);
    let originals = originals(code, tables);
    // The converters are large tables with next to no variables, and every instance of a module has them all.
    let symbols = &mut Symbols::new(file, code, names, identity.role == Role::Converter);
    symbols
        .define(label, &debug.function_names(), |start| code.entries.contains(&start) || originals.contains(&start))?;
    define_main(symbols)?;
    operands::relocate(symbols, tables, unwind, originals)?;
    let lists = add_lists(symbols, identity.role)?;
    describe(symbols, identity, lists)?;
    debug.add_lines(&mut symbols.object, &symbols.places.code);
    symbols.places.describe_image(&mut symbols.object, file);
    if file.wants_executable_stack {
        symbols.object.add_section(Section::new(".note.GNU-stack", elf::SHF_EXECINSTR, 1));
    }
    Ok(symbols.object.write()?)
}

/// The places in the code that may be branched to by their original addresses.
fn originals(code: &Code, tables: &Tables) -> BTreeSet<u64> {
    let mut originals = code.originals.clone();
    if tables.lead_to_functions {
        let jumps = code.pieces.iter().flat_map(|piece| &piece.operands).filter(|operand| operand.kind == Use::Jump);
        let parts = FxHashSet::from_iter(jumps.map(|jump| jump.destination).filter(|it| !code.entries.contains(it)));
        originals.extend(code.functions.keys().filter(|start| !parts.contains(start)));
    }
    originals
}

/// The module has start files of its own. An executable's first function hands `main` to the C library.
fn define_main(symbols: &mut Symbols) -> Result<()> {
    let file = symbols.file;
    let has = |name: &[u8]| file.symbols.iter().any(|symbol| symbol.name == name);
    let Some(entry) = file.links.entry.filter(|_| !has(b"main")) else { return Ok(()) };
    let instructions = &Vec::from_iter(decode(file, entry..u64::MAX).take(32));
    let find = || {
        let call = instructions
            .iter()
            .position(|it| it.instruction.is_call_near() || it.instruction.is_call_near_indirect())?;
        let mut tracer = Tracer { instructions, info: &mut InstructionInfoFactory::new() };
        let argument = &instructions[tracer.definition(call, Register::RDI, &[])?];
        match argument.operand {
            Some(operand) if operand.kind == Use::Access => file.pointer_at(operand.destination),
            Some(operand) => Some(operand.destination),
            None => numbers(&argument.instruction).next(),
        }
    };
    match find().filter(|main| has(b"__libc_start_main") && symbols.code.functions.contains_key(main)) {
        Some(main) => symbols.add_function(b"main".into(), main, 0, elf::STB_GLOBAL),
        None => Err(Problem::unsupported("it does not start as the C programs of glibc do")),
    }
}

/// Lists the constructors and destructors, and returns the two sections. A plugin's do not join the program's.
fn add_lists(symbols: &mut Symbols, role: Role) -> Result<[SectionId; 2]> {
    let file = symbols.file;
    // The single function runs before the list of constructors, and after that of destructors, which runs backwards.
    let mut add = |name, kind, single: Option<u64>| -> Result<SectionId> {
        let mut functions = Vec::from_iter(single.map(|address| symbols.referent(address)).transpose()?);
        let lists = file.sections.iter().filter(|section| section.kind == kind);
        for word in lists.flat_map(|list| list.range.clone().step_by(8).take(list.data.len() / 8)) {
            match file.pointer_at(word).filter(|&address| file.is_code(address)) {
                Some(address) => functions.push(symbols.referent(address)?),
                None if file.relocations.contains_key(&word) => functions.push(symbols.contents(word)?),
                None => {}
            }
        }
        let name = if role.starts_with_program() { name } else { ".data.rel.ro" };
        let section = symbols.add_list(name, elf::R_X86_64_64, functions);
        (symbols.object[section].kind, symbols.object[section].flags) =
            (kind, (elf::SHF_ALLOC | elf::SHF_WRITE).into());
        Ok(section)
    };
    add(".preinit_array", elf::SHT_PREINIT_ARRAY, None)?;
    Ok([
        add(".init_array", elf::SHT_INIT_ARRAY, file.links.init)?,
        add(".fini_array", elf::SHT_FINI_ARRAY, file.links.fini)?,
    ])
}

fn flag(is_set: bool, flag: u32) -> u32 {
    if is_set { flag } else { 0 }
}

/// The references of a plugin that `dlopen` must check, since their meaning depends on what else has been opened.
fn required<'a>(symbols: &mut Symbols<'a>) -> Result<Vec<Entry<'a>>> {
    let (file, names) = (symbols.file, symbols.names);
    let mut is_only_called = BTreeMap::new();
    for relocation in file.relocations.values().filter(|relocation| relocation.symbol != 0) {
        *is_only_called.entry(relocation.symbol).or_insert(true) &= relocation.kind == elf::R_X86_64_JUMP_SLOT;
    }
    let mut required = Vec::new();
    for (index, is_lazy) in is_only_called {
        let symbol = &file.symbols[index];
        let is_unbound = symbol.binding == elf::STB_GLOBAL && names.is_unbound(symbol);
        let is_contested = names.is_contested(symbol);
        let is_thread_local = symbol.kind == elf::STT_TLS;
        // A thread-local variable has no address that could show it to be missing.
        if (is_unbound || is_contested) && !(is_thread_local && names.is_unbound(symbol)) {
            let flags = flag(is_lazy, description::IS_LAZY)
                | flag(is_thread_local, description::IS_THREAD_LOCAL)
                | flag(symbol.binding == elf::STB_WEAK, description::IS_WEAK)
                | flag(is_unbound && names.in_another_plugin(symbol).is_some(), description::IS_BORROWED)
                | flag(is_contested, description::IS_CONTESTED);
            let (name, version) = (symbol.name, symbol.version.unwrap_or_default());
            required.push(Entry { name, version, size: 0, flags, symbol: symbols.bound(index)? });
        }
    }
    Ok(required)
}

fn describe(symbols: &mut Symbols, identity: &Identity, lists: [SectionId; 2]) -> Result<()> {
    let (file, role) = (symbols.file, identity.role);
    let mut exports = Vec::new();
    for (index, symbol) in file.symbols.iter().enumerate() {
        let definition = match symbol.canonical_stub.and(symbols.names.of_canonical(symbol)) {
            // `dlsym` gives the address that every other pointer to the function has.
            Some(name) => symbols.add_global(Symbol::undefined(name)),
            None if symbol.is_copied => symbols.bound(index)?,
            None if is_offered(symbol) => symbols.own(symbol)?,
            None => continue,
        };
        exports.push(Entry {
            name: symbol.name,
            version: symbol.version.unwrap_or_default(),
            size: symbol.size,
            flags: flag(symbol.is_default, description::IS_DEFAULT)
                | flag(symbol.kind == elf::STT_TLS, description::IS_THREAD_LOCAL),
            symbol: definition,
        });
    }
    let required = if role == Role::Plugin { required(symbols)? } else { Vec::new() };

    let writable_size = Word::Number(symbols.places.writable_size(file));
    let object = &mut symbols.object;
    let tables = [exports, required].map(|entries| description::add_table(object, entries));
    let lists = lists.map(|list| [Word::Pointer(list, 0), Word::Number(object[list].relocations.len() as u64)]);
    let name = if role == Role::Converter { description::CONVERTER_SECTION } else { description::CONTENTS_SECTION };
    // glibc opens some plugins by itself.
    let flags = if role == Role::Plugin { elf::SHF_GNU_RETAIN } else { 0 };
    description::add_words(object, name, flags, tables.into_iter().flatten().chain(lists.into_iter().flatten()));

    let strings =
        [&identity.names, &identity.needed, &identity.left_out].map(|list| description::add_strings(object, list));
    let late = [0; description::LATE_WORDS].map(Word::Number);
    let is_started = role.starts_with_program();
    let state = [role == Role::Executable, is_started, is_started].map(|flag| Word::Number(flag.into()));
    description::add_words(
        object,
        description::RECORD_SECTION,
        elf::SHF_WRITE,
        late.into_iter().chain([writable_size]).chain(strings).chain(state),
    );
    Ok(())
}
