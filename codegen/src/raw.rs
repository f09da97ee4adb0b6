//! Sandboxes the functions that came as bytes. Nothing is known of them, so they go through the rewriter.

use crate::part::{Names, Part};
use crate::relocation::Entity;
use crate::symbols::Symbols;
use crate::{FunctionInfo, ObjectModule, Result};
use cranelift_codegen::isa::CallConv;
use cranelift_module::FuncId;
use halite_assembler::USE_SECTION;
use halite_assembler::elf::{Home, Relocation, Section};
use object::elf;

/// The rewriter's notes that an object reads through a symbol, and that it keeps `%r11` or the flags across a call to one.
pub const USES_ADDRESS: i64 = 0;
pub const KEEPS_ACROSS: i64 = 1;

/// Sandboxes the functions that came as bytes. They stay in one object, where the rewriter sees what each
/// expects of the others.
pub fn sandbox<'m>(module: &'m ObjectModule, symbols: &Symbols<'m>) -> Result<Part<'m>> {
    refuse_pointer(module, preserve_all_pointer(module))?;
    let raw = || module.functions.iter().filter(|(_, function)| function.facts.is_none());
    let target = module.settings.target;
    let mut names = Names::on_demand(symbols);
    let mut object = names.empty_object(target);
    // The rewriter aligns the places that data points at.
    let pointers = object.add_section(Section::named(".rodata", elf::SHF_ALLOC, 4));
    for &(id, ref function) in raw() {
        // Each has a section to itself, since the rewriter copies the whole of one that holds data.
        let empty = Section::named(".text", elf::SHF_ALLOC | elf::SHF_EXECINSTR, function.align);
        let relocations = function.relocations.iter().map(|relocation| Relocation {
            offset: relocation.offset.into(),
            kind: relocation.kind,
            symbol: names.symbol(&mut object, relocation.referent),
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

    // A JIT may add their callers later.
    let preserve = (raw().map(|&(id, _)| (id, module.declarations.get_function_decl(id))))
        .filter(|(_, declaration)| declaration.signature.call_conv == CallConv::PreserveAll)
        .map(|(id, declaration)| declaration.linkage_name(id).as_bytes().to_vec());
    let options = halite_rewriter::Options { target, preserve: preserve.collect(), ..Default::default() };
    let mut object = halite_rewriter::rewrite(object, &options)?.object;
    object[pointers] = Section::default();
    // The declarations give the conventions. The rewriter's notes on those would be taken for the compiled functions' too.
    for notes in object.sections.iter_mut().filter(|section| *section.name == *USE_SECTION.as_bytes()) {
        notes.relocations.retain(|note| note.addend == USES_ADDRESS);
    }
    let infos = raw().map(|&(id, _)| {
        let symbol = names.symbol(&mut object, Entity::Function(id));
        (id, FunctionInfo { size: object[symbol].size as u32, ..FunctionInfo::default() })
    });
    Ok(Part { infos: infos.collect(), object, symbols: names.into_ids() })
}

impl ObjectModule {
    /// Whether any of its functions came as bytes.
    pub(crate) fn has_bytes(&self) -> bool {
        self.functions.iter().any(|(_, function)| function.facts.is_none())
    }
}

/// A `preserve_all` function whose address the definitions of `module` take.
pub fn preserve_all_pointer(module: &ObjectModule) -> Option<FuncId> {
    let in_code = module.functions.iter().flat_map(|(_, function)| {
        let is_branch = |offset: u32| matches!(function.bytes[..offset as usize].last(), Some(0xe8 | 0xe9));
        function.relocations.iter().filter(move |relocation| !is_branch(relocation.offset))
    });
    let preserves_all = |id| module.declarations.get_function_decl(id).signature.call_conv == CallConv::PreserveAll;
    in_code.chain(module.data.values().flat_map(|data| &data.relocations)).find_map(|it| match it.referent {
        Entity::Function(id) if preserves_all(id) => Some(id),
        _ => None,
    })
}

/// An indirect call overwrites a register that code from elsewhere may expect such a `function` to keep.
pub fn refuse_pointer(module: &ObjectModule, function: Option<FuncId>) -> Result<()> {
    let problem = "is `preserve_all` and has its address taken, which code from `define_function_bytes` cannot \
                   call safely; use `define_function` throughout";
    function.map_or(Ok(()), |id| Err(module.compiler().error(id, problem)))
}
