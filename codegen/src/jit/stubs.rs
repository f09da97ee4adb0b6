//! The entries of functions that can be redefined.
//!
//! Code never changes. So such a function's address is that of a *stub*, which jumps through a read-only word, its *slot*.

use halite_assembler::elf::{Home, Object, Section, SectionId, SymbolId};
use halite_assembler::{Assembler, Error, Op, Reference};
use iced_x86::{Code, Instruction, MemoryOperand, Register};
use object::elf;

pub const SLOT_SIZE: u64 = 8;

/// Gives a stub to each of the `functions` of `object`. Returns their symbols, and the section of their slots.
pub fn add(object: &mut Object, functions: &[SymbolId]) -> Result<(Vec<SymbolId>, SectionId), Error> {
    let mut assembler = Assembler::extending(std::mem::take(object));
    let data = vec![0; functions.len() * SLOT_SIZE as usize].into();
    let slots =
        assembler.object().add_section(Section { data, ..Section::named(".rodata", elf::SHF_ALLOC, SLOT_SIZE) });
    let table = Reference::from(assembler.object().section_symbol(slots));
    let jump = Instruction::with1(Code::Jmp_rm64, MemoryOperand::with_base(Register::RIP)).expect("it has an encoding");
    let mut stubs = Vec::with_capacity(functions.len());
    for (&function, slot) in functions.iter().zip((0..).step_by(SLOT_SIZE as usize)) {
        let symbol = assembler.object()[function].clone();
        let Home::Section(section) = symbol.home else { unreachable!("the function is defined") };
        // The function's own symbol will mean the stub.
        let body = Reference::from(assembler.object().section_symbol(section)).plus(symbol.value as i64);
        assembler.pointer(slots, slot, body);
        // Backtraces know by this ending that it has no frame.
        let stub = assembler.function([&symbol.name[..], b"@plt"].concat());
        assembler.object()[stub].binding = elf::STB_LOCAL;
        assembler.emit(Op::with_address(jump, table.plus(slot as i64)))?;
        stubs.push(stub);
    }
    *object = assembler.assemble()?.object;
    Ok((stubs, slots))
}
