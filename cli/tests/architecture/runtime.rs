//! The runtime's layers: what each may use, where `unsafe` lives, and how large each is.

use crate::imports::Imports;
use std::path::PathBuf;

#[test]
fn a_layer_uses_only_lower_ones() {
    let imports = Imports::of_crate("runtime");
    assert_eq!(imports.against_layers(&["error", "core", "services", "diagnostics", "api"]), [""; 0]);
    assert_eq!(imports.against_layers(&["error", "core", "diagnostics", "services", "api"]), [""; 0]);
}

#[test]
fn a_part_of_the_core_uses_only_earlier_ones() {
    let parts =
        ["os", "crossing", "signals", "memory", "code", "stopping", "sandbox"].map(|part| format!("core::{part}"));
    let layers = ["error"].into_iter().chain(parts.iter().map(String::as_str)).chain(["services diagnostics api"]);
    assert_eq!(Imports::of_crate("runtime").against_layers(&Vec::from_iter(layers)), [""; 0]);
}

/// Each file at or below a `path` of the project, with its lines that are neither blank, comments nor tests.
fn code_of(path: &str) -> Vec<(PathBuf, Vec<String>)> {
    let source = crate::root().join(path);
    let (mut paths, mut files) = (vec![source.clone()], Vec::new());
    while let Some(path) = paths.pop() {
        if path.is_dir() {
            paths.extend(path.read_dir().unwrap().map(|entry| entry.unwrap().path()));
        } else if !path.ends_with("backstops.rs") {
            let text = std::fs::read_to_string(&path).unwrap();
            let text = text.split("#[cfg(test)]\nmod tests").next().unwrap().lines().map(str::trim);
            let is_code =
                |line: &&str| !(line.is_empty() || line.starts_with("//") || *line == "#" || line.starts_with("# "));
            files.push((path.strip_prefix(&source).unwrap().into(), text.filter(is_code).map(Into::into).collect()));
        }
    }
    files
}

#[test]
fn only_the_core_and_the_debuggers_list_are_unsafe() {
    let is_unsafe = |line: &String| line.contains("unsafe ") || line.contains("unsafe(") || line.contains("asm!");
    let files = code_of("runtime/src")
        .into_iter()
        .filter(|(path, lines)| !path.starts_with("core") && lines.iter().any(is_unsafe));
    assert_eq!(Vec::from_iter(files.map(|(path, _)| path)), [PathBuf::from("diagnostics/debugger.rs")]);
}

fn size_of(path: &str) -> usize {
    code_of(path).iter().map(|(_, lines)| lines.len()).sum()
}

#[test]
fn the_core_is_small_enough_to_audit() {
    let size = size_of("runtime/src/core");
    assert!(size <= 4000, "the core has {size} lines");
}

#[test]
fn the_security_page_gives_each_layers_size() {
    let page = std::fs::read_to_string(crate::root().join("SECURITY.md")).unwrap();
    let layers = ["core", "services", "api", "diagnostics", "error"].map(|layer| format!("runtime/src/{layer}"));
    for layer in layers.iter().map(String::as_str).chain(["verifier/src", "verifier/build.rs"]) {
        let row = page.lines().find(|line| line.starts_with('|') && line.contains(&format!("`{layer}`")));
        let stated: usize = row.unwrap().split('|').nth(2).unwrap().trim().replace(',', "").parse().unwrap();
        assert!(stated.abs_diff(size_of(layer)) <= 100, "`{layer}` has {} lines, not {stated}", size_of(layer));
    }
}

/// A function that a drop-in library does not export would be called behind the runtime's back.
#[test]
fn a_drop_in_library_exports_every_function_that_the_runtime_interposes() {
    let text = |path| code_of(path).remove(0).1.join(" ");
    let words =
        |text: &str| Vec::from_iter(text.split(|it: char| !it.is_alphanumeric() && it != '_').map(str::to_owned));
    let source = text("runtime/src/core/signals/interpose.rs");
    let functions = source.split("extern \"C\" fn ").skip(1).map(|rest| words(rest).remove(0));
    let by_macro =
        source.split("signal_functions!(").skip(1).flat_map(|rest| words(rest.split([';', ')']).nth(1).unwrap()));
    let interposed = Vec::from_iter(functions.chain(by_macro).filter(|name| !name.is_empty()));
    let exported =
        words(text("wrap/src/native/link.rs").split("INTERPOSED").nth(1).unwrap().split(';').next().unwrap());
    assert!(interposed.len() > 10 && interposed.iter().all(|name| exported.contains(name)), "{interposed:?}");
}

/// A C function with the name of such a method must be renamed in its bindings, or a call would reach the method.
#[test]
fn the_bindings_know_every_method_of_an_instance() {
    let generator = code_of("bind/src/generate/rust.rs").remove(0).1.join(" ");
    let known = Vec::from_iter(generator.split("GUEST_METHODS").nth(1).unwrap().split('"').nth(1).unwrap().split(' '));
    let mut methods = Vec::new();
    for (_, lines) in code_of("runtime/src/api") {
        let mut is_inside = false;
        for line in lines {
            if line.starts_with("impl") {
                is_inside = ["impl Instance {", "impl Guest {", "impl Cage {"].contains(&&*line);
            }
            let signature = line.strip_prefix("pub fn ").or(line.strip_prefix("pub async fn ")).filter(|_| is_inside);
            let name = signature.and_then(|rest| rest.split(['(', '<']).next());
            methods.extend(name.filter(|&name| name != "new").map(str::to_owned));
        }
    }
    assert!(methods.len() > 40);
    methods.retain(|name| !known.contains(&name.as_str()));
    assert_eq!(methods, [""; 0]);
}

#[test]
fn a_host_can_leave_the_diagnostics_out() {
    let arguments = "tree --offline --edges normal --prefix none --no-default-features --package halite-runtime";
    let mut cargo = std::process::Command::new(env!("CARGO"));
    let output = cargo.current_dir(crate::root()).args(arguments.split(' ')).output().unwrap();
    let packages = String::from_utf8(output.stdout).unwrap();
    assert!(packages.contains("rustix") && !packages.contains("gimli") && !packages.contains("object"), "{packages}");
}
