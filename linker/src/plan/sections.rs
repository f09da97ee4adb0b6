//! Gathers input sections and the linker's own tables into output sections, in their final order.

use crate::input::linked::places::OWN_THREAD_SECTION;
use crate::plan::merge::Merged;
use crate::resolve::Program;
use crate::resolve::names::{is_relro, output_name, rank};
use crate::resolve::objects::{HasRole, Role, Section, SectionId, all_sections};
use crate::resolve::symbols::GlobalId;
use crate::rewrite::Live;
use halite_assembler::ORIGINAL_SECTION;
use object::elf;
use rustc_hash::{FxBuildHasher, FxHashMap};
use smallvec::SmallVec;

/// How many output sections a small module has.
const USUAL_COUNT: usize = 10;

/// Output sections come in this order.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Class {
    Text,
    Note,
    ReadOnly,
    ThreadData,
    ThreadZeroed,
    /// Written only at start-up, and then made read-only by the C library.
    Relro,
    Data,
    Zeroed,
    Unloaded,
}

/// Something that the linker makes itself.
#[derive(Debug, Clone, Copy)]
pub enum Table {
    Notes,
    BuildId,
    PackageMetadata,
    Got,
    IfuncStubs,
    IfuncSlots,
    IfuncRelocations,
    /// The `hlt` that ends the text. A branch to an undefined weak symbol goes here. If there is original code, a
    /// second bundle is the translation of each byte that starts no instruction.
    Trap,
    Frames,
    FrameIndex,
}

impl Table {
    pub const COUNT: usize = Self::FrameIndex as usize + 1;
}

#[derive(Debug, Clone, Copy)]
pub enum Content {
    Input(SectionId),
    /// An index into [`Merged::pools`].
    Pool(usize),
    Table(Table),
    Common(GlobalId),
}

/// A part of an output section.
pub struct Chunk {
    pub content: Content,
    pub size: u64,
    pub alignment: u64,
    /// Chunks are ordered by this, then by link order.
    rank: u64,
}

pub struct OutputSection<'data> {
    pub name: &'data [u8],
    pub kind: u32,
    pub flags: u32,
    pub class: Class,
    pub alignment: u64,
    pub chunks: SmallVec<[Chunk; 1]>,
}

impl OutputSection<'_> {
    pub fn ends_at_thread_pointer(&self) -> bool {
        self.name == OWN_THREAD_SECTION.as_bytes()
    }
}

impl Class {
    fn of(kind: u32, flags: u32) -> Self {
        let has = |flag| flags & flag != 0;
        match kind {
            _ if !has(elf::SHF_ALLOC) => Self::Unloaded,
            _ if has(elf::SHF_EXECINSTR) => Self::Text,
            elf::SHT_NOBITS if has(elf::SHF_TLS) => Self::ThreadZeroed,
            _ if has(elf::SHF_TLS) => Self::ThreadData,
            elf::SHT_NOBITS => Self::Zeroed,
            elf::SHT_NOTE => Self::Note,
            _ if has(elf::SHF_WRITE) => Self::Data,
            _ => Self::ReadOnly,
        }
    }
}

/// The output sections, while they are being gathered.
pub struct Gathering<'data> {
    sections: Vec<OutputSection<'data>>,
    /// By name, flags and whether it is one of the linker's notes, which no input's section may join.
    indices: FxHashMap<(&'data [u8], u32, bool), u32>,
}

impl<'data> Gathering<'data> {
    pub fn of_inputs(program: &Program<'data>, live: &Live, merged: &Merged) -> Self {
        let indices = FxHashMap::with_capacity_and_hasher(USUAL_COUNT, FxBuildHasher);
        let mut this = Self { sections: Vec::with_capacity(USUAL_COUNT), indices };
        for (id, section) in all_sections(program.objects) {
            if live[id] && !merged.pieces.contains_key(&id) {
                let (size, alignment) = (section.size(), section.align);
                let rank = rank(section, program.object(id).tier);
                this.add_like(section, Chunk { content: Content::Input(id), size, alignment, rank });
            }
        }
        for (number, pool) in merged.pools.iter().enumerate() {
            let content = Content::Pool(number);
            let chunk = Chunk { content, size: pool.bytes.len() as u64, alignment: pool.alignment, rank: u64::MAX };
            this.add_like(program.section(pool.example), chunk);
        }
        this
    }

