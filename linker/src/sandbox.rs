//! Rewrites the chosen objects that are still ordinary.

use crate::elf::{LE, Tables};
use crate::error::{Error, Result};
use crate::options::{Options, Strip};
use crate::parallel;
use crate::select::Chosen;
use halite_rewriter::{rewrite_object, sandbox_of};
use object::read::elf::Sym;
use rustc_hash::FxHashSet;
use std::borrow::Cow;

/// The sandboxed form of each object.
///
/// Assembly may keep a register across a call to another object, against the calling convention.
/// The callee's object is then rewritten again to honour that, which may in turn bind its callees.
pub fn rewrite<'data>(chosen: &[Chosen<'data>], options: &Options) -> Result<Vec<Cow<'data, [u8]>>> {
    let mut rewriting = halite_rewriter::Options { strip_debug: options.strip != Strip::Nothing, ..Default::default() };
    let mut sandboxed: Vec<_> = chosen.iter().map(|object| Cow::Borrowed(object.bytes)).collect();
    let mut ordinary = Vec::new();
    for (number, object) in chosen.iter().enumerate() {
        if sandbox_of(object.bytes).map_err(|error| Error::input(&object.origin, error))?.is_none() {
            ordinary.push(number);
        }
    }
    let mut preserved = FxHashSet::default();
    let mut stale = ordinary.clone();
    while !stale.is_empty() {
        let size = stale.iter().map(|&number| chosen[number].bytes.len()).sum();
        let results = parallel::try_map(&stale, size, |&number| {
            rewrite_object(chosen[number].bytes, &rewriting)
                .map_err(|error| Error::input(&chosen[number].origin, error))
        })?;
        let known = rewriting.preserve.len();
        for (&number, rewritten) in stale.iter().zip(results) {
            sandboxed[number] = Cow::Owned(rewritten.bytes);
            rewriting.preserve.extend(rewritten.keeps_across.into_iter().filter(|name| preserved.insert(name.clone())));
        }
        let fresh: FxHashSet<&[u8]> = rewriting.preserve[known..].iter().map(Vec::as_slice).collect();
        stale = ordinary
            .iter()
            .copied()
            .filter(|&number| !fresh.is_empty() && defines_any(&chosen[number], &fresh))
            .collect();
    }
    Ok(sandboxed)
}

fn defines_any(object: &Chosen, names: &FxHashSet<&[u8]>) -> bool {
    Tables::parse(&object.origin, object.bytes).is_ok_and(|tables| {
        tables.globals().flatten().any(|(_, name, symbol)| !symbol.is_undefined(LE) && names.contains(name))
    })
}
