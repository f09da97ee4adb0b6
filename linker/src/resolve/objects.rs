//! The objects of a link, and what the linker does with each of their sections.

use crate::error::{Error, Result, demangled, printable};
use crate::input::linked::description::CONVERTER_SECTION;
use crate::select::{Chosen, Reason, Scope, Tier};
use halite_assembler::TRAP_SECTION;
use halite_assembler::elf::{self as model, Home, SymbolId};
use halite_verifier::layout::IMAGE_LIMIT;
use object::elf;
use smallvec::SmallVec;
use std::ops::{Deref, Index, IndexMut};

pub use model::{Relocation, Section};

/// The largest alignment that a section or common symbol may ask for.
pub const MAX_ALIGNMENT: u64 = 1 << 24;

/// The unloaded section that says which shared library each range of code came from. `docs/abi.md` gives its format.
pub const LIBRARY_SECTION: &str = ".halite.libraries";

/// A section of one of the link's objects.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct SectionId {
    pub object: u32,
    pub index: u32,
}

impl SectionId {
    pub fn new(object: usize, index: usize) -> Self {
        Self { object: object as u32, index: index as u32 }
    }
}

/// A value for each section of each object.
pub struct PerSection<T> {
    values: Vec<T>,
    /// Where each object's values start.
    starts: SmallVec<[u32; 4]>,
}

impl<T: Clone> PerSection<T> {
    pub fn new(objects: &[Object], value: T) -> Self {
        let (starts, count) = section_starts(objects);
        Self { starts, values: vec![value; count] }
    }
}

/// How many sections come before each object's, and how many there are in all.
fn section_starts(objects: &[Object]) -> (SmallVec<[u32; 4]>, usize) {
    let (mut starts, mut count) = (SmallVec::new(), 0);
    for object in objects {
        starts.push(count as u32);
        count += object.sections.len();
    }
    (starts, count)
}

impl<T> Index<SectionId> for PerSection<T> {
    type Output = T;

    fn index(&self, id: SectionId) -> &T {
        &self.values[(self.starts[id.object as usize] + id.index) as usize]
    }
}

impl<T> IndexMut<SectionId> for PerSection<T> {
    fn index_mut(&mut self, id: SectionId) -> &mut T {
        &mut self.values[(self.starts[id.object as usize] + id.index) as usize]
    }
}

/// Every section of `objects`, in link order.
pub fn all_sections<'data>(objects: &[Object<'data>]) -> impl Iterator<Item = (SectionId, &'data Section<'data>)> {
    objects.iter().enumerate().flat_map(|(number, object)| {
        let sections = object.contents.sections.iter().enumerate();
        sections.map(move |(index, section)| (SectionId::new(number, index), section))
    })
}

/// What the linker does with a section.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Role {
    /// Leaves it out.
    Ignored,
    /// Puts it in the module's memory, if it is reachable.
    Loaded,
    /// Keeps the records that describe reachable code.
    Unwind,
    /// Puts it in the file only. It keeps nothing alive.
    Explanatory,
}

pub trait HasRole {
    fn role(&self) -> Role;
}

impl HasRole for Section<'_> {
    #[inline]
    fn role(&self) -> Role {
        if self.has(elf::SHF_EXCLUDE) || matches!(self.kind, elf::SHT_NULL | elf::SHT_NOTE) {
            Role::Ignored
        } else if *self.name == *b".eh_frame" {
            Role::Unwind
        } else if self.is_loaded() {
            Role::Loaded
        } else if self.name.starts_with(b".debug_")
            || [TRAP_SECTION, LIBRARY_SECTION].map(str::as_bytes).contains(&&*self.name)
        {
            Role::Explanatory
        } else {
            Role::Ignored
        }
    }
}

/// An object, and how it came into the link.
pub struct Object<'data> {
    pub origin: &'data str,
    pub reason: Reason,
    pub scope: Option<&'data Scope<'data>>,
    pub tier: Tier,
    /// It was made of a native shared library or executable.
    pub is_linked: bool,
    pub contents: &'data model::Object<'data>,
}

