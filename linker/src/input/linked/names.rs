//! Binds symbols as the dynamic linker would, by giving them names that a static link matches in the same way.
//!
//! A symbol keeps its plain name wherever the dynamic linker would bind that name to it, so that the objects of the link
//! can use and replace it. Otherwise it is called `NAME@VERSION`. A plugin's symbols replace nobody's, so each plugin adds
//! its number to their names.

use super::file::{LinkedFile, Symbol};
use crate::libc::glibc;
use object::elf;
use rustc_hash::{FxHashMap, FxHashSet};

/// The linker or the start files define these for the module as a whole, though linked files may export their own.
const RESERVED: [&[u8]; 10] = [
    b"_init",
    b"_fini",
    b"_end",
    b"_edata",
    b"__bss_start",
    b"_etext",
    b"__data_start",
    b"data_start",
    b"_start",
    b"_IO_stdin_used",
];

/// What one file defines.
#[derive(Default)]
pub struct Offers<'data> {
    pub soname: &'data [u8],
    /// One of the system's archives is linked in its place.
    pub is_system: bool,
    /// Its number, if it is a plugin.
    pub plugin: Option<usize>,
    /// For each name, the version of its default definition.
    defaults: FxHashMap<&'data [u8], Option<&'data [u8]>>,
    /// Each name with each of its versions.
    versioned: FxHashSet<(&'data [u8], &'data [u8])>,
    versions: FxHashSet<&'data [u8]>,
    /// The names of which the whole process has one definition.
    unique: FxHashSet<&'data [u8]>,
    /// If it is a plugin, the names that it defines for itself, each with whether it does so weakly.
    own: FxHashMap<&'data [u8], bool>,
}

/// Whether other files can bind to a symbol.
pub fn is_offered(symbol: &Symbol) -> bool {
    symbol.value.is_some()
        && symbol.binding != elf::STB_LOCAL
        && symbol.version != Some(symbol.name)
        && !RESERVED.contains(&symbol.name)
}

impl<'data> Offers<'data> {
    pub fn new(file: &LinkedFile<'data>, soname: &'data [u8], is_system: bool, plugin: Option<usize>) -> Self {
        let offered = || file.symbols.iter().filter(|symbol| is_offered(symbol));
        Self {
            soname,
            is_system,
            plugin,
            defaults: offered().filter(|it| it.is_default).map(|symbol| (symbol.name, symbol.version)).collect(),
            versioned: offered().filter_map(|symbol| Some((symbol.name, symbol.version?))).collect(),
            versions: file.symbols.iter().filter(|it| it.value.is_some()).filter_map(|it| it.version).collect(),
            unique: offered().filter(|it| it.binding == elf::STB_GNU_UNIQUE).map(|symbol| symbol.name).collect(),
            own: (offered().filter(|it| plugin.is_some() && it.binding != elf::STB_GNU_UNIQUE))
                .map(|symbol| (symbol.name, symbol.binding == elf::STB_WEAK))
                .collect(),
        }
    }

    /// What the objects of a program show to its plugins.
    pub fn of_objects(names: &[&'data [u8]]) -> Self {
        Self { defaults: names.iter().map(|&name| (name, None)).collect(), ..Self::default() }
    }

    /// The version of the definition that a reference binds to here, if one does. One with no version satisfies any.
    fn version_for(&self, symbol: &Symbol<'data>) -> Option<Option<&'data [u8]>> {
        match symbol.version {
            Some(version) if self.versioned.contains(&(symbol.name, version)) => Some(Some(version)),
            Some(_) => self.defaults.get(symbol.name).copied().filter(Option::is_none),
            None => self.defaults.get(symbol.name).copied(),
        }
    }
}

/// What the linked files of a link have in common.
#[derive(Default)]
pub struct Common<'a> {
    /// The files that all see, in the dynamic linker's order.
    pub global: Vec<&'a Offers<'a>>,
    pub plugins: Vec<&'a Offers<'a>>,
    /// How many of those define each name, and whether they all do so weakly.
    pub definers: FxHashMap<&'a [u8], (usize, bool)>,
    /// The sonames of the libraries that archives stand for.
    pub system: FxHashSet<&'a [u8]>,
    /// The names that some file asks of those by version.
    pub asked_of_system: FxHashSet<&'a [u8]>,
    /// The references of a fixed executable whose stubs are the functions' addresses.
    pub canonical: FxHashSet<&'a [u8]>,
}

impl Common<'_> {
    pub fn count_definers(&mut self) {
        for (name, is_weak) in self.plugins.iter().flat_map(|offers| &offers.own) {
            let (count, are_weak) = self.definers.entry(name).or_insert((0, true));
            (*count, *are_weak) = (*count + 1, *are_weak && *is_weak);
        }
    }

