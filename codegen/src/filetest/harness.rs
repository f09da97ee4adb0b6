//! A test file's module, with a way to call functions of any signature and convention.

use crate::batch::HANDLER_SECTION;
use crate::clif::{self, Source};
use crate::{JITBuilder, JITModule, ObjectBuilder, ObjectModule, Result, Target};
use cranelift_codegen::Context;
use cranelift_codegen::cursor::{Cursor, FuncCursor};
use cranelift_codegen::data_value::DataValue;
use cranelift_codegen::ir::types::I64;
use cranelift_codegen::ir::{AbiParam, Function, InstBuilder, MemFlagsData, Signature, Type, UserFuncName};
use cranelift_codegen::isa::OwnedTargetIsa;
use cranelift_module::{DataDescription, FuncId, Linkage, Module, default_libcall_names};
use cranelift_reader::Details;
use halite_runtime::{Func, Instance, Ptr};
use std::collections::{BTreeMap, BTreeSet};

/// Room for one argument or result.
type Slot = [u8; 16];
type Trampoline = Func<Ptr<Slot>, ()>;

/// `resume(pc, sp, fp, first, second)`, which enters an exception handler with its two payloads.
const RESUME: [&[u8]; 5] = [
    &[0x52, 0x5d],       // push %rdx; pop %rbp, since nacl64 refuses the `mov`
    &[0x48, 0x89, 0xf4], // mov %rsi,%rsp
    &[0x48, 0x89, 0xc8], // mov %rcx,%rax
    &[0x4c, 0x89, 0xc2], // mov %r8,%rdx
    &[0xff, 0xe7],       // jmp *%rdi
];

/// A file's functions, and the positions of those that its lines call.
pub struct Subject<'a> {
    pub source: &'a Source<'a>,
    pub functions: &'a [Function],
    pub details: &'a [Details<'a>],
    pub called: BTreeSet<usize>,
}

/// Defines functions from a source in a module, with a prefix before each name.
trait Define<M>: FnMut(&mut M, &Source, Vec<Function>, &[Details], &str) -> Result<Vec<FuncId>> {}

impl<M, F: FnMut(&mut M, &Source, Vec<Function>, &[Details], &str) -> Result<Vec<FuncId>>> Define<M> for F {}

pub struct Harness {
    /// For each function that is called, by its position in the file: its trampoline and the types of its results.
    trampolines: BTreeMap<usize, (Trampoline, Vec<Type>)>,
}

impl Harness {
    /// Makes a module of the `subject`.
    pub fn load(isa: OwnedTargetIsa, target: Target, subject: &Subject) -> Result<(Self, halite_runtime::Module)> {
        let mut builder = ObjectBuilder::new(isa, "test", default_libcall_names())?;
        builder.target(target)?;
        let mut module = ObjectModule::new(builder);
        let trampolines = define_all(&mut module, subject, clif::define)?;
        let has_imports = module.relocations().any(|relocation| module.is_import(relocation.referent));
        let jit = if has_imports { module.load_with_c_library() } else { module.load() };
        let jit = jit.map_err(|error| subject.source.error(None, error))?;
        Ok((Self::new(subject, trampolines, |id| jit.func(id))?, jit.module().clone()))
    }

    /// Adds the functions of the `subject` to an instance, one at a time.
    pub fn add(isa: OwnedTargetIsa, subject: &Subject, instance: &mut Instance) -> Result<Self> {
        let mut module = JITModule::new(JITBuilder::with_isa(isa, default_libcall_names()));
        let define = |module: &mut _, source: &Source, functions, details: &[Details], prefix: &str| {
            add_one_by_one(module, instance, source, functions, details, prefix)
        };
        let trampolines = define_all(&mut module, subject, define)?;
        module.finalize_in(instance).map_err(|error| subject.source.error(None, error))?;
        Self::new(subject, trampolines, |id| module.func(id))
    }

    fn new(
        subject: &Subject,
        trampolines: Vec<FuncId>,
        find: impl Fn(FuncId) -> halite_runtime::Result<Trampoline>,
    ) -> Result<Self> {
        let trampolines = subject.called.iter().zip(trampolines).map(|(&index, id)| {
            let results = subject.functions[index].signature.returns.iter().map(|result| result.value_type);
            Ok((index, (find(id)?, results.collect())))
        });
        Ok(Self { trampolines: trampolines.collect::<Result<_>>()? })
    }

    pub fn call(&self, instance: &mut Instance, function: usize, arguments: &[DataValue]) -> Result<Vec<DataValue>> {
        let (trampoline, types) = &self.trampolines[&function];
        let mut slots = vec![Slot::default(); arguments.len().max(types.len()) + 1];
        arguments.iter().zip(&mut slots).for_each(|(argument, slot)| argument.write_to_slice_le(slot));
        let buffer = instance.alloc_slice(&slots)?;
        trampoline.call(instance, buffer.ptr())?;
        instance.read_into(buffer.ptr(), &mut slots)?;
        Ok(slots.iter().zip(types).map(|(slot, &ty)| DataValue::read_from_slice_le(slot, ty)).collect())
    }
}

