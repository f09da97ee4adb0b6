//! Times links: `cargo run --release -p halite-linker --example speed [-- ARGUMENTS OF halite link]`.
//!
//! With no arguments it links its own cases, which need a C and a C++ compiler and `libsqlite3.a`.

use halite_linker::{CommandLine, Input, Options, link};
use std::error::Error;
use std::process::Command;
use std::time::{Duration, Instant};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

const HELLO: &str = "#include <stdio.h>\nint main(int count, char **) { printf(\"hello %d\", count); }";
const SQLITE: &str = "#include <sqlite3.h>
    int main() { sqlite3 *db; sqlite3_open(\"db\", &db); return sqlite3_exec(db, \"select 1\", 0, 0, 0); }";
const IOSTREAM: &str = "#include <iostream>\nint main() { std::cout << 1.5; }";

fn main() -> Result<()> {
    let mut given = CommandLine::default();
    given.add_arguments(std::env::args_os().skip(1))?;
    if !given.inputs.is_empty() {
        return time("the given link", &given.inputs, &given.options);
    }
    for (name, source, library) in
        [("hello", HELLO, "c"), ("SQLite", SQLITE, "sqlite3"), ("iostream", IOSTREAM, "stdc++")]
    {
        time(name, &[Input::memory(name, &compile(source)?), Input::library(library)], &Options::default())?;
    }
    let bare = Options { library: true, start_files: false, default_libraries: false, ..Options::default() };
    let object = compile("int twice(int x) { return 2 * x; }")?;
    let sandboxed = halite_rewriter::rewrite_object(&object, &Default::default())?.bytes;
    time("one sandboxed function", &[Input::memory("function", &sandboxed)], &bare)
}

fn compile(source: &str) -> Result<Vec<u8>> {
    let directory = tempfile::tempdir()?;
    std::fs::write(directory.path().join("a.cpp"), source)?;
    Command::new("c++").args(["-O2", "-c", "a.cpp"]).current_dir(&directory).status()?;
    Ok(std::fs::read(directory.path().join("a.o"))?)
}

fn time(name: &str, inputs: &[Input], options: &Options) -> Result<()> {
    let mut times = Vec::new();
    let start = Instant::now();
    while times.len() < 11 || start.elapsed() < Duration::from_millis(500) {
        let start = Instant::now();
        link(inputs, options)?;
        times.push(start.elapsed());
    }
    times.sort();
    println!("{name:24} median {:9.1?}  fastest {:9.1?}", times[times.len() / 2], times[0]);
    Ok(())
}
