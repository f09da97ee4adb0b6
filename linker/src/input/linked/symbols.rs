//! Makes the symbols of the object that a linked file becomes, and says which of them an address stands for.

use super::code::{Code, Kind};
use super::decode::jump_of_stub;
use super::file::{LinkedFile, Relocation, Symbol};
use super::names::{Names, is_offered};
use super::places::Places;
use super::problem::{Problem, Result};
use halite_assembler::elf::{self as model, Home, Object, SectionId, SymbolId};
use object::elf;
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;

/// A symbol and an addend.
pub type Referent = (SymbolId, i64);

pub struct Symbols<'a> {
    pub file: &'a LinkedFile<'a>,
    pub code: &'a Code,
    pub names: &'a Names<'a>,
    pub object: Object<'static>,
    pub places: Places,
    globals: FxHashMap<Vec<u8>, SymbolId>,
    /// The symbols made for places that have none, by type and place.
    locals: FxHashMap<(u8, SectionId, i64), SymbolId>,
}

impl<'a> Symbols<'a> {
    pub fn new(file: &'a LinkedFile, code: &'a Code, names: &'a Names, shares_constants: bool) -> Self {
        let mut object = Object::default();
        let places = Places::new(&mut object, file, code, shares_constants);
        Self { file, code, names, object, places, globals: FxHashMap::default(), locals: FxHashMap::default() }
    }

    /// Defines what the file offers to others, and a symbol for each other function. One that is not among `local_names`
    /// is named by `label` and its address.
    pub fn define(
        &mut self,
        label: &str,
        local_names: &BTreeMap<u64, Vec<u8>>,
        is_entry: impl Fn(u64) -> bool,
    ) -> Result<()> {
        let mut unnamed = self.code.functions.clone();
        for symbol in &self.file.symbols {
            let &Symbol { binding, kind, size, visibility: other, .. } = symbol;
            if is_offered(symbol) {
                let (home, value) = self.home_of(symbol)?;
                let name = self.names.of_definition(symbol);
                self.add_global(model::Symbol {
                    binding,
                    kind,
                    other,
                    home,
                    value,
                    size,
                    ..model::Symbol::undefined(name)
                });
                symbol.value.filter(|_| kind == elf::STT_FUNC && size > 0).and_then(|start| unnamed.remove(&start));
            } else if let Some((stub, name)) = symbol.canonical_stub.zip(self.names.of_canonical(symbol)) {
                self.add_function(name, stub, 0, elf::STB_GLOBAL)?;
            }
        }
        for (start, size) in unnamed {
            // The rewriter knows a part that was split off a function by its name.
            let invented = || format!("{label}+{start:#x}{}", if is_entry(start) { "" } else { ".cold" }).into_bytes();
            let name = local_names.get(&start).filter(|name| !name.is_empty()).cloned().unwrap_or_else(invented);
            self.add_function(name, start, size, elf::STB_LOCAL)?;
        }
        Ok(())
    }

    pub fn add_function(&mut self, name: Vec<u8>, start: u64, size: u64, binding: u8) -> Result<()> {
        let (section, offset) = self.in_code(start)?;
        let (kind, home, value) = (elf::STT_FUNC, Home::Section(section), offset as u64);
        let symbol = model::Symbol { binding, kind, home, value, size, ..model::Symbol::undefined(name) };
        _ = if binding == elf::STB_LOCAL { self.object.add_symbol(symbol) } else { self.add_global(symbol) };
        Ok(())
    }

    /// The global symbol of this name, which is `symbol` unless there is one already.
    pub fn add_global(&mut self, symbol: model::Symbol<'static>) -> SymbolId {
        *self.globals.entry(symbol.name.to_vec()).or_insert_with(|| self.object.add_symbol(symbol))
    }

    /// A local symbol of this `kind` at a place.
    pub fn local(&mut self, kind: u8, (section, offset): (SectionId, i64)) -> SymbolId {
        let (binding, home, value) = (elf::STB_LOCAL, Home::Section(section), offset as u64);
        let add =
            || self.object.add_symbol(model::Symbol { binding, kind, home, value, ..model::Symbol::named(b".L") });
        *self.locals.entry((kind, section, offset)).or_insert_with(add)
    }

    pub fn at(&mut self, (section, offset): (SectionId, i64)) -> Referent {
        (self.object.section_symbol(section), offset)
    }

    pub fn in_code(&self, address: u64) -> Result<(SectionId, i64)> {
        self.places.in_code(address).ok_or_else(|| Problem::damaged("a function lies outside its code"))
    }

    fn home_of(&mut self, symbol: &Symbol) -> Result<(Home, u64)> {
        let value = symbol.value.unwrap_or_default();
        let (section, offset) = match symbol.kind {
            _ if symbol.is_absolute => return Ok((Home::Absolute, value)),
            elf::STT_TLS => self.places.in_thread(self.file, value)?,
            elf::STT_GNU_IFUNC => self.in_code(value)?,
            elf::STT_FUNC | elf::STT_NOTYPE if self.code.starts_instruction(value) => self.in_code(value)?,
            _ => self.places.in_image(value),
        };
        Ok((Home::Section(section), offset as u64))
    }

