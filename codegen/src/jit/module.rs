//! The `cranelift_module::Module` whose definitions go into a running sandbox.

use super::builder::JITBuilder;
use super::contents::{Contents, FunctionCode};
use super::finalize::finalize;
use super::library::Library;
use super::link::THREAD_LOCAL;
use super::resolve::{Resolver, undefined};
use super::start::Start;
use super::symbol::{HostSymbols, Symbol};
use crate::load::check_callable;
use crate::relocation::{Declared, Entity};
use crate::{Error, ObjectModule, Result, target};
use cranelift_codegen::isa::{CallConv, TargetIsa};
use cranelift_codegen::{Context, ir};
use cranelift_control::ControlPlane;
use cranelift_module::{DataDescription, DataId, FuncId, Linkage, Module, ModuleDeclarations, ModuleError};
use cranelift_module::{ModuleReloc, ModuleRelocTarget, ModuleResult};
use halite_runtime::{Func, Guest, Instance, Params, Ptr, Results};
use rustc_hash::FxHashSet;
use std::path::Path;

/// A [`Module`] whose code runs in a sandbox as soon as it is finalised. It stands in for `cranelift-jit`'s.
///
/// Its pointers are offsets in the sandbox. Dropping it frees the sandbox, unless the instance has been taken.
pub struct JITModule {
    /// All the declarations, and the definitions that are not yet finalised.
    pending: ObjectModule,
    objects: Vec<Vec<u8>>,
    contents: Contents,
    host: HostSymbols,
    hotswap: bool,
    /// The functions that are to be redefined, until that is finalised.
    reopened: FxHashSet<FuncId>,
    start: Start,
    /// Present once the instance has started.
    library: Option<Library>,
    instance: Option<Instance>,
}

#[allow(clippy::result_large_err)]
impl JITModule {
    /// An empty module. Its instance starts on first use.
    pub fn new(builder: JITBuilder) -> Self {
        Self {
            pending: ObjectModule::new(builder.object),
            objects: Vec::new(),
            contents: Contents::new(),
            host: builder.symbols,
            hotswap: builder.hotswap,
            reopened: FxHashSet::default(),
            start: builder.start,
            library: None,
            instance: None,
        }
    }

    /// The instance, for calls and for its memory.
    pub fn instance(&mut self) -> Result<&mut Instance> {
        const TAKEN: &str =
            "the JIT's instance has been taken; give it to `finalize_in`, `get_address_in` or `reset_in`";
        if self.library.is_none() {
            let (library, instance) = self.start.run(&mut self.host)?;
            self.contents.adopt(&instance, |_| true);
            (self.library, self.instance) = (Some(library), Some(instance));
        }
        Ok(self.instance.as_mut().ok_or(halite_runtime::Error::Usage(TAKEN))?)
    }

    /// Hands the instance over, so that it can run while the module is in use. Finalise with
    /// [`JITModule::finalize_in`] from then on.
    pub fn take_instance(&mut self) -> Result<Instance> {
        self.instance()?;
        Ok(self.instance.take().expect("it is there"))
    }

    /// Adds all that has been defined since the last time to the instance. Whatever that refers to must be defined by now.
    ///
    /// After an error the instance is as usable as before, and those definitions are forgotten. They may be made again.
    pub fn finalize_definitions(&mut self) -> ModuleResult<()> {
        self.with_instance(|module, instance| module.finalize_in(instance))?
    }

    /// Lends the instance to one of the methods that take it apart from the module.
    fn with_instance<T>(&mut self, work: impl FnOnce(&mut Self, &mut Instance) -> T) -> Result<T> {
        let mut instance = self.take_instance()?;
        let result = work(self, &mut instance);
        self.instance = Some(instance);
        Ok(result)
    }

    /// Like [`JITModule::finalize_definitions`], in an instance that was taken, or in the caller of a host function.
    ///
    /// A module that has not started an instance of its own can use any that has room for code, and then keeps to that one.
    pub fn finalize_in(&mut self, guest: &mut Guest) -> ModuleResult<()> {
        let (objects, hotswap) = (std::mem::take(&mut self.objects), self.hotswap);
        let result = self.claim(guest).and_then(|()| finalize(self.resolver(guest), objects, hotswap));
        self.contents.undo(guest);
        while let Some((id, _)) = self.pending.functions.pop() {
            match result {
                Ok(()) => _ = self.reopened.remove(&id),
                Err(_) => self.pending.forget(id),
            }
        }
        self.pending.data.clear();
        Ok(result?)
    }

    /// Checks that `guest` is the module's instance. If the module has had none, it becomes that.
    fn claim(&mut self, guest: &mut Guest) -> Result<()> {
        if self.library.is_none() {
            self.library = Some(self.start.join(guest)?);
            self.host.late.extend(self.host.named.keys().cloned());
            self.contents.adopt(guest, |name| !self.host.late.contains(name));
        }
        self.contents.check(guest)
    }