/// Defines the functions of the `subject`. Returns the trampoline of each that is called.
fn define_all<M: Module>(module: &mut M, subject: &Subject, mut define: impl Define<M>) -> Result<Vec<FuncId>> {
    let &Subject { source, functions, details, .. } = subject;
    let mut callees = functions.iter().flat_map(|function| function.dfg.ext_funcs.values());
    if callees.any(|callee| callee.name.display(None).to_string() == "%__cranelift_throw") {
        define_throw(module, &mut define)?;
    }
    // The prefix keeps a function called `%ceil` apart from the libcall.
    let ids = define(module, source, functions.to_vec(), details, "%")?;
    let trampoline = |&index: &usize| {
        let (signature, line) = (&functions[index].signature, details[index].location.line_number);
        let define = || define_trampoline(module, ids[index], signature).map_err(|error| error.to_string());
        let id = clif::catch_panic(define).flatten();
        id.map_err(|problem| source.error(Some(line), format!("cannot call it: {problem}")))
    };
    subject.called.iter().map(trampoline).collect()
}

/// Like [`clif::define`], but finalises each function alone, after those that it refers to. A cycle goes in together.
fn add_one_by_one(
    module: &mut JITModule,
    instance: &mut Instance,
    source: &Source,
    mut functions: Vec<Function>,
    details: &[Details],
    prefix: &str,
) -> Result<Vec<FuncId>> {
    let ids = clif::declare(module, source, &mut functions, details, prefix)?;
    let needs = |index: usize| {
        let names = functions[index].params.user_named_funcs().values();
        names.filter(|name| name.namespace == 0).filter_map(|name| ids.iter().position(|id| id.as_u32() == name.index))
    };
    let mut waiting = BTreeSet::from_iter(0..ids.len());
    while !waiting.is_empty() {
        let is_ready = |&index: &usize| needs(index).all(|other| other == index || !waiting.contains(&other));
        let group = waiting.iter().copied().find(is_ready).map_or(waiting.clone(), |index| [index].into());
        for &index in &group {
            let context = &mut Context::for_function(functions[index].clone());
            let defined = clif::catching_panics(|| Ok(module.define_function(ids[index], context)?));
            defined.map_err(|error| clif::explain(source, &details[index], error))?;
        }
        module.finalize_in(instance).map_err(|error| source.error(None, error))?;
        waiting.retain(|index| !group.contains(index));
    }
    Ok(ids)
}

/// Defines a function that takes the arguments of `callee` from an array of slots, and puts its results there.
fn define_trampoline(module: &mut impl Module, callee: FuncId, signature: &Signature) -> Result<FuncId> {
    let mut context = module.make_context();
    context.func.name = UserFuncName::testcase("trampoline");
    context.func.signature.params.push(AbiParam::new(I64));
    let id = module.declare_anonymous_function(&context.func.signature)?;
    let callee = module.declare_func_in_func(callee, &mut context.func);
    let block = context.func.dfg.make_block();
    let slots = context.func.dfg.append_block_param(block, I64);

    let mut cursor = FuncCursor::new(&mut context.func);
    cursor.insert_block(block);
    let (flags, offsets) = (MemFlagsData::new().with_notrap(), (0..).step_by(size_of::<Slot>()));
    let load = |(param, offset): (&AbiParam, i32)| cursor.ins().load(param.value_type, flags, slots, offset);
    let arguments: Vec<_> = signature.params.iter().zip(offsets.clone()).map(load).collect();
    let call = cursor.ins().call(callee, &arguments);
    for (result, offset) in cursor.func.dfg.inst_results(call).to_vec().into_iter().zip(offsets) {
        cursor.ins().store(flags, result, slots, offset);
    }
    cursor.ins().return_(&[]);
    module.define_function(id, &mut context)?;
    Ok(id)
}

/// Defines `__cranelift_throw`, through which Cranelift's tests throw exceptions.
fn define_throw<M: Module>(module: &mut M, define: &mut impl Define<M>) -> Result<()> {
    let signature = Signature { params: vec![AbiParam::new(I64); 5], ..module.make_signature() };
    let resume = module.declare_function("__cranelift_resume", Linkage::Local, &signature)?;
    module.define_function_bytes(resume, 1, &RESUME.concat(), &[])?;
    let source = Source::new("throw.clif", include_str!("throw.clif"))?;
    let (functions, details): (_, Vec<_>) = source.parse()?.functions.into_iter().unzip();
    define(module, &source, functions, &details, "")?;
    // The table's bounds exist only if its section does.
    let mut nothing = DataDescription::new();
    nothing.define_zeroinit(0);
    nothing.set_custom_section(HANDLER_SECTION);
    let id = module.declare_anonymous_data(false, false)?;
    Ok(module.define_data(id, &nothing)?)
}
