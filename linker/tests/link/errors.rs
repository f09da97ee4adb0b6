//! Bad input gets one clear message, and the old output stays.

use crate::harness::Project;
use halite_linker::{Input, Options, link};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

fn with_main() -> Project {
    Project::new("", &[("main.c", "int f(void); int main(void) { return f(); }"), ("f.c", "int f(void) { return 0; }")])
}

#[test]
fn foreign_and_damaged_files_are_named() {
    let project = with_main();
    project.write("cut.o", &project.read("f.o")[..200]).write("empty.o", "");
    project.tool("ar rc libf.a f.o");
    project.write("libcut.a", &project.read("libf.a")[..400]);
    project.tool("cc -flto -c f.c -o lto.o");
    project.tool("ar rc liblto.a lto.o");
    project.tool("cc -m32 -c f.c -o narrow.o");
    project.write("llvm.o", b"BC\xc0\xde....").write("loop.a", "INPUT(loop.a)").write("layout.ld", "SECTIONS {}");
    for (input, parts) in [
        ("absent.o", &["cannot read absent.o"][..]),
        (".", &["not a regular file"]),
        ("cut.o", &["cut.o", "truncated", "rebuild"]),
        ("empty.o", &["empty.o", "empty"]),
        ("libcut.a", &["libcut.a(f.o)", "truncated"]),
        ("f.c", &["f.c", "not an ELF object", "halite cc"]),
        ("-lnowhere", &["libnowhere.a", "-L"]),
        ("liblto.a", &["liblto.a(lto.o)", "LTO", "-flto"]),
        ("llvm.o", &["llvm.o", "LTO"]),
        ("narrow.o", &["narrow.o", "not 64-bit"]),
        ("loop.a", &["loop.a", "nested"]),
        ("layout.ld", &["layout.ld", "SECTIONS"]),
    ] {
        project.refuses(&format!("main.o {input}"), parts);
    }
}

#[test]
fn symbol_errors_name_the_file_member_and_function() {
    let project = with_main();
    project.write("user.cpp", "namespace n { int g(int); } extern \"C\" int f() { return n::g(1); }");
    project.write("tls.c", "__thread int f;").write("ctor.c", "__attribute__((constructor)) void c(void) {}");
    project.write("huge.c", "char a[1500000000], b[1500000000]; char *p[] = {a, b}; int f(void) { return *p[1]; }");
    project.tool("cc -c -fdata-sections user.cpp tls.c ctor.c huge.c");
    project.tool("ar rc libuser.a user.o");
    project.refuses("main.o libuser.a", &["undefined symbol `n::g(int)`", "`f` in libuser.a(user.o)", "-l"]);
    project.refuses("f.o", &["`main`", "--library"]);
    project.refuses("main.o f.o ./f.o", &["`f` is defined in both f.o and ./f.o"]);
    project.refuses("main.o tls.o", &["main.o", "`f`", "thread-local"]);
    project.refuses("main.o huge.o", &["2 GiB"]);
    project.refuses("-nostdlib f.o", &["entry point `_start`"]);
    project.refuses("-nostdlib --library ctor.o", &["ctor.o", "constructor", "-nostdlib"]);
}

#[test]
fn options_that_could_change_the_meaning_are_errors() {
    let project = with_main();
    project.write("self", "@self").write("wide", b"\xff\xfef\0").write("list", "f\ng h\n").write("none", "# nothing\n");
    for (arguments, parts) in [
        ("--frobnicate", &["`--frobnicate`"][..]),
        ("-z interpose", &["`-z interpose`"]),
        ("--defsym x=1*2", &["--defsym x=1*2"]),
        ("@self", &["self", "nest"]),
        ("@wide", &["wide", "UTF-16"]),
        ("--library --export-list list", &["list:2", "`g h`"]),
        ("--library --export-list none", &["none", "empty"]),
        ("--sysroot .", &["crt1.o", "libc6-dev"]),
        ("-Ttext=0x1000", &["-Ttext", "layout is fixed"]),
        ("-unique", &["`-unique`"]),
        ("--icf=all", &["--icf=all", "--icf=safe"]),
        ("-init=f", &["-init", "constructor"]),
        ("-b ihex", &["ihex"]),
        ("--build-id=0x123", &["--build-id=0x123", "hexadecimal"]),
        ("--retain-symbols-file list", &["--retain-symbols-file"]),
        ("--unresolved-symbols=ignore-all", &["ignore-all", "weak"]),
        ("--gc-sections=yes", &["takes no value"]),
        ("--pop-state", &["--push-state"]),
    ] {
        project.refuses(&format!("{arguments} main.o f.o"), parts);
    }
    project.refuses("main.o f.o -o absent/out", &["cannot write absent/out"]);
    project.refuses("main.o f.o -o /dev/full", &["cannot write /dev/full", "No space"]);
}