    fn resolver<'a>(&'a mut self, guest: &'a mut Guest) -> Resolver<'a> {
        let Self { pending, contents, host, library, .. } = self;
        Resolver { module: pending, guest, contents, host, library: library.as_ref() }
    }

    /// Defines the global symbols of a sandboxed object, such as [`halite_assembler::Assembler::finish`] makes.
    ///
    /// Like any definition it is added when it is finalised. It and the module's code refer to each other by name.
    pub fn define_object(&mut self, object: impl Into<Vec<u8>>) -> ModuleResult<()> {
        let object = object.into();
        if !halite_rewriter::read(&object, &Default::default()).map_err(Error::from)?.is_sandboxed() {
            return Err(Error::Text("the object is not sandboxed; pass it through `halite rewrite`".to_owned()).into());
        }
        self.objects.push(object);
        Ok(())
    }

    /// Gives the import `name` this meaning, in code that is finalised from now on.
    pub fn define_symbol(&mut self, name: impl Into<String>, symbol: Symbol) {
        let name = name.into();
        self.contents.imports.remove(&name);
        self.host.late.extend(self.library.is_some().then(|| name.clone()));
        self.host.named.insert(name, symbol);
    }

    /// Lets a finalised function be defined again, with the same signature. It needs [`JITBuilder::hotswap`].
    ///
    /// Once that is finalised, every call and pointer leads to the new code. Calls that are under way finish in the old.
    pub fn prepare_for_function_redefine(&mut self, id: FuncId) -> ModuleResult<()> {
        let is_pending = self.reopened.contains(&id) && self.pending.is_defined(id);
        let problem = match self.contents.functions[id] {
            _ if id.as_u32() >= Declared::of(self.declarations()).functions => {
                return Err(ModuleError::Undeclared(id.to_string()));
            }
            _ if !self.hotswap => "cannot be redefined; ask for that with `JITBuilder::hotswap`",
            Some(_) if !is_pending => {
                self.reopened.insert(id);
                self.pending.forget(id);
                return Ok(());
            }
            _ => "cannot be redefined before it is finalised",
        };
        Err(self.pending.compiler().error(id, problem).into())
    }

    /// Like [`JITBuilder::source_file`], for what is finalised from now on.
    pub fn source_file(&mut self, path: impl AsRef<Path>) {
        self.pending.settings.source_file(path);
    }

    /// The address of a finalised function. [`Func::from`] makes it callable.
    ///
    /// # Panics
    ///
    /// If it is not finalised. [`JITModule::func`] gives an error instead.
    pub fn get_finalized_function(&self, id: FuncId) -> Ptr<u8> {
        self.function_address(id).expect("the function is not finalised")
    }

    fn function_address(&self, id: FuncId) -> Option<Ptr<u8>> {
        let by_object = || Some(self.global(&self.declarations().get_function_decl(id).name)?.0);
        let address = self.contents.functions[id].map(|entry| entry.address).or_else(by_object)?;
        Some(self.contents.pointer(address))
    }

    fn global(&self, name: &Option<String>) -> Option<(u64, u64)> {
        self.contents.globals.get(name.as_ref()?.as_bytes()).copied()
    }

    /// The address and size of a finalised data object, to read and write through [`JITModule::instance`].
    ///
    /// # Panics
    ///
    /// If it is not finalised.
    pub fn get_finalized_data(&self, id: DataId) -> (Ptr<u8>, usize) {
        let place = self.contents.data[id].or_else(|| self.global(&self.declarations().get_data_decl(id).name));
        let (address, size) = place.expect("the data object is not finalised");
        (self.contents.pointer(address), size as usize)
    }

    /// The address that finalised code would find for `target`, which may be an import.
    pub fn get_address(&mut self, target: &ModuleRelocTarget) -> Result<Ptr<u8>> {
        self.with_instance(|module, instance| module.get_address_in(instance, target))?
    }

    /// The same, in an instance that [`JITModule::finalize_in`] would take.
    pub fn get_address_in(&mut self, guest: &mut Guest, target: &ModuleRelocTarget) -> Result<Ptr<u8>> {
        let entity =
            Entity::of(target, Declared::of(self.declarations())).ok_or_else(|| undefined(&target.to_string()))?;
        self.claim(guest)?;
        let address = self.resolver(guest).address(entity)?;
        self.contents.keep();
        Ok(self.contents.pointer(address))
    }

    /// A finalised function with the System V calling convention, to call in the instance.
    ///
    /// # Panics
    ///
    /// If `id` is from another module. The same goes for [`JITModule::call`].
    pub fn func<P: Params, R: Results>(&self, id: FuncId) -> halite_runtime::Result<Func<P, R>> {
        check_callable(&self.declarations().get_function_decl(id).signature)?;
        let address = self.function_address(id).ok_or(halite_runtime::Error::Usage("the function is not finalised"));
        address.map(Func::from)
    }

    /// Calls such a function.
    pub fn call<P: Params, R: Results>(&mut self, id: FuncId, params: P) -> Result<R> {
        Ok(self.func(id)?.call(self.instance()?, params)?)
    }

