//! Gives each direct call that has no marker a detour: `push $return; jmp target`, at the end of the text.
//!
//! Nothing leads there until the loader turns calls into jumps. A detour is a third the size of the bundle that room for
//! the marker would have taken.

use crate::layout::Layout;
use crate::objects::{Role, SectionId, all_sections};
use crate::program::Program;
use crate::reach::Live;
use crate::sections::{Content, Table};
use halite_verifier::layout::{BUNDLE_SIZE, CALL_MARKER, DETOUR_SIZE};
use iced_x86::{Decoder, DecoderOptions};
use object::elf;

const BUNDLE: usize = BUNDLE_SIZE as usize;
const PER_BUNDLE: usize = BUNDLE / DETOUR_SIZE;
/// Where a direct call starts in its bundle.
const CALL: usize = BUNDLE - 5;

/// The calls, each as its section and its return address in that.
#[derive(Default)]
pub struct Detours(Vec<(SectionId, usize)>);

impl Detours {
    pub fn find(program: &Program, live: &Live) -> Self {
        let mut calls = Vec::new();
        let loaded = all_sections(program.objects).filter(|&(id, section)| live[id] && section.role == Role::Loaded);
        for (id, section) in loaded.filter(|(_, section)| section.has(elf::SHF_EXECINSTR)) {
            let bundles = section.data.as_chunks().0.iter().zip((BUNDLE..).step_by(BUNDLE));
            calls.extend(bundles.filter(|(bundle, _)| has_unmarked_call(bundle)).map(|(_, end)| (id, end)));
        }
        Self(calls)
    }

    pub fn size(&self) -> u64 {
        (self.0.len().div_ceil(PER_BUNDLE) * BUNDLE) as u64
    }

    /// Writes them into the `text`, whose calls have been relocated.
    pub fn write(&self, layout: &Layout, text: &mut [u8]) {
        let offset_of = |address: u64| (address - layout.text.address) as usize;
        for (number, &(id, end)) in self.0.iter().enumerate() {
            let table = offset_of(layout.table(Table::Detours).address);
            let start = table + number / PER_BUNDLE * BUNDLE + number % PER_BUNDLE * DETOUR_SIZE;
            let back = offset_of(layout.chunk(Content::Input(id)).address) + end;
            let distance = u32::from_le_bytes(*text[..back].last_chunk().expect("a call ends here"));
            let [a, b, c, d] = ((layout.text.address as usize + back) as u32).to_le_bytes();
            let [e, f, g, h] = distance.wrapping_add(back.wrapping_sub(start + DETOUR_SIZE) as u32).to_le_bytes();
            text[start..][..DETOUR_SIZE].copy_from_slice(&[0x68, a, b, c, d, 0xe9, e, f, g, h]);
        }
    }
}

fn has_unmarked_call(bundle: &[u8; BUNDLE]) -> bool {
    let instructions = || Decoder::new(64, bundle, DecoderOptions::NONE).into_iter();
    bundle[CALL] == 0xe8
        && !bundle[..CALL].ends_with(&CALL_MARKER)
        && instructions().any(|instruction| instruction.ip() == CALL as u64)
}
