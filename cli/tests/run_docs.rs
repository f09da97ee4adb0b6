//! The commands of the README and of the manual, run as they stand there.

mod common;

use common::{HALITE, Outcome, Scratch};
use std::path::Path;

const README: &str = include_str!("../../README.md");
const RUNTIME: &str = include_str!("../../docs/runtime.md");
const EMBEDDING: &str = include_str!("../../docs/embedding.md");
const PROFILES: &str = include_str!("../../docs/profiles.md");
const SERVICES: &str = include_str!("../../docs/services.md");

const PLUGIN: &str = r#"
    void say(const char *);
    double integrate(double (*f)(double), double a, double b) {
        say("Simpson's rule");
        return (b - a) * (f(a) + 4 * f((a + b) / 2) + f(b)) / 6;
    }"#;

const TOOL: &str = r#"
    #include <stdio.h>
    __attribute__((noinline)) int parse(char *path) { return path ? putchar(getc(fopen(path, "r"))) < 0 : 0; }
    int main(int count, char **arguments) { return parse(arguments[1]); }"#;

/// The text of each fenced block in this `language`.
fn blocks<'a>(page: &'a str, language: &str) -> Vec<&'a str> {
    let fenced = page.split("```").skip(1).step_by(2).filter_map(|block| block.split_once('\n'));
    fenced.filter(|(info, _)| info.split(',').next() == Some(language)).map(|(_, text)| text).collect()
}

/// Runs a block of commands, with `halite` on the path, and returns what they print.
fn shell(scratch: &Scratch, block: &str) -> String {
    let path = format!("{}:{}", Path::new(HALITE).parent().unwrap().display(), std::env::var("PATH").unwrap());
    let (mut command, cache) = (scratch.command("sh", "-ec"), Scratch::new());
    Outcome::of(command.arg(block).env("PATH", path).env("XDG_CACHE_HOME", cache.root())).succeeded().stdout
}

#[test]
fn the_readmes_commands_work() {
    let scratch = Scratch::new();
    // The first block builds Halite and runs these tests.
    let [_, programs, libraries] = blocks(README, "sh")[..] else { panic!("a block has no test") };
    let main = r#"#include <sqlite3.h>
        int main(void) { sqlite3 *d; return sqlite3_open("data/db", &d) || sqlite3_exec(d, "create table t(x)", 0, 0, 0); }"#;
    scratch.write("main.c", main).write("data/db", "").write("data.json", "[1]");
    assert_eq!(shell(&scratch, programs), "[\n  1\n]\n");
    assert!(scratch.read("data/db").starts_with(b"SQLite format 3"));

    let commit = "git -C project -c user.name=A -c user.email=a@example.invalid commit -qm One";
    shell(&scratch, &format!("git init -q project; cp main.c project; git -C project add .; {commit}\n{libraries}"));
    assert_eq!(scratch.read("copy/main.c"), main.as_bytes());
    assert!(scratch.halite("dump --interface jpeg.sbx").succeeded().stdout.contains("jpeg_read_header"));
}

#[test]
fn the_runtimes_commands_work() {
    let scratch = Scratch::new();
    scratch.write("hello.c", "int puts(const char *); int main(void) { puts(\"hello\"); }");
    scratch.write("tool.c", TOOL).write("data/input.txt", "!").halite("cc -g tool.c -o tool.sbx").succeeded();
    let [run, debug] = blocks(RUNTIME, "sh")[..] else { panic!("a block has no test") };
    assert_eq!(shell(&scratch, run), "hello\n!");
    let session = shell(&scratch, debug);
    assert!(session.contains("Breakpoint 1, parse") && session.contains("at tool.c:3"), "{session}");
}

#[test]
fn the_commands_for_profiles_work() {
    let scratch = Scratch::new();
    scratch.write(
        "main.c",
        "int sqlite3_complete(const char *); int main(int, char **all) { return sqlite3_complete(all[1]); }",
    );
    let [commands] = blocks(PROFILES, "sh")[..] else { panic!("a block has no test") };
    shell(&scratch, commands);
    scratch.run("main.sbx select;").failed(1, &[]);
}