    /// The newest code of a finalised function.
    pub fn function_code(&self, id: FuncId) -> Option<&FunctionCode> {
        self.code_at(self.contents.functions[id]?.start + 1)
    }

    /// The code that a return `address` is in, whether it is an offset or has the sandbox's base added.
    pub fn code_at(&self, address: u64) -> Option<&FunctionCode> {
        let (code, address) = (&self.contents.code, u64::from(address as u32));
        let last = code[..code.partition_point(|code| code.start < address)].last();
        last.filter(|code| address - code.start <= code.info.size.into())
    }

    /// Resets the instance, which removes all the code and data. The declarations stay, and can be defined again.
    pub fn reset(&mut self) -> Result<()> {
        self.with_instance(Self::reset_in)?
    }

    /// The same, for an instance that was taken. The module keeps to that `instance` from then on.
    pub fn reset_in(&mut self, instance: &mut Instance) -> Result<()> {
        if self.instance.is_some() || self.library.as_ref().is_some_and(|library| library.module != *instance.module())
        {
            return Err(halite_runtime::Error::Usage("that is not the JIT's instance").into());
        }
        instance.reset()?;
        self.pending.forget_all();
        (self.objects, self.reopened, self.contents) = (Vec::new(), FxHashSet::default(), Contents::new());
        let Some(library) = &self.library else { return Ok(()) };
        self.contents.adopt(instance, |name| !self.host.late.contains(name));
        Ok(library.prepare(instance)?)
    }

    /// Refuses to define a `name` that an added object has defined, since its callers keep to that.
    fn check_is_free(&self, name: &Option<String>) -> ModuleResult<()> {
        let taken = name.as_ref().filter(|_| self.global(name).is_some());
        taken.map_or(Ok(()), |name| Err(ModuleError::DuplicateDefinition(name.clone())))
    }

    /// Drops the module. Unlike `cranelift-jit`'s this is safe, since no pointer works without the instance.
    pub fn free_memory(self) {}
}

impl Module for JITModule {
    fn isa(&self) -> &dyn TargetIsa {
        self.pending.isa()
    }

    fn declarations(&self) -> &ModuleDeclarations {
        self.pending.declarations()
    }

    fn declare_function(&mut self, name: &str, linkage: Linkage, signature: &ir::Signature) -> ModuleResult<FuncId> {
        self.pending.declare_function(name, linkage, signature)
    }

    fn declare_anonymous_function(&mut self, signature: &ir::Signature) -> ModuleResult<FuncId> {
        self.pending.declare_anonymous_function(signature)
    }

    fn declare_data(&mut self, name: &str, linkage: Linkage, writable: bool, tls: bool) -> ModuleResult<DataId> {
        if tls {
            return Err(Error::definition(name, THREAD_LOCAL).into());
        }
        self.pending.declare_data(name, linkage, writable, false)
    }

    fn declare_anonymous_data(&mut self, writable: bool, tls: bool) -> ModuleResult<DataId> {
        if tls {
            return Err(Error::definition("an anonymous data object", THREAD_LOCAL).into());
        }
        self.pending.declare_anonymous_data(writable, false)
    }

    fn define_function_with_control_plane(
        &mut self,
        id: FuncId,
        context: &mut Context,
        control: &mut ControlPlane,
    ) -> ModuleResult<()> {
        target::check(self.isa().triple())?;
        self.check_is_free(&self.declarations().get_function_decl(id).name)?;
        self.pending.define_function_with_control_plane(id, context, control)
    }

    fn define_function_bytes(
        &mut self,
        id: FuncId,
        align: u64,
        code: &[u8],
        relocs: &[ModuleReloc],
    ) -> ModuleResult<()> {
        let declared = Declared::of(self.declarations());
        for reloc in relocs.iter().filter(|_| self.hotswap) {
            // A stub overwrites a register.
            if let Some(Entity::Function(callee)) = Entity::of(&reloc.name, declared)
                && self.declarations().get_function_decl(callee).signature.call_conv == CallConv::PreserveAll
            {
                let problem = "is `preserve_all`, so with `hotswap` code from `define_function_bytes` cannot call it";
                return Err(self.pending.compiler().error(callee, problem).into());
            }
        }
        self.check_is_free(&self.declarations().get_function_decl(id).name)?;
        self.pending.define_function_bytes(id, align, code, relocs)
    }

    fn define_data(&mut self, id: DataId, description: &DataDescription) -> ModuleResult<()> {
        if self.contents.data[id].is_some() {
            return Err(ModuleError::DuplicateDefinition(
                self.declarations().get_data_decl(id).linkage_name(id).into(),
            ));
        }
        self.check_is_free(&self.declarations().get_data_decl(id).name)?;
        self.pending.define_data(id, description)?;
        let is_writable = self.declarations().get_data_decl(id).writable;
        self.pending.data.get_mut(&id).expect("it is defined").suit_jit(is_writable);
        Ok(())
    }
}
