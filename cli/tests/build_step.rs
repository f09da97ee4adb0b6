//! The build step, as a build script calls it.

mod common;

use common::{Outcome, Scratch};
use halite_build::Build;

const SEVEN: &str = "function %seven() -> i32 system_v {\nblock0:\n    v0 = iconst.i32 7\n    return v0\n}\n";

/// Tells this test program, run again, to be a build script.
const AS_SCRIPT: &str = "HALITE_TEST_BUILD_SCRIPT";

#[test]
fn builds_every_kind_of_source_and_tells_cargo_what_it_read() {
    if std::env::var_os(AS_SCRIPT).is_some() {
        let files = ["main.c", "thrower.cpp", "one.s", "seven.clif"];
        Build::new().files(files).include("my headers").define("TEN", "10").archive("z").compile("all");
        return;
    }
    let scratch = Scratch::new();
    let main = "#include <parts.h>\nint main(void) { return TEN + caught() + one() + seven() + !zlibVersion(); }";
    scratch
        .write("main.c", main)
        .write("my headers/parts.h", "#include <zlib.h>\nint caught(void), one(void), seven(void);");
    scratch.write("thrower.cpp", "extern \"C\" int caught() { try { throw 20; } catch (int n) { return n; } }");
    scratch.write("one.s", ".globl one\none: mov $1, %eax\nnaclret\n").write("seven.clif", SEVEN);
    let run_script = || {
        let mut script = scratch.command(std::env::current_exe().unwrap(), "--nocapture builds_every_kind");
        let printed = Outcome::of(script.env(AS_SCRIPT, "1").env("OUT_DIR", ".")).succeeded().stdout;
        (printed, String::from_utf8(scratch.read("all.lst")).unwrap())
    };

    let (printed, listing) = run_script();
    assert_eq!(scratch.run("all.sbx").status, 38);
    for file in ["main.c", "my headers/parts.h", "/zlib.h", "one.s", "seven.clif", "/libz.a", "/libc.a"] {
        let is_watched = |line: &str| line.contains("cargo::rerun-if-changed=") && line.ends_with(file);
        assert!(printed.lines().any(is_watched), "{file} is not in:\n{printed}");
    }
    assert!(printed.contains("cargo::rerun-if-env-changed=HALITE_CC\n"));

    scratch.write("main.c", format!("{main}\nint more(int *p) {{ return p[1] * p[2]; }}"));
    let (_, moved) = run_script();
    assert_ne!(listing, moved);
    assert_eq!(listing.split_once("# thrower.cpp").unwrap().1, moved.split_once("# thrower.cpp").unwrap().1);
}

#[test]
fn a_failed_build_leaves_the_old_module() {
    let scratch = Scratch::new();
    scratch.write("a.c", "void absent(void); void f(void) { absent(); }").write("a.sbx", "old");
    let error =
        Build::new().file(scratch.path("a.c")).export("f").out_dir(scratch.root()).try_compile("a").unwrap_err();
    assert!(error.to_string().contains("undefined symbol `absent`, used by `f`"), "{error}");
    assert_eq!(scratch.read("a.sbx"), b"old");
}

#[test]
fn a_cargo_package_is_a_guest() {
    let scratch = Scratch::new();
    scratch.write("my guest/Cargo.toml", "[package]\nname = 'word-count'\nedition = '2024'\n[workspace]\n");
    let source = "pub fn text(count: usize) -> String { \"word \".repeat(count) }
        #[unsafe(no_mangle)] extern \"C\" fn words(count: usize) -> usize { text(count).split_whitespace().count() }";
    let mut build = Build::new();
    build.package(scratch.write("my guest/src/lib.rs", source).path("my guest")).out_dir(scratch.root());
    let module = halite_runtime::Module::new(build.link().unwrap()).unwrap();
    assert!(!module.exports().any(|name| name.contains("text")), "{:?}", Vec::from_iter(module.exports()));
    let mut guest = halite_runtime::Instance::new(&module, &halite_runtime::Config::new()).unwrap();
    assert_eq!(guest.call::<usize, usize>("words", 7).unwrap(), 7);

    scratch.write("my guest/src/lib.rs", "not Rust");
    assert!(build.link().unwrap_err().to_string().contains("cannot build the package"));
}
