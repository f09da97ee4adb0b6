//! The module's symbols: one for each function and data object, and for whatever else a relocation names.

use crate::relocation::{Declared, Entity, Relocation};
use crate::{Error, ObjectModule, Result};
use cranelift_codegen::ir::LibCall;
use cranelift_module::{FuncId, FuncOrDataId, Linkage};
use halite_assembler::elf::{Home, Symbol, SymbolId};
use object::elf;
use rustc_hash::FxHashMap;
use std::borrow::Cow;

/// The module's symbols, none of which has a home yet.
#[derive(Default)]
pub struct Symbols<'a> {
    /// In a whole module: the functions by id, then the data objects by id, then the others.
    pub list: Vec<Symbol<'a>>,
    /// Where the data objects start. There is none if the symbols are only those of a JIT's pending definitions.
    first_data: Option<u32>,
    /// What each of those others stands for, in order, and the reverse.
    entities: Vec<Entity>,
    others: FxHashMap<Entity, SymbolId>,
    /// The offsets in each function that have a symbol.
    places: FxHashMap<FuncId, Vec<u32>>,
}

impl<'a> Symbols<'a> {
    /// Those of a whole module.
    pub fn new(module: &'a ObjectModule) -> Result<Self> {
        let (declarations, declared) = (&module.declarations, Declared::of(&module.declarations));
        let mut list = Vec::with_capacity((declared.functions + declared.data) as usize + 1);
        list.extend(declarations.get_functions().map(|(id, _)| declared_symbol(module, Entity::Function(id))));
        list.extend(declarations.get_data_objects().map(|(id, _)| declared_symbol(module, Entity::Data(id))));
        let mut symbols = Self { list, first_data: Some(declared.functions), ..Self::default() };
        for relocation in module.relocations() {
            symbols.add_to_whole(module, relocation.referent)?;
        }
        Ok(symbols)
    }

    /// Those that a JIT's pending definitions define or use. This takes no longer for all that came before.
    pub fn of_pending(module: &'a ObjectModule) -> Result<Self> {
        let mut symbols = Self::default();
        let functions = module.functions.iter().map(|&(id, _)| Entity::Function(id));
        for entity in functions.chain(module.data.keys().map(|&id| Entity::Data(id))) {
            symbols.add(module, entity, true)?;
        }
        let defined = symbols.list.len();
        for relocation in module.relocations() {
            let is_pending = |symbols: &Self, id| {
                symbols.others.get(&Entity::Function(id)).is_some_and(|symbol| (symbol.0 as usize) < defined)
            };
            let holds_place = matches!(relocation.referent, Entity::Place(id, _) if is_pending(&symbols, id));
            symbols.add(module, relocation.referent, holds_place)?;
        }
        Ok(symbols)
    }

    fn add_to_whole(&mut self, module: &'a ObjectModule, entity: Entity) -> Result<()> {
        match entity {
            Entity::Function(id) => self.check_definition(entity, module.is_defined(id)),
            Entity::Data(id) => self.check_definition(entity, module.data.contains_key(&id)),
            Entity::LibCall(libcall) if libcall != LibCall::ElfTlsGetAddr && !self.others.contains_key(&entity) => {
                let name = (module.settings.libcall_names)(libcall);
                match module.declarations.get_name(&name) {
                    Some(FuncOrDataId::Func(id)) => {
                        self.others.insert(entity, self.id(Entity::Function(id)));
                        self.add_to_whole(module, Entity::Function(id))
                    }
                    Some(FuncOrDataId::Data(_)) => Err(Error::definition(&name, "is a libcall; rename it")),
                    None => self.add(module, entity, false),
                }
            }
            _ => self.add(module, entity, matches!(entity, Entity::Place(id, _) if module.is_defined(id))),
        }
    }

