//! Describes the routines: each run of them gets its function's name, lines and unwind data.

use super::debug;
use crate::emit::{EmittedRoutines, Export, Imports, ROUTINES};
use crate::error::InObject;
use crate::optimise::Block;
use crate::program::Program;
use crate::read::Names;
use crate::unwind::{Run, RunFrames};
use halite_assembler::elf::{Home, Object, Relocation, Section, Symbol, SymbolId};
use object::elf;
use rustc_hash::FxHashMap;

/// Lets `dladdr` and backtraces tell which function and library an address belongs to. For each run it has four 32-bit
/// addresses: its start and end, what is left of its function in that function's own object, and the function's entry.
const ORIGIN_SECTION: &str = "__halite_runs";

pub fn describe(routines: &mut EmittedRoutines, program: Program) -> Result<(), InObject> {
    let EmittedRoutines { assembled, runs, imports } = routines;
    let (object, map) = (&mut assembled.object, &assembled.maps[0].1);
    let mut frames = RunFrames::new(object, ROUTINES, &map.returns, imports);
    for run in &*runs {
        let (source, unit) = (&program.objects[run.unit as usize], program.unit(run.unit));
        frames.add(run, source, &unit.unwind).map_err(|error| error.in_object(run.unit))?;
    }

    let mut names = FxHashMap::default();
    let origins = object.add_section(Section::new(ORIGIN_SECTION, elf::SHF_ALLOC, 4));
    for run in &*runs {
        let unit = program.unit(run.unit);
        let names =
            names.entry(run.unit).or_insert_with(|| Names::new(&program.objects[run.unit as usize], &unit.text));
        let entry = Block { unit: run.unit, node: unit.graph.blocks_of(run.function).start };
        // The function's own symbols move to the run that starts with its entry.
        let home = imports.moves[run.unit as usize].homes.get(&entry.node).map(|home| home.start);
        if let Some(name) = names.at(unit.code.outline.functions[run.function]).filter(|_| home != Some(run.code.start))
        {
            let (value, size, name) = (run.code.start.into(), run.code.len() as u64, name.to_vec().into());
            object.add_symbol(Symbol {
                name,
                kind: elf::STT_FUNC,
                value,
                size,
                ..Symbol::unnamed(Home::Section(ROUTINES))
            });
        }
        for (symbol, addend) in origin(object, imports, run, entry, home) {
            let section = &mut object[origins];
            section.relocations.push(Relocation {
                offset: section.data.len() as u64,
                kind: elf::R_X86_64_32,
                symbol,
                addend,
            });
            section.data.to_mut().extend([0; 4]);
        }
    }
    let code = object.section_symbol(ROUTINES);
    debug::describe_runs(object, code, runs, program);
    Ok(())
}

/// A run's record in [`ORIGIN_SECTION`], as symbols and addends.
fn origin(
    object: &mut Object,
    imports: &mut Imports,
    run: &Run,
    entry: Block,
    home: Option<u32>,
) -> [(SymbolId, i64); 4] {
    let (code, rest) = (object.section_symbol(ROUTINES), imports.export(object, run.unit, Export::Block(entry.node)));
    [
        (code, run.code.start.into()),
        (code, run.code.end.into()),
        (rest, 0),
        home.map_or((rest, 0), |home| (code, home.into())),
    ]
}
