//! Data objects, and the sections that they go in.

use crate::ObjectModule;
use crate::relocation::{Declared, Entity, Relocation};
use crate::symbols::Symbols;
use cranelift_codegen::binemit::Reloc;
use cranelift_module::{DataDeclaration, DataDescription, Init};
use halite_assembler::elf::{self as file, Home, Object, Section};
use halite_verifier::layout::IMAGE_LIMIT;
use object::elf;
use rustc_hash::FxHashMap;

/// A defined data object.
pub struct Data {
    /// `None` if it is all zeros and takes no room in the file.
    contents: Option<Box<[u8]>>,
    size: u64,
    align: u64,
    custom_section: Option<String>,
    is_retained: bool,
    pub relocations: Vec<Relocation>,
}

impl Data {
    /// Checks and copies a description. The error says what is wrong with it.
    pub fn new(data: &DataDescription, declaration: &DataDeclaration, declared: Declared) -> Result<Self, String> {
        if data.init == Init::Uninitialized {
            return Err("has no contents; call `define` or `define_zeroinit` on its description".to_owned());
        }
        let (size, align) = (data.init.size(), data.align.unwrap_or(1));
        if align.max(size as u64) >= IMAGE_LIMIT.into() || !align.is_power_of_two() {
            return Err("needs a size under 2 GiB, and an alignment that is a power of two under that".to_owned());
        }
        if declaration.tls && data.custom_section.is_some() {
            return Err("is thread-local, so it cannot go in a custom section".to_owned());
        }
        let relocations = data.all_relocs(Reloc::Abs8).map(|reloc| Relocation::new(&reloc, size, declared));
        let mut relocations = relocations.collect::<Result<Vec<_>, _>>()?;
        for relocation in &mut relocations {
            // Code moves, so an offset in a function needs a symbol of its own.
            if let (Entity::Function(id), Ok(offset @ 1..)) = (relocation.referent, u32::try_from(relocation.addend)) {
                (relocation.referent, relocation.addend) = (Entity::Place(id, offset), 0);
            }
        }
        let contents = match &data.init {
            Init::Bytes { contents } => Some(contents.clone()),
            _ if relocations.is_empty() && data.custom_section.is_none() => None,
            _ => Some(vec![0; size].into()),
        };
        let custom_section = data.custom_section.clone();
        Ok(Self { contents, size: size as u64, align, custom_section, is_retained: data.used, relocations })
    }

    /// Treats it as `cranelift-jit` would, which has no sections, aligns what is writable and protects the rest.
    pub fn suit_jit(&mut self, is_writable: bool) {
        self.custom_section = None;
        if self.size == 0 {
            (self.size, self.contents) = (1, None);
        }
        if is_writable {
            self.align = self.align.max(8);
        } else {
            self.contents.get_or_insert_with(|| vec![0; self.size as usize].into());
        }
    }

    /// The name, type and flags of its section.
    fn section_kind(&self, declaration: &DataDeclaration) -> (&str, u32, u32) {
        const WRITABLE: u32 = elf::SHF_ALLOC | elf::SHF_WRITE;
        let (name, kind, flags) = match (declaration.tls, declaration.writable, self.contents.is_some()) {
            (true, _, true) => (".tdata", elf::SHT_PROGBITS, WRITABLE | elf::SHF_TLS),
            (true, _, false) => (".tbss", elf::SHT_NOBITS, WRITABLE | elf::SHF_TLS),
            (false, _, false) => (".bss", elf::SHT_NOBITS, WRITABLE),
            (false, true, true) => (".data", elf::SHT_PROGBITS, WRITABLE),
            (false, false, true) => (".rodata", elf::SHT_PROGBITS, elf::SHF_ALLOC),
        };
        let retain = if self.is_retained { elf::SHF_GNU_RETAIN } else { 0 };
        (self.custom_section.as_deref().unwrap_or(name), kind, flags | retain)
    }
}

/// Adds the module's data to `object`, which has the module's symbols.
pub fn add_data(module: &ObjectModule, symbols: &Symbols, object: &mut Object) {
    let mut shared = FxHashMap::default();
    for (&id, data) in &module.data {
        let key @ (name, kind, flags) = data.section_kind(module.declarations.get_data_decl(id));
        let mut add_section = || object.add_section(Section { kind, ..Section::new(name, flags, 1) });
        let is_alone = module.settings.per_data_object_section;
        let home = if is_alone { add_section() } else { *shared.entry(key).or_insert_with(add_section) };

        let section = &mut object[home];
        section.align = section.align.max(data.align);
        let offset = (section.data.len() as u64 + section.zeroed).next_multiple_of(data.align);
        if let Some(contents) = &data.contents {
            section.data.to_mut().resize(offset as usize, 0);
            section.data.to_mut().extend(contents);
        } else {
            section.zeroed = offset + data.size;
        }
        section.relocations.extend(data.relocations.iter().map(|relocation| file::Relocation {
            offset: offset + u64::from(relocation.offset),
            kind: relocation.kind,
            symbol: symbols.id(relocation.referent),
            addend: relocation.addend,
        }));
        let symbol = &mut object[symbols.id(Entity::Data(id))];
        (symbol.home, symbol.kind) = (Home::Section(home), symbol.kind.max(elf::STT_OBJECT));
        (symbol.value, symbol.size) = (offset, data.size);
    }
}
