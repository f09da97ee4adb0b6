//! A JIT beside the C library, or beside a language's own runtime.

use super::{add, builder, call, declare, define_data, in_each_mode, leaf, unary, with_data};
use crate::define;
use cranelift_module::{Linkage, Module};
use halite_codegen::{JITModule, Library, Symbol};
use halite_linker::{Input, Options};
use halite_runtime::{Config, Func, Instance, Ptr};
use std::process::Command;

#[test]
fn the_c_library_is_there_on_request_and_no_name_collides() {
    let mut bare = JITModule::new(builder());
    let labs = declare(&mut bare, "labs", Linkage::Import);
    define(&mut bare, "f", &unary(labs, "v9 = call fn0(v0)"));
    assert!(bare.finalize_definitions().is_err());

    in_each_mode(
        |builder| builder.c_library(),
        |mut module| {
            module.instance().unwrap().capture(1, 100).unwrap();
            let names = ["read", "write", "open", "index", "time", "malloc", "ceil"];
            let own = names.map(|name| add(&mut module, name, &leaf("v9 = ineg v0")));
            assert_eq!(own.map(|id| call(&mut module, id, 3)), [-3; 7]);
            // This is the front end's to define, so it does not find the C library's.
            let close = declare(&mut module, "close", Linkage::Export);
            define(&mut module, "early", &unary(close, "v9 = call fn0(v0)"));
            assert!(module.finalize_definitions().is_err());

            for name in ["__printf_chk", "__stack_chk_fail", "__cxa_atexit", "__udivti3"] {
                let id = declare(&mut module, name, Linkage::Import);
                module.get_address(&id.into()).unwrap();
            }

            let format = define_data(&mut module, "format", false, |data| data.define(b"%g\0"[..].into()));
            let stdout = module.declare_data("stdout", Linkage::Import, false, false).unwrap();
            let fprintf = declare(&mut module, "fprintf", Linkage::Import).as_u32();
            let text = format!(
                "function u0:0(f64) system_v {{
                    gv0 = symbol u1:{}\ngv1 = symbol u1:{}
                    fn0 = u0:{fprintf}(i64, i64, f64) system_v\nfn1 = %CeilF64(f64) -> f64 system_v
                block0(v0: f64):
                    v1 = symbol_value.i64 gv0\nv2 = load.i64 v1\nv3 = symbol_value.i64 gv1
                    v4 = call fn1(v0)\ncall fn0(v2, v3, v4)\nreturn
                }}",
                stdout.as_u32(),
                format.as_u32()
            );
            let show = add(&mut module, "show", &text);
            module.call::<f64, ()>(show, 2.5).unwrap();
            // A stopped guest cannot flush, so this shows that nothing waits in a buffer.
            let instance = module.instance().unwrap();
            instance.canceller().cancel();
            assert_eq!(instance.take_output(1).unwrap().bytes, b"3");
        },
    );
}

/// The ordinary object of a C++ `source`.
fn compile(source: &str) -> Vec<u8> {
    let directory = tempfile::tempdir().unwrap();
    std::fs::write(directory.path().join("source.cc"), source).unwrap();
    let status = Command::new("c++").args(["-O1", "-g", "-fPIC", "-c", "source.cc"]).current_dir(&directory).status();
    assert!(status.expect("these tests need `c++`").success());
    std::fs::read(directory.path().join("source.o")).unwrap()
}

fn rewrite(source: &str) -> Vec<u8> {
    halite_rewriter::rewrite_object(&compile(source), &Default::default()).unwrap().bytes
}

