//! The `Module` interface: data, linkage, libcalls, raw code, and large modules.

use crate::{at_both_bases, define, new_module, parse};
use cranelift_codegen::binemit::Reloc;
use cranelift_codegen::ir::Function;
use cranelift_codegen::isa;
use cranelift_codegen::settings::{self, Configurable, Flags};
use cranelift_control::ControlPlane;
use cranelift_module::{DataDescription, DataId, FuncId, Linkage, Module, ModuleReloc, default_libcall_names};
use halite_codegen::{ObjectBuilder, ObjectModule};
use halite_runtime::{Config, Ptr, TrapKind};

fn add_data(module: &mut ObjectModule, writable: bool, tls: bool, fill: impl FnOnce(&mut DataDescription)) -> DataId {
    let mut description = DataDescription::new();
    description.set_align(8);
    fill(&mut description);
    let id = module.declare_anonymous_data(writable, tls).unwrap();
    module.define_data(id, &description).unwrap();
    id
}

#[test]
fn other_triples_are_refused() {
    for triple in
        ["x86_64-pc-windows-msvc", "x86_64-apple-darwin", "aarch64-unknown-linux-gnu", "x86_64-unknown-linux-gnux32"]
    {
        let message = ObjectBuilder::for_triple(triple.parse().unwrap(), "test").err().unwrap().to_string();
        assert!(message.contains(triple) && message.contains("use `x86_64-unknown-linux-gnu`"), "{message}");
    }
}

#[test]
fn only_nacl64_loses_features() {
    let mut features = isa::lookup_by_name("x86_64-unknown-linux-gnu").unwrap();
    features.enable("sapphirerapids").unwrap();
    let mut settings = settings::builder();
    settings.enable("is_pic").unwrap();
    let isa = features.finish(Flags::new(settings)).unwrap();
    for (target, has_avx) in [(halite_codegen::Target::X86_64, true), (halite_codegen::Target::Nacl64, false)] {
        let mut builder = ObjectBuilder::new(isa.clone(), "test", default_libcall_names()).unwrap();
        builder.target(target).unwrap();
        let module = ObjectModule::new(builder);
        let has = |name| module.isa().isa_flags().iter().any(|flag| flag.name == name && flag.as_bool().unwrap());
        assert_eq!(["has_sse42", "has_avx2", "has_avx512f"].map(has), [true, has_avx, has_avx]);
        assert!(!module.isa().flags().is_pic());
    }
}

#[test]
fn data_holds_pointers_to_functions_and_data() {
    let mut module = new_module();
    let text = "function u0:0(i64) -> i64 system_v {\nblock0(v0: i64):\nv1 = imul v0, v0\nreturn v1\n}";
    let square = define(&mut module, "square", text);
    let numbers =
        add_data(&mut module, false, false, |data| data.define([5u64, 7].map(u64::to_le_bytes).concat().into()));
    let mut table = DataDescription::new();
    table.define_zeroinit(16);
    let (square, numbers) =
        (module.declare_func_in_data(square, &mut table), module.declare_data_in_data(numbers, &mut table));
    table.write_function_addr(0, square);
    table.write_data_addr(8, numbers, 8);
    add_data(&mut module, false, false, |data| *data = table);
    add_data(&mut module, true, false, |data| data.define_zeroinit(1 << 20));
    let text = "function u0:1() -> i64 system_v {
        gv0 = symbol u1:1
        gv1 = symbol u1:2+1048568
        sig0 = (i64) -> i64 system_v
    block0:
        v0 = symbol_value.i64 gv0
        v1 = load.i64 v0
        v2 = load.i64 v0+8
        v3 = load.i64 v2
        v4 = call_indirect sig0, v1(v3)
        v5 = symbol_value.i64 gv1
        v6 = load.i64 v5
        v7 = iadd v6, v4
        store v7, v5
        return v7
    }";
    define(&mut module, "accumulate", text);
    let text =
        "function u0:2() system_v {\ngv0 = symbol u1:0\nblock0:\nv0 = symbol_value.i64 gv0\nstore v0, v0\nreturn\n}";
    define(&mut module, "scribble", text);
    at_both_bases(&module.load().unwrap(), Config::new(), |guest| {
        assert_eq!([(); 2].map(|()| guest.call::<(), u64>("accumulate", ()).unwrap()), [49, 98]);
        assert_eq!(guest.call::<(), ()>("scribble", ()).unwrap_err().trap().unwrap().kind(), TrapKind::MemoryAccess);
    });
}

