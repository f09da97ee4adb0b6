//! Names for C's identifiers in a language that has other keywords, and no separate space for tags.

use crate::header::{Declared, Header, Type};
use std::collections::HashSet;

/// The names that are taken in one scope.
#[derive(Clone)]
pub struct Scope(HashSet<String>);

impl Scope {
    /// A scope in which the words of each text are taken.
    pub fn without(texts: &[&str]) -> Self {
        Self(texts.iter().flat_map(|text| text.split_whitespace()).map(Into::into).collect())
    }

    /// Takes `wanted`, with underscores after it until it is free.
    pub fn claim(&mut self, wanted: &str) -> String {
        let mut name = wanted.replace('$', "_");
        while !self.0.insert(name.clone()) {
            name.push('_');
        }
        name
    }

    /// Names for `params` that hide nothing in this scope.
    pub fn params(&self, params: &[Declared]) -> Vec<String> {
        let mut names: Vec<String> = Vec::new();
        for (index, param) in params.iter().enumerate() {
            let mut name =
                if param.name.is_empty() { format!("argument_{index}") } else { param.name.replace('$', "_") };
            while self.0.contains(&name) || names.contains(&name) {
                name.push('_');
            }
            names.push(name);
        }
        names
    }
}

/// The names of a header's types and constants. Each list is in the header's order.
pub struct Names {
    pub scope: Scope,
    pub records: Vec<String>,
    /// An alias that would only repeat another name has none.
    pub aliases: Vec<Option<String>>,
    pub constants: Vec<String>,
}

impl Names {
    pub fn new(header: &Header, mut scope: Scope) -> Self {
        let constants = header.constants.iter().map(|constant| scope.claim(&constant.name)).collect();
        let mut seen = HashSet::new();
        let aliases = header.aliases.iter().map(|alias| {
            let is_tag = matches!(alias.ty, Type::Record(index) if header.records[index].name == alias.name);
            (!is_tag && seen.insert(&alias.name)).then(|| scope.claim(&alias.name))
        });
        let aliases = aliases.collect();
        let records = header.records.iter().map(|record| scope.claim(&record.name)).collect();
        Self { scope, records, aliases, constants }
    }
}
