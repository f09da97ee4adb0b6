//! What it costs to define, finalise and call one more small function in a live module, beside `cranelift-jit`.

use crate::{median, native_module, percent, small_function, target, timed};
use cranelift_codegen::Context;
use cranelift_codegen::ir::Function;
use cranelift_codegen::isa::OwnedTargetIsa;
use cranelift_module::{FuncId, Module, default_libcall_names};
use halite_codegen::{JITBuilder, JITModule};
use halite_runtime::{Buffer, Instance};

/// How many functions are added in one turn.
const TURN: usize = 20;
const ROUNDS: usize = 201;
/// The size of the work that each is called with, which is next to none.
const SIZE: u64 = 4;

/// The least that a function can do. Each of these returns 2, as the small one does.
const TINY: &str =
    "function u0:0(i64, i64) -> i64 system_v {\nblock0(v0: i64, v1: i64):\nv2 = iconst.i64 2\nreturn v2\n}";
/// Its table goes to read-only data.
const TABLE: &str = "function u0:0(i64, i32) -> i64 system_v {\nblock0(v0: i64, v1: i32):\nv2 = iconst.i64 2
    br_table v1, block1(v2), [block1(v0), block2, block1(v0)]\nblock1(v3: i64):\nreturn v3\nblock2:\ntrap user1\n}";

pub fn report() {
    let [tiny, table] = [TINY, TABLE].map(|text| cranelift_reader::parse_functions(text).unwrap().remove(0));
    let functions = [("24 instructions", small_function()), ("2 instructions", tiny), ("A jump table", table)];
    println!(
        "| Function | IR verifier | cranelift-jit | Halite | At base zero | Threaded |\n|---|---|--:|--:|--:|--:|"
    );
    for ((name, function), verifies_ir) in functions.iter().flat_map(|function| [(function, true), (function, false)]) {
        let isa = &target(verifies_ir);
        let mut native = Native { module: native_module(isa), context: Context::new() };
        let mut guests = [(None, false), (Some(true), false), (None, true)]
            .map(|(base, threads)| Sandboxed::new(isa, base, threads));
        let round = |number: usize| {
            let mut times = [0.0; 4];
            for which in (number..number + 4).map(|turn| turn % 4) {
                times[which] = match which {
                    0 => turn(function, |function| native.add(function)),
                    _ => turn(function, |function| guests[which - 1].add(function)),
                };
            }
            times
        };
        let times: Vec<_> = (0..ROUNDS).map(round).collect();
        let [any, zero, threaded] =
            [1, 2, 3].map(|which| percent(median(times.iter().map(|time| time[which] / time[0]))));
        let (verifier, native) = (if verifies_ir { "on" } else { "off" }, median(times.iter().map(|time| time[0])));
        println!("| {name} | {verifier} | {:.1} µs | {any} | {zero} | {threaded} |", 1e6 * native);
    }
    println!();
    report_first();
}

/// Reports on the first function of a module, with the making of the module. Dropping it is timed apart.
fn report_first() {
    let (isa, function) = (&target(true), &small_function());
    let natively = |function| {
        let (native, time) = timed(|| {
            let mut native = Native { module: native_module(isa), context: Context::new() };
            assert_eq!(native.add(function), 2);
            native
        });
        // SAFETY: nothing has a pointer into its code.
        [time, time + timed(|| unsafe { native.module.free_memory() }).1]
    };
    let sandboxed = |function, is_configured: bool| {
        let (guest, time) = timed(|| {
            let mut guest = Sandboxed::new(isa, is_configured.then_some(false), false);
            assert_eq!(guest.add(function), 2);
            guest
        });
        [time, time + timed(|| guest.module.free_memory()).1]
    };
    // Only the last of a few repeats counts, as the others fill the caches.
    let warm = |job: &dyn Fn(Function) -> [f64; 2]| [(); 4].map(|()| job(function.clone()))[3];
    let round = |_| [warm(&natively), warm(&|it| sandboxed(it, false)), warm(&|it| sandboxed(it, true))];
    let times: Vec<_> = (0..ROUNDS).map(round).collect();
    println!("| A new module and its first function | cranelift-jit | Halite | After `configure` |\n|---|--:|--:|--:|");
    for (part, name) in ["Until the call has returned", "Until it is freed"].into_iter().enumerate() {
        let [plain, configured] =
            [1, 2].map(|which| percent(median(times.iter().map(|time| time[which][part] / time[0][part]))));
        println!(
            "| {name} | {:.1} µs | {plain} | {configured} |",
            1e6 * median(times.iter().map(|time| time[0][part]))
        );
    }
    println!();
}

