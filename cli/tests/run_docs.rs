//! The examples of `docs/runtime.md`, `docs/embedding.md` and `docs/services.md`, run as they stand there.

mod common;

use common::{HALITE, Outcome, Scratch};
use std::path::Path;

const RUNTIME: &str = include_str!("../../docs/runtime.md");
const EMBEDDING: &str = include_str!("../../docs/embedding.md");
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
    Outcome::of(scratch.command("sh", "-ec").arg(block).env("PATH", path)).succeeded().stdout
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
