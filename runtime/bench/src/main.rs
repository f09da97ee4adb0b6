//! Times crossings and instances in Halite and in Wasmtime, interleaved in one process.
//!
//! Prints the median nanoseconds of thread CPU time for each operation, as a Markdown table. Every guest computes with
//! floats from its first call. An argument selects the operations whose names contain it.

use halite_runtime::{Config, Func, Module, Template};
use std::collections::BTreeMap;
use std::hint::black_box;
use std::task::{Context, Poll, Waker};
use wasmtime::{Engine, InstanceAllocationStrategy, Linker, PoolingAllocationConfig, Store};

const ROUNDS: usize = 31;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Operation {
    CallIn,
    CallOut,
    Callback,
    CallAsync,
    Alternate,
    Threaded,
    Create,
    CreateAndCall,
    Request,
    Reset,
}
use Operation::*;

/// Each operation, and how many times one round repeats it.
const OPERATIONS: [(Operation, &str, i32); 10] = [
    (CallIn, "Call in", 200_000),
    (CallOut, "Call out to an import", 200_000),
    (Callback, "Call out through a callback", 200_000),
    (CallAsync, "Call in, as a future", 20_000),
    (Alternate, "Call in, alternating between two instances", 100_000),
    (Threaded, "Call in, threaded", 10_000),
    (Create, "Create and drop", 500),
    (CreateAndCall, "Create, call once and drop", 500),
    (Request, "The same, with two streams and a file that it uses", 500),
    (Reset, "Call once and reset", 500),
];

/// Repeats an operation.
type Runner = Box<dyn FnMut(i32)>;

