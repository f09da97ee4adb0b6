//! Builds the module's `.eh_frame`, and `.eh_frame_hdr`, the sorted index that unwinders search.

use crate::elf::LE;
use crate::error::Result;
use crate::frames::Record;
use crate::program::Program;
use crate::reach::Live;
use crate::relocate::Relocator;
use gimli::constants::{DW_EH_PE_datarel, DW_EH_PE_pcrel, DW_EH_PE_sdata4, DW_EH_PE_udata4};
use rustc_hash::FxHashMap;
use smallvec::{SmallVec, smallvec};

const TERMINATOR_SIZE: u64 = 4;
const INDEX_HEADER_SIZE: u64 = 12;
const INDEX_ENTRY_SIZE: u64 = 8;

struct Placed<'a> {
    record: &'a Record<'a>,
    offset: u64,
    /// For a frame description, the offset of its common entry.
    common: Option<u64>,
}

/// The records of live code, with each distinct common entry once.
pub struct Unwind<'a> {
    records: Vec<Placed<'a>>,
    records_size: u64,
    descriptions: u64,
}

impl<'a> Unwind<'a> {
    pub fn plan(program: &'a Program, live: &Live) -> Self {
        let mut unwind = Self { records: Vec::new(), records_size: 0, descriptions: 0 };
        let mut distinct = FxHashMap::default();
        for frames in &program.frames {
            let mut offsets: SmallVec<[_; 4]> = smallvec![None; frames.commons.len()];
            for description in frames.descriptions.iter().filter(|description| live[description.code]) {
                let common = *offsets[description.common].get_or_insert_with(|| {
                    let common = &frames.commons[description.common];
                    // An object has each only once.
                    if program.frames.len() == 1 {
                        return unwind.place(common, None);
                    }
                    let meanings = common
                        .relocations
                        .iter()
                        .map(|relocation| (program.meaning(common.section, relocation), relocation.r_addend.get(LE)));
                    let key = (common.bytes, meanings.collect::<Vec<_>>());
                    *distinct.entry(key).or_insert_with(|| unwind.place(common, None))
                });
                unwind.place(&description.record, Some(common));
                unwind.descriptions += 1;
            }
        }
        unwind
    }

    fn place(&mut self, record: &'a Record<'a>, common: Option<u64>) -> u64 {
        let offset = self.records_size;
        self.records.push(Placed { record, offset, common });
        self.records_size += record.bytes.len() as u64;
        offset
    }

    pub fn records(&self) -> impl Iterator<Item = &'a Record<'a>> {
        self.records.iter().map(|placed| placed.record)
    }

    pub fn frames_size(&self) -> u64 {
        self.records_size + TERMINATOR_SIZE
    }

    pub fn index_size(&self) -> u64 {
        INDEX_HEADER_SIZE + INDEX_ENTRY_SIZE * self.descriptions
    }

    pub fn write_frames(&self, relocator: &Relocator, address: u64, output: &mut [u8]) -> Result<()> {
        for &Placed { record, offset, common } in &self.records {
            let output = &mut output[offset as usize..][..record.bytes.len()];
            output.copy_from_slice(record.bytes);
            if let Some(common) = common {
                output[4..8].copy_from_slice(&((offset + 4 - common) as u32).to_le_bytes());
            }
            relocator.apply(record.section, &record.relocations, record.offset, address + offset, output)?;
        }
        Ok(())
    }

    pub fn write_index(&self, relocator: &Relocator, frames_address: u64, address: u64, output: &mut [u8]) {
        let descriptions = self.records.iter().filter(|placed| placed.common.is_some());
        let mut entries: SmallVec<[[u64; 2]; 4]> = descriptions
            .map(|placed| {
                let code = relocator.referent(placed.record.section, &placed.record.relocations[0]);
                [code.unwrap_or(0), frames_address + placed.offset]
            })
            .collect();
        entries.sort_unstable();
        let version_and_encodings =
            [1, DW_EH_PE_pcrel.0 | DW_EH_PE_sdata4.0, DW_EH_PE_udata4.0, DW_EH_PE_datarel.0 | DW_EH_PE_sdata4.0];
        let header = [
            u32::from_le_bytes(version_and_encodings),
            frames_address.wrapping_sub(address + 4) as u32,
            self.descriptions as u32,
        ];
        let table = entries.as_flattened().iter().map(|entry| entry.wrapping_sub(address) as u32);
        for (field, word) in output.as_chunks_mut().0.iter_mut().zip(header.into_iter().chain(table)) {
            *field = word.to_le_bytes();
        }
    }
}
