//! Call-frame programs. Only their advances change, so everything else is carried over as bytes.

use super::bytes::{Reader, reader};
use crate::error::Error;
use gimli::{DwCfa, Reader as _, X86_64};
use halite_assembler::ReturnSequence;
use iced_x86::Register;
use std::ops::Range;

/// How to find the canonical frame address.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Frame {
    /// It is this far above `%rsp`.
    Stack(i32),
    /// It is this far above `%rbp`.
    Pointer(i32),
    Other,
}

/// The instructions between two advances.
pub struct Step {
    /// The offset in the function from which they hold.
    pub offset: u32,
    /// Where they are in the program.
    pub bytes: Range<u32>,
}

/// The rule for the frame address as a program runs.
#[derive(Clone, Default)]
pub struct State {
    /// The base register, unless an expression gives the address, and the offset.
    pub rule: (Option<u64>, i64),
    remembered: Vec<(Option<u64>, i64)>,
}

impl State {
    fn frame(&self) -> Frame {
        match (self.rule.0, i32::try_from(self.rule.1)) {
            (Some(register), Ok(offset)) if register == X86_64::RSP.0.into() => Frame::Stack(offset),
            (Some(register), Ok(offset)) if register == X86_64::RBP.0.into() => Frame::Pointer(offset),
            _ => Frame::Other,
        }
    }

    /// Runs a program, and gives `visit` each step with the rule that holds from there on.
    pub fn run(
        &mut self,
        program: &[u8],
        data_alignment: i64,
        mut visit: impl FnMut(Step, Frame),
    ) -> Result<(), Error> {
        let mut input = reader(program);
        let position = |input: &Reader| (program.len() - input.len()) as u32;
        let (mut offset, mut bytes) = (0u32, 0..0);
        while !input.is_empty() {
            let opcode = DwCfa(input.read_u8()?);
            let advance = match opcode {
                gimli::DW_CFA_nop => continue,
                gimli::DW_CFA_advance_loc1 => input.read_u8()?.into(),
                gimli::DW_CFA_advance_loc2 => input.read_u16()?.into(),
                gimli::DW_CFA_advance_loc4 => input.read_u32()?,
                DwCfa(byte) if byte & 0xc0 == gimli::DW_CFA_advance_loc.0 => (byte & 0x3f).into(),
                _ => {
                    self.execute(opcode, &mut input, data_alignment)?;
                    bytes.end = position(&input);
                    continue;
                }
            };
            visit(Step { offset, bytes }, self.frame());
            offset = offset.saturating_add(advance);
            bytes = position(&input)..position(&input);
        }
        visit(Step { offset, bytes }, self.frame());
        Ok(())
    }

    pub fn execute(&mut self, opcode: DwCfa, input: &mut Reader, data_alignment: i64) -> Result<(), Error> {
        let skip_block = |input: &mut Reader| input.read_uleb128().and_then(|size| input.skip(size as usize));
        match opcode {
            DwCfa(byte) if byte & 0xc0 == gimli::DW_CFA_restore.0 => {}
            DwCfa(byte) if byte & 0xc0 == gimli::DW_CFA_offset.0 => input.skip_leb128()?,
            gimli::DW_CFA_def_cfa => self.rule = (Some(input.read_uleb128()?), input.read_uleb128()? as i64),
            gimli::DW_CFA_def_cfa_sf => {
                self.rule = (Some(input.read_uleb128()?), input.read_sleb128()?.wrapping_mul(data_alignment));
            }
            gimli::DW_CFA_def_cfa_register => self.rule.0 = Some(input.read_uleb128()?),
            gimli::DW_CFA_def_cfa_offset => self.rule.1 = input.read_uleb128()? as i64,
            gimli::DW_CFA_def_cfa_offset_sf => self.rule.1 = input.read_sleb128()?.wrapping_mul(data_alignment),
            gimli::DW_CFA_def_cfa_expression => {
                self.rule.0 = None;
                skip_block(input)?;
            }
            gimli::DW_CFA_remember_state => self.remembered.push(self.rule),
            gimli::DW_CFA_restore_state => self.rule = self.remembered.pop().unwrap_or_default(),
            gimli::DW_CFA_restore_extended
            | gimli::DW_CFA_undefined
            | gimli::DW_CFA_same_value
            | gimli::DW_CFA_GNU_args_size => {
                input.skip_leb128()?;
            }
            gimli::DW_CFA_offset_extended
            | gimli::DW_CFA_offset_extended_sf
            | gimli::DW_CFA_register
            | gimli::DW_CFA_val_offset
            | gimli::DW_CFA_val_offset_sf
            | gimli::DW_CFA_GNU_negative_offset_extended => input.skip_leb128().and_then(|()| input.skip_leb128())?,
            gimli::DW_CFA_expression | gimli::DW_CFA_val_expression => {
                input.skip_leb128().and_then(|()| skip_block(input))?
            }
            _ => return Err(gimli::Error::UnknownCallFrameInstruction(opcode).into()),
        }
        Ok(())
    }
}

/// Writes a program for the moved code.
pub struct Writer<'a> {
    pub output: &'a mut Vec<u8>,
    /// The offset in the section that the program has advanced to.
    pub offset: u32,
}

impl Writer<'_> {
    /// Adds instructions that hold from `offset` on.
    pub fn put(&mut self, offset: u32, instructions: &[u8]) {
        if instructions.is_empty() {
            return;
        }
        let advance = offset.saturating_sub(self.offset);
        let (opcode, size) = match advance {
            0..0x40 => (gimli::DW_CFA_advance_loc.0 | advance as u8, 0),
            0x40..0x100 => (gimli::DW_CFA_advance_loc1.0, 1),
            0x100..0x1_0000 => (gimli::DW_CFA_advance_loc2.0, 2),
            _ => (gimli::DW_CFA_advance_loc4.0, 4),
        };
        if advance > 0 {
            self.output.push(opcode);
            self.output.extend(&advance.to_le_bytes()[..size]);
        }
        self.offset += advance;
        self.output.extend(instructions);
    }

    /// Says that the return address is in a register between a return's `pop` and its jump.
    pub fn put_return(&mut self, sequence: &ReturnSequence) {
        use Register::*;
        const DWARF_ORDER: [Register; 8] = [RAX, RDX, RCX, RBX, RSI, RDI, RBP, RSP];
        let number =
            DWARF_ORDER.iter().position(|&known| known == sequence.register).unwrap_or(sequence.register.number());
        let remember = [gimli::DW_CFA_remember_state.0];
        let popped = [gimli::DW_CFA_def_cfa.0, X86_64::RSP.0 as u8, 0];
        let in_register = [gimli::DW_CFA_register.0, X86_64::RA.0 as u8, number as u8];
        for instruction in [&remember[..], &popped, &in_register] {
            self.put(sequence.start, instruction);
        }
        self.put(sequence.end, &[gimli::DW_CFA_restore_state.0]);
    }
}
