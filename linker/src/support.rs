//! The code that the linker adds. The assembler guards it, like any other.

use crate::elf::LE;
use crate::objects::Object;
use crate::options::Strip;
use crate::redirect::Redirects;
use crate::select::Reason;
use halite_assembler::{Assembler, Op};
use iced_x86::Register::{EDI, RAX, RBP, RBX, RDI, RIP, RSI};
use iced_x86::{Code, Instruction, MemoryOperand};
use object::elf;
use std::sync::LazyLock;

type Assembled = Result<Vec<u8>, Box<dyn std::error::Error>>;

/// What messages call this code.
pub const ORIGIN: &str = "the linker's own code";
/// The unwinder's function that looks an address up in the unwind tables.
pub const FIND_FDE: &str = "_Unwind_Find_FDE";
const FIND_FDE_WRAPPER: &str = "__halite_find_fde";
const FIND_FDE_ORIGINAL: &str = "__halite_original_find_fde";

/// Puts a wrapper in front of [`FIND_FDE`], and returns the object that defines it.
///
/// Return addresses on the stack are full addresses, and unwind tables hold offsets. The wrapper
/// looks up the offset and adds the base to the function start that is found. The unwinder and the
/// personality routines measure from that start, so all their sums come out right.
pub fn wrap_unwinder(redirects: &mut Redirects) -> &'static [u8] {
    static OBJECT: LazyLock<Vec<u8>> = LazyLock::new(|| assemble_find_fde().expect("the code is fixed and valid"));
    redirects.wrap(FIND_FDE, FIND_FDE_WRAPPER, FIND_FDE_ORIGINAL);
    &OBJECT
}

/// `const fde *(void *pc, struct { void *text, *data, *function; } *bases)`
fn assemble_find_fde() -> Assembled {
    let function_start = MemoryOperand::with_base_displ(RBP, 16);
    // The third push keeps the stack aligned.
    let saved = [RBX, RBP, RBP];
    let mut asm = Assembler::new();
    let (original, done) = (asm.symbol(FIND_FDE_ORIGINAL), asm.label());
    asm.function(FIND_FDE_WRAPPER);
    for register in saved {
        asm.emit(Instruction::with1(Code::Push_r64, register)?)?;
    }
    asm.emit(Instruction::with2(Code::Mov_rm64_r64, RBP, RSI)?)?;
    asm.emit(Instruction::with2(Code::Mov_rm64_r64, RBX, RDI)?)?;
    asm.emit(Instruction::with2(Code::Mov_rm32_r32, EDI, EDI)?)?;
    asm.emit(Instruction::with2(Code::Sub_rm64_r64, RBX, RDI)?)?;
    asm.emit(Op::with_address(Instruction::with_branch(Code::Call_rel32_64, 0)?, original))?;
    asm.emit(Instruction::with2(Code::Test_rm64_r64, RAX, RAX)?)?;
    asm.emit(Op::with_address(Instruction::with_branch(Code::Je_rel32_64, 0)?, done))?;
    asm.emit(Instruction::with2(Code::Add_rm64_r64, function_start, RBX)?)?;
    asm.bind(done);
    for register in saved.into_iter().rev() {
        asm.emit(Instruction::with1(Code::Pop_r64, register)?)?;
    }
    asm.emit(Instruction::with(Code::Retnq))?;
    Ok(asm.finish()?)
}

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
        let object =
            Object::parse(ORIGIN, &bytes, Reason::System, Strip::All).expect("the assembler's output is valid");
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
