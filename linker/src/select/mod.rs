//! Chooses the archive members that a link needs, from their ordinary symbol tables.
//!
//! Members are taken in the order that GNU ld takes them, pass after pass over each archive's
//! index, so that constructors run in the same order as in a native link. Unlike there, an archive
//! also serves the inputs after it, so groups are not needed. Each archive keeps the set of index
//! entries that are wanted, which makes the passes cost no more than the members they take.

pub mod redirect;
pub mod roots;

use crate::error::{Error, Result};
use crate::input::archive::{Archive, Member, MemberId, all_members};
use crate::input::carried::{self, Library, Scope};
use crate::input::elf::{LTO_PROBLEM, each_global};
use crate::input::file::File;
use crate::libc::{glibc, unwinder};
use crate::options::Options;
use crate::select::redirect::Redirects;
use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::SmallVec;
use std::borrow::Cow;
use std::collections::BTreeSet;
use std::sync::Arc;

/// Why an object is in the link.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Reason {
    /// The user named it, or its whole archive.
    Named,
    /// It is part of a shared library, and its visible definitions give way to earlier ones and to the program's.
    Shared,
    /// It is an archive member that defines a missing symbol.
    Needed,
    /// The linker added it, or its archive.
    System,
}

/// An object that is in the link.
pub struct Chosen<'data> {
    pub origin: Cow<'data, str>,
    pub bytes: &'data [u8],
    pub reason: Reason,
    /// The library that carried it, if one did.
    pub scope: Option<Arc<Scope<'data>>>,
    /// The index of the file that it came from.
    position: usize,
}

/// The objects of the link, in order. If the unwinder is one, its wrapper is added and redirected to.
pub fn select<'data>(
    files: &'data [File<'data>],
    redirects: &mut Redirects,
    options: &Options,
) -> Result<Vec<Chosen<'data>>> {
    let mut selector = Selector {
        files,
        redirects,
        libraries: FxHashSet::default(),
        names: FxHashMap::default(),
        archives: Vec::new(),
        pending: BTreeSet::new(),
        taken: FxHashSet::default(),
        chosen: Vec::new(),
        stand_ins: Vec::new(),
    };
    let defined = options.definitions.iter().map(|definition| &definition.name);
    for name in defined.chain(&options.imports) {
        selector.define(name.as_bytes());
    }
    for name in roots::root_names(options) {
        selector.want(name.as_bytes());
    }
    for position in 0..files.len() {
        selector.add_file(position)?;
    }
    let has_unwinder =
        selector.names.get(unwinder::FIND_FDE.as_bytes()).is_some_and(|name| name.state == State::Defined);
    let Selector { mut chosen, stand_ins, .. } = selector;
    chosen.sort_by_key(|object| object.position);
    stand_ins.into_iter().for_each(|(name, stand_in)| redirects.add(name, stand_in));
    if has_unwinder && options.descriptor().has_system_libraries() {
        redirects.wrap(unwinder::FIND_FDE, unwinder::FIND_FDE_WRAPPER, unwinder::FIND_FDE_ORIGINAL);
        let bytes = unwinder::wrapper();
        let (origin, position) = (unwinder::ORIGIN.into(), files.len());
        chosen.push(Chosen { origin, bytes, reason: Reason::System, scope: None, position });
    }
    Ok(chosen)
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum State {
    #[default]
    Unused,
    Wanted,
    Defined,
}

/// An entry of an archive's index.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Offer {
    archive: u32,
    entry: u32,
}

#[derive(Default)]
struct Name {
    state: State,
    offers: SmallVec<[Offer; 2]>,
}

/// Where an object comes from.
#[derive(Clone)]
struct Source<'data> {
    /// An index into the files.
    position: usize,
    scope: Option<Arc<Scope<'data>>>,
}

struct Selector<'names, 'data> {
    files: &'data [File<'data>],
    redirects: &'names Redirects,
    /// The identities of the carried libraries so far.
    libraries: FxHashSet<u64>,
    names: FxHashMap<&'names [u8], Name>,
    archives: Vec<(Source<'data>, Archive<'data>)>,
    /// Offers of symbols that were wanted at some time.
    pending: BTreeSet<Offer>,
    taken: FxHashSet<(u32, MemberId)>,
    chosen: Vec<Chosen<'data>>,
    /// Versions of indirect functions that are left out, each with what replaces it.
    stand_ins: Vec<(&'data [u8], &'data [u8])>,
}

