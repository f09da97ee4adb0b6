//! Functions, data and objects, one addition after another.

use super::{add, builder, call, declare, define_data, in_each_mode, leaf, unary, with_data};
use crate::{define, parse};
use cranelift_codegen::binemit::Reloc;
use cranelift_module::{FuncId, Linkage, Module, ModuleReloc};
use halite_assembler::{Access, Assembler, Op};
use halite_codegen::{JITModule, Symbol};
use halite_runtime::{Error, Func, Ptr, TrapKind};
use iced_x86::{Code, Instruction, MemoryOperand, Register};

const COUNT: &str = "v1 = symbol_value.i64 gv0\nv2 = load.i64 v1\nv9 = iadd v2, v0\nstore v9, v1";

#[test]
fn new_code_uses_the_code_and_data_that_are_there() {
    in_each_mode(
        |builder| builder,
        |mut module| {
            let total = define_data(&mut module, "total", true, |data| data.define_zeroinit(8));
            let count = add(&mut module, "count", &with_data(total, leaf(COUNT)));
            assert_eq!(call(&mut module, count, 5), 5);
            let twice = add(&mut module, "twice", &unary(count, "v1 = call fn0(v0)\nv9 = call fn0(v0)"));
            assert_eq!(call(&mut module, twice, 10), 25);

            let (place, size) = module.get_finalized_data(total);
            assert_eq!((module.instance().unwrap().read(place.cast::<i64>()).unwrap(), size), (25, 8));
            module.instance().unwrap().write(place.cast::<i64>(), 100).unwrap();
            let by_pointer = Func::<i64, i64>::from(module.get_finalized_function(count));
            assert_eq!(by_pointer.call(module.instance().unwrap(), 1).unwrap(), 101);
            assert!(module.define_data(total, &cranelift_module::DataDescription::new()).is_err());
        },
    );
}

#[test]
fn host_functions_are_called_directly_by_address_and_from_a_table() {
    in_each_mode(
        |builder| {
            let lookup = |name: &str| (name == "negate").then(|| Symbol::function(|_, number: i64| Ok(-number)));
            builder.symbol("square", |_, number: i64| Ok(number * number)).symbol_lookup_fn(Box::new(lookup))
        },
        |mut module| {
            let [square, negate] = ["square", "negate"].map(|name| declare(&mut module, name, Linkage::Import));
            let table = define_data(&mut module, "table", false, |data| {
                data.define_zeroinit(16);
                for (offset, id) in [(0, square), (8, negate)] {
                    let function = data.import_function(id.into());
                    data.write_function_addr(offset, function);
                }
            });
            let body = "v1 = call fn0(v0)\nv2 = func_addr.i64 fn0\nv3 = call_indirect sig0, v2(v1)
                v4 = symbol_value.i64 gv0\nv5 = load.i64 v4+8\nv9 = call_indirect sig0, v5(v3)";
            let all = add(&mut module, "all", &with_data(table, unary(square, body)));
            assert_eq!(call(&mut module, all, 3), -81);
            let (first, address) = (module.get_finalized_data(table).0, module.get_address(&square.into()).unwrap());
            assert_eq!(module.instance().unwrap().read(first.cast::<u64>()).unwrap(), address.offset());
        },
    );
}

#[test]
fn thousands_of_functions_go_in_at_once() {
    const COUNT: u32 = 3000;
    for hotswap in [false, true] {
        let mut builder = builder();
        builder.hotswap(hotswap);
        let mut module = JITModule::new(builder);
        let first = add(&mut module, "f0", &leaf("v9 = udiv v0, v0"));
        let link = |index: u32| unary(FuncId::from_u32(index / 2), "v1 = call fn0(v0)\nv9 = iadd v1, v0");
        let ids = Vec::from_iter((1..COUNT).map(|index| define(&mut module, &format!("f{index}"), &link(index))));
        module.finalize_definitions().unwrap();
        for &id in ids.iter().step_by(97).chain([&first]) {
            assert_eq!(call(&mut module, id, 5), 1 + 5 * i64::from(u32::BITS - id.as_u32().leading_zeros()));
            assert_eq!(module.function_code(id).unwrap().id, id);
        }
        let frames = module.call::<i64, i64>(ids[ids.len() - 1], 0).unwrap_err().trap().unwrap().backtrace();
        let callers = (0..=12).rev().map(|shift| format!("f{}", (COUNT - 1) >> shift));
        assert_eq!(Vec::from_iter(frames.into_iter().map(|frame| frame.function.unwrap())), Vec::from_iter(callers));
    }
}

