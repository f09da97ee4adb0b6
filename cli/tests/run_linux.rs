//! The Linux that a guest sees, beside the real one.

mod common;

use common::{HALITE, Outcome, Program, Scratch};
use std::io::{BufRead, BufReader};
use std::os::unix::process::ExitStatusExt;
use std::process::Stdio;

#[test]
fn signals_timers_and_cancellation_work_as_they_do_natively() {
    for link in ["-pthread -lm", "-pthread -lm -Wl,--original-addresses"] {
        let program = Program::c(include_str!("run/signals.c")).link(link).build();
        assert_eq!(program.run().succeeded().stdout, "passed\n", "with {link}");
    }
    let program = Program::c(include_str!("run/signals.c"));
    program.scratch.tool("cc -O2 -static main.c -pthread -lm -o native");
    assert_eq!(Outcome::of(&mut program.scratch.command(program.scratch.path("native"), "")).stdout, "passed\n");
}

#[test]
fn corners_of_limits_timers_and_files_work_as_they_do_natively() {
    let program = Program::c(include_str!("run/corners.c")).run_options("--dir .");
    assert_eq!(program.compare().stdout, "passed\n");
}

#[test]
fn unwinding_goes_through_a_signals_frame() {
    for link in ["", "-Wl,--original-addresses"] {
        let program = Program::cpp(include_str!("run/unwinding.cpp")).flags("-O2 -fnon-call-exceptions").link(link);
        let output = program.build().run().succeeded().stdout;
        assert!(
            output.starts_with("caught 11, destroyed 1\n") && output.ends_with("cancelled 1, destroyed 4\n"),
            "{output}"
        );
    }
}

/// It goes by the interrupted address, as glibc does from 2.41 on.
#[test]
fn musl_cancels_a_call_only_if_it_has_had_no_effect() {
    let scratch = Scratch::new();
    scratch.write("main.c", include_str!("run/cancellation.c"));
    Outcome::of(scratch.command(HALITE, "cc -O2 main.c -o main.sbx").env("HALITE_CC", "musl-gcc")).succeeded();
    assert_eq!(scratch.run("main.sbx").succeeded().stdout, "50 cancelled, 0 lost\n");
}

#[test]
fn a_link_reaches_just_what_its_text_would() {
    let source = r#"#include <errno.h>
        #include <fcntl.h>
        #include <stdio.h>
        #include <unistd.h>
        int main(int count, char **words) {
            // This also shows that a pipe of the host's can be appended to.
            FILE *output = fdopen(dup(1), "a");
            for (int at = 1; at < count; at++) {
                int reading = open(words[at], O_RDONLY) < 0 ? errno : 0;
                fprintf(output, "%d %d\n", reading, open(words[at], O_WRONLY | O_CREAT, 0600) < 0 ? errno : 0);
            }
        }"#;
    let program = Program::c(source).build();
    let scratch = program.scratch.write("rw/file", "").write("ro/sub/file", "").write("secret", "");
    let (root, [denied, read_only, endless]) = (scratch.root().display(), [13, 30, 40]);
    for (link, text, rest, errors) in [
        ("rw/own", format!("{root}/rw/file"), "", [0, 0]),
        ("rw/other", format!("{root}/ro/sub"), "/../sub/file", [0, read_only]),
        ("rw/relative", "../ro/sub/file".into(), "", [0, read_only]),
        ("rw/chain", format!("{root}/rw/own"), "", [0, 0]),
        ("rw/null", "/dev/null".into(), "", [0, 0]),
        ("rw/out", format!("{root}/rw/../secret"), "", [denied; 2]),
        ("rw/temporary", "/tmp/halite-absent".into(), "", [denied; 2]),
        ("rw/memory", "/proc/self/mem".into(), "", [denied; 2]),
        ("rw/loop", format!("{root}/rw/loop"), "", [endless; 2]),
    ] {
        std::os::unix::fs::symlink(text, scratch.path(link)).unwrap();
        let outcome = scratch.halite(&format!("run --no-second-wall --dir rw --dir-ro ro program.sbx {link}{rest}"));
        assert_eq!(outcome.stdout, format!("{} {}\n", errors[0], errors[1]), "{link}");
    }
}

