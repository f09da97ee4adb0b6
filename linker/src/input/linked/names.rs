//! Gives versioned symbols names that a static link can match.
//!
//! A symbol keeps its plain name wherever the dynamic linker would bind that name to it, so that a program can still
//! replace it. Otherwise it is called `NAME@VERSION`. A plugin's symbols replace nobody's, so each plugin adds its
//! number to their names.

use super::image::{Image, Symbol};
use crate::libc;
use object::elf;
use rustc_hash::{FxHashMap, FxHashSet};

/// The linker defines these for the module as a whole, though older libraries export their own.
const BOUNDS: [&[u8]; 8] =
    [b"_init", b"_fini", b"_end", b"_edata", b"__bss_start", b"_etext", b"__data_start", b"data_start"];

/// What one linked file defines.
pub struct Offers<'data> {
    /// For each name, the version of its default definition.
    defaults: FxHashMap<&'data [u8], Option<&'data [u8]>>,
    /// Each name with each of its versions.
    versioned: FxHashSet<(&'data [u8], &'data [u8])>,
    versions: FxHashSet<&'data [u8]>,
    /// The names of which the whole process has one definition.
    unique: FxHashSet<&'data [u8]>,
}

/// The names that one linked file uses.
pub struct Names<'a> {
    /// Its number, if it is a plugin.
    plugin: Option<usize>,
    /// The files that it sees, in the dynamic linker's order, each with its number if it is a plugin.
    scope: Vec<(&'a Offers<'a>, Option<usize>)>,
}

/// Whether other files can bind to a symbol.
pub fn is_offered(symbol: &Symbol) -> bool {
    symbol.value.is_some()
        && symbol.binding != elf::STB_LOCAL
        && symbol.version != Some(symbol.name)
        && !BOUNDS.contains(&symbol.name)
}

/// Whether a reference is to a version in one of the libraries that the system's archives stand for.
pub fn is_from_system(symbol: &Symbol) -> bool {
    symbol.version_file.is_some_and(|file| libc::archive_for(file).is_some())
}

impl<'data> Offers<'data> {
    pub fn new(image: &Image<'data>) -> Self {
        let offered = || image.symbols.iter().filter(|symbol| is_offered(symbol));
        Self {
            defaults: offered()
                .filter(|symbol| symbol.is_default)
                .map(|symbol| (symbol.name, symbol.version))
                .collect(),
            versioned: offered().filter_map(|symbol| Some((symbol.name, symbol.version?))).collect(),
            versions: image.symbols.iter().filter(|it| it.value.is_some()).filter_map(|it| it.version).collect(),
            unique: offered()
                .filter(|symbol| symbol.binding == elf::STB_GNU_UNIQUE)
                .map(|symbol| symbol.name)
                .collect(),
        }
    }

    /// A definition with no version satisfies a reference to any.
    fn satisfies(&self, symbol: &Symbol) -> bool {
        let default = self.defaults.get(symbol.name);
        symbol.version.map_or(default.is_some(), |version| {
            default == Some(&None) || self.versioned.contains(&(symbol.name, version))
        })
    }
}

impl<'a> Names<'a> {
    pub fn new(plugin: Option<usize>, scope: Vec<(&'a Offers<'a>, Option<usize>)>) -> Self {
        Self { plugin, scope }
    }

    pub fn is_plugin(&self) -> bool {
        self.plugin.is_some()
    }

    /// Whether a reference asks for a version that no library has.
    pub fn lacks_version(&self, symbol: &Symbol) -> bool {
        let has =
            |offers: &Offers| symbol.version.is_some_and(|it| offers.versions.contains(it)) || offers.satisfies(symbol);
        let is_needed = symbol.version_file.is_some() && symbol.binding != elf::STB_WEAK && !is_from_system(symbol);
        is_needed && !self.scope.iter().any(|(offers, _)| has(offers))
    }

    /// The name by which to refer to a symbol.
    pub fn of_reference(&self, symbol: &Symbol) -> Vec<u8> {
        match self.scope.iter().find(|(offers, _)| offers.satisfies(symbol)) {
            _ if is_from_system(symbol) => symbol.name.to_vec(),
            Some(&(offers, Some(plugin))) if !offers.unique.contains(symbol.name) => {
                let is_default = symbol.version.is_none() || offers.defaults.get(symbol.name) == Some(&None);
                of_plugin(symbol, if is_default { offers.defaults[symbol.name] } else { symbol.version }, plugin)
            }
            _ => self.of_global(symbol),
        }
    }

    /// The names under which to define one of the file's own symbols.
    pub fn of_definition(&self, symbol: &Symbol) -> impl Iterator<Item = Vec<u8>> + use<> {
        let names = match self.plugin.filter(|_| symbol.binding != elf::STB_GNU_UNIQUE) {
            Some(plugin) => [Some(of_plugin(symbol, symbol.version, plugin)), None],
            None => [symbol.is_default.then(|| symbol.name.to_vec()), Some(self.of_global(symbol))],
        };
        names.into_iter().flatten()
    }

    fn of_global(&self, symbol: &Symbol) -> Vec<u8> {
        let first = || self.scope.iter().find_map(|(offers, _)| offers.defaults.get(symbol.name));
        match symbol.version {
            Some(version) if !first().is_some_and(|first| first.is_none_or(|first| first == version)) => {
                [symbol.name, b"@", version].concat()
            }
            _ => symbol.name.to_vec(),
        }
    }
}

fn of_plugin(symbol: &Symbol, version: Option<&[u8]>, plugin: usize) -> Vec<u8> {
    [symbol.name, b"@", version.unwrap_or(b"plugin"), format!(".{plugin}").as_bytes()].concat()
}
