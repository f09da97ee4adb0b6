//! Tells the rewriter what each symbol of the program means, and what the module needs whether or not it is used.

use crate::error::Result;
use crate::libc::unwinder;
use crate::options::{Collect, Options};
use crate::resolve::interface::Interface;
use crate::resolve::markers::{Marker, is_c_identifier};
use crate::resolve::names::runs_unasked;
use crate::resolve::objects::{HasRole, Object, Role, Section, SectionId, all_sections, size_of_all};
use crate::resolve::symbols::{Meaning, Place, Symbols};
use crate::select::Reason;
use crate::select::redirect::Redirects;
use crate::select::roots::root_names;
use halite_assembler::elf;
use halite_rewriter::{Binding, Company, Linkage, Location, Part, parallel};
use indexmap::IndexMap;
use object::elf::{SHF_GNU_RETAIN, STT_GNU_IFUNC};
use rustc_hash::FxBuildHasher;

pub fn linkage(objects: &[Object], redirects: &Redirects, options: &Options) -> Result<Linkage> {
    let symbols = Symbols::resolve(objects, redirects, options)?;
    let interface = Interface::new(objects, &symbols, options)?;

    // The sections that a `__start_` or `__stop_` symbol would keep, by name.
    let mut lists: IndexMap<&[u8], Vec<Location>, FxBuildHasher> = IndexMap::default();
    for (id, section) in all_sections(objects).filter(|(_, it)| it.role() == Role::Loaded && is_c_identifier(&it.name))
    {
        lists.entry(&section.name).or_default().push(location(id, 0));
    }
    let bind = |meaning: Meaning| match meaning.place {
        Place::Section { id, offset } if meaning.kind == STT_GNU_IFUNC => Binding::Resolver(location(id, offset)),
        Place::Section { id, offset } => Binding::At(location(id, offset)),
        Place::Marker(Marker::Start(name) | Marker::End(name)) => {
            lists.get_index_of(name).map_or(Binding::Outside, |list| Binding::Sections(list as u32))
        }
        _ => Binding::Outside,
    };
    let part = |(number, object): (usize, &Object)| {
        let sections = |is_wanted: &dyn Fn(SectionId, &Section) -> bool| {
            object
                .each_section()
                .filter(|(id, it)| is_wanted(SectionId::new(number, id.0 as usize), it))
                .map(|it| it.0)
                .collect()
        };
        Part {
            bindings: object.each_symbol().map(|(id, _)| bind(symbols.meaning(objects, number as u32, id))).collect(),
            discarded: sections(&|id, section| section.group.is_some() && symbols.discarded.contains(id)),
            roots: sections(&|_, section| is_root(object, section, options)),
            keeps_functions: !matches!(object.reason, Reason::Needed | Reason::System) && !object.is_linked,
        }
    };
    let asked_for = root_names(options).filter_map(|name| symbols.defined(name));
    Ok(Linkage {
        parts: parallel::map(objects.iter().enumerate(), size_of_all(objects), part),
        entry: interface.entry.and_then(|entry| if let Binding::At(entry) = bind(entry) { Some(entry) } else { None }),
        roots: interface.meanings().chain(asked_for).map(bind).collect(),
        company: company(objects, options),
        section_lists: lists.values().cloned().collect(),
    })
}

fn location(id: SectionId, offset: u64) -> Location {
    Location { object: id.object, section: elf::SectionId(id.index), offset: offset as i64 }
}

fn is_root(object: &Object, section: &Section, options: &Options) -> bool {
    let is_collected = match options.collect {
        Collect::Nothing => false,
        Collect::ArchiveMembers => object.reason != Reason::Named,
        Collect::Everything => true,
    };
    section.role() == Role::Loaded && (!is_collected || section.has(SHF_GNU_RETAIN) || runs_unasked(section))
}

fn company(objects: &[Object], options: &Options) -> Company {
    if objects.iter().any(|object| object.is_sandboxed() && object.origin != unwinder::ORIGIN) {
        Company::SandboxedObjects
    } else if options.library || options.import_undefined || !options.imports.is_empty() {
        Company::Host
    } else {
        Company::None
    }
}
