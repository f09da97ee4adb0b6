//! Garbage collection: finds the sections that the module needs.

use crate::input::elf::Rela;
use crate::options::Collect;
use crate::plan::names::runs_unasked;
use crate::resolve::Program;
use crate::resolve::markers::{Marker, is_c_identifier};
use crate::resolve::objects::{PerSection, Role, Section, SectionId, all_sections};
use crate::resolve::symbols::{Meaning, Place};
use crate::select::Reason;
use object::elf;
use rustc_hash::FxHashMap;

/// For each section, whether it goes into the module.
pub type Live = PerSection<bool>;

pub fn mark(program: &Program) -> Live {
    let mut marker = Marking {
        program,
        live: PerSection::new(program.objects, false),
        queue: Vec::new(),
        enumerable: FxHashMap::default(),
    };
    for (id, section) in all_sections(program.objects).filter(|(_, section)| section.role == Role::Loaded) {
        if is_root(program, id, section) {
            marker.keep(id);
        } else if is_c_identifier(section.name) {
            marker.enumerable.entry(section.name).or_default().push(id);
        }
    }
    let asked_for = crate::select::roots::root_names(program.options).filter_map(|name| program.symbols.defined(name));
    for meaning in program.interface.meanings().chain(asked_for) {
        marker.keep_meaning(meaning);
    }
    while let Some(id) = marker.queue.pop() {
        marker.visit(id);
    }
    marker.keep_explanations();
    marker.live
}

fn is_root(program: &Program, id: SectionId, section: &Section) -> bool {
    let is_collected = match program.options.collect {
        Collect::Nothing => false,
        Collect::ArchiveMembers => program.object(id).reason != Reason::Named,
        Collect::Everything => true,
    };
    !is_collected || section.has(elf::SHF_GNU_RETAIN) || runs_unasked(section)
}

struct Marking<'a, 'data> {
    program: &'a Program<'data>,
    live: Live,
    queue: Vec<SectionId>,
    /// The sections that a `__start_` or `__stop_` symbol would keep, by name.
    enumerable: FxHashMap<&'data [u8], Vec<SectionId>>,
}

impl<'data> Marking<'_, 'data> {
    fn keep(&mut self, id: SectionId) {
        if !self.live[id]
            && self.program.section(id).role == Role::Loaded
            && !self.program.symbols.discarded.contains(id)
        {
            self.live[id] = true;
            self.queue.push(id);
        }
    }

    fn keep_meaning(&mut self, meaning: Meaning<'data>) {
        match meaning.place {
            Place::Section { id, .. } => self.keep(id),
            Place::Marker(Marker::Start(name) | Marker::End(name)) => {
                self.enumerable.remove(name).into_iter().flatten().for_each(|id| self.keep(id));
            }
            _ => {}
        }
    }

    fn follow(&mut self, from: SectionId, relocations: &[Rela]) {
        for relocation in relocations {
            self.keep_meaning(self.program.meaning(from, relocation));
        }
    }

    fn visit(&mut self, id: SectionId) {
        let program = self.program;
        self.follow(id, program.section(id).relocations);
        // Code keeps its exception tables and its personality routine.
        let frames = &program.frames[id.object as usize];
        for description in frames.describing(id) {
            self.follow(id, &description.record.relocations[1..]);
            self.follow(id, &frames.commons[description.common].relocations);
        }
    }

    /// Keeps the debug sections of the objects that gave something to the module.
    fn keep_explanations(&mut self) {
        for (number, object) in self.program.objects.iter().enumerate() {
            let ids = (0..object.sections.len()).map(|index| SectionId::new(number, index));
            if object.reason == Reason::Named || ids.clone().any(|id| self.live[id]) {
                for id in ids.filter(|&id| self.program.section(id).role == Role::Explanatory) {
                    self.live[id] = !self.program.symbols.discarded.contains(id);
                }
            }
        }
    }
}
