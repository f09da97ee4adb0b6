//! Cranelift's relocations, in ELF's terms.

use cranelift_codegen::binemit::Reloc;
use cranelift_codegen::ir::{KnownSymbol, LibCall};
use cranelift_module::{DataId, FuncId, ModuleDeclarations, ModuleReloc, ModuleRelocTarget};
use object::elf;

/// Something that has a symbol.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Entity {
    Function(FuncId),
    Data(DataId),
    LibCall(LibCall),
    /// An offset in a function's code, as Cranelift compiled it.
    Place(FuncId, u32),
    GlobalOffsetTable,
}

impl Entity {
    /// What `target` names, if that is declared.
    pub fn of(target: &ModuleRelocTarget, declared: Declared) -> Option<Self> {
        Some(match *target {
            ModuleRelocTarget::User { namespace: 0, index } if index < declared.functions => {
                Self::Function(FuncId::from_u32(index))
            }
            ModuleRelocTarget::User { namespace: 1, index } if index < declared.data => {
                Self::Data(DataId::from_u32(index))
            }
            ModuleRelocTarget::FunctionOffset(id, offset) if id.as_u32() < declared.functions => {
                Self::Place(id, offset)
            }
            ModuleRelocTarget::LibCall(libcall) => Self::LibCall(libcall),
            ModuleRelocTarget::KnownSymbol(KnownSymbol::ElfGlobalOffsetTable) => Self::GlobalOffsetTable,
            _ => return None,
        })
    }
}

/// A field of a function or data object that the linker fills in.
#[derive(Clone, Copy, Debug)]
pub struct Relocation {
    pub offset: u32,
    /// One of `R_X86_64_*`.
    pub kind: u32,
    pub referent: Entity,
    pub addend: i64,
}

impl Relocation {
    /// Checks and converts a relocation of `size` bytes of contents. The error says what is wrong with their owner.
    pub fn new(reloc: &ModuleReloc, size: usize, declared: Declared) -> Result<Self, String> {
        let (kind, width) = match reloc.kind {
            Reloc::Abs8 => (elf::R_X86_64_64, 8),
            Reloc::Abs4 => (elf::R_X86_64_32, 4),
            Reloc::X86PCRel4 | Reloc::X86CallPCRel4 => (elf::R_X86_64_PC32, 4),
            Reloc::X86CallPLTRel4 => (elf::R_X86_64_PLT32, 4),
            Reloc::X86GOTPCRel4 => (elf::R_X86_64_GOTPCREL, 4),
            Reloc::ElfX86_64TlsGd => (elf::R_X86_64_TLSGD, 4),
            other => return Err(format!("has the relocation {other}; compile it with `Module::isa`")),
        };
        if reloc.offset as usize + width > size {
            return Err(format!("has a relocation at offset {}, past its end", reloc.offset));
        }
        let undeclared = || format!("refers to {}, which is not declared in this module", reloc.name);
        let referent = Entity::of(&reloc.name, declared).ok_or_else(undeclared)?;
        Ok(Self { offset: reloc.offset, kind, referent, addend: reloc.addend })
    }
}

/// How many functions and data objects a module has declared.
#[derive(Clone, Copy)]
pub struct Declared {
    pub functions: u32,
    pub data: u32,
}

impl Declared {
    pub fn of(declarations: &ModuleDeclarations) -> Self {
        // Both iterators know their length, though their opaque types do not say so.
        let (functions, data) = (declarations.get_functions(), declarations.get_data_objects());
        Self { functions: functions.size_hint().0 as u32, data: data.size_hint().0 as u32 }
    }
}