#[test]
fn a_module_finds_nothing_of_those_before_it() {
    let mut old = Vec::new();
    for _ in 0..3 {
        let mut module = JITModule::new(builder());
        for &place in &old {
            assert!(module.instance().unwrap().read(Ptr::<u8>::new(place)).is_err());
        }
        let total = define_data(&mut module, "total", true, |data| data.define_zeroinit(8));
        let count = add(&mut module, "count", &with_data(total, leaf(COUNT)));
        assert_eq!(call(&mut module, count, 5), 5);
        old.extend([module.get_finalized_function(count), module.get_finalized_data(total).0].map(Ptr::offset));
    }
}

#[test]
fn a_hosts_buffer_can_be_a_data_object() {
    let mut module = JITModule::new(builder());
    let buffer = module.instance().unwrap().alloc_value(40_i64).unwrap();
    module.define_symbol("total", Symbol::address(buffer.ptr()));
    let total = module.declare_data("total", Linkage::Import, true, false).unwrap();
    let count = add(&mut module, "count", &with_data(total, leaf(COUNT)));
    assert_eq!((call(&mut module, count, 2), module.instance().unwrap().read(buffer.ptr()).unwrap()), (42, 42));
    module.reset().unwrap();
    assert!(module.get_address(&total.into()).is_err(), "the buffer has gone");
}

#[test]
fn constants_cannot_be_written_and_new_data_is_aligned_and_zero() {
    let mut module = JITModule::new(builder());
    let store = add(&mut module, "store", &leaf("store v0, v0\nv9 = iadd v0, v0"));
    let first = define_data(&mut module, "first", true, |data| data.define_zeroinit(1));
    let constant = define_data(&mut module, "constant", false, |data| data.define_zeroinit(8));
    module.finalize_definitions().unwrap();
    let [first, constant] = [first, constant].map(|id| module.get_finalized_data(id).0);
    module.instance().unwrap().write(first.cast(), [0xff_u8; 9000]).unwrap();
    for (name, size, align) in [("small", 16, 1), ("aligned", 100, 4096), ("large", 1 << 20, 1 << 16)] {
        let id = define_data(&mut module, name, true, |data| {
            data.define_zeroinit(size);
            data.set_align(align);
        });
        module.finalize_definitions().unwrap();
        let place = module.get_finalized_data(id).0;
        assert_eq!(place.offset() % align.max(8), 0);
        assert!(module.instance().unwrap().read_slice(place.slice(size)).unwrap().iter().all(|&byte| byte == 0));
    }
    let error = module.call::<Ptr<u8>, i64>(store, constant).unwrap_err();
    assert_eq!(error.trap().unwrap().kind(), TrapKind::MemoryAccess);
}

#[test]
fn assembled_code_and_compiled_code_call_each_other() {
    let mut asm = Assembler::new();
    let (double, step) = (asm.symbol("double"), asm.data("step", &3_i64.to_le_bytes(), 8, Access::Writable, &[]));
    asm.function("step_and_double");
    let add_step = Instruction::with2(Code::Add_r64_rm64, Register::RDI, MemoryOperand::with_base(Register::RIP));
    asm.emit(Op::with_address(add_step.unwrap(), step)).unwrap();
    asm.emit(Op::with_address(Instruction::with_branch(Code::Jmp_rel32_64, 0).unwrap(), double)).unwrap();
    let object = asm.finish().unwrap();
    for hotswap in [false, true] {
        in_each_mode(
            |builder| builder.hotswap(hotswap),
            |mut module| {
                let assembled = declare(&mut module, "step_and_double", Linkage::Import);
                let step = module.declare_data("step", Linkage::Import, true, false).unwrap();
                define(&mut module, "double", &leaf("v9 = iadd v0, v0"));
                module.define_object(&*object).unwrap();
                let early = add(&mut module, "early", &unary(assembled, "v9 = call fn0(v0)"));
                let late = add(&mut module, "late", &with_data(step, leaf(COUNT)));
                assert_eq!([(early, 1), (late, 1), (assembled, 1)].map(|(id, n)| call(&mut module, id, n)), [8, 4, 10]);
                assert_eq!(module.get_finalized_data(step).1, 8);
                module.define_object(&*object).unwrap();
                assert!(module.finalize_definitions().unwrap_err().to_string().contains("is defined twice"));
            },
        );
    }
}

