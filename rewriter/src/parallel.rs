//! Spreads work over the cores, when there is enough of it.

use rayon::prelude::*;
use std::collections::VecDeque;
use std::iter::from_fn;
use std::sync::Mutex;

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

/// Like [`map`], for work on objects. `describe` gives an item's object, by its number, and its size.
///
/// An object goes to the same thread in each phase, which has it in its cache and frees what it allocated itself. A
/// thread starts with its largest, and ends by taking the smallest of the others', so that none is waited for.
pub fn map_objects<T: Send, U: Send>(
    items: impl IntoIterator<Item = T>,
    describe: impl Fn(&T) -> (u32, usize),
    work: impl Fn(T) -> U + Sync + Send,
) -> Vec<U> {
    let items = Vec::from_iter(items);
    let mut order: Vec<_> = items.iter().map(describe).zip(0..items.len()).collect();
    if order.iter().map(|&((_, size), _)| size).sum::<usize>() < PARALLEL_SIZE {
        return items.into_iter().map(work).collect();
    }
    order.sort_unstable_by_key(|&((_, size), _)| size);
    let mut results: Vec<Option<U>> = items.iter().map(|_| None).collect();
    let mut jobs: Vec<_> = items.into_iter().zip(&mut results).map(Some).collect();
    let threads = rayon::current_num_threads();
    let mut queues: Vec<_> = (0..threads).map(|_| VecDeque::new()).collect();
    order.into_iter().for_each(|((number, _), index)| queues[number as usize % threads].extend(jobs[index].take()));

    let queues: Vec<_> = queues.into_iter().map(Mutex::new).collect();
    let queue = |thread: usize| queues[thread % threads].lock().expect("no job runs under the lock");
    (0..threads).into_par_iter().with_max_len(1).for_each(|_| {
        let own = rayon::current_thread_index().unwrap_or_default();
        let taken = (1..threads).flat_map(|other| from_fn(move || queue(own + other).pop_front()));
        from_fn(|| queue(own).pop_back()).chain(taken).for_each(|(item, result)| *result = Some(work(item)));
    });
    drop((queues, jobs));
    results.into_iter().map(|result| result.expect("each job has run")).collect()
}

/// Does two jobs, which together are work on `size` bytes.
pub fn join<A: Send, B: Send>(size: usize, one: impl FnOnce() -> A + Send, other: impl FnOnce() -> B + Send) -> (A, B) {
    if size < PARALLEL_SIZE { (one(), other()) } else { rayon::join(one, other) }
}

/// Does `work`, which rewrites up to `size` bytes. If that is much, it runs on a thread of the pool, where it can reuse
/// the memory that its jobs free, and another thread fills the tables that it will need.
pub fn in_pool<T: Send>(size: usize, work: impl FnOnce() -> T + Send) -> T {
    if size < PARALLEL_SIZE { work() } else { rayon::join(work, halite_assembler::fill_tables).0 }
}
