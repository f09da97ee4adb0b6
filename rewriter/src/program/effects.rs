//! The effects of each instruction of an object. Few are distinct, so an instruction only has two bytes to name its own.

use halite_assembler::Effects;
use rustc_hash::FxBuildHasher;
use std::hash::BuildHasher;
use std::ops::Range;

/// So many instructions share their names for effects, which therefore always fit.
const CHUNK: usize = 1 << u16::BITS;

pub struct EffectList {
    names: Vec<u16>,
    distinct: Vec<Effects>,
    /// Where each chunk's part of `distinct` starts.
    firsts: Vec<u32>,
}

impl EffectList {
    pub fn new<'a>(count: usize, all: impl Iterator<Item = &'a Effects>) -> Self {
        let mut list = Self { names: Vec::with_capacity(count), distinct: Vec::new(), firsts: Vec::new() };
        // The latest name for each hash. Where two effects collide, they are only stored again.
        let (mut recent, mut first) = ([0u16; 1024], 0);
        all.for_each(|effects| {
            if list.names.len().is_multiple_of(CHUNK) {
                first = list.distinct.len();
                list.firsts.push(first as u32);
            }
            let name = &mut recent[FxBuildHasher.hash_one(effects) as usize % 1024];
            if list.distinct.get(first + usize::from(*name)) != Some(effects) {
                *name = (list.distinct.len() - first) as u16;
                list.distinct.push(*effects);
            }
            list.names.push(*name);
        });
        list
    }

    /// The effects of some instructions.
    pub fn of(&self, range: Range<usize>) -> impl DoubleEndedIterator<Item = Effects> + ExactSizeIterator {
        range.map(|index| self[index])
    }
}

impl std::ops::Index<usize> for EffectList {
    type Output = Effects;
    #[inline]
    fn index(&self, index: usize) -> &Effects {
        &self.distinct[self.firsts[index / CHUNK] as usize + usize::from(self.names[index])]
    }
}
