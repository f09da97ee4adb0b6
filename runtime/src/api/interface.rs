//! What a module says of its own functions. `docs/abi.md` gives the form of the text.

use std::collections::BTreeMap;

/// The lines of a module's interface note.
#[derive(Default)]
pub(crate) struct Interface {
    /// The digest of each set of bindings that the module was built for, by the set's name.
    pub digests: BTreeMap<Box<str>, Box<str>>,
    /// The rest of each function's line, by its name: its signature, then its declaration.
    pub functions: BTreeMap<Box<str>, Box<str>>,
}

impl Interface {
    pub fn parse(note: &[u8]) -> Self {
        let mut interface = Self::default();
        for line in String::from_utf8_lossy(note).lines() {
            let mut words = line.splitn(3, ' ');
            let table = match words.next() {
                Some("bindings") => &mut interface.digests,
                Some("function") => &mut interface.functions,
                _ => continue,
            };
            table.extend(words.next().zip(words.next()).map(|(name, rest)| (name.into(), rest.into())));
        }
        interface
    }
}
