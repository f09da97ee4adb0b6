//! Resolves the symbols of the chosen objects. The result is the [`Program`], which every later phase borrows.

pub mod groups;
pub mod interface;
pub mod markers;
pub mod names;
pub mod objects;
pub mod symbols;

use crate::error::{Error, Result};
use crate::options::Options;
use crate::resolve::interface::Interface;
use crate::resolve::objects::Relocation;
use crate::resolve::objects::{Object, Section, SectionId, all_sections, size_of_all};
use crate::resolve::symbols::{Meaning, Place, Symbols};
use crate::select::redirect::Redirects;
use crate::target::Descriptor;
use halite_assembler::elf::{Home, SymbolId};
use halite_rewriter::{Records, parallel};
use object::elf;

pub struct Program<'data> {
    pub options: &'data Options,
    pub descriptor: &'static Descriptor,
    pub objects: &'data [Object<'data>],
    /// For each object.
    pub frames: Vec<Records<'data>>,
    pub symbols: Symbols<'data>,
    pub interface: Interface<'data>,
    pub copies: Vec<Copy<'data>>,
}

/// A library's variable that lives in an executable, whose code knows where. It starts with the library's value.
pub struct Copy<'data> {
    pub from: Place<'data>,
    pub to: Place<'data>,
    pub size: u64,
}

impl<'data> Program<'data> {
    pub fn resolve(
        objects: &'data [Object<'data>],
        redirects: &'data Redirects,
        options: &'data Options,
    ) -> Result<Self> {
        let split = |object: &Object<'data>| {
            Records::split(object.contents).map_err(|error| Error::input(object.origin, error))
        };
        let frames = || objects.iter().map(split).collect::<Result<_>>();
        let (symbols, frames) =
            parallel::join(size_of_all(objects), || Symbols::resolve(objects, redirects, options), frames);
        let (frames, mut symbols) = (frames?, symbols?);
        let copies = make_copies(objects, &mut symbols);
        let interface = Interface::new(objects, &symbols, options)?;
        Ok(Self { options, descriptor: options.descriptor(), objects, frames, symbols, interface, copies })
    }

    pub fn object(&self, id: SectionId) -> &'data Object<'data> {
        &self.objects[id.object as usize]
    }

    pub fn section(&self, id: SectionId) -> &'data Section<'data> {
        &self.object(id).contents.sections[id.index as usize]
    }

    /// The symbol of a relocation of section `id`, with its object. Optimised code uses those of the objects that it came from.
    pub fn symbol_of(&self, id: SectionId, relocation: &Relocation) -> (u32, SymbolId) {
        match self.object(id).contents[relocation.symbol].home {
            Home::Alias(object, symbol) => (object, symbol),
            _ => (id.object, relocation.symbol),
        }
    }

    /// What a relocation of section `id` refers to. Only a pointer to a function may mean its original code.
    pub fn meaning(&self, id: SectionId, relocation: &Relocation) -> Meaning<'data> {
        let (object, symbol) = self.symbol_of(id, relocation);
        let meaning = self.symbols.meaning(self.objects, object, symbol);
        match self.symbols.pointer(object, symbol) {
            Some(place) if self.section(id).is_loaded() && !is_branch(self.section(id), relocation) => {
                Meaning { place, ..meaning }
            }
            _ => meaning,
        }
    }

    /// Names a place for a message.
    pub fn describe(&self, id: SectionId, offset: u64) -> String {
        self.object(id).describe(id.index as usize, offset)
    }
}

/// Serves the `R_X86_64_COPY` relocations of linked files, whose addends are the sizes of their rooms.
fn make_copies<'data>(objects: &[Object<'data>], symbols: &mut Symbols<'data>) -> Vec<Copy<'data>> {
    let mut copies = Vec::new();
    for (id, section) in
        all_sections(objects).filter(|(id, it)| objects[id.object as usize].is_linked && it.has(elf::SHF_WRITE))
    {
        for relocation in section.relocations.iter().filter(|relocation| relocation.kind == elf::R_X86_64_COPY) {
            let (variable, to) = (
                symbols.meaning(objects, id.object, relocation.symbol),
                Place::Section { id, offset: relocation.offset },
            );
            if matches!(variable.place, Place::Section { .. } | Place::Common { .. }) {
                symbols.move_variable(variable, to);
                copies.push(Copy { from: variable.place, to, size: variable.size.min(relocation.addend as u64) });
            }
        }
    }
    copies
}

/// Whether a relocation is the displacement of a direct call or jump.
///
/// The only other 32-bit relative field in code is a `%rip` displacement, and the ModRM byte
/// before that is none of these opcodes.
pub fn is_branch(section: &Section, relocation: &Relocation) -> bool {
    let before = section.data.get(..relocation.offset as usize);
    section.has(elf::SHF_EXECINSTR)
        && matches!(relocation.kind, elf::R_X86_64_PLT32 | elf::R_X86_64_PC32)
        && matches!(before, Some([.., 0xe8 | 0xe9] | [.., 0x0f, 0x80..=0x8f]))
}
