//! What sandboxing adds to the time that Cranelift takes.

use crate::{KERNELS, define, median, native_module, percent, sandboxed_module, target, timed};
use cranelift_codegen::Context;
use cranelift_codegen::ir::Function;
use cranelift_codegen::isa::OwnedTargetIsa;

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
    for (functions, rounds) in [(&small, 2001), (&many, 7)] {
        for verifies_ir in [true, false] {
            let (isa, context) = (&target(verifies_ir), &mut Context::new());
            let times: Vec<_> = (0..rounds).map(|_| round(isa, context, functions)).collect();
            let native = median(times.iter().map(|time| time[0]));
            let [object, loaded] = [1, 2].map(|which| percent(median(times.iter().map(|time| time[which] / time[0]))));
            let verifier = if verifies_ir { "on" } else { "off" };
            println!("| {} | {verifier} | {:.3} ms | {object} | {loaded} |", functions.len(), native * 1e3);
        }
    }
    println!();
}

/// The times to code that can run natively, to a sandboxed object, and to code that can run in a sandbox.
fn round(isa: &OwnedTargetIsa, context: &mut Context, functions: &[Function]) -> [f64; 3] {
    let input = functions.to_vec();
    let (native, native_time) = timed(|| {
        let mut module = native_module(isa);
        define(&mut module, context, input);
        module.finalize_definitions().unwrap();
        module
    });
    // SAFETY: nothing has a pointer into its code.
    unsafe { native.free_memory() };

    let mut sandboxed = |input| {
        let mut module = sandboxed_module(isa);
        define(&mut module, context, input);
        module
    };
    let input = functions.to_vec();
    let (_, object_time) = timed(|| sandboxed(input).finish().emit().unwrap());
    let input = functions.to_vec();
    let (_, loaded_time) = timed(|| sandboxed(input).load().unwrap());
    [native_time, object_time, loaded_time]
}
