//! The records of `.eh_frame` and `.debug_frame`.

use super::bytes::{copy_range, reader, relocations_in};
use super::originals::Originals;
use super::program::{Frame, State, Step, Writer};
use super::rules::Rules;
use crate::error::Error;
use crate::map::Maps;
use crate::read::{Address, Text};
use gimli::{DwEhPe, Reader as _};
use halite_assembler::elf::{Home, Object, Relocation, Section, SectionId, Symbol};
use rustc_hash::FxHashMap;
use std::collections::BTreeSet;
use std::ops::Range;

pub struct FrameSection {
    pub id: SectionId,
    /// Whether this is `.debug_frame`, whose entries find their common part by offset rather than by distance.
    is_debug: bool,
    records: Vec<Record>,
    /// The steps of all its programs.
    steps: Vec<Step>,
    /// The personality routines in this object that it names directly.
    pub personalities: Vec<Address>,
}

enum Record {
    /// A common entry or a terminator, which is copied.
    Common(Range<usize>),
    Function(Function),
}

pub struct Function {
    /// Everything before the program.
    pub header: Range<usize>,
    end: usize,
    /// The offset of its common entry.
    pub common: usize,
    pointer_size: usize,
    pub code: Range<Address>,
    /// A signal frame starts a byte early, so it does not show where code starts.
    is_signal_frame: bool,
    pub exception_table: Option<Relocation>,
    /// The section and offset that this points to.
    pub table_place: Option<(SectionId, usize)>,
    /// Its part of [`FrameSection::steps`].
    steps: Range<usize>,
}

/// What a common entry says about the entries that use it.
#[derive(Clone)]
struct Common {
    pointer_size: usize,
    has_augmentation: bool,
    is_signal_frame: bool,
    data_alignment: i64,
    initial: State,
}

/// The size of a pointer in a fixed-size encoding.
pub fn encoded_size(encoding: DwEhPe) -> Result<usize, Error> {
    match encoding.format() {
        gimli::DW_EH_PE_udata2 | gimli::DW_EH_PE_sdata2 => Ok(2),
        gimli::DW_EH_PE_udata4 | gimli::DW_EH_PE_sdata4 => Ok(4),
        gimli::DW_EH_PE_absptr | gimli::DW_EH_PE_udata8 | gimli::DW_EH_PE_sdata8 => Ok(8),
        _ => Err(gimli::Error::UnknownPointerEncoding(encoding).into()),
    }
}

/// The length and the id or link that start every record.
const PREAMBLE: usize = 8;

impl FrameSection {
    /// Reads a section, adding its rules for the frame address to `frames`.
    pub fn read(
        object: &Object,
        text: &Text,
        id: SectionId,
        frames: &mut Vec<(Range<Address>, Frame)>,
    ) -> Result<Self, Error> {
        let section = &object[id];
        let mut result = Self {
            id,
            is_debug: *section.name == *b".debug_frame",
            records: Vec::new(),
            steps: Vec::new(),
            personalities: Vec::new(),
        };
        let mut commons = FxHashMap::default();
        let mut input = reader(&section.data);
        while !input.is_empty() {
            let start = section.data.len() - input.len();
            let length = input.read_u32()?;
            let mut body = input.split(length as usize)?;
            let range = start..start + 4 + length as usize;
            let link = if length == 0 { None } else { Some(body.read_u32()?) };
            let common = match link {
                Some(0) if !result.is_debug => None,
                Some(u32::MAX) if result.is_debug => None,
                Some(offset) if result.is_debug => Some(
                    relocations_in(section, start + 4..start + 5)
                        .first()
                        .map_or(offset as usize, |r| r.addend as usize),
                ),
                distance => distance.map(|distance| (start + 4).wrapping_sub(distance as usize)),
            };
            let Some(offset) = common else {
                if link.is_some() {
                    commons.insert(start, read_common(body.slice())?);
                    let fields = relocations_in(section, range.clone()).iter();
                    let places = fields.filter_map(|field| text.target(object, field.symbol, field.addend));
                    result.personalities.extend(places.map(|place| place.address));
                }
                result.records.push(Record::Common(range));
                continue;
            };
            let common = commons.get(&offset).ok_or_else(|| Error::damaged("an unwind entry has no common entry"))?;
            if let Some(mut function) = read_function(object, text, section, range.clone(), offset, common)? {
                let (first, code) = (result.steps.len(), function.code.clone());
                let program = &section.data[function.header.end..range.end];
                common.initial.clone().run(program, common.data_alignment, |step, frame| {
                    let start = code.start.saturating_add(step.offset).min(code.end);
                    frames
                        .last_mut()
                        .filter(|_| result.steps.len() > first)
                        .into_iter()
                        .for_each(|(before, _)| before.end = start);
                    frames.push((start..code.end, frame));
                    result.steps.push(step);
                })?;
                function.steps = first..result.steps.len();
                result.records.push(Record::Function(function));
            }
        }
        Ok(result)
    }

