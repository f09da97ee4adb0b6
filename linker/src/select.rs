//! Chooses the archive members that a link needs, from their ordinary symbol tables.
//!
//! Members are taken in the order that GNU ld takes them, pass after pass over each archive's
//! index, so that constructors run in the same order as in a native link. Unlike there, an archive
//! also serves the inputs after it, so groups are not needed. Each archive keeps the set of index
//! entries that are wanted, which makes the passes cost no more than the members they take.

use crate::archive::{Archive, Member, MemberId};
use crate::elf::{LE, LTO_PROBLEM, Tables};
use crate::error::{Error, Result};
use crate::files::File;
use crate::interface;
use crate::options::Options;
use crate::redirect::Redirects;
use object::read::elf::Sym;
use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::SmallVec;
use std::collections::BTreeSet;

/// Why an object is in the link.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Reason {
    /// The user named it, or its whole archive.
    Named,
    /// It is an archive member that defines a missing symbol.
    Needed,
    /// The linker added it.
    System,
}

/// An object that is in the link.
pub struct Chosen<'data> {
    pub origin: String,
    pub bytes: &'data [u8],
    pub reason: Reason,
}

pub struct Selection<'data> {
    /// In link order.
    pub objects: Vec<Chosen<'data>>,
    /// Whether one of them defines [`crate::support::FIND_FDE`].
    pub has_unwinder: bool,
}

pub fn select<'data>(files: &'data [File<'data>], options: &Options) -> Result<Selection<'data>> {
    let redirects = Redirects::new(options);
    let mut selector = Selector {
        redirects: &redirects,
        names: FxHashMap::default(),
        archives: Vec::new(),
        pending: BTreeSet::new(),
        taken: FxHashSet::default(),
        chosen: Vec::new(),
    };
    let defined = options
        .definitions
        .iter()
        .map(|definition| &definition.name);
    for name in defined.chain(&options.imports) {
        selector.define(name.as_bytes());
    }
    for name in interface::root_names(options) {
        selector.want(name.as_bytes());
    }
    for (position, file) in files.iter().enumerate() {
        selector.add_file(position, file)?;
    }
    let unwinder = selector.names.get(crate::support::FIND_FDE.as_bytes());
    let has_unwinder = unwinder.is_some_and(|name| name.state == State::Defined);
    let mut chosen = selector.chosen;
    chosen.sort_by_key(|&(position, _)| position);
    Ok(Selection {
        objects: chosen.into_iter().map(|(_, object)| object).collect(),
        has_unwinder,
    })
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

struct Selector<'names, 'data> {
    redirects: &'names Redirects,
    names: FxHashMap<&'names [u8], Name>,
    /// With their positions among the files.
    archives: Vec<(usize, Archive<'data>)>,
    /// Offers of symbols that were wanted at some time.
    pending: BTreeSet<Offer>,
    taken: FxHashSet<(u32, MemberId)>,
    chosen: Vec<(usize, Chosen<'data>)>,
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

    fn add_file(&mut self, position: usize, file: &'data File<'data>) -> Result<()> {
        if !file.is_archive() {
            let reason = if file.is_system {
                Reason::System
            } else {
                Reason::Named
            };
            self.take(
                position,
                Member {
                    origin: file.name.clone(),
                    bytes: &file.bytes,
                },
                reason,
            )?;
        } else if file.whole_archive {
            for member in Archive::parse(file)?.all_members()? {
                self.take(position, member, Reason::Named)?;
            }
        } else {
            let archive = self.add_archive(position, Archive::parse(file)?);
            self.search(archive)?;
        }
        while let Some(offer) = self.pending.first() {
            self.search(offer.archive)?;
        }
        Ok(())
    }

    fn add_archive(&mut self, position: usize, archive: Archive<'data>) -> u32 {
        let id = self.archives.len() as u32;
        self.names.reserve(archive.index.len());
        for (entry, &(name, _)) in archive.index.iter().enumerate() {
            let offer = Offer {
                archive: id,
                entry: entry as u32,
            };
            let name = self.names.entry(name).or_default();
            match name.state {
                State::Unused => name.offers.push(offer),
                State::Wanted => drop(self.pending.insert(offer)),
                State::Defined => {}
            }
        }
        self.archives.push((position, archive));
        id
    }

    /// Takes members of one archive until it offers nothing that is wanted.
    fn search(&mut self, archive: u32) -> Result<()> {
        let (start, end) = (
            Offer { archive, entry: 0 },
            Offer {
                archive,
                entry: u32::MAX,
            },
        );
        let mut cursor = start;
        loop {
            let mut this_pass_then_next = self
                .pending
                .range(cursor..end)
                .chain(self.pending.range(start..cursor));
            let Some(&offer) = this_pass_then_next.next() else {
                return Ok(());
            };
            self.pending.remove(&offer);
            cursor = offer;
            let (position, contents) = &self.archives[archive as usize];
            let (name, member) = contents.index[offer.entry as usize];
            if self.names[name].state == State::Wanted && self.taken.insert((archive, member)) {
                self.take(*position, contents.member(member)?, Reason::Needed)?;
            }
        }
    }

    fn take(&mut self, position: usize, member: Member<'data>, reason: Reason) -> Result<()> {
        let Member { origin, bytes } = member;
        for global in Tables::parse(&origin, bytes)?.globals() {
            let (_, name, symbol) = global.map_err(|cause| Error::damaged(&origin, cause))?;
            if name == b"__gnu_lto_slim" {
                return Err(Error::input(&origin, LTO_PROBLEM));
            }
            if !symbol.is_undefined(LE) {
                self.define(name);
            } else if !symbol.is_weak() {
                self.want(self.redirects.apply(name));
            }
        }
        self.chosen.push((
            position,
            Chosen {
                origin,
                bytes,
                reason,
            },
        ));
        Ok(())
    }
}
