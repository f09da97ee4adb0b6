//! The wrapper that lets the compiler's unwinder work at any base. The assembler guards it, like any other code.

use halite_assembler::{Assembler, Op};
use iced_x86::Register::{EAX, EDI, RAX, RBP, RBX, RDI, RSI};
use iced_x86::{Code, Instruction, MemoryOperand};
use std::sync::LazyLock;

/// What messages call this code.
pub const ORIGIN: &str = "the linker's own code";
/// The unwinder's function that looks an address up in the unwind tables.
pub const FIND_FDE: &str = "_Unwind_Find_FDE";
/// Its functions that return an address of code.
const ADDRESS_GETTERS: [&str; 3] = ["_Unwind_GetIP", "_Unwind_GetIPInfo", "_Unwind_GetRegionStart"];

/// Each function that is wrapped, with the name of its wrapper and the name by which that calls it.
pub fn wrapped() -> impl Iterator<Item = [String; 3]> {
    [FIND_FDE].into_iter().chain(ADDRESS_GETTERS).map(names)
}

fn names(function: &str) -> [String; 3] {
    ["", "__halite_wrap", "__halite_real"].map(|prefix| format!("{prefix}{function}"))
}

/// The object that defines the wrappers.
///
/// Return addresses on the stack are full addresses, and unwind tables hold offsets. The wrapper of [`FIND_FDE`] looks up
/// the offset and adds the base to the function start that is found. The unwinder measures from that start, so all its
/// sums come out right. Everything else, such as a personality routine or `backtrace`, is given offsets.
pub fn wrapper() -> &'static [u8] {
    static OBJECT: LazyLock<Vec<u8>> = LazyLock::new(|| assemble().expect("the code is fixed and valid"));
    &OBJECT
}

type Outcome<T> = Result<T, Box<dyn std::error::Error>>;

fn assemble() -> Outcome<Vec<u8>> {
    let mut asm = Assembler::new();
    wrap_find_fde(&mut asm)?;
    for [_, wrapper, real] in ADDRESS_GETTERS.map(names) {
        let real = asm.symbol(real);
        asm.section(".text");
        asm.function(wrapper);
        asm.emit(Instruction::with1(Code::Push_r64, RAX)?)?;
        asm.emit(Op::with_address(Instruction::with_branch(Code::Call_rel32_64, 0)?, real))?;
        asm.emit(Instruction::with1(Code::Pop_r64, RSI)?)?;
        asm.emit(Instruction::with2(Code::Mov_rm32_r32, EAX, EAX)?)?;
        asm.emit(Instruction::with(Code::Retnq))?;
    }
    Ok(asm.finish()?)
}

/// `const fde *(void *pc, struct { void *text, *data, *function; } *bases)`
fn wrap_find_fde(asm: &mut Assembler) -> Outcome<()> {
    let function_start = MemoryOperand::with_base_displ(RBP, 16);
    // The third push keeps the stack aligned.
    let saved = [RBX, RBP, RBP];
    let [_, wrapper, real] = names(FIND_FDE);
    let (original, done) = (asm.symbol(real), asm.label());
    asm.function(wrapper);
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
    Ok(asm.emit(Instruction::with(Code::Retnq))?)
}