    /// Whether a reference is to a version in one of the libraries that the system's archives stand for.
    pub fn is_from_system(&self, symbol: &Symbol) -> bool {
        symbol.version_file.is_some_and(|file| self.system.contains(file))
    }

    /// The name of a definition that is not a plugin's own.
    fn name_of(&self, name: &[u8], version: Option<&[u8]>) -> Vec<u8> {
        let first = self.global.iter().find_map(|offers| Some((offers, *offers.defaults.get(name)?)));
        let is_plain = first.is_none_or(|(offers, default)| {
            !offers.is_system && default == version && !(version.is_some() && self.asked_of_system.contains(name))
        });
        if is_plain { name.to_vec() } else { [name, b"@", version.unwrap_or_default()].concat() }
    }
}

/// The names that one linked file uses.
pub struct Names<'a> {
    pub common: &'a Common<'a>,
    pub own: &'a Offers<'a>,
    /// The files that it sees, in order.
    pub scope: Vec<&'a Offers<'a>>,
}

impl<'a> Names<'a> {
    /// Whether a reference asks for a version that its library lacks.
    pub fn lacks_version(&self, symbol: &Symbol) -> bool {
        let library = || self.scope.iter().find(|offers| Some(offers.soname) == symbol.version_file);
        let lacks =
            |it: &&Offers| !it.versions.is_empty() && symbol.version.is_some_and(|own| !it.versions.contains(own));
        symbol.version_file.is_some() && symbol.binding != elf::STB_WEAK && library().is_some_and(lacks)
    }

    /// Whether it is up to the link's objects or to another plugin to define what a reference means.
    pub fn is_unbound(&self, symbol: &Symbol<'a>) -> bool {
        !self.common.is_from_system(symbol) && self.scope.iter().all(|offers| offers.version_for(symbol).is_none())
    }

    /// Whether a reference could mean another plugin's definition than the link's choice, if that were opened first.
    pub fn is_contested(&self, symbol: &Symbol<'a>) -> bool {
        let Some(&(count, are_weak)) = self.common.definers.get(symbol.name) else { return false };
        let is_fixed =
            symbol.value.is_some() && (symbol.binding == elf::STB_LOCAL || symbol.visibility != elf::STV_DEFAULT);
        let others = self.common.plugins.iter().filter(|_| symbol.binding == elf::STB_GLOBAL);
        match self.scope.iter().chain(others).find(|offers| offers.version_for(symbol).is_some()) {
            _ if is_fixed || self.common.is_from_system(symbol) => false,
            // Weak definitions of one name, such as those of a C++ template, are meant to be the same.
            Some(chosen) => chosen.own.contains_key(symbol.name) && count > 1 && !are_weak,
            None => true,
        }
    }

    pub fn is_bound_to_system(&self, symbol: &Symbol<'a>) -> bool {
        self.scope.iter().find(|offers| offers.version_for(symbol).is_some()).is_some_and(|offers| offers.is_system)
    }

    /// The name by which to refer to a symbol.
    pub fn of_reference(&self, symbol: &Symbol<'a>) -> Vec<u8> {
        match self.scope.iter().find_map(|offers| Some((offers, offers.version_for(symbol)?))) {
            Some((offers, _)) if offers.soname.is_empty() => symbol.name.to_vec(),
            Some((offers, version)) if !offers.is_system => self.name_in(offers, symbol.name, version),
            _ if self.common.is_from_system(symbol) && symbol.name == glibc::FIND_OBJECT.0 => {
                glibc::FIND_OBJECT.1.into()
            }
            _ if self.common.is_from_system(symbol) => glibc::current_name(symbol.name, symbol.version),
            _ => symbol.name.to_vec(),
        }
    }

    /// The name by which to take a symbol's address, if that is an executable's stub.
    pub fn of_canonical(&self, symbol: &Symbol) -> Option<Vec<u8>> {
        self.common.canonical.contains(symbol.name).then(|| [symbol.name, b"@address"].concat())
    }

    /// The name under which to define one of the file's own symbols.
    pub fn of_definition(&self, symbol: &Symbol) -> Vec<u8> {
        self.name_in(self.own, symbol.name, symbol.version)
    }

    /// The name of another plugin's definition for an unbound reference. It would be opened with `RTLD_GLOBAL` first.
    pub fn in_another_plugin(&self, symbol: &Symbol<'a>) -> Option<Vec<u8>> {
        self.common
            .plugins
            .iter()
            .find_map(|offers| Some(self.name_in(offers, symbol.name, offers.version_for(symbol)?)))
    }

    fn name_in(&self, offers: &Offers, name: &[u8], version: Option<&[u8]>) -> Vec<u8> {
        match offers.plugin.filter(|_| !offers.unique.contains(name)) {
            Some(plugin) => [name, b"@", version.unwrap_or(b"plugin"), format!(".{plugin}").as_bytes()].concat(),
            None => self.common.name_of(name, version),
        }
    }
}
