//! Profiles: how often each block ran in an instrumented module.
//!
//! A profile is a copy of that module's counters, which are a list of records, one for each function. `docs/profiles.md`
//! has their layout. The guest wrote all of it, and perhaps another program did. So a profile only ever chooses among
//! things that are right.

use crate::program::Unit;
use crate::read::Names;
use rustc_hash::FxHashMap;

/// The section that holds the counters.
pub const COUNTER_SECTION: &str = ".halite.counters";
/// Where a record has its function's address.
pub const RECORD_ADDRESS: u64 = 4;
const MAGIC: [u8; 4] = *b"HLp1";
const HEADER_SIZE: usize = 24;

/// How often the blocks of a program ran.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Profile {
    functions: FxHashMap<u64, Vec<Counters>>,
}

/// What is known of one block.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Counters {
    pub count: u64,
    /// How often its conditional jump was not taken.
    pub not_taken: u64,
    /// The key of the function that its indirect branch mostly went to, and a lower bound on how often.
    pub vote: Option<(u64, u64)>,
}

/// Some bytes are not a profile.
#[derive(Debug, thiserror::Error)]
#[error("it is not a profile, or is damaged at byte {0}; make one with `halite run --write-profile`")]
pub struct ProfileError(usize);

impl Profile {
    /// Adds the counts in a profile's file, which may be several such files end to end.
    pub fn add(&mut self, bytes: &[u8]) -> Result<(), ProfileError> {
        let (mut records, mut rest) = (Vec::new(), bytes);
        while !rest.is_empty() || records.is_empty() {
            let error = ProfileError(bytes.len() - rest.len());
            records.push(Record::split_off(&mut rest).ok_or(error)?);
        }
        let keys = FxHashMap::from_iter(records.iter().map(|record| (record.address, record.key)));
        for record in records.iter().filter(|record| record.blocks.iter().any(|block| *block != [0; 16])) {
            let sums = self.functions.entry(record.key).or_default();
            sums.resize(record.blocks.len(), Counters::default());
            for (sum, block) in sums.iter_mut().zip(record.blocks) {
                let [count, second] = [0, 1].map(|word| u64::from_le_bytes(block.as_chunks().0[word]));
                sum.count = sum.count.saturating_add(count);
                sum.not_taken = sum.not_taken.saturating_add(second);
                sum.vote = match (sum.vote, keys.get(&(second as u32)).map(|&key| (key, second >> 32))) {
                    (Some((key, margin)), Some((same, more))) if key == same => Some((key, margin + more)),
                    (one, other) => one.into_iter().chain(other).max_by_key(|&(_, margin)| margin),
                };
            }
        }
        Ok(())
    }

    /// The counters of the function with this key, if it ran.
    pub(super) fn of(&self, key: u64) -> Option<&[Counters]> {
        self.functions.get(&key).map(Vec::as_slice)
    }
}

impl std::fmt::Debug for Profile {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Profile({} functions)", self.functions.len())
    }
}

struct Record<'a> {
    address: u32,
    key: u64,
    blocks: &'a [[u8; 16]],
}

impl<'a> Record<'a> {
    fn split_off(bytes: &mut &'a [u8]) -> Option<Self> {
        let header = bytes.split_off(..HEADER_SIZE).filter(|header| header.starts_with(&MAGIC))?;
        let [first, key, blocks] = [0, 1, 2].map(|word| u64::from_le_bytes(header.as_chunks().0[word]));
        let blocks = bytes.split_off(..usize::try_from(blocks).ok()?.checked_mul(16)?)?.as_chunks().0;
        Some(Self { address: (first >> 32) as u32, key, blocks })
    }
}

/// The start of a function's record, but for its address.
pub fn record_header(unit: &Unit, names: &Names, function: usize) -> Vec<u8> {
    let (key, blocks) = (key(unit, names, function), unit.graph.blocks_of(function).len() as u64);
    [&MAGIC[..], &[0; 4], &key.to_le_bytes(), &blocks.to_le_bytes()].concat()
}

/// What a function is known by in a profile: its name and the shape of its code. So a profile still serves the
/// functions that a change to the program has left alone.
pub(super) fn key(unit: &Unit, names: &Names, function: usize) -> u64 {
    let start = unit.code.outline.functions[function];
    let mut shape = names.at(start).map_or_else(|| names.describe(start).into_bytes(), <[u8]>::to_vec);
    for block in unit.graph.blocks_of(function) {
        let instructions = &unit.code.instructions[unit.graph.instructions(block)];
        shape.extend(instructions.iter().filter(|it| !it.is_padding()).map(|it| it.size).chain([0]));
    }
    u64::from_le_bytes(blake3::hash(&shape).as_bytes().as_chunks().0[0])
}
