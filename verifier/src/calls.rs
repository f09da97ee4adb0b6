//! The loader's patch that turns calls into jumps, for the images whose returns are jumps.
//!
//! Some processors are very slow at a `call` that no `ret` matches. A call with a marker becomes `push $return` and a jump. One
//! without becomes a jump to its *detour*, which is that pair somewhere else in the text.
//!
//! No verdict depends on this file: the loader verifies the result.

use crate::Verified;
use crate::layout::{CALL_MARKER, DETOUR_SIZE, TEXT_START};
use crate::policy::BUNDLE;
use crate::text::indices_where;
use alloc::vec::Vec;

const PUSH: u8 = 0x68;
const CALL: u8 = 0xe8;
const JMP: u8 = 0xe9;
/// Of each of those three, and of a marker.
const SIZE: usize = 5;

/// The calls of a text. Every place here is an offset in it.
#[derive(Clone, Debug, Default)]
pub struct Calls {
    /// In order.
    markers: Vec<u32>,
    /// Each detour, in order, with its call.
    detours: Vec<(u32, u32)>,
    count: usize,
}

impl Calls {
    /// Finds the calls in a `text` that has been `verified`.
    pub fn find(text: &[u8], verified: &Verified) -> Self {
        let mut calls = Self::default();
        let lands = |offset: usize| verified.may_land(TEXT_START.wrapping_add(offset as u32));
        let bundles = text.as_chunks::<BUNDLE>().0;
        let may_matter = |index: usize| {
            let bundle = &bundles[index];
            (bundle[BUNDLE - SIZE] == CALL)
                | (bundle[BUNDLE - 2] == 0xff) & (bundle[BUNDLE - 1] & !7 == 0xd0)
                | (bundle[0] == PUSH)
        };
        for index in indices_where(bundles.len().min(verified.landings.len()), may_matter) {
            let (bundle, landings) = (&bundles[index], verified.landings[index]);
            // A call is the last place of its bundle at which a branch may land.
            let (start, last) = (index * BUNDLE, landings.checked_ilog2().unwrap_or(0) as usize);
            if let [CALL, _, _, _, _] | [0x83, .., 0xff, 0xd0..=0xd7] | [0x41, 0x83, .., 0xff, 0xd0..=0xd7] =
                bundle[last..]
                && (bundle[last] == CALL || BUNDLE - last >= 12)
            {
                calls.count += 1;
                if bundle[..last].ends_with(&CALL_MARKER) && lands(start + last - SIZE) {
                    calls.markers.push((start + last - SIZE) as u32);
                }
            }
            let detours = (start..start + BUNDLE - DETOUR_SIZE).step_by(DETOUR_SIZE);
            for detour in detours.take_while(|&detour| text[detour] == PUSH && text[detour + SIZE] == JMP) {
                let call = (field(text, detour).wrapping_sub(TEXT_START) as usize).wrapping_sub(SIZE);
                // A jump would not do as the stack access that a step of `%rsp` needs.
                let is_probe = || verified.windows.binary_search_by_key(&(call + SIZE), |window| window.end).is_ok();
                if text.get(call) == Some(&CALL)
                    && (call % BUNDLE == BUNDLE - SIZE && lands(call) && lands(detour))
                    && target(text, call) == target(text, detour + SIZE)
                    && !text[..call].ends_with(&CALL_MARKER)
                    && !is_probe()
                {
                    calls.detours.push((detour as u32, call as u32));
                }
            }
        }
        calls
    }

    /// Whether [`Calls::make_jumps`] leaves no call.
    pub fn can_all_jump(&self) -> bool {
        self.markers.len() + self.detours.len() >= self.count
    }

    /// Turns the calls into jumps, in a copy of the text or of any of its images.
    pub fn make_jumps(&self, image: &mut [u8]) {
        for marker in self.markers.iter().map(|&marker| marker as usize) {
            put(image, marker, PUSH, TEXT_START + bundle_end(marker) as u32);
            set_kind(image, marker + SIZE, JMP, 0xe0);
        }
        for &(detour, call) in &self.detours {
            put(image, call as usize, JMP, detour.wrapping_sub(call + SIZE as u32));
        }
    }

    /// Undoes [`Calls::make_jumps`].
    pub fn restore(&self, image: &mut [u8]) {
        for marker in self.markers.iter().map(|&marker| marker as usize) {
            image[marker..][..SIZE].copy_from_slice(&CALL_MARKER);
            set_kind(image, marker + SIZE, CALL, 0xd0);
        }
        for &(detour, call) in &self.detours {
            put(image, call as usize, CALL, target(image, detour as usize + SIZE).wrapping_sub(call + SIZE as u32));
        }
    }

    /// If `address` is in the midst of a call that has become a jump, the call's address and how many bytes it has pushed.
    pub fn in_progress(&self, address: u32) -> Option<(u32, u32)> {
        let offset = address.checked_sub(TEXT_START)?;
        let detour = self.detours[..self.detours.partition_point(|&(detour, _)| detour <= offset)].last();
        if let Some(&(detour, call)) = detour.filter(|&(detour, _)| offset - detour < DETOUR_SIZE as u32) {
            return Some((TEXT_START + call, if offset == detour { 0 } else { 8 }));
        }
        let &marker = self.markers[..self.markers.partition_point(|&marker| marker < offset)].last()?;
        (bundle_end(marker as usize) > offset as usize).then_some((address, 8))
    }
}

fn bundle_end(offset: usize) -> usize {
    (offset + 1).next_multiple_of(BUNDLE)
}

/// The number in the five-byte instruction at `start`.
fn field(text: &[u8], start: usize) -> u32 {
    u32::from_le_bytes(*text[start + 1..].first_chunk().expect("it lies in one bundle"))
}

fn target(text: &[u8], branch: usize) -> u32 {
    field(text, branch).wrapping_add((branch + SIZE) as u32)
}

fn put(image: &mut [u8], start: usize, opcode: u8, field: u32) {
    image[start] = opcode;
    image[start + 1..start + SIZE].copy_from_slice(&field.to_le_bytes());
}

/// Gives the branch that runs from `start` to the end of its bundle this `opcode` if it is direct, and else this `modrm`.
fn set_kind(image: &mut [u8], start: usize, opcode: u8, modrm: u8) {
    match &mut image[start..bundle_end(start)] {
        [direct, _, _, _, _] => *direct = opcode,
        [.., last] => *last = modrm | *last & 7,
        [] => {}
    }
}
