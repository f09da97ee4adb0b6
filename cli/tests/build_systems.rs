//! Make, CMake, Meson, autoconf and Cargo build and test with Halite as their cross toolchain.

mod common;

use common::{HALITE, Outcome, Scratch};
use std::path::Path;

/// A library and a program that succeeds only inside a sandbox, where addresses are below 4 GiB.
fn project() -> Scratch {
    let scratch = Scratch::new();
    scratch.write("salt.c", "int salt(void) { return 11; }");
    scratch.write("check.c", "int salt(void); int main(int n, char **v) { return salt() != 11 || (long)v[0] >> 32; }");
    scratch
}

/// Runs a shell command with `halite` on the path.
#[track_caller]
fn shell(scratch: &Scratch, script: &str) -> String {
    let path = format!("{}:{}", Path::new(HALITE).parent().unwrap().display(), std::env::var("PATH").unwrap());
    let mut command = scratch.command("sh", "-ec");
    command.arg(script).env("PATH", path).env_remove("CARGO_TARGET_DIR").env_remove("RUSTFLAGS");
    Outcome::of(&mut command).succeeded().stdout
}

#[test]
fn make() {
    let scratch = project();
    scratch.write("Makefile", "check: check.o libsalt.a(salt.o)\n");
    shell(&scratch, "make CC='halite cc' CFLAGS='-O2 -MD' && halite run check");
}

#[test]
fn cmake() {
    let scratch = project();
    scratch.write(
        "CMakeLists.txt",
        "cmake_minimum_required(VERSION 3.16)
        project(salt C)
        find_package(ZLIB REQUIRED)
        add_library(salt SHARED salt.c)
        add_executable(check check.c)
        target_link_libraries(check salt ZLIB::ZLIB)
        enable_testing()
        add_test(NAME check COMMAND check)",
    );
    scratch.write("halite.cmake", include_str!("../../build/toolchains/halite.cmake"));
    let output = shell(&scratch, "cmake -B out --toolchain halite.cmake; cmake --build out; ctest --test-dir out");
    assert!(output.contains("100% tests passed"), "{output}");
}

#[test]
fn meson() {
    let scratch = project();
    scratch.write(
        "meson.build",
        "project('salt', 'c')
        assert(not meson.get_compiler('c').has_function('no_such_function'))
        test('check', executable('check', 'check.c', link_whole: static_library('salt', 'salt.c')))",
    );
    scratch.write("halite.ini", include_str!("../../build/toolchains/halite.ini"));
    let output = shell(&scratch, "meson setup out --cross-file halite.ini; meson test -C out");
    assert!(output.contains("1/1 check") && output.contains(" OK "), "{output}");
}

#[test]
fn autoconf() {
    let scratch = project();
    let script = "AC_INIT([salt], [1])\nAC_PROG_CC\nAC_CHECK_FUNC([qsort])\nAC_CHECK_FUNC([no_such_function])\n";
    scratch.write("configure.ac", script);
    let output = shell(&scratch, "autoconf; ./configure --host=x86_64-linux-gnu CC='halite cc'");
    for answer in ["cross compiling... yes", "qsort... yes", "no_such_function... no"] {
        assert!(output.contains(answer), "{output}");
    }
}

#[test]
fn cargo() {
    let scratch = Scratch::new();
    scratch.write(
        "Cargo.toml",
        "[package]\nname = 'salt'\nedition = '2024'\n[dependencies]\nsame.path = 'same'\n[workspace]\n",
    );
    scratch.write("same/Cargo.toml", "[package]\nname = 'same'\nedition = '2024'\n[lib]\nproc-macro = true\n");
    scratch.write("same/src/lib.rs", "use proc_macro::TokenStream as T; #[proc_macro] pub fn same(t: T) -> T { t }");
    scratch.write(".cargo/config.toml", include_str!("../../build/toolchains/cargo.toml"));
    scratch.write("build.rs", r#"fn main() { println!("cargo::rustc-env=BUILT=natively"); }"#);
    scratch.write(
        "src/main.rs",
        r#"same::same!(fn main() {});
        #[test]
        fn is_sandboxed() {
            assert!(Box::into_raw(Box::new(env!("BUILT"))).addr() < 1 << 32);
        }
        #[test]
        fn threads_unwind_and_write_files() {
            let worker = std::thread::spawn(|| std::panic::catch_unwind(|| panic!("caught")).is_err());
            std::fs::write("result", worker.join().unwrap().to_string()).unwrap();
        }
        #[test]
        #[should_panic(expected = "out of bounds")]
        fn panics() {
            let _ = vec![0][std::hint::black_box(1)];
        }"#,
    );
    let output = shell(&scratch, "cargo test --offline");
    assert!(output.contains("3 passed; 0 failed"), "{output}");
    assert_eq!(scratch.read("result"), b"true");
}

#[test]
fn a_rust_cdylib_is_a_library_module() {
    let scratch = Scratch::new();
    let source = r#"extern "C" { fn host(x: i32) -> i32; }
        #[no_mangle] pub extern "C" fn sum(count: i32) -> i32 { (0..count).map(|x| unsafe { host(x) }).sum() }"#;
    scratch.write("sum.rs", source);
    shell(
        &scratch,
        "rustc -O --crate-type cdylib -C strip=debuginfo -C linker=halite -C link-arg=--import=host sum.rs",
    );
    let bytes = scratch.read("libsum.so");
    let module = halite_verifier::Module::parse(&bytes).unwrap();
    assert!(module.exports.unwrap().iter().any(|export| export.name == "sum"));
    assert_eq!(module.imports, ["host"]);
}