#[test]
fn no_output_replaces_an_input() {
    let project = with_main();
    project.write("arguments", "main.o").write("list", "g").write("script", "INPUT(libthin.a)").write("data", "1");
    project.tool("ar rcT libthin.a f.o");
    project.tool("ln -s f.o alias");
    for input in ["./main.o", "arguments", "list", "script", "libthin.a", "f.o", "alias", "data"] {
        let before = project.read(input);
        for option in ["-o", "-Map", "--dependency-file"] {
            let arguments = format!("@arguments --import-list list script -b binary data {option} {input}");
            project.refuses(&arguments, &[input, "is an input"]);
        }
        assert_eq!(project.read(input), before);
    }
    project.refuses("main.o f.o -Map module", &["module would be written twice"]);
    project.refuses("main.o f.o -Map new --dependency-file ./new", &["new would be written twice"]);
}

#[test]
fn code_that_needs_what_a_sandbox_lacks_gets_a_warning() {
    let nested = "void apply(int (*)(void)); int main(int n) { int get(void) { return n; } apply(get); }";
    let sources = [
        ("nested.c", nested),
        ("plain.c", "int main(void) {}"),
        ("apply.c", "void apply(int (*f)(void)) { f(); }"),
        ("shell.c", "int system(const char *); int main(void) { return system(\"ls\"); }"),
        ("own.c", "int system(const char *command) { return 0; }"),
    ];
    let project = Project::new("-w", &sources);
    for (arguments, expected) in [
        ("nested.o apply.o", "nested.o needs an executable stack"),
        ("plain.o -z execstack", "`-z execstack` asks for an executable stack"),
        ("shell.o", "shell.o uses `system`, which fails in a sandbox"),
    ] {
        let warnings = project.warnings(arguments);
        assert!(matches!(&warnings[..], [only] if only.starts_with(expected)), "{warnings:?}");
    }
    for arguments in ["plain.o", "nested.o apply.o -z noexecstack", "shell.o own.o", "shell.o --import system"] {
        assert_eq!(project.warnings(arguments), [""; 0]);
    }
    project.refuses("nested.o apply.o --fatal-warnings", &["nested.o needs an executable stack"]);
    project.refuses("shell.o --fatal-warnings", &["shell.o uses `system`", "--fatal-warnings"]);
}

#[test]
fn a_name_that_would_demangle_to_gigabytes_is_shown_as_it_is() {
    // Each template takes the one before it twice.
    let levels = ('0'..='9').chain('A'..='Z').map(|previous| format!("S_IS{previous}_S{previous}_E"));
    let name = format!("_Z1f1AIiiE{}", String::from_iter(levels));
    let source = format!("int f(void) __asm__(\"{name}\"); int main(void) {{ return f(); }}");
    Project::new("", &[("main.c", &source)]).refuses("main.o", &[&name]);
}

#[test]
fn an_ifunc_needs_a_resolver_in_a_section() {
    let project = Project::new("", &[]);
    let source =
        ".globl _start, f\n.type f, @gnu_indirect_function\n.set f, 0x1234\n.data\n.quad f\n.text\n_start: hlt\n";
    project.write("a.s", source).tool("cc -c a.s");
    project.refuses("-nostdlib a.o", &["a.o", "IFUNC"]);
}

#[test]
fn control_characters_in_names_are_escaped() {
    let project = Project::new("", &[]);
    project.write("a.s", ".globl _start\n_start: call \"red\x1b[31m\"\nhlt\n").tool("cc -c a.s");
    project.refuses("-nostdlib a.o", &["`red\\u{1b}[31m`"]);
}

#[test]
fn code_that_only_claims_to_be_sandboxed_is_rejected() {
    let project = Project::new("", &[]);
    let note = ".section .note.halite,\"\",@note\n.long 7, 8, 1\n.ascii \"Halite\\0\\0\"\n.long VERSION, 0\n";
    let code = ".text\n.p2align 5\n.globl _start\n_start: syscall\n.size _start, 2\n.p2align 5, 0xf4\n";
    project.write("a.s", [note, code].concat()).tool("cc -c a.s -Wa,--defsym,VERSION=1");
    project.refuses("-nostdlib a.o", &["verification", "`_start` in a.o"]);
    project.tool("cc -c a.s -Wa,--defsym,VERSION=99");
    project.refuses("-nostdlib a.o", &["a.o", "format"]);
}

#[test]
fn a_damaged_object_never_panics_the_linker() {
    let project = Project::new("", &[]);
    let source = "__thread int t = 1; int common; const char *names[] = {\"one\", \"two\"};
        __attribute__((target_clones(\"avx2\", \"default\"))) int g(int x) { return x + t; }
        int __cpu_model[4]; void __cpu_indicator_init(void) {}
        int _start(int x) { return g(common) + *names[x]; }";
    project.write("a.c", source).tool("cc -O1 -g -fcommon -fPIC -c a.c");
    let original = halite_rewriter::rewrite_object(&project.read("a.o"), &Default::default()).unwrap().bytes;
    let options = Options { start_files: false, default_libraries: false, ..Options::default() };
    link(&[Input::memory("a.o", &original)], &options).unwrap();

    let config = Config { cases: 3000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() };
    proptest!(config, |(edits in prop::collection::vec((0..original.len(), any::<u8>()), 1..4))| {
        let mut damaged = original.clone();
        edits.into_iter().for_each(|(at, byte)| damaged[at] = byte);
        if let Ok(module) = link(&[Input::memory("a.o", &damaged)], &options) {
            prop_assert!(halite_verifier::Module::parse(&module).is_ok());
        }
    });
}
