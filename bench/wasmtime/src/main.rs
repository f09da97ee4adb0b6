//! Runs a workload under Wasmtime's default settings. `ports/wasi/calls.c` declares its imports.
//!
//! `IN.wasm -o OUT` compiles a module, and `OUT` alone runs it.

use wasmtime::{Caller, Engine, Linker, Module, Result, Store};

fn write(mut caller: Caller<()>, descriptor: i32, start: u32, size: u32) -> i32 {
    let memory = caller.get_export("memory").and_then(|export| export.into_memory()).expect("a memory");
    let bytes = &memory.data(&caller)[start as usize..][..size as usize];
    // SAFETY: this only reads `bytes`.
    unsafe { libc::write(descriptor, bytes.as_ptr().cast(), bytes.len()) as i32 }
}

fn cpu_nanoseconds() -> i64 {
    let mut now = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: this only writes `now`.
    unsafe { libc::clock_gettime(libc::CLOCK_PROCESS_CPUTIME_ID, &mut now) };
    now.tv_sec * 1_000_000_000 + now.tv_nsec
}

fn main() -> Result<()> {
    let (engine, arguments) = (Engine::default(), Vec::from_iter(std::env::args_os().skip(1)));
    if let [input, _, output] = &arguments[..] {
        return Ok(std::fs::write(output, engine.precompile_module(&std::fs::read(input)?)?)?);
    }
    // SAFETY: the line above wrote the file.
    let module = unsafe { Module::deserialize_file(&engine, &arguments[0])? };
    let (mut linker, mut store) = (Linker::new(&engine), Store::new(&engine, ()));
    linker.func_wrap("host", "write", write)?.func_wrap("host", "cpu_nanoseconds", cpu_nanoseconds)?;
    linker.instantiate(&mut store, &module)?.get_typed_func::<(), ()>(&mut store, "_start")?.call(&mut store, ())
}
