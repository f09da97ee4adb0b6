//! Feeds the live code of one object to the assembler, which guards it and lays it out.

mod blocks;
mod counters;
mod data;
mod emitter;
mod instruction;
mod moves;
mod originals;
mod routines;
mod translation;

pub use moves::{Export, Imports, Moves, ROUTINES};
pub use routines::{EmittedRoutines, emit_routines};

use crate::analyse::{Found, dispatch};
use crate::error::Error;
use crate::optimise::Movable;
use crate::options::Options;
use crate::read::{Address, Text};
use emitter::Emitter;
use halite_assembler::elf::{Object, Relocation, SectionId, SymbolId};
use halite_assembler::{Assembled, Assembler, Cause};
use object::elf;

/// An object whose code is sandboxed, and whose symbols and metadata are yet to follow it.
pub struct Emitted<'o> {
    pub assembled: Assembled<'o>,
    /// For each code section, its read-only copy if it has one.
    pub copies: Vec<Option<SectionId>>,
    /// The global symbols that name data among the code, in order.
    pub data_symbols: Vec<SymbolId>,
}

/// What the optimiser asks of one object.
#[derive(Default)]
pub enum Treatment {
    #[default]
    None,
    /// To count how often this code runs.
    Count(Movable),
    /// To give some code up to the routines.
    Move(Moves),
}

impl Treatment {
    pub fn moves(&self) -> Option<&Moves> {
        if let Self::Move(moves) = self { Some(moves) } else { None }
    }
}

pub fn emit<'o>(
    object: Object<'o>,
    found: Found,
    treatment: &Treatment,
    options: &Options,
) -> Result<Emitted<'o>, Error> {
    let (unit, text) = (found.unit, &found.unit.text);
    let (mut markers, after_gaps) = (marker_relocations(&object, text), functions_after_gaps(&object, text, options));
    let copies = dispatch::find(unit);
    let asm = Assembler::extending(object);

    let mut emitter = Emitter::for_object(found, asm, after_gaps, treatment.moves());
    if let Treatment::Count(movable) = treatment {
        emitter.add_counters(movable);
    }

    let mut first = 0;
    for (index, section) in text.sections.iter().enumerate() {
        let next = unit.code.instructions.partition_point(|lifted| lifted.start() <= section.end);
        let end =
            if next < unit.code.instructions.len() { unit.graph.block_of(next) } else { unit.graph.block_count() };
        emitter.asm.fill(section.id);
        if found.reach.has_section(unit.number, section.id) {
            emitter.asm.reserve(next - unit.code.instructions.partition_point(|lifted| lifted.start() < section.start));
            emitter.blocks(section, first..end, &copies)?;
            if found.verdicts().translated.contains(&index) {
                emitter.originals.copy(emitter.asm.object(), index);
                emitter.translations(index)?;
            }
        }
        first = end;
    }
    emitter.pointers();
    let data_symbols = emitter.global_pointers();
    emitter.notes();
    emitter.relocate_copies();

    let Emitter { asm, originals, .. } = emitter;
    let mut assembled = asm.assemble()?;
    // A pointer to a global function may lead to its copy, so whatever keeps the code keeps that too.
    for &index in &originals.copied {
        let copy = originals.get(&assembled.object, index).expect("it was copied");
        let symbol = assembled.object.section_symbol(copy);
        markers.push((text.sections[index].id, Relocation { offset: 0, kind: elf::R_X86_64_NONE, symbol, addend: 0 }));
    }
    markers.into_iter().for_each(|(section, marker)| assembled.object[section].relocations.push(marker));
    assembled.growth[Cause::IndirectBranches] += dispatch::growth(&unit.code, &unit.graph, &copies);
    let copies = (0..text.sections.len()).map(|index| originals.get(&assembled.object, index)).collect();
    Ok(Emitted { assembled, copies, data_symbols })
}

fn functions_after_gaps(object: &Object, text: &Text, options: &Options) -> Vec<Address> {
    let Some(wants_gap) = options.wants_gap else { return Vec::new() };
    let named = object.each_symbol().filter(|(_, symbol)| !symbol.is_local() && wants_gap(&symbol.name));
    let starts = named.filter_map(|(id, _)| Some(text.place(object, id, 0)?.address));
    // Code in another kind of section may be entered at `__start_NAME`.
    let mut starts: Vec<_> =
        starts.filter(|&start| object[text.section_at(start).id].name.starts_with(b".text")).collect();
    starts.sort_unstable();
    starts
}

/// Relocations in the code that only keep another section from being dropped.
fn marker_relocations(object: &Object, text: &Text) -> Vec<(SectionId, Relocation)> {
    let of = |id: SectionId| {
        let markers = object[id].relocations.iter().filter(|relocation| relocation.kind == elf::R_X86_64_NONE);
        markers.map(move |marker| (id, Relocation { offset: 0, addend: 0, ..*marker }))
    };
    text.sections.iter().flat_map(|section| of(section.id)).collect()
}
