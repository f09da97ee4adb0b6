//! Adds a JIT's pending definitions to its sandbox, and keeps the record of what is there.

use super::describe::Description;
use super::library::Library;
use super::link::{self, Layout, Role};
use super::memory::Area;
use super::stubs::{self, SLOT_SIZE};
use super::symbol::HostSymbols;
use crate::batch::HANDLER_SECTION;
use crate::part::Part;
use crate::relocation::Entity;
use crate::symbols::Symbols;
use crate::{Error, FunctionInfo, ObjectModule, Result, builtins};
use cranelift_codegen::entity::SecondaryMap;
use cranelift_codegen::ir::LibCall;
use cranelift_module::{DataId, FuncId, FuncOrDataId, Linkage};
use halite_assembler::elf::{Home, Object, Symbol, SymbolId};
use halite_runtime::{Argument, Guest, Ptr, Raw};
use object::elf;
use rustc_hash::FxHashMap;

/// The size of the guest's table of exception handlers, which has 16 bytes for each.
const HANDLER_TABLE_SIZE: usize = 4 << 20;
/// The function with which a library's unwinder learns of more code.
const REGISTER_FRAME: &str = "__register_frame";

/// One compiled definition of a function, in the sandbox.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct FunctionCode {
    /// The function.
    pub id: FuncId,
    /// The address that the offsets of `info` count from. It is the function's own, unless that can be redefined.
    pub start: u64,
    /// Its traps, source locations, stack maps and exception handlers.
    pub info: FunctionInfo,
}

/// A function that has been finalised.
#[derive(Clone, Copy)]
pub struct Entry {
    pub address: u64,
    /// The start of its newest code.
    pub start: u64,
    /// The word that its stub jumps through, if it has one.
    slot: Option<u32>,
}

/// What a JIT has put in its sandbox since that was last reset.
pub struct Contents {
    /// The first place that it used. The pointer is foreign to any other instance, and after a reset.
    anchor: Option<Ptr<u8>>,
    pub functions: SecondaryMap<FuncId, Option<Entry>>,
    /// In order of address.
    pub code: Vec<FunctionCode>,
    /// The address and size of each data object, and of each global symbol of an object.
    pub data: SecondaryMap<DataId, Option<(u64, u64)>>,
    pub globals: FxHashMap<Box<[u8]>, (u64, u64)>,
    /// The host's symbols that have been used.
    pub imports: FxHashMap<String, u64>,
    constants: Area,
    variables: Area,
    /// The records of all exception handlers.
    handlers: Vec<u8>,
    /// Where the guest has a copy of those, if it has asked for one, and how many bytes are there.
    handler_table: Option<(u64, usize)>,
}

impl Contents {
    pub fn new() -> Self {
        Self {
            anchor: None,
            functions: SecondaryMap::new(),
            code: Vec::new(),
            data: SecondaryMap::new(),
            globals: FxHashMap::default(),
            imports: FxHashMap::default(),
            constants: Area::new(false),
            variables: Area::new(true),
            handlers: Vec::new(),
            handler_table: None,
        }
    }

    /// A pointer to `address`. If the JIT put something there, it lasts only as long as that.
    pub fn pointer(&self, address: u64) -> Ptr<u8> {
        let anchored = self.anchor.and_then(|anchor| Some(anchor.at(address.checked_sub(anchor.offset())? as usize)));
        anchored.unwrap_or(Ptr::new(address))
    }

    /// Checks that these are the contents of `guest`.
    pub fn claim(&mut self, guest: &Guest) -> Result<()> {
        const FOREIGN: &str =
            "the JIT's code is in another instance, or was reset away; use `JITModule::reset` or a new JIT";
        let anchor = *self.anchor.get_or_insert_with(|| guest.free_room().ptr());
        Ok(Raw::new(anchor, guest).map(drop).or(Err(halite_runtime::Error::Usage(FOREIGN)))?)
    }
}

/// What an undefined symbol stands for.
#[derive(Clone, Copy)]
enum Meaning {
    Address(u64),
    /// Another symbol of the same addition.
    Symbol(SymbolId),
}

