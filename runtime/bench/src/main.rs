//! Times crossings and instances in Halite and in Wasmtime, interleaved in one process.
//!
//! Prints the median nanoseconds of thread CPU time for each operation, as a Markdown table.

use halite_runtime::{Config, Func, Module, Template};
use std::hint::black_box;
use wasmtime::{Engine, InstanceAllocationStrategy, Linker, PoolingAllocationConfig, Store};

const ROUNDS: usize = 31;

/// Each operation, and how many times one round repeats it.
const OPERATIONS: [(&str, i32); 10] = [
    ("call in", 200_000),
    ("call out", 500_000),
    ("call in, alternating between two instances", 100_000),
    ("create and drop", 500),
    ("create, call and drop", 500),
    ("call and reset", 500),
    ("call out through a callback", 200_000),
    ("call in, threaded", 10_000),
    ("call in, once it computes with floats", 200_000),
    ("call out, once it computes with floats", 200_000),
];

/// Repeats an operation.
type Runner = Box<dyn FnMut(i32)>;

fn main() {
    let mut columns = [wasmtime_runners(), halite_runners(false), halite_runners(true)];
    println!("| Nanoseconds | Wasmtime | Halite, no C library | Halite, glibc |\n|---|--:|--:|--:|");
    for (row, (name, count)) in OPERATIONS.into_iter().enumerate() {
        let mut samples = [(); 3].map(|()| Vec::new());
        for _ in 0..ROUNDS {
            for (runners, samples) in columns.iter_mut().zip(&mut samples) {
                if let Some(run) = runners.get_mut(row) {
                    let start = thread_time();
                    run(count);
                    samples.push((thread_time() - start) / f64::from(count));
                }
            }
        }
        let medians = samples.map(|mut samples| {
            samples.sort_by(f64::total_cmp);
            samples.get(ROUNDS / 2).map_or(String::new(), |median| format!("{median:.1}"))
        });
        println!("| {name} | {} |", medians.join(" | "));
    }
}

fn thread_time() -> f64 {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: `time` is valid.
    unsafe { libc::clock_gettime(libc::CLOCK_THREAD_CPUTIME_ID, &mut time) };
    time.tv_sec as f64 * 1e9 + time.tv_nsec as f64
}

fn repeat(mut operation: impl FnMut(i32) + 'static) -> Runner {
    Box::new(move |count| (0..count).for_each(&mut operation))
}

fn halite_runners(has_c_library: bool) -> Vec<Runner> {
    let path = std::env::temp_dir().join(format!("halite-runtime-bench-{}.sbx", std::process::id()));
    let mut build = std::process::Command::new("halite");
    build.args([
        "cc",
        "-O2",
        "-shared",
        "--import=host_increment",
        if has_c_library { "-pthread" } else { "-nostdlib" },
    ]);
    build.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/src/guest.c")).arg("-o").arg(&path);
    assert!(build.status().expect("`halite` is on the PATH").success());
    let module = Module::open(&path).unwrap();
    std::fs::remove_file(path).unwrap();
    let config = Config::new().import("host_increment", |_, value: i32| Ok(value + 1));
    let template: &Template = Box::leak(Box::new(Template::new(&module, &config).unwrap()));
    let new = || template.instantiate().unwrap();

    let add = module.func::<(i32, i32), i32>("add").unwrap();
    let touch = module.func::<(), i32>("touch").unwrap();
    let call_out = module.func::<i32, i32>("call_out").unwrap();
    let call_pointer = module.func::<(Func<i32, i32>, i32), i32>("call_pointer").unwrap();
    let [mut callee, mut caller, mut reused, mut pointer_caller] = [(); 4].map(|()| new());
    let (mut pair, mut threaded) = ([new(), new()], new().share().unwrap());
    let awake = || {
        let mut instance = new();
        (0..50_000).for_each(|_| assert_eq!(instance.call::<_, f64>("halve", 1.0).unwrap(), 0.5));
        instance
    };
    let (mut float_callee, mut float_caller) = (awake(), awake());
    let increment = pointer_caller.callback(|_, value: i32| Ok(value + 1)).unwrap();
    vec![
        repeat(move |n| assert_eq!(add.call(&mut callee, (n, 1)).unwrap(), n + 1)),
        Box::new(move |count| assert_eq!(call_out.call(&mut caller, count).unwrap(), count)),
        repeat(move |n| assert_eq!(add.call(&mut pair[n as usize % 2], (n, 1)).unwrap(), n + 1)),
        repeat(move |_| drop(black_box(new()))),
        repeat(move |_| assert_eq!(touch.call(&mut new(), ()).unwrap(), 1)),
        repeat(move |_| {
            assert_eq!(touch.call(&mut reused, ()).unwrap(), 1);
            reused.reset().unwrap();
        }),
        Box::new(move |n| assert_eq!(call_pointer.call(&mut pointer_caller, (increment.func(), n)).unwrap(), n)),
        repeat(move |n| assert_eq!(add.call(&mut threaded, (n, 1)).unwrap(), n + 1)),
        repeat(move |n| assert_eq!(add.call(&mut float_callee, (n, 1)).unwrap(), n + 1)),
        Box::new(move |count| assert_eq!(call_out.call(&mut float_caller, count).unwrap(), count)),
    ]
}

fn wasmtime_runners() -> Vec<Runner> {
    let mut config = wasmtime::Config::new();
    config.allocation_strategy(InstanceAllocationStrategy::Pooling(PoolingAllocationConfig::default()));
    let engine = Engine::new(&config).unwrap();
    let module = wasmtime::Module::new(&engine, include_str!("guest.wat")).unwrap();
    let mut linker = Linker::new(&engine);
    linker.func_wrap("host", "increment", |value: i32| value + 1).unwrap();
    let template = &*Box::leak(Box::new(linker.instantiate_pre(&module).unwrap()));
    let new = || {
        let mut store = Store::new(template.module().engine(), ());
        (template.instantiate(&mut store).unwrap(), store)
    };
    let adder = || {
        let (instance, mut store) = new();
        let add = instance.get_typed_func::<(i32, i32), i32>(&mut store, "add").unwrap();
        move |n| assert_eq!(add.call(&mut store, (n, 1)).unwrap(), n + 1)
    };

    let (instance, mut caller) = new();
    let call_out = instance.get_typed_func::<i32, i32>(&mut caller, "call_out").unwrap();
    let mut pair = [adder(), adder()];
    vec![
        repeat(adder()),
        Box::new(move |count| assert_eq!(call_out.call(&mut caller, count).unwrap(), count)),
        repeat(move |n| pair[n as usize % 2](n)),
        repeat(move |_| drop(black_box(new()))),
        repeat(move |_| {
            let (instance, mut store) = new();
            let touch = instance.get_typed_func::<(), i32>(&mut store, "touch").unwrap();
            assert_eq!(touch.call(&mut store, ()).unwrap(), 1);
        }),
    ]
}
