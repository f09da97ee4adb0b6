//! `halite run`: its options, its exit statuses and the Linux that a program sees.

mod common;

use common::{BASES, HALITE, Outcome, Program};
use std::io::Read;
use std::os::unix::fs::symlink;
use std::process::Stdio;
use std::sync::LazyLock;

/// One module for most of the tests. Its first argument says what to do.
static ACTOR: LazyLock<Vec<u8>> = LazyLock::new(|| {
    Program::c(include_str!("run/actor.c")).flags("-g -O1").link("-pthread").build().scratch.read("program.sbx")
});

fn stage() -> common::Scratch {
    let scratch = common::Scratch::new();
    scratch.write("actor.sbx", &*ACTOR);
    scratch
}

#[test]
fn ordinary_system_calls_behave_as_they_do_natively() {
    let outcome = Program::c(include_str!("run/linux.c")).link("-pthread").run_options("--dir .").compare();
    assert_eq!((outcome.status, outcome.stdout.lines().last()), (0, Some("done")), "{outcome:#?}");
}

#[test]
fn arguments_and_only_the_named_environment_arrive() {
    let outcome = stage().run("--env A=b=c --env CARGO_PKG_NAME --env NOT_SET actor.sbx show --dir -x");
    assert_eq!(outcome.stdout, "actor.sbx show --dir -x | A=b=c CARGO_PKG_NAME=halite-cli ");
    assert_eq!(outcome.status, 4);
}

#[test]
fn its_own_failures_have_their_own_status() {
    let scratch = stage();
    scratch.write("short.sbx", &ACTOR[..ACTOR.len() / 2]).write("inner/file", "");
    scratch.halite("run absent.sbx").failed(125, &["halite: cannot read the module \"absent.sbx\": No such file"]);
    scratch.halite("run short.sbx").failed(125, &["short.sbx", "cut short"]);
    scratch.halite("run /dev/zero").failed(125, &["not an ELF file"]);
    scratch.halite("run --dir absent actor.sbx").failed(125, &["\"absent\"", "No such file"]);
    scratch.halite("run --dir . --dir-ro inner actor.sbx").failed(125, &["read-only inside the writable"]);
}

#[test]
fn a_trap_names_its_kind_and_place() {
    let scratch = stage();
    let line = include_str!("run/actor.c").lines().position(|line| line.contains("void crash(")).unwrap() + 1;
    let place = format!("main.c:{line}");
    scratch
        .run("actor.sbx crash")
        .failed(139, &["invalid memory access (address 0x8) at 0x", " in crash", &place, "main"]);
    scratch.run("actor.sbx recurse").failed(139, &["stack overflow", " in recurse"]);
    scratch.run("actor.sbx abort").failed(134, &["trap: abort"]);
    scratch.run("actor.sbx crash-on-thread").failed(139, &[" in crash"]);
    scratch.run("actor.sbx refused").failed(132, &["illegal instruction", "wrpkru"]);
}

#[test]
fn a_timeout_ends_every_thread_whatever_it_waits_for() {
    let scratch = stage();
    for act in ["spin", "spin-on-thread", "outlive-main"] {
        // How far the guest gets, and so what it prints, depends on the machine.
        for (base, returns) in BASES.iter().flat_map(|base| [(base, "ret"), (base, "jump")]) {
            let arguments = format!("run {base} --returns {returns} --timeout 50ms actor.sbx {act}");
            scratch.halite(&arguments).failed(124, &["timeout"]);
        }
    }
    let (reader, _writer) = std::io::pipe().unwrap();
    let mut timeouts = (0..10).map(|doublings| {
        let mut command = scratch.command(HALITE, &format!("run --timeout {}ms actor.sbx cat", 50 << doublings));
        Outcome::of(command.stdin(reader.try_clone().unwrap())).failed(124, &["timeout"])
    });
    assert!(timeouts.any(|outcome| outcome.stderr.contains("read")));
}

#[test]
fn a_threaded_guest_can_be_terminated() {
    use std::os::unix::process::ExitStatusExt;
    let scratch = stage();
    let mut child =
        scratch.command(HALITE, "run --timeout 60s actor.sbx spin-on-thread").stdout(Stdio::piped()).spawn().unwrap();
    child.stdout.take().unwrap().read_exact(&mut [0]).unwrap();
    let status = std::fs::read_to_string(format!("/proc/{}/status", child.id())).unwrap();
    Outcome::of(scratch.command("sh", "-c").arg(format!("kill {}", child.id()))).succeeded();
    assert_eq!(child.wait().unwrap().signal(), Some(15));
    assert!(status.contains("NoNewPrivs:\t1") && status.contains("Seccomp:\t2"), "{status}");
}

#[test]
fn a_closed_pipe_ends_the_guest_silently() {
    let scratch = stage();
    let writer = std::io::pipe().unwrap().1;
    let outcome = Outcome::of(scratch.command(HALITE, "run --timeout 60s actor.sbx yes").stdout(writer));
    assert_eq!((outcome.status, &*outcome.stderr), (141, ""));
}

