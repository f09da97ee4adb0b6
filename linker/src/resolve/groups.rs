//! COMDAT groups: of all those with one signature, only the first is linked. Each shared library has its own.

use crate::resolve::objects::{HasRole, Object, Role, SectionId};
use crate::select::Reason;
use rustc_hash::FxHashMap;

/// The sections of the groups that an earlier object also has, each with its twin if it has one.
pub struct Discarded(FxHashMap<SectionId, Option<SectionId>>);

impl Discarded {
    pub fn find(objects: &[Object]) -> Self {
        let (mut discarded, mut kept) = (FxHashMap::default(), FxHashMap::default());
        for (number, object) in objects.iter().enumerate() {
            let library = object.scope.filter(|_| object.reason == Reason::Shared).map(|scope| scope.identity);
            let mut members = vec![Vec::new(); object.groups.len()];
            for (id, section) in object.each_section() {
                section.group.into_iter().for_each(|group| members[group.0 as usize].push(id.0));
            }
            for (group, members) in object.groups.iter().zip(members).filter(|(group, _)| group.comdat) {
                let signature = object.symbol_name(group.signature);
                let &mut (owner, ref kept) =
                    kept.entry((library, signature)).or_insert_with(|| (number, members.clone()));
                if owner == number {
                    continue;
                }
                for (rank, &index) in members.iter().enumerate() {
                    let (id, section) = (SectionId::new(number, index as usize), &object.sections[index as usize]);
                    let is_twin = |&&twin: &&u32| {
                        section.role() == Role::Explanatory
                            && objects[owner].sections[twin as usize].data == section.data
                    };
                    let twin = kept.get(rank).filter(is_twin);
                    discarded.insert(id, twin.map(|&twin| SectionId::new(owner, twin as usize)));
                }
            }
        }
        Self(discarded)
    }

    pub fn contains(&self, id: SectionId) -> bool {
        self.0.contains_key(&id)
    }

    /// The kept copy of a discarded debug section. Macro tables refer to each other without a global symbol.
    pub fn twin(&self, id: SectionId) -> Option<SectionId> {
        *self.0.get(&id)?
    }
}