impl<'names, 'data: 'names> Selector<'names, 'data> {
    fn define(&mut self, name: &'names [u8]) {
        self.names.entry(name).or_default().state = State::Defined;
    }

    fn want(&mut self, name: &'names [u8]) {
        let name = self.names.entry(name).or_default();
        if name.state == State::Unused {
            name.state = State::Wanted;
            self.pending.extend(&name.offers);
        }
    }

    fn add_file(&mut self, position: usize) -> Result<()> {
        let file = &self.files[position];
        let source = Source { position, scope: None };
        if let Some(packed) = carried::find(&file.bytes) {
            for library in carried::unpack(file, packed)? {
                self.add_library(position, library)?;
            }
        } else if !file.is_archive() {
            self.take(&source, Member { origin: file.name.as_str().into(), bytes: &file.bytes }, Reason::Named)?;
        } else if file.whole_archive {
            for member in all_members(file)? {
                self.take(&source, member, Reason::Named)?;
            }
        } else {
            self.add_archive(source, Archive::parse(file)?)?;
        }
        while let Some(offer) = self.pending.first() {
            self.search(offer.archive)?;
        }
        Ok(())
    }

    fn add_library(&mut self, position: usize, library: Library<'data>) -> Result<()> {
        if !self.libraries.insert(library.scope.identity) {
            return Ok(());
        }
        let source = Source { position, scope: Some(Arc::new(library.scope)) };
        for member in library.objects {
            self.take(&source, member, Reason::Shared)?;
        }
        self.add_archive(source, Archive::of_members(library.on_demand)?)
    }

    fn add_archive(&mut self, source: Source<'data>, archive: Archive<'data>) -> Result<()> {
        let id = self.archives.len() as u32;
        self.names.reserve(archive.index.len());
        for (entry, &(name, _)) in archive.index.iter().enumerate() {
            let offer = Offer { archive: id, entry: entry as u32 };
            let name = self.names.entry(name).or_default();
            match name.state {
                State::Unused => name.offers.push(offer),
                State::Wanted => drop(self.pending.insert(offer)),
                State::Defined => {}
            }
        }
        self.archives.push((source, archive));
        self.search(id)
    }

    /// Takes members of one archive until it offers nothing that is wanted.
    fn search(&mut self, archive: u32) -> Result<()> {
        let (start, end) = (Offer { archive, entry: 0 }, Offer { archive, entry: u32::MAX });
        let mut cursor = start;
        loop {
            let mut this_pass_then_next = self.pending.range(cursor..end).chain(self.pending.range(start..cursor));
            let Some(&offer) = this_pass_then_next.next() else {
                return Ok(());
            };
            self.pending.remove(&offer);
            cursor = offer;
            let (source, contents) = &self.archives[archive as usize];
            let (name, member) = contents.index[offer.entry as usize];
            if self.names[name].state == State::Wanted && self.taken.insert((archive, member)) {
                self.take(&source.clone(), contents.member(member)?, Reason::Needed)?;
            }
        }
    }

    fn take(&mut self, source: &Source<'data>, member: Member<'data>, reason: Reason) -> Result<()> {
        let Member { origin, bytes } = member;
        let (mut is_bitcode, mut has_ifunc, mut references) = (false, false, SmallVec::<[_; 16]>::new());
        each_global(&origin, bytes, |global| {
            is_bitcode |= global.name == b"__gnu_lto_slim";
            has_ifunc |= global.is_ifunc;
            if source.scope.as_ref().is_some_and(|scope| scope.private.contains(global.name)) {
                return;
            }
            if global.is_defined {
                self.define(global.name);
            } else if !global.is_weak {
                references.push(global.name);
            }
        })?;
        if is_bitcode {
            return Err(Error::input(&origin, LTO_PROBLEM));
        }
        let is_from_libc = reason == Reason::Needed && self.files[source.position].name.ends_with("/libc.a");
        let has_variants = has_ifunc && is_from_libc && references.len() <= glibc::MAX_REFERENCES;
        for &name in &references {
            match has_variants.then(|| glibc::stand_in(name, &references)).flatten() {
                Some(stand_in) => self.stand_ins.push((name, stand_in)),
                None => self.want(self.redirects.apply(name)),
            }
        }
        let reason = if self.files[source.position].is_system { Reason::System } else { reason };
        self.chosen.push(Chosen { origin, bytes, reason, scope: source.scope.clone(), position: source.position });
        Ok(())
    }
}
