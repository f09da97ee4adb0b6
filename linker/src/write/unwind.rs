//! Writes `.eh_frame` and `.eh_frame_hdr`.

use crate::error::Result;
use crate::plan::unwind::{Placed, Unwind};
use crate::write::relocate::Relocator;
use gimli::constants::{DW_EH_PE_datarel, DW_EH_PE_pcrel, DW_EH_PE_sdata4, DW_EH_PE_udata4};
use smallvec::SmallVec;

pub fn write_frames(unwind: &Unwind, relocator: &Relocator, address: u64, output: &mut [u8]) -> Result<()> {
    for &Placed { section, record, offset, common } in &unwind.records {
        let output = &mut output[offset as usize..][..record.bytes.len()];
        output.copy_from_slice(record.bytes);
        if let Some(common) = common {
            output[4..8].copy_from_slice(&((offset + 4 - common) as u32).to_le_bytes());
        }
        relocator.apply(section, record.relocations, record.offset, address + offset, output)?;
    }
    Ok(())
}

pub fn write_index(unwind: &Unwind, relocator: &Relocator, frames_address: u64, address: u64, output: &mut [u8]) {
    let descriptions = unwind.records.iter().filter(|placed| placed.common.is_some());
    let mut entries: SmallVec<[[u64; 2]; 4]> = descriptions
        .map(|placed| {
            let code = relocator.referent(placed.section, &placed.record.relocations[0]);
            [code.unwrap_or(0), frames_address + placed.offset]
        })
        .collect();
    entries.sort_unstable();
    let version_and_encodings =
        [1, DW_EH_PE_pcrel.0 | DW_EH_PE_sdata4.0, DW_EH_PE_udata4.0, DW_EH_PE_datarel.0 | DW_EH_PE_sdata4.0];
    let header = [
        u32::from_le_bytes(version_and_encodings),
        frames_address.wrapping_sub(address + 4) as u32,
        unwind.descriptions as u32,
    ];
    let table = entries.as_flattened().iter().map(|entry| entry.wrapping_sub(address) as u32);
    for (field, word) in output.as_chunks_mut().0.iter_mut().zip(header.into_iter().chain(table)) {
        *field = word.to_le_bytes();
    }
}