/// Those that build Halite, run its campaigns or need another project's tools are left out.
#[test]
fn the_reference_pages_commands_work() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap();
    let scratch = Scratch::new();
    let (main, library) =
        ("int main(void) { return 0; }", "int collect(void); int gc_alloc(void) { return collect(); }");
    scratch.write("main.c", main).write("host.c", main).write("tool.c", TOOL).write("runtime.c", library);
    scratch
        .write("data/input.txt", "!")
        .write("data.json", "[1]")
        .write("Makefile", "all:\n\t$(CC) main.c")
        .write("out/empty", "");
    std::os::unix::fs::symlink(root.join("examples"), scratch.path("examples")).unwrap();
    let inputs = "cc -c main.c; halite cc tool.c -o tool.sbx; mkdir plugins
        echo 'int f(void) { return 1; }' | cc -shared -xc - -o libvendor.so.3; cp libvendor.so.3 plugins/one.so";
    shell(&scratch, inputs);
    for (page, printed) in [
        ("linker", ""),
        ("shared-libraries", "[\n  1\n]\n[\n    1\n]\n"),
        ("nacl", "main.c"),
        ("backend", "10 terms = 20.25"),
        ("existing-code", "!"),
        ("linux", ""),
        ("jit", ""),
    ] {
        let text = std::fs::read_to_string(root.join(format!("docs/{page}.md"))).unwrap();
        let output = shell(&scratch, blocks(&text, "sh")[0]);
        assert!(output.contains(printed), "{page}: {output}");
    }
}

#[test]
fn perf_is_given_one_name_for_each_address() {
    let scratch = Scratch::new();
    scratch.write("tool.c", TOOL).halite("cc tool.c -o tool.sbx").succeeded();
    let path =
        format!("/tmp/perf-{}.map", shell(&scratch, "echo $$; HALITE_PERF_MAP=1 exec halite run tool.sbx").trim());
    let map = std::fs::read_to_string(&path).unwrap();
    std::fs::remove_file(path).unwrap();
    assert!(map.contains(" parse\n") && map.contains(" frame_dummy\n"), "{map}");
    let number = |line: &str, index| u64::from_str_radix(line.split(' ').nth(index).unwrap(), 16).unwrap();
    for (low, high) in map.lines().zip(map.lines().skip(1)) {
        assert!(number(low, 0) + number(low, 1) <= number(high, 0), "{low} overlaps {high}");
    }
}

/// Defines a module whose `HOST` is the text and the `main` of one of the guide's programs.
macro_rules! host {
    ($name:ident, $file:literal) => {
        mod $name {
            include!($file);
            pub const HOST: super::Host = (include_str!($file), main);
        }
    };
}

type Host = (&'static str, fn() -> halite_runtime::Result<()>);

host!(first_host, "run/first_host.rs");
host!(plugin_host, "run/plugin_host.rs");
host!(service, "run/service.rs");

#[test]
fn the_guides_hosts_work() {
    let scratch = Scratch::new();
    scratch.write("plugin.c", PLUGIN);
    // The tests of `capi` run the last block.
    let [zlib, plugin, _] = blocks(EMBEDDING, "sh")[..] else { panic!("a block has no test") };
    shell(&scratch, &[zlib, plugin, blocks(SERVICES, "sh")[0]].concat());

    let hosts = [first_host::HOST, plugin_host::HOST, service::HOST];
    // The example of futures is only compiled. `upload_service` runs the like of it.
    let examples = [&blocks(EMBEDDING, "rust")[..], &blocks(SERVICES, "rust")[..1]].concat();
    assert_eq!(examples, hosts.map(|(text, _)| text));
    std::env::set_current_dir(scratch.root()).unwrap();
    hosts.into_iter().for_each(|(_, main)| main().unwrap());
    std::env::set_current_dir("/").unwrap();
}
