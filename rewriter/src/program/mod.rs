//! The one representation of a program: for each object, its functions as blocks of symbolic instructions, and the
//! references that lead from each to the others.

mod code;
mod decoded;
mod effects;
mod graph;
mod index;
mod instruction;
mod linkage;
mod outline;
mod unit;

pub use code::{Code, Pointer, Table, relative_size};
pub use decoded::{Changes, Decoded};
pub use effects::EffectList;
pub use graph::{Adjacency, EdgeKind, Graph, Node, is_join, is_jump_by_return};
pub use index::Index;
pub use instruction::{Certainty, Lifted, Link, LinkId, Links, Role, direct};
pub use linkage::{Binding, Company, Linkage, Location, Part};
pub use outline::{Marks, Outline};
pub use unit::{Irregular, Operand, Requests, SlotUse, Stack, Unit, Use};

use crate::read::Place;
use crate::unwind::{is_exception_table, is_unwind_data};
use halite_assembler::elf::{Object, Relocation, Section};

/// The objects of a program, with the code of the ordinary ones lifted.
#[derive(Clone, Copy)]
pub struct Program<'p> {
    pub objects: &'p [Object<'p>],
    pub linkage: &'p Linkage,
    /// For each object, its code, unless it is sandboxed already.
    pub units: &'p [Option<Box<Unit>>],
}

/// An instruction of the program.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Point {
    pub unit: u32,
    pub index: u32,
}

impl Point {
    pub fn new(unit: u32, index: usize) -> Self {
        Self { unit, index: index as u32 }
    }
}

impl<'p> Program<'p> {
    /// The code of an ordinary object.
    pub fn unit(&self, number: u32) -> &'p Unit {
        self.units[number as usize].as_deref().expect("the object is lifted")
    }

    /// The code of the object that holds `location`, if that is an ordinary one.
    pub fn unit_of(&self, location: Location) -> Option<&'p Unit> {
        self.units[location.object as usize].as_deref()
    }

    /// Whether it is known to have a table of call sites.
    pub fn has_listed_calls(self) -> bool {
        self.each_unit().any(|(_, unit)| !unit.requests.listed_calls.is_empty())
    }

    pub fn each_unit(&self) -> impl Iterator<Item = (u32, &'p Unit)> + use<'p> {
        (0..).zip(self.units).filter_map(|(number, unit)| Some((number, unit.as_deref()?)))
    }

    /// The bytes of ordinary code, as a measure of work.
    pub fn size(&self) -> usize {
        self.each_unit().map(|(_, unit)| unit.size()).sum()
    }

    pub fn section(&self, location: Location) -> &'p Section<'p> {
        &self.objects[location.object as usize][location.section]
    }

    pub fn instruction(&self, point: Point) -> &'p Lifted {
        &self.unit(point.unit).code.instructions[point.index as usize]
    }

    pub fn decode(&self, point: Point) -> Decoded {
        self.unit(point.unit).decode(point.index as usize)
    }

    /// The group of functions that holds an instruction.
    pub fn group(&self, point: Point) -> usize {
        self.unit(point.unit).group_at(self.instruction(point).start())
    }

    /// What the symbol of a relocation in object `number` means, without the addend.
    pub fn binding(&self, number: u32, relocation: &Relocation) -> Binding {
        self.linkage.parts[number as usize].bindings[relocation.symbol.0 as usize]
    }

    /// The place in lifted code that `location` is, if any.
    pub fn place(&self, location: Location) -> Option<Place> {
        self.unit_of(location)?.text.place_in(location.section, location.offset)
    }

    /// The instruction at `location`, if any.
    pub fn point(&self, location: Location) -> Option<Point> {
        let place = self.place(location)?;
        Some(Point::new(location.object, self.unit(location.object).code.at_place(place)?))
    }

    pub fn location(&self, point: Point) -> Location {
        self.unit(point.unit).locate(self.instruction(point).start().into())
    }

    /// What a link of unit `number` means.
    pub fn resolve(&self, number: u32, link: &Link) -> Binding {
        self.unit(number).resolve(&self.linkage.parts[number as usize], link)
    }
}

/// Whether a section's pointers into the code are the program's own, rather than unwind or debug data.
pub fn holds_program_data(section: &Section) -> bool {
    section.is_loaded() && !section.is_code() && !is_unwind_data(section) && !is_exception_table(section)
}
