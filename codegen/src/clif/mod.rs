//! Compiles Cranelift's text format, CLIF.
//!
//! `%name` is the symbol `name`, and `u0:1` is `u0_1`. Every function is exported, and any other name is imported. The
//! default calling convention is System V. In a function that has no source locations, each is its line number.

mod panics;
mod source;

pub(crate) use panics::catch_panic;
pub(crate) use source::{Source, read};

use crate::{Error, ObjectBuilder, ObjectModule, Result, target};
use cranelift_codegen::CodegenError;
use cranelift_codegen::ir::{self, ExternalName, GlobalValueData, SourceLoc, UserExternalName, UserFuncName};
use cranelift_codegen::isa::{self, OwnedTargetIsa};
use cranelift_codegen::settings::{self, Configurable};
use cranelift_control::ControlPlane;
use cranelift_module::{FuncId, FuncOrDataId, Linkage, Module, ModuleError, default_libcall_names};
use cranelift_reader::{Details, IsaSpec, Location, ParseError, ParseOptionError, TestFile, parse_option};
use halite_linker::{Target, printable};
use std::path::Path;

/// What overrides the `set` and `target` lines of a file.
#[derive(Clone, Debug, Default)]
pub struct Options {
    /// The target: see [`ObjectBuilder::target`].
    pub target: Target,
    /// Cranelift's settings and processor features, such as `opt_level=none`, `has_avx2` or `haswell`.
    pub settings: Vec<String>,
    /// Uses the features of this processor.
    pub native: bool,
}

/// Compiles a CLIF file to a sandboxed object.
pub fn compile_file(path: &Path, options: &Options) -> Result<Vec<u8>> {
    let (name, text) = read(path)?;
    compile(&name, &text, options)
}

/// Compiles CLIF to a sandboxed object. Messages call it `name`.
pub fn compile(name: &str, text: &str, options: &Options) -> Result<Vec<u8>> {
    let (module, _) = module(name, text, options)?;
    module.finish().emit().map_err(|error| Error::Text(format!("{name}: {error}")))
}

/// Compiles CLIF into a module that can take more definitions. The ids are those of its functions, in order.
///
/// The target is the file's first x86-64 one, or else x86-64-v2. Unless a setting says otherwise, it is optimised.
pub fn module(name: &str, text: &str, options: &Options) -> Result<(ObjectModule, Vec<FuncId>)> {
    let source = Source::new(name, text)?;
    let file = source.parse()?;
    let builder = ObjectBuilder::new(choose_target(&source, &file, options)?, name, default_libcall_names());
    let mut builder = builder.map_err(|error| source.error(None, error))?;
    builder.target(options.target).map_err(|error| source.error(None, error))?;
    if file.functions.iter().all(|(function, _)| function.params.base_srcloc().is_default()) {
        builder.source_file(name);
    }
    let mut module = ObjectModule::new(builder);
    let (functions, details): (_, Vec<_>) = file.functions.into_iter().unzip();
    let ids = define(&mut module, &source, functions, &details, "")?;
    Ok((module, ids))
}

fn choose_target(source: &Source, file: &TestFile, options: &Options) -> Result<OwnedTargetIsa> {
    let (mut features, mut settings) = match (&file.isa_spec, &source.foreign_target) {
        (IsaSpec::Some(targets), _) => {
            (isa::Builder::from_target_isa(&*targets[0]), target::settings_of(targets[0].flags()))
        }
        (IsaSpec::None(_), Some((line, name))) => {
            let problem = format!("Halite cannot sandbox code for `{name}`; add the line `target x86_64`");
            return Err(source.error(Some(*line), problem));
        }
        (IsaSpec::None(flags), None) => (target::baseline(target::default_triple())?, target::settings_of(flags)),
    };
    if options.native {
        features = target::host();
    }
    if !source.sets_opt_level {
        settings.set("opt_level", "speed").map_err(ModuleError::from)?;
    }
    for setting in &options.settings {
        apply(setting, &mut settings, &mut features)?;
    }
    target::finish(&features, settings)
}

fn apply(setting: &str, settings: &mut settings::Builder, features: &mut isa::Builder) -> Result<()> {
    let result = match parse_option(setting, settings, Location::default()) {
        Err(ParseOptionError::UnknownFlag { .. } | ParseOptionError::UnknownValue { .. }) => {
            parse_option(setting, features, Location::default())
        }
        result => result,
    };
    result.map_err(|error| Error::Text(printable(ParseError::from(error).message)))
}

/// Defines `functions` in `module`, with `prefix` before each name, and imports what else they refer to.
pub(crate) fn define(
    module: &mut ObjectModule,
    source: &Source,
    mut functions: Vec<ir::Function>,
    details: &[Details],
    prefix: &str,
) -> Result<Vec<FuncId>> {
    let ids = declare(module, source, &mut functions, details, prefix)?;
    let defined = module.define_all(ids.iter().copied().zip(functions).collect(), |compiler, id, context| {
        catching_panics(|| compiler.compile(id, context, &mut ControlPlane::default()))
    });
    defined.map_err(|(id, error)| explain(source, &details[(id.as_u32() - ids[0].as_u32()) as usize], error))?;
    Ok(ids)
}

