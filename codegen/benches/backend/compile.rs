//! What sandboxing adds to the time that Cranelift takes.

use crate::{KERNELS, define, median, native_module, percent, sandboxed_module, small_function, target, timed};
use Job::{Bare, Loaded, NativeJit, Object, Verified};
use cranelift_codegen::Context;
use cranelift_codegen::ir::Function;
use cranelift_codegen::isa::OwnedTargetIsa;
use halite_codegen::ObjectModule;
use halite_linker::{Input, Options, link};

/// How far the IR is taken.
#[derive(Clone, Copy)]
enum Job {
    /// To Cranelift's own buffer.
    Bare,
    /// To a sandboxed object.
    Object,
    /// To the bytes of a linked and verified module.
    Verified,
    /// To native code that can run.
    NativeJit,
    /// To a module that the runtime has accepted.
    Loaded,
}

const JOBS: [Job; 5] = [Bare, Object, Verified, NativeJit, Loaded];

pub fn report() {
    let small = vec![small_function()];
    let mut many = Vec::new();
    for kernel in KERNELS.iter().cycle() {
        many.extend(kernel.functions(many.len()));
        if many.len() >= 10_000 {
            break;
        }
    }
    println!("| Functions | IR verifier | Cranelift | To an object | To a verified module | cranelift-jit | `load` |");
    println!("|--:|---|--:|--:|--:|--:|--:|");
    for (functions, rounds) in [(&small, 501), (&many, 5)] {
        for verifies_ir in [true, false] {
            let (isa, context) = (&target(verifies_ir), &mut Context::new());
            let times: Vec<_> = (0..rounds).map(|number| round(number, isa, context, functions)).collect();
            let [bare, jit] = [Bare, NativeJit].map(|job| 1e3 * median(times.iter().map(|time| time[job as usize])));
            let [object, verified, loaded] = [(Object, Bare), (Verified, Bare), (Loaded, NativeJit)]
                .map(|(job, base)| percent(median(times.iter().map(|time| time[job as usize] / time[base as usize]))));
            let (count, verifier) = (functions.len(), if verifies_ir { "on" } else { "off" });
            println!("| {count} | {verifier} | {bare:.3} ms | {object} | {verified} | {jit:.3} ms | {loaded} |");
        }
    }
    println!();
}

/// The time of each job.
fn round(number: usize, isa: &OwnedTargetIsa, context: &mut Context, functions: &[Function]) -> [f64; JOBS.len()] {
    let options = Options { library: true, start_files: false, default_libraries: false, ..Options::default() };
    let mut times = [0.0; JOBS.len()];
    // A short job pays for the caches that the one before it emptied, so only the last of a few repeats counts.
    let repeats = if functions.len() == 1 { 4 } else { 1 };
    let turns = JOBS.iter().cycle().skip(number % JOBS.len()).take(JOBS.len());
    for job in turns.flat_map(|&job| std::iter::repeat_n(job, repeats)) {
        let input = functions.to_vec();
        let mut object = |input| sandboxed(isa, context, input).finish().emit().unwrap();
        times[job as usize] = match job {
            Object => timed(|| object(input)).1,
            Verified => timed(|| link(&[Input::memory("bench.o", &object(input))], &options).unwrap()).1,
            Loaded => timed(|| sandboxed(isa, context, input).load().unwrap()).1,
            Bare => timed(|| compile_only(isa, context, input)).1,
            NativeJit => natively(isa, context, input),
        };
    }
    times
}

fn compile_only(isa: &OwnedTargetIsa, context: &mut Context, functions: Vec<Function>) {
    for function in functions {
        context.clear();
        context.func = function;
        context.compile(&**isa, &mut Default::default()).unwrap();
    }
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
