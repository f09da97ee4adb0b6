//! The resolved inputs, which every later phase borrows.

use crate::elf::Rela;
use crate::error::Result;
use crate::frames::Frames;
use crate::interface::Interface;
use crate::objects::{Object, Section, SectionId};
use crate::options::Options;
use crate::parallel;
use crate::redirect::Redirects;
use crate::space::Space;
use crate::symbols::{Meaning, Symbols};

pub struct Program<'data> {
    pub options: &'data Options,
    pub space: Space,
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
        Ok(Self { options, space: Space::of(options.target), objects, frames, symbols, interface })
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