impl<'data> Deref for Object<'data> {
    type Target = model::Object<'data>;

    fn deref(&self) -> &Self::Target {
        self.contents
    }
}

/// Reads a chosen object, and checks that a module could hold each of its sections.
pub fn read<'data>(chosen: &Chosen<'data>, options: &halite_rewriter::Options) -> Result<model::Object<'data>> {
    let origin = &*chosen.origin;
    let mut object = halite_rewriter::read(chosen.bytes, options).map_err(|error| Error::input(origin, error))?;
    for section in object.sections.iter().filter(|section| section.role() != Role::Ignored) {
        let problem = if section.size() >= u64::from(IMAGE_LIMIT) {
            "is 2 GiB or larger, which is all that a module may be; allocate it at run time"
        } else if section.align > MAX_ALIGNMENT {
            "is aligned to more than 16 MiB; lower its alignment"
        } else if section.has(elf::SHF_WRITE) && section.has(elf::SHF_EXECINSTR) {
            "is both writable and executable; keep code and data apart"
        } else if section.data.is_empty() && section.zeroed > 0 && !section.relocations.is_empty() {
            return Err(Error::damaged(origin, "zeroed data has relocations"));
        } else {
            continue;
        };
        return Err(Error::input(origin, format!("section {} {problem}", printable(&section.name))));
    }
    if chosen.keeps_converters {
        let start = model::Symbol {
            binding: elf::STB_WEAK,
            ..model::Symbol::undefined(format!("__start_{CONVERTER_SECTION}"))
        };
        let marker = Relocation { offset: 0, kind: elf::R_X86_64_NONE, symbol: object.add_symbol(start), addend: 0 };
        object.sections.iter_mut().filter(|it| it.is_code()).for_each(|code| code.relocations.insert(0, marker));
    }
    let has_resolver =
        |it: &model::Symbol| matches!(it.home, Home::Section(_)) || (it.home == Home::Undefined && !it.is_local());
    if object.symbols.iter().any(|symbol| symbol.kind == elf::STT_GNU_IFUNC && !has_resolver(symbol)) {
        return Err(Error::damaged(origin, "an IFUNC's resolver is in no section"));
    }
    Ok(object)
}

impl<'data> Object<'data> {
    pub fn new(chosen: &'data Chosen, contents: &'data model::Object) -> Self {
        Self {
            origin: &chosen.origin,
            reason: chosen.reason,
            scope: chosen.scope.as_deref(),
            tier: chosen.tier,
            is_linked: chosen.is_linked,
            contents,
        }
    }

    /// An object that the linker has made.
    pub fn of_linker(origin: &'data str, contents: &'data model::Object) -> Self {
        Self { origin, reason: Reason::System, scope: None, tier: Tier::PROGRAM, is_linked: false, contents }
    }

    /// A symbol's name, or its section's if it stands for one.
    pub fn symbol_name(&self, id: SymbolId) -> &'data [u8] {
        let symbol = &self.contents[id];
        match symbol.home {
            Home::Section(section) if symbol.kind == elf::STT_SECTION => &self.contents[section].name,
            _ => &symbol.name,
        }
    }

    /// Names a place in this object for a message, by its function or variable if it has one.
    pub fn describe(&self, section: usize, offset: u64) -> String {
        let home = Home::Section(model::SectionId(section as u32));
        let mut symbols = self.symbols.iter().filter(|symbol| symbol.home == home && symbol.kind != elf::STT_SECTION);
        match symbols.find(|symbol| offset.wrapping_sub(symbol.value) < symbol.size) {
            Some(owner) => format!("`{}` in {}", demangled(&owner.name), self.origin),
            None => format!("{}+{offset:#x} in {}", printable(&self.sections[section].name), self.origin),
        }
    }
}

/// A rough measure of the work on some objects, in bytes.
pub fn size_of_all(objects: &[Object]) -> usize {
    objects.iter().map(|object| object.symbols.len() * size_of::<model::Symbol>()).sum()
}
