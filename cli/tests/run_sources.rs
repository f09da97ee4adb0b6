//! `halite run` of a source file: its build can read only that file, the grants and the toolchain.

mod common;

use common::{HALITE, Outcome, Scratch};
use std::io::{Read, Write};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::process::Stdio;

/// It is valid as C, as Fortran, as assembly and as text to embed.
const SECRET: &str = "#warning swordfish\n";
const MAIN: &str = "int main(void) { return 7; }";

/// A directory with a secret and `main.c`, unless the kernel cannot confine a build. Then this checks the refusal.
fn stage() -> Option<Scratch> {
    let scratch = Scratch::new();
    scratch.write("private/secret", SECRET).write("main.c", MAIN);
    let has_landlock = landlock::RestrictSelf::default()
        .no_new_privs(false)
        .apply()
        .is_ok_and(|status| matches!(status.landlock, landlock::LandlockStatus::Available { .. }));
    if !has_landlock {
        scratch.halite("run main.c").failed(125, &["main.c", "Landlock", "halite cc"]);
        println!("skipped: this kernel has no Landlock");
    }
    has_landlock.then_some(scratch)
}

/// A program that prints the file at `path`.
fn printing(path: &str) -> String {
    format!(
        r#"#include <stdio.h>
        __asm__(".pushsection .rodata; text: .incbin \"{path}\"; .byte 0; .popsection");
        extern const char text[];
        int main(void) {{ return fputs(text, stdout) < 0; }}"#
    )
}

#[track_caller]
fn assert_refused(outcome: Outcome) {
    assert!(outcome.status == 125 && !format!("{outcome:?}").contains("swordfish"), "{outcome:#?}");
}

#[test]
fn a_source_file_is_built_first() {
    let Some(scratch) = stage() else { return };
    scratch.write("-odd name.cpp", format!("#include <cstdio>\n{MAIN}")).write("broken.c", "int main(void) { return }");
    assert_eq!(scratch.halite("run main.c").status, 7);
    assert_eq!(Outcome::of(scratch.command(HALITE, "run --").args(["-odd name.cpp"])).status, 7);
    // The compiler writes a file for each Fortran module.
    scratch.write("modules.f90", "module m\ninteger, parameter :: n = 7\nend module\nuse m\nstop n\nend");
    assert_eq!(scratch.halite("run modules.f90").status, 7);
    assert!(!scratch.halite("run broken.c").failed(125, &["broken.c:1"]).stderr.contains("--dir-ro"));
    scratch.halite("run absent.c").failed(125, &["absent.c"]);
}

#[test]
fn the_build_leaves_no_thread_outside_the_wall_and_no_file() {
    let Some(scratch) = stage() else { return };
    let wait = "#include <unistd.h>\nint main(void) { char c = 0; return write(1, &c, 1) + read(0, &c, 1); }";
    std::fs::create_dir(scratch.write("wait.c", wait).path("temporary")).unwrap();
    let mut command = scratch.command(HALITE, "run wait.c");
    command.env("TMPDIR", scratch.path("temporary")).stdin(Stdio::piped()).stdout(Stdio::piped());
    let mut child = command.spawn().unwrap();
    child.stdout.take().unwrap().read_exact(&mut [0]).unwrap();
    // A thread that is inside has one filter more than this process does.
    let filters = |thread: &std::path::Path| {
        let status = std::fs::read_to_string(thread.join("status")).unwrap();
        status.lines().find(|line| line.starts_with("Seccomp_filters:")).unwrap().to_owned()
    };
    let threads = std::fs::read_dir(format!("/proc/{}/task", child.id())).unwrap();
    let outside = threads.filter(|thread| filters(&thread.as_ref().unwrap().path()) == filters("/proc/self".as_ref()));
    let (outside, files) = (outside.count(), std::fs::read_dir(scratch.path("temporary")).unwrap().count());
    assert_eq!((child.wait().unwrap().code(), outside, files), (Some(1), 0, 0));
}

