//! Replacements of byte ranges in a section, and the shift of everything that points past them.

use crate::error::Error;
use crate::unwind::{Reader, reader};
use gimli::Reader as _;
use halite_assembler::elf::{Home, Object, SectionId};
use std::ops::Range;

#[derive(Default)]
pub struct Edits {
    /// Changes that keep their size: the offset, the size and the value.
    fields: Vec<(usize, usize, u64)>,
    /// Changes that may not: what is replaced, and where in `bytes` its replacement is.
    splices: Vec<(Range<usize>, Range<usize>)>,
    bytes: Vec<u8>,
    /// The growth up to the end of each splice, once [`Edits::settle`] has sorted them.
    shifts: Vec<isize>,
}

impl Edits {
    pub fn overwrite(&mut self, at: usize, size: usize, value: u64) {
        self.fields.push((at, size, value));
    }

    /// Replaces `range`, which must hold no relocation, with what `write` appends.
    pub fn splice(&mut self, range: Range<usize>, write: impl FnOnce(&mut Vec<u8>)) {
        let start = self.bytes.len();
        write(&mut self.bytes);
        self.splices.push((range, start..self.bytes.len()));
    }

    /// Ends the splicing, so that [`Edits::moved`] can be asked.
    pub fn settle(&mut self) {
        self.splices.sort_by_key(|(old, _)| old.start);
        self.splices.dedup_by(|(next, _), (previous, _)| next.start < previous.end);
        let growth = self.splices.iter().map(|(old, new)| new.len() as isize - old.len() as isize);
        self.shifts = growth.scan(0, |total, growth| Some(*total + growth).inspect(|sum| *total = *sum)).collect();
    }

    /// Where the byte at `offset` ends up.
    pub fn moved(&self, offset: usize) -> usize {
        let before = self.splices.partition_point(|(old, _)| old.end <= offset);
        offset.wrapping_add_signed(before.checked_sub(1).map_or(0, |last| self.shifts[last]))
    }

    /// Settles, and corrects the length that starts each unit of `data`.
    pub fn fix_unit_lengths(&mut self, data: &[u8]) -> Result<(), Error> {
        self.settle();
        for (body, _) in units(data)? {
            self.overwrite(body.start - 4, 4, (self.moved(body.end) - self.moved(body.start)) as u64);
        }
        Ok(())
    }
}

/// The contents of each unit of a section, after its length.
pub fn units(data: &[u8]) -> Result<Vec<(Range<usize>, Reader<'_>)>, Error> {
    let (mut input, mut units) = (reader(data), Vec::new());
    while !input.is_empty() {
        let (length, gimli::Format::Dwarf32) = input.read_initial_length()? else {
            return Err(Error::damaged("it is 64-bit DWARF"));
        };
        let start = data.len() - input.len();
        let body = input.split(length)?;
        units.push((start..start + length, body));
    }
    Ok(units)
}

/// Makes the edits, and moves the relocations in the edited sections and those that point into them.
pub fn apply(object: &mut Object, edits: Vec<(SectionId, Edits)>) {
    for (id, edits) in &edits {
        let section = &mut object[*id];
        let old = section.data.to_mut();
        for &(at, size, value) in &edits.fields {
            old[at..][..size].copy_from_slice(&value.to_le_bytes()[..size]);
        }
        if edits.splices.is_empty() {
            continue;
        }
        let (mut new, mut copied) = (Vec::with_capacity(old.len() + edits.bytes.len()), 0);
        for (range, replacement) in &edits.splices {
            new.extend(&old[copied..range.start]);
            new.extend(&edits.bytes[replacement.clone()]);
            copied = range.end;
        }
        new.extend(&old[copied..]);
        *old = new;
        section
            .relocations
            .iter_mut()
            .for_each(|relocation| relocation.offset = edits.moved(relocation.offset as usize) as u64);
    }

    let spliced = |home| edits.iter().find(|(id, edits)| home == Home::Section(*id) && !edits.splices.is_empty());
    for relocation in object.sections.iter_mut().filter(|s| !s.is_loaded()).flat_map(|section| &mut section.relocations)
    {
        let symbol = &object.symbols[relocation.symbol.0 as usize];
        if let Some((_, edits)) = spliced(symbol.home) {
            let target = edits.moved(symbol.value.wrapping_add_signed(relocation.addend) as usize);
            relocation.addend = target.wrapping_sub(edits.moved(symbol.value as usize)) as i64;
        }
    }
    for symbol in &mut object.symbols {
        symbol.value =
            spliced(symbol.home).map_or(symbol.value, |(_, edits)| edits.moved(symbol.value as usize) as u64);
    }
}
