//! Compares the backend with `cranelift-jit`, in the time to compile and in the speed of the code.
//!
//! `cargo bench -p halite-codegen` runs all; add `-- compile`, `add`, `scale` or `run` for one. Times are the
//! processor time of the whole process, so work on other cores counts. The contenders take turns, and each figure is
//! a median.

mod compile;
mod jit;
mod run;

use cranelift_codegen::Context;
use cranelift_codegen::ir::{Function, UserExternalName};
use cranelift_codegen::isa::OwnedTargetIsa;
use cranelift_codegen::settings::{self, Configurable, Flags};
use cranelift_jit::{JITBuilder, JITModule};
use cranelift_module::{FuncId, Linkage, Module, default_libcall_names};
use halite_codegen::{ObjectBuilder, ObjectModule};

/// Functions `u0:0` and so on. The last takes a block of memory and a size for the work, and returns a checksum.
struct Kernel {
    name: &'static str,
    text: &'static str,
    size: u64,
}

macro_rules! kernels {
    ($($name:literal: $size:expr,)*) => {
        [$(Kernel { name: $name, text: include_str!(concat!("kernels/", $name, ".clif")), size: $size }),*]
    };
}

const KERNELS: [Kernel; 8] = kernels! {
    "fibonacci": 31,
    "sort": 30_000,
    "bytecode": 2_000,
    "sieve": 2_000_000,
    "matrix": 200,
    "crc": 4_000_000,
    "hash-table": 600_000,
    "vectors": 4_000,
};

impl Kernel {
    /// Its functions, for a module that has `earlier` functions before them.
    fn functions(&self, earlier: usize) -> Vec<Function> {
        let mut functions = cranelift_reader::parse_functions(self.text).expect("the kernel parses");
        for function in &mut functions {
            for (reference, name) in &function.params.user_named_funcs().clone() {
                function.params.reset_user_func_name(reference, UserExternalName::new(0, name.index + earlier as u32));
            }
        }
        functions
    }
}

/// A function of 24 instructions, which counts the primes below its size.
fn small_function() -> Function {
    KERNELS.iter().find(|kernel| kernel.name == "sieve").unwrap().functions(0).remove(0)
}

/// This processor, optimising for speed, with the settings that Halite fixes. Both contenders use it.
fn target(verifies_ir: bool) -> OwnedTargetIsa {
    let host = ObjectModule::new(ObjectBuilder::for_host("bench").unwrap());
    let mut settings = settings::builder();
    host.isa().flags().iter().for_each(|flag| settings.set(flag.name, &flag.value_string()).unwrap());
    // Halite starts every function on a bundle, so the native ones get the same.
    settings.set("log2_min_function_alignment", "5").unwrap();
    settings.set("enable_verifier", &verifies_ir.to_string()).unwrap();
    cranelift_codegen::isa::Builder::from_target_isa(host.isa()).finish(Flags::new(settings)).unwrap()
}

fn native_module(isa: &OwnedTargetIsa) -> JITModule {
    JITModule::new(JITBuilder::with_isa(isa.clone(), default_libcall_names()))
}

fn sandboxed_module(isa: &OwnedTargetIsa) -> ObjectModule {
    ObjectModule::new(ObjectBuilder::new(isa.clone(), "bench", default_libcall_names()).unwrap())
}

/// Defines the functions one by one, and returns the last.
fn define(module: &mut impl Module, context: &mut Context, functions: Vec<Function>) -> FuncId {
    let declare = |(index, function): (usize, &Function)| {
        module.declare_function(&format!("f{index}"), Linkage::Export, &function.signature).unwrap()
    };
    let ids: Vec<_> = functions.iter().enumerate().map(declare).collect();
    for (&id, function) in ids.iter().zip(functions) {
        context.clear();
        context.func = function;
        module.define_function(id, context).unwrap();
    }
    ids[ids.len() - 1]
}

/// The result of `work`, and the seconds of processor time that it took.
fn timed<T>(work: impl FnOnce() -> T) -> (T, f64) {
    let now = || {
        let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
        // SAFETY: `time` is valid to write.
        unsafe { libc::clock_gettime(libc::CLOCK_PROCESS_CPUTIME_ID, &raw mut time) };
        time.tv_sec as f64 + time.tv_nsec as f64 / 1e9
    };
    let start = now();
    let result = work();
    (result, now() - start)
}

fn median(values: impl Iterator<Item = f64>) -> f64 {
    let mut values: Vec<_> = values.collect();
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

fn percent(ratio: f64) -> String {
    format!("{:+.1}%", 100.0 * (ratio - 1.0))
}

fn main() {
    let is_wanted = |part| std::env::args().skip(1).filter(|word| !word.starts_with('-')).all(|word| word == part);
    if is_wanted("compile") {
        compile::report();
    }
    if is_wanted("add") {
        jit::report();
    }
    if is_wanted("scale") {
        jit::report_scale();
    }
    if is_wanted("run") {
        run::report();
    }
}