#[test]
fn each_thread_has_its_own_thread_local_data() {
    let mut module = new_module();
    add_data(&mut module, true, true, |data| data.define(40u64.to_le_bytes().into()));
    add_data(&mut module, true, true, |data| data.define_zeroinit(8));
    let text = "function u0:0(i64) -> i64 system_v {
        gv0 = symbol tls u1:0
        gv1 = symbol tls u1:1
    block0(v0: i64):
        v1 = tls_value.i64 gv0
        v2 = tls_value.i64 gv1
        v3 = load.i64 v1
        v4 = load.i64 v2
        v5 = iadd v4, v0
        store v5, v2
        v6 = iadd v3, v5
        return v6
    }";
    define(&mut module, "count", text);
    at_both_bases(&module.load().unwrap(), Config::new(), |guest| {
        assert_eq!([1, 2].map(|step| guest.call::<u64, u64>("count", step).unwrap()), [41, 43]);
        let mut other = guest.share().unwrap();
        assert_eq!(std::thread::spawn(move || other.call::<u64, u64>("count", 10).unwrap()).join().unwrap(), 50);
        assert_eq!(guest.call::<u64, u64>("count", 0).unwrap(), 43);
    });
}

#[test]
fn imports_go_to_the_host() {
    let mut module = new_module();
    let signature = parse("function u0:0(i64, f64) -> f64 system_v {}").func.signature.clone();
    module.declare_function("scale", Linkage::Import, &signature).unwrap();
    module.declare_function("unused", Linkage::Import, &signature).unwrap();
    let text = "function u0:2() -> f64 system_v {
        fn0 = u0:0(i64, f64) -> f64 system_v
    block0:
        v0 = iconst.i64 3
        v1 = f64const 0x1.8p0
        v2 = call fn0(v0, v1)
        return v2
    }";
    define(&mut module, "run", text);
    let jit = module.load().unwrap();
    assert_eq!(jit.module().imports().collect::<Vec<_>>(), ["scale"]);
    let config = Config::new().import("scale", |_, (count, size): (i64, f64)| Ok(count as f64 * size));
    at_both_bases(&jit, config, |guest| assert_eq!(guest.call::<(), f64>("run", ()).unwrap(), 4.5));
}

#[test]
fn the_built_in_memory_functions_match_rusts() {
    let mut module = new_module();
    for (name, value, result) in
        [("Memmove", "i64", "i64"), ("Memcpy", "i64", "i64"), ("Memset", "i32", "i64"), ("Memcmp", "i64", "i32")]
    {
        let signature = format!("(i64, {value}, i64) -> {result} system_v");
        let body = format!("block0(v0: i64, v1: {value}, v2: i64):\nv3 = call fn0(v0, v1, v2)\nreturn v3");
        define(&mut module, name, &format!("function u0:0{signature} {{\nfn0 = %{name}{signature}\n{body}\n}}"));
    }
    let original: Vec<u8> = (0..120u8).map(|index| (index % 40).wrapping_mul(37) + index / 75).collect();
    at_both_bases(&module.load().unwrap(), Config::new(), |guest| {
        let buffer = guest.alloc::<u8>(original.len()).unwrap();
        for (size, (to, from)) in
            (0..50).flat_map(|size| [(0, 1), (1, 0), (3, 20), (20, 3), (0, 40), (60, 0)].map(|at| (size, at)))
        {
            let at = |offset| buffer.ptr().at(offset);
            let mut run = |name, second: u64| {
                guest.write_slice(buffer.ptr(), &original).unwrap();
                let result: u64 = guest.call(name, (at(to), second, size)).unwrap();
                let mut after = original.clone();
                guest.read_into(buffer.ptr(), &mut after).unwrap();
                (result, after)
            };
            let (mut moved, mut filled) = (original.clone(), original.clone());
            moved.copy_within(from..from + size, to);
            filled[to..to + size].fill(0xab);
            let copier = if to.abs_diff(from) < size { "Memmove" } else { "Memcpy" };
            assert_eq!(run(copier, at(from).offset()), (Ptr::offset(at(to)), moved));
            assert_eq!(run("Memset", 0x1ab), (at(to).offset(), filled));
            let order = (run("Memcmp", at(from).offset()).0 as i32).cmp(&0);
            assert_eq!(order, original[to..to + size].cmp(&original[from..from + size]));
        }
    });
}

