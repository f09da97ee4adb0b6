//! Builds the tests of a copy of the workspace, in which the trusted code has switches.

use crate::instrument::instrument;
use anyhow::{Context, ensure};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

/// The files with the verifier's rules and the runtime's bounds checks, by the start of their paths.
const MUTATED: [&str; 11] = [
    "verifier/build.rs",
    "verifier/src/",
    "runtime/src/api/cage/",
    "runtime/src/api/functions.rs",
    "runtime/src/api/guest.rs",
    "runtime/src/core/code.rs",
    "runtime/src/core/crossing/segments.rs",
    "runtime/src/core/crossing/trampolines.rs",
    "runtime/src/core/memory/",
    "runtime/src/services/linux/memory.rs",
    "runtime/src/services/memory/pages.rs",
];
/// The loader's patches, whose results are verified, and tests.
const UNTRUSTED: [&str; 2] = ["verifier/src/calls.rs", "runtime/src/core/memory/backstops.rs"];
/// Tests that are slow, and add nothing here.
const SKIPPED: [&str; 3] = ["processor", "proof", "scale"];

/// A test program.
pub struct Test {
    /// The folder of its crate.
    pub folder: PathBuf,
    pub program: PathBuf,
}

/// What [`build`] made.
#[derive(Default)]
pub struct Built {
    /// For each switch: its file, function and text.
    pub conditions: Vec<String>,
    pub tests: Vec<Test>,
    /// The verifier's build script, and where it writes the automaton.
    pub script: (PathBuf, PathBuf),
}

pub fn build(root: &Path, copy: &Path) -> anyhow::Result<Built> {
    let mut built = Built { conditions: copy_with_switches(root, copy)?, ..Built::default() };
    let arguments =
        "test --no-run --lib --tests -p halite-verifier -p halite-runtime --message-format json-render-diagnostics";
    let mut cargo = Command::new(env!("CARGO"));
    cargo.args(arguments.split(' ')).current_dir(copy).env("CARGO_TARGET_DIR", copy.join("target"));
    // Each switch must be inlined, or the enumerating tests take many times as long.
    cargo.args(["--config", "profile.dev.package.halite-verifier.opt-level=2"]);
    let output = cargo.stderr(Stdio::inherit()).output()?;
    ensure!(output.status.success(), "the instrumented code does not build");
    for line in String::from_utf8(output.stdout)?.lines() {
        let message: serde_json::Value = line.parse()?;
        let path = |value: &serde_json::Value| value.as_str().map(PathBuf::from);
        let is_verifier = message["package_id"].as_str().is_some_and(|id| id.contains("halite-verifier"));
        let name = message["target"]["name"].as_str().unwrap_or_default();
        if let Some(program) = path(&message["executable"]).filter(|_| !SKIPPED.contains(&name)) {
            built.tests.push(Test { folder: copy.join(if is_verifier { "verifier" } else { "runtime" }), program });
        } else if is_verifier && name == "build-script-build" {
            built.script.0 = path(&message["filenames"][0]).context("the build script")?;
        } else if let Some(directory) = path(&message["out_dir"]).filter(|_| is_verifier) {
            built.script.1 = directory;
        }
    }
    Ok(built)
}

fn copy_with_switches(root: &Path, copy: &Path) -> anyhow::Result<Vec<String>> {
    let listing = Command::new("git").args(["ls-files", "-co", "--exclude-standard"]).current_dir(root).output()?;
    let mut conditions = Vec::new();
    for file in String::from_utf8(listing.stdout)?.lines() {
        let mut bytes = std::fs::read(root.join(file)).with_context(|| file.to_owned())?;
        if file.ends_with(".rs") && MUTATED.iter().any(|start| file.starts_with(start)) && !UNTRUSTED.contains(&file) {
            let first = conditions.len();
            let source = instrument(std::str::from_utf8(&bytes)?, &mut conditions).with_context(|| file.to_owned())?;
            conditions[first..].iter_mut().for_each(|name| *name = format!("{file} {name}"));
            let automaton = "&[u8; 2 * 256 * marks::STATES] = include_bytes!";
            bytes = source.replace(automaton, "halite_switch::Generated = halite_switch::generated!").into();
        } else if matches!(file, "verifier/Cargo.toml" | "runtime/Cargo.toml") {
            let path = root.join("fuzz/mutation/switch");
            for table in ["dependencies", "build-dependencies"] {
                bytes.extend(format!("\n[{table}.halite-switch]\npath = {path:?}\n").bytes());
            }
        }
        // Cargo rebuilds whatever is written.
        let target = copy.join(file);
        if std::fs::read(&target).ok().as_ref() != Some(&bytes) {
            std::fs::create_dir_all(target.parent().context("a folder")?)?;
            std::fs::write(target, bytes)?;
        }
    }
    Ok(conditions)
}
