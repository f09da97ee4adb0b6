//! Which crate may depend on which, which way imports run, and where `unsafe` may live.

mod cycles;
mod imports;
mod runtime;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::Command;

fn root() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..")
}

/// Every package that is compiled into `halite-NAME`.
fn dependencies(name: &str) -> BTreeSet<String> {
    let arguments = format!("tree --offline --edges normal --prefix none --package halite-{name}");
    let output = Command::new(env!("CARGO")).current_dir(root()).args(arguments.split(' ')).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout)
        .unwrap()
        .lines()
        .skip(1)
        .map(|line| line.split(' ').next().unwrap().to_owned())
        .collect()
}

#[test]
fn dependencies_point_one_way() {
    for (name, allowed) in [
        ("runtime", "names verifier"),
        ("capi", "names runtime verifier"),
        ("bindings", "names runtime verifier"),
        ("drop-in", "names runtime verifier"),
        ("assembler", "verifier"),
        ("rewriter", "assembler verifier"),
        ("linker", "assembler names rewriter verifier"),
    ] {
        let all = dependencies(name);
        let ours: Vec<&str> = all.iter().filter_map(|package| package.strip_prefix("halite-")).collect();
        assert_eq!(ours.join(" "), allowed, "the dependencies of {name}");
    }
}

#[test]
fn the_trusted_crates_leave_the_toolchain_out() {
    assert_eq!(dependencies("verifier"), BTreeSet::new());
    let toolchain: Vec<_> = dependencies("runtime")
        .into_iter()
        .filter(|name| name.starts_with("cranelift") || name.starts_with("iced"))
        .collect();
    assert!(toolchain.is_empty(), "{toolchain:?}");
}

#[test]
fn unsafe_code_is_in_the_runtime_and_its_c_interface() {
    let mut paths: Vec<PathBuf> = [
        "assembler",
        "bind",
        "bind/support",
        "build",
        "cli",
        "codegen",
        "linker",
        "names",
        "rewriter",
        "verifier",
        "wrap",
        "wrap/support",
    ]
    .map(|name| root().join(name).join("src"))
    .into();
    let mut found = Vec::new();
    while let Some(path) = paths.pop() {
        if path.is_dir() {
            paths.extend(path.read_dir().unwrap().map(|entry| entry.unwrap().path()));
        } else if ["unsafe {", "unsafe fn", "unsafe impl"]
            .iter()
            .any(|form| std::fs::read_to_string(&path).unwrap().contains(form))
        {
            found.push(path.strip_prefix(root()).unwrap().display().to_string());
        }
    }
    found.sort();
    // A scope lends a closure, the linker maps its inputs into memory, and a drop-in library is called from C.
    found.retain(|path| !path.starts_with("wrap/support/src/host/"));
    assert_eq!(found, ["bind/support/src/scope.rs", "linker/src/input/file.rs", "wrap/support/src/state/sandbox.rs"]);
}
