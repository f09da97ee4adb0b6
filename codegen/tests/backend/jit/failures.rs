//! Finalisations that fail, and instances that are not the module's.

use super::{add, builder, call, declare, define_data, leaf, unary};
use crate::define;
use cranelift_module::{Linkage, Module};
use halite_assembler::Assembler;
use halite_assembler::elf::{Home, Section, Symbol as ElfSymbol};
use halite_codegen::{JITModule, Symbol};

#[test]
fn an_error_leaves_the_instance_usable_and_the_definitions_open() {
    let mut builder = builder();
    builder.configure(|config| config.room_for_code(4096).max_memory(1 << 20));
    builder.symbol_lookup_fn(Box::new(|name| (name == "alarming").then(|| panic!("as the test intends"))));
    let mut module = JITModule::new(builder);
    let double = add(&mut module, "double", &leaf("v9 = iadd v0, v0"));
    let [missing, alarming] = ["missing", "alarming"].map(|name| declare(&mut module, name, Linkage::Import));
    let mut fails = |define: &dyn Fn(&mut JITModule), expected: &str| {
        define(&mut module);
        let message = module.finalize_definitions().unwrap_err().to_string();
        assert!(message.contains(expected), "{message}");
        assert_eq!(call(&mut module, double, 4), 8);
    };
    fails(
        &|module| _ = define(module, "f", &unary(missing, "v9 = call fn0(v0)")),
        "`missing` is used, but not defined",
    );
    fails(&|module| _ = define(module, "f", &unary(alarming, "v9 = call fn0(v0)")), "made a lookup function panic");
    let long = String::from_iter((10..200).map(|number| format!("v{number} = call fn0(v0)\n")));
    fails(&|module| _ = define(module, "f", &unary(double, &(long.clone() + "v9 = call fn0(v0)"))), "room_for_code");
    fails(&|module| _ = define_data(module, "huge", true, |data| data.define_zeroinit(2 << 20)), "limit on memory");

    let mut unguarded = Assembler::new();
    let data = [[0x89, 0x07]; 16].concat().into();
    let text = Section { data, ..Section::named(".text", object::elf::SHF_ALLOC | object::elf::SHF_EXECINSTR, 32) };
    let home = Home::Section(unguarded.object().add_section(text));
    unguarded.object().add_symbol(ElfSymbol { home, size: 32, ..ElfSymbol::named(b"wild") });
    let unguarded = unguarded.finish().unwrap();
    fails(
        &|module| module.define_object(&*unguarded).unwrap(),
        "`wild` is rejected by the verifier: rule `memory-operand`",
    );

    let empty = declare(&mut module, "empty", Linkage::Local);
    assert!(module.define_function_bytes(empty, 1, &[], &[]).unwrap_err().to_string().contains("has no code"));
    assert!(module.declare_data("local", Linkage::Local, true, true).unwrap_err().to_string().contains("thread-local"));
    assert!(module.define_object(b"not an object").is_err() && module.func::<i64, i64>(missing).is_err());
    assert!(module.prepare_for_function_redefine(double).unwrap_err().to_string().contains("hotswap"));
    let retried = add(&mut module, "f", &unary(double, "v9 = call fn0(v0)"));
    assert_eq!(call(&mut module, retried, 4), 8);
}

#[test]
fn an_error_gives_back_the_memory_and_the_slots() {
    let mut builder = builder();
    builder.configure(|config| config.max_memory(8 << 20));
    builder.symbol_lookup_fn(Box::new(|_| Some(Symbol::function(|_, number: i64| Ok(-number)))));
    let mut module = JITModule::new(builder);
    let mut define = |blocks: &[(&str, bool)]| {
        for &(name, is_writable) in blocks {
            define_data(&mut module, name, is_writable, |data| data.define_zeroinit(5 << 20));
        }
        module.finalize_definitions().is_ok()
    };
    assert!(!define(&[("constant", false), ("variable", true)]) && define(&[("variable", true)]));

    let hosts = Vec::from_iter((0..2000).map(|index| declare(&mut module, &format!("h{index}"), Linkage::Import)));
    define_data(&mut module, "table", false, |data| {
        data.define_zeroinit(8 * hosts.len());
        for (&id, offset) in hosts.iter().zip((0..).step_by(8)) {
            let function = data.import_function(id.into());
            data.write_function_addr(offset, function);
        }
    });
    assert!(module.finalize_definitions().is_err());
    for (name, host) in [("first", hosts[0]), ("last", hosts[1999])] {
        let caller = add(&mut module, name, &unary(host, "v9 = call fn0(v0)"));
        assert_eq!(call(&mut module, caller, 4), -4);
    }
}

#[test]
fn a_module_keeps_to_the_instance_that_it_started_even_when_that_is_taken() {
    let [mut module, mut other] = [(); 2].map(|()| JITModule::new(builder()));
    let mut other = other.take_instance().unwrap();
    module.instance().unwrap();
    assert!(module.finalize_in(&mut other).is_err() && module.reset_in(&mut other).is_err());

    let mut instance = module.take_instance().unwrap();
    for (body, expected) in [("v9 = iadd v0, v0", 6), ("v9 = imul v0, v0", 9)] {
        let id = define(&mut module, "f", &leaf(body));
        module.finalize_in(&mut instance).unwrap();
        assert_eq!(module.func::<i64, i64>(id).unwrap().call(&mut instance, 3).unwrap(), expected);
        assert_eq!(module.get_address_in(&mut instance, &id.into()).unwrap(), module.get_finalized_function(id));
        module.reset_in(&mut instance).unwrap();
    }
}
