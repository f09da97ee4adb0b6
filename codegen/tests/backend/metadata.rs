//! Trap codes, source locations, stack maps and handlers describe the sandboxed code.

use crate::{at_both_bases, at_each_base, define, new_module, parse};
use cranelift_codegen::FinalizedMachExceptionHandler as Handler;
use cranelift_codegen::ir::TrapCode;
use cranelift_codegen::settings::{self, Flags};
use cranelift_module::{DataDescription, Linkage, Module, ModuleRelocTarget, default_libcall_names};
use halite_codegen::{ObjectBuilder, ObjectModule, Target};
use halite_runtime::{Config, Ptr};

pub const TRAPS: &str = "function u0:0(i64, i64) -> i64 system_v {
block0(v0: i64, v1: i64):
@0011 trapz v0, user7
@0022 v2 = udiv v0, v1
@0033 v3 = load.i64 v2
@0044 return v3
}";

#[test]
fn a_trap_reports_its_code_location_and_callers() {
    [Target::X86_64, Target::Nacl64].into_iter().for_each(check_traps);
}

fn check_traps(target: Target) {
    let mut builder = ObjectBuilder::for_host("test").unwrap();
    builder.target(target).unwrap();
    let mut module = ObjectModule::new(builder);
    let inner = define(&mut module, "inner", TRAPS);
    let text = "function u0:1(i64, i64) -> i64 system_v {
        fn0 = u0:0(i64, i64) -> i64 system_v
    block0(v0: i64, v1: i64):
        v2 = call fn0(v0, v1)
        return v2
    }";
    define(&mut module, "outer", text);
    let jit = module.load().unwrap();
    let (start, info) = (jit.address(inner).unwrap() as u32, jit.function_info(inner).unwrap());
    at_each_base(&jit, target, Config::new(), |guest| {
        for (arguments, code, location) in [
            ((0, 1), TrapCode::unwrap_user(7), 0x11),
            ((1, 0), TrapCode::INTEGER_DIVISION_BY_ZERO, 0x22),
            ((8, 1), TrapCode::HEAP_OUT_OF_BOUNDS, 0x33),
        ] {
            let error = guest.call::<(u64, u64), u64>("outer", arguments).unwrap_err();
            let (trap, site) = (error.trap().unwrap(), error.trap().unwrap().site().unwrap());
            assert_eq!((site.code, site.location), (code.as_raw().get(), Some(location)));
            assert!(trap.to_string().contains(&code.to_string()));
            let backtrace = format!("{trap:#}");
            assert!(backtrace.rfind("inner") < backtrace.find("outer"), "{backtrace}");

            let offset = trap.address().unwrap() - start;
            assert!(info.traps.iter().any(|site| (site.offset, site.code) == (offset, code)));
            let range = info.source_ranges.iter().find(|range| range.code.contains(&offset));
            assert_eq!(range.unwrap().location.bits(), location);
            guest.reset().unwrap();
        }
    });
}

/// Returns the address that it will return to, and reads the word `v0` bytes above its caller's stack pointer.
pub const INSPECT: &str = "function u0:0(i64) -> i64, i64 system_v {
block0(v0: i64):
    v1 = get_return_address.i64
    v2 = get_frame_pointer.i64
    v3 = iadd v2, v0
    v4 = load.i64 v3+16
    return v1, v4
}";

