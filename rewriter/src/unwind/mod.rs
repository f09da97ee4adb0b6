//! Unwind data: read before rewriting, for what it says about the code, and rebuilt afterwards.

mod bytes;
mod exceptions;
mod frames;
mod originals;
mod program;
mod records;

pub use bytes::{Reader, is_exception_table, is_unwind_data, put_uleb, reader};
pub use program::Frame;
pub use records::{CODE_FIELD, Description, Record, Records};

use crate::error::Error;
use crate::map::Maps;
use crate::read::{Address, Text};
use exceptions::ExceptionTable;
use frames::FrameSection;
use halite_assembler::elf::{Object, SectionId};
use originals::Originals;
use std::collections::BTreeSet;
use std::ops::Range;

pub struct Unwind {
    sections: Vec<FrameSection>,
    tables: Vec<ExceptionTable>,
    /// The code that each frame rule holds for, in address order.
    frames: Vec<(Range<Address>, Frame)>,
    /// Why `.debug_frame` could not be read. It is dropped then, with the other debug data.
    pub debug_problem: Option<String>,
}

impl Unwind {
    pub fn read(object: &Object, text: &Text) -> Result<Self, Error> {
        let mut unwind = Self { sections: Vec::new(), tables: Vec::new(), frames: Vec::new(), debug_problem: None };
        for (id, _) in object.each_section().filter(|(_, section)| is_unwind_data(section)) {
            let section = match FrameSection::read(object, text, id, &mut unwind.frames) {
                Err(Error::Damaged(cause)) if !object[id].is_loaded() => {
                    unwind.debug_problem = Some(cause);
                    continue;
                }
                section => section?,
            };
            unwind.tables.extend(exceptions::read(object, text, section.exception_tables())?);
            unwind.sections.push(section);
        }
        unwind.frames.sort_by_key(|(range, _)| range.start);
        Ok(unwind)
    }

    /// The extents of the functions that have unwind data.
    pub fn functions(&self) -> impl Iterator<Item = Range<Address>> {
        self.sections.iter().flat_map(FrameSection::functions)
    }

    /// Where the unwinder branches to: landing pads and personality routines.
    pub fn targets(&self) -> impl Iterator<Item = Address> {
        let personalities = self.sections.iter().flat_map(|section| section.personalities.iter().copied());
        self.tables.iter().flat_map(ExceptionTable::landing_pads).chain(personalities)
    }

    /// The rule for the frame address at `address`, if there is one.
    pub fn frame_at(&self, address: Address) -> Option<Frame> {
        let before = &self.frames[..self.frames.partition_point(|(range, _)| range.start <= address)];
        before.last().filter(|(range, _)| range.contains(&address)).map(|&(_, frame)| frame)
    }

    /// Whether the stack holds more than a return address at `address`, so that a jump there is no tail call.
    pub fn has_frame_at(&self, address: Address) -> bool {
        matches!(self.frame_at(address), Some(Frame::Stack(16..) | Frame::Pointer(16..)))
    }

    /// Whether `code` has rules, and they all say that the stack holds only the return address.
    pub fn declares_no_frame(&self, code: Range<Address>) -> bool {
        let rest = &self.frames[self.frames.partition_point(|(range, _)| range.start < code.start)..];
        let mut rules = rest.iter().take_while(|(range, _)| range.start < code.end).peekable();
        rules.peek().is_some() && rules.all(|&(_, frame)| frame == Frame::Stack(8))
    }

    /// Rewrites the unwind data of the functions that are kept. Those with one of the `original_calls` get an entry in
    /// their section's copy as well. Call it before the symbols move.
    pub fn rebuild(
        &self,
        object: &mut Object,
        maps: &Maps,
        is_kept: &dyn Fn(Range<Address>) -> bool,
        original_calls: &BTreeSet<Address>,
        copies: &[Option<SectionId>],
    ) {
        let copy_of = |section| copies[maps.text.index_of(section)?];
        let originals = &mut Originals::new(&copy_of);
        self.sections.iter().for_each(|section| section.rebuild(object, maps, is_kept, (originals, original_calls)));
        exceptions::rebuild(&self.tables, &self.sections, object, maps);
    }
}