#[test]
fn code_given_as_bytes_keeps_its_tables_and_constants() {
    let text = "function u0:0(i32) -> f64 system_v {
    block0(v0: i32):
        br_table v0, block1, [block2, block1]
    block1:
        v1 = vconst.f64x2 [0x1.0p0 0x1.0p1]
        v2 = extractlane v1, 1
        return v2
    block2:
        v3 = f64const 0x1.0p4
        return v3
    }";
    in_each_mode(
        |builder| builder,
        |mut module| {
            let mut context = parse(text);
            context.compile(module.isa(), &mut Default::default()).unwrap();
            let buffer = &context.compiled_code().unwrap().buffer;
            for name in ["first", "second"] {
                let id = module.declare_function(name, Linkage::Local, &context.func.signature).unwrap();
                module.define_function_bytes(id, buffer.alignment.into(), buffer.data(), &[]).unwrap();
                module.finalize_definitions().unwrap();
                assert_eq!([0, 1, 2].map(|index| module.call::<u32, f64>(id, index).unwrap()), [16.0, 2.0, 2.0]);
            }
            // mov first@GOTPCREL(%rip),%rax; ret
            let (id, first) = (declare(&mut module, "address", Linkage::Local), FuncId::from_u32(0));
            let entry = ModuleReloc { offset: 3, kind: Reloc::X86GOTPCRel4, name: first.into(), addend: -4 };
            module.define_function_bytes(id, 1, &[0x48, 0x8b, 0x05, 0, 0, 0, 0, 0xc3], &[entry]).unwrap();
            module.finalize_definitions().unwrap();
            assert_eq!(call(&mut module, id, 0) as u64, module.get_finalized_function(first).offset());
        },
    );
}

#[test]
fn a_reset_removes_the_definitions_and_a_snapshot_keeps_them() {
    let mut module = JITModule::new(builder());
    let double = add(&mut module, "double", &leaf("v9 = iadd v0, v0"));
    let old = module.func::<i64, i64>(double).unwrap();
    let mut copy = module.instance().unwrap().snapshot().unwrap().instantiate().unwrap();
    assert_eq!(Func::<i64, i64>::at(old.offset()).call(&mut copy, 4).unwrap(), 8);

    module.instance().unwrap().reset().unwrap();
    for result in [module.finalize_definitions(), module.finalize_in(&mut copy)] {
        assert!(result.unwrap_err().to_string().contains("JITModule::reset"));
    }
    module.reset().unwrap();
    assert!(module.func::<i64, i64>(double).is_err());
    add(&mut module, "double", &leaf("v9 = imul v0, v0"));
    assert!(matches!(old.call(module.instance().unwrap(), 4), Err(Error::Foreign(_))));
    assert_eq!(call(&mut module, double, 4), 16);
}

#[test]
fn empty_objects_have_addresses_of_their_own_and_an_absent_weak_one_has_none() {
    let mut module = JITModule::new(builder());
    let tags = ["first", "second"].map(|name| define_data(&mut module, name, false, |data| data.define_zeroinit(0)));
    module.finalize_definitions().unwrap();
    assert_ne!(module.get_finalized_data(tags[0]).0, module.get_finalized_data(tags[1]).0);
    let (weak, absent) =
        (declare(&mut module, "weak", Linkage::Preemptible), declare(&mut module, "absent", Linkage::Import));
    assert_eq!(module.get_address(&weak.into()).unwrap().offset(), 0);
    assert!(module.get_address(&absent.into()).unwrap_err().to_string().contains("`absent`"));
}

#[test]
fn a_function_given_as_bytes_preserves_all_for_later_callers() {
    in_each_mode(
        |builder| builder,
        |mut module| {
            let signature = cranelift_codegen::ir::Signature::new(cranelift_codegen::isa::CallConv::PreserveAll);
            let keep = module.declare_function("keep", Linkage::Local, &signature).unwrap();
            module.define_function_bytes(keep, 1, &[0xc3], &[]).unwrap();
            module.finalize_definitions().unwrap();
            // mov %rdi,%r11; call keep; mov %r11,%rax; ret
            let (caller, code) =
                (declare(&mut module, "caller", Linkage::Local), b"\x49\x89\xfb\xe8\0\0\0\0\x4c\x89\xd8\xc3");
            let callee = ModuleReloc { offset: 4, kind: Reloc::X86CallPCRel4, name: keep.into(), addend: -4 };
            module.define_function_bytes(caller, 1, code, &[callee]).unwrap();
            module.finalize_definitions().unwrap();
            assert_eq!(call(&mut module, caller, 7), 7);

            define_data(&mut module, "table", false, |data| {
                data.define_zeroinit(8);
                let function = data.import_function(keep.into());
                data.write_function_addr(0, function);
            });
            assert!(module.finalize_definitions().unwrap_err().to_string().contains("has its address taken"));
        },
    );
}
