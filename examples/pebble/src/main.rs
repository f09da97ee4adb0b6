//! Pebble, a small language that checks no bounds and need not, since Halite confines it.
//!
//! ```text
//! cargo run -p pebble -- run examples/pebble/programs/primes.pebble
//! cargo run -p pebble -- build examples/pebble/programs/primes.pebble primes.sbx
//! cargo run -p pebble -- load primes.sbx
//! cargo run -p pebble -- repl
//! ```

mod host;
mod repl;
mod syntax;
mod translate;

use anyhow::{Context, Result, bail};
// These stand in for the types of `cranelift_object`.
use halite_codegen::{ObjectBuilder, ObjectModule};
use halite_linker::{FileMode, Input, Options, link, write_file};
use halite_runtime::{Config, Instance, Module};
use host::{confine, explain, print};
use std::path::Path;

fn compile(path: &Path) -> Result<ObjectModule> {
    let source = std::fs::read_to_string(path).with_context(|| format!("cannot read {path:?}"))?;
    let mut builder = ObjectBuilder::for_host("pebble")?;
    builder.source_file(path);
    let mut module = ObjectModule::new(builder);
    translate::translate(&mut module, &source).with_context(|| format!("cannot compile {path:?}"))?;
    Ok(module)
}

/// Compiles ahead of time, to an object and then to a module file.
fn build(source: &Path, output: &Path) -> Result<()> {
    let object = compile(source)?.finish().emit()?;
    let imports = vec!["print".to_owned()];
    let options =
        Options { library: true, imports, start_files: false, default_libraries: false, ..Options::default() };
    Ok(write_file(output, &link(&[Input::memory("pebble.o", &object)], &options)?, FileMode::Data)?)
}

/// Runs `main`. Whatever it does, it can reach nothing but `print`.
fn run(module: &Module) -> Result<()> {
    let config = confine(Config::new()).import("print", print);
    Instance::new(module, &config)?.call::<(), i64>("main", ()).map(drop).map_err(explain)
}

fn main() -> Result<()> {
    let arguments: Vec<_> = std::env::args_os().skip(1).collect();
    match &arguments[..] {
        [command, source] if command == "run" => run(compile(source.as_ref())?.load()?.module()),
        [command, source, output] if command == "build" => build(source.as_ref(), output.as_ref()),
        [command, module] if command == "load" => run(&Module::open(module)?),
        [command] if command == "repl" => repl::run(),
        _ => bail!("usage: pebble repl | pebble run SOURCE | pebble build SOURCE MODULE | pebble load MODULE"),
    }
}
