//! Walks a stopped guest's stack, by the module's call-frame information.

use super::names::survive;
use super::symbols::{Reader, Symbols};
use crate::core::memory::Memory;
use crate::error::Position;
use gimli::{BaseAddresses, CfaRule, EhFrame, EhFrameHdr, RegisterRule, UnwindSection, X86_64};
use halite_verifier::layout::TEXT_START;
use object::{Object, ObjectSection};
use std::ops::Range;

/// The most frames in a backtrace.
const MAX_FRAMES: usize = 64;

/// Where the unwind data lies in the file and in memory.
pub(super) struct Sections {
    frames: Range<usize>,
    index: Range<usize>,
    bases: BaseAddresses,
}

impl Symbols {
    /// An address inside the current instruction of each frame, innermost first.
    pub fn unwind(&self, sections: Option<&Sections>, start: Position, memory: &Memory, word_size: u32) -> Vec<u32> {
        let read = |address: u32| memory.read::<u32>(address.into()).ok();
        let mut context = gimli::UnwindContext::new();
        let mut caller = |at: &Position| {
            let stepped = sections.and_then(|data| self.step(data, &mut context, at, read));
            // The return address is on top after a wild call out of the text, and in the linker's stubs and checks.
            let is_linkers = |name: String| name.ends_with("@plt") || name.ends_with("@check");
            let (top, return_address, rbp) = match stepped {
                None if at.pc < TEXT_START || self.function(at.pc).is_some_and(is_linkers) => {
                    (at.rsp.checked_add(word_size)?, read(at.rsp)?, at.rbp)
                }
                stepped => stepped?,
            };
            (return_address > TEXT_START && top > at.rsp).then(|| Position { pc: return_address - 1, rsp: top, rbp })
        };
        let frames = std::iter::successors(Some(start), &mut caller);
        survive(|| frames.take(MAX_FRAMES).map(|at| at.pc).collect()).unwrap_or_else(|| vec![start.pc])
    }

    /// The caller's stack pointer, return address and `%rbp`.
    fn step(
        &self,
        sections: &Sections,
        context: &mut gimli::UnwindContext<usize>,
        at: &Position,
        read: impl Fn(u32) -> Option<u32>,
    ) -> Option<(u32, u32, u32)> {
        let reader = |range: &Range<usize>| Reader::new(&self.file()[range.clone()], <_>::default());
        let (frames, bases) = (EhFrame::from(reader(&sections.frames)), &sections.bases);
        let index = EhFrameHdr::from(reader(&sections.index)).parse(bases, 8).ok()?;
        let pc = at.pc.into();
        // gimli's own `fde_for_address` subtracts these two unchecked.
        let address = index.table()?.lookup(pc, bases).ok()?.direct().ok()?;
        let offset = gimli::EhFrameOffset(address.checked_sub(bases.eh_frame.section?)? as usize);
        let entry = frames.fde_from_offset(bases, offset, EhFrame::cie_from_offset);
        let row = (entry.ok()?).unwind_info_for_address(&frames, bases, context, pc);
        let row = row.ok()?;

        let top = match *row.cfa() {
            CfaRule::RegisterAndOffset { register, offset } => match register {
                X86_64::RSP => at.rsp.wrapping_add(offset as u32),
                X86_64::RBP => at.rbp.wrapping_add(offset as u32),
                _ => return None,
            },
            CfaRule::Expression(_) => return None,
        };
        let saved = |register| match row.register(register)? {
            RegisterRule::Offset(offset) => read(top.wrapping_add(offset as u32)),
            _ => None,
        };
        let rbp = saved(X86_64::RBP).unwrap_or(at.rbp);
        Some((top, saved(X86_64::RA)?, rbp))
    }

    pub fn find_unwind_data(&self) -> Option<Sections> {
        let elf = self.elf()?;
        let frames = elf.section_by_name(".eh_frame")?;
        let index = elf.section_by_name(".eh_frame_hdr")?;
        Some(Sections {
            frames: self.range_of(frames.data().ok()?)?,
            index: self.range_of(index.data().ok()?)?,
            bases: BaseAddresses::default().set_eh_frame(frames.address()).set_eh_frame_hdr(index.address()),
        })
    }
}
