//! The entries of functions that can be redefined.
//!
//! Code never changes. So such a function's address is that of a *stub*, which jumps through a read-only word, its *slot*.

use halite_assembler::elf::{Home, Object, Section, Symbol, SymbolId};
use halite_assembler::{Assembler, Error, Op, Reference};
use iced_x86::{Code, Instruction, MemoryOperand, Register};
use object::elf;

const SLOT_SIZE: u64 = 8;

/// The symbols of a stub and of its slot.
pub struct Stub {
    pub code: SymbolId,
    pub slot: SymbolId,
}

/// Gives a stub to each of the `functions` of `object`.
pub fn add(object: &mut Object, functions: &[SymbolId]) -> Result<Vec<Stub>, Error> {
    if functions.is_empty() {
        return Ok(Vec::new());
    }
    let mut assembler = Assembler::extending(std::mem::take(object));
    let data = vec![0; functions.len() * SLOT_SIZE as usize].into();
    let slots =
        assembler.object().add_section(Section { data, ..Section::named(".rodata", elf::SHF_ALLOC, SLOT_SIZE) });
    let jump = Instruction::with1(Code::Jmp_rm64, MemoryOperand::with_base(Register::RIP)).expect("it has an encoding");
    let mut stubs = Vec::with_capacity(functions.len());
    for (&function, offset) in functions.iter().zip((0..).step_by(SLOT_SIZE as usize)) {
        let symbol = assembler.object()[function].clone();
        let Home::Section(section) = symbol.home else { unreachable!("the function is defined") };
        // The function's own symbol will mean the stub.
        let body = Reference::from(assembler.object().section_symbol(section)).plus(symbol.value as i64);
        assembler.pointer(slots, offset, body);
        let slot =
            assembler.object().add_symbol(Symbol { home: Home::Section(slots), value: offset, ..Symbol::named(b"") });
        // Backtraces know by this ending that it has no frame.
        let code = assembler.function([&symbol.name[..], b"@plt"].concat());
        assembler.emit(Op::with_address(jump, slot))?;
        stubs.push(Stub { code, slot });
    }
    *object = assembler.assemble()?.object;
    Ok(stubs)
}
