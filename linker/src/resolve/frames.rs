//! Splits `.eh_frame` into records, so that each lives and dies with the code it describes.
//!
//! Only the framing is read. A record's contents are copied as they are.

use crate::error::{Error, Result};
use crate::input::elf::{LE, Rela};
use crate::resolve::objects::{Object, Role, SectionId};
use smallvec::SmallVec;
use std::borrow::Cow;

/// Where a frame description's code address is, after its length and its CIE pointer.
pub const CODE_FIELD: u64 = 8;

/// A common information entry (CIE) or a frame description.
pub struct Record<'a> {
    pub section: SectionId,
    /// Where it starts in its section.
    pub offset: u64,
    pub bytes: &'a [u8],
    /// In order of offset.
    pub relocations: SmallVec<[Rela; 2]>,
}

/// A frame description entry. Its first relocation is its code address.
pub struct Description<'a> {
    pub record: Record<'a>,
    /// An index into [`Frames::commons`].
    pub common: usize,
    pub code: SectionId,
}

/// The unwind records of one object.
#[derive(Default)]
pub struct Frames<'a> {
    pub commons: Vec<Record<'a>>,
    /// Ordered by the index of their code section.
    pub descriptions: Vec<Description<'a>>,
}

impl<'a> Frames<'a> {
    pub fn split(number: usize, object: &'a Object) -> Result<Self> {
        let mut frames = Self::default();
        for (index, section) in object.sections.iter().enumerate() {
            if section.role == Role::Unwind {
                let split = frames.split_section(object, SectionId::new(number, index));
                split.ok_or_else(|| Error::damaged(object.origin, "a record of .eh_frame is malformed"))?;
            }
        }
        frames.descriptions.sort_by_key(|description| description.code.index);
        Ok(frames)
    }

    fn split_section(&mut self, object: &'a Object, id: SectionId) -> Option<()> {
        let section = &object.sections[id.index as usize];
        let word = |at: usize| Some(u32::from_le_bytes(*section.data.get(at..)?.first_chunk()?) as usize);
        let offset = |relocation: &Rela| relocation.r_offset.get(LE);
        let mut relocations = Cow::Borrowed(section.relocations);
        if !relocations.is_sorted_by_key(offset) {
            relocations.to_mut().sort_by_key(offset);
        }
        let mut relocations = &*relocations;
        let first_common = self.commons.len();
        let mut end = 0;
        while end < section.data.len() {
            let start = end;
            end = start + 4 + word(start)?;
            let bytes = section.data.get(start..end)?;
            let inside = relocations.iter().take_while(|relocation| offset(relocation) < end as u64).count();
            let own = relocations.split_off(..inside)?;
            let record = Record { section: id, offset: start as u64, bytes, relocations: own.into() };
            match bytes.len() {
                4 => continue,
                ..8 => return None,
                _ => {}
            }
            let distance = word(start + 4)?;
            if distance == 0 {
                self.commons.push(record);
                continue;
            }
            let common_offset = (start + 4).checked_sub(distance)? as u64;
            let common = self.commons[first_common..].binary_search_by_key(&common_offset, |common| common.offset);
            let common = first_common + common.ok()?;
            // `ld -r` leaves descriptions of the code that it dropped with no relocation.
            let code_field = own.first().filter(|first| first.r_offset.get(LE) == record.offset + CODE_FIELD);
            if let Some(code) = code_field.and_then(|field| object.symbol_section(field.r_sym(LE, false) as usize)) {
                let code = SectionId::new(id.object as usize, code);
                self.descriptions.push(Description { record, common, code });
            }
        }
        Some(())
    }

    /// The descriptions of the code in one section.
    pub fn describing(&self, code: SectionId) -> impl Iterator<Item = &Description<'a>> {
        let first = self.descriptions.partition_point(|description| description.code.index < code.index);
        self.descriptions[first..].iter().take_while(move |description| description.code == code)
    }
}
