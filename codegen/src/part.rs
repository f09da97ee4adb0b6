//! A piece of a module that is sandboxed on its own, and then merged with the others.

use crate::FunctionInfo;
use crate::relocation::Entity;
use crate::symbols::Symbols;
use cranelift_module::FuncId;
use halite_assembler::Target;
use halite_assembler::elf::{Home, NOTE_SECTION, Object, SectionId, Symbol, SymbolId};
use object::elf;
use rustc_hash::FxHashMap;

/// Room for the sections of a part, and for the symbols that sandboxing adds to it.
const USUAL_ADDITIONS: usize = 6;

/// Some sandboxed functions.
pub struct Part<'m> {
    pub object: Object<'m>,
    /// For each symbol of the module that the part has copied, its id in `object`.
    pub symbols: FxHashMap<SymbolId, SymbolId>,
    pub infos: Vec<(FuncId, FunctionInfo)>,
}

/// A part's copies of the module's symbols.
pub struct Names<'a, 'm> {
    pub symbols: &'a Symbols<'m>,
    /// The part starts with all of them, under their own ids. Otherwise each is copied on first use.
    has_all: bool,
    ids: FxHashMap<SymbolId, SymbolId>,
}

impl<'a, 'm> Names<'a, 'm> {
    /// For the part that the others are merged into.
    pub fn all(symbols: &'a Symbols<'m>) -> Self {
        Self { has_all: true, ..Self::on_demand(symbols) }
    }

    pub fn on_demand(symbols: &'a Symbols<'m>) -> Self {
        Self { symbols, has_all: false, ids: FxHashMap::default() }
    }

    /// The object that the part starts as.
    pub fn empty_object(&self, target: Target) -> Object<'m> {
        let own = if self.has_all { &self.symbols.list[..] } else { &[] };
        let mut symbols = Vec::with_capacity(own.len() + USUAL_ADDITIONS);
        symbols.extend_from_slice(own);
        Object { target, symbols, sections: Vec::with_capacity(USUAL_ADDITIONS), groups: Vec::new() }
    }

    /// The copy in `object`. One made on demand is undefined at first, and not local: other parts may refer to it.
    pub fn symbol(&mut self, object: &mut Object<'m>, entity: Entity) -> SymbolId {
        let id = self.symbols.id(entity);
        if self.has_all {
            return id;
        }
        *self.ids.entry(id).or_insert_with(|| {
            let symbol = self.symbols.list[id.0 as usize].clone();
            let binding = if symbol.is_local() { elf::STB_GLOBAL } else { symbol.binding };
            object.add_symbol(Symbol { binding, ..symbol })
        })
    }

    pub fn into_ids(self) -> FxHashMap<SymbolId, SymbolId> {
        self.ids
    }
}

impl<'m> Part<'m> {
    /// An object that shares no symbol with the module.
    pub fn of(object: Object<'m>) -> Self {
        Self { object, symbols: FxHashMap::default(), infos: Vec::new() }
    }

    /// Moves the part into `whole`, which has all the module's symbols.
    pub fn merge_into(self, whole: &mut Self) {
        whole.infos.extend(self.infos);
        let whole = &mut whole.object;
        let first_section = whole.sections.len() as u32;
        whole.symbols.reserve(self.object.symbols.len());
        let mut known = vec![None; self.object.symbols.len()];
        for (id, own) in self.symbols {
            known[own.0 as usize] = Some(id);
        }
        let move_symbol = |(mut symbol, id): (Symbol<'m>, Option<SymbolId>)| {
            if let Home::Section(section) = &mut symbol.home {
                *section = SectionId(first_section + section.0);
            }
            let Some(id) = id else { return whole.add_symbol(symbol) };
            if let Home::Section(_) = symbol.home {
                whole[id] = Symbol { binding: whole[id].binding, ..symbol };
            }
            id
        };
        let new_ids: Vec<_> = self.object.symbols.into_iter().zip(known).map(move_symbol).collect();
        whole.sections.reserve(self.object.sections.len());
        for mut section in self.object.sections {
            if *section.name == *NOTE_SECTION.as_bytes() {
                section.kind = elf::SHT_NULL;
            }
            section.symbol = None;
            for relocation in &mut section.relocations {
                relocation.symbol = new_ids[relocation.symbol.0 as usize];
            }
            whole.add_section(section);
        }
    }
}
