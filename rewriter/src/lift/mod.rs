//! Lifts the code of one object into blocks of symbolic instructions.
//!
//! This phase decides what to decode, but never what an address means. That takes the whole program, and is left to
//! `analyse`, which may ask for an object to be lifted again with more of it decoded.

mod authorship;
mod decode;
mod discovery;
mod evidence;
mod gaps;
mod kinds;
mod list;
mod memo;
mod pointers;
mod stack;

use crate::error::Error;
use crate::program::{
    Binding, Certainty, Code, Graph, Index, Marks, Operand, Outline, Part, Requests, Role, Unit, Use,
};
use crate::read::Text;
use crate::unwind::Unwind;
use discovery::Discovery;
use halite_assembler::Class;
use halite_assembler::elf::{Home, Object};

/// Lifts the object with the index `number`.
pub fn lift(object: &Object, number: u32, part: &Part, requests: Requests) -> Result<Unit, Error> {
    let overridden = object.each_symbol().filter(|&(id, symbol)| {
        matches!(symbol.home, Home::Section(_)) && part.bindings[id.0 as usize] != Binding::own(object, number, id)
    });
    let text = Text::new(object, &part.discarded, overridden.map(|(id, _)| id).collect())?;
    let unwind = Unwind::read(object, &text)?;
    let code = discover(object, &text, &unwind, &requests, &[]);
    let graph = Graph::new(&code, &unwind);
    let stack = stack::follow(&text, &code, &graph, &unwind);
    let unit = Unit { number, text, unwind, code, graph, stack, uses: Vec::new(), requests };
    Ok(Unit { uses: uses(&unit, part), ..unit })
}

/// Decodes the code, given some functions that are known to be hand-written.
fn discover(object: &Object, text: &Text, unwind: &Unwind, requests: &Requests, by_hand: &[(usize, bool)]) -> Code {
    let mut outline = Outline::new(object, text, unwind);
    by_hand.iter().for_each(|&(function, _)| outline.mark_hand_written(function));
    let mut found = pointers::find(object, text, &outline, requests);
    let mut discovery = Discovery::new(object, text, outline, requests);
    discovery.run(&found.pointers);
    discovery.open_functions();
    discovery.reconsider_ends();
    let effects = discovery.list.finish();
    let (gaps, after_data) = discovery.find_gaps();
    found.ties.append(&mut discovery.ties);
    let data_relocations = discovery.data_relocations();

    let Discovery { list, lifter, outline, label_calls, branches_to_offsets, .. } = discovery;
    let mut code = Code {
        target: object.target,
        index: Index::new(text, &list.instructions),
        has_overlaps: list.instructions.iter().any(|lifted| lifted.certainty == Certainty::Overlapping),
        instructions: list.instructions,
        effects,
        changes: list.changes,
        links: lifter.links,
        pointers: found.pointers,
        tables: found.tables,
        data_relocations,
        outline,
        open: requests.open.clone(),
        ties: found.ties,
        gaps,
        after_data,
        branches_to_offsets,
        refusals: lifter.refusals,
    };
    let more = authorship::find_hand_written(&code, text, unwind, &label_calls);
    if more.iter().any(|&(_, ends_in_call)| ends_in_call) {
        return discover(object, text, unwind, requests, &[by_hand, &more].concat());
    }
    more.iter().for_each(|&(function, _)| code.outline.mark_hand_written(function));
    pointers::check_tables(text, &mut code, &found.label_tables);
    code
}

fn uses(unit: &Unit, part: &Part) -> Vec<Use> {
    let Unit { code, graph, .. } = unit;
    let mut uses = Vec::with_capacity(code.instructions.len() / 4);
    let (mut function, mut next_function) = (0, 0);
    for (index, lifted) in code.instructions.iter().enumerate() {
        if lifted.start() >= next_function {
            function = code.outline.function_at(lifted.start());
            next_function = code.outline.functions.get(function + 1).copied().unwrap_or(u32::MAX);
        }
        let group = || graph.group_of(function) as u32;
        let mut add = |operand, target| uses.push(Use { group: group(), instruction: index as u32, operand, target });
        if lifted.end() >= next_function && code.outline.continues_after(lifted) {
            add(Operand::Successor, Binding::At(unit.locate(lifted.end().into())));
        }
        if let Some(link) = lifted.immediate {
            add(Operand::Immediate, unit.resolve(part, &code.links.get(link)));
        }
        let Some(link) = lifted.address.map(|link| code.links.get(link)) else { continue };
        let is_within = link.place.is_some_and(|place| {
            (code.outline.functions[function]..next_function).contains(&place.address)
                && !code.outline.has(place.address, Marks::FUNCTION)
        });
        match lifted.class {
            Class::Jump if lifted.role == Role::CallsWithOriginal => add(Operand::Callee, unit.resolve(part, &link)),
            Class::Jump if is_within => {}
            Class::Jump => add(Operand::Successor, unit.resolve(part, &link)),
            Class::Call => add(Operand::Callee, unit.resolve(part, &link)),
            _ => add(Operand::Displacement, unit.resolve(part, &link)),
        }
    }
    uses.sort_by_key(|used| used.group);
    uses.to_vec()
}
