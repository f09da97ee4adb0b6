//! The `cranelift_module::Module` that collects functions and data.

use crate::data::Data;
use crate::function::{Compiler, Function};
use crate::relocation::Declared;
use crate::{Error, Result, target};
use cranelift_codegen::isa::{OwnedTargetIsa, TargetIsa};
use cranelift_codegen::{Context, ir};
use cranelift_control::ControlPlane;
use cranelift_module::{DataDescription, DataId, FuncId, FuncOrDataId, Linkage, Module, ModuleDeclarations};
use cranelift_module::{ModuleError, ModuleReloc, ModuleResult, default_libcall_names};
use halite_linker::{Target, printable};
use rayon::prelude::*;
use std::collections::BTreeMap;
use std::path::Path;
use target_lexicon::Triple;

/// The settings of an [`ObjectModule`].
pub struct ObjectBuilder {
    pub(crate) isa: OwnedTargetIsa,
    pub(crate) target: Target,
    pub(crate) name: Vec<u8>,
    pub(crate) libcall_names: Box<dyn Fn(ir::LibCall) -> String + Send + Sync>,
    pub(crate) per_function_section: bool,
    pub(crate) per_data_object_section: bool,
    pub(crate) source_file: Option<String>,
    unwind_info: bool,
}

// `ModuleError` is large, but it is what `cranelift-object` returns.
#[allow(clippy::result_large_err)]
impl ObjectBuilder {
    /// Settings for an object called `name`, whose libcalls go to the functions that `libcall_names` gives.
    ///
    /// The triple of `isa` must be x86-64 with ELF, for Linux or for no system. [`Module::isa`] returns `isa` with the
    /// few settings that a sandbox fixes.
    pub fn new(
        isa: OwnedTargetIsa,
        name: impl Into<Vec<u8>>,
        libcall_names: Box<dyn Fn(ir::LibCall) -> String + Send + Sync>,
    ) -> ModuleResult<Self> {
        Ok(Self::for_confined(target::confine(isa, Target::X86_64)?, name.into(), libcall_names))
    }

    pub(crate) fn for_confined(
        isa: OwnedTargetIsa,
        name: Vec<u8>,
        libcall_names: Box<dyn Fn(ir::LibCall) -> String + Send + Sync>,
    ) -> Self {
        Self {
            isa,
            target: Target::X86_64,
            name,
            libcall_names,
            per_function_section: false,
            per_data_object_section: false,
            source_file: None,
            unwind_info: true,
        }
    }

    /// Settings that optimise for speed, for any processor that can hold a sandbox for `triple`.
    pub fn for_triple(triple: Triple, name: impl Into<Vec<u8>>) -> ModuleResult<Self> {
        let isa = target::finish(&target::baseline(triple)?, target::default_settings())?;
        Self::new(isa, name, default_libcall_names())
    }

    /// Settings that optimise for speed on this processor.
    pub fn for_host(name: impl Into<Vec<u8>>) -> ModuleResult<Self> {
        Self::new(target::finish(&target::host(), target::default_settings())?, name, default_libcall_names())
    }

    /// Chooses the target. For `nacl64`, Cranelift's pinned register holds the base, so the IR cannot use it,
    /// there is no thread-local data, and AVX, FMA and BMI are switched off. `nacl32` is an error, since Cranelift
    /// makes no 32-bit x86 code.
    pub fn target(&mut self, target: Target) -> ModuleResult<&mut Self> {
        (self.isa, self.target) = (target::confine(self.isa.clone(), target)?, target);
        Ok(self)
    }

    /// Gives each function its own section, which the linker can drop alone.
    pub fn per_function_section(&mut self, per_function_section: bool) -> &mut Self {
        self.per_function_section = per_function_section;
        self
    }

    /// Gives each data object its own section, which the linker can drop alone.
    pub fn per_data_object_section(&mut self, per_data_object_section: bool) -> &mut Self {
        self.per_data_object_section = per_data_object_section;
        self
    }

    /// Says that source locations are line numbers in this file, and writes them as DWARF for backtraces and debuggers.
    pub fn source_file(&mut self, path: impl AsRef<Path>) -> &mut Self {
        self.source_file =
            Some(printable(path.as_ref().as_os_str().as_encoded_bytes())).filter(|name| !name.is_empty());
        self
    }

    /// Whether to write `.eh_frame`, which exceptions and debuggers use. The default is to write it.
    pub fn unwind_info(&mut self, unwind_info: bool) -> &mut Self {
        self.unwind_info = unwind_info;
        self
    }
}

/// A [`Module`] whose code is sandboxed. End it with [`ObjectModule::finish`] or [`ObjectModule::load`].
pub struct ObjectModule {
    pub(crate) settings: ObjectBuilder,
    pub(crate) declarations: ModuleDeclarations,
    /// In the order of their definition. A JIT takes them and the data away as it finalises them.
    pub(crate) functions: Vec<(FuncId, Function)>,
    pub(crate) data: BTreeMap<DataId, Data>,
    /// By function id. The rest are not defined.
    is_defined: Vec<bool>,
}

#[allow(clippy::result_large_err)]
impl ObjectModule {
    /// An empty module.
    pub fn new(builder: ObjectBuilder) -> Self {
        Self {
            settings: builder,
            declarations: ModuleDeclarations::default(),
            functions: Vec::new(),
            data: BTreeMap::new(),
            is_defined: Vec::new(),
        }
    }

