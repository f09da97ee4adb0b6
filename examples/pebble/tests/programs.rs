//! Runs the sample programs, in memory and ahead of time.

use std::io::{Seek, Write};
use std::path::Path;
use std::process::Command;

/// The exit status, standard output and standard error of a program, which must not depend on how it is compiled.
fn run(name: &str) -> (Option<i32>, String, String) {
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("programs").join(name);
    let module = tempfile::NamedTempFile::new().unwrap();
    let pebble = |command: &str, paths: &[&Path]| {
        let mut pebble = Command::new(env!("CARGO_BIN_EXE_pebble"));
        let output = pebble.arg(command).args(paths).env("RUST_LIB_BACKTRACE", "0").output().unwrap();
        (output.status.code(), String::from_utf8(output.stdout).unwrap(), String::from_utf8(output.stderr).unwrap())
    };
    assert_eq!(pebble("build", &[&source, module.path()]), (Some(0), String::new(), String::new()));
    let in_memory = pebble("run", &[&source]);
    assert_eq!(pebble("load", &[module.path()]), in_memory);
    in_memory
}

#[test]
fn primes_are_printed() {
    assert_eq!(run("primes.pebble"), (Some(0), "2\n3\n5\n7\n11\n13\n17\n19\n23\n29\n".to_owned(), String::new()));
}

#[test]
fn a_write_out_of_bounds_is_contained() {
    let (status, output, message) = run("overflow.pebble");
    assert_eq!((status, output.as_str()), (Some(1), "1\n"));
    assert!(message.starts_with("Error: line 8: ") && message.contains("the host is unharmed"), "{message}");
}

#[test]
fn the_prompt_keeps_its_variables_through_a_wild_store() {
    let session = [
        ("(set x 20)", "= 20\n"),
        ("(define (f n)\n  (+ n x))", ""),
        ("(define (g) (f 1))", ""),
        ("(do (set a (array 4)) (store a 3 (g)))", "= 21\n"),
        (
            "(store a 123456789 7)",
            "error: line 6: invalid memory access; the program was stopped, and the host is unharmed\n",
        ),
        ("(print (load a 3)) x", "21\n= 21\n= 20\n"),
        ("(define (f n) (* n y))", "error: line 8: \"y\" is not set\n"),
        ("(define (f n) (- n x)) (g)", "= -19\n"),
        ("(set x", "error: line 10: this `(` is never closed\n"),
    ];
    let mut input = tempfile::tempfile().unwrap();
    session.iter().for_each(|(line, _)| writeln!(input, "{line}").unwrap());
    input.rewind().unwrap();
    let output = Command::new(env!("CARGO_BIN_EXE_pebble")).arg("repl").stdin(input).output().unwrap();
    assert_eq!(String::from_utf8(output.stdout).unwrap(), session.map(|(_, answer)| answer).concat());
    assert!(output.status.success());
}
