//! Guest threads overwrite and unmap their memory while the host uses every API on what it finds.
//!
//! `HALITE_SCRIBBLE_SEEDS` sets the number of seeds, for a longer campaign.

use crate::common::at_both_bases;
use crate::{GUEST, config, start_thread};
use halite_runtime::{Budget, Func, Guest, Handle, Instance, Ptr, Result};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::Duration;

const CANARY: u64 = 0x5afe_5afe_5afe_5afe;

/// A xorshift generator.
pub struct Random(pub u64);

impl Random {
    pub fn below(&mut self, limit: u64) -> u64 {
        self.0 ^= self.0 << 13;
        self.0 ^= self.0 >> 7;
        self.0 ^= self.0 << 17;
        (self.0 >> 8) % limit
    }
}

/// Follows `word` as every kind of reference. Errors are expected; panics and crashes are not.
fn follow(guest: &mut Guest, word: u64) {
    let pointer = Ptr::<u64>::new(word);
    let next = guest.read(pointer).unwrap_or(word);
    _ = guest.read_slice(pointer.slice(next as usize));
    _ = guest.read_c_string(pointer.cast(), 1000);
    _ = guest.write(pointer, next);
    _ = guest.view_mut(pointer.slice(4)).map(|view| view.fill(0));
    _ = guest.handles().get(Handle::<Arc<AtomicU64>>::new(word as u32));
    _ = guest.handles().remove(Handle::<String>::new(word as u32));
}

/// Uses the instance until something stops it. Returns how many words the guest was seen to change.
fn exercise(guest: &mut Instance, seed: u64, canary: &Arc<AtomicU64>) -> u32 {
    let mut changed = 0;
    let mut attempt = || -> Result<()> {
        let mut random = Random(seed.wrapping_mul(0x9e37_79b9_7f4a_7c15) | 1);
        let words = guest.alloc::<u64>(512)?;
        let handle = guest.handles().insert(canary.clone())?;
        let callback = guest.callback(|guest, word: u64| {
            follow(guest, word);
            guest.call::<_, i32>("add", (1, 2))
        })?;
        let page: Ptr<u64> = guest.call("map", 4096)?;
        let mut other = guest.share()?;

        // The live part of the stack with the host's buffers above it, and the data with the heap.
        // Some seeds spare one of those, so that the guest lives longer.
        let mut address = |name| guest.call::<_, u64>(name, ());
        let (stack, data, heap) = (address("stack_pointer")? - 2048, address("data_start")?, address("heap_end")?);
        let (top, bottom) = (words.ptr().offset() + 8192, [stack, words.ptr().offset()][seed as usize % 2]);
        let data = if seed.is_multiple_of(3) { [words.ptr().offset(); 2] } else { [data, heap] };
        let plan = [random.0, bottom, top - bottom, data[0], (data[1] - data[0]).max(8)];
        let plan = guest.alloc_slice(&plan)?;
        start_thread(guest, "unmap_and_map", page.offset())?;
        // A guest that has overwritten its own locks may never return.
        guest.set_budget(Budget::new().wall(Duration::from_millis(300)))?;
        start_thread(guest, "scribble", plan.ptr().offset())?;

        while changed < 200 && !guest.is_poisoned() {
            let word = guest.read(words.ptr().at(random.below(512) as usize))?;
            changed += u32::from(word != 0);
            follow(guest, word);
            follow(&mut other, page.offset());
            let copy = guest.alloc_slice(&[word, handle.bits().into()])?;
            guest.usage();
            _ = match random.below(100) {
                0 if changed > 150 => Func::<u64, i32>::at(word & !31).call(guest, word),
                1..5 => other.call("accumulate", word),
                5..10 => guest.call("say", (1, copy.ptr())),
                10..50 => guest.call("call", (callback.func(), word)),
                _ => guest.call("add", (1, 2)),
            };
        }
        Ok(())
    };
    _ = attempt();
    changed
}

#[test]
fn the_host_and_the_neighbours_are_untouched() {
    let seeds = std::env::var("HALITE_SCRIBBLE_SEEDS").map_or(24, |count| count.parse().unwrap());
    at_both_bases(&GUEST, &config(), |first| {
        let (template, is_zero) = (first.template(), first.base() == 0);
        let below = template.instantiate().unwrap();
        let mut guest = if is_zero { first } else { template.instantiate().unwrap() };
        let neighbours = [below, template.instantiate().unwrap()];
        let memory = |instance: &Instance| {
            let offsets = (0..4 << 20).chain((1 << 32) - (2 << 20)..1 << 32).step_by(4096);
            offsets.map(|offset| instance.read(Ptr::<[u8; 4096]>::new(offset)).ok()).collect::<Vec<_>>()
        };
        let before = neighbours.each_ref().map(memory);
        let (on_heap, on_stack) = (Arc::new(AtomicU64::new(CANARY)), [CANARY; 64]);

        let mut changed = 0;
        // On a slow machine many seeds may use their time up before the guest has begun.
        for seed in 1..=seeds + 200 {
            if seed > seeds && changed > 0 {
                break;
            }
            changed += exercise(&mut guest, seed, &on_heap);
            guest.reset().unwrap();
            assert_eq!((on_heap.load(SeqCst), *std::hint::black_box(&on_stack)), (CANARY, [CANARY; 64]), "seed {seed}");
        }
        assert!(changed > 0, "the guest never scribbled");
        assert!(neighbours.each_ref().map(memory) == before);
    });
}
