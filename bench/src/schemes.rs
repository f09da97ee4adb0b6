//! Builds a workload for each way of sandboxing it, beside the native program that it is compared with.

use crate::make::Step;
use crate::ports::Sources;
use crate::process::{BASES, Halite, command, succeed};
use crate::workloads::{Workload, own_file};
use std::path::{Path, PathBuf};

/// What Wasmtime and wasm2c both take, of what makes WebAssembly faster. Only Wasmtime has SIMD.
const WASM: &str = "--target=wasm32-wasi -mbulk-memory -mnontrapping-fptoint";

/// Where code lies in its cache lines and pages changes a run's time by a point or two. So a program with the system's
/// libraries is linked this many times, each with its code further on.
pub const LAYOUTS: usize = 7;
/// How much further. It is no multiple of a cache line or a bundle.
const SHIFT: usize = 4 * 64 + 16;

/// A way to sandbox a workload.
#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Scheme {
    /// The system's libraries, away from base zero
    AnyBase,
    /// The same, at base zero
    BaseZero,
    /// The same, away from base zero and after a second thread has run
    Threaded,
    /// The same, away from base zero and with `call` and `ret`, as on processors that do not prefer jumps
    Ret,
    /// The same, at base zero
    RetAtZero,
    /// The system's shared libraries, away from base zero and against a dynamically linked program
    Shared,
    /// Portable sources by Clang, as for WebAssembly, away from base zero
    Clang,
    /// Those sources, under Wasmtime
    Wasmtime,
    /// Those sources, through wasm2c
    Wasm2c,
    /// Those sources by GCC, on the nacl64 target
    Nacl64,
    /// Those sources by GCC, on the nacl32 target at base zero and against 32-bit native code
    Nacl32,
    /// The same, away from base zero
    Nacl32AnyBase,
}

impl Scheme {
    pub fn heading(self) -> &'static str {
        match self {
            Self::AnyBase => "Any base",
            Self::BaseZero => "Base zero",
            Self::Threaded => "Threaded",
            Self::Ret => "By `ret`",
            Self::RetAtZero => "By `ret`, base zero",
            Self::Shared => "Shared",
            Self::Clang => "Halite",
            Self::Wasmtime => "Wasmtime",
            Self::Wasm2c => "wasm2c",
            Self::Nacl64 => "nacl64",
            Self::Nacl32 => "nacl32",
            Self::Nacl32AnyBase => "nacl32, any base",
        }
    }

    pub fn is_ported(self) -> bool {
        !matches!(self, Self::AnyBase | Self::BaseZero | Self::Threaded | Self::Ret | Self::RetAtZero | Self::Shared)
    }
}

/// A built program.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Program {
    pub file: PathBuf,
    /// What runs it, with which arguments, unless it runs by itself.
    runner: Option<(PathBuf, String)>,
}

impl Program {
    pub fn command(&self) -> std::process::Command {
        let Some((runner, arguments)) = &self.runner else { return command(Path::new("/"), &self.file, "") };
        let mut command = command(Path::new("/"), runner, arguments);
        command.arg(&self.file);
        command
    }
}

pub fn native(file: PathBuf) -> Program {
    Program { file, runner: None }
}

/// Keeps what it builds in `directory`, for later runs.
pub struct Builder {
    pub halite: PathBuf,
    pub directory: PathBuf,
}

impl Builder {
    pub fn new(halite: &Halite) -> anyhow::Result<Self> {
        Ok(Builder { halite: halite.path()?, directory: std::env::current_exe()?.with_file_name("workloads") })
    }

    /// The native program and the sandboxed one, if the workload can be built for `scheme`.
    pub fn build(&self, workload: &Workload, scheme: Scheme, layout: usize) -> anyhow::Result<Option<[Program; 2]>> {
        if scheme == Scheme::Shared && workload.libraries.is_empty() {
            return Ok(None);
        } else if !scheme.is_ported() {
            return self.with_system_libraries(workload, scheme, layout).map(Some);
        }
        let is_32 = matches!(scheme, Scheme::Nacl32 | Scheme::Nacl32AnyBase);
        let is_nacl = is_32 || scheme == Scheme::Nacl64;
        let Some(port) = workload.port.as_ref().filter(|port| port.on_nacl || !is_nacl) else { return Ok(None) };
        let directory = self.directory.join(workload.name());
        let sources = Sources::find(workload, port, &directory)?;
        let compile =
            |name: &str, compiler: &(dyn Fn() -> Step + Sync)| sources.compile(compiler, &directory.join(name));
        let link = |step: Step, objects: &[PathBuf], name| step.files(objects).words("-lm").make(directory.join(name));

        if is_32 {
            let objects = compile("gcc32", &|| Step::new("gcc", "-m32 -fno-pie"))?;
            let module = link(Step::new(&self.halite, "cc --target nacl32"), &objects, "32.nexe")?;
            let baseline = link(Step::new("gcc", "-m32 -static"), &objects, "native-gcc32")?;
            return Ok(Some([native(baseline), self.sandboxed(module, BASES[usize::from(scheme == Scheme::Nacl32)])]));
        } else if scheme == Scheme::Nacl64 {
            let halite = || Step::new(&self.halite, "cc --target nacl64");
            let module = link(halite(), &compile("nacl64", &halite)?, "64.nexe")?;
            let baseline = link(Step::new("gcc", "-static"), &compile("gcc", &|| Step::new("gcc", ""))?, "native-gcc")?;
            return Ok(Some([native(baseline), self.sandboxed(module, "")]));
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
            Scheme::Wasmtime => self.under_wasmtime(&wasm("simd", "-msimd128")?)?,
            Scheme::Wasm2c => through_wasm2c(&wasm("scalar", "")?)?,
            _ => self.sandboxed(link(Step::new(&self.halite, driver), &objects, "clang.sbx")?, BASES[0]),
        };
        Ok(Some([native(baseline), sandboxed]))
    }