    fn add_like(&mut self, section: &'data Section, chunk: Chunk) {
        let name = output_name(section);
        let flags = section.flags as u32 & (elf::SHF_ALLOC | elf::SHF_WRITE | elf::SHF_EXECINSTR | elf::SHF_TLS);
        let kind = match name {
            b".preinit_array" => elf::SHT_PREINIT_ARRAY,
            b".init_array" => elf::SHT_INIT_ARRAY,
            b".fini_array" => elf::SHT_FINI_ARRAY,
            _ if section.kind == elf::SHT_NOBITS && section.role() == Role::Loaded && section.has(elf::SHF_WRITE) => {
                elf::SHT_NOBITS
            }
            _ => elf::SHT_PROGBITS,
        };
        self.add(name, kind, flags, chunk);
    }

    /// Adds one of the linker's own tables.
    pub fn add_table(&mut self, table: Table, size: u64, alignment: u64) {
        let (name, kind, flags): (&[u8], _, _) = match table {
            Table::Notes => (b".note.halite", elf::SHT_NOTE, 0),
            Table::BuildId => (b".note.gnu.build-id", elf::SHT_NOTE, 0),
            Table::PackageMetadata => (b".note.package", elf::SHT_NOTE, 0),
            Table::Got => (b".got", elf::SHT_PROGBITS, 0),
            Table::IfuncStubs => (b".iplt", elf::SHT_PROGBITS, elf::SHF_EXECINSTR),
            Table::IfuncSlots => (b".got.iplt", elf::SHT_PROGBITS, elf::SHF_WRITE),
            Table::IfuncRelocations => (b".rela.iplt", elf::SHT_RELA, 0),
            Table::Trap => (b".text.hlt", elf::SHT_PROGBITS, elf::SHF_EXECINSTR),
            Table::Frames => (b".eh_frame", elf::SHT_PROGBITS, 0),
            Table::FrameIndex => (b".eh_frame_hdr", elf::SHT_PROGBITS, 0),
        };
        let chunk = Chunk { content: Content::Table(table), size, alignment, rank: u64::MAX };
        self.add(name, kind, flags | elf::SHF_ALLOC, chunk);
    }

    /// Adds room for a common symbol.
    pub fn add_common(&mut self, id: GlobalId, size: u64, alignment: u64) {
        let chunk = Chunk { content: Content::Common(id), size, alignment, rank: u64::MAX };
        self.add(b".bss", elf::SHT_NOBITS, elf::SHF_ALLOC | elf::SHF_WRITE, chunk);
    }

    fn add(&mut self, name: &'data [u8], kind: u32, flags: u32, chunk: Chunk) {
        // A table that `__start_` enumerates may be constant in one object and writable in another.
        let key = (name, flags & !elf::SHF_WRITE, kind == elf::SHT_NOTE);
        let index = *self.indices.entry(key).or_insert_with(|| {
            let (class, chunks) = (Class::of(kind, flags), SmallVec::new());
            self.sections.push(OutputSection { name, kind, flags, class, alignment: 1, chunks });
            self.sections.len() as u32 - 1
        });
        let section = &mut self.sections[index as usize];
        section.flags |= flags;
        if section.kind != kind {
            section.kind = elf::SHT_PROGBITS;
        }
        section.class = Class::of(section.kind, section.flags);
        section.alignment = section.alignment.max(chunk.alignment);
        section.chunks.push(chunk);
    }

    pub fn finish(self, has_relro: bool) -> Vec<OutputSection<'data>> {
        let mut sections = self.sections;
        // An executable's thread-local variables come last, and have initial values, so all the others need room for some.
        let has_own = sections.iter().any(OutputSection::ends_at_thread_pointer);
        for section in sections.iter_mut().filter(|section| has_own && section.class == Class::ThreadZeroed) {
            (section.class, section.kind) = (Class::ThreadData, elf::SHT_PROGBITS);
        }
        for section in
            sections.iter_mut().filter(|section| has_relro && section.class == Class::Data && is_relro(section.name))
        {
            section.class = Class::Relro;
        }
        // Original code comes straight after the text, so that `etext` can take it in.
        sections.sort_by_key(|section| {
            (section.class, section.name != ORIGINAL_SECTION.as_bytes(), section.ends_at_thread_pointer())
        });
        for section in &mut sections {
            section.chunks.sort_by_key(|chunk| chunk.rank);
        }
        sections
    }
}
