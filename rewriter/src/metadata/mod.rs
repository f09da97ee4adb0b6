//! Makes what describes the code follow it: unwind data, exception tables, debug data and symbols.

mod debug;
mod runs;
mod symbols;

pub use runs::describe;

use crate::analyse::Found;
use crate::emit::{Emitted, Moves};
use crate::error::Error;
use crate::map::Maps;
use crate::read::Address;
use crate::unwind::is_unwind_data;
use halite_assembler::elf::{Object, Section, SectionId};
use std::ops::Range;

const SPLIT_DWARF: &str =
    "its split debug data cannot be rewritten, so only its line numbers are kept; compile without -gsplit-dwarf";

/// The sections of an ordinary object that only describe its code.
pub fn descriptive_sections(object: &Object) -> Vec<SectionId> {
    object.each_section().filter(|(_, it)| !it.is_loaded() && !is_unwind_data(it)).map(|(id, _)| id).collect()
}

/// Updates the metadata of an object whose code has moved. Returns a warning if its debug data had to be dropped.
pub fn follow(
    emitted: &mut Emitted,
    found: Found,
    moves: Option<&Moves>,
    descriptive: Vec<SectionId>,
) -> Option<String> {
    let unit = found.unit;
    let (object, maps) = (&mut emitted.assembled.object, &Maps { text: &unit.text, maps: &emitted.assembled.maps });
    let is_kept =
        |code: Range<Address>| found.is_live(code.start) || found.is_live(code.end.saturating_sub(1).max(code.start));
    let original_calls = &unit.requests.original_calls | &unit.requests.listed_calls;
    unit.unwind.rebuild(object, maps, &is_kept, &original_calls, &emitted.copies);
    let rewritten = debug::rewrite(object, maps);
    let is_split = matches!(rewritten, Ok(true));
    let problem = rewritten.err().or_else(|| unit.unwind.debug_problem.clone().map(Error::Damaged));
    if problem.is_some() {
        let is_debug = |section: &&mut Section| section.name.starts_with(b".debug_") && !section.is_loaded();
        object
            .sections
            .iter_mut()
            .filter(is_debug)
            .for_each(|section| *section = Section { symbol: section.symbol, ..Section::default() });
    }
    descriptive.into_iter().for_each(|section| maps.follow_all(object, section));
    symbols::move_symbols(emitted, unit, moves);
    symbols::remove_tls_resolver(&mut emitted.assembled.object);
    let cause = match problem {
        Some(Error::Damaged(cause)) => cause,
        Some(problem) => problem.to_string(),
        None => return is_split.then(|| SPLIT_DWARF.to_owned()),
    };
    Some(format!("its debug data cannot be rewritten, and is dropped ({cause})"))
}