    /// Links the same objects both ways.
    fn with_system_libraries(
        &self,
        workload: &Workload,
        scheme: Scheme,
        layout: usize,
    ) -> anyhow::Result<[Program; 2]> {
        let directory = self.directory.join(workload.name());
        let compile = |driver, source: PathBuf, name| {
            let step = Step::new(driver, "-O2 -c -I/usr/include/lua5.4").files([source]);
            step.after(own_file("workloads/workload.h")).make(directory.join(name))
        };
        let thread =
            (scheme == Scheme::Threaded).then(|| compile("cc", own_file("workloads/second-thread.c"), "thread.o"));
        let thread = thread.transpose()?;
        let (kind, libraries, linkage) = match scheme {
            Scheme::Shared => ("shared", workload.shared_libraries(), ""),
            Scheme::Threaded => ("threaded", workload.libraries.into(), "-static"),
            _ => ("plain", workload.libraries.into(), "-static"),
        };
        let output = directory.join(format!("{kind}-{layout}"));
        let shift =
            Step::new("as", &format!("--defsym SHIFT={}", layout * SHIFT)).files([own_file("workloads/shift.s")]);
        let added =
            Vec::from_iter([shift.make(directory.join(format!("shift-{layout}.o")))?].into_iter().chain(thread));

        let [baseline, module] = if workload.file.ends_with(".rs") {
            let rustc = || {
                let step = Step::new("rustc", "--edition 2024 -O -C strip=debuginfo").files([workload.source()]);
                added.iter().fold(step, |step, object| step.flag("-Clink-arg=", object))
            };
            [
                rustc().words("-C target-feature=+crt-static"),
                rustc().flag("-Clinker=", &self.halite).after(&self.halite),
            ]
        } else {
            let (driver, main) = (workload.driver(), compile(workload.driver(), workload.source(), "main.o")?);
            [Step::new(driver, linkage).words("-Wl,--gc-sections"), Step::new(&self.halite, driver)]
                .map(|step| step.files([&main]).files(&added).words(&libraries))
        };
        let base = BASES[usize::from(matches!(scheme, Scheme::BaseZero | Scheme::RetAtZero))];
        let returns = if matches!(scheme, Scheme::Ret | Scheme::RetAtZero) { "--returns ret" } else { "" };
        let module = self.sandboxed(module.make(output.with_extension("sbx"))?, &format!("{base} {returns}"));
        Ok([native(baseline.make(output)?), module])
    }

    pub fn sandboxed(&self, file: PathBuf, options: &str) -> Program {
        Program { file, runner: Some((self.halite.clone(), format!("run {options}"))) }
    }

    fn under_wasmtime(&self, wasm: &Path) -> anyhow::Result<Program> {
        let target = self.directory.join("wasmtime");
        succeed(command(&own_file("wasmtime"), env!("CARGO"), "build --release --target-dir").arg(&target))?;
        let runner = target.join("release/halite-bench-wasmtime");
        let file = Step::new(&runner, "").files([wasm]).make(wasm.with_extension("cwasm"))?;
        Ok(Program { file, runner: Some((runner, String::new())) })
    }
}

fn through_wasm2c(wasm: &Path) -> anyhow::Result<Program> {
    let directory = wasm.with_file_name("wasm2c");
    let translated = Step::new("wasm2c", "-n guest").files([wasm]).make(directory.join("guest.c"))?;
    let step = Step::new("clang-19", "-O2 -static -w").flag("-I", &directory);
    let step = step.files([translated, own_file("ports/wasm2c-host.c")]).words("-lwasm-rt-impl -lm");
    step.make(directory.join("program")).map(native)
}
