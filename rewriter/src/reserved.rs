//! Refuses code that uses a register in a way that its target cannot keep.

use crate::Error;
use crate::discover::Code;
use crate::text::Text;
use halite_assembler::elf::Object;
use halite_assembler::{Class, Effects, Target, att_syntax};
use iced_x86::{Instruction, InstructionInfoFactory, Mnemonic, Register};

/// On `nacl64`, `%rbp` keeps only the low half of what it is given. That suits a frame pointer and nothing else.
pub fn check(object: &Object, text: &Text, code: &Code) -> Result<(), Error> {
    if object.target != Target::Nacl64 {
        return Ok(());
    }
    let mut info = InstructionInfoFactory::new();
    for (index, lifted) in code.instructions.iter().enumerate() {
        let instruction = &lifted.instruction;
        // A non-local `goto` loads both the frame pointer and the stack pointer.
        let mut nearby = code.instructions[index.saturating_sub(4)..].iter().take(9).map(|other| &other.instruction);
        let loads =
            |other: &Instruction, register| other.mnemonic() == Mnemonic::Mov && other.op0_register() == register;
        let is_frame = match instruction.mnemonic() {
            _ if matches!(lifted.class, Class::Nop | Class::Forbidden) => true,
            _ if loads(instruction, Register::RBP) && nearby.any(|other| loads(other, Register::RSP)) => true,
            Mnemonic::Pop | Mnemonic::Leave => true,
            Mnemonic::Mov => instruction.op1_register() == Register::RSP,
            Mnemonic::Lea => instruction.memory_base() == Register::RSP && instruction.op0_register().is_gpr64(),
            _ => false,
        };
        if !is_frame && Effects::of(instruction, &mut info).writes.has(Register::RBP) {
            let reason =
                "nacl64 reserves %rbp for the frame pointer; rebuild with -fno-omit-frame-pointer or -ffixed-rbp";
            let reason = format_args!("cannot sandbox `{}`: {reason}", att_syntax(instruction));
            return Err(text.refuse(object, lifted.start(), reason));
        }
    }
    Ok(())
}
