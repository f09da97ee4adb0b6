//! Walks a stopped guest's stack, by the module's call-frame information.

use super::hostile::survive;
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
    /// Added code has no index.
    index: Option<Range<usize>>,
    bases: BaseAddresses,
}

/// An address inside the current instruction of each frame, innermost first.
pub(super) fn walk(start: Position, memory: &Memory, caller: impl Fn(&Position) -> Option<Position>) -> Vec<u32> {
    let frames = || std::iter::successors(Some(start), caller).take(MAX_FRAMES).map(|at| at.pc).collect();
    memory.batch(|| survive(frames)).unwrap_or_else(|| vec![start.pc])
}

impl Symbols {
    /// The position of the call that led to `at`.
    pub fn caller(
        &self,
        sections: Option<&Sections>,
        at: &Position,
        memory: &Memory,
        word_size: u32,
    ) -> Option<Position> {
        let read = |address: u32| memory.read::<u32>(address.into()).ok();
        let stepped = sections.and_then(|data| self.step(data, at, read));
        // The return address is on top after a wild call out of the text, and in the linker's stubs and checks.
        let is_linkers = |name: String| name.ends_with("@plt") || name.ends_with("@check");
        let (top, return_address, rbp) = match stepped {
            None if at.pc < TEXT_START || self.function(at.pc).is_some_and(is_linkers) => {
                (at.rsp.checked_add(word_size)?, read(at.rsp)?, at.rbp)
            }
            stepped => stepped?,
        };
        (return_address > TEXT_START && top > at.rsp).then(|| Position { pc: return_address - 1, rsp: top, rbp })
    }

    /// The caller's stack pointer, return address and `%rbp`.
    fn step(&self, sections: &Sections, at: &Position, read: impl Fn(u32) -> Option<u32>) -> Option<(u32, u32, u32)> {
        let reader = |range: &Range<usize>| Reader::new(&self.file()[range.clone()], <_>::default());
        let (frames, bases) = (EhFrame::from(reader(&sections.frames)), &sections.bases);
        let (pc, context) = (at.pc.into(), &mut gimli::UnwindContext::new());
        let entry = match &sections.index {
            Some(index) => {
                let index = EhFrameHdr::from(reader(index)).parse(bases, 8).ok()?;
                // The index's own `fde_for_address` subtracts these two unchecked.
                let address = index.table()?.lookup(pc, bases).ok()?.direct().ok()?;
                let offset = gimli::EhFrameOffset(address.checked_sub(bases.eh_frame.section?)? as usize);
                frames.fde_from_offset(bases, offset, EhFrame::cie_from_offset)
            }
            None => frames.fde_for_address(bases, pc, EhFrame::cie_from_offset),
        };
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
        let index = elf.section_by_name(".eh_frame_hdr");
        Some(Sections {
            frames: self.range_of(frames.data().ok()?)?,
            index: index.as_ref().and_then(|index| self.range_of(index.data().ok()?)),
            bases: BaseAddresses::default()
                .set_eh_frame(frames.address())
                .set_eh_frame_hdr(index.map_or(0, |index| index.address())),
        })
    }
}
