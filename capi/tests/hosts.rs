//! Installs the C interface, then builds and runs C hosts against it.

use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::{Command, Output};

const MISBEHAVING_GUEST: &str = "
    #include <signal.h>
    #include <unistd.h>
    void spin(void) { for (;;); }
    void crash(void) { *(volatile int *)8 = 0; }
    void break_pipe(void) {
        int ends[2];
        signal(SIGPIPE, SIG_IGN);
        if (pipe(ends) || close(ends[0]) || write(ends[1], ends, 1) != -1) crash();
    }";

fn shell(directory: &Path, line: &str) -> Output {
    let mut command = Command::new("sh");
    command.args(["-c", line]).current_dir(directory).env("PKG_CONFIG_PATH", "lib/pkgconfig");
    command.env("LD_LIBRARY_PATH", "lib").output().unwrap()
}

fn succeed(directory: &Path, line: &str) -> String {
    let output = shell(directory, line);
    assert!(output.status.success(), "{line}: {}\n{}", output.status, String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

/// A directory with the interface, `host.c` and `guest.sbx`.
fn set_up(host: &str, guest: &str, imports: &[&str]) -> tempfile::TempDir {
    let directory = tempfile::tempdir().unwrap();
    let path = |name| directory.path().join(name);
    assert!(Command::new(env!("CARGO_BIN_EXE_halite-capi-install")).arg(directory.path()).status().unwrap().success());
    std::fs::write(path("host.c"), host).unwrap();
    std::fs::write(path("guest.c"), guest).unwrap();
    let mut build = halite_build::Build::new();
    imports.iter().for_each(|&name| _ = build.import(name));
    std::fs::write(path("guest.sbx"), build.file(path("guest.c")).library(true).link().unwrap()).unwrap();
    directory
}

#[test]
fn the_example_runs_with_either_library() {
    let directory = set_up(include_str!("../example/host.c"), include_str!("../example/guest.c"), &["note"]);
    for libraries in ["$(pkg-config --libs halite)", "-Wl,-Bstatic $(pkg-config --libs halite) -Wl,-Bdynamic"] {
        let line = format!("cc -Wall -Werror host.c $(pkg-config --cflags halite) {libraries} -o host && ./host");
        let expected = "guest: shouted\nHELLO, CAGE (8 changed)\nthe guest trapped\nthe integral is 9\n";
        assert_eq!(succeed(directory.path(), &line), expected);
    }
    let guide = include_str!("../../docs/embedding.md");
    let excerpt = guide.split("```c\n").nth(1).unwrap().split("```").next().unwrap();
    assert!(
        excerpt.lines().all(|line| include_str!("../example/host.c").contains(line)),
        "the guide quotes the example"
    );
    succeed(directory.path(), "c++ -Wall -Werror -fsyntax-only -x c++ include/halite.h");
}

#[test]
fn the_hosts_signals_and_crashes_stay_its_own() {
    let directory = set_up(include_str!("signals.c"), MISBEHAVING_GUEST, &[]);
    let build = "cc host.c -Iinclude -o loading && cc host.c -Iinclude -Llib -Wl,--no-as-needed -lhalite -o linked";
    succeed(directory.path(), build);
    let (handled, killed) = ((Some(42), None), (None, Some(11)));
    for (host, handlers, ending) in [
        ("linked", "before", handled),
        ("linked", "after", handled),
        ("linked", "none", killed),
        ("loading", "before", handled),
        ("loading", "none", killed),
    ] {
        let output =
            shell(directory.path(), &format!("ulimit -c 0; exec ./{host} lib/libhalite.so guest.sbx {handlers}"));
        assert_eq!(output.stdout, b"the host crashes now\n", "{host} {handlers}: {output:?}");
        assert_eq!((output.status.code(), output.status.signal()), ending, "{host} {handlers}");
    }
}

#[test]
fn a_request_has_its_own_streams_files_and_budget() {
    let guest = r#"#include <assert.h>
        #include <stdio.h>
        #include <stdlib.h>
        static int calls;
        void count(void) { calls++; }
        void serve(void) {
            FILE *in = fopen("/in/name", "r"), *out = fopen("/tmp/out", "w");
            assert(in);
            printf("%c %c %s %d", getchar(), getc(in), getenv("WHO"), calls);
            fputs("result", out), fclose(out);
        }"#;
    let directory = set_up(include_str!("requests.c"), guest, &[]);
    let output =
        succeed(directory.path(), "cc -Wall -Werror host.c $(pkg-config --cflags --libs halite) -o host && ./host");
    assert_eq!(output, "s f me 1|result|traced|explained\n");
}

#[test]
fn a_host_takes_a_profile_that_the_linker_can_use() {
    let host = r#"#include <halite.h>
        #include <stdio.h>
        int main(void) {
            halite_module *module; halite_instance *instance; halite_bytes *bytes;
            halite_error *error = halite_module_open("guest.sbx", &module);
            if (!error) error = halite_instance_new(module, halite_config_new(), &instance);
            if (!error) error = halite_instance_profile(instance, &bytes);
            if (error) puts(halite_error_message(error));
            else fwrite(halite_bytes_data(bytes), 1, halite_bytes_size(bytes), stdout);
        }"#;
    let directory = set_up(host, "int one(void) { return 1; }", &[]);
    let refusal = succeed(directory.path(), "cc host.c $(pkg-config --cflags --libs halite) -o host && ./host");
    assert!(refusal.contains("--instrument"), "{refusal}");

    let (path, mut build) = (|name| directory.path().join(name), halite_build::Build::new());
    build.file(path("guest.c")).library(true);
    std::fs::write(path("guest.sbx"), build.clone().instrument(true).link().unwrap()).unwrap();
    succeed(directory.path(), "./host > profile");
    // The C library's start-up has run. A profile with no counts would draw a warning.
    assert_eq!(build.profile(path("profile")).link_with_warnings().unwrap().1, [""; 0]);
}

#[test]
fn a_program_finds_the_executable_that_its_host_names() {
    let host = r#"#include <halite.h>
        int main(void) {
            halite_module *module; halite_config *config = halite_config_new(); int status;
            halite_config_executable(config, "/opt/tool"), halite_config_inherit_stdio(config);
            return halite_module_open("guest.sbx", &module) || halite_run(module, config, &status) || status;
        }"#;
    let guest = r#"#include <unistd.h>
        int main(void) { char path[100]; return write(1, path, readlink("/proc/self/exe", path, sizeof path)) < 0; }"#;
    let directory = set_up(host, "", &[]);
    let path = |name| directory.path().join(name);
    std::fs::write(path("guest.c"), guest).unwrap();
    std::fs::write(path("guest.sbx"), halite_build::Build::new().file(path("guest.c")).library(false).link().unwrap())
        .unwrap();
    let line = "cc -Wall -Werror host.c $(pkg-config --cflags --libs halite) -o host && ./host";
    assert_eq!(succeed(directory.path(), line), "/opt/tool");
}