#[test]
fn code_that_the_caller_compiled_may_hold_tables_and_constants() {
    let mut module = new_module();
    let text = "function u0:0(f64) -> f64 system_v {\nblock0(v0: f64):\nv1 = fadd v0, v0\nreturn v1\n}";
    define(&mut module, "twice", text);
    let mut context = parse(
        "function u0:1(i32) -> f64 system_v {
            fn0 = u0:0(f64) -> f64 system_v
        block0(v0: i32):
            br_table v0, block3, [block1, block2]
        block1:
            v1 = vconst.f64x2 [0x1.8p0 0x1.0p4]
            v2 = splat.i32x4 v0
            v3 = fcvt_from_sint.f32x4 v2
            v4 = fvpromote_low v3
            v5 = fadd v1, v4
            v6 = extractlane v5, 1
            return v6
        block2:
            v7 = f64const 0x1.4p2
            v8 = call fn0(v7)
            return v8
        block3:
            v9 = f64const 0.0
            return v9
        }",
    );
    let id = module.declare_function("pick", Linkage::Export, &context.func.signature).unwrap();
    context.compile(module.isa(), &mut ControlPlane::default()).unwrap();
    let buffer = &context.compiled_code().unwrap().buffer;
    let relocs: Vec<_> =
        buffer.relocs().iter().map(|reloc| ModuleReloc::from_mach_reloc(reloc, &context.func, id)).collect();
    module.define_function_bytes(id, buffer.alignment.into(), buffer.data(), &relocs).unwrap();
    at_both_bases(&module.load().unwrap(), Config::new(), |guest| {
        assert_eq!([0, 1, 2].map(|index| guest.call::<u32, f64>("pick", index).unwrap()), [16.0, 10.0, 0.0]);
    });
}

#[test]
fn raw_code_can_call_preserve_all_only_directly() {
    // mov $42,%r11d; push %rax; call keeper; pop %rax; mov %r11,%rax; ret
    let calls = [0x41, 0xbb, 42, 0, 0, 0, 0x50, 0xe8, 0, 0, 0, 0, 0x58, 0x4c, 0x89, 0xd8, 0xc3];
    // movabs $keeper,%rax; ret
    let takes_address = [0x48, 0xb8, 0, 0, 0, 0, 0, 0, 0, 0, 0xc3];
    let load = |code: &[u8], offset, kind, addend| {
        let mut module = new_module();
        let keeper = define(&mut module, "keeper", "function u0:0() preserve_all {\nblock0:\nreturn\n}");
        let raw = module.declare_function("raw", Linkage::Export, &module.make_signature()).unwrap();
        module
            .define_function_bytes(raw, 1, code, &[ModuleReloc { offset, kind, name: keeper.into(), addend }])
            .unwrap();
        module.load().map(|jit| (jit, keeper))
    };
    let (jit, keeper) = load(&calls, 8, Reloc::X86CallPCRel4, -4).unwrap();
    at_both_bases(&jit, Config::new(), |guest| assert_eq!(guest.call::<(), u64>("raw", ()).unwrap(), 42));
    assert!(jit.func::<(), ()>(keeper).is_err());
    let message = load(&takes_address, 2, Reloc::Abs8, 0).err().unwrap().to_string();
    assert!(message.starts_with("`keeper` is `preserve_all` and has its address taken"), "{message}");
}