    /// Compiles and defines functions on all cores. The result is that of defining them one by one.
    ///
    /// An error comes with the first function that has one. The functions before it are defined.
    pub fn define_functions(&mut self, functions: Vec<(FuncId, ir::Function)>) -> Result<(), (FuncId, ModuleError)> {
        self.define_all(functions, |compiler, id, context| compiler.compile(id, context, &mut ControlPlane::default()))
            .map_err(|(id, error)| (id, error.into()))
    }

    pub(crate) fn define_all(
        &mut self,
        functions: Vec<(FuncId, ir::Function)>,
        compile: impl Fn(Compiler, FuncId, &mut Context) -> Result<Function> + Sync,
    ) -> Result<(), (FuncId, Error)> {
        let compiler = self.compiler();
        let compiled = functions.into_par_iter().map_init(Context::new, |context, (id, function)| {
            context.clear();
            context.func = function;
            (id, self.check_definable(id).and_then(|()| compile(compiler, id, context)))
        });
        for (id, function) in compiled.collect::<Vec<_>>() {
            self.check_definable(id)
                .and(function)
                .map(|function| self.add(id, function))
                .map_err(|error| (id, error))?;
        }
        Ok(())
    }

    pub(crate) fn compiler(&self) -> Compiler<'_> {
        let ObjectBuilder { target, unwind_info, .. } = self.settings;
        Compiler { isa: self.isa(), target, declarations: &self.declarations, wants_unwind_info: unwind_info }
    }

    pub(crate) fn is_defined(&self, id: FuncId) -> bool {
        self.is_defined.get(id.as_u32() as usize) == Some(&true)
    }

    fn check_definable(&self, id: FuncId) -> Result<()> {
        if id.as_u32() >= Declared::of(&self.declarations).functions {
            return Err(ModuleError::Undeclared(id.to_string()).into());
        }
        let declaration = self.declarations.get_function_decl(id);
        check_definable(declaration.linkage, self.is_defined(id), || declaration.linkage_name(id).into_owned())
    }

    pub(crate) fn add(&mut self, id: FuncId, function: Function) {
        let index = id.as_u32() as usize;
        self.is_defined.resize(self.is_defined.len().max(index + 1), false);
        self.is_defined[index] = true;
        self.functions.push((id, function));
    }

    /// Lets a function be defined again, once it is no longer among [`ObjectModule::functions`].
    pub(crate) fn forget(&mut self, id: FuncId) {
        self.is_defined[id.as_u32() as usize] = false;
    }

    /// Drops every definition.
    pub(crate) fn forget_all(&mut self) {
        (self.functions, self.data, self.is_defined) = Default::default();
    }
}

fn check_definable(linkage: Linkage, is_defined: bool, name: impl FnOnce() -> String) -> Result<()> {
    match (linkage.is_definable(), is_defined) {
        (false, _) => Err(ModuleError::InvalidImportDefinition(name()).into()),
        (true, true) => Err(ModuleError::DuplicateDefinition(name()).into()),
        (true, false) => Ok(()),
    }
}

fn check_name(name: &str) -> Result<()> {
    if name.is_empty() || name.contains('\0') {
        return Err(Error::definition(name, "is empty or holds a zero byte, so ELF cannot name it; rename it"));
    }
    Ok(())
}

impl Module for ObjectModule {
    fn isa(&self) -> &dyn TargetIsa {
        &*self.settings.isa
    }

    fn declarations(&self) -> &ModuleDeclarations {
        &self.declarations
    }

    fn declare_function(&mut self, name: &str, linkage: Linkage, signature: &ir::Signature) -> ModuleResult<FuncId> {
        check_name(name)?;
        Ok(self.declarations.declare_function(name, linkage, signature)?.0)
    }

    fn declare_anonymous_function(&mut self, signature: &ir::Signature) -> ModuleResult<FuncId> {
        self.declarations.declare_anonymous_function(signature)
    }

    fn declare_data(&mut self, name: &str, linkage: Linkage, writable: bool, tls: bool) -> ModuleResult<DataId> {
        check_name(name)?;
        if let Some(FuncOrDataId::Data(id)) = self.get_name(name)
            && self.declarations.get_data_decl(id).tls != tls
        {
            return Err(Error::definition(name, "is declared both with and without `tls`; choose one").into());
        }
        Ok(self.declarations.declare_data(name, linkage, writable, tls)?.0)
    }

    fn declare_anonymous_data(&mut self, writable: bool, tls: bool) -> ModuleResult<DataId> {
        self.declarations.declare_anonymous_data(writable, tls)
    }

    fn define_function_with_control_plane(
        &mut self,
        id: FuncId,
        context: &mut Context,
        control: &mut ControlPlane,
    ) -> ModuleResult<()> {
        self.check_definable(id)?;
        let function = self.compiler().compile(id, context, control)?;
        self.add(id, function);
        Ok(())
    }

    fn define_function_bytes(
        &mut self,
        id: FuncId,
        align: u64,
        code: &[u8],
        relocs: &[ModuleReloc],
    ) -> ModuleResult<()> {
        self.check_definable(id)?;
        let function = self.compiler().adopt(id, align, code, relocs)?;
        self.add(id, function);
        Ok(())
    }

    fn define_data(&mut self, id: DataId, description: &DataDescription) -> ModuleResult<()> {
        let declared = Declared::of(&self.declarations);
        if id.as_u32() >= declared.data {
            return Err(ModuleError::Undeclared(id.to_string()));
        }
        let declaration = self.declarations.get_data_decl(id);
        let name = declaration.linkage_name(id);
        check_definable(declaration.linkage, self.data.contains_key(&id), || name.to_string())?;
        let data =
            Data::new(description, declaration, declared).map_err(|problem| Error::definition(&name, problem))?;
        self.data.insert(id, data);
        Ok(())
    }
}
