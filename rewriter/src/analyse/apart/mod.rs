//! Objects that are rewritten apart from the rest of their program.
//!
//! Such an object leaves notes of what it needs of the others, and of what it does for them. The link then has ordinary
//! objects do as the notes ask. Where that would take a change to code that is sandboxed already, it is refused.

mod addresses;
mod conventions;

pub use addresses::{check, recorded_uses};
pub use conventions::{Others, notes_on_conventions};

use crate::program::Program;
use halite_assembler::USE_SECTION;
use halite_assembler::elf::Relocation;

/// The addend of a relocation in [`USE_SECTION`]. "The scratch state" is `%r11` and the flags.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Note {
    /// The object reads through this undefined symbol, or adds to it.
    UsesAddress = 0,
    /// It keeps the scratch state across a call to this symbol.
    KeepsAcross = 1,
    /// This function of its own keeps the scratch state.
    Preserves = 2,
    /// This global function of its own takes the scratch state as an argument.
    Takes = 3,
    /// The object has notes on its conventions. This one and the rest have no symbol.
    Complete = 4,
    /// It takes the address of a function of its own that takes the scratch state.
    TakesThroughPointer = 5,
    /// It may pass the scratch state to what a pointer leads to.
    PassesThroughPointer = 6,
    /// It keeps the scratch state across a call through a pointer.
    KeepsAcrossPointer = 7,
}

/// The notes of one kind that object `number` has, if it is sandboxed already.
fn notes<'p>(program: Program<'p>, number: u32, note: Note) -> impl Iterator<Item = &'p Relocation> {
    let is_sandboxed = program.units[number as usize].is_none();
    let sections = program.objects[number as usize].sections.iter().take_while(move |_| is_sandboxed);
    let all = sections.filter(|section| *section.name == *USE_SECTION.as_bytes()).flat_map(|it| &it.relocations);
    all.filter(move |relocation| relocation.addend == note as i64)
}
