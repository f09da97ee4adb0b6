//! Links the shared and the static library, with the system's compiler and binutils.

use super::original::Original;
use super::stubs;
use super::tools::run;
use crate::error::{Error, Result};
use halite_build::Scratch;
use halite_drop_in::ENTRY;
use halite_drop_in::plan::{Function, Plan};
use halite_linker::{FileMode, write_file};

/// The C library's functions that the runtime stands in front of. It sees what a program does with signals through
/// them, and would otherwise have to ask the kernel on each call.
const INTERPOSED: &str = "__sysv_signal bsd_signal pthread_sigmask sigaction sigaltstack sigblock sighold sigignore \
    signal sigprocmask sigset sigsetmask ssignal sysv_signal";

pub struct Parts<'a> {
    pub original: &'a Original,
    pub plan: Plan,
    pub module: &'a [u8],
    /// The static library of `halite-drop-in`.
    pub engine: &'a [u8],
}

/// Returns the shared library and the static one.
pub fn link(Parts { original, mut plan, module, engine }: Parts) -> Result<[Vec<u8>; 2]> {
    // A symbol that the header does not declare must exist for a program to start, though it cannot be called.
    for name in original.functions.iter().map(|symbol| stubs::planned_name(original, symbol)) {
        if !plan.functions.iter().any(|function| function.name == name) {
            plan.functions.push(Function { name, ..Function::default() });
        }
    }
    let directory = Scratch::new()?;
    let write = |name: &str, content: &[u8]| write_file(&directory.file(name), content, FileMode::Data);
    let run = |line: String| {
        let mut words = line.split_whitespace();
        run(directory.path(), words.next().unwrap_or_default(), words)
    };
    write("engine.a", engine)?;
    write("plan", &plan.to_bytes())?;
    write("module", module)?;
    write("static.s", stubs::assembly(original, &plan, false).as_bytes())?;
    write("shared.s", stubs::assembly(original, &plan, true).as_bytes())?;
    write("versions", stubs::version_script(original).as_bytes())?;

    // The engine becomes one object that keeps its copy of Rust's library to itself, so it links into a Rust program
    // too.
    let for_each_global = |option: &str| {
        String::from_iter(INTERPOSED.split_whitespace().chain([ENTRY]).map(|it| format!(" {option} {it}")))
    };
    run(format!("ld -r -S --gc-sections --force-group-allocation {} engine.a -o whole.o", for_each_global("-u")))?;
    run(format!("objcopy -R .llvmbc -R .llvmcmd --strip-unneeded {} whole.o halite.o", for_each_global("-G")))?;
    run("cc -c static.s shared.s".into())?;
    run("ar rcsD library.a static.o halite.o".into())?;
    let script = if original.versions.is_empty() { "" } else { "-Wl,--version-script=versions" };
    let flags = format!("-Wl,-soname,{},-z,nodelete,-z,defs,-z,now,--gc-sections {script}", original.soname);
    run(format!("cc -shared {flags} shared.o halite.o -lpthread -ldl -lm -o library.so"))?;
    let read = |name| {
        std::fs::read(directory.file(name))
            .map_err(|cause| Error::System(format!("cannot read the linked library: {cause}")))
    };
    Ok([read("library.so")?, read("library.a")?])
}
