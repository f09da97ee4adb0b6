//! Finds what the program can reach: groups of functions in ordinary code, and whole sections otherwise.
//!
//! This is the only removal of dead code. Most libraries put many functions in one section, so sections alone would
//! keep far too much.

use crate::program::{Binding, Program, holds_program_data, relative_size};
use crate::read::Address;
use crate::unwind::Records;
use halite_assembler::elf::{Relocation, SectionId};
use object::elf;
use rustc_hash::FxBuildHasher;
use std::hash::BuildHasher;

pub struct Reach {
    /// For each object, whether each of its loaded sections is needed.
    pub sections: Vec<Vec<bool>>,
    /// For each ordinary object, whether each of its groups of functions is.
    groups: Vec<Vec<bool>>,
}

enum Item {
    Section(u32, SectionId),
    Group(u32, usize),
}

struct Marker<'p> {
    program: Program<'p>,
    records: &'p [Records<'p>],
    reach: Reach,
    work: Vec<Item>,
    /// For each object, the sections whose functions are all kept already.
    whole: Vec<Vec<bool>>,
    /// Whether each of the linkage's lists of sections is.
    lists: Vec<bool>,
    /// Some of what was kept lately, by its hash. Most calls go to the same few functions.
    recent: Vec<Binding>,
}

impl Reach {
    pub fn new(program: Program, records: &[Records]) -> Self {
        let sections: Vec<_> = program.objects.iter().map(|object| vec![false; object.sections.len()]).collect();
        let groups =
            program.units.iter().map(|unit| vec![false; unit.as_ref().map_or(0, |unit| unit.graph.groups.len())]);
        let mut marker = Marker {
            program,
            records,
            whole: sections.clone(),
            reach: Self { sections, groups: groups.collect() },
            work: Vec::new(),
            recent: vec![Binding::Outside; (program.size() / 64).clamp(1, 1024).next_power_of_two()],
            lists: vec![false; program.linkage.section_lists.len()],
        };
        for (number, part) in (0..).zip(&program.linkage.parts) {
            part.roots.iter().for_each(|&section| marker.keep_whole(number, section));
        }
        program.linkage.roots.iter().for_each(|&root| marker.keep(root));
        while let Some(item) = marker.work.pop() {
            match item {
                Item::Section(number, section) => marker.visit_section(number, section),
                Item::Group(number, group) => marker.visit_group(number, group),
            }
        }
        marker.reach
    }

    pub fn has_section(&self, number: u32, section: SectionId) -> bool {
        self.sections[number as usize][section.0 as usize]
    }

    pub fn has_group(&self, number: u32, group: usize) -> bool {
        self.groups[number as usize][group]
    }

    /// Whether any of the code of a unit is needed.
    pub fn has_code(&self, number: u32) -> bool {
        self.groups[number as usize].contains(&true)
    }
}

impl Marker<'_> {
    fn keep(&mut self, binding: Binding) {
        match binding {
            Binding::At(location) | Binding::Resolver(location) => match self.program.place(location) {
                Some(place) => {
                    self.keep_group(location.object, self.program.unit(location.object).group_at(place.address))
                }
                None => self.keep_section(location.object, location.section),
            },
            Binding::Sections(list) if !std::mem::replace(&mut self.lists[list as usize], true) => {
                let sections = &self.program.linkage.section_lists[list as usize];
                sections.iter().for_each(|start| self.keep_whole(start.object, start.section));
            }
            _ => {}
        }
    }

    fn keep_group(&mut self, number: u32, group: usize) {
        if !std::mem::replace(&mut self.reach.groups[number as usize][group], true) {
            self.work.push(Item::Group(number, group));
        }
    }

    fn keep_section(&mut self, number: u32, id: SectionId) {
        let section = &self.program.objects[number as usize][id];
        if !self.reach.has_section(number, id)
            && section.is_loaded()
            && *section.name != *b".eh_frame"
            && self.program.linkage.parts[number as usize].discarded.binary_search(&id).is_err()
        {
            self.reach.sections[number as usize][id.0 as usize] = true;
            self.work.push(Item::Section(number, id));
        }
    }

    fn keep_whole(&mut self, number: u32, id: SectionId) {
        if std::mem::replace(&mut self.whole[number as usize][id.0 as usize], true) {
            return;
        }
        self.keep_section(number, id);
        if let Some(unit) = &self.program.units[number as usize]
            && let Some(section) = unit.text.index_of(id)
        {
            let functions = unit.code.outline.functions_in(&unit.text, section);
            functions.for_each(|function| self.keep_group(number, unit.graph.group_of(function)));
        }
    }

    /// Keeps what a field of data refers to. The target of a distance could be anywhere in its symbol's section.
    fn follow_data(&mut self, number: u32, field: &Relocation) {
        match self.program.binding(number, field) {
            Binding::At(symbol) if relative_size(field.kind).is_some() => {
                self.keep_whole(symbol.object, symbol.section)
            }
            binding => self.keep(binding.plus(field.addend)),
        }
    }

    fn follow_unwind_data(&mut self, number: u32, section: SectionId, offsets: std::ops::Range<i64>) {
        for field in self.records[number as usize].needs(section, offsets) {
            self.keep(self.program.binding(number, field).plus(field.addend));
        }
    }

    fn visit_section(&mut self, number: u32, id: SectionId) {
        let program = self.program;
        let (section, unit) = (&program.objects[number as usize][id], program.units[number as usize].as_ref());
        if let Some((unit, index)) = unit.and_then(|unit| Some((unit, unit.text.index_of(id)?))) {
            if program.linkage.parts[number as usize].keeps_functions
                || unit.requests.original_sections.contains(&index)
            {
                self.keep_whole(number, id);
            }
            let markers = section.relocations.iter().filter(|field| field.kind == elf::R_X86_64_NONE);
            markers.chain(unit.data_relocations_in(index)).for_each(|field| self.follow_data(number, field));
        } else if section.is_code() {
            section.relocations.iter().for_each(|field| self.keep(program.binding(number, field)));
            self.follow_unwind_data(number, id, i64::MIN..i64::MAX);
        } else if holds_program_data(section) {
            // The cases of a jump table are in the group of the function that uses it.
            let is_case = |field: &Relocation| {
                relative_size(field.kind).is_some()
                    && unit.is_some_and(|it| it.code.table_at(id, field.offset as i64).is_some())
            };
            section
                .relocations
                .iter()
                .filter(|field| !is_case(field))
                .for_each(|field| self.follow_data(number, field));
        } else {
            section.relocations.iter().for_each(|field| self.keep(program.binding(number, field).plus(field.addend)));
        }
    }

    fn visit_group(&mut self, number: u32, group: usize) {
        let unit = self.program.unit(number);
        for used in unit.uses_of(group) {
            let slot = FxBuildHasher.hash_one(used.target) as usize & (self.recent.len() - 1);
            if std::mem::replace(&mut self.recent[slot], used.target) != used.target {
                self.keep(used.target);
            }
        }
        for function in unit.graph.functions_of(group) {
            let span = unit.code.outline.span(&unit.text, function);
            let section = unit.text.section_at(span.start);
            self.keep_section(number, section.id);
            // The entry of a signal frame starts a byte early.
            let offset = |address: Address| i64::from(address - section.start);
            self.follow_unwind_data(number, section.id, offset(span.start) - 1..offset(span.end));
        }
    }
}
