//! Traps, lines, metadata, `gdb` and `perf` in added code.

use super::{add, builder, call, in_each_mode, leaf, unary};
use crate::metadata::{CATCHER, INSPECT, TRAPS};
use cranelift_codegen::FinalizedMachExceptionHandler as Handler;
use cranelift_codegen::ir::TrapCode;
use cranelift_module::{Linkage, Module};
use halite_codegen::{JITBuilder, JITModule};
use std::process::{Command, Stdio};

#[test]
fn a_trap_has_its_code_lines_and_callers_even_after_a_reset() {
    let outer = "function u0:1(i64, i64) -> i64 system_v {\nfn0 = u0:0(i64, i64) -> i64 system_v
        block0(v0: i64, v1: i64):\n@0005 v2 = call fn0(v0, v1)\nreturn v2\n}";
    for hotswap in [false, true] {
        in_each_mode(
            |builder| builder.source_file("first.x").hotswap(hotswap),
            |mut module| {
                let inner = add(&mut module, "inner", TRAPS);
                module.source_file("second.x");
                let outer = add(&mut module, "outer", outer);
                let error = module.call::<(u64, u64), u64>(outer, (1, 0)).unwrap_err();
                let trap = error.trap().unwrap();
                let code = module.code_at(trap.address().unwrap().into()).unwrap();
                let offset = trap.address().unwrap() - code.start as u32;
                assert!(code.id == inner && code.info.traps.iter().any(|site| site.offset == offset));

                module.reset().unwrap();
                add(&mut module, "other", &leaf("v9 = udiv v0, v0"));
                let site = trap.site().unwrap();
                assert_eq!((site.code, site.location), (TrapCode::INTEGER_DIVISION_BY_ZERO.as_raw().get(), Some(0x22)));
                let frames = Vec::from_iter(trap.backtrace().iter().map(|frame| frame.to_string()[11..].to_owned()));
                assert_eq!(frames, ["inner at first.x:34", "outer at second.x:5"]);
            },
        );
    }
}

#[test]
fn a_stack_overflow_in_a_probe_has_its_callers() {
    let builder = JITBuilder::with_flags(&[("enable_probestack", "true")], cranelift_module::default_libcall_names());
    let mut module = JITModule::new(builder.unwrap());
    let text = leaf("v1 = stack_addr.i64 ss0\nv9 = call fn0(v1)").replace("sig0 =", "ss0 = explicit_slot 9000\nsig0 =");
    let endless = add(&mut module, "endless", &text);
    let frames = module.call::<i64, i64>(endless, 0).unwrap_err().trap().unwrap().backtrace();
    assert!(frames.len() > 10 && frames.iter().all(|frame| frame.function.as_deref() == Some("endless")), "{frames:?}");
}

#[test]
fn a_return_address_leads_to_its_stack_map_and_its_handler() {
    let holder = "function u0:2(i64, i64) -> i64, i64 system_v {
        ss0 = explicit_slot 48\nfn0 = u0:0(i64) -> i64, i64 system_v
    block0(v0: i64, v1: i64):
        v5 = stack_addr.i64 ss0\nstore v1, v5+24
        v2, v3 = call fn0(v0), stack_map=[i64 @ ss0+24]\nreturn v2, v3
    }";
    in_each_mode(
        |builder| builder.hotswap(true),
        |mut module| {
            let [_, catcher, holder] = [("inspect", INSPECT), ("catcher", CATCHER), ("holder", holder)]
                .map(|(name, text)| add(&mut module, name, text));
            let map = module.function_code(holder).unwrap().info.stack_maps[0].clone();
            let (address, word): (u64, u64) =
                module.call(holder, (map.map.entries().next().unwrap().1, 0xfeed_u64)).unwrap();
            let base = module.instance().unwrap().base();
            let code = module.code_at(base + address).unwrap();
            assert_eq!((code.id, code.start + u64::from(map.return_address), word), (holder, address, 0xfeed));

            let (address, handler): (u64, u64) = module.call(catcher, ()).unwrap();
            let code = module.code_at(address).unwrap();
            let [Handler::Tag(_, offset)] = code.info.call_sites[0].handlers[..] else {
                panic!("there is one handler")
            };
            assert_eq!((code.id, code.start + u64::from(offset)), (catcher, handler));

            let table = module.declare_data("__start_halite_handlers", Linkage::Import, false, false).unwrap();
            let table = module.get_address(&table.into()).unwrap().cast::<[[u32; 4]; 2]>();
            let [first, rest] = module.instance().unwrap().read(table).unwrap();
            assert_eq!(([first[0], first[1], first[3]], rest), ([address as u32, handler as u32, 5], [0; 4]));
        },
    );
}

/// What the two tests below watch, in a process of its own. It adds more code to the page of a breakpoint, and switches form.
#[test]
#[ignore = "other tests run it"]
fn watched() {
    let mut builder = builder();
    builder.source_file("watched.x").configure(|config| config.zero_base(true));
    let mut module = JITModule::new(builder);
    let inner = add(&mut module, "added_inner", &leaf("@0007 v9 = imul v0, v0"));
    let outer = add(&mut module, "added_outer", &unary(inner, "@0009 v9 = call fn0(v0)"));
    assert_eq!(call(&mut module, outer, 3), 9);
    let _other = module.instance().unwrap().share().unwrap();
    add(&mut module, "added_last", &leaf("v9 = ineg v0"));
    assert_eq!(call(&mut module, outer, 4), 16);
}

fn watch(mut command: Command) -> (u32, String) {
    let command = command
        .args(["--exact", "jit::diagnostics::watched", "--ignored"])
        .stdout(Stdio::piped())
        .stderr(Stdio::piped());
    let child = command.spawn().expect("these tests need `gdb`");
    (child.id(), String::from_utf8(child.wait_with_output().unwrap().stdout).unwrap())
}

#[test]
fn gdb_stops_in_added_code_and_shows_its_callers() {
    let mut gdb = Command::new("gdb");
    let script = [
        "set breakpoint pending on",
        "set auto-solib-add off",
        "break added_inner",
        "run",
        "bt 2",
        "continue",
        "bt 2",
        "continue",
    ];
    gdb.args(["-nx", "-batch"]).args(script.iter().flat_map(|line| ["-ex", line]));
    gdb.arg("--args").arg(std::env::current_exe().unwrap());
    let (_, output) = watch(gdb);
    let count = |text: &str| output.lines().filter(|line| line.starts_with('#') && line.contains(text)).count();
    assert_eq!([count("added_inner () at watched.x:7"), count("added_outer () at watched.x:9")], [2, 2], "{output}");
    assert!(output.contains("1 passed"), "{output}");
}

#[test]
fn perf_is_told_the_names_of_added_functions() {
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.env("HALITE_PERF_MAP", "1");
    let (process, output) = watch(command);
    let path = format!("/tmp/perf-{process}.map");
    let map = std::fs::read_to_string(&path).unwrap();
    std::fs::remove_file(path).unwrap();
    let names = std::collections::BTreeSet::from_iter(map.lines().map(|line| line.split(' ').nth(2).unwrap()));
    assert!(
        output.contains("1 passed") && names == ["added_inner", "added_last", "added_outer"].into(),
        "{output}{map}"
    );
}
