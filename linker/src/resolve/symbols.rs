//! Symbol resolution: which COMDAT groups are kept, and what each name means.
//!
//! Places stay symbolic here. Only [`crate::layout`] knows addresses.

use crate::error::{Error, Result, UndefinedSymbol, demangled, printable};
use crate::input::elf::without_default_version;
use crate::options::{Definition, Options};
use crate::resolve::groups::Discarded;
use crate::resolve::markers::{Marker, is_c_identifier};
use crate::resolve::objects::{HasRole, MAX_ALIGNMENT, Object, Role, SectionId, all_sections};
use crate::select::redirect::{READY_SYMBOL, Redirects};
use crate::select::{Reason, Scope, Tier};
use halite_assembler::elf::{Home, SymbolId};
use halite_assembler::{ORIGINAL_SECTION, POINTER_SECTION};
use halite_verifier::Target;
use halite_verifier::layout::IMAGE_LIMIT;
use object::elf;
use rustc_hash::{FxHashMap, FxHashSet};
use std::cell::LazyCell;

/// An entry of the global symbol table.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct GlobalId(u32);

/// Where a symbol is.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Place<'data> {
    Undefined(GlobalId),
    Absolute(u64),
    Section {
        id: SectionId,
        offset: u64,
    },
    /// In zeroed memory that the linker allocates.
    Common {
        id: GlobalId,
        alignment: u64,
    },
    Marker(Marker<'data>),
}

/// What a symbol means.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Meaning<'data> {
    pub place: Place<'data>,
    /// An `STT_` constant.
    pub kind: u8,
    pub size: u64,
}

impl<'data> Meaning<'data> {
    fn at(place: Place<'data>) -> Self {
        Self { place, kind: elf::STT_NOTYPE, size: 0 }
    }
}

/// A stronger definition replaces a weaker one.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Strength {
    Undefined,
    Weak,
    Common,
    Strong,
    /// From the options.
    Forced,
}

pub struct Global<'data> {
    pub name: &'data [u8],
    pub meaning: Meaning<'data>,
    pub strength: Strength,
    /// The object whose definition won.
    pub object: Option<u32>,
    /// Some object gave it hidden or internal visibility.
    pub hidden: bool,
    /// What a pointer to it holds, if that is not where a direct branch goes.
    pointer: Option<Place<'data>>,
}

pub struct Symbols<'data> {
    pub globals: Vec<Global<'data>>,
    /// A name that is bound within a carried library goes with that library's identity.
    by_name: FxHashMap<(Option<u64>, &'data [u8]), GlobalId>,
    /// For each symbol of each object, its global entry unless it is local.
    ids: Vec<Vec<Option<GlobalId>>>,
    pub discarded: Discarded,
}