    /// The file's own definition of a symbol, whether or not another replaces it.
    pub fn own(&mut self, symbol: &Symbol) -> Result<SymbolId> {
        let kind = if matches!(symbol.kind, elf::STT_TLS | elf::STT_GNU_IFUNC) { symbol.kind } else { elf::STT_NOTYPE };
        Ok(match self.home_of(symbol)? {
            (Home::Section(section), offset) => self.local(kind, (section, offset as i64)),
            (home, value) => self.object.add_symbol(model::Symbol {
                binding: elf::STB_LOCAL,
                home,
                value,
                ..model::Symbol::named(b".L")
            }),
        })
    }

    /// What a reference to the dynamic symbol with this index means.
    pub fn bound(&mut self, index: usize) -> Result<SymbolId> {
        let symbol = self.file.symbols.get(index).ok_or_else(|| Problem::damaged("a relocation has no symbol"))?;
        if symbol.value.is_some() && symbol.binding == elf::STB_LOCAL {
            return self.own(symbol);
        }
        // All of a shared C library is there, so a weak reference to it must take the archive's member.
        let is_weak = symbol.binding == elf::STB_WEAK && !self.names.is_bound_to_system(symbol);
        // What a plugin lacks is an error only when it is opened.
        let may_lack = is_weak || (self.names.own.plugin.is_some() && self.names.is_unbound(symbol));
        let binding = if may_lack { elf::STB_WEAK } else { elf::STB_GLOBAL };
        let kind = if symbol.kind == elf::STT_TLS { elf::STT_TLS } else { elf::STT_NOTYPE };
        Ok(self.add_global(model::Symbol {
            binding,
            kind,
            ..model::Symbol::undefined(self.names.of_reference(symbol))
        }))
    }

    /// What an address stands for that the program takes or stores.
    pub fn referent(&mut self, address: u64) -> Result<Referent> {
        let piece = self.code.piece_at(address);
        if let Some(jump) = jump_of_stub(self.file, address).filter(|_| piece.is_none()) {
            return self.contents(jump.destination);
        }
        let is_code = piece
            .is_some_and(|it| self.code.pieces[it].kind != Kind::Stub || self.code.pieces[it].range.start == address);
        let place = if is_code && self.code.starts_instruction(address) {
            self.in_code(address)?
        } else {
            self.places.in_image(address)
        };
        Ok(self.at(place))
    }

    /// The address that the dynamic linker would store at `slot`.
    pub fn contents(&mut self, slot: u64) -> Result<Referent> {
        use elf::{R_X86_64_64, R_X86_64_GLOB_DAT, R_X86_64_IRELATIVE, R_X86_64_JUMP_SLOT, R_X86_64_RELATIVE};
        let relocation =
            self.file.relocations.get(&slot).ok_or_else(|| Problem::damaged("a stub jumps through nothing"))?;
        let Relocation { kind, symbol, addend } = *relocation;
        match kind {
            R_X86_64_JUMP_SLOT => Ok((self.bound(symbol)?, 0)),
            R_X86_64_64 | R_X86_64_GLOB_DAT => {
                let id = match self.file.symbols.get(symbol).and_then(|it| self.names.of_canonical(it)) {
                    Some(name) => self.add_global(model::Symbol::undefined(name)),
                    None => self.bound(symbol)?,
                };
                Ok((id, if kind == R_X86_64_64 { addend } else { 0 }))
            }
            R_X86_64_IRELATIVE => Ok((self.local(elf::STT_GNU_IFUNC, self.in_code(addend as u64)?), 0)),
            // A stub could lead back to its own slot.
            R_X86_64_RELATIVE if !self.leads_to_relative_slot(addend as u64) => self.referent(addend as u64),
            _ => Err(Problem::unsupported(&format!("it has a dynamic relocation of type {kind} at {slot:#x}"))),
        }
    }

    fn leads_to_relative_slot(&self, address: u64) -> bool {
        let relocation = jump_of_stub(self.file, address).and_then(|jump| self.file.relocations.get(&jump.destination));
        relocation.is_some_and(|relocation| relocation.kind == elf::R_X86_64_RELATIVE)
    }

    /// The variable that a thread-local relocation means. One with no symbol is at `offset` in the file's own block.
    pub fn thread_variable(&mut self, symbol: usize, offset: i64) -> Result<SymbolId> {
        if symbol != 0 {
            return self.bound(symbol);
        }
        Ok(self.local(elf::STT_TLS, self.places.in_thread(self.file, offset as u64)?))
    }

    pub fn relocate(&mut self, (section, offset): (SectionId, i64), kind: u32, (symbol, addend): Referent) {
        self.object[section].relocations.push(model::Relocation { offset: offset as u64, kind, symbol, addend });
    }

    /// Adds a read-only section with a field for each referent.
    pub fn add_list(&mut self, name: &str, kind: u32, referents: impl IntoIterator<Item = Referent>) -> SectionId {
        let size = if kind == elf::R_X86_64_64 { 8 } else { 4 };
        let section = self.object.add_section(model::Section::new(name, elf::SHF_ALLOC, size as u64));
        (0..)
            .step_by(size)
            .zip(referents)
            .for_each(|(offset, referent)| self.relocate((section, offset), kind, referent));
        self.object[section].data = vec![0; size * self.object[section].relocations.len()].into();
        section
    }
}
