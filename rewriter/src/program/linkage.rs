//! What a linker knows about a program before any of it is rewritten.

use halite_assembler::elf::{Home, Object, SectionId, SymbolId};
use object::elf;

/// A place in a section of one of the program's objects.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Location {
    /// The index of the object.
    pub object: u32,
    /// The section.
    pub section: SectionId,
    /// The offset from the section's start, which may lie outside it.
    pub offset: i64,
}

impl Location {
    pub(crate) fn plus(self, bytes: i64) -> Self {
        Self { offset: self.offset.wrapping_add(bytes), ..self }
    }
}

/// What a symbol means.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Binding {
    /// Nothing in any section: it is undefined, absolute or common, or the linker defines it.
    Outside,
    /// This place.
    At(Location),
    /// The function that the IFUNC resolver at this place chooses.
    Resolver(Location),
    /// An end of the sections with this index in [`Linkage::section_lists`].
    Sections(u32),
}

impl Binding {
    /// What a symbol means if its own object, which has the index `number`, has the last word.
    pub fn own(object: &Object, number: u32, symbol: SymbolId) -> Self {
        let symbol = &object[symbol];
        let Home::Section(section) = symbol.home else { return Self::Outside };
        let location = Location { object: number, section, offset: symbol.value as i64 };
        if symbol.kind == elf::STT_GNU_IFUNC { Self::Resolver(location) } else { Self::At(location) }
    }

    pub(crate) fn plus(self, bytes: i64) -> Self {
        if let Self::At(location) = self { Self::At(location.plus(bytes)) } else { self }
    }
}

/// How one object takes part in the program.
#[derive(Clone, Debug, Default)]
pub struct Part {
    /// What each of its symbols means.
    pub bindings: Vec<Binding>,
    /// The sections, in order, that give way to a twin in another object.
    pub discarded: Vec<SectionId>,
    /// The sections that are kept whole, whether or not anything refers to them.
    pub roots: Vec<SectionId>,
    /// Whether a section keeps all of its functions as soon as one is needed.
    pub keeps_functions: bool,
}

/// How the objects of a program are linked.
#[derive(Clone, Debug, Default)]
pub struct Linkage {
    /// One for each object.
    pub parts: Vec<Part>,
    /// Where the program starts.
    pub entry: Option<Location>,
    /// What the outside enters or asks for by name.
    pub roots: Vec<Binding>,
    /// The sections that each pair of `__start_` and `__stop_` symbols spans, as their starts.
    pub section_lists: Vec<Vec<Location>>,
    /// Who else has a hand in the program.
    pub company: Company,
}

/// The code that the rewriter does not see, and which therefore translates no address.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Company {
    /// There is none.
    #[default]
    None,
    /// A host, which may call the function pointers that it is given.
    Host,
    /// Objects that are sandboxed already.
    SandboxedObjects,
    /// The rest of the program is unknown, and may use any global symbol.
    Unknown,
}

impl Linkage {
    /// The linkage of one object, with the rest of the program unknown.
    pub(crate) fn alone(object: &Object) -> Self {
        let part = Part {
            bindings: object.each_symbol().map(|(id, _)| Binding::own(object, 0, id)).collect(),
            roots: object.each_section().map(|(id, _)| id).collect(),
            ..Part::default()
        };
        Self { parts: vec![part], company: Company::Unknown, ..Self::default() }
    }
}
