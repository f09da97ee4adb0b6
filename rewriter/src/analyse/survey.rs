//! Finds every address of code that the live program makes, and follows each to see what it is used for.

use super::reach::Reach;
use super::references::References;
use super::trace::{Action, Event, Form, Holder, Origin, Tracer};
use super::usage::{TableUse, Usage, usage};
use crate::parallel;
use crate::program::{
    Binding, Certainty, Company, Link, Location, Operand, Point, Program, Role, SlotUse, Unit, Use, holds_program_data,
    relative_size,
};
use crate::read::{ADDRESS_FROM_GOT, Address};
use halite_assembler::elf::{Home, Relocation, Section, SectionId, SymbolId};
use iced_x86::{Mnemonic, Register};
use object::elf;
use std::collections::{BTreeMap, BTreeSet};

/// An address of data is not followed to a pointer that lies further on than this. A shared library has all its constants
/// before its pointers, in one section.
const FURTHEST_FIELD: i64 = 1 << 12;

#[derive(Clone, Copy)]
pub struct Finding {
    pub target: Location,
    pub usage: Usage,
    /// The instruction that makes the address or loads it, if one is known.
    pub point: Option<Point>,
}

/// What a function does with its own return address.
pub struct ReturnUse {
    pub point: Point,
    pub usage: Usage,
    pub slot: SlotUse,
}

/// What one object's live code and data do with addresses.
#[derive(Default)]
pub struct Survey {
    pub findings: Vec<Finding>,
    /// The code sections, as places in them, that a distance with an unknown base leads into.
    pub distances: Vec<Location>,
    /// The places in code that data lists by their addresses, for any use.
    pub listed: Vec<Location>,
    /// Where each of its distances leads if it counts from its own field.
    pub listed_by_distance: Vec<Location>,
    /// An instruction that refers to each table which looks like a compiler's, but was not followed to its branch.
    pub unexplained_tables: Vec<Address>,
    /// The code sections of this object, by index, in which an operand counts from a place in the code.
    pub measured_sections: Vec<usize>,
    /// The branches that may lead to another function, at an offset from some pointer.
    pub branches_to_offsets: Vec<Point>,
    /// The branches to a sum of which a trace has followed the address.
    pub explained_branches: Vec<Point>,
    /// The undefined symbols that an object alone reads through or adds to, and whether it branches to such a sum.
    pub foreign_uses: BTreeSet<SymbolId>,
    pub branches_past_foreign: bool,
    pub return_uses: Vec<ReturnUse>,
    /// The instructions that fetch a return address, which lies at this offset from this register.
    pub fetches: Vec<(Point, Register, i32)>,
    /// Whether a frame pointer goes where it cannot be followed, so that any code may walk the chain of frames.
    pub loses_frame: bool,
    /// The instructions that subtract something from an address of code.
    pub minuends: Vec<Point>,
    /// The instructions that subtract an address of code, with that address.
    pub subtrahends: Vec<(Point, Location)>,
}

struct Surveyor<'p> {
    program: Program<'p>,
    references: &'p References,
    /// For each section of each object that is data with pointers to code, the offset of the first. The cases of
    /// jump tables do not count.
    first_pointers: &'p [Vec<Option<i64>>],
    number: u32,
    tables: BTreeMap<usize, TableUse>,
    survey: Survey,
}

