//! What sandboxing adds to the time that Cranelift takes.

use crate::{KERNELS, define, median, native_module, percent, sandboxed_module, target, timed};
use cranelift_codegen::Context;
use cranelift_codegen::ir::Function;
use cranelift_codegen::isa::OwnedTargetIsa;
use halite_codegen::ObjectModule;

pub fn report() {
    let small = KERNELS.iter().find(|kernel| kernel.name == "sieve").unwrap().functions(0);
    let mut many = Vec::new();
    for kernel in KERNELS.iter().cycle() {
        many.extend(kernel.functions(many.len()));
        if many.len() >= 10_000 {
            break;
        }
    }
    println!("| Functions | IR verifier | cranelift-jit | Halite, to an object | Halite, to a verified module |");
    println!("|--:|---|--:|--:|--:|");
    for (functions, rounds) in [(&small, 2001), (&many, 9)] {
        for verifies_ir in [true, false] {
            let (isa, context) = (&target(verifies_ir), &mut Context::new());
            let times: Vec<_> = (0..rounds).map(|number| round(number, isa, context, functions)).collect();
            let native = median(times.iter().map(|time| time[0]));
            let [object, loaded] = [1, 2].map(|which| percent(median(times.iter().map(|time| time[which] / time[0]))));
            let verifier = if verifies_ir { "on" } else { "off" };
            println!("| {} | {verifier} | {:.3} ms | {object} | {loaded} |", functions.len(), native * 1e3);
        }
    }
    println!();
}

/// The times to code that can run natively, to a sandboxed object, and to code that can run in a sandbox.
fn round(number: usize, isa: &OwnedTargetIsa, context: &mut Context, functions: &[Function]) -> [f64; 3] {
    let mut times = [0.0; 3];
    for which in (number..number + 3).map(|turn| turn % 3) {
        let input = functions.to_vec();
        times[which] = match which {
            0 => natively(isa, context, input),
            1 => timed(|| sandboxed(isa, context, input).finish().emit().unwrap()).1,
            _ => timed(|| sandboxed(isa, context, input).load().unwrap()).1,
        };
    }
    times
}

fn natively(isa: &OwnedTargetIsa, context: &mut Context, functions: Vec<Function>) -> f64 {
    let (module, time) = timed(|| {
        let mut module = native_module(isa);
        define(&mut module, context, functions);
        module.finalize_definitions().unwrap();
        module
    });
    // SAFETY: nothing has a pointer into its code.
    unsafe { module.free_memory() };
    time
}

fn sandboxed(isa: &OwnedTargetIsa, context: &mut Context, functions: Vec<Function>) -> ObjectModule {
    let mut module = sandboxed_module(isa);
    define(&mut module, context, functions);
    module
}
