//! Rewrites the chosen objects that are still ordinary.

pub mod unused;

use crate::error::{Error, Result};
use crate::input::elf::each_global;
use crate::options::{Options, Strip};
use crate::parallel;
use crate::select::Chosen;
use halite_rewriter::{rewrite_object, target_of};
use rustc_hash::FxHashSet;
use std::borrow::Cow;

/// The sandboxed form of each object, without its `unused` functions.
///
/// Assembly may keep a register across a call to another object, against the calling convention.
/// The callee's object is then rewritten again to honour that, which may in turn bind its callees.
pub fn rewrite<'data>(
    chosen: &[Chosen<'data>],
    unused: &[Vec<Vec<u8>>],
    options: &Options,
) -> Result<Vec<Cow<'data, [u8]>>> {
    let (target, strip_debug) = (options.target, options.strip != Strip::Nothing);
    let mut rewriting = halite_rewriter::Options { target, strip_debug, ..Default::default() };
    let mut sandboxed: Vec<_> = chosen.iter().map(|object| Cow::Borrowed(object.bytes)).collect();
    // The rewriter says what is wrong with an object of another target or format.
    let is_done = |number: &usize| matches!(target_of(chosen[*number].bytes), Ok(Some(found)) if found == target);
    let ordinary: Vec<_> = (0..chosen.len()).filter(|number| !is_done(number)).collect();
    let mut preserved = FxHashSet::default();
    let mut stale = ordinary.clone();
    while !stale.is_empty() {
        let size = stale.iter().map(|&number| chosen[number].bytes.len()).sum();
        let results = parallel::try_map(&stale, size, |&number| {
            let unused = unused.get(number).cloned().unwrap_or_default();
            rewrite_object(chosen[number].bytes, &halite_rewriter::Options { unused, ..rewriting.clone() })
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
    let mut is_found = false;
    each_global(&object.origin, object.bytes, |global| is_found |= global.is_defined && names.contains(global.name))
        .is_ok_and(|()| is_found)
}
