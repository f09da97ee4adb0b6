//! Lists the symbols of objects, archives and library modules for the guest's `dlsym`. Native shared libraries list their own.

use crate::error::{Error, Result};
use crate::input::linked::description::{Entry, IS_DEFAULT, IS_THREAD_LOCAL, add_table, add_words};
use crate::options::Options;
use crate::select::chosen::{Chosen, Reason, Scope};
use crate::select::redirect::shadow_names;
use crate::select::shadows::Names;
use halite_assembler::elf::{Home, Object, Symbol};
use indexmap::IndexSet;
use object::elf;
use rustc_hash::FxHashSet;

/// `support/supplement/libraries.h` declares it.
pub const TABLES: &str = "__halite_static_symbols";
pub const ORIGIN: &str = "the symbols for dlsym";

/// The object that defines [`TABLES`]: what the program and its library modules export, and then the public part of the
/// system's archives, as far as it is linked. The `wanted` names count as public, and so do those of the system
/// that a caller of `dlsym` has `asked` for.
pub fn tables(
    chosen: &[Chosen],
    scopes: &[Scope],
    [wanted, asked]: [&Names; 2],
    shadowed: &Names,
    options: &Options,
) -> Result<Vec<u8>> {
    let (mut program, mut system, mut replaced) = (IndexSet::new(), IndexSet::new(), FxHashSet::default());
    let mut thread_locals = Names::default();
    for object in chosen {
        for global in &object.globals {
            let (name, is_system) = (global.name, object.reason == Reason::System);
            replaced.extend((global.is_defined && !is_system).then_some(name));
            // glibc's archive hides many of the functions that its shared library shows, such as `getenv`.
            let is_hidden = global.is_hidden && !(is_system && (global.is_function || wanted.contains(name)));
            if !global.is_defined || is_hidden || object.is_linked {
                continue;
            }
            thread_locals.extend(global.is_thread_local.then_some(name));
            let is_own = object.library.is_none();
            let is_exported = object.library.map_or(options.export_dynamic, |it| !scopes[it].private.contains(name));
            if !is_system && shadowed.contains(name) {
                program.insert(name);
            } else if is_own
                && (wanted.contains(name) || (is_system && (!name.starts_with(b"_") || asked.contains(name))))
            {
                system.insert(name);
            } else if !is_system && !object.is_stand_in && is_exported {
                program.insert(name);
            }
        }
    }
    // A function that stands in for the system's must not find itself.
    system.retain(|name| !replaced.contains(name) || shadowed.contains(name) || wanted.contains(name));
    let mut object = Object::default();
    let tables = [(program, false), (system, true)].map(|(names, is_system)| {
        let entry = |name| {
            let symbol = match shadowed.contains(name).then(|| shadow_names(name)) {
                Some([own, replacement]) => Symbol::undefined(if is_system { own } else { replacement }),
                None => Symbol::named(name),
            };
            let (kind, flags) = match thread_locals.contains(name) {
                true => (elf::STT_TLS, IS_DEFAULT | IS_THREAD_LOCAL),
                false => (symbol.kind, IS_DEFAULT),
            };
            Entry { name, version: b"", size: 0, flags, symbol: object.add_symbol(Symbol { kind, ..symbol }) }
        };
        let entries = names.into_iter().map(entry).collect();
        add_table(&mut object, entries)
    });
    let home = Home::Section(add_words(&mut object, ".rodata", 0, tables.into_iter().flatten()));
    object.add_symbol(Symbol { home, kind: elf::STT_OBJECT, ..Symbol::named(TABLES.as_bytes()) });
    object.write().map_err(|cause| Error::input(ORIGIN, cause))
}
