//! Takes shared libraries, and what only they or `iconv` need of the system.

use super::{Selector, Source, State};
use crate::error::Result;
use crate::input::archive::{Archive, Member};
use crate::input::carried::Library;
use crate::input::converters::Converters;
use crate::input::linked::Role;
use crate::input::{Files, carried};
use crate::libc::glibc;
use crate::select::chosen::Reason;
use crate::select::shadows;
use indexmap::IndexMap;
use rustc_hash::FxBuildHasher;

impl<'names, 'data: 'names> Selector<'names, 'data> {
    /// The libraries that a file brings, if it is a shared library or a module that carries some.
    pub(super) fn libraries_in(&self, source: Source) -> Result<Option<Vec<Library<'data>>>> {
        let Files { files, linked, .. } = self.files;
        let file = &files[source.file];
        let Some(index) = file.linked else {
            return carried::find(&file.bytes).map(|packed| carried::unpack(file, packed)).transpose();
        };
        let library = |&index: &usize| {
            let objects = vec![Member { origin: linked[index].name.as_str().into(), bytes: &linked[index].object }];
            Library { identity: linked[index].identity, objects, on_demand: Vec::new(), linked: Some(index) }
        };
        Ok(Some(linked[index].closure.iter().map(library).collect()))
    }

    /// A library module that is made of shared libraries and no objects exports what they do.
    pub(super) fn is_exported(&self, source: Source) -> bool {
        self.wraps_libraries
            && self.files.files[source.file].linked.is_some_and(|it| self.files.linked[it].role == Role::Library)
    }

    /// Takes a shared library. As in GNU ld, what it needs has no say until the user's inputs are done.
    pub(super) fn add_libraries(&mut self, source: Source) -> Result<()> {
        let libraries = self.libraries_in(source)?.unwrap_or_default();
        self.selection.libraries.mention(&libraries);
        let mut libraries = libraries.into_iter();
        libraries.next().map_or(Ok(()), |first| self.take_library(source, first, self.is_exported(source)))?;
        self.dependencies
            .extend(libraries.map(|library| (Source { position: self.files.steps.len(), ..source }, library)));
        Ok(())
    }

    /// Takes what [`shadows`] finds from the system's archives, even if something else defines it. Returns those names.
    pub(super) fn take_unreferenced(&mut self, wanted: &shadows::Names<'data>) -> Result<shadows::Names<'data>> {
        let mut offers = IndexMap::<_, _, FxBuildHasher>::default();
        for (number, supplier) in (0..).zip(&self.suppliers) {
            if self.files.files[supplier.source.file].is_system {
                supplier.archive.index.iter().for_each(|&(name, id)| _ = offers.entry(name).or_insert((number, id)));
            }
        }
        let chosen = &self.selection.chosen;
        let asked = wanted | &shadows::asked_for(chosen, |name| offers.contains_key(name))?;
        let (defined, first_added) = (shadows::defined_by_system(chosen), chosen.len());
        for (name, (number, id)) in offers {
            if asked.contains(name) && !defined.contains(name) && self.taken.insert((number, Some(id))) {
                let supplier = &self.suppliers[number as usize];
                self.take(supplier.source, supplier.archive.member(id)?, Reason::Needed)?;
            }
        }
        self.take_the_rest()?;
        self.selection.shadowed = shadows::shadowed(&self.selection.chosen, first_added, &asked);
        Ok(asked)
    }

    pub(super) fn take_dependencies(&mut self) -> Result<()> {
        let dependencies = std::mem::take(&mut self.dependencies);
        dependencies.into_iter().try_for_each(|(source, library)| self.take_library(source, library, false))
    }

    /// Gives glibc's `iconv` its converters, once it is in the link.
    pub(super) fn take_converters(&mut self) -> Result<()> {
        let Some(source) = self.converters_from.take_if(|_| self.wants_converters) else { return Ok(()) };
        let Files { files, linked, disk, .. } = self.files;
        let converters = Converters::read(&files[source.file].path, linked.len(), disk, self.options)?;
        let converters = self.files.converters.get_or_init(|| converters);
        if converters.list.is_empty() {
            return Ok(());
        }
        let libraries = converters.libraries.iter().map(|library| (library.name.as_str(), &library.object));
        for (origin, bytes) in libraries.chain([("the list of iconv's converters", &converters.list)]) {
            self.take(source, Member { origin: origin.into(), bytes }, Reason::System)?;
        }
        for (name, replacement) in glibc::CONVERTER_CALLS {
            self.selection.stand_ins.push((name, replacement));
            self.raise(replacement, State::Wanted);
        }
        Ok(())
    }

    fn take_library(&mut self, source: Source, library: Library<'data>, is_exported: bool) -> Result<()> {
        let Some(index) = self.selection.libraries.add(&library, is_exported)? else { return Ok(()) };
        let position = library.linked.map_or(source.position, |order| self.files.steps.len() + order);
        let source = Source { library: Some(index), position, ..source };
        library.objects.into_iter().try_for_each(|member| self.take(source, member, Reason::Shared))?;
        self.add_supplier(source, Archive::of_members(library.on_demand)?, false);
        self.search(self.suppliers.len() as u32 - 1)
    }
}
