//! Turns a finished module into one sandboxed object.

use crate::builtins::{self, Libraries};
use crate::editable::ObjectParts;
use crate::function::Function;
use crate::info::Infos;
use crate::part::Names;
use crate::relocation::Entity;
use crate::symbols::Symbols;
use crate::{Error, FunctionInfo, ObjectModule, Result, batch, data, lines, raw};
use cranelift_module::FuncId;
use halite_assembler::elf::{Home, Object, Symbol};
use object::elf;
use rayon::prelude::*;
use std::ops::{Deref, DerefMut};
use std::sync::OnceLock;

/// A batch ends once it has this much code. It is fixed, so that the object does not depend on the number of cores.
const BATCH_SIZE: usize = 32 * 1024;

/// A sandboxed object, or the reason that there is none.
///
/// It dereferences to [`ObjectParts`], which has the fields of `cranelift-object`'s product. They are made on first use.
pub struct ObjectProduct {
    module: ObjectModule,
    finished: Result<(Vec<u8>, Infos)>,
    parts: OnceLock<ObjectParts>,
}

impl ObjectProduct {
    /// The ELF file, for `halite link`, `halite cc` or `halite_linker`.
    pub fn emit(self) -> Result<Vec<u8>> {
        let (file, _) = self.finished?;
        let write = |parts: &ObjectParts| parts.object.write().map_err(|error| Error::Text(error.to_string()));
        self.parts.get().map_or(Ok(file), write)
    }

    /// The traps, source locations, stack maps and exception handlers of a defined function.
    /// There are none if [`ObjectProduct::emit`] would fail.
    pub fn function_info(&self, id: FuncId) -> Option<&FunctionInfo> {
        self.finished.as_ref().ok()?.1.get(id)
    }
}

impl Deref for ObjectProduct {
    type Target = ObjectParts;

    fn deref(&self) -> &ObjectParts {
        let (module, sandbox) = (&self.module, || Symbols::new(&self.module).and_then(|all| self.module.sandbox(&all)));
        self.parts.get_or_init(|| match &self.finished {
            Ok(_) => ObjectParts::new(&module.declarations, sandbox().expect("this has worked before").0),
            Err(error) => ObjectParts::unwritable(&module.declarations, error),
        })
    }
}

impl DerefMut for ObjectProduct {
    fn deref_mut(&mut self) -> &mut ObjectParts {
        let _ = &**self;
        self.parts.get_mut().expect("they have just been made")
    }
}

impl ObjectModule {
    /// Sandboxes the code, on all cores if there is much of it. [`ObjectProduct::emit`] reports any error.
    pub fn finish(mut self) -> ObjectProduct {
        let finished = builtins::define_missing(&mut self, Libraries::Linked).and_then(|()| {
            let (object, infos) = self.sandbox(&Symbols::new(&self)?)?;
            Ok((self.write(object)?, infos))
        });
        ObjectProduct { module: self, finished, parts: OnceLock::new() }
    }

    /// The file of an `object` that [`ObjectModule::sandbox`] has made.
    pub(crate) fn write<'m>(&'m self, mut object: Object<'m>) -> Result<Vec<u8>> {
        drop_unused_imports(&mut object);
        let file = Symbol::named(&self.settings.name);
        object.add_symbol(Symbol { binding: elf::STB_LOCAL, kind: elf::STT_FILE, home: Home::Absolute, ..file });
        Ok(object.write()?)
    }

    /// The definitions as an object, which starts with these `symbols`.
    pub(crate) fn sandbox<'m>(&'m self, symbols: &Symbols<'m>) -> Result<(Object<'m>, Infos)> {
        let mut batches = self.batches();
        let (first, rest): (_, Vec<_>) = (batches.next().unwrap_or_default(), batches.collect());
        let first = || batch::sandbox(self, Names::all(symbols), first);
        let other = |functions| batch::sandbox(self, Names::on_demand(symbols), functions);
        let (whole, others) = match rest.is_empty() {
            true => (first(), Vec::new()),
            false => rayon::join(first, || rest.into_par_iter().map(other).collect()),
        };
        let mut whole = whole?;
        for part in others {
            part?.merge_into(&mut whole);
        }
        if self.has_bytes() {
            raw::sandbox(self, symbols)?.merge_into(&mut whole);
        }

        let (mut object, infos) = (whole.object, Infos::new(whole.infos));
        data::add_data(self, symbols, &mut object);
        if let Some(file) = &self.settings.source_file {
            let functions = infos.iter().map(|(id, info)| (symbols.id(Entity::Function(*id)), info));
            lines::add_lines(&mut object, file, functions);
        }
        Ok((object, infos))
    }

    fn batches(&self) -> impl Iterator<Item = &[(FuncId, Function)]> {
        let mut size = 0;
        let is_last = move |(_, function): &(FuncId, Function)| {
            size = if size >= BATCH_SIZE { 0 } else { size } + function.bytes.len();
            size >= BATCH_SIZE
        };
        self.functions.split_inclusive(is_last)
    }
}

fn drop_unused_imports(object: &mut Object) {
    if object.symbols.iter().all(|symbol| symbol.home != Home::Undefined) {
        return;
    }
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
