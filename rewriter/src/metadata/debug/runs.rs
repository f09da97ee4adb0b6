//! Gives optimised code the functions and lines of the instructions that it stands for.

use super::{CODE, Resolved};
use crate::line_table::{LineTable, SourceLine};
use crate::program::Program;
use crate::unwind::Run;
use gimli::{DwarfSections, EndianSlice, LittleEndian};
use halite_assembler::elf::{Object, SymbolId};

/// Adds debug data to the `object` of the routines, whose code starts at the symbol `code`.
pub fn describe_runs(object: &mut Object, code: SymbolId, runs: &[Run], program: Program) {
    let (mut table, mut runs) = (LineTable::new("optimised code"), Vec::from_iter(runs));
    runs.sort_by_key(|run| run.unit);
    for runs in runs.chunk_by(|one, next| one.unit == next.unit) {
        let (source, text) = (&program.objects[runs[0].unit as usize], &program.unit(runs[0].unit).text);
        let load =
            |id: gimli::SectionId| Ok::<_, std::convert::Infallible>(Resolved::named(source, text, id.name()).data);
        let Ok(sections) = DwarfSections::load(load);
        // The link warns of damaged debug data when it comes to the object itself.
        let dwarf = sections.borrow(|bytes| EndianSlice::new(bytes, LittleEndian));
        let Ok(context) = addr2line::Context::from_dwarf(dwarf) else { continue };
        for run in runs {
            for (position, row) in run.rows.iter().enumerate() {
                let mut found = context.find_frames(CODE + u64::from(row.address)).skip_all_loads().ok();
                let frames = std::iter::from_fn(|| found.as_mut()?.next().ok()?);
                let mut lines = Vec::from_iter(frames.map(|frame| SourceLine {
                    function: frame.function.map(|function| function.name.slice()),
                    file: frame.location.as_ref().and_then(|at| at.file).unwrap_or_default(),
                    line: frame.location.and_then(|at| at.line).unwrap_or(0).into(),
                }));
                lines.reverse();
                let start = if position == 0 { run.code.start } else { row.start.clamp(run.code.start, run.code.end) };
                if lines.is_empty() { table.end(start.into()) } else { table.row(code, start.into(), &lines) }
            }
            table.end(run.code.end.into());
        }
    }
    table.write(object);
}
