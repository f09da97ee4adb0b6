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
pub struct Symbols<'a> {
    /// The functions by id, then the data objects by id, then the others.
    pub list: Vec<Symbol<'a>>,
    first_data: u32,
    others: FxHashMap<Entity, SymbolId>,
    /// The offsets in each function that have a symbol.
    places: FxHashMap<FuncId, Vec<u32>>,
}

impl<'a> Symbols<'a> {
    /// With `exports_all`, every defined function is visible to the host.
    pub fn new(module: &'a ObjectModule, exports_all: bool) -> Result<Self> {
        let declared = Declared::of(&module.declarations);
        let mut list = Vec::with_capacity((declared.functions + declared.data) as usize + 1);
        for (id, declaration) in module.declarations.get_functions() {
            let is_defined = module.is_defined(id);
            let linkage = if exports_all && is_defined { Linkage::Export } else { declaration.linkage };
            let kind = if is_defined { elf::STT_FUNC } else { elf::STT_NOTYPE };
            list.push(symbol(declaration.linkage_name(id), linkage, kind));
        }
        for (id, declaration) in module.declarations.get_data_objects() {
            let kind = if declaration.tls { elf::STT_TLS } else { elf::STT_NOTYPE };
            list.push(symbol(declaration.linkage_name(id), declaration.linkage, kind));
        }
        let mut symbols =
            Self { list, first_data: declared.functions, others: FxHashMap::default(), places: FxHashMap::default() };
        for relocation in module.relocations() {
            symbols.add(module, relocation.referent)?;
        }
        Ok(symbols)
    }

    fn add(&mut self, module: &'a ObjectModule, entity: Entity) -> Result<()> {
        let import = |name: String| symbol(name.into(), Linkage::Import, elf::STT_NOTYPE);
        let new = match entity {
            Entity::Function(id) => return self.check_definition(entity, module.is_defined(id)),
            Entity::Data(id) => return self.check_definition(entity, module.data.contains_key(&id)),
            _ if self.others.contains_key(&entity) => return Ok(()),
            Entity::GlobalOffsetTable => import("_GLOBAL_OFFSET_TABLE_".to_owned()),
            // The rewriter replaces this call, and knows it by its usual name.
            Entity::LibCall(LibCall::ElfTlsGetAddr) => import("__tls_get_addr".to_owned()),
            Entity::LibCall(libcall) => {
                let name = (module.settings.libcall_names)(libcall);
                match module.declarations.get_name(&name) {
                    Some(FuncOrDataId::Func(id)) => {
                        self.others.insert(entity, self.id(Entity::Function(id)));
                        return self.add(module, Entity::Function(id));
                    }
                    Some(FuncOrDataId::Data(_)) => return Err(Error::definition(&name, "is a libcall; rename it")),
                    None => import(name),
                }
            }
            Entity::Place(id, offset) => {
                let name = module.declarations.get_function_decl(id).linkage_name(id);
                if !module.is_defined(id) {
                    return Err(Error::definition(&name, "is not defined here, so nothing can point inside it"));
                }
                self.places.entry(id).or_default().push(offset);
                symbol(format!(".L{name}+{offset}").into(), Linkage::Local, elf::STT_NOTYPE)
            }
        };
        self.others.insert(entity, SymbolId(self.list.len() as u32));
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
        match entity {
            Entity::Function(id) => SymbolId(id.as_u32()),
            Entity::Data(id) => SymbolId(self.first_data + id.as_u32()),
            _ => self.others[&entity],
        }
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
