//! Turns a finished module into one sandboxed object.

use crate::batch::{self, Part, Whole};
use crate::builtins::{self, Libraries};
use crate::function::Function;
use crate::relocation::Entity;
use crate::symbols::Symbols;
use crate::{Error, FunctionInfo, ObjectModule, Result, data};
use cranelift_module::FuncId;
use halite_assembler::elf::{Home, NOTE_SECTION, Object, SectionId, Symbol, SymbolId};
use object::elf;
use rayon::prelude::*;
use rustc_hash::FxHashMap;

/// A batch ends once it has this much code. It is fixed, so that the object does not depend on the number of cores.
const BATCH_SIZE: usize = 32 * 1024;

/// A sandboxed object, or the reason that there is none.
pub struct ObjectProduct(Result<Finished>);

pub(crate) struct Finished {
    pub object: Vec<u8>,
    pub infos: FxHashMap<FuncId, FunctionInfo>,
}

impl ObjectProduct {
    /// The ELF file, for `halite link`, `halite cc` or `halite_linker`.
    pub fn emit(self) -> Result<Vec<u8>> {
        Ok(self.0?.object)
    }

    /// The traps, source locations, stack maps and exception handlers of a defined function.
    /// There are none if [`ObjectProduct::emit`] would fail.
    pub fn function_info(&self, id: FuncId) -> Option<&FunctionInfo> {
        self.0.as_ref().ok()?.infos.get(&id)
    }
}

impl ObjectModule {
    /// Sandboxes the code, on all cores if there is much of it. [`ObjectProduct::emit`] reports any error.
    pub fn finish(mut self) -> ObjectProduct {
        ObjectProduct(builtins::define_missing(&mut self, Libraries::Linked).and_then(|()| self.sandbox(false)))
    }

    /// With `exports_all`, every defined function is visible to the host.
    pub(crate) fn sandbox(&self, exports_all: bool) -> Result<Finished> {
        let symbols = Symbols::new(self, exports_all)?;
        self.check_places(&symbols)?;
        let batches = self.batches();
        let whole = Whole { module: self, symbols: &symbols, is_shared: &self.shared_symbols(&symbols, &batches) };
        let parts: Vec<_> = match batches[..] {
            [only] => vec![batch::sandbox(whole, only)],
            _ => batches.par_iter().map(|functions| batch::sandbox(whole, functions)).collect(),
        };

        let mut object = Object { symbols: symbols.list.clone(), ..Object::default() };
        let mut infos = FxHashMap::default();
        for part in parts {
            let mut part = part?;
            infos.extend(part.infos.drain(..));
            merge(&mut object, part);
        }
        data::add_data(self, &symbols, &mut object);
        drop_unused_imports(&mut object);
        let file = Symbol::undefined(self.settings.name.clone());
        object.add_symbol(Symbol { binding: elf::STB_LOCAL, kind: elf::STT_FILE, home: Home::Absolute, ..file });
        Ok(Finished { object: object.write()?, infos })
    }

    fn check_places(&self, symbols: &Symbols) -> Result<()> {
        for (id, function) in &self.functions {
            let mut places = symbols.places.get(id).into_iter().flatten();
            if let Some(offset) = places.find(|&&offset| offset as usize >= function.code.len()) {
                let name = self.declarations.get_function_decl(*id).linkage_name(*id);
                return Err(Error::definition(&name, format!("has no code at offset {offset}, which is referred to")));
            }
        }
        Ok(())
    }

    /// Splits the functions into at least one batch.
    fn batches(&self) -> Vec<&[(FuncId, Function)]> {
        let mut size = 0;
        let is_last = |(_, function): &(FuncId, Function)| {
            size = if size >= BATCH_SIZE { 0 } else { size } + function.code.len();
            size >= BATCH_SIZE
        };
        if self.functions.is_empty() { vec![&[]] } else { self.functions.split_inclusive(is_last).collect() }
    }

    /// By symbol: whether it is referred to from outside the batch that defines it.
    fn shared_symbols(&self, symbols: &Symbols, batches: &[&[(FuncId, Function)]]) -> Vec<bool> {
        let index = |entity| symbols.id(entity).0 as usize;
        let numbered = || batches.iter().enumerate().flat_map(|(number, batch)| batch.iter().map(move |f| (number, f)));
        let mut home = vec![None; symbols.list.len()];
        for (number, (id, _)) in numbered() {
            home[index(Entity::Function(*id))] = Some(number);
        }
        let mut is_shared = vec![false; symbols.list.len()];
        for (number, (_, function)) in numbered() {
            for target in function.relocations.iter().map(|relocation| index(relocation.target)) {
                is_shared[target] |= home[target] != Some(number);
            }
        }
        for relocation in self.data.values().flat_map(|data| &data.relocations) {
            is_shared[index(relocation.target)] = true;
        }
        is_shared
    }
}

/// Moves a batch into `object`, whose first symbols are the module's.
fn merge<'a>(object: &mut Object<'a>, part: Part<'a>) {
    let first_section = object.sections.len() as u32;
    let mut new_ids = vec![None; part.object.symbols.len()];
    for (id, own) in part.symbols {
        new_ids[own.0 as usize] = Some(id);
    }
    let move_symbol = |(mut symbol, id): (Symbol<'a>, Option<SymbolId>)| {
        if let Home::Section(section) = &mut symbol.home {
            *section = SectionId(first_section + section.0);
        }
        let Some(id) = id else { return object.add_symbol(symbol) };
        if let Home::Section(_) = symbol.home {
            object[id] = Symbol { binding: object[id].binding, ..symbol };
        }
        id
    };
    let new_ids: Vec<_> = part.object.symbols.into_iter().zip(new_ids).map(move_symbol).collect();
    for mut section in part.object.sections {
        if first_section > 0 && *section.name == *NOTE_SECTION.as_bytes() {
            section.kind = elf::SHT_NULL;
        }
        section.symbol = None;
        section.relocations.iter_mut().for_each(|relocation| relocation.symbol = new_ids[relocation.symbol.0 as usize]);
        object.add_section(section);
    }
}

fn drop_unused_imports(object: &mut Object) {
    let mut is_used = vec![false; object.symbols.len()];
    for relocation in object.sections.iter().flat_map(|section| &section.relocations) {
        is_used[relocation.symbol.0 as usize] = true;
    }
    for (symbol, is_used) in object.symbols.iter_mut().zip(is_used) {
        if symbol.home == Home::Undefined && !is_used {
            symbol.home = Home::Removed;
        }
    }
}
