//! The stub through which an indirect function is called. The assembler guards it, like any other code.

use crate::input::elf::LE;
use crate::options::Strip;
use crate::resolve::objects::Object;
use crate::select::Reason;
use halite_assembler::{Assembler, Op};
use iced_x86::Register::RIP;
use iced_x86::{Code, Instruction, MemoryOperand};
use object::elf;

type Assembled = Result<Vec<u8>, Box<dyn std::error::Error>>;

/// A guarded `jmp *slot(%rip)`, which goes where an indirect function's resolver chose.
///
/// It is assembled once, and copied for each function.
pub struct IfuncStub {
    code: Vec<u8>,
    fields: Vec<Field>,
}

/// A 32-bit relative field of the stub.
struct Field {
    offset: usize,
    /// `None` for the slot.
    absolute: Option<u64>,
    addend: i64,
}

impl IfuncStub {
    pub fn assemble() -> Self {
        let bytes = Self::object().expect("the code is fixed and valid");
        let object = Object::parse("an IFUNC stub", &bytes, Reason::System, Strip::All)
            .expect("the assembler's output is valid");
        let text = object.sections.iter().find(|section| section.name == b".text").expect("code goes into .text");
        let fields = text.relocations.iter().map(|relocation| {
            assert!(matches!(relocation.r_type(LE, false), elf::R_X86_64_PC32 | elf::R_X86_64_PLT32));
            let symbol = &object.symbols()[relocation.r_sym(LE, false) as usize];
            Field {
                offset: relocation.r_offset.get(LE) as usize,
                absolute: (symbol.st_shndx.get(LE) == elf::SHN_ABS).then(|| symbol.st_value.get(LE)),
                addend: relocation.r_addend.get(LE),
            }
        });
        Self { code: text.data.to_vec(), fields: fields.collect() }
    }

    fn object() -> Assembled {
        let mut asm = Assembler::new();
        let slot = asm.symbol("slot");
        asm.function("stub");
        asm.emit(Op::with_address(Instruction::with1(Code::Jmp_rm64, MemoryOperand::with_base_displ(RIP, 0))?, slot))?;
        Ok(asm.finish()?)
    }

    pub fn size(&self) -> u64 {
        self.code.len() as u64
    }

    /// Writes the copy that is at `address` and jumps through `slot`.
    pub fn write(&self, address: u64, slot: u64, output: &mut [u8]) {
        output.copy_from_slice(&self.code);
        for &Field { offset, absolute, addend } in &self.fields {
            let distance = absolute.unwrap_or(slot).wrapping_add_signed(addend).wrapping_sub(address + offset as u64);
            output[offset..][..4].copy_from_slice(&(distance as u32).to_le_bytes());
        }
    }
}