pub fn survey(program: Program, reach: &Reach, references: &References) -> Vec<Survey> {
    let numbers = 0..program.objects.len() as u32;
    let describe = |&number: &u32| (number, program.units[number as usize].as_deref().map_or(0, Unit::size));
    let first_pointers = &parallel::map_objects(numbers.clone(), describe, |number| {
        let is_code = |field: &Relocation| matches!(program.binding(number, field), Binding::At(it) if program.section(it).is_code());
        let sections = program.objects[number as usize].each_section();
        let first = |(id, it): (SectionId, &Section)| {
            let fields =
                if reach.has_section(number, id) && holds_program_data(it) { &it.relocations[..] } else { &[] };
            let code = program.units[number as usize].as_ref().map(|unit| &unit.code);
            let is_case =
                |field: &Relocation| code.is_some_and(|code| code.table_at(id, field.offset as i64).is_some());
            fields.iter().find(|field| is_code(field) && !is_case(field)).map(|field| field.offset as i64)
        };
        sections.map(first).collect::<Vec<_>>()
    });
    parallel::map_objects(numbers, describe, |number| {
        let mut surveyor = Surveyor {
            program,
            references,
            first_pointers,
            number,
            tables: BTreeMap::new(),
            survey: Survey::default(),
        };
        surveyor.fields();
        if let Some(unit) = &program.units[number as usize] {
            surveyor.code(unit, reach);
        }
        surveyor.survey
    })
}

