//! Turns a finished module into one sandboxed object.

use crate::builtins::{self, Libraries};
use crate::function::Function;
use crate::relocation::Entity;
use crate::symbols::Symbols;
use crate::{FunctionInfo, ObjectModule, Result, batch, data, lines, raw};
use cranelift_module::FuncId;
use halite_assembler::elf::{Home, Object, Symbol};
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
        let mut parts: Vec<_> = match &self.batches()[..] {
            [] | [_] => vec![batch::sandbox(self, &symbols, &self.functions)],
            batches => batches.par_iter().map(|functions| batch::sandbox(self, &symbols, functions)).collect(),
        };
        if self.functions.iter().any(|(_, function)| function.facts.is_none()) {
            parts.push(raw::sandbox(self, &symbols));
        }

        let mut object = Object { sandbox: self.settings.sandbox, symbols: symbols.list.clone(), ..Object::default() };
        let mut infos = FxHashMap::default();
        for part in parts {
            infos.extend(part?.merge_into(&mut object));
        }
        data::add_data(self, &symbols, &mut object);
        if let Some(file) = &self.settings.source_file {
            let functions = self.functions.iter().map(|(id, _)| (symbols.id(Entity::Function(*id)), &infos[id]));
            lines::add_lines(&mut object, file, functions);
        }
        drop_unused_imports(&mut object);
        let file = Symbol::undefined(self.settings.name.clone());
        object.add_symbol(Symbol { binding: elf::STB_LOCAL, kind: elf::STT_FILE, home: Home::Absolute, ..file });
        Ok(Finished { object: object.write()?, infos })
    }

    fn batches(&self) -> Vec<&[(FuncId, Function)]> {
        let mut size = 0;
        let is_last = |(_, function): &(FuncId, Function)| {
            size = if size >= BATCH_SIZE { 0 } else { size } + function.bytes.len();
            size >= BATCH_SIZE
        };
        self.functions.split_inclusive(is_last).collect()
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