/// Runs Cranelift, which panics at some IR.
pub(crate) fn catching_panics<T>(compile: impl FnOnce() -> Result<T>) -> Result<T> {
    let refusal = |message| Err(Error::Text(format!("Cranelift cannot compile this function: {message}")));
    catch_panic(compile).unwrap_or_else(refusal)
}

/// Declares what [`define`] defines and imports, and makes the `functions` refer to those declarations.
pub(crate) fn declare(
    module: &mut dyn Module,
    source: &Source,
    functions: &mut [ir::Function],
    details: &[Details],
    prefix: &str,
) -> Result<Vec<FuncId>> {
    let at = |details: &Details, problem: &dyn ToString| {
        source.error(Some(details.location.line_number), problem.to_string())
    };
    let mut ids = Vec::new();
    for (function, details) in functions.iter().zip(details) {
        let name = format!("{prefix}{}", symbol_name(&function.name));
        if module.get_name(&name).is_some() {
            return Err(at(details, &format!("{} is defined twice; rename one", function.name)));
        }
        ids.push(module.declare_function(&name, Linkage::Export, &function.signature).map_err(|e| at(details, &e))?);
    }
    // Functions go first, so that a `symbol` that names one does not become data.
    for bind in [bind_callees, bind_symbols] {
        for (function, details) in functions.iter_mut().zip(details) {
            bind(module, function, prefix).map_err(|error| at(details, &error))?;
        }
    }
    for (function, details) in functions.iter_mut().zip(details) {
        locate(function, details);
    }
    Ok(ids)
}

fn symbol_name(name: &UserFuncName) -> String {
    match name {
        UserFuncName::Testcase(name) => String::from_utf8_lossy(name.raw()).into_owned(),
        UserFuncName::User(name) => format!("u{}_{}", name.namespace, name.index),
    }
}

/// Makes `name` refer to the module's function or data of that name, which `import` declares if there is none.
fn bind(
    module: &mut dyn Module,
    parameters: &mut ir::function::FunctionParameters,
    name: &mut ExternalName,
    prefix: &str,
    import: impl FnOnce(&mut dyn Module, &str) -> Result<FuncOrDataId>,
) -> Result<()> {
    let symbol = symbol_name(&match name {
        // The parser fills the gaps in the numbering with nameless entities.
        ExternalName::TestCase(name) if name.raw().is_empty() => return Ok(()),
        ExternalName::TestCase(name) => UserFuncName::Testcase(name.clone()),
        ExternalName::User(name) => UserFuncName::User(parameters.user_named_funcs()[*name].clone()),
        _ => return Ok(()),
    });
    // A variadic function is declared with many signatures, so only the first goes to the module.
    let known = [format!("{prefix}{symbol}"), symbol.clone()].into_iter().find_map(|name| module.get_name(&name));
    let (namespace, index) = match known {
        Some(FuncOrDataId::Func(id)) => (0, id.as_u32()),
        _ => match import(module, &symbol)? {
            FuncOrDataId::Func(id) => (0, id.as_u32()),
            FuncOrDataId::Data(id) => (1, id.as_u32()),
        },
    };
    *name = ExternalName::User(parameters.ensure_user_func_name(UserExternalName::new(namespace, index)));
    Ok(())
}

fn bind_callees(module: &mut dyn Module, function: &mut ir::Function, prefix: &str) -> Result<()> {
    let dfg = &mut function.stencil.dfg;
    dfg.ext_funcs.values_mut().try_for_each(|callee| {
        bind(module, &mut function.params, &mut callee.name, prefix, |module, name| {
            Ok(FuncOrDataId::Func(module.declare_function(name, Linkage::Import, &dfg.signatures[callee.signature])?))
        })
    })
}

fn bind_symbols(module: &mut dyn Module, function: &mut ir::Function, prefix: &str) -> Result<()> {
    function.stencil.global_values.values_mut().try_for_each(|value| match value {
        GlobalValueData::Symbol { name, tls, .. } => {
            bind(module, &mut function.params, name, prefix, |module, name| {
                Ok(FuncOrDataId::Data(module.declare_data(name, Linkage::Import, false, *tls)?))
            })
        }
        _ => Ok(()),
    })
}

/// Gives each instruction its line as its source location, unless the function has locations.
fn locate(function: &mut ir::Function, details: &Details) {
    if function.params.base_srcloc().is_default() {
        for inst in (0..function.dfg.num_insts() as u32).map(ir::Inst::from_u32) {
            if let Some(location) = details.map.location(inst.into()) {
                function.set_srcloc(inst, SourceLoc::new(location.line_number as u32));
            }
        }
    }
}

/// Points at the line of a compilation error.
pub(crate) fn explain(source: &Source, details: &Details, error: Error) -> Error {
    if let Error::Cranelift(error) = &error
        && let ModuleError::Compilation(CodegenError::Verifier(errors)) = &**error
        && let Some(first) = errors.0.first()
    {
        let location = details.map.location(first.location).unwrap_or(details.location);
        return source.error(Some(location.line_number), &first.message);
    }
    source.error(Some(details.location.line_number), error)
}
