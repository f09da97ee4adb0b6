//! The stub through which an indirect function is called. The assembler guards it, like any other code.

use crate::resolve::markers::Marker;
use crate::resolve::symbols::Place;
use halite_assembler::elf::{Home, Object, Relocation};
use halite_assembler::{Assembler, Op};
use iced_x86::Register::RIP;
use iced_x86::{Code, Instruction, MemoryOperand};
use object::elf;

/// A guarded `jmp *slot(%rip)`, which goes where an indirect function's resolver chose.
///
/// It is assembled once, and copied for each function.
pub struct IfuncStub {
    code: Vec<u8>,
    /// Its 32-bit fields, each with what it refers to unless that is the slot.
    fields: Vec<(Relocation, Option<Place<'static>>)>,
}

impl IfuncStub {
    /// A stub that `translates` takes a resolver's choice to be possibly an original address.
    pub fn assemble(translates: bool) -> Self {
        let object = Self::object(translates).expect("the code is fixed and valid");
        let text = object.sections.iter().find(|section| section.is_code()).expect("the stub is code");
        let fields = text.relocations.iter().map(|&field| {
            let symbol = &object[field.symbol];
            let place = match (symbol.home, &symbol.name) {
                (Home::Absolute, _) => Some(Place::Absolute(symbol.value)),
                (_, std::borrow::Cow::Borrowed(name)) => Marker::named(name, |_| false).map(Place::Marker),
                _ => None,
            };
            (field, place)
        });
        Self { code: text.data.to_vec(), fields: fields.collect() }
    }

    fn object(translates: bool) -> Result<Object<'static>, Box<dyn std::error::Error>> {
        let mut asm = Assembler::new();
        let slot = asm.symbol("slot");
        asm.function("stub");
        let jump = Op::with_address(Instruction::with1(Code::Jmp_rm64, MemoryOperand::with_base_displ(RIP, 0))?, slot);
        if translates {
            asm.emit_translated(&jump)?
        } else {
            asm.emit(jump)?
        }
        Ok(asm.assemble()?.object)
    }

    pub fn size(&self) -> u64 {
        self.code.len() as u64
    }

    /// Writes the copy that is at `address` and jumps through `slot`.
    pub fn write(&self, address: u64, slot: u64, address_of: impl Fn(Place) -> Option<u64>, output: &mut [u8]) {
        output.copy_from_slice(&self.code);
        for &(Relocation { offset, kind, addend, .. }, place) in &self.fields {
            let origin = if kind == elf::R_X86_64_PC32 { address + offset } else { 0 };
            let value = place.and_then(&address_of).unwrap_or(slot).wrapping_add_signed(addend).wrapping_sub(origin);
            output[offset as usize..][..4].copy_from_slice(&(value as u32).to_le_bytes());
        }
    }
}