impl<'data> Symbols<'data> {
    pub fn resolve(objects: &[Object<'data>], redirects: &'data Redirects, options: &'data Options) -> Result<Self> {
        let expected = objects
            .iter()
            .flat_map(|object| &object.symbols)
            .filter(|it| !it.is_local() && it.home != Home::Undefined)
            .count()
            * 9
            / 8;
        let mut symbols = Self {
            globals: Vec::with_capacity(expected),
            by_name: FxHashMap::with_capacity_and_hasher(expected, Default::default()),
            ids: Vec::with_capacity(objects.len()),
            discarded: Discarded::find(objects),
        };
        for name in crate::select::roots::root_names(options).chain(options.imports.iter().map(String::as_str)) {
            symbols.intern(None, name.as_bytes());
        }
        for definition in &options.definitions {
            let id = symbols.intern(None, definition.name.as_bytes());
            symbols.globals[id.0 as usize].strength = Strength::Forced;
        }
        for number in 0..objects.len() {
            symbols.add_object(objects, number, redirects, options)?;
        }
        symbols.define_markers(objects, options.target);
        for definition in &options.definitions {
            symbols.force(objects, definition)?;
        }
        Ok(symbols)
    }

    fn intern(&mut self, scope: Option<&Scope>, name: &'data [u8]) -> GlobalId {
        let library = scope.and_then(|scope| scope.bindings.get(name).copied());
        *self.by_name.entry((library, name)).or_insert_with(|| {
            let id = GlobalId(self.globals.len() as u32);
            let meaning = Meaning::at(Place::Undefined(id));
            self.globals.push(Global {
                name,
                meaning,
                strength: Strength::Undefined,
                object: None,
                hidden: false,
                pointer: None,
            });
            id
        })
    }

    fn add_object(
        &mut self,
        objects: &[Object<'data>],
        number: usize,
        redirects: &'data Redirects,
        options: &Options,
    ) -> Result<()> {
        let object = &objects[number];
        let mut ids = vec![None; object.symbols.len()];
        let pointers = pointers(object, number);
        for (index, symbol) in
            object.contents.each_symbol().filter(|(_, it)| !it.is_local() && it.home != Home::Removed)
        {
            let name = without_default_version(&symbol.name);
            let meant = match symbol.home {
                Home::Undefined => redirects.apply(object.reason, name),
                _ => redirects.of_definition(object.reason, name),
            };
            let id = self.intern(object.scope, meant);
            ids[index.0 as usize] = Some(id);
            let (meaning, strength) = self.candidate(object, number, index, id)?;
            self.globals[id.0 as usize].hidden |= matches!(symbol.other & 3, elf::STV_HIDDEN | elf::STV_INTERNAL);
            let definition = (meaning, strength, pointers.get(&index).copied());
            self.offer(objects, number, id, definition, options)?;
            // A library shows a definition that it keeps for its own use to the others as well.
            if strength != Strength::Undefined
                && object.scope.is_some_and(|scope| scope.bindings.contains_key(name) && !scope.private.contains(name))
            {
                let shown = self.intern(None, name);
                self.offer(objects, number, shown, definition, options)?;
            }
        }
        self.ids.push(ids);
        Ok(())
    }

    /// Lets the definition in object `number` replace a global's, if it takes precedence.
    fn offer(
        &mut self,
        objects: &[Object],
        number: usize,
        id: GlobalId,
        (meaning, strength, pointer): (Meaning<'data>, Strength, Option<Place<'data>>),
        options: &Options,
    ) -> Result<()> {
        let (global, object) = (&mut self.globals[id.0 as usize], &objects[number]);
        let holder = global.object.map(|holder| &objects[holder as usize]).filter(|_| strength != Strength::Undefined);
        let library =
            |object: &Object| object.scope.filter(|_| object.reason == Reason::Shared).map(|scope| scope.identity);
        // Against a shared library, order counts and strength does not. Only a tentative definition gives way to its variable.
        let beats_library = |object: &Object, strength, theirs: Meaning| {
            object.tier == Tier::PROGRAM && !(strength == Strength::Common && theirs.kind == elf::STT_OBJECT)
        };
        let prevails = match holder.map(|holder| (holder, library(holder), library(object))) {
            Some((_, Some(first), Some(second))) if first != second => false,
            Some((_, Some(_), None)) => beats_library(object, strength, global.meaning),
            Some((holder, None, Some(_))) => !beats_library(holder, global.strength, meaning),
            Some((holder, None, None))
                if (strength, global.strength) == (Strength::Strong, Strength::Strong)
                    && !(matches!(meaning.place, Place::Absolute(_)) && meaning == global.meaning)
                    && !options.allow_multiple_definitions =>
            {
                let (first, second) = (holder.origin.to_owned(), object.origin.to_owned());
                return Err(Error::Duplicate { name: demangled(global.name), first, second });
            }
            _ => strength > global.strength,
        };
        if (strength, global.strength) == (Strength::Common, Strength::Common) {
            grow_common(&mut global.meaning, meaning);
        } else if prevails {
            (global.meaning, global.strength, global.object) = (meaning, strength, Some(number as u32));
            global.pointer = pointer;
        }
        Ok(())
    }

    /// The definition that one object offers for a global.
    fn candidate(
        &self,
        object: &Object,
        number: usize,
        index: SymbolId,
        id: GlobalId,
    ) -> Result<(Meaning<'data>, Strength)> {
        let symbol = &object.contents[index];
        if symbol.home == Home::Common {
            return Ok((common(object, index, id)?, Strength::Common));
        }
        let meaning = own_meaning(object, number, index);
        let is_discarded = matches!(meaning.place, Place::Section { id, .. } if self.discarded.contains(id));
        let strength = if symbol.home == Home::Undefined || is_discarded {
            Strength::Undefined
        } else if symbol.binding != elf::STB_GLOBAL {
            Strength::Weak
        } else {
            Strength::Strong
        };
        Ok((meaning, strength))
    }

    fn define_markers(&mut self, objects: &[Object<'data>], target: Target) {
        let sections = LazyCell::new(|| {
            all_sections(objects)
                .filter(|(_, section)| section.role() == Role::Loaded)
                .map(|(_, section)| &*section.name)
                .filter(|name| is_c_identifier(name) || name.starts_with(ORIGINAL_SECTION.as_bytes()))
                .collect::<FxHashSet<_>>()
        });
        for global in self.globals.iter_mut().filter(|global| global.strength == Strength::Undefined) {
            if global.name == READY_SYMBOL {
                global.meaning = Meaning::at(Place::Absolute(target.ready_slot().into()));
            } else if let Some(marker) = Marker::named(global.name, |name| sections.contains(name)) {
                global.meaning = Meaning::at(Place::Marker(marker));
                global.pointer = marker.in_original(|name| sections.contains(name)).map(Place::Marker);
            }
        }
    }

    fn force(&mut self, objects: &[Object], definition: &'data Definition) -> Result<()> {
        let (mut meaning, mut pointer) = (Meaning::at(Place::Absolute(0)), None);
        if let Some(base) = &definition.base {
            let used_by = format!("--defsym {}", printable(&definition.name));
            let missing = || Error::Undefined(vec![UndefinedSymbol { name: printable(base), used_by }]);
            meaning = self.defined(base).ok_or_else(missing)?;
            pointer = self.find(base).and_then(|base| self.global(base).pointer);
        }
        match &mut meaning.place {
            Place::Section { id, .. }
                if definition.offset != 0 && objects[id.object as usize].sections[id.index as usize].is_code() =>
            {
                let name = printable(&definition.name);
                return Err(Error::Usage(format!(
                    "--defsym {name}: code moves, so it cannot take an offset; give the place a symbol"
                )));
            }
            Place::Absolute(offset) | Place::Section { offset, .. } => *offset = offset.wrapping_add(definition.offset),
            _ if definition.offset == 0 => {}
            _ => {
                let name = printable(&definition.name);
                return Err(Error::Usage(format!("--defsym {name}: only a symbol in a section can take an offset")));
            }
        }
        let id = self.intern(None, definition.name.as_bytes());
        self.globals[id.0 as usize].meaning = meaning;
        self.globals[id.0 as usize].pointer = pointer;
        Ok(())
    }

    /// Makes every name of the variable that `from` means refer to the place `to`.
    pub fn move_variable(&mut self, from: Meaning<'data>, to: Place<'data>) {
        let aliases =
            self.globals.iter_mut().filter(|it| (it.meaning.place, it.meaning.size) == (from.place, from.size));
        aliases.for_each(|alias| alias.meaning.place = to);
    }

    pub fn global(&self, id: GlobalId) -> &Global<'data> {
        &self.globals[id.0 as usize]
    }

    pub fn find(&self, name: &str) -> Option<GlobalId> {
        self.by_name.get(&(None, name.as_bytes())).copied()
    }

    /// What `name` means, if it is defined.
    pub fn defined(&self, name: &str) -> Option<Meaning<'data>> {
        let meaning = self.global(self.find(name)?).meaning;
        (!matches!(meaning.place, Place::Undefined(_))).then_some(meaning)
    }

    /// What a symbol of object `number` means.
    pub fn meaning(&self, objects: &[Object], number: u32, symbol: SymbolId) -> Meaning<'data> {
        match self.ids[number as usize][symbol.0 as usize] {
            Some(id) => self.global(id).meaning,
            None => own_meaning(&objects[number as usize], number as usize, symbol),
        }
    }

