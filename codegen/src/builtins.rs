//! Defines the libcalls that no library will.

use crate::function::Compiler;
use crate::relocation::Entity;
use crate::{ObjectBuilder, ObjectModule, Result, Target, target};
use cranelift_codegen::ir::{LibCall, UserFuncName};
use cranelift_codegen::{Context, isa};
use cranelift_control::ControlPlane;
use cranelift_module::{Linkage, Module, default_libcall_names};

/// Whether the object will be linked with the C library.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Libraries {
    Linked,
    /// It will not, and it will run on this processor.
    None,
}

pub fn define_missing(module: &mut ObjectModule, libraries: Libraries) -> Result<()> {
    let mut missing = Vec::new();
    for relocation in module.relocations() {
        if let Entity::LibCall(libcall) = relocation.referent
            && libcall != LibCall::ElfTlsGetAddr
            && (libraries == Libraries::None || libcall == LibCall::X86Pshufb)
            && !missing.contains(&libcall)
        {
            missing.push(libcall);
        }
    }
    if missing.is_empty() {
        return Ok(());
    }

    let features = match libraries {
        Libraries::Linked => target::baseline(target::default_triple())?,
        Libraries::None => target::host(),
    };
    for libcall in missing {
        let name = (module.settings.libcall_names)(libcall);
        if module.get_name(&name).is_none() {
            define(module, libcall, &name, Linkage::Local, &features)?;
        }
    }
    Ok(())
}

/// A sandboxed object that defines `libcall` for this processor under `name`, if it is built in.
pub fn object(libcall: LibCall, name: &str) -> Result<Option<Vec<u8>>> {
    let mut module = ObjectModule::new(ObjectBuilder::for_host(name)?);
    define(&mut module, libcall, name, Linkage::Export, &target::host())?;
    (!module.functions.is_empty()).then(|| module.finish().emit()).transpose()
}

/// Defines `libcall` under `name`, if it is built in and a processor with these `features` can run it.
fn define(
    module: &mut ObjectModule,
    libcall: LibCall,
    name: &str,
    linkage: Linkage,
    features: &isa::Builder,
) -> Result<()> {
    let sources = cranelift_reader::parse_functions(include_str!("builtins.clif")).expect("the builtins parse");
    let served_by = if libcall == LibCall::Memcpy { LibCall::Memmove } else { libcall };
    let usual_name = UserFuncName::testcase(default_libcall_names()(served_by));
    // Without the instruction, `fma` would be compiled to a call to itself. It is one that nacl64 has.
    let is_fma = matches!(libcall, LibCall::FmaF32 | LibCall::FmaF64);
    let full_isa = target::finish(features, target::default_settings())?;
    let isa = target::confine(full_isa, if is_fma { Target::X86_64 } else { module.settings.target })?;
    if let Some(source) = sources.into_iter().find(|source| source.name == usual_name)
        && (isa.has_native_fma() || !is_fma)
    {
        let id = module.declare_function(name, linkage, &source.signature)?;
        let compiler = Compiler { isa: &*isa, ..module.compiler() };
        let function = compiler.compile(id, &mut Context::for_function(source), &mut ControlPlane::default())?;
        module.add(id, function);
    }
    Ok(())
}