#[test]
fn no_language_can_embed_a_file_until_it_is_granted() {
    let Some(scratch) = stage() else { return };
    let assembly = ".globl main\nmain: mov $7, %eax\nret\n.section .rodata\n";
    for (name, text) in [
        ("include.c", format!("#include \"private/secret\"\n{MAIN}")),
        ("include.cpp", format!("#include \"private/secret\"\n{MAIN}")),
        ("incbin.i", format!("__asm__(\".pushsection .rodata; .incbin \\\"private/secret\\\"; .popsection\");{MAIN}")),
        ("include.f90", "include 'private/secret'\nstop 7\nend".into()),
        ("include.S", format!("{assembly}#include \"private/secret\"\n")),
        ("include.s", format!("{assembly}.include \"private/secret\"\n")),
        ("incbin.s", format!("{assembly}.incbin \"private/secret\"\n")),
    ] {
        scratch.write(name, text);
        assert_refused(scratch.halite(&format!("run {name}")).failed(125, &[name, "--dir-ro"]));
        assert_eq!(scratch.halite(&format!("run --dir-ro private {name}")).status, 7, "{name}");
    }
}

#[test]
fn a_diagnostic_does_not_quote_a_file() {
    let Some(scratch) = stage() else { return };
    scratch.write("quote.c", "#line 1 \"private/secret\"\nerror here");
    assert_refused(scratch.halite("run quote.c"));
}

#[test]
fn no_path_leads_out_of_a_grant() {
    let Some(scratch) = stage() else { return };
    scratch.write("granted/public", "hello").write("beside", SECRET).write("temporary/secret", SECRET);
    symlink("../private/secret", scratch.path("granted/link")).unwrap();
    let run = |options: &str, path: &str| {
        scratch.write("print.c", printing(path));
        let mut command = scratch.command(HALITE, &format!("run {options} print.c"));
        Outcome::of(command.env("TMPDIR", scratch.path("temporary")))
    };
    assert_eq!(run("--dir granted", "granted/public").succeeded().stdout, "hello");
    let absolute = scratch.path("private/secret").display().to_string();
    for path in ["beside", "granted/link", "granted/../beside", "temporary/secret", &absolute, "/etc/passwd"] {
        assert_refused(run("--dir granted", path));
    }
    assert_refused(run("--no-second-wall", "/proc/self/cwd/beside"));
    assert_eq!(run("--dir-ro /", &absolute).succeeded().stdout, SECRET);
}

#[test]
fn the_environment_is_out_of_reach_even_under_a_grant() {
    let Some(scratch) = stage() else { return };
    scratch.write("environment.s", ".include \"/proc/self/environ\"");
    for grant in ["/", "/proc"] {
        let mut command = scratch.command(HALITE, &format!("run --dir-ro {grant} environment.s"));
        assert_refused(Outcome::of(command.env("PASSWORD", "\nswordfish\n")).failed(125, &["Permission denied"]));
    }
}

#[test]
fn inherited_descriptors_are_out_of_reach() {
    let Some(scratch) = stage() else { return };
    for path in ["/dev/stdin", "/proc/self/fd/9"] {
        scratch.write("pipe.c", format!("#include \"{path}\"\nerror here"));
        let (reader, mut writer) = std::io::pipe().unwrap();
        writer.write_all(SECRET.as_bytes()).unwrap();
        drop(writer);
        let mut shell = scratch.command("sh", "-c");
        assert_refused(Outcome::of(shell.args([r#"exec "$0" run pipe.c 9<&0"#, HALITE]).stdin(reader)));
    }
}

#[test]
fn a_chosen_compiler_is_confined_too() {
    let Some(scratch) = stage() else { return };
    scratch.write("bin/wrapper", "#!/bin/sh\nexec cc \"$@\"").write("lib/secret", SECRET);
    scratch.write("print.c", printing("lib/secret"));
    std::fs::set_permissions(scratch.path("bin/wrapper"), PermissionsExt::from_mode(0o755)).unwrap();
    for compiler in ["clang-19", "musl-gcc", "bin/wrapper"] {
        let run = |arguments| Outcome::of(scratch.command(HALITE, arguments).env("HALITE_CC", compiler));
        assert_eq!(run("run main.c").status, 7, "{compiler}");
        assert_refused(run("run print.c"));
    }
}