#[test]
fn a_stack_map_is_found_by_return_address_and_locates_its_reference() {
    // Byte-wide results fill every register after the call. One of them in %r11 looks like a value kept across it.
    let lines = |line: fn(u32) -> String| (10..22).map(line).collect::<String>();
    let comparisons = lines(|n| format!("v{n}0 = iconst.i64 {n}\nv{n} = icmp ult v3, v{n}0\n"));
    let stores = lines(|n| format!("store v{n}, v5+{n}\n"));
    let text = format!(
        "function u0:1(i64, i64) -> i64, i64 system_v {{
            ss0 = explicit_slot 48
            fn0 = u0:0(i64) -> i64, i64 system_v
        block0(v0: i64, v1: i64):
            v5 = stack_addr.i64 ss0
            store v1, v5+24
            v2, v3 = call fn0(v0), stack_map=[i64 @ ss0+24]
            {comparisons}{stores}
            return v2, v3
        }}"
    );
    let unoptimised = cranelift_native::builder().unwrap().finish(Flags::new(settings::builder())).unwrap();
    let mut module = ObjectModule::new(ObjectBuilder::new(unoptimised, "test", default_libcall_names()).unwrap());
    define(&mut module, "inspect", INSPECT);
    let id = define(&mut module, "holder", &text);
    let jit = module.load().unwrap();
    let [map] = &jit.function_info(id).unwrap().stack_maps[..] else { panic!("there is one safepoint") };
    let (_, offset) = map.map.entries().next().unwrap();
    at_both_bases(&jit, Config::new(), |guest| {
        let seen: (u64, u64) = guest.call("holder", (offset, 0xfeed_u64)).unwrap();
        assert_eq!(seen, (jit.address(id).unwrap() + u64::from(map.return_address), 0xfeed));
    });
}

pub const CATCHER: &str = "function u0:1() -> i64, i64 system_v {
    sig0 = (i64) -> i64, i64 system_v
    fn0 = u0:0 sig0
block0:
    v0 = iconst.i64 0
    jump block1
block1:
    try_call fn0(v0), sig0, block2(ret0), [ tag5: block3(exn0) ]
block2(v1: i64):
    v2 = get_exception_handler_address.i64 block1, 0
    return v1, v2
block3(v3: i64):
    return v3, v3
}";

#[test]
fn handlers_agree_with_what_the_code_sees() {
    let mut module = new_module();
    define(&mut module, "inspect", INSPECT);
    let id = define(&mut module, "catcher", CATCHER);
    let jit = module.load().unwrap();
    let [site] = &jit.function_info(id).unwrap().call_sites[..] else { panic!("there is one try_call") };
    let [Handler::Tag(tag, handler)] = site.handlers[..] else { panic!("there is one handler") };
    let expected = [site.return_address, handler].map(|offset| jit.address(id).unwrap() + u64::from(offset));
    assert_eq!((tag.as_u32(), expected[1] % 32), (5, 0));
    at_both_bases(&jit, Config::new(), |guest| {
        assert_eq!(guest.call::<(), (u64, u64)>("catcher", ()).unwrap(), expected.into());
    });
}

#[test]
fn data_can_point_at_an_offset_that_cranelift_gave() {
    let mut module = new_module();
    define(&mut module, "inspect", INSPECT);
    let mut context = parse(CATCHER);
    let id = module.declare_function("catcher", Linkage::Export, &context.func.signature).unwrap();
    module.define_function(id, &mut context).unwrap();
    let site = context.compiled_code().unwrap().buffer.call_sites().next().unwrap();
    let [Handler::Tag(_, handler)] = *site.exception_handlers else { panic!("there is one handler") };

    let mut table = DataDescription::new();
    table.define_zeroinit(16);
    for (field, offset) in [(0, site.ret_addr), (8, handler)] {
        let place = table.import_function(ModuleRelocTarget::FunctionOffset(id, offset));
        table.write_function_addr(field, place);
    }
    let data = module.declare_anonymous_data(false, false).unwrap();
    module.define_data(data, &table).unwrap();
    let text = "function u0:2() -> i64 system_v {\ngv0 = symbol u1:0\nblock0:\nv0 = symbol_value.i64 gv0\nreturn v0\n}";
    define(&mut module, "table", text);
    at_both_bases(&module.load().unwrap(), Config::new(), |guest| {
        let table: Ptr<[u64; 2]> = guest.call("table", ()).unwrap();
        assert_eq!(guest.call::<(), (u64, u64)>("catcher", ()).unwrap(), guest.read(table).unwrap().into());
    });
}
