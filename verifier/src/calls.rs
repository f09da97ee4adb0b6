//! The loader's patch that turns marked calls into `push $return` and a jump, for the images whose returns are jumps.
//!
//! Some processors are very slow at a `call` that no `ret` matches. No verdict depends on this file: the loader verifies the
//! result.

use crate::Verified;
use crate::layout::CALL_MARKER;
use crate::policy::{BUNDLE, Origin};
use crate::text::indices_where;
use alloc::vec::Vec;

const CALL: u8 = 0xe8;
/// The size of an indirect call with its guard, if it needs no REX prefix.
const SHORTEST_INDIRECT: usize = 12;

/// The calls of a text.
#[derive(Clone, Debug, Default)]
pub struct Calls {
    origin: Origin,
    /// The offset of each marker, in order.
    markers: Vec<u32>,
}

impl Calls {
    /// Finds the calls in a `text` that has been `verified`.
    pub fn find(text: &[u8], verified: &Verified) -> Self {
        let mut calls = Self { origin: verified.origin, markers: Vec::new() };
        let bundles = text.as_chunks::<BUNDLE>().0;
        let may_call = |index: usize| {
            let [.., opcode, _, _, indirect, modrm] = bundles[index];
            (opcode == CALL) | (indirect == 0xff) & (modrm & !7 == 0xd0)
        };
        for index in indices_where(bundles.len().min(verified.landings.len()), may_call) {
            // A call is the last place of its bundle at which a branch may land.
            let landings = verified.landings[index];
            let (before, last) = bundles[index].split_at(landings.checked_ilog2().unwrap_or(0) as usize);
            let is_indirect = matches!(last, [0x83, .., 0xff, 0xd0..=0xd7] | [0x41, 0x83, .., 0xff, 0xd0..=0xd7]);
            if matches!(last, [CALL, _, _, _, _]) || (is_indirect && last.len() >= SHORTEST_INDIRECT) {
                let marker =
                    before.strip_suffix(&CALL_MARKER).map(<[u8]>::len).filter(|marker| landings >> marker & 1 == 1);
                calls.markers.extend(marker.map(|marker| (index * BUNDLE + marker) as u32));
            }
        }
        calls
    }

    /// Turns the marked calls into jumps, in a copy of the text or of any of its images.
    pub fn make_jumps(&self, image: &mut [u8]) {
        for &marker in &self.markers {
            let [a, b, c, d] = (self.origin.0 + bundle_end(marker)).to_le_bytes();
            put(image, marker, [0x68, a, b, c, d], 0xe9, 0xe0);
        }
    }

    /// Undoes [`Calls::make_jumps`].
    pub fn restore(&self, image: &mut [u8]) {
        self.markers.iter().for_each(|&marker| put(image, marker, CALL_MARKER, CALL, 0xd0));
    }

    /// Whether `address` is in a marked call, past the marker. If that has become a push, the return address is on the stack.
    pub fn is_past_marker(&self, address: u32) -> bool {
        let offset = address.wrapping_sub(self.origin.0);
        let before = &self.markers[..self.markers.partition_point(|&marker| marker < offset)];
        before.last().is_some_and(|&marker| offset < bundle_end(marker))
    }

    /// For each bundle of the text, the places where a branch may land that are not past a marker: one bit for each byte.
    pub(crate) fn landings_before_markers(&self, verified: &Verified) -> Vec<u32> {
        let mut landings = verified.landings.clone();
        for &marker in &self.markers {
            landings[marker as usize / BUNDLE] &= u32::MAX >> (BUNDLE - 1 - marker as usize % BUNDLE);
        }
        landings
    }
}

fn bundle_end(offset: u32) -> u32 {
    (offset + 1).next_multiple_of(BUNDLE as u32)
}

/// Writes `lead` over a marker, and gives the branch after it this `opcode` if it is direct, or else this kind of `modrm`.
fn put(image: &mut [u8], marker: u32, lead: [u8; CALL_MARKER.len()], opcode: u8, modrm: u8) {
    let (before, branch) = image[marker as usize..bundle_end(marker) as usize].split_at_mut(lead.len());
    before.copy_from_slice(&lead);
    match branch {
        [direct, _, _, _, _] => *direct = opcode,
        [.., last] => *last = modrm | *last & 7,
        [] => {}
    }
}
