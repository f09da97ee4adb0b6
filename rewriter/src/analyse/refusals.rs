//! Refuses the live code that cannot be kept right.

use super::reach::Reach;
use crate::error::Error;
use crate::program::{Certainty, Unit};
use halite_assembler::elf::Object;
use halite_assembler::{Class, Conventions, att_syntax};
use iced_x86::{Instruction, Mnemonic, Register};

pub fn check(object: &Object, unit: &Unit, reach: &Reach) -> Result<(), Error> {
    match unit.code.refusals.iter().find(|(address, _)| reach.has_group(unit.number, unit.group_at(*address))) {
        Some((address, reason)) => Err(unit.text.refuse(object, *address, reason)),
        None if object.target.reserved().has(Register::RBP) => check_frame_pointer(object, unit),
        None => Ok(()),
    }
}

/// On `nacl64`, `%rbp` keeps only the low half of what it is given. That suits a frame pointer and nothing else.
fn check_frame_pointer(object: &Object, unit: &Unit) -> Result<(), Error> {
    let Unit { code, text, .. } = unit;
    for index in (0..code.instructions.len()).filter(|&index| code.effects[index].writes.has(Register::RBP)) {
        let lifted = unit.decode(index);
        let instruction = &lifted.instruction;
        // A non-local `goto` loads both the frame pointer and the stack pointer.
        let mut nearby =
            (index.saturating_sub(4)..code.instructions.len()).take(9).map(|other| unit.decode(other).instruction);
        let loads =
            |other: &Instruction, register| other.mnemonic() == Mnemonic::Mov && other.op0_register() == register;
        let is_frame = match instruction.mnemonic() {
            _ if matches!(lifted.class, Class::Nop | Class::Forbidden)
                || lifted.certainty == Certainty::Overlapping =>
            {
                true
            }
            _ if loads(instruction, Register::RBP) && nearby.any(|other| loads(&other, Register::RSP)) => true,
            Mnemonic::Pop | Mnemonic::Leave => true,
            Mnemonic::Mov => instruction.op1_register() == Register::RSP,
            Mnemonic::Lea => instruction.memory_base() == Register::RSP && instruction.op0_register().is_gpr64(),
            _ => false,
        };
        if !is_frame {
            let reason =
                "nacl64 reserves %rbp for the frame pointer; rebuild with -fno-omit-frame-pointer or -ffixed-rbp";
            let reason = format_args!("cannot sandbox `{}`: {reason}", att_syntax(instruction));
            return Err(text.refuse(object, lifted.start(), reason));
        }
    }
    Ok(())
}
