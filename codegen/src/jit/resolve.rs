//! Finds what the names in a JIT's pending definitions mean.
//!
//! A name is first the front end's own or an added object's. An import may then be the host's, and last the library's.

use super::contents::Contents;
use super::handlers::TABLE_SIZE;
use super::library::Library;
use super::link;
use super::symbol::HostSymbols;
use crate::batch::HANDLER_SECTION;
use crate::part::Part;
use crate::raw::{KEEPS_ACROSS, USES_ADDRESS};
use crate::relocation::Entity;
use crate::symbols::Symbols;
use crate::{Error, ObjectModule, Result, builtins};
use cranelift_codegen::ir::LibCall;
use cranelift_module::{FuncOrDataId, Linkage};
use halite_assembler::USE_SECTION;
use halite_assembler::elf::{Home, Object, Symbol, SymbolId};
use halite_runtime::Guest;
use object::elf;
use rustc_hash::FxHashMap;

/// What an undefined symbol stands for.
#[derive(Clone, Copy)]
pub enum Meaning {
    Address(u64),
    /// Another symbol of the same addition.
    Symbol(SymbolId),
}

/// All that a JIT's names can stand for.
pub struct Resolver<'a> {
    pub module: &'a ObjectModule,
    pub guest: &'a mut Guest,
    pub contents: &'a mut Contents,
    pub host: &'a mut HostSymbols,
    pub library: Option<&'a Library>,
}

/// The pending definitions as one object.
pub struct Pending<'m> {
    pub symbols: Symbols<'m>,
    pub object: Object<'m>,
    /// The global symbols that were defined by objects from elsewhere.
    pub globals: FxHashMap<Box<[u8]>, SymbolId>,
}

impl<'a> Resolver<'a> {
    /// Adds to `objects` each libcall that is used, and that neither the host nor the library has.
    pub fn add_builtins(&mut self, objects: &mut Vec<Vec<u8>>) -> Result<()> {
        let mut added = Vec::new();
        for relocation in self.module.relocations() {
            if let Entity::LibCall(libcall) = relocation.referent
                && !added.contains(&libcall)
                && self.libcall(libcall)?.is_none()
            {
                added.push(libcall);
                objects.extend(builtins::object(libcall, &builtin_name(libcall))?);
            }
        }
        Ok(())
    }

