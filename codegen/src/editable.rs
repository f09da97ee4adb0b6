//! A sandboxed object as the `object` crate holds it, for front ends that add to what `cranelift-object` has made.

use crate::Error;
use cranelift_codegen::entity::SecondaryMap;
use cranelift_module::{DataId, FuncId, ModuleDeclarations};
use halite_assembler::elf::{self as model, Home};
use object::write::{Object, Relocation, Symbol, SymbolId, SymbolSection};
use object::{Architecture, BinaryFormat, Endianness, RelocationFlags, SectionFlags, SectionKind};
use object::{SymbolFlags, SymbolKind, SymbolScope, elf};

/// The fields of an [`crate::ObjectProduct`].
///
/// Data, symbols and debug sections may be added to the object. Code may not, since nothing would guard it. The offsets
/// in its functions are those of [`crate::FunctionInfo`].
#[non_exhaustive]
pub struct ObjectParts {
    /// The sandboxed object. If there is none, writing this fails and says why.
    pub object: Object<'static>,
    /// The symbol of each function that is declared, and whether it is defined.
    pub functions: SecondaryMap<FuncId, Option<(SymbolId, bool)>>,
    /// The same for each data object.
    pub data_objects: SecondaryMap<DataId, Option<(SymbolId, bool)>>,
}

impl ObjectParts {
    /// The symbol of a function.
    ///
    /// # Panics
    ///
    /// If `id` is from another module. The same goes for [`ObjectParts::data_symbol`].
    pub fn function_symbol(&self, id: FuncId) -> SymbolId {
        self.functions[id].expect("the function is declared").0
    }

    /// The symbol of a data object.
    pub fn data_symbol(&self, id: DataId) -> SymbolId {
        self.data_objects[id].expect("the data object is declared").0
    }

    /// `from` starts with the symbols of the functions, and then those of the data objects.
    pub(crate) fn new(declarations: &ModuleDeclarations, from: model::Object) -> Self {
        let mut object = Object::new(BinaryFormat::Elf, Architecture::X86_64, Endianness::Little);
        let add = |section: &model::Section| (section.kind != elf::SHT_NULL).then(|| add_section(&mut object, section));
        let sections = Vec::from_iter(from.sections.iter().map(add));
        let add = |symbol: &model::Symbol| {
            let section = match symbol.home {
                Home::Section(id) => SymbolSection::Section(sections[id.0 as usize]?),
                Home::Undefined => SymbolSection::Undefined,
                Home::Absolute => SymbolSection::Absolute,
                Home::Common => SymbolSection::Common,
                Home::Removed | Home::Foreign(..) | Home::Alias(..) => return None,
            };
            Some((add_symbol(&mut object, symbol, section), section != SymbolSection::Undefined))
        };
        let symbols = Vec::from_iter(from.symbols.iter().map(add));
        for (section, id) in from.sections.iter().zip(sections).filter_map(|(section, id)| Some((section, id?))) {
            for &model::Relocation { offset, kind, symbol, addend } in &section.relocations {
                let Some((symbol, _)) = symbols[symbol.0 as usize] else { continue };
                let relocation = Relocation { offset, symbol, addend, flags: RelocationFlags::Elf { r_type: kind } };
                object.add_relocation(id, relocation).expect("ELF takes any relocation with an addend");
            }
        }
        let (mut functions, mut data_objects, mut symbols) =
            (SecondaryMap::new(), SecondaryMap::new(), symbols.into_iter());
        declarations.get_functions().zip(&mut symbols).for_each(|((id, _), symbol)| functions[id] = symbol);
        declarations.get_data_objects().zip(symbols).for_each(|((id, _), symbol)| data_objects[id] = symbol);
        Self { object, functions, data_objects }
    }

    /// Parts whose object cannot be written. The writer refuses a defined symbol of no kind, and quotes its name.
    pub(crate) fn unwritable(declarations: &ModuleDeclarations, error: &Error) -> Self {
        let count = declarations.get_functions().count() + declarations.get_data_objects().count();
        let symbols = vec![model::Symbol::named(b""); count];
        let mut parts = Self::new(declarations, model::Object { symbols, ..model::Object::default() });
        parts.object.add_symbol(Symbol {
            name: error.to_string().replace('\0', "").into(),
            value: 0,
            size: 0,
            kind: SymbolKind::Unknown,
            scope: SymbolScope::Compilation,
            weak: false,
            section: SymbolSection::Absolute,
            flags: SymbolFlags::None,
        });
        parts
    }
}

fn add_section(object: &mut Object<'static>, section: &model::Section) -> object::write::SectionId {
    let kind = match section.kind {
        elf::SHT_NOBITS if section.has(elf::SHF_TLS) => SectionKind::UninitializedTls,
        elf::SHT_NOBITS => SectionKind::UninitializedData,
        elf::SHT_PROGBITS if section.is_code() => SectionKind::Text,
        elf::SHT_PROGBITS => SectionKind::Data,
        other => SectionKind::Elf(other),
    };
    let id = object.add_section(Vec::new(), section.name.to_vec(), kind);
    let new = object.section_mut(id);
    new.flags = SectionFlags::Elf { sh_flags: section.flags };
    match new.is_bss() {
        true => _ = new.append_bss(section.size(), section.align.max(1)),
        false => new.set_data(section.data.to_vec(), section.align.max(1)),
    }
    id
}

fn add_symbol(object: &mut Object<'static>, symbol: &model::Symbol, section: SymbolSection) -> SymbolId {
    if let (elf::STT_SECTION, Some(section)) = (symbol.kind, section.id()) {
        return object.section_symbol(section);
    }
    let kind = match symbol.kind {
        elf::STT_FUNC => SymbolKind::Text,
        elf::STT_OBJECT => SymbolKind::Data,
        elf::STT_TLS => SymbolKind::Tls,
        _ if section == SymbolSection::Undefined => SymbolKind::Unknown,
        _ => SymbolKind::Label,
    };
    // An undefined symbol cannot be local. Nothing uses such a one.
    let scope = match (symbol.is_local() && section != SymbolSection::Undefined, symbol.other) {
        (true, _) => SymbolScope::Compilation,
        (false, elf::STV_HIDDEN) => SymbolScope::Linkage,
        (false, _) => SymbolScope::Dynamic,
    };
    let (name, weak, flags) = (symbol.name.to_vec(), symbol.binding == elf::STB_WEAK, SymbolFlags::None);
    object.add_symbol(Symbol { name, value: symbol.value, size: symbol.size, kind, scope, weak, section, flags })
}
