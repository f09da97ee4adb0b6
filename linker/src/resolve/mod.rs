//! Reads the chosen objects and resolves their symbols. The result is the [`Program`], which every later phase borrows.

pub mod frames;
pub mod groups;
pub mod interface;
pub mod markers;
pub mod objects;
pub mod symbols;

use crate::error::Result;
use crate::input::elf::Rela;
use crate::options::Options;
use crate::parallel;
use crate::resolve::frames::Frames;
use crate::resolve::interface::Interface;
use crate::resolve::objects::{Object, Section, SectionId};
use crate::resolve::symbols::{Meaning, Symbols};
use crate::select::redirect::Redirects;
use crate::target::Descriptor;

pub struct Program<'data> {
    pub options: &'data Options,
    pub descriptor: &'static Descriptor,
    pub objects: &'data [Object<'data>],
    /// For each object.
    pub frames: Vec<Frames<'data>>,
    pub symbols: Symbols<'data>,
    pub interface: Interface<'data>,
}

impl<'data> Program<'data> {
    pub fn resolve(
        objects: &'data [Object<'data>],
        redirects: &'data Redirects,
        options: &'data Options,
    ) -> Result<Self> {
        let size = objects.iter().map(|object| object.size).sum();
        let frames =
            parallel::try_map(objects.iter().enumerate(), size, |(number, object)| Frames::split(number, object))?;
        let symbols = Symbols::resolve(objects, redirects, options)?;
        let interface = Interface::new(objects, &symbols, options)?;
        Ok(Self { options, descriptor: options.descriptor(), objects, frames, symbols, interface })
    }

    pub fn object(&self, id: SectionId) -> &'data Object<'data> {
        &self.objects[id.object as usize]
    }

    pub fn section(&self, id: SectionId) -> &'data Section<'data> {
        &self.object(id).sections[id.index as usize]
    }

    /// What a relocation of section `id` refers to.
    pub fn meaning(&self, id: SectionId, relocation: &Rela) -> Meaning<'data> {
        self.symbols.meaning(self.objects, id.object, relocation)
    }

    /// Names a place for a message.
    pub fn describe(&self, id: SectionId, offset: u64) -> String {
        self.object(id).describe(id.index as usize, offset)
    }
}
