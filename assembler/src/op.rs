//! The assembler's input: an instruction whose operands may be symbolic.

use crate::Live;
use crate::elf::SymbolId;
use iced_x86::{FlowControl, Instruction};

/// A place in the code, made by [`Assembler::label`](crate::Assembler::label).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Label(pub(crate) u32);

/// What a [`Reference`] points at.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Referent {
    /// A place in this object's code.
    Label(Label),
    /// A symbol, which the linker resolves.
    Symbol(SymbolId),
}

/// A value that is known only after layout or linking.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Reference {
    /// What it points at.
    pub referent: Referent,
    /// Bytes past the referent. The assembler adds what a `%rip`-relative field needs.
    pub addend: i64,
    /// An `R_X86_64_*` type, for a value other than the referent's address.
    pub relocation: Option<u32>,
}

impl Reference {
    /// The place `bytes` further on.
    pub fn plus(self, bytes: i64) -> Self {
        Self { addend: self.addend.wrapping_add(bytes), ..self }
    }
}

impl From<Label> for Reference {
    fn from(label: Label) -> Self {
        Self { referent: Referent::Label(label), addend: 0, relocation: None }
    }
}

impl From<SymbolId> for Reference {
    fn from(symbol: SymbolId) -> Self {
        Self { referent: Referent::Symbol(symbol), addend: 0, relocation: None }
    }
}

/// An ordinary, unguarded instruction with what the assembler needs to know to guard it.
#[derive(Clone, Copy, Debug)]
pub struct Op<'a> {
    /// The instruction. A field that a reference stands for is ignored.
    pub instruction: Instruction,
    /// The bytes that `instruction` was decoded from, which saves encoding it; or empty.
    pub encoding: &'a [u8],
    /// The target of a direct branch, or the displacement of the memory operand.
    pub address: Option<Reference>,
    /// The immediate operand, which must be 32 or 64 bits wide.
    pub immediate: Option<Reference>,
    /// What the guards must leave intact: what is live after the instruction or, for a branch, on arrival.
    pub live: Live,
}

impl From<Instruction> for Op<'_> {
    /// Takes everything as live, except `%r11` and the flags at a return or an indirect branch.
    fn from(instruction: Instruction) -> Self {
        let live = match instruction.flow_control() {
            FlowControl::Return | FlowControl::IndirectBranch | FlowControl::IndirectCall => Live::ACROSS_CALLS,
            _ => Live::ALL,
        };
        Self { instruction, encoding: &[], address: None, immediate: None, live }
    }
}

impl Op<'_> {
    /// An instruction whose branch target or memory displacement is `address`.
    pub fn with_address(instruction: Instruction, address: impl Into<Reference>) -> Self {
        Self { address: Some(address.into()), ..instruction.into() }
    }

    /// An instruction whose immediate operand is `immediate`.
    pub fn with_immediate(instruction: Instruction, immediate: impl Into<Reference>) -> Self {
        Self { immediate: Some(immediate.into()), ..instruction.into() }
    }

    /// The same operands on a changed instruction.
    pub fn replace(&self, instruction: Instruction) -> Op<'static> {
        Op { instruction, encoding: &[], address: self.address, immediate: self.immediate, live: self.live }
    }
}