impl Surveyor<'_> {
    /// Notes the pointers in data. Where they are loaded, they are followed from the code that does so.
    fn fields(&mut self) {
        let (program, number) = (self.program, self.number);
        if program.linkage.company == Company::Unknown {
            let object = &program.objects[number as usize];
            let fields = object.sections.iter().filter(|it| holds_program_data(it)).flat_map(|it| &it.relocations);
            let offsets = fields.filter(|it| it.kind == elf::R_X86_64_64 && it.addend != 0);
            self.survey
                .foreign_uses
                .extend(offsets.map(|it| it.symbol).filter(|&it| object[it].home == Home::Undefined));
        }
        let sections = program.objects[number as usize].each_section();
        for (id, section) in sections.filter(|(id, _)| self.first_pointers[number as usize][id.0 as usize].is_some()) {
            let is_case = |field: &&Relocation| self.table_at(id, field.offset as i64).is_some();
            let fields: Vec<_> = section.relocations.iter().filter(|field| !is_case(field)).collect();
            // Constructors are only ever called.
            let is_called = matches!(section.kind, elf::SHT_INIT_ARRAY | elf::SHT_FINI_ARRAY | elf::SHT_PREINIT_ARRAY);
            let is_target = *section.name == *halite_assembler::TARGET_SECTION.as_bytes();
            let usage = match is_called {
                true => Usage { branches: true, branches_afar: true, ..Usage::default() },
                false => Usage { is_target, ..Usage::LOST },
            };
            for field in fields {
                let code = program.units[number as usize].as_ref().map(|unit| &unit.code);
                let is_dispatched =
                    code.and_then(|code| code.pointer_at(id, field.offset)).is_some_and(|it| it.is_dispatched);
                self.field(field, if is_dispatched { Usage { branches: true, ..Usage::default() } } else { usage });
            }
        }
    }

    fn table_at(&self, section: SectionId, offset: i64) -> Option<usize> {
        self.program.units[self.number as usize].as_ref()?.code.table_at(section, offset)
    }

    fn field(&mut self, field: &Relocation, usage: Usage) {
        let Binding::At(symbol) = self.program.binding(self.number, field) else { return };
        if self.program.place(symbol).is_none()
            || matches!(field.kind, elf::R_X86_64_NONE | elf::R_X86_64_SIZE32 | elf::R_X86_64_SIZE64)
        {
            return;
        }
        let target = symbol.plus(field.addend);
        if relative_size(field.kind).is_some() {
            self.survey.listed_by_distance.push(target);
            return self.survey.distances.push(symbol);
        }
        self.survey.listed.extend((usage.is_lost && !usage.is_target).then_some(target));
        self.survey.findings.push(Finding { target, usage, point: None });
        self.note_offset(field.symbol, field.addend);
    }

    /// An offset from a global symbol is added by the linker, so the symbol's own address must be original.
    fn note_offset(&mut self, symbol: SymbolId, offset: i64) {
        let number = self.number as usize;
        if let Binding::At(target) = self.program.linkage.parts[number].bindings[symbol.0 as usize]
            && offset != 0
            && !self.program.objects[number][symbol].is_local()
        {
            self.survey.findings.push(Finding {
                target,
                usage: Usage { computes: true, ..Usage::default() },
                point: None,
            });
        }
    }

    fn code(&mut self, unit: &Unit, reach: &Reach) {
        let (number, mut tracer) = (self.number, Tracer::new(self.program, self.references));
        let is_live = |index: usize| reach.has_group(number, unit.group_at(unit.code.instructions[index].start()));
        for used in unit.uses.iter().filter(|used| reach.has_group(number, used.group as usize)) {
            if let Some(link) = unit.link(used) {
                self.operand(&mut tracer, unit, used, &link);
            }
        }
        for index in
            (0..unit.text.sections.len()).filter(|&index| reach.has_section(number, unit.text.sections[index].id))
        {
            unit.data_relocations_in(index).iter().for_each(|field| self.field(field, Usage::LOST));
        }
        for (&index, uses) in &self.tables {
            let table = &unit.code.tables[index];
            if table.is_sound && uses.establish_table() {
                continue;
            } else if table.is_sound && unit.code.outline.is_compiled(table.user) {
                self.survey.unexplained_tables.push(table.user);
            } else {
                let targets = unit.code.pointers[table.entries.clone()].iter().map(|entry| entry.target.address);
                self.survey.distances.extend(targets.chain([table.user]).map(|address| unit.locate(address.into())));
            }
        }

        let branches = unit.code.branches_to_offsets.iter().filter_map(|&it| unit.code.at(it)).filter(|&index| {
            let branch = &unit.code.instructions[index];
            branch.certainty == Certainty::Sure
                && (branch.is_call() || unit.graph.groups[unit.group_at(branch.start())].targets.is_empty())
                && is_live(index)
        });
        self.survey.branches_to_offsets.extend(branches.map(|index| Point::new(number, index)));

        for slot in unit.stack.slot_uses.iter().filter(|slot| is_live(slot.instruction)) {
            let (point, holder) = (Point::new(number, slot.instruction), Holder::Slot(slot.base, slot.displacement));
            let (events, _) = tracer.follow(point, holder, Origin::ReturnAddress, Form::Exact(0));
            // Copies come from this one, and from the slot itself only in this function.
            // A compiler's push only copies it into a realigned frame.
            let lifted = &unit.code.instructions[slot.instruction];
            let is_own = |event: &&Event| {
                (event.point == point) != (lifted.mnemonic() == Mnemonic::Push)
                    || !unit.code.outline.is_compiled(lifted.start())
            };
            self.note_branches(events);
            self.note_fetches(events.iter().filter(|event| event.point.unit == number).filter(is_own));
            self.survey.return_uses.push(ReturnUse { point, usage: usage(self.program, events, 0, None), slot: *slot });
        }
        for slot in unit.stack.slot_pointers.iter().filter(|slot| is_live(slot.instruction)) {
            self.survey.fetches.push((Point::new(number, slot.instruction), slot.base, slot.displacement));
        }
        for &index in unit.stack.frame_uses.iter().filter(|&&index| is_live(index)) {
            let (events, _) = tracer.follow(
                Point::new(number, index),
                Holder::Register(Register::RBP),
                Origin::Frame,
                Form::Exact(0),
            );
            self.note_fetches(
                events.iter().filter(|event| matches!(event.action, Action::Fetch(base, _) if base != Register::RSP)),
            );
            // Hand-written code that only stores its caller's frame pointer is saving registers, as `setjmp` does.
            let saves = !unit.code.outline.is_compiled(unit.code.instructions[index].start());
            self.survey.loses_frame |= events.iter().any(|event| {
                (event.action, event.value.form) == (Action::Lose, Form::Exact(0))
                    && !(saves && event.point == Point::new(number, index))
            });
        }
    }

    fn note_branches(&mut self, events: &[Event]) {
        let to_sums = events.iter().filter(|it| it.action == Action::Branch && it.value.form != Form::Exact(0));
        self.survey.explained_branches.extend(to_sums.map(|event| event.point));
    }

    fn note_fetches<'e>(&mut self, events: impl Iterator<Item = &'e Event>) {
        self.survey.fetches.extend(events.filter_map(|event| match event.action {
            Action::Fetch(base, offset) if matches!(event.value.form, Form::Exact(_)) => {
                Some((event.point, base, offset))
            }
            _ => None,
        }));
    }

    fn operand(&mut self, tracer: &mut Tracer, unit: &Unit, used: &Use, link: &Link) {
        let (program, point) = (self.program, Point { unit: self.number, index: used.instruction });
        let lifted = program.instruction(point);
        if link.distance_from.is_some() {
            self.survey.measured_sections.push(unit.text.index_at(lifted.start()));
        }
        let target = match used.target {
            Binding::At(target) => target,
            Binding::Sections(list) => {
                let starts = program.linkage.section_lists[list as usize].iter();
                return self.survey.distances.extend(starts.filter(|&&start| program.place(start).is_some()));
            }
            Binding::Outside if program.linkage.company == Company::Unknown => {
                return self.foreign_operand(tracer, point, used, link);
            }
            _ => return,
        };
        let is_code = program.section(target).is_code();
        let first_pointer = self.first_pointers[target.object as usize][target.section.0 as usize];
        let table = (target.object == self.number).then(|| self.table_at(target.section, target.offset)).flatten();
        if !is_code
            && table.is_none()
            && first_pointer.is_none_or(|first| target.offset.saturating_add(FURTHEST_FIELD) < first)
        {
            return;
        }
        let is_from_got = matches!(link.relocation, Some(elf::R_X86_64_GOTOFF64 | elf::R_X86_64_PLTOFF64))
            || (unit.code.target.bitness() == 32
                && unit
                    .text
                    .relocations_in(lifted.start()..lifted.end())
                    .iter()
                    .any(|field| field.kind == ADDRESS_FROM_GOT));
        let form = if is_from_got { Form::FromGot } else { Form::Exact(0) };
        let holder = match (used.operand, link.relocation) {
            (Operand::Immediate, None) => Some(Holder::Immediate),
            (Operand::Immediate, _) => is_from_got.then_some(Holder::Immediate),
            (_, None) => Some(Holder::Displacement),
            (_, Some(_)) => program.decode(point).instruction.is_ip_rel_memory_operand().then_some(Holder::Memory),
        };

        if is_code {
            link.symbol.into_iter().for_each(|(symbol, offset)| self.note_offset(symbol, offset));
            let mut add = |usage| self.survey.findings.push(Finding { target, usage, point: Some(point) });
            match holder {
                _ if link.distance_from.is_some() => self.survey.distances.push(target),
                _ if lifted.role == Role::CallsWithOriginal => {
                    add(Usage { reads: true, branches: true, strays: true, ..Usage::LOST })
                }
                // The object's own bytes are read from the copy, whatever their address is.
                Some(Holder::Displacement) if lifted.accesses(link) && link.place.is_some() => {}
                Some(holder) => {
                    let (events, origins) = tracer.follow(point, holder, Origin::Code(target), form);
                    self.note_trace(point, events, origins);
                }
                None => add(Usage::LOST),
            }
        } else if let Some(table) = table {
            let uses = self.tables.entry(table).or_default();
            let is_start = target.offset == unit.code.tables[table].offsets.start;
            match holder {
                Some(holder) if is_start || lifted.accesses(link) => {
                    uses.add(program, tracer.follow(point, holder, Origin::Table, form).0)
                }
                _ => uses.is_misused = true,
            }
        } else if let Some(holder) = holder {
            let (events, origins) = tracer.follow(point, holder, Origin::Data(target), form);
            self.note_trace(point, events, origins);
        }
    }

    /// Follows the address of an undefined symbol, which the link may find to be code.
    fn foreign_operand(&mut self, tracer: &mut Tracer, point: Point, used: &Use, link: &Link) {
        let Some((symbol, offset)) = link.symbol else { return };
        let holder = match (used.operand, link.relocation) {
            (Operand::Immediate, None) => Holder::Immediate,
            (_, None) => Holder::Displacement,
            (_, Some(elf::R_X86_64_GOTPCREL | elf::R_X86_64_GOTPCRELX | elf::R_X86_64_REX_GOTPCRELX)) => Holder::Memory,
            _ => return,
        };
        let origin = Origin::Code(self.program.location(point));
        let usage = usage(self.program, tracer.follow(point, holder, origin, Form::Exact(0)).0, 0, None);
        if offset != 0 || usage.reads || usage.strays {
            self.survey.foreign_uses.insert(symbol);
            self.survey.branches_past_foreign |= usage.branches_to_sum && !usage.reads;
        }
    }

    fn note_trace(&mut self, point: Point, events: &[Event], origins: &[Origin]) {
        let program = self.program;
        self.note_branches(events);
        for (index, &origin) in (0..).zip(origins) {
            let mut targets = Vec::new();
            match origin {
                Origin::Code(target) => targets.push(target),
                Origin::Field { field, is_indexed } => {
                    // A pointer in data counts as lost in any case, so only worse is news.
                    let Usage { reads, computes, .. } = usage(program, events, index, None);
                    if !reads
                        && !computes
                        && !events.iter().any(|it| (it.value.origin, it.action) == (index, Action::Subtract))
                    {
                        continue;
                    }
                    if matches!(origins[0], Origin::Data(data) if data.offset < field.offset && self.end_of_symbol(data).is_some_and(|end| end <= field.offset))
                    {
                        continue;
                    }
                    let end = if is_indexed { self.end_of_array(field) } else { field.offset + 1 };
                    let fields = &program.section(field).relocations;
                    let fields = fields[fields.partition_point(|it| (it.offset as i64) < field.offset)..].iter();
                    let fields =
                        fields.take_while(|it| (it.offset as i64) < end).filter(|it| relative_size(it.kind).is_none());
                    targets.extend(fields.filter_map(|it| match program.binding(field.object, it).plus(it.addend) {
                        Binding::At(target) if program.section(target).is_code() => Some(target),
                        _ => None,
                    }));
                }
                _ => {}
            }
            for target in targets {
                self.survey.findings.push(Finding {
                    target,
                    usage: usage(program, events, index, Some(target)),
                    point: Some(point),
                });
                for event in events.iter().filter(|event| event.value.origin == index) {
                    match (event.action, event.value.form) {
                        (Action::SubtractFrom, _) => self.survey.minuends.push(event.point),
                        (Action::Subtract, Form::Exact(_)) => self.survey.subtrahends.push((event.point, target)),
                        (Action::Branch | Action::Lose, Form::Exact(offset)) if offset != 0 => {
                            let derived = target.plus(offset.into());
                            let usage = Usage { computes: true, ..usage(program, &[*event], index, Some(derived)) };
                            self.survey.findings.push(Finding { target: derived, usage, point: Some(point) });
                        }
                        _ => {}
                    }
                }
            }
        }
    }

    /// Where the array that holds `field` ends: with its symbol, or else where the next thing that is pointed at starts.
    fn end_of_array(&self, field: Location) -> i64 {
        self.end_of_symbol(field).or_else(|| self.references.next_taken(self.program, field)).unwrap_or(i64::MAX)
    }

    fn end_of_symbol(&self, data: Location) -> Option<i64> {
        let symbols = self.program.objects[data.object as usize]
            .symbols
            .iter()
            .filter(|it| it.home == Home::Section(data.section));
        let mut extents = symbols.map(|it| it.value as i64..it.value.saturating_add(it.size) as i64);
        extents.find(|extent| extent.contains(&data.offset)).map(|extent| extent.end)
    }
}
