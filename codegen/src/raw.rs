//! Sandboxes the functions that came as bytes. Nothing is known of them, so they go through the rewriter.

use crate::function::Function;
use crate::part::{Names, Part};
use crate::relocation::Entity;
use crate::symbols::Symbols;
use crate::{FunctionInfo, Result};
use cranelift_module::FuncId;
use halite_assembler::elf::{Home, Object, Relocation, Section};
use object::elf;

/// Sandboxes those of `functions` that came as bytes. They stay in one object, where the rewriter sees what each
/// expects of the others.
pub fn sandbox<'m>(symbols: &Symbols<'m>, functions: &'m [(FuncId, Function)]) -> Result<Part<'m>> {
    let raw = || functions.iter().filter(|(_, function)| function.facts.is_none());
    let (mut object, mut names) = (Object::default(), Names::new(symbols));
    // The rewriter aligns the places that data points at.
    let pointers = object.add_section(Section::new(".rodata", elf::SHF_ALLOC, 4));
    for &(id, ref function) in raw() {
        // Each has a section to itself, since the rewriter copies the whole of one that holds data.
        let empty = Section::new(".text", elf::SHF_ALLOC | elf::SHF_EXECINSTR, function.align);
        let relocations = function.relocations.iter().map(|relocation| Relocation {
            offset: relocation.offset.into(),
            kind: relocation.kind,
            symbol: names.symbol(&mut object, relocation.target),
            addend: relocation.addend,
        });
        let relocations = relocations.collect();
        let home = Home::Section(object.add_section(Section { data: function.bytes[..].into(), relocations, ..empty }));
        let symbol = names.symbol(&mut object, Entity::Function(id));
        (object[symbol].home, object[symbol].size) = (home, function.bytes.len() as u64);

        for &place in symbols.places_in(id) {
            let symbol = names.symbol(&mut object, Entity::Place(id, place));
            (object[symbol].home, object[symbol].value, object[symbol].binding) = (home, place.into(), elf::STB_LOCAL);
            let offset = object[pointers].data.len() as u64;
            object[pointers].relocations.push(Relocation { offset, kind: elf::R_X86_64_32, symbol, addend: 0 });
            object[pointers].data.to_mut().extend([0; 4]);
        }
    }

    let mut object = halite_rewriter::rewrite(object, &Default::default())?.object;
    object[pointers] = Section::default();
    let infos = raw().map(|&(id, _)| {
        let symbol = names.symbol(&mut object, Entity::Function(id));
        (id, FunctionInfo { size: object[symbol].size as u32, ..FunctionInfo::default() })
    });
    Ok(Part { infos: infos.collect(), object, symbols: names.into_ids() })
}
