//! `%r11` and the flags in a program with objects that are rewritten apart.

use super::{Note, notes};
use crate::analyse::passing::{passes_through_pointer, surely_keeps, surely_takes};
use crate::analyse::reach::Reach;
use crate::analyse::state::State;
use crate::error::{Error, InObject};
use crate::options::Options;
use crate::program::{Binding, Company, Location, Program, Unit, holds_program_data};
use halite_assembler::elf::{Relocation, Section, SymbolId};
use object::elf;
use rustc_hash::FxHashSet;
use std::collections::BTreeSet;

const REMEDY: &str = "link the original objects, not ones that are sandboxed already";

/// What an object alone must tell the link about its conventions.
pub fn notes_on_conventions(
    program: Program,
    unit: &Unit,
    state: &State,
    options: &Options,
) -> BTreeSet<(Note, Option<SymbolId>)> {
    let (object, code) = (&program.objects[unit.number as usize], &unit.code);
    let callee = |&(branch, _): &(usize, _)| code.links.get(code.instructions[branch].address?).symbol;
    // A function that preserves them asks the same of those that it jumps to.
    let is_meant = |&&(branch, _): &&(usize, _)| {
        surely_keeps(unit, branch) || (!options.preserve.is_empty() && !code.instructions[branch].is_call())
    };
    let callees = state.liveness.kept_by_callees.iter().filter(is_meant).filter_map(callee);
    let mut notes: BTreeSet<_> = callees.map(|(symbol, _)| (Note::KeepsAcross, Some(symbol))).collect();

    for (id, symbol) in object.each_symbol().filter(|(_, symbol)| !symbol.is_local()) {
        let Some(entry) = unit.text.target(object, id, 0).and_then(|place| code.at_place(place)) else { continue };
        let preserves = options.preserve.iter().any(|name| **name == *symbol.name);
        let reads = !state.liveness.plainly_read(unit.graph.block_of(entry)).is_empty();
        notes.extend(preserves.then_some((Note::Preserves, Some(id))));
        notes
            .extend((preserves || (reads && !surely_takes(unit, entry).is_empty())).then_some((Note::Takes, Some(id))));
    }
    let facts = [
        (Note::Complete, true),
        (Note::TakesThroughPointer, !state.parking.sure_arguments.is_empty()),
        (Note::PassesThroughPointer, passes_through_pointer(unit)),
        (Note::KeepsAcrossPointer, keeps_across_pointer(unit, state)),
    ];
    notes.extend(facts.into_iter().filter(|&(_, holds)| holds).map(|(note, _)| (note, None)));
    notes
}

fn keeps_across_pointer(unit: &Unit, state: &State) -> bool {
    let keeps = |block| {
        let last = unit.graph.last(block);
        unit.code.instructions[last].is_indirect()
            && surely_keeps(unit, last)
            && !state.liveness.kept_across_call(unit, block).is_empty()
    };
    !state.liveness.kept_through_pointers[0].is_empty() && (0..unit.graph.block_count()).any(keeps)
}

/// The sandboxed objects that a program needs, and that have notes on their conventions.
pub struct Others<'p> {
    program: Program<'p>,
    numbers: Vec<u32>,
}

impl<'p> Others<'p> {
    pub fn new(program: Program<'p>, reach: &Reach) -> Self {
        let has_any = program.linkage.company == Company::SandboxedObjects;
        let is_other = |&number: &u32| {
            notes(program, number, Note::Complete).next().is_some() && reach.sections[number as usize].contains(&true)
        };
        Self { program, numbers: (0..program.objects.len() as u32).take_while(|_| has_any).filter(is_other).collect() }
    }

    /// Those that have a note of this kind.
    pub fn with(&self, note: Note) -> impl Iterator<Item = u32> {
        self.numbers.iter().copied().filter(move |&number| notes(self.program, number, note).next().is_some())
    }

    /// The places that their notes of this kind name, each with the object whose note it is.
    pub fn named(&self, note: Note) -> impl Iterator<Item = (u32, Location)> {
        let program = self.program;
        let of = move |&number: &u32| {
            notes(program, number, note).filter_map(move |it| Some((number, target(program, number, it)?)))
        };
        self.numbers.iter().flat_map(of)
    }