    /// What a pointer to a symbol of object `number` holds, if that is not where a direct branch goes.
    pub fn pointer(&self, number: u32, symbol: SymbolId) -> Option<Place<'data>> {
        self.global(self.ids[number as usize][symbol.0 as usize]?).pointer
    }
}

/// The records of an object's [`POINTER_SECTION`].
fn pointers(object: &Object, number: usize) -> FxHashMap<SymbolId, Place<'static>> {
    let sections = object.sections.iter().filter(|section| *section.name == *POINTER_SECTION.as_bytes());
    let records = sections.flat_map(|section| section.relocations.as_chunks().0).filter_map(|[symbol, pointer]| {
        let Place::Section { id, offset } = own_meaning(object, number, pointer.symbol).place else { return None };
        Some((symbol.symbol, Place::Section { id, offset: offset.wrapping_add_signed(pointer.addend) }))
    });
    records.collect()
}

/// A symbol as its own object defines it.
pub fn own_meaning(object: &Object, number: usize, index: SymbolId) -> Meaning<'static> {
    let symbol = &object.contents[index];
    let value = symbol.value;
    let place = match symbol.home {
        Home::Section(section) => Place::Section { id: SectionId::new(number, section.0 as usize), offset: value },
        Home::Foreign(object, section) => Place::Section { id: SectionId { object, index: section.0 }, offset: value },
        _ => Place::Absolute(value),
    };
    Meaning { place, kind: symbol.kind, size: symbol.size }
}

fn common(object: &Object, index: SymbolId, id: GlobalId) -> Result<Meaning<'static>> {
    let symbol = &object.contents[index];
    let (size, alignment) = (symbol.size, symbol.value.max(1));
    let problem = if symbol.kind == elf::STT_TLS {
        "is thread-local; compile with -fno-common"
    } else if size >= u64::from(IMAGE_LIMIT) {
        "is 2 GiB or larger; allocate it at run time"
    } else if !alignment.is_power_of_two() || alignment > MAX_ALIGNMENT {
        "needs an alignment that is a power of two, up to 16 MiB"
    } else {
        return Ok(Meaning { place: Place::Common { id, alignment }, kind: elf::STT_OBJECT, size });
    };
    Err(Error::input(object.origin, format!("common symbol `{}` {problem}", demangled(object.symbol_name(index)))))
}

fn grow_common(kept: &mut Meaning, other: Meaning) {
    kept.size = kept.size.max(other.size);
    if let (Place::Common { alignment, .. }, Place::Common { alignment: other, .. }) = (&mut kept.place, other.place) {
        *alignment = other.max(*alignment);
    }
}
