//! What a trace follows, and what it reports.

use crate::program::{Location, Node, Point, Program};
use iced_x86::Register;

/// Where a value came from.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Origin {
    /// It is the address of this place in the code.
    Code(Location),
    /// It is the address of what looks like a jump table.
    Table,
    /// It is the address of this data, near which there may be pointers to code.
    Data(Location),
    /// It was loaded from this field, which points to code; or, if it was indexed, from this one or a later one.
    Field { field: Location, is_indexed: bool },
    /// It points to a saved frame pointer, which a return address follows.
    Frame,
    /// It is the function's own return address.
    ReturnAddress,
}

/// What has become of a value since its origin.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Form {
    /// This constant was added to it.
    Exact(i32),
    /// Something unknown was added to it.
    Sum,
    /// An index and this constant were added to it, and it points to data.
    Indexed(i32),
    /// It is an offset from the GOT, which one addition will make exact.
    FromGot,
    /// It is a number that was loaded through the value.
    Entry,
    /// It is such a number plus something, which the instruction with this index added.
    Case(u32),
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Value {
    /// An index into the trace's origins.
    pub origin: u32,
    pub form: Form,
}

/// What holds a value.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Holder {
    /// A whole general or vector register.
    Register(Register),
    /// The memory at this offset from a register.
    Slot(Register, i32),
    /// An operand of the one instruction at hand.
    Immediate,
    Displacement,
    Memory,
}

/// That a holder has a value when control arrives at an instruction.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Fact {
    pub unit: u32,
    pub block: Node,
    /// The next instruction of the block, or its end.
    pub next: u32,
    pub holder: Holder,
    pub value: Value,
    /// One more than the index of the call that was followed to get here, or zero.
    pub caller: u32,
    /// Whether the holder has been read. It may then be a leftover that nothing reads again.
    pub is_used: bool,
    /// Whether the holder is a vector register in which the value's lane is not known.
    pub is_blurred: bool,
    /// How many joins of a compiler's paths the value has passed since it was first in memory, if it has been.
    pub joins: Option<u8>,
}

impl std::hash::Hash for Fact {
    /// Facts mostly differ in their place or their holder, and a link hashes a great many.
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        (u64::from(self.block) << 32 | u64::from(self.next), self.holder, self.caller).hash(state);
    }
}

impl Fact {
    /// The fact that `holder` has `value` at an instruction, with nothing known of the way there.
    pub fn at(program: Program, point: Point, holder: Holder, value: Value) -> Self {
        let block = program.unit(point.unit).graph.block_of(point.index as usize);
        Self {
            unit: point.unit,
            block,
            next: point.index,
            holder,
            value,
            caller: 0,
            is_used: false,
            is_blurred: false,
            joins: None,
        }
    }
}

/// Something that the program does with a value.
#[derive(Clone, Copy)]
pub struct Event {
    pub value: Value,
    pub point: Point,
    pub action: Action,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Action {
    /// Reads the memory that it points to.
    Read,
    Branch,
    /// Puts it where the trace cannot follow.
    Lose,
    /// Adds something unknown to it.
    Add,
    /// Subtracts something unknown from it.
    SubtractFrom,
    /// Subtracts it from something.
    Subtract,
    /// Compares it with something other than a constant.
    Compare,
    /// Fetches it from the memory at this offset from a register.
    Fetch(Register, i32),
}
