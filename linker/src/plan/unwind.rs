//! Plans the module's `.eh_frame`, and `.eh_frame_hdr`, the sorted index that unwinders search.

use crate::resolve::Program;
use crate::resolve::objects::SectionId;
use crate::rewrite::Live;
use halite_rewriter::Record;
use rustc_hash::FxHashMap;
use smallvec::{SmallVec, smallvec};

const TERMINATOR_SIZE: u64 = 4;
const INDEX_HEADER_SIZE: u64 = 12;
const INDEX_ENTRY_SIZE: u64 = 8;

pub struct Placed<'a> {
    pub section: SectionId,
    pub record: &'a Record<'a>,
    pub offset: u64,
    /// For a frame description, the offset of its common entry.
    pub common: Option<u64>,
}

/// The records of live code, with each distinct common entry once.
pub struct Unwind<'a> {
    pub records: Vec<Placed<'a>>,
    records_size: u64,
    pub descriptions: u64,
}

impl<'a> Unwind<'a> {
    pub fn plan(program: &'a Program, live: &Live) -> Self {
        let mut unwind = Self { records: Vec::new(), records_size: 0, descriptions: 0 };
        let mut distinct = FxHashMap::default();
        for (number, frames) in program.frames.iter().enumerate() {
            let id = |section: halite_assembler::elf::SectionId| SectionId::new(number, section.0 as usize);
            let mut offsets: SmallVec<[_; 4]> = smallvec![None; frames.commons.len()];
            for description in frames.descriptions.iter().filter(|description| live[id(description.code)]) {
                let common = *offsets[description.common].get_or_insert_with(|| {
                    let common = &frames.commons[description.common];
                    // An object has each only once.
                    if program.frames.len() == 1 {
                        return unwind.place(id(common.section), common, None);
                    }
                    let meanings = common
                        .relocations
                        .iter()
                        .map(|relocation| (program.meaning(id(common.section), relocation), relocation.addend));
                    let key = (common.bytes, meanings.collect::<Vec<_>>());
                    *distinct.entry(key).or_insert_with(|| unwind.place(id(common.section), common, None))
                });
                unwind.place(id(description.record.section), &description.record, Some(common));
                unwind.descriptions += 1;
            }
        }
        unwind
    }

    fn place(&mut self, section: SectionId, record: &'a Record<'a>, common: Option<u64>) -> u64 {
        let offset = self.records_size;
        self.records.push(Placed { section, record, offset, common });
        self.records_size += record.bytes.len() as u64;
        offset
    }

    pub fn records(&self) -> impl Iterator<Item = (SectionId, &'a Record<'a>)> {
        self.records.iter().map(|placed| (placed.section, placed.record))
    }

    pub fn frames_size(&self) -> u64 {
        self.records_size + TERMINATOR_SIZE
    }

    pub fn index_size(&self) -> u64 {
        INDEX_HEADER_SIZE + INDEX_ENTRY_SIZE * self.descriptions
    }
}