pub fn report_scale() {
    let function = &small_function();
    println!(
        "| Instance | Functions | Time, against a new module's | Memory for each | Mappings |\n|---|--:|--:|--:|--:|"
    );
    [false, true].into_iter().for_each(|is_threaded| report_growth(function, is_threaded));
    println!();
}

/// Reports on one module as it grows. At each size, 2,000 more functions take turns with the first of a new module.
fn report_growth(function: &Function, is_threaded: bool) {
    const SAMPLE: usize = 2_000;
    let (isa, name) = (&target(false), if is_threaded { "Threaded" } else { "One thread" });
    let (mut guest, mut count) = (Sandboxed::new(isa, None, is_threaded), 0);
    for goal in [10_000, 100_000] {
        let (before, more) = (resident_bytes(), goal - count);
        (0..more).for_each(|_| _ = guest.add(function.clone()));
        let (memory, mappings) = ((resident_bytes() - before) / more, guest.mappings());
        let mut new = Sandboxed::new(isa, None, is_threaded);
        let ratio = |_| turn(function, |function| guest.add(function)) / turn(function, |function| new.add(function));
        println!(
            "| {name} | {goal} | {} | {memory} bytes | {mappings} |",
            percent(median((0..SAMPLE / TURN).map(ratio)))
        );
        count = goal + SAMPLE;
    }
}

/// The memory that the process holds, once the allocator has given back what is free.
fn resident_bytes() -> usize {
    // SAFETY: this only frees pages that nothing uses.
    unsafe { libc::malloc_trim(0) };
    4096 * std::fs::read_to_string("/proc/self/statm").unwrap().split(' ').nth(1).unwrap().parse::<usize>().unwrap()
}

/// The mean time of each `add` in a turn.
fn turn(function: &Function, add: impl FnMut(Function) -> u64) -> f64 {
    let functions = vec![function.clone(); TURN];
    let (primes, time) = timed(|| functions.into_iter().map(add).sum::<u64>());
    assert_eq!(primes, 2 * TURN as u64);
    time / TURN as f64
}

fn define(module: &mut impl Module, context: &mut Context, function: Function) -> FuncId {
    let id = module.declare_anonymous_function(&function.signature).unwrap();
    context.clear();
    context.func = function;
    module.define_function(id, context).unwrap();
    id
}

struct Native {
    module: cranelift_jit::JITModule,
    context: Context,
}

impl Native {
    fn add(&mut self, function: Function) -> u64 {
        let id = define(&mut self.module, &mut self.context, function);
        self.module.finalize_definitions().unwrap();
        // SAFETY: the kernel has this signature, and touches only `SIZE` bytes.
        unsafe {
            let function: unsafe extern "C" fn(*mut u8, u64) -> u64 =
                std::mem::transmute(self.module.get_finalized_function(id));
            function([0; SIZE as usize].as_mut_ptr(), SIZE)
        }
    }
}

struct Sandboxed {
    module: JITModule,
    context: Context,
    memory: Buffer<u8>,
    /// Another thread's way in.
    _other: Option<Instance>,
}

impl Sandboxed {
    /// It is configured only if it is told whether to have `zero_base`.
    fn new(isa: &OwnedTargetIsa, zero_base: Option<bool>, is_threaded: bool) -> Self {
        let mut builder = JITBuilder::with_isa(isa.clone(), default_libcall_names());
        if let Some(zero_base) = zero_base {
            builder.configure(|config| config.zero_base(zero_base));
        }
        let mut module = JITModule::new(builder);
        let instance = module.instance().unwrap();
        assert_eq!(instance.base() == 0, zero_base == Some(true));
        let (memory, _other) = (instance.alloc(SIZE as usize).unwrap(), is_threaded.then(|| instance.share().unwrap()));
        Self { module, context: Context::new(), memory, _other }
    }

    fn add(&mut self, function: Function) -> u64 {
        let id = define(&mut self.module, &mut self.context, function);
        self.module.finalize_definitions().unwrap();
        self.module.call(id, (self.memory.ptr(), SIZE)).unwrap()
    }

    /// How many of the kernel's mappings the sandbox has.
    fn mappings(&mut self) -> usize {
        let (base, maps) =
            (self.module.instance().unwrap().base(), std::fs::read_to_string("/proc/self/maps").unwrap());
        let starts = maps.lines().map(|line| u64::from_str_radix(line.split('-').next().unwrap(), 16).unwrap());
        starts.filter(|start| start.wrapping_sub(base) < 1 << 32).count()
    }
}
