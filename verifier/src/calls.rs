//! The loader's patch that turns calls into jumps, for the image whose returns are jumps.
//!
//! Some processors are very slow at a `call` that no `ret` matches. No verdict depends on this file: the loader verifies the
//! result.

use crate::layout::{CALL_MARKER, TEXT_START};
use crate::policy::BUNDLE;

/// Replaces each marker and the call after it with `push $return` and a jump. `landings` shows where instructions start.
pub(crate) fn push_and_jump(text: &mut [u8], landings: &[u32]) {
    for (index, (bundle, landings)) in text.as_chunks_mut::<BUNDLE>().0.iter_mut().zip(landings).enumerate() {
        // A marked call is the last two places of its bundle at which a branch may land.
        let Some(call) = landings.checked_ilog2().map(|place| place as usize) else { continue };
        let Some(marker) = call.checked_sub(CALL_MARKER.len()).filter(|&marker| landings >> marker & 1 == 1) else {
            continue;
        };
        let (before, call) = bundle[marker..].split_at_mut(CALL_MARKER.len());
        match call {
            _ if *before != CALL_MARKER => continue,
            [opcode @ 0xe8, _, _, _, _] => *opcode = 0xe9,
            [0x83, .., 0xff, modrm @ 0xd0..=0xd7] | [0x41, 0x83, .., 0xff, modrm @ 0xd0..=0xd7] => *modrm += 0x10,
            _ => continue,
        }
        before[0] = 0x68;
        before[1..].copy_from_slice(&(TEXT_START + ((index + 1) * BUNDLE) as u32).to_le_bytes());
    }
}
