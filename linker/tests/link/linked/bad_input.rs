//! Linked files that cannot be taken.

use super::library;
use crate::harness::Project;
use halite_linker::{Input, Options, link};
use halite_verifier::Module;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

#[test]
fn each_refusal_names_the_file_and_the_remedy() {
    let project = Project::new("", &[("main.c", "int main(void) {}")]);
    project.write("x.s", "f: movabs $f, %rax; .section .note.GNU-stack\n").tool("cc -shared x.s -o text.so");
    library(&project, "gone", "", "");
    library(&project, "needy", "", "-lgone");
    library(&project, "good", "", "");
    std::fs::remove_file(project.path("native/libgone.so")).unwrap();
    let whole = project.read("native/libgood.so");
    let version = whole.windows(11).position(|it| it == b"GLIBC_2.2.5").unwrap();
    let edit =
        |name, at: usize, bytes: &[u8]| project.write(name, [&whole[..at], bytes, &whole[at + bytes.len()..]].concat());
    project.write("cut.so", &whole[..whole.len() / 2]);
    edit("arm.so", 18, &[183, 0]);
    edit("packed.so", 40, &[0; 8]);
    edit("future.so", version, b"GLIBC_9.9.9");
    project.tool("objcopy --only-keep-debug native/libgood.so debug.so");
    project.tool("cc -static main.o -o static");
    project.tool("cc -static-pie main.o -o static-pie");
    project.tool("musl-gcc -shared -Wl,--no-as-needed main.o -o musl.so");
    project.tool("cc -no-pie -Wl,-Ttext-segment=0x10000 main.o -o low");
    for (input, parts) in [
        ("text.so", &["text relocations", "-fPIC"][..]),
        ("native/libneedy.so", &["needs libgone.so", "-L"]),
        ("cut.so", &["truncated", "install or build it again"]),
        ("arm.so", &["not an x86-64 object"]),
        ("packed.so", &["packed", "upx -d"]),
        ("future.so", &["version GLIBC_9.9.9 of libc.so.6", "newer"]),
        ("debug.so", &["only debug data"]),
        ("static", &["linked statically"]),
        ("static-pie", &["linked statically"]),
        ("musl.so", &["another C library", "HALITE_CC"]),
    ] {
        project.refuses(&format!("main.o {input}"), &[&[input], parts].concat());
    }
    project.refuses("low", &["must lie at 0x10000", "-pie"]);
    project.refuses("main.o --plugin low", &["low", "it is an executable"]);
    project.refuses("--target nacl64 --library native/libgood.so", &["libgood.so", "default target"]);
}

#[test]
fn a_damaged_library_never_panics_the_linker() {
    let project = Project::new("", &[]);
    let source = "__thread int t = 1; int g(int); const char *names[] = {\"one\", \"two\"};
        int f(int x) { try { switch (x) { case 0: return g(1); case 1: return t; case 2: return *names[t];
            case 3: return g(x) + 1; case 4: return 9 * t; } } catch (int n) { return n; } return 0; }";
    project
        .write("x.cpp", source)
        .tool("cc -O2 -s -fPIC -shared -nostdlib -Wl,-z,noseparate-code,-z,norelro x.cpp -o x.so");
    let original = project.read("x.so");
    let definitions = ["_ZTIi", "__gxx_personality_v0"].map(|name| halite_linker::Definition {
        name: name.into(),
        base: None,
        offset: 0,
    });
    let options = Options {
        library: true,
        import_undefined: true,
        start_files: false,
        default_libraries: false,
        definitions: definitions.into(),
        ..Options::default()
    };
    link(&[Input::file(project.path("x.so"))], &options).unwrap();

    let config = Config { cases: 3000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() };
    proptest!(config, |(edits in prop::collection::vec((0..original.len(), any::<u8>()), 1..4))| {
        let mut damaged = original.clone();
        edits.into_iter().for_each(|(at, byte)| damaged[at] = byte);
        if let Ok(module) = link(&[Input::file(project.write("x.so", damaged).path("x.so"))], &options) {
            prop_assert!(Module::parse(&module).is_ok());
        }
    });
}
