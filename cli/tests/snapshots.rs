//! Each file in `snapshots/` produces the listing beside it.

mod common;

use common::Scratch;
use std::path::Path;

/// `build` turns the file that it is given into `out.o`.
fn check(directory: &str, build: impl Fn(&Scratch, &str)) {
    let directory = Path::new(env!("CARGO_MANIFEST_DIR")).join("../snapshots").join(directory);
    let paths = directory.read_dir().unwrap().map(|entry| entry.unwrap().path());
    let inputs: Vec<_> = paths.filter(|path| !path.to_string_lossy().contains(".snap")).collect();
    assert!(!inputs.is_empty());
    for input in inputs {
        let (scratch, name) = (Scratch::new(), input.file_name().unwrap().to_str().unwrap());
        build(scratch.write(name, std::fs::read(&input).unwrap()), name);
        let listing = scratch.halite("dump out.o").succeeded().stdout;
        insta::with_settings!({ snapshot_path => &directory, prepend_module_to_snapshot => false, omit_expression => true }, {
            insta::assert_snapshot!(name, listing);
        });
    }
}

#[test]
fn assembly() {
    check("assembly", |scratch, name| drop(scratch.halite(&format!("as {name} -o out.o")).succeeded()));
}

#[test]
fn native_client() {
    for target in ["nacl64", "nacl32"] {
        check(target, |scratch, name| {
            drop(scratch.halite(&format!("as --target {target} {name} -o out.o")).succeeded())
        });
    }
}

#[test]
fn object() {
    check("object", |scratch, name| {
        scratch.tool(&format!("clang-19 -O2 -fPIC -c {name} -o in.o"));
        scratch.halite("rewrite in.o -o out.o").succeeded();
    });
}

#[test]
fn clif() {
    check("clif", |scratch, name| drop(scratch.halite(&format!("compile {name} -o out.o")).succeeded()));
}
