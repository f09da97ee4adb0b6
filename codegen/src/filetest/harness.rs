//! A test file's module, with a way to call functions of any signature and convention.

use crate::batch::HANDLER_SECTION;
use crate::clif::{self, Source};
use crate::{Jit, ObjectBuilder, ObjectModule, Result, Target};
use cranelift_codegen::cursor::{Cursor, FuncCursor};
use cranelift_codegen::data_value::DataValue;
use cranelift_codegen::ir::types::I64;
use cranelift_codegen::ir::{AbiParam, Function, InstBuilder, MemFlagsData, Signature, Type, UserFuncName};
use cranelift_codegen::isa::OwnedTargetIsa;
use cranelift_module::{DataDescription, FuncId, FuncOrDataId, Linkage, Module, default_libcall_names};
use cranelift_reader::Details;
use halite_runtime::{Instance, Ptr};
use std::collections::{BTreeMap, BTreeSet};

/// Room for one argument or result.
type Slot = [u8; 16];

/// `resume(pc, sp, fp, first, second)`, which enters an exception handler with its two payloads.
const RESUME: [&[u8]; 5] = [
    &[0x52, 0x5d],       // push %rdx; pop %rbp, since nacl64 refuses the `mov`
    &[0x48, 0x89, 0xf4], // mov %rsi,%rsp
    &[0x48, 0x89, 0xc8], // mov %rcx,%rax
    &[0x4c, 0x89, 0xc2], // mov %r8,%rdx
    &[0xff, 0xe7],       // jmp *%rdi
];

pub struct Harness {
    jit: Jit,
    /// For each function that is called, by its position in the file: its trampoline and the types of its results.
    trampolines: BTreeMap<usize, (FuncId, Vec<Type>)>,
}

impl Harness {
    pub fn new(
        isa: OwnedTargetIsa,
        target: Target,
        source: &Source,
        functions: &[Function],
        details: &[Details],
        called: impl Iterator<Item = usize>,
    ) -> Result<Self> {
        let mut builder = ObjectBuilder::new(isa, "test", default_libcall_names())?;
        builder.target(target)?;
        let mut module = ObjectModule::new(builder);
        let mut callees = functions.iter().flat_map(|function| function.dfg.ext_funcs.values());
        if callees.any(|callee| callee.name.display(None).to_string() == "%__cranelift_throw") {
            define_throw(&mut module)?;
        }
        // The prefix keeps a function called `%ceil` apart from the libcall.
        let ids = clif::define(&mut module, source, functions.to_vec(), details, "%")?;

        let mut trampolines = BTreeMap::new();
        for index in called.collect::<BTreeSet<_>>() {
            let (signature, line) = (&functions[index].signature, details[index].location.line_number);
            let define = || define_trampoline(&mut module, ids[index], signature).map_err(|error| error.to_string());
            let id = clif::catch_panic(define).flatten();
            let id = id.map_err(|problem| source.error(Some(line), format!("cannot call it: {problem}")))?;
            trampolines.insert(index, (id, signature.returns.iter().map(|result| result.value_type).collect()));
        }
        let has_imports = module.relocations().any(|relocation| module.is_import(relocation.referent));
        let jit = if has_imports { module.load_with_c_library() } else { module.load() };
        Ok(Self { jit: jit.map_err(|error| source.error(None, error))?, trampolines })
    }

    pub fn module(&self) -> &halite_runtime::Module {
        self.jit.module()
    }

    pub fn call(&self, instance: &mut Instance, function: usize, arguments: &[DataValue]) -> Result<Vec<DataValue>> {
        let (trampoline, types) = &self.trampolines[&function];
        let mut slots = vec![Slot::default(); arguments.len().max(types.len()) + 1];
        arguments.iter().zip(&mut slots).for_each(|(argument, slot)| argument.write_to_slice_le(slot));
        let buffer = instance.alloc_slice(&slots)?;
        self.jit.func::<Ptr<Slot>, ()>(*trampoline)?.call(instance, buffer.ptr())?;
        instance.read_into(buffer.ptr(), &mut slots)?;
        Ok(slots.iter().zip(types).map(|(slot, &ty)| DataValue::read_from_slice_le(slot, ty)).collect())
    }
}

/// Defines a function that takes the arguments of `callee` from an array of slots, and puts its results there.
fn define_trampoline(module: &mut ObjectModule, callee: FuncId, signature: &Signature) -> Result<FuncId> {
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
fn define_throw(module: &mut ObjectModule) -> Result<()> {
    let source = Source::new("throw.clif", include_str!("throw.clif"))?;
    let (functions, details): (_, Vec<_>) = source.parse()?.functions.into_iter().unzip();
    clif::define(module, &source, functions, &details, "")?;
    if let Some(FuncOrDataId::Func(resume)) = module.get_name("__cranelift_resume") {
        let signature = module.declarations().get_function_decl(resume).signature.clone();
        module.declare_function("__cranelift_resume", Linkage::Local, &signature)?;
        module.define_function_bytes(resume, 1, &RESUME.concat(), &[])?;
    }
    // The table's bounds exist only if its section does.
    let mut nothing = DataDescription::new();
    nothing.define_zeroinit(0);
    nothing.set_custom_section(HANDLER_SECTION);
    let id = module.declare_anonymous_data(false, false)?;
    Ok(module.define_data(id, &nothing)?)
}