    /// Refuses the program if `%r11` or the flags would be lost. `states` are those of its ordinary objects.
    pub fn check(&self, states: &[Option<State>]) -> Result<(), InObject> {
        if self.numbers.is_empty() {
            return Ok(());
        }
        let program = self.program;
        let ordinary = || (0..).zip(states).filter_map(|(number, state)| Some((number, state.as_ref()?)));
        let preserved: FxHashSet<_> = self.named(Note::Preserves).map(|(_, function)| function).collect();
        let overwrites =
            |place: Location| self.numbers.binary_search(&place.object).is_ok() && !preserved.contains(&place);
        let preserve = format!("rewrite its object with --preserve, or {REMEDY}");

        let callees = ordinary().flat_map(|(number, state)| {
            let sure = state.kept_callees(program, number).filter(move |it| surely_keeps(program.unit(number), it.0));
            sure.map(move |(_, callee, _)| (number, callee))
        });
        if let Some((caller, callee)) = self.named(Note::KeepsAcross).chain(callees).find(|it| overwrites(it.1)) {
            let reason = format!("this object keeps %r11 or the flags across a call to that function; {preserve}");
            return Err(self.refuse(caller, callee, reason));
        }

        let keepers = ordinary().filter(|&(number, state)| keeps_across_pointer(program.unit(number), state));
        let keepers: Vec<_> = keepers.map(|it| it.0).chain(self.with(Note::KeepsAcrossPointer)).collect();
        let is_lost = |&(holder, callee): &(u32, Location)| {
            holder != callee.object && keepers.contains(&holder) && overwrites(callee)
        };
        if let Some((keeper, callee)) = self.pointers().take_while(|_| !keepers.is_empty()).find(is_lost) {
            let reason =
                format!("this object keeps %r11 or the flags across a pointer that may lead there; {preserve}");
            return Err(self.refuse(keeper, callee, reason));
        }

        let global_takers: FxHashSet<_> =
            self.named(Note::Takes).map(|(_, function)| function).filter(|it| !preserved.contains(it)).collect();
        let is_taker = |place: Location| match &program.units[place.object as usize] {
            Some(unit) => program.point(place).is_some_and(|it| !surely_takes(unit, it.index as usize).is_empty()),
            None => global_takers.contains(&place),
        };
        let passers: FxHashSet<_> = self.with(Note::PassesThroughPointer).collect();
        let is_lost = |&(holder, callee): &(u32, Location)| {
            holder != callee.object && passers.contains(&holder) && is_taker(callee)
        };
        match self.pointers().take_while(|_| !passers.is_empty()).find(is_lost) {
            None => Ok(()),
            Some((passer, callee)) => {
                let reason = format!(
                    "that function takes %r11 or the flags, which this object cannot pass through a pointer; {REMEDY}"
                );
                Err(self.refuse(passer, callee, reason))
            }
        }
    }

    /// The pointers to code, each with the object that makes it.
    pub fn pointers(&self) -> impl Iterator<Item = (u32, Location)> {
        let program = self.program;
        (0..).zip(program.objects).flat_map(move |(number, object)| {
            let sections = object.sections.iter().filter(|it| it.is_code() || holds_program_data(it));
            let pointers = sections.flat_map(|it| it.relocations.iter().filter(move |field| is_pointer(it, field)));
            let places = pointers.filter_map(move |field| target(program, number, field));
            places.filter(move |&place| program.section(place).is_code()).map(move |place| (number, place))
        })
    }

    fn refuse(&self, number: u32, callee: Location, reason: String) -> InObject {
        let object = &self.program.objects[callee.object as usize];
        let is_its_name = |&(id, _): &(SymbolId, _)| Binding::own(object, callee.object, id) == Binding::At(callee);
        let named = object.each_symbol().filter(|(_, symbol)| !symbol.name.is_empty()).find(is_its_name);
        let name = named.map_or(&self.program.section(callee).name, |(_, symbol)| &symbol.name);
        Error::Refused { place: name.escape_ascii().to_string(), reason }.in_object(number)
    }
}

/// Whether a field holds an address, as opposed to being the operand of a call or jump, through the GOT or not.
fn is_pointer(section: &Section, field: &Relocation) -> bool {
    let before = section.data.get(..field.offset as usize).filter(|_| section.is_code());
    let is_branch = matches!(before, Some([.., 0xe8 | 0xe9] | [.., 0x0f, 0x80..=0x8f] | [.., 0xff, 0x15 | 0x25]));
    field.kind != elf::R_X86_64_NONE && !is_branch
}

/// Where the symbol of a relocation in object `number` is.
fn target(program: Program, number: u32, relocation: &Relocation) -> Option<Location> {
    if let Binding::At(place) = program.binding(number, relocation) { Some(place) } else { None }
}
