//! Lets a call to an indirect function skip its stub, and the indirect jump there.
//!
//! The rewriter leaves a gap before each function that a resolver is likely to choose. A check at the end of that
//! gap falls into the function if the resolver did choose it, and goes to the stub otherwise. Direct branches go to the
//! check, so a wrong guess costs only time. The function's address, as a pointer, stays that of its stub.

use crate::plan::needs::Needs;
use crate::resolve::Program;
use crate::resolve::objects::SectionId;
use crate::resolve::symbols::Place;
use halite_assembler::GAP;
use halite_verifier::layout::BUNDLE_SIZE;
use object::elf;
use rustc_hash::{FxHashMap, FxHashSet};
use std::cmp::Reverse;

/// The size of a check.
pub const CHECK_SIZE: usize = 16;

#[derive(Default)]
pub struct Shortcuts<'data> {
    /// For each of [`Needs::ifuncs`], the version whose check its callers go to.
    pub versions: Vec<Option<Place<'data>>>,
    /// For each section, the offsets of the versions that get a check, each with the number of its indirect function.
    pub checks: FxHashMap<SectionId, Vec<(u64, usize)>>,
}

impl<'data> Shortcuts<'data> {
    pub fn find(program: &Program<'data>, needs: &Needs<'data>) -> Self {
        let mut this = Self { versions: vec![None; needs.ifuncs.len()], ..Self::default() };
        // A gap holds one check. Of `memcpy` and `memmove`, which share their versions, the more used gets it.
        let mut ifuncs: Vec<_> = needs.ifuncs.iter().enumerate().collect();
        ifuncs.sort_by_key(|(_, (_, resolver))| Reverse(resolver.uses));
        let mut taken = FxHashSet::default();
        for (number, (&place, resolver)) in ifuncs {
            let likely = choices(program, place, resolver.size).find(|&(id, offset)| has_room(program, id, offset));
            if let Some((id, offset)) = likely.filter(|&version| taken.insert(version)) {
                this.checks.entry(id).or_default().push((offset, number));
                this.versions[number] = Some(Place::Section { id, offset });
            }
        }
        this
    }
}

/// The places in the code whose addresses a resolver of this `size` takes.
fn choices(program: &Program, resolver: Place, size: u64) -> impl Iterator<Item = (SectionId, u64)> {
    let code = if let Place::Section { id, offset } = resolver { Some((id, offset)) } else { None };
    code.into_iter().flat_map(move |(section, start)| {
        let all = &program.section(section).relocations;
        let rest = &all[all.partition_point(|relocation| relocation.offset < start)..];
        let own = rest.iter().take_while(move |relocation| relocation.offset.wrapping_sub(start) < size);
        own.filter_map(move |relocation| {
            let meaning = program.meaning(section, relocation);
            let Place::Section { id, offset } = meaning.place else { return None };
            let is_address = matches!(relocation.kind, elf::R_X86_64_32 | elf::R_X86_64_32S);
            (is_address && meaning.kind != elf::STT_GNU_IFUNC && program.section(id).has(elf::SHF_EXECINSTR))
                .then_some((id, offset.wrapping_add_signed(relocation.addend)))
        })
    })
}

/// Whether `offset` starts a bundle, and the one before is a gap.
fn has_room(program: &Program, id: SectionId, offset: u64) -> bool {
    let before = program.section(id).data.get(..offset as usize);
    offset.is_multiple_of(BUNDLE_SIZE.into()) && before.is_some_and(|before| before.ends_with(GAP))
}

/// `cmpl $version,slot(%rip); jne stub`, to go just before `version`.
pub fn check(version: u64, slot: u64, stub: u64) -> [u8; CHECK_SIZE] {
    const JUMP_SIZE: u64 = 6;
    let mut code = [0x81, 0x3d, 0, 0, 0, 0, 0, 0, 0, 0, 0x0f, 0x85, 0, 0, 0, 0];
    for (at, value) in [(2, slot.wrapping_sub(version - JUMP_SIZE)), (6, version), (12, stub.wrapping_sub(version))] {
        code[at..][..4].copy_from_slice(&(value as u32).to_le_bytes());
    }
    code
}
