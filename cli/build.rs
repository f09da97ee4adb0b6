//! Has the command carry the engine of drop-in libraries, so that it needs no other file once it is installed.
//!
//! The engine is a dependency's static library, which exists only by the time that the command is linked. So the link
//! is given a line of assembly that includes it, in a section that is never loaded. `src/wrap.rs` reads it from there.

use std::path::PathBuf;

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    let directory = PathBuf::from(std::env::var_os("OUT_DIR").expect("Cargo sets it"));
    let engine = directory.join("../../../deps/libhalite_drop_in.a");
    let quoted = String::from_iter(engine.as_os_str().as_encoded_bytes().iter().map(|byte| format!("\\{byte:03o}")));
    let source = directory.join("engine.s");
    let text =
        format!(".section .halite.engine, \"R\"\n.incbin \"{quoted}\"\n.section .note.GNU-stack, \"\", @progbits\n");
    std::fs::write(&source, text).expect("the build directory is writable");
    println!("cargo::rustc-link-arg-bins={}", source.display());
}