fn main() {
    let mut columns = [wasmtime_runners(), halite_runners("-nostdlib -ffreestanding"), halite_runners("-pthread -lm")];
    println!("| Operation | Wasmtime | Halite, no C library | Halite, glibc |\n|---|--:|--:|--:|");
    let wanted = std::env::args().nth(1).unwrap_or_default();
    for (operation, name, count) in OPERATIONS.into_iter().filter(|(_, name, _)| name.contains(&wanted)) {
        let mut samples = [(); 3].map(|()| Vec::new());
        for _ in 0..ROUNDS {
            for (runners, samples) in columns.iter_mut().zip(&mut samples) {
                if let Some(run) = runners.get_mut(&operation) {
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

/// Polls `future` until it is ready.
fn finish<T>(future: impl Future<Output = T>) -> T {
    let mut future = std::pin::pin!(future);
    loop {
        if let Poll::Ready(result) = future.as_mut().poll(&mut Context::from_waker(Waker::noop())) {
            return result;
        }
    }
}

fn halite_runners(flags: &str) -> BTreeMap<Operation, Runner> {
    let path = std::env::temp_dir().join(format!("halite-runtime-bench-{}.sbx", std::process::id()));
    let mut build = std::process::Command::new("halite");
    build.args(["cc", "-O2", "-shared", "--import=host_halve", concat!(env!("CARGO_MANIFEST_DIR"), "/src/guest.c")]);
    assert!(build.args(flags.split(' ')).arg("-o").arg(&path).status().expect("`halite` is on the PATH").success());
    let module = Module::open(&path).unwrap();
    std::fs::remove_file(path).unwrap();
    let config = Config::new().import("host_halve", |_, value: f64| Ok(value / 2.0));
    let template: &Template = Box::leak(Box::new(Template::new(&module, &config).unwrap()));
    let new = || template.instantiate().unwrap();

    let halve = module.func::<f64, f64>("halve").unwrap();
    let touch = module.func::<(), i32>("touch").unwrap();
    let call_out = module.func::<i32, i32>("call_out").unwrap();
    let call_pointer = module.func::<(Func<f64, f64>, i32), i32>("call_pointer").unwrap();
    let [mut callee, mut caller, mut pointer_caller, mut awaited, mut reused] = [(); 5].map(|()| new());
    let (mut pair, mut threaded) = ([new(), new()], new().share().unwrap());
    let callback = pointer_caller.callback(|_, value: f64| Ok(value / 2.0)).unwrap();
    let mut runners = BTreeMap::from([
        (CallIn, repeat(move |_| assert_eq!(halve.call(&mut callee, 2.0).unwrap(), 1.0))),
        (CallOut, Box::new(move |count| assert_eq!(call_out.call(&mut caller, count).unwrap(), count))),
        (
            Callback,
            Box::new(move |n| assert_eq!(call_pointer.call(&mut pointer_caller, (callback.func(), n)).unwrap(), n)),
        ),
        (CallAsync, repeat(move |_| assert_eq!(finish(halve.call_async(&mut awaited, 2.0)).unwrap(), 1.0))),
        (Alternate, repeat(move |n| assert_eq!(halve.call(&mut pair[n as usize % 2], 2.0).unwrap(), 1.0))),
        (Threaded, repeat(move |_| assert_eq!(halve.call(&mut threaded, 2.0).unwrap(), 1.0))),
        (Create, repeat(move |_| drop(black_box(new())))),
        (CreateAndCall, repeat(move |_| assert_eq!(touch.call(&mut new(), ()).unwrap(), 1))),
        (
            Reset,
            repeat(move |_| {
                assert_eq!(touch.call(&mut reused, ()).and_then(|count| reused.reset().and(Ok(count))).unwrap(), 1)
            }),
        ),
    ]);
    if let Ok(serve) = module.func::<(), i32>("serve") {
        let request = move |_| {
            let mut guest = new();
            guest.set_stdin("standard").and_then(|()| guest.capture(1, 100)).unwrap();
            guest.put_file("/tmp/input", "and file").unwrap();
            assert_eq!(serve.call(&mut guest, ()).unwrap(), 32);
            assert_eq!(guest.take_output(1).unwrap().bytes, b"standardand file");
        };
        runners.insert(Request, repeat(request));
    }
    runners
}

fn wasmtime_runners() -> BTreeMap<Operation, Runner> {
    let mut config = wasmtime::Config::new();
    config.allocation_strategy(InstanceAllocationStrategy::Pooling(PoolingAllocationConfig::default()));
    let engine = Engine::new(&config).unwrap();
    let module = wasmtime::Module::new(&engine, include_str!("guest.wat")).unwrap();
    let mut linker = Linker::new(&engine);
    linker.func_wrap("host", "halve", |value: f64| value / 2.0).unwrap();
    let template = &*Box::leak(Box::new(linker.instantiate_pre(&module).unwrap()));
    let new = || {
        let mut store = Store::new(template.module().engine(), ());
        (template.instantiate(&mut store).unwrap(), store)
    };
    let halver = || {
        let (instance, mut store) = new();
        (instance.get_typed_func::<f64, f64>(&mut store, "halve").unwrap(), store)
    };
    let plain = || {
        let (halve, mut store) = halver();
        move |_| assert_eq!(halve.call(&mut store, 2.0).unwrap(), 1.0)
    };

    let ((instance, mut caller), (halve, mut awaited), mut pair) = (new(), halver(), [plain(), plain()]);
    let call_out = instance.get_typed_func::<i32, i32>(&mut caller, "call_out").unwrap();
    let create_and_call = move |_| {
        let (instance, mut store) = new();
        let touch = instance.get_typed_func::<(), i32>(&mut store, "touch").unwrap();
        assert_eq!(touch.call(&mut store, ()).unwrap(), 1);
    };
    BTreeMap::from([
        (CallIn, repeat(plain())),
        (CallOut, Box::new(move |count| assert_eq!(call_out.call(&mut caller, count).unwrap(), count))),
        (CallAsync, repeat(move |_| assert_eq!(finish(halve.call_async(&mut awaited, 2.0)).unwrap(), 1.0))),
        (Alternate, repeat(move |n| pair[n as usize % 2](n))),
        (Create, repeat(move |_| drop(black_box(new())))),
        (CreateAndCall, repeat(create_and_call)),
    ])
}
