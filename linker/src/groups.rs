//! COMDAT groups: of all those with one signature, only the first is linked.

use crate::objects::{Object, PerSection, Role, SectionId};
use rustc_hash::FxHashMap;

/// The sections of the groups that an earlier object also has.
pub struct Discarded {
    sections: PerSection<bool>,
    twins: FxHashMap<SectionId, SectionId>,
}

impl Discarded {
    pub fn find(objects: &[Object]) -> Self {
        let mut discarded = Self { sections: PerSection::new(objects, false), twins: FxHashMap::default() };
        let mut kept = FxHashMap::default();
        for (number, object) in objects.iter().enumerate() {
            for group in &object.groups {
                let &mut (owner, kept) = kept.entry(group.signature).or_insert((number, group));
                if owner == number {
                    continue;
                }
                for (rank, &index) in group.sections.iter().enumerate() {
                    let (id, section) = (SectionId::new(number, index as usize), &object.sections[index as usize]);
                    discarded.sections[id] = true;
                    if section.role == Role::Explanatory
                        && let Some(&twin) = kept.sections.get(rank)
                        && objects[owner].sections[twin as usize].data == section.data
                    {
                        discarded.twins.insert(id, SectionId::new(owner, twin as usize));
                    }
                }
            }
        }
        discarded
    }

    pub fn contains(&self, id: SectionId) -> bool {
        self.sections[id]
    }

    /// The kept copy of a discarded debug section. Macro tables refer to each other without a global symbol.
    pub fn twin(&self, id: SectionId) -> Option<SectionId> {
        self.twins.get(&id).copied()
    }
}
