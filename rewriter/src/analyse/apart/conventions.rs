//! `%r11` and the flags in a program with objects that are rewritten apart.

use super::{Note, notes};
use crate::analyse::passing::passes_through_pointer;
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
    let callees = state.liveness.kept_by_callees.iter().filter_map(callee);
    let mut notes: BTreeSet<_> = callees.map(|(symbol, _)| (Note::KeepsAcross, Some(symbol))).collect();

    for (id, symbol) in object.each_symbol().filter(|(_, symbol)| !symbol.is_local()) {
        let Some(entry) = unit.text.target(object, id, 0).and_then(|place| code.at_place(place)) else { continue };
        notes.extend(options.preserve.iter().any(|name| **name == *symbol.name).then_some((Note::Preserves, Some(id))));
        notes.extend(state.parking.exposed.binary_search(&entry).is_ok().then_some((Note::Takes, Some(id))));
    }
    let facts = [
        (Note::Complete, true),
        (Note::TakesThroughPointer, !state.parking.sure_arguments.is_empty()),
        (Note::PassesThroughPointer, passes_through_pointer(unit)),
        (Note::KeepsAcrossPointer, !state.liveness.kept_through_pointers[0].is_empty()),
        (Note::IsHandWritten, code.outline.has_hand_written(&unit.text)),
    ];
    notes.extend(facts.into_iter().filter(|&(_, holds)| holds).map(|(note, _)| (note, None)));
    notes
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

        let callees =
            ordinary().flat_map(|(number, state)| state.kept_callees(program, number).map(move |it| (number, it.0)));
        if let Some((caller, callee)) = self.named(Note::KeepsAcross).chain(callees).find(|it| overwrites(it.1)) {
            let reason = format!("this object keeps %r11 or the flags across a call to that function; {preserve}");
            return Err(self.refuse(caller, callee, reason));
        }

        // An object that is only asked to keep them, on the chance that a pointer leads there, is no keeper itself.
        let keepers = ordinary().filter(|(_, State { liveness, .. })| {
            let [by_any_branch, by_calls] = liveness.kept_through_pointers;
            !by_calls.is_empty() || (!by_any_branch.is_empty() && liveness.keeping.is_empty())
        });
        let keepers: Vec<_> = keepers.map(|it| it.0).chain(self.with(Note::KeepsAcrossPointer)).collect();
        let by_hand: FxHashSet<_> = self.with(Note::IsHandWritten).collect();
        for (holder, callee) in self.pointers().take_while(|_| !keepers.is_empty()).filter(|it| overwrites(it.1)) {
            let may_call =
                |&&keeper: &&u32| keeper != callee.object && (keeper == holder || by_hand.contains(&callee.object));
            if let Some(&keeper) = keepers.iter().find(may_call) {
                let reason =
                    format!("this object keeps %r11 or the flags across a pointer that may lead there; {preserve}");
                return Err(self.refuse(keeper, callee, reason));
            }
        }

        let global_takers: FxHashSet<_> =
            self.named(Note::Takes).map(|(_, function)| function).filter(|it| !preserved.contains(it)).collect();
        let pointed_at =
            self.pointers().take_while(|_| !global_takers.is_empty()).filter(|it| global_takers.contains(&it.1));
        let takers = ordinary().filter(|(_, state)| !state.parking.sure_arguments.is_empty()).map(|it| it.0);
        let passers: Vec<_> = self.with(Note::PassesThroughPointer).take(2).collect();
        let mut takers = takers.chain(self.with(Note::TakesThroughPointer)).chain(pointed_at.map(|it| it.1.object));
        match takers.find(|taker| passers.iter().any(|passer| passer != taker)) {
            None => Ok(()),
            Some(taker) => {
                let reason = format!(
                    "it takes %r11 or the flags, which a sandboxed object cannot pass through a pointer; {REMEDY}"
                );
                Err(Error::Refused { place: "a function whose address is taken".into(), reason }.in_object(taker))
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
