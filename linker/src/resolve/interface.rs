//! What a module shows the outside: its entry point and exports.

use crate::error::{Error, Result, UndefinedSymbol, printable};
use crate::options::Options;
use crate::resolve::objects::Object;
use crate::resolve::symbols::{Meaning, Place, Symbols};
use crate::select::Reason;
use crate::select::roots::{HANDLER_ENTRY, TRANSLATOR, declared, entry_name, runtime_exports};
use object::elf;

pub struct Interface<'data> {
    /// `None` in a library with no C library.
    pub entry: Option<Meaning<'data>>,
    /// `None` in a module with no original addresses.
    pub handler_entry: Option<Meaning<'data>>,
    /// In order of their names. `None` in a program.
    pub exports: Option<Vec<(&'data [u8], Meaning<'data>)>>,
}

impl<'data> Interface<'data> {
    pub fn new(objects: &[Object], symbols: &Symbols<'data>, options: &'data Options) -> Result<Self> {
        let entry = symbols.defined(entry_name(options));
        if entry.is_none() && (!options.library || options.entry.is_some()) {
            return Err(Error::Usage(format!(
                "the entry point `{}` is not defined; define it, name another with --entry, or link \
                 with the start files",
                printable(entry_name(options))
            )));
        }
        if entry.is_some_and(|entry| !is_code(objects, entry)) {
            let name = printable(entry_name(options));
            return Err(Error::Usage(format!("the entry point `{name}` is not a function; name one with --entry")));
        }
        if let Some(name) = options.required.iter().find(|name| symbols.defined(name).is_none()) {
            let used_by = "--require-defined".to_owned();
            return Err(Error::Undefined(vec![UndefinedSymbol { name: printable(name), used_by }]));
        }
        if !options.library && !options.exports.is_empty() {
            return Err(Error::Usage("only a library has exports; add --library".to_owned()));
        }
        let exports = options.library.then(|| exports(objects, symbols, options)).transpose()?;
        Ok(Self { entry, handler_entry: symbols.defined(HANDLER_ENTRY), exports })
    }

    /// Everything that the outside can reach.
    pub fn meanings(&self) -> impl Iterator<Item = Meaning<'data>> {
        self.entry.into_iter().chain(self.exports.as_deref().unwrap_or_default().iter().map(|&(_, meaning)| meaning))
    }
}

fn exports<'data>(
    objects: &[Object],
    symbols: &Symbols<'data>,
    options: &'data Options,
) -> Result<Vec<(&'data [u8], Meaning<'data>)>> {
    let mut exports = Vec::new();
    if options.exports.is_empty() {
        let visible = symbols.globals.iter().filter(|global| {
            let is_named = global.object.is_some_and(|number| {
                objects[number as usize].reason == Reason::Named
                    || objects[number as usize].scope.is_some_and(|scope| scope.is_exported)
            });
            (is_named || (global.object.is_some() && options.version_script.names(global.name)))
                && !global.hidden
                && !options.version_script.hides(global.name)
                && is_code(objects, global.meaning)
                && !global.name.starts_with(b"__halite_")
        });
        for global in visible {
            let origin = global.object.map_or("", |number| objects[number as usize].origin);
            check_name(origin, global.name)?;
            exports.push((global.name, global.meaning));
        }
    }
    let mut missing = Vec::new();
    let renamed = options.renamed_exports.iter().map(|(name, symbol)| (name, symbol));
    for (name, symbol) in options.exports.iter().map(|name| (name, name)).chain(renamed) {
        match symbols.defined(symbol) {
            Some(meaning) if !is_code(objects, meaning) => {
                let name = printable(name);
                let problem = format!(
                    "cannot export `{name}`, which is not a function; export a function that returns its address"
                );
                return Err(Error::Usage(problem));
            }
            Some(meaning) => exports.push((name.as_bytes(), meaning)),
            None => missing.push(UndefinedSymbol { name: printable(name), used_by: "the list of exports".to_owned() }),
        }
    }
    for name in declared(options, "function") {
        let meaning = symbols.defined(name).filter(|&meaning| is_code(objects, meaning));
        exports.extend(meaning.map(|meaning| (name.as_bytes(), meaning)));
    }
    for name in runtime_exports(options, true).chain([TRANSLATOR]) {
        exports.extend(symbols.defined(name).map(|meaning| (name.as_bytes(), meaning)));
    }
    exports.sort_unstable_by_key(|&(name, _)| name);
    exports.dedup_by_key(|&mut (name, _)| name);
    if missing.is_empty() { Ok(exports) } else { Err(Error::Undefined(missing)) }
}

/// Hosts name exports and imports by UTF-8 strings.
pub fn check_name(origin: &str, name: &[u8]) -> Result<()> {
    let problem = || format!("`{}` is not UTF-8, so a host cannot name it; rename it", name.escape_ascii());
    str::from_utf8(name).map(drop).map_err(|_| Error::input(origin, problem()))
}

fn is_code(objects: &[Object], meaning: Meaning) -> bool {
    let Place::Section { id, .. } = meaning.place else {
        return false;
    };
    objects[id.object as usize].sections[id.index as usize].has(elf::SHF_EXECINSTR)
}