/// Function `index` adds its index to what a function far before it returns, calling it directly or by pointer.
fn link_of_chain(index: u32) -> Function {
    let callee = index / 2;
    let call = match index {
        0 => "v2 = iadd v0, v0",
        _ if index.is_multiple_of(2) => "v2 = call fn0(v0)",
        _ => "v1 = func_addr.i64 fn0\nv2 = call_indirect sig0, v1(v0)",
    };
    let text = format!(
        "function u0:{index}(i64) -> i64 system_v {{
            sig0 = (i64) -> i64 system_v
            fn0 = u0:{callee} sig0
        block0(v0: i64):
            {call}
            v3 = vconst.i64x2 [{index} 1]
            v4 = splat.i64x2 v2
            v5 = iadd v3, v4
            v6 = extractlane v5, 0
            return v6
        }}"
    );
    parse(&text).func
}

#[test]
fn a_large_module_is_the_same_however_it_is_defined() {
    const COUNT: u32 = 1500;
    let [mut one_by_one, mut at_once] = [(); 2].map(|()| new_module());
    let functions: Vec<_> = (0..COUNT).map(|index| (FuncId::from_u32(index), link_of_chain(index))).collect();
    for module in [&mut one_by_one, &mut at_once] {
        for (_, function) in &functions[1..] {
            module.declare_anonymous_function(&function.signature).unwrap();
        }
        module.declare_function("last", Linkage::Export, &functions[0].1.signature).unwrap();
    }
    for (id, function) in functions.clone() {
        one_by_one.define_function(id, &mut cranelift_codegen::Context::for_function(function)).unwrap();
    }
    at_once.define_functions(functions).unwrap();
    let object = at_once.finish().emit().unwrap();
    assert!(object == one_by_one.finish().emit().unwrap());

    let options =
        halite_linker::Options { library: true, start_files: false, default_libraries: false, ..Default::default() };
    let linked = halite_linker::link(&[halite_linker::Input::memory("chain.o", &object)], &options).unwrap();
    let module = halite_runtime::Module::new(linked).unwrap();
    assert_eq!(module.exports().collect::<Vec<_>>(), ["last"]);
    let chain = std::iter::successors(Some(COUNT - 1), |&index| (index > 0).then_some(index / 2));
    let mut guest = halite_runtime::Instance::new(&module, &Config::new()).unwrap();
    assert_eq!(guest.call::<u64, u64>("last", 5).unwrap(), 10 + u64::from(chain.sum::<u32>()));
}

#[test]
fn misuse_is_an_error() {
    let calls = |callee| parse(&format!("function u0:0() {{\nfn0 = {callee}()\nblock0:\ncall fn0()\nreturn\n}}"));
    let mut module = new_module();
    let signature = calls("u0:0").func.signature.clone();
    let [caller, missing] =
        ["caller", "missing"].map(|name| module.declare_function(name, Linkage::Local, &signature).unwrap());
    let mut message = |id, callee| module.define_function(id, &mut calls(callee)).map_err(|error| error.to_string());
    assert!(message(caller, "u0:7").unwrap_err().contains("`caller` refers to u0:7, which is not declared"));
    assert!(message(caller, "%other").unwrap_err().contains("refers to %other"));
    assert!(message(FuncId::from_u32(9), "u0:0").unwrap_err().contains("Undeclared"));
    message(caller, "u0:1").unwrap();
    assert!(message(caller, "u0:1").unwrap_err().contains("Duplicate"));
    assert!(module.define_function_bytes(missing, 3, &[0xc3], &[]).unwrap_err().to_string().contains("alignment 3"));
    assert!(module.declare_function("a\0b", Linkage::Local, &signature).is_err());

    let data = module.declare_data("data", Linkage::Export, true, false).unwrap();
    assert!(module.declare_data("data", Linkage::Export, true, true).is_err());
    assert!(module.define_data(data, &DataDescription::new()).unwrap_err().to_string().contains("has no contents"));
    assert!(module.finish().emit().unwrap_err().to_string().contains("`missing` is local and used, but not defined"));
}

#[test]
fn an_empty_module_loads() {
    assert_eq!(new_module().load().unwrap().module().exports().count(), 0);
}