    /// Makes the object in `bytes` part of the `pending` one.
    pub fn merge<'m>(&self, bytes: &'m [u8], pending: &mut Pending<'m>) -> Result<()> {
        let mut object = halite_rewriter::read(bytes, &halite_rewriter::Options::default())?;
        self.check_notes(&object)?;
        let first = pending.object.symbols.len() as u32;
        let is_global = |symbol: &Symbol| !symbol.is_local() && !matches!(symbol.home, Home::Undefined | Home::Removed);
        let is_strong = |symbol: &Symbol| symbol.binding == elf::STB_GLOBAL && symbol.home != Home::Common;
        for (symbol, id) in object.symbols.iter_mut().zip(first..) {
            let name = String::from_utf8_lossy(&symbol.name);
            if symbol.kind == elf::STT_GNU_IFUNC {
                return Err(Error::definition(&name, "is an indirect function, which a JIT cannot add"));
            } else if !is_global(symbol) {
                continue;
            } else if self.defined(&name, &pending.symbols, &pending.globals).is_none() {
                pending.globals.insert(symbol.name[..].into(), SymbolId(id));
            } else if is_strong(symbol)
                && let Some(earlier) = pending.globals.get_mut(&symbol.name[..])
                && let Some(weak) = pending.object.symbols.get_mut(earlier.0 as usize).filter(|it| !is_strong(it))
            {
                (weak.home, *earlier) = (Home::Undefined, SymbolId(id));
            } else if is_strong(symbol) {
                return Err(Error::definition(&name, "is defined twice; rename one"));
            } else {
                symbol.home = Home::Undefined;
            }
        }
        let mut whole = Part::of(std::mem::take(&mut pending.object));
        Part::of(object).merge_into(&mut whole);
        pending.object = whole.object;
        Ok(())
    }

    /// Refuses an object that the rewriter has found to need more of other code than its address.
    fn check_notes(&self, object: &Object) -> Result<()> {
        let notes = object.sections.iter().filter(|section| *section.name == *USE_SECTION.as_bytes());
        let notes = notes.flat_map(|section| &section.relocations);
        for note in notes.filter(|note| object[note.symbol].home == Home::Undefined) {
            let name = String::from_utf8_lossy(&object[note.symbol].name);
            let is_declared_code = matches!(self.named(&name), Some(Entity::Function(_)));
            let room = self.guest.free_room().ptr().offset();
            let is_added_code = self.contents.globals.get(name.as_bytes()).is_some_and(|&(address, _)| address < room);
            let problem = match note.addend {
                USES_ADDRESS if is_declared_code || is_added_code || self.guest.module().export(&name).is_ok() => {
                    "is code that an object reads or adds to"
                }
                KEEPS_ACROSS => "is expected to keep %r11 or the flags",
                _ => continue,
            };
            let remedy = "link that object into the JIT's library instead";
            return Err(Error::definition(&name, format!("{problem}; {remedy}")));
        }
        Ok(())
    }

    /// The meaning of each undefined symbol that is used.
    pub fn resolve(&mut self, pending: &Pending) -> Result<Vec<(SymbolId, Meaning)>> {
        let object = &pending.object;
        let relocations = object.sections.iter().flat_map(|section| &section.relocations);
        let relocations = relocations.filter(|relocation| relocation.kind != elf::R_X86_64_NONE);
        let mut used = Vec::from_iter(relocations.map(|it| it.symbol).filter(|&id| object[id].home == Home::Undefined));
        used.sort_unstable();
        used.dedup();
        let mut meanings = Vec::with_capacity(used.len());
        for id in used {
            let name = String::from_utf8_lossy(&object[id].name);
            let meaning = match pending.symbols.entity(id) {
                Some(entity) => self.entity(entity, &pending.globals)?,
                None if link::defines(&name) => continue,
                None => match self.defined(&name, &pending.symbols, &pending.globals) {
                    None if self.is_promised(&name) => None,
                    None => self.import(&name)?.map(Meaning::Address),
                    own => own,
                },
            };
            let absent = (object[id].binding == elf::STB_WEAK).then_some(Meaning::Address(0));
            meanings.push((id, meaning.or(absent).ok_or_else(|| undefined(&name))?));
        }
        Ok(meanings)
    }

    /// The address that finalised code would find for something that is not pending.
    pub fn address(&mut self, entity: Entity) -> Result<u64> {
        let name = match entity {
            Entity::Function(id) => self.module.declarations.get_function_decl(id).linkage_name(id),
            Entity::Data(id) => self.module.declarations.get_data_decl(id).linkage_name(id),
            Entity::LibCall(libcall) => (self.module.settings.libcall_names)(libcall).into(),
            Entity::Place(..) | Entity::GlobalOffsetTable => {
                return Err(Error::Text("only functions, data objects and libcalls have addresses to get".to_owned()));
            }
        };
        match self.entity(entity, &FxHashMap::default())? {
            Some(Meaning::Address(address)) => Ok(address),
            _ if matches!(self.declared(entity), Some((_, Linkage::Preemptible))) => Ok(0),
            _ => Err(undefined(&name)),
        }
    }

    fn entity(&mut self, entity: Entity, globals: &FxHashMap<Box<[u8]>, SymbolId>) -> Result<Option<Meaning>> {
        if let Some(address) = self.finalized(entity) {
            return Ok(Some(Meaning::Address(address)));
        } else if let Entity::LibCall(libcall) = entity {
            let builtin = self.global(&builtin_name(libcall), globals);
            return Ok(builtin.or(self.libcall(libcall)?.map(Meaning::Address)));
        }
        let Some((name, linkage)) = self.declared(entity) else { return Ok(None) };
        match self.global(name, globals) {
            None if !is_promise(linkage) => Ok(self.import(name)?.map(Meaning::Address)),
            found => Ok(found),
        }
    }

    /// The name and linkage of a function or data object that has a name.
    fn declared(&self, entity: Entity) -> Option<(&'a str, Linkage)> {
        let declarations = &self.module.declarations;
        let (name, linkage) = match entity {
            Entity::Function(id) => {
                (&declarations.get_function_decl(id).name, declarations.get_function_decl(id).linkage)
            }
            Entity::Data(id) => (&declarations.get_data_decl(id).name, declarations.get_data_decl(id).linkage),
            _ => return None,
        };
        Some((name.as_deref()?, linkage))
    }

    /// The function or data object that the front end has declared under `name`.
    fn named(&self, name: &str) -> Option<Entity> {
        self.module.declarations.get_name(name).map(|id| match id {
            FuncOrDataId::Func(id) => Entity::Function(id),
            FuncOrDataId::Data(id) => Entity::Data(id),
        })
    }

    fn is_promised(&self, name: &str) -> bool {
        self.named(name).and_then(|entity| self.declared(entity)).is_some_and(|(_, linkage)| is_promise(linkage))
    }

    fn finalized(&self, entity: Entity) -> Option<u64> {
        match entity {
            Entity::Function(id) => self.contents.functions[id].map(|entry| entry.address),
            Entity::Data(id) => self.contents.data[id].map(|(address, _)| address),
            _ => None,
        }
    }

    /// A global symbol of an object: an earlier one, or one of the pending `globals`.
    fn global(&self, name: &str, globals: &FxHashMap<Box<[u8]>, SymbolId>) -> Option<Meaning> {
        let earlier = self.contents.globals.get(name.as_bytes()).map(|&(address, _)| Meaning::Address(address));
        earlier.or_else(|| globals.get(name.as_bytes()).copied().map(Meaning::Symbol))
    }

    /// What the front end or an object has defined under `name`.
    fn defined(&self, name: &str, symbols: &Symbols, globals: &FxHashMap<Box<[u8]>, SymbolId>) -> Option<Meaning> {
        let own = self.named(name).and_then(|entity| {
            let is_pending = match entity {
                Entity::Data(id) => self.module.data.contains_key(&id),
                _ => matches!(entity, Entity::Function(id) if self.module.is_defined(id)),
            };
            let pending = || is_pending.then(|| Meaning::Symbol(symbols.id(entity)));
            self.finalized(entity).map(Meaning::Address).or_else(pending)
        });
        own.or_else(|| self.global(name, globals))
    }

    fn libcall(&mut self, libcall: LibCall) -> Result<Option<u64>> {
        match self.contents.globals.get(builtin_name(libcall).as_bytes()) {
            Some(&(address, _)) => Ok(Some(address)),
            None => self.import(&(self.module.settings.libcall_names)(libcall)),
        }
    }

    /// What the host offers under `name`, or else the library.
    fn import(&mut self, name: &str) -> Result<Option<u64>> {
        if let Some(&address) = self.contents.imports.get(name) {
            return Ok(Some(address));
        } else if let Some(symbol) = self.host.get(name)? {
            let (address, keep) = symbol.locate(self.guest)?;
            self.contents.new_imports.push((name.to_owned(), keep));
            self.contents.imports.insert(name.to_owned(), address);
            return Ok(Some(address));
        }
        let found = self.guest.module().export(name).ok().or_else(|| self.library?.variable(name));
        let bound = [("__start_", 0), ("__stop_", TABLE_SIZE as u64)];
        match bound.into_iter().find(|(prefix, _)| name.strip_prefix(prefix) == Some(HANDLER_SECTION)) {
            Some((_, offset)) => Ok(Some(self.contents.handlers.table(self.guest)? + offset)),
            None => Ok(found),
        }
    }
}

/// Whether the front end means to define a name with this `linkage`. Such a name never finds the host's or the library's.
fn is_promise(linkage: Linkage) -> bool {
    !matches!(linkage, Linkage::Import | Linkage::Preemptible)
}

/// A name that no front end has.
fn builtin_name(libcall: LibCall) -> String {
    format!("__halite_{libcall}")
}

pub fn undefined(name: &str) -> Error {
    Error::definition(
        name,
        "is used, but not defined; define it, or import it from a `JITBuilder::symbol` or a library",
    )
}
