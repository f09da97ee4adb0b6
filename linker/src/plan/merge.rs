//! Stores each distinct string or constant of the mergeable sections once.

use crate::resolve::Program;
use crate::resolve::names::output_name;
use crate::resolve::objects::{HasRole, Section, SectionId, all_sections};
use crate::rewrite::Live;
use halite_rewriter::parallel;
use indexmap::IndexMap;
use object::elf;
use rustc_hash::{FxBuildHasher, FxHashMap};

/// The distinct pieces of the sections that share an output section and an alignment.
pub struct Pool {
    /// One of those sections.
    pub example: SectionId,
    pub bytes: Vec<u8>,
    pub alignment: u64,
}

/// Where the pieces of one section went.
pub struct Pieces {
    pub pool: usize,
    /// Each piece's offset in the section and in the pool, in order. The first is at offset 0.
    offsets: Vec<(u32, u32)>,
}

impl Pieces {
    /// The pool offset of a section offset, which may lie inside a piece or past the last.
    pub fn translate(&self, offset: u64) -> u64 {
        let following = self.offsets.partition_point(|&(start, _)| i64::from(start) <= offset as i64);
        let (start, moved) = self.offsets[following.saturating_sub(1)];
        offset.wrapping_sub(start.into()).wrapping_add(moved.into())
    }
}

#[derive(Default)]
pub struct Merged {
    pub pools: Vec<Pool>,
    pub pieces: FxHashMap<SectionId, Pieces>,
}

impl Merged {
    pub fn new(program: &Program, live: &Live) -> Self {
        let mut groups: IndexMap<_, Vec<SectionId>, FxBuildHasher> = IndexMap::default();
        for (id, section) in all_sections(program.objects) {
            if live[id] && is_mergeable(section) {
                groups.entry((output_name(section), section.role(), section.align)).or_default().push(id);
            }
        }
        let mut merged = Self::default();
        if groups.is_empty() {
            return merged;
        }
        let groups: Vec<_> = groups.into_values().collect();
        let size = groups.iter().flatten().map(|&id| program.section(id).data.len()).sum();
        let filled = parallel::map(&groups, size, |members| fill_pool(program, members));
        for (members, (pool, all_offsets)) in groups.into_iter().zip(filled) {
            for (id, offsets) in members.into_iter().zip(all_offsets) {
                merged.pieces.insert(id, Pieces { pool: merged.pools.len(), offsets });
            }
            merged.pools.push(pool);
        }
        merged
    }
}

fn is_mergeable(section: &Section) -> bool {
    section.has(elf::SHF_MERGE)
        && !section.has(elf::SHF_WRITE | elf::SHF_EXECINSTR | elf::SHF_TLS)
        && section.relocations.is_empty()
        && !section.data.is_empty()
        && section.size().is_multiple_of(section.entry_size)
}

fn fill_pool(program: &Program, members: &[SectionId]) -> (Pool, Vec<Vec<(u32, u32)>>) {
    let alignment = program.section(members[0]).align;
    let mut bytes = Vec::new();
    let mut known = FxHashMap::default();
    let mut all_offsets = Vec::with_capacity(members.len());
    for &id in members {
        let section = program.section(id);
        let mut offsets = Vec::new();
        let mut start = 0;
        while start < section.data.len() {
            let piece = first_piece(section, &section.data[start..]);
            // A piece stays as aligned as it was.
            let alignment = 1 << (start | alignment as usize).trailing_zeros();
            let moved = *known.entry((piece, alignment)).or_insert_with(|| {
                let offset = bytes.len().next_multiple_of(alignment);
                bytes.resize(offset, 0);
                bytes.extend_from_slice(piece);
                offset as u32
            });
            offsets.push((start as u32, moved));
            start += piece.len();
        }
        all_offsets.push(offsets);
    }
    (Pool { example: members[0], bytes, alignment }, all_offsets)
}

fn first_piece<'a>(section: &Section, rest: &'a [u8]) -> &'a [u8] {
    let width = section.entry_size as usize;
    let last_entry = if !section.has(elf::SHF_STRINGS) {
        Some(0)
    } else if width == 1 {
        memchr::memchr(0, rest)
    } else {
        rest.chunks(width).position(|character| character.iter().all(|&byte| byte == 0))
    };
    last_entry.map_or(rest, |last| &rest[..(last + 1) * width])
}