/// All that finalising works with.
pub struct Finalizer<'a> {
    pub module: &'a ObjectModule,
    pub guest: &'a mut Guest,
    pub contents: &'a mut Contents,
    pub host: &'a mut HostSymbols,
    pub library: Option<&'a Library>,
    pub hotswap: bool,
}

/// The pending definitions as one object.
struct Pending<'m> {
    symbols: Symbols<'m>,
    object: Object<'m>,
    /// The global symbols that were defined by objects from elsewhere.
    globals: FxHashMap<Box<[u8]>, SymbolId>,
}

impl Finalizer<'_> {
    /// Adds the module's pending definitions, and the sandboxed `objects`. After an error none of them is defined.
    pub fn run(&mut self, mut objects: Vec<Vec<u8>>) -> Result<()> {
        self.contents.claim(self.guest)?;
        self.add_builtins(&mut objects)?;
        let symbols = Symbols::of_pending(self.module)?;
        let (object, infos) = self.module.sandbox(&symbols)?;
        let mut pending = Pending { symbols, object, globals: FxHashMap::default() };
        objects.iter().try_for_each(|bytes| self.merge(bytes, &mut pending))?;
        let meanings = self.resolve(&pending)?;

        let symbol_of = |id| pending.symbols.id(Entity::Function(id));
        let is_new = |id: &FuncId| self.hotswap && self.contents.functions[*id].is_none();
        let new = Vec::from_iter(infos.iter().map(|&(id, _)| id).filter(is_new).map(symbol_of));
        let stubs = (!new.is_empty()).then(|| stubs::add(&mut pending.object, &new)).transpose()?;
        let mut layout = self.place(&mut pending.object)?;
        let object = &pending.object;

        let mut addresses = Vec::from_iter(object.each_symbol().map(|(id, _)| layout.address(object, id)));
        let mut stubs = stubs.iter().flat_map(|(stubs, slots)| {
            stubs.iter().zip((layout.section_address(*slots) as u32..).step_by(SLOT_SIZE as usize))
        });
        let mut entries = Vec::new();
        for &(id, _) in infos.iter() {
            let start = addresses[symbol_of(id).0 as usize];
            let entry = self.contents.functions[id].map(|old| Entry { start, ..old }).unwrap_or_else(|| {
                let stub = stubs.next().map(|(&stub, slot)| (layout.address(object, stub), slot));
                Entry { address: stub.map_or(start, |stub| stub.0), start, slot: stub.map(|stub| stub.1) }
            });
            addresses[symbol_of(id).0 as usize] = entry.address;
            entries.push(entry);
        }
        for (symbol, meaning) in meanings {
            addresses[symbol.0 as usize] = match meaning {
                Meaning::Address(address) => address,
                Meaning::Symbol(other) => addresses[other.0 as usize],
            };
        }
        layout.relocate(object, &addresses)?;
        self.install(object, layout)?;

        let place_of = |symbol: SymbolId| (addresses[symbol.0 as usize], object[symbol].size);
        self.contents.globals.extend(pending.globals.into_iter().map(|(name, symbol)| (name, place_of(symbol))));
        for &id in self.module.data.keys() {
            self.contents.data[id] = Some(place_of(pending.symbols.id(Entity::Data(id))));
        }
        self.enter(infos.into_iter().zip(entries))
    }

    /// Adds to `objects` each libcall that is used, and that neither the host nor the library has.
    fn add_builtins(&mut self, objects: &mut Vec<Vec<u8>>) -> Result<()> {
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
    fn merge<'m>(&self, bytes: &'m [u8], pending: &mut Pending<'m>) -> Result<()> {
        let mut object = halite_rewriter::read(bytes, &halite_rewriter::Options::default())?;
        let first = pending.object.symbols.len() as u32;
        let is_global = |symbol: &Symbol| !symbol.is_local() && !matches!(symbol.home, Home::Undefined | Home::Removed);
        for (symbol, id) in object.symbols.iter_mut().zip(first..) {
            let name = String::from_utf8_lossy(&symbol.name);
            if symbol.kind == elf::STT_GNU_IFUNC {
                return Err(Error::definition(&name, "is an indirect function, which a JIT cannot add"));
            } else if !is_global(symbol) {
                continue;
            } else if self.defined(&name, &pending.symbols, &pending.globals).is_none() {
                pending.globals.insert(symbol.name[..].into(), SymbolId(id));
            } else if symbol.binding == elf::STB_GLOBAL && symbol.home != Home::Common {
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

    /// The meaning of each undefined symbol that is used.
    fn resolve(&mut self, pending: &Pending) -> Result<Vec<(SymbolId, Meaning)>> {
        let object = &pending.object;
        let relocations = object.sections.iter().flat_map(|section| &section.relocations);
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
                    None => self.import(&name)?.map(Meaning::Address),
                    own => own,
                },
            };
            let absent = (object[id].binding == elf::STB_WEAK).then_some(Meaning::Address(0));
            meanings.push((id, meaning.or(absent).ok_or_else(|| undefined(&name))?));
        }
        Ok(meanings)
    }

    /// The address of something that is not pending.
    pub fn address(&mut self, entity: Entity) -> Result<Option<u64>> {
        let Some(Meaning::Address(address)) = self.entity(entity, &FxHashMap::default())? else { return Ok(None) };
        Ok(Some(address))
    }

    fn entity(&mut self, entity: Entity, globals: &FxHashMap<Box<[u8]>, SymbolId>) -> Result<Option<Meaning>> {
        let declarations = &self.module.declarations;
        let (name, linkage) = match entity {
            _ if let Some(address) = self.finalized(entity) => return Ok(Some(Meaning::Address(address))),
            Entity::Function(id) => {
                (&declarations.get_function_decl(id).name, declarations.get_function_decl(id).linkage)
            }
            Entity::Data(id) => (&declarations.get_data_decl(id).name, declarations.get_data_decl(id).linkage),
            Entity::LibCall(libcall) => {
                let builtin = self.global(&builtin_name(libcall), globals);
                return Ok(builtin.or(self.libcall(libcall)?.map(Meaning::Address)));
            }
            Entity::Place(..) | Entity::GlobalOffsetTable => return Ok(None),
        };
        let Some(name) = name else { return Ok(None) };
        match self.global(name, globals) {
            // A name that the front end means to define never finds the library's.
            None if matches!(linkage, Linkage::Import | Linkage::Preemptible) => {
                Ok(self.import(name)?.map(Meaning::Address))
            }
            found => Ok(found),
        }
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
        let own = self.module.declarations.get_name(name).and_then(|id| {
            let (entity, is_pending) = match id {
                FuncOrDataId::Func(id) => (Entity::Function(id), self.module.is_defined(id)),
                FuncOrDataId::Data(id) => (Entity::Data(id), self.module.data.contains_key(&id)),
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
        let module = self.guest.module();
        let slot = || module.imports().position(|import| import == name);
        if let Some(&address) = self.contents.imports.get(name) {
            return Ok(Some(address));
        } else if let Some(slot) = slot() {
            // The host's function has one address, in the library and in added code.
            return Ok(Some(module.target().slot_address(slot as u32).into()));
        } else if let Some(symbol) = self.host.get(name) {
            let address = symbol.locate(self.guest)?;
            self.contents.imports.insert(name.to_owned(), address);
            return Ok(Some(address));
        }
        let found = module.export(name).ok().or_else(|| self.library?.variable(name));
        let bound = [("__start_", 0), ("__stop_", HANDLER_TABLE_SIZE as u64)];
        match bound.into_iter().find(|(prefix, _)| name.strip_prefix(prefix) == Some(HANDLER_SECTION)) {
            Some((_, offset)) => Ok(Some(self.handler_table()? + offset)),
            None => Ok(found),
        }
    }

    fn handler_table(&mut self) -> Result<u64> {
        let (address, filled) = match self.contents.handler_table {
            Some(table) => table,
            None => (self.guest.map_data(HANDLER_TABLE_SIZE, false)?.ptr().offset(), 0),
        };
        self.contents.handler_table = Some((address, filled));
        Ok(address)
    }

    /// Lays `object` out, and finds memory for what the guest needs of it.
    fn place(&mut self, object: &mut Object) -> Result<Layout> {
        let room = self.guest.free_room();
        let mut layout = Layout::new(object, room.ptr().offset())?;
        let handlers = self.contents.handlers.len() + layout.output(&Role::Handlers).map_or(0, |it| it.size as usize);
        if layout.outputs[0].size > room.len() as u64 {
            return Err(halite_runtime::Error::Limit("added code (see `Config::room_for_code`)").into());
        } else if self.contents.handler_table.is_some() && handlers > HANDLER_TABLE_SIZE {
            return Err(halite_runtime::Error::Limit("exception handlers in `halite_handlers`").into());
        }
        for output in &mut layout.outputs {
            if let Some(area) = area_for(&output.role, self.contents, self.guest) {
                output.address = area.allocate(self.guest, output.size, output.align)?;
            }
        }
        Ok(layout)
    }

    /// Puts the relocated outputs in the sandbox.
    fn install(&mut self, object: &Object, mut layout: Layout) -> Result<()> {
        for output in &layout.outputs {
            match area_for(&output.role, self.contents, self.guest) {
                Some(area) if output.role == Role::Zeros => area.zero(self.guest, output.address, output.size)?,
                Some(area) => area.write(self.guest, output.address, &output.bytes)?,
                None => {}
            }
        }
        let (start, code) = (Ptr::new(layout.outputs[0].address), std::mem::take(&mut layout.outputs[0].bytes));
        let handlers = layout.output(&Role::Handlers).map(|output| output.bytes.clone());
        let frames = layout.output(&Role::Frames).map(|output| output.address).filter(|&address| address != 0);
        let description = Description::new(object, layout);
        self.guest.add_code(start, &code).map_err(|error| explain(error, &description))?;
        if !code.is_empty() {
            self.guest.describe_code(start.slice(code.len()), move || description.file())?;
        }
        self.contents.handlers.extend(handlers.unwrap_or_default());
        if let Some((table, filled)) = &mut self.contents.handler_table {
            self.guest.write_constants(Ptr::new(*table).at(*filled), &self.contents.handlers[*filled..])?;
            *filled = self.contents.handlers.len();
        }
        if let Some(frames) = frames {
            let register = self.guest.module().export(REGISTER_FRAME)?;
            self.guest.call_raw(register, [Argument::Integer(frames)])?;
        }
        Ok(())
    }

    /// Records the functions that have been added. One that was there already goes to its new code from now on.
    fn enter(&mut self, functions: impl Iterator<Item = ((FuncId, FunctionInfo), Entry)>) -> Result<()> {
        let (first, mut redirected) = (self.contents.code.len(), Ok(()));
        for ((id, info), entry) in functions {
            self.contents.code.push(FunctionCode { id, start: entry.start, info });
            if let (Some(_), Some(slot)) = (self.contents.functions[id].replace(entry), entry.slot) {
                redirected =
                    redirected.and(self.guest.write_constants(Ptr::new(slot.into()), &entry.start.to_le_bytes()));
            }
        }
        self.contents.code[first..].sort_unstable_by_key(|code| code.start);
        Ok(redirected?)
    }
}

/// The memory for an output, unless it is code or only the host needs it.
fn area_for<'c>(role: &Role, contents: &'c mut Contents, guest: &Guest) -> Option<&'c mut Area> {
    match role {
        Role::Constants | Role::Originals | Role::Translations => Some(&mut contents.constants),
        Role::Data | Role::Zeros => Some(&mut contents.variables),
        Role::Frames if guest.module().export(REGISTER_FRAME).is_ok() => Some(&mut contents.variables),
        Role::Code | Role::Frames | Role::Handlers | Role::Traps | Role::Debug(_) => None,
    }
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

/// Names the function that the verifier has rejected.
fn explain(error: halite_runtime::Error, description: &Description) -> Error {
    if let halite_runtime::Error::Rejected(rejection) = &error
        && let Some(name) = description.function(rejection.violations()[0].address)
    {
        return Error::definition(&String::from_utf8_lossy(name), format!("is rejected by the verifier: {rejection}"));
    }
    error.into()
}
