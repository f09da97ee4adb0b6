//! Takes the archive members that a link needs.
//!
//! Members are taken as GNU ld takes them, pass after pass over each archive's index, so that the same definitions win
//! and constructors run in the same order as in a native link. Where GNU ld would then report an undefined symbol, the
//! earlier archives are searched once more, so groups are seldom needed. The set of index entries that are wanted is
//! kept up to date, which makes the passes cost no more than the members that they take.

mod libraries;

use crate::error::{Error, Result};
use crate::input::archive::{Archive, Member, MemberId, all_members};
use crate::input::carried::Library;
use crate::input::elf::{Global, LTO_PROBLEM, globals};
use crate::input::file::File;
use crate::input::{Files, Step};
use crate::libc::{self, glibc, unwinder};
use crate::options::{Charsets, Options};
use crate::select::chosen::{Chosen, Reason};
use crate::select::redirect::Redirects;
use crate::select::roots::root_names;
use crate::select::shadows;
use crate::select::shared::Libraries;
use crate::select::{destructors, lookup};
use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::SmallVec;
use std::collections::BTreeSet;

#[derive(Default)]
pub struct Selection<'data> {
    pub chosen: Vec<Chosen<'data>>,
    pub libraries: Libraries<'data>,
    /// Names in the C library that are replaced, such as versions of indirect functions, each with its replacement.
    pub stand_ins: Vec<(&'data [u8], &'data [u8])>,
    /// The system's definitions that are linked beside their replacements.
    pub shadowed: shadows::Names<'data>,
    pub has_unwinder: bool,
    pub orders_destructors: bool,
}

pub fn choose<'data>(files: &'data Files<'data>, redirects: &Redirects, options: &Options) -> Result<Selection<'data>> {
    let has_objects =
        |file: &File| !file.is_system && file.linked.is_none() && (file.whole_archive || !file.is_archive());
    let mut selector = Selector {
        files,
        redirects,
        options,
        names: FxHashMap::default(),
        suppliers: Vec::new(),
        pending: BTreeSet::new(),
        taken: FxHashSet::default(),
        dependencies: Vec::new(),
        converters_from: None,
        wants_converters: false,
        is_going_back: false,
        wraps_libraries: options.library && !files.files.iter().any(has_objects),
        selection: Selection::default(),
    };
    for name in options.definitions.iter().map(|definition| &definition.name).chain(&options.imports) {
        selector.raise(name.as_bytes(), State::Defined);
    }
    root_names(options).for_each(|name| selector.raise(name.as_bytes(), State::Wanted));
    // What a plugin may lack is referred to weakly, which takes no member.
    let unbound = || files.linked.iter().flat_map(|file| &file.unbound);
    let wanted = FxHashSet::from_iter(files.linked.iter().flat_map(|file| &file.wanted).map(Vec::as_slice));
    unbound()
        .map(|(name, _)| &name[..])
        .chain(wanted.iter().copied())
        .for_each(|name| selector.raise(name, State::Wanted));
    if options.has_relro() && !files.linked.is_empty() {
        selector.raise(libc::PROTECT_CONSTANTS, State::Wanted);
    }
    if options.library && options.start_files {
        selector.raise(libc::BUFFER_LINES, State::Wanted);
    }
    selector.wants_converters =
        options.charsets == Charsets::ForIconv && selector.state(glibc::ICONV_OPEN) == State::Wanted;
    selector.walk(&files.steps)?;
    selector.is_going_back = true;
    selector.take_the_rest()?;
    if !selector.selection.libraries.scopes.is_empty() && selector.state(glibc::SETUP_TLS) == State::Defined {
        selector.raise(destructors::SCHEDULE, State::Wanted);
        selector.take_the_rest()?;
    }
    let has_tables = |selector: &Selector| selector.state(lookup::TABLES.as_bytes()) == State::Wanted;
    let may_ask = has_tables(&selector) || !files.linked.is_empty();
    let asked = may_ask.then(|| selector.take_unreferenced(&wanted)).transpose()?.unwrap_or_default();
    if has_tables(&selector) {
        let Selection { chosen, libraries, shadowed, .. } = &selector.selection;
        let tables = lookup::tables(chosen, &libraries.scopes, [&wanted, &asked], shadowed, options)?;
        let tables = files.static_symbols.get_or_init(|| tables);
        selector.selection.chosen.push(Chosen::new(lookup::ORIGIN.into(), tables, Reason::System)?);
    }
    for (name, other) in unbound().filter_map(|(name, other)| Some((name, other.as_ref()?))) {
        if selector.state(name) == State::Wanted {
            selector.selection.stand_ins.push((name, other));
        }
    }
    Ok(Selection {
        has_unwinder: selector.state(unwinder::FIND_FDE.as_bytes()) == State::Defined,
        orders_destructors: selector.state(destructors::SCHEDULE) == State::Defined,
        ..selector.selection
    })
}

/// A name's state only rises.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
enum State {
    #[default]
    Unused,
    Wanted,
    /// It has only a tentative definition, so a member with an initialised one is wanted.
    Common,
    Defined,
}

