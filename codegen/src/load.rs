//! From a module to verified code, all in memory.

use crate::builtins::{self, Libraries};
use crate::info::Infos;
use crate::relocation::Entity;
use crate::symbols::Symbols;
use crate::{FunctionInfo, ObjectModule, Result};
use cranelift_codegen::ir::Signature;
use cranelift_codegen::isa::CallConv;
use cranelift_module::{FuncId, ModuleDeclarations};
use halite_assembler::elf::{Home, Object, Relocation, Section, Symbol, SymbolId};
use halite_linker::{Collect, Input, Options};
use halite_runtime::{Func, Module, Params, Results};
use halite_verifier::layout::BUNDLE_SIZE;
use object::elf;
use std::collections::BTreeSet;

/// A module that has been sandboxed, linked and verified. Run it in a [`halite_runtime::Instance`].
pub struct Jit {
    module: Module,
    declarations: ModuleDeclarations,
    infos: Infos,
    /// Whether it has the C library.
    is_hosted: bool,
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
        let is_hosted = libraries == Libraries::Linked;
        let (mut object, infos) = self.sandbox(&Symbols::new(&self)?)?;
        let renamed_exports = self.export_functions(&mut object, is_hosted);
        self.call_imports(&mut object);
        let object = self.write(object)?;
        let options = Options {
            target: self.settings.target,
            library: true,
            renamed_exports,
            import_undefined: true,
            start_files: is_hosted,
            default_libraries: is_hosted,
            collect: if is_hosted { Collect::Everything } else { Collect::Nothing },
            ..Options::default()
        };
        let inputs = [Input::memory(halite_linker::printable(&self.settings.name), &object)];
        let module = Module::new(halite_linker::link_unverified(&inputs, &options)?);
        if module.is_err() {
            // Only the linker can say which function a rejection is in.
            halite_linker::link(&inputs, &options)?;
        }
        Ok(Jit { module: module?, declarations: self.declarations, infos, is_hosted })
    }

    /// Makes each defined function an export. Returns the names and symbols of those that the linker must rename.
    ///
    /// Beside the C library every definition becomes local, so that neither takes the other's `read` or `index` for its own.
    fn export_functions(&self, object: &mut Object, is_hosted: bool) -> Vec<(String, String)> {
        let mut renamed = Vec::new();
        if is_hosted {
            let defined = object.symbols.iter_mut().filter(|symbol| matches!(symbol.home, Home::Section(_)));
            defined.for_each(|symbol| symbol.binding = elf::STB_LOCAL);
        }
        for &(id, _) in &self.functions {
            let symbol = &mut object[SymbolId(id.as_u32())];
            let global = Symbol { binding: elf::STB_GLOBAL, other: elf::STV_DEFAULT, ..symbol.clone() };
            if is_hosted {
                let alias = format!("__halite_own_{}", id.as_u32());
                object.add_symbol(Symbol { name: alias.clone().into_bytes().into(), size: 0, ..global });
                renamed.push((export_name(&self.declarations, id, true), alias));
            } else {
                *symbol = global;
            }
        }
        renamed
    }

    /// Adds a jump to each imported function that is used. The linker imports only what it sees called.
    fn call_imports(&self, object: &mut Object) {
        const JUMP: u8 = 0xe9;
        let imports = self.relocations().filter_map(|relocation| match relocation.referent {
            Entity::Function(id) if !self.is_defined(id) => Some(SymbolId(id.as_u32())),
            _ => None,
        });
        let flags = elf::SHF_ALLOC | elf::SHF_EXECINSTR | elf::SHF_GNU_RETAIN;
        let mut section = Section::named(".text", flags, BUNDLE_SIZE.into());
        for symbol in BTreeSet::from_iter(imports).into_iter().filter(|&id| object[id].binding != elf::STB_WEAK) {
            let offset = section.size() + 1;
            section.relocations.push(Relocation { offset, kind: elf::R_X86_64_PLT32, symbol, addend: -4 });
            section.data.to_mut().extend([JUMP].into_iter().chain([0xf4; BUNDLE_SIZE as usize - 1]));
        }
        if !section.data.is_empty() {
            object.add_section(section);
        }
    }
}

/// The name under which a function is exported. The runtime calls a few of the C library's by theirs.
fn export_name(declarations: &ModuleDeclarations, id: FuncId, is_hosted: bool) -> String {
    let name = declarations.get_function_decl(id).linkage_name(id);
    let is_taken = is_hosted && halite_linker::RUNTIME_EXPORTS.contains(&&*name);
    if is_taken { format!("%{name}") } else { name.into_owned() }
}

/// Checks that the host can call a function with this `signature`.
pub(crate) fn check_callable(signature: &Signature) -> halite_runtime::Result<()> {
    match signature.call_conv {
        CallConv::SystemV | CallConv::Fast => Ok(()),
        _ => Err(halite_runtime::Error::Usage("the host calls only System V functions; call it through one")),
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
        check_callable(&self.declarations.get_function_decl(id).signature)?;
        self.module.func(&export_name(&self.declarations, id, self.is_hosted))
    }

    /// The guest's address of a defined function, which the offsets of [`Jit::function_info`] count from.
    pub fn address(&self, id: FuncId) -> halite_runtime::Result<u64> {
        self.module.export(&export_name(&self.declarations, id, self.is_hosted))
    }

    /// The traps, source locations, stack maps and exception handlers of a defined function.
    pub fn function_info(&self, id: FuncId) -> Option<&FunctionInfo> {
        self.infos.get(id)
    }
}
