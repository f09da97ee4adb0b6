//! Spreads work over the cores, when there is enough of it.

use rayon::prelude::*;
use std::sync::Once;

/// Work on fewer bytes is done before other threads could be woken. A JIT links many such modules.
const PARALLEL_SIZE: usize = 64 * 1024;

/// Maps `items`, which together are work on `size` bytes.
pub fn map<T: Send, U: Send>(
    items: impl IntoIterator<Item = T>,
    size: usize,
    work: impl Fn(T) -> U + Sync + Send,
) -> Vec<U> {
    if size < PARALLEL_SIZE {
        return items.into_iter().map(work).collect();
    }
    // Items differ in size a thousandfold, so any one of them may be worth stealing.
    Vec::from_iter(items).into_par_iter().with_max_len(1).map(work).collect()
}

/// Like [`map`]. Of several errors it gives the first in order, not in time.
pub fn try_map<T: Send, U: Send, E: Send>(
    items: impl IntoIterator<Item = T>,
    size: usize,
    work: impl Fn(T) -> Result<U, E> + Sync + Send,
) -> Result<Vec<U>, E> {
    if size < PARALLEL_SIZE {
        let items = items.into_iter();
        let mut results = Vec::with_capacity(items.size_hint().0);
        for item in items {
            results.push(work(item)?);
        }
        return Ok(results);
    }
    map(items, size, work).into_iter().collect()
}

/// Has another thread fill the tables that rewriting takes, if up to `size` bytes are about to be rewritten.
pub fn prepare(size: usize) {
    static ONCE: Once = Once::new();
    if size >= PARALLEL_SIZE {
        ONCE.call_once(|| rayon::spawn(halite_assembler::fill_tables));
    }
}