#[test]
fn what_is_not_served_fails_with_the_error_that_callers_expect() {
    let source = r#"#include <errno.h>
        #include <sys/mman.h>
        #include <sys/sendfile.h>
        int main(void) {
            if (sendfile(1, 0, 0, 1) != -1 || errno != EINVAL) return 1;
            return mmap(0, 4096, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS | MAP_GROWSDOWN, -1, 0) != MAP_FAILED;
        }"#;
    Program::c(source).build().run().succeeded();
}

#[test]
fn a_broken_pipe_ends_a_guest_of_native_client() {
    let scratch = Scratch::new();
    scratch.write("main.c", "#include <unistd.h>\nint main(void) { return write(1, \"x\", 1); }");
    scratch.halite("cc --target nacl64 main.c -o main.nexe").succeeded();
    let unread = std::io::pipe().unwrap().1;
    assert_eq!(Outcome::of(scratch.command(HALITE, "run main.nexe").stdout(unread)).status, 128 + 13);
}

/// `HALITE_TEST_SEEDS` asks for more than the usual number of sequences.
#[test]
fn random_calls_give_the_kernels_results_in_a_grant_and_in_memory() {
    let program = Program::c(include_str!("run/random_calls.c")).build();
    let (scratch, count) = (&program.scratch, std::env::var("HALITE_TEST_SEEDS").unwrap_or("40".into()));
    scratch.tool("cc -static main.c.o -o native");
    for (grant, directory, links) in [("--dir .", ".", "links"), ("", "/tmp", "")] {
        let native = Outcome::of(&mut scratch.command(scratch.path("native"), &format!(". 1 {count} {links}")));
        let sandboxed = scratch.run(&format!("{grant} program.sbx {directory} 1 {count} {links}")).succeeded();
        let (native, sandboxed) = (native.succeeded().stdout, sandboxed.stdout);
        let difference = native.lines().zip(sandboxed.lines()).position(|(native, sandboxed)| native != sandboxed);
        let around = |text: &str| Vec::from_iter(text.lines().take(difference.map_or(0, |at| at + 1))).join("\n");
        let seed = |text: &str| around(text).rsplit("seed ").next().unwrap().to_owned();
        assert_eq!(seed(&native), seed(&sandboxed), "in {directory}; the native run is on the left");
        assert!(native == sandboxed && native.lines().count() > 6000);
    }
}

