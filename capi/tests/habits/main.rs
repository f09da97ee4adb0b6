//! Hosts with ordinary habits and greedy guests, through the C interface.
//!
//! Each `SCENARIO` in `scenarios/` is a small host program, and runs in a process of its own. It is one test as part of
//! a program that is linked with the library, and another as a plug-in that is loaded by `dlopen`, where the library's
//! symbols take no precedence over the C library's. Between them the two cover both bases and both kinds of return.

use halite_build::{Build, Target};
use libtest_mimic::{Arguments, Completion, Failed, Trial};
use std::fs;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

/// The status by which a scenario says that this machine or user cannot run it.
const SKIPPED: i32 = 77;
const SIGKILL: i32 = 9;

const HOSTS: [(&str, [&str; 2]); 2] = [("linked", ["zero ret", "other jump"]), ("dlopen", ["zero jump", "other ret"])];

const BUILD_HOSTS: &str = r#"
    set -e
    cc="cc -O1 -g -Wall -Werror -D_GNU_SOURCE -pthread -Iinclude -I$SOURCES -Llib -Wl,-rpath,$PWD/lib"
    $cc -shared -fPIC "$SOURCES"/host.c "$SOURCES"/scenarios/*.c -lhalite -lm -o lib/libscenarios.so
    $cc "$SOURCES"/launcher.c -Wl,--no-as-needed -lhalite -o linked
    $cc "$SOURCES"/launcher.c -o dlopen
    cp lib/libhalite.so lib/libsecond.so"#;

/// The directory with the library, the hosts and the guests. It is kept for as long as nothing in it would change, so
/// that a run in the emulator need not compile.
static BUILT: LazyLock<PathBuf> = LazyLock::new(|| {
    let directory = Path::new(env!("CARGO_TARGET_TMPDIR")).join("habits");
    let (this, installer) = (std::env::current_exe().unwrap(), env!("CARGO_BIN_EXE_halite-capi-install"));
    let programs = [this.with_file_name("libhalite.so"), this, installer.into()];
    let inputs = ["", "scenarios", "guests"].into_iter().flat_map(files).chain(programs);
    let stamp: String = inputs.map(|path| format!("{path:?} {:?}\n", path.metadata().unwrap().modified())).collect();
    if !fs::read_to_string(directory.join("stamp")).is_ok_and(|old| old == stamp) {
        assert!(Command::new(installer).arg(&directory).status().unwrap().success());
        let mut shell = Command::new("sh");
        shell.args(["-c", BUILD_HOSTS]).env("SOURCES", sources()).current_dir(&directory);
        assert!(shell.status().unwrap().success(), "the hosts do not compile");
        build_guests(&directory);
        fs::write(directory.join("stamp"), stamp).unwrap();
    }
    directory
});

fn sources() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/habits")
}

fn files(folder: &str) -> Vec<PathBuf> {
    let mut paths: Vec<_> = sources().join(folder).read_dir().unwrap().map(|entry| entry.unwrap().path()).collect();
    paths.sort();
    paths
}

fn build_guests(directory: &Path) {
    let library = |source: &str| Build::new().file(sources().join("guests").join(source)).library(true).clone();
    for (name, build) in [
        ("library", library("library.c").threads(true).archive("m")),
        ("large", &mut library("large.c")),
        ("bare", library("bare.c").c_library(false)),
        ("nacl32", library("bare.c").target(Target::Nacl32)),
        ("nacl64", library("bare.c").target(Target::Nacl64)),
    ] {
        fs::write(directory.join(name), build.link().unwrap_or_else(|error| panic!("{name}: {error}"))).unwrap();
    }
}

/// Runs a host in an empty directory. A host that hangs is killed, with its children, after `HALITE_TEST_PATIENCE`.
fn run(program: impl AsRef<Path>, arguments: &[&str]) -> Result<Completion, Failed> {
    let (directory, log) = (tempfile::tempdir()?, tempfile::NamedTempFile::new()?);
    let patience = std::env::var("HALITE_TEST_PATIENCE").unwrap_or("5m".into());
    let mut host = Command::new("timeout");
    host.args(["--signal=KILL", &patience]).arg(program.as_ref()).args(arguments).current_dir(&directory);
    // Cargo's search path would come before the hosts' own.
    host.env("BUILT", &*BUILT).env_remove("LD_LIBRARY_PATH");
    let status = host.stdout(log.as_file().try_clone()?).stderr(log.as_file().try_clone()?).status()?;
    let output = fs::read_to_string(log)?;
    match status.code() {
        Some(0) => Ok(Completion::Completed),
        Some(SKIPPED) => Ok(Completion::ignored_with(output.trim())),
        _ if status.signal() == Some(SIGKILL) => Err(format!("{arguments:?} hung\n{output}").into()),
        _ => Err(format!("{arguments:?}: {status}\n{output}").into()),
    }
}

/// What stands between `before` and an opening or closing parenthesis, on each line of a file that starts so.
fn names(file: &Path, before: &str) -> Vec<String> {
    let name = |line: &str| Some(line.strip_prefix(before)?.split(['(', ')']).next()?.to_owned());
    fs::read_to_string(file).unwrap().lines().filter_map(name).collect()
}

fn main() {
    let mut trials = Vec::new();
    for file in files("scenarios") {
        for scenario in names(&file, "SCENARIO(") {
            for (host, modes) in HOSTS {
                let name = format!("{}::{scenario}::{host}", file.file_stem().unwrap().display());
                let scenario = scenario.clone();
                trials.push(Trial::ignorable_test(name, move || {
                    run(BUILT.join(host), &[&scenario, modes[0]])?;
                    run(BUILT.join(host), &[&scenario, modes[1]])
                }));
            }
        }
    }
    let script = sources().join("python.py");
    for scenario in names(&script, "def scenario_") {
        let script = script.display().to_string();
        let name = format!("python::{scenario}");
        trials.push(Trial::ignorable_test(name, move || run("/usr/bin/python3", &[&script, &scenario])));
    }
    libtest_mimic::run(&Arguments::from_args(), trials).exit();
}