#[test]
fn limits_fail_inside_the_guest() {
    let scratch = stage();
    let megabytes: u32 = scratch.run("--max-memory 64M actor.sbx allocate").succeeded().stdout.parse().unwrap();
    assert!((60..64).contains(&megabytes), "{megabytes}");
    assert_eq!(scratch.run("--max-threads 5 actor.sbx breed").succeeded().stdout, "4");
}

#[test]
fn cpuid_shows_only_what_may_run() {
    assert_eq!(stage().run("actor.sbx features").stdout, "sse2 1, avx512f 0, gfni 0, vaes 0, sse4a 0, clwb 0, pku 0");
}

#[test]
fn the_trace_gives_reasons() {
    let trace = stage().halite("run --trace actor.sbx read \x1b[2J");
    assert!(!trace.stderr.contains('\x1b'));
    trace.failed(
        0,
        &["openat(AT_FDCWD, \"\\x1b[2J\"", "refused: no granted directory holds this path", "exit_group(0)"],
    );
}

#[test]
fn paths_stay_inside_their_grants() {
    let scratch = stage();
    scratch.write("secret", "").write("rw/sub/file", "").write("ro/file", "").write("rw2/secret", "");
    let (root, link) = (scratch.root().display(), |target: &str, name| symlink(target, scratch.path(name)).unwrap());
    link("../secret", "rw/up");
    link(&format!("{root}/secret"), "rw/absolute");
    link("..", "rw/parent");
    link("../ro/file", "rw/across");
    link("sub/file", "rw/inside");
    let absolute = format!("read {root}/rw/sub/file");
    let allowed = [
        "read rw/inside",
        "read /dev/urandom",
        "write /dev/null",
        "write /dev/stderr",
        "read ./rw/sub/../sub/file",
        "read rw/../ro/file",
        &absolute,
        "stat .",
        "stat rw/inside",
        "stat ro/file",
        "statat rw/sub file",
        "write rw/new",
        "at rw/sub ../inside",
        "chmod rw/new",
        "link rw/new rw/hard",
        "rename rw/hard rw/sub/hard",
        "unlink rw/sub/hard",
    ];
    let refused = [
        "read secret",
        "touch /dev/null",
        "stat /dev/tty",
        "read rw2/secret",
        "read rw/../secret",
        "read rw/up",
        "read rw/absolute",
        "read rw/parent/secret",
        "read .",
        "read rw/..",
        "read /etc/passwd",
        "stat rw/up",
        "stat secret",
        "at rw ../secret",
        "at rw/sub ../up",
        "write rw/up",
        "write rw/across",
        "write ro/file",
        "write ro/new",
        "write rw/../ro/file",
        "write rw/parent/new",
        "chmod rw/up",
        "chmod ro/file",
        "fchmod ro/file",
        "truncate ro/file",
        "touch ro/file",
        "unlink ro/file",
        "unlink rw/parent/secret",
        "link ro/file rw/hard",
        "link secret rw/hard",
        "rename ro/file rw/moved",
        "rename rw/new moved",
        "rename rw rw/sub/rw",
        "symlink /etc rw/etc",
        "stat secret",
        "stat rw/up",
        "stat rw/absolute",
        "stat rw/parent/secret",
        "statat rw up",
        "statat rw ../secret",
        "stat /proc/uptime",
        "read /proc/self/mem",
        "write /proc/self/mem",
    ];
    // The runtime must hold without the second wall, and the wall must not get in its way.
    for (acts, expected) in [(&allowed[..], "ok\n"), (&refused[..], "failed\n")] {
        for wall in ["", "--no-second-wall"] {
            let grants = "--dir rw --dir-ro ro --dir /proc";
            let outcome = scratch.halite(&format!(
                "run {wall} {} {grants} actor.sbx {}",
                BASES[wall.len().min(1)],
                acts.join(" ")
            ));
            let results: Vec<_> = acts.iter().zip(outcome.stdout.split_inclusive('\n')).collect();
            assert!(
                results.len() == acts.len() && results.iter().all(|(_, result)| *result == expected),
                "{results:#?}"
            );
        }
    }
}

#[test]
fn a_grant_above_proc_reaches_other_mounts_but_not_that() {
    let outcome =
        stage().run("--no-second-wall --dir-ro / actor.sbx read /dev/full read /proc/self/mem at / proc/uptime");
    assert_eq!(outcome.stdout, "ok\nfailed\nfailed\n");
}

#[test]
fn gdb_sees_functions_and_locals_across_the_switch_to_threads() {
    let scratch = stage();
    let mut gdb = scratch.command("gdb", "-batch -nx");
    for command in ["set breakpoint pending on", "break triple", "run", "next", "next", "backtrace", "info locals"] {
        gdb.args(["-ex", command]);
    }
    let outcome = Outcome::of(gdb.args(["--args", HALITE, "run", "actor.sbx", "debug"]));
    for part in ["triple (value=14)", " in main (", "twice = 28"] {
        assert!(outcome.stdout.contains(part), "no `{part}` in {outcome:#?}");
    }
}