/// An entry of a supplier's index.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Offer {
    supplier: u32,
    entry: u32,
}

#[derive(Default)]
struct Name {
    state: State,
    offers: SmallVec<[Offer; 2]>,
}

/// Where an object comes from.
#[derive(Clone, Copy)]
struct Source {
    /// An index into the files.
    file: usize,
    /// An index into the steps.
    position: usize,
    /// An index into the carried libraries.
    library: Option<usize>,
}

/// Objects that are linked only on demand.
struct Supplier<'data> {
    source: Source,
    archive: Archive<'data>,
    /// It is a shared library under `--as-needed`, so one wanted symbol brings in all of its file.
    is_indivisible: bool,
}

struct Selector<'names, 'data> {
    files: &'data Files<'data>,
    redirects: &'names Redirects,
    options: &'names Options,
    names: FxHashMap<&'names [u8], Name>,
    suppliers: Vec<Supplier<'data>>,
    /// Offers of symbols that were wanted at some time.
    pending: BTreeSet<Offer>,
    taken: FxHashSet<(u32, Option<MemberId>)>,
    /// The libraries that shared libraries need, until they are taken.
    dependencies: Vec<(Source, Library<'data>)>,
    /// Where glibc's loader of converters came from, until those are taken.
    converters_from: Option<Source>,
    wants_converters: bool,
    /// GNU ld would have ended by now, so only what is still undefined is taken.
    is_going_back: bool,
    wraps_libraries: bool,
    selection: Selection<'data>,
}

impl<'names, 'data: 'names> Selector<'names, 'data> {
    fn state(&self, name: &[u8]) -> State {
        self.names.get(name).map_or(State::Unused, |name| name.state)
    }

    fn raise(&mut self, name: &'names [u8], state: State) {
        let name = self.names.entry(name).or_default();
        if name.state == State::Unused && state != State::Defined {
            self.pending.extend(&name.offers);
        }
        name.state = name.state.max(state);
    }

    fn walk(&mut self, steps: &[Step]) -> Result<()> {
        // The suppliers of each file that has come up, and those that have come up since each open group began.
        let (mut suppliers_of, mut grouped, mut group_starts) = (Vec::new(), Vec::new(), Vec::new());
        for (position, &step) in steps.iter().enumerate() {
            match step {
                Step::File(file) => {
                    if file == suppliers_of.len() {
                        let first = self.suppliers.len() as u32;
                        self.add_file(Source { file, position, library: None })?;
                        suppliers_of.push(first..self.suppliers.len() as u32);
                    }
                    for supplier in suppliers_of[file].clone() {
                        self.suppliers[supplier as usize].source.position = position;
                        self.search(supplier)?;
                        grouped.push(supplier);
                    }
                }
                Step::StartGroup => group_starts.push(grouped.len()),
                Step::EndGroup => self.search_group(&grouped[group_starts.pop().unwrap_or(grouped.len())..])?,
            }
        }
        // GNU ld closes a group that is left open.
        self.search_group(&grouped[group_starts.first().copied().unwrap_or(grouped.len())..])
    }

    fn add_file(&mut self, source: Source) -> Result<()> {
        let file = &self.files.files[source.file];
        if let Some(libraries) = self.libraries_in(source)? {
            if !file.as_needed || self.is_exported(source) {
                return self.add_libraries(source);
            }
            let objects = libraries.into_iter().take(1).flat_map(|library| library.objects);
            self.add_supplier(source, Archive::of_visible(objects.collect())?, true);
        } else if !file.is_archive() {
            self.take(source, Member { origin: file.name.as_str().into(), bytes: &file.bytes }, Reason::Named)?;
        } else if file.whole_archive {
            all_members(file)?.into_iter().try_for_each(|member| self.take(source, member, Reason::Named))?;
        } else {
            if file.is_system {
                self.take_dependencies()?;
            }
            self.add_supplier(source, Archive::parse(file)?, false);
        }
        Ok(())
    }

    /// Takes all that is still wanted, from wherever it is offered.
    fn take_the_rest(&mut self) -> Result<()> {
        loop {
            self.take_dependencies()?;
            self.take_converters()?;
            let Some(offer) = self.pending.first() else { return Ok(()) };
            self.search(offer.supplier)?;
        }
    }

    fn add_supplier(&mut self, source: Source, archive: Archive<'data>, is_indivisible: bool) {
        let supplier = self.suppliers.len() as u32;
        self.names.reserve(archive.index.len());
        for (entry, &(name, _)) in archive.index.iter().enumerate() {
            let offer = Offer { supplier, entry: entry as u32 };
            let name = self.names.entry(name).or_default();
            match name.state {
                State::Unused => name.offers.push(offer),
                State::Wanted | State::Common => drop(self.pending.insert(offer)),
                State::Defined => {}
            }
        }
        self.suppliers.push(Supplier { source, archive, is_indivisible });
    }

    /// Searches the suppliers in turn until none offers anything that is wanted.
    fn search_group(&mut self, group: &[u32]) -> Result<()> {
        loop {
            let count = self.taken.len();
            group.iter().try_for_each(|&supplier| self.search(supplier))?;
            if self.taken.len() == count {
                return Ok(());
            }
        }
    }

