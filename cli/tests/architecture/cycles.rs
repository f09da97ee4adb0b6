//! Imports run one way, between folders and within each.

use crate::imports::Imports;

/// The crates whose modules form no cycle.
const CRATES: &[&str] = &["bench", "build", "cli", "linker", "rewriter", "runtime"];

#[test]
fn modules_form_no_cycle() {
    let cycles = CRATES.iter().map(|name| (name, Imports::of_crate(name).cycles()));
    let cycles: Vec<_> = cycles.filter(|(_, cycles)| !cycles.is_empty()).collect();
    assert!(cycles.is_empty(), "{cycles:#?}");
}

#[test]
fn a_phase_of_the_linker_uses_only_earlier_ones() {
    let layers = [
        "error libc options output parallel target",
        "input",
        "select",
        "resolve",
        "rewrite",
        "plan",
        "layout",
        "write",
        "link",
        "command_line",
    ];
    assert_eq!(Imports::of_crate("linker").against_layers(&layers), [""; 0]);
}

#[test]
fn a_phase_of_the_rewriter_uses_only_earlier_ones() {
    let layers = [
        "error line_table options parallel",
        "read",
        "map",
        "unwind",
        "program",
        "lift",
        "analyse",
        "optimise",
        "emit",
        "metadata report",
        "rewrite",
        "archive",
    ];
    assert_eq!(Imports::of_crate("rewriter").against_layers(&layers), [""; 0]);
}

fn imports_of(files: &[(&str, &str)]) -> Imports {
    let directory = tempfile::tempdir().unwrap();
    for (name, text) in files {
        let path = directory.path().join(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, text).unwrap();
    }
    Imports::of_root(&directory.path().join("lib.rs"))
}

#[test]
fn a_cycle_is_found_through_re_exports_and_inside_folders() {
    let imports = imports_of(&[
        ("lib.rs", "mod a; mod b; mod c; pub use a::Thing as Renamed;"),
        ("a.rs", "pub struct Thing; fn f() { crate::b::x::g() }"),
        ("b/mod.rs", "mod x; mod y; pub use x::*;"),
        ("b/x.rs", "use super::y::{self, H}; pub fn g() {}"),
        ("b/y.rs", "use crate::{Renamed, b::g}; pub struct H;"),
        ("c.rs", "use crate::a::Thing;"),
    ]);
    assert_eq!(imports.cycles(), [["a -> b::x", "b::y -> a"], ["b::x -> b::y", "b::y -> b::x"]]);
    assert_eq!(imports.against_layers(&["a c", "b"]), ["a -> b::x"]);
}

#[test]
fn tests_and_comments_make_no_cycle() {
    let imports = imports_of(&[
        ("lib.rs", "mod a; mod b;"),
        ("a.rs", "use crate::b::B; pub struct A;"),
        ("b.rs", "/// See [`crate::a::A`].\npub struct B; #[cfg(test)] mod tests { use crate::a::A; }"),
    ]);
    assert_eq!(imports.edges().count(), 1);
    assert!(imports.cycles().is_empty());
}