    fn each_function(&self) -> impl Iterator<Item = &Function> {
        self.records
            .iter()
            .filter_map(|record| if let Record::Function(function) = record { Some(function) } else { None })
    }

    pub fn functions(&self) -> impl Iterator<Item = Range<Address>> {
        self.each_function().filter(|f| !f.is_signal_frame && !f.code.is_empty()).map(|function| function.code.clone())
    }

    /// The start of each function that has an exception table, after the section and offset of that table.
    pub fn exception_tables(&self) -> impl Iterator<Item = (SectionId, usize, Address)> {
        self.each_function().filter_map(|it| it.table_place.map(|(section, offset)| (section, offset, it.code.start)))
    }

    /// The ordinary entries that an unwinder finds at run time, with the indices of their records.
    pub fn loaded_functions(&self) -> impl Iterator<Item = (usize, &Function)> {
        let all = (0..self.records.len()).filter_map(|record| Some((record, self.function(record)?)));
        all.filter(|(_, function)| !self.is_debug && !function.is_signal_frame && !function.code.is_empty())
    }

    pub fn function(&self, record: usize) -> Option<&Function> {
        if let Record::Function(function) = &self.records[record] { Some(function) } else { None }
    }

    /// The bytes of the common entry at `offset`.
    pub fn common_at(&self, offset: usize) -> Range<usize> {
        let is_wanted = |record: &Record| {
            if let Record::Common(range) = record { Some(range.clone()).filter(|it| it.start == offset) } else { None }
        };
        self.records.iter().find_map(is_wanted).expect("each entry that was read has a common entry")
    }

    /// The rules after each step of a function's program.
    pub fn rules<'a>(&self, function: &Function, section: &'a Section) -> Result<Vec<Rules<'a>>, Error> {
        let common = read_common(&section.data[self.common_at(function.common)][PREAMBLE..])?;
        let steps = self.steps[function.steps.clone()].iter().map(|step| function.bytes_of(step, section));
        Rules::after_each(common.initial, common.data_alignment, steps)
    }

    /// The index among a function's steps of the one that holds at `address`.
    pub fn step_at(&self, function: &Function, address: Address) -> usize {
        let offset = address.saturating_sub(function.code.start);
        self.steps[function.steps.clone()].partition_point(|step| step.offset <= offset) - 1
    }

    pub fn rebuild(
        &self,
        object: &mut Object,
        maps: &Maps,
        is_kept: &dyn Fn(Range<Address>) -> bool,
        (originals, calls): (&mut Originals, &BTreeSet<Address>),
    ) {
        let section = &object[self.id];
        let mut output = Section { data: Vec::with_capacity(section.data.len() * 3 / 2).into(), ..Section::default() };
        let mut commons = FxHashMap::default();
        let mut starts = Vec::new();
        for record in &self.records {
            match record {
                Record::Common(range) => {
                    commons.insert(range.start, output.data.len());
                    copy_range(section, range.clone(), &mut output);
                }
                Record::Function(function) if !is_kept(function.code.clone()) => {}
                Record::Function(function) => {
                    starts.push((output.data.len() + PREAMBLE) as u64);
                    self.write_function(function, section, commons[&function.common], maps, &mut output);
                }
            }
        }
        // A personality routine may be defined elsewhere too, so it keeps its global symbol.
        for relocation in &mut output.relocations {
            if object[relocation.symbol].is_local() || starts.binary_search(&relocation.offset).is_ok() {
                maps.follow(object, relocation);
            }
        }
        for function in self.each_function().take_while(|_| !self.is_debug && !calls.is_empty()) {
            if calls.range(function.code.clone()).next().is_some() && is_kept(function.code.clone()) {
                let (record, code) = (function.header.start..function.end, maps.at(function.code.start).0);
                originals.add(object, (self.id, record), code, commons[&function.common], &mut output);
            }
        }
        (object[self.id].data, object[self.id].relocations) = (output.data, output.relocations);
    }

    fn write_function(&self, function: &Function, section: &Section, common: usize, maps: &Maps, output: &mut Section) {
        let (record, first_relocation) = (output.data.len(), output.relocations.len());
        copy_range(section, function.header.clone(), output);
        let data = output.data.to_mut();

        let (_, map, old_start) = maps.at(function.code.start);
        let start = map.start(old_start);
        let end = map.end(old_start + function.code.len() as u64).max(start);
        let first_return = map.returns.partition_point(|sequence| sequence.start < start);
        let mut returns = map.returns[first_return..].iter().take_while(|sequence| sequence.end <= end).peekable();
        let mut writer = Writer { output: data, offset: start };
        for step in &self.steps[function.steps.clone()] {
            let offset = map.end(old_start + u64::from(step.offset));
            while let Some(sequence) = returns.next_if(|sequence| sequence.end <= offset) {
                writer.put_return(sequence);
            }
            writer.put(offset, function.bytes_of(step, section));
        }
        returns.for_each(|sequence| writer.put_return(sequence));
        function.close(data, record, if self.is_debug { common } else { record + 4 - common }, (end - start) as usize);
        if let Some(link) = output.relocations.get_mut(first_relocation).filter(|r| r.offset == record as u64 + 4) {
            link.addend = common as i64;
        }
    }
}

