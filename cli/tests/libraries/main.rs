//! The system's unmodified libraries, static and shared, do real work, and print what they print natively.

#[path = "../common/mod.rs"]
mod common;

use common::Program;

fn program(source: &str, libraries: &str) -> Program {
    let program = Program::c(source).link(libraries);
    program.scratch.write("sample.h", include_str!("sample.h"));
    program
}

#[track_caller]
fn prints(program: Program, parts: &[&str]) {
    let program = program.build();
    let output = program.compare_built("-static").succeeded().stdout;
    assert!(parts.iter().all(|part| output.contains(part)), "no {parts:?} in:\n{output}");
    program.with_shared_libraries().compare_built("").succeeded();
}

#[test]
fn zlib() {
    prints(program(include_str!("zlib.c"), "-lz"), &["deflate: ", "damaged: data error"]);
}

#[test]
fn zstd() {
    prints(program(include_str!("zstd.c"), "-lzstd"), &["zstd: ", "cut short: Src size is incorrect"]);
}

#[test]
fn sqlite_with_a_file() {
    let program = program(include_str!("sqlite.c"), "-lsqlite3 -lm").run_options("--dir data");
    program.scratch.write("data/other", "");
    prints(program, &["rows=5000", "integrity_check=ok", "error: UNIQUE constraint failed"]);
}

#[test]
fn lua() {
    let parts = ["fib\t46368", "pcall\tfalse\tthrown", "overflow\tfalse", "coroutine\t1\t4\t9"];
    prints(program(include_str!("lua.c"), "-llua5.4 -lm"), &parts);
}

#[test]
fn libjpeg_turbo() {
    prints(program(include_str!("jpeg.c"), "-ljpeg"), &["assembly: 111", "decoded: 199800 bytes"]);
}

#[test]
fn libpng() {
    prints(program(include_str!("png.c"), "-lpng -lz -lm"), &["decoded: 240800 bytes", "refused: "]);
}

#[test]
fn expat() {
    prints(program(include_str!("expat.c"), "-lexpat"), &["line 5000: mismatched tag"]);
}

#[test]
fn libxml2() {
    let libraries = "-lxml2 -licuuc -licudata -lz -llzma -lstdc++ -lm";
    let program = program(include_str!("xml2.c"), libraries).flags("-I/usr/include/libxml2");
    prints(program, &["café 2998", "half: "]);
}

#[test]
fn libsodium() {
    prints(program(include_str!("sodium.c"), "-lsodium"), &["assembly: 11", "ed25519: 64 bytes"]);
}

#[test]
fn libcrypto() {
    let parts = ["assembly: 11", "RSA verifies: 1", "P-256 verifies: 1", "Ed25519 verifies: 1"];
    prints(program(include_str!("crypto.c"), "-lcrypto"), &parts);
}
