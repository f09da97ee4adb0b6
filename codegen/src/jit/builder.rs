//! The settings of a JIT.

use super::library::Library;
use super::start::{Start, default_config};
use super::symbol::{HostSymbols, Lookup, Symbol};
use crate::{ObjectBuilder, Target, target};
use cranelift_codegen::ir::LibCall;
use cranelift_codegen::isa::OwnedTargetIsa;
use cranelift_codegen::settings::{self, Configurable};
use cranelift_module::ModuleResult;
use halite_runtime::{Config, Guest, Params, Results};
use std::path::Path;

type LibCallNames = Box<dyn Fn(LibCall) -> String + Send + Sync>;

/// The settings of a [`crate::JITModule`].
pub struct JITBuilder {
    pub(super) object: ObjectBuilder,
    pub(super) symbols: HostSymbols,
    pub(super) start: Start,
    pub(super) hotswap: bool,
}

// `ModuleError` is large, but it is what `cranelift-jit` returns.
#[allow(clippy::result_large_err)]
impl JITBuilder {
    /// Cranelift's default settings for this processor. Libcalls go to the functions that `libcall_names` gives.
    pub fn new(libcall_names: LibCallNames) -> ModuleResult<Self> {
        Self::with_flags(&[], libcall_names)
    }

    /// Like [`JITBuilder::new`], with some of Cranelift's settings changed.
    pub fn with_flags(flags: &[(&str, &str)], libcall_names: LibCallNames) -> ModuleResult<Self> {
        let mut settings = settings::builder();
        flags.iter().try_for_each(|(name, value)| settings.set(name, value))?;
        Ok(Self::with_isa(target::finish(&target::host(), settings)?, libcall_names))
    }

    /// Settings for `isa`, as [`ObjectBuilder::new`] adjusts it. If its triple cannot be served, defining a function fails.
    pub fn with_isa(isa: OwnedTargetIsa, libcall_names: LibCallNames) -> Self {
        let isa = target::confine(isa.clone(), Target::X86_64).unwrap_or(isa);
        Self {
            object: ObjectBuilder::for_confined(isa, "jit".into(), libcall_names),
            symbols: HostSymbols::default(),
            start: Start::default(),
            hotswap: false,
        }
    }

    /// Makes the import `name` this host function. It takes what [`Config::import`] does.
    pub fn symbol<P: Params, R: Results>(
        &mut self,
        name: impl Into<String>,
        function: impl Fn(&mut Guest, P) -> halite_runtime::Result<R> + Send + Sync + 'static,
    ) -> &mut Self {
        self.symbols([(name, Symbol::function(function))])
    }

    /// Defines many imports. The last definition of a name counts.
    pub fn symbols(&mut self, symbols: impl IntoIterator<Item = (impl Into<String>, Symbol)>) -> &mut Self {
        self.symbols.named.extend(symbols.into_iter().map(|(name, symbol)| (name.into(), symbol)));
        self
    }

    /// Adds a function that is asked for the imports that have no symbol. The last to be added is asked first.
    pub fn symbol_lookup_fn(&mut self, lookup: Lookup) -> &mut Self {
        self.symbols.lookups.push(lookup);
        self
    }

    /// Changes the instance's grants and limits. It starts as [`Config::new`], with 256 MiB of room for code.
    pub fn configure(&mut self, change: impl FnOnce(Config) -> Config) -> &mut Self {
        self.start.config = Some(change(self.start.config.take().unwrap_or_else(default_config)));
        self
    }

    /// Starts the sandbox from a library, which the imports that are not the host's come from.
    pub fn library(&mut self, library: impl Into<Library>) -> &mut Self {
        let library = library.into();
        self.start.library = Some(Box::new(move || Ok(library.clone())));
        self
    }

    /// Starts the sandbox from [`Library::c`].
    pub fn c_library(&mut self) -> &mut Self {
        self.start.library = Some(Box::new(Library::c));
        self
    }

    /// Allows [`crate::JITModule::prepare_for_function_redefine`]. Each call then takes one more indirect jump.
    pub fn hotswap(&mut self, is_wanted: bool) -> &mut Self {
        self.hotswap = is_wanted;
        self
    }

    /// Says that source locations are line numbers in this file, for backtraces and debuggers.
    pub fn source_file(&mut self, path: impl AsRef<Path>) -> &mut Self {
        self.object.source_file(path);
        self
    }
}
