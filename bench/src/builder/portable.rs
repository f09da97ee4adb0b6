//! Builds a workload and its library from portable sources, for the sandboxes that cannot take the system's libraries.

use super::site::Site;
use crate::make::Step;
use crate::ports::Sources;
use crate::process::{BASES, command, succeed};
use crate::program::Program;
use crate::schemes::Scheme;
use crate::workloads::{Workload, own_file};
use std::path::{Path, PathBuf};

/// What Wasmtime and wasm2c both take, of what makes WebAssembly faster. Only Wasmtime has SIMD.
const WASM: &str = "--target=wasm32-wasi -mbulk-memory -mnontrapping-fptoint";

pub fn build(site: &Site, workload: &Workload, scheme: Scheme) -> anyhow::Result<Option<[Program; 2]>> {
    let is_32 = matches!(scheme, Scheme::Nacl32 | Scheme::Nacl32AnyBase);
    let is_nacl = is_32 || scheme == Scheme::Nacl64;
    let Some(port) = workload.port.as_ref().filter(|port| port.on_nacl || !is_nacl) else { return Ok(None) };
    let directory = site.directory.join(workload.name());
    let sources = Sources::find(workload, port, &directory)?;
    let compile = |name: &str, compiler: &(dyn Fn() -> Step + Sync)| sources.compile(compiler, &directory.join(name));
    let link = |step: Step, objects: &[PathBuf], name| step.files(objects).words("-lm").make(directory.join(name));

    if is_32 {
        let objects = compile("gcc32", &|| Step::new("gcc", "-m32 -fno-pie"))?;
        let module = link(Step::new(&site.halite, "cc --target nacl32"), &objects, "32.nexe")?;
        let baseline = link(Step::new("gcc", "-m32 -static"), &objects, "native-gcc32")?;
        return Ok(Some([
            Program::native(baseline),
            site.sandboxed(module, BASES[usize::from(scheme == Scheme::Nacl32)]),
        ]));
    } else if scheme == Scheme::Nacl64 {
        let halite = || Step::new(&site.halite, "cc --target nacl64");
        let module = link(halite(), &compile("nacl64", &halite)?, "64.nexe")?;
        let baseline = link(Step::new("gcc", "-static"), &compile("gcc", &|| Step::new("gcc", ""))?, "native-gcc")?;
        return Ok(Some([Program::native(baseline), site.sandboxed(module, "")]));
    }

    let (driver, mut objects) = (workload.driver(), compile("clang", &|| Step::new("clang-19", ""))?);
    objects.extend((driver == "c++").then(|| "/usr/lib/llvm-19/lib/libc++.a".into()));
    let baseline = link(Step::new(driver, "-static"), &objects, "native-clang")?;
    let wasm = |name: &str, features: &str| {
        let clang = || Step::new("clang-19", WASM).words(features).flag("-I", &own_file("ports/wasi"));
        let step = clang().words("-O2 -std=c23 -Wl,-z,stack-size=1048576,--strip-all");
        let step = step.files([own_file("ports/wasi/calls.c")]).files(compile(name, &clang)?);
        step.words("-lc++ -lc++abi").make(directory.join(name).with_extension("wasm"))
    };
    let sandboxed = match scheme {
        Scheme::Wasmtime => under_wasmtime(site, &wasm("simd", "-msimd128")?)?,
        Scheme::Wasm2c => through_wasm2c(&wasm("scalar", "")?)?,
        _ => site.sandboxed(link(Step::new(&site.halite, driver), &objects, "clang.sbx")?, BASES[0]),
    };
    Ok(Some([Program::native(baseline), sandboxed]))
}

fn under_wasmtime(site: &Site, wasm: &Path) -> anyhow::Result<Program> {
    let target = site.directory.join("wasmtime");
    succeed(command(&own_file("wasmtime"), env!("CARGO"), "build --release --target-dir").arg(&target))?;
    let runner = target.join("release/halite-bench-wasmtime");
    let file = Step::new(&runner, "").files([wasm]).make(wasm.with_extension("cwasm"))?;
    Ok(Program::under(runner, String::new(), file))
}

fn through_wasm2c(wasm: &Path) -> anyhow::Result<Program> {
    let directory = wasm.with_file_name("wasm2c");
    let translated = Step::new("wasm2c", "-n guest").files([wasm]).make(directory.join("guest.c"))?;
    let step = Step::new("clang-19", "-O2 -static -w").flag("-I", &directory);
    let step = step.files([translated, own_file("ports/wasm2c-host.c")]).words("-lwasm-rt-impl -lm");
    step.make(directory.join("program")).map(Program::native)
}
