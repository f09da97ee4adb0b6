//! One function as ordinary machine code, ready to be sandboxed.

use crate::prepare::prepare;
use crate::relocation::{Declared, Entity, Relocation};
use crate::separate::{Pool, separate};
use crate::{Error, FunctionInfo, Result};
use cranelift_codegen::ir::{self, ExternalName};
use cranelift_codegen::isa::unwind::{UnwindInfo, systemv};
use cranelift_codegen::isa::{CallConv, TargetIsa};
use cranelift_codegen::{Context, FinalizedRelocTarget};
use cranelift_control::ControlPlane;
use cranelift_module::{FuncId, ModuleDeclarations, ModuleError, ModuleReloc};
use halite_verifier::layout::{BUNDLE_SIZE, PAGE_SIZE};

/// A function's code and metadata, at the offsets that Cranelift gave them.
#[derive(Default)]
pub struct Function {
    pub code: Vec<u8>,
    pub align: u64,
    pub relocations: Vec<Relocation>,
    pub pool: Pool,
    pub unwind: Option<systemv::UnwindInfo>,
    pub info: FunctionInfo,
    /// The functions that it passes vector registers to in the System V convention, in order. Any may be variadic.
    pub vector_callees: Vec<FuncId>,
    /// Whether it came as bytes, so that it may still hold data.
    pub is_raw: bool,
}

/// What compiling a function reads of its module.
#[derive(Clone, Copy)]
pub struct Compiler<'a> {
    pub isa: &'a dyn TargetIsa,
    pub declarations: &'a ModuleDeclarations,
    pub wants_unwind_info: bool,
}

impl Compiler<'_> {
    pub fn compile(self, id: FuncId, context: &mut Context, control: &mut ControlPlane) -> Result<Function> {
        prepare(&mut context.func);
        context.compile(self.isa, control).map_err(ModuleError::from)?;
        let compiled = context.compiled_code().expect("it has just been compiled");
        let (code, pool) = separate(&compiled.buffer)
            .ok_or_else(|| self.error(id, "was compiled to code that Halite does not understand; please report it"))?;

        let relocs = compiled.buffer.relocs().iter().map(|reloc| match &reloc.target {
            FinalizedRelocTarget::ExternalName(ExternalName::TestCase(name)) => {
                Err(self.error(id, format!("refers to {name}, which is not declared in this module")))
            }
            _ => Ok(ModuleReloc::from_mach_reloc(reloc, &context.func, id)),
        });
        let relocs = relocs.collect::<Result<Vec<_>>>()?;
        let unwind = match self.wants_unwind_info {
            true => compiled.create_unwind_info(self.isa).map_err(ModuleError::from)?,
            false => None,
        };
        Ok(Function {
            pool,
            unwind: if let Some(UnwindInfo::SystemV(info)) = unwind { Some(info) } else { None },
            info: FunctionInfo::of(&compiled.buffer, code.len() as u32),
            vector_callees: vector_callees(&context.func),
            is_raw: false,
            ..self.adopt(id, compiled.buffer.alignment.into(), code, &relocs)?
        })
    }

    /// Takes machine code that is compiled already.
    pub fn adopt(self, id: FuncId, align: u64, code: Vec<u8>, relocs: &[ModuleReloc]) -> Result<Function> {
        if !align.max(1).is_power_of_two() || align > PAGE_SIZE.into() {
            return Err(self.error(id, format!("asks for alignment {align}; use a power of two up to {PAGE_SIZE}")));
        }
        let declared = Declared::of(self.declarations);
        let relocations = relocs.iter().map(|reloc| Relocation::new(reloc, code.len(), declared));
        Ok(Function {
            align: align.max(1),
            relocations: relocations.collect::<Result<_, _>>().map_err(|problem| self.error(id, problem))?,
            info: FunctionInfo { size: code.len() as u32, ..FunctionInfo::default() },
            is_raw: true,
            code,
            ..Function::default()
        })
    }

    fn error(self, id: FuncId, problem: impl ToString) -> Error {
        Error::definition(&self.declarations.get_function_decl(id).linkage_name(id), problem)
    }
}

fn vector_callees(function: &ir::Function) -> Vec<FuncId> {
    let callees = function.dfg.ext_funcs.values().filter_map(|callee| {
        let ExternalName::User(name) = callee.name else { return None };
        let signature = &function.dfg.signatures[callee.signature];
        let passes_vectors = matches!(signature.call_conv, CallConv::SystemV | CallConv::Fast)
            && signature.params.iter().any(|param| !param.value_type.is_int());
        passes_vectors.then(|| FuncId::from_u32(function.params.user_named_funcs()[name].index))
    });
    let mut callees: Vec<_> = callees.collect();
    callees.sort_unstable();
    callees
}

impl Function {
    /// Whether it cannot share a section: the assembler aligns code within one only to a bundle, and the rewriter
    /// copies a whole section that holds data.
    pub fn needs_own_section(&self) -> bool {
        self.is_raw || self.align > BUNDLE_SIZE.into()
    }

    /// Whether the relocation is the operand of a direct `call` or `jmp`.
    pub fn is_branch(&self, relocation: &Relocation) -> bool {
        let opcode = (relocation.offset as usize).checked_sub(1).map(|offset| self.code[offset]);
        relocation.kind == object::elf::R_X86_64_PC32 && matches!(opcode, Some(0xe8 | 0xe9))
    }

    pub fn passes_vectors_to(&self, target: Entity) -> bool {
        matches!(target, Entity::Function(id) if self.vector_callees.binary_search(&id).is_ok())
    }
}