#[test]
fn a_loaded_module_takes_the_address_of_an_import_and_keeps_its_own_names() {
    let text = "function u0:1() -> i64 system_v {\nsig0 = () -> i64 system_v\nfn0 = u0:0 sig0
        block0:\nv0 = func_addr.i64 fn0\nv1 = call_indirect sig0, v0()\nreturn v1\n}";
    for load in [ObjectModule::load, ObjectModule::load_with_c_library] {
        let mut module = new_module();
        module.declare_function("host", Linkage::Import, &parse(text).func.signature).unwrap();
        let ids = ["read", "write", "time", "malloc"].map(|name| define(&mut module, name, text));
        let jit = load(module).unwrap();
        at_both_bases(&jit, Config::new().import("host", |_, (): ()| Ok(5_i64)), |guest| {
            assert_eq!(ids.map(|id| jit.func::<(), i64>(id).unwrap().call(guest, ()).unwrap()), [5; 4]);
            assert_eq!(guest.call::<(), i64>("write", ()).unwrap(), 5);
        });
    }
}

#[test]
fn a_front_end_adds_to_the_products_object() {
    use halite_codegen::object::write::{Relocation, StandardSection, Symbol, SymbolSection};
    use halite_codegen::object::{RelocationFlags, SymbolFlags, SymbolKind, SymbolScope, elf};
    let mut module = new_module();
    let table = module.declare_data("table", Linkage::Import, false, false).unwrap();
    let number = module.declare_anonymous_data(true, false).unwrap();
    let mut description = DataDescription::new();
    description.define_zeroinit(8);
    module.define_data(number, &description).unwrap();
    let text = "function u0:0(i64) -> i64 system_v {\ngv0 = symbol u1:0\nblock0(v0: i64):
        v1 = symbol_value.i64 gv0\nv2 = iadd v1, v0\nv3 = load.i64 v2\nreturn v3\n}";
    let entry = define(&mut module, "entry", text);

    let mut product = module.finish();
    let (symbols, table) = ([product.function_symbol(entry), product.data_symbol(number)], product.data_symbol(table));
    assert_eq!(product.functions[entry], Some((symbols[0], true)));
    let section = product.object.section_id(StandardSection::ReadOnlyData);
    let value = product.object.append_section_data(section, &[0; 16], 8);
    *product.object.symbol_mut(table) = Symbol {
        name: b"table".into(),
        value,
        size: 16,
        kind: SymbolKind::Data,
        scope: SymbolScope::Linkage,
        weak: false,
        section: SymbolSection::Section(section),
        flags: SymbolFlags::None,
    };
    for (symbol, offset) in symbols.into_iter().zip([value, value + 8]) {
        let flags = RelocationFlags::Elf { r_type: elf::R_X86_64_64 };
        product.object.add_relocation(section, Relocation { offset, symbol, addend: 0, flags }).unwrap();
    }
    let options =
        halite_linker::Options { library: true, start_files: false, default_libraries: false, ..Default::default() };
    let linked = halite_linker::link(&[halite_linker::Input::memory("test.o", &product.emit().unwrap())], &options);
    let linked = halite_runtime::Module::new(linked.unwrap()).unwrap();
    let mut guest = halite_runtime::Instance::new(&linked, &Config::new()).unwrap();
    assert_eq!(guest.call::<u64, u64>("entry", 0).unwrap(), linked.export("entry").unwrap());
    let number: halite_runtime::Ptr<u64> = guest.call("entry", 8).unwrap();
    guest.write(number, 1).unwrap();
    let error = guest.call::<u64, u64>("entry", 1 << 30).unwrap_err();
    assert_eq!(error.trap().unwrap().site().unwrap().text, "heap_oob");

    let mut module = new_module();
    module.declare_function("missing", Linkage::Local, &module.make_signature()).unwrap();
    let caller = define(&mut module, "caller", "function u0:1() {\nfn0 = u0:0()\nblock0:\ncall fn0()\nreturn\n}");
    let product = module.finish();
    let _ = product.function_symbol(caller);
    assert!(product.object.write().unwrap_err().to_string().contains("`missing` is local and used"));
}
