//! Unwind data: read before rewriting, for what it says about the code, and rebuilt afterwards.

mod bytes;
mod exceptions;
mod frames;
mod originals;
mod program;
mod records;
mod rules;
mod runs;

pub use bytes::{Reader, is_exception_table, is_unwind_data, put_uleb, reader};
pub use program::Frame;
pub use records::{Description, Record, Records};
pub use runs::{Referrer, Row, Run, RunFrames};

use crate::error::Error;
use crate::map::Maps;
use crate::read::{Address, Text};
use exceptions::ExceptionTable;
use frames::{FrameSection, Function};
use halite_assembler::elf::{Object, SectionId};
use originals::Originals;
use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::OnceLock;

#[derive(Default)]
pub struct Unwind {
    sections: Vec<FrameSection>,
    tables: Vec<ExceptionTable>,
    /// The code that each frame rule holds for, in address order.
    frames: Vec<(Range<Address>, Frame)>,
    /// The start of each entry that a run can be described by, in order, with the indices of its section and record.
    entries: OnceLock<Vec<(Address, usize, usize)>>,
    /// Why `.debug_frame` could not be read. It is dropped then, with the other debug data.
    pub debug_problem: Option<String>,
}

impl Unwind {
    pub fn read(object: &Object, text: &Text) -> Result<Self, Error> {
        let mut unwind = Self::default();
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
        unwind.tables.sort_by_key(|table| (table.section, table.preamble.start));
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

    /// Whether the instruction at `address` has unwind data that can follow it anywhere.
    pub fn describes(&self, address: Address) -> bool {
        self.entry_at(address).is_some_and(|(_, it)| it.exception_table.is_none() || self.table_of(it).is_some())
    }

    fn entry_at(&self, address: Address) -> Option<(&FrameSection, &Function)> {
        let entries = self.entries.get_or_init(|| {
            let of = |(index, section): (usize, &FrameSection)| {
                Vec::from_iter(section.loaded_functions().map(|(record, it)| (it.code.start, index, record)))
            };
            let mut entries = Vec::from_iter(self.sections.iter().enumerate().flat_map(of));
            entries.sort_unstable();
            entries
        });
        let &(_, section, record) = entries[..entries.partition_point(|entry| entry.0 <= address)].last()?;
        let (section, function) = (&self.sections[section], self.sections[section].function(record)?);
        function.code.contains(&address).then_some((section, function))
    }

    /// A function's exception table, and where that ends at the latest.
    fn table_of(&self, function: &Function) -> Option<(&ExceptionTable, usize)> {
        let place = function.table_place?;
        let rest = &self.tables[self.tables.partition_point(|table| (table.section, table.preamble.start) < place)..];
        let same = rest.iter().take_while(|table| (table.section, table.preamble.start) == place);
        let table = same.into_iter().find(|table| table.function == function.code.start)?;
        let later = rest.iter().take_while(|next| next.section == table.section).map(|next| next.preamble.start);
        Some((table, later.into_iter().find(|&start| start >= table.tail).unwrap_or(table.section_size)))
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