    /// Takes from one supplier until it offers nothing that is wanted.
    fn search(&mut self, supplier: u32) -> Result<()> {
        let (start, end) = (Offer { supplier, entry: 0 }, Offer { supplier, entry: u32::MAX });
        let mut cursor = start;
        loop {
            let mut this_pass_then_next = self.pending.range(cursor..end).chain(self.pending.range(start..cursor));
            let Some(&offer) = this_pass_then_next.next() else {
                return Ok(());
            };
            self.pending.remove(&offer);
            cursor = offer;
            self.accept(offer)?;
        }
    }

    /// Takes what is offered, if it is still wanted.
    fn accept(&mut self, offer: Offer) -> Result<()> {
        let Supplier { source, ref archive, is_indivisible } = self.suppliers[offer.supplier as usize];
        let (name, id) = archive.index[offer.entry as usize];
        let is_wanted = match self.names[name].state {
            State::Wanted => true,
            State::Common => !self.is_going_back && initialises(&archive.member(id)?, name)?,
            State::Unused | State::Defined => false,
        };
        if !is_wanted || !self.taken.insert((offer.supplier, (!is_indivisible).then_some(id))) {
            return Ok(());
        }
        if is_indivisible { self.add_libraries(source) } else { self.take(source, archive.member(id)?, Reason::Needed) }
    }

    fn take(&mut self, source: Source, member: Member<'data>, reason: Reason) -> Result<()> {
        let (object, file) = (Chosen::new(member.origin, member.bytes, reason)?, &self.files.files[source.file]);
        let (mut is_bitcode, mut has_ifunc, mut references) = (false, false, SmallVec::<[_; 16]>::new());
        let (mut opens_iconv, mut loads_converters) = (false, false);
        for global in &object.globals {
            is_bitcode |= global.name == b"__gnu_lto_slim";
            has_ifunc |= global.is_ifunc;
            opens_iconv |= global.is_defined && global.name == glibc::ICONV_OPEN;
            loads_converters |= global.is_defined && glibc::GCONV_LOADS.contains(&global.name);
            let scope = source.library.map(|library| &self.selection.libraries.scopes[library]);
            if scope.is_some_and(|scope| scope.private.contains(global.name)) {
                continue;
            }
            if global.is_defined {
                let is_tentative = global.is_common && reason != Reason::Shared;
                self.raise(global.name, if is_tentative { State::Common } else { State::Defined });
            } else if !global.is_weak || (file.stands_for_shared && libc::needs_despite_weak(&file.name, global.name)) {
                references.push(global.name);
            }
        }
        if is_bitcode {
            return Err(Error::input(&object.origin, LTO_PROBLEM));
        }
        let keeps_converters = match &self.options.charsets {
            Charsets::ForIconv => (opens_iconv || reason == Reason::Shared) && references.contains(&glibc::GCONV_OPEN),
            Charsets::Only(charsets) if charsets.is_empty() => false,
            _ => loads_converters,
        };
        self.wants_converters |= match self.options.charsets {
            Charsets::ForIconv if opens_iconv => false,
            Charsets::ForIconv if references.contains(&glibc::ICONV_OPEN) => {
                !libc::converts_only_for_locales(&file.name)
            }
            _ => keeps_converters,
        };
        self.converters_from = self.converters_from.or(loads_converters.then_some(source));
        let has_versions = has_ifunc && reason == Reason::Needed && glibc::is_resolver(&file.name, references.len());
        for &name in &references {
            match has_versions.then(|| glibc::stand_in(name, &references)).flatten() {
                Some(stand_in) => self.selection.stand_ins.push((name, stand_in)),
                None => self.raise(self.redirects.apply(reason, name), State::Wanted),
            }
        }
        let is_excluded = file.is_archive() && is_excluded(&file.name, self.options);
        let is_stand_in = reason == Reason::Needed && (file.stands_for_shared || source.library.is_some());
        let reason = match reason {
            _ if file.is_system => Reason::System,
            Reason::Named if is_excluded => Reason::Needed,
            reason => reason,
        };
        let Source { library, position, .. } = source;
        self.selection.chosen.push(Chosen {
            keeps_converters,
            is_linked: file.linked.is_some(),
            is_stand_in,
            is_excluded,
            library,
            position,
            reason,
            ..object
        });
        Ok(())
    }
}

/// Whether a member's definition of `name` replaces a tentative one. As in GNU ld, a function or a weak one does not.
fn initialises(member: &Member, name: &[u8]) -> Result<bool> {
    let replaces = |it: &Global| it.is_defined && !(it.is_common || it.is_weak || it.is_function);
    Ok(globals(&member.origin, member.bytes)?.iter().any(|global| global.name == name && replaces(global)))
}

fn is_excluded(path: &str, options: &Options) -> bool {
    let name = path.rsplit('/').next().unwrap_or(path);
    options
        .excluded_archives
        .iter()
        .any(|listed| listed == "ALL" || listed == name || Some(&**listed) == name.strip_suffix(".a"))
}
