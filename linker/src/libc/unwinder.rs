//! The wrapper that lets the compiler's unwinder work at any base. The assembler guards it, like any other code.

use halite_assembler::{Assembler, Op};
use iced_x86::Register::{EDI, RAX, RBP, RBX, RDI, RSI};
use iced_x86::{Code, Instruction, MemoryOperand};
use std::sync::LazyLock;

/// What messages call this code.
pub const ORIGIN: &str = "the linker's own code";
/// The unwinder's function that looks an address up in the unwind tables.
pub const FIND_FDE: &str = "_Unwind_Find_FDE";
pub const FIND_FDE_WRAPPER: &str = "__halite_find_fde";
pub const FIND_FDE_ORIGINAL: &str = "__halite_original_find_fde";

/// The object that defines [`FIND_FDE_WRAPPER`], which goes in front of [`FIND_FDE`].
///
/// Return addresses on the stack are full addresses, and unwind tables hold offsets. The wrapper
/// looks up the offset and adds the base to the function start that is found. The unwinder and the
/// personality routines measure from that start, so all their sums come out right.
pub fn wrapper() -> &'static [u8] {
    static OBJECT: LazyLock<Vec<u8>> = LazyLock::new(|| assemble_find_fde().expect("the code is fixed and valid"));
    &OBJECT
}

/// `const fde *(void *pc, struct { void *text, *data, *function; } *bases)`
fn assemble_find_fde() -> Result<Vec<u8>, Box<dyn std::error::Error>> {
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