impl Function {
    fn bytes_of<'a>(&self, step: &Step, section: &'a Section) -> &'a [u8] {
        &section.data[self.header.end..][step.bytes.start as usize..step.bytes.end as usize]
    }

    /// Pads a new entry for this function, which runs from `record` to the end of `data`, and fills in its length, its
    /// `link` to its common entry and the `size` of its code.
    pub fn close(&self, data: &mut Vec<u8>, record: usize, link: usize, size: usize) {
        data.resize(record + (data.len() - record).next_multiple_of(8), gimli::DW_CFA_nop.0);
        let length = data.len() - record - 4;
        for (at, width, value) in
            [(0, 4, length), (4, 4, link), (PREAMBLE + self.pointer_size, self.pointer_size, size)]
        {
            data[record + at..][..width].copy_from_slice(&value.to_le_bytes()[..width]);
        }
    }
}

fn read_common(body: &[u8]) -> Result<Common, Error> {
    let mut input = reader(body);
    let version = input.read_u8()?;
    let augmentation = input.read_null_terminated_slice()?.slice();
    if version >= 4 {
        input.skip(2)?;
    }
    if input.read_uleb128()? != 1 {
        return Err(Error::damaged("unwind data counts code in units other than bytes"));
    }
    let mut common = Common {
        pointer_size: 8,
        has_augmentation: augmentation.starts_with(b"z"),
        is_signal_frame: augmentation.contains(&b'S'),
        data_alignment: input.read_sleb128()?,
        initial: State::default(),
    };
    input.skip_leb128()?;
    if common.has_augmentation {
        let size = input.read_uleb128()?;
        let mut data = input.split(size as usize)?;
        for letter in augmentation.iter().filter(|letter| b"LPR".contains(letter)) {
            let encoding = DwEhPe(data.read_u8()?);
            match letter {
                b'P' => data.skip(encoded_size(encoding)?)?,
                b'R' => common.pointer_size = encoded_size(encoding)?,
                _ => {}
            }
        }
    }
    common.initial.run(input.slice(), common.data_alignment, |_, _| {})?;
    Ok(common)
}

/// Reads a function's entry, unless its code is gone from the object.
fn read_function(
    object: &Object,
    text: &Text,
    section: &Section,
    record: Range<usize>,
    common_offset: usize,
    common: &Common,
) -> Result<Option<Function>, Error> {
    let body = record.start + PREAMBLE;
    let Some(pointer) = relocations_in(section, body..body + 1).first() else { return Ok(None) };
    let Some(start) = text.place(object, pointer.symbol, pointer.addend) else { return Ok(None) };
    let mut input = reader(&section.data[body..record.end]);
    input.skip(common.pointer_size)?;
    let size = input.read_sized_offset(common.pointer_size as u8)? as u64;
    let size = size
        .saturating_add_signed(start.overshoot.into())
        .min((text.section_at(start.address).end - start.address).into());

    let mut exception_table = None;
    if common.has_augmentation {
        let size = input.read_uleb128()? as usize;
        let at = record.end - input.len();
        input.skip(size)?;
        exception_table = relocations_in(section, at..at + size).first().copied();
    }
    Ok(Some(Function {
        header: record.start..record.end - input.len(),
        end: record.end,
        common: common_offset,
        pointer_size: common.pointer_size,
        code: start.address..start.address + size as Address,
        is_signal_frame: common.is_signal_frame,
        exception_table,
        table_place: exception_table.and_then(|pointer| match object[pointer.symbol] {
            Symbol { home: Home::Section(id), value, .. } => {
                Some((id, value.wrapping_add_signed(pointer.addend) as usize))
            }
            _ => None,
        }),
        steps: 0..0,
    }))
}
