//! Gives shared libraries, native or carried by modules, the meaning that the dynamic linker would.

use crate::error::Result;
use crate::input::carried::Library;
use crate::input::elf::globals;
use crate::input::linked::{Converted, Role};
use crate::options::Options;
use crate::select::chosen::{Chosen, Reason, Scope, Tier};
use indexmap::IndexSet;
use rustc_hash::{FxHashMap, FxHashSet};
use std::sync::Arc;

/// The shared libraries of a link.
#[derive(Default)]
pub struct Libraries<'data> {
    /// In the order that they were taken.
    pub scopes: Vec<Scope<'data>>,
    identities: FxHashSet<u64>,
    /// Each library of each file, in order, whether or not an earlier file had it too.
    mentions: Vec<u64>,
    /// For each visible name, the first library that defines it.
    first_definers: FxHashMap<&'data [u8], u64>,
}

impl<'data> Libraries<'data> {
    /// Notes the libraries of a file that is linked.
    pub fn mention(&mut self, libraries: &[Library]) {
        self.mentions.extend(libraries.iter().map(|library| library.identity));
    }

    /// Returns the library's index, or `None` if the link has it already.
    pub fn add(&mut self, library: &Library<'data>, is_exported: bool) -> Result<Option<usize>> {
        let identity = library.identity;
        if !self.identities.insert(identity) {
            return Ok(None);
        }
        let (mut scope, mut defined) = (Scope { identity, is_exported, ..Scope::default() }, Vec::new());
        // One declaration with a visibility gives it to the definition.
        let (mut hidden, mut protected) = (FxHashSet::default(), FxHashSet::default());
        for object in &library.objects {
            for global in globals(&object.origin, object.bytes)? {
                defined.extend(global.is_defined.then_some(global.name));
                hidden.extend(global.is_hidden.then_some(global.name));
                protected.extend(global.is_protected.then_some(global.name));
            }
        }
        for name in defined {
            if hidden.contains(name) {
                scope.private.insert(name);
            } else {
                self.first_definers.entry(name).or_insert(identity);
            }
            if hidden.contains(name) || protected.contains(name) {
                scope.bindings.insert(name, identity);
            }
        }
        self.scopes.push(scope);
        Ok(Some(self.scopes.len() - 1))
    }

    /// Gives each object its scope and its tier.
    pub fn finish(mut self, chosen: &mut [Chosen<'data>], linked: &[Converted], options: &Options) {
        if self.scopes.is_empty() {
            return;
        }
        // Libraries start from last to first, except that each waits for those that it uses, which its file lists after it.
        let mut start_order: IndexSet<u64> = self.mentions.iter().rev().copied().collect();
        // Native libraries use none that modules carry, and know their order among themselves.
        let native = FxHashMap::from_iter(linked.iter().map(|file| (file.identity, file)));
        start_order.sort_by_key(|identity| native.get(identity).map_or(usize::MAX, |file| file.start_order));
        let is_executable =
            |library: usize| native.get(&self.scopes[library].identity).is_some_and(|it| it.role == Role::Executable);
        for object in chosen.iter_mut() {
            object.tier = match object.library {
                _ if object.is_stand_in || object.reason == Reason::System => Tier::SYSTEM,
                None => Tier::PROGRAM,
                Some(library) if is_executable(library) => Tier::PROGRAM,
                Some(library) => {
                    let rank = start_order.get_index_of(&self.scopes[library].identity).unwrap_or_default();
                    Tier((rank + 1).min(usize::from(Tier::PLUGINS.0) - 1) as u16)
                }
            };
        }
        // A library cannot see what the program hides.
        for object in chosen.iter().filter(|object| object.tier == Tier::PROGRAM) {
            for global in &object.globals {
                if let Some(&definer) = self.first_definers.get(global.name)
                    && global.is_defined
                    && (global.is_hidden || object.is_excluded || options.version_script.hides(global.name))
                {
                    self.scopes.iter_mut().for_each(|scope| _ = scope.bindings.entry(global.name).or_insert(definer));
                }
            }
        }
        let scopes: Vec<_> = self.scopes.into_iter().map(Arc::new).collect();
        chosen.iter_mut().for_each(|object| object.scope = object.library.map(|library| scopes[library].clone()));
    }
}
