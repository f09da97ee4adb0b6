//! The tables that this crate and iced fill on first use, which takes them a few milliseconds.

use crate::{Class, Effects, Shortcut, Target, att_syntax};
use iced_x86::{Decoder, DecoderOptions, Encoder, InstructionInfoFactory};

/// Fills the tables for decoding, guarding and naming instructions. A program may call it early on a spare thread.
pub fn fill_tables() {
    const CDQ: &[u8] = &[0x99];
    let instruction = Decoder::new(64, CDQ, DecoderOptions::NONE).decode();
    Shortcut::of(&instruction, Class::of(instruction.code()), CDQ, Target::X86_64);
    Effects::of(&instruction, &mut InstructionInfoFactory::new());
    drop(Encoder::new(64));
    att_syntax(&instruction);
}
