//! The functions and variables that objects declare for a host, in text that `halite bind` has generated.

use crate::input::elf::{Header, LE, Tables};
use crate::input::open::Files;
use crate::options::Options;
use object::read::elf::SectionHeader;
use std::borrow::Cow;

/// Adds the `.halite.interface` section of each object to the options. Damaged objects are reported later.
pub fn add_declarations<'a>(files: &Files, options: &'a Options) -> Cow<'a, Options> {
    let mut options = Cow::Borrowed(options);
    for file in files.files.iter().filter(|file| !file.is_system && !file.is_archive()) {
        let tables = Tables::<Header>::parse(&file.name, &file.bytes).ok();
        let section = tables.and_then(|tables| tables.sections.section_by_name(LE, b".halite.interface"));
        if let Some(text) = section.and_then(|(_, section)| section.data(LE, &*file.bytes).ok()) {
            options.to_mut().interface += &String::from_utf8_lossy(text);
        }
    }
    options
}
