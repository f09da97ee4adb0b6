//! Unwind data for the copies of code.
//!
//! A call may push its original return address, which lies in the copy. The unwinder finds the function's own entry
//! and exception table there, as they were. A landing pad is then an original address too, which its jump translates.

use super::bytes::{copy_range, is_exception_table};
use halite_assembler::elf::{Home, Object, Relocation, Section, SectionId};
use object::elf;
use rustc_hash::FxHashMap;
use std::ops::Range;

pub struct Originals<'a> {
    /// The copy of a code section, if it has one.
    copy_of: &'a dyn Fn(SectionId) -> Option<SectionId>,
    /// The duplicate of each section of exception tables that has been needed.
    tables: FxHashMap<SectionId, SectionId>,
}

impl<'a> Originals<'a> {
    pub fn new(copy_of: &'a dyn Fn(SectionId) -> Option<SectionId>) -> Self {
        Self { copy_of, tables: FxHashMap::default() }
    }

    /// Appends the entry at `record` of the section `frames` to `output`, so that it describes the copy of `code`. Its
    /// common entry is at the offset `common` there.
    pub fn add(
        &mut self,
        object: &mut Object,
        (frames, record): (SectionId, Range<usize>),
        code: SectionId,
        common: usize,
        output: &mut Section,
    ) {
        let Some(copy) = (self.copy_of)(code) else { return };
        let (link, first) = (output.data.len() + 4, output.relocations.len());
        copy_range(&object[frames], record, output);
        output.data.to_mut()[link..][..4].copy_from_slice(&((link - common) as u32).to_le_bytes());
        for field in &mut output.relocations[first..] {
            match object[field.symbol].home {
                Home::Section(id) if is_exception_table(&object[id]) => {
                    let table = self.duplicate(object, id);
                    redirect(object, field, table);
                    // Whatever keeps the copy keeps its table.
                    object[copy].relocations.push(Relocation { offset: 0, kind: elf::R_X86_64_NONE, ..*field });
                }
                _ => self.redirect_to_copy(object, field),
            }
        }
    }

    fn duplicate(&mut self, object: &mut Object, id: SectionId) -> SectionId {
        if let Some(&known) = self.tables.get(&id) {
            return known;
        }
        let mut duplicate = Section { symbol: None, ..object[id].clone() };
        duplicate.relocations.iter_mut().for_each(|field| self.redirect_to_copy(object, field));
        *self.tables.entry(id).or_insert(object.add_section(duplicate))
    }

    fn redirect_to_copy(&self, object: &mut Object, field: &mut Relocation) {
        if let Home::Section(id) = object[field.symbol].home
            && let Some(copy) = (self.copy_of)(id)
        {
            redirect(object, field, copy);
        }
    }
}

/// Points a field at the same offset of another section.
fn redirect(object: &mut Object, field: &mut Relocation, section: SectionId) {
    field.addend = field.addend.wrapping_add(object[field.symbol].value as i64);
    field.symbol = object.section_symbol(section);
}