#[test]
fn the_terminals_signals_reach_the_guest() {
    let source = r#"#include <signal.h>
        #include <stdio.h>
        #include <unistd.h>
        static volatile int has_come;
        static void note(int signal) { has_come = 1; }
        int main(void) {
            signal(SIGINT, note), puts("computing"), fflush(stdout);
            while (!has_come) {}
            puts("sleeping"), fflush(stdout);
            sleep(1000);
        }"#;
    let program = Program::c(source).build();
    // A shell ignores this signal in what it starts in the background, and so in these tests.
    let mut command = program.scratch.command("env", "--default-signal=INT");
    let mut child = command.args([HALITE, "run", "program.sbx"]).stdout(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(child.stdout.take().unwrap()).lines();
    for (line, signal) in [("computing", "INT"), ("sleeping", "TERM")] {
        assert_eq!(lines.next().unwrap().unwrap(), line);
        Outcome::of(program.scratch.command("sh", "-c").arg(format!("kill -{signal} {}", child.id()))).succeeded();
    }
    assert_eq!(child.wait().unwrap().signal(), Some(15));
}

#[test]
fn no_handler_can_catch_or_delay_a_timeout() {
    let source = r#"#include <setjmp.h>
        #include <signal.h>
        #include <sys/time.h>
        static sigjmp_buf again;
        static void escape(int signal) { siglongjmp(again, 1); }
        int main(void) {
            for (int number = 1; number <= 64; number++) signal(number, escape);
            sigsetjmp(again, 1);
            // A timer that repeated would nest handlers until the stack overflowed, as it does natively.
            setitimer(ITIMER_REAL, &(struct itimerval){.it_value = {0, 1}}, 0);
            return *(volatile int *)8;
        }"#;
    Program::c(source).run_options("--timeout 100ms").build().run().failed(124, &["timeout"]);
}

#[test]
fn files_in_memory_are_private_charged_and_not_lost_in_silence() {
    let source = r#"#include <errno.h>
        #include <fcntl.h>
        #include <stdlib.h>
        #include <unistd.h>
        int main(int count, char **words) {
            static char block[1 << 20];
            int file = open(words[1], O_CREAT | O_EXCL | O_WRONLY, 0600), written = 0;
            while (write(file, block, sizeof block) > 0) written++;
            if (errno != ENOSPC || malloc(4 << 20) || ftruncate(file, 0) || !malloc(4 << 20)) return 1;
            return written;
        }"#;
    let program = Program::c(source)
        .flags("-fno-builtin")
        .run_options("--max-memory 16M")
        .arguments("/tmp/halite-private")
        .build();
    let outcome = program.run();
    assert!(
        (12..16).contains(&outcome.status) && outcome.stderr.contains("is gone; grant its directory"),
        "{outcome:#?}"
    );
    assert!(!std::path::Path::new("/tmp/halite-private").exists());

    let unnamed = r#"#include <stdio.h>
        int main(void) { return !fopen("/tmp/first", "w") || !fopen("/tmp/second", "w"); }"#;
    Program::c(unnamed).build().run().failed(0, &["\"/tmp/first\" was only in the guest's memory", "1 more"]);
}

#[test]
fn a_read_only_grant_says_first_what_is_missing() {
    let source = r#"#include <errno.h>
        #include <fcntl.h>
        #include <stdio.h>
        #include <sys/stat.h>
        #include <unistd.h>
        #define SHOW(call) printf("%d ", (call) < 0 ? errno : 0)
        int main(int count, char **words) {
            for (char **path = words + 1; *path; path++) {
                SHOW(open(*path, O_WRONLY)), SHOW(chmod(*path, 0600)), SHOW(unlink(*path)), SHOW(rename(*path, "new"));
                SHOW(open(*path, O_WRONLY | O_CREAT, 0600)), puts("");
            }
        }"#;
    let program = Program::c(source).build();
    let output = program.scratch.run("--dir-ro . program.sbx main.c absent absent/name main.c/name").succeeded().stdout;
    assert_eq!(output, "30 30 30 30 30 \n2 2 2 2 30 \n2 2 2 2 2 \n20 20 20 20 20 \n");
}

#[test]
fn a_program_can_append_to_the_file_that_is_its_output() {
    let source = r#"#include <fcntl.h>
        #include <stdio.h>
        #include <unistd.h>
        int main(void) {
            FILE *output = fdopen(dup(1), "a");
            fprintf(output, "%d %d", fcntl(1, F_SETFL, 0), fcntl(1, F_SETFL, O_APPEND | O_NONBLOCK));
        }"#;
    let Program { scratch, .. } = Program::c(source).build();
    scratch.write("output", "first ");
    let output = std::fs::File::options().write(true).open(scratch.path("output")).unwrap();
    assert!(scratch.command(HALITE, "run program.sbx").stdout(output).status().unwrap().success());
    assert_eq!(std::fs::read_to_string(scratch.path("output")).unwrap(), "first -1 -1");
}

#[test]
fn avx512_works_as_it_does_natively() {
    if !is_x86_feature_detected!("avx512bw") {
        return eprintln!("Skipped: this processor cannot run AVX-512.");
    }
    let output = Program::c(include_str!("run/avx512.c")).link("-pthread").compare().stdout;
    assert_eq!(output.lines().skip(1).filter(|line| line.ends_with(" 1")).count(), 25, "{output}");
}

#[test]
fn the_c_library_brings_no_avx512_into_a_module() {
    let program =
        Program::c("int main(void) {}").link("-pthread -lm -Wl,-u,wcsnlen,-u,strstr,-u,wmemset,-u,__memcpy_chk,-u,sin");
    let listing = program.build().scratch.tool("objdump -d --no-show-raw-insn program.sbx").stdout;
    assert!(listing.contains("__wcsnlen_avx2") && !listing.contains("%zmm") && !listing.contains("%k1"));
}

#[test]
fn a_failure_after_a_refusal_that_nothing_can_lift_names_it() {
    let source = r#"#include <stdio.h>
        #include <stdlib.h>
        #include <sys/mman.h>
        #include <unistd.h>
        int main(int count, char **words) {
            int flags = MAP_PRIVATE | MAP_ANONYMOUS;
            if (*words[1] == 'p') fork();
            if (*words[1] == 'c') mmap(0, 1, PROT_EXEC, flags, -1, 0);
            if (*words[1] == 'a') mmap((void *)(1L << 44), 1, PROT_READ, flags | MAP_FIXED, -1, 0);
            fopen("/etc/passwd", "r");
            if (*words[2] == 't') abort();
            if (*words[2] != 's') fputs("oops\n", stderr);
            return *words[2] != 'o';
        }"#;
    let scratch = &Program::c(source).build().scratch;
    let run = |arguments: &str| scratch.run(&format!("program.sbx {arguments}"));
    run("process failure").failed(1, &["oops", "`clone` was refused", "processes"]);
    run("code trap").failed(134, &["`mmap` was refused", "cannot make code"]);
    run("address failure").failed(1, &["`mmap` was refused", "beyond the end"]);
    assert_eq!(["nothing failure", "code ok", "code silence"].map(|it| run(it).stderr), ["oops\n", "oops\n", ""]);
}

#[test]
fn attributes_are_read_as_they_are_natively_and_a_copy_that_loses_permissions_says_so() {
    let source = r#"#define _GNU_SOURCE
        #include <errno.h>
        #include <fcntl.h>
        #include <stdio.h>
        #include <sys/xattr.h>
        static char bytes[200];
        static void show(long size) { printf("%ld ", size < 0 ? -errno : size); }
        int main(void) {
            int file = open("file", O_RDONLY);
            show(getxattr("link", "user.colour", bytes, sizeof bytes)), printf("%s ", bytes);
            show(fgetxattr(file, "user.colour", 0, 0)), show(fgetxattr(file, "user.colour", bytes, 2));
            show(lgetxattr("link", "user.colour", 0, 0)), show(getxattr("file", "user.none", 0, 0));
            show(getxattr("none", "user.colour", 0, 0)), show(fgetxattr(open("file", O_PATH), "user.colour", 0, 0));
            show(getxattr("file", "system.posix_acl_access", bytes, sizeof bytes));
            show(flistxattr(file, bytes, 3)), show(listxattr("link", bytes, sizeof bytes) >= 36);
        }"#;
    let program = Program::c(source).run_options("--dir .").build();
    let (scratch, flags) = (&program.scratch, rustix::fs::XattrFlags::empty());
    scratch.write("file", "").write("private", "").tool("ln -s file link");
    // The owner, user 1234, the group, the mask and the rest. Each has a tag, its permissions and an id.
    let entries = [[0x6_0001, !0], [0x4_0002, 1234], [0x4, !0], [0x6_0010, !0], [0x20, !0]];
    let list = Vec::from_iter([2].iter().chain(entries.as_flattened()).flat_map(|word: &u32| word.to_le_bytes()));
    let set = |file, name, value| rustix::fs::setxattr(scratch.path(file), name, value, flags);
    if set("file", "user.colour", &b"green"[..]).and(set("file", "system.posix_acl_access", &list)).is_err() {
        return println!("skipped: this file system has no extended attributes or access control lists");
    }
    assert_eq!(program.compare_built("").stdout, "5 green 5 -34 -61 -61 -2 -9 44 -34 1 ");
    scratch.halite("run --cache-size 0 --dir . /bin/cp -p file copy").failed(1, &["preserving permissions"]);

    set("private", halite_runtime::PRIVATE_ATTRIBUTE, b"seal").unwrap();
    let source = r#"#include <sys/xattr.h>
        int main(void) {
            return getxattr("private", "user.halite", 0, 0) != -1 || listxattr("private", 0, 0) != 0
                || setxattr("file", "user.halite", "", 0, 0) != -1 || removexattr("private", "user.halite") != -1
                || getxattr("..", "user.colour", 0, 0) != -1;
        }"#;
    scratch.write("hidden.c", source).halite("run --dir . hidden.c").succeeded();
}
