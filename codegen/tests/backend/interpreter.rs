//! Random programs give the same results and traps in the sandbox as in Cranelift's interpreter.
//!
//! `PROPTEST_CASES` and `PROPTEST_RNG_SEED` make a longer or different campaign.

use crate::at_each_base;
use crate::generate::{Choices, program};
use cranelift_codegen::data_value::DataValue;
use cranelift_codegen::ir::Function;
use cranelift_codegen::isa::OwnedTargetIsa;
use cranelift_codegen::settings::{self, Configurable, Flags};
use cranelift_interpreter::environment::FunctionStore;
use cranelift_interpreter::interpreter::{Interpreter, InterpreterError, InterpreterState};
use cranelift_interpreter::step::{ControlFlow, CraneliftTrap};
use cranelift_module::{Module, default_libcall_names};
use halite_codegen::{ObjectBuilder, ObjectModule, Target};
use halite_runtime::Config;
use proptest::prelude::*;
use proptest::test_runner::{RngSeed, TestRunner};
use std::time::Duration;

/// A result, or a trap code.
type Outcome = Result<i64, u8>;

fn target(choices: &mut Choices) -> OwnedTargetIsa {
    let mut settings = settings::builder();
    settings.set("opt_level", choices.pick(&["none", "speed"])).unwrap();
    settings.set("enable_probestack", choices.pick(&["false", "true"])).unwrap();
    settings.set("regalloc_algorithm", choices.pick(&["backtracking", "backtracking", "single_pass"])).unwrap();
    cranelift_native::builder_with_options(choices.pick(&[false, true])).unwrap().finish(Flags::new(settings)).unwrap()
}

/// `None` if the program takes too long.
fn interpret(functions: &[Function], (first, second): (i64, i64)) -> Option<Outcome> {
    let mut store = FunctionStore::default();
    functions.iter().for_each(|function| store.add(function.name.to_string(), function));
    let mut interpreter =
        Interpreter::new(InterpreterState::default().with_function_store(store)).with_fuel(Some(200_000));
    match interpreter.call_by_name(&functions.last()?.name.to_string(), &[first, second].map(DataValue::I64)) {
        Ok(ControlFlow::Return(results)) => Some(Ok(results[0].clone().try_into().unwrap())),
        Ok(ControlFlow::Trap(CraneliftTrap::User(code))) => Some(Err(code.as_raw().get())),
        Err(InterpreterError::FuelExhausted) => None,
        other => panic!("the generator made a wrong program: {other:?}"),
    }
}

fn compare(choices: Vec<u32>) -> Result<(), TestCaseError> {
    let choices = &mut Choices(choices.iter());
    let mut builder = ObjectBuilder::new(target(choices), "random", default_libcall_names()).unwrap();
    builder.per_function_section(choices.pick(&[false, true])).unwind_info(choices.pick(&[true, false]));
    let target = choices.pick(&[Target::X86_64, Target::X86_64, Target::Nacl64]);
    builder.target(target).unwrap();
    let mut module = ObjectModule::new(builder);
    let inputs = [(); 3].map(|()| (choices.bits(), choices.bits()));
    let functions = program(choices, module.target_config());
    let expected: Option<Vec<_>> = inputs.iter().map(|&input| interpret(&functions, input)).collect();
    let Some(expected) = expected else { return Err(TestCaseError::reject("it takes too long")) };

    let ids: Vec<_> = functions.iter().map(|f| module.declare_anonymous_function(&f.signature).unwrap()).collect();
    module.define_functions(ids.iter().copied().zip(functions.clone()).collect()).unwrap();
    let jit = module.load().unwrap();
    let entry = jit.func::<(i64, i64), i64>(ids[ids.len() - 1]).unwrap();
    let mut actual = Vec::new();
    at_each_base(&jit, target, Config::new().timeout(Duration::from_secs(10)), |guest| {
        actual.extend(inputs.map(|input| {
            entry.call(guest, input).map_err(|error| {
                guest.reset().unwrap();
                error.trap().and_then(|trap| trap.site()).map_or(0, |site| site.code)
            })
        }));
    });
    let text = || functions.iter().map(Function::to_string).collect::<String>();
    prop_assert_eq!(actual, expected.repeat(3), "on {:?}, for {}:\n{}", inputs, target, text());
    Ok(())
}

#[test]
fn random_programs_match_the_interpreter() {
    let defaults = ProptestConfig::default();
    let is_set = |name| std::env::var_os(name).is_some();
    let config = ProptestConfig {
        cases: if is_set("PROPTEST_CASES") { defaults.cases } else { 150 },
        rng_seed: if is_set("PROPTEST_RNG_SEED") { defaults.rng_seed } else { RngSeed::Fixed(1) },
        max_shrink_iters: 2000,
        max_shrink_time: 30_000,
        failure_persistence: None,
        ..defaults
    };
    if let Err(error) = TestRunner::new(config).run(&prop::collection::vec(any::<u32>(), 0..4000), compare) {
        panic!("{error}");
    }
}
