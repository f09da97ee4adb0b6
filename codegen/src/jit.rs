//! From a module to verified code, all in memory.

use crate::builtins::{self, Libraries};
use crate::info::Infos;
use crate::{FunctionInfo, ObjectModule, Result};
use cranelift_codegen::isa::CallConv;
use cranelift_module::{FuncId, ModuleDeclarations};
use halite_linker::{Collect, Input, Options};
use halite_runtime::{Func, Module, Params, Results};

/// A module that has been sandboxed, linked and verified. Run it in a [`halite_runtime::Instance`].
pub struct Jit {
    module: Module,
    declarations: ModuleDeclarations,
    infos: Infos,
}

impl ObjectModule {
    /// Sandboxes, links and verifies the module, with no file and no other program.
    ///
    /// The host can call every defined function, and defines the imported ones with
    /// [`halite_runtime::Config::import`]. There is no C library; Cranelift's libcalls are built in.
    pub fn load(self) -> Result<Jit> {
        self.load_with(Libraries::None)
    }

    /// Like [`ObjectModule::load`], but imports come from the system's static C library where it has them.
    /// The guest can then call `malloc` or `printf`, and loading takes as long as linking a C program.
    pub fn load_with_c_library(self) -> Result<Jit> {
        self.load_with(Libraries::Linked)
    }

    fn load_with(mut self, libraries: Libraries) -> Result<Jit> {
        builtins::define_missing(&mut self, libraries)?;
        let finished = self.sandbox(true)?;
        let is_hosted = libraries == Libraries::Linked;
        let options = Options {
            target: self.settings.target,
            library: true,
            import_undefined: true,
            start_files: is_hosted,
            default_libraries: is_hosted,
            collect: if is_hosted { Collect::Everything } else { Collect::Nothing },
            ..Options::default()
        };
        let inputs = [Input::memory(halite_linker::printable(&self.settings.name), &finished.object)];
        let module = Module::new(halite_linker::link_unverified(&inputs, &options)?);
        if module.is_err() {
            // Only the linker can say which function a rejection is in.
            halite_linker::link(&inputs, &options)?;
        }
        Ok(Jit { module: module?, declarations: self.declarations, infos: finished.infos })
    }
}

impl Jit {
    /// The module, which exports each function under its name.
    pub fn module(&self) -> &Module {
        &self.module
    }

    /// A defined function with the System V calling convention, to call in any instance of the module.
    ///
    /// # Panics
    ///
    /// If `id` is from another module. The same goes for [`Jit::address`].
    pub fn func<P: Params, R: Results>(&self, id: FuncId) -> halite_runtime::Result<Func<P, R>> {
        let declaration = self.declarations.get_function_decl(id);
        if !matches!(declaration.signature.call_conv, CallConv::SystemV | CallConv::Fast) {
            return Err(halite_runtime::Error::Usage("the host calls only System V functions; call it through one"));
        }
        self.module.func(&declaration.linkage_name(id))
    }

    /// The guest's address of a defined function, which the offsets of [`Jit::function_info`] count from.
    pub fn address(&self, id: FuncId) -> halite_runtime::Result<u64> {
        self.module.export(&self.declarations.get_function_decl(id).linkage_name(id))
    }

    /// The traps, source locations, stack maps and exception handlers of a defined function.
    pub fn function_info(&self, id: FuncId) -> Option<&FunctionInfo> {
        self.infos.get(id)
    }
}