#[test]
fn a_name_has_one_meaning_for_objects_and_the_front_end() {
    let mut builder = builder();
    builder.symbol("promised", |_, number: i64| Ok(number));
    let mut module = JITModule::new(builder);
    let weak = r#"extern "C" { [[gnu::weak]] long pick() { return 1; } long ask(long) { return -pick(); } }"#;
    for source in [weak, r#"extern "C" long pick() { return 2; }"#] {
        module.define_object(rewrite(source)).unwrap();
    }
    module.finalize_definitions().unwrap();
    let ask = declare(&mut module, "ask", Linkage::Export);
    assert_eq!(call(&mut module, ask, 0), -2);
    let again = module.define_function(ask, &mut crate::parse(&leaf("v9 = ineg v0")));
    assert!(matches!(again, Err(cranelift_module::ModuleError::DuplicateDefinition(_))));

    declare(&mut module, "promised", Linkage::Export);
    for (source, reason) in [
        (r#"extern "C" long promised(long); long early() { return promised(1); }"#, "`promised` is used, but not"),
        (r#"extern "C" long pick(); char peek() { return *(volatile char *)pick; }"#, "`pick` is code that"),
    ] {
        module.define_object(rewrite(source)).unwrap();
        let message = module.finalize_definitions().unwrap_err().to_string();
        assert!(message.contains(reason), "{message}");
    }
}

#[test]
fn a_rewritten_object_is_added_or_refused_with_its_reason() {
    let source = r#"extern "C" long twice(long);
        long calls;
        extern "C" long pick(long n) {
            calls++;
            switch (n) { case 0: return "text"[calls]; case 1: return twice(calls); case 2: return 9;
                case 3: return twice(7) + 1; case 4: return -calls; default: return *(volatile long *)n; }
        }"#;
    let mut module = JITModule::new(builder());
    assert!(module.define_object(compile(source)).unwrap_err().to_string().contains("halite rewrite"));
    add(&mut module, "twice", &leaf("v9 = iadd v0, v0"));
    module.define_object(rewrite(source)).unwrap();
    let pick = declare(&mut module, "pick", Linkage::Import);
    let caller = add(&mut module, "caller", &unary(pick, "v9 = call fn0(v0)"));
    assert_eq!([0, 1, 2, 3, 4].map(|number| call(&mut module, caller, number)), [b'e'.into(), 4, 9, 15, -5]);

    for (source, reason) in [
        ("thread_local int local; int get() { return local; }", "thread-local"),
        ("extern \"C\" long twice(long); long first = twice(1);", "constructors"),
        ("extern \"C\" long twice(long); char peek() { return *(volatile char *)twice; }", "is code that"),
    ] {
        module.define_object(rewrite(source)).unwrap();
        let message = module.finalize_definitions().unwrap_err().to_string();
        assert!(message.contains(reason), "{message}");
    }
    let frames = module.call::<i64, i64>(caller, 8).unwrap_err().trap().unwrap().backtrace();
    let frames = Vec::from_iter(frames.iter().map(|frame| (frame.function.as_deref().unwrap(), frame.line)));
    assert_eq!(frames, [("pick", Some(6)), ("caller", None)]);
}

const RUNTIME: &str = r#"
#include <pthread.h>
extern "C" {
long limit = 10;
long report(long);
long check(long number) { if (number > limit) throw number; return report(number); }
long guarded(long (*work)(long), long number) { try { return work(number); } catch (long thrown) { return -thrown; } }
long on_thread(void *(*work)(void *), void *argument) {
    pthread_t thread;
    return pthread_create(&thread, 0, work, argument) || pthread_join(thread, &argument) ? -1 : (long)argument;
}
}"#;

#[test]
fn a_languages_runtime_shares_the_sandbox_and_unwinds_through_added_code() {
    let runtime = compile(RUNTIME);
    let exports = ["check", "guarded", "on_thread", "__register_frame"].map(String::from).into();
    let options =
        Options { library: true, threads: true, exports, imports: vec!["report".into()], ..Options::default() };
    let inputs = [Input::memory("runtime.o", &runtime), Input::library("stdc++")];
    let library = Library::new(halite_linker::link(&inputs, &options).unwrap()).unwrap();
    in_each_mode(
        |builder| builder.library(library.clone()).symbol("report", |_, number: i64| Ok(100 * number)),
        |mut module| {
            let check = declare(&mut module, "check", Linkage::Import);
            let inner = add(&mut module, "inner", &unary(check, "v1 = call fn0(v0)\nv9 = iadd v1, v0"));
            let outer = add(&mut module, "outer", &unary(inner, "v1 = call fn0(v0)\nv9 = iadd v1, v0"));
            let outer: Func<i64, i64> = module.func(outer).unwrap();
            let run = |module: &mut JITModule, number| module.instance().unwrap().call("guarded", (outer, number));
            assert_eq!([3, 11].map(|number: i64| -> i64 { run(&mut module, number).unwrap() }), [306, -11]);

            // The code changes its form while this function waits for the thread that it starts.
            let on_thread = declare(&mut module, "on_thread", Linkage::Import).as_u32();
            let text = leaf(&format!("v1 = iconst.i64 {}\nv2 = call fn1(v1, v0)\nv9 = ineg v2", outer.offset()));
            let text = text.replace("block0", &format!("fn1 = u0:{on_thread}(i64, i64) -> i64 system_v\nblock0"));
            let starter = add(&mut module, "starter", &text);
            assert_eq!((call(&mut module, starter, 4), run(&mut module, 12).unwrap()), (-408, -12));

            let limit = module.declare_data("limit", Linkage::Import, true, false).unwrap();
            let get = add(&mut module, "get", &with_data(limit, leaf("v1 = symbol_value.i64 gv0\nv9 = load.i64 v1")));
            let place: Ptr<i64> = module.get_address(&limit.into()).unwrap().cast();
            module.instance().unwrap().write(place, 20).unwrap();
            assert_eq!(call(&mut module, get, 0), 20);

            module.define_symbol("report", Symbol::function(|_, number: i64| Ok(-number)));
            module.reset().unwrap();
            let report = declare(&mut module, "report", Linkage::Import);
            let later = add(&mut module, "later", &unary(report, "v9 = call fn0(v0)"));
            assert_eq!(call(&mut module, later, 3), -3);
        },
    );

    // An instance from elsewhere offers the library's variables and imports too.
    let config = Config::new().room_for_code(1 << 20).import("report", |_, number: i64| Ok(7 * number));
    let (mut instance, mut builder) = (Instance::new(library.module(), &config).unwrap(), builder());
    builder.library(library);
    let mut module = JITModule::new(builder);
    let limit = module.declare_data("limit", Linkage::Import, true, false).unwrap();
    let body = "v1 = symbol_value.i64 gv0\nv2 = load.i64 v1\nv9 = call fn0(v2)";
    let text = with_data(limit, unary(declare(&mut module, "report", Linkage::Import), body));
    let id = define(&mut module, "f", &text);
    module.finalize_in(&mut instance).unwrap();
    assert_eq!(module.func::<i64, i64>(id).unwrap().call(&mut instance, 0).unwrap(), 70);
}
