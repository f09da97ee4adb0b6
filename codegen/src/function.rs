//! One function as ordinary machine code, ready to be sandboxed.

use crate::frames::{self, Rule};
use crate::prepare::{prepare, why_not_nacl};
use crate::relocation::{Declared, Entity, Relocation};
use crate::{Error, FunctionInfo, Result};
use cranelift_codegen::ir::{self, ExternalName};
use cranelift_codegen::isa::{CallConv, TargetIsa};
use cranelift_codegen::{Context, FinalizedRelocTarget};
use cranelift_control::ControlPlane;
use cranelift_module::{FuncId, ModuleDeclarations, ModuleError, ModuleReloc};
use halite_assembler::Target;
use halite_verifier::layout::PAGE_SIZE;

/// A function's bytes and metadata, at the offsets that Cranelift gave them.
pub struct Function {
    /// Its code, which is `info.size` bytes long, and then its constants.
    pub bytes: Vec<u8>,
    pub align: u64,
    /// In order.
    pub relocations: Vec<Relocation>,
    pub info: FunctionInfo,
    /// `None` if it came as bytes.
    pub facts: Option<Facts>,
}

/// What is known of a function that was compiled here.
pub struct Facts {
    /// If it has jump tables: offsets in order, among them the end of every block.
    pub block_ends: Vec<u32>,
    /// The functions that it passes vector registers to in the System V convention, in order.
    vector_callees: Vec<FuncId>,
    pub preserves_all: bool,
    /// Empty if no unwind data is wanted.
    pub unwind: Vec<Rule>,
}

/// What compiling a function reads of its module.
#[derive(Clone, Copy)]
pub struct Compiler<'a> {
    pub isa: &'a dyn TargetIsa,
    pub target: Target,
    pub declarations: &'a ModuleDeclarations,
    pub wants_unwind_info: bool,
}

impl Compiler<'_> {
    pub fn compile(self, id: FuncId, context: &mut Context, control: &mut ControlPlane) -> Result<Function> {
        if self.target == Target::Nacl64
            && let Some(problem) = why_not_nacl(&context.func)
        {
            return Err(self.error(id, format!("{problem}; use the default target")));
        }
        prepare(&mut context.func);
        context.compile(self.isa, control).map_err(ModuleError::from)?;
        let (source, buffer) = (&context.func, &context.compiled_code().expect("it has just been compiled").buffer);

        let relocs = buffer.relocs().iter().map(|reloc| match &reloc.target {
            FinalizedRelocTarget::ExternalName(ExternalName::TestCase(name)) => {
                Err(self.error(id, format!("refers to {name}, which is not declared in this module")))
            }
            _ => Ok(ModuleReloc::from_mach_reloc(reloc, source, id)),
        });
        let relocs = relocs.collect::<Result<Vec<_>>>()?;
        // The buffer does not say where its data is, but its source ranges do. They cover all the code, with or without
        // a location, and each block ends one.
        let ranges = buffer.get_srclocs_sorted();
        let has_tables = !source.dfg.jump_tables.is_empty();
        let facts = Facts {
            block_ends: if has_tables { ranges.iter().map(|range| range.end).collect() } else { Vec::new() },
            vector_callees: vector_callees(source),
            preserves_all: source.signature.call_conv == CallConv::PreserveAll,
            unwind: if self.wants_unwind_info { frames::rules(&buffer.unwind_info, self.isa) } else { Vec::new() },
        };
        Ok(Function {
            info: FunctionInfo::of(buffer, ranges.last().map_or(0, |range| range.end)),
            facts: Some(facts),
            ..self.adopt(id, buffer.alignment.into(), buffer.data(), &relocs)?
        })
    }

    /// Takes machine code that is compiled already.
    pub fn adopt(self, id: FuncId, align: u64, bytes: &[u8], relocs: &[ModuleReloc]) -> Result<Function> {
        if !align.max(1).is_power_of_two() || align > PAGE_SIZE.into() {
            return Err(self.error(id, format!("asks for alignment {align}; use a power of two up to {PAGE_SIZE}")));
        }
        if bytes.is_empty() {
            return Err(self.error(id, "has no code, so a call would run into the next function; give it a return"));
        }
        let declared = Declared::of(self.declarations);
        let relocations = relocs.iter().map(|reloc| Relocation::new(reloc, bytes.len(), declared));
        let mut relocations = relocations.collect::<Result<Vec<_>, _>>().map_err(|problem| self.error(id, problem))?;
        relocations.sort_by_key(|relocation| relocation.offset);
        let info = FunctionInfo { size: bytes.len() as u32, ..FunctionInfo::default() };
        Ok(Function { bytes: bytes.to_vec(), align: align.max(1), relocations, info, facts: None })
    }

    pub fn error(self, id: FuncId, problem: impl ToString) -> Error {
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

impl Facts {
    pub fn passes_vectors_to(&self, target: Entity) -> bool {
        matches!(target, Entity::Function(id) if self.vector_callees.binary_search(&id).is_ok())
    }
}
