//! Tests of the backend through its public interface. They are one program, since each would link all of Cranelift.

mod files;
mod generate;
mod interpreter;
mod jit;
mod metadata;
mod module;
mod text;

use halite_codegen::cranelift_codegen::Context;
use halite_codegen::cranelift_module::{FuncId, Linkage, Module};
use halite_codegen::halite_runtime::{Config, Instance};
use halite_codegen::{Jit, ObjectBuilder, ObjectModule, Target};
use std::sync::{Mutex, MutexGuard, PoisonError};

/// A process has one base zero, so tests take turns.
fn take_turn() -> MutexGuard<'static, ()> {
    static TURN: Mutex<()> = Mutex::new(());
    TURN.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Runs `test` in an instance at base zero and in one elsewhere.
fn at_both_bases(jit: &Jit, config: Config, test: impl FnMut(&mut Instance)) {
    at_each_base(jit, Target::X86_64, config, test);
}

/// Runs `test` at base zero if `target` can be there, and at another base with each kind of return.
fn at_each_base(jit: &Jit, target: Target, config: Config, mut test: impl FnMut(&mut Instance)) {
    let _turn = take_turn();
    for (zero_base, by_jump) in [(target == Target::X86_64, false), (false, false), (false, true)] {
        let config = config.clone().zero_base(zero_base).return_by_jump(by_jump);
        let mut instance = Instance::new(jit.module(), &config).unwrap();
        assert_eq!(instance.base() == 0, zero_base);
        test(&mut instance);
    }
}

fn new_module() -> ObjectModule {
    ObjectModule::new(ObjectBuilder::for_host("test").unwrap())
}

/// Parses one function. In it, `u0:N` is the module's function `N` and `u1:N` is its data object `N`.
fn parse(text: &str) -> Context {
    Context::for_function(cranelift_reader::parse_functions(text).unwrap().remove(0))
}

/// Declares and defines one function.
fn define(module: &mut impl Module, name: &str, text: &str) -> FuncId {
    let mut context = parse(text);
    let id = module.declare_function(name, Linkage::Export, &context.func.signature).unwrap();
    module.define_function(id, &mut context).unwrap();
    id
}
