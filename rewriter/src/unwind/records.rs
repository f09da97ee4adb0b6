//! Splits `.eh_frame` into records, so that each lives and dies with the code that it describes.
//!
//! Only the framing is read here, so this serves ordinary and sandboxed objects alike.

use crate::error::Error;
use halite_assembler::elf::{Home, Object, Relocation, SectionId};

/// Where a frame description's code address is, after its length and its CIE pointer.
const CODE_FIELD: u64 = 8;

/// A common information entry (CIE) or a frame description.
pub struct Record<'a> {
    /// The section that holds it.
    pub section: SectionId,
    /// Where it starts in that section.
    pub offset: u64,
    /// Its contents, length included.
    pub bytes: &'a [u8],
    /// Its relocations, in order of offset.
    pub relocations: &'a [Relocation],
}

/// A frame description entry. Its first relocation is its code address.
pub struct Description<'a> {
    /// The entry itself.
    pub record: Record<'a>,
    /// An index into [`Records::commons`].
    pub common: usize,
    /// The section of the code that it describes.
    pub code: SectionId,
    /// Where that code starts in its section.
    pub start: i64,
}

/// The unwind records of one object.
#[derive(Default)]
pub struct Records<'a> {
    /// The common information entries.
    pub commons: Vec<Record<'a>>,
    /// The frame descriptions, ordered by their code.
    pub descriptions: Vec<Description<'a>>,
    /// Whether any record refers to more than its code.
    has_needs: bool,
}

impl<'a> Records<'a> {
    /// Splits the `.eh_frame` of `object`, whose relocations must be in order of offset.
    pub fn split(object: &'a Object) -> Result<Self, Error> {
        let mut records = Self::default();
        for (id, _) in object.each_section().filter(|(_, section)| *section.name == *b".eh_frame") {
            records.split_section(object, id).ok_or_else(|| Error::damaged("a record of .eh_frame is malformed"))?;
        }
        records.descriptions.sort_by_key(|description| (description.code, description.start));
        records.has_needs = records.commons.iter().any(|common| !common.relocations.is_empty())
            || records.descriptions.iter().any(|description| description.record.relocations.len() > 1);
        Ok(records)
    }

    fn split_section(&mut self, object: &'a Object, id: SectionId) -> Option<()> {
        let section = &object[id];
        let word = |at: usize| Some(u32::from_le_bytes(*section.data.get(at..)?.first_chunk()?) as usize);
        let mut relocations = &*section.relocations;
        let first_common = self.commons.len();
        let mut end = 0;
        while end < section.data.len() {
            let start = end;
            end = start + 4 + word(start)?;
            let bytes = section.data.get(start..end)?;
            let inside = relocations.iter().take_while(|relocation| relocation.offset < end as u64).count();
            let own = relocations.split_off(..inside)?;
            let record = Record { section: id, offset: start as u64, bytes, relocations: own };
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
            if let Some(field) = own.first().filter(|first| first.offset == record.offset + CODE_FIELD)
                && let Home::Section(code) = object[field.symbol].home
            {
                let start = (object[field.symbol].value as i64).wrapping_add(field.addend);
                self.descriptions.push(Description { record, common, code, start });
            }
        }
        Some(())
    }

    /// What the code that starts in `offsets` of a section needs to be unwound: exception tables and personality routines.
    pub(crate) fn needs(&self, code: SectionId, offsets: std::ops::Range<i64>) -> impl Iterator<Item = &'a Relocation> {
        let needy = if self.has_needs { &self.descriptions[..] } else { &[] };
        let first_at = |offset| needy.partition_point(|it| (it.code, it.start) < (code, offset));
        needy[first_at(offsets.start)..first_at(offsets.end)].iter().flat_map(|description| {
            description.record.relocations[1..].iter().chain(self.commons[description.common].relocations)
        })
    }
}
