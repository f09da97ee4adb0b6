//! Unwind data: read before rewriting, for what it says about the code, and rebuilt afterwards.

mod exceptions;
mod frames;
mod program;

use crate::Error;
use crate::discover::Code;
use crate::relocate::Maps;
use crate::text::{Address, Text};
use exceptions::ExceptionTable;
use frames::FrameSection;
use halite_assembler::Class;
use halite_assembler::elf::{Object, Relocation, Section};
use iced_x86::{Code as Opcode, Mnemonic, Register};
use program::Frame;
use std::ops::Range;

pub type Reader<'a> = gimli::EndianSlice<'a, gimli::LittleEndian>;

pub fn reader(bytes: &[u8]) -> Reader<'_> {
    Reader::new(bytes, gimli::LittleEndian)
}

pub fn put_uleb(output: &mut Vec<u8>, value: u64) {
    gimli::leb128::write::unsigned(output, value).expect("a vector grows as needed");
}

/// The relocations that apply within `range`.
fn relocations_in<'a>(section: &'a Section, range: Range<usize>) -> &'a [Relocation] {
    let first_at = |offset: usize| section.relocations.partition_point(|relocation| relocation.offset < offset as u64);
    &section.relocations[first_at(range.start)..first_at(range.end.max(range.start))]
}

/// Appends a range of `section`, with its relocations, to `output`.
fn copy_range(section: &Section, range: Range<usize>, output: &mut Section) {
    let shift = output.data.len() as i64 - range.start as i64;
    let moved =
        |relocation: &Relocation| Relocation { offset: relocation.offset.wrapping_add_signed(shift), ..*relocation };
    output.relocations.extend(relocations_in(section, range.clone()).iter().map(moved));
    output.data.to_mut().extend(&section.data[range]);
}

pub fn is_unwind_data(section: &Section) -> bool {
    !section.is_code()
        && section.kind != object::elf::SHT_NOBITS
        && matches!(&*section.name, b".eh_frame" | b".debug_frame")
}

pub fn is_exception_table(section: &Section) -> bool {
    !section.is_code() && section.name.starts_with(b".gcc_except_table")
}

pub struct Unwind {
    sections: Vec<FrameSection>,
    tables: Vec<ExceptionTable>,
    /// The code that each frame rule holds for, in address order.
    frames: Vec<(Range<Address>, Frame)>,
}

impl Unwind {
    pub fn read(object: &Object, text: &Text) -> Result<Self, Error> {
        let mut unwind = Self { sections: Vec::new(), tables: Vec::new(), frames: Vec::new() };
        for (id, _) in object.each_section().filter(|(_, section)| is_unwind_data(section)) {
            let section = FrameSection::read(object, text, id, &mut unwind.frames)?;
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

    /// Whether the stack holds more than a return address at `address`, so that a jump there is no tail call.
    pub fn has_frame_at(&self, address: Address) -> bool {
        let before = &self.frames[..self.frames.partition_point(|(range, _)| range.start <= address)];
        before.last().is_some_and(|(range, frame)| {
            range.contains(&address) && matches!(frame, Frame::Stack(16..) | Frame::Pointer(16..))
        })
    }

    /// The instructions that load their function's return address, which is a full address and must become an offset.
    pub fn return_address_loads(&self, code: &Code) -> Vec<Address> {
        let (mut loads, mut tracked) = (Vec::new(), rustc_hash::FxHashMap::default());
        let mut rest = code.instructions.as_slice();
        for (range, frame) in &self.frames {
            rest = &rest[rest.iter().take_while(|lifted| lifted.start() < range.start).count()..];
            let (base, offset) = match *frame {
                Frame::Stack(offset) => (Register::RSP, offset),
                Frame::Pointer(offset) => (Register::RBP, offset),
                Frame::Other => continue,
            };
            for lifted in rest.iter().take_while(|lifted| lifted.start() < range.end) {
                let instruction = &lifted.instruction;
                if matches!(instruction.code(), Opcode::Mov_r64_rm64 | Opcode::Push_rm64)
                    && (instruction.memory_base(), instruction.memory_index()) == (base, Register::None)
                    && instruction.memory_displacement64() as i64 == offset - 8
                    && (base == Register::RBP || {
                        let function = code.outline.function_at(lifted.start());
                        *tracked.entry(function).or_insert_with(|| self.tracks_stack(code, function))
                    })
                {
                    loads.push(lifted.start());
                }
            }
        }
        loads.sort_unstable();
        loads
    }

    /// Whether a function has a new rule after each move of `%rsp`. Hand-written code often has not.
    fn tracks_stack(&self, code: &Code, function: usize) -> bool {
        let end = code.outline.functions.get(function + 1).copied().unwrap_or(Address::MAX);
        let first = code.instructions.partition_point(|lifted| lifted.start() < code.outline.functions[function]);
        let starts_rule = |address| self.frames.binary_search_by_key(&address, |(range, _)| range.start).is_ok();
        code.instructions[first..].iter().take_while(|lifted| lifted.start() < end).all(|lifted| {
            let instruction = &lifted.instruction;
            let pushes =
                instruction.stack_pointer_increment() != 0 && !lifted.is_call() && lifted.class != Class::Return;
            let writes = instruction.op0_register() == Register::RSP && instruction.mnemonic() != Mnemonic::Cmp;
            !(pushes || writes) || starts_rule(lifted.end())
        })
    }

    /// Rewrites the unwind data for the moved code. Call it before the symbols move.
    pub fn rebuild(&self, object: &mut Object, maps: &Maps) {
        self.sections.iter().for_each(|section| section.rebuild(object, maps));
        exceptions::rebuild(&self.tables, &self.sections, object, maps);
    }
}