    /// Gives `entity` a symbol, unless it has one. A place needs a function that `is_here`.
    fn add(&mut self, module: &'a ObjectModule, entity: Entity, is_here: bool) -> Result<()> {
        let import = |name: String| symbol(name.into(), Linkage::Import, elf::STT_NOTYPE);
        let new = match entity {
            _ if self.others.contains_key(&entity) => return Ok(()),
            Entity::Function(_) | Entity::Data(_) => declared_symbol(module, entity),
            Entity::GlobalOffsetTable => import("_GLOBAL_OFFSET_TABLE_".to_owned()),
            // The rewriter replaces this call, and knows it by its usual name.
            Entity::LibCall(LibCall::ElfTlsGetAddr) => import("__tls_get_addr".to_owned()),
            Entity::LibCall(libcall) => import((module.settings.libcall_names)(libcall)),
            Entity::Place(id, offset) => {
                let name = module.declarations.get_function_decl(id).linkage_name(id);
                if !is_here {
                    return Err(Error::definition(&name, "is not defined here, so nothing can point inside it"));
                }
                self.places.entry(id).or_default().push(offset);
                symbol(format!(".L{name}+{offset}").into(), Linkage::Local, elf::STT_NOTYPE)
            }
        };
        self.others.insert(entity, SymbolId(self.list.len() as u32));
        self.entities.push(entity);
        self.list.push(new);
        Ok(())
    }

    fn check_definition(&self, entity: Entity, is_defined: bool) -> Result<()> {
        let symbol = &self.list[self.id(entity).0 as usize];
        if symbol.is_local() && !is_defined {
            let name = String::from_utf8_lossy(&symbol.name);
            return Err(Error::definition(&name, "is local and used, but not defined; define it or import it"));
        }
        Ok(())
    }

    /// The offsets in a function that have symbols.
    pub fn places_in(&self, id: FuncId) -> &[u32] {
        self.places.get(&id).map_or(&[], Vec::as_slice)
    }

    /// The symbol of a function, a data object, or the target of a relocation.
    pub fn id(&self, entity: Entity) -> SymbolId {
        match (entity, self.first_data) {
            (Entity::Function(id), Some(_)) => SymbolId(id.as_u32()),
            (Entity::Data(id), Some(first)) => SymbolId(first + id.as_u32()),
            _ => self.others[&entity],
        }
    }

    /// What a symbol of a JIT's pending definitions stands for, if it is one of these.
    pub fn entity(&self, id: SymbolId) -> Option<Entity> {
        self.entities.get(id.0 as usize).copied()
    }
}

/// The symbol of a function or data object.
fn declared_symbol(module: &ObjectModule, entity: Entity) -> Symbol<'_> {
    match entity {
        Entity::Function(id) => {
            let declaration = module.declarations.get_function_decl(id);
            let kind = if module.is_defined(id) { elf::STT_FUNC } else { elf::STT_NOTYPE };
            symbol(declaration.linkage_name(id), declaration.linkage, kind)
        }
        Entity::Data(id) => {
            let declaration = module.declarations.get_data_decl(id);
            let kind = if declaration.tls { elf::STT_TLS } else { elf::STT_NOTYPE };
            symbol(declaration.linkage_name(id), declaration.linkage, kind)
        }
        _ => unreachable!("nothing else is declared"),
    }
}

fn symbol(name: Cow<'_, str>, linkage: Linkage, kind: u8) -> Symbol<'_> {
    let (binding, other) = match linkage {
        Linkage::Local => (elf::STB_LOCAL, elf::STV_DEFAULT),
        Linkage::Hidden => (elf::STB_GLOBAL, elf::STV_HIDDEN),
        Linkage::Preemptible => (elf::STB_WEAK, elf::STV_DEFAULT),
        Linkage::Import | Linkage::Export => (elf::STB_GLOBAL, elf::STV_DEFAULT),
    };
    let name = match name {
        Cow::Borrowed(name) => Cow::Borrowed(name.as_bytes()),
        Cow::Owned(name) => Cow::Owned(name.into_bytes()),
    };
    Symbol { name, binding, kind, other, home: Home::Undefined, value: 0, size: 0 }
}

impl ObjectModule {
    /// Whether it is a function that the module declares but leaves to others.
    pub(crate) fn is_import(&self, entity: Entity) -> bool {
        matches!(entity, Entity::Function(id) if !self.is_defined(id))
    }

    /// The relocations of all functions and data.
    pub(crate) fn relocations(&self) -> impl Iterator<Item = &Relocation> {
        let in_code = self.functions.iter().flat_map(|(_, function)| &function.relocations);
        in_code.chain(self.data.values().flat_map(|data| &data.relocations))
    }
}
