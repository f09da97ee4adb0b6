//! Code that is added or replaced while the guest runs.

use super::{add, call, declare, in_each_mode, leaf, unary};
use crate::{define, parse};
use cranelift_module::{Linkage, Module};
use halite_codegen::Symbol;
use halite_runtime::{Error, Func};
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

fn plus(number: i64) -> String {
    leaf(&format!("v1 = iconst.i64 {number}\nv9 = iadd v0, v1"))
}

#[test]
fn a_redefinition_reaches_old_callers_and_pointers() {
    in_each_mode(
        |builder| builder.hotswap(true),
        |mut module| {
            let f = define(&mut module, "f", &plus(1));
            assert!(module.prepare_for_function_redefine(f).is_err());
            let caller = add(&mut module, "caller", &unary(f, "v9 = call fn0(v0)"));
            let pointer = module.get_finalized_function(f);
            assert!(module.define_function(f, &mut parse(&plus(2))).is_err());
            for number in [2, 3] {
                module.prepare_for_function_redefine(f).unwrap();
                module.define_function(f, &mut parse(&plus(number))).unwrap();
                assert!(module.prepare_for_function_redefine(f).is_err());
                assert_eq!(call(&mut module, caller, 10), 9 + number);
                module.finalize_definitions().unwrap();
                assert_eq!((call(&mut module, caller, 10), module.get_finalized_function(f)), (10 + number, pointer));
                assert_eq!(Func::<i64, i64>::from(pointer).call(module.instance().unwrap(), 0).unwrap(), number);
            }
        },
    );
}

#[test]
fn a_function_is_compiled_when_it_is_first_called() {
    in_each_mode(
        |builder| builder.hotswap(true),
        |mut module| {
            let (mut instance, compilations) = (module.take_instance().unwrap(), Arc::new(AtomicU32::new(0)));
            assert!(module.finalize_definitions().unwrap_err().to_string().contains("finalize_in"));
            let compile = declare(&mut module, "compile", Linkage::Import);
            let lazy =
                define(&mut module, "lazy", &unary(compile, "v1 = call fn0(v0)\nv9 = call_indirect sig0, v1(v0)"));
            let shared = Arc::new(Mutex::new(module));
            let (weak, count) = (Arc::downgrade(&shared), compilations.clone());
            let function = Symbol::function(move |guest, _: i64| {
                let shared = weak.upgrade().unwrap();
                let mut module = shared.lock().unwrap();
                count.fetch_add(1, SeqCst);
                module.prepare_for_function_redefine(lazy).map_err(Error::host)?;
                module.define_function(lazy, &mut parse(&plus(7))).map_err(Error::host)?;
                module.finalize_in(guest).map_err(Error::host)?;
                module.func::<i64, i64>(lazy)
            });
            let mut module = shared.lock().unwrap();
            module.define_symbol("compile", function);
            module.finalize_in(&mut instance).unwrap();
            let lazy = module.func::<i64, i64>(lazy).unwrap();
            drop(module);
            assert_eq!([1, 2].map(|number| lazy.call(&mut instance, number).unwrap()), [8, 9]);
            assert_eq!(compilations.load(SeqCst), 1);
        },
    );
}

#[test]
fn a_thread_that_loops_in_old_code_meets_each_new_definition() {
    // It calls `f` until that has reached `v0`, and traps if it ever goes back.
    let body = "v1 = iconst.i64 0\njump block1(v1)\nblock1(v2: i64):\nv9 = call fn0(v1)\nv3 = icmp slt v9, v2
        trapnz v3, user1\nv4 = icmp eq v9, v0\nbrif v4, block2, block1(v9)\nblock2:";
    in_each_mode(
        |builder| builder.hotswap(true),
        |mut module| {
            let f = add(&mut module, "f", &plus(0));
            let watch = add(&mut module, "watch", &unary(f, body));
            let (watch, mut other) =
                (module.func::<i64, i64>(watch).unwrap(), module.instance().unwrap().share().unwrap());
            let (sender, start) = std::sync::mpsc::channel();
            let watcher = std::thread::spawn(move || sender.send(()).map(|()| watch.call(&mut other, 200)).unwrap());
            start.recv().unwrap();
            for number in 1..=200 {
                module.prepare_for_function_redefine(f).unwrap();
                add(&mut module, "f", &plus(number));
            }
            assert_eq!(watcher.join().unwrap().unwrap(), 200);
        },
    );
}
